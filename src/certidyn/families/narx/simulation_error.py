"""Minimise the free-run error of a NARX model, with analytic derivatives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.gaps import stretches
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.regress import require_rows
from certidyn.estimation.rows import statistics_of
from certidyn.families.lagged.program import windows
from certidyn.families.narx.structure import NARX
from certidyn.families.narx.system import NARXSystem
from certidyn.regression.least_squares import Solution, residual_squares, solve_free
from certidyn.regression.solvers.levenberg import minimise
from certidyn.regression.solvers.predictor import Linearisation, Predictor
from certidyn.regression.statistics import column_norms

# The cost of doubling the one-step variance is ANCHOR times the ratio of the free run's variance to it, which
# measures how far correlated errors overstate their evidence.
ANCHOR, HEAVIEST_ANCHOR = 30.0, 1000.0
PIECE_ROWS = 20_000  # a longer run starts again from its measurements, which bounds the memory


@dataclass(frozen=True, eq=False)
class Trial:
    """`errors` holds each output's root-mean-square error."""

    theta: Array
    errors: Array
    cost: float


class FreeRuns(Predictor[Trial]):
    """Some runs, cut into pieces for systems like `system` to simulate. A piece runs on through missing readings.

    `scale` is each output's spread, and each output's coefficients move along the columns of `basis`.
    """

    def __init__(self, system: NARXSystem, runs: Sequence[Trajectory], scale: Array, basis: Array) -> None:
        self.system, self.scale, self.basis, self.pieces = system, scale, basis, []
        history = system.warmup
        for stretch in (stretch for run in runs for stretch in stretches(run)):
            end = len(stretch) - bool(np.isnan(stretch.drive[-1]).any())
            for first in range(history, end, PIECE_ROWS):
                piece = stretch[first - history : min(first + PIECE_ROWS, end)]
                for whole in [part for part in piece.segments() if len(part) > history][:1]:
                    initial, rest = (
                        windows(whole.measured[:history], whole.drive[:history], history)[0],
                        piece.row_of(whole) + history,
                    )
                    self.pieces.append((initial, piece.drive[rest:], piece.measured[rest:]))
        self.rows = sum(len(inputs) for _, inputs, _ in self.pieces)
        self.counts = np.maximum(sum(np.isfinite(measured).sum(axis=0) for _, _, measured in self.pieces), 1)

    def evaluate(self, theta: Array, near: Trial | None = None) -> Trial:
        system = self._with(theta)
        squares = sum(np.square(system.response(x, u) - y).sum(axis=0, where=~np.isnan(y)) for x, u, y in self.pieces)
        errors = np.sqrt(squares / self.counts) / self.scale + 1e-12
        return Trial(theta, errors, 2 * self.counts.mean() * len(errors) * float(np.log(errors.mean())))

    def linearise(self, point: Trial, batches: int = 1) -> Linearisation:
        system, outputs = self._with(point.theta), len(self.scale)
        weights = (point.errors * point.errors.mean()) ** -0.5 / self.scale * np.sqrt(self.counts.mean() / self.counts)
        directions = np.kron(np.diag(self.scale), self.basis.T)
        sums = np.zeros((batches, len(directions) + 1, len(directions) + 1))
        cuts, seen = np.linspace(0, self.rows, batches + 1).astype(int), 0
        for initial, inputs, measured in self.pieces:
            slopes = np.zeros((len(inputs), outputs, point.theta.size))
            errors = measured - system.response(initial, inputs, slopes=slopes)
            # A free run that is chaotic has derivatives beyond any use.
            flat = np.clip(np.nan_to_num(slopes), -1e100, 1e100).reshape(errors.size, -1) @ directions.T
            table = np.column_stack([flat, errors.ravel()]) * np.tile(weights, len(inputs))[:, None]
            table[np.isnan(measured).ravel()] = 0
            bounds = np.clip(cuts - seen, 0, len(inputs)) * outputs
            for batch in np.flatnonzero(np.diff(bounds)):
                rows = table[bounds[batch] : bounds[batch + 1]]
                sums[batch] += rows.T @ rows
            seen += len(inputs)
        return Linearisation(sums, directions.reshape(-1, *point.theta.shape))

    def _with(self, coefficients: Array) -> NARXSystem:
        system = replace(self.system, coefficients=coefficients)
        vars(system)["program"] = self.system.program  # the terms are the same, so they need no compiling again
        return system


class Anchored(FreeRuns):
    """The free-run error, with a small charge on the growth of the one-step error over a least-squares `fit`.

    A free run leaves many combinations of the coefficients almost free. The charge holds those near least squares,
    and fades as the rows grow.
    """

    def __init__(self, system: NARXSystem, runs: Sequence[Trajectory], scale: Array, fit: Solution) -> None:
        super().__init__(system, runs, scale, fit.inverse_root)
        sizes = column_norms(fit.residual_root) / math.sqrt(fit.count) + 1e-6 * scale
        ratios = np.minimum(super().evaluate(fit.coefficients).errors, 1) * scale / sizes
        self.fit, self.weights = fit, np.sqrt(np.minimum(ANCHOR * ratios**2, HEAVIEST_ANCHOR) / fit.count) / sizes

    def evaluate(self, theta: Array, near: Trial | None = None) -> Trial:
        trial = super().evaluate(theta)
        return replace(trial, cost=trial.cost + float(np.square(self._pull(theta)).sum()))

    def linearise(self, point: Trial, batches: int = 1) -> Linearisation:
        sums, slopes = super().linearise(point, batches), np.repeat(self.weights * self.scale, self.basis.shape[1])
        prior = np.column_stack([np.diag(slopes), self._pull(point.theta)])
        return Linearisation(sums.batches + prior.T @ prior / batches, sums.directions)

    def _pull(self, theta: Array) -> Array:
        change = self.weights[:, None] * (self.fit.coefficients - theta)
        return (change @ self.fit.root.T @ (self.fit.root @ self.basis)).ravel()


def refined(structure: NARX, runs: Sequence[Trajectory], starts: list[Array]) -> tuple[NARXSystem, FreeRuns]:
    """The system with the least free-run error, and its runs."""
    channels = runs[0].channels
    layout = structure.layout(channels)
    statistics, size = statistics_of(structure, layout, runs), len(layout.terms)
    require_rows(runs, statistics.count, size + 1)
    solution = solve_free(statistics, size)
    system = structure.system(layout, solution.coefficients, solution.residual_squares, channels)
    scale = statistics.spread[size:]
    # A model with no feedback of its own outputs cannot diverge, whatever least squares does.
    level = np.outer(statistics.mean[size:], np.eye(size)[0])
    problem = Anchored(system, runs, scale, solution)
    start = min(map(problem.evaluate, [solution.coefficients, *starts, level]), key=lambda trial: trial.cost)
    best = minimise(problem, start, iterations=60, tolerance=0.05 + 1e-3 * problem.counts.mean()).point.theta
    noise = residual_squares(statistics, best) / max(solution.freedom, 1)
    return replace(system, coefficients=best, noise_cov=noise), FreeRuns(system, runs, scale, solution.inverse_root)


def refit(structure: NARX, start: Array, runs: Sequence[Trajectory]) -> NARXSystem:
    return refined(structure, runs, [start])[0]
