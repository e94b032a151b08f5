"""Work out how a text log is laid out from its first lines. Nothing here opens a file."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from certidyn.data.errors import InputError
from certidyn.io.parsing.cells import is_missing, is_moment, is_number, is_value
from certidyn.io.parsing.header import Header, find_header

SPACE = " "  # as a separator, any run of spaces and tabs
WORD = r'"[^"]*"|[^ \t]+'
_SEPARATORS = (";", "\t", "|", ",", SPACE)  # of those that fit equally well, the first wins
_SPELT = {"tab": "\t", "\\t": "\t", "space": SPACE, "comma": ",", "semicolon": ";"}
_NAME = r"[^\W\d][\w./]*(?: ?[(\[][^)\]\d][^)\]]*[)\]])?"
_LABEL = re.compile(rf"(?:(?:^>?|[,;|\t] *|  |-> )((?:{_NAME} )*{_NAME})| ({_NAME})) *[:=]")
_BETWEEN = r"[\s,;|>\]-]*"  # what parts a value from the next name


@dataclass(frozen=True)
class TextLayout:
    """The separator, the header, the number of lines above the data, and whether a cell spans lines.

    Where each line names its own values, `template` is its pattern, with a group for each column.
    """

    separator: str
    header: Header
    first_line: int
    multiline: bool
    template: str = ""


def find_layout(lines: Sequence[str], label: str, *, separator: str | None = None) -> TextLayout:
    """The layout of a log that starts with these lines."""
    if separator is None:
        if labelled := _labelled_layout(lines):
            return labelled
        layout = find_layout(lines, label, separator=_find_separator(lines))
        if layout.separator == "\t" and not layout.header.named:  # spaces may part the names above tabbed data
            spaced = find_layout(lines, label, separator=SPACE)
            if spaced.header.named and len(spaced.header.names) == len(layout.header.names):
                return spaced
        return layout
    separator = _SPELT.get(separator.lower(), separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"separator is {separator!r}; it must be one character, 'tab' or 'space'.")
    rows, starts = split_lines(lines, separator)
    last = next((line for line in reversed(lines) if line.strip()), "").strip()
    row_names = re.match(r'"\d+"', last) is not None and not last.endswith('"')
    if separator == SPACE:
        rows = _keep_spaced_names(lines, rows)
    header = find_header(rows, label, aligned=separator == SPACE, row_names=row_names)
    return TextLayout(separator, header, starts[header.start], len(rows) < len(lines))


def split_lines(lines: Sequence[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Rows of stripped cells without empty ones at the end, and the line on which each row starts."""
    if separator == SPACE:
        rows = [[word.strip('"') for word in re.findall(WORD, line.strip())] for line in lines]
        return rows, list(range(len(lines) + 1))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, starts = [], [0]
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1].strip(","):
            cells.pop()
        rows.append(cells)
        starts.append(reader.line_num)
    return rows, starts


def _labelled_layout(lines: Sequence[str]) -> TextLayout | None:
    """That of a serial log, in which most lines are like `temp:21.5, pwm:40`, perhaps behind the time of arrival."""
    labels = [tuple(map("".join, _LABEL.findall(line.strip()))) for line in lines]
    filled = [own for own, line in zip(labels, lines, strict=True) if re.search(r"\d", line)]
    counts = Counter(filled[len(filled) // 2 :])
    names = max(counts, key=counts.__getitem__, default=())
    if not names or 2 * counts[names] <= counts.total():
        return None
    start = labels.index(names)
    lead, *cells = (
        part.strip(" \t,;|>[]") for part in _LABEL.split(lines[-1 - labels[::-1].index(names)].strip())[::3]
    )
    lead = lead.rstrip(" -")
    numeric = frozenset(at for at, cell in enumerate(cells, bool(lead)) if is_value(cell) or is_missing(cell))
    if not any(map(is_value, cells)) or (
        lead and not is_moment(lead) and (len(names) < 2 or re.search("[,;|\t]", lead))
    ):
        return None
    words = [r"\b" * name[0].isascii() + re.escape(name) for name in names]
    template = "".join(rf"{_BETWEEN}{word} *[:=]\s*(.*?)" for word in words) + r"[\s,;|]*$"
    if lead:
        names = ("time" if is_moment(lead) else "col0", *names)
    header = Header(names, (), start, sum(bool(line.strip()) for line in lines[:start]), numeric)
    return TextLayout(":", header, start, False, (r"^[\s\[]*(.*?)" if lead else "^.*?") + template)


def _find_separator(lines: Sequence[str]) -> str:
    """The separator that leaves the most digits inside cells that are whole numbers or dates."""
    filled = [line for line in lines if line.strip()]
    last = [number for number, line in enumerate(filled) if any(map(str.isdigit, line))][-20:]
    tail = filled[last[0] : last[-1] + 1] if last else filled[:1]  # with the lines between, which may close a quote

    def score(separator: str) -> tuple[int, bool]:
        rows = split_lines(tail, separator)[0]
        digits = sum(sum(map(str.isdigit, cell)) for row in rows for cell in row if is_value(cell))
        return digits, 2 * sum(len(row) > 1 for row in rows) > min(len(rows), len(last) or 1)

    best = max(_SEPARATORS, key=score)
    # Spaces within dates of an unknown form must not outweigh a separator that parts the names and all rows alike.
    for separator in _SEPARATORS[:-1] if best == SPACE else ():
        rows = split_lines(filled, separator)[0] or [[]]
        alike = [row for row in rows if len(row) == len(rows[-1]) > 1]
        if 2 * len(alike) > len(rows) and all(cell[:1].isalpha() for cell in alike[0]):
            return separator
    # One name above cells like 1,5 is a single column with decimal commas.
    single = all(is_number(line.strip()) for line in filled[1:]) and len(filled) > 1
    if best == "," and single and "," not in filled[0] and not is_value(filled[0].strip()):
        return ";"
    return best


def _keep_spaced_names(lines: Sequence[str], rows: list[list[str]]) -> list[list[str]]:
    """Split a header such as "Heater 1   Heater 2" only where two or more spaces stand."""
    width = next((len(row) for row in reversed(rows) if row), 0)
    wide = [re.split(r"\s{2,}|\t", line.strip().lstrip("#% ")) for line in lines]
    return [
        cells if len(row) > width == len(cells) > 1 and not any(map(is_value, cells)) else row
        for row, cells in zip(rows, wide, strict=True)
    ]
