"""certidyn check"""

from pathlib import Path
from typing import Annotated

import typer

from certidyn.cli.options.groups import with_groups
from certidyn.cli.options.log import LogOptions
from certidyn.cli.options.tolerance import share
from certidyn.cli.sources import load_model
from certidyn.data.errors import InputError
from certidyn.data.waiting import waiting
from certidyn.estimation.results.result import Result
from certidyn.io.saved.saving import to_json
from certidyn.selection.check.check import check

DOES_NOT_HOLD = 1


@with_groups
def command(
    model: Annotated[Path, typer.Argument(help="A saved fit.")],
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="Columns default to the model's.")],
    log: LogOptions,
    tolerance: Annotated[
        str, typer.Option(metavar="SHARE", help="Let a change of gain below this pass, such as 0.1 or 10%.")
    ] = "5%",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say whether a saved model still holds on new logs, and what has changed. Exits with 1 if it does not hold."""
    result = load_model(model)
    if not isinstance(result, Result):
        raise InputError(f"{model} holds a system with no bound; a check needs a file from certidyn fit --save.")
    with waiting("Checking"):
        outcome = check(result, log.read(logs, result), tolerance=share(tolerance, "--tolerance") or 0.0)
    print(to_json(outcome) if as_json else f"{outcome}\n", end="")
    if not outcome.holds:
        raise typer.Exit(DOES_NOT_HOLD)
