"""certidyn pid"""

from pathlib import Path
from typing import Annotated

import typer

from certidyn.cli.options.controller import ControllerOutputs
from certidyn.cli.options.groups import with_groups
from certidyn.cli.options.values import numbers
from certidyn.control.pid.pid import pid
from certidyn.data.errors import InputError
from certidyn.data.waiting import waiting
from certidyn.io.saved.saving import load


@with_groups
def command(
    model: Annotated[Path, typer.Argument(help="A saved fit, or a saved system.")],
    outputs: ControllerOutputs,
    sensitivity: Annotated[
        float, typer.Option(metavar="PEAK", help="The bound on the peak sensitivity: 1.2 is gentle, 2 aggressive.")
    ] = 1.6,
    derivative: Annotated[bool, typer.Option(help="Add a filtered derivative.")] = False,
    integral: Annotated[bool, typer.Option(help="Integral action.")] = True,
    series: Annotated[bool, typer.Option("--series", help="Keep td short enough for the series form.")] = False,
    crossover: Annotated[
        float | None, typer.Option(metavar="FREQUENCY", help="Of the loop, in cycles per unit of time.")
    ] = None,
    guard: Annotated[bool, typer.Option(help="Allow for a resonance that the log could not have shown.")] = True,
    noise: Annotated[
        float | None, typer.Option(metavar="SIZE", help="The most standard deviation of the input from sensor noise.")
    ] = None,
    output: Annotated[str | None, typer.Option(metavar="NAME", help="The channel to control, of several.")] = None,
    input: Annotated[str | None, typer.Option(metavar="NAME", help="The input to move, of several.")] = None,
    pair: Annotated[
        list[str] | None, typer.Option(metavar="OUTPUT=INPUT", help="A loop to tune with the others; repeat it.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="LEVEL,LEVEL", help="Of the input, for a schedule over a nonlinear fit.")
    ] = None,
    present: Annotated[
        str | None,
        typer.Option(metavar="KP,TI,...", help="Check kp, ti, td and the two filters' times, in the ideal form."),
    ] = None,
    setpoint: Annotated[str | None, typer.Option(metavar="Y[,Y]", help="The value to hold, for each output.")] = None,
    setpoint_weight: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Of the set point in the proportional part.")
    ] = None,
    limits: Annotated[str | None, typer.Option(metavar="LOW,HIGH", help="For all inputs, or '0,100;0,50'.")] = None,
    dt: Annotated[float | None, typer.Option(metavar="TIME", help="Between steps; by default the log's.")] = None,
    output_span: Annotated[
        str | None, typer.Option(metavar="LOW,HIGH", help="Of the measurement, for a gain in percent.")
    ] = None,
    input_span: Annotated[str | None, typer.Option(metavar="LOW,HIGH", help="Of the input; by default 0,100.")] = None,
) -> None:
    """Tune a PID controller that keeps its margin on the plants the data allows, and check your own settings."""
    outputs.check(model)
    with waiting("Tuning"):
        tuned = pid(
            load(model),
            sensitivity,
            derivative=derivative,
            integral=integral,
            series=series,
            crossover=crossover,
            noise=noise,
            guard=guard,
            output=output,
            input=input,
            pairs=[_as_pair(text) for text in pair] if pair else None,
            at=numbers(at, "--at"),
            present=numbers(present, "--present"),
            setpoint=numbers(setpoint, "--setpoint"),
            setpoint_weight=setpoint_weight,
            limits=numbers(limits, "--limits"),
            dt=dt,
            output_span=numbers(output_span, "--output-span"),
            input_span=numbers(input_span, "--input-span"),
        )
    outputs.write(tuned)


def _as_pair(text: str) -> list[str]:
    if len(names := text.split("=")) != 2:
        raise InputError(f"--pair is {text!r}; it needs an output's name and an input's, such as top=reflux.")
    return [name.strip() for name in names]
