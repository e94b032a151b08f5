"""Decide whether increasing times are evenly spaced, and find the sample time and the gaps."""

import math

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.notes import Note

JITTER = 0.25  # a step within this fraction of the sample time is even
BREAK = 0.5  # a step further off than this fraction ends a run
STRAY_SHARE = 0.05  # the share of steps that may be uneven without being gaps
GAP_SHARE = 0.3  # the share of steps that may be gaps
GAPS_IN_A_ROW = 10  # this many are a slower rate, not dropped rows
DRIFT = 0.03  # how far the sample time may wander along a log
PRECISION = 1e-3  # the fraction to which the first rows of a live log must pin the sample time
ENOUGH_TIMES = 400  # from which a log is judged, whatever they show
_PART = 1 << 15
_EXACT = 1e-6  # steps that differ by less than this fraction are alike but for rounding


class Sampling:
    """The sample time `dt` that the first times of a log show, and the evenness of all the steps that it is given.

    `is_precise` says that further rows would hardly change `dt`.
    """

    def __init__(self, times: Array) -> None:
        self.shortest, self.longest = math.inf, 0.0  # of the steps that end no run
        self._least, self._most = math.inf, 0.0  # of all steps
        self._steps = self._strays = self._gaps = self._gaps_in_a_row = 0
        self._change = ""
        self._pool: list[Array] = []
        self._typical = (times[-1] - times[0]) / (len(times) - 1)
        resolution = np.spacing(max(abs(times[0]), abs(times[-1])))
        least, most = _step_range(times)
        if most - least <= _EXACT * least:
            self.dt = _rounded(self._typical, resolution / len(times), (most - least) / len(times))
            self.is_precise = True
        else:
            steps = np.diff(times)
            middle = np.quantile(steps, 0.5, method="lower")
            self._typical = steps[(steps < 1.55 * middle) & (steps > 0.45 * middle)].mean()
            slope, error, longest = _slope(times, np.abs(steps - self._typical) > BREAK * self._typical)
            self.dt = _rounded(slope, resolution / longest, min(3 * error, PRECISION * slope))
            self.is_precise = 3 * error <= PRECISION * slope
        self.first_breaks = self._breaks(times, least, most)

    def breaks(self, times: Array) -> Array | None:
        """Which steps between the next times end a run, if any does. The first of them is the last one before."""
        return self._breaks(times, *_step_range(times))

    def _breaks(self, times: Array, least: float, most: float) -> Array | None:
        typical = self._typical
        self._steps += len(times) - 1
        self._least, self._most = min(self._least, least), max(self._most, most)
        if (1 - DRIFT / 3) * typical < least and most < (1 + DRIFT / 3) * typical:
            self.shortest, self.longest, self._gaps_in_a_row = min(self.shortest, least), max(self.longest, most), 0
            return None
        steps = np.diff(times)
        off = np.abs(steps - typical)
        breaks, gaps = off > BREAK * typical, steps > (1 + BREAK) * typical
        even = steps[~breaks]
        self.shortest, self.longest = even.min(initial=self.shortest), even.max(initial=self.longest)
        self._strays += int(np.count_nonzero(~gaps & (off > JITTER * typical)))
        self._gaps += int(np.count_nonzero(gaps))
        in_a_row = np.diff(np.flatnonzero(~gaps), prepend=-1 - self._gaps_in_a_row, append=len(steps)) - 1
        self._gaps_in_a_row = int(in_a_row[-1])
        if in_a_row.max() >= GAPS_IN_A_ROW:
            self._change = self._change or f"steps run from {self._least:.4g} to {self._most:.4g}"
        self._pool.append(even)
        if sum(map(len, self._pool)) >= ENOUGH_TIMES:
            self._change, self._pool = self._change or self._drift(), []
        return breaks

    @property
    def fault(self) -> str:
        """Why the steps so far are uneven, or nothing."""
        few = 2 if self._steps >= 20 else 0
        if self._strays > max(few, STRAY_SHARE * self._steps) or self._gaps > max(1, GAP_SHARE * self._steps):
            return (
                f"steps run from {self._least:.4g} to {self._most:.4g}, and {self._strays + self._gaps} of "
                f"{self._steps} are over {JITTER:.0%} off the usual {self._typical:.4g}"
            )
        return self.change

    @property
    def change(self) -> str:
        """The fault that a few rows can show, which is a change of rate."""
        change = self._change or self._drift()
        return change and f"the rate changes along the log ({change})"

    def _drift(self) -> str:
        even = np.concatenate([np.empty(0), *self._pool])
        blocks = min(20, len(even) // 10)
        if blocks < 2:
            return ""
        means = np.array([self._typical, *(block.mean() for block in np.array_split(even, blocks))])
        chance = 4 * np.diff(even).std() / np.sqrt(2 * len(even) / blocks)
        is_off = np.abs(means - self._typical).max() > DRIFT * self._typical + chance
        return f"mean steps of {means.min():.4g} to {means.max():.4g}" if is_off else ""


class Gaps:
    """Counts the gaps in a series of times."""

    def __init__(self) -> None:
        self._count, self._longest, self._row = 0, 0.0, 0

    def add(self, steps: Array, rows: Array) -> None:
        """Some gaps, and the rows after which they come."""
        self._count += len(steps)
        if len(steps) and steps.max() > self._longest * (1 + _EXACT):
            first = int((steps >= steps.max() * (1 - _EXACT)).argmax())
            self._longest, self._row = steps[first], int(rows[first])

    def notes(self, label: str, where: str, unit: str) -> list[Note]:
        longest = f"{self._longest:.6g} {unit}".rstrip()
        text = f"{label}: found {self._count} gap(s) in {where}; the longest is {longest}, after data row {self._row}."
        return [Note("gaps", text)] if self._count else []


def is_settled(times: Array, fewest: int) -> bool:
    """Whether the first times of a log, of which `fewest` must have come, show how it is sampled."""
    if not fewest <= len(times) < ENOUGH_TIMES:
        return len(times) >= fewest
    sampling = Sampling(times)
    return sampling.is_precise and not sampling.fault


def _step_range(times: Array) -> tuple[float, float]:
    """The least and the greatest step. Parts that fit the processor's cache are several times quicker."""
    parts = (np.diff(times[first : first + _PART + 1]) for first in range(0, len(times) - 1, _PART))
    least, most = np.transpose([(steps.min(), steps.max()) for steps in parts])
    return float(least.min()), float(most.max())


def _slope(times: Array, breaks: Array) -> tuple[float, float, int]:
    """The least-squares slope of time against row number, with an intercept for each unbroken stretch.

    Its standard error and the rows of the longest stretch follow.
    """
    starts = np.concatenate([[0], np.flatnonzero(breaks) + 1])
    lengths = np.diff(starts, append=len(times))
    index = np.arange(len(times), dtype=float)
    index -= np.repeat(starts + (lengths - 1) / 2, lengths)
    elapsed = times - np.repeat(times[starts], lengths)
    elapsed -= np.repeat(np.add.reduceat(elapsed, starts) / lengths, lengths)
    weight = index @ index
    slope = float(index @ elapsed / weight)
    index *= slope
    elapsed -= index
    return slope, float(elapsed.std() / np.sqrt(weight)), int(lengths.max())


def _rounded(step: float, resolution: float, scatter: float) -> float:
    """The step in few digits where the stamps cannot tell the difference, so that 59.99998 becomes 60."""
    for digits in range(1, 9):
        rounded = float(f"{step:.{digits}g}")
        if abs(rounded - step) <= resolution + 1e-13 * step + (scatter if digits <= 3 else 0):
            return rounded
    return float(step)
