"""The quadratic program that keeps a plan within its constraints."""

import numpy as np

from certidyn.control.mpc.problem import Problem, spread_steps
from certidyn.data.arrays import Array
from certidyn.data.errors import import_extra

BOUND_WEIGHT = 1e3  # how much more an output's excess over a bound costs than an error of that size
CHECK_RATIO = 1.2  # how much later each check of the bounds comes than the one before


class Planner:
    """The plan nearest in cost to the best one, among those that keep the `rate` and `limits` of the inputs.

    Holding the inputs keeps them, so there always is one. Each check of an output's `bounds` has a slack of its own,
    and so an excess that cannot be helped now excuses none later. The unknowns are scaled so that the cost is their sum
    of squares, which keeps an unstable plant's program well conditioned.
    """

    def __init__(self, problem: Problem, limits: Array, rate: Array, bounds: Array) -> None:
        self._solve, self.problem = import_extra("daqp", "mpc").solve, problem
        widths, size = np.diff(problem.edges), len(problem.push)
        blocks, unknowns = len(widths), len(widths) * problem.moved
        held = np.eye(problem.moved, size, problem.model.state_size)
        on_plan = [np.eye(unknowns), np.kron(np.tri(blocks) * widths, np.eye(problem.moved))]
        on_estimate = [np.zeros((unknowns, size)), np.tile(held, (blocks, 1))]
        ends = [np.tile(one / problem.spans, blocks) for one in (np.array([-rate, rate]), limits)]
        durations = np.empty(0)
        for output in np.flatnonzero(np.isfinite(bounds).any(axis=0)):
            first = int(problem.forced[:, output].any(axis=1).argmax())
            later = spread_steps(problem.horizon - first, CHECK_RATIO)
            on_plan.append(problem.forced[first + later - 1, output])
            on_estimate.append(problem.free[first + later - 1, output])
            ends.append(np.tile(bounds[:, [output]] / problem.output_units[output], len(later)))
            durations = np.append(durations, np.diff(later, prepend=0))
        slacks = np.pad(np.diag((BOUND_WEIGHT * durations) ** -0.5), ((2 * unknowns, 0), (0, 0)))
        rows = np.hstack([np.vstack(on_plan) @ problem.solution[1], slacks])
        is_used = np.isfinite(np.hstack(ends)).any(axis=0)
        lengths = np.linalg.norm(rows[is_used], axis=1, keepdims=True)
        self._rows, self._on_plan, self._on_estimate = (
            np.vstack(one)[is_used] / lengths for one in ([rows], on_plan, on_estimate)
        )
        self._ends, self._identity = np.hstack(ends)[:, is_used] / lengths.T, np.eye(rows.shape[1])

    def move(self, estimate: Array, course: Array) -> tuple[Array, bool]:
        """The plan's first move, and whether the solver found it. If not, the move ignores the constraints.

        The `course` has a row of the tracked set points for each coming step, of which the last holds from then on.
        """
        problem = self.problem
        (on_setpoint, on_estimate), (on_errors, changes) = problem.gains, problem.solution
        plan = on_setpoint @ course[-1] - on_estimate @ estimate
        if len(course) > 1:
            plan += np.tensordot(on_errors[:, : len(course)], course - course[-1], 2)
        low, high = self._ends - (self._on_plan @ plan + self._on_estimate @ estimate)
        if not (low > 0).any() and not (high < 0).any():
            return plan[: problem.moved], True
        arrays = self._identity, np.zeros(len(self._identity)), self._rows, high, low
        change, _, flag, _ = self._solve(*map(np.ascontiguousarray, arrays))  # DAQP ignores strides
        if flag <= 0 or not np.isfinite(change).all():
            return plan[: problem.moved], False
        return plan[: problem.moved] + changes[: problem.moved] @ change[: len(plan)], True
