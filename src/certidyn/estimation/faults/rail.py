"""An integrator that stops at a rail, as a rival of a linear model."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.gaps import filled
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.faults.order import LagModel
from certidyn.estimation.symptoms import Symptom
from certidyn.systems.linear_system import LinearSystem

MARGIN, LEAST_MARGIN = 6.0, 0.02  # from an extreme, within which a reading may be at a rail: in noise, and in range
SCALES = (2.0, 8.0, 32.0)  # in rows, of the lags beside the integrator
BETTER = 0.2  # the share of any linear model's squared error that a rail may leave


def rails(system: LinearSystem, run: Trajectory) -> list[Symptom]:
    """The outputs of a stretch that such an integrator simulates far better, each with its rail.

    The system answers only for the readings that are left, so one that was fitted around a rail stands.
    """
    found = []
    for index, (name, values) in enumerate(zip(run.names, filled(run)[0].measured.T, strict=True)):
        share, level = _railed(values, run.drive.T)
        if share < BETTER and share < BETTER * LagModel(values[None], run.drive.T).causal(5).share:
            with np.errstate(all="ignore"):
                errors = (system.free_run(run) - run.measured)[~np.isnan(run.measured[:, index]), index]
                own = errors.var() / values.var()
            if not own < share / BETTER:  # a free run that diverges is no better
                found.append(Symptom("rail", name, level))
    return found


def _railed(values: Array, inputs: Array) -> tuple[float, float]:
    """The share of the variance that its free run leaves, and the rail at which it stays longest.

    It is fitted to the stretches between the extremes, each from a level of its own.
    """
    from certidyn.regression.elimination_kernels import eliminate
    from certidyn.systems.actuator_kernels import clamped_sum, lag

    margin = max(MARGIN * np.median(np.abs(np.diff(values, 2))) / 1.65, LEAST_MARGIN * np.ptp(values))
    is_low, is_high = values <= values.min() + margin, values >= values.max() - margin
    edges = np.flatnonzero(np.diff(~is_low & ~is_high, prepend=False, append=False)).reshape(-1, 2)
    if not len(edges):
        return np.inf, np.nan
    moves, time = np.ascontiguousarray(inputs - inputs[:, :1]), np.arange(len(values))
    signals = np.vstack([time, moves.cumsum(axis=1), moves, *(lag(moves, scale) for scale in SCALES)])
    table = np.vstack([time**0, signals, values]) * (~is_low & ~is_high)
    response = eliminate(table, 1, edges)[1] @ signals
    low, high = float(np.median(values[is_low])), float(np.median(values[is_high]))
    simulated = clamped_sum(np.diff(response, prepend=response[0]), float(values[:3].mean()), low, high)
    level = high if np.sum(simulated == high) > np.sum(simulated == low) else low
    return float(np.mean((simulated - values) ** 2) / values.var()), level
