"""Whether a nonlinear model stays bounded on inputs that the log could have had."""

from collections.abc import Sequence

import numpy as np

from certidyn.data.arrays import Array, column_range
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.symptoms import swing_samples
from certidyn.systems.system import System

ROWS = 4000  # of each rearrangement, or more for a slow plant
MOST_ROWS = 40_000
MOST_EXCURSION = 30.0  # an integrator wanders a few ranges away, and a run that diverges goes on without end


def rearranged(inputs: Array, swing: int, most: int = MOST_ROWS) -> list[Array]:
    """The rows of `inputs` in other orders: backwards, in shuffled short and long blocks, and as steps.

    `swing` is how many samples the outputs take to move. The orders are always the same.
    """
    rng, rows = np.random.default_rng(0), min(max(ROWS, 100 * swing), MOST_ROWS, most)
    orders = [-1 - np.arange(rows)]
    for length, pace in ((2 * swing, 1), (16 * swing, 1), (4 * swing, 0)):
        firsts = rng.integers(len(inputs), size=rows // length + 1)
        orders.append((firsts[:, None] + pace * np.arange(length)).ravel()[:rows])
    return [inputs[order % len(inputs)] for order in orders]


def excursion(response: Array, low: Array, high: Array) -> float:
    """How far a response goes beyond the ranges from `low` to `high`, in units of those; infinite if it has NaN."""
    beyond = np.maximum(response.max(axis=0) - high, low - response.min(axis=0)).clip(0)
    with np.errstate(over="ignore"):
        return float(np.nan_to_num(beyond / np.where(high > low, high - low, 1), nan=np.inf, posinf=np.inf).max())


def stays_bounded(system: System, runs: Sequence[Trajectory]) -> bool:
    """Whether every free run on rearranged inputs keeps near the logged range. Each starts as the longest run does.

    A linear system is not tried, since its poles tell.
    """
    segments = [part for run in runs for part in run.segments() if len(part) > system.warmup + 1]
    if not segments or not system.input_size or system.linear_parts:
        return True
    initial = system.track(max(segments, key=len)[: system.warmup])[0]
    low, high = column_range(np.vstack([part.measured for part in segments]))
    logged = np.vstack([part.drive[:-1] for part in segments])
    for inputs in rearranged(logged, swing_samples(runs), 3 * len(logged)):
        with np.errstate(all="ignore"):
            response = system.observe(system.rollout(initial, inputs[:-1]), inputs)
        if excursion(response, low, high) > MOST_EXCURSION:
            return False
    return True
