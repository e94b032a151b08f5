"""Saved models and input signals, as commands name them."""

from pathlib import Path

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import SAMPLE_TIME_TOLERANCE
from certidyn.estimation.results.result import Result
from certidyn.experiment.design.result import Design
from certidyn.io.read import describe, read
from certidyn.io.saved.saving import load
from certidyn.systems.system import System


def load_model(path: Path) -> Result | System:
    """A saved fit or system."""
    model = load(path)
    if not isinstance(model, Result | System):
        raise InputError(f"{path} holds a {type(model).__name__}; this needs a model saved by certidyn fit --save.")
    return model


def system_in(model: Result | System) -> System:
    return model.system if isinstance(model, Result) else model


def load_signal(path: Path, model: Result | System) -> Design | Array:
    """A saved design, or a table with a column for each of the model's inputs and a row for each of its steps."""
    system = system_in(model)
    if path.suffix.lower() == ".json":
        signal = load(path)
        if not isinstance(signal, Design):
            raise InputError(f"{path} holds a {type(signal).__name__}; a signal is a saved design or a table.")
        dt = signal.channels.dt
    else:
        columns = [column.name.casefold() for column in describe(path)[0].columns]
        others = [position for position, name in enumerate(columns) if name != "time"]
        names = model.channels.inputs if isinstance(model, Result) else ()
        chosen = names if names and (len(others) != len(names) or {*map(str.casefold, names)} <= {*columns}) else others
        runs = read(path, outputs=list(chosen), time="time" if "time" in columns else None)
        if len(runs) > 1:
            raise InputError(f"{path} has gaps or missing values; a signal needs every step.")
        signal, dt = runs[0].measured, runs[0].dt if "time" in columns else system.dt
    if abs(dt / system.dt - 1) > SAMPLE_TIME_TOLERANCE:
        raise InputError(f"{path} steps by {dt:g} and the model by {system.dt:g}. Give a signal at the model's rate.")
    return signal
