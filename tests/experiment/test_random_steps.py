"""The step response that random signs prove."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from ordinary_plants import Plant
from support import run_cli, write_log

import certidyn as cd
from certidyn.experiment.random_steps.prediction import responses
from certidyn.guarantees.proofs.signs import crossing_chance, ranks

PLANT = Plant(2.0, 3.4, (5.0,))
TEST = cd.signals.random_steps(24, hold=30, limits=(20, 60), rng=0)


def played(test=TEST, seed=0, before=(), noise=1.0):
    inputs = np.append(before, test.signal())
    outputs = 100 + PLANT.simulate(inputs - 40) + noise * np.random.default_rng(seed).standard_normal(len(inputs))
    return cd.Trajectory(outputs=outputs, inputs=inputs)


def holds(band, plant=PLANT):
    step = plant.step_response(band.windows.max() + 1)
    truth = np.array([step[first : last + 1].mean() for first, last in band.windows])
    return np.all((band.low[:, 0, 0] <= truth) & (truth <= band.high[:, 0, 0]))


def test_the_ranks_fail_as_often_as_all_sequences_of_coins_say():
    least = np.array(ranks(14, 0.05)[1:])
    heads = np.cumsum(list(itertools.product([0, 1], repeat=14)), axis=1)
    crossed = (np.minimum(heads, np.arange(1, 15) - heads) < least).any(axis=1).mean()
    assert 0.03 < crossed == pytest.approx(crossing_chance(least))
    assert crossed <= 0.05


def test_the_band_holds_for_all_but_delta_of_every_possible_draw_of_signs():
    rng = np.random.default_rng(0)
    disturbance, misses = 5 * rng.standard_cauchy(32) + np.arange(32) + 3 * rng.standard_normal(32).cumsum(), []
    for signs in itertools.product([-1, 1], repeat=8):
        test = replace(TEST, signs=np.array(signs)[:, None], hold=4)
        run = cd.Trajectory(outputs=PLANT.simulate(test.signal()[:, 0] - 40) + disturbance, inputs=test.signal())
        misses.append(not holds(test.step_response(run, confidence=0.8)))
    assert 0.05 < np.mean(misses) <= 0.2


@pytest.mark.parametrize("before", [[], [40] * 50, [20] * 500, [60] * 7])
def test_it_finds_the_test_in_a_log_with_noise_on_its_input_and_a_gap(before):
    run = played(before=before)
    run = replace(run, inputs=run.inputs + np.random.default_rng(1).standard_normal(run.inputs.shape))
    band = TEST.step_response([run[:-100], run[-98:]])
    assert (band.grade, band.blocks, holds(band)) == ("proven", 24, True)
    assert band.precision < 0.06  # noise on the logged input leaves its levels in doubt by 2%


def test_the_band_is_for_the_levels_that_were_played():
    inputs = 40 + 1.014 * (TEST.signal()[:, 0] - 40)
    outputs = PLANT.simulate(inputs - 40) + 0.01 * np.random.default_rng(0).standard_normal(len(inputs))
    band = TEST.step_response(cd.Trajectory(outputs=outputs, inputs=inputs))
    assert holds(band) and band.precision < 0.005


def test_the_band_allows_for_a_coarse_sensor_whose_range_is_known(tmp_path):
    run = played(noise=0.05)
    run = replace(run, outputs=7 * np.round(run.outputs / 7))
    assert TEST.step_response(run).reasons[0].code == "clipped"
    cd.save(cd.signals.random_steps(24, hold=30, limits=(20, 60), sensor_range=(0, 200), rng=0), tmp_path / "test.json")
    band = cd.load(tmp_path / "test.json").step_response(run)
    assert holds(band) and band.precision < 0.2


@pytest.mark.parametrize("sensor_range", [None, (0, 130)])
def test_a_sensor_that_clips_gives_no_wrong_band(sensor_range):
    test, run = replace(TEST, sensor_range=sensor_range), played()
    assert test.step_response(replace(run, outputs=np.minimum(run.outputs, 130))).reasons[0].code == "clipped"
    band = TEST.step_response(replace(run, outputs=np.minimum(run.outputs, np.sort(run.outputs, axis=0)[-2])))
    assert holds(band) and band.precision < 0.04


def test_a_spike_does_not_hide_that_a_sensor_clips():
    run = played()
    outputs = np.minimum(run.outputs, 130)
    outputs[300] = 999
    assert TEST.step_response(replace(run, outputs=outputs)).reasons[0].code == "clipped"


@pytest.mark.parametrize(
    ("every", "first", "grade"), [(5, 0, "none"), (5, 2, "none"), (5, 4, "none"), (7, 0, "proven")]
)
def test_a_sparse_input_must_show_in_which_row_the_steps_fall(every, first, grade):
    run = played(before=[40] * 50, noise=0.05)
    inputs = np.full_like(run.inputs, np.nan)
    inputs[first::every] = run.inputs[first::every]
    band = TEST.step_response(replace(run, inputs=inputs))
    assert band.grade == grade and holds(band)


def test_blocks_whose_input_was_not_logged_say_nothing():
    inputs = TEST.signal()[:, 0]
    for lost, grade in [(2, "proven"), (14, "none")]:
        is_lost = np.arange(len(inputs)) >= 30 * (24 - lost)
        outputs = PLANT.simulate(np.where(is_lost, 0, inputs - 40)) + np.random.default_rng(0).standard_normal(720)
        band = TEST.step_response(cd.Trajectory(outputs=outputs, inputs=np.where(is_lost, np.nan, inputs)))
        assert band.grade == grade and holds(band)


def test_gaps_widen_the_band_whatever_they_hide():
    run = played()
    whole, outputs, inputs = TEST.step_response(run), run.outputs.copy(), run.inputs.copy()
    inputs[100:105] = np.nan
    np.testing.assert_array_equal(TEST.step_response(replace(run, inputs=inputs)).low, whole.low)
    outputs[np.argsort(outputs[:, 0])[-3:]] = np.nan
    band = TEST.step_response(replace(run, outputs=outputs, inputs=inputs))
    assert holds(band) and band.precision < 0.04
    outputs[::4] = np.nan
    assert TEST.step_response(replace(run, outputs=outputs)).reasons[0].code == "gaps"


def test_a_baseline_rests_on_earlier_blocks_only():
    measured, windows = np.round(played().outputs / 5), np.array([[0, 9], [20, 29]])
    whole = responses(measured, 0, TEST.signs, 30, windows)
    for block in range(1, 24):
        shifted, signs = measured[: 30 * (block + 1)].copy(), TEST.signs[: block + 1].copy()
        shifted[30 * block :] += 1e3
        signs[block] *= -1
        own = responses(shifted, 0, signs, 30, windows)
        np.testing.assert_array_equal(own[:-1], whole[:block])
        np.testing.assert_allclose(own[-1], -whole[block] + 1e3 * signs[block], atol=1e-8)


def test_each_of_two_inputs_gets_its_band():
    test = cd.signals.random_steps(40, hold=30, limits=[(0, 1), (-5, 5)], rng=1)
    other = Plant(-0.3, 0.5, (3.0,))
    outputs = PLANT.simulate(test.signal()[:, 0]) + other.simulate(test.signal()[:, 1])
    noise = 0.02 * np.random.default_rng(0).standard_normal(len(outputs))
    band = test.step_response(cd.Trajectory(outputs=outputs + noise, inputs=test.signal()))
    assert holds(band)
    assert holds(replace(band, low=band.low[..., 1:], high=band.high[..., 1:]), other)
    assert band.precision < 0.05


def test_a_log_that_allows_no_proof_says_why():
    run, other = played(), cd.signals.random_steps(24, hold=30, limits=(20, 60), rng=5)
    cases = {
        "other signs": [played(other), replace(run, inputs=40 + 0.8 * (run.inputs - 40))],
        "closed loop": [replace(run, setpoints=run.inputs), replace(run, inputs=run.inputs - 0.002 * run.outputs)],
        "too few blocks": [run[:100], run[:10]],
    }
    for code, logs in cases.items():
        for band in map(TEST.step_response, logs):
            assert (band.grade, band.reasons[0].code, band.high.min()) == ("none", code, np.inf)


def test_a_fit_shows_the_band_and_is_not_usable_outside_it(tmp_path):
    right = cd.fit(played(), cd.TransferFunction(poles=1), test=TEST)
    cd.save(cd.fit(played(), cd.TransferFunction(poles=1, zeros=0, delay=0), test=TEST), tmp_path / "wrong.json")
    wrong = cd.load(tmp_path / "wrong.json")
    assert (right.verdict.usable, wrong.verdict.usable, wrong.assessment.leaves_band) == (True, False, True)
    assert "outside" in str(next(section for section in wrong.sections() if section.code == "step band"))
    np.testing.assert_array_equal(wrong.step_band.low, right.step_band.low)
    assert len(cd.plots.step_band(wrong).axes[0].lines) == 2


def test_the_commands_from_design_to_report(capsys, tmp_path):
    test, model = tmp_path / "test.json", tmp_path / "model.json"
    design = ["design", "--random-steps", 24, "--hold", 30, "--limits", "20,60", "--seed", 0, "--save", test]
    assert run_cli(capsys, *design, "--output", tmp_path / "signal.csv")[0] == 0
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "signal.csv", delimiter=",", skiprows=1)[:, 1:], TEST.signal())
    log = [write_log(tmp_path / "log.csv", played(cd.load(test))), "--outputs", "y", "--inputs", "u", "--time", "t"]
    # A live log's newest row waits, since a later one may replace it. So the goal is met before the last block.
    watch = ["watch", *log, "--test", test, "--idle", 0, "--json"]
    code, out, _ = run_cli(capsys, *watch, "--step-error", "5%", "--model", "arx", "--save", model)
    assert (code, json.loads(out.splitlines()[-1])["grade"], cd.load(model).step_band.blocks) == (0, "proven", 23)
    assert run_cli(capsys, *watch, "--step-error", "0.001%")[0] == 4
    assert "proven from 24 blocks" in run_cli(capsys, "fit", *log, "--model", "arx", "--test", test)[1]
    assert run_cli(capsys, "report", test, *log)[0] == 0
    assert "Proven step response" in test.with_suffix(".html").read_text(encoding="utf-8")
