"""Run a controller: step by step on a rig, or in closed loop with a model."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.control.filtering import DRIFT_LEAK
from certidyn.control.law import Law, limited
from certidyn.control.plants import rest
from certidyn.data.arrays import Array, Frozen, Seed, as_count, as_floats, as_signal, as_vector
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.trajectory import LARGEST_VALUE, Channels, Trajectory
from certidyn.estimation.results.sections import Printed
from certidyn.estimation.results.text import number
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.simulation import simulate
from certidyn.systems.switching import SwitchingSystem
from certidyn.systems.system import System

Setpoint = ArrayLike | Mapping[str, float]


class Running(Frozen, Printed):
    """Base of the controllers. `system` is the model, and `plants` are a few others that the data allows.

    `levels` is the data's operating point: the mean of each measured channel, then of each input.

    `held` and `signals` are its state, which is saved with it: the inputs to take over from, and the law's vector once
    it has made a step.
    """

    system: Any
    channels: Channels
    setpoint: Array | None
    limits: Array | None
    grade: str
    levels: Array | None
    plants: tuple[LinearSystem, ...]
    held: Array | None = None
    signals: Array | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        signals = self.signals
        self.reset(self.held)
        if signals is not None:
            if signals.shape != (sum(map(len, self.law.places)),) or not np.isfinite(signals).all():
                raise InputError("The signals are not a state of this controller. Leave them out to start afresh.")
            self.signals = signals.copy()

    def __setattr__(self, name: str, value: Any) -> None:
        """A set point may be assigned in any form that `step` takes."""
        is_loose = name == "setpoint" and not (value is None or isinstance(value, np.ndarray))
        super().__setattr__(name, as_setpoint(value, self.channels) if is_loose else value)

    @property
    @abstractmethod
    def law(self) -> Law: ...

    @property
    @abstractmethod
    def tracked(self) -> Array:
        """The positions of the measured channels that have a set point."""

    @abstractmethod
    def broken_loops(self) -> Array:
        """The loop's response, broken at each input in turn, (plants, frequencies, inputs). The model comes first."""

    @property
    def certified(self) -> bool:
        """Whether a finite-sample theorem shows that the loop is stable on the true system."""
        return self.grade == "proven"

    @property
    def dt(self) -> float:
        """The time between calls of `step`."""
        return float(self.system.dt)

    @property
    def period(self) -> str:
        """`dt` as it is printed."""
        return f"{number(self.dt)} {self.channels.time_unit}".strip()

    @property
    def input_levels(self) -> Array:
        count = len(self.channels.inputs)
        return np.zeros(count) if self.levels is None else self.levels[-count:]

    def as_system(self) -> LinearSystem:
        """The whole controller, with its observer, filters and integrators, while no limit is active.

        Its inputs are the measurements, then the set points, then the measured disturbances.
        """
        if self.system.modes:
            raise InputError("A controller with a gain for each mode is no one linear system. Use K[mode].")
        return self.law.as_system(self.tracked, self.dt)

    def to_control(self) -> Any:
        """`as_system()` as a python-control `StateSpace`, with time in seconds if the log's unit is known."""
        return self.as_system().to_control()

    def reset(self, inputs: ArrayLike | None = None) -> None:
        """Forget the past. The next step takes over without a jump from `inputs`, or from the model's input at rest."""
        self.held = None if inputs is None else as_vector(inputs, "inputs", len(self.channels.manipulated))
        self.signals = None

    def step(
        self,
        measurement: ArrayLike,
        mode: Any = None,
        *,
        setpoint: Setpoint | None = None,
        disturbances: ArrayLike | None = None,
    ) -> Array:
        """The inputs to apply now, from the present measurement. A `setpoint` replaces the one in force.

        `disturbances` are the present readings of the measured ones, for feedforward. Without them, the last readings
        hold, or at first their means in the data.
        """
        measured, index = _readings(measurement, "measurement", self.channels.measured), self._mode_index(mode)
        loads = None if disturbances is None else _readings(disturbances, "disturbances", self.channels.disturbances)
        if setpoint is not None:
            goal = as_setpoint(setpoint, self.channels)
            if not np.array_equal(np.flatnonzero(~np.isnan(goal)), self.tracked):
                names = tuple(self.channels.measured[index] for index in self.tracked)
                raise InputError(f"A new set point must be for the channels that had one in the design: {names}.")
            self.setpoint = goal
        law, is_first = self.law, self.signals is None
        if self.signals is None:
            self.signals = self.first_signals(measured)
        self.signals[law.places.measured] = measured
        if self.setpoint is not None:
            self.signals[law.places.setpoint[self.tracked]] = self.setpoint[self.tracked]
        if loads is not None:
            self.signals[law.places.disturbances] = loads
        if is_first:
            law.begin(self.signals, self.limits, self.held)
        return law.advance(self.signals, self.limits, index)

    def first_signals(self, measured: Array) -> Array:
        """The law's vector before the first step. Until there is a set point, the first measurement is held."""
        places = self.law.places
        signals = np.zeros(sum(map(len, places)))
        signals[places.one], signals[places.measured], signals[places.setpoint] = 1, measured, measured
        signals[places.disturbances] = self.input_levels[len(self.channels.manipulated) :]
        if self.setpoint is not None:
            signals[places.setpoint[self.tracked]] = self.setpoint[self.tracked]
        return signals

    def simulate(
        self,
        steps: int,
        plant: System | None = None,
        *,
        initial: ArrayLike | None = None,
        disturbances: ArrayLike | None = None,
        rng: Seed = None,
    ) -> Trajectory:
        """A closed-loop run on the model, or on another `plant` with the same channels, by a fresh controller.

        It starts from the plant's state `initial`. By default, a controller with a set point starts its model at the
        data's operating point, and any other run where the plant rests with the inputs nearest to zero. `disturbances`
        has a row of the measured ones for each step; they otherwise stay at their means.
        """
        plant, fresh, own = plant or self.system, copy.copy(self), self.channels
        assert plant is not None
        fresh.reset()
        if abs(plant.dt / self.dt - 1) > 0.01:
            raise InputError(
                f"The plant is sampled every {plant.dt:g} and the controller every {self.dt:g}. Make them equal."
            )
        if plant.input_size != len(own.inputs):
            raise InputError(f"The plant has {plant.input_size} inputs, and the controller's model has {own.inputs}.")
        loads = self._loads(disturbances, as_count(steps, "steps", 1))
        state, idle = self._at_rest(plant, loads[0])
        initial = state if initial is None else initial
        rows = iter(loads)

        def policy(measurement: Array, mode: Any = None) -> Array:
            load = next(rows)
            return np.append(fresh.step(measurement, mode, disturbances=load if len(load) else None), load)

        if plant.has_direct_term:
            run = _reading_first(plant, steps, policy, as_vector(initial, "initial", plant.state_size), idle, rng)
        else:
            run = simulate(plant, steps, policy, initial=initial, rng=rng)
        names: dict[str, Any] = {"names": own.measured, "input_names": own.inputs}
        return replace(run, **names, disturbance_names=own.disturbances, time_unit=own.time_unit)

    @property
    def may_not_recover(self) -> bool:
        """Whether the plant is unstable and an input has a limit, so that a large upset cannot be brought back."""
        is_limited = self.limits is not None and bool(np.isfinite(self.limits).any())
        return is_limited and isinstance(self.system, LinearSystem) and self.system.spectral_radius > 1 + 1e-9

    def _mode_index(self, mode: Any) -> int:
        if not isinstance(self.system, SwitchingSystem):
            if mode is not None:
                raise InputError(f"Got the mode {mode!r}, and this model has none. Write step(y, setpoint=...).")
            return 0
        if (index := self.system.indices(None if mode is None else np.array([mode]))[0]) < 0:
            raise InputError(f"The mode {mode!r} is missing; step needs one of {self.system.modes}.")
        return int(index)

    def _loads(self, disturbances: ArrayLike | None, steps: int) -> Array:
        means = self.input_levels[len(self.channels.manipulated) :]
        loads = np.tile(means, (steps, 1)) if disturbances is None else as_signal(disturbances, "disturbances")
        if loads.shape != (steps, len(means)):
            raise InputError(
                f"disturbances has shape {loads.shape}; {steps} steps need a row each of {self.channels.disturbances}."
            )
        return loads

    def _at_rest(self, plant: System, loads: Array) -> tuple[ArrayLike, Array]:
        """The state and the inputs from which a simulation starts."""
        moved = len(self.channels.manipulated)
        levels = self.levels if len(self.tracked) and plant is self.system else None
        idle = np.append(limited(np.zeros(moved) if levels is None else self.input_levels[:moved], self.limits), loads)
        if not isinstance(plant, LinearSystem):
            return 0.0, idle
        if plant.spectral_radius < 1 - 2 * DRIFT_LEAK:  # a controller's own model may leak where the plant integrates
            return plant.state_at_rest(idle), idle
        if levels is None:
            return 0.0, idle
        state, inputs = rest(plant, levels[: plant.output_size, None], idle[:, None], moved)
        return state[:, 0], inputs[:, 0]


