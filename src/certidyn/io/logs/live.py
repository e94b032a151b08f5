"""Parse a text log batch by batch, with the same reader as a whole file."""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import SAMPLE_TIME_TOLERANCE, Channels, Trajectory
from certidyn.io.formats.options import FileOptions
from certidyn.io.formats.sources import open_logs, reading
from certidyn.io.logs.record import ColumnChoice, LogRecord, take_record
from certidyn.io.logs.sampling import BREAK, find_sampling
from certidyn.io.parsing.numerals import Spelling

OPENING_LINES = 24  # from which the layout, the spelling and the sample time are learnt
CHECKED_TIMES = 400


class Samples(NamedTuple):
    """`values` holds the measurements and then the inputs. A row of NaN stands for a gap."""

    values: Array
    modes: Array | None


class LiveLog:
    """Each batch is parsed behind the log's opening lines, so that it is read as the whole file would be."""

    def __init__(
        self, label: str, choice: ColumnChoice, spelling: Spelling, options: FileOptions, are_states: bool
    ) -> None:
        self.label, self.choice, self.spelling, self.options = label, choice, spelling, options
        self.are_states = are_states
        self.channels: Channels | None = None
        self._opening: list[bytes] = []
        self._waiting: list[bytes] = []
        self._opening_rows, self._later_lines = 0, 0
        self._times, self._rows_behind = np.empty(0), 0

    def take(self, lines: list[bytes], *, last: bool = False) -> list[Samples]:
        """The samples that these lines complete. `last` says that no more will come."""
        self._waiting += lines
        samples = []
        if not self._opening:
            filled = [index for index, line in enumerate(self._waiting[:5000]) if re.search(rb"\d", line)]
            if len(filled) < OPENING_LINES + self.options.skip_rows and not (last and filled):
                return []
            end = filled[: 4 * OPENING_LINES + self.options.skip_rows][-1] + 1
            opening, self._waiting = self._waiting[:end], self._waiting[end:]
            record = self._parse(opening)
            self.channels = self._channels(record)
            samples.append(self._samples(record))
            self._opening, self._opening_rows = opening, record.rows_read
        # The reader drops empty rows at the end of a file, so they wait for the next row with a number.
        end = len(self._waiting)
        while end and not re.search(rb"\d", self._waiting[end - 1]):
            end -= 1
        if end:
            batch, self._waiting = self._waiting[:end], self._waiting[end:]
            samples.append(self._samples(self._parse(self._opening + batch)))
            self._later_lines += len(batch)
        return samples

    def _parse(self, lines: list[bytes]) -> LogRecord:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "log.txt"
            path.write_bytes(b"".join(lines))
            try:
                with open_logs(path, self.options) as (log,), reading(self.label):
                    return take_record(log, self.choice, self.spelling)
            except InputError as error:
                message = re.sub(
                    r"line (\d+) \(data row [^)]*\)",
                    lambda found: f"line {int(found[1]) + self._later_lines}",
                    str(error),
                )
                raise InputError(message.replace(path.name, self.label)) from None

    def _channels(self, record: LogRecord) -> Channels:
        dt, unit = self.choice.dt or 1.0, ""
        if record.timeline is not None:
            times, unit = record.timeline.offsets[~np.isnan(record.timeline.offsets)], record.timeline.unit
            found = find_sampling(times).dt if len(times) > 1 else dt
            if self.choice.dt and abs(dt / found - 1) > 5 * SAMPLE_TIME_TOLERANCE:
                raise InputError(f"--dt is {dt:g}, but the times in {self.label} step by {found:g}. Leave one out.")
            dt = self.choice.dt or found
        return Channels(tuple(record.names), tuple(record.input_names), self.are_states, dt, unit)

    def _samples(self, record: LogRecord) -> Samples:
        new = record.rows >= self._opening_rows
        rows = record.rows[new] - self._opening_rows
        values = np.where(record.complete[new, None], np.column_stack(record.channels)[new], np.nan)
        if record.timeline is None:
            gaps = np.diff(rows, prepend=-1 - self._rows_behind) > 1
            count = record.rows_read - self._opening_rows
            self._rows_behind = count - 1 - rows[-1] if len(rows) else self._rows_behind + count
        else:
            gaps = self._gaps(record.timeline.offsets[new])
        places = np.flatnonzero(gaps)
        modes = None if record.modes is None else record.modes[new]
        if modes is not None and record.modes is not None:
            # The label of a missing row is never used, so any that the log holds will do.
            modes = np.where(record.complete[new], modes, record.modes[record.complete.argmax()])
            modes = np.insert(modes, places, modes[places])
        return Samples(np.insert(values, places, np.nan, axis=0), modes)

    def _gaps(self, times: Array) -> Array:
        """Which rows do not follow the one before by a sample time. Uneven times are refused."""
        assert self.channels is not None
        timed, dt = ~np.isnan(times), self.channels.dt
        known = np.append(self._times, times[timed])
        steps = np.diff(known)
        if (steps <= 0).any():
            raise InputError(f"In {self.label}, the time {known[1:][steps <= 0][0]:g} is repeated or out of order.")
        if len(known) >= OPENING_LINES / 2:
            sampling = find_sampling(known)
            changed = len(known) >= CHECKED_TIMES and abs(sampling.dt / dt - 1) > 5 * SAMPLE_TIME_TOLERANCE
            if sampling.fault or changed:
                cause = sampling.fault or f"the step changes from {dt:g} to {sampling.dt:g}"
                raise InputError(f"{self.label} is unevenly sampled: {cause}. Log at an even rate.")
        gaps, count = np.zeros(len(times), bool), int(timed.sum())
        gaps[timed] = np.append(False, np.abs(steps - dt) > BREAK * dt)[len(known) - count :] if count else False
        self._times = known[-CHECKED_TIMES:]
        return gaps


class Averager:
    """Decimates samples that arrive in pieces."""

    def __init__(self, factor: int) -> None:
        self.factor = factor
        self._rest: Samples | None = None

    def __call__(self, samples: Samples) -> Samples:
        parts = [samples] if self._rest is None else [self._rest, samples]
        values = np.vstack([part.values for part in parts])
        modes = None if samples.modes is None else np.concatenate([part.modes for part in parts])
        whole = len(values) // self.factor * self.factor
        self._rest = Samples(values[whole:], None if modes is None else modes[whole:])
        if not whole:
            return Samples(values[:0], None if modes is None else modes[:0])
        slow = Trajectory(values[:whole], modes=None if modes is None else modes[:whole]).decimate(self.factor)
        return Samples(slow.measured, slow.modes)
