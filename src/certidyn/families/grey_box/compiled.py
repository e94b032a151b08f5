"""Compile a user's f(x, u, p) with Numba, where that gives what Python gives."""

import collections
import dis
import functools
import itertools
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.systems.parameters import Caller, Values

TRIED_POINTS = 3
# Only whole numbers are put into this text.
WRAPPER = """
def wrapper(x, u, p, result):
    try:
        value = function(carray(x, {states}), carray(u, {inputs}), {values})
        {stored}
    except Exception:
        {failed}
"""


def compiled(caller: Caller, x: Array, u: Array, p: Values) -> Any:
    """The function as the kernels take it, or None if Numba cannot compile it or it differs near these arguments."""
    from certidyn.families.grey_box.kernels import apply_to_rows
    from certidyn.systems.kernels import frozen

    function = getattr(caller.function.function, "py_func", caller.function.function)
    if not isinstance(function, types.FunctionType):
        return None
    size, rng = caller.shape[0], np.random.default_rng(0)
    states, inputs = (
        point + (np.abs(point) + 1e-3) * rng.uniform(0, 0.3, (TRIED_POINTS, len(point))) for point in (x, u)
    )
    with np.errstate(all="ignore"):
        expected = np.array([caller.one(state, held, p) for state, held in zip(states, inputs, strict=True)])
        is_number = np.ndim(function(x.copy(), u.copy(), p)) == 0
    # Numba takes whatever else the function reads as constant. Where that has changed, it is compiled again.
    for version in (_surroundings(function), expected.tobytes()):
        pointer = _pointer(function, tuple(vars(p)), len(x), len(u), 0 if is_number else size, version)
        if pointer is None:
            break
        found = np.empty(expected.shape)
        apply_to_rows(pointer, frozen(states), frozen(inputs), frozen(np.array(list(p))), found)
        is_finite = np.isfinite(expected)
        if np.array_equal(np.isfinite(found), is_finite) and np.allclose(
            found[is_finite], expected[is_finite], 1e-9, 0
        ):
            return pointer
    return None


def _surroundings(function: types.FunctionType) -> tuple[Any, ...]:
    """What a function reads from its module and from the functions around it."""
    read = [function.__globals__.get(name) for name in function.__code__.co_names]
    read += [cell.cell_contents for cell in function.__closure__ or ()]
    return tuple(
        one.tobytes() if isinstance(one, np.ndarray) else repr(one) if isinstance(one, int | float | tuple) else id(one)
        for one in read
    )


@functools.lru_cache(maxsize=32)
def _pointer(
    function: types.FunctionType, names: tuple[str, ...], states: int, inputs: int, size: int, version: Any
) -> Any:
    """A `size` of 0 stands for a plain number. p is a record, for p.k and p["k"], or else a tuple, for k, c = p."""
    import numba

    from certidyn.families.grey_box.kernels import SIGNATURE, untyped

    places = range(max(size, 1))
    shared = {
        "states": states,
        "inputs": inputs,
        "stored": "; ".join(f"result[{index}] = value" + (f"[{index}]" if size else "") for index in places),
        "failed": "; ".join(f"result[{index}] = nan" for index in places),
    }
    listed = ", ".join(f"p[{index}]" for index in range(len(names)))
    for values in ("carray(untyped(p), 1, record)[0]", f"named({listed})"):
        try:
            with warnings.catch_warnings(action="ignore"):
                scope: dict[str, Any] = {
                    "function": numba.njit(  # type: ignore[call-overload]
                        _returning_tuples(function),
                        error_model="numpy",
                        boundscheck=True,
                        no_cpython_wrapper=True,
                        no_cfunc_wrapper=True,
                    ),
                    "carray": numba.carray,
                    "untyped": untyped,
                    "nan": np.nan,
                    "record": np.dtype([(name, float) for name in names], align=True),
                    "named": collections.namedtuple("named", names, rename=True),
                }
                exec(WRAPPER.format(values=values, **shared), scope)
                return numba.cfunc(SIGNATURE, error_model="numpy")(scope["wrapper"])
        except Exception:  # Numba raises many kinds for code that it does not support
            continue
    return None


def _returning_tuples(function: types.FunctionType) -> Callable[..., Any]:
    """The function with `return (a, b)` for each `return [a, b]`. Making the list would take most of its time."""
    code, steps = bytearray(function.__code__.co_code), list(dis.get_instructions(function))
    returned = [step for step, then in itertools.pairwise(steps) if then.opname == "RETURN_VALUE"]
    if len(returned) == 1 and returned[0].opname == "BUILD_LIST":
        code[returned[0].offset] = dis.opmap["BUILD_TUPLE"]
    changed = function.__code__.replace(co_code=bytes(code))
    return types.FunctionType(changed, function.__globals__, None, function.__defaults__, function.__closure__)
