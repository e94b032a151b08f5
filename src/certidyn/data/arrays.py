"""Turn what users pass into read-only float64 arrays and checked numbers."""

import math
import numbers
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from certidyn.data.errors import InputError

Array: TypeAlias = NDArray[Any]
Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None


class Frozen:
    """Base of frozen dataclasses that own their arrays: it makes those read-only."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)


def assign(instance: object, **values: object) -> None:
    """Set the fields of a frozen dataclass while it is being built."""
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            value.setflags(write=False)
        object.__setattr__(instance, name, value)


def has_missing(signal: Array) -> Array:
    """Whether each row holds a NaN."""
    return np.asarray(np.isnan(signal).any(axis=1))


def column_range(signal: Array) -> tuple[Array, Array]:
    """The least and greatest value of each column that is not NaN. NumPy is slow on short rows, so those are joined."""
    width, fold = signal.shape[1], 256 if signal.flags.c_contiguous and signal.size and len(signal) > 4096 else 1
    whole = len(signal) // fold * fold
    joined = signal[:whole].reshape(whole // fold, fold * width)
    low, high = (
        extreme.reduce(np.concatenate([extreme.reduce(joined).reshape(fold, width), signal[whole:]]))
        for extreme in (np.fmin, np.fmax)
    )
    return low, high


def as_floats(value: ArrayLike, name: str) -> Array:
    """A float64 copy in C order. Masked entries become NaN."""
    try:
        if np.iscomplexobj(value):
            raise TypeError("the values are complex")
        if isinstance(value, np.ma.MaskedArray):
            value = np.ma.filled(value.astype(np.float64), np.nan)
        return np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers, but {error}.") from None


def as_signal(value: ArrayLike, name: str) -> Array:
    """A (time, channels) array. A 1-D array is one channel."""
    signal = as_floats(value, name)
    if signal.ndim not in (1, 2):
        raise InputError(f"{name} has shape {signal.shape}; it must be (time,) or (time, channels).")
    return signal[:, None] if signal.ndim == 1 else signal


def as_matrix(
    value: ArrayLike, name: str, rows: int | None = None, columns: int | None = None, *, nan: bool = False
) -> Array:
    """A finite matrix of the given size. A vector is a column, unless only a row fits."""
    matrix = as_floats(value, name)
    given = matrix.shape
    if matrix.ndim < 2:
        is_row = rows == 1 or (rows is None and columns == matrix.size)
        matrix = matrix.reshape((1, -1) if is_row else (-1, 1))
    if matrix.ndim != 2 or rows not in (None, matrix.shape[0]) or columns not in (None, matrix.shape[1]):
        needed = ", ".join("any" if size is None else str(size) for size in (rows, columns))
        raise InputError(f"{name} has shape {given}; it must be a matrix of shape ({needed}).")
    if not (~np.isinf(matrix) if nan else np.isfinite(matrix)).all():
        raise InputError(f"{name} holds NaN or infinite entries; it must be finite.")
    return matrix


def as_vector(value: ArrayLike, name: str, size: int) -> Array:
    """A finite vector of the given size. A scalar is repeated."""
    vector = as_floats(value, name).ravel()
    if vector.size not in (1, size) or not np.isfinite(vector).all():
        raise InputError(f"{name} must be one finite number or {size} of them; got {vector.tolist()}.")
    return vector if vector.size == size else vector.repeat(size)


def as_covariance(value: ArrayLike, name: str, size: int) -> Array:
    """A covariance matrix, from a matrix, a variance per channel or one variance for all."""
    given = as_floats(value, name)
    matrix = np.diag(as_vector(given, name, size)) if given.ndim < 2 else as_matrix(given, name, size, size)
    scale = np.sqrt(np.abs(matrix.diagonal()))
    scale[scale == 0] = 1
    unit = matrix / scale / scale[:, None]
    if (unit - unit.T).max() > 1e-8 or np.linalg.eigvalsh(unit)[0] < -1e-8:
        raise InputError(f"{name} must be a variance of 0 or more, or a symmetric positive semidefinite matrix.")
    return (matrix + matrix.T) / 2


def as_count(value: Any, name: str, minimum: int = 0) -> int:
    """A whole number of at least `minimum`."""
    if not isinstance(value, numbers.Real) or not float(value).is_integer() or float(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}; got {value!r}.")
    return int(float(value))


def as_flag(value: Any, name: str) -> bool:
    """True or False, also as 1 or 0. Text such as "False" would count as true, so it is refused."""
    if not isinstance(value, numbers.Integral | np.bool_) or value not in (0, 1):
        raise InputError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def as_positive(value: Any, name: str) -> float:
    """A finite number above zero."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a finite number above 0; got {value!r}.")
    return float(value)


def as_confidence(value: Any) -> float:
    """A probability strictly between 0 and 1."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise InputError(f"confidence must lie strictly between 0 and 1, such as 0.95; got {value!r}.")
    return float(value)
