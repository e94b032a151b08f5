"""Linear systems in continuous time, and in the types of other libraries."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.data.errors import InputError, import_extra


@dataclass(frozen=True, eq=False)
class ContinuousSystem(Frozen):
    """dx/dt = A x + B u + offset, and y = C x + D u + output_offset."""

    A: Array
    B: Array
    C: Array
    D: Array
    offset: Array
    output_offset: Array

    def to_control(self) -> Any:
        return to_control(self.A, self.B, self.C, self.D, 0)

    def to_scipy(self) -> Any:
        return to_scipy(self.A, self.B, self.C, self.D, 0)


def to_control(A: Array, B: Array, C: Array, D: Array, dt: float) -> Any:
    return import_extra("control", "control").ss(*_with_an_input(A, B, C, D), dt)


def to_scipy(A: Array, B: Array, C: Array, D: Array, dt: float) -> Any:
    from scipy.signal import StateSpace

    return StateSpace(*_with_an_input(A, B, C, D), **({"dt": dt} if dt else {}))


def apply_hold(A: Array, B: Array, offset: Array, dt: float) -> tuple[Array, Array, Array]:
    """A, B and the offset of a continuous-time system after sampling with held inputs."""
    from scipy.linalg import expm

    return _split(expm(dt * _augmented(A, B, offset, 0)), len(A))


def undo_hold(A: Array, B: Array, offset: Array, dt: float) -> tuple[Array, Array, Array]:
    """The inverse of `apply_hold`."""
    from scipy.linalg import logm

    for pole in np.linalg.eigvals(A):
        if abs(pole) < 1e-7:
            raise InputError(
                "A pole at 0 has no continuous-time counterpart: it is a pure delay, or dynamics that die out "
                "within one sample. Keep the model in discrete time, or shift the input by its delay and fit again."
            )
        if pole.real < 0 and abs(pole.imag) < 1e-9:
            raise InputError(
                f"The negative pole {pole.real:.4g} has no continuous-time counterpart: it changes sign at every "
                "sample. Keep the model in discrete time, or sample faster."
            )
    return _split(logm(_augmented(A, B, offset, 1)).real / dt, len(A))


def observable_part(A: Array, B: Array, C: Array, offset: Array) -> tuple[Array, Array, Array, Array]:
    """The same input-output behaviour without the states that no output shows."""
    blocks, damped = [C], A / max(1, np.abs(np.linalg.eigvals(A)).max())
    for _ in range(len(A) - 1):
        blocks.append(blocks[-1] @ damped)
    seen = np.vstack(blocks) / np.maximum(np.tile(np.abs(C).max(axis=1), len(A)), 1e-300)[:, None]
    scale = np.linalg.norm(seen, axis=0)
    scale[scale == 0] = 1
    _, values, directions = np.linalg.svd(seen / scale, full_matrices=False)
    basis = directions[values > 1e-11 * values[0]]
    reduce, restore = basis * scale, (basis / scale).T
    return reduce @ A @ restore, reduce @ B, C @ restore, reduce @ offset


def _augmented(A: Array, B: Array, offset: Array, diagonal: float) -> Array:
    top = np.column_stack([A, B, offset])
    return np.vstack([top, diagonal * np.eye(top.shape[1])[len(A) :]])


def _split(augmented: Array, size: int) -> tuple[Array, Array, Array]:
    return augmented[:size, :size], augmented[:size, size:-1], augmented[:size, -1]


def _with_an_input(A: Array, B: Array, C: Array, D: Array) -> list[Array]:
    """Writable copies. Both libraries' time responses need an input, so a system without one gets an idle one."""
    if not B.shape[1]:
        B, D = np.zeros((len(A), 1)), np.zeros((len(C), 1))
    return [matrix.copy() for matrix in (A, B, C, D)]
