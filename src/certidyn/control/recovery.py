"""What limits leave a controller: the step that it can afford, and from how far it brings an unstable plant back."""

import math
from dataclasses import replace

import numpy as np

from certidyn.control.law import limited
from certidyn.control.plants import rest
from certidyn.control.responses import step_responses
from certidyn.control.running import Running
from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.estimation.results.text import number
from certidyn.systems.linear_system import LinearSystem

GROWTH = 40  # a trial lasts until the slowest growing mode, left alone, has grown by e to this power
MOST_STEPS, MOST_NAMED = 4000, 4
SHARES = np.linspace(0.02, 1, 50)  # of the distance beyond which no input could hold the mode


def limit_notes(controller: Running) -> list[Note]:
    return [*_recovery_notes(controller), *_step_notes(controller)]


def _step_notes(controller: Running) -> list[Note]:
    """The largest step in each set point, or else in each reading, after which no input reaches a limit."""
    model, limits, tracked = controller.system, controller.limits, controller.tracked.tolist()
    if limits is None or not isinstance(model, LinearSystem):
        return []
    moved, names = limits.shape[1], controller.channels.measured
    inputs = rest(model, _goal(controller)[:, None], controller.input_levels[:, None], moved)[1][:moved, 0]
    room = np.minimum(inputs - limits[0], limits[1] - inputs)
    if (room <= 0).any():
        return []
    alone, sizes = replace(controller, plants=()), []  # type: ignore[type-var]
    for index in (tracked or range(len(names)))[:MOST_NAMED]:
        moves = step_responses(alone, **{"setpoint" if tracked else "reading": index}).inputs[:, 0]
        if 1e-15 < (effort := float((np.abs(moves).max(axis=0) / room).max())) < 1e15:
            sizes.append(f"{number(1 / effort, 3)} in {'the set point of ' if tracked else ''}{names[index]}")
    if not sizes:
        return []
    text = f"The limits allow a step of up to {', or '.join(sizes)}. A larger one saturates the input"
    return [Note("step", f"{text}, and the margins do not cover that. Move more slowly, or design more gently.")]


def _recovery_notes(controller: Running) -> list[Note]:
    """For each growing mode, how far the model may be displaced along it for this controller to bring it back.

    The loop is run without noise from rest at its set point, so the controller learns of the displacement only through
    its measurements.
    """
    model, limits = controller.system, controller.limits
    if limits is None or not isinstance(model, LinearSystem) or model.spectral_radius <= 1:
        return []
    moved, goal = limits.shape[1], _goal(controller)
    state, inputs = (one[:, 0] for one in rest(model, goal[:, None], controller.input_levels[:, None], moved))
    opening = "The plant is unstable, so the limits decide from where it can recover, whatever the grade."
    if (limited(inputs[:moved], limits) != inputs[:moved]).any():
        return [Note("recovery", f"{opening} They do not let it rest at its set point, so it will run away.")]
    directions = _growing_directions(model, np.abs(limits - inputs[:moved]))
    starts = np.reshape(
        [state + sign * share * one for one in directions for sign in (-1, 1) for share in SHARES], (-1, len(state))
    )
    returned = _returns(controller, state, inputs, starts).reshape(len(directions), 2, len(SHARES))
    ranges = []
    for direction, (below, above) in zip(directions, np.cumprod(returned, axis=2).sum(axis=2), strict=True):
        seen = model.observe((state + direction)[None], inputs[None])[0] - model.observe(state[None], inputs[None])[0]
        ends = sorted(SHARES[0] * np.array([-below, above]), key=lambda share: share * seen[np.argmax(np.abs(seen))])
        ranges.append(
            " with ".join(
                f"{name} off by {number(ends[0] * change, 3)} to {number(ends[1] * change, 3)}"
                for name, change in zip(controller.channels.measured[:4], seen, strict=False)
                if abs(change) > 1e-9 * np.abs(seen).max()
            )
        )
    if not ranges:
        return []
    text = f"On the model it recovers from {', or from '.join(ranges)}, and noise or a load can take it further."
    return [Note("recovery", f"{opening} {text}")]


def _goal(controller: Running) -> Array:
    if controller.setpoint is not None:
        return controller.setpoint
    size = len(controller.channels.measured)
    return controller.levels[:size] if len(controller.tracked) and controller.levels is not None else np.zeros(size)


def _growing_directions(model: LinearSystem, room: Array) -> list[Array]:
    """For each growing mode, the displacement from which the inputs, with this `room` each way, could just hold it."""
    plant, directions = model.prompt, []
    poles, shapes = np.linalg.eig(plant.A)
    pushes = (np.linalg.pinv(shapes) @ plant.B)[:, : room.shape[1]]
    widest = np.where(np.isfinite(room), room, 0).max(axis=0)
    for pole, shape, push in zip(poles, shapes.T, pushes, strict=True):
        if abs(pole) > 1 + 1e-9 and pole.imag >= 0 and (reach := np.abs(push) @ widest / (abs(pole) - 1)):
            seen = plant.C @ shape
            turned = shape * np.exp(-1j * np.angle(seen[np.argmax(np.abs(seen))]))
            directions.append(np.zeros(model.state_size))
            directions[-1][: plant.state_size] = reach * (2 if pole.imag else 1) * turned.real
    return directions


def _returns(controller: Running, state: Array, inputs: Array, starts: Array) -> Array:
    """Whether the loop that was at rest stays bounded after the plant's state is moved to each of the `starts`."""
    model, law, limits = controller.system, controller.law, controller.limits
    at_rest, moved = model.observe(state[None], inputs[None])[0], len(law.places.inputs)
    signals = np.tile(controller.first_signals(at_rest)[:, None], len(starts))
    law.begin(signals, limits, inputs[:moved, None])
    slowest = np.log(np.abs(model.poles[np.abs(model.poles) > 1])).min()
    states, applied = starts, np.tile(inputs, (len(starts), 1))
    sizes = np.abs(starts - state).max(axis=1, initial=0)
    far = 1e6 * sizes.max(initial=0)
    for _ in range(min(math.ceil(GROWTH / slowest) + model.state_size, MOST_STEPS)):
        signals[law.places.measured] = model.observe(states, applied).T
        applied[:, :moved] = law.advance(signals, limits).T
        states = model.step(states, applied).clip(state - far, state + far)
    first, last = (np.abs(model.observe(one, applied) - at_rest).max(axis=1, initial=0) for one in (starts, states))
    # An offset that the controller leaves may be larger than the smallest displacements.
    return np.asarray(last <= np.maximum(first, first.max(initial=0) / 5))
