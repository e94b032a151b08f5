"""A faulty actuator is found, and everything that runs a fit runs it too."""

import io
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from awkward_plants import FAULTS, awkward, outcome, steps, valve
from ordinary_plants import Plant
from support import run_cli

import certidyn as cd
from certidyn.systems.actuator import Actuator

PLANT, BAND, NOISE = Plant(2, 4.5, (15,)), 0.2, 0.02


def positions(kind, size, commands, slip=1.0):
    move, found = valve(kind, size, slip), [commands[0]]
    for command in commands:
        found.append(move(command, found[-1]))
    return np.array(found[1:])


def log(seed, kind="backlash", size=BAND, dt=1.0):
    rng = np.random.default_rng(seed)
    commands = steps(rng, 700, 20)
    outputs = PLANT.simulate(positions(kind, size, commands)) + NOISE * rng.standard_normal(700)
    return cd.Trajectory(outputs=outputs, inputs=commands, dt=dt)


@cache
def fitted():
    return cd.fit(log(0))


@pytest.mark.parametrize(
    ("kind", "values"),
    [*zip(FAULTS, [(0.3, 0.18), (0.3,), (0.3, 0), (0.3,), (0.3, -np.inf)], strict=True)],
)
def test_positions_are_those_of_the_slow_reference_and_wait_through_a_gap(kind, values):
    commands, actuator = np.cumsum(0.2 * np.random.default_rng(0).standard_normal(300)), Actuator(kind, 0, values)
    expected = positions(kind, 0.3, commands, 0.6)
    np.testing.assert_allclose(actuator.positions(commands), expected, atol=1e-12)
    gapped = actuator.positions(np.insert(commands, 50, np.nan))
    np.testing.assert_allclose(gapped, np.insert(expected, 50, np.nan), atol=1e-12)


@pytest.mark.parametrize("kind", FAULTS)
def test_each_fault_is_found_in_a_loop_with_its_size_and_the_gain_behind_it(kind):
    test = awkward(kind, "loop", 0.002, 0)
    result = cd.fit(test.run)
    assert result.actuator.kind == kind
    assert result.actuator.size == pytest.approx(test.size, rel=0.2)
    assert result.gain.value.item() == pytest.approx(test.gain, rel=0.02)
    assert result.verdict.level == "fair"
    assert {kind, "feedback"} <= {finding.code for finding in result.verdict.findings}


def test_runs_predictions_scores_and_forecasts_have_the_actuator():
    result, fresh = fitted(), log(1)
    assert result.actuator.size == pytest.approx(BAND, rel=0.05)
    assert result.gain.low.item() < PLANT.gain < result.gain.high.item()
    assert result.operating_range["u"] == (log(0).inputs.min(), log(0).inputs.max())
    forecast = result.forecast(fresh[:300], fresh.inputs[300:])
    for response in (result.simulate(fresh), result.predict(fresh, 30), forecast.value):
        assert np.std(response[-400:] - fresh.outputs[-400:]) < 1.3 * NOISE
    assert np.std(result.system.free_run(fresh) - fresh.outputs) > 5 * NOISE
    assert max(score.rmse.item() for score in result.scores) < 1.3 * NOISE
    assert np.nanstd(result.predictor(fresh).errors) < 1.3


def test_a_check_holds_until_the_valve_is_mended():
    assert cd.check(fitted(), log(1)).holds
    assert not cd.check(fitted(), log(1, size=0)).holds
    assert cd.fit(log(0), validation=log(1)).assessment.find("validation", 0).rmse.item() < 1.3 * NOISE


def test_the_actuator_is_saved_and_simulated_by_the_command(tmp_path, capsys):
    cd.save(fitted(), path := tmp_path / "model.json")
    loaded = cd.load(path)
    assert (loaded.actuator, str(loaded)) == (fitted().actuator, str(fitted()))
    np.testing.assert_allclose(loaded.simulate(log(1)), fitted().simulate(log(1)))
    np.savetxt(signal := tmp_path / "signal.csv", np.repeat([0, 1], 200), header="u", comments="")
    table = np.loadtxt(io.StringIO(run_cli(capsys, "simulate", path, "--signal", signal)[1]), delimiter=",", skiprows=1)
    assert table[-1, 1] == 1
    assert table[-50:, 2].mean() == pytest.approx(PLANT.gain * (1 - BAND), abs=0.03)


def test_a_rate_is_per_unit_of_time_and_is_found_through_gaps_in_several_runs():
    runs = [log(seed, "rate limit", 0.05, dt=0.5) for seed in (0, 1)]
    blanks = np.random.default_rng(0).random((700, 1)) < 0.05
    result = cd.fit(
        [replace(run, outputs=np.where(blanks, np.nan, run.outputs)) for run in runs], cd.TransferFunction()
    )
    assert (result.actuator.kind, result.actuator.size) == ("rate limit", pytest.approx(0.1, rel=0.1))


def test_the_faulty_one_of_two_inputs_is_named():
    run, other = log(0), steps(np.random.default_rng(5), 700, 50)
    outputs = run.outputs[:, 0] + Plant(-1, 2, (30,)).simulate(other)
    result = cd.fit(cd.Trajectory(outputs=outputs, inputs=np.column_stack([other, run.inputs]), input_names=["a", "b"]))
    assert (result.actuator.index, result.actuator.size) == (1, pytest.approx(BAND, rel=0.1))
    assert " b " in result.verdict.findings[0]


def test_a_stated_form_stays_linear():
    assert cd.fit(log(0), cd.TransferFunction(1, 0)).actuator is None


def test_a_moving_gain_is_named_and_spanned():
    test = awkward("moving gain", "loop", 0.002, 0)
    result = cd.fit(test.run)
    assert outcome(test, result)["named"] and result.verdict.level != "good" and result.actuator is None
    assert result.gain.low.item() < min(test.gains) and max(test.gains) < result.gain.high.item()


@pytest.mark.parametrize("kind", ["linear", "quick heating", "daily cycle", "whole numbers", "thermostat"])
def test_other_plants_have_no_fault(kind):
    test = awkward(kind, "steps", 0.002, 0)
    result = cd.fit(test.run)
    assert result.actuator is None and not outcome(test, result)["false cause"]


def test_two_levels_are_said_to_hide_a_fault():
    commands = np.repeat([0.0, 1, 0, 1], 100)
    outputs = PLANT.simulate(commands) + NOISE * np.random.default_rng(0).standard_normal(400)
    assert "only two levels" in str(cd.fit(cd.Trajectory(outputs=outputs, inputs=commands)))
    assert "two levels" not in str(fitted())
