"""What the text of a cell looks like. The patterns serve both Python's `re` and DuckDB's RE2."""

import re

# Compared in lower case. Labels use the short list, because "none" or "-" can name a mode.
NO_LABEL = ("", "nan", "na", "n/a", "#n/a", "null", "nat", "<na>")
SPREADSHEET_ERROR = r"#(?:n/?[a-z]|[^\s#]+[!?])"  # such as #N/A, #NV, #DIV/0! and #WERT!
_HISTORIAN_STATES = (
    *("bad", "bad input", "bad data", "pt created", "no data", "no result", "no sample", "i/o timeout"),
    *("shutdown", "intf shut", "comm fail", "scan off", "calc failed", "configure", "not connect"),
    *("arc off-line", "over range", "under range", "out of serv"),
)
NO_NUMBER = (*NO_LABEL, "none", "-", "--", "?", *_HISTORIAN_STATES)
TRUTH = {"true": 1, "false": 0, "on": 1, "off": 0, "yes": 1, "no": 0}
TRUTH |= {"wahr": 1, "falsch": 0, "vrai": 1, "faux": 0, "verdadero": 1, "vero": 1, "falso": 0}
SPACES = " \t\u00a0\u202f\ufeff"
MINUS = "\u2212"

# How German, French, Spanish, Italian, Dutch and Portuguese begin the names that differ from the English ones.
MONTHS = {
    "jan": "ene|gen",
    "feb": "f[ée]v",
    "mar": "mär|mrz|mrt",
    "apr": "a[bv]r",
    "may": "m[ae]i|mag",
    "jun": "juin|giu",
    "jul": "juil|lug",
    "aug": "ao[uû]|ago",
    "sep": "set",
    "oct": "o[ktu]t",
    "nov": "nov",
    "dec": "d[eéi][cz]",
}
_MONTH = rf"(?:{'|'.join([*MONTHS, *MONTHS.values()])})[a-z]*"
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
# Other spellings of times, each with what makes it one of those above.
RESPELLINGS = {
    "(\\d)[\u00a0\u202f]([ap]\\.?.?m)": r"\1 \2",
    r"(\d) ?([ap])\..?m\.?$": r"\1 \2m",
    r"^(\d+)(?:\. |年)(\d+)(?:\. |月)(\d+)[.日]?": r"\1-\2-\3",
    r"^(20\d\d)(0[1-9]|1[0-2])([0-3]\d)[t_ ]?([0-2]\d):?([0-5]\d):?([0-5]\d)($|[.z+-])": r"\1-\2-\3 \4:\5:\6\7",
    r"(\d:\d\d:\d\d)[:;](\d{3})": r"\1.\2",
    r"^(\d+\.\d+\.\d{4} \d\d?)\.(\d\d)$": r"\1:\2",
    r"^(\d\d:\d\d[.,]\d+)$": r"0:\1",  # a spreadsheet's minutes and seconds
    r"^0 days (\d)": r"\1",
}
NUMBER = (
    rf"[-+{MINUS}]?(?:\d+[.,]?\d+|\d\.?|\d+\.|[.,]\d+|\d{{1,3}}(?:[,.' \u00a0\u202f]\d{{3}})+(?:[.,]\d+)?)"
    r"(?:[ed][-+]?\d+)?"
)

FORMULA = re.compile(r"'*\s*[=+\-@]")  # what a spreadsheet would run, so that it is written behind an apostrophe
_NUMBER = re.compile(NUMBER, re.IGNORECASE)
_MOMENT = re.compile(f"{DATE_TIME}|{CLOCK}", re.IGNORECASE)
_RESPELT = re.compile("|".join(RESPELLINGS), re.IGNORECASE)
_WITH_UNIT = re.compile(rf"{NUMBER}\s*([%°µa-z][%°µ²³a-z/]{{0,7}})", re.IGNORECASE)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_moment(cell: str) -> bool:
    """Whether a cell is a date, a clock time or both."""
    return _MOMENT.fullmatch(respelt(cell)) is not None


def respelt(cell: str) -> str:
    for pattern, usual in RESPELLINGS.items() if _RESPELT.search(cell) else ():
        cell = re.sub(pattern, usual, cell.lower())
    return cell


def is_missing(cell: str) -> bool:
    return cell.lower() in NO_NUMBER or (cell[0] == "#" and re.fullmatch(SPREADSHEET_ERROR, cell.lower()) is not None)


def unit_in(cell: str) -> str:
    """The unit after a number, as in "21.5 °C", or ""."""
    match = _WITH_UNIT.fullmatch(cell)
    return match[1] if match else ""


def is_value(cell: str) -> bool:
    """Whether a cell is data, and not a name or a remark."""
    return is_number(cell) or is_moment(cell) or bool(unit_in(cell)) or cell.lower() in ("true", "false", "inf")
