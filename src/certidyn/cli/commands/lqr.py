"""certidyn lqr"""

from pathlib import Path
from typing import Annotated

import typer

from certidyn.cli.options.controller import ControllerOutputs
from certidyn.cli.options.groups import with_groups
from certidyn.cli.options.values import numbers, per_mode_numbers
from certidyn.control.lqr.lqr import lqr
from certidyn.data.waiting import waiting
from certidyn.io.saved.saving import load


@with_groups
def command(
    model: Annotated[Path, typer.Argument(help="A saved fit, or a saved system.")],
    outputs: ControllerOutputs,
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
    dt: Annotated[float | None, typer.Option(metavar="TIME", help="Between steps; by default the log's.")] = None,
) -> None:
    """Design a controller that is safe for every model the data allows, or check your own gain."""
    outputs.check(model)
    gains = per_mode_numbers(gain, "--gain") if gain else None
    with waiting("Designing"):
        controller = lqr(
            load(model),
            numbers(q, "--q"),
            numbers(r, "--r"),
            setpoint=numbers(setpoint, "--setpoint"),
            integral=False if integral and integral.lower() == "off" else numbers(integral, "--integral"),
            limits=numbers(limits, "--limits"),
            gain=gains,
            robust=not nominal,
            dt=dt,
        )
    outputs.write(controller)
