import json
from dataclasses import replace

import numpy as np
import pytest
from support import SECOND_ORDER, run_cli, white_run

import certidyn as cd


@pytest.fixture
def model(tmp_path, monkeypatch):
    run = replace(white_run(SECOND_ORDER, 400), dt=0.1, time_unit="s", input_names=["=1+1"])
    monkeypatch.chdir(tmp_path)
    cd.save(cd.fit(run, cd.Linear()), "model.json")
    return "model.json"


def test_signal_is_written_with_time_and_names(model, capsys, tmp_path):
    words = "--limits 0,100 --operating-point 30 --duration 60 --hold 0.2 --output-limits ?,250 --output u.csv"
    code, out, _ = run_cli(capsys, "design", model, *words.split(), "--save", "design.json")
    assert code == 0 and "times shorter than with white noise" in out
    lines = (tmp_path / "u.csv").read_text().splitlines()
    assert lines[0] == "time (s),'=1+1" and lines[4].startswith("0.3,") and len(lines) == 601
    signal = np.loadtxt(lines[1:], delimiter=",")[:, 1:]
    assert np.array_equal(signal, cd.load("design.json").signal()) and signal.min() >= 0 and signal.max() <= 60


def test_json_and_model_options(model, capsys):
    plain, known = (
        json.loads(run_cli(capsys, "design", model, "--power", 1, "--json", *words)[1])
        for words in ([], ["--known-b", "0;0.5"])
    )
    assert known["information"] > plain["information"] > 0


@pytest.mark.parametrize(
    "words",
    ["--output u.csv", "--limits 0 --output u.csv", "--power 1 --output model.json", "--power 1 --output a --save a"],
)
def test_bad_input_writes_nothing(model, capsys, tmp_path, words):
    code, out, err = run_cli(capsys, "design", model, *words.split())
    assert (code, out) == (2, "") and err.startswith("Error: ")
    assert [path.name for path in tmp_path.iterdir()] == [model]
