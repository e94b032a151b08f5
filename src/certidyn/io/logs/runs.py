"""Make runs of the unbroken stretches of a log, as they come."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.io.formats.options import option

MAX_RUNS = 100_000  # per log, or per piece of one


@dataclass(frozen=True)
class Stretches:
    """Evenly sampled rows without holes. Each stretch has a first row and an end in `spans`, and a time in `starts`.

    If it `continues`, the first stretch directly follows the last one that came before.
    """

    channels: list[Array]
    spans: Array
    starts: Array
    continues: bool


@dataclass(frozen=True)
class Block:
    """Rows of a stretch that began at `start`, from its row `first` on, with a column for each channel."""

    values: Array
    start: float
    first: int
    continues: bool


def spans_of(present: Array, linked: Array) -> Array:
    """The first row and the end of each stretch of present rows, where `linked` ties each row to the next."""
    edge = np.ones(min(len(present), 1), bool)
    firsts = np.flatnonzero(present & np.concatenate([edge, ~linked]))
    return np.column_stack([firsts, np.flatnonzero(present & np.concatenate([~linked, edge])) + 1])


class Blocks:
    """Gives the rows of each stretch in whole multiples of a decimation factor, once they make two rows of a run.

    A block that continues a stretch starts with the last `factor` rows of the block before, so they share one row.
    """

    def __init__(self, label: str) -> None:
        self.label, self.runs = label, 0
        self._short = 0  # rows in stretches that ended too soon
        self._rest: Block | None = None

    def take(self, stretches: Stretches, factor: int) -> Iterator[Block]:
        spans, rest = stretches.spans, self._rest
        if not stretches.continues:
            self._short, rest = self._short + self._waiting(), None
        lengths = spans[:, 1] - spans[:, 0]
        if rest is not None:
            lengths[0] += len(rest.values)
        is_long = lengths >= 2 * factor
        if is_long.sum() > MAX_RUNS:
            raise InputError(
                f"Gaps and missing values cut {self.label} into {is_long.sum():,} runs; the limit is "
                f"{MAX_RUNS:,}. Leave out the columns with many holes, or take a part with {option('rows')}."
            )
        is_given = rest is not None and rest.continues
        self._short += int(lengths[is_given:-1][~is_long[is_given:-1]].sum())
        self._rest = None
        for number in sorted({*np.flatnonzero(is_long).tolist(), *range(len(spans))[-1:]}):
            block = _block(stretches, number, None if number else rest)
            whole = len(block.values) // factor * factor
            if is_long[number]:
                self.runs += not block.continues
                yield Block(block.values[:whole], block.start, block.first, block.continues)
                block = Block(block.values[whole - factor :], block.start, block.first + whole - factor, True)
            self._rest = Block(block.values.copy(), block.start, block.first, block.continues)

    def notes(self) -> list[Note]:
        notes = []
        if short := self._short + self._waiting():
            notes.append(Note("short runs", f"{self.label}: dropped {short} row(s) in stretches too short to use."))
        if self.runs > 1:
            notes.append(Note("runs", f"{self.label}: split into {self.runs} runs; no fit spans a break between them."))
        return notes

    def _waiting(self) -> int:
        return 0 if self._rest is None or self._rest.continues else len(self._rest.values)


def _block(stretches: Stretches, number: int, rest: Block | None) -> Block:
    first, end = stretches.spans[number]
    held = 0 if rest is None else len(rest.values)
    values = np.empty((held + end - first, len(stretches.channels)), order="F")
    for column, channel in zip(values.T, stretches.channels, strict=True):
        column[held:] = channel[first:end]
    if rest is None:
        return Block(values, stretches.starts[number], 0, False)
    values[:held] = rest.values
    return Block(values, rest.start, rest.first, rest.continues)
