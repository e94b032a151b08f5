"""The channels of a pandas or Polars data frame."""

from functools import partial
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.io.formats.channel import Channel


def open_frame(source: Any, label: str) -> list[Channel]:
    """A pandas index that is named or holds times follows as the last column."""
    import narwhals as nw

    try:
        frame = nw.from_native(source, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise InputError(f"{label} has two columns of the same name. Rename one of them.") from None
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise InputError(
            f"Got {type(source).__name__} where a path, a data frame or a list of them is needed. "
            "Wrap arrays in Trajectory(states=..., inputs=...)."
        )
    columns = [(str(series.name).strip(), series) for series in frame.iter_columns()]
    index: Any = nw.maybe_get_index(frame)
    for level in range(0 if index is None else index.nlevels):
        values = index.get_level_values(level)
        if values.name is not None or values.dtype.kind in "mMf":
            name = "index" if values.name is None else str(values.name)
            if name not in dict(columns):
                columns.append((name, nw.from_native(values.to_series(), series_only=True)))
    if not columns:
        raise InputError(f"{label} has no columns; it needs one per channel.")
    return [Channel(name, len(frame), partial(_array, one), is_zoned=_is_zoned(one)) for name, one in columns]


def _is_zoned(series: Any) -> bool:
    return getattr(series.dtype, "time_zone", None) is not None


def _array(series: Any, count: int) -> Array:
    import narwhals as nw

    series = series.head(count) if count < len(series) else series  # pandas would copy it
    if _is_zoned(series):
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if series.dtype.is_numeric():
        series = series.cast(nw.Float64)
    return np.array(series.to_numpy())  # a copy, since the frame may change
