"""certidyn plan"""

from pathlib import Path
from typing import Annotated

import typer

from certidyn.cli.models import ModelOptions
from certidyn.cli.options.groups import with_groups
from certidyn.cli.options.tolerance import ToleranceOptions
from certidyn.cli.options.values import numbers
from certidyn.cli.sources import load_model, load_signal, system_in
from certidyn.data.arrays import as_positive
from certidyn.data.errors import InputError
from certidyn.data.waiting import waiting
from certidyn.estimation.results.result import Result
from certidyn.experiment.plan.plan import plan
from certidyn.io.saved.saving import to_json


@with_groups
def command(
    pilot: Annotated[Path, typer.Argument(metavar="MODEL", help="A saved pilot fit, or a saved system.")],
    goal: ToleranceOptions,
    model: ModelOptions,
    samples: Annotated[int | None, typer.Option(metavar="N", help="Give the accuracy that N samples buy.")] = None,
    duration: Annotated[float | None, typer.Option(metavar="TIME", help="Likewise, in the log's time unit.")] = None,
    excitation: Annotated[float | None, typer.Option(metavar="SD", help="Plan for a white input of this size.")] = None,
    signal: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plan for a saved design, or a table of inputs that repeats.")
    ] = None,
    feedback: Annotated[str | None, typer.Option(metavar="MATRIX", help="A gain K that adds -K x.")] = None,
    confidence: Annotated[float, typer.Option(metavar="P", help="How often the tolerance must be met.")] = 0.95,
    known_noise: Annotated[bool, typer.Option("--known-noise", help="The noise covariance will be stated.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say how much data a tolerance takes, or what accuracy a budget buys."""
    source = load_model(pilot)
    system = system_in(source)
    if None not in (samples, duration) or None not in (excitation, signal):
        raise InputError("Give only one of --samples and --duration, and only one of --excitation and --signal.")
    if duration is not None:
        step = system.dt / (source.decimation if isinstance(source, Result) else 1)
        samples = max(round(as_positive(duration, "--duration") / step), 1)
    if samples is None and goal.criterion() is None:
        raise InputError(
            "Give a tolerance, such as --gain 10% or --tolerance 0.05; or a budget, with --samples or --duration."
        )
    with waiting("Planning"):
        answer = plan(
            source,
            goal.criterion(),
            confidence=confidence,
            structure=model.structure(system.are_states),  # type: ignore[arg-type]
            inputs=load_signal(signal, source) if signal else excitation and excitation**2,
            feedback=numbers(feedback, "--feedback"),
            known_noise=known_noise,
            samples=samples,
        )
    print(to_json(answer) if as_json else f"{answer}\n", end="")
