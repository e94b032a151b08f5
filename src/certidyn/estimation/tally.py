"""The first pass over the rows of a regression."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.rows import WHOLE, Part, chunks
from certidyn.estimation.structure import Regression
from certidyn.guarantees.grading import Record
from certidyn.guarantees.proofs.priors import head_size
from certidyn.regression.layout import Layout
from certidyn.regression.statistics import Statistics


@dataclass(frozen=True)
class Tally:
    """The record of each block, and the count of `switches` between blocks."""

    records: list[Record]
    switches: Array

    @classmethod
    def of(
        cls, structure: Regression, layout: Layout, runs: Sequence[Trajectory], head: int, part: Part = WHOLE
    ) -> "Tally":
        """The tally of some rows, of which the first `head` go to the heads."""
        blocks, switches = range(len(layout.per_block)), {}

        def pieces() -> Iterator[list[Array]]:
            missing = head
            for number, rows in enumerate(chunks(structure, layout, runs, part)):
                sides = rows.take(slice(max(missing, 0))), rows.take(slice(max(missing, 0), None))
                switches[number], missing = rows.switches(layout), missing - len(rows.table)
                yield [side.of_block(block) for side in sides for block in blocks]

        found = Statistics.side_by_side(pieces, 2 * len(blocks), layout.width, layout.has_constant)
        records = list(map(Record, layout.per_block, found, found[len(blocks) :]))
        return cls(records, reduce(operator.add, switches.values(), np.zeros((len(layout.blocks),) * 2, int)))

    def __add__(self, later: "Tally") -> "Tally":
        return Tally(list(map(operator.add, self.records, later.records)), self.switches + later.switches)

    @property
    def counts(self) -> list[int]:
        """The rows of each block."""
        return [record.head.count + record.tail.count for record in self.records]


def head_rows(layout: Layout, rows: int) -> int:
    """How many first rows go to the heads of all blocks. It follows from the count alone, as the proof requires."""
    blocks = len(layout.per_block)
    return blocks * head_size(rows // blocks, len(layout.terms))
