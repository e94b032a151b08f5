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
    problem = controller.problem
    steps = math.ceil(min(max(problem.horizon, LOOP_TIMES / problem.speed, 2 * problem.ramp), MOST_HORIZON))
    plants = [controller.system, *draws][: np.clip(STEPS // steps, 2, MOST_PLANTS)]
    runs = [_outputs(controller, plant, LOAD * has_spans * controller.spans, steps) for plant in plants]
    failures = sum(len(run) < steps or not _has_settled(run / problem.output_units) for run in runs)
    trial = "With its constraints, on the way to the set point" + (
        f" against a load of {LOAD:.0%}" if has_spans else ""
    )
    where = "the model" + (f" and {len(plants) - 1} of the hardest drawn plants" if len(plants) > 1 else "")
    if failures:
        text = f"{trial}, it did not settle in {failures} of its trials on {where}."
        return False, Note("constraints", f"{text} Widen the limits, the rate or the bounds, or lower the sensitivity.")
    text, (low, high) = f"{trial}, it settles on {where}.", controller.bounds
    ends = np.array([run[-1] for run in runs])
    excesses = np.maximum(low - ends, ends - high).max(axis=0)
    for name, excess, travel in zip(controller.channels.measured, excesses, np.ptp(runs[0], axis=0), strict=True):
        if excess > SETTLED**2 * travel:
            text += f" {name} then stays up to {number(excess, 2)} outside its bounds."
    return True, Note("constraints", text)


def _outputs(controller: MPC, plant: LinearSystem, load: Array, steps: int) -> Array:
    """The measurements without noise, cut short if the loop runs away or finds no plan."""
    fresh, outputs, moved = copy.copy(controller), plant.output_size, len(load)
    fresh.course = None
    fresh.reset()
    level = np.zeros(outputs) if controller.levels is None else controller.levels[:outputs]
    if controller.levels is None and controller.setpoint is not None and not plant.is_stable:
        level = np.nan_to_num(controller.setpoint)
    idle = (fresh.law.idle @ fresh.first_signals(level)).clip(*controller.limits)
    A, B, C, D, taps = *(getattr(plant.core.plant, letter) for letter in "ABCD"), plant.taps
    depth, far = int(taps.depths.max()) + 1, RUNAWAY * controller.problem.output_units
    state, inputs, measured = np.zeros(len(A)), np.zeros((depth + steps, plant.input_size)), []
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for t in range(depth, depth + steps):
            measured.append(level + C @ state + D @ inputs[t - np.maximum(taps.lags, 1), taps.sources])
            if fresh.status or (np.abs(measured[-1] - level) > far).any():
                break
            inputs[t, :moved] = fresh.step(measured[-1]) - idle + load
            state = A @ state + B @ inputs[t - taps.lags, taps.sources]
    return np.array(measured)


def _has_settled(outputs: Array) -> bool:
    return bool(
        np.ptp(outputs[-2 - len(outputs) // 5 :], axis=0).max() <= SETTLED * np.ptp(outputs, axis=0).max() + 1e-6
    )
