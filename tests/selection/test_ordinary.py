"""The default fit on ordinary experiments: a quick version of benchmarks/ordinary.py, and cases that once misled it."""

import numpy as np
import pytest
from ordinary_plants import SITUATIONS, Plant, closed_loop, coloured, experiment, outcome, random_input, steps_in_turn
from scipy import signal

import certidyn as cd
from certidyn.data.notes import with_code
from certidyn.estimation.rivalry import Rival


def holds(interval, truth):
    return bool(np.all((interval.low <= truth) & (truth <= interval.high)))


def test_intervals_cover_without_being_vague():
    outcomes = []
    for index, name in enumerate(SITUATIONS):
        if name in ("several channels, drift", "coupled heaters"):  # these take seconds each
            continue
        test = experiment(name, 500)
        outcomes.append(outcome(test, cd.fit(test.as_states.run if index % 2 else test.run)))
    pooled = {key: np.concatenate([one[key] for one in outcomes]) for key in outcomes[0]}
    assert pooled["gain"].mean() > 0.85 and pooled["step"].mean() > 0.85 and pooled["dead time"].mean() > 0.8
    assert np.nanmedian(pooled["width"]) < 1.6 and np.nanmedian(pooled["error"]) < 1.5
    assert pooled["usable"].mean() > 0.8 and pooled["misled"].sum() <= 1 and not pooled["proven wrong"].any()


def test_one_step_after_a_short_rest_gives_the_gain():
    inputs = (np.arange(1500) >= 50) * 1.0
    outputs = Plant(3.0, 40.0, (300.0,)).simulate(inputs) + 0.05 * np.random.default_rng(0).standard_normal(1500)
    result = cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs))
    assert result.gain.value.item() == pytest.approx(3, rel=0.02)
    assert result.verdict.level == "good" and "time scales" in result.verdict.summary


def test_a_long_dead_time_costs_no_poles():
    rng = np.random.default_rng(0)
    inputs = rng.choice([-1.0, 1.0], 1000)
    outputs = signal.lfilter([0] * 81 + [0.1], [1, -0.9], inputs) + 0.02 * rng.standard_normal(1000)
    result = cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs))
    assert result.time_constants.value == pytest.approx([9.49], rel=0.02)
    assert result.dead_time.value.item() == pytest.approx(80, abs=0.1)


def test_a_loop_with_an_unlogged_set_point_is_not_taken_for_a_direct_term():
    rng, plant = np.random.default_rng(0), Plant(1.5, 6.0, (24.0,))
    disturbance = coloured(rng, 1200, 1.0, 0.004) + 0.02 * rng.standard_normal(1200)
    inputs, outputs = closed_loop(plant, 2 * random_input(rng, "steps", 1200, 24), disturbance, 1.0, 24)
    result = cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs))
    assert with_code(result.verdict.findings, "feedback") and not result.system.has_direct_term
    assert result.gain.value.item() == pytest.approx(1.5, rel=0.1)


def test_a_weak_slow_mode_that_the_noise_does_not_hide_is_allowed_for():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        inputs = random_input(rng, "binary", 1500, 10)
        states = Plant(2.0, 0.0, (200.0, 10.0), (162.0,)).simulate(inputs) + coloured(rng, 1500, 0.9, 0.003)
        result = cd.fit(cd.Trajectory(states, inputs))
        assert result.certificate.grade == "approximate" and result.gain.high.item() > 1.9


def test_the_gain_allows_for_a_slow_mode_that_the_noise_hides(tmp_path):
    gains = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        inputs = random_input(rng, "binary", 2000, 10)
        states = Plant(2.0, 0.0, (200.0, 10.0), (162.0,)).simulate(inputs) + coloured(rng, 2000, 0.9, 0.08)
        gains.append((result := cd.fit(cd.Trajectory(states, inputs))).gain)
    assert sum(holds(gain, 2) for gain in gains) >= 7
    assert np.median([gain.high - gain.low for gain in gains]) < 2
    cd.save(result, tmp_path / "model.json")
    assert cd.load(tmp_path / "model.json").gain.high == result.gain.high


@pytest.mark.parametrize("structure", [cd.Linear(), cd.Jump()])
def test_only_a_stated_form_is_proven_or_certified(structure):
    rng = np.random.default_rng(0)
    run = cd.simulate(cd.LinearSystem(0.8, 1, noise_cov=0.01), 2000, rng.standard_normal(2000), rng=rng)
    if isinstance(structure, cd.Jump):
        run = cd.Trajectory(run.states, run.inputs, modes=rng.integers(2, size=2000))
    default, stated = cd.fit(run), cd.fit(run, structure)
    assert (default.certificate.grade, stated.certificate.grade) == ("approximate", "proven")
    assert (cd.lqr(default).certified, cd.lqr(stated).certified) == (False, True)
    assert f"{type(structure).__name__}()" in " ".join(default.certificate.reasons)


