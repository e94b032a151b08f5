"""The default fit of blemished logs, by way of files: a quick version of benchmarks/blemishes.py."""

from dataclasses import replace

import numpy as np
import pytest
from blemished_logs import GAPS, blemished, coarse_steps, standing
from ordinary_plants import SITUATIONS as ALL_SITUATIONS
from ordinary_plants import Plant, experiment, random_input

import certidyn as cd
from certidyn.data.notes import with_code
from certidyn.estimation.rounding import rounding_bias

SITUATIONS = ("random binary", "drift", "loop, set points", "long dead time")


@pytest.mark.parametrize("name", [*GAPS, "hum"])
def test_a_blemish_costs_no_more_than_what_was_lost(name, tmp_path):
    for situation in SITUATIONS[[*GAPS, "hum"].index(name) % 2 :: 2]:
        test = experiment(situation, 501)
        runs = blemished(test.run, name, tmp_path, 0)
        result = cd.fit(runs)
        assert len(runs) == 1 and result.system.dt == 1
        assert standing(test, result) == (True, False)
        lost = np.sqrt(len(test.run) / np.isfinite(runs[0].measured).sum())
        assert abs(result.gain.value - test.gain) < 4 * lost * test.limit()


@pytest.mark.parametrize("structure", [None, cd.StateSpace(2)])
def test_predictions_and_forecasts_go_on_through_missing_readings(structure):
    rng = np.random.default_rng(0)
    plant = cd.LinearSystem([[0.9, 0.2], [0, 0.7]], [0, 1], [1, 0], K=[0.5, 0.1], noise_cov=0.01)
    run = cd.simulate(plant, 1500, np.repeat(rng.standard_normal(150), 10), rng=rng)
    is_lost = rng.random(run.outputs.shape) < 0.1
    is_lost[-1] = True
    holed = replace(run, outputs=np.where(is_lost, np.nan, run.outputs))
    result = cd.fit(holed, structure)
    assert result.gain.low < plant.gain < result.gain.high < 1.05 * plant.gain
    errors = (result.predict(holed) - run.outputs)[result.warmup : -1]
    assert 0.09 < errors.std() < 0.11  # also in the rows whose readings the model never saw
    whole, part = (result.forecast(one, steps=5) for one in (run, holed))
    np.testing.assert_allclose(part.value, whole.value, atol=0.2)


@pytest.mark.parametrize(
    ("name", "code"), [("a shutdown", "shutdown"), ("a frozen sensor", "frozen"), ("a clipped sensor", "clipped")]
)
@pytest.mark.parametrize("situation", ["random binary", "long dead time"])
def test_a_stretch_that_is_not_the_plant_is_named_and_left_out(name, code, situation, tmp_path):
    test = experiment(situation, 501)
    result = cd.fit(blemished(test.run, name, tmp_path, 0))
    assert len(with_code(result.notes, code)) == 1 and not with_code(result.notes, "missing values")
    assert standing(test, result) == (True, False)
    assert result.gain.low < test.gain < result.gain.high
    clean = cd.fit(test.run).gain
    assert result.gain.high - result.gain.low < 1.5 * (clean.high - clean.low)


def lag_log(seed=0, rows=800):
    rng = np.random.default_rng(seed)
    moves = random_input(rng, "binary", rows, 20)
    return 20 + Plant(2.0, 0, (8.0,)).simulate(moves) + 0.02 * rng.standard_normal(rows), 5 + moves


@pytest.mark.parametrize("structure", [None, cd.TransferFunction(), cd.StateSpace(1)])
def test_a_sensor_that_is_stuck_to_the_end_spoils_neither_the_model_nor_its_scores(structure):
    outputs, inputs = lag_log()
    outputs[480:] = outputs[480]
    result = cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs, dt=2, time_unit="s"), structure)
    assert "from 960 to 1598 s" in with_code(result.notes, "frozen")[0]
    assert result.verdict.usable and result.gain.value.item() == pytest.approx(2, rel=0.01)
    assert max(score.rmse.item() for score in result.scores) < 0.03


