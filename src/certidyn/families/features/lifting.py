"""Features of a log's recent samples, in numeric form."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.data.errors import InputError
from certidyn.data.functions import UserFunction
from certidyn.families.lagged.program import Program, Reading, windows
from certidyn.families.lagged.system import evaluate_terms


@dataclass(frozen=True, eq=False)
class Lifting(Frozen):
    """Terms that are products of factors.

    The variables are the measurements from now back to `delays` samples ago, the `delays` earlier inputs and last the
    present input. The factors are, in order: 1; the variables; the variables less `about`; the sine and cosine of each
    of the variables `arguments`, for each row of `frequencies`; a Gaussian bump of `widths` at each of the `centres`;
    and the columns that the `functions` return. Each row of `products` lists the factors of one term.
    """

    delays: int
    about: Array
    arguments: Array
    frequencies: Array
    centres: Array
    widths: Array
    functions: tuple[UserFunction, ...]
    products: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        fits = self.frequencies.shape[1:] == self.centres.shape[1:] == self.widths.shape == self.arguments.shape
        if not fits or self.products.ndim != 2 or self.products.min() < 0 or self.about.ndim != 1:
            raise InputError("The arrays of the features do not fit together.")

    @cached_property
    def program(self) -> Program:
        """Its windows are the variables, and then the columns that the functions return."""
        count = len(self.about)
        readings = [Reading(index) for index in range(count)]
        readings += [Reading(index, level) for index, level in enumerate(self.about)]
        for rates in self.frequencies:
            for index, rate in zip(self.arguments, rates, strict=True):
                readings += [Reading(index, 0.0, "sin", rate), Reading(index, 0.0, "cos", rate)]
        first_bump, bumps = len(readings), len(self.centres)
        readings += [Reading(count + column) for column in range(self._written)]
        places = np.r_[-1:first_bump, len(readings) : len(readings) + bumps, first_bump : len(readings)]
        return Program.of(
            readings,
            places[self.products],
            count + self._written,
            arguments=self.arguments,
            bumps=self.centres,
            widths=self.widths,
        )

    @cached_property
    def _written(self) -> int:
        """How many columns the functions return."""
        others = 2 * len(self.about) + 2 * self.frequencies.size + len(self.centres)
        return max(int(self.products.max()) - others, 0) if self.functions else 0

    def evaluate(self, variables: Array) -> Array:
        """The terms, for each row of variables."""
        columns = [written_features(function, variables[:, self.arguments]) for function in self.functions]
        if (written := sum(part.shape[1] for part in columns)) != self._written:
            raise InputError(
                f"The functions return {written} features in all, which is not what the model was made for."
            )
        return evaluate_terms(self.program, np.hstack([variables, *columns]) if columns else variables)


def recent_samples(measured: Array, inputs: Array, delays: int) -> Array:
    """The variables of a `Lifting`, for each sample that has `delays` before it."""
    return windows(measured, inputs, delays + 1, [*range(2, delays + 2), 1])


def written_features(function: UserFunction, arguments: Array) -> Array:
    """What a user's function gives for some rows, as (rows, features). It is never shown a missing value."""
    present = np.isfinite(arguments).all(axis=1)
    shown = arguments[present] if present.any() else np.ones((1, arguments.shape[1]))
    with np.errstate(all="ignore"):
        values = np.asarray(function(shown))
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or len(values) != len(shown) or not values.size:
        raise InputError(
            f"The function {function.name!r} returned {values.dtype} of shape {values.shape} for an array of shape "
            f"{shown.shape}. It must return one real number, or one row of them, for each row."
        )
    features = np.full((len(arguments), values.size // len(shown)), np.nan)
    features[present] = values.reshape(len(shown), -1)[: present.sum()]
    return features
