"""A linear system's transfer functions, as gains and factors that an engineer reads off."""

from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.data.errors import InputError
from certidyn.systems.conversions import Matrices
from certidyn.systems.linear_system import LinearSystem

SAME_ROOT = 1e-7  # a pole and a zero this close, for their size, cancel
AT_ORIGIN, AT_INFINITY = 1e-9, 1e6  # in radians per sample


@dataclass(frozen=True, eq=False)
class Factored(Frozen):
    """gain exp(-delay s) times (1 - s / zero) for each zero, over the same for each pole; a root at 0 gives s.

    A system without a continuous-time form `is_discrete`. It is gain z^-delay times (z - zero) for each zero, over the
    same for each pole, with the delay in samples.
    """

    gain: float
    zeros: Array
    poles: Array
    delay: float
    is_discrete: bool = False

    def __str__(self) -> str:
        return " ".join(self.parts())

    def parts(self) -> list[str]:
        """The formula, in the pieces between which a line may break."""
        if not self.gain:
            return ["0"]
        delay = f"z^-{self.delay:.0f}" if self.is_discrete else f"exp(-{self.delay:.4g} s)"
        above, below = (
            [f"{self.gain:.4g}", *self._factors(self.zeros), *[delay] * bool(self.delay)],
            self._factors(self.poles),
        )
        if len(below) > 1:
            below[0], below[-1] = f"({below[0]}", f"{below[-1]})"
        return [*above, "/", *below] if below else above

    def _factors(self, roots: Array) -> list[str]:
        variable, count = "z" if self.is_discrete else "s", np.count_nonzero(roots == 0)
        factors = [variable if count == 1 else f"{variable}^{count}"] * bool(count)
        for root in roots[(roots != 0) & (roots.imag >= 0)]:
            own = np.poly([root, root.conjugate()] if root.imag else [root]).real
            own = own if self.is_discrete else own / own[-1]
            powers = [f" {variable}^2", f" {variable}", ""][-len(own) :]
            first = powers[0].strip() if self.is_discrete else f"{own[0]:.4g}{powers[0]}"
            rest = [
                f"{'-' if value < 0 else '+'} {abs(value):.4g}{power}"
                for value, power in zip(own[1:], powers[1:], strict=True)
            ]
            factors.append(f"({first} {' '.join(rest)})")
        return factors


def factored(system: LinearSystem) -> tuple[tuple[Factored, ...], ...]:
    """The transfer function for each output and, within that, each input."""
    outputs, inputs = range(system.output_size), range(system.input_size)
    try:
        continuous = system.to_continuous()
    except InputError:  # a pole at 0 or on the negative axis
        pulses = system.impulse_response(system.plant.state_size + 1)
        return tuple(tuple(_discrete(pulses[:, i, j], system.poles) for j in inputs) for i in outputs)
    return tuple(
        tuple(_continuous(continuous.pair(i, j), continuous.delay[i, j], system.dt) for j in inputs) for i in outputs
    )


def _continuous(matrices: Matrices, delay: float, dt: float) -> Factored:
    from scipy.linalg import eigvals, matrix_balance

    A, B, C, D = matrices
    size = len(A)
    B_size, C_size = np.linalg.norm(B) * dt, np.linalg.norm(C)
    if not B_size * C_size:
        return Factored(float(D[0, 0]), np.empty(0, complex), np.empty(0, complex), float(delay))
    pencil = matrix_balance(np.block([[A * dt, B * dt / B_size], [C / C_size, D / B_size / C_size]]), permute=False)[0]
    with np.errstate(all="ignore"):
        zeros = eigvals(pencil, np.diag(np.arange(size + 1) < size).astype(float))
    poles = np.linalg.eigvals(A * dt).astype(complex)
    reach = np.abs(poles).max() or 1.0
    # Rounding brings k zeros in from infinity to the k-th root of the precision, so count them another way.
    markov = [D[0, 0] / B_size / C_size]
    markov += [
        (C @ np.linalg.matrix_power(A * dt / reach, power) @ B).item() * dt / B_size / C_size / reach
        for power in range(size)
    ]
    excess = int(np.argmax(np.abs(markov) > np.abs(markov).max() / AT_INFINITY**2))
    zeros = zeros[np.argsort(np.abs(zeros))][: size - excess]
    zeros, poles = _cancelled(
        *(np.where(np.abs(roots) < AT_ORIGIN, 0, roots) for roots in (zeros[np.abs(zeros) < AT_INFINITY], poles))
    )
    point = (0.37 + 0.81j) * np.abs(poles[poles != 0]).min(initial=1) / dt
    value = (C @ np.linalg.solve(point * np.eye(size) - A, B) + D).item()
    above, below = (np.prod([1 - point * dt / root if root else point for root in roots]) for roots in (zeros, poles))
    return Factored(float((value * below / above).real), zeros / dt, poles / dt, float(delay))


def _discrete(pulses: Array, poles: Array) -> Factored:
    """From a pulse response that is longer than the order, delays included."""
    poles = poles[poles != 0]
    numerator = np.convolve(pulses, np.poly(poles).real if poles.size else [1])[: len(pulses)]
    used = np.flatnonzero(np.abs(numerator) > 1e-11 * np.abs(numerator).max())
    if not used.size:
        return Factored(0.0, np.empty(0, complex), np.empty(0, complex), 0.0, True)
    zeros, delay = np.roots(numerator[used[0] : used[-1] + 1]), used[-1] - len(poles)
    zeros, poles = _cancelled(np.append(zeros, np.zeros(max(-delay, 0))).astype(complex), poles.astype(complex))
    return Factored(float(numerator[used[0]]), zeros[::-1], poles[::-1], float(max(delay, 0)), True)


def _cancelled(zeros: Array, poles: Array) -> tuple[Array, Array]:
    """The roots that do not cancel, from the smallest."""
    kept = []
    for zero in zeros:
        gaps = np.abs(poles - zero)
        if gaps.size and gaps.min() <= SAME_ROOT * abs(zero):
            poles = np.delete(poles, gaps.argmin())
        else:
            kept.append(zero)
    return np.array(sorted(kept, key=abs), complex), np.array(sorted(poles, key=abs), complex)
