"""The best spectrum on a grid of frequencies: a convex problem, solved with a bound on how much better one can do.

It is that of Wagenmaker and Jamieson, "Active Learning for Identification of Linear Dynamical Systems", relaxed so that
a frequency may carry several sinusoids that add in power.
"""

import math
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.experiment.design.ascent import ascend, soft_maximum
from certidyn.experiment.design.criteria import RIDGE
from certidyn.experiment.design.problem import DesignProblem, Grid, Tones

GAP = 0.009
MOST_ROUNDS = 30


class Spectrum(NamedTuple):
    """Sinusoids on `lines`, which may repeat. No spectrum on their grid has a criterion above `bound`."""

    lines: Array
    amplitudes: Array
    bound: float


class Step(NamedTuple):
    """A softened criterion's logarithm, with its slopes in the information and in the loads."""

    value: float
    weights: Array
    multipliers: Array


def best_spectrum(problem: DesignProblem, grid: Grid) -> Spectrum:
    """Raise a softened criterion over a few sinusoids, price every line, swap sinusoids, sharpen, and repeat.

    The criterion lies below each of its tangents, and a tangent is highest with all the power on the line of the
    highest price. That gives the bound.
    """
    lines = np.repeat(spread_lines(grid.lines, max(12, problem.terms)), problem.inputs)
    amplitudes = np.tile(np.diag(problem.limits.amplitude), (len(lines) // problem.inputs, 1)).astype(complex)
    amplitudes /= math.sqrt(grid.load(lines, amplitudes))
    _require_excitable(problem, problem.information(grid, lines, amplitudes))
    best, best_value, bound, exponent = (lines, amplitudes), 0.0, math.inf, 4.0
    for attempt in range(MOST_ROUNDS):
        trail: list[Step] = []
        amplitudes = improve(problem, grid, lines, amplitudes, exponent, min(15 + 10 * attempt, 150), trail)
        information = problem.information(grid, lines, amplitudes)
        if (value := problem.criterion.value(information)) > best_value:
            best, best_value = (lines, amplitudes), value
        # The tangent swings from step to step, so a mean of the later ones gives a far better bound than the last.
        later = trail[len(trail) // 3 :]
        tangent = np.mean([problem.criterion.tangent(step.value, step.weights) for step in later], axis=0)
        multipliers = np.mean([step.multipliers / step.multipliers.sum() for step in later], axis=0)
        prices, directions = _prices(problem, grid, tangent, multipliers)
        free = float(np.vdot(tangent, problem.fixed))
        bound = min(bound, free + prices.max())
        if bound <= best_value * (1 + GAP):
            break
        load = np.einsum("ai,ajik,ak,j", amplitudes.conj(), grid.costs[lines], amplitudes, multipliers).real
        paid = (float(np.vdot(tangent, information)) - free) / load
        # Sharpen once the softening, more than the choice of sinusoids, is what keeps the gap open.
        if free + paid - value > max((prices.max() - paid) / 2, 0.6 * GAP * value):
            exponent *= 3
        lines, amplitudes = _swap(problem, grid, lines, amplitudes, prices / max(paid, 1e-300), directions)
    return Spectrum(*_merged(problem, *best), max(bound, best_value))


def improve(
    problem: DesignProblem,
    grid: Grid,
    lines: Array,
    amplitudes: Array,
    exponent: float,
    iterations: int,
    trail: list[Step],
) -> Array:
    """Better amplitudes for the same lines, scaled to the tightest limit. Each gain on the way is added to `trail`."""
    unit = problem.limits.amplitude
    tones, costs = Tones(grid.gains[lines] * unit, len(problem.loops)), grid.costs[lines] * np.outer(unit, unit)
    costs = np.ascontiguousarray(costs.swapaxes(0, 1))

    def objective(point: Array) -> tuple[float, Array]:
        pushed = (costs @ point[:, :, None]).reshape(len(costs), -1)
        load, multipliers = soft_maximum((pushed @ point.conj().ravel()).real, exponent)
        added = tones.information(point) / load
        value, weights = problem.criterion.softened(problem.fixed + added, exponent)
        if not trail or value > trail[-1].value:
            trail.append(Step(value, weights, multipliers))
        spending = 2 * np.vdot(weights, added) * multipliers @ pushed
        return value, tones.slope(weights / load) - spending.reshape(point.shape)

    amplitudes = unit * ascend(objective, amplitudes / unit, iterations)
    return amplitudes / math.sqrt(grid.load(lines, amplitudes))


def spread_lines(lines: Array, count: int) -> Array:
    """Up to 2 * `count` of the lines: half evenly spaced, and half evenly on a logarithmic scale."""
    positions = np.append(np.linspace(1, len(lines), count), np.geomspace(1, len(lines), count))
    return lines[np.unique(np.round(positions).astype(int)) - 1]


def _prices(problem: DesignProblem, grid: Grid, tangent: Array, multipliers: Array) -> tuple[Array, Array]:
    """For each usable line, the most that the tangent gains per unit of load, and the sinusoid that gains it."""
    gains = grid.gains[grid.lines].reshape(len(grid.lines), -1, problem.terms, problem.inputs)
    weighted = np.tile(tangent, (grid.gains.shape[1], 1, 1)) @ gains
    flat = len(gains), -1, problem.inputs
    worth = gains.reshape(flat).conj().swapaxes(1, 2) @ weighted.reshape(flat)
    # A trace of every limit keeps the cost definite. Any multipliers that sum to 1 give a valid bound.
    multipliers = (multipliers + 1e-5 / len(multipliers)) / (1 + 1e-5)
    whitener = np.linalg.inv(np.linalg.cholesky(np.einsum("j,kjil->kil", multipliers, grid.costs[grid.lines])))
    back = whitener.conj().swapaxes(1, 2)
    values, vectors = np.linalg.eigh(whitener @ worth @ back)
    return values[:, -1], (back @ vectors[:, :, -1:])[:, :, 0]


def _swap(
    problem: DesignProblem, grid: Grid, lines: Array, amplitudes: Array, prices: Array, directions: Array
) -> tuple[Array, Array]:
    """Add weak sinusoids at the peaks of the relative price, and drop those that have faded on cheap lines."""
    padded = np.concatenate([[0], prices, [0]])
    peaks = np.flatnonzero((prices > 1) & (prices >= padded[:-2]) & (prices >= padded[2:]))
    peaks = peaks[np.argsort(-prices[peaks])[: 8 + problem.terms]]
    unit = problem.limits.amplitude
    lines, amplitudes = _merged(problem, lines, amplitudes)
    shares = np.sum(np.abs(amplitudes / unit) ** 2, axis=1)
    kept = (shares > 1e-3 * shares.mean()) | (prices[lines - grid.lines[0]] > 0.98)
    sizes = np.sqrt(0.03 * shares[kept].mean() * np.minimum(10 * (prices[peaks] - 1), 1))
    fresh = directions[peaks] * (sizes / np.linalg.norm(directions[peaks] / unit, axis=1))[:, None]
    return np.append(lines[kept], grid.lines[peaks]), np.vstack([amplitudes[kept], fresh])


def _merged(problem: DesignProblem, lines: Array, amplitudes: Array) -> tuple[Array, Array]:
    """The same spectrum as the fewest sinusoids: the principal directions on each line."""
    unit, (used, position) = problem.limits.amplitude, np.unique(lines, return_inverse=True)
    density, scaled = np.zeros((len(used), problem.inputs, problem.inputs), complex), amplitudes / unit
    np.add.at(density, position, scaled[:, :, None] * scaled[:, None].conj())
    values, vectors = np.linalg.eigh(density)
    line, rank = np.nonzero(values > 1e-9 * values[:, -1:])
    return used[line], unit * vectors[line, :, rank] * np.sqrt(values[line, rank])[:, None]


def _require_excitable(problem: DesignProblem, information: Array) -> None:
    for terms, (block, *_) in zip(problem.criterion.terms, problem.criterion.blocks(information), strict=True):
        scale = np.sqrt(block.diagonal()) + 1e-140
        values, vectors = np.linalg.eigh(block / scale / scale[:, None])
        if values[0] < RIDGE:
            involved = problem.layout.varying[terms[np.abs(vectors[:, 0]) > 0.3 * np.abs(vectors[:, 0]).max()]]
            names = ", ".join(problem.layout.labels[term] for term in involved[:6])
            raise InputError(
                f"Neither the noise nor any allowed input moves {names} independently beyond rounding, so no "
                "experiment determines this model. Give a noise_cov, more power, or fewer lags."
            )
