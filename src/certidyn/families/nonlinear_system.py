"""Nonlinear state equations: an activation around a linear map, or a function that the user wrote."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, assign
from certidyn.data.errors import unknown_name
from certidyn.data.functions import UserFunction
from certidyn.families.activations import BUILT_IN, Activation, as_activation
from certidyn.systems.analysis.differences import jacobian
from certidyn.systems.analysis.linearisation import SmoothSystem
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.parameters import Caller, Parameter, Values, free_values, with_values

FORMS = ("inside", "outside")


class LossSurface(NamedTuple):
    """The noise-free one-step loss about a system's parameters, which are the matrix `centre`.

    The first and last rows of `axes` are the directions in which it is flattest and steepest, in either order.
    `bounded` moves a point within the parameters' bounds.
    """

    centre: Array
    axes: Array
    gradient: Callable[[Array], Array]
    bounded: Callable[[Array], Array]


def as_form(form: str) -> str:
    if form not in FORMS:
        raise unknown_name("form", str(form), FORMS)
    return form


@dataclass(frozen=True, eq=False, init=False, repr=False)
class NonlinearSystem(SmoothSystem):
    """x[t+1] = phi(A x[t] + B u[t] + offset) + w[t] or, with `form="outside"`, phi(A x[t] + offset) + B u[t] + w[t]."""

    A: Array
    B: Array
    activation: Activation
    form: str
    offset: Array
    noise_cov: Array
    dt: float

    def __init__(
        self,
        A: ArrayLike,
        B: ArrayLike | None = None,
        *,
        activation: Any,
        form: str = "inside",
        offset: ArrayLike = 0.0,
        noise_cov: ArrayLike = 0.0,
        dt: float = 1.0,
    ) -> None:
        linear = LinearSystem(A, B, offset=offset, noise_cov=noise_cov, dt=dt)
        assign(self, **{name: getattr(linear, name) for name in ("A", "B", "offset", "noise_cov", "dt")})
        assign(self, activation=as_activation(activation), form=as_form(form))

    def __repr__(self) -> str:
        return (
            f"NonlinearSystem({self.activation!r}, {self.state_size} states, {self.input_size} inputs, dt={self.dt:g})"
        )

    @property
    def state_size(self) -> int:
        return len(self.A)

    @property
    def input_size(self) -> int:
        return self.B.shape[1]

    def step(self, states: Array, inputs: Array, modes: Array | None = None) -> Array:
        inner, outer = self._drives(inputs)
        return self.activation(states @ self.A.T + inner) + outer

    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        inner, outer = self._drives(inputs)
        outer = outer if noise is None else outer + noise
        states = np.empty((len(inputs) + 1, self.state_size))
        states[0] = initial
        if self.activation.function is None:
            from certidyn.families.nonlinear.kernels import advance

            advance(self.A, inner, outer, BUILT_IN.index(self.activation.name), self.activation.leakage, states)
        else:
            with np.errstate(all="ignore"):
                for t in range(len(inputs)):
                    states[t + 1] = self.activation(self.A @ states[t] + inner[t]) + outer[t]
        return states

    def traced(self, state: Any, inputs: Any) -> tuple[Any, Any]:
        from certidyn.systems import tracing

        inner, driven = tracing.times(self.A, state) + self.offset, tracing.times(self.B, inputs)
        if self.form == "inside":
            return self.activation.traced(inner + driven), state
        return self.activation.traced(inner) + driven, state

    def loss_surface(self, states: Array, inputs: Array) -> LossSurface:
        """Over the entries of [A B]."""
        terms, size, truth = np.hstack([states, inputs]), self.state_size, self.step(states, inputs)
        inner = terms.shape[1] if self.form == "inside" else size

        def gradient(point: Array) -> Array:
            errors = replace(self, A=point[:, :size], B=point[:, size:]).step(states, inputs) - truth
            slopes = self.activation.slope(terms[:, :inner] @ point[:, :inner].T + self.offset)
            return np.hstack([(errors * slopes).T @ terms[:, :inner], errors.T @ terms[:, inner:]]) / len(terms)

        return LossSurface(np.hstack([self.A, self.B]), np.linalg.eigh(terms.T @ terms)[1].T, gradient, np.asarray)

    def _drives(self, inputs: Array) -> tuple[Array, Array]:
        """What is added before the activation, and after it."""
        driven = inputs @ self.B.T
        nothing = np.zeros(driven.shape)
        return (driven + self.offset, nothing) if self.form == "inside" else (nothing + self.offset, driven)


@dataclass(frozen=True, eq=False)
class FunctionSystem(SmoothSystem):
    """x[t+1] = function(x[t], u[t], parameters) + w[t], with a number of `inputs`. `typical` is any valid state."""

    function: UserFunction
    parameters: tuple[Parameter, ...]
    typical: Array
    inputs: int
    noise_cov: Array
    dt: float

    @property
    def state_size(self) -> int:
        return len(self.typical)

    @property
    def input_size(self) -> int:
        return self.inputs

    @cached_property
    def caller(self) -> Caller:
        return Caller(self.function, self.typical.shape, self.typical, np.ones(self.inputs), Values.of(self.parameters))

    def step(self, states: Array, inputs: Array, modes: Array | None = None) -> Array:
        with np.errstate(all="ignore"):
            return self.caller.many(states.T, inputs.T, Values.of(self.parameters)).T

    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        states, values = np.full((len(inputs) + 1, self.state_size), np.inf), Values.of(self.parameters)
        states[0] = initial
        with np.errstate(all="ignore"):
            for t in range(len(inputs)):
                following = self.caller.one(states[t], inputs[t], values)
                if not np.isfinite(following).all():
                    break
                states[t + 1] = following if noise is None else following + noise[t]
        return states

    def traced(self, state: Any, inputs: Any) -> tuple[Any, Any]:
        from certidyn.systems import tracing

        arguments = tracing.entries(state), tracing.entries(inputs), Values.of(self.parameters)
        return tracing.call(self.function, *arguments), state

    def equilibrium(self, inputs: Array, near: Array | None = None) -> Array | None:
        return super().equilibrium(inputs, self.typical if near is None else near)

    def loss_surface(self, states: Array, inputs: Array) -> LossSurface:
        """Over the free parameters."""
        centre, truth = free_values(self.parameters)[None], self.step(states, inputs).ravel()

        def respond(points: Array) -> Array:
            systems = (replace(self, parameters=with_values(self.parameters, point)) for point in points)
            return np.array([system.step(states, inputs).ravel() for system in systems])

        def gradient(point: Array) -> Array:
            return np.asarray((respond(point) - truth) @ jacobian(respond, point[0]) / len(states))

        axes = np.linalg.svd(jacobian(respond, centre[0]), full_matrices=False)[2]
        return LossSurface(centre, axes, gradient, lambda point: free_values(with_values(self.parameters, point))[None])
