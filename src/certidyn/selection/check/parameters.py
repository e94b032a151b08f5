"""Which of a grey box's parameters have changed. One of them may move many gains and lags at once."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.draws import Draws
from certidyn.estimation.results.iterative import IterativeResult
from certidyn.selection.check.changes import CHARGE, RIVAL, restricted
from certidyn.selection.check.errors import Errors, Path
from certidyn.selection.check.regression import Regression

MOST_CHANGED = 2
MOST_ROUNDS = 10
LONGEST_STEP = 0.6  # of a parameter that is clear of zero, so that one in a denominator keeps its sign
STEP = 1e-4  # of a parameter's size, for a derivative


@dataclass(frozen=True, eq=False)
class ParameterChanges:
    """The `moves` of the free parameters at the positions `changed`, with their `deviations`.

    A change of one of the `rivals` alone would explain the log too. `errors` are those of the changed model.
    """

    changed: tuple[int, ...]
    moves: Array
    deviations: Array
    rivals: tuple[int, ...]
    errors: Errors


def changed_parameters(
    result: IterativeResult, parts: Sequence[Trajectory], paths: list[list[Path]]
) -> ParameterChanges | None:
    """The fewest that explain the log best, chosen afresh at each Gauss-Newton step; None if the steps go astray."""
    spread, fitted = result.certificate.spread, result.certificate.estimate[0]
    if spread is None:
        return None
    low, high = np.transpose([(one.low, one.high) for one in result.fitted if one.is_free])
    root = spread.wider_law.errors(np.eye(spread.wider_law.size))[:, 0]
    sizes = np.abs(fitted) + np.linalg.norm(root, axis=0) + 1e-300
    root, point = root / sizes, np.zeros(len(fitted))
    subsets = [one for size in range(MOST_CHANGED) for one in itertools.combinations(range(len(fitted)), size + 1)]
    for _ in range(MOST_ROUNDS):
        values = fitted + point * sizes
        steps = np.where(values + STEP * sizes < high, STEP, -STEP)
        system, *near = (result.system_with(one[None]) for one in (values, *(values + np.diag(steps * sizes))))
        errors = Errors.of(system, [Draws(system, near, STEP)], parts, paths)
        if errors.draws.shape[-1] < len(fitted) or not (np.abs(errors.values) < 1e100).all():
            return None
        step, covariance = _estimate(errors, np.sign(steps))
        weight = np.linalg.inv(covariance + root.T @ root)
        tried = {subset: restricted(point + step, weight, subset) for subset in subsets}
        costs = {subset: tried[subset][0] + CHARGE * len(subset) for subset in subsets}
        best = min(subsets, key=costs.__getitem__)
        _, target, deviations = tried[best]
        reach = np.where(np.abs(fitted) > sizes / 2, LONGEST_STEP * np.abs(values) / sizes, np.inf)
        target = target.clip(point - reach, point + reach).clip((low - fitted) / sizes, (high - fitted) / sizes)
        if (np.abs(target - point) <= 0.5 * deviations + 1e-3 * np.abs(target)).all():
            rivals = tuple(one[0] for one in subsets[: len(fitted)] if one != best and costs[one] < costs[best] + RIVAL)
            return ParameterChanges(best, target * sizes, deviations * sizes, rivals, errors)
        point = target
    return None


def _estimate(errors: Errors, signs: Array) -> tuple[Array, Array]:
    """The step along the directions of `errors.draws` that all outputs together call for, and its covariance."""
    information, score = np.zeros((len(signs),) * 2), np.zeros(len(signs))
    for index in range(errors.values.shape[1]):
        own = errors.output(index)
        fit = Regression(replace(own, draws=own.draws[:, :0]), own.draws * signs, own.values)
        weight = np.linalg.inv(fit.covariance)
        information, score = information + weight, score + weight @ fit.coefficients
    covariance = np.linalg.inv(information)
    return covariance @ score, covariance
