"""What the text of a cell looks like. The patterns serve both Python's `re` and DuckDB's RE2."""

import re

# Compared in lower case. Labels use the short list, because "none" or "-" can name a mode.
NO_LABEL = ("", "nan", "na", "n/a", "#n/a", "null", "nat", "<na>")
_SPREADSHEET_ERRORS = ("#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!")
_HISTORIAN_STATES = (
    *("bad", "bad input", "bad data", "pt created", "no data", "no result", "no sample", "i/o timeout"),
    *("shutdown", "intf shut", "comm fail", "scan off", "calc failed", "configure", "not connect"),
    *("arc off-line", "over range", "under range", "out of serv"),
)
NO_NUMBER = (*NO_LABEL, "none", "-", "--", "?", *_SPREADSHEET_ERRORS, *_HISTORIAN_STATES)
TRUTH = {"true": 1, "false": 0, "on": 1, "off": 0, "yes": 1, "no": 0}
SPACES = " \t\u00a0\u202f\ufeff"
MINUS = "\u2212"

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    rf"(\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{1,4}}\.?[-/ ]{_MONTH}[-/., ]+\d{{1,4}}"
    rf"|{_MONTH}[-/. ]+\d{{1,2}}[-/, ]+\d{{2,4}})"
)
# Hours ahead of UTC. Where a name has other meanings, they move all times alike.
ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2}
ZONES |= {"eet": 2, "eest": 3, "jst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
CLOCK = (
    r"(\d{1,3})(?::(\d\d)|[:.](\d\d)[:.](\d\d(?:[.,]\d+)?)) *([ap]m)?"
    rf" *({'|'.join(ZONES)})? *(?:([+-])(\d\d):?(\d\d)?)?"
)
DATE_TIME = rf"{DATE}(?:[t_, ]+{CLOCK})?"
NUMBER = (
    rf"[-+{MINUS}]?(?:\d+[.,]?\d+|\d\.?|\d+\.|[.,]\d+|\d{{1,3}}(?:[,.' \u00a0\u202f]\d{{3}})+(?:[.,]\d+)?)"
    r"(?:[ed][-+]?\d+)?"
)

FORMULA = re.compile(r"'*\s*[=+\-@]")  # what a spreadsheet would run, so that it is written behind an apostrophe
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
