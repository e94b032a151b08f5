"""Linear systems in continuous time, and in the types of other libraries."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.data.errors import InputError, import_extra

if TYPE_CHECKING:
    from certidyn.systems.linear_system import LinearSystem


@dataclass(frozen=True, eq=False)
class ContinuousSystem(Frozen):
    """dx/dt = A x + B u + offset, and y = C x + D u + output_offset.

    Output i sees input j only after the time `delay[i, j]`.
    """

    A: Array
    B: Array
    C: Array
    D: Array
    offset: Array
    output_offset: Array
    delay: Array

    def to_control(self) -> Any:
        return to_control(self.A, self.B, self.C, self.D, 0)

    def to_scipy(self) -> Any:
        return to_scipy(self.A, self.B, self.C, self.D, 0)


def to_control(A: Array, B: Array, C: Array, D: Array, dt: float) -> Any:
    return import_extra("control", "control").ss(*_with_an_input(A, B, C, D), dt)


def to_scipy(A: Array, B: Array, C: Array, D: Array, dt: float) -> Any:
    from scipy.signal import StateSpace

    return StateSpace(*_with_an_input(A, B, C, D), **({"dt": dt} if dt else {}))


def to_continuous(plant: "LinearSystem", delay: Array) -> ContinuousSystem:
    """The system that gives a sampled `plant` when its inputs are held, behind these dead times."""
    matrices = plant.A, plant.B, plant.C, plant.offset
    A, B, C, offset = matrices if plant.K is None else observable_part(*matrices)
    A, B, offset = undo_hold(A, B, offset, plant.dt)
    return ContinuousSystem(A, B, C, plant.D, offset, plant.output_offset, delay)


def reach(A: Array, B: Array, C: Array) -> Array:
    """Whether nonzero entries lead from each input through the states to each output, (outputs, inputs)."""
    links, reached = A != 0, B != 0
    while ((further := reached | links @ reached) != reached).any():
        reached = further
    return np.asarray((C != 0) @ reached)


def hold_late(A: Array, B: Array, dt: float, part: float) -> tuple[Array, Array, Array]:
    """Sample dx/dt = A x + B u for one held input that comes a `part` of a sample late.

    Returns the matrix and the vectors of x[t+1] = matrix x[t] + newer u[t] + older u[t-1].
    """
    from scipy.linalg import expm

    size = len(A)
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
    """The same input-output behaviour without the states that no output shows. If all show, the basis is kept."""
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


def _with_an_input(A: Array, B: Array, C: Array, D: Array) -> list[Array]:
    """Writable copies. Both libraries' time responses need an input, so a system without one gets an idle one."""
    if not B.shape[1]:
        B, D = np.zeros((len(A), 1)), np.zeros((len(C), 1))
    return [matrix.copy() for matrix in (A, B, C, D)]
