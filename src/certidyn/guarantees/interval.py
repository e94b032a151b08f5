"""A value with bounds."""

from dataclasses import dataclass

from certidyn.data.arrays import Array, Frozen
from certidyn.data.savable import savable


@savable
@dataclass(frozen=True, eq=False)
class Interval(Frozen):
    """An estimate with lower and upper bounds, all of one shape. An end may be infinite."""

    value: Array
    low: Array
    high: Array
