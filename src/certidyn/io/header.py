"""Find the names, the units and the first row of data among the top rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from certidyn.data.errors import InputError
from certidyn.io.cells import SPACES, is_missing, is_moment, is_value
from certidyn.io.options import option
from certidyn.io.table import literal

_UNIT = re.compile(
    r"[(\[].*[)\]]|-|%.*|°.*|deg.*|units?|[mµun]?s|secs?|seconds?|min|minutes?|h|hours?|[mk]?[vawnm]|[ckf]"
    r"|[hkm]?pa|m?bar|psi|k?hz|rpm|rad|[cm]m|k?g|nm|ppm|volts?|\w{1,3}/\w{1,3}|(?:hh|yyyy|dd|mm)[-:/.].*",
    re.IGNORECASE,
)
_SUMMARIES = "'total', 'totals', 'sum', 'mean', 'average'"

Row = Sequence[str]


@dataclass(frozen=True)
class Header:
    """`start` is the index of the first row of data; `skipped` counts the other rows above it that hold text."""

    names: tuple[str, ...]
    units: tuple[str, ...]
    start: int
    skipped: int
    named: bool
    numeric: frozenset[int]  # the columns that hold numbers or times

    def notes(self, label: str) -> list[str]:
        return [f"{label}: skipped {self.skipped} row(s) of text above the data."] if self.skipped else []

    def ignored(self) -> str:
        """The SQL condition for a comment or a row of totals among the data."""
        if 0 not in self.numeric:
            return "false"
        return (
            f"CASE WHEN c0 >= '0' AND c0 < ':' OR c0 IS NULL THEN false ELSE "
            f"lower(trim(c0, {literal(SPACES + ':')})) IN ({_SUMMARIES}) "
            "OR starts_with(ltrim(c0), '#') AND NOT regexp_matches(c0, '^ *#(N/A|[A-Z/0]+[!?]) *$') END"
        )


def find_header(rows: Sequence[Row], label: str, *, aligned: bool = False, row_names: bool = False) -> Header:
    """Read the top rows, whose cells are stripped and which have no empty cells at their ends.

    `aligned` rows were split at spaces, so a row of words names the columns only if the counts agree.
    `row_names` says that the rows start with a quoted label, which R writes without a name above it.
    """
    filled = [index for index, row in enumerate(rows) if row]
    if not filled:
        raise InputError(f"{label} is empty: 0 rows were read, and at least 2 are needed. Check the file.")
    body = [rows[index] for index in filled if any(map(is_value, rows[index]))]
    body = body[len(body) // 2 :]
    counts = Counter(index for row in body for index, cell in enumerate(row) if is_value(cell))
    numeric = frozenset(index for index, count in counts.items() if 2 * count >= len(body))
    if not numeric:
        top = max(filled, key=lambda index: len(rows[index]))
        return Header(_names(rows[top], len(rows[top])), (), top + 1, 0, True, numeric)

    start = _first_data_row(rows, filled, numeric)
    width = Counter(map(len, body)).most_common(1)[0][0]
    above = [index for index in filled if index < start]
    titles = {index: _titles(rows[index], width, aligned) for index in above}
    full = [index for index in above if _could_name(titles[index], numeric, width, aligned, row_names)]
    if not full:
        width = width if aligned else max(len(row) for row in rows[start:])
        return Header(_names((), width), (), start, len(above), False, numeric)

    top, units = full[-1], []
    for index in above[-2:]:
        earlier = [other for other in full if other < index]
        if earlier and _are_units(titles[index]):
            top, units = earlier[-1], titles[index]
    names = titles[top]
    if len(names) == width - 1 and (row_names or _dates_are_shifted(names, body[-1])):
        names, units = ["", *names], ["", *units]
    elif len(names) < width and any(index >= len(names) for index in numeric):
        raise InputError(
            f"{label} has {len(names)} names in its header and {width} cells in its rows, so it is unclear which "
            f"name belongs to which column. Complete the header, or give {option('separator')} if it is wrong, "
            f"or skip the first {start} line(s) of the table with {option('skip_rows')} and choose by position."
        )
    width = max(len(names), width)
    return Header(_names(names, width), tuple(units), start, len(above) - 1 - any(units), True, numeric)


def _first_data_row(rows: Sequence[Row], filled: Sequence[int], numeric: frozenset[int]) -> int:
    def count(row: Row) -> tuple[int, int]:
        cells = [row[index] for index in numeric if index < len(row) and not is_missing(row[index])]
        values = sum(map(is_value, cells))
        return values, len(cells) - values

    tallies = [count(rows[index]) for index in filled]
    clean = [2 * values > len(numeric) and not words for values, words in tallies]
    first = next((at for at in range(len(filled)) if all(clean[at : at + 3])), len(filled) - 1)
    # Walk back over rows with a missing or spoilt cell, which are data all the same.
    while first:
        row, (values, words) = rows[filled[first - 1]], tallies[first - 1]
        comment = row[0].startswith("#") and not is_missing(row[0])
        if comment and first > 1 and clean[first - 2] and len(numeric) > 1:
            first -= 1
            continue
        spoilt = values >= words and len(row) > max(numeric) and not comment
        sparse = not words and all(is_value(cell) or is_missing(cell) for cell in row)
        if not ((spoilt and values) or (sparse and not _are_units(row))):
            break
        first -= 1
    row = rows[filled[first]]
    counted = row[1:] if not row[0] else row
    # A data frame without names is saved under the header 0, 1, 2, ...
    if first == 0 and len(filled) > 1 and len(row) > 1 and list(counted) == [*map(str, range(len(counted)))]:
        following = rows[filled[1]][-len(counted) :]
        if all("." in cell for cell in following):
            return filled[0] + 1
    return filled[first]


def _titles(row: Row, width: int, aligned: bool) -> list[str]:
    """The cells of a header, without a comment sign, and with units that spaces split off put back."""
    cells = list(row)
    if cells[0][:1] in ("#", "%") and (len(cells[0]) > 1 or (aligned and len(cells) > width)):
        cells[0] = cells[0].lstrip("#% ")
        cells = cells[1:] if aligned and not cells[0] else cells
    if aligned and len(cells) > width:
        return re.findall(r"\S+(?: [(\[][^)\]]*[)\]])?", " ".join(cells))
    return cells


def _could_name(row: Row, numeric: frozenset[int], width: int, aligned: bool, row_names: bool) -> bool:
    if aligned:
        return len(row) == width or (row_names and len(row) == width - 1)
    words = sum(any(map(str.isalnum, cell)) for cell in row)
    return words >= min(2, width - (not row[0] if row else 0)) and 2 * words >= len(numeric)


def _are_units(row: Row) -> bool:
    cells = [cell for cell in row if cell]
    return (
        bool(cells)
        and 2 * sum(_UNIT.fullmatch(cell) is not None for cell in cells) > len(cells) - 1
        and (not all(map(is_missing, cells)) and not any(map(is_value, cells)))
    )


def _dates_are_shifted(names: Row, row: Row) -> bool:
    dated = re.search("date|time", names[0], re.IGNORECASE) is not None
    return dated and len(row) > 1 and not is_moment(row[0]) and is_moment(row[1])


def _names(given: Row, width: int) -> tuple[str, ...]:
    padded = [*given, *[""] * width][:width]
    return tuple(" ".join(name.split()) or f"col{index}" for index, name in enumerate(padded))
