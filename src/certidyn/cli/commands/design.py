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
from certidyn.cli.sources import load_model, system_in
from certidyn.data.arrays import Array, as_count
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels
from certidyn.data.waiting import waiting
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.text import printable
from certidyn.experiment.design.design import design_input
from certidyn.experiment.design.result import Design
from certidyn.experiment.random_steps.test import RandomSteps, random_steps
from certidyn.io.export import write_csv
from certidyn.io.files import replacing
from certidyn.io.saved.saving import load, save, to_json
from certidyn.systems.system import System

_limit = panel("Limits")
SETTLING = 4  # time constants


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
    rate: Annotated[str | None, _limit("--rate", "R[,R]", "An actuator's largest move in one step.")] = None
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
    allowed: LimitOptions,
    goal: ToleranceOptions,
    model: linear.LinearOptions,
    source: Annotated[
        Path | None, typer.Argument(metavar="MODEL", help="A saved fit or linear system; --random-steps needs none.")
    ] = None,
    blocks: Annotated[
        int | None, typer.Option("--random-steps", metavar="BLOCKS", help="A test whose step response is proven.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="For the signs of --random-steps.")] = None,
    sensor_range: Annotated[
        str | None, typer.Option(metavar="LOW,HIGH[;...]", help="Where the sensors clip, for --random-steps.")
    ] = None,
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
    check_destinations({"--output": output, "--save": destination}, [source] if source else [])
    loaded = None if source is None else load_model(source)
    settings = {
        "tolerance": goal.criterion(),
        "controller": _controller(controller),
        "criterion": criterion and criterion.upper(),
        "period": period,
        "broadband": broadband,
        **allowed.arguments(),
    }
    design: Design | RandomSteps
    if blocks is not None:
        design, channels = _random_steps(loaded, blocks, seed, sensor_range, settings)
        if output is not None and destination is None:
            raise InputError("The proof needs the test's signs. Add --save FILE, to give to fit --test later.")
    elif loaded is None or seed is not None or sensor_range is not None:
        raise InputError(
            "Give a saved MODEL to design for, or ask for --random-steps, which --seed and --sensor-range belong to."
        )
    else:
        structure = ModelOptions(**vars(model)).structure(
            loaded.channels.are_states if isinstance(loaded, Result) else loaded.are_states
        )
        with waiting("Designing"):
            design = design_input(loaded, structure=structure, **settings)  # type: ignore[arg-type]
        channels = design.channels
    hint = "" if output else "\nAdd --output FILE to write the signal as CSV.\n"
    text = to_json(design) if as_json else f"{design}\n{hint}"
    if output is not None:
        _write_signal(design.signal(), channels, output)
    if destination is not None:
        save(design, destination)
    print(text, end="")


def _random_steps(
    model: Result | System | None, blocks: int, seed: int | None, sensor_range: str | None, settings: dict[str, Any]
) -> tuple[RandomSteps, Channels]:
    """The test and its channels. A model lends its names and its sample time, and its settling time as the hold."""
    given = {name: value for name, value in settings.items() if value is not None}
    limits, hold = given.pop("limits", (-1, 1)), given.pop("hold", None)
    if given:
        raise InputError(f"--random-steps takes --limits and --hold only. Leave out the {next(iter(given))}.")
    dt = 1.0 if model is None else system_in(model).dt
    if hold is None and isinstance(model, Result) and model.dynamics is not None:
        hold = SETTLING * model.time_constants.value.max(initial=dt) + model.dead_time.value.max(initial=0)
    if hold is None or not 0 < hold < np.inf:
        raise InputError("Give --hold: about the time that the plant takes to settle, in samples if there is no MODEL.")
    names = model.channels.manipulated if isinstance(model, Result) else ()
    inputs = len(names) or (1 if model is None else system_in(model).input_size)
    test = random_steps(
        blocks,
        hold=max(round(hold / dt), 1),
        limits=limits,
        inputs=inputs,
        sensor_range=None if sensor_range is None else numbers(sensor_range, "--sensor-range"),
        rng=seed and as_count(seed, "--seed"),
    )
    count = test.signs.shape[1]
    if model is not None and count != inputs:
        raise InputError(f"--limits has {count} pairs, and the model has {inputs} input(s). Give one, or one for each.")
    names = names or (("u",) if count == 1 else tuple(f"u{index}" for index in range(count)))
    return test, Channels((), names, False, dt, model.channels.time_unit if isinstance(model, Result) else "")


def _controller(text: str | None) -> Any:
    """Some PID settings, or what a saved file holds."""
    return load(text) if text and text.lower().endswith(".json") else numbers(text, "--controller")


def _write_signal(signal: Array, channels: Channels, path: Path) -> None:
    # Fourteen digits drop the rounding noise of products such as 3 * 0.1.
    time = np.round(channels.dt * np.arange(len(signal)), 14 - int(np.ceil(np.log10(channels.dt * len(signal)))))
    names = [f"time ({channels.time_unit})" if channels.time_unit else "time", *channels.inputs]
    with replacing(path) as file:
        write_csv(file, list(map(printable, names)), [np.column_stack([time, signal])])
