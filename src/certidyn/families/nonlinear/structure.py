"""The structure for a nonlinear equation of measured states (Sattar's thesis, chapter 2)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_positive, assign
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.functions import UserFunction
from certidyn.data.trajectory import Channels
from certidyn.families.activations import Activation, as_activation
from certidyn.families.linear.structure import Linear
from certidyn.families.nonlinear_system import FunctionSystem, NonlinearSystem, as_form
from certidyn.regression.layout import Layout
from certidyn.systems.parameters import Guesses, Parameter, as_parameters, parameter_layout, with_values
from certidyn.systems.structure import Structure, require_states
from certidyn.systems.system import System

METHODS = ("auto", "gradient")


@dataclass(frozen=True, eq=False, init=False)
class Nonlinear(Structure):
    """x[t+1] = phi(A x[t] + B u[t] + offset) + w[t], or any x[t+1] = function(x[t], u[t], p) + w[t].

    `activation` is phi: `leaky_relu(0.5)`, "relu", "softplus", "tanh", a function or an `Activation`. With
    `form="outside"`, B u[t] is added after phi. Entries given in `A` or `B` are known, and NaN marks the others.

    Or give a `function` of one sample, and `parameters` that map each name to a guess or to (guess, low, high). It
    reads them as `p.name`. An optional `jacobian(x, u, p)` returns its (states, parameters) derivative.

    The loss is the squared one-step error after the first `burn_in` rows of each run (2.2.3). `method="auto"` needs
    no learning rate and stops within `iterations`. `method="gradient"` takes exactly that many steps of gradient
    descent (2.2.4) on half the mean loss, from zero or the guesses, with `learning_rate` or a safe one.
    """

    needs_states = True

    activation: Activation | None
    A: Array | None
    B: Array | None
    form: str
    offset: bool
    function: UserFunction | None
    parameters: tuple[Parameter, ...]
    jacobian: UserFunction | None
    method: str
    learning_rate: float | None
    iterations: int
    burn_in: int

    def __init__(
        self,
        activation: Any = None,
        *,
        A: ArrayLike | None = None,
        B: ArrayLike | None = None,
        form: str = "inside",
        offset: bool = True,
        function: Callable[..., ArrayLike] | None = None,
        parameters: Guesses = (),
        jacobian: Callable[..., ArrayLike] | None = None,
        method: str = "auto",
        learning_rate: float | None = None,
        iterations: int = 500,
        burn_in: int = 0,
    ) -> None:
        if (activation is None) == (function is None):
            raise InputError("Nonlinear needs an activation, such as 'tanh', or a function with parameters; not both.")
        if function is None and (parameters or jacobian):
            raise InputError("parameters and jacobian go with function=f(x, u, p), not with an activation.")
        if function is not None and (A is not None or B is not None or form != "inside"):
            raise InputError("A, B and form go with an activation. Write them into your function, or leave them out.")
        if method not in METHODS:
            raise unknown_name("method", str(method), METHODS)
        if learning_rate is not None and method != "gradient":
            raise InputError('A learning rate applies to the method "gradient" only. Set that, or leave the rate out.')
        linear = Linear(A, B, offset=offset)
        assign(
            self,
            activation=None if activation is None else as_activation(activation),
            A=linear.A,
            B=linear.B,
            form=as_form(form),
            offset=linear.offset,
            function=None if function is None else UserFunction.of(function, "function"),
            parameters=as_parameters(parameters, "parameters"),
            jacobian=None if jacobian is None else UserFunction.of(jacobian, "jacobian"),
            method=method,
            learning_rate=None if learning_rate is None else as_positive(learning_rate, "learning_rate"),
            iterations=as_count(iterations, "iterations", 1),
            burn_in=as_count(burn_in, "burn_in"),
        )

    @property
    def linear(self) -> Linear:
        """The structure with the same terms and no activation."""
        return Linear(self.A, self.B, offset=self.offset)

    @property
    def kept(self) -> tuple[str, ...]:
        return () if self.function is None else ("typical",)

    def describe(self) -> str:
        if self.function is not None:
            return f"state equation x' = {self.function.name}(x, u, p)"
        level = " + offset" * self.offset
        argument = f"(A x + B u{level})" if self.form == "inside" else f"(A x{level}) + B u"
        return f"state equation x' = phi{argument} with phi = {self.activation!r}"

    def layout(self, channels: Channels) -> Layout:
        require_states(channels, "Nonlinear", "NARX or GreyBox")
        return self.linear.layout(channels) if self.function is None else parameter_layout(self.parameters)

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> System:
        if self.function is not None:
            values, typical = with_values(self.parameters, coefficients), np.ones(len(channels.measured))
            return FunctionSystem(self.function, values, typical, len(channels.inputs), noise_cov, channels.dt)
        linear = self.linear.system(layout, coefficients, noise_cov, channels)
        settings: dict[str, Any] = {"offset": linear.offset, "noise_cov": noise_cov, "dt": channels.dt}
        return NonlinearSystem(linear.A, linear.B, activation=self.activation, form=self.form, **settings)
