"""certidyn observer"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from certidyn.cli.options.groups import with_groups
from certidyn.cli.options.log import LogOptions
from certidyn.cli.options.values import check_destination
from certidyn.control.observer.observer import Observer, observer
from certidyn.data.errors import InputError
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.text import printable
from certidyn.io.export import write_csv
from certidyn.io.files import replacing
from certidyn.io.saved.saving import check_name, load, save


@with_groups
def command(
    model: Annotated[Path, typer.Argument(help="A saved fit, or a saved observer to carry on with.")],
    log: LogOptions,
    logs: Annotated[list[Path] | None, typer.Argument(metavar="[LOG]...", help="Logs to run through.")] = None,
    track: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A parameter that drifts, such as gain. May be repeated.")
    ] = None,
    state: Annotated[bool, typer.Option("--state", help="Write the state too.")] = False,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the CSV here, not to the screen.")] = None,
    save_as: Annotated[
        Path | None, typer.Option("--save", metavar="FILE", help="Save the observer as it stands after the logs.")
    ] = None,
) -> None:
    """Estimate the outputs in each row of a log, with intervals, through missing readings. Writes CSV."""
    check_destination(output, [model, *(logs or []), *([save_as] if save_as else [])], "--output")
    if save_as is not None:
        check_name(save_as)
    if not logs and (save_as is None or output is not None):
        raise InputError("Give a log to run through, or --save alone for an observer that has not begun.")
    loaded = load(model)
    running = _observer(loaded, model, track or [])
    check_destination(save_as, [*(logs or []), *([] if running is loaded else [model])], "--save")
    if logs:
        names, tables = [], []
        for index, run in enumerate(log.read(logs, running)):
            if index:
                running.reset()
            estimate = running.run(run)
            columns = estimate.columns(with_state=state)
            names = [f"{name} {part}" for name in columns for part in ("estimate", "low", "high")]
            bands = (part for one in columns.values() for part in (one.value, one.low, one.high))
            tables.append(np.column_stack([np.asarray(estimate.time), *bands]))
        with replacing(output or "-") as file:
            write_csv(file, ["time", *map(printable, names)], tables)
        if output is not None:
            print(estimate)
    else:
        print(running)
    if save_as is not None:
        save(running, save_as)


def _observer(loaded: object, model: Path, track: list[str]) -> Observer:
    if isinstance(loaded, Result):
        return observer(loaded, track=track)
    if not isinstance(loaded, Observer):
        raise InputError(f"{model} holds a {type(loaded).__name__}; this needs a saved fit or observer.")
    if track and set(track) != set(loaded.track):
        raise InputError(f"The observer in {model} tracks {list(loaded.track)}. Leave --track out, or give the fit.")
    return loaded
