"""The parts of a report, and how printed text becomes such parts, so that a report says what `print` says."""

import base64
import io
import itertools
import re
import warnings
from dataclasses import dataclass

from certidyn.estimation.results.text import WIDTH, printable
from certidyn.reporting.figures.canvas import Figure

GUTTER = "   "
BLANK = "\x7f"  # stands for white space within a name; printed text has no control characters


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 3


@dataclass(frozen=True)
class Text:
    """A paragraph whose `style` is "plain", "bullet" or "code"."""

    text: str
    style: str = "plain"


@dataclass(frozen=True)
class Table:
    rows: list[list[str]]
    has_header: bool = True


@dataclass(frozen=True)
class Picture:
    """A figure as a data address. Inside an image, nothing in it can act on the page."""

    source: str
    title: str
    caption: str

    @classmethod
    def of(cls, figure: Figure, title: str, caption: str) -> "Picture":
        import matplotlib

        image = io.BytesIO()
        # Text is kept as text, so the browser's fonts supply the letters that Matplotlib's lacks.
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "certidyn"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure.savefig(image, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return cls("data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode(), title, caption)


Block = Heading | Text | Table | Picture


@dataclass(frozen=True)
class Page:
    """A report. Its `headline` comes first, in a box whose `tone` is "good", "caution", "bad" or "neutral"."""

    title: str
    headline: str
    tone: str
    blocks: list[Block]


def printed(item: object) -> str:
    """What `print` shows, with the channels' names guarded so that their spaces and line breaks are not layout."""
    text, channels = str(item), getattr(item, "channels", None)
    for name in (*channels.measured, *channels.inputs) if channels else ():
        if name.strip() and re.search(r"\n|  ", name):
            for form in (printable(name), printable(name).replace("\n", " ")):
                text = text.replace(form.strip(), re.sub(r"\s", BLANK, form.strip()))
    return text


def from_text(text: str) -> list[Block]:
    """Text that was laid out by `estimation.text`, with its paragraphs unwrapped and its tables in cells again."""
    blocks: list[Block] = []
    for section in text.split("\n\n"):
        lines = _unwrapped(section.splitlines())
        if len(lines) > 1 and not lines[0].startswith(" ") and not lines[0].endswith("."):
            title, _, remark = lines.pop(0).partition(": ")
            blocks += (
                [Heading(title), Text(remark)] if ". " in remark else [Heading(title + f": {remark}" * bool(remark))]
            )
        for is_table, group in itertools.groupby(lines, _is_row):
            rows = list(group)
            blocks += [_table(rows)] if is_table else map(_paragraph, rows)
    return blocks


def _is_row(line: str) -> bool:
    """Whether a line has a gutter between two cells, or after an empty first cell."""
    return GUTTER in line[2:] and not line.startswith("  - ")


def _unwrapped(lines: list[str]) -> list[str]:
    joined: list[str] = []
    for before, line in itertools.pairwise(["", *lines]):
        # An equation's term moves to the next line whole, and any other text word by word.
        first = re.match(r"\s*([+-] \S+( (?![+-] )\S+)*|\S*)", line)
        is_full = first is not None and len(before) + len(first[1]) >= WIDTH
        is_new = line.startswith("  - ") or GUTTER in line.strip() or GUTTER in before.strip()
        is_new |= before.endswith(".") and _indent(line) == 2
        if joined and is_full and not is_new and _indent(line) >= _indent(before):
            joined[-1] += " " + line.strip()
        else:
            joined.append(line)
    return joined


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _paragraph(line: str) -> Text:
    line = line.replace(BLANK, " ")
    if line.startswith("  - "):
        return Text(line[4:], "bullet")
    return Text(line.strip(), "code" if re.search(r"\] = ", line) else "plain")


def _table(lines: list[str]) -> Table:
    """Cut the lines where all of them have a gutter. A header is a first row in which no cell is a number."""
    width = max(map(len, lines))
    ink = "".join(max(column) for column in zip(*(line.ljust(width) for line in lines), strict=True))
    spans = [match.span() for match in re.finditer(r"\S+( {1,2}\S+)*", ink)]
    rows = [[line[first:last].replace(BLANK, " ").strip() for first, last in spans] for line in lines]
    has_number = any(re.match(r"-?[\d.,]+(e[+-]\d+)?( to | samples|$)", cell) for cell in rows[0])
    return Table(rows, len(rows) > 1 and (not rows[0][0] or not has_number))
