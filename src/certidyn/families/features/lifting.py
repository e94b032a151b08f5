"""Features of a log's recent samples, in the numeric form that compiled loops take."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.data.errors import InputError
from certidyn.data.functions import UserFunction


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
        # The compiled loops check no index, and these arrays may come from a file.
        fits = self.frequencies.shape[1:] == self.centres.shape[1:] == self.widths.shape == self.arguments.shape
        if not fits or self.products.ndim != 2 or self.products.min() < 0 or self.about.ndim != 1:
            raise InputError("The arrays of the features do not fit together.")
        if self.arguments.min(initial=0) < 0 or self.arguments.max(initial=0) >= len(self.about):
            raise InputError("The features name a variable that does not exist.")

    @cached_property
    def recipe(self) -> tuple[Array, Array, Array, Array, Array, Array]:
        about, frequencies, centres, widths = (
            np.array(array, np.float64, order="C")
            for array in (self.about, self.frequencies, self.centres, self.widths)
        )
        arguments, products = (np.array(array, np.int64, order="C") for array in (self.arguments, self.products))
        return about, arguments, frequencies, centres, widths, products

    def factor_count(self, written: int) -> int:
        """The number of factors, where the functions return so many columns."""
        count = 1 + 2 * len(self.about) + 2 * self.frequencies.size + len(self.centres) + written
        if self.products.max() != count - 1 if written else self.products.max() >= count:
            raise InputError(
                f"The functions return {written} features in all, which is not what the model was made for."
            )
        return count

    def evaluate(self, variables: Array) -> Array:
        """The terms, for each row of variables."""
        from certidyn.families.features.kernels import lift_rows
        from certidyn.systems.kernels import frozen

        columns = [written_features(function, variables[:, self.arguments]) for function in self.functions]
        written = np.hstack([variables[:, :0], *columns])
        return np.asarray(
            lift_rows(self.recipe, self.factor_count(written.shape[1]), frozen(variables), frozen(written))
        )


def recent_samples(measured: Array, inputs: Array, delays: int) -> Array:
    """The variables of a `Lifting`, for each sample that has `delays` before it."""
    count = max(len(measured) - delays, 0)
    parts = [measured[delays - lag :][:count] for lag in range(delays + 1)]
    return np.hstack(parts + [inputs[delays - lag :][:count] for lag in (*range(1, delays + 1), 0)])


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
