"""Functions that act on a state entry by entry."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_floats, as_vector, assign
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.functions import UserFunction

BUILT_IN = ("leaky_relu", "softplus", "tanh")
USUAL_LEAKAGE = 0.5


@dataclass(frozen=True, init=False, repr=False)
class Activation:
    """An activation: your `function` of an array, with its `derivative` if you have it, or a built-in one by `name`.

    `slopes` declares the least and greatest slope over all arguments. A least slope above zero allows a proof.
    """

    function: UserFunction | None
    derivative: UserFunction | None
    slopes: tuple[float, float] | None
    name: str

    def __init__(
        self,
        function: Callable[[Array], ArrayLike] | None = None,
        derivative: Callable[[Array], ArrayLike] | None = None,
        *,
        slopes: tuple[float, float] | None = None,
        name: str = "",
    ) -> None:
        own = None if function is None and name in BUILT_IN else UserFunction.of(function, "activation")
        assign(
            self,
            function=own,
            derivative=None if derivative is None else UserFunction.of(derivative, "derivative"),
            slopes=None if slopes is None else tuple(as_vector(slopes, "slopes", 2).tolist()),
            name=name if own is None else own.name,
        )
        if own is not None:
            self._check()

    def __repr__(self) -> str:
        if not self.is_leaky:
            return self.name
        return f"leaky_relu({self.leakage:g})" if self.leakage else "relu"

    @property
    def is_leaky(self) -> bool:
        return self.function is None and self.name == "leaky_relu"

    @property
    def is_smooth(self) -> bool:
        """Whether it is known to have no kink."""
        return self.function is None and not self.is_leaky

    @property
    def leakage(self) -> float:
        """The least slope, or 0 where that is not known."""
        return self.slopes[0] if self.slopes else 0.0

    def __call__(self, values: Array) -> Array:
        if self.function is not None:
            return np.asarray(self.function(np.array(values)), dtype=float)
        if self.name == "softplus":
            return np.asarray(np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values))))
        return np.asarray(np.maximum(values, self.leakage * values) if self.is_leaky else np.tanh(values))

    def traced(self, values: Any) -> Any:
        """The same for a vector of CasADi's symbols."""
        from certidyn.systems import tracing

        if self.function is not None:
            return tracing.call(self.function, tracing.entries(values))
        if self.name == "softplus":  # fmax has the slope 1/2 at a tie, which is the right one here
            return values.fmax(0) + (-values.fabs()).exp().log1p()
        return values.fmax(self.leakage * values) if self.is_leaky else values.tanh()

    def slope(self, values: Array) -> Array:
        """The derivative, as a new array. At the kink of a ReLU it is 1, so that a descent can leave zero."""
        if self.derivative is not None:
            return np.zeros(values.shape) + self.derivative(values.copy())
        if self.function is not None:
            step = 1e-6 * np.maximum(np.abs(values), 1)
            return (self(values + step) - self(values - step)) / (2 * step)
        if self.is_leaky:
            slopes = (values >= 0).astype(float)
            return np.maximum(slopes, self.leakage, out=slopes)
        return np.asarray(scipy.special.expit(values) if self.name == "softplus" else 1 - np.tanh(values) ** 2)

    def _check(self) -> None:
        """Try a user's activation on a grid, against its derivative and its declared slopes."""
        grid = np.sinh(np.linspace(-5, 5, 400)).reshape(2, -1)
        try:
            with np.errstate(all="ignore"):
                values, slopes = as_floats(self(grid), "The activation's result"), self.slope(grid)
                numeric = (self(grid + 1e-6) - self(grid - 1e-6)) / 2e-6
        except Exception as error:
            raise InputError(
                f"The activation {self.name} failed on an array ({error}). Write it with NumPy functions."
            ) from error
        if values.shape != grid.shape or not np.isfinite(values).all():
            raise InputError(f"The activation {self.name} must return one finite number for each entry of an array.")
        if np.mean(np.isclose(slopes, numeric, rtol=1e-3, atol=1e-5)) < 0.98:
            raise InputError(f"The derivative given for {self.name} does not match it. Correct it, or leave it out.")
        low, high = self.slopes or (-math.inf, math.inf)
        if numeric.min() < low - 1e-6 * abs(low) - 1e-7 or numeric.max() > high + 1e-6 * abs(high) + 1e-7:
            raise InputError(
                f"{self.name} has slopes from {numeric.min():.3g} to {numeric.max():.3g}, outside the declared "
                f"{low:g} to {high:g}. Correct slopes, or leave it out."
            )


def leaky_relu(leakage: float = USUAL_LEAKAGE) -> Activation:
    """max(x, leakage x), for a leakage from 0 (ReLU) to 1 (linear)."""
    if not isinstance(leakage, numbers.Real) or not 0 <= leakage <= 1:
        raise InputError(f"leakage must lie between 0 and 1; got {leakage!r}.")
    return Activation(name="leaky_relu", slopes=(leakage, 1))


def as_activation(value: Any) -> Activation:
    """An activation, from one, from a name or from a function."""
    if isinstance(value, Activation):
        return value
    if value is leaky_relu:
        return leaky_relu()
    if not isinstance(value, str):
        return Activation(value)
    named = {"relu": leaky_relu(0), "leaky_relu": leaky_relu()}
    named |= {name: Activation(name=name, slopes=(0, 1)) for name in ("softplus", "tanh")}
    if (name := value.lower().replace("-", "_")) not in named:
        raise unknown_name("activation", value, named)
    return named[name]
