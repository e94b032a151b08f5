"""The linear time-invariant system, plain or with delays. Each of the two forms makes the other."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import (
    Array,
    as_count,
    as_covariance,
    as_floats,
    as_matrix,
    as_positive,
    as_vector,
    assign,
)
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.systems import conversions, start
from certidyn.systems.analysis.steady_state import INTEGRATOR_TOLERANCE, Split
from certidyn.systems.delays import Taps, earlier
from certidyn.systems.kalman import KalmanFilter
from certidyn.systems.resolvent import resolvent
from certidyn.systems.system import System

FEW_STATES = 12  # with more, the poles cost far more than an inverse
BATCH_ENTRIES = 2**20  # of the matrices that one call of NumPy is given
MOST_FOLDED_STATES = 500  # beyond this, a loop in Python is faster than a compiled one over the whole matrices
QUICK_POLE = 0.5  # a negative pole within this is what a fit makes of a fraction of a sample of dead time


@dataclass(frozen=True, eq=False, init=False, repr=False)
class LinearSystem(System):
    """x[t+1] = A x[t] + B u[t] + offset + w[t], and y[t] = C x[t] + D u[t] + output_offset + v[t].

    Without `C`, the state itself is measured. `noise_cov` is the covariance of w and `sensor_cov` that of v; each
    is a matrix, a variance per channel or one variance. With a gain `K` the system is in innovation form, as fitted
    input-output models are: w = K v, and `noise_cov` is the covariance of v. `dt` is the sample time.

    The first `warmup` measurements of a run set its initial state. Where the state is not measured, `state_mean` and
    `state_cov` may give a Gaussian prior for it. With `at_rest`, a run is expected to start at rest on its first
    input, or else in `state_mean` where its first rows allow that.

    The last `disturbance_size` states describe a disturbance, such as a drift, and no input reaches them. Poles,
    stability, gains and responses are those of the `plant` without them. A fit sets `channels`, from which
    the exports take their names and the unit of time.
    """

    A: Array
    B: Array
    C: Array
    D: Array
    offset: Array
    output_offset: Array
    noise_cov: Array
    sensor_cov: Array | None
    K: Array | None
    dt: float
    are_states: bool
    warmup: int
    state_mean: Array | None
    state_cov: Array | None
    disturbance_size: int
    at_rest: bool
    channels: Channels | None

    def __init__(
        self,
        A: ArrayLike,
        B: ArrayLike | None = None,
        C: ArrayLike | None = None,
        D: ArrayLike | None = None,
        *,
        offset: ArrayLike = 0.0,
        output_offset: ArrayLike = 0.0,
        noise_cov: ArrayLike = 0.0,
        sensor_cov: ArrayLike | None = None,
        K: ArrayLike | None = None,
        dt: float = 1.0,
        are_states: bool | None = None,
        warmup: int | None = None,
        state_mean: ArrayLike | None = None,
        state_cov: ArrayLike | None = None,
        disturbance_size: int = 0,
        at_rest: bool = False,
        channels: Channels | None = None,
    ) -> None:
        size = len(as_matrix(A, "A"))
        B = np.empty((size, 0)) if B is None else as_matrix(B, "B", size)
        are_states = C is None if are_states is None else are_states
        C = np.eye(size) if C is None else as_matrix(C, "C", None, size)
        D = np.zeros((len(C), B.shape[1])) if D is None else as_matrix(D, "D", len(C), B.shape[1])
        output_offset = as_vector(output_offset, "output_offset", len(C))
        if are_states and (D.any() or output_offset.any() or K is not None):
            raise InputError("D, K and output_offset describe outputs. Give C as well, or leave them out.")
        if K is not None and sensor_cov is not None:
            raise InputError("With K, noise_cov is the covariance of the output noise. Leave sensor_cov out.")
        assign(
            self,
            A=as_matrix(A, "A", size, size),
            B=B,
            C=C,
            D=D,
            offset=as_vector(offset, "offset", size),
            output_offset=output_offset,
            noise_cov=as_covariance(noise_cov, "noise_cov", size if K is None else len(C)),
            sensor_cov=None if sensor_cov is None else as_covariance(sensor_cov, "sensor_cov", len(C)),
            K=None if K is None else as_matrix(K, "K", size, len(C)),
            dt=as_positive(dt, "dt"),
            are_states=are_states,
            warmup=(1 if are_states else size) if warmup is None else as_count(warmup, "warmup", 1),
            state_mean=None if state_mean is None else as_vector(state_mean, "state_mean", size),
            state_cov=None if state_cov is None else as_covariance(state_cov, "state_cov", size),
            disturbance_size=as_count(disturbance_size, "disturbance_size"),
            at_rest=bool(at_rest),
            channels=channels,
        )
        own = size - self.disturbance_size
        if own < 0 or self.B[own:].any() or self.A[own:, :own].any():
            raise InputError(
                f"disturbance_size is {disturbance_size}, so A needs that many last states which no input and no other "
                "state reaches. Put the disturbance's states last, or leave disturbance_size out."
            )

    def __repr__(self) -> str:
        sizes = f"{self.state_size} states, {self.input_size} inputs, {self.output_size} outputs"
        return f"LinearSystem({sizes}, dt={self.dt:g})"

    def updated(self, **changes: Any) -> Self:
        """The system with another `warmup`, `noise_cov` or the like. Unlike `replace`, this keeps delays apart."""
        return replace(self, **changes)

    def unchecked(self, **changes: Any) -> "LinearSystem":
        """The plain system with some other fields, which are neither copied nor checked."""
        system = object.__new__(LinearSystem)
        vars(system).update({name: getattr(self, name) for name in _FIELDS if name not in changes}, **changes)
        return system

    @property
    def state_size(self) -> int:
        return len(self.A)

    @property
    def input_size(self) -> int:
        return self.B.shape[1]

    @property
    def output_size(self) -> int:
        return len(self.C)

    @property
    def process_cov(self) -> Array:
        """The covariance of w, the noise that enters the state."""
        return self.noise_cov if self.K is None else self.K @ self.noise_cov @ self.K.T

    @property
    def disturbance_cov(self) -> Array:
        if self.sensor_cov is None:
            return self.noise_cov
        between = np.zeros(self.C.shape)
        return np.block([[self.noise_cov, between.T], [between, self.sensor_cov]])

    @cached_property
    def plant(self) -> "LinearSystem":
        """The system without the states of its disturbance."""
        if not self.disturbance_size:
            return self
        own = slice(self.state_size - self.disturbance_size)
        noise = {"noise_cov": self.noise_cov[own, own]} if self.K is None else {"K": self.K[own]}
        matrices = {"A": self.A[own, own], "B": self.B[own], "C": self.C[:, own], "offset": self.offset[own]}
        return self.unchecked(**matrices, **noise, state_mean=None, state_cov=None, disturbance_size=0)

    @cached_property
    def core(self) -> "LinearSystem":
        """The small system behind the delays, whose inputs are the `taps`."""
        return self

    @cached_property
    def taps(self) -> Taps:
        inputs, extra = self.input_size, self.disturbance_size
        return Taps(np.arange(inputs), np.zeros(inputs, int), inputs, self.state_size - extra, extra)

    def around(self, core: "LinearSystem") -> "LinearSystem":
        """The same delays around another core."""
        return core

    @cached_property
    def prompt(self) -> "LinearSystem":
        """The plant without its delays, which has the same poles, gain and slope."""
        return self.plant

    @cached_property
    def dead_time(self) -> Array:
        """The time before each output begins to follow each held input, (outputs, inputs)."""
        return np.zeros(self.D.shape)

    @property
    def dead_time_range(self) -> Array:
        """The least and the most dead time that this system stands for, (2, outputs, inputs).

        In discrete time, that is a sample either way.
        """
        return np.array([self.dead_time - self.dt, self.dead_time + self.dt])

    @cached_property
    def poles(self) -> Array:
        """The poles of the plant, largest in modulus first. Those of delays and of a disturbance are left out."""
        return self.plant.poles if self.disturbance_size else in_order(np.linalg.eigvals(self.A))

    @property
    def spectral_radius(self) -> float:
        return float(np.abs(self.poles).max(initial=0))

    @property
    def is_stable(self) -> bool:
        return self.spectral_radius < 1

    @cached_property
    def whole_split(self) -> Split:
        """All the states, the disturbance's too, taken apart into those that integrate and those that settle."""
        if self.state_size > FEW_STATES and (split := Split.if_settling(self.A)):
            return split
        poles = np.linalg.eigvals(self.A) if self.disturbance_size else self.poles
        return Split.of(self.A, int(np.sum(np.abs(poles - 1) < INTEGRATOR_TOLERANCE)))

    @property
    def gain(self) -> Array:
        """The steady-state gain, (outputs, inputs). It is infinite along an integrator."""
        plant, slope = self.prompt, self.slope
        return np.where(slope == 0, plant.C @ plant.whole_split.settled @ plant.B + plant.D, np.copysign(np.inf, slope))

    @property
    def slope(self) -> Array:
        """The rate at which each output ends up moving after a unit step of each input, (outputs, inputs).

        It is zero where the plant settles, and infinite behind two integrators.
        """
        if not self._integrates:
            return np.zeros((self.output_size, self.input_size))
        plant = self.prompt
        return plant.whole_split.rate(plant.B, plant.C) / self.dt

    @property
    def _integrates(self) -> bool:
        return bool(self.prompt.whole_split.integrators.size)

    @property
    def is_past_integrator(self) -> bool:
        """Whether an odd number of real poles lie above 1, so that the gain has passed through infinity."""
        A = self.prompt.A
        if len(A) > FEW_STATES and not self._integrates:
            return bool(np.linalg.slogdet(np.eye(len(A)) - A)[0] < 0)
        return odd_above_one(self.poles)

    def state_at_rest(self, inputs: Array) -> Array:
        """The state that stays as it is under these constant inputs. An integrator starts from zero, and may ramp."""
        return np.asarray(self.whole_split.settled @ (self.offset + self.B @ inputs))

    @property
    def usual_start(self) -> Array:
        return self.state_at_rest(np.zeros(self.input_size)) if self.at_rest else super().usual_start

    def gramian(
        self, steps: int | None = None, *, noise_cov: ArrayLike | None = None, input_cov: ArrayLike = 0.0
    ) -> Array:
        """The sum over k < `steps` of A^k (W + B U B') A^k': the covariance of the state, that many steps from rest.

        W is the system's process noise unless `noise_cov` is given, and U is the covariance of a white input.
        `noise_cov=0, input_cov=1` gives the controllability Gramian. Without `steps`, the sum is infinite.
        """
        drive = self.process_cov if noise_cov is None else as_covariance(noise_cov, "noise_cov", self.state_size)
        if self.input_size:
            drive = drive + self.B @ as_covariance(input_cov, "input_cov", self.input_size) @ self.B.T
        if steps is None and not self.is_stable:
            raise InputError(
                f"The infinite Gramian needs a stable system, and this one has a pole of modulus "
                f"{self.spectral_radius:.6g}. Give a number of steps."
            )
        remaining, total, power = 2**64 if steps is None else as_count(steps, "steps"), 0 * drive, self.A
        while remaining:  # by doubling: `drive` sums a power of two of terms, and `power` is A to that power
            if remaining % 2 or not power.any():
                total = drive + power @ total @ power.T
            remaining = remaining // 2 if power.any() else 0
            if remaining:
                drive, power = drive + power @ drive @ power.T, power @ power
        return total

    def frequency_response(self, frequencies: ArrayLike) -> Array:
        """The complex response, (frequencies, outputs, inputs), at frequencies in radians per unit of time."""
        plant, angles = self.core.plant, self.dt * as_floats(frequencies, "frequencies").ravel()
        parts = np.array_split(angles, 1 + len(angles) * plant.B.size // BATCH_ENTRIES)
        with np.errstate(divide="ignore", invalid="ignore"):  # an integrator's gain is infinite
            on_taps = np.concatenate([resolvent(plant.A, plant.B, plant.C, part)[0] for part in parts])
            response = self.taps.response(on_taps + plant.D, angles)
        if not angles.all():
            response[angles == 0] = self.gain
        return response

    def magnitude(self, frequencies: Array) -> Array:
        """The size of the `frequency_response`, or of that in continuous time for a system that was fitted there."""
        return np.asarray(np.abs(self.frequency_response(frequencies)))

    def impulse_response(self, steps: int) -> Array:
        """The response to a unit pulse at time 0, (steps, outputs, inputs): D, C B, C A B and so on."""
        plant, steps = self.plant, as_count(steps, "steps", 1)
        seen, power = plant.C, plant.A  # C A^k for a block of k, and A to the length of the block
        while len(seen) < plant.output_size * min(steps - 1, BATCH_ENTRIES // (plant.A.size + 1) // 64):
            seen, power = np.vstack([seen, seen @ power]), power @ power
        blocks, driven = [plant.D], plant.B
        for _ in range(-(-(steps - 1) * plant.output_size // len(seen))):
            blocks.append(seen @ driven)
            driven = power @ driven
        return np.vstack(blocks)[: steps * plant.output_size].reshape(steps, *plant.D.shape)

    def step_response(self, steps: int) -> Array:
        """The response to a unit step at time 0, (steps, outputs, inputs)."""
        return np.cumsum(self.impulse_response(steps), axis=0)

    def to_continuous(self) -> conversions.ContinuousSystem:
        """The continuous-time system that gives this one when its inputs are held between samples."""
        if (delayed := with_delays_apart(self)) is not self:
            return delayed.to_continuous()
        return _continuous(self.plant, self.dead_time, self.channels)

    @classmethod
    def from_continuous(
        cls,
        A: ArrayLike,
        B: ArrayLike | None = None,
        C: ArrayLike | None = None,
        D: ArrayLike | None = None,
        *,
        dt: float,
        offset: ArrayLike = 0.0,
        delay: ArrayLike = 0.0,
        **options: Any,
    ) -> "LinearSystem":
        """Sample dx/dt = A x + B u + offset with the inputs held. `options`, such as `noise_cov`, are per sample.

        `delay` is a dead time for all inputs, for each, or for each output and input. It need not be whole samples.
        """
        rates = cls(A, B, offset=offset, dt=dt)
        A, B, offset = conversions.apply_hold(rates.A, rates.B, rates.offset, rates.dt)
        system = cls(A, B, C, D, offset=offset, dt=dt, **options)
        return _with_dead_time(system, rates, delay) if as_floats(delay, "delay").any() else system

    @classmethod
    def from_model(cls, model: Any, *, dt: float | None = None, **options: Any) -> "LinearSystem":
        """Import a python-control, SciPy or `ContinuousSystem` model. A continuous one is sampled every `dt`."""
        model = model.to_ss() if hasattr(model, "to_ss") else model
        if not all(hasattr(model, letter) for letter in "ABCD"):
            raise InputError(f"Got {type(model).__name__}; a python-control or SciPy linear model is needed.")
        is_state = np.array_equal(model.C, np.eye(len(model.A))) and not np.any(model.D)
        if isinstance(model, conversions.ContinuousSystem):
            is_state = is_state and not model.output_offset.any()
            options = {
                name: getattr(model, name) for name in ("offset", "output_offset", "delay", "channels")
            } | options
        matrices = (model.A, model.B) if is_state else (model.A, model.B, model.C, model.D)
        own = getattr(model, "dt", None)
        if not own:
            return cls.from_continuous(*matrices, dt=as_positive(dt, "dt, for a continuous-time model,"), **options)
        if own is not True and dt not in (None, own):
            raise InputError(f"The model is sampled every {own:g}, but dt is {dt:g}. Leave dt out.")
        return cls(*matrices, dt=dt or float(own), **options)

    def to_control(self) -> Any:
        """A python-control `StateSpace` of the plant's response about an operating point, so without offsets.

        That of a fit has the log's channel names, and time in seconds if the log's unit is known.
        """
        return conversions.to_control((self.plant.A, self.plant.B, self.plant.C, self.D), self.dt, self.channels)

    def to_scipy(self) -> Any:
        """The same as a `scipy.signal.StateSpace`, which has no names."""
        return conversions.to_scipy((self.plant.A, self.plant.B, self.plant.C, self.D), self.dt, self.channels)

    def step(self, states: Array, inputs: Array, modes: Array | None = None) -> Array:
        return states @ self.A.T + inputs @ self.B.T + self.offset

    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        from certidyn.systems.kernels import propagate

        if noise is not None:
            noise = noise[:, : self.state_size] if self.K is None else noise @ self.K.T
        return propagate(self.A, self.B, self.offset, initial, inputs, noise)

    def observe(self, states: Array, inputs: Array, noise: Array | None = None) -> Array:
        outputs = states if self.are_states else states @ self.C.T + self.output_offset
        if (is_direct := self.D.any(axis=0)).any():  # another input may be missing
            outputs = outputs + inputs[..., is_direct] @ self.D[:, is_direct].T
        if noise is not None and (self.K is not None or self.sensor_cov is not None):
            outputs = outputs + noise[:, -len(self.C) :]
        return outputs

    def traced(self, state: Any, inputs: Any) -> tuple[Any, Any]:
        from certidyn.systems import tracing

        following = tracing.times(np.hstack([self.A, self.B]), [state, inputs]) + self.offset
        return following, tracing.times(np.hstack([self.C, self.D]), [state, inputs]) + self.output_offset

    @property
    def linear_parts(self) -> "list[LinearSystem]":
        return [self]

    def tangent(self, state: Array, inputs: Array) -> "LinearSystem":
        return self

    def equilibrium(self, inputs: Array, near: Array | None = None) -> Array:
        return self.state_at_rest(inputs)

    @property
    def has_direct_term(self) -> bool:
        return bool(self.D.any())

    def closed_loop(self, feedback: ArrayLike) -> "LinearSystem":
        """The system under u = input - K y, for a gain K, without the sensor noise that K would feed back."""
        push = self.B @ self.as_feedback(feedback)
        return self.unchecked(A=self.A - push @ self.C, offset=self.offset - push @ self.output_offset)

    def is_mean_square_stable(self) -> bool:
        return self.is_stable

    def rollout_with_feedback(
        self, initial: Array, added: Array, gain: Array, noise: Array | None, modes: Array | None
    ) -> tuple[Array, Array] | None:
        disturbed = self.observe(np.zeros((len(added), self.state_size)), added, noise) - self.output_offset
        added = added - disturbed @ gain.T
        states = self.closed_loop(gain).rollout(initial, added, noise)
        return states, added - (states[:-1] @ self.C.T + self.output_offset) @ gain.T

    def track(self, run: Trajectory) -> Array:
        if self.are_states:
            return self.step(run.measured, run.drive)
        if self._forgets and not np.isnan(run.measured[: self.warmup]).any():
            return KalmanFilter(self, np.zeros(self.state_size)).states(run.measured, run.drive)[self.warmup :]
        return self.filter(run)[self.warmup :]

    @property
    def skips_readings(self) -> bool:  # type: ignore[override]
        """A prior makes up for what the first rows lack."""
        return not self.are_states and (self.at_rest or self.state_cov is not None)

    def innovation_form(self) -> "LinearSystem":
        """The system with the same outputs in law, driven through its steady-state Kalman gain K."""
        from scipy.linalg import solve_discrete_are

        if self.K is not None:
            return self
        sensor = np.zeros((len(self.C),) * 2) if self.sensor_cov is None else self.sensor_cov
        try:
            error = solve_discrete_are(self.A.T, self.C.T, self.noise_cov, sensor)
            innovations = self.C @ error @ self.C.T + sensor
            gain = np.linalg.solve(innovations, self.C @ error @ self.A.T).T
        except ValueError as cause:
            raise InputError(
                "This system has no Kalman gain: an output is free of noise, or a growing mode is hidden from the "
                "outputs. Give it noise_cov and sensor_cov, or a gain K."
            ) from cause
        return replace(self, K=gain, noise_cov=innovations, sensor_cov=None, are_states=False)

    def filter(self, run: Trajectory) -> Array:
        """The Kalman predictor's state at each row of a run, and after the last. Readings may be missing.

        From row `warmup` on, each state uses only the measurements before it.
        """
        form = self.innovation_form()
        return KalmanFilter(form, form.initial_state(run)).states(run.measured, run.drive)

    def initial_state(self, run: Trajectory) -> Array:
        """The state at a run's first row that best explains its first `warmup` rows, given any prior."""
        head = run[: self.warmup]
        key = head.measured.tobytes(), head.drive.tobytes()
        if (known := vars(self).get("_last_start")) is None or known[0] != key:  # each score asks for the same one
            known = vars(self)["_last_start"] = key, start.linear_start(self.innovation_form(), head)
        return np.array(known[1])

    @cached_property
    def _forgets(self) -> bool:
        """Whether the predictor's state after the warmup is the same from every start, as an ARX model's is."""
        return self.K is not None and not np.linalg.matrix_power(self.A - self.K @ self.C, self.warmup).any()


def _of_core(name: str) -> Any:
    return cached_property(lambda system: getattr(system.core, name))


class DelayedSystem(LinearSystem):
    """A `core` whose input k is the system's input `sources[k]` of `lags[k]` samples ago; see `Taps`.

    A, B, C, D and K are for the whole state, and are built when they are first asked for. Free runs, predictions and
    responses need only the core.

    Before the first row of a run, each input is taken to have had its first value. The warmup begins with
    `lead_in` rows whose measurements are passed over, so that a start need not rest on that guess. A system that was
    sampled from a `continuous` one keeps it.
    """

    core: LinearSystem
    sources: Array
    lags: Array
    inputs: int
    by_input: bool
    lead_in: int
    continuous: conversions.ContinuousSystem | None
    is_output_error: bool = False

    def __new__(cls, *arguments: Any, **fields: Any) -> Any:
        """`dataclasses.replace` passes the whole matrices, and gets the plain system that has them."""
        return LinearSystem(**fields) if "A" in fields else super().__new__(cls)

    def __init__(
        self,
        core: LinearSystem,
        sources: ArrayLike,
        lags: ArrayLike,
        inputs: int,
        *,
        by_input: bool = True,
        lead_in: int = 0,
        continuous: conversions.ContinuousSystem | None = None,
        is_output_error: bool = False,
    ) -> None:
        sources, lags, inputs = np.array(sources, int), np.array(lags, int), as_count(inputs, "inputs")
        is_shaped = sources.shape == lags.shape == (core.input_size,)
        if not is_shaped or (lags < 0).any() or (sources < 0).any() or (sources >= inputs).any():
            raise InputError(
                f"Got the sources {sources.tolist()} and lags {lags.tolist()}. Each of the core's {core.input_size} "
                f"inputs needs a source below {inputs} and a lag of 0 or more."
            )
        assign(self, core=core, sources=sources, lags=lags, inputs=inputs)
        assign(self, by_input=by_input, lead_in=lead_in, continuous=continuous, is_output_error=is_output_error)

    are_states = False
    dt, at_rest, channels = _of_core("dt"), _of_core("at_rest"), _of_core("channels")
    output_offset, sensor_cov = _of_core("output_offset"), _of_core("sensor_cov")
    skips_readings = _of_core("skips_readings")
    disturbance_size, poles = _of_core("disturbance_size"), _of_core("poles")

    @cached_property
    def taps(self) -> Taps:
        extra = self.disturbance_size
        return Taps(self.sources, self.lags, self.inputs, self.core.state_size - extra, extra, self.by_input)

    @cached_property
    def warmup(self) -> int:  # type: ignore[override]
        return self.lead_in + self.core.warmup

    @property
    def state_size(self) -> int:
        return self.taps.size

    @property
    def input_size(self) -> int:
        return self.inputs

    @property
    def output_size(self) -> int:
        return self.core.output_size

    @cached_property
    def A(self) -> Array:
        return self.taps.dynamics(self.core.A, self.core.B, slice(self.state_size))

    @cached_property
    def B(self) -> Array:
        return self.taps.dynamics(self.core.A, self.core.B, slice(self.state_size, None))

    @cached_property
    def C(self) -> Array:
        return self.taps.widened(self.core.C, self.core.D)[:, : self.state_size]

    @cached_property
    def D(self) -> Array:
        return self.taps.widened(self.core.C, self.core.D)[:, self.state_size :]

    @cached_property
    def offset(self) -> Array:
        return self.taps.padded(self.core.offset)

    @cached_property
    def K(self) -> Array | None:
        return None if self.core.K is None else self.taps.padded(self.core.K)

    @cached_property
    def noise_cov(self) -> Array:  # type: ignore[override]
        return self._padded_cov(self.core.noise_cov) if self.core.K is None else self.core.noise_cov

    @cached_property
    def state_mean(self) -> Array | None:
        return None if self.core.state_mean is None else self.taps.padded(self.core.state_mean)

    @cached_property
    def state_cov(self) -> Array | None:
        return None if self.core.state_cov is None else self._padded_cov(self.core.state_cov)

    def updated(self, **changes: Any) -> Self:
        system: Self = self.around(self.core.unchecked())
        system.keep(**changes)
        return system

    def keep(self, **fields: Any) -> None:
        """A prior may be for the whole state or for the core's."""
        for name in fields:
            vars(self).pop(name, None)
        vars(self).pop("plant", None)
        vars(self).pop("skips_readings", None)
        if "warmup" in fields:
            assign(self, lead_in=min(self.lead_in, fields["warmup"] - 1))
            fields["warmup"] -= self.lead_in
        for name in ("state_mean", "state_cov"):
            if (prior := fields.get(name)) is not None and len(prior) == self.state_size:
                fields[name] = prior[np.ix_(*[self.taps.own] * prior.ndim)]
        self.core.keep(**fields)

    @cached_property
    def plant(self) -> LinearSystem:
        return self.around(self.core.plant) if self.disturbance_size else self

    @cached_property
    def prompt(self) -> LinearSystem:
        core = self.core.plant
        prompt = core.unchecked(B=core.B @ self.taps.spread, D=core.D @ self.taps.spread)
        if len(core.A) <= FEW_STATES or "poles" in vars(self):
            vars(prompt)["poles"] = self.poles  # the same, and costly to find again
        return prompt

    @cached_property
    def dead_time(self) -> Array:
        if self.continuous is not None:
            return self.continuous.delay
        core = self.core.plant
        moves = conversions.reach(core.A, core.B, core.C)
        # A held input that enters through D, a sample late, does what one that enters the state at once would do.
        lags = np.where(core.D != 0, np.maximum(self.lags - 1, 0), np.where(moves, self.lags, np.inf))
        first = np.where(self.taps.spread != 0, lags[:, :, None], np.inf).min(axis=1, initial=np.inf)
        return np.where(np.isfinite(first), first * self.dt, 0)

    def state_at_rest(self, inputs: Array) -> Array:
        return self.taps.at_rest(self.core.state_at_rest(inputs[self.sources]), inputs)

    def impulse_response(self, steps: int) -> Array:
        tapped = self.core.impulse_response(steps)
        response = np.zeros((*tapped.shape[:2], self.inputs))
        for tap in np.flatnonzero(self.lags < len(tapped)):
            response[self.lags[tap] :, :, self.sources[tap]] += tapped[: len(tapped) - self.lags[tap], :, tap]
        return response

    def to_continuous(self) -> conversions.ContinuousSystem:
        """As much of each input's delay as its taps share becomes the dead time."""
        if self.continuous is not None:
            return replace(self.continuous, channels=self.channels)
        core = self.core.plant
        is_used = np.asarray(np.vstack([core.B, core.D]).any(axis=0))
        lags = np.where(self.taps.spread[is_used] != 0, self.lags[is_used, None], self.taps.depths)
        first = lags.min(axis=0, initial=self.state_size)
        is_first = self.lags == first[self.sources]
        is_direct = (core.D.any(axis=0) & is_first) @ self.taps.spread > 0
        try:
            return self._continuous_after(core, self.lags, np.maximum(first - is_direct, 0))
        except InputError:
            # One more sample of dead time, and a direct term, take up one more past input.
            waits = ~is_direct & (first < self.taps.depths)
            is_moved = is_first & waits[self.sources]
            moved = core.B * is_moved
            later = core.unchecked(B=core.B + core.A @ moved - moved, D=core.D + core.C @ moved)
            return self._continuous_after(later, self.lags + is_moved, first + waits)

    def step(self, states: Array, inputs: Array, modes: Array | None = None) -> Array:
        known = np.concatenate([states, inputs], axis=-1)
        following = self.core.step(states[..., self.taps.own], known[..., self.taps.read])
        return self.taps.joined(following, known[..., self.taps.fed])

    def rollout(self, initial: Array, inputs: Array, noise: Array | None = None, modes: Array | None = None) -> Array:
        (sources, lags), depth = self.taps.slots, self.taps.depths.max(initial=0)
        history = np.vstack([np.zeros((depth, self.inputs)), inputs])
        history[depth - lags, sources] = initial[self.taps.stored]
        rows = depth + np.arange(len(inputs) + 1)[:, None]
        if noise is not None and self.core.K is None:
            noise = noise[:, self.taps.own]
        own = self.core.rollout(initial[self.taps.own], history[rows[:-1] - self.lags, self.sources], noise)
        return self.taps.joined(own, history[rows - lags, sources])

    def observe(self, states: Array, inputs: Array, noise: Array | None = None) -> Array:
        taps = np.zeros((*states.shape[:-1], len(self.lags)))
        is_stored = self.lags > 0
        taps[..., is_stored] = states[..., self.taps.read[is_stored]]
        if self.D.any():
            taps[..., ~is_stored] = inputs[..., self.sources[~is_stored]]
        return self.core.observe(states[..., self.taps.own], taps, noise)

    def rollout_with_feedback(
        self, initial: Array, added: Array, gain: Array, noise: Array | None, modes: Array | None
    ) -> tuple[Array, Array] | None:
        if self.state_size > MOST_FOLDED_STATES:
            return None
        return super().rollout_with_feedback(initial, added, gain, noise, modes)

    def traced(self, state: Any, inputs: Any) -> tuple[Any, Any]:
        from certidyn.systems import tracing

        known = tracing.entries([state, inputs])
        following, outputs = self.core.traced(known[self.taps.own], known[self.taps.read])
        return self.taps.joined(tracing.entries(following), known[self.taps.fed]), outputs

    def working_form(self, run: Trajectory) -> tuple[LinearSystem, Trajectory]:
        tapped = earlier(run.drive, self.sources, self.lags, 0, len(run))
        return self.core, Trajectory(outputs=run.measured, inputs=tapped)

    def track(self, run: Trajectory) -> Array:
        core, tapped = self.working_form(run)
        return self.taps.joined(
            core.track(tapped[self.lead_in :]), earlier(run.drive, *self.taps.slots, self.warmup, len(run) + 1)
        )

    def innovation_form(self) -> LinearSystem:
        return self if self.core.K is not None else self.around(self.core.innovation_form())

    def filter(self, run: Trajectory) -> Array:
        core, tapped = self.working_form(run)
        own = core.filter(tapped)
        if 0 < self.lead_in < len(run):
            own[self.lead_in :] = core.filter(tapped[self.lead_in :])
        return self.taps.joined(own, earlier(run.drive, *self.taps.slots, 0, len(run) + 1))

    def initial_state(self, run: Trajectory) -> Array:
        core, tapped = self.working_form(run[: self.warmup])
        return self.taps.joined(core.initial_state(tapped), run.drive[0, self.taps.slots[0]])

    def around(self, core: LinearSystem) -> Any:
        settings = {name: getattr(self, name) for name in ("by_input", "lead_in", "continuous", "is_output_error")}
        return DelayedSystem(core, self.sources, self.lags, self.inputs, **settings)

    def _continuous_after(self, core: LinearSystem, lags: Array, delays: Array) -> conversions.ContinuousSystem:
        """The continuous-time form of a core with these lags, given its inputs' dead times in samples."""
        is_used = np.vstack([core.B, core.D]).any(axis=0)
        remainder = DelayedSystem(core, self.sources, np.where(is_used, lags - delays[self.sources], 0), self.inputs)
        return _continuous(remainder, np.tile(delays * self.dt, (self.output_size, 1)), self.channels)

    def _padded_cov(self, covariance: Array) -> Array:
        return self.taps.padded(self.taps.padded(covariance).T)


def with_delays_apart(system: LinearSystem) -> LinearSystem:
    """A system in which the last states only store past inputs, with those as delays; any other as it is."""
    size, inputs = system.state_size, system.input_size
    if system.are_states or system.disturbance_size:
        return system
    rows = np.hstack([system.A, system.B])
    noise = system.process_cov if system.K is None else system.K
    is_copy = (
        (np.count_nonzero(rows, axis=1) == 1) & (rows.sum(axis=1) == 1) & ~noise.any(axis=1) & (system.offset == 0)
    )
    held = {size + index: (index, 0) for index in range(inputs)}  # the source and lag of each column that is an input
    for state in np.flatnonzero(is_copy):
        if (earlier := held.get(int(rows[state].argmax()))) is not None:
            held[int(state)] = earlier[0], earlier[1] + 1
    own = size + inputs - len(held)
    if own == size or min(held) != own:
        return system
    whole = np.vstack([rows[:own], np.hstack([system.C, system.D])])
    deepest = {source: column for column, (source, _) in held.items()}
    taps = [column for column in held if whole[:, column].any() or column in deepest.values()]
    core = system.unchecked(
        A=whole[:own, :own],
        B=whole[:own, taps],
        C=whole[own:, :own],
        D=whole[own:, taps],
        offset=system.offset[:own],
        **({"noise_cov": system.noise_cov[:own, :own]} if system.K is None else {"K": system.K[:own]}),
    )
    sources, lags = np.transpose([held[column] for column in taps])
    stored = [held[state] for state in range(own, size)]
    delayed = DelayedSystem(core, sources, lags, inputs, by_input=stored == sorted(stored))
    if stored != list(zip(*delayed.taps.slots, strict=True)):
        return system
    delayed.keep(state_mean=system.state_mean, state_cov=system.state_cov)
    return delayed


def _with_dead_time(system: LinearSystem, rates: LinearSystem, delay: ArrayLike) -> DelayedSystem:
    """A `system` that was sampled from the continuous-time A, B and offset of `rates`, with its inputs delayed.

    With one dead time for each input, the states are kept. Otherwise each output needs a copy of them.
    """
    delays, (outputs, inputs) = as_floats(delay, "delay"), system.D.shape
    if (
        delays.shape not in ((), (inputs,), (1, inputs), (outputs, inputs))
        or not (delays >= 0).all()
        or np.isinf(delays).any()
    ):
        raise InputError(
            f"delay is {delays.tolist()}; it must be one finite time of 0 or more, one for each of the {inputs} "
            f"inputs, or a matrix of shape ({outputs}, {inputs})."
        )
    delays = np.broadcast_to(delays, (outputs, inputs))
    groups, owner = np.unique(delays, axis=0, return_inverse=True)
    if len(groups) > 1 and (system.process_cov.any() or system.state_cov is not None):
        raise InputError("With a dead time for each output, give the noise as sensor_cov: the outputs share no state.")
    size, copies = system.state_size, np.eye(len(groups))
    B, D = np.zeros((len(groups), size, *groups.shape, 2)), np.zeros((outputs, *groups.shape, 2))
    lags = np.zeros((*groups.shape, 2), int)
    for group, input in np.ndindex(groups.shape):
        whole, part = conversions.in_samples(float(groups[group, input]), system.dt)
        B[group, :, group, input] = np.transpose(conversions.hold_late(rates.A, rates.B[:, input], system.dt, part)[1:])
        D[:, group, input, 1], lags[group, input] = (
            system.D[:, input] * (owner.ravel() == group),
            (whole, whole + (part > 0)),
        )
    core = system.unchecked(B=B.reshape(-1, lags.size), D=D.reshape(outputs, -1), are_states=False)
    if len(groups) > 1:
        C = (copies[owner.ravel(), :, None] * system.C[:, None]).reshape(outputs, -1)
        A, offset = np.kron(copies, system.A), np.tile(system.offset, len(groups))
        noise = {"noise_cov": 0 * A} if system.K is None else {"K": 0 * C.T}
        core = core.unchecked(A=A, C=C, offset=offset, state_mean=None, warmup=max(system.warmup, size), **noise)
    continuous = conversions.ContinuousSystem(
        rates.A, rates.B, system.C, system.D, rates.offset, system.output_offset, delays.copy()
    )
    sources = np.tile(np.repeat(np.arange(inputs), 2), len(groups))
    return DelayedSystem(core, sources, lags.ravel(), inputs, continuous=continuous)


def _continuous(plant: LinearSystem, delay: Array, channels: Channels | None) -> conversions.ContinuousSystem:
    """The system that gives a sampled `plant` when its inputs are held, behind these dead times."""
    matrices = plant.A, plant.B, plant.C, plant.offset
    A, B, C, offset = matrices if plant.K is None else conversions.observable_part(*matrices)
    A, B, offset = conversions.undo_hold(A, B, offset, plant.dt, 0 if plant.are_states else QUICK_POLE)
    C = np.pad(C, ((0, 0), (0, len(A) - C.shape[1])))
    return conversions.ContinuousSystem(A, B, C, plant.D, offset, plant.output_offset, delay, channels)


def odd_above_one(poles: Array) -> bool:
    return bool(sum(pole.real > 1 and not pole.imag for pole in poles.tolist()) % 2)


def in_order(poles: Array) -> Array:
    """Poles from the largest in modulus, with each integrator at exactly 1."""
    poles = np.where(np.abs(poles - 1) < INTEGRATOR_TOLERANCE, 1, poles)
    return poles[np.lexsort((-poles.imag, -np.abs(poles)))]


_FIELDS = tuple(field.name for field in fields(LinearSystem))
