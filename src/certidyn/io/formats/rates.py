"""The sample time that a file states beside its channels, such as `Ts = 0.1` or `fs = 2 kHz`."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from certidyn.data.trajectory import SAMPLE_TIME_TOLERANCE
from certidyn.io.formats.options import option
from certidyn.io.parsing.units import hertz_in, seconds_in

# Letter case is ignored, except that dT and T0 are temperatures.
_SETTING = re.compile(
    r"(?:(?P<rate>fs|(?:.*[ _])?sampl(?:e|ing)[ _]?(?:rate|frequency))"
    r"|(?P<step>(?-i:dt|DT|Dt)|ts|t?inc|increment|time[ _]?(?:step|interval)"
    r"|sampl(?:e|ing)[ _]?(?:time|interval|period))"
    r"|(?-i:t0)|start)(?:[ _]+|\b)[(\[]?(?P<unit>[\w/]*)[)\]]?",
    re.IGNORECASE,
)
_QUANTITY = re.compile(r"([-+]?\d*[.,]?\d+(?:e[-+]?\d+)?) *([^\W\d][\w/]*|1/\w+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Rate:
    """A `step` and a `start` in seconds. The `note` says where they come from, or why there is no step."""

    step: float | None
    start: float
    note: str


def stated_rate(values: Mapping[str, Any], units: Mapping[str, str] | None = None) -> Rate | None:
    """What some named values say of the sampling, if anything.

    A unit stands in `units`, behind the number, at the end of the name, or in a value such as `dt_units`.
    """
    steps: dict[str, float | None] = {}
    start = 0.0
    for name, value in values.items():
        setting = _SETTING.fullmatch(name)
        if not setting or not (quantity := _QUANTITY.fullmatch(as_text(value))):
            continue
        in_unit = hertz_in if setting["rate"] else seconds_in
        if setting["unit"] and not in_unit(setting["unit"]):  # another variable, such as fs_max
            continue
        beside = as_text(values.get(f"{name}_units", values.get(f"{name}_unit")))
        unit = (units or {}).get(name) or quantity[2] or setting["unit"] or beside
        number, scale = float(quantity[1].replace(",", ".")), in_unit(unit) if unit else 1.0
        if not (setting["rate"] or setting["step"]):
            start = number * (scale or 0) if name == "t0" or "Increment" in values else start
        elif 0 < number < math.inf:
            step = scale and (1 / (number * scale) if setting["rate"] else number * scale)
            steps[f"{name} = {number:g} {unit}".strip()] = step
    if not steps:
        return None
    stated, known = " and ".join(steps), [step for step in steps.values() if step]
    if known and max(known) <= min(known) * (1 + SAMPLE_TIME_TOLERANCE):
        return Rate(known[0], start, f"it states {stated}, which was taken as a sample time of {known[0]:g} s.")
    cause = "which disagree" if known else "in an unknown unit"
    return Rate(None, 0, f"it states {stated}, {cause}, so the sample time must come from {option('dt')} or a column.")


def as_text(value: Any) -> str:
    """A single word or number, which a file may hold as bytes or as an array of one element. Others give ""."""
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return str(value).strip() if isinstance(value, str | int | float) else ""
