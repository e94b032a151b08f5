"""Blank what is no reading of the plant, and say where and why.

A real reading carries noise of its own, and stays near its neighbours. Each measurement is judged by what it shows of
its own noise and quantum, so no model is needed and every family is given the same rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.gaps import LONGEST_BRIDGE
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory, unchecked
from certidyn.estimation.results.text import number
from certidyn.estimation.screening.filled import filled_in
from certidyn.estimation.screening.flats import Flats, at_rail, spread
from certidyn.estimation.screening.readings import FEWEST_READINGS, REACH, Readings
from certidyn.estimation.screening.spikes import spikes

SPIKES, SHUTDOWN, FROZEN, CLIPPED, FILLED_IN = "spikes", "shutdown", "frozen", "clipped", "filled in"
MOST_NAMED = 12
EPOCH = 1e8  # a later start is a date, in seconds
SCREENED = Note("screened", "Readings were left out for their values, which no theorem covers.")
SENTENCES = {
    SPIKES: "Spikes in {name} were discounted, at {places}.",
    SHUTDOWN: "Every channel stands still {places}, as in a shutdown. Those {count} rows were left out, and the state "
    "was found afresh after them.",
    FROZEN: "{name} is stuck at one value {places}, as when a sensor freezes or drops out. Those {count} readings were "
    "left out.",
    CLIPPED: "{name} is at a limit {places}, as when a sensor clips or the plant runs into a rail. Those {count} "
    "readings were left out, and the model holds only inside the limit.",
    FILLED_IN: "{count} rows of {name} only repeat or interpolate their neighbours, as a historian's compression makes "
    "them, and were discounted. They lie {places}. The raw readings would give narrower intervals.",
}


class Blemish(NamedTuple):
    """The `rows` of a run in which an output was blanked. A shutdown is listed under the first output."""

    cause: str
    run: int
    output: int
    rows: Array


@dataclass(frozen=True, eq=False)
class Screening:
    """The `runs` with blanks in place of their `blemishes`."""

    runs: list[Trajectory]
    blemishes: tuple[Blemish, ...] = ()

    @property
    def spikes(self) -> Array:
        """The run, the row and the output of each."""
        found = [(one.run, row, one.output) for one in self.blemishes if one.cause == SPIKES for row in one.rows]
        return np.array(found, int).reshape(-1, 3)

    @property
    def notes(self) -> list[Note]:
        """One for each cause and output."""
        groups: dict[tuple[str, int], list[Blemish]] = {}
        for one in self.blemishes:
            groups.setdefault((one.cause, one.output), []).append(one)
        notes = []
        for (cause, output), group in groups.items():
            name, count = self.runs[0].names[output], sum(len(one.rows) for one in group)
            places = self._rows(group) if cause == SPIKES else self._spans(group)
            notes.append(Note(cause, SENTENCES[cause].format(name=name, count=count, places=places)))
        return notes

    def _rows(self, group: Sequence[Blemish]) -> str:
        count, first = sum(len(one.rows) for one in group), self.runs[0]
        named = [(one.run, row) for one in group for row in one.rows[:MOST_NAMED]][:MOST_NAMED]
        text = f"row{'s' if count > 1 else ''} " + listed([f"{row}{_of(self.runs, run)}" for run, row in named], count)
        if first.dt == 1 and not any(run.start for run in self.runs):
            return text
        return f"{text} (time {', '.join(_time(self.runs[run], row) for run, row in named)}{_unit(first)})"

    def _spans(self, group: Sequence[Blemish]) -> str:
        spans = []
        for one in group:
            # Readings that were blank already do not end a span.
            kept = np.cumsum(~np.isnan(self.runs[one.run].measured[:, one.output]))[one.rows]
            starts = np.flatnonzero(np.diff(kept, prepend=-1) * (one.cause != FILLED_IN) + (one.rows == one.rows[0]))
            ends = np.append(starts[1:], len(kept)) - 1
            spans += [(one.run, *span) for span in zip(one.rows[starts], one.rows[ends], strict=True)]
        longest = sorted(sorted(spans, key=lambda span: span[1] - span[2])[: MOST_NAMED // 2])
        return listed([span_text(self.runs, *span) for span in longest], len(spans))


def span_text(runs: Sequence[Trajectory], run: int, first: int, last: int) -> str:
    """Some rows of a run, by times that `exclude` takes."""
    return f"from {_time(runs[run], first)} to {_time(runs[run], last)}{_unit(runs[run])}{_of(runs, run)}"


def _time(run: Trajectory, row: int) -> str:
    time = run.start + row * run.dt
    if _is_dated(run):
        return str(np.datetime64(round(time), "s")).replace("T", " ")
    return number(time, max(4, int(np.log10(abs(time) / run.dt + 1)) + 2))


def _is_dated(run: Trajectory) -> bool:
    return run.time_unit == "s" and EPOCH < run.start < 100 * EPOCH and run.dt >= 1


def _unit(run: Trajectory) -> str:
    return "" if _is_dated(run) else f" {run.time_unit}".rstrip()


def _of(runs: Sequence[Trajectory], run: int) -> str:
    return f" of run {run}" if len(runs) > 1 else ""


def screen(runs: Sequence[Trajectory], *, keeps_rails: bool = False) -> Screening:
    """The runs without their blemishes. Readings at a rail stay if `keeps_rails`, for a model that can saturate."""
    screened, blemishes = [], []
    for index, run in enumerate(runs):
        found = [
            Blemish(cause, index, output, rows) for cause, output, rows in _blemishes(run, keeps_rails) if rows.size
        ]
        screened.append(_blanked(run, found) if found else run)
        blemishes += found
    return Screening(screened, tuple(blemishes))


def _blemishes(run: Trajectory, keeps_rails: bool) -> Iterator[tuple[str, int, Array]]:
    """Each cause is sought among the readings that the earlier ones leave."""
    shutdown = np.zeros(len(run), bool)
    for output, column in enumerate(run.measured.T):
        readings = Readings.of(column, run.drive)
        if len(readings) < FEWEST_READINGS or not readings.sizes.any():
            continue
        found = spikes(readings, at_ends=run.states is None)  # a first state may be anywhere
        yield SPIKES, output, readings.rows[found]
        readings = readings.without(found)

        flats = Flats(readings)
        rails = flats.rails()
        frozen = flats.frozen() & ~np.isin(flats.levels, rails)
        is_shut = np.zeros(len(frozen), bool)
        for index in np.flatnonzero(flats.dropouts | frozen):
            rows = slice(readings.rows[flats.first[index]], readings.rows[flats.last[index]] + 1)
            is_shut[index] = _stands_still(run, rows)
            if is_shut[index]:
                shutdown[_unbridged(rows)] = True
        if shutdown.any() and not (spread(run.drive[~shutdown]) > 0).any():  # switching off and on is the experiment
            shutdown[:] = is_shut[:] = False
        dropouts = flats.dropouts & ~is_shut
        found = flats.marked((frozen & ~flats.dropouts) | (dropouts & (not flats.answer_inputs(dropouts))))
        yield FROZEN, output, readings.rows[found & ~shutdown[readings.rows]]
        readings = readings.without(found | shutdown[readings.rows])
        if len(readings) < FEWEST_READINGS:
            continue

        if flats.dropouts.any():  # which hid an extreme
            rails = Flats(readings).rails()
        for rail in () if keeps_rails else rails:
            found = at_rail(readings, rail)
            yield CLIPPED, output, readings.rows[found]
            readings = readings.without(found)
        yield FILLED_IN, output, readings.rows[filled_in(readings)]
    yield SHUTDOWN, 0, np.flatnonzero(shutdown)


def _stands_still(run: Trajectory, rows: slice) -> bool:
    """Whether no channel moves in these rows. An input that moves just as they begin or end is not merely held."""
    if (spread(run.measured[rows]) > 0).any() or (spread(run.drive[rows]) > 0).any():
        return False
    return bool((spread(run.drive[max(rows.start - 1, 0) : rows.stop + 1]) > 0).any())


def _unbridged(rows: slice) -> slice:
    """A few bad rows are a fault of the logger. More are made too long for a line to be drawn through the inputs."""
    return (
        rows if rows.stop - rows.start <= REACH else slice(rows.start, max(rows.stop, rows.start + LONGEST_BRIDGE + 1))
    )


def _blanked(run: Trajectory, blemishes: Sequence[Blemish]) -> Trajectory:
    role = "outputs" if run.states is None else "states"
    arrays = {role: run.measured.copy()}
    for one in blemishes:
        arrays[role][one.rows, one.output] = np.nan
        if one.cause == SHUTDOWN:
            arrays |= {name: own.copy() for name in ("inputs", "setpoints") if (own := getattr(run, name)) is not None}
            for array in arrays.values():
                array[one.rows[one.rows < len(array)]] = np.nan
    for array in arrays.values():
        array.setflags(write=False)
    return unchecked(run, **arrays)


def listed(texts: Sequence[str], count: int) -> str:
    return ", ".join(texts) + (f" and {count - len(texts)} more" if count > len(texts) else "")
