"""A printed result as data, and its rendering for a terminal, a page and JSON."""

import html
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from certidyn.data.notes import as_notes
from certidyn.estimation.results.text import printable

WIDTH = 100
NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"  # keeps a notebook from reading dollar signs as formulas


class Block(ABC):
    """A part of a section."""

    @abstractmethod
    def lines(self) -> list[str]: ...

    @abstractmethod
    def html(self) -> str: ...

    @abstractmethod
    def as_data(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Text(Block):
    """A paragraph."""

    text: str

    def lines(self) -> list[str]:
        return _wrapped(self.text, "  ")

    def html(self) -> str:
        return tag("p", self.text)

    def as_data(self) -> dict[str, Any]:
        return {"text": self.text}


@dataclass(frozen=True)
class Bullets(Block):
    """A list of notes or findings."""

    notes: Sequence[str]

    def __bool__(self) -> bool:
        return bool(self.notes)

    def lines(self) -> list[str]:
        return [line for note in self.notes for line in _wrapped(note, "  - ")]

    def html(self) -> str:
        return f"<ul>{''.join(tag('li', note) for note in self.notes)}</ul>"

    def as_data(self) -> dict[str, Any]:
        return {"notes": [{"code": note.code, "text": str(note)} for note in as_notes(self.notes)]}


@dataclass(frozen=True)
class Formula(Block):
    """An equation or a command, which breaks only between its `parts`."""

    parts: Sequence[str]

    def lines(self) -> list[str]:
        lines = [f"  {self.parts[0]}"]
        for part in self.parts[1:]:
            if len(lines[-1]) + len(part) >= WIDTH:
                lines.append(" " * 5)
            lines[-1] += f" {part}"
        return lines

    def html(self) -> str:
        return tag("p", " ".join(self.parts), "code")

    def as_data(self) -> dict[str, Any]:
        return {"formula": " ".join(self.parts)}


@dataclass(frozen=True)
class Table(Block):
    """Rows of cells under an optional `header`. A terminal shows the first `most` rows; `marked` rows stand out."""

    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()
    most: int | None = 24
    marked: Sequence[int] = ()

    def lines(self) -> list[str]:
        shown = self.rows[: self.most]
        cells = [[" ".join(printable(cell).split("\n")) for cell in row] for row in (self.header, *shown) if row]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        if len(shown) < len(self.rows):
            lines.append(f"  ... and {len(self.rows) - len(shown)} more")
        return lines

    def html(self) -> str:
        lines = ["".join(tag("th", cell) for cell in self.header)]
        for index, row in enumerate(self.rows):
            lines.append("".join(tag("td", cell, "failed" if index in self.marked else "") for cell in row))
        return "\n".join(["<table>", *(f"<tr>{line}</tr>" for line in lines if line), "</table>"])

    def as_data(self) -> dict[str, Any]:
        return {"header": list(self.header), "rows": [list(row) for row in self.rows]}


@dataclass(frozen=True)
class Section:
    """A `heading`, a `lead` that follows it as in "Verdict: good", and `blocks`. A program finds it by its `code`."""

    code: str
    heading: str
    blocks: Sequence[Block] = ()
    lead: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "blocks", tuple(filter(None, self.blocks)))

    @property
    def headline(self) -> str:
        return ": ".join(filter(None, (self.heading, self.lead)))

    def __str__(self) -> str:
        opening = _wrapped(self.lead, f"{self.heading}: " if self.heading else "") if self.lead else [self.heading]
        return printable("\n".join(filter(None, [*opening, *(line for one in self.blocks for line in one.lines())])))

    def html(self) -> str:
        opening = [tag(name, text) for name, text in (("h3", self.heading), ("p", self.lead)) if text]
        return "\n".join([*opening, *(block.html() for block in self.blocks)])

    def as_data(self) -> dict[str, Any]:
        """The section as plain values for JSON."""
        blocks = [block.as_data() for block in self.blocks]
        return {"code": self.code, "heading": self.heading, "lead": self.lead, "blocks": blocks}


class Printed(ABC):
    """Base of everything that prints. Reports and JSON hold its `sections`, and `print` shows its `overview`."""

    @abstractmethod
    def sections(self) -> list[Section]:
        """All that there is to show, as data, with the answer first."""

    def overview(self) -> list[Section]:
        """What `print` shows: the sections, or less where those outgrow a screen."""
        return self.sections()

    def details(self) -> str:
        """All the sections as text."""
        return "\n\n".join(map(str, self.sections()))

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.overview()))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return "\n".join([f'<div class="{NO_MATHEMATICS}">', *(one.html() for one in self.overview()), "</div>"])


def listed(code: str, heading: str, notes: Iterable[str]) -> list[Section]:
    """A section of notes, or nothing if there are none."""
    bullets = Bullets(tuple(notes))
    return [Section(code, heading, [bullets])] if bullets else []


def tag(name: str, text: str, style: str = "") -> str:
    """An HTML element in which `text` stays text."""
    attribute = f' class="{style}"' if style else ""
    return f"<{name}{attribute}>{html.escape(printable(text))}</{name}>"


def _wrapped(text: str, first: str) -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent=first, subsequent_indent=" " * len(first), break_on_hyphens=False)
