"""Write signals as CSV."""

import csv
from collections.abc import Iterable, Sequence
from typing import TextIO

from certidyn.data.arrays import Array
from certidyn.io.parsing.cells import FORMULA


def as_text(cell: str) -> str:
    """A cell that no spreadsheet would run."""
    return f"'{cell}" if FORMULA.match(cell) else cell


def write_csv(file: TextIO, names: Sequence[str], tables: Iterable[Array]) -> None:
    """A header and rows of numbers in full precision. A name that a spreadsheet would run is kept as text."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(as_text, names))
    for table in tables:
        for first in range(0, len(table), 10_000):
            writer.writerows(table[first : first + 10_000].tolist())
