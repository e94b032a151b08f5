"""Find the names, the units and the first row of data among the top rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from certidyn.data.errors import InputError
from certidyn.io.formats.options import option
from certidyn.io.formats.rates import Rate, stated_rate
from certidyn.io.formats.workspace import literal
from certidyn.io.parsing.cells import (
    FORMULA,
    SPACES,
    SPREADSHEET_ERROR,
    is_missing,
    is_moment,
    is_number,
    is_value,
    unit_in,
)
from certidyn.io.parsing.settings import Row, settings_in, without_settings
from certidyn.io.parsing.units import seconds_in

_UNIT = re.compile(
    r"[(\[].*[)\]]|-|%.*|°.*|deg.*|units?|[mµun]?s|secs?|seconds?|min|minutes?|h|hours?|[mk]?[vawnm]|[ckf]"
    r"|[hkm]?pa|m?bar|psi|k?hz|rpm|rad|[cm]m|k?g|nm|ppm|volts?|amps?|kw|counts?|ts|\w{1,3}/\w{1,3}|(?:hh|yyyy|dd|mm)[-:/.].*",
    re.IGNORECASE,
)
_TIME = re.compile("t|(?i:time|time ?stamp|date ?time|date|zeit)")
_ANY_TIME = re.compile(r"time|date|zeit|temps|tiempo|stamp|elapsed|x-axis|^(?-i:t)(?![^\W_])", re.IGNORECASE)
_SUMMARIES = "'total', 'totals', 'sum', 'mean', 'average'"
_LABEL = re.compile(r"((tag|trace|channel|signal)? ?names?|tags?|channels?|time.*|date.*)\W*", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"(descr.*|beschreibung|comments?|.*units?|einheit|type)\W*", re.IGNORECASE)
_MOST_BELOW = 3  # rows under the names, among which the units are sought
_MOST_REPEATED = 20  # rows of the heading, and cells of each, that are compared with the rows below


@dataclass(frozen=True)
class Header:
    """`start` is the first row of data; `skipped` counts the rows of text above it that were not used."""

    names: tuple[str, ...]
    units: tuple[str, ...]
    start: int
    skipped: int
    numeric: frozenset[int]  # the columns that hold numbers or times
    above: tuple[Row, ...] = ()  # the rows of titles, names and units
    rate: Rate | None = None  # what they state of the sampling, if no column holds times

    @property
    def named(self) -> bool:
        return self.names != _names((), len(self.names))

    def notes(self, label: str) -> list[str]:
        return [f"{label}: skipped {self.skipped} row(s) of text above the data."] if self.skipped else []

    def ignored(self) -> str:
        """The SQL condition for a comment, a row of totals or a repeated row of the heading among the data."""
        if not self.numeric:
            return "false"
        first = f"c{min(self.numeric)}"
        remarks = [self._repeats(row) for row in self.above[-_MOST_REPEATED:]]
        if first == "c0":
            remarks.append(f"lower(trim(c0, {literal(SPACES + ':')})) IN ({_SUMMARIES})")
            is_error = f"regexp_full_match(lower(trim(c0)), '{SPREADSHEET_ERROR}')"
            remarks.append(f"starts_with(ltrim(c0), '#') AND NOT {is_error}")
        either = " OR ".join(remarks) or "false"
        return f"CASE WHEN {first} >= '0' AND {first} < ':' THEN false ELSE coalesce({either}, false) END"

    def _repeats(self, row: Row) -> str:
        cells = enumerate(row[: min(len(self.names), _MOST_REPEATED)])
        return " AND ".join(f"trim(coalesce(c{at}, ''), {literal(SPACES)}) = {literal(cell)}" for at, cell in cells)


def find_header(rows: Sequence[Row], label: str, *, aligned: bool = False, row_names: bool = False) -> Header:
    """Read the top rows, whose cells are stripped and which have no empty cells at their ends.

    `aligned` rows were split at spaces, so a row of words names the columns only if the counts agree.
    `row_names` says that the rows start with a quoted label, which R writes without a name above it.
    """
    rows, settings = without_settings(rows)
    header = _header(rows, label, aligned, row_names)
    has_times = any(_ANY_TIME.search(text) or seconds_in(text) for text in header.names + header.units)
    if not header.named:  # Tektronix writes its settings to the left of the first rows
        settings |= settings_in([row[:2] for row in rows[header.start :][:3] if 0 not in header.numeric])
    if has_times or any(is_moment(cell) for row in rows[header.start :][:3] for cell in row):
        return header
    return replace(header, rate=stated_rate((settings_in(header.above) if header.named else {}) | settings))


def _header(rows: Sequence[Row], label: str, aligned: bool, row_names: bool) -> Header:
    filled = [index for index, row in enumerate(rows) if row]
    if not filled:
        raise InputError(f"{label} is empty: 0 rows were read, and at least 2 are needed. Check the file.")
    body = [rows[index] for index in filled if any(map(is_value, rows[index]))]
    body = body[len(body) // 2 :]
    counts = Counter(index for row in body for index, cell in enumerate(row) if is_value(cell))
    numeric = frozenset(index for index, count in counts.items() if 2 * count >= len(body))
    if not numeric:
        top = max(filled, key=lambda index: len(rows[index]))
        return Header(_names(rows[top], len(rows[top])), (), top + 1, 0, numeric)

    width = Counter(map(len, body)).most_common(1)[0][0]
    start = _first_data_row(rows, body, numeric, width)
    above = [index for index in filled if index < start]
    heading = tuple(rows[index] for index in above)
    titles = {index: _titles(rows[index], width, aligned) for index in above}
    full = [index for index in above if _could_name(titles[index], numeric, width, aligned, row_names)]
    if not full:
        width = width if aligned else max(len(row) for row in rows[start:])
        return Header(_names((), width), (), start, len(above), numeric, heading)

    top, units = full[0], list[str]()
    for index in above[above.index(top) + 1 :]:
        row, names = titles[index], titles[top]
        is_below = len(names) >= len(row) and not _is_setting(names)
        if is_below and index in above[-_MOST_BELOW:] and _are_units(row, names):
            units = units or row
        elif index in full and not (is_below and _describes(row, names)):
            top, units = index, []
    names = titles[top]
    if len(names) == width - 1 and (row_names or _dates_are_shifted(names, body[-1])):
        names, units = ["", *names], ["", *units]
    elif len(names) < width and any(index >= len(names) for index in numeric):
        raise InputError(
            f"{label} has {len(names)} names in its header and {width} cells in its rows, so it is unclear "
            f"which name belongs to which column. Complete the header, or give {option('separator')} if it "
            f"is wrong, or skip the first {start} line(s) of the table with {option('skip_rows')} and "
            "choose by position."
        )
    width = max(len(names), width)
    return Header(_names(names, width), tuple(units), start, len(above) - 1 - any(units), numeric, heading)


def _first_data_row(rows: Sequence[Row], body: Sequence[Row], numeric: frozenset[int], width: int) -> int:
    """The first sound row, or an earlier one that is data despite a missing or spoilt cell."""
    filled = [index for index, row in enumerate(rows) if row]
    with_units = {index for index, cell in enumerate(body[-1]) if unit_in(cell)}

    def count(row: Row) -> tuple[int, int]:
        cells = {index: row[index] for index in numeric if index < len(row) and not is_missing(row[index])}
        values = sum(is_value(cell) and (at in with_units or not unit_in(cell)) for at, cell in cells.items())
        return values, len(cells) - values

    def is_sound(at: int) -> bool:
        values, words = count(rows[filled[at]])
        return 2 * values > len(numeric) and not words

    def starts_data(at: int) -> bool:
        ahead = 1 if len(rows[filled[at]]) == width and 0 in numeric else 3
        return all(map(is_sound, range(at, min(at + ahead, len(filled)))))

    def is_dated_setting(row: Row) -> bool:
        return len(row) > 1 and bool(row[0]) and all(map(is_moment, row[1:]))

    # Settings may stand over the columns, with their labels in an empty one. A date over numbers gives them away.
    is_labelled = not body[-1][0] and not any(map(is_moment, body[-1]))
    least = max((at + 1 for at, index in enumerate(filled) if is_labelled and is_dated_setting(rows[index])), default=0)
    first = next(filter(starts_data, range(least, len(filled))), len(filled) - 1)
    while first > least:
        row = rows[filled[first - 1]]
        values, words = count(row)
        headed = any(len(rows[index]) >= len(row) for index in filled[: first - 1])
        comment = row[0].startswith("#") and not is_missing(row[0])
        is_full = len(row) > max(numeric) or (is_moment(row[0]) and len(row) > 1)  # or it ends in empty cells
        spoilt = values >= max(words, 1) and is_full and headed and not comment
        sparse = not words and all(is_value(cell) or is_missing(cell) for cell in row)
        if not (spoilt or sparse):
            break
        first -= 1
    return filled[first] + (first == 0 and len(filled) > 1 and _is_numbering(rows[filled[0]], rows[filled[1]]))


def _is_numbering(row: Row, following: Row) -> bool:
    """Whether a row is the header 0, 1, 2, ... under which a data frame without names is saved."""
    cells = list(row if row[0] else row[1:])
    counts = len(row) > 1 and cells == [str(number) for number in range(len(cells))]
    return counts and all("." in cell for cell in following[-len(cells) :])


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


def _is_setting(row: Row) -> bool:
    """Whether a row is a label with values. Single digits may name channels, and any numbers may beside a time."""
    is_timed = _TIME.fullmatch(row[0]) is not None and is_number(row[-1])
    return len(row) > 1 and all(map(is_value, row[1:])) and max(map(len, row[1:])) > 1 and not is_timed


def _describes(row: Row, names: Row) -> bool:
    """Whether a row says more of the columns that are named above it, as a historian's descriptions do."""
    if not row[0]:
        return bool(_TIME.fullmatch(names[0]))
    is_labelled = _LABEL.fullmatch(names[0]) is not None
    return is_labelled and (all(map(is_value, row[1:])) or _ATTRIBUTE.fullmatch(row[0]) is not None)


