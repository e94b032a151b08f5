"""Fit x' = phi(A x + B u) + w and x' = phi(A x) + B u + w."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.regress import require_rows
from certidyn.estimation.rows import tables
from certidyn.families.activations import Activation
from certidyn.families.nonlinear.structure import Nonlinear
from certidyn.guarantees.grading import Record
from certidyn.guarantees.proofs.priors import head_size
from certidyn.regression.layout import Group
from certidyn.regression.least_squares import Solution, assemble
from certidyn.regression.solvers.descent import Convergence, descend, largest_curvature
from certidyn.regression.solvers.single_index import IndexProblem, Solved, solve_index
from certidyn.systems.system import System

MOST_VALUES = 10**8


@dataclass(frozen=True)
class GroupFit:
    """The fit of the targets that share their unknown terms. `basis` takes its coordinates to coefficients."""

    group: Group
    basis: Array
    problem: IndexProblem
    solved: Solved


class ActivationFit:
    """The rows of some runs, and the coefficients that minimise their one-step error, equation by equation."""

    def __init__(self, structure: Nonlinear, runs: Sequence[Trajectory]) -> None:
        assert structure.activation is not None
        self.structure, self.channels = structure, runs[0].channels
        self.activation: Activation = structure.activation
        self.layout = layout = structure.layout(self.channels)
        size, kept = len(layout.terms), after_burn_in(runs, structure.burn_in)
        if (values := sum(map(len, kept)) * (size + 4 * len(layout.targets))) > MOST_VALUES:
            raise InputError(
                f"This fit would hold {values:.1e} values in memory; the limit is {MOST_VALUES:.0e}. Use fewer rows."
            )
        parts = list(tables(structure.linear, layout, kept))
        require_rows(runs, sum(map(len, parts)), max(len(group.terms) for group in layout.groups) + 1)
        table = np.concatenate(parts) if len(parts) > 1 else parts[0]
        self.terms, self.targets = table[:, :size], table[:, size:]
        head = head_size(len(table), size)
        self.record = Record.empty(layout).extended(table[:head], table[head:])
        self.outside = np.array([structure.form == "outside" and term.kind == "input" for term in layout.terms])
        groups = list(zip(layout.groups, self.record.solutions, strict=True))
        problems = [self._problem(group, solution) for group, solution in groups]
        if structure.method == "gradient":
            iterates, losses = self._descend()
            self.estimate, solved = iterates[-1].copy(), []
            for (group, one), problem in zip(groups, problems, strict=True):
                coefficients = self.estimate[np.ix_(group.targets, group.terms)]
                coordinates = coefficients @ one.root.T @ (one.root @ one.inverse_root)
                solved.append(problem.judge(coordinates, []))
            converged = len(losses) > structure.iterations and all(one.converged.all() for one in solved)
            self.convergence = Convergence.of(converged, losses, iterates)
        else:
            solved = [solve_index(problem, structure.iterations) for problem in problems]
            found = [one.coordinates @ group[1].inverse_root.T for one, group in zip(solved, groups, strict=True)]
            self.estimate, longest = assemble(layout, found), max(len(one.losses) for one in solved)
            squares = np.sum([np.pad(one.losses, (0, longest - len(one.losses)), "edge") for one in solved], axis=0)
            self.convergence = Convergence(all(one.converged.all() for one in solved), squares / (2 * len(table)))
        self.groups = [
            GroupFit(group, solution.inverse_root, problem, one)
            for (group, solution), problem, one in zip(groups, problems, solved, strict=True)
        ]
        self.arguments, self.residuals = self._evaluate(self.estimate)

    @cached_property
    def slopes(self) -> Array:
        """The slope of the activation, (targets, rows) like `arguments` and `residuals`."""
        return self.activation.slope(self.arguments)

    @cached_property
    def freedom(self) -> int:
        return max(min(solution.freedom for solution in self.record.solutions), 1)

    @cached_property
    def system(self) -> System:
        noise_cov = self.residuals @ self.residuals.T / self.freedom
        return self.structure.system(self.layout, self.estimate, noise_cov, self.channels)

    def _evaluate(self, coefficients: Array) -> tuple[Array, Array]:
        arguments = (coefficients * ~self.outside) @ self.terms.T
        residuals = self.targets.T - self.activation(arguments)
        if self.outside.any():
            residuals -= coefficients[:, self.outside] @ self.terms[:, self.outside].T
        return arguments, residuals

    def _problem(self, group: Group, solution: Solution) -> IndexProblem:
        if not solution.rank:
            raise InputError(
                "Every term of an equation is zero throughout the log. Excite the plant, and record again."
            )
        basis, known = np.zeros((len(self.outside), solution.rank)), np.nan_to_num(self.layout.known[group.targets])
        basis[group.terms] = solution.inverse_root
        inner = ((basis.T * ~self.outside) @ self.terms.T).T  # with contiguous columns, as the terms have
        outer = ((basis.T * self.outside) @ self.terms.T).T if self.outside[group.terms].any() else None
        inside, added = known * ~self.outside, known * self.outside
        targets = self.targets.T if len(group.targets) == self.targets.shape[1] else self.targets.T[group.targets]
        if added.any():
            targets = targets - added @ self.terms.T
        inside = inside @ self.terms.T if inside.any() else np.broadcast_to(0.0, targets.shape)
        return IndexProblem(self.activation, inner, outer, inside, targets)

    def _descend(self) -> tuple[Array, Array]:
        unknown, count = np.isnan(self.layout.known), len(self.terms)

        def evaluate(coefficients: Array) -> tuple[float, Array]:
            arguments, residuals = self._evaluate(coefficients)
            downhill = (self.activation.slope(arguments) * residuals) @ self.terms
            downhill[:, self.outside] = residuals @ self.terms[:, self.outside]
            return float(np.square(residuals).sum()) / (2 * count), downhill * unknown / -count

        rate = self.structure.learning_rate
        if rate is None:
            root = self.record.whole.root[:, : len(self.outside)]
            steepest = max(1, *(self.activation.slopes or np.abs(self.activation.slope(np.linspace(-3, 3, 61)))))
            rate = count / steepest**2 / largest_curvature(lambda vector: root.T @ (root @ vector), root.shape[1])
        return descend(evaluate, np.nan_to_num(self.layout.known), rate, self.structure.iterations)


def after_burn_in(runs: Sequence[Trajectory], burn_in: int) -> list[Trajectory]:
    return [run[burn_in:] if burn_in else run for run in runs if len(run) > burn_in]
