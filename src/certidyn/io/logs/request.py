"""The options of `read`, checked. Every way of reading a log starts from them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from certidyn.data.arrays import as_count, as_flag, as_positive
from certidyn.data.errors import InputError
from certidyn.data.read_options import ReadOptions
from certidyn.data.trajectory import FILTER_BLOCKS
from certidyn.io.formats.options import FileOptions
from certidyn.io.logs.timing.model_rate import ModelRate
from certidyn.io.parsing.filters import Condition, Moment, row_span, time_ranges
from certidyn.io.parsing.numerals import Spelling
from certidyn.io.parsing.selection import Key, as_keys


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to take from a log, and how. `time` is None where a format's own times, if any, are to be used.

    A log that does not suit the `model_rate` is refused. Unless it `needs_readings`, a run may lack a measurement
    altogether.
    """

    measured: list[Key]
    are_states: bool
    inputs: list[Key]
    disturbances: list[Key]
    setpoints: list[Key]
    mode: Key | None
    time: list[Key] | None
    dt: float | None
    rows: tuple[int, float]
    time_range: list[Sequence[Moment]] | None
    exclude: list[Sequence[Moment]]
    where: list[Condition]
    unwrap: tuple[str, ...]
    resample: bool
    max_gap: float | None
    decimate: int
    antialias: bool
    spelling: Spelling
    options: FileOptions
    model_rate: ModelRate | None = None
    needs_readings: bool = True

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Request":
        """From a value for every option of `read`."""
        if given["states"] is not None and given["outputs"] is not None:
            raise InputError("Give either states (the whole state is measured) or outputs (it is not), not both.")
        measured = as_keys(given["outputs"] if given["states"] is None else given["states"])
        if not measured:
            raise InputError("The list of states or outputs is empty; name at least one column.")
        resample = given["resample"] is not None and as_flag(given["resample"], "resample")
        dt, max_gap = (None if given[name] is None else as_positive(given[name], name) for name in ("dt", "max_gap"))
        unwrap = given["unwrap"]
        if isinstance(unwrap, Mapping):
            unwrap = [f"{name}={period}" for name, period in unwrap.items()]
        return cls(
            measured=measured,
            are_states=given["states"] is not None,
            inputs=as_keys(given["inputs"]),
            disturbances=as_keys(given["disturbances"]),
            setpoints=as_keys(given["setpoints"]),
            mode=given["mode"],
            time=None if given["time"] is None else [key for key in as_keys(given["time"]) if key != ""],
            dt=dt,
            rows=row_span(given["rows"]),
            time_range=None if given["time_range"] is None else time_ranges(given["time_range"], "time_range"),
            exclude=time_ranges(given["exclude"], "exclude") if _listed(given["exclude"]) else [],
            where=[Condition(text) for text in _listed(given["where"])],
            unwrap=tuple(map(str, _listed(unwrap))),
            resample=resample,
            max_gap=max_gap,
            decimate=1 if given["decimate"] is None else as_count(given["decimate"], "decimate", 1),
            antialias=given["antialias"] is not None and as_flag(given["antialias"], "antialias"),
            spelling=Spelling(
                decimal=given["decimal"],
                date_order=given["date_order"] and str(given["date_order"]).lower(),
                missing=tuple(map(str, _listed(given["missing"]))),
            ),
            options=file_options(given),
        )

    @property
    def span(self) -> int:
        """How many blocks of rows go into one row of a run."""
        return FILTER_BLOCKS if self.antialias and self.decimate > 1 else 1

    @property
    def fewest_rows(self) -> int:
        """How many rows of the log make a run of two."""
        return (self.span + 1) * self.decimate

    @property
    def is_cut_by_time(self) -> bool:
        return bool(self.time_range or self.exclude)

    @property
    def is_filtered(self) -> bool:
        return bool(self.where or self.is_cut_by_time or self.rows != (0, math.inf))

    @property
    def wanted(self) -> list[str]:
        """The names or positions by which channels are asked for, the measured ones first."""
        keys = [*self.measured, *self.inputs, *self.disturbances, *self.setpoints, self.mode]
        return [str(key) for key in keys if key is not None] + [condition.name for condition in self.where]

    def remembered(self, step: float, time: Sequence[str], setpoints: Sequence[str], mode: str | None) -> ReadOptions:
        """What a model keeps of this request, given the `step` and the names of the columns that it found."""
        given = vars(self) | vars(self.spelling) | vars(self.options)
        return replace(
            ReadOptions(**{one.name: given[one.name] for one in fields(ReadOptions)}),
            time=None if self.time is None else tuple(time),
            setpoints=tuple(setpoints),
            mode=mode,
            tags=tuple(map(str, as_keys(self.options.tags))),
            dt=step if self.resample else self.dt,
            where=tuple(condition.text for condition in self.where),
            sheet=None if self.options.sheet is None else str(self.options.sheet),
        )


def file_options(given: Mapping[str, Any]) -> FileOptions:
    """The options that say where the tables are, out of those of `read`."""
    return FileOptions(**{one.name: given[one.name] for one in fields(FileOptions) if given[one.name] is not None})


def _listed(value: Any) -> list[Any]:
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [one for one in values if one is not None]
