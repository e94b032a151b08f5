import csv
import json

import numpy as np
import pytest
from support import SECOND_ORDER, run_cli, white_run, write_log

import certidyn as cd
from certidyn.examples.heater import HEATER

COLUMNS = ("--states", "x0,x1", "--inputs", "u", "--time", "t")


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "log.csv", white_run(SECOND_ORDER, 500))


def test_the_example_is_called_simulated_and_is_fitted_right(capsys, tmp_path):
    code, out, _ = run_cli(capsys, "example", "--copy", tmp_path / "heater.csv")
    assert code == 0
    assert "simulated" in out
    gain = cd.fit(cd.read(tmp_path / "heater.csv", states=[2, 3], inputs=1, time=0)).gain
    assert ((gain.low < HEATER.gain) & (gain.high > HEATER.gain)).all()


def test_a_synthetic_log_starts_at_rest_at_the_level_of_the_data(capsys, tmp_path):
    log, model = tmp_path / "steps.csv", tmp_path / "model.json"
    run_cli(capsys, "example", "step-test", "--copy", log, "--no-fit")
    run_cli(capsys, "fit", log, "--outputs", "temperature", "--inputs", "valve", "--save", model)
    lines = run_cli(capsys, "simulate", model, "--steps", 50, "--level", 45)[1].splitlines()
    np.testing.assert_allclose(np.loadtxt(lines[1:], delimiter=",")[:, 2], 65 + 0.8 * 5, atol=1)


def test_json_is_the_saved_document_and_equals_the_python_fit(capsys, log, tmp_path):
    code, out, _ = run_cli(capsys, "fit", log, *COLUMNS, "--json", "--save", tmp_path / "model.json")
    assert (code, out) == (0, (tmp_path / "model.json").read_text())
    result = cd.fit(cd.read(log, states=["x0", "x1"], inputs="u", time="t"))
    assert json.loads(out)["system"]["A"] == result.system.A.tolist()
    assert json.loads(out)["certificate"]["radius"] == result.certificate.radius


def test_an_infinite_radius_is_null(capsys, log):
    out = run_cli(capsys, "fit", log, "--states", "x0,x1", "--inputs", "u", "--rows", "0:5", "--json")[1]
    assert json.loads(out, parse_constant=pytest.fail)["certificate"]["radius"] is None


def test_model_options_reach_the_structure(capsys, log):
    document = json.loads(run_cli(capsys, "fit", log, *COLUMNS, "--known-b", "0;?", "--no-offset", "--json")[1])
    assert (document["system"]["B"][0], document["system"]["offset"]) == ([0], [0, 0])
    assert (
        "output lags 3, input lags 2, delay 0"
        in run_cli(capsys, "fit", log, *COLUMNS, "--output-lags", 3, "--input-lags", 2, "--delay", 0)[1]
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "certidyn fit"),
        (("--states", "x0,xl"), "x1"),
        ((*COLUMNS, "--model", "liner"), "Did you mean 'linear'"),
        ((*COLUMNS, "--confidnce", "0.9"), "confidence"),
        ((*COLUMNS, "--confidence", "95"), "between 0 and 1"),
        ((*COLUMNS, "--model", "arx", "--known-b", "1"), "does not apply"),
        ((*COLUMNS, "--noise-cov", "much"), "needs a number"),
        ((*COLUMNS, "--rows", "0:3"), "3 rows read"),
        ((*COLUMNS, "--rows", "0:1"), "too few usable rows"),
    ],
)
def test_bad_input_gets_one_message_and_no_file(capsys, log, tmp_path, words, message):
    code, out, err = run_cli(capsys, "fit", log, *words, "--save", tmp_path / "model.json")
    assert (code, out) == (2, "")
    assert message in err
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_a_log_is_never_overwritten(capsys, log):
    before = log.read_text()
    assert run_cli(capsys, "fit", log, *COLUMNS, "--save", log)[0] == 2
    assert log.read_text() == before


def test_simulate_replays_a_log_and_makes_a_synthetic_one(capsys, log, tmp_path):
    model, output = tmp_path / "model.json", tmp_path / "out.csv"
    run_cli(capsys, "fit", log, *COLUMNS, "--save", model)
    code, _, err = run_cli(capsys, "simulate", model, log, "--output", output)
    assert code == 0
    assert "RMSE" in err
    (run,) = cd.read(log, states=["x0", "x1"], inputs="u")
    np.testing.assert_allclose(np.loadtxt(output, delimiter=",", skiprows=1)[:, -2:], cd.load(model).simulate(run))
    run_cli(capsys, "simulate", model, "--steps", 3000, "--excitation", 1, "--output", output)
    refit = cd.fit(cd.read(output, states=["x0", "x1"], inputs="u", time="time"), cd.Linear())
    np.testing.assert_allclose(refit.system.A, cd.load(model).system.A, atol=0.02)


def test_channel_names_stay_text(capsys, tmp_path):
    names, run = ["=1+1", "[red]\x1b[2J", 'a"; drop'], white_run(SECOND_ORDER, 200)
    log, model, output = tmp_path / "log.csv", tmp_path / "model.json", tmp_path / "out.csv"
    with log.open("w", newline="") as file:
        csv.writer(file).writerows([names, *np.hstack([run.states[:-1], run.inputs]).tolist()])
    out = run_cli(capsys, "fit", log, "--states", "0,1", "--inputs", "2", "--save", model)[1]
    assert all(text in out for text in ("=1+1", "[red]", 'a"; drop'))
    assert "\x1b" not in out
    run_cli(capsys, "simulate", model, log, "--states", "0,1", "--inputs", "2", "--output", output)
    assert next(csv.reader(output.read_text().splitlines()))[1:3] == ['a"; drop', "'=1+1"]
