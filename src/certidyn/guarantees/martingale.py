"""The threshold of the self-normalised martingale behind every proven bound. docs/guarantees.md has the proof."""

import math

import numpy as np


def log_mixture(beta: float, targets: int) -> tuple[float, float]:
    """The value and slope in beta of log 1F1(1/2; n/2; beta/2), for n `targets`.

    This is the log of the mean of exp(beta v1^2 / 2) over unit vectors v in n dimensions. The series is summed
    in logarithms, so it neither overflows nor underflows. Cutting it short can only raise a threshold.
    """
    half = beta / 2
    order = np.arange(1.0, half + 8 * math.sqrt(half) + 20)
    logs = np.cumsum(np.log(half * (order - 0.5) / (order * (order + targets / 2 - 1))))
    peak = max(logs.max(), 0.0)
    terms = np.exp(logs - peak)
    total = math.exp(-peak) + terms.sum()
    return peak + math.log(total), float(order @ terms) / total / beta


def threshold(log_det: float, targets: int, delta: float) -> float:
    """The beta that solves log 1F1(1/2; n/2; beta/2) = log_det / 2 + log(1 / delta).

    With log_det = log det(I + L^-1 V), the largest eigenvalue of Sigma^-1/2 S (V + L)^-1 S' Sigma^-1/2 stays
    below beta at all times, except with probability delta (Ville's inequality).
    """
    level = log_det / 2 - math.log(delta)
    if targets == 1:
        return 2 * level
    # The function is convex, so after one step Newton's method descends on the root from the safe side.
    beta = 2 * level + (targets - 1) * (2 + math.log1p(2 * level / targets))
    for _ in range(50):
        value, slope = log_mixture(beta, targets)
        step = (value - level) / slope
        beta -= step
        if abs(step) < 1e-3 * beta:
            break
    return beta
