"""Read several logs as one experiment: they must be alike, and their notes are told together."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

from certidyn.data.errors import InputError
from certidyn.data.notes import Note, with_code
from certidyn.data.trajectory import Trajectory, unchecked
from certidyn.estimation.streaming.stream import Window
from certidyn.io.formats.options import option
from certidyn.io.formats.table import Log
from certidyn.io.logs.chains import Chain, chained, start_of
from certidyn.io.logs.channels import Labels
from certidyn.io.logs.reader import LogReader, Model, agreed
from certidyn.io.logs.record import Piece, joined
from certidyn.io.logs.request import Request


class Series:
    """Logs that share their modes and a `model`. `notes` holds those of the logs that have ended."""

    def __init__(self, request: Request, model: Model | None = None) -> None:
        self.request, self.model = request, model
        self.readers: list[LogReader] = []
        self.notes: list[str] = []
        self._labels: Labels = {}

    @property
    def rows_read(self) -> int:
        return sum(reader.rows_read for reader in self.readers)

    def reader(self, label: str) -> LogReader:
        """The reader of a further log."""
        self.readers.append(LogReader(label, self.request, labels=self._labels))
        return self.readers[-1]

    def windows(self, chain: Chain, pieces: Iterable[Piece], last: Piece) -> Iterator[Window]:
        """The runs that each piece of a chain adds, up to the `last`, which may be empty."""
        first, has_runs = chain.first, False
        first.model = self.model
        for piece, is_last in itertools.chain(zip(pieces, itertools.repeat(False)), [(last, True)]):
            window = first.window(piece, last=is_last)
            self.model, has_runs = first.model, has_runs or bool(window.runs)
            yield window
        for other in chain.others:
            self.model = self.model and agreed(self.model, other.as_model(self.model.dt))
        self.notes += chain.notes()
        for reader in () if has_runs else (first, *chain.others):
            self.notes.append(Note("unused log", f"{reader.label}: none of its {reader.rows_read} rows can be used."))

    def finished(self, runs: list[Trajectory]) -> list[Trajectory]:
        """All the runs, each with the notes on all logs. There must be some."""
        labels, request = [reader.label for reader in self.readers], self.request
        if self.model and runs:
            told = condensed(self.notes, labels, request)
            return [unchecked(run, notes=told, time_unit=self.model.unit) for run in runs]
        unused = with_code(self.notes, "unused log") if len(labels) == 1 else ()
        advice = "Check the chosen columns and rows, or log for longer."
        if not request.resample and request.time:
            advice += (
                f" If the channels are logged at different times, put them on one clock with {option('resample')}."
            )
        if request.model_rate:
            advice += " To simulate from inputs alone, give them with --signal."
        raise InputError(
            f"{labels[0] if len(labels) == 1 else f'Each of the {len(labels)} logs'} has too few usable rows: "
            f"{self.rows_read} read, {self.rows_read} dropped, and at least {request.fewest_rows} rows in succession "
            "are needed, with their inputs and a reading of each measurement. "
            + " ".join([*[note for note in self.notes if note not in unused][:5], advice])
        )


def read_logs(logs: list[Log], request: Request) -> list[Trajectory]:
    """The runs of logs that are open whole, in the order in which the first log of each was given."""
    series = Series(request)
    pieces = {(reader := series.reader(log.label)): reader.piece(log) for log in logs}
    in_time = sorted(pieces, key=lambda reader: start_of(reader, pieces[reader]))
    links = itertools.groupby(chained((reader, iter([pieces[reader]])) for reader in in_time), itemgetter(0))
    chains = {chain: [joined(group) for group in zip(*map(itemgetter(1), own), strict=True)] for chain, own in links}
    given = sorted(chains, key=lambda chain: series.readers.index(chain.first))
    return series.finished(
        [run for chain in given for one in series.windows(chain, [], chains[chain]) for run in one.runs]
    )


def condensed(notes: Iterable[str], labels: Sequence[str], request: Request) -> tuple[str, ...]:
    """The notes of all logs, with those that many share, apart from their figures, given once."""
    known = set(labels)
    kinds: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        label, _, text = note.partition(": ")
        kinds.setdefault(re.sub(r"\b\d[\d.]*", "", text) if label in known else note, []).append(note)
    told: list[str] = []
    for first, *others in kinds.values():
        summary = Note(getattr(first, "code", "file"), f"{first} Likewise in {len(others)} more logs.")
        told += [first, *others] if len(others) < 3 else [summary]
    if request.span > 1:
        text = f"Filtered and decimated by {request.decimate}; the filter used up {request.span - 1} rows of each run."
        told.append(Note("averaged", text))
    elif request.decimate > 1:
        text = f"Averaged blocks of {request.decimate} rows; rows outside the whole blocks of a run were dropped."
        told.append(Note("averaged", text))
    return tuple(told)
