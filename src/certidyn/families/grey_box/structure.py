"""The user's physics: an ordinary differential equation with named parameters, and the system that samples it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_covariance, as_flag, as_positive, assign
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.functions import UserFunction
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.families.grey_box.compiled import compiled
from certidyn.families.transfer_function.structure import TransferFunction
from certidyn.regression.layout import Layout
from certidyn.systems.analysis.linearisation import SmoothSystem
from certidyn.systems.disturbance import Disturbance
from certidyn.systems.output_error import first_readings, held_to_end, usual_warmup
from certidyn.systems.parameters import (
    Caller,
    Guesses,
    Parameter,
    Values,
    as_parameters,
    parameter_layout,
    with_values,
)
from certidyn.systems.start import likeliest_state
from certidyn.systems.structure import Structure

USUAL_SUBSTEPS = 8
FEWEST_COMPILED_ROWS = 200  # on fewer, Python is done before the compiler would be
NOISES = ("none", "arma", "drift")


@dataclass(frozen=True, eq=False, init=False)
class GreyBox(Structure):
    """dx/dt = ode(x, u, p) and y = output(x, u, p) + noise, in the log's time unit, fitted to its simulation.

    `parameters` maps each name to a guess or to (guess, low, high); equal bounds make it known. The functions take
    one sample, and read a parameter as `p.name`. `initial` names the states in order and gives their first values in
    the same way; those are estimated for each run. Without `output`, the log's channels are the first states, and
    `initial` is needed only if there are more.

    Inputs are held between samples, unless `interpolate` joins them by lines. The integrator takes `substeps`
    Runge-Kutta steps per sample, and `warmup` rows set the state of a free run; a fit chooses both if left out.
    While the residuals are not white, up to `restarts` other starts around the guesses are tried.

    `noise` is the disturbance on each output: "none" for white sensor noise, "arma" for coloured noise, or "drift" for
    that with a random walk in it. Left out, it is chosen from the residuals.

    If `corrected`, each reading corrects the state as in a Kalman filter for white noise on the inputs, and the fit is
    to the one-step error. Left out, that is done where the equation is unstable and the inputs are under feedback.
    """

    ode: UserFunction
    parameters: tuple[Parameter, ...]
    initial: tuple[Parameter, ...]
    output: UserFunction | None
    interpolate: bool
    substeps: int | None
    warmup: int | None
    iterations: int
    restarts: int
    noise: str | None
    corrected: bool | None
    skips_readings = True

    def __init__(
        self,
        ode: Callable[..., ArrayLike],
        parameters: Guesses,
        *,
        initial: Guesses = (),
        output: Callable[..., ArrayLike] | None = None,
        interpolate: bool = False,
        substeps: int | None = None,
        warmup: int | None = None,
        iterations: int = 200,
        restarts: int = 4,
        noise: str | None = None,
        corrected: bool | None = None,
    ) -> None:
        if noise is not None and noise not in NOISES:
            raise unknown_name("noise", str(noise), NOISES)
        assign(
            self,
            ode=UserFunction.of(ode, "ode"),
            parameters=as_parameters(parameters, "parameters"),
            initial=as_parameters(initial, "initial"),
            output=None if output is None else UserFunction.of(output, "output"),
            interpolate=as_flag(interpolate, "interpolate"),
            substeps=None if substeps is None else as_count(substeps, "substeps", 1),
            warmup=None if warmup is None else as_count(warmup, "warmup", 1),
            iterations=as_count(iterations, "iterations", 1),
            restarts=as_count(restarts, "restarts"),
            noise=noise,
            corrected=None if corrected is None else as_flag(corrected, "corrected"),
        )
        if output is not None and not self.initial:
            raise InputError("With an output map, name the states and guess their first values: initial={'x': 0.0}.")

    @staticmethod
    def first_order(**settings: Any) -> TransferFunction:
        """gain e^(-dead_time s) / (time_constant s + 1) from each input; see `TransferFunction` for the settings."""
        return TransferFunction(1, 0, integrator=False, **settings)

    @staticmethod
    def second_order(**settings: Any) -> TransferFunction:
        """gain e^(-dead_time s) / (time_constant^2 s^2 + 2 damping time_constant s + 1) from each input."""
        return TransferFunction(2, 0, integrator=False, **settings)

    @property
    def kept(self) -> tuple[str, ...]:
        return "spread", "correction", "disturbance", "shock_cov"

    def describe(self) -> str:
        return f"grey-box model dx/dt = {self.ode.name}(x, u, p)"

    def layout(self, channels: Channels) -> Layout:
        if self.output is None and 0 < len(self.initial) < len(channels.measured):
            raise InputError(
                f"initial names {len(self.initial)} states and the log has {len(channels.measured)} measured channels. "
                "Name a state for each, or give an output map."
            )
        return parameter_layout(self.parameters)

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> "OdeSystem":
        fitted = replace(self, parameters=with_values(self.parameters, coefficients))
        return fitted.sampled(channels.dt, len(channels.inputs), len(channels.measured), noise_cov=noise_cov)

    def sampled(self, dt: float, inputs: int, outputs: int, *, noise_cov: ArrayLike = 0.0) -> "OdeSystem":
        """The system with the present values, for `simulate`. `noise_cov` is that of the sensors."""
        outputs = as_count(outputs, "outputs", 1)
        model = replace(self, initial=self.initial or tuple(Parameter(f"x{index}", 0.0) for index in range(outputs)))
        spread = np.array([abs(one.value) or 1.0 for one in model.initial])
        covariance = as_covariance(noise_cov, "noise_cov", outputs)
        return OdeSystem(model, as_count(inputs, "inputs"), spread, covariance, as_positive(dt, "dt"))


@dataclass(frozen=True, eq=False, repr=False)
class OdeSystem(SmoothSystem):
    """A `GreyBox` sampled every `dt`, with a number of `inputs` and sensor noise of covariance `noise_cov`.

    A free run starts at the model's initial state, moved by about `spread` as its first measurements suggest.

    A corrected model has a `correction`, (states, outputs). The noise on each reading, or the error in predicting it,
    then also moves the state by that gain, which keeps predictions on course where a free run cannot stay.

    `disturbance` is the one that was fitted on the outputs, if they have more than white noise. `noise_cov` is then
    that of all of it, and `shock_cov` that of the white noise which drives it.
    """

    model: GreyBox
    inputs: int
    spread: Array
    noise_cov: Array
    dt: float
    correction: Array | None = None
    disturbance: Disturbance | None = None
    shock_cov: Array | None = None
    skips_readings = True

    def __post_init__(self) -> None:
        assign(self, spread=self.spread, noise_cov=self.noise_cov, correction=self.correction, shock_cov=self.shock_cov)
        if self.correction is not None and self.correction.shape != (self.state_size, len(self.noise_cov)):
            raise InputError("The correction of a grey box needs a row for each state and a column for each output.")
        assign(self, are_states=False, warmup=self.model.warmup or self.state_size)

    def __repr__(self) -> str:
        return f"OdeSystem({self.model.ode.name}, {self.state_size} states, {self.inputs} inputs, dt={self.dt:g})"

    @property
    def state_size(self) -> int:
        return len(self.model.initial)

    @property
    def input_size(self) -> int:
        return self.inputs

    @property
    def is_output_error(self) -> bool:  # type: ignore[override]
        return self.correction is None

    @property
    def is_corrected(self) -> bool:
        return self.correction is not None

    @property
    def initial(self) -> Array:
        """The state at the first row of the first run that was fitted."""
        return np.array([one.value for one in self.model.initial])

    @cached_property
    def _callers(self) -> tuple[Caller, Caller | None]:
        sample, output = (self.initial, np.ones(self.inputs), Values.of(self.model.parameters)), self.model.output
        rate = Caller(self.model.ode, (self.state_size,), *sample)
        return rate, None if output is None else Caller(output, (len(self.noise_cov),), *sample)

    @cached_property
    def _pointers(self) -> tuple[Any, Any]:
        """The compiled equation and output map, each None if it cannot be compiled."""
        sample = self.initial, np.ones(self.inputs), Values.of(self.model.parameters)
        rate, output = self._callers
        # An output map that takes whole arrays is fast as it is.
        if output is None or (output.takes_arrays[False] and self.correction is None):
            return compiled(rate, *sample), None
        return compiled(rate, *sample), compiled(output, *sample)

    def __getstate__(self) -> dict[str, Any]:
        """Another process compiles for itself."""
        return {name: value for name, value in vars(self).items() if name != "_pointers"}

    def is_compiled(self, rows: int) -> bool:
        """Whether so many rows are integrated in compiled code. A long warmup shows that the logs are long."""
        return (
            rows >= FEWEST_COMPILED_ROWS or self.warmup >= usual_warmup(FEWEST_COMPILED_ROWS, 0)
        ) and self._pointers[0] is not None

    def follow(self, initial: Array, inputs: Array, measured: Array | None = None, free: Array | None = None) -> Array:
        """The states, one row more than `inputs`, by the classical Runge-Kutta rule; infinite once they diverge.

        If the system has a `correction`, any `measured` rows correct the state. With `initial` of shape (states,
        cases), `free` gives the free parameters of each case in a column.
        """
        model, values = self.model, Values.of(self.model.parameters, free)
        states = np.full((len(inputs) + 1, *initial.shape), np.inf)
        states[0], gain = initial, self.correction
        if gain is None or measured is None:
            gain = measured = np.empty((0, 0))
        if initial.ndim == 1 and self.is_compiled(len(inputs)):
            from certidyn.families.grey_box.kernels import integrate
            from certidyn.systems.kernels import frozen

            rate, output = self._pointers
            if output is not None or model.output is None or not gain.size:
                arrays = frozen(gain), frozen(measured), frozen(inputs), frozen(np.array(list(values)))
                steps = self.dt, model.substeps or USUAL_SUBSTEPS, model.interpolate
                integrate(rate, output or rate, output is not None, *arrays, steps, states)
                return states
        call = self._callers[0].one
        if initial.ndim > 1:
            call = partial(self._callers[0].many, per_case=True)
            inputs = np.broadcast_to(inputs[..., None], (*inputs.shape, initial.shape[1]))
        with np.errstate(all="ignore"):
            for t, held in enumerate(inputs):
                state, following = states[t], inputs[min(t + 1, len(inputs) - 1)] if model.interpolate else None
                if gain.size:
                    state = state + gain @ np.nan_to_num(measured[t] - self.measure(state[None], held[None], free)[0])
                state = self._advance(lambda x, u: call(x, u, values), state, held, following)
                if not (is_finite := np.isfinite(state)).all():
                    if not is_finite.all(axis=0).any():
                        break
                    state[~is_finite] = np.inf
                states[t + 1] = state
        return states

    def follow_each(self, initials: Array, inputs: Array, frees: Array) -> Callable[[int], Array]:
        """The free run of each case, whose first state and free parameters are a row. Python takes all side by side."""
        if self.is_compiled(len(inputs)):
            return lambda case: self.follow(initials[case], inputs, free=frees[case])
        states = self.follow(initials.T, inputs, free=frees.T)
        return lambda case: states[..., case]

    def measure(self, states: Array, inputs: Array, free: Array | None = None) -> Array:
        """The outputs of (rows, states), for the model's free parameters or others."""
        if (caller := self._callers[1]) is None:
            return states[:, : len(self.noise_cov)].copy()
        values = Values.of(self.model.parameters, free)
        if len(states) >= FEWEST_COMPILED_ROWS and self._pointers[1] is not None:
            from certidyn.families.grey_box.kernels import apply_to_rows
            from certidyn.systems.kernels import frozen

            outputs = np.empty((len(states), len(self.noise_cov)))
            apply_to_rows(self._pointers[1], frozen(states), frozen(inputs), frozen(np.array(list(values))), outputs)
        else:
            with np.errstate(all="ignore"):
                outputs = caller.many(states.T, inputs.T, values).T
        is_lost = np.isinf(states)
        return np.where(is_lost.any(axis=1, keepdims=True), np.inf, outputs) if is_lost.any() else outputs

    def step(self, states: Array, inputs: Array, modes: Array | None = None) -> Array:
        values = Values.of(self.model.parameters)
        with np.errstate(all="ignore"):
            return self._advance(lambda x, u: self._callers[0].many(x, u, values), states.T, inputs.T, None).T

    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        if noise is None or self.correction is None:
            return self.follow(initial, inputs)
        states = [initial]
        for t, moved in enumerate(noise @ self.correction.T):
            states.append(self.follow(states[-1] + moved, inputs[t : t + 1 + self.model.interpolate])[1])
        return np.array(states)

    def observe(self, states: Array, inputs: Array, noise: Array | None = None) -> Array:
        outputs = self.measure(states, held_to_end(inputs))
        return outputs if noise is None else outputs + noise

    def traced(self, state: Any, inputs: Any) -> tuple[Any, Any]:
        from certidyn.systems import tracing

        values, held = Values.of(self.model.parameters), tracing.entries(inputs)

        def rate(x: Any, u: Array) -> Any:
            return tracing.call(self.model.ode, tracing.entries(x), u.copy(), values)

        following = self._advance(rate, state, held, None)
        if self.model.output is None:
            return following, state[: len(self.noise_cov)]
        return following, tracing.call(self.model.output, tracing.entries(state), held, values)

    def track(self, run: Trajectory) -> Array:
        start, inputs, rows = self.initial, held_to_end(run.drive), self.warmup
        free = np.array([one.is_free for one in self.model.initial])
        if self.model.output is None:
            outputs = len(self.noise_cov)
            start[:outputs], free[:outputs] = first_readings(run.measured[:rows], start[:outputs]), True

        def respond(state: Array) -> Array:
            return self.measure(self.follow(state, inputs[:rows], run.measured[:rows])[:-1], inputs[:rows])

        start = likeliest_state(respond, run.measured[:rows], self.noise_cov, start, self.spread * free)
        return self.follow(start, inputs, run.measured)[rows:]

    def equilibrium(self, inputs: Array, near: Array | None = None) -> Array | None:
        return super().equilibrium(inputs, self.initial if near is None else near)

    def _advance(self, rate: Callable[[Array, Array], Array], x: Array, u: Array, following: Array | None) -> Array:
        count = self.model.substeps or USUAL_SUBSTEPS
        h, middle, end = self.dt / count, u, u
        for _ in range(count):
            begin = end
            if following is not None:
                middle, end = begin + (following - u) / (2 * count), begin + (following - u) / count
            first = rate(x, begin)
            second = rate(x + h / 2 * first, middle)
            third = rate(x + h / 2 * second, middle)
            x = x + h / 6 * (first + 2 * (second + third) + rate(x + h * third, end))
        return x
