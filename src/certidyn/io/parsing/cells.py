"""What the text of a cell looks like. The patterns serve both Python's `re` and DuckDB's RE2."""

import re

# Compared in lower case. Labels use the short list, because "none" or "-" can name a mode.
NO_LABEL = ("", "nan", "na", "n/a", "#n/a", "null", "nat", "<na>")
NO_NUMBER = (*NO_LABEL, "none", "-", "--", "?", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!")
TRUTH = {"true": 1, "false": 0, "on": 1, "off": 0, "yes": 1, "no": 0}
SPACES = " \t\u00a0\u202f"
MINUS = "\u2212"

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    rf"(\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{1,4}}\.?[-/ ]{_MONTH}[-/., ]+\d{{1,4}}"
    rf"|{_MONTH}[-/. ]+\d{{1,2}}[-/, ]+\d{{2,4}})"
)
CLOCK = (
    r"(\d{1,3})(?::(\d\d)|[:.](\d\d)[:.](\d\d(?:[.,]\d+)?)) *([ap]m)?"
    r" *(?:z|utc|gmt)? *(?:([+-])(\d\d):?(\d\d)?)?"
)
DATE_TIME = rf"{DATE}(?:[t_, ]+{CLOCK})?"
NUMBER = (
    rf"[-+{MINUS}]?(?:\d+[.,]?\d+|\d\.?|\d+\.|[.,]\d+|\d{{1,3}}(?:[,.' \u00a0\u202f]\d{{3}})+(?:[.,]\d+)?)"
    r"(?:[ed][-+]?\d+)?"
)

_NUMBER = re.compile(NUMBER, re.IGNORECASE)
_MOMENT = re.compile(f"{DATE_TIME}|{CLOCK}", re.IGNORECASE)
_WITH_UNIT = re.compile(rf"{NUMBER}\s*([%°µa-z][%°µ²³a-z/]{{0,7}})", re.IGNORECASE)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_moment(cell: str) -> bool:
    """Whether a cell is a date, a clock time or both."""
    return _MOMENT.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return cell.lower() in NO_NUMBER


def unit_in(cell: str) -> str:
    """The unit after a number, as in "21.5 °C", or ""."""
    match = _WITH_UNIT.fullmatch(cell)
    return match[1] if match else ""


def is_value(cell: str) -> bool:
    """Whether a cell is data, and not a name or a remark."""
    return is_number(cell) or is_moment(cell) or bool(unit_in(cell)) or cell.lower() in ("true", "false", "inf")
