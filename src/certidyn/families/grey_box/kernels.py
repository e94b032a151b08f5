"""Compiled loops around a user's function, which they take as a pointer so that they are compiled only once."""

import math
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from certidyn.data.arrays import Array

_POINTER = types.CPointer(types.float64)
SIGNATURE = types.void(_POINTER, _POINTER, _POINTER, _POINTER)  # x, u, p and the result
_FUNCTION = types.FunctionType(SIGNATURE)
_ROW, _TABLE = (types.Array(types.float64, dimensions, "C", readonly=True) for dimensions in (1, 2))


@intrinsic
def untyped(typing_context: Any, pointer: Any) -> Any:
    """A pointer as void *, so that it can be read as a record at no cost."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(pointer), generate


@numba.njit((_FUNCTION, _TABLE, _TABLE, _ROW, types.float64[:, ::1]), cache=True)
def apply_to_rows(function, states: Array, inputs: Array, values: Array, results: Array) -> None:  # type: ignore[no-untyped-def]
    x, u, p, result = np.empty(states.shape[1]), np.empty(inputs.shape[1]), values.copy(), np.empty(results.shape[1])
    for t in range(len(states)):
        for i in range(len(x)):
            x[i] = states[t, i]
        for j in range(len(u)):
            u[j] = inputs[t, j]
        function(x.ctypes, u.ctypes, p.ctypes, result.ctypes)
        for i in range(len(result)):
            results[t, i] = result[i]


_STEPS = types.Tuple((types.float64, types.intp, types.boolean))


@numba.njit(
    (_FUNCTION, _FUNCTION, types.boolean, _TABLE, _TABLE, _TABLE, _ROW, _STEPS, types.float64[:, ::1]),
    cache=True,
    error_model="numpy",
)
def integrate(  # type: ignore[no-untyped-def]
    rate, output, has_output: bool, gain: Array, measured: Array, inputs: Array, values: Array, steps, states: Array
) -> None:
    """Fill in `states` after the first by the classical Runge-Kutta rule, until one is not finite.

    `steps` holds the length of a row, the number of steps in it, and whether the inputs are joined by lines. Each
    row that `measured` has first moves the state by `gain` times the errors of its readings. The functions get
    copies of their arguments, since they may write to them.
    """
    dt, count, joins = steps
    expected = np.empty((1, measured.shape[1]))
    size, h, p = states.shape[1], dt / count, values.copy()
    state, total, slope = states[0].copy(), np.empty(size), np.zeros(size)
    x, u = np.empty(size), np.empty(inputs.shape[1])
    to_x, to_u, to_p, to_slope = x.ctypes, u.ctypes, p.ctypes, slope.ctypes
    for t in range(len(inputs)):
        if t < len(measured):
            if has_output:
                apply_to_rows(output, states[t : t + 1], inputs[t : t + 1], values, expected)
            for j in range(measured.shape[1]):
                error = measured[t, j] - (expected[0, j] if has_output else states[t, j])
                for i in range(0 if math.isnan(measured[t, j]) else size):
                    state[i] += gain[i, j] * error
        following = min(t + 1, len(inputs) - 1) if joins else t
        for step in range(count):
            for stage in range(4):
                part = 0.0 if stage == 0 else 1.0 if stage == 3 else 0.5
                for i in range(size):
                    x[i] = state[i] + part * h * slope[i] if stage else state[i]
                for j in range(len(u)):
                    u[j] = inputs[t, j]
                    if joins:
                        u[j] += (inputs[following, j] - inputs[t, j]) * ((step + part) / count)
                rate(to_x, to_u, to_p, to_slope)
                for i in range(size):
                    total[i] = slope[i] if stage == 0 else total[i] + (1 if stage == 3 else 2) * slope[i]
            for i in range(size):
                state[i] += h / 6 * total[i]
        for i in range(size):
            if not math.isfinite(state[i]):
                return
        for i in range(size):
            states[t + 1, i] = state[i]
