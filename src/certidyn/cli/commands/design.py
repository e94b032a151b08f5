"""certidyn design"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from certidyn.cli.models import ModelOptions, linear
from certidyn.cli.options.groups import panel, with_groups
from certidyn.cli.options.tolerance import ToleranceOptions
from certidyn.cli.options.values import check_destinations, numbers
from certidyn.cli.sources import load_model
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.text import printable
from certidyn.experiment.design.design import design_input
from certidyn.experiment.design.result import Design
from certidyn.io.export import write_csv
from certidyn.io.files import replacing
from certidyn.io.saved.saving import load, save, to_json

_limit = panel("Limits")


@dataclass(frozen=True, kw_only=True)
class LimitOptions:
    limits: Annotated[str | None, _limit("--limits", "LOW,HIGH[;...]", "The range of all actuators, or of each.")] = (
        None
    )
    power: Annotated[float | None, _limit("--power", "P", "The mean square of the move, summed over inputs.")] = None
    operating_point: Annotated[
        str | None, _limit("--operating-point", "U[,U]", "The inputs' centre; by default mid-range.")
    ] = None
    output_limits: Annotated[
        str | None, _limit("--output-limits", "LOW,HIGH[;...]", "The measurements' range; ? leaves an end open.")
    ] = None
    duration: Annotated[float | None, _limit("--duration", "T", "In the model's unit of time.")] = None
    hold: Annotated[float | None, _limit("--hold", "T", "The shortest time between changes.")] = None
    band: Annotated[str | None, _limit("--band", "LOW,HIGH", "In cycles per unit of time (Hz for seconds).")] = None
    feedback: Annotated[str | None, _limit("--feedback", "MATRIX", "The gain K of u = signal - K y.")] = None

    def arguments(self) -> dict[str, Any]:
        return {
            name: numbers(value, "--" + name.replace("_", "-")) if isinstance(value, str) else value
            for name, value in vars(self).items()
        }


@with_groups
def command(
    source: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved fit or linear system.")],
    allowed: LimitOptions,
    goal: ToleranceOptions,
    model: linear.LinearOptions,
    controller: Annotated[
        str | None, typer.Option(metavar="KP,TI[,TD]|FILE", help="A running controller, whose set point is to move.")
    ] = None,
    criterion: Annotated[
        str | None, typer.Option(metavar="E|A|D", help="Lower the coefficients' worst error, mean error or its volume.")
    ] = None,
    period: Annotated[int | None, typer.Option(metavar="N", help="In samples; by default from the poles.")] = None,
    broadband: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The share of the power that probes the whole band.")
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the signal as CSV.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the document that --save writes.")] = False,
    destination: Annotated[Path | None, typer.Option("--save", metavar="FILE", help="Save the design as JSON.")] = None,
) -> None:
    """Design the input that meets a tolerance soonest within a rig's limits."""
    check_destinations({"--output": output, "--save": destination}, [source])
    loaded = load_model(source)
    are_states = loaded.channels.are_states if isinstance(loaded, Result) else loaded.are_states
    design = design_input(
        loaded,  # type: ignore[arg-type]
        structure=ModelOptions(**vars(model)).structure(are_states),
        tolerance=goal.criterion(),
        controller=_controller(controller),
        criterion=criterion and criterion.upper(),
        period=period,
        broadband=broadband,
        **allowed.arguments(),
    )
    hint = "" if output else "\nAdd --output FILE to write the signal as CSV.\n"
    text = to_json(design) if as_json else f"{design}\n{hint}"
    if output is not None:
        _write_signal(design, output)
    if destination is not None:
        save(design, destination)
    print(text, end="")


def _controller(text: str | None) -> Any:
    """Some PID settings, or what a saved file holds."""
    return load(text) if text and text.lower().endswith(".json") else numbers(text, "--controller")


def _write_signal(design: Design, path: Path) -> None:
    signal, channels = design.signal(), design.channels
    # Fourteen digits drop the rounding noise of products such as 3 * 0.1.
    time = np.round(channels.dt * np.arange(len(signal)), 14 - int(np.ceil(np.log10(channels.dt * len(signal)))))
    names = [f"time ({channels.time_unit})" if channels.time_unit else "time", *channels.inputs]
    with replacing(path) as file:
        write_csv(file, list(map(printable, names)), [np.column_stack([time, signal])])
