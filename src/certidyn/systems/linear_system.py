"""The linear time-invariant system."""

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
from certidyn.guarantees.noise import covariance_root
from certidyn.systems import conversions, start
from certidyn.systems.analysis.steady_state import INTEGRATOR_TOLERANCE, Split
from certidyn.systems.kalman import KalmanFilter
from certidyn.systems.system import System

FEW_STATES = 12  # with more, the poles cost far more than an inverse
BATCH_ENTRIES = 2**20  # of the matrices that one call of NumPy is given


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
        return in_order(np.linalg.eigvals(self.plant.A))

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
        plant, points = self.plant, np.exp(1j * self.dt * as_floats(frequencies, "frequencies").ravel())
        identity, responses = np.eye(plant.state_size), []
        for part in np.array_split(points, 1 + len(points) * plant.A.size // BATCH_ENTRIES):
            shifted = part[:, None, None] * identity - plant.A
            if 1 in part and 1 in self.poles:  # an integrator's response at frequency 0 is its infinite gain
                shifted[part == 1] = identity
            responses.append(
                np.linalg.solve(shifted.swapaxes(1, 2), plant.C.T[None]).swapaxes(1, 2) @ plant.B + plant.D
            )
        response = np.concatenate(responses)
        if 1 in points:
            response[points == 1] = self.gain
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
        from certidyn.systems.delays import with_delays_apart

        if (delayed := with_delays_apart(self)) is not self:
            return delayed.to_continuous()
        return conversions.to_continuous(self.plant, self.dead_time, self.channels)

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
        from certidyn.systems.sampled import with_dead_time

        rates = cls(A, B, offset=offset, dt=dt)
        A, B, offset = conversions.apply_hold(rates.A, rates.B, rates.offset, rates.dt)
        system = cls(A, B, C, D, offset=offset, dt=dt, **options)
        return with_dead_time(system, rates, delay) if as_floats(delay, "delay").any() else system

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

    @property
    def linear_parts(self) -> "list[LinearSystem]":
        return [self]

    @property
    def transition(self) -> Array:
        """As a system with one mode, which always follows itself."""
        return np.ones((1, 1))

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

    def name_channels(self, channels: Channels) -> None:
        """Remember the names and the unit of time of the log behind this system, which its exports use."""
        self.keep(channels=channels)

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
        if (known := vars(self).get("_last_start")) is None or known[0] != key:
            known = vars(self)["_last_start"] = key, self._likeliest_start(head)  # each score asks for the same one
        return np.array(known[1])

    def _likeliest_start(self, head: Trajectory) -> Array:
        form = self.innovation_form()
        if np.isnan(head.drive[:-1]).any():
            raise InputError(f"The first {self.warmup} rows set the initial state, and lack an input. Cut them off.")
        mean = np.zeros(self.state_size) if self.state_mean is None else self.state_mean
        if self.at_rest:
            mean = self.state_at_rest(np.nan_to_num(head.drive[0]))
        found = KalmanFilter(form, mean).run(head.measured, head.drive, with_slopes=True)
        is_read = ~np.isnan(found.errors)
        errors, sizes = found.errors[is_read], np.sqrt(found.variances[is_read])
        if not errors.size or not self.state_size:
            return mean
        if not form.noise_cov.diagonal().all() and self.at_rest and errors.any():
            sizes *= 1e-8 * np.abs(errors).max()
        slopes, targets = found.slopes[is_read] / sizes[:, None], errors / sizes
        if self.state_cov is not None:
            return mean + start.likely_shift(slopes, targets, covariance_root(self.state_cov))[0]
        if not self.at_rest:
            return mean + start.free_shift(slopes, targets)
        known = None if self.state_mean is None else self.state_mean - mean
        return mean + start.shift_from_rest(form, slopes, targets, known)

    @cached_property
    def _forgets(self) -> bool:
        """Whether the predictor's state after the warmup is the same from every start, as an ARX model's is."""
        return self.K is not None and not np.linalg.matrix_power(self.A - self.K @ self.C, self.warmup).any()


def odd_above_one(poles: Array) -> bool:
    return bool(sum(pole.real > 1 and not pole.imag for pole in poles.tolist()) % 2)


def in_order(poles: Array) -> Array:
    """Poles from the largest in modulus, with each integrator at exactly 1."""
    poles = np.where(np.abs(poles - 1) < INTEGRATOR_TOLERANCE, 1, poles)
    return poles[np.lexsort((-poles.imag, -np.abs(poles)))]


_FIELDS = tuple(field.name for field in fields(LinearSystem))
