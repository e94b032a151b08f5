"""What the columns of a regression y[t] = Theta z[t] + w[t] mean, and which coefficients are known."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from certidyn.data.arrays import Array, Frozen


@dataclass(frozen=True)
class Term:
    """One regressor.

    A "measured" or "input" term is that `channel`, `lag` rows before the target; a "feature" is anything else
    that is known by then. `part` names the matrix that its coefficients belong to, such as "A".
    """

    label: str
    kind: Literal["constant", "measured", "input", "feature"]
    part: str = ""
    channel: int = 0
    lag: int = 0


CONSTANT = Term("offset", "constant")


class Rows(NamedTuple):
    """Regression rows. `table` is (rows, terms + targets).

    Where there are several blocks, `blocks` holds each row's, or -1 where that is missing, and `following` likewise
    holds the block of the next sample.
    """

    table: Array
    blocks: Array | None = None
    following: Array | None = None

    def take(self, rows: slice | Array) -> "Rows":
        return Rows(
            self.table[rows] if isinstance(rows, slice) else _rows(self.table, rows),
            *(None if part is None else part[rows] for part in self[1:]),
        )

    def of_block(self, block: int) -> Array:
        return self.table if self.blocks is None else _rows(self.table, self.blocks == block)

    def switches(self, layout: "Layout") -> Array:
        """Entry [i, j] counts the rows of block i that block j follows. The counts of successive chunks add up."""
        count = len(layout.blocks)
        if self.blocks is None or self.following is None:
            return np.zeros((count, count), dtype=int)
        pairs = (count * self.blocks + self.following)[(self.blocks >= 0) & (self.following >= 0)]
        return np.bincount(pairs, minlength=count**2).reshape(count, count)

    @staticmethod
    def joined(parts: "list[Rows]") -> "Rows":
        if len(parts) == 1:
            return parts[0]
        tables, *others = zip(*parts, strict=True)
        return Rows(np.concatenate(tables), *(None if field[0] is None else np.concatenate(field) for field in others))


def _rows(table: Array, chosen: Array) -> Array:
    """The rows that a mask marks, with contiguous columns, as the passes over a table need them."""
    return table.T.compress(chosen, axis=1).T


class Group(NamedTuple):
    """The targets that share one set of unknown coefficients, and the terms of those coefficients."""

    targets: Array
    terms: Array


@dataclass(frozen=True, eq=False)
class Layout(Frozen):
    """The terms and targets of a regression. A constant, if there is one, is the first term.

    `known` is (targets, terms) with NaN for each unknown coefficient. Where rows fall into `blocks` with
    coefficients of their own, it has one such matrix per block. A row reaches `history` samples into the past.
    `target_time` is how an equation writes the time of its target.
    """

    terms: tuple[Term, ...]
    targets: tuple[str, ...]
    known: Array
    history: int
    blocks: tuple[str, ...] = ()
    target_time: str = "[t]"

    @property
    def has_constant(self) -> bool:
        return self.terms[0].kind == "constant"

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(term.label for term in self.terms)

    @property
    def width(self) -> int:
        """The number of columns in a table of rows."""
        return len(self.terms) + len(self.targets)

    @cached_property
    def lagged_columns(self) -> tuple[Array, ...]:
        """For the measurements and for the inputs: (channel, the first row's sample, column) of each that is copied."""
        picks: dict[str, list[tuple[int, int, int]]] = {"measured": [], "input": []}
        for column, term in enumerate(self.terms):
            picks.get(term.kind, []).append((term.channel, self.history - term.lag, column))
        picks["measured"] += [(index, self.history, len(self.terms) + index) for index in range(len(self.targets))]
        return tuple(np.array(sorted(own), int).reshape(-1, 3) for own in picks.values())

    @cached_property
    def is_strictly_past(self) -> bool:
        """Whether no term is an input of the target's own time."""
        return all(term.lag for term in self.terms if term.kind == "input")

    @cached_property
    def is_free(self) -> bool:
        """Whether every coefficient is unknown."""
        return bool(np.isnan(self.known).all())

    @cached_property
    def varying(self) -> Array:
        """The positions of all terms but the constant."""
        return np.arange(self.has_constant, len(self.terms))

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        """The targets of a single block, grouped by which of their coefficients are unknown."""
        unknown = np.isnan(self.known)
        members: dict[bytes, list[int]] = {}
        for target, pattern in enumerate(unknown):
            if pattern.any():
                members.setdefault(pattern.tobytes(), []).append(target)
        return tuple(Group(np.array(rows), np.flatnonzero(unknown[rows[0]])) for rows in members.values())

    @cached_property
    def per_block(self) -> tuple["Layout", ...]:
        """One single-block layout for each block."""
        return tuple(replace(self, known=known, blocks=()) for known in self.known) if self.blocks else (self,)

    def positions(self, kind: str) -> list[int]:
        """The positions of the terms of one kind."""
        return [index for index, term in enumerate(self.terms) if term.kind == kind]

    def by_channel(self, kind: str) -> list[list[int]]:
        """The positions of the terms of one kind, channel by channel, newest first."""
        channels: dict[int, list[int]] = {}
        for channel, _, index in sorted(
            [(term.channel, term.lag, index) for index, term in enumerate(self.terms) if term.kind == kind]
        ):
            channels.setdefault(channel, []).append(index)
        return list(channels.values())
