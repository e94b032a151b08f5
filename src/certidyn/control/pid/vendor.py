"""Settings as the PID block of a control system takes them."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from certidyn.control.pid.settings import Settings
from certidyn.data.arrays import Array, as_floats
from certidyn.data.errors import InputError
from certidyn.systems.conversions import SECONDS

PERCENT = 0, 100  # the span of an input that is given none


@dataclass(frozen=True)
class BlockSettings:
    """The ideal form with a positive `gain`. Under direct `action` the input rises when the measurement does.

    If `is_in_percent`, the gain is in percent of the input's span for each percent of the measurement's, and else in
    the log's units. If `is_in_minutes`, so are the times; else the log's unit of time is not known, and they are in it.
    """

    action: str
    gain: float
    ti: float
    td: float
    filter_time: float
    measurement_filter: float
    is_in_percent: bool
    is_in_minutes: bool

    @classmethod
    def of(cls, settings: Settings, spans: Array | None, time_unit: str) -> Self:
        gain = abs(settings.kp) * (1 if spans is None else float(np.ptp(spans[0]) / np.ptp(spans[1])))
        minutes = SECONDS.get(time_unit, 60) / 60
        return cls(
            action="direct" if settings.kp < 0 else "reverse",
            gain=gain,
            ti=minutes * settings.ti,
            td=minutes * settings.td,
            filter_time=minutes * settings.filter_time,
            measurement_filter=minutes * settings.measurement_filter,
            is_in_percent=spans is not None,
            is_in_minutes=time_unit in SECONDS,
        )

    @property
    def proportional_band(self) -> float | None:
        """The percent of its span by which the measurement must move to take the input across its own."""
        return 100 / self.gain if self.is_in_percent else None

    @property
    def repeats(self) -> float:
        """The integral action as repeats in each unit of the times."""
        return 1 / self.ti


def as_spans(output_span: ArrayLike | None, input_span: ArrayLike | None) -> Array | None:
    """A row of the ends of the measurement's span, and a row of the input's."""
    if output_span is None:
        if input_span is not None:
            raise InputError("A gain in percent needs the measurement's span too. Give output_span or --output-span.")
        return None
    given = {"output_span": output_span, "input_span": PERCENT if input_span is None else input_span}
    spans = [as_floats(ends, name) for name, ends in given.items()]
    for name, ends in zip(given, spans, strict=True):
        if ends.shape != (2,) or not -math.inf < ends[0] < ends[1] < math.inf:
            raise InputError(f"{name} is {ends.tolist()}; it needs the values at 0% and at 100%, the lower first.")
    return np.array(spans)