def as_setpoint(setpoint: Setpoint, channels: Channels) -> Array:
    """One value per measured channel, with NaN for those that are free."""
    if isinstance(setpoint, Mapping):
        for name in setpoint:
            if name not in channels.measured:
                raise unknown_name("measured channel", str(name), channels.measured)
        setpoint = [setpoint.get(name, np.nan) for name in channels.measured]
    values = as_floats(setpoint, "setpoint").ravel()
    if len(values) != len(channels.measured) or np.isinf(values).any() or np.isnan(values).all():
        raise InputError(
            f"setpoint is {values.tolist()}; it needs a number, or NaN if free, for each of {channels.measured}."
        )
    return values


def as_limits(limits: ArrayLike | None, inputs: int) -> Array | None:
    """A row of lower limits and a row of upper ones."""
    if limits is None:
        return None
    bounds = as_floats(limits, "limits")
    if bounds.shape[-1:] == (2,):  # None leaves an end open
        bounds = np.where(np.equal(np.array(limits, object), None), [-np.inf, np.inf], bounds)  # type: ignore[call-overload]
    if bounds.shape not in ((2,), (inputs, 2)) or not (bounds[..., 0] < bounds[..., 1]).all():
        raise InputError(
            f"limits is {bounds.tolist()}; it needs (low, high) with low below high, once or for each input."
        )
    return np.broadcast_to(bounds, (inputs, 2)).T.copy()


