"""The earlier inputs that a system with delays stores, and where they stand in its state."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError

MOST_DENSE_STATES = 10_000


@dataclass(frozen=True, eq=False)
class Taps:
    """Input k of a small core, called a tap, is input `sources[k]` of `lags[k]` samples ago.

    The whole state is the `plant_size` states of the core's plant, then the stored inputs, then the `disturbance_size`
    states of its disturbance. The stored inputs are sorted newest first, within each input if `by_input`.
    """

    sources: Array
    lags: Array
    inputs: int
    plant_size: int
    disturbance_size: int
    by_input: bool = True

    @cached_property
    def spread(self) -> Array:
        """The (taps, inputs) matrix that gives each tap its source."""
        return np.eye(self.inputs)[self.sources]

    @cached_property
    def depths(self) -> Array:
        """How many past values of each input are stored."""
        return (self.spread * self.lags[:, None]).max(axis=0, initial=0).astype(int)

    @cached_property
    def size(self) -> int:
        """That of the whole state."""
        return self.plant_size + int(self.depths.sum()) + self.disturbance_size

    @cached_property
    def slots(self) -> tuple[Array, Array]:
        """The source and the lag of each stored input."""
        is_stored = np.arange(self.depths.max(initial=0)) < self.depths[:, None]
        sources, ages = np.nonzero(is_stored) if self.by_input else np.nonzero(is_stored.T)[::-1]
        return sources, ages + 1

    @cached_property
    def stored(self) -> Array:
        """Where the stored inputs are in the whole state."""
        return np.arange(self.plant_size, self.size - self.disturbance_size)

    @cached_property
    def own(self) -> Array:
        """Where the core's states are in the whole state."""
        return np.delete(np.arange(self.size), self.stored)

    @cached_property
    def places(self) -> Array:
        """For each source and lag, its place in the whole state followed by the inputs."""
        places = np.zeros((self.inputs, self.depths.max(initial=0) + 1), int)
        places[:, 0] = self.size + np.arange(self.inputs)
        places[self.slots] = self.stored
        return places

    @cached_property
    def read(self) -> Array:
        """The place of each tap."""
        return np.asarray(self.places[self.sources, self.lags])

    @cached_property
    def fed(self) -> Array:
        """The place from which each stored input takes its next value."""
        return np.asarray(self.places[self.slots[0], self.slots[1] - 1])

    def joined(self, own: Array, stored: Array) -> Array:
        """The whole state, along the last axis."""
        return np.concatenate([own[..., : self.plant_size], stored, own[..., self.plant_size :]], axis=-1)

    def at_rest(self, own: Array, inputs: Array) -> Array:
        """The core's state, or columns of them, as the whole state after the inputs have long been these."""
        return self.joined(own.T, inputs[self.slots[0]].T).T

    def padded(self, rows: Array) -> Array:
        """A vector or matrix with a row for each of the core's states, with zeros for the stored inputs."""
        return _read_only(self.at_rest(rows, np.zeros((self.inputs, *rows.shape[1:]))))

    def widened(self, on_states: Array, on_taps: Array) -> Array:
        """A map from the core's states and taps, as one from the whole state followed by the inputs."""
        whole = np.zeros((len(on_states), self.size + self.inputs))
        whole[:, self.own] = on_states
        np.add.at(whole.T, self.read, on_taps.T)
        return _read_only(whole)

    def dynamics(self, A: Array, B: Array, columns: slice) -> Array:
        """Some columns of the whole matrix [A, B], from the core's."""
        wanted = np.arange(self.size + self.inputs)[columns]
        if self.size * len(wanted) > MOST_DENSE_STATES**2:
            raise InputError(
                f"With its delays, this system has {self.size} states; its whole matrices are limited to "
                f"{MOST_DENSE_STATES}. Use to_continuous(), which keeps the delay apart, or decimate the log."
            )
        return _read_only(self.joined(self.widened(A, B)[:, columns].T, wanted[:, None] == self.fed).T)

    def response(self, on_taps: Array, frequencies: Array) -> Array:
        """A response to the taps, (frequencies, outputs, taps), as one to the inputs, at radians per sample."""
        response = np.zeros((*on_taps.shape[:2], self.inputs), complex)
        for tap, (source, lag) in enumerate(zip(self.sources, self.lags, strict=True)):
            response[..., source] += on_taps[..., tap] * (np.exp(-1j * lag * frequencies)[:, None] if lag else 1)
        return response


def earlier(inputs: Array, sources: Array, lags: Array, first: int, stop: int) -> Array:
    """For the rows from `first` to before `stop`, each source as it was its lag ago.

    A missing past input is taken to be the last known one, or the first if there is none.
    """
    known = inputs
    if (is_missing := np.isnan(inputs)).any():
        latest = np.maximum.accumulate(np.where(is_missing, 0, np.arange(len(inputs))[:, None]), axis=0)
        known = np.take_along_axis(inputs, np.maximum(latest, is_missing.argmin(axis=0)), axis=0)
    values = known[np.maximum(np.arange(first, stop)[:, None] - lags, 0), sources]
    if known is not inputs and not lags.all():
        values[:, lags == 0] = inputs[first:stop, sources[lags == 0]]
    return np.asarray(values)


def _read_only(array: Array) -> Array:
    array = np.ascontiguousarray(array)
    array.setflags(write=False)
    return array
