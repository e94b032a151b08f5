"""What any controller computes in a step, as four matrices."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Channels
from certidyn.systems.linear_system import LinearSystem

MOST_DENSE_STATES = 150


class Signals(NamedTuple):
    """The parts of the vector that a law acts on."""

    one: Array
    measured: Array
    setpoint: Array
    disturbances: Array
    inputs: Array
    state: Array


def signal_places(channels: Channels, states: int) -> Signals:
    """Where each signal is in that vector."""
    measured = len(channels.measured)
    sizes = [1, measured, measured, len(channels.disturbances), len(channels.manipulated), states]
    return Signals(*np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]))


def signal_maps(channels: Channels, states: int) -> Signals:
    """The matrices that pick each signal from that vector. A law is written as sums of their multiples."""
    places = signal_places(channels, states)
    size = sum(map(len, places))
    return Signals(*((np.arange(size) == own[:, None]).astype(float) for own in places))


@dataclass(frozen=True, eq=False)
class Law:
    """Maps from the vector of `Signals`. In a step, `output` gives the inputs, which are cut to their limits and put
    into the vector, and then `update` gives the next state. A jump system has an output for each mode.

    Before the first step, `idle` gives the inputs to take over from unless those are known, and `start` the state.
    """

    channels: Channels
    idle: Array
    start: Array
    output: Array
    update: Array

    @cached_property
    def places(self) -> Signals:
        return signal_places(self.channels, len(self.update))

    @cached_property
    def _quick_update(self) -> Any:
        """A long state is mostly a delay line, which only shifts."""
        if len(self.update) <= MOST_DENSE_STATES:
            return self.update
        from scipy.sparse import csr_array

        return csr_array(self.update)

    def begin(self, signals: Array, limits: Array | None, held: Array | None) -> None:
        """Set the state in `signals`, which may have a column for each of several loops."""
        signals[self.places.inputs] = limited(self.idle @ signals, limits) if held is None else held
        signals[self.places.state] = self.start @ signals

    def advance(self, signals: Array, limits: Array | None, mode: int = 0) -> Array:
        """The inputs to apply. The state in `signals` moves on by a step."""
        signals[self.places.inputs] = inputs = limited(self.output[mode] @ signals, limits)
        signals[self.places.state] = self._quick_update @ signals
        return inputs

    def as_system(self, tracked: Array, dt: float) -> LinearSystem:
        """The law while no limit is active, from the measurements, the `tracked` set points and the disturbances."""
        places, output = self.places, self.output[0]
        update = self.update + self.update[:, places.inputs] @ output
        given = np.concatenate([places.measured, places.setpoint[tracked], places.disturbances])
        own = self.channels
        names = (*own.measured, *(f"{own.measured[index]} set point" for index in tracked), *own.disturbances)
        state = places.state
        if not len(state):  # a system has a state, so a plain gain gets one that stays at zero
            update, output, state = np.zeros((1, update.shape[1])), output, places.inputs[:1]
        return LinearSystem(
            update[:, state],
            update[:, given],
            output[:, state],
            output[:, given],
            offset=update[:, 0],
            output_offset=output[:, 0],
            dt=dt,
            channels=Channels(own.manipulated, names, False, dt, own.time_unit),
        )


def limited(inputs: Array, limits: Array | None) -> Array:
    return inputs if limits is None else np.clip(inputs.T, limits[0], limits[1]).T
