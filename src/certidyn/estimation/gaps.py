"""Whether readings go missing for being extreme, which biases any fit."""

import itertools
from collections.abc import Sequence

import numpy as np
import scipy

from certidyn.data.arrays import has_missing
from certidyn.data.trajectory import Trajectory
from certidyn.guarantees.checks.rules import Check

LEVEL = 5e-3
APART = 3  # rows; gaps that are closer together tell the same story
MOST_RANKED = 100_000


def gap_checks(runs: Sequence[Trajectory]) -> tuple[Check, ...]:
    """Fisher's test that the last reading before each gap is an ordinary one. Without gaps, there is no check.

    A gap is a missing measurement, or the break between runs that follow each other in time, as those of one log do.
    """
    edges = [
        run.measured[-1:] for run, later in itertools.pairwise(runs) if later.start > run.start + run.dt * len(run)
    ]
    for run in (run for run in runs if run.missing_rows):
        missing = has_missing(run.measured)
        rows = np.flatnonzero(~missing[:-1] & missing[1:])
        edges.append(run.measured[rows[np.diff(rows, prepend=-APART) >= APART]])
    if sum(map(len, edges)) < 2:
        return ()
    stride = max(sum(map(len, runs)) // MOST_RANKED, 1)
    last, values = np.vstack(edges), np.vstack([run.measured[::stride] for run in runs])
    last, values = last[~has_missing(last)], np.sort(values[~has_missing(values)], axis=0)
    p_values = []
    for edge, column in zip(last.T, values.T, strict=True):
        # The share of readings at least as far out, ties included.
        outer = np.minimum(np.searchsorted(column, edge, "right"), len(column) - np.searchsorted(column, edge, "left"))
        shares = np.minimum(2 * (outer + 1) / (len(column) + 1), 1)
        p_values.append(len(last.T) * scipy.special.chdtrc(2 * max(len(edge), 1), -2 * np.log(shares).sum()))
    worst = int(np.argmin(p_values))
    message = (
        f"Gaps follow extreme readings of {runs[0].names[worst]}, as when readings are dropped for being extreme. That "
        "biases the fit. Use the unfiltered readings, or keep the experiment inside the sensor's range."
    )
    passed = bool(p_values[worst] >= LEVEL)
    return (Check("dropped extremes", passed, min(float(p_values[worst]), 1.0), True, "" if passed else message),)
