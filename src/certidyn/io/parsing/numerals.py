"""Read columns as numbers or as labels, however they are spelt."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.io.formats.arrays import ArrayTable
from certidyn.io.formats.options import option
from certidyn.io.formats.table import Column
from certidyn.io.formats.workspace import literal
from certidyn.io.parsing.cells import (
    MINUS,
    NO_LABEL,
    NO_NUMBER,
    SPACES,
    SPREADSHEET_ERROR,
    TRUTH,
    is_missing,
    is_number,
    unit_in,
)

_OTHER = {".": ",", ",": "."}
OVERLOAD = (9.89e37, 9.92e37)  # instruments that speak SCPI write 9.9E+37 for an overload and 9.91E+37 for no reading


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """What the user has declared about the cells. None means found from the cells."""

    decimal: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal is {self.decimal!r}; it must be '.' or ','.")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise InputError(f"date_order is {self.date_order!r}; it must be 'dmy', 'mdy' or 'ymd'.")

    @property
    def missing_numbers(self) -> list[float]:
        """The markers that are numbers, also as single precision stores them."""
        values = [value for value in map(to_number, self.missing) if value is not None]
        return values + [float(np.float32(value)) for value in values if abs(value) < 1e38]

    def is_marker(self, text: str, usual: Sequence[str] = NO_NUMBER) -> str:
        """The SQL condition for lower-case text that marks a missing value."""
        words = ", ".join(literal(word.strip().lower()) for word in (*usual, *self.missing))
        is_error = f" OR regexp_full_match({text}, {literal(SPREADSHEET_ERROR)})" if usual is NO_NUMBER else ""
        return f"({text} IN ({words}){is_error})"


def to_number(text: str) -> float | None:
    """A number that the user typed, with either decimal mark, or None."""
    try:
        return float(text.replace(",", ".").replace(MINUS, "-"))
    except ValueError:
        return None


def trimmed(column: Column) -> str:
    return f"trim(coalesce({column.sql}::VARCHAR, ''), {literal(SPACES)})"


def number_sql(column: Column, spelling: Spelling) -> str:
    """SQL for a column as doubles: NaN where a value is missing, and NULL where a cell is not a number."""
    if re.match("DATE|TIME|INTERVAL", column.type):
        raise InputError(
            f"Column {column.name!r} of {column.table.label} holds times, where numbers are needed. "
            f"Give it as {option('time')}."
        )
    if isinstance(column.table, ArrayTable) and column.type == "DOUBLE":
        return column.sql
    if not re.match("VARCHAR|ENUM", column.type):
        return f"CASE WHEN {column.sql} IS NULL THEN 'NaN'::DOUBLE ELSE try_cast({column.sql} AS DOUBLE) END"
    mark, grouped = _decimal_mark(column, spelling)
    raw = f"{column.sql}::VARCHAR"
    word = f"lower({trimmed(column)})"
    text = f"replace({word}, '{MINUS}', '-')"
    units = {unit_in(cell) for cell in column.sample if not is_missing(cell)}
    if len(units) == 1 and (unit := units.pop()):
        text = f"regexp_replace({text}, {literal(f'[{SPACES}]*{unit.lower()}$')}, '')"
    groups = f"[{SPACES}'{_OTHER[mark] if grouped else ''}]"
    in_groups = rf"[-+]?[1-9]\d{{0,2}}({groups}\d{{3}})+([{mark}]\d*)?"
    plain = rf"[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([ed][-+]?\d+)?"
    quick = raw if mark == "." else f"CASE WHEN NOT contains({raw}, '.') THEN replace({raw}, ',', '.') END"
    truth = " ".join(
        f"WHEN {word} IN {tuple(name for name in TRUTH if TRUTH[name] == value)} THEN {value}" for value in (0, 1)
    )
    return (
        f"coalesce(try_cast({quick} AS DOUBLE), CASE WHEN {spelling.is_marker(word)} THEN 'NaN'::DOUBLE "
        f"WHEN regexp_full_match({text}, {literal(plain)}) THEN try_cast(translate({text}, ',d', '.e') AS "
        f"DOUBLE) WHEN regexp_full_match({text}, {literal(in_groups)}) THEN "
        f"try_cast(replace(regexp_replace({text}, {literal(groups)}, '', 'g'), ',', '.') AS DOUBLE) {truth} "
        "END)"
    )


def as_numbers(fetched: Array, spelling: Spelling) -> Array:
    """The result of `number_sql`, with NaN for declared markers, overloads and infinities."""
    values = np.ma.filled(fetched, np.nan)
    sizes = np.abs(values)
    absent = np.isinf(values) | ((OVERLOAD[0] < sizes) & (sizes < OVERLOAD[1]))
    for marker in set(spelling.missing_numbers):
        absent |= values == marker
    return np.where(absent, np.nan, values) if absent.any() else values


def plain_range(fetched: Array, spelling: Spelling) -> tuple[float, float] | None:
    """The least and the greatest value, if they show that `as_numbers` would find nothing missing."""
    if spelling.missing or np.ma.is_masked(fetched) or not len(fetched):
        return None
    low, high = float(fetched.min()), float(fetched.max())
    return (low, high) if -OVERLOAD[0] < low and high < OVERLOAD[0] else None


def label_sql(column: Column, spelling: Spelling) -> str:
    """SQL for a column as trimmed text, empty where a value is missing."""
    text = trimmed(column)
    return f"CASE WHEN {spelling.is_marker(f'lower({text})', NO_LABEL)} THEN '' ELSE {text} END"


def holds_numbers(column: Column, spelling: Spelling) -> bool:
    """Whether most of the first cells that are present are numbers."""
    if column.type == "DOUBLE":
        return True
    cells = [cell for cell in column.sample if not is_missing(cell) and cell not in spelling.missing]
    return 2 * sum(is_number(cell) or bool(unit_in(cell)) for cell in cells) >= len(cells)


def _decimal_mark(column: Column, spelling: Spelling) -> tuple[str, bool]:
    """The decimal mark of a column, and whether the other mark is known to separate thousands."""
    if spelling.decimal is not None:
        return spelling.decimal, True
    own = _marks_shown(column.sample)
    if own:
        return own[0], len(own) == 1
    doubtful = [cell for cell in column.sample if re.fullmatch(r"[-+]?\d+[.,]\d{3}\D*", cell)]
    everything = [cell for other in column.table.columns for cell in other.sample]
    if not doubtful:  # only whole numbers so far: a later 1.234 or 1,234 must not be taken for thousands
        commas = _marks_shown(cell for cell in everything if "," in cell)
        return ("," if commas == [","] else "."), False
    marks = _marks_shown(everything)
    with_comma = any("," in cell for cell in doubtful)
    if not with_comma and "," not in marks:
        return ".", False
    if with_comma and len(marks) == 1:
        return marks[0], True
    raise InputError(
        f"Column {column.name!r} of {column.table.label} holds {doubtful[0]!r}, where the mark may be a "
        f"decimal mark or may separate thousands. Give {option('decimal', ',')} or {option('decimal', '.')}."
    )


def _marks_shown(cells: Iterable[str]) -> list[str]:
    """The decimal marks that cells prove, commonest first: 1,5 and 0,125 prove one, and 1,250 does not."""
    counts = {".": 0, ",": 0}
    for cell in cells:
        if "." not in cell and "," not in cell:
            continue
        number = cell.removesuffix(unit_in(cell)).strip()
        if is_number(number) and not re.fullmatch(r"\D?[1-9]\d{0,2}[.,]\d{3}", number):
            last = max(".,", key=number.rfind)
            counts[last if number.count(last) == 1 else _OTHER[last]] += 1
    return sorted((mark for mark in counts if counts[mark]), key=lambda mark: -counts[mark])
