"""Mode-dependent gains for jump systems, through the coupled Riccati equations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from certidyn.control.lqr.problem import Stage
from certidyn.control.lqr.riccati import GainSolution, closing, dominates, greedy, quadratic
from certidyn.data.arrays import Array
from certidyn.guarantees.ellipsoid import spectral_norm
from certidyn.systems.modes import stationary_distribution

MOST_SWEEPS = 20_000
MOST_ROBUST_SWEEPS = 1500
SLACK = 1e-4  # of P, added to the cost so that a sweep that has nearly converged is a strict proof


def optimal(stages: Sequence[Stage], transition: Array, K: Array | None = None) -> GainSolution | None:
    """The certainty-equivalent gains, or the cost of given ones; None if the second moment then grows."""
    P = np.zeros((len(stages), stages[0].size, stages[0].size))
    for sweep in range(MOST_SWEEPS):
        forms = [quadratic(stage, mean) for stage, mean in zip(stages, np.tensordot(transition, P, 1), strict=True)]
        gains, following = _sweep(forms, stages[0].size, K)
        change, P = np.abs(following - P).max(), following
        if not sweep:
            ceiling = 1e15 * np.abs(P).max()
        if change <= 1e-13 * np.abs(P).max():
            means, shares = np.tensordot(transition, P, 1), stationary_distribution(transition)
            return GainSolution(
                gains, P, float(shares @ [np.sum(E * stage.noise) for E, stage in zip(means, stages, strict=True)])
            )
        if np.abs(P).max() > ceiling:
            break
    return None


def guaranteed(
    stages: Sequence[Stage], transition: Array, widths: Array, K: Array | None = None, *, refine: bool = True
) -> GainSolution | None:
    """Gains that make every member mean-square stable, with a cost bound; or that for given gains; or None.

    Each transition probability may be up to its entry of `widths` from `transition`.
    """
    nominal = optimal(stages, transition, K)
    if nominal is None:
        return None
    slack = SLACK * (np.abs(nominal.P).max() or 1.0) * np.eye(len(stages[0].weights))
    padded = [replace(stage, weights=stage.weights + slack) for stage in stages]
    reach = max(float(spectral_norm(stage.left) * spectral_norm(stage.right)) for stage in stages)
    best = None
    for factor in (1, 2, 0.5, 4, 0.25, 10):
        solution = _for_ratio(stages, padded, transition, widths, nominal.P, K, 1 + factor / max(reach, 1e-9))
        if solution is not None and (best is None or solution.cost < best.cost):
            best = solution
        if best is not None and not refine:
            break
    return best


def _for_ratio(
    stages: Sequence[Stage],
    padded: Sequence[Stage],
    transition: Array,
    widths: Array,
    P: Array,
    K: Array | None,
    ratio: float,
) -> GainSolution | None:
    """Sweep with each multiplier at `ratio` times its least value, until P is a proof."""
    ceiling = 1e4 * (np.abs(P).max() or 1.0)
    for _ in range(MOST_ROBUST_SWEEPS):
        means = _upper_means(P, transition, widths)
        multipliers = [
            ratio * float(spectral_norm(stage.left.T @ E @ stage.left)) + 1e-100
            for stage, E in zip(stages, means, strict=True)
        ]
        gains, following = _sweep(list(map(quadratic, padded, means, multipliers)), stages[0].size, K)
        if np.abs(following - P).max() < SLACK * np.abs(P).max() and all(
            map(dominates, P, map(quadratic, stages, means, multipliers), gains)
        ):
            costs = np.array([np.sum(E * stage.noise) for E, stage in zip(means, stages, strict=True)])
            return GainSolution(gains, P, _worst_average(costs, transition, widths))
        if np.abs(P := following).max() > ceiling:
            break
    return None


def _sweep(forms: list[Array], size: int, K: Array | None) -> tuple[Array, Array]:
    gains = np.array([greedy(form, size) for form in forms]) if K is None else K
    P = np.array([closing(gain).T @ form @ closing(gain) for gain, form in zip(gains, forms, strict=True)])
    return gains, (P + P.swapaxes(1, 2)) / 2


def _upper_means(P: Array, transition: Array, widths: Array) -> Array:
    """For each mode, a bound on the mean of the next mode's P. The errors of a row of probabilities sum to zero."""
    means = np.tensordot(transition, P, 1)
    values, vectors = np.linalg.eigh(P[None] - means[:, None])
    sizes = vectors * np.abs(values)[..., None, :] @ vectors.swapaxes(-1, -2)
    return means + np.einsum("ij,ijkl->ikl", widths, sizes)


def _worst_average(costs: Array, transition: Array, widths: Array) -> float:
    """A bound on the long-run mean of the modes' costs, by the same argument on the chain's relative values."""
    count = len(costs)
    mixing = np.eye(count) - transition + stationary_distribution(transition)
    values = np.linalg.lstsq(mixing, costs)[0]
    means = transition @ values
    drifts = costs + means - values + np.sum(widths * np.abs(values - means[:, None]), axis=1)
    return min(float(drifts.max()), float(costs.max()))
