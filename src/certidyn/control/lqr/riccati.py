"""Optimal and guaranteed-cost gains for one stage. docs/control.md has the proof.

For every |D| <= 1 and any multiplier m with m I > left' P left (the S-lemma),

    (M + left D right')' P (M + left D right') <= M' (P + P left (m I - left' P left)^-1 left' P) M + m right right'.

So a P that dominates the cost plus that bound, in closed loop, proves stability and a mean cost of at most tr(P noise).
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from certidyn.control.lqr.problem import Stage
from certidyn.data.arrays import Array
from certidyn.guarantees.ellipsoid import spectral_norm
from certidyn.systems.linear_system import LinearSystem

SLACK = 1e-8  # added to the cost, relative to P, so that the inequality holds strictly and can be checked
LARGE = 60  # states, beyond which doubling is much faster than the generalised Schur form
GOLDEN = (math.sqrt(5) - 1) / 2


class GainSolution(NamedTuple):
    """The gain of u = -K x, the cost-to-go matrix and the mean cost per step. For a jump system, K and P are stacks."""

    K: Array
    P: Array
    cost: float


def closing(K: Array) -> Array:
    """The matrix that takes x to [x; u]."""
    return np.vstack([np.eye(K.shape[1]), -K])


def quadratic(stage: Stage, P: Array, multiplier: float | None = None) -> Array:
    """A bound on the cost now plus the cost-to-go P next, as a form in [x; u]. Without a multiplier, the nominal one.

    It raises LinAlgError if the multiplier is too small.
    """
    if multiplier is None:
        return stage.weights + stage.dynamics.T @ P @ stage.dynamics
    room = np.linalg.cholesky(multiplier * np.eye(stage.left.shape[1]) - stage.left.T @ P @ stage.left)
    lift = np.linalg.solve(room, stage.left.T @ P)
    return quadratic(stage, P + lift.T @ lift) + multiplier * stage.right @ stage.right.T


def greedy(form: Array, size: int) -> Array:
    """The gain that minimises a form in [x; u]."""
    return np.linalg.solve(form[size:, size:], form[size:, :size])


def dominates(P: Array, form: Array, K: Array) -> bool:
    """Whether P is positive definite and strictly above the form in closed loop. This is what a proof rests on."""
    gap = P - closing(K).T @ form @ closing(K)
    return bool(min(np.linalg.eigvalsh(P)[0], np.linalg.eigvalsh(gap + gap.T)[0]) > 1e-13 * np.abs(P).max())


def optimal(stage: Stage) -> GainSolution | None:
    """The certainty-equivalent gain, or None if no gain stabilises the stage."""
    if stage.size > LARGE:
        P = _by_doubling(stage)
    else:
        P = _riccati(stage, stage.dynamics[:, stage.size :], stage.weights[stage.size :, stage.size :])
    if P is None:
        return None
    K = greedy(quadratic(stage, P), stage.size)
    return GainSolution(K, P, float(np.sum(P * stage.noise)) + stage.constant) if is_stabilised(stage, K) else None


def is_stabilised(stage: Stage, K: Array) -> bool:
    return bool(np.abs(np.linalg.eigvals(stage.dynamics @ closing(K))).max() < 1)


def evaluate(stage: Stage, K: Array) -> GainSolution | None:
    """The nominal cost of a gain, or None if it does not stabilise the stage."""
    if not is_stabilised(stage, K):
        return None
    P = LinearSystem((stage.dynamics @ closing(K)).T).gramian(noise_cov=closing(K).T @ stage.weights @ closing(K))
    return GainSolution(K, P, float(np.sum(P * stage.noise)) + stage.constant)


def guaranteed(stage: Stage, K: Array | None = None, *, refine: bool = True) -> GainSolution | None:
    """The gain with the least cost bound over all members, or the bound for a given K; None if there is none.

    For each multiplier, the best P solves a Riccati equation in which the uncertainty is a second player. The bound is
    unimodal in the multiplier, and a multiplier that works stays valid when raised.
    """
    nominal = optimal(stage) if K is None else evaluate(stage, K)
    if nominal is None:
        return None
    size = float(np.abs(nominal.P).max()) or 1.0
    padded = replace(stage, weights=stage.weights + SLACK * size * np.eye(len(stage.weights)))
    least = float(spectral_norm(stage.left.T @ nominal.P @ stage.left)) + 1e-12 * size * float(np.sum(stage.left**2))
    reach = float(spectral_norm(stage.left) * spectral_norm(stage.right))
    found: dict[float, GainSolution | None] = {}

    def bound(position: float) -> float:
        if position not in found:
            found[position] = _for_multiplier(stage, padded, (least or 1.0) * math.exp(position), K)
        solution = found[position]
        return math.inf if solution is None else float(np.sum(solution.P * (stage.noise + 1e-100 * np.eye(stage.size))))

    low, high = 0.0, 12 + math.log1p(1 / max(reach, 1e-9))
    for position in (high - 9, high - 6, high - 3, high):
        if math.isfinite(bound(position)):
            break
    else:
        return None
    first, second = high - GOLDEN * (high - low), low + GOLDEN * (high - low)
    while refine and high - low > 0.05:
        if bound(first) < bound(second):
            high, second, first = second, first, second - GOLDEN * (second - low)
        else:
            low, first, second = first, second, first + GOLDEN * (high - first)
    return found[min(found, key=bound)]


def _for_multiplier(stage: Stage, padded: Stage, multiplier: float, K: Array | None) -> GainSolution | None:
    size = stage.size
    game = replace(padded, weights=padded.weights + multiplier * stage.right @ stage.right.T)
    if K is not None:
        game = replace(game, dynamics=game.dynamics @ closing(K), weights=closing(K).T @ game.weights @ closing(K))
    inputs, players = len(game.weights) - size, stage.left.shape[1]
    effort = -np.eye(inputs + players)
    effort[:inputs, :inputs] = game.weights[size:, size:]
    P = _riccati(game, np.hstack([game.dynamics[:, size:], stage.left / math.sqrt(multiplier)]), effort)
    if P is None:
        return None
    try:
        form = quadratic(stage, P, multiplier)
        gain = greedy(quadratic(padded, P, multiplier), size) if K is None else K
    except np.linalg.LinAlgError:
        return None
    return GainSolution(gain, P, float(np.sum(P * stage.noise)) + stage.constant) if dominates(P, form, gain) else None


def _by_doubling(stage: Stage) -> Array | None:
    """The cost-to-go over a horizon that doubles in each pass: the structure-preserving doubling algorithm."""
    size, weights = stage.size, stage.weights
    A, B = np.split(stage.dynamics, [size], axis=1)
    crossed = np.linalg.solve(weights[size:, size:], weights[size:, :size])
    A, reach = A - B @ crossed, B @ np.linalg.solve(weights[size:, size:], B.T)
    P = weights[:size, :size] - weights[:size, size:] @ crossed
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(40):
            ahead, spread = np.hsplit(np.linalg.solve(np.eye(size) + reach @ P, np.hstack([A, reach])), 2)
            rise = A.T @ P @ ahead
            A, reach, P = A @ ahead, reach + A @ spread @ A.T, P + (rise + rise.T) / 2
            if not np.isfinite(P).all() or (rise.diagonal() <= 1e-12 * P.diagonal()).all():
                break
    return P if np.isfinite(P).all() else None


def _riccati(stage: Stage, inputs: Array, effort: Array) -> Array | None:
    from scipy.linalg import solve_discrete_are

    size, weights = stage.size, (stage.weights + stage.weights.T) / 2
    cross = np.zeros(inputs.shape)
    cross[:, : len(weights) - size] = weights[:size, size:]
    try:
        return solve_discrete_are(
            stage.dynamics[:, :size], inputs, weights[:size, :size], (effort + effort.T) / 2, s=cross
        )
    except ValueError:  # LinAlgError is one
        return None
