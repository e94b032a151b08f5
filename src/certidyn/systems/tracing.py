"""Call a function that was written for numbers on CasADi's symbols. Import this module only where CasADi is needed."""

import builtins
import functools
import math
import types
from collections.abc import Callable
from typing import Any

import casadi
import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.functions import UserFunction

SAME_NAMES = "sqrt exp expm1 log log1p log10 sin cos tan sinh cosh tanh fabs sign floor ceil erf"
INVERSES = "asin acos atan asinh acosh atanh"
ADVICE = (
    "Keep to arithmetic, min, max and the elementwise functions of math and NumPy. Write a branch with np.where, and "
    "call no float() on a state or an input."
)


def entries(symbols: Any) -> Array:
    """Numbers, symbols and vectors of either, however nested, as a flat array of objects."""
    if isinstance(symbols, casadi.SX | casadi.DM):
        return np.fromiter(casadi.vertsplit(casadi.vec(symbols)) if symbols.numel() else (), object)
    if isinstance(symbols, list | tuple | np.ndarray):
        parts = symbols.ravel() if isinstance(symbols, np.ndarray) else symbols
        return np.concatenate([np.empty(0, object), *map(entries, parts)])
    return np.array([symbols], object)


def column(symbols: Any) -> Any:
    """The same as one vector of CasADi's."""
    return casadi.vertcat(casadi.SX(0, 1), *entries(symbols))


def times(matrix: Array, symbols: Any) -> Any:
    """A matrix times a vector, without the terms that are zero."""
    return (
        casadi.mtimes(casadi.sparsify(casadi.DM(matrix)), column(symbols)) if matrix.size else casadi.SX(len(matrix), 1)
    )


def clipped(symbols: Any, low: Any, high: Any) -> Any:
    return casadi.fmin(casadi.fmax(symbols, low), high)


def call(function: UserFunction, *arguments: Any) -> Any:
    """What a user's function gives for arrays of symbols, as a vector."""
    try:
        return column(_on_symbols(function.function)(*arguments))
    except Exception as error:  # a user's code may raise anything
        cause = str(error).strip().splitlines()[-1:] or [""]
        raise InputError(
            f"CasADi cannot trace {function.name} ({type(error).__name__}: {cause[0][:200]}). {ADVICE}"
        ) from error


def _elementwise(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    """A function of CasADi's for arrays of objects. It gives plain numbers for plain numbers."""

    def of_scalars(*values: Any) -> Any:
        found = function(*values)
        return float(found) if isinstance(found, casadi.DM) else found

    def applied(*values: Any) -> Any:
        arrays = np.broadcast_arrays(*map(_array, values))
        found = np.fromiter(map(of_scalars, *(array.flat for array in arrays[:count])), object)
        return found.reshape(arrays[0].shape)[()]

    return applied


def _array(values: Any, dtype: Any = None) -> Array:
    if isinstance(values, np.ndarray):
        return values.astype(object)
    if isinstance(values, list | tuple):
        return np.stack([_array(one) for one in values]) if values else np.empty(0, object)
    flat = entries(values)
    return flat.reshape(()) if len(flat) == 1 else flat


def _extreme(pairwise: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*values: Any) -> Any:
        flat = entries(values)
        return functools.reduce(pairwise, flat) if any(isinstance(one, casadi.SX) for one in flat) else plain(*values)

    return extreme


@functools.cache
def _stand_ins() -> dict[int, Any]:
    """What takes the place of the modules and functions that need numbers, by their `id`."""
    named = {name: _elementwise(getattr(casadi, name), 1) for name in f"{SAME_NAMES} {INVERSES}".split()}
    named |= {name: _elementwise(getattr(casadi, name), 2) for name in ("fmin", "fmax", "atan2", "hypot", "copysign")}
    named |= {"pow": _elementwise(casadi.power, 2), "abs": named["fabs"], "array": _array, "asarray": _array}
    named |= {"minimum": named["fmin"], "maximum": named["fmax"]}
    named |= {"clip": _elementwise(clipped, 3), "where": _elementwise(casadi.if_else, 3)}
    named |= {name: lambda shape: np.zeros(shape, object) for name in ("zeros", "empty")}
    found: dict[int, Any] = {
        id(getattr(module, name)): stand_in
        for module in (np, math)
        for name, stand_in in named.items()
        if hasattr(module, name)
    }
    found |= {id(module): _Module(module) for module in (np, math)}
    return found | {id(min): _extreme(casadi.fmin, min), id(max): _extreme(casadi.fmax, max), id(abs): named["fabs"]}


class _Module:
    def __init__(self, module: types.ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        own = getattr(self._module, name)
        return _stand_ins().get(id(own), own)


def _on_symbols(value: Any) -> Any:
    """The stand-in for a value, or a copy of a function in which all that it names has its stand-in."""
    if id(value) in _stand_ins():
        return _stand_ins()[id(value)]
    function = getattr(value, "py_func", value)  # as under numba.njit
    if not isinstance(function, types.FunctionType):
        return value

    def traced(*arguments: Any, **options: Any) -> Any:
        scope = {
            name: _on_symbols(one) for name, one in (vars(builtins) | function.__globals__).items() if name[0] != "_"
        }
        scope = function.__globals__ | scope
        cells = tuple(types.CellType(_on_symbols(cell.cell_contents)) for cell in function.__closure__ or ())
        copy = types.FunctionType(function.__code__, scope, None, function.__defaults__, cells)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy(*arguments, **options)

    return traced
