"""Saved models and input signals, as commands name them."""

from pathlib import Path

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import SAMPLE_TIME_TOLERANCE
from certidyn.estimation.results.result import Result
from certidyn.experiment.design.result import Design
from certidyn.experiment.random_steps.test import RandomSteps
from certidyn.io.parsing.timeline import unit_factor
from certidyn.io.read import describe, read
from certidyn.io.saved.saving import load
from certidyn.systems.system import System


def load_model(path: Path) -> Result | System:
    """A saved fit or system."""
    model = load(path)
    if not isinstance(model, Result | System):
        raise InputError(f"{path} holds a {type(model).__name__}; this needs a model saved by certidyn fit --save.")
    return model


def load_test(path: Path) -> RandomSteps:
    test = load(path)
    if not isinstance(test, RandomSteps):
        raise InputError(
            f"{path} holds a {type(test).__name__}; --test needs a file from design --random-steps --save."
        )
    return test


def system_in(model: Result | System) -> System:
    return model.system if isinstance(model, Result) else model


def load_signal(path: Path, model: Result | System) -> Design | Array:
    """A saved design, or a table with a column for each of the model's inputs and a row for each of its steps."""
    system = system_in(model)
    if path.suffix.lower() == ".json":
        signal = load(path)
        if isinstance(signal, RandomSteps):
            return signal.signal()
        if not isinstance(signal, Design):
            raise InputError(f"{path} holds a {type(signal).__name__}; a signal is a saved design or a table.")
        dt = signal.channels.dt
    else:
        signal, dt = _table_of_inputs(path, model)
    if abs(dt / system.dt - 1) > SAMPLE_TIME_TOLERANCE:
        raise InputError(f"{path} steps by {dt:g} and the model by {system.dt:g}. Give a signal at the model's rate.")
    return signal


def _table_of_inputs(path: Path, model: Result | System) -> tuple[Array, float]:
    """The inputs, by the model's names or else in the table's order, and their step in the model's unit of time."""
    channels = model.channels if isinstance(model, Result) else None
    names = () if channels is None else channels.inputs
    columns = describe(path)[0].columns
    times = [column.position for column in columns if column.is_time and column.name not in names]
    if len(columns) == system_in(model).input_size:  # so none can be spared for the time
        times = [position for position in times if columns[position].name.casefold() == "time"]
    others = [column.position for column in columns if column.position not in times]
    is_named = {*map(str.casefold, names)} <= {column.name.casefold() for column in columns}
    runs = read(
        path, outputs=names if names and (is_named or len(others) != len(names)) else others, time=times or None
    )
    if len(runs) > 1 or runs[0].missing_rows:
        raise InputError(f"{path} has gaps or missing values; a signal needs every step.")
    if not times and not runs[0].time_unit:
        return runs[0].measured, system_in(model).dt
    return runs[0].measured, runs[0].dt * unit_factor(runs[0].time_unit, channels.time_unit if channels else "")
