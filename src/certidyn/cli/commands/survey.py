"""certidyn survey"""

from pathlib import Path
from typing import Annotated

import typer

from certidyn.cli.commands.report import as_typed
from certidyn.cli.options.groups import with_groups
from certidyn.cli.options.log import ReadingOptions
from certidyn.cli.options.values import check_destinations
from certidyn.data.waiting import waiting
from certidyn.fleet.survey import survey
from certidyn.reporting.report import report


@with_groups
def command(
    context: typer.Context,
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="A historian's export, in one file or many.")],
    log: ReadingOptions,
    pattern: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Where a tag has its loop and its role, as in '{role}_{loop}'.")
    ] = None,
    details: Annotated[bool, typer.Option("--details", help="Print each loop's findings too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the table and the findings as JSON.")] = False,
    table: Annotated[Path | None, typer.Option("--csv", metavar="FILE", help="Write the table as CSV.")] = None,
    page: Annotated[
        Path | None, typer.Option("--report", metavar="FILE", help="Write an HTML page, with a picture of each loop.")
    ] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Processes; by default one for each core.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Examine the loops on the workers of this Dask scheduler.")
    ] = None,
) -> None:
    """Rank the loops in a historian's log by their need of attention."""
    check_destinations({"--csv": table, "--report": page}, logs)
    found = survey(logs, pattern=pattern, workers=workers, client=scheduler, **log.keywords())
    if table is not None:
        found.to_csv(table)
    print(found.to_json() if as_json else f"{found.details() if details else found}\n", end="", flush=True)
    if page is not None:
        with waiting("Writing the report"):
            report(found, page, command=as_typed(context))