def _are_units(row: Row, names: Row) -> bool:
    """Whether half of a row are known units, or it has one, or nothing, under the name of the time."""
    cells = [cell for cell in row if cell]
    if all(map(is_missing, cells)) or any(map(is_value, cells)):
        return False
    under_time = [cell for name, cell in zip(names, row, strict=False) if _TIME.fullmatch(name)]
    is_timed = any(not cell or _UNIT.fullmatch(cell) for cell in under_time[:1]) and len(row) == len(names)
    is_timed &= not any(re.search(r"\w{4} \w{4}", cell) for cell in cells)  # those are descriptions
    is_timed |= len(cells) > 2 and bool(seconds_in(cells[0])) and len(set(cells[1:])) == 1  # Second, Value, Value
    return is_timed or 2 * sum(_UNIT.fullmatch(cell) is not None for cell in cells) >= len(cells)


def _dates_are_shifted(names: Row, row: Row) -> bool:
    dated = re.search("date|time", names[0], re.IGNORECASE) is not None
    return dated and len(row) > 1 and not is_moment(row[0]) and is_moment(row[1])


def _names(given: Row, width: int) -> tuple[str, ...]:
    padded = [name.removeprefix("'") if FORMULA.match(name) else name for name in [*given, *[""] * width][:width]]
    return tuple(" ".join(name.split()) or f"col{index}" for index, name in enumerate(padded))
