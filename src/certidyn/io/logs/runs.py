"""Make runs of evenly sampled rows, as they come. A run goes on through missing readings and short gaps in inputs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.gaps import LONGEST_BRIDGE
from certidyn.data.notes import Note
from certidyn.io.formats.options import option
from certidyn.io.logs.request import Request

MAX_RUNS = 100_000  # per log


@dataclass(frozen=True)
class Stretch:
    """Rows one sample time apart, with NaN for what is missing. It `continues` if it goes on from the one before."""

    times: Array
    channels: list[Array]
    continues: bool

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice) -> "Stretch":
        return Stretch(
            self.times[rows], [channel[rows] for channel in self.channels], self.continues and not rows.start
        )

    def __add__(self, later: "Stretch") -> "Stretch":
        channels = [np.concatenate(pair) for pair in zip(self.channels, later.channels, strict=True)]
        return Stretch(np.concatenate([self.times, later.times]), channels, self.continues)


def longest_bridge(max_gap: float | None, dt: float) -> int:
    """How many rows in succession may be unknown within a run."""
    return LONGEST_BRIDGE if max_gap is None else max(math.floor(max_gap / dt + 1e-6) - 1, 0)


def spans_of(present: Array, bridge: float = 0) -> Array:
    """The first row and the end of each stretch of present rows, with up to `bridge` absent ones in succession."""
    firsts, ends = np.flatnonzero(np.diff(present, prepend=False, append=False)).reshape(-1, 2).T
    is_far = firsts[1:] - ends[:-1] > bridge
    return np.column_stack([np.append(firsts[:1], firsts[1:][is_far]), np.append(ends[:-1][is_far], ends[-1:])])


class Runs:
    """Cuts stretches where an input is unknown for more than `bridge` rows, and trims their ends to known inputs.

    The first `measured` of the channels in `names` are measurements. A run needs the rows and the readings that
    the `request` asks for. A part that continues a run starts with the last row of the part before.
    """

    def __init__(self, label: str, names: Sequence[str], measured: int, bridge: int, request: Request) -> None:
        self.label, self.names, self.measured, self.request = label, names, measured, request
        self.bridge = bridge if len(names) > measured else math.inf
        self.count = 0
        self.missing = np.zeros(len(names), np.int64)
        self._dropped = 0  # rows that hold a value and are in no run so far
        self._empty_end = 0  # rows without any value, which count as missing only if others follow
        self._waiting: Stretch | None = None  # the rows whose fate the next ones decide

    def take(self, stretch: Stretch) -> Iterator[Stretch]:
        new = len(stretch)
        if stretch.continues and self._waiting is not None:
            stretch = self._waiting + stretch
        else:
            stretch = Stretch(stretch.times, stretch.channels, False)
        present = np.array([~np.isnan(channel) for channel in stretch.channels])
        filled: Array = np.logical_or.reduce(present)
        self._count(present[:, -new:], filled[-new:])
        usable: Array = np.logical_and.reduce(present[self.measured :]) & filled
        self._waiting = None
        for first, end in spans_of(usable, self.bridge).tolist():
            part = rest = stretch[first:end]
            if part.continues or self._is_enough(present[: self.measured, first:end]):
                self._dropped -= int(np.count_nonzero(filled[first + part.continues : end]))
                self._count_run(part)
                if len(part) > 1:
                    yield part
                last = part[-1:]
                rest = Stretch(last.times, last.channels, True)
            if len(stretch) - end <= self.bridge:
                self._waiting = rest + stretch[end:]

    def notes(self, *, with_readings: bool) -> list[Note]:
        """Missing readings are worth no note where each measurement keeps its own rate."""
        notes = []
        counts = list(zip(self.names, self.missing, strict=True))[0 if with_readings else self.measured :]
        if listed := ", ".join(f"{count} in {name!r}" for name, count in counts if count):
            notes.append(Note("missing values", f"{self.label}: values are missing ({listed})."))
        if self._dropped:
            text = f"dropped {self._dropped} row(s) without inputs, or in stretches too short or without a reading"
            notes.append(Note("short runs", f"{self.label}: {text}."))
        if self.count > 1:
            notes.append(
                Note("runs", f"{self.label}: split into {self.count} runs; no fit spans a break between them.")
            )
        return notes

    def _is_enough(self, readings: Array) -> bool:
        is_read = bool(readings.any(axis=1).all()) or not self.request.needs_readings
        return readings.shape[1] >= self.request.fewest_rows and is_read

    def _count(self, present: Array, filled: Array) -> None:
        self._dropped += int(np.count_nonzero(filled))
        if filled.any():
            end = len(filled) - int(filled[::-1].argmax())
            self.missing += [self._empty_end + end - np.count_nonzero(channel) for channel in present]
            self._empty_end = -end
        self._empty_end += len(filled)

    def _count_run(self, part: Stretch) -> None:
        self.count += not part.continues
        if self.count > MAX_RUNS:
            raise InputError(
                f"Gaps cut {self.label} into too many runs; the limit is {MAX_RUNS:,}. Leave out the inputs with many "
                f"holes, or take a part with {option('rows')}."
            )
