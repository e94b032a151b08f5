"""certidyn simulate"""

import sys
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from certidyn.cli.options.groups import panel, with_groups
from certidyn.cli.options.log import LogOptions
from certidyn.cli.options.values import check_destination, numbers
from certidyn.cli.sources import load_model, load_signal, system_in
from certidyn.data.arrays import Array, as_count, as_vector, has_missing
from certidyn.data.errors import InputError
from certidyn.data.gaps import interpolated
from certidyn.data.read_options import ReadOptions
from certidyn.data.trajectory import Trajectory, unchecked
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.text import number, printable
from certidyn.experiment.design.result import Design
from certidyn.io.export import write_csv
from certidyn.io.files import replacing
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.simulation import simulate
from certidyn.systems.system import System

_made = panel("Without a log")
Table = tuple[list[str], list[Array]]


@with_groups
def command(
    model: Annotated[Path, typer.Argument(help="A saved model.")],
    log: LogOptions,
    logs: Annotated[list[Path] | None, typer.Argument(metavar="[LOG]...", help="Logs whose inputs to apply.")] = None,
    horizon: Annotated[int | None, typer.Option(metavar="K", help="Predict K steps ahead, not in free run.")] = None,
    forecast: Annotated[
        bool,
        typer.Option(
            "--forecast",
            help="Go on from the log's last reading with bands: for its later inputs, --signal or --steps.",
        ),
    ] = False,
    steps: Annotated[int | None, _made("--steps", "N", "Make a synthetic log of N steps, with noise.")] = None,
    signal: Annotated[Path | None, _made("--signal", "FILE", "Play a saved design, or a table of inputs.")] = None,
    level: Annotated[str, _made("--level", "U[,U]", "The constant part of each input; 0 by default.")] = "0",
    excitation: Annotated[str, _made("--excitation", "SD[,SD]", "White noise to add to each input.")] = "0",
    initial: Annotated[
        str | None, _made("--initial", "X[,X]", "The first state, or the outputs before the first row.")
    ] = None,
    seed: Annotated[int, _made("--seed", "N", "The seed of the noise; 0 by default.")] = 0,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the CSV here, not to the screen.")] = None,
) -> None:
    """Run a saved model on a log's inputs, or make a synthetic log from it. Writes CSV."""
    check_destination(output, [model, *(logs or []), *([signal] if signal else [])], "--output")
    if forecast and (not logs or horizon is not None or initial is not None or (level, excitation) != ("0", "0")):
        raise InputError("--forecast needs a log to go on from, and takes --signal and --steps only.")
    if not forecast and bool(logs) == (steps is not None or signal is not None):
        raise InputError("Give either a log whose inputs to apply, or --steps or --signal for a synthetic one.")
    loaded, rng = load_model(model), np.random.default_rng(as_count(seed, "--seed"))
    if not logs:
        played = None if signal is None else load_signal(signal, loaded)
        inputs = _inputs(system_in(loaded).input_size, steps, played, level, excitation, rng)
        names, tables = _synthetic(
            loaded, inputs, played.feedback if isinstance(played, Design) else None, initial, rng
        )
    elif isinstance(loaded, Result) and forecast:
        played = None if signal is None else load_signal(signal, loaded)
        names, tables = _forecast(loaded, log.read(logs, loaded)[-1], played, steps)
    elif isinstance(loaded, Result):
        names, tables = _replay(loaded, log.read(logs, loaded), horizon, initial)
    else:
        raise InputError(f"{model} holds a system with no channel names. Replaying a log needs a saved fit.")
    with replacing(output or "-") as file:
        write_csv(file, list(map(printable, names)), tables)


def _replay(result: Result, runs: list[Trajectory], horizon: int | None, initial: str | None) -> Table:
    if initial is not None:
        raise InputError("With a log, its first measurements set the initial condition. Leave --initial out.")
    tables, errors = [], []
    for run in runs:
        response = result.simulate(_filled(result, run)) if horizon is None else result.predict(run, horizon)
        tables.append(np.column_stack([_in_model_time(result, run, run.time), run.drive, run.measured, response]))
        errors.append((response - run.measured)[result.warmup :])
        errors[-1] = errors[-1][~has_missing(run.measured[result.warmup :])]
    if len(misses := np.vstack(errors)):
        rmse = np.hypot.reduce(misses, axis=0, initial=0) / np.sqrt(len(misses))
        listed = ", ".join(f"{name} {number(value)}" for name, value in zip(runs[0].names, rmse, strict=True))
        print(
            printable(f"RMSE, {'free run' if horizon is None else f'{horizon} ahead'}: {listed}"),
            file=sys.stderr,
        )
    suffix = "simulated" if horizon is None else "predicted"
    return [
        "time",
        *runs[0].input_names,
        *runs[0].names,
        *(f"{name} {suffix}" for name in runs[0].names),
    ], tables


