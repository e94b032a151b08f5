"""One measurement of a run without its blanks, and what it shows of its sensor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from certidyn.data.arrays import Array

FEWEST_READINGS = 30  # fewer show too little of their noise
REACH = 3  # readings; a spike is no longer than this
NEIGHBOURS = 12  # readings that show how a signal behaves beside some place
ROUNDING = 1e-9  # of a signal's range; smaller changes are those of arithmetic
STRAIGHT = 1e-3  # of a change or a sharp bend; a smaller bend is none
LONGEST_LAG = 200  # rows within which an answer to a move of an input is sought
ACCIDENT = 0.05  # events that follow the inputs with a smaller chance than this are answers to them
SAMPLE = 20_000  # values that are enough for a quantile


@dataclass(frozen=True, eq=False)
class Readings:
    """The `values` that are there, the `rows` that hold them, and the `inputs` of all rows."""

    values: Array
    rows: Array
    inputs: Array

    @classmethod
    def of(cls, column: Array, inputs: Array) -> "Readings":
        rows = np.flatnonzero(~np.isnan(column))
        return cls(column[rows], rows, inputs)

    def __len__(self) -> int:
        return len(self.values)

    def without(self, dropped: Array) -> "Readings":
        return Readings(self.values[~dropped], self.rows[~dropped], self.inputs) if dropped.any() else self

    @cached_property
    def changes(self) -> Array:
        return np.diff(self.values)

    @cached_property
    def sizes(self) -> Array:
        """Those of the changes."""
        return np.abs(self.changes)

    @cached_property
    def quantum(self) -> float:
        """The smallest change that the sensor usually shows. The more often it pauses, the larger that must be."""
        is_move = self.sizes > 0
        sizes = self.sizes[is_move]
        if not len(sizes):
            return np.inf
        pauses = int(np.count_nonzero(is_move[:-1] & ~is_move[1:]))
        rank = min(pauses, len(sizes) // 2)
        return float(max(np.partition(sizes, rank)[rank], ROUNDING * np.ptp(self.values)))

    @cached_property
    def noise(self) -> float:
        """The deviation of white noise that changes as much. Repeats and straight lines show none of it."""
        sizes = self.sizes[1:]
        sizes = sizes[(sizes > 0) & (np.abs(np.diff(self.changes)) > STRAIGHT * sizes)]
        sizes = sizes[:: len(sizes) // SAMPLE + 1]
        rank = 4 * len(sizes) // 5  # four in five changes of white noise are below 1.81 deviations
        return float(max(np.partition(sizes, rank)[rank] / 1.81, self.quantum / 2)) if len(sizes) else np.inf

    @cached_property
    def reversals(self) -> Array:
        """How often the signal has turned before each reading, other than by flickering about one level."""
        larger = np.maximum(self.sizes[:-1], self.sizes[1:])
        turns = (np.sign(self.changes[:-1]) * np.sign(self.changes[1:]) < 0) & (larger > 2.5 * self.quantum)
        return np.concatenate([[0, 0], np.cumsum(turns)])

    def is_noisy_before(self, places: Array) -> Array:
        """Whether the signal keeps turning just before each place, as noise does and a response does not."""
        return np.asarray(self.reversals[places] - self.reversals[np.maximum(places - NEIGHBOURS, 0)] >= NEIGHBOURS / 4)

    @cached_property
    def moves(self) -> Array:
        """How far each input moves in each row."""
        return np.nan_to_num(np.abs(np.diff(self.inputs, axis=0, prepend=self.inputs[:1])))

    def answers_inputs(self, events: Array) -> Array:
        """Which marked readings are the plant's answers: many large moves of an input have one, at the same lag."""
        is_event, answers = np.zeros(len(self.inputs) + LONGEST_LAG, bool), np.zeros(len(self), bool)
        is_event[self.rows[events]] = True
        for moves in self.moves.T if events.any() else ():
            large = np.flatnonzero(moves > moves.max() / 2)[: SAMPLE // LONGEST_LAG]
            counts = is_event[large[:, None] + np.arange(LONGEST_LAG)].sum(axis=0)
            # The longer the lag, the more chances there are that an event follows a move by accident.
            chances = scipy.special.bdtrc(counts - 1, len(large), events.sum() / len(self.inputs))
            is_telling = chances * np.arange(1, LONGEST_LAG + 1) < ACCIDENT
            for lag in np.flatnonzero(is_telling & (counts > 0.4 * len(large))):
                answers |= (self.rows >= lag) & (moves[np.maximum(self.rows - lag, 0)] > 0)
        return np.asarray(answers & events)
