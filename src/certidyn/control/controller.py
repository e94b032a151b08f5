"""A controller that can be run, with what is known of its safety."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.control.loop import Margins
from certidyn.control.observer import operating_point, settled_estimate
from certidyn.data.arrays import Array, Frozen, Seed, as_floats, as_vector
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.results.sections import Bullets, Printed, Section, Table, Text
from certidyn.estimation.results.text import number
from certidyn.families.jump.system import JumpSystem
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.simulation import simulate

Setpoint = ArrayLike | Mapping[str, float]


@dataclass(eq=False, repr=False)
class Controller(Frozen, Printed):
    """u = -K x, with integral action `K_integral` on the channels that have a `setpoint`, and inputs within `limits`.

    x is the measured state, or an observer's prediction of the state of `system`. A jump system has one K per mode.

    `cost` is the mean cost per step that the noise causes on the model, so about the loop's own equilibrium.
    `cost_bound` holds, with stability, for every model in the fit's confidence set, and is infinite where that could
    not be shown. `grade` is "proven" or "approximate" as that set is, "nominal" for a system given without
    uncertainty, and "none" without a bound; `samples_needed` then estimates the further data for one. All this is
    about the loop while no input is at a limit.
    """

    system: LinearSystem | JumpSystem
    channels: Channels
    K: Array
    K_integral: Array
    setpoint: Array | None
    limits: Array | None
    grade: str
    cost: float
    cost_bound: float
    reasons: tuple[str, ...]
    margins: Margins | None = None
    samples_needed: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.reset()

    def __repr__(self) -> str:
        return f"Controller({self.grade}, cost={self.cost:.4g}, cost_bound={self.cost_bound:.4g})"

    @property
    def certified(self) -> bool:
        """Whether a finite-sample theorem shows that the loop is stable on the true system, within `cost_bound`."""
        return self.grade == "proven"

    @property
    def dt(self) -> float:
        """The time between calls of `step`."""
        return self.system.dt

    def reset(self, inputs: ArrayLike | None = None) -> None:
        """Forget the past. The next step takes over without a jump from `inputs`, or from the model's input at rest."""
        self._held = None if inputs is None else as_vector(inputs, "inputs", self.system.input_size)
        self._estimate: Array | None = None
        self._bias: Array | None = None

    def step(self, measurement: ArrayLike, mode: Any = None, *, setpoint: Setpoint | None = None) -> Array:
        """The input to apply now, from the present measurement. A `setpoint` replaces the one in force."""
        measured = as_floats(measurement, "measurement").ravel()
        if len(measured) != len(self.channels.measured) or not np.isfinite(measured).all():
            raise InputError(
                f"Got {measured.tolist()}; step needs a finite value for each of {self.channels.measured}."
            )
        if setpoint is not None:
            self._retarget(as_setpoint(setpoint, self.channels))
        model, K = self.system, self.K
        if model.modes:
            index = model.indices(None if mode is None else np.array([mode]))[0]
            if index < 0:
                raise InputError(f"The mode {mode!r} is missing; step needs one of {model.modes}.")
            return self._limited(-K[index] @ measured)
        (model,) = model.linear_parts
        if self._bias is None:
            self._start(model, measured)
        assert self._bias is not None
        state = measured if self._estimate is None else self._estimate
        wanted = self._bias - K @ state
        inputs = self._limited(wanted)
        if self.K_integral.size and self.setpoint is not None:
            # What a limit cut off is taken out of the integral, so that it cannot wind up.
            errors = (measured - self.setpoint)[~np.isnan(self.setpoint)]
            self._bias = self._bias + inputs - wanted - self.K_integral @ errors
        if model.K is not None:
            surprise = measured - model.observe(state[None], inputs[None])[0]
            self._estimate = model.step(state, inputs) + model.K @ surprise
        return inputs

    def simulate(
        self,
        steps: int,
        plant: LinearSystem | JumpSystem | None = None,
        *,
        initial: ArrayLike | None = None,
        rng: Seed = None,
    ) -> Trajectory:
        """A closed-loop run on the model, or on another `plant` with the same channels, by a fresh controller.

        It starts from the plant's state `initial`, by default where the plant rests with the inputs nearest to zero.
        """
        plant, fresh = plant or self.system, copy.copy(self)
        fresh.reset()
        if abs(plant.dt / self.dt - 1) > 0.01:
            raise InputError(
                f"The plant is sampled every {plant.dt:g} and the controller every {self.dt:g}. Make them equal."
            )
        idle = self._limited(np.zeros(plant.input_size))
        if initial is None:
            initial = plant.state_at_rest(idle) if isinstance(plant, LinearSystem) and plant.is_stable else 0.0
        if isinstance(plant, LinearSystem) and plant.D.any():
            plant, initial = (
                _read_before_acting(plant),
                np.append(as_vector(initial, "initial", plant.state_size), idle),
            )
        run = simulate(plant, steps, fresh.step, initial=initial, rng=rng)
        return replace(
            run, names=self.channels.measured, input_names=self.channels.inputs, time_unit=self.channels.time_unit
        )

    def sections(self) -> list[Section]:
        headline = {
            "proven": "certified. It stabilises every model that the data allows.",
            "approximate": "approximate. It stabilises every model within a large-sample bound, which is no guarantee.",
            "nominal": "nominal. It is designed for the system as given, with no allowance for error.",
            "none": "not certified. The data allows models for which no stability could be shown.",
        }[self.grade]
        step = f"{number(self.dt)} {self.channels.time_unit}".strip()
        bound = (
            f", and at most {number(self.cost_bound)} on any allowed model"
            if self.grade in ("proven", "approximate")
            else ""
        )
        cost = number(self.cost) if math.isfinite(self.cost) else "unbounded"
        facts = [Text(f"Cost per step: {cost} on the model{bound}.")]
        if self.margins is not None:
            gains = f"{number(self.margins.gain_low, 2)} to {number(self.margins.gain_high, 2)}"
            phase = f"{self.margins.phase:.0f} degrees"
            facts.append(Text(f"Disk margins: gain factors of {gains}, or a phase change of {phase}."))
        sections = [
            Section("grade", "Controller", [Bullets(self.reasons)], headline),
            Section("loop", "", facts, f"Run it every {step}."),
        ]
        states = (
            self.channels.measured if self.system.are_states else [f"x{index}" for index in range(self.K.shape[-1])]
        )
        labels = [f" in mode {mode}" for mode in self.system.modes] or [""]
        for label, K in zip(labels, self.K.reshape(-1, *self.K.shape[-2:]), strict=True):
            heading = f"Gain K of u = -K x{label}" + " (first columns)" * (len(states) > 8)
            sections.append(Section("gain", heading, [self._table(states, K)]))
        if self.K_integral.size and self.setpoint is not None:
            errors = [
                f"{name} - {number(goal)}"
                for name, goal in zip(self.channels.measured, self.setpoint, strict=True)
                if not np.isnan(goal)
            ]
            sections.append(
                Section("integral gain", "Gain on the summed errors", [self._table(errors, self.K_integral)])
            )
        return sections

    def _table(self, columns: Sequence[str], gain: Array) -> Table:
        rows = [[name, *map(number, row[:8])] for name, row in zip(self.channels.inputs, gain, strict=True)]
        return Table(rows, ["", *columns[:8]])

    def _limited(self, inputs: Array) -> Array:
        return inputs if self.limits is None else np.clip(inputs, *self.limits)

    def _start(self, model: LinearSystem, measured: Array) -> None:
        held = self._limited(operating_point(model, measured)[1]) if self._held is None else self._held
        self._estimate = None if model.K is None else settled_estimate(model, measured, held)
        if self.K_integral.size:
            self._bias = held + self.K @ (measured if self._estimate is None else self._estimate)
        else:
            self._bias = self._feedforward(model)

    def _feedforward(self, model: LinearSystem) -> Array:
        if self.setpoint is None:
            return np.zeros(model.input_size)
        state, inputs = operating_point(model, self.setpoint)
        return inputs + self.K @ state

    def _retarget(self, setpoint: Array) -> None:
        if self.setpoint is None or (np.isnan(setpoint) != np.isnan(self.setpoint)).any():
            raise InputError(
                "A new set point must be for the channels that had one in lqr. Design again to change those."
            )
        self.setpoint = setpoint
        if self._bias is not None and not self.K_integral.size and isinstance(self.system, LinearSystem):
            self._bias = self._feedforward(self.system)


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


def _read_before_acting(plant: LinearSystem) -> LinearSystem:
    """A plant whose direct term shows the previous input, as when a rig reads its sensors and then acts."""
    inputs = plant.input_size
    return replace(
        plant,
        A=np.pad(plant.A, (0, inputs)),
        B=np.vstack([plant.B, np.eye(inputs)]),
        C=np.hstack([plant.C, plant.D]),
        D=np.zeros(plant.D.shape),
        offset=np.pad(plant.offset, (0, inputs)),
        K=None if plant.K is None else np.pad(plant.K, ((0, inputs), (0, 0))),
        noise_cov=np.pad(plant.noise_cov, (0, inputs)) if plant.K is None else plant.noise_cov,
        state_mean=None,
        state_cov=None,
        disturbance_size=0,
    )