def test_the_intervals_of_a_state_allow_for_a_dead_time_that_the_input_cannot_rule_out():
    def fitted(delay, seed):
        rng = np.random.default_rng(seed)
        inputs = random_input(rng, "steps", 400, 20)
        drive = signal.lfilter([0] * delay + [0.1], [1], inputs) + 0.05 * rng.standard_normal(400)
        return cd.fit(cd.Trajectory(signal.lfilter([1], [1, -0.95], drive), inputs))

    disputed = [fitted(3, seed) for seed in range(3)]
    assert [result.certificate.grade for result in disputed] == ["approximate"] * 3
    assert all(holds(result.dead_time, 2) for result in disputed)


def test_unrelated_noises_show_no_effect():
    for seed in range(4):
        outputs, inputs = np.random.default_rng(seed).standard_normal((2, 500))
        result = cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs))
        assert not result.verdict.usable and with_code(result.verdict.findings, "no effect")


def test_a_noise_free_high_pass_filter_is_exact():
    inputs = random_input(np.random.default_rng(0), "binary", 400, 10)
    result = cd.fit(cd.Trajectory(outputs=signal.lfilter([1, -1], [1, -0.9], inputs), inputs=inputs))
    np.testing.assert_allclose(result.system.step_response(20)[:, 0, 0], 0.9 ** np.arange(20), atol=1e-6)
    assert result.verdict.level == "good"


def test_a_cleaner_log_of_a_two_mass_drive_gives_narrower_intervals():
    rng = np.random.default_rng(0)
    inputs, noise = rng.choice([-1.0, 1.0], 1500), rng.standard_normal(1500)
    response = Plant(5.0, 0.0, (40.0,), swing=(2.0, 0.05)).simulate(inputs)
    gains = [cd.fit(cd.Trajectory(outputs=response + size * noise, inputs=inputs)).gain for size in (0.2, 0.02)]
    assert all(holds(gain, 5) for gain in gains)
    assert gains[1].high - gains[1].low < (gains[0].high - gains[0].low) / 5 < 1


def test_each_level_below_good_names_a_next_step():
    rng = np.random.default_rng(0)
    inputs, noise = random_input(rng, "steps", 300, 10), rng.standard_normal(300)
    response = Plant(1.0, 2.5, (10.0,)).simulate(inputs)
    verdicts = [
        cd.fit(cd.Trajectory(outputs=response + size * noise, inputs=inputs)).verdict for size in (0.02, 0.6, 9)
    ]
    assert [verdict.level for verdict in verdicts] == ["good", "fair", "poor"]
    assert "certidyn plan" in " ".join(verdicts[1].findings)


def test_the_positioning_axis_integrates(shared_data):
    (run,) = cd.read(shared_data / "emps" / "DATA_EMPS.mat", inputs="vir", outputs="qm", dt=1e-3)
    result = cd.fit(run[:6000])
    assert result.slope.low.item() > 0 and np.isinf(result.gain.value).all()


def drifting_log(seed, rows, drift):
    """Two lags of gain 1 behind a dead time, with a fine sensor, so that the drift is all that the plant leaves."""
    rng = np.random.default_rng(seed)
    inputs = np.repeat(rng.choice([-5.0, 5.0], rows // 50), 50)
    plant = Plant(1.0, rng.uniform(2, 8), tuple(rng.uniform([12, 2], [30, 8])))
    disturbance = 0.1 * rng.standard_normal(rows) + drift * rng.standard_normal(rows).cumsum()
    return cd.Trajectory(outputs=20 + plant.simulate(inputs) + disturbance, inputs=50 + inputs)


@pytest.mark.parametrize(("seed", "rows", "drift"), [(1, 1000, 0.04), (4, 3000, 0.015), (9, 3000, 0.015)])
def test_slow_poles_do_not_follow_a_drift(seed, rows, drift):
    result = cd.fit(drifting_log(seed, rows, drift))
    assert result.gain.value.item() == pytest.approx(1, rel=0.05) and result.verdict.usable


def test_a_rejected_form_with_a_drift_keeps_the_committee_in_its_intervals():
    test = experiment("coupled heaters", 211)
    result = cd.fit(test.run)
    assert isinstance(result.structure, cd.TransferFunction) and not np.any(outcome(test, result)["misled"])


@pytest.mark.parametrize("seed", range(3))
def test_a_committee_does_not_win_by_following_a_drift(seed, monkeypatch):
    monkeypatch.setattr(Rival, "is_rejected", True)  # as by a false alarm
    assert cd.fit(drifting_log(seed, 1000, 0.04)).gain.value.item() == pytest.approx(1, rel=0.05)


def test_the_gains_allow_for_steps_whose_responses_overlap():
    tests = [steps_in_turn(1, False, seed) for seed in range(20)]
    found = [(cd.fit(run).gain, gains) for run, gains in tests]
    assert np.hstack([(one.low <= gains) & (gains <= one.high) for one, gains in found]).mean() > 0.8
    assert np.median(np.hstack([one.high - one.low for one, _ in found])) < 1
