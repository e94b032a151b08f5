"""Stiction in a loop that nothing excites, where no fit has found the plant under which to try faults.

Whatever the plant, a linear loop's next reading is foretold best by a linear function of the log's past. The positions
of a sticking valve are no such function, so they add to a long regression if the valve does stick. They also do under a
load that cycles sharply, as one from another sticking valve does, but then functions of the readings add as much.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.gaps import filled
from certidyn.data.trajectory import Trajectory
from certidyn.systems.actuator import Actuator
from certidyn.systems.output_error import held_to_end

EDGES = np.array([0, 1, 2, 3, 5, 8, 12, 18, 27, 40, 60, 90, 140])  # rows back; the past is summed between them
BANDS = np.geomspace(0.2, 2.5, 50)  # of the command's standard deviation; many, since the evidence has narrow peaks
SLIPS = 0.15, 0.35, 0.55, 0.7, 0.85, 1.0  # the jump as a share of the band
COARSER = 3  # times, by which a rival's grid may be, since its evidence has no such peaks
DECISIVE = 24.0  # in deviance; the search gains about 15 by chance


def routine_stiction(runs: Sequence[Trajectory]) -> Actuator | None:
    """The stiction that adds most to the prediction of a single loop's readings, if it is decisive and has no equal."""
    parts = [part for run in runs for part in filled(run) if len(part) > 2 * EDGES[-1]]
    commands, readings = [held_to_end(part.drive)[:, 0] for part in parts], [part.measured[:, 0] for part in parts]
    if not parts or not _spread(commands) or not _spread(readings):
        return None
    regression = _Regression.of(commands, readings)
    valve, evidence = regression.likeliest(1)
    if evidence < DECISIVE:
        return None
    # A band that is narrow beside the command's swings cannot have made them, so it must beat a rival by the more.
    rival = _rivals(regression, readings)
    return valve if rival < max(DECISIVE, evidence * valve.size / _spread(commands)) else None


def _rivals(regression: "_Regression", readings: Sequence[Array]) -> float:
    """The most evidence for a nonlinear function of the readings alone: a curve, or the same sticking either way."""
    scaled = [(own - own.mean()) / _spread(readings) for own in readings]
    curves = np.vstack([_past([own**2 for own in scaled]), _past([np.tanh(2 * own) for own in scaled])])
    moments, covariance = regression.scores(curves)
    curved = moments @ np.linalg.lstsq(covariance, moments, rcond=1e-10)[0] - len(curves)
    decoys = (replace(regression, commands=readings, direction=direction) for direction in (-1, 1))
    return max(float(curved), *(decoy.likeliest(COARSER)[1] for decoy in decoys))


def _spread(signals: Sequence[Array]) -> float:
    return float(np.median([own.std() for own in signals]))


@dataclass(frozen=True, eq=False)
class _Regression:
    """An orthonormal `basis` of what foretells the readings without a fault, and the `errors` that it leaves.

    `direction` is the sign of the plant's gain, which the controller's action shows.
    """

    commands: Sequence[Array]
    basis: Array
    errors: Array
    direction: float

    @classmethod
    def of(cls, commands: Sequence[Array], readings: Sequence[Array]) -> "_Regression":
        """Beside the past of both signals it has a curved valve, and in each part a level and a cycling load."""
        moves, changes = ([own - own.mean() for own in signals] for signals in (commands, readings))
        own_terms = scipy.linalg.block_diag(*(_level_and_cycle(own)[:, EDGES[-1] :] for own in changes))
        table = np.vstack([own_terms, _past(moves), _past(changes), _past([own**2 for own in moves])])
        table /= np.linalg.norm(table, axis=1, keepdims=True) + 1e-300
        values, vectors = np.linalg.eigh(table @ table.T)
        basis = table.T @ (vectors[:, values > 1e-11] / np.sqrt(values[values > 1e-11]))
        target = np.concatenate([own[EDGES[-1] :] for own in changes])
        answer = sum(np.diff(move) @ np.diff(change) for move, change in zip(moves, changes, strict=True))
        return cls(commands, basis, target - basis @ (target @ basis), -np.sign(answer))

    def likeliest(self, stride: int) -> tuple[Actuator, float]:
        """The best stiction at every so many points of the grid, and its evidence in deviance."""
        bands, slips = _spread(self.commands) * BANDS[::stride], SLIPS[::stride]
        best = max((Actuator("stiction", 0, (band, band * slip)) for band in bands for slip in slips), key=self._gain)
        return best, self._best(*self.scores(self._slack(best)))

    def scores(self, terms: Array) -> tuple[Array, Array]:
        """The moments of some further terms with the errors, and White's covariance, which one upset cannot fool."""
        products = (terms - terms @ self.basis @ self.basis.T) * self.errors
        return products.sum(axis=1), products @ products.T

    def _gain(self, actuator: Actuator) -> float:
        """The squared errors that it explains."""
        past = self._slack(actuator)
        overlaps = past @ self.basis
        return self._best(past @ self.errors, past @ past.T - overlaps @ overlaps.T)

    def _best(self, moments: Array, covariance: Array) -> float:
        """The largest squared moment over its variance, among the shapes that move the plant the right way."""
        shapes = _shapes()
        variances = np.abs((shapes @ covariance * shapes).sum(axis=1))
        floor = 1e-9 * variances.max() + 1e-300
        return float(np.max(np.maximum(self.direction * shapes @ moments, 0) ** 2 / (variances + floor)))

    def _slack(self, actuator: Actuator) -> Array:
        return _past([actuator.positions(own) - own for own in self.commands])


def _level_and_cycle(signal: Array) -> Array:
    """A constant, and the strongest sinusoid with a phase that may creep."""
    size, time = scipy.fft.next_fast_len(8 * len(signal), real=True), np.arange(len(signal))
    angles = 2 * np.pi * np.abs(scipy.fft.rfft(signal, size)).argmax() / size * time
    waves = np.array([np.cos(angles), np.sin(angles)])
    return np.vstack([time**0, waves, time * waves])


def _past(signals: Sequence[Array]) -> Array:
    """The sums between the edges, for each row that has so long a past: (sums, rows)."""
    totals = [np.append(0, np.cumsum(own)) for own in signals]
    return np.hstack([-np.diff([own[EDGES[-1] - edge : -1 - edge] for edge in EDGES], axis=0) for own in totals])


@cache
def _shapes() -> Array:
    """Weights on those sums, for errors that rise after a move of the valve and then die away: (shapes, sums)."""

    def mean(first: int, last: int) -> Array:
        return np.isin(np.arange(len(EDGES) - 1), range(first, last)) / (EDGES[last] - EDGES[first])

    return np.array([mean(start, peak) - mean(peak, end) for start, peak, end in combinations(range(len(EDGES)), 3)])
