"""The rates of gradient descent on one trajectory (Sattar's thesis, chapter 2).

The theorems leave universal constants open, and they are set to 1 here. So these show scaling, and guarantee nothing.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_floats, as_positive
from certidyn.data.errors import InputError
from certidyn.families.nonlinear_system import NonlinearSystem
from certidyn.systems.linear_system import LinearSystem


@dataclass(frozen=True)
class DescentRate:
    """With `learning_rate`, the error after k steps is of the order of contraction^k times the first, plus `floor`.

    That needs `samples`, the number of independent ones, to be of the order of `samples_needed`. A trajectory gives
    one such sample in each `mixing_time` rows.
    """

    learning_rate: float
    contraction: float
    floor: float
    samples: int
    samples_needed: float
    mixing_time: int = 1

    def error(self, iterations: ArrayLike, first_error: float) -> Array:
        """The rate after some numbers of iterations."""
        return self.contraction ** as_floats(iterations, "iterations") * first_error + self.floor


def descent_rate(
    steps: int,
    parameters: int,
    *,
    convexity: float,
    smoothness: float,
    gradient_noise: float,
    decay: float,
    overshoot: float = 1.0,
    states: int = 1,
    separable: bool = False,
    gradient_growth: float = 1.0,
    lipschitz: float | None = None,
    sensitivity: float = 1.0,
) -> DescentRate:
    """Theorem 13 or, for a `separable` system, Theorem 14, which is about each of the `states` equations.

    In the thesis's letters: `convexity` and `smoothness` are alpha and beta, `overshoot` and `decay` are C_rho and
    rho, `gradient_noise` and `gradient_growth` are sigma_0 and K, `lipschitz` is L_D (beta if not given) and
    `sensitivity` is K_phi.
    """
    alpha, beta = as_positive(convexity, "convexity"), as_positive(smoothness, "smoothness")
    if alpha > beta:
        raise InputError(f"convexity is {alpha:g}; it cannot exceed smoothness, which is {beta:g}.")
    size = as_count(parameters, "parameters", 1) / (as_count(states, "states", 1) if separable else 1)
    growth, factor = as_positive(gradient_growth, "gradient_growth"), as_positive(sensitivity, "sensitivity") * states
    period, samples = _mixing(steps, overshoot, decay, factor / math.sqrt(size), 0.5)
    logarithm = math.log(3 * (as_positive(lipschitz or beta, "lipschitz") * samples / growth + 1))
    floor = as_positive(gradient_noise, "gradient_noise") / alpha * logarithm * math.sqrt(size / samples)
    needed = (growth * logarithm / alpha) ** 2 * size
    return DescentRate(alpha / (16 * beta**2), 1 - (alpha / beta) ** 2 / 128, floor, samples, needed, period)


def linear_descent_rate(system: LinearSystem, steps: int, *, decay: float | None = None) -> DescentRate:
    """Corollary 15: each row of [A B], for a stable system under white inputs of unit variance.

    `decay` lies between the spectral radius and 1, halfway if not given. Sigma is the largest noise deviation.
    """
    radius, size = system.spectral_radius, system.state_size + system.input_size
    decay = (1 + radius) / 2 if decay is None else decay
    if not radius < decay < 1:
        raise InputError(f"decay is {decay:g}; it must lie between the spectral radius, {radius:g}, and 1.")
    overshoot, power = 1.0, system.A / decay
    while (norm := float(np.linalg.norm(power, 2))) > 1:  # no later power can exceed the largest before this one
        overshoot, power = max(overshoot, norm), power @ system.A / decay
    variance = float(np.linalg.eigvalsh(system.process_cov)[-1])

    def extremes(count: int) -> tuple[float, float]:
        values = np.linalg.eigvalsh(system.gramian(count, noise_cov=variance, input_cov=1))
        return min(1.0, float(values[0])), max(1.0, float(values[-1]))

    # gamma_+ grows with the mixing time, so its value at a shorter one gives a mixing time that is long enough.
    shorter = _mixing(steps, overshoot, decay, size, 1)[0]
    period, samples = _mixing(steps, overshoot, decay, extremes(steps)[1] * size / extremes(shorter - 1)[1], 1)
    least, greatest = extremes(period - 1)
    if least <= 0:
        raise InputError("Neither the inputs nor the noise reach every state. Give the system a noise_cov.")
    condition, logarithm = greatest / least, math.log(6 * samples + 3)
    floor = math.sqrt(variance * condition / least * size / samples) * logarithm
    needed = (condition * logarithm) ** 2 * size
    return DescentRate(least / (16 * greatest**2), 1 - condition**-2 / 128, floor, samples, needed, period)


def activation_descent_rate(
    system: NonlinearSystem, steps: int, *, decay: float, overshoot: float = 1.0
) -> DescentRate:
    """Corollary 16: each row of A in x' = phi(A x) + z + w, for unit white z and a (C, rho)-stable system."""
    gamma, size = system.activation.leakage, system.state_size
    if gamma <= 0 or system.form != "outside":
        raise InputError(
            f"Corollary 16 needs form='outside' and a slope that stays above 0; got {system.form!r} and "
            f"{system.activation!r}."
        )
    sigma, norm = math.sqrt(np.linalg.eigvalsh(system.noise_cov)[-1]), float(np.linalg.norm(system.A))
    gain = _gain(overshoot, decay)
    period, samples = _mixing(steps, overshoot, decay, (1 + norm * gain * (1 + sigma)) * size, 1)
    logarithm = math.log(3 * (1 + sigma) * (size + gain * norm * (size * math.log(2 * steps)) ** 1.5 * samples) + 3)
    return DescentRate(
        gamma**2 / (32 * gain**4 * (1 + sigma) ** 2 * size**2),
        1 - gamma**4 / (512 * gain**4 * size**2),
        sigma * gain / gamma**2 * logarithm * math.sqrt(size / samples),
        samples,
        (gain / gamma) ** 4 * logarithm**2 * size,
        period,
    )


def _gain(overshoot: float, decay: float) -> float:
    if not (overshoot >= 1 and 0 < decay < 1):
        raise InputError(f"overshoot is {overshoot:g} and decay {decay:g}; stability needs 1 or more, and 0 to 1.")
    return overshoot / (1 - decay)


def _mixing(steps: int, overshoot: float, decay: float, factor: float, power: float) -> tuple[int, int]:
    """The least L >= 1 + log(overshoot factor N^power) / (1 - decay), and its N = floor((steps - L) / L)."""
    _gain(overshoot, decay)
    for period in range(1, as_count(steps, "steps", 1) // 2 + 1):
        samples = (steps - period) // period
        if period >= 1 + math.log(overshoot * factor * samples**power) / (1 - decay):
            return period, samples
    raise InputError(f"{steps} steps are fewer than two mixing times at a decay of {decay:g}. Use more steps.")
