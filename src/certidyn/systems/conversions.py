"""Linear systems in continuous time, and in the types of other libraries."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from certidyn.data.arrays import Array, Frozen, as_count
from certidyn.data.errors import InputError, import_extra
from certidyn.data.trajectory import Channels

Matrices: TypeAlias = tuple[Array, Array, Array, Array]
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86_400.0}
PADE_ORDER = 8
LARGEST_EXPONENT = 700.0
WHOLE_SAMPLE = 1e-9  # a dead time this near to a whole number of samples is one


@dataclass(frozen=True, eq=False)
class ContinuousSystem(Frozen):
    """dx/dt = A x + B u + offset, and y = C x + D u + output_offset, in the log's unit of time.

    Output i sees input j only after the time `delay[i, j]`.
    """

    A: Array
    B: Array
    C: Array
    D: Array
    offset: Array
    output_offset: Array
    delay: Array
    channels: Channels | None = None

    def to_control(self, *, pade: int = PADE_ORDER) -> Any:
        """A python-control `StateSpace`. That has no delays, so each becomes a Padé approximant of the order `pade`."""
        return to_control(self._rational(pade), 0, self.channels)

    def to_scipy(self, *, pade: int = PADE_ORDER) -> Any:
        """The same as a `scipy.signal.StateSpace`."""
        return to_scipy(self._rational(pade), 0, self.channels)

    def frequency_response(self, frequencies: Array) -> Array:
        """The complex response, (frequencies, outputs, inputs), at frequencies in radians per unit of time."""
        s = 1j * np.asarray(frequencies, float)[:, None, None] + 1e-150  # an integrator's gain is vast
        states = np.linalg.solve(s * np.eye(len(self.A)) - self.A, self.B[None])
        return np.asarray((self.C @ states + self.D) * np.exp(-s * self.delay))

    def pair(self, output: int, input: int) -> Matrices:
        """The matrices from one input to one output, with only the states that lie between the two."""
        identity = np.eye(len(self.A))
        own = reach(self.A, self.B[:, [input]], identity)[:, 0] & reach(self.A, identity, self.C[[output]])[0]
        return self.A[np.ix_(own, own)], self.B[own][:, [input]], self.C[[output]][:, own], self.D[[output]][:, [input]]

    def _rational(self, order: int) -> Matrices:
        from scipy.linalg import block_diag

        order, (outputs, inputs) = as_count(order, "pade", 1), self.D.shape
        if (self.delay == self.delay[:1]).all():
            return _behind_delays((self.A, self.B, self.C, self.D), self.delay[0], order)
        pairs = [
            _behind_delays(self.pair(*index), self.delay[index][None], order) for index in np.ndindex(self.D.shape)
        ]
        A, B, C, D = (block_diag(*matrices) for matrices in zip(*pairs, strict=True))
        spread, total = np.tile(np.eye(inputs), (outputs, 1)), np.repeat(np.eye(outputs), inputs, axis=1)
        return A, B @ spread, total @ C, total @ D @ spread


def to_control(matrices: Matrices, dt: float, channels: Channels | None) -> Any:
    names = {}
    if channels is not None and (len(channels.measured), len(channels.inputs)) == matrices[3].shape:
        for role, given in (("outputs", channels.measured), ("inputs", channels.inputs)):
            labels = [name.replace(".", "_") for name in given]  # python-control keeps the dot for subsystems
            if labels and len(set(labels)) == len(labels):
                names[role] = labels
    exported, step = _for_export(matrices, dt, channels)
    return import_extra("control", "control").ss(*exported, step, **names)


def to_scipy(matrices: Matrices, dt: float, channels: Channels | None) -> Any:
    from scipy.signal import StateSpace

    exported, step = _for_export(matrices, dt, channels)
    return StateSpace(*exported, **({"dt": step} if step else {}))


def reach(A: Array, B: Array, C: Array) -> Array:
    """Whether nonzero entries lead from each input through the states to each output, (outputs, inputs)."""
    links, reached = A != 0, B != 0
    while ((further := reached | links @ reached) != reached).any():
        reached = further
    return np.asarray((C != 0) @ reached)


def in_samples(delay: float, dt: float) -> tuple[int, float]:
    """A dead time as whole samples and the part of one more."""
    whole, part = divmod(delay / dt + WHOLE_SAMPLE, 1)
    return int(whole), part - WHOLE_SAMPLE if part > 2 * WHOLE_SAMPLE else 0.0


def hold_late(A: Array, B: Array, dt: float, part: float) -> tuple[Array, Array, Array]:
    """Sample dx/dt = A x + B u for one held input that comes a `part` of a sample late.

    Returns the matrix and the vectors of x[t+1] = matrix x[t] + newer u[t] + older u[t-1].
    """
    from scipy.linalg import expm

    size = len(A)
    if size == 1 and (rate := A.item()):
        newer, whole = (
            math.expm1(min(rate * dt * (1 - part), LARGEST_EXPONENT)),
            math.expm1(min(rate * dt, LARGEST_EXPONENT)),
        )
        return np.exp(A * dt), B * (newer / rate), B * ((whole - newer) / rate)
    rates = np.zeros((size + 1, size + 1))
    rates[:size, :size], rates[:size, size] = A, B
    late = expm(rates * (dt * (1 - part)))[:size]
    if not part:
        return late[:, :size], late[:, size], np.zeros(size)
    early = late[:, :size] @ expm(rates * (dt * part))[:size]
    return early[:, :size], late[:, size], early[:, size]


def apply_hold(A: Array, B: Array, offset: Array, dt: float) -> tuple[Array, Array, Array]:
    """A, B and the offset of a continuous-time system after sampling with held inputs."""
    from scipy.linalg import expm

    return _split(expm(dt * _augmented(A, B, offset, 0)), len(A))


def undo_hold(A: Array, B: Array, offset: Array, dt: float, quick: float) -> tuple[Array, Array, Array]:
    """The inverse of `apply_hold`.

    A negative pole of modulus below `quick` becomes a pair at the Nyquist frequency, with one more state at the end.
    """
    from scipy.linalg import expm, logm

    for pole in np.linalg.eigvals(A):
        if abs(pole) < 1e-7:
            raise InputError(
                "A pole at 0 has no continuous-time counterpart: it is a pure delay, or dynamics that die out "
                "within one sample. Keep the model in discrete time, or shift the input by its delay and fit again."
            )
        if pole.real <= -quick and not pole.imag:
            raise InputError(
                f"The negative pole {pole.real:.4g} has no continuous-time counterpart: it changes sign at every "
                "sample. Keep the model in discrete time, or sample faster."
            )
    # The logarithm X + iY is complex on the negative poles alone. It carries x + iUz, where U spans the range of Y.
    size, whole = len(A), _augmented(A, B, offset, 1)
    with warnings.catch_warnings(action="ignore"):  # SciPy warns from 13 digits on
        logarithm = logm(whole)
    if not np.abs(expm(logarithm) - whole).max() <= 1e-6 * np.abs(whole).max():
        raise InputError("This model's continuous-time counterpart is lost to rounding. Keep it in discrete time.")
    count = sum(pole.real < 0 and not pole.imag for pole in np.linalg.eigvals(A))
    X, Y = logarithm.real / dt, logarithm.imag / dt
    U = np.linalg.svd(Y)[0][:, :count]
    rates, turning = np.vstack([X[:size], U.T @ Y]), np.vstack([-Y[:size] @ U, U.T @ X @ U])
    return np.hstack([rates[:, :size], turning]), rates[:, size:-1], rates[:, -1]


def observable_part(A: Array, B: Array, C: Array, offset: Array) -> tuple[Array, Array, Array, Array]:
    """The same input-output behaviour without the states that no output shows. If all show, the basis is kept."""
    if not len(A):
        return A, B, C, offset
    blocks, damped = [C], A / max(1, np.abs(np.linalg.eigvals(A)).max())
    for _ in range(len(A) - 1):
        blocks.append(blocks[-1] @ damped)
    seen = np.vstack(blocks) / np.maximum(np.tile(np.abs(C).max(axis=1), len(A)), 1e-300)[:, None]
    scale = np.linalg.norm(seen, axis=0)
    scale[scale == 0] = 1
    _, values, directions = np.linalg.svd(seen / scale, full_matrices=False)
    basis = directions[values > 1e-11 * values[0]]
    if len(basis) == len(A):
        return A, B, C, offset
    reduce, restore = basis * scale, (basis / scale).T
    return reduce @ A @ restore, reduce @ B, C @ restore, reduce @ offset


def _augmented(A: Array, B: Array, offset: Array, diagonal: float) -> Array:
    top = np.column_stack([A, B, offset])
    return np.vstack([top, diagonal * np.eye(top.shape[1])[len(A) :]])


def _split(augmented: Array, size: int) -> tuple[Array, Array, Array]:
    return augmented[:size, :size], augmented[:size, size:-1], augmented[:size, -1]


def _behind_delays(matrices: Matrices, delays: Array, order: int) -> Matrices:
    """A continuous-time system with a Padé approximant before each input that has a delay.

    The approximant is (1 - T) / (1 + T), where T is the continued fraction of tanh(s delay / 2), cut off at the order.
    Its ladder form has a skew matrix, and so is well scaled at any order.
    """
    A, B, C, D = matrices
    odd = 2 * np.arange(order) + 1.0
    rungs = np.diag((odd[1:] * odd[:-1]) ** -0.5, 1)
    # The ladder is natural in 1 / s, and its inverse gives the matrices in s.
    inverse = np.linalg.inv(rungs - rungs.T - np.diag(odd == 1))
    entry = inverse[:, :1]
    for index in np.flatnonzero(delays):
        rate, direct = 2 / delays[index], 1 + 2 * inverse[0, 0]
        drive, seen = rate * entry * np.eye(B.shape[1])[index], 2 * inverse[:1]
        A = np.block([[A, B[:, [index]] @ seen], [np.zeros((order, len(A))), rate * inverse]])
        C = np.hstack([C, D[:, [index]] @ seen])
        scale = np.where(np.arange(B.shape[1]) == index, direct, 1)
        B, D = np.vstack([B * scale, drive]), D * scale
    return A, B, C, D


def _for_export(matrices: Matrices, dt: float, channels: Channels | None) -> tuple[list[Array], float]:
    """Writable copies and the sample time, in seconds where the unit is known.

    Both libraries' time responses need an input, so a system without one gets an idle one.
    """
    A, B, C, D = matrices
    seconds = 1.0 if channels is None else SECONDS.get(channels.time_unit, 1.0)
    if not B.shape[1]:
        B, D = np.zeros((len(A), 1)), np.zeros((len(C), 1))
    rate = 1.0 if dt else 1 / seconds
    return [A * rate, B * rate, C.copy(), D.copy()], dt * seconds
