"""certidyn report"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from certidyn.cli.options.groups import with_groups
from certidyn.cli.options.log import LogOptions
from certidyn.cli.options.values import check_destination
from certidyn.data.errors import InputError
from certidyn.data.waiting import waiting
from certidyn.estimation.results.text import printable
from certidyn.io.saved.saving import load
from certidyn.reporting.report import report


@with_groups
def command(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(help="A saved fit, monitor, plan, design or controller.")],
    log: LogOptions,
    logs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[LOG...]", help="A log to draw the model against. Columns default to the model's."),
    ] = None,
    destination: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="By default, MODEL with the ending .html.")
    ] = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="The report's heading.")] = None,
) -> None:
    """Write a report on a saved result, as one HTML file."""
    item = load(model)
    destination = destination or model.with_suffix(".html")
    check_destination(destination, [model, *(logs or [])], "--output")
    if not logs and log.arguments():
        raise InputError(f"{shlex.join(log.arguments())} is about a log, and none was given. Name it after the model.")
    with waiting("Writing the report"):
        runs = log.read(logs, item) if logs else None
        report(item, destination, data=runs, title=title, command=as_typed(context))
    print(printable(f"Wrote {destination}"))


def as_typed(context: typer.Context) -> str:
    """The running command with the arguments and options that were given, quoted for a shell."""
    words = ["certidyn", context.info_name or ""]
    for parameter in context.command.params:
        value = context.params.get(parameter.name or "")
        if value is None or value == parameter.default:
            continue
        flag = parameter.opts[:1] if parameter.param_type_name == "option" else []
        for one in value if isinstance(value, list | tuple) else [value]:
            words += flag if one is True else parameter.secondary_opts[:1] if one is False else [*flag, str(one)]
    return shlex.join(words)
