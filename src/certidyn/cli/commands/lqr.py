"""certidyn lqr"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from certidyn.cli.options.values import check_destinations, numbers, per_mode_numbers
from certidyn.control.lqr.lqr import lqr
from certidyn.io.export import write_csv
from certidyn.io.files import replacing
from certidyn.io.saved.saving import load, save, to_json


def command(
    model: Annotated[Path, typer.Argument(help="A saved fit, or a saved system.")],
    q: Annotated[
        str, typer.Option("--q", "-Q", metavar="WEIGHT", help="On the measurements: 1, 1,2 or '1,0;0,2'.")
    ] = "1",
    r: Annotated[str, typer.Option("--r", "-R", metavar="WEIGHT", help="On the inputs.")] = "1",
    setpoint: Annotated[
        str | None, typer.Option(metavar="Y[,Y]", help="One per measurement; ? leaves it free.")
    ] = None,
    integral: Annotated[str | None, typer.Option(metavar="WEIGHT", help="On the summed errors, or 'off'.")] = None,
    limits: Annotated[str | None, typer.Option(metavar="LOW,HIGH", help="For all inputs, or '0,100;0,50'.")] = None,
    gain: Annotated[str | None, typer.Option(metavar="MATRIX", help="Check this K; separate modes with |.")] = None,
    nominal: Annotated[bool, typer.Option("--nominal", help="Keep the certainty-equivalent gain.")] = False,
    trial: Annotated[
        Path | None, typer.Option("--simulate", metavar="FILE", help="Write a closed-loop run as CSV.")
    ] = None,
    steps: Annotated[int, typer.Option(metavar="N", help="The length of that run.")] = 500,
    destination: Annotated[Path | None, typer.Option("--save", metavar="FILE", help="Save the controller.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the document that --save writes.")] = False,
) -> None:
    """Design a controller that is safe for every model the data allows, or check your own gain."""
    check_destinations({"--save": destination, "--simulate": trial}, [model])
    gains = per_mode_numbers(gain, "--gain") if gain else None
    controller = lqr(
        load(model),
        numbers(q, "--q"),
        numbers(r, "--r"),
        setpoint=numbers(setpoint, "--setpoint"),
        integral=False if integral and integral.lower() == "off" else numbers(integral, "--integral"),
        limits=numbers(limits, "--limits"),
        gain=gains,
        robust=not nominal,
    )
    if trial is not None:
        run = controller.simulate(steps, rng=0)[:steps]
        with replacing(trial) as file:
            write_csv(
                file, ["time", *run.input_names, *run.names], [np.column_stack([run.time, run.drive, run.measured])]
            )
    if destination is not None:
        save(controller, destination)
    print(to_json(controller) if as_json else f"{controller}\n", end="")