def _forecast(result: Result, run: Trajectory, signal: Design | Array | None, steps: int | None) -> Table:
    """From the last reading on. Without a signal, any rows after that reading give the inputs."""
    end = int(np.flatnonzero(~has_missing(run.measured)).max(initial=0)) + 1
    inputs = signal.signal(steps) if isinstance(signal, Design) else signal
    if inputs is None and end < len(run):
        inputs, steps = run.drive[end:] if run.input_names else None, steps or len(run) - end
    if inputs is None and steps is None:
        raise InputError("Say what follows the log: add rows that have inputs only, or give --signal or --steps.")
    made = result.forecast(_filled(result, run[:end]), inputs, steps=steps)
    names = [f"{name} {part}" for name in run.names for part in ("forecast", "low", "high")]
    bands = np.stack([made.value, made.low, made.high], axis=2).reshape(len(made.time), -1)
    return ["time", *names], [np.column_stack([_in_model_time(result, run, made.time), bands])]


def _in_model_time(result: Result, run: Trajectory, time: Array) -> Array:
    """Times of a run, which are those of the model's own log if this one has no clock."""
    options = run.read_options or ReadOptions()
    is_timed = options.time or options.dt or run.time_unit
    return time if is_timed else time * result.channels.dt / result.decimation / run.dt


def _filled(result: Result, run: Trajectory) -> Trajectory:
    """The run with stray missing readings interpolated, for a model that would start afresh after each."""
    if result.system.skips_readings or not run.missing_rows or run.rows_per_reading > 1:
        return run
    return unchecked(run, **{"outputs" if run.states is None else "states": interpolated(run.measured, len(run))})


def _inputs(
    size: int, steps: int | None, signal: Design | Array | None, level: str, excitation: str, rng: np.random.Generator
) -> Array:
    """A signal, repeated or cut to `steps`, plus a level and white noise."""
    base = np.zeros((1, size)) if signal is None else signal.signal(steps) if isinstance(signal, Design) else signal
    shape = len(base) if steps is None else as_count(steps, "--steps", 1), base.shape[1]
    mean, deviation = (
        as_vector(numbers(text, flag), flag, shape[1])
        for text, flag in ((level, "--level"), (excitation, "--excitation"))
    )
    return np.resize(base, shape) + mean + deviation * rng.standard_normal(shape)


def _synthetic(
    model: Result | System, inputs: Array, feedback: Array | None, initial: str | None, rng: np.random.Generator
) -> Table:
    system, steps = system_in(model), len(inputs)
    state = numbers(initial or "0", "--initial")
    if initial is None and isinstance(system, LinearSystem) and not system.are_states:
        state = system.state_at_rest(inputs.mean(axis=0))
    elif isinstance(model, Result) and not system.are_states:
        rest = as_vector(state, "--initial", len(model.channels.measured))
        past = Trajectory(
            outputs=np.tile(rest, (system.warmup, 1)), inputs=np.zeros((system.warmup, system.input_size))
        )
        state = system.track(past)[0]
    actuator = model.actuator if isinstance(model, Result) and feedback is None else None
    driven = inputs if actuator is None else actuator.passed(inputs, system.dt)
    run = simulate(system, steps, driven, initial=state, feedback=feedback, rng=rng)[:steps]
    run = run if actuator is None else unchecked(run, inputs=inputs)
    channels = model.channels if isinstance(model, Result) else run.channels
    names, table = ["time", *channels.inputs, *channels.measured], np.column_stack([run.time, run.drive, run.measured])
    if run.modes is None:
        return names, [table]
    labels = [_label(mode) if isinstance(mode, str) else mode for mode in run.modes.tolist()]
    return [*names, "mode"], [np.column_stack([table.astype(object), np.array(labels, dtype=object)])]


def _label(mode: str) -> str:
    """A mode's label, marked as text unless it starts as a word does, so that no spreadsheet runs it."""
    return printable(mode if mode[0].isalnum() else f"'{mode}")
