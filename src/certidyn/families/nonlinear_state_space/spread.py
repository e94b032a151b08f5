"""The large-sample spread of a network's weights."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.nonlinear_state_space.free_run_error import FreeRunError, Trial
from certidyn.families.nonlinear_state_space.search.candidate import Candidate
from certidyn.guarantees.approximate import Spread
from certidyn.regression.solvers.predictor import Linearisation

BATCHES = 16
SKETCHED = 32  # random errors that stand for the classical law, whose whole root would make a large file
TRIED_DRAWS = 4
MOST_BEND = 1.0  # the squared change of the outputs that is not linear in a draw, as a share of what is
DAMPINGS = 10.0 ** np.arange(0, 12)


def spread_of(candidate: Candidate, problem: FreeRunError, inflation: float, confidence: float) -> tuple[Spread, Trial]:
    """The classical law plus a block jackknife, stretched by `inflation`, and the candidate's run on the record.

    Many combinations of the weights hardly matter to first order, and a Gaussian draw would go so far along them that
    the second order ruins the model. So they are damped, by the least amount at which draws act as predicted.
    """
    point, rng = problem.trial(candidate.network, candidate.starts), np.random.default_rng(0)
    sums, size = problem.linearise(point, BATCHES), len(point.theta)
    weights = rng.standard_normal((SKETCHED, size))
    deviations = np.zeros((1, size))
    for damping in DAMPINGS if np.isfinite(sums.total).all() else ():
        damped = Linearisation(sums.batches + np.diag(np.append(damping / candidate.sizes**2, 0)) / BATCHES)
        deviations = inflation * np.vstack([weights @ damped.inverse_root / SKETCHED**0.5, damped.jackknife()])
        draws = rng.standard_normal((TRIED_DRAWS, len(deviations))) @ deviations
        if all(_bend(problem, point, draw) <= MOST_BEND for draw in draws):
            break
    freedom = max(int(problem.counts.sum()) - size, 1)
    return Spread.of_deviations(point.theta[None], deviations[:, None], freedom, confidence), point


def _bend(problem: FreeRunError, point: Trial, draw: Array) -> float:
    """The part of the outputs' change that is even in the draw, over the part that is odd, both squared."""
    assert point.follows is not None
    ahead, behind = (
        (problem.trial(point.network.at(point.theta + move), point.starts - point.follows @ move).errors - point.errors)
        / point.noise
        for move in (draw, -draw)
    )
    with np.errstate(all="ignore"):
        return float(np.square(ahead + behind).sum() / (np.square(ahead - behind).sum() + 1e-12))
