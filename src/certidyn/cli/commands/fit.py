"""certidyn fit"""

import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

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
from certidyn.data.frequency_data import FrequencyData
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.data.waiting import waiting
from certidyn.estimation.streaming.stream import Stream
from certidyn.io.logs.request import file_options
from certidyn.io.read import DEFAULTS
from certidyn.io.responses import ResponseError, holds_response, read_response
from certidyn.io.saved.saving import save, to_json
from certidyn.reporting.report import report
from certidyn.selection.fit import fit
from certidyn.systems.structure import Structure

RESPONSE_OPTIONS = ("separator", "decimal", "encoding", "skip_rows", "sheet")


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
    response_units: Annotated[
        str | None, typer.Option(metavar="Hz,dB,deg", help="The units of a frequency response whose header has none.")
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
    """Fit a model to a log or a frequency response, with a bound on its error and a verdict."""
    check_destinations(
        {"--save": destination, "--report": page}, [*logs, *(validation or []), *([test] if test else [])]
    )
    period = None
    if model.period is not None and model.harmonics is None:
        if not model.period.isdecimal():
            raise InputError(f"--period is {model.period!r}; without --harmonics, it is a whole number of rows.")
        period, model = int(model.period), replace(model, period=None)
    structure, settings = model.structure(bool(log.states)), bound.arguments() | {"band": numbers(band, "--band")}
    settings["period"] = period
    settings["test"] = test and load_test(test)
    with waiting("Fitting"):
        data = _data(logs, log, large, structure, response_units)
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


def _data(
    paths: list[Path], log: LogOptions, large: StreamOptions, structure: Structure | None, units: str | None
) -> list[Trajectory] | Stream | FrequencyData:
    """A frequency response needs no columns named, since its header gives their roles."""
    if log.has_columns:
        if units is not None:
            raise InputError("--response-units is for a frequency response, which takes no named columns.")
        with suppress(ResponseError):
            return large.open(paths, log, structure)
    elif not holds_response(paths, file_options(DEFAULTS | log.keywords())):
        raise InputError(f"No measured columns were named.\n\n{no_columns_text(paths, log)}")
    spelling = {name: value for name, value in log.keywords().items() if name in RESPONSE_OPTIONS}
    data = read_response(paths, units=units or (), **spelling)
    used: dict[str, Any] = dict.fromkeys(RESPONSE_OPTIONS)
    if unused := replace(log, **used).arguments():
        note = Note("unused options", f"The file holds a frequency response, so {shlex.join(unused)} was not used.")
        data = replace(data, notes=(note, *data.notes))
    return data
