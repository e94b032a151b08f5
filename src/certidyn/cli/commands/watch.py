"""certidyn watch"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from certidyn.cli.commands.watch_progress import Display, Feeder, catching_signals
from certidyn.cli.commands.watch_steps import StepWatch
from certidyn.cli.models import ModelOptions
from certidyn.cli.options.bounds import BoundOptions
from certidyn.cli.options.groups import panel, with_groups
from certidyn.cli.options.log import LogOptions
from certidyn.cli.options.tolerance import ToleranceOptions, share
from certidyn.cli.options.values import check_destination, numbers
from certidyn.cli.sources import load_test
from certidyn.control.lqr.safe_gain import SafeGain
from certidyn.data.errors import InputError
from certidyn.experiment.monitor.tolerance import Criterion
from certidyn.io.formats.workspace import Workspace
from certidyn.io.live.follow import Follower
from certidyn.io.live.log import LiveLog
from certidyn.io.logs.like import Like
from certidyn.io.logs.request import Request
from certidyn.io.read import DEFAULTS
from certidyn.io.saved.saving import save
from certidyn.selection.fit import fit

EXIT_CODES = {"proven": 0, "approximate": 3, None: 4}
INTERRUPTED = 130
_rule = panel("Stopping rule")


@with_groups
def command(
    log: LogOptions,
    goal: ToleranceOptions,
    model: ModelOptions,
    bound: BoundOptions,
    source: Annotated[
        Path | None, typer.Argument(metavar="[LOG]", help="A growing text file; else standard input.")
    ] = None,
    idle: Annotated[float, typer.Option(metavar="SECONDS", help="End when the file has not grown for so long.")] = 60,
    state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the monitor here, and resume from it.")
    ] = None,
    new_run: Annotated[bool, typer.Option("--new-run", help="On resuming, the log holds only new rows.")] = False,
    destination: Annotated[
        Path | None, typer.Option("--save", metavar="FILE", help="Save the model at the end.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON line for each change.")] = False,
    safe_gain: Annotated[
        str | None, _rule("--safe-gain", "SHARE", "Stop on a gain whose cost bound is this near the optimum.")
    ] = None,
    q: Annotated[str, _rule("--q", "WEIGHT", "That cost's weight on the measurements; 1 by default.")] = "1",
    r: Annotated[str, _rule("--r", "WEIGHT", "Its weight on the inputs; 1 by default.")] = "1",
    test: Annotated[Path | None, _rule("--test", "FILE", "Follow these random steps, with no model.")] = None,
    step_error: Annotated[
        str | None, _rule("--step-error", "SHARE", "With --test: stop once the response's end is proven to this.")
    ] = None,
    rule: Annotated[str | None, _rule("--rule", "NAME", "default, or the baseline jedra-proutiere.")] = None,
    alpha: Annotated[float | None, _rule("--alpha", "A", "The baseline's alpha.")] = None,
    mu: Annotated[float | None, _rule("--mu", "M", "The baseline's mu.")] = None,
) -> None:
    """Follow a live log, and stop once the model is within a tolerance.

    Exit codes: 0 proven stop, 3 approximate stop, 4 the log ended first, 130 interrupted, 2 bad input.
    """
    source = None if str(source) == "-" else source
    check_destination(state, [source] if source else [], "--state")
    check_destination(destination, [path for path in (source, state, test) if path], "--save")
    tolerance: Criterion | None = goal.criterion()
    if test is not None:
        if tolerance or safe_gain or state or rule:
            raise InputError("With --test, say when to stop with --step-error alone. It needs no --state.")
        settings: dict[str, Any] = bound.arguments()
        watch = StepWatch(load_test(test), share(step_error, "--step-error"), settings["confidence"], as_json)
        structure = model.structure(bool(log.states))
        with _opened(source, _request(log), idle) as (follower, live):
            watch.follow(follower, live)
        if destination is not None and watch.runs:
            save(fit(watch.runs, structure, test=watch.test, **settings), destination)
        raise typer.Exit(0 if watch.done else INTERRUPTED if follower.stop else EXIT_CODES[None])
    if step_error is not None:
        raise InputError("--step-error is about a test of random steps. Give that with --test.")
    if (tolerance is None) == (safe_gain is None):
        raise InputError("Say when to stop: either with tolerances, such as --gain 10%, or with --safe-gain.")
    tolerance = tolerance or SafeGain(numbers(q, "--q"), numbers(r, "--r"), excess=share(safe_gain, "--safe-gain") or 0)
    settings = {"rule": rule, "alpha": alpha, "mu": mu, **bound.arguments()}
    settings |= {"structure": model.structure(bool(log.states)), "tolerance": tolerance}
    request = _request(log)
    feeder = Feeder(settings, state, new_run=new_run)
    with _opened(source, request, idle) as (follower, live), Display(as_json) as display:
        try:
            _follow(follower, live, feeder, display)
        except BaseException:
            with suppress(InputError):  # too few rows for a model must not hide the cause
                _keep(feeder, live, destination)
            raise
        _keep(feeder, live, destination)
    monitor = feeder.monitor
    display.tell(live.notes)
    if live.decoder.unfinished.strip() and not monitor.done:
        display.tell(["The last line has no line end yet, so it was left for later."])
    display.finish(monitor, "interrupted" if follower.stop else "ended")
    raise typer.Exit(INTERRUPTED if follower.stop and not monitor.done else EXIT_CODES[monitor.grade])


@contextmanager
def _opened(source: Path | None, request: Request, idle: float) -> Iterator[tuple[Follower, LiveLog]]:
    with ExitStack() as stack:
        label = source.name if source else "standard input"
        live = LiveLog(label, request, stack.enter_context(Workspace()), at_readings=True)
        try:
            file = stack.enter_context(source.open("rb", buffering=0)) if source else sys.stdin.buffer
        except OSError as error:
            raise InputError(f"Cannot read {source}: {error.strerror}. Start the logger first.") from error
        follower = Follower(file, source if source and source.is_file() else None, idle)
        stack.enter_context(catching_signals(follower))
        yield follower, live


def _request(log: LogOptions) -> Request:
    if not log.has_columns:
        raise InputError("Name the measured columns with either --states or --outputs.")
    if unusable := LogOptions(join=log.join, sheet=log.sheet, variable=log.variable).arguments():
        raise InputError(f"{unusable[0]} is not for a text log, so watch cannot take it. Leave it out.")
    given = DEFAULTS | log.keywords()
    return Request.of(given) if given["like"] is None else Like(given).request


def _follow(follower: Follower, live: LiveLog, feeder: Feeder, display: Display) -> None:
    """Feed the monitor until it stops, the log ends or the command is interrupted."""
    for block in follower:
        feeder.feed(live.rotate() if block is None else live.take(block))
        if block is None:
            feeder.begin_file()
        display.show(feeder.monitor)
        if feeder.monitor.done or live.reader.is_finished:
            return
    feeder.feed(live.finish(is_closed=follower.path is None and not follower.stop))
    if not follower.stop:
        feeder.finish()


def _keep(feeder: Feeder, live: LiveLog, destination: Path | None) -> None:
    feeder.keep()
    if destination is not None and feeder.monitor.samples:
        result = feeder.monitor.result()
        channels = replace(feeder.channels or result.channels, dt=result.channels.dt)
        decimation = result.decimation * live.rows_per_reading
        save(replace(result, channels=channels, decimation=decimation, notes=live.notes + result.notes), destination)
