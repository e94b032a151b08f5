"""certidyn mpc"""

from pathlib import Path
from typing import Annotated, Any

import typer

from certidyn.cli.options.controller import ControllerOutputs
from certidyn.cli.options.groups import with_groups
from certidyn.cli.options.values import numbers
from certidyn.control.mpc.mpc import mpc
from certidyn.data.errors import InputError
from certidyn.data.waiting import waiting
from certidyn.io.saved.saving import load

BY_NAME = "Or repeat it with NAME= in front."


@with_groups
def command(
    model: Annotated[Path, typer.Argument(help="A saved fit, or a saved system.")],
    outputs: ControllerOutputs,
    setpoint: Annotated[
        list[str] | None, typer.Option(metavar="Y[,Y]", help=f"One per measurement; ? leaves it free. {BY_NAME}")
    ] = None,
    limits: Annotated[
        list[str] | None, typer.Option(metavar="LOW,HIGH", help=f"For all inputs, or '0,100;0,50'. {BY_NAME}")
    ] = None,
    rate: Annotated[
        list[str] | None, typer.Option(metavar="MOVE[,MOVE]", help=f"The largest move in one step. {BY_NAME}")
    ] = None,
    bounds: Annotated[
        list[str] | None, typer.Option(metavar="LOW,HIGH", help=f"On the outputs, where they can be kept. {BY_NAME}")
    ] = None,
    sensitivity: Annotated[float, typer.Option(metavar="PEAK", help="1.2 is gentle and 2 is aggressive.")] = 1.6,
    guard: Annotated[bool, typer.Option(help="Allow for a resonance that the log could not have shown.")] = True,
    dt: Annotated[float | None, typer.Option(metavar="TIME", help="Between steps; by default the log's.")] = None,
) -> None:
    """Design a predictive controller that keeps limits on the inputs and bounds on the outputs."""
    outputs.check(model)
    given = {"setpoint": setpoint, "limits": limits, "rate": rate, "bounds": bounds}
    values = {name: _values(texts, f"--{name}") for name, texts in given.items() if texts}
    with waiting("Designing"):
        controller = mpc(load(model), sensitivity, guard=guard, dt=dt, **values)
    outputs.write(controller)


def _values(texts: list[str], flag: str) -> Any:
    """Numbers for all channels, or for some by name."""
    if len(texts) == 1 and "=" not in texts[0]:
        return numbers(texts[0], flag)
    named = {name: numbers(text, flag) for name, is_named, text in (one.rpartition("=") for one in texts) if is_named}
    if len(named) < len(texts):
        raise InputError(f"{flag} is given {len(texts)} times, so each needs a channel of its own: {flag} NAME=...")
    return named