def _reading_first(
    plant: System, steps: int, policy: Callable[[Array], Array], state: Array, last: Array, rng: Seed
) -> Trajectory:
    """A run in which a direct term shows the `last` input, as when a rig reads its sensors and then acts."""
    draws = np.random.default_rng(rng).standard_normal((steps, len(plant.disturbance_cov)))
    measured, applied = [], [last]
    for step, noise in enumerate(plant.scale_noise(draws, None)[:, None]):
        measured.append(plant.observe(state[None], applied[-1][None], noise)[0])
        if not np.abs(measured[-1]).max() <= LARGEST_VALUE:
            raise InputError(f"The simulation diverges, passing {LARGEST_VALUE:g} at step {step}. Use fewer steps.")
        applied.append(policy(measured[-1]))
        state = plant.rollout(state, applied[-1][None], noise)[-1]
    return Trajectory(outputs=np.array(measured), inputs=np.array(applied[1:]), dt=plant.dt)


def _readings(values: ArrayLike, name: str, channels: tuple[str, ...]) -> Array:
    readings = as_floats(values, name).ravel()
    if len(readings) != len(channels) or not np.isfinite(readings).all():
        raise InputError(f"Got {readings.tolist()} as {name}; step needs a finite value for each of {channels}.")
    return readings
