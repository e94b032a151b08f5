"""One channel on its own clock, and its values on the rows of an even one."""

import math

import numpy as np

from certidyn.data.arrays import Array
from certidyn.io.logs.timing.sampling import Gaps, Sampling

UNEVEN_GAP = 5  # among uneven times, a step of more than this many median steps is a gap
EVEN_GAP = 1.5  # likewise among even times
FEWEST_PERIODIC = 30  # entries of an input, to tell that it is logged at a rate and not on change
MOST = 0.7  # the share of the readings that makes a rule
_SLOWEST_PERIODIC = 20  # times the step of the readings, for an input that never repeats a value


class Track:
    """The entries of a measurement. Call `add` with each record, and `settle` once, before the rest.

    `step` is the usual time between entries, and `longest` the longest that is no gap.
    """

    def __init__(self, name: str) -> None:
        self.name, self.gaps = name, Gaps()
        self.times, self.values, self.rows = np.empty(0), np.empty(0), np.empty(0, np.int64)
        self.step = self.longest = math.inf
        self.is_even = False
        self._left_out = np.empty(0, np.int64)  # how many rows a filter has taken out above each entry
        self._usual_left_out, self._counted = 0.0, 0

    def add(self, times: Array, values: Array, rows: Array, left_out: Array) -> None:
        """An empty cell is no entry, and of two entries at one time the later counts."""
        present = ~np.isnan(values)
        self.times, self.values, self.rows, self._left_out = (
            np.concatenate([old, new[present]])
            for old, new in zip(self._arrays(), (times, values, rows, left_out), strict=True)
        )
        if not (is_last := np.diff(self.times, append=math.inf) > 0).all():
            self._keep(is_last)

    def settle(self, max_gap: float | None) -> None:
        """Learn the rate."""
        if len(steps := np.diff(self.times)):
            sampling, median = Sampling(self.times), float(np.median(steps))
            self.is_even = not sampling.fault
            self.step = sampling.dt if self.is_even else float(f"{median:.3g}")
            long = float(np.quantile(steps, 0.9, method="lower"))  # a historian thins out quiet readings
            usual = 0 if self.is_even else max(UNEVEN_GAP * median, 3 * long)
            self.longest = max(max_gap or usual, EVEN_GAP * self.step)
            self._usual_left_out = float(np.median(np.diff(self._left_out)))

    def count_gaps(self) -> None:
        steps = np.diff(self.times[self._counted :])
        is_gap = steps > self.longest
        self.gaps.add(steps[is_gap], self.rows[self._counted : -1][is_gap])
        self._counted += len(steps)

    def unfiltered(self) -> tuple[Array, Array]:
        """The first and last time of each stretch out of which no filter has taken an entry."""
        is_cut = (np.diff(self._left_out) > self._usual_left_out) & (np.diff(self.times) > EVEN_GAP * self.step)
        return split(self.times, is_cut)

    def on_rows(self, places: Array, values: Array, size: int) -> Array:
        """The values of `size` rows, from entries whose `places` are their times in rows.

        A row has the mean of the readings that are nearest to it, or NaN. That mean belongs to their mean time, so it
        is moved to the row's own along the line to the next row, if that has readings.
        """
        nearest = np.floor(places + 0.5).astype(np.intp)
        inside = (nearest >= 0) & (nearest < size)
        nearest, rows = nearest[inside], np.arange(size)
        counts = np.bincount(nearest, minlength=size)
        means = np.where(counts, np.bincount(nearest, values[inside], size) / np.maximum(counts, 1), np.nan)
        if not (offsets := places[inside] - nearest).any():
            return means
        moved = np.interp(rows, rows + np.bincount(nearest, offsets, size) / np.maximum(counts, 1), means)
        return np.where(np.isnan(moved), means, moved)

    def between(self, first: float, last: float) -> tuple[Array, Array]:
        """The times and values of the entries that bear on a stretch of time."""
        inside = slice(np.searchsorted(self.times, first), np.searchsorted(self.times, last, side="right"))
        return self.times[inside], self.values[inside]

    def forget(self, time: float) -> None:
        """Drop the entries before the last one that is not after a time."""
        first = max(int(np.searchsorted(self.times, time, side="right")) - 1, 0)
        self._keep(slice(first, None))
        self._counted -= first

    def _arrays(self) -> tuple[Array, ...]:
        return self.times, self.values, self.rows, self._left_out

    def _keep(self, kept: Array | slice) -> None:
        self.times, self.values, self.rows, self._left_out = (array[kept] for array in self._arrays())


class HeldTrack(Track):
    """The entries of an input, each of which holds until the next. In a gap, it holds for the usual step only.

    An input that is logged on change has no gaps. Unless it `is_averaged`, a row takes the value at its start.
    """

    def __init__(self, name: str, *, is_averaged: bool = True) -> None:
        super().__init__(name)
        self.is_averaged, self.is_on_change = is_averaged, False

    def compare(self, readings: Track) -> None:
        """Learn whether it is logged on change: apart from the readings, with new values and at no steady rate."""
        ages = readings.times - np.append(-math.inf, self.times)[np.searchsorted(self.times, readings.times, "right")]
        if np.mean(ages == 0) >= MOST:
            return
        has_rate = len(self.times) >= FEWEST_PERIODIC and np.mean(ages <= EVEN_GAP * self.step) >= MOST
        is_steady = has_rate and self.is_even and self.step <= _SLOWEST_PERIODIC * readings.step
        if len(self.times) < FEWEST_PERIODIC or (not is_steady and np.mean(np.diff(self.values) == 0) < 0.5):
            self.is_on_change, self.longest = True, math.inf
            self.step = self.step if has_rate else math.inf

    def between(self, first: float, last: float) -> tuple[Array, Array]:
        """An entry of NaN marks the start of each gap."""
        low, high = np.searchsorted(self.times, [first, last], side="right")
        near = slice(max(low - 1, 0), high + 1)
        times, values = self.times[near], self.values[near]
        after = np.flatnonzero(np.diff(times, append=math.inf) > self.longest) + 1
        return np.insert(times, after, times[after - 1] + self.step), np.insert(values, after, np.nan)

    def on_rows(self, places: Array, values: Array, size: int) -> Array:
        """A row has the mean over its step, if the input is known for at least half of that."""
        if not self.is_averaged:
            return np.append(np.nan, values)[_entries_up_to(places, size)]
        known = _step_means(places, 1.0 - np.isnan(values), size)
        return _step_means(places, np.nan_to_num(values), size) / np.where(known >= 0.5, known, np.nan)


def split(times: Array, is_cut: Array) -> tuple[Array, Array]:
    """The first and last time of each stretch, where some steps between the times are cut."""
    return np.append(times[:1], times[1:][is_cut]), np.append(times[:-1][is_cut], times[-1:])


def _entries_up_to(places: Array, size: int) -> Array:
    """How many entries are not after each row."""
    return np.cumsum(np.bincount(np.clip(np.ceil(places), 0, size).astype(np.intp), minlength=size))[:size]


def _step_means(places: Array, levels: Array, size: int) -> Array:
    """The mean from each row to the next of a staircase that is 0 before its first step."""
    levels, rows = np.append(0, levels), np.floor(places)
    at_starts = levels[_entries_up_to(places, size)]
    within = (places > rows) & (rows >= 0) & (rows < size)
    shares = np.diff(levels) * (rows + 1 - places)
    return at_starts + np.bincount(rows[within].astype(np.intp), shares[within], size)
