"""How a test signal reaches a plant: directly, or through a controller that keeps running."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from certidyn.data.arrays import Array, as_floats, as_matrix
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.system import System

DERIVATIVE_FILTER = 10  # the derivative time over that of its filter, where none is given


@dataclass(frozen=True, eq=False)
class Rig:
    """A plant that rests on the inputs `level` until a signal moves it.

    The signal adds to the first inputs. With a `controller`, which takes the changes of the signal and then of the
    measurements and gives those of the manipulated inputs, the plant must be linear. A nonlinear plant rests
    `near` a state.
    """

    channels: Channels
    level: Array
    controller: LinearSystem | None = None
    near: Array | None = None

    def run(self, system: System, signal: Array, rng: np.random.Generator | None = None) -> Trajectory:
        """The log of a test, after `system.warmup` rows at rest. Without `rng` it has no noise."""
        signal = np.vstack([np.zeros((system.warmup, signal.shape[1])), signal])
        noise = np.zeros((len(signal), len(system.disturbance_cov)))
        if rng is not None:
            noise = system.scale_noise(rng.standard_normal(noise.shape), None)
        inputs = np.tile(self.level, (len(signal), 1))
        if self.controller is None:
            inputs[:, : signal.shape[1]] += signal
            with np.errstate(all="ignore"):
                measured = system.observe(system.rollout(self._rest(system), inputs[:-1], noise[:-1]), inputs, noise)
        else:
            assert isinstance(system, LinearSystem)
            loop, drive = self._closed(system), np.hstack([signal, noise])
            moves = loop.observe(loop.rollout(np.zeros(loop.state_size), drive[:-1]), drive)
            start, rate = self.resting(system)
            measured = start + np.outer(np.arange(len(signal)), rate) + moves[:, : system.output_size]
            inputs[:, : self.controller.output_size] += moves[:, system.output_size :]
        if not np.abs(measured).max() < 1e100:
            raise InputError("The model diverges under this input. Use a smaller one, or stabilising feedback.")
        return self.channels.run(measured, inputs)

    def resting(self, system: LinearSystem) -> tuple[Array, Array]:
        """The measurements at rest, and how far an integrator moves them in each sample."""
        state = system.state_at_rest(self.level)
        first, second = system.observe(np.array([state, system.step(state, self.level)]), np.tile(self.level, (2, 1)))
        return first, (second - first) * system.slope.any(axis=1)

    def poles(self, system: LinearSystem) -> Array:
        """Those that the signal can reach, the controller's included."""
        return system.poles if self.controller is None else self._closed(system.plant).poles

    def holds(self, system: System) -> bool:
        """Whether a test can be run on this system: neither it nor its predictor grows, though they may integrate."""
        if not isinstance(system, LinearSystem):
            return True
        own = system.core
        forgetting = np.zeros(1) if own.K is None else np.linalg.eigvals(own.A - own.K @ own.C)
        return bool(np.abs(self.poles(system)).max(initial=0) <= 1 and np.abs(forgetting).max(initial=0) <= 1 + 1e-6)

    def _rest(self, system: System) -> Array:
        if isinstance(system, LinearSystem):
            return system.state_at_rest(self.level)
        state = system.equilibrium(self.level, self.near)
        return np.asarray(self.near if state is None else state)

    def _closed(self, plant: LinearSystem) -> LinearSystem:
        """From the signal and the noise to the changes of the measurements and of the manipulated inputs."""
        controller = self.controller
        assert controller is not None
        if plant.D[:, : controller.output_size].any():
            raise InputError("Feedback needs a model without a direct term D. Fit it with a delay of at least 1.")
        signals = controller.input_size - plant.output_size
        sizes = np.cumsum([plant.state_size, controller.state_size, signals, len(plant.disturbance_cov)])
        # Every quantity is a matrix over the two states, the signal and the noise.
        x, own, signal, noise = np.split(np.eye(sizes[-1]), sizes[:-1])
        y = plant.C @ x
        if plant.K is not None or plant.sensor_cov is not None:
            y += noise[-len(y) :]
        seen = np.vstack([signal, y])
        u = controller.C @ own + controller.D @ seen
        pushed = plant.A @ x + plant.B[:, : len(u)] @ u + (noise[: len(x)] if plant.K is None else plant.K @ noise)
        A, B = np.hsplit(np.vstack([pushed, controller.A @ own + controller.B @ seen]), [sizes[1]])
        return LinearSystem(A, B, *np.hsplit(np.vstack([y, u]), [sizes[1]]))


def static_feedback(feedback: Any, channels: Channels) -> LinearSystem:
    """The controller u = signal - K y."""
    gain = as_matrix(feedback, "feedback", len(channels.manipulated), len(channels.measured))
    direct = np.hstack([np.eye(len(gain)), -gain])
    return LinearSystem(0, np.zeros((1, direct.shape[1])), np.zeros((len(gain), 1)), direct, dt=channels.dt)


def as_controller(given: Any, channels: Channels) -> LinearSystem:
    """The controller whose signal is its set points, from a system of the errors, a PID tuning or (kp, ti, td)."""
    if not isinstance(given, LinearSystem):
        if hasattr(given, "kp"):
            given = given.kp, given.ti, given.td, given.filter_time
        given = _pid(as_floats(given, "controller"), channels.dt)
    needed = len(channels.measured), len(channels.manipulated)
    if (given.input_size, given.output_size) != needed:
        raise InputError(
            f"The controller takes {given.input_size} errors and moves {given.output_size} inputs, and this model has "
            f"{needed[0]} outputs and {needed[1]} inputs. Give a LinearSystem from all the errors to all the inputs."
        )
    if not np.isclose(given.dt, channels.dt, rtol=1e-3, atol=0):
        raise InputError(f"The controller steps by {given.dt:g} and the model by {channels.dt:g}. Resample it.")
    return LinearSystem(given.A, np.hstack([given.B, -given.B]), given.C, np.hstack([given.D, -given.D]), dt=given.dt)


def _pid(terms: Array, dt: float) -> LinearSystem:
    """kp (e + integral(e) / ti + td de/dt), by backward differences."""
    is_valid = terms.ndim == 1 and 2 <= len(terms) <= 4
    if not (is_valid and terms[0] and np.isfinite(np.delete(terms, 1)).all() and terms[1] > 0 <= terms[1:].min()):
        raise InputError(
            f"controller is {terms.tolist()}; give (kp, ti) or (kp, ti, td) with times in the log's unit, the result "
            "of pid, or a LinearSystem from the errors to the inputs."
        )
    kp, ti, td = [*terms, 0][:3]
    lag = terms[3] if len(terms) == 4 else td / DERIVATIVE_FILTER
    summed, rate, kept = kp * dt / ti, kp * td / (lag + dt), lag / (lag + dt)
    # The states are the sum of the errors so far, and the error through the derivative's filter.
    return LinearSystem(np.diag([float(summed != 0), kept]), [1, 1 - kept], [summed, -rate], kp + summed + rate, dt=dt)
