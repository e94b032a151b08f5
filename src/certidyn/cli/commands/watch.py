"""certidyn watch"""

import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from certidyn.cli.commands.watch_progress import Display, Feeder, catching_signals
from certidyn.cli.models import ModelOptions
from certidyn.cli.options.bounds import BoundOptions
from certidyn.cli.options.groups import panel, with_groups
from certidyn.cli.options.log import LogOptions
from certidyn.cli.options.tolerance import ToleranceOptions, share
from certidyn.cli.options.values import check_destination, numbers
from certidyn.control.lqr.safe_gain import SafeGain
from certidyn.data.arrays import as_count
from certidyn.data.errors import InputError
from certidyn.experiment.monitor.tolerance import Criterion
from certidyn.io.formats.options import FileOptions
from certidyn.io.logs.follow import Follower
from certidyn.io.logs.live import LiveLog
from certidyn.io.logs.record import ColumnChoice
from certidyn.io.parsing.numerals import Spelling
from certidyn.io.saved.saving import save

EXIT_CODES = {"proven": 0, "approximate": 3, None: 4}
INTERRUPTED = 130
_WHOLE_FILE_OPTIONS = ("rows", "time_range", "resample", "max_gap", "join", "sheet", "variable", "setpoints")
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
    idle: Annotated[float, typer.Option(metavar="SECONDS", help="End when the file has not changed for so long.")] = 60,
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
    rule: Annotated[str | None, _rule("--rule", "NAME", "default, or the baseline jedra-proutiere.")] = None,
    alpha: Annotated[float | None, _rule("--alpha", "A", "The baseline's alpha.")] = None,
    mu: Annotated[float | None, _rule("--mu", "M", "The baseline's mu.")] = None,
) -> None:
    """Follow a live log, and stop once the model is within a tolerance.

    Exit codes: 0 proven stop, 3 approximate stop, 4 the log ended first, 130 interrupted, 2 bad input.
    """
    source = None if str(source) == "-" else source
    check_destination(state, [source] if source else [], "--state")
    check_destination(destination, [path for path in (source, state) if path], "--save")
    tolerance: Criterion | None = goal.criterion()
    if (tolerance is None) == (safe_gain is None):
        raise InputError("Say when to stop: either with tolerances, such as --gain 10%, or with --safe-gain.")
    tolerance = tolerance or SafeGain(numbers(q, "--q"), numbers(r, "--r"), excess=share(safe_gain, "--safe-gain") or 0)
    settings: dict[str, Any] = {"rule": rule, "alpha": alpha, "mu": mu, **bound.arguments()}
    settings |= {"structure": model.structure(bool(log.states)), "tolerance": tolerance}
    live = _live_log(source.name if source else "standard input", log)
    feeder = Feeder(settings, state, new_run=new_run, factor=as_count(log.decimate, "--decimate", 1))
    with ExitStack() as stack:
        try:
            file = stack.enter_context(source.open("rb")) if source else sys.stdin.buffer
        except OSError as error:
            raise InputError(f"Cannot read {source}: {error.strerror}. Start the logger first.") from error
        follower = Follower(file.fileno(), idle=idle if source and source.is_file() else None)
        display = stack.enter_context(Display(as_json))
        stack.enter_context(catching_signals(follower))
        stack.callback(feeder.keep)
        for lines in follower:
            feeder.feed(live.take(lines), live.channels)
            display.show(feeder.monitor)
            if feeder.monitor.done:
                break
        else:
            feeder.feed(live.take([], last=True), live.channels)
            if not follower.stop:
                feeder.finish()
    monitor = feeder.monitor
    if follower.unfinished.strip() and not monitor.done:
        print("The last line has no line end yet, so it was left for later.", file=sys.stderr)
    if destination is not None and monitor.samples:
        save(monitor.result(), destination)
    display.finish(monitor, "interrupted" if follower.stop else "ended")
    raise typer.Exit(INTERRUPTED if follower.stop and not monitor.done else EXIT_CODES[monitor.grade])


def _live_log(label: str, log: LogOptions) -> LiveLog:
    if not log.has_columns or (log.states and log.outputs):
        raise InputError("Name the measured columns with either --states or --outputs.")
    if unusable := replace(LogOptions(), **{name: getattr(log, name) for name in _WHOLE_FILE_OPTIONS}).arguments():
        raise InputError(
            f"{unusable[0]} needs a whole file, so watch cannot take it. Leave it out, or use certidyn fit."
        )
    choice = ColumnChoice(
        measured=log.states or log.outputs or [],
        inputs=log.inputs or None,
        disturbances=log.disturbances or None,
        time=log.time or None,
        mode=log.mode,
        dt=log.dt,
        rows=None,
        time_range=None,
        where=log.where or (),
    )
    spelling = Spelling(decimal=log.decimal, date_order=log.date_order, missing=tuple(log.missing or ()))
    options = FileOptions(log.separator, log.encoding, log.skip_rows, None, None)
    return LiveLog(label, choice, spelling, options, bool(log.states))
