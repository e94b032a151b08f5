"""The options of `read` and `scan`, checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from certidyn.data.arrays import as_count, as_positive
from certidyn.data.errors import InputError
from certidyn.io.formats.options import FileOptions, option
from certidyn.io.logs.description import describe
from certidyn.io.logs.record import ColumnChoice
from certidyn.io.parsing.numerals import Spelling
from certidyn.io.parsing.selection import as_keys


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to take from a log, and how. `role` is "states" or "outputs"."""

    choice: ColumnChoice
    spelling: Spelling
    options: FileOptions
    role: str
    resample: bool
    max_gap: float | None
    decimate: int
    join: bool

    @classmethod
    def of(cls, source: Any, given: Mapping[str, Any]) -> "Request":
        """From a value for every option of `read`."""
        options = FileOptions(*(given[field.name] for field in fields(FileOptions)))
        missing, date_order, where = given["missing"], given["date_order"], given["where"]
        markers = missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
        spelling = Spelling(
            decimal=given["decimal"],
            date_order=date_order and date_order.lower(),
            missing=tuple(str(marker) for marker in markers if marker is not None),
        )
        dt, max_gap = (None if given[name] is None else as_positive(given[name], name) for name in ("dt", "max_gap"))
        decimate = as_count(given["decimate"], "decimate", 1)
        if given["states"] is not None and given["outputs"] is not None:
            raise InputError("Give either states (the whole state is measured) or outputs (it is not), not both.")
        role = "states" if given["states"] is not None else "outputs"
        if given[role] is None:
            found = describe(source, join=given["join"], **vars(options))[0]
            raise InputError(f"Name the measured columns with states=[...] or outputs=[...].\n{found}")
        if given["resample"] and not as_keys(given["time"]):
            raise InputError(f"resample needs the column of times; name it with {option('time')}.")
        if max_gap is not None and not given["resample"]:
            raise InputError(f"max_gap applies only with {option('resample')}; add that, or leave max_gap out.")
        choice = ColumnChoice(
            measured=given[role],
            dt=dt,
            where=[where] if isinstance(where, str) else where or (),
            inputs=given["inputs"],
            **{name: given[name] for name in ("disturbances", "setpoints", "time", "mode", "rows", "time_range")},
        )
        return cls(
            choice=choice,
            spelling=spelling,
            options=options,
            role=role,
            resample=given["resample"],
            max_gap=max_gap,
            decimate=decimate,
            join=given["join"],
        )