def test_an_integrator_that_runs_into_its_rail_is_named():
    rng = np.random.default_rng(0)
    moves = random_input(rng, "binary", 600, 30)
    moves[400:] = 0.5
    level = 50 + Plant(0.2, 3, (4.0,), integrates=True).simulate(moves) + 0.05 * rng.standard_normal(600)
    result = cd.fit(cd.Trajectory(outputs=np.minimum(level, level[480]), inputs=5 + moves))
    assert with_code(result.notes, "clipped")
    assert result.verdict.usable and result.slope.value.item() == pytest.approx(0.2, rel=0.03)


def test_checks_and_validation_leave_out_the_same_stretches():
    outputs, inputs = lag_log()
    run = cd.Trajectory(outputs=outputs, inputs=inputs)
    outputs, inputs = lag_log(1)
    outputs[300:370] = inputs[300:370] = 0
    outputs[600] += 30
    later = cd.Trajectory(outputs=outputs, inputs=inputs)
    result = cd.fit(run, validation=later)
    assert result.verdict.usable and "validation" in with_code(result.notes, "shutdown")[0]
    assert result.assessment.find("validation", 1).rmse.item() < 0.03
    outcome = cd.check(result, later)
    assert outcome.holds and not outcome.changes and len(with_code(outcome.findings, "shutdown", "spikes")) == 2


def test_no_proof_rests_on_rows_that_were_chosen_by_their_values():
    rng = np.random.default_rng(0)
    plant = cd.LinearSystem([[0.8, 0.1], [0, 0.6]], [[0.0], [1]], noise_cov=0.01)
    run = cd.simulate(plant, 2000, rng.standard_normal(2000), rng=rng)
    assert cd.fit(run, cd.Linear()).certificate.grade == "proven"
    states = run.states.copy()
    states[900, 0] += 50
    spoilt = replace(run, states=states)
    default = cd.fit(spoilt)
    assert default.certificate.grade == "approximate" and with_code(default.notes, "spikes")
    named = cd.fit(spoilt, cd.Linear())
    assert named.rows == cd.fit(run, cd.Linear()).rows and not with_code(named.notes, "spikes")


@pytest.mark.parametrize(("situation", "seed"), [("heat conduction", 4), ("mild nonlinearity", 8)])
def test_sparse_readings_are_not_taken_for_a_late_input_or_a_reversed_log(situation, seed, tmp_path):
    test = experiment(situation, seed)
    runs = blemished(test.run, "a reading in every fifth row", tmp_path, [seed, ALL_SITUATIONS.index(situation)])
    assert not with_code(cd.fit(runs).verdict.findings, "late input", "reversed")


@pytest.mark.parametrize(("levels", "noise"), [(4, 0), (10, 0), (4, 0.15)])
def test_the_gain_allows_for_a_coarse_and_quiet_sensor(levels, noise):
    results = [cd.fit(coarse_steps(levels, noise, seed)) for seed in range(8)]
    usable = [one.gain for one in results if one.verdict.usable]
    assert len(usable) >= 6 and all(one.low.item() <= 1 <= one.high.item() for one in usable)
    assert np.median([one.gain.high - one.gain.low for one in results]) < 2.2 / levels
    assert sum("coarse sensor" in [note.code for note in one.notes] for one in results) >= 7


def test_noise_of_half_a_step_lets_rounding_average_out():
    result = cd.fit(coarse_steps(4, 0.5, 0))
    assert "coarse sensor" not in [note.code for note in result.notes]


@pytest.mark.parametrize("noise", [0, 0.1, 0.3])
def test_the_bias_of_rounding_is_that_of_the_mean_of_many_readings(noise):
    levels = np.linspace(0, 2, 400, endpoint=False) + 0.001
    errors = 2 * np.round((levels + 2 * noise * np.random.default_rng(0).standard_normal((20_000, 400))) / 2) - levels
    expected = np.sqrt(np.mean(errors.mean(axis=0) ** 2))
    assert rounding_bias(2, np.mean(errors**2)) == pytest.approx(expected, rel=0.03)


def test_a_stated_gain_needs_no_allowance_for_a_coarse_sensor():
    known = cd.TransferFunction(parameters={"gain": (1, 1, 1)})
    gain = cd.fit(coarse_steps(10, 0.15, 0), known).gain
    assert (gain.low.item(), gain.high.item()) == pytest.approx((1, 1))
