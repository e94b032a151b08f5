"""What a report adds to printed sections: pictures, and parts with titles."""

import base64
import html
import io
import warnings
from dataclasses import dataclass
from typing import Any

from certidyn.estimation.results.sections import Block, Section, tag
from certidyn.estimation.results.text import printable
from certidyn.reporting.figures.canvas import Figure


@dataclass(frozen=True)
class Picture(Block):
    """A figure as a data address. Inside an image, nothing in it can act on the page."""

    source: str
    title: str
    caption: str

    def lines(self) -> list[str]:
        return [f"  Figure: {self.title}"]

    def html(self) -> str:
        caption = f"<figcaption>{tag('h3', self.title)}{tag('p', self.caption)}</figcaption>"
        return f'<figure>{caption}<img alt="{html.escape(printable(self.title))}" src="{self.source}"></figure>'

    def as_data(self) -> dict[str, Any]:
        return {"figure": self.title, "caption": self.caption}


def pictured(figure: Figure, title: str, caption: str) -> Section:
    """A section that shows a figure."""
    import matplotlib

    image = io.BytesIO()
    # Text is kept as text, so the browser's fonts supply the letters that Matplotlib's lacks.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "certidyn"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(image, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    return Section("figure", "", [Picture(source, title, caption)])


@dataclass(frozen=True)
class Page:
    """A report. Its `headline` comes first, in a box whose `tone` is "good", "caution", "bad" or "neutral".

    `parts` holds the sections under each title. The opening part has the empty title.
    """

    title: str
    headline: str
    tone: str
    parts: dict[str, list[Section]]

    @property
    def sections(self) -> list[Section]:
        return [section for part in self.parts.values() for section in part]
