"""The threshold of the self-normalised martingale behind every proven bound. docs/guarantees.md has the proof."""

import math


def threshold(log_det: float, targets: int, delta: float) -> float:
    """The beta that solves log 1F1(1/2; n/2; beta/2) = log_det / 2 + log(1 / delta).

    With log_det = log det(I + L^-1 V), the largest eigenvalue of Sigma^-1/2 S (V + L)^-1 S' Sigma^-1/2 stays
    below beta at all times, except with probability delta (Ville's inequality).
    """
    level = log_det / 2 - math.log(delta)
    if targets == 1:
        return 2 * level
    from certidyn.guarantees.kernels import log_mixture

    # The function is convex, so after one step Newton's method descends on the root from the safe side.
    beta = 2 * level + (targets - 1) * (2 + math.log1p(2 * level / targets))
    for _ in range(50):
        value, slope = log_mixture(float(beta), float(targets))
        step = (value - level) / slope
        beta -= step
        if abs(step) < 1e-3 * beta:
            break
    return beta
