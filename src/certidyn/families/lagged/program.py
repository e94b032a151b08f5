"""Products of lagged channels, as the arrays that the compiled loops take."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError

# "sqrt" and "drag" keep the sign: they are sign(v) sqrt|v| and v |v|. The kernels know each by its position.
FUNCTIONS = ("abs", "sign", "sqrt", "drag", "tanh", "sin", "cos")
TRACED: dict[str, Callable[[Any], Any]] = {
    "abs": lambda v: v.fabs(),
    "sign": lambda v: v.sign(),
    "sqrt": lambda v: v.sign() * v.fabs().sqrt(),
    "drag": lambda v: v * v.fabs(),
    "tanh": lambda v: v.tanh(),
    "sin": lambda v: v.sin(),
    "cos": lambda v: v.cos(),
}


class Reading(NamedTuple):
    """The factor function(rate * (window[source] - centre))."""

    source: int
    centre: float = 0.0
    function: str = ""
    rate: float = 1.0


class Program(NamedTuple):
    """The terms of a window, which holds past measurements, newest first, then past inputs, then the present input.

    The factors are the readings, field by field, and then a Gaussian bump in window[arguments] at each row of
    `bumps`. Each row of `members` lists the factors of one term, filled up with -1.
    """

    sources: Array
    centres: Array
    functions: Array
    rates: Array
    arguments: Array
    bumps: Array
    widths: Array
    members: Array

    @classmethod
    def of(
        cls,
        readings: list[Reading],
        members: Array,
        width: int,
        *,
        arguments: ArrayLike = (),
        bumps: Array | None = None,
        widths: ArrayLike = (),
    ) -> "Program":
        """For windows of a `width`. The loops check no index and the terms may come from a file, so this does."""
        total = len(readings) + (0 if bumps is None else len(bumps))
        used = sorted(set(members.ravel().tolist()) & set(range(len(readings))))
        places = np.full(total + 1, -1)  # of each factor, once the readings that no term has are left out
        places[[*used, *range(len(readings), total)]] = range(len(used) + total - len(readings))
        readings = [readings[index] for index in used]
        program = cls(
            sources=np.array([one.source for one in readings], np.int64),
            centres=np.array([one.centre for one in readings], float),
            functions=np.array([FUNCTIONS.index(one.function) if one.function else -1 for one in readings], np.int64),
            rates=np.array([one.rate for one in readings], float),
            arguments=np.array(arguments, np.int64),
            bumps=np.empty((0, 0)) if bumps is None else np.array(bumps, float, order="C"),
            widths=np.array(widths, float),
            members=np.array(places[members], np.int64, order="C"),
        )
        read = np.append(program.sources, program.arguments)
        if (read < 0).any() or (read >= width).any():
            raise InputError("The terms name a channel or a lag that does not exist.")
        return program

    def traced(self, window: Array) -> list[Any]:
        """The terms of one window of CasADi's symbols."""
        factors = []
        for source, centre, function, rate in zip(self.sources, self.centres, self.functions, self.rates, strict=True):
            value = window[source] - centre
            factors.append(value if function < 0 else TRACED[FUNCTIONS[function]](value * rate))
        for bump in self.bumps:
            apart = (window[self.arguments] - bump) / self.widths
            factors.append((-np.dot(apart, apart) / 2).exp())
        return [math.prod(factors[member] for member in members if member >= 0) for members in self.members]


def windows(measured: Array, inputs: Array, history: int, input_lags: range | list[int] | None = None) -> Array:
    """The last `history` measurements, newest first, and the inputs at their lags, by default the same.

    There is a row for each time from `history` on, and one for the time after the last measurement.
    """
    count, lags = max(len(measured) - history + 1, 0), range(1, history + 1)
    parts = [measured[history - lag :][:count] for lag in lags]
    return np.hstack(parts + [inputs[history - lag :][:count] for lag in (lags if input_lags is None else input_lags)])
