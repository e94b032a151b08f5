"""Decide whether increasing times are evenly spaced, and find the sample time and the gaps."""

from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array

JITTER = 0.25  # a step within this fraction of the sample time is even
BREAK = 0.5  # a step further off than this fraction ends a run
STRAY_SHARE = 0.05  # the share of steps that may be uneven without being gaps
GAP_SHARE = 0.3  # the share of steps that may be gaps
GAPS_IN_A_ROW = 10  # this many are a slower rate, not dropped rows
DRIFT = 0.03  # how far the sample time may wander along a log


@dataclass(frozen=True)
class Sampling:
    """`breaks` marks the steps that end a run. `fault` says why the times are uneven, or is empty."""

    dt: float
    breaks: Array
    shortest: float
    longest: float
    fault: str


def find_sampling(times: Array) -> Sampling:
    """The sampling of two or more strictly increasing times."""
    steps = np.diff(times)
    middle = np.quantile(steps, 0.5, method="lower")
    typical = steps[(steps < 1.55 * middle) & (steps > 0.45 * middle)].mean()
    breaks = np.abs(steps - typical) > BREAK * typical
    even = steps[~breaks]
    fault = _fault(steps, even, typical)
    return Sampling(_slope(times, breaks), breaks, float(even.min()), float(even.max()), fault)


def _fault(steps: Array, even: Array, typical: float) -> str:
    spread = f"steps run from {steps.min():.4g} to {steps.max():.4g}"
    gaps = steps > (1 + BREAK) * typical
    strays = np.count_nonzero(~gaps & (np.abs(steps - typical) > JITTER * typical))
    count = np.count_nonzero(gaps)
    few = 2 if len(steps) >= 20 else 0
    if strays > max(few, STRAY_SHARE * len(steps)) or count > max(1, GAP_SHARE * len(steps)):
        share = f"{strays + count} of {len(steps)}"
        return f"{spread}, and {share} are over {JITTER:.0%} off the usual {typical:.4g}"
    edges = np.flatnonzero(np.diff(gaps, prepend=False, append=False)).reshape(-1, 2)
    if count and np.ptp(edges, axis=1).max() >= GAPS_IN_A_ROW:
        return f"the rate changes along the log ({spread})"
    blocks = min(20, len(even) // 10)
    if blocks >= 2:
        means = np.array([block.mean() for block in np.array_split(even, blocks)])
        chance = 4 * np.diff(even).std() / np.sqrt(2 * len(even) / blocks)
        if np.abs(means - typical).max() > DRIFT * typical + chance:
            return f"the rate changes along the log (mean steps of {means.min():.4g} to {means.max():.4g})"
    return ""


def _slope(times: Array, breaks: Array) -> float:
    """The least-squares slope of time against row number, with an intercept for each unbroken stretch.

    It is rounded to few digits where the stamps cannot tell the difference, so 59.99998 becomes 60.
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
    resolution = np.spacing(max(abs(times[0]), abs(times[-1]))) / lengths.max()
    scatter = min(3 * elapsed.std() / np.sqrt(weight), 1e-3 * slope)
    for digits in range(1, 9):
        rounded = float(f"{slope:.{digits}g}")
        if abs(rounded - slope) <= resolution + 1e-13 * slope + (scatter if digits <= 3 else 0):
            return rounded
    return slope
