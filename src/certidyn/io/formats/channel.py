"""What every binary format and data frame hands over: named channels, each with values, a unit and times."""

import functools
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.io.formats.rates import Rate
from certidyn.io.formats.table import MAX_COLUMNS

STATED_TIME = "stated time"  # so that it hides no column of the user's
CUT_SHORT = "the file was cut short. What is whole was read."


@dataclass(frozen=True, eq=False)
class Channel:
    """A column of so many `rows`, still in its file. `load` gives any number of the first values.

    Channels on one clock share one channel of `times`, which is offered to the user only if the adapter lists it too.
    `group` is the topic or struct, with dots between its levels, and `trial` the set of trials and the place in it.
    Dates that are `is_zoned` are in UTC, and times with an `epoch` count from that many seconds after 1970. The `note`
    is passed on whenever the channel is read. A channel without rows stands for something that cannot be read, and its
    note says why.
    """

    name: str
    rows: int
    load: Callable[[int], Array]
    _: KW_ONLY
    unit: str = ""
    times: "Channel | None" = None
    group: str = ""
    trial: tuple[str, int] | None = None
    is_zoned: bool = False
    epoch: float | None = None
    note: str = ""

    @property
    def full_name(self) -> str:
        return dotted(self.group, self.name)


@dataclass(frozen=True)
class Stored:
    """An array that is still in its file. `load` gives any number of its first rows."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[int], Array]


def dotted(*names: str) -> str:
    return ".".join(filter(None, names))


def unreadable(reason: str) -> Channel:
    return Channel("", 0, np.empty, note=reason)


def timed(channels: list[Channel], rate: Rate | None, name: str = STATED_TIME) -> list[Channel]:
    """The channels with the times of a stated rate, if there is one."""
    if rate is None:
        return channels
    if rate.step is None:
        return [replace(one, note=rate.note) if one.rows else one for one in channels]
    return [replace(one, times=_even_times(name, one.rows, rate, one.group)) for one in channels]


@functools.lru_cache
def _even_times(name: str, rows: int, rate: Rate, group: str) -> Channel:
    """The same channel for all that share it, which holds no values itself."""
    start, step = rate.start, rate.step or 1.0

    def load(count: int) -> Array:
        return np.linspace(start, start + (count - 1) * step, count)

    return Channel(name, rows, load, unit="s", group=group, note=rate.note)


def channels_of(name: str, array: Any, **details: Any) -> list[Channel]:
    """The channels of a vector `u`, of a matrix as u[0], u[1], ..., or of the fields of records. Others have none."""
    if not isinstance(array, np.ndarray | Stored) or len(array.shape) not in (1, 2) or not math.prod(array.shape):
        return []
    rows, width = array.shape[0], math.prod(array.shape[1:])
    first_rows = functools.cache(array.load) if isinstance(array, Stored) else lambda count: array[:count]

    def channel(name: str, index: Any) -> Channel:
        return Channel(name, rows, lambda count: first_rows(count)[index], **details)

    if array.dtype.names and len(array.shape) == 1:
        if isinstance(array, Stored):
            details["group"] = dotted(details.get("group", ""), name)
        return [channel(field, field) for field in array.dtype.names if not array.dtype[field].shape]
    is_text = isinstance(array, np.ndarray) and array.dtype == object and all(isinstance(x, str) for x in array.flat)
    if array.dtype.kind not in "biufcmMUS" and not is_text:
        return []
    if width > MAX_COLUMNS:
        matrix = f"a matrix {name}".strip()
        return [unreadable(f"holds {matrix} of {width:,} columns; the limit is {MAX_COLUMNS:,}. Transpose it.")]
    if width == 1:
        return [channel(name or "col0", np.s_[:] if len(array.shape) == 1 else np.s_[:, 0])]
    return [channel(f"{name}[{index}]" if name else f"col{index}", np.s_[:, index]) for index in range(width)]
