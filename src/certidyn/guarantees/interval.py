"""A value with bounds."""

from dataclasses import dataclass

from certidyn.data.arrays import Array, Frozen


@dataclass(frozen=True, eq=False)
class Interval(Frozen):
    """An estimate with lower and upper bounds, all of one shape. An end may be infinite."""

    value: Array
    low: Array
    high: Array
