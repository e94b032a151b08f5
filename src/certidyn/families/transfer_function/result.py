"""The result of a transfer-function fit."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.results.iterative import IterativeResult
from certidyn.estimation.results.sections import Section
from certidyn.guarantees.interval import Interval


@dataclass(frozen=True, eq=False, repr=False)
class TransferFunctionResult(IterativeResult):
    """`discounted` has a row for each reading that was left out as a spike: its run, its row and its output.

    `ranges` holds the lower and then the upper end of each of the `fitted` parameters, over the rival forms.
    """

    discounted: Array = field(default_factory=lambda: np.empty((0, 3), int), kw_only=True)
    ranges: Array = field(kw_only=True)

    @cached_property
    def parameters(self) -> dict[str, Interval]:
        """Each named parameter with an interval that holds on its own. Gains and dead times have their usual ones."""
        usual = {"gain": self.gain, "slope": self.slope, "dead_time": self.dead_time}
        intervals, pair = {}, -1
        for one, *ends in zip(self.fitted, *self.ranges, strict=True):
            kind = one.name.partition("[")[0]
            pair += kind in ("gain", "slope")
            if kind in usual and one.is_free:
                ends = [usual[kind].low.flat[pair], usual[kind].high.flat[pair]]
            low, high = np.clip([min(ends[0], one.value), max(ends[1], one.value)], one.low, one.high)
            intervals[one.name] = Interval(np.float64(one.value), low, high)  # type: ignore[arg-type]
        return intervals

    def family_sections(self) -> list[Section]:
        """Nothing: the transfer function, its gains, lags and dead times are printed for every linear model."""
        return []
