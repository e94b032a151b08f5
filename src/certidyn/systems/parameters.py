"""Named, bounded parameters, and calls of the functions that users write in terms of them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from certidyn.data.arrays import Array, as_floats
from certidyn.data.errors import InputError
from certidyn.data.functions import UserFunction
from certidyn.regression.layout import Layout, Term


@dataclass(frozen=True)
class Parameter:
    """A named number within bounds. Before a fit, `value` is the first guess. Equal bounds make it known."""

    name: str
    value: float
    low: float = -math.inf
    high: float = math.inf

    @property
    def is_free(self) -> bool:
        return self.low < self.high


Guesses: TypeAlias = Mapping[str, float | Sequence[float]] | Sequence[Parameter]


def as_parameters(given: Any, role: str) -> tuple[Parameter, ...]:
    """Parameters from a mapping of each name to a guess, or to (guess, low, high)."""
    if isinstance(given, tuple | list) and all(isinstance(one, Parameter) for one in given):
        return tuple(Parameter(one.name, float(one.value), float(one.low), float(one.high)) for one in given)
    if not isinstance(given, Mapping):
        raise InputError(f"Got {given!r} as {role}; give a dictionary such as {{'k': 1.0, 'c': (0.5, 0, 10)}}.")
    parameters = []
    for name, entry in given.items():
        numbers = as_floats(entry, f"{role}[{name!r}]").ravel().tolist()
        one = Parameter(str(name), *numbers) if len(numbers) in (1, 3) else None
        if one is None or not (math.isfinite(one.value) and one.low <= one.value <= one.high):
            raise InputError(
                f"{role}[{name!r}] is {entry!r}; it must be a finite guess, or (guess, low, high) with the guess "
                "between the bounds."
            )
        parameters.append(one)
    return tuple(parameters)


def free_values(parameters: Sequence[Parameter]) -> Array:
    return np.array([one.value for one in parameters if one.is_free])


def with_values(parameters: Sequence[Parameter], values: Array) -> tuple[Parameter, ...]:
    """The parameters, with new values for the free ones, kept within their bounds."""
    new = iter(values.ravel().tolist())
    return tuple(
        replace(one, value=min(max(next(new), one.low), one.high)) if one.is_free else one for one in parameters
    )


def parameter_layout(parameters: Sequence[Parameter]) -> Layout:
    """The free parameters as the terms of one row of coefficients."""
    terms = tuple(Term(one.name, "feature", "parameters") for one in parameters if one.is_free)
    if not terms:
        raise InputError("No parameter is free. Give at least one a guess, or bounds that differ.")
    return Layout(terms, ("parameters",), np.full((1, len(terms)), np.nan), 1, target_time="")


class Values(SimpleNamespace):
    """The parameters as a user's function gets them: `p.k`, `p["k"]`, `p[0]` and `k, c = p` all work."""

    @classmethod
    def of(cls, parameters: Sequence[Parameter], free: Array | None = None) -> "Values":
        """Each parameter's value; those that are free may come from `free`, with a column for each case."""
        new = iter(free_values(parameters) if free is None else free)
        return cls(**{one.name: next(new) if one.is_free else one.value for one in parameters})

    def __getitem__(self, key: str | int) -> Any:
        return vars(self)[key] if isinstance(key, str) else list(self)[key]

    def __len__(self) -> int:
        return len(vars(self))

    def __iter__(self) -> Iterator[Any]:
        return iter(vars(self).values())


def _case(values: Values, index: int) -> Values:
    return Values(**{name: value[index] if np.ndim(value) else value for name, value in vars(values).items()})


class Caller:
    """Calls f(x, u, p), written for one sample, on many: all at once where a trial shows that it gives the same.

    `shape` is that of one result. The cases run along the last axis of the states, inputs and results.
    """

    def __init__(self, function: UserFunction, shape: tuple[int, ...], x: Array, u: Array, p: Values) -> None:
        self.function, self.shape = function, shape
        try:
            with np.errstate(all="ignore"):
                size = np.array(function(x.copy(), u.copy(), p), dtype=float).size
        except Exception as error:
            raise InputError(
                f"{function.name}(x, u, p) failed on {len(x)} states, {len(u)} inputs and the parameters "
                f"{', '.join(vars(p))}: {type(error).__name__}: {error}"
            ) from error
        if size != math.prod(shape):
            needed = " by ".join(map(str, shape))
            raise InputError(f"{function.name}(x, u, p) returned {size} numbers; it must return {needed}.")
        rng, cases = np.random.default_rng(0), len(x) + len(u) + 3

        def varied(values: Any) -> Array:
            return np.asarray(values)[..., None] + np.multiply.outer(np.abs(values) + 1e-3, rng.uniform(0, 0.3, cases))

        states, inputs = (varied(values) * rng.uniform(0.9, 1.1, (len(values), cases)) for values in (x, u))
        self.takes_arrays = {}
        for per_case in (False, True):
            trial = Values(**{name: varied(value) for name, value in vars(p).items()}) if per_case else p
            try:
                with np.errstate(all="ignore"):
                    together, apart = self._together(states, inputs, trial), self._apart(states, inputs, trial)
                self.takes_arrays[per_case] = np.isfinite(apart).any() and np.allclose(together, apart, 1e-10, 0, True)
            except Exception:  # it was written for one sample, as it may be
                self.takes_arrays[per_case] = False

    def one(self, x: Array, u: Array, p: Values) -> Array:
        """The result for one sample; NaN where the function leaves its domain."""
        try:
            return np.array(self.function(x.copy(), u, p), dtype=float).reshape(self.shape)
        except (ArithmeticError, ValueError):
            return np.full(self.shape, np.nan)

    def many(self, x: Array, u: Array, p: Values, *, per_case: bool = False) -> Array:
        """The results for many samples. With `per_case`, the free parameters are arrays too."""
        return self._together(x, u, p) if self.takes_arrays[per_case] else self._apart(x, u, p)

    def _together(self, x: Array, u: Array, p: Values) -> Array:
        results = np.empty((*self.shape, x.shape[1]))
        _fill(results, self.function(x.copy(), u, p))
        return results

    def _apart(self, x: Array, u: Array, p: Values) -> Array:
        results = np.empty((*self.shape, x.shape[1]))
        is_shared = not any(map(np.ndim, p))
        for index in range(x.shape[1]):
            results[..., index] = self.one(x[:, index], u[:, index], p if is_shared else _case(p, index))
        return results


def _fill(results: Array, given: Any) -> None:
    """Copy nested lists whose entries may each be a number or an array of cases."""
    if results.ndim > 1 and isinstance(given, list | tuple):
        for row, entry in zip(results, given, strict=True):
            _fill(row, entry)
    else:
        results[...] = given
