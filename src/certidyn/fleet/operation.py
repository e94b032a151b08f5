"""How one loop was run: in manual, at a limit, through its informative stretches, and in routine control."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.gaps import LONGEST_BRIDGE, interpolated, latest
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.faults.trial import LOOP_ROWS
from certidyn.estimation.screening.holds import Holds, spans
from certidyn.estimation.screening.informative import Stretch, setpoints_of

MANUAL, AUTOMATIC = re.compile(r"[a-z]?man.*|hand.*", re.I), re.compile(r"(aut|r?cas|rem).*", re.I)
SAMPLES, FEWEST_SAMPLED_ROWS = 4, 100
UPSET = 6  # median deviations, which are four standard ones


@dataclass(frozen=True, eq=False)
class Operation:
    """The screened `runs` of a loop with the `modes` of each, if logged. Signals have the runs end to end."""

    runs: Sequence[Trajectory]
    modes: Sequence[Array | None]
    stretches: Sequence[Stretch]

    @cached_property
    def readings(self) -> Array:
        """With a straight line between sparse ones, and across short gaps."""
        longest = LONGEST_BRIDGE * self.spacing
        return np.concatenate([interpolated(run.measured, longest)[:, 0] for run in self.runs])

    @cached_property
    def inputs(self) -> Array:
        return np.concatenate([run.drive[:, 0] for run in self.runs])

    @cached_property
    def setpoints(self) -> Array:
        return np.concatenate([latest(setpoints_of(run)[:, None])[:, 0] for run in self.runs])

    @cached_property
    def firsts(self) -> Array:
        """The row at which each run begins."""
        return np.cumsum([0, *map(len, self.runs)])[:-1]

    @cached_property
    def manual(self) -> Array:
        """A mode that is not named plainly, such as a number, is manual if the input mostly stands still in it."""
        held, parked = self._holds.held, self._holds.parked
        if any(own is None for own in self.modes):
            return np.asarray(held & ~parked)
        padded = [np.append(own, own[-1])[: len(run)] for own, run in zip(self.modes, self.runs, strict=True)]  # type: ignore[index, arg-type]
        labels, places = np.unique(np.concatenate(padded), return_inverse=True)
        stands_still = np.bincount(places, held | np.isnan(self.inputs)) > np.bincount(places) / 2
        is_manual = [
            bool(MANUAL.fullmatch(label)) or (is_still and not AUTOMATIC.fullmatch(label))
            for label, is_still in zip(map(str, labels), stands_still, strict=True)
        ]
        return np.asarray(np.array(is_manual)[places] & np.isfinite(self.inputs))

    @cached_property
    def at_limit(self) -> Array:
        return np.asarray(self._holds.at_extreme & ~self.manual)

    @cached_property
    def automatic(self) -> Array:
        """Where the controller acts on live readings."""
        inputs = interpolated(self.inputs[:, None], LONGEST_BRIDGE)[:, 0]
        return np.asarray(np.isfinite(inputs + self.readings) & ~self.manual & ~self._holds.held)

    @cached_property
    def routine(self) -> Array:
        """Where it does so outside the stretches and within its limits, once it has recovered from each break."""
        routine = self.automatic & ~self.at_limit
        for one in self.stretches:
            routine[self.firsts[one.run] + one.first : self.firsts[one.run] + one.end] = False
        errors = self.setpoints - self.readings if self.follows_setpoint else self.readings
        for first, end in spans(routine):
            routine[first : first + _recovery(errors[first:end])] = False
        return routine

    @cached_property
    def follows_setpoint(self) -> bool:
        """Whether one is logged, and the readings lie on both sides of it."""
        errors = (self.setpoints - self.readings)[self.automatic]
        return bool((errors > 0).any() and (errors < 0).any())

    @property
    def has_routine(self) -> bool:
        """Whether a fair part of the control is routine, which it is not where the set point keeps moving."""
        return bool(self.routine.sum() > self.automatic.sum() / 4)

    @cached_property
    def errors(self) -> Array:
        """Of the control, in automatic. Routine readings that follow no set point are taken about their own level."""
        if self.follows_setpoint:
            return np.where(self.automatic, self.setpoints - self.readings, np.nan)
        errors = np.full(len(self.readings), np.nan)
        for first, end in self.pieces(self.routine):
            errors[first:end] = np.nanmean(self.readings[first:end]) - self.readings[first:end]
        return errors

    def pieces(self, marked: Array) -> list[tuple[int, int]]:
        """The unbroken spans of marked rows that are long enough to use, each within one run."""
        marked = marked.copy()
        marked[self.firsts[1:] - 1] = False
        return [(first, end) for first, end in spans(marked) if end - first >= FEWEST_SAMPLED_ROWS * self.spacing]

    @cached_property
    def sample(self) -> list[tuple[int, int]]:
        """A few spans of routine control, spread over the log. In a log that has little, any in automatic."""
        pieces = self.pieces(self.routine if self.has_routine else self.automatic)
        parts = [
            (int(part[0]), int(part[-1]) + 1)
            for first, end in pieces
            for part in np.array_split(np.arange(first, end), max((end - first) // LOOP_ROWS, 1))
        ]
        longest = max((min(end - first, LOOP_ROWS) for first, end in parts), default=0)
        parts = [(first, end) for first, end in parts if end - first > longest / 2]
        count = min(SAMPLES, len(parts))
        return [parts[(2 * index + 1) * len(parts) // (2 * count)] for index in range(count)]

    def as_runs(self, pieces: Sequence[tuple[int, int]]) -> list[Trajectory]:
        places = (int(np.searchsorted(self.firsts, first, side="right")) - 1 for first, _ in pieces)
        return [
            self.runs[place][first - self.firsts[place] : end - self.firsts[place]]
            for place, (first, end) in zip(places, pieces, strict=True)
        ]

    def share(self, marked: Array) -> float:
        """Of the rows in which the input is known."""
        return float(marked.sum() / max(np.isfinite(self.inputs).sum(), 1))

    @cached_property
    def _holds(self) -> Holds:
        return Holds.of(self.inputs)

    @cached_property
    def spacing(self) -> int:
        """The rows from one reading to the next."""
        return max(self.runs, key=len).rows_per_reading


def _recovery(errors: Array) -> int:
    """The rows before the errors first stay within their usual range for long."""
    if len(errors) < FEWEST_SAMPLED_ROWS:
        return 0
    sizes = np.abs(errors - np.median(errors))
    upsets = np.append(-1, np.flatnonzero(sizes > UPSET * np.median(sizes)))
    return int(upsets[(np.diff(upsets, append=len(errors)) > FEWEST_SAMPLED_ROWS).argmax()]) + 1
