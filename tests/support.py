"""Plants and helpers that several test files use."""

from dataclasses import replace

import numpy as np

import certidyn as cd
from certidyn.cli import main

SECOND_ORDER = cd.LinearSystem([[0.9, 0.1], [0, 0.8]], [0, 0.5], noise_cov=0.01)


def random_plant(rng, states, inputs, radius=0.9, **options):
    A = rng.standard_normal((states, states))
    A *= radius / np.abs(np.linalg.eigvals(A)).max()
    return cd.LinearSystem(A, rng.standard_normal((states, inputs)), **{"noise_cov": 1.0} | options)


def white_run(plant, steps, seed=0, **options):
    rng = np.random.default_rng(seed)
    return cd.simulate(plant, steps, rng.standard_normal((steps, plant.input_size)), rng=rng, **options)


def error(system, plant):
    return np.linalg.norm(np.hstack([system.A - plant.A, system.B - plant.B]), 2)


def run_cli(capsys, *words):
    """The exit code, standard output and standard error of a command."""
    try:
        main([str(word) for word in words])
    except SystemExit as stop:
        code = stop.code
    return code, *capsys.readouterr()


def write_log(path, run):
    """Save a run as CSV, with a time column t."""
    rows = len(run) if run.inputs is None else len(run.inputs)
    table = np.column_stack([run.time, run.drive, run.measured])[:rows]
    np.savetxt(path, table, delimiter=",", header=",".join(["t", *run.input_names, *run.names]), comments="")
    return path


BLEMISHES = ("1% blank", "10% blank", "2% of rows lost", "every fifth row")


def blemished(run, blemish):
    """A run with some readings missing, and the inputs too where whole rows are lost. The first row stays."""
    rows, chances = np.arange(len(run)), np.random.default_rng(0).random(len(run))
    gone = rows % 5 > 0 if blemish == "every fifth row" else (chances < int(blemish.split("%")[0]) / 100) & (rows > 0)
    measured, inputs = run.measured.copy(), run.inputs.copy()
    measured[gone] = np.nan
    if "lost" in blemish:
        inputs[gone[: len(inputs)]] = np.nan
    return replace(run, inputs=inputs, **{"outputs" if run.states is None else "states": measured})
