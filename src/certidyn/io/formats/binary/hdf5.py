"""The channels of an HDF5 file."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import import_extra
from certidyn.io.formats.channel import Channel, Stored, channels_of, dotted, timed
from certidyn.io.formats.compressed import check_expansion
from certidyn.io.formats.rates import Rate, as_text, stated_rate
from certidyn.io.formats.table import check_size
from certidyn.io.parsing.units import hertz_in, seconds_in

_TIMES = ("time", "t", "timestamp", "timestamps")
_PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value")


def open_hdf5(path: Path, label: str, stack: ExitStack) -> Iterator[Channel]:
    """A dataset is timed by its own stated rate, by its group's dataset of times, or by the nearest rate above it."""
    h5py = import_extra("h5py", "hdf5")

    def walk(item: Any, group: str, rate: Rate | None) -> Iterator[Channel]:
        members = members_of(item)
        datasets = {name: one for name, one in members.items() if isinstance(one, h5py.Dataset)}
        arrays = {name: array for name, one in datasets.items() if (array := stored(one, label)) and array.shape}
        single = {name: one for name, one in datasets.items() if one.size == 1 and not (one.external or one.is_virtual)}
        units = {name: _unit(one) for name, one in single.items()}
        if seconds_in(_unit(item)) or hertz_in(_unit(item)):
            units |= dict.fromkeys(item.attrs, _unit(item))
        rate = stated_rate({**item.attrs, **{name: one[()] for name, one in single.items()}}, units) or rate

        def own(name: str, times: Channel | None) -> list[Channel]:
            dataset = datasets[name]
            own_rate = stated_rate(dict(dataset.attrs))
            times = times if times and times.rows == arrays[name].shape[0] and not own_rate else None
            channels = channels_of(
                name, _physical(arrays[name], dataset), unit=_unit(dataset), times=times, group=group
            )
            return channels if times else timed(channels, own_rate or rate, "time")

        # A capital T is a temperature.
        time = next((name for name in arrays if name.lower() in _TIMES and name != "T"), None)
        stamps = own(time, None) if time else []
        for name, one in members.items():
            if name in arrays:
                yield from stamps if name == time else own(name, stamps[0] if len(stamps) == 1 else None)
            elif name not in datasets:
                yield from walk(one, dotted(group, name), rate)

    return walk(stack.enter_context(h5py.File(path, "r")), "", None)


def members_of(group: Any) -> dict[str, Any]:
    """What a group holds itself. Links, which may lead in a circle or into other files, are not followed."""
    import h5py

    members = {name: group[name] for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)}
    return {name: one for name, one in members.items() if isinstance(one, h5py.Group | h5py.Dataset)}


def stored(dataset: Any, label: str, *, transposed: bool = False) -> Stored | None:
    """A dataset, to be loaded when it is chosen. A single row or column is a vector."""
    if not dataset.shape or dataset.external or dataset.is_virtual:
        return None
    shape = tuple(size for size in (dataset.shape[::-1] if transposed else dataset.shape) if size != 1)
    is_complex = dataset.dtype.names == ("real", "imag")

    def load(count: int) -> Array:
        long_axes = [axis for axis, size in enumerate(dataset.shape) if size != 1]
        rows = (slice(None),) * long_axes[-1 if transposed else 0] + (slice(count),)
        check_expansion(label, dataset.id.get_storage_size(), dataset.nbytes // shape[0] * count)
        check_size(label, count, math.prod(shape[1:]))
        array = (dataset[rows].T if transposed else dataset[rows]).reshape(count, *shape[1:])
        return array["real"] + 1j * array["imag"] if is_complex else array

    dtype = np.dtype(complex if is_complex else str if dataset.dtype == object else dataset.dtype)
    return Stored(shape, dtype, load)


def _unit(item: Any) -> str:
    return as_text(item.attrs.get("units", item.attrs.get("unit")))


def _physical(array: Stored, dataset: Any) -> Stored:
    """Packed values as the CF conventions unpack them. The marks of missing values refer to the stored counts."""
    stated = {name: np.ravel(dataset.attrs[name]) for name in _PACKING if name in dataset.attrs}
    if not stated or array.dtype.kind not in "iuf":
        return array

    def load(count: int) -> Array:
        counts = array.load(count)
        scale, offset = (float(stated.get(name, [usual])[0]) for name, usual in zip(_PACKING, (1, 0), strict=False))
        marks = [mark for name in _PACKING[2:] for mark in stated.get(name, ())]
        return np.where(np.isin(counts, marks), np.nan, counts.astype(float) * scale + offset)

    return Stored(array.shape, np.dtype(float), load)
