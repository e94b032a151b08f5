"""The readings of one channel on its own clock, and the times between them for which they speak."""

import math

import numpy as np

from certidyn.data.arrays import Array
from certidyn.io.logs.runs import spans_of
from certidyn.io.logs.timing.sampling import Gaps, Sampling

UNEVEN_GAP = 5  # among uneven times, a step of more than this many median steps is a gap
EVEN_GAP = 1.5  # likewise among even times
FEWEST_PERIODIC = 30  # readings of an input, to tell that it is logged at a rate and not on change
_SLOWEST_PERIODIC = 20  # times the step of the measurements, for an input that never repeats a value


class Track:
    """Call `add` with each record, and `settle` once, before the rest.

    A measurement is interpolated and any other channel `is_held`. `step` is the usual time between readings and
    `longest` the longest that is no gap. An input that is logged only when it changes has no gaps.
    """

    def __init__(self, name: str, *, is_held: bool) -> None:
        self.name, self.is_held = name, is_held
        self.times, self.values, self.rows = np.empty(0), np.empty(0), np.empty(0, np.int64)
        self.step = self.mean_step = self.longest = math.inf
        self.is_even = False
        self.gaps = Gaps()
        self._left_out = np.empty(0, np.int64)  # how many rows a filter has taken out above each reading
        self._usual_left_out, self._reach = 0.0, 0.0
        self._is_sparse, self._counted = False, 0

    def add(self, times: Array, values: Array, rows: Array, left_out: Array) -> None:
        kept = ~np.isnan(times) & ~np.isnan(values) if self._is_sparse else ~np.isnan(times)
        self.times, self.values, self.rows, self._left_out = (
            np.concatenate([old, new[kept]])
            for old, new in zip(self._arrays(), (times, values, rows, left_out), strict=True)
        )

    def settle(self, max_gap: float | None, *, is_sparse: bool, has_own_clock: bool, measured_step: float) -> None:
        """Learn the rate. In a sparse column, an empty cell says only that another channel was logged then."""
        self._is_sparse = is_sparse
        if is_sparse:
            self._keep(~np.isnan(self.values))
        steps = np.diff(self.times)
        if len(steps):
            sampling, median = Sampling(self.times), float(np.median(steps))
            long = float(np.quantile(steps, 0.9, method="lower"))
            self.is_even = not sampling.fault
            self.step = sampling.dt if self.is_even else float(f"{median:.3g}")
            uneven = max(UNEVEN_GAP * median, 3 * long * has_own_clock)  # a historian thins out quiet readings
            self.longest = max_gap or (EVEN_GAP * self.step if self.is_even else uneven)
            self.mean_step = float(np.mean(bridged)) if len(bridged := steps[steps <= self.longest]) else self.step
            self._usual_left_out = float(np.median(np.diff(self._left_out)))
        if self.is_held and has_own_clock:
            if len(self.times) < FEWEST_PERIODIC or self._is_on_change(median, long, measured_step):
                self.step = self.longest = math.inf
            self._reach = self.step

    def _is_on_change(self, median: float, long: float, measured_step: float) -> bool:
        always_changes = np.mean(np.diff(self.values) == 0) < 0.5
        is_slow = median > _SLOWEST_PERIODIC * measured_step
        return bool(always_changes and (is_slow or (long > 1.9 * median and median > 0.99 * measured_step)))

    def spans(self, slack: float) -> tuple[Array, Array]:
        """The first and last time of each stretch for which the readings speak. New gaps are counted on the way."""
        steps, present = np.diff(self.times), ~np.isnan(self.values)
        gaps = steps > self.longest
        if not self.is_held:
            gaps |= (np.diff(self._left_out) > self._usual_left_out) & (steps > EVEN_GAP * self.step)
        new = slice(self._counted, None)
        self.gaps.add(steps[new][gaps[new]], self.rows[:-1][new][gaps[new]])
        self._counted = len(steps)
        first, end = spans_of(present, present[:-1] & present[1:] & ~gaps).T
        held_for = np.minimum(np.append(steps, math.inf)[end - 1], self._reach)
        return self.times[first], self.times[end - 1] + np.maximum(held_for - 2 * slack, 0)

    def known_until(self, now: float, slack: float) -> float:
        """The time up to which no later reading can change anything, when the log has reached `now`."""
        latest = self.times[-1] if len(self.times) else -math.inf
        is_over = now - latest > self.longest or not len(self.times) or np.isnan(self.values[-1])
        return max(now - 2 * slack, latest) if is_over or self._reach == math.inf else latest

    def at(self, times: Array, slack: float) -> Array:
        """The values at times within the spans."""
        if self.is_held:
            return self.values[np.searchsorted(self.times, times + slack, side="right") - 1]
        present = ~np.isnan(self.values)
        return np.interp(times, self.times[present], self.values[present])

    def forget(self, time: float) -> None:
        """Drop the readings before the last one that is not after a time."""
        first = max(int(np.searchsorted(self.times, time, side="right")) - 1, 0)
        self._keep(slice(first, None))
        self._counted -= first

    def _arrays(self) -> tuple[Array, ...]:
        return self.times, self.values, self.rows, self._left_out

    def _keep(self, kept: Array | slice) -> None:
        self.times, self.values, self.rows, self._left_out = (array[kept] for array in self._arrays())
