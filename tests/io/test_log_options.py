"""The shared command-line options."""

import inspect
import shlex
from dataclasses import fields
from pathlib import Path

import numpy as np
import typer
from typer.testing import CliRunner

from certidyn.cli.options.groups import with_groups
from certidyn.cli.options.log import LogOptions, no_columns_text
from certidyn.io.read import read

LOG = 'Time (sec),Heater 1,"Temp, inner",Temp 2\n0,1,20,30\n1,0,21,31\n2,1,22,32\n3,1,-200,33\n'


def invoke(words):
    app, seen = typer.Typer(), []

    @app.command()
    @with_groups
    def fit(logs: list[Path], log: LogOptions, json: bool = False) -> None:
        seen.extend(log.read(logs))

    assert CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).exit_code == 0
    return seen


def test_every_argument_of_read_has_an_option():
    assert {field.name for field in fields(LogOptions)} == set(inspect.signature(read).parameters) - {"source"}


def test_options_reach_the_reader(write):
    words = "--states 'Temp, inner,3' --inputs 'heater 1' --time 0 --time-range 1.. --rows :4 --missing -200"
    [run] = invoke([write(LOG), *shlex.split(words)])
    assert np.array_equal(run.states, [[21, 31], [22, 32], [np.nan, 33]], equal_nan=True)
    assert (run.names, run.input_names, run.time_unit) == (("Temp, inner", "Temp 2"), ("Heater 1",), "s")


def test_the_suggested_call_runs(write):
    text = no_columns_text([write(LOG, "my log.csv")], LogOptions(missing=["-200"]))
    words = shlex.split(text.splitlines()[-1])
    assert words[:2] == ["certidyn", "fit"]
    [run] = invoke(words[2:])
    assert (run.names, run.input_names, len(run)) == (("Temp, inner", "Temp 2"), ("Heater 1",), 4)
    assert run.missing_rows == 1
