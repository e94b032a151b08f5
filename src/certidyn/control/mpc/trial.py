"""A predictive controller with its constraints, tried on plants that the data allows."""

import copy
import math
import warnings
from collections.abc import Sequence

import numpy as np

from certidyn.control.mpc.controller import MPC
from certidyn.control.mpc.problem import LOOP_TIMES, MOST_HORIZON
from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.estimation.results.text import number
from certidyn.systems.linear_system import LinearSystem

LOAD = 0.05  # of each input's span
STEPS, MOST_PLANTS = 3000, 6  # in all, though the model and one draw are always tried
SETTLED = 0.1  # of its whole range: how far an output may still move in the last fifth of a trial
RUNAWAY = 1e6  # times what the inputs can do at the loop's speed


def try_constraints(controller: MPC, draws: Sequence[LinearSystem], *, has_spans: bool) -> tuple[bool, Note]:
    """Whether the loop settles on the model and on the first few `draws`, and a note of that.

    It starts at rest at the data's operating point, and meets its set point and a load on every input at once. Without
    `has_spans`, nothing says how large a load may be, and there is none.
    """
    problem, load = controller.problem, LOAD * controller.spans if has_spans else 0 * controller.spans
    steps = math.ceil(min(max(problem.horizon, LOOP_TIMES / (problem.calm * problem.speed)), MOST_HORIZON))
    plants = [controller.system, *draws][: np.clip(STEPS // steps, 2, MOST_PLANTS)]
    runs: list[Array] = []
    trial = "With its constraints, on the way to the set point"
    trial += f" against a load of {LOAD:.0%}" if has_spans else ""
    for plant in plants:
        if (run := _settling(controller, plant, load, steps)) is None:
            text = f"{trial}, it did not settle on {'a drawn plant' if runs else 'the model'}."
            return False, Note("constraints", f"{text} Widen the constraints, or lower the sensitivity.")
        runs.append(run)
    where = "the model" + (f" and {len(plants) - 1} of the hardest drawn plants" if len(plants) > 1 else "")
    text, (low, high) = f"{trial}, it settles on {where}.", controller.bounds
    ends = np.array([run[-1] for run in runs])
    excesses = np.maximum(low - ends, ends - high).max(axis=0)
    for name, excess, travel in zip(controller.channels.measured, excesses, np.ptp(runs[0], axis=0), strict=True):
        if excess > SETTLED**2 * travel:
            text += f" {name} then stays up to {number(excess, 2)} outside its bounds."
    return True, Note("constraints", text)


def _settling(controller: MPC, plant: LinearSystem, load: Array, steps: int) -> Array | None:
    """The measurements without noise, in rounds of so many steps until they have settled. None if they never do."""
    fresh, level, units = copy.copy(controller), _start(controller), controller.problem.output_units
    if fresh.course is not None:
        fresh.setpoint, fresh.course = fresh.course[-1], None
    fresh.reset()
    idle = (fresh.law.idle @ fresh.first_signals(level)).clip(*controller.limits)
    core, sources, lags = plant.core.plant, plant.taps.sources, plant.taps.lags
    inputs = np.zeros((MOST_HORIZON + lags.max(initial=0) + 1, plant.input_size))  # its last rows are the past
    state, changes = np.zeros(core.state_size), []
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for t in range(MOST_HORIZON):
            changes.append(core.C @ state + core.D @ inputs[t - np.maximum(lags, 1), sources])
            inputs[t, : len(load)] = fresh.step(level + changes[-1]) - idle + load
            state = core.A @ state + core.B @ inputs[t - lags, sources]
            if fresh.status or (np.abs(changes[-1]) > RUNAWAY * units).any():
                break
            if not len(changes) % steps and _has_settled(np.array(changes) / units):
                return level + np.array(changes)
    return None


def _start(controller: MPC) -> Array:
    """The outputs in the data. With none, a stable plant rests on its least inputs, another at its set point."""
    system, setpoint = controller.system, controller.setpoint
    if controller.levels is not None:
        return controller.levels[: system.output_size]
    if not system.is_stable:
        return np.zeros(system.output_size) if setpoint is None else np.nan_to_num(setpoint)
    inputs = controller.input_levels
    inputs[: len(controller.spans)] = np.clip(0, *controller.limits)
    return np.asarray(system.observe(system.state_at_rest(inputs)[None], inputs[None])[0])


def _has_settled(outputs: Array) -> bool:
    return bool(
        np.ptp(outputs[-2 - len(outputs) // 5 :], axis=0).max() <= SETTLED * np.ptp(outputs, axis=0).max() + 1e-6
    )
