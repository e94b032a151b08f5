"""certidyn fit"""

from pathlib import Path
from typing import Annotated

import typer

from certidyn.cli.commands.report import as_typed
from certidyn.cli.models import ModelOptions
from certidyn.cli.options.bounds import BoundOptions
from certidyn.cli.options.groups import with_groups
from certidyn.cli.options.log import LogOptions, no_columns_text
from certidyn.cli.options.streaming import StreamOptions
from certidyn.cli.options.values import check_destinations, numbers
from certidyn.cli.sources import load_test
from certidyn.data.errors import InputError
from certidyn.data.waiting import waiting
from certidyn.io.saved.saving import save, to_json
from certidyn.reporting.report import report
from certidyn.selection.fit import fit


@with_groups
def command(
    context: typer.Context,
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="Each file is one or more runs.")],
    log: LogOptions,
    model: ModelOptions,
    bound: BoundOptions,
    large: StreamOptions,
    band: Annotated[
        str | None, typer.Option(metavar="LOW,HIGH", help="Count only these frequencies, in cycles per unit of time.")
    ] = None,
    validation: Annotated[
        list[Path] | None, typer.Option(metavar="LOG", help="Score the model on this log too.")
    ] = None,
    test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The random steps that the log follows, for a proven band.")
    ] = None,
    details: Annotated[bool, typer.Option("--details", help="Print every finding, score and check.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the document that --save writes.")] = False,
    destination: Annotated[Path | None, typer.Option("--save", metavar="FILE", help="Save the model as JSON.")] = None,
    page: Annotated[Path | None, typer.Option("--report", metavar="FILE", help="Write an HTML report.")] = None,
) -> None:
    """Fit a model to a log, with a bound on its error and a verdict."""
    if not log.has_columns:
        raise InputError(f"No measured columns were named.\n\n{no_columns_text(logs, log)}")
    check_destinations(
        {"--save": destination, "--report": page}, [*logs, *(validation or []), *([test] if test else [])]
    )
    structure, settings = model.structure(bool(log.states)), bound.arguments() | {"band": numbers(band, "--band")}
    settings["test"] = test and load_test(test)
    with waiting("Fitting"):
        data = large.open(logs, log, structure)
        result = fit(
            data, structure, client=large.scheduler, validation=log.read(validation) if validation else None, **settings
        )
        text = to_json(result) if as_json else f"{result.details() if details else result}\n"
    if destination is not None:
        save(result, destination)
    print(text, end="", flush=True)
    if page is not None:
        with waiting("Writing the report"):
            report(result, page, data=data if isinstance(data, list) else None, command=as_typed(context))
