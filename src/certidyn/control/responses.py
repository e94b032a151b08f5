"""Step responses of a controller in closed loop, on its model and on the plants that it keeps."""

from typing import NamedTuple

import numpy as np

from certidyn.control.running import Running
from certidyn.data.arrays import Array
from certidyn.data.trajectory import LARGEST_VALUE

MOST_STEPS = 20_000
SETTLED = 0.02  # the share of its range within which a response has stayed for the last half of the time


class LoopResponses(NamedTuple):
    """The `measured` channels and the `inputs`, each (steps, plants, channels). The model is the first plant."""

    time: Array
    measured: Array
    inputs: Array


def step_responses(
    controller: Running, *, setpoint: int | None = None, load: int | None = None, reading: int | None = None
) -> LoopResponses:
    """After a unit step in a measured channel's `setpoint` or `reading`, or a `load` on an input.

    There is no noise, and there are no limits. They go on until the model's have settled.
    """
    law, moved = controller.law, len(controller.channels.manipulated)
    A, B, C, D, sources, lags = _stacked(controller)
    plants, depth = np.arange(len(A))[:, None], int(lags.max()) + 1
    signals, states = np.zeros((law.update.shape[1], len(A))), np.zeros((*A.shape[:2], 1))
    if setpoint is not None:
        signals[law.places.setpoint[setpoint]] = 1
    loads, jumps = np.arange(moved) == load, np.arange(C.shape[1]) == reading
    measured, applied = np.zeros((MOST_STEPS, *C.shape[:2])), np.zeros((depth + MOST_STEPS, len(A), moved))
    due = 2.0 * depth + 20
    for t in range(MOST_STEPS):
        # The sensors are read before the input moves, so a direct term shows the last one.
        taps = applied[depth + t - np.maximum(lags, 1), plants, sources][..., None]
        signals[law.places.measured] = (now := (C @ states + D @ taps)[..., 0] + jumps).T
        measured[t], applied[depth + t] = now, law.advance(signals, None).T + loads
        states = A @ states + B @ applied[depth + t - lags, plants, sources][..., None]
        for values in (states, signals):
            values.clip(-(LARGEST_VALUE**0.5), LARGEST_VALUE**0.5, out=values)
        if t >= due:
            own, due = measured[: t + 1, 0], 1.1 * t
            if (np.ptp(own[-t // 2 :], axis=0) <= SETTLED * np.ptp(own, axis=0)).all() or np.abs(own[-1]).max() > 1e20:
                break
    return LoopResponses(controller.dt * np.arange(t + 1), measured[: t + 1], applied[depth : depth + t + 1] - loads)


def _stacked(controller: Running) -> list[Array]:
    """A, B, C, D and the sources and lags of the taps of all plants, padded with zeros to one size."""
    moved, parts = len(controller.channels.manipulated), []
    for system in (controller.system, *controller.plants):
        plant, sources, lags = system.core.plant, system.taps.sources, system.taps.lags
        own = sources < moved
        parts.append((plant.A, plant.B[:, own], plant.C, plant.D[:, own], sources[own], lags[own]))
    stacks = []
    for arrays in zip(*parts, strict=True):
        shape = np.max([array.shape for array in arrays], axis=0)
        stacks.append(np.array([np.pad(array, [(0, more) for more in shape - array.shape]) for array in arrays]))
    return stacks
