"""Linear maps that carry second moments forward. They are applied to matrices, never formed as Kronecker products.

Each map keeps positive semidefinite matrices so. Its spectral radius is therefore also its rightmost eigenvalue.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_covariance, as_floats, as_matrix, as_vector
from certidyn.data.errors import InputError

MomentMap: TypeAlias = Callable[[Array], Array]
DENSE_LIMIT = 150  # entries of the moments; up to here a dense eigenvalue problem is the faster
ARNOLDI_BUDGET = 3_000_000  # restarts times entries
POWER_STEPS = 4000


def as_stack(value: ArrayLike, name: str, count: int | None = None, shape: tuple[int, int] | None = None) -> Array:
    """A stack of finite matrices, square unless `shape` is given. A list of numbers is a stack of 1 by 1 matrices."""
    stack = as_floats(value, name)
    if stack.ndim == 1:
        stack = stack[:, None, None]
    rows, columns = shape or stack.shape[-1:] * 2 or (1, 1)
    if stack.shape[1:] != (rows, columns) or not len(stack) or count not in (None, len(stack)):
        size = "{}, {}".format(*shape or "nn")
        raise InputError(f"{name} has shape {np.shape(value)}; it must be a stack of shape ({count or 'any'}, {size}).")
    return np.array([as_matrix(matrix, name) for matrix in stack])


def congruence(matrices: Array, moments: Array) -> Array:
    """M X M' for each matrix M of a stack."""
    return np.asarray(matrices @ moments @ np.ascontiguousarray(matrices.swapaxes(-1, -2)))


def balanced(matrices: Array) -> Array:
    """A stack of state matrices in units that make their entries alike. No spectral radius changes."""
    from scipy.linalg import matrix_balance

    scale = matrix_balance(np.abs(matrices).sum(axis=0), permute=False, separate=True)[1][0]
    return np.asarray(matrices * scale / scale[:, None])


def map_radius(apply: MomentMap, shape: tuple[int, ...], mean: Array) -> float:
    """The spectral radius of a map on moments of this shape, by Arnoldi's method where they are large.

    A large system that is finely sampled has eigenvalues too crowded to part in good time. The search then starts from
    the slowest motion of the `mean` state matrix, and settles for about five digits.
    """
    from scipy.sparse.linalg import ArpackError, eigs

    start = np.broadcast_to(np.eye(shape[-1]), shape)
    if start.size <= DENSE_LIMIT:
        return float(np.abs(np.linalg.eigvals(_dense(apply, shape))).max())
    rate = _growth(apply, start, 2 * shape[-1] if shape[-1] <= 16 else 8)
    if not rate or np.allclose(apply(start), rate * start, rtol=1e-12, atol=1e-12 * rate):
        return rate
    operator, restarts = _operator(apply, shape), min(max(ARNOLDI_BUDGET // start.size, 60), 1000)
    with suppress(ArpackError):
        return float(abs(eigs(operator, 1, which="LR", v0=start.ravel(), tol=1e-10, maxiter=restarts)[0][0]))
    poles, motions = np.linalg.eig(mean)
    slowest = motions[:, np.abs(poles).argmax()]
    start = np.outer(slowest, slowest.conj()).real + 1e-6 * start
    with suppress(ArpackError):
        return float(abs(eigs(operator, 1, which="LR", v0=start.ravel(), tol=1e-5, maxiter=restarts)[0][0]))
    return _growth(apply, start, POWER_STEPS)


def with_constant(A: Array, column: Array, corner: float | Array) -> Array:
    """The stack [[A, column], [0, corner]], which acts on the state with a 1 after it."""
    size = A.shape[-1]
    stack = np.zeros((len(A), size + 1, size + 1))
    stack[:, :size, :size], stack[:, :size, size], stack[:, size, size] = A, column, corner
    return stack


def first_moment(initial: ArrayLike, initial_cov: ArrayLike, size: int) -> Array:
    """The second moment of a random first state with a 1 after it."""
    mean = np.append(as_vector(initial, "initial", size), 1)
    return np.outer(mean, mean) + np.pad(as_covariance(initial_cov, "initial_cov", size), (0, 1))


def moment_sequence(step: MomentMap, start: Array, steps: int) -> Array:
    """The second moments of the state at times 0 to `steps`. `start` is a stack of parts that sum to the first."""
    sequence = np.empty((as_count(steps, "steps") + 1, *start[0, :-1, :-1].shape))
    with np.errstate(over="ignore", invalid="ignore"):
        for time in range(len(sequence)):
            sequence[time], start = start.sum(axis=0)[:-1, :-1], step(start)
    return sequence


def moment_limit(step: MomentMap, start: Array, radius: float) -> Array:
    """The limit of `moment_sequence`, for a linear `step` that leaves the corner of each part as it is in `start`."""
    from scipy.sparse.linalg import lgmres

    if radius >= 1:
        raise InputError(
            f"The second moment has no limit, since the mean-square radius is {radius:.6g}. Give a number of steps."
        )
    corner = np.zeros(start.shape, bool)
    corner[:, -1, -1] = True
    drive = np.where(corner, 0, step(start * corner)).ravel()

    def remainder(moments: Array) -> Array:
        return moments - np.where(corner, 0, step(moments))

    if start.size <= 10 * DENSE_LIMIT:
        limit = np.linalg.solve(_dense(remainder, start.shape), drive)
    else:
        limit, failed = lgmres(_operator(remainder, start.shape), drive, rtol=1e-10, atol=0)
        if failed:
            raise InputError(f"The second moment settles too slowly (radius {radius:.9g}). Give a number of steps.")
    return np.asarray(limit.reshape(start.shape).sum(axis=0)[:-1, :-1])


def _dense(apply: MomentMap, shape: tuple[int, ...]) -> Array:
    return np.array([apply(unit.reshape(shape)).ravel() for unit in np.eye(int(np.prod(shape)))]).T


def _operator(apply: MomentMap, shape: tuple[int, ...]) -> Any:
    from scipy.sparse.linalg import LinearOperator

    size = int(np.prod(shape))
    return LinearOperator((size, size), lambda vector: apply(vector.reshape(shape)).ravel(), dtype=float)


def _growth(apply: MomentMap, moments: Array, steps: int) -> float:
    """The mean growth per step over the later half of a power iteration, or 0 if the moments vanish."""
    logs = []
    for _ in range(steps):
        moments = apply(moments)
        if not (size := np.linalg.norm(moments)):
            return 0.0
        moments = moments / size
        logs.append(np.log(size))
    return float(np.exp(np.mean(logs[steps // 2 :])))
