"""Grow NARX models term by term, by what each term takes off the one-step or the free-run error."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.rows import statistics_of
from certidyn.families.narx.simulation_error import Anchored, FreeRuns
from certidyn.families.narx.structure import NARX
from certidyn.families.narx.system import NARXSystem
from certidyn.families.state_space.structure import Focus
from certidyn.guarantees.noise import covariance_root
from certidyn.regression.least_squares import Solution, solve_free
from certidyn.regression.statistics import Statistics, column_norms, qr_root

SIZES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)  # the numbers of nonlinear terms that are tried
DEPENDENT = 1e-6  # what is left of a term, once those already chosen are taken out
NEARLY_DEPENDENT = 1e-3


class FittedTerms(NamedTuple):
    """`size` is the number of nonlinear terms that were asked for."""

    size: int
    structure: NARX
    system: NARXSystem


class TermSearch:
    """The models inside `pool`, for some `runs`. `statistics` belong to a larger model with the given `labels`."""

    def __init__(
        self, pool: NARX, runs: Sequence[Trajectory], statistics: Statistics, labels: Sequence[object]
    ) -> None:
        self.pool, self.runs, self.channels, self.statistics = pool, runs, runs[0].channels, statistics
        self.products = self._system(pool).products
        position = {label: index for index, label in enumerate(labels)}
        self.columns = np.array([position[product] for product in self.products])
        self.targets = np.arange(len(labels), len(statistics.root))
        self.scale = statistics.spread[self.targets]
        self.linear = list(range(len(self.products) - len(pool.terms or ())))

    def path(self, focus: Focus, most: int) -> Iterator[FittedTerms]:
        """Models with more and more nonlinear terms, up to `most`."""
        chosen, root = self.linear, self.statistics.root
        full = np.zeros((len(self.targets), len(self.products)))
        for size in (size for size in SIZES if size <= most):
            count, known = len(self.linear) + size - len(chosen), len(chosen)
            if count and focus == "prediction":
                chosen = _forward(root[:, self.columns], root[:, self.targets] / self.scale, chosen, count, 1)
            elif count:
                chosen = self._forward_in_free_run(full, chosen, count)
            if count and len(chosen) == known:
                return
            structure = replace(self.pool, terms=tuple(self.products[index] for index in chosen[len(self.linear) :]))
            solution = self._solve(chosen)
            system = self._system(structure, solution.coefficients)
            if focus == "simulation":
                full[:, chosen] = Anchored(system, self.runs, self.scale, solution).refine([full[:, chosen]])
                system = replace(system, coefficients=full[:, chosen])
            yield FittedTerms(size, replace(structure, focus=focus), system)

    def _forward_in_free_run(self, coefficients: Array, chosen: list[int], count: int) -> list[int]:
        basis = np.diag(1 / self.statistics.spread[self.columns])
        if self.pool.offset:
            basis[0, 1:] = -(self.statistics.mean / self.statistics.spread)[self.columns[1:]]
        problem = FreeRuns(self._system(self.pool), self.runs, self.scale, basis)
        root = covariance_root(problem.linearise(problem.evaluate(coefficients.copy())).total).T
        return _forward(root[:, :-1], root[:, -1:], chosen, count, len(self.targets))

    def _solve(self, chosen: list[int]) -> Solution:
        columns, whole = np.append(self.columns[chosen], self.targets), self.statistics
        return solve_free(replace(whole, root=qr_root(whole.root[:, columns])), len(chosen))

    def _system(self, structure: NARX, coefficients: Array | None = None) -> NARXSystem:
        layout, outputs = structure.layout(self.channels), len(self.channels.measured)
        coefficients = np.zeros(layout.known.shape) if coefficients is None else coefficients
        return structure.system(layout, coefficients, np.zeros((outputs, outputs)), self.channels)


def independent_terms(structure: NARX, runs: Sequence[Trajectory]) -> NARX:
    """The structure without the nonlinear terms that the others reproduce on these runs. The most useful stay."""
    channels = runs[0].channels
    layout, products = structure.layout(channels), structure.nonlinear_terms(channels)
    statistics, size = statistics_of(structure, layout, runs), len(layout.terms)
    linear = size - len(products)
    targets = statistics.root[:, size:] / statistics.spread[size:]
    chosen = _forward(statistics.root[:, :size], targets, list(range(linear)), len(products), 1, NEARLY_DEPENDENT)
    return replace(structure, terms=tuple(products[index - linear] for index in sorted(chosen[linear:])))


def _forward(
    columns: Array, targets: Array, chosen: list[int], count: int, copies: int, least: float = DEPENDENT
) -> list[int]:
    """`chosen` and up to `count` more terms, by orthogonal least squares. Each term has `copies` columns."""
    size = columns.shape[1] // copies
    rest, chosen = columns / np.maximum(column_norms(columns), 1e-300), list(chosen)
    floor = np.full(rest.shape[1], 1e-13)
    for step in range(len(chosen) + count):
        if step == len(chosen):
            left = column_norms(rest)
            gains = np.square(targets.T @ rest).sum(axis=0) / np.maximum(left, floor) ** 2 * (left > floor)
            if not gains.any():
                break
            chosen.append(int(gains.reshape(copies, size).sum(axis=0).argmax()))
        for column in range(chosen[step], rest.shape[1], size):
            if (length := np.linalg.norm(rest[:, column])) > floor[column]:
                unit = rest[:, column] / length
                rest, targets = rest - np.outer(unit, unit @ rest), targets - np.outer(unit, unit @ targets)
        if step == 0:  # the constant has now taken the levels out
            floor = np.maximum(least * column_norms(rest), floor)
    return chosen
