"""Readings that stay at one value although a live sensor would not: it is out, frozen, or at the end of its range."""

from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.estimation.screening.readings import NEIGHBOURS, REACH, Readings

UNLIKELY = 1e-6  # the chance that a sensor repeats itself so often anywhere in the log
FAR = 4  # times; by this a jump, a pile of readings or a pause exceeds the others
ABRUPT = 10  # quanta; a signal that comes to rest takes smaller last steps


class Flats:
    """The stretches of equal readings, from `first` to `last`. A single reading counts at zero or at an extreme."""

    def __init__(self, readings: Readings) -> None:
        self.readings, values = readings, readings.values
        self.extremes = values.min(), values.max()
        is_new = np.concatenate([[True], readings.sizes > 0, [True]])
        counts = ~(is_new[:-1] & is_new[1:]) | (values == 0) | (values == values.min()) | (values == values.max())
        self.first, self.last = np.flatnonzero(counts & is_new[:-1]), np.flatnonzero(counts & is_new[1:])
        self.levels, self.repeats = values[self.first], self.last - self.first
        # The changes into and out of each. At an end of the run there is none.
        self.entries = np.where(self.first > 0, readings.sizes[self.first - 1], np.nan)
        self.exits = np.where(self.last < len(values) - 1, readings.sizes.take(self.last, mode="clip"), np.nan)

    def marked(self, chosen: Array) -> Array:
        """Which readings lie in the chosen stretches."""
        edges = np.zeros(len(self.readings) + 1, np.int8)
        edges[self.first[chosen]] += 1
        edges[self.last[chosen] + 1] -= 1
        return np.cumsum(edges[:-1], dtype=np.int8) > 0

    @cached_property
    def dropouts(self) -> Array:
        """Which stretches the signal jumps to and from, by far more than it ever moves otherwise."""
        jumps = np.fmin(self.entries, self.exits)
        chosen = (jumps > 2 * FAR * self.readings.noise) & ((self.repeats > 0) | (self.levels == 0))
        if chosen.any() and self.readings.reversals[-1] <= NEIGHBOURS:  # without noise, one jump may be a response
            chosen &= ~np.isnan(self.entries + self.exits)
        if not chosen.any():
            return np.asarray(chosen)
        inside = self.marked(chosen)
        others = self.readings.sizes[~(inside[:-1] | inside[1:])]
        return np.asarray(chosen & (jumps > FAR * others.max(initial=0)) & (np.count_nonzero(others) > NEIGHBOURS))

    def answer_inputs(self, chosen: Array) -> bool:
        """Whether the inputs bring these stretches about, as when a quick plant is switched off and on."""
        edges = np.zeros(len(self.readings), bool)
        edges[self.first[chosen & (self.first > 0)]] = True
        edges[self.last[chosen & (self.last < len(edges) - 1)] + 1] = True
        return bool(self.readings.answers_inputs(edges).sum() > edges.sum() / 2)

    def frozen(self) -> Array:
        """Which stretches are too long for the sensor's habit of repeating itself, and are no rest of the plant."""
        count = len(self.readings)
        habit = (self.repeats.sum() - self.repeats + 1) / (count - self.repeats + 1)
        chosen = (self.repeats * np.log(habit) < np.log(UNLIKELY / count)) & (self.levels != 0)
        if not chosen.any():
            return np.asarray(chosen)
        # A coarse sensor pauses for longer the slower the plant moves, so its long pauses are the measure too.
        rank = (count - self.repeats.sum()) // 20
        longer = np.sort(self.repeats)[-1 - rank] if 0 < rank < len(self.repeats) else 0
        brief = self.repeats[(self.repeats > 0) & (self.repeats < NEIGHBOURS)]
        chosen &= self.repeats > FAR * max(longer, np.quantile(brief, 0.9) if len(brief) >= NEIGHBOURS else 0)
        return np.asarray(chosen & (self._are_cut_short | self._ignores_inputs()))

    def rails(self) -> list[float]:
        """The extremes at which readings pile up without coming to rest. Zero is one only while inputs move."""
        found, values = [], self.readings.values
        for extreme in self.extremes:
            chosen = (self.levels == extreme) & ~self.dropouts
            count = (self.repeats[chosen] + 1).sum()
            if count <= max(FAR, len(values) / 200):
                continue
            _, counts = np.unique(values, return_counts=True)
            beside = counts[1:3] if extreme == self.extremes[0] else counts[-3:-1]
            if len(counts) <= NEIGHBOURS or count <= FAR * beside.max() or self._are_cut_short[chosen].mean() < 0.5:
                continue
            if extreme != 0 or self._inputs_vary(chosen):
                found.append(float(extreme))
        return found

    @cached_property
    def _are_cut_short(self) -> Array:
        """Whether noise or a motion ends at once where each stretch begins.

        A plant without noise may rest, also as a run begins. Its readings turn no more often than its inputs move.
        """
        readings = self.readings
        turns, live = readings.reversals[-1], len(readings) - self.repeats.sum()
        if readings.inputs.size and turns > max(live / 3, 2 * readings.moves.any(axis=1).sum(), NEIGHBOURS):
            return np.ones(len(self.first), bool)
        steps = readings.sizes[np.maximum(self.first[:, None] - 1 - np.arange(REACH), 0)]  # the last one first
        dies_away = (2 * steps[:, :-1] < steps[:, 1:]).all(axis=1)
        is_abrupt = (steps.max(axis=1) > ABRUPT * readings.quantum) & ~dies_away & (self.first > 0)
        return np.asarray(is_abrupt | readings.is_noisy_before(self.first))

    def _ignores_inputs(self) -> Array:
        """Marks a stretch twice as long as any other, if every input makes a large move in its first half."""
        found, longest, inputs = np.zeros(len(self.first), bool), self.repeats.argmax(), self.readings.inputs
        first, last = self.readings.rows[[self.first[longest], self.last[longest]]]
        if inputs.size and self.first[longest] > 0 and np.count_nonzero(2 * self.repeats > self.repeats[longest]) == 1:
            found[longest] = (FAR * spread(inputs[first : (first + last) // 2]) > spread(inputs)).all()
        return found

    def _inputs_vary(self, chosen: Array) -> bool:
        """Whether the inputs take other values than one of rest in most rows of these stretches, beyond their edges."""
        inputs = self.readings.inputs[self.readings.rows[self.marked(chosen)]]
        inputs = inputs[~np.isnan(inputs).any(axis=1)]
        if not inputs.size:
            return False
        low, high = np.quantile(inputs, [0.25, 0.75], axis=0)
        return bool((NEIGHBOURS * (high - low) > spread(self.readings.inputs)).any())


def at_rail(readings: Readings, rail: float) -> Array:
    """The readings at a rail, and those between them that only their noise keeps off it, which would bias a fit."""
    distances = np.abs(readings.values - rail)
    touches = np.flatnonzero(distances == 0)
    waits = np.diff(touches, prepend=-NEIGHBOURS - 1, append=len(readings) + NEIGHBOURS)
    is_between = waits[np.cumsum(distances == 0)] <= NEIGHBOURS
    return np.asarray((distances == 0) | (is_between & (distances < FAR * readings.noise)))


def spread(inputs: Array) -> Array:
    """The range of each input, or NaN where it has no value."""
    return np.asarray(np.fmax.reduce(inputs, initial=np.nan) - np.fmin.reduce(inputs, initial=np.nan))
