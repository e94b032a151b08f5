"""certidyn export"""

from pathlib import Path
from typing import Annotated

import typer

from certidyn.cli.options.values import check_destination
from certidyn.data.errors import InputError
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.text import printable
from certidyn.io.exporting import ENDINGS, export
from certidyn.io.saved.saving import load


def command(
    source: Annotated[Path, typer.Argument(metavar="SAVED", help="A saved controller, observer, fit or system.")],
    destination: Annotated[Path, typer.Argument(metavar="FILE", help=ENDINGS)],
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="Rows of step responses; by default until they settle.")
    ] = None,
    bounds: Annotated[bool, typer.Option("--bounds", help="Add the intervals of the step responses.")] = False,
    linearise: Annotated[
        bool, typer.Option("--linearise", help="Take a nonlinear fit at the data's operating point.")
    ] = False,
) -> None:
    """Write a controller as C or structured text, an observer as C, or a model for MATLAB or an MPC."""
    check_destination(destination, [source], "FILE")
    item = load(source)
    if linearise and not isinstance(item, Result):
        raise InputError(f"--linearise is for a fit, and {source} holds none. Leave it out.")
    export(item.linearise() if linearise else item, destination, steps=steps, bounds=bounds)
    print(printable(f"Wrote {destination}"))
