"""One self-contained HTML file."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy
import scipy

from certidyn.data.errors import InputError
from certidyn.data.trajectory import as_runs
from certidyn.data.version import __version__
from certidyn.estimation.results.sections import Formula, Section
from certidyn.estimation.results.text import printable
from certidyn.io.files import replacing
from certidyn.reporting.blocks import Page
from certidyn.reporting.figures.signals import Data
from certidyn.reporting.pages import page


@dataclass(frozen=True, repr=False)
class Report:
    """A finished report. A notebook shows it in place."""

    page: Page

    def __repr__(self) -> str:
        return f"Report({self.page.title!r})"

    @property
    def html(self) -> str:
        """The whole document. It has no scripts and loads nothing."""
        return self._rendered("page.html")

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the document. The file is replaced whole or not at all."""
        text = self.html
        with replacing(path) as file:
            file.write(text)

    def _repr_html_(self) -> str:
        return self._rendered("body.html")

    def _rendered(self, template: str) -> str:
        from jinja2 import Environment, PackageLoader, StrictUndefined

        environment = Environment(
            loader=PackageLoader("certidyn.reporting"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["printable"] = printable
        versions = f"certidyn {__version__}, numpy {numpy.__version__}, scipy {scipy.__version__}"
        return environment.get_template(template).render(page=self.page, versions=versions)


def report(
    item: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    data: Data = None,
    title: str | None = None,
    command: str | None = None,
) -> Report:
    """Report on a fit, a monitor, a plan, a design, an exploration or a controller, and write it to `path` if given.

    `data` is the log to draw. It is by default the one that was fitted; a loaded result holds none, and its report
    then leaves out the figures of signals. `command` is recorded as the way to make the report again.
    """
    if path is not None and not isinstance(path, str | os.PathLike):
        raise InputError(f"Got {type(path).__name__} as the path. The call is report(result, path, data=runs).")
    made = page(item, None if data is None else as_runs(data))
    if command is not None:
        [*made.parts.values()][-1].append(Section("command", "Command", [Formula([command])]))
    finished = Report(replace(made, title=title or made.title))
    if path is not None:
        finished.write(path)
    return finished
