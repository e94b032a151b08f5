"""Forecasts against closed forms, and on the command line."""

import io

import numpy as np
import pytest
from support import run_cli, white_run, write_log

import certidyn as cd

PLANT = cd.LinearSystem(0.8, 0.5, noise_cov=0.01)
RUN = white_run(PLANT, 4000)


@pytest.fixture(scope="module")
def result():
    return cd.fit(RUN, cd.Linear())


def test_the_band_of_a_well_known_model_is_that_of_its_noise(result):
    past, ahead = RUN[:100], np.arange(1, 31)
    made = result.forecast(past, np.ones(30))
    first = 0.8 * past.states[-1, 0] + 0.5 * past.inputs[-1, 0]
    np.testing.assert_allclose(made.value[:, 0], 2.5 + (first - 2.5) * 0.8 ** (ahead - 1), atol=0.08)
    deviations = 0.1 * np.sqrt((1 - 0.64**ahead) / 0.36)
    np.testing.assert_allclose((made.high - made.low)[:, 0], 2 * 1.96 * deviations, rtol=0.15)


def test_a_short_log_widens_the_band_for_a_large_input(result):
    vague, inputs = cd.fit(RUN[:40], cd.Linear()), np.full(30, 20.0)
    wide, narrow = (fit.forecast(RUN[:100], inputs) for fit in (vague, result))
    assert (wide.high - wide.low)[-1] > 5 * (narrow.high - narrow.low)[-1]
    assert wide.low[-1] < 50 < wide.high[-1]


def test_the_band_of_a_wrong_form_holds_what_its_own_noise_would_not():
    inputs = np.repeat(np.random.default_rng(0).uniform(-1, 1, 40), 50)
    plant = cd.LinearSystem([[0.9, 0.3], [-0.3, 0.9]], [0, 1], [1, 0], sensor_cov=1e-4)
    run = cd.simulate(plant, 2000, inputs, rng=0)
    past, later = run[:1500], run[1500:]
    made = cd.fit(past, cd.ARX(1, 1, 1)).forecast(past, later.inputs)
    assert np.mean((made.low <= later.measured) & (later.measured <= made.high)) > 0.93


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({}, "Give the inputs"), ({"inputs": np.ones((5, 2))}, "a column for each"), ({"steps": 10**7}, "fewer rows")],
)
def test_bad_arguments_are_refused(result, arguments, message):
    with pytest.raises(cd.InputError, match=message):
        result.forecast(RUN, **arguments)


def test_the_command_goes_on_through_the_rows_without_readings(capsys, result, tmp_path):
    states = RUN.states[:120].copy()
    states[100:] = np.nan
    cd.save(result, tmp_path / "model.json")
    log = write_log(tmp_path / "log.csv", cd.Trajectory(states, RUN.inputs[:120]))
    code, out, _ = run_cli(capsys, "simulate", tmp_path / "model.json", log, "--forecast")
    made = result.forecast(RUN[:100], RUN.inputs[100:120])
    assert (code, out.splitlines()[0]) == (0, "time,x forecast,x low,x high")
    table = np.loadtxt(io.StringIO(out), delimiter=",", skiprows=1)
    np.testing.assert_allclose(table, np.column_stack([made.time, made.value, made.low, made.high]), atol=1e-9)
