"""Make runs of the unbroken stretches of a log, as they come."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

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
    """Rows of a stretch that began at `start`, from its row `first` on: those `held` from before, then the `new`."""

    held: Array  # a column for each channel
    new: list[Array]
    start: float
    first: int
    continues: bool

    def __len__(self) -> int:
        return len(self.held) + len(self.new[0])

    def values(self, channels: slice, order: Literal["C", "F"]) -> Array:
        """A column for each of some channels. One alone is not copied."""
        new = self.new[channels]
        if len(new) == 1 and not len(self.held):
            return np.ascontiguousarray(new[0])[:, None]
        values = np.empty((len(self), len(new)), order=order)
        values[: len(self.held)] = self.held[:, channels]
        for column, channel in zip(values.T, new, strict=True):
            column[len(self.held) :] = channel
        return values

    def before(self, row: int) -> "Block":
        """The rows before one that is not among the held."""
        return replace(self, new=[channel[: row - len(self.held)] for channel in self.new])

    def held_from(self, row: int, *, continues: bool) -> "Block":
        """A copy of the rows from one on, to wait for those that follow."""
        new = np.column_stack([channel[max(row - len(self.held), 0) :] for channel in self.new])
        return Block(np.vstack([self.held[row:], new]), [], self.start, self.first + row, continues)


def spans_of(present: Array, linked: Array) -> Array:
    """The first row and the end of each stretch of present rows, where `linked` ties each row to the next."""
    if len(present) and present[0] and linked.all():
        return np.array([[0, len(present)]])
    edge = np.ones(min(len(present), 1), bool)
    firsts = np.flatnonzero(present & np.concatenate([edge, ~linked]))
    return np.column_stack([firsts, np.flatnonzero(present & np.concatenate([~linked, edge])) + 1])


class Blocks:
    """Gives the rows of each stretch in whole multiples of a decimation factor, once they make two rows of a run.

    A row of a run is made of `span` times `factor` rows. A block that continues a stretch starts with that many rows of
    the block before, so their runs share one row.
    """

    def __init__(self, label: str) -> None:
        self.label, self.runs = label, 0
        self._short = 0  # rows in stretches that ended too soon
        self._rest: Block | None = None

    def take(self, stretches: Stretches, factor: int, span: int) -> Iterator[Block]:
        spans, rest = stretches.spans, self._rest
        if not stretches.continues:
            self._short, rest = self._short + self._waiting(), None
        lengths = spans[:, 1] - spans[:, 0]
        if rest is not None:
            lengths[0] += len(rest.held)
        is_long = lengths >= (span + 1) * factor
        if is_long.sum() > MAX_RUNS:
            raise InputError(
                f"Gaps and missing values cut {self.label} into {is_long.sum():,} runs; the limit is "
                f"{MAX_RUNS:,}. Leave out the columns with many holes, or take a part with {option('rows')}."
            )
        is_given = rest is not None and rest.continues
        self._short += int(lengths[is_given:-1][~is_long[is_given:-1]].sum())
        self._rest = None
        for number in sorted({*np.flatnonzero(is_long).tolist(), *range(len(spans))[-1:]}):
            new = [channel[spans[number, 0] : spans[number, 1]] for channel in stretches.channels]
            block = Block(np.empty((0, len(new))), new, stretches.starts[number], 0, False)
            if rest is not None and not number:
                block = replace(rest, new=new)
            if is_long[number]:
                whole = len(block) // factor * factor
                self.runs += not block.continues
                yield block.before(whole)
                self._rest = block.held_from(whole - span * factor, continues=True)
            else:
                self._rest = block.held_from(0, continues=block.continues)

    def notes(self) -> list[Note]:
        notes = []
        if short := self._short + self._waiting():
            notes.append(Note("short runs", f"{self.label}: dropped {short} row(s) in stretches too short to use."))
        if self.runs > 1:
            notes.append(Note("runs", f"{self.label}: split into {self.runs} runs; no fit spans a break between them."))
        return notes

    def _waiting(self) -> int:
        return 0 if self._rest is None or self._rest.continues else len(self._rest.held)
