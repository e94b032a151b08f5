"""How the errors of bilinear and jump fits scale. Every hidden constant is set to 1, so none is a guarantee.

delta is 1 - confidence, and the noise's variance is the largest eigenvalue of its covariance. Source: chapters 3 and 4
of Sattar's thesis.
"""

import math
from typing import NamedTuple

from certidyn.data.arrays import as_confidence, as_count, as_positive
from certidyn.data.errors import InputError
from certidyn.families.bilinear.system import BilinearSystem
from certidyn.families.jump.system import JumpSystem
from certidyn.guarantees.ellipsoid import spectral_norm

MARGINAL = 1 + 1e-6


class BilinearRates(NamedTuple):
    """The rates of the errors in A[0] and in each other A[k], and of the fewest `samples` for which they hold."""

    A0: float
    Ak: float
    samples: float


class JumpRates(NamedTuple):
    """The rates of the errors in each mode's A and B and in the transition matrix; infinite for too few samples."""

    A: float
    B: float
    transition: float


def bilinear_rate(
    system: BilinearSystem, steps: int, *, input_strength: float = 1.0, confidence: float = 0.95
) -> BilinearRates:
    """Theorem 24, from rest, for white inputs of standard deviation `input_strength`. The noise level cancels."""
    steps, strength = as_count(steps, "steps", 1), as_positive(input_strength, "input_strength")
    if system.B.any() or system.offset.any():
        raise InputError("Theorem 24 covers systems with no B u term and no offset. For this one, use plan.")
    _require_marginal(system.mean_square_radius(strength**2), "Theorem 24", "Lower input_strength.")
    terms, delta = system.state_size * (system.input_size + 1), 1 - as_confidence(confidence)
    samples = terms + math.log(12 * terms * steps / delta) + math.log(3 / delta)
    rate = math.sqrt(samples / steps)
    return BilinearRates(rate, rate / strength, samples)


def jump_rate(system: JumpSystem, steps: int, *, input_strength: float = 1.0, known_B: bool = False) -> JumpRates:
    """Theorem 28, or Corollary 29 with `known_B`, for white excitation of standard deviation `input_strength`.

    Under feedback, pass `system.closed_loop(K)`. The theorem hides the confidence among its logarithms.
    """
    steps, shares = as_count(steps, "steps", 2), system.stationary_distribution
    if (rarest := float(shares.min())) < 1e-12 or math.isinf(mixing := system.mixing_time(rarest / 2)):
        raise InputError("Theorem 28 needs an ergodic chain: one that is not periodic, and keeps visiting every mode.")
    _require_marginal(system.mean_square_radius(), "Theorem 28", "Pass system.closed_loop(K) for a stabilising K.")
    visits = steps * rarest - math.sqrt(shares.max() * mixing * steps)
    needed = (system.state_size + system.input_size) * math.log(steps)
    if steps < 2 * mixing or visits < needed:
        return JumpRates(math.inf, 0.0 if known_B else math.inf, math.inf)
    rate, transition = math.sqrt(needed / visits), math.sqrt(math.log(steps) / steps) / rarest
    if known_B or not system.input_size:
        return JumpRates(rate, 0.0, transition)
    ratio = math.sqrt(spectral_norm(system.mode_noise_cov).max()) / as_positive(input_strength, "input_strength")
    return JumpRates((1 + ratio) * rate, ratio * rate, transition)


def _require_marginal(radius: float, theorem: str, cure: str) -> None:
    if radius > MARGINAL:
        raise InputError(f"The mean-square radius is {radius:.6g}; {theorem} needs at most 1. {cure}")
