"""Observers, against textbook filters and simulated truths."""

import copy
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from compiled_c import compiled, doubles, needs_compiler
from nonlinear_plants import tank_model, tank_run
from observed_plants import READINGS, fitted_rig, followed, outcome
from physical_plants import AXIS, axis_log
from scipy.signal import lfilter
from support import SECOND_ORDER, run_cli, white_run

import certidyn as cd
from certidyn.systems.actuator import Actuator
from certidyn.systems.kalman import KalmanFilter


def lag_log(seed, rows=600, *, gain=2.0, pole=0.9, load=0.0):
    """The run and its true output. The gain, the pole and the load may change from row to row."""
    rng = np.random.default_rng(seed)
    moves, truth = rng.choice([-1.0, 1.0], rows // 20).repeat(20), np.zeros(rows)
    gain, pole = np.broadcast_to(gain, rows), np.broadcast_to(pole, rows)
    for t in range(3, rows):
        truth[t] = pole[t] * truth[t - 1] + (1 - pole[t]) * gain[t] * moves[t - 3]
    truth += 50 + load
    return cd.Trajectory(outputs=truth + 0.05 * rng.standard_normal(rows), inputs=30 + moves), truth


@pytest.fixture(scope="module")
def lag():
    return cd.fit(lag_log(0)[0])


def held(interval, truth):
    return np.mean((interval.low <= truth) & (truth <= interval.high))


@pytest.fixture(scope="module")
def rigs():
    return [fitted_rig(kind, seed) for kind in ("drift", "slow noise", "noise on the input") for seed in (0, 1)]


@pytest.mark.parametrize("pattern", READINGS)
def test_intervals_hold_and_the_error_is_near_that_of_the_filter_that_knows_the_plant(rigs, pattern):
    trials = [outcome(rig, result, np.random.default_rng(1), pattern) for rig, result, _ in rigs]
    share, ratio = np.mean(trials, axis=0)
    assert 0.92 < share < 0.98
    assert ratio < 1.1


def test_without_drift_or_doubt_it_is_the_plain_kalman_filter():
    run = white_run(replace(SECOND_ORDER, sensor_cov=0.01), 400)
    result = cd.fit(run, cd.NoisyStates())
    observer = cd.observer(replace(result, certificate=result.certificate.without_bound(), rivals=None))
    bank, states = observer.model.bank, observer.model.places.plant
    bank.drifts[:], bank.filters[1:] = 0, bank.filters[0]
    readings = np.where(np.random.default_rng(0).random(run.measured.shape) < 0.3, np.nan, run.measured)[:200]
    start = observer.model.rest @ np.append(run.drive[0] - observer.model.levels, 1)
    plain = KalmanFilter(result.system, start, bank.filters[0][np.ix_(states, 1 + states)])
    expected = observer.run(run.channels.run(readings, run.drive[:200])).readings
    np.testing.assert_allclose(expected.value, plain.run(readings, run.drive[:200]).states[:-1], atol=1e-7)
    assert np.isinf(expected.high).all()
    assert "unbounded" in str(observer)


def test_without_readings_the_interval_is_that_of_the_fit():
    result, run = cd.fit(lag_log(0, 200)[0], cd.GreyBox.first_order(noise="none")), lag_log(1, 200)[0]
    observer = cd.observer(result)
    observer.model.bank.drifts[:], observer.model.bank.filters[1:] = 0, observer.model.bank.filters[0]
    found = observer.run(replace(run, outputs=np.full(200, np.nan))).outputs
    draws = [
        one.observe(one.rollout(one.state_at_rest(run.drive[0]), run.drive[:-1]), run.drive)
        for one in result.sample(200, rng=0)
    ]
    np.testing.assert_allclose(
        (found.high - found.value)[150:].mean(), 1.96 * np.std(draws, axis=0)[150:].mean(), rtol=0.2
    )


def test_a_load_that_the_fit_never_saw_is_followed_from_rare_readings(lag):
    run, truth = lag_log(1, 1000, load=np.where(np.arange(1000) < 300, 0.0, 3.0))
    rare = replace(run, outputs=np.where(np.arange(1000) % 20 == 0, run.outputs[:, 0], np.nan))
    found = cd.observer(lag).run(rare).outputs
    assert np.abs(found.value[:, 0] - truth)[600:].mean() < 0.06
    assert np.mean((found.low[600:, 0] <= truth[600:]) & (truth[600:] <= found.high[600:, 0])) > 0.9


def test_the_intervals_widen_when_the_sensor_gets_noisier(lag):
    run, truth = lag_log(1)
    noisier = replace(run, outputs=truth + 5 * (run.outputs[:, 0] - truth))
    observer = cd.observer(lag)
    observer.run(noisier[:200])
    estimate = observer.run(noisier[200:])
    assert 0.92 < held(estimate.readings, noisier.outputs[200:]) < 0.98
    assert np.std(estimate.outputs.value[:, 0] - truth[200:]) < 0.3 * 0.25


def test_a_level_is_followed_between_rare_readings_after_its_outflow_changes():
    def log(seed, outflow):
        rng = np.random.default_rng(seed)
        inflow = rng.choice([-1.0, 1.0], 40).repeat(20)
        level = lfilter([0, 0.05], [1, -1], inflow - outflow)
        return cd.Trajectory(outputs=level + 0.02 * rng.standard_normal(800), inputs=inflow), level

    result, (run, level) = cd.fit(log(0, 0.0)[0]), log(1, 0.3)
    rare = replace(run, outputs=np.where(np.arange(800) % 20 == 0, run.outputs[:, 0], np.nan))
    found = cd.observer(result).run(rare).outputs
    assert np.abs(found.value[:, 0] - level)[300:].max() < 0.3 * (20 * 0.05 * 0.3)  # of the fall between two readings
    assert held(found, level[:, None]) > 0.92


@pytest.mark.parametrize("factor", [1.4, 0.6])
def test_a_gain_that_jumps_is_followed(factor):
    errors = [followed(*fitted_rig("none", seed), factor)[0] for seed in range(3)]
    assert max(errors) < 0.06


def test_only_the_gain_that_changes_moves():
    def log(seed, gains):
        rng = np.random.default_rng(seed)
        moves = rng.choice([-1.0, 1.0], (60, 2)).repeat(15, axis=0)
        poles = np.array([[0.8, 0.9], [0.85, 0.7]])
        paths = [
            [lfilter([0, 1 - poles[i, j]], [1, -poles[i, j]], gains[i][j] * moves[:, j]) for j in (0, 1)]
            for i in (0, 1)
        ]
        return cd.Trajectory(outputs=np.sum(paths, axis=1).T + 0.05 * rng.standard_normal((900, 2)), inputs=moves)

    result, changed = cd.fit(log(0, [[2, 1], [-1, 3]]), cd.GreyBox.first_order()), [[2, 1.4], [-1, 3]]
    estimate = cd.observer(result, track="gain").run(log(1, changed))
    np.testing.assert_allclose(estimate.parameters["gain"].value[-1], changed, rtol=0.04)
    assert estimate.columns()["gain[y0,u1]"].value[-1] == estimate.parameters["gain"].value[-1, 0, 1]


def test_a_time_constant_is_followed():
    result, poles = cd.fit(lag_log(0)[0], cd.GreyBox.first_order()), np.repeat([0.9, 0.93], [200, 400])
    found = cd.observer(result, track=["time_constant"]).run(lag_log(1, pole=poles)[0]).parameters["time_constant"]
    np.testing.assert_allclose(found.value[[199, -1]], -1 / np.log([0.9, 0.93]), rtol=0.05)
    assert held(found, -1 / np.log(poles)) > 0.9


def test_a_coefficient_of_a_regression_is_followed():
    def log(seed, pole):
        inputs, noise = np.random.default_rng(seed).standard_normal((2, 400))
        return cd.Trajectory(outputs=lfilter([0, 1], [1, -pole], inputs + 0.1 * noise), inputs=inputs)

    found = cd.observer(cd.fit(log(0, 0.8), cd.ARX(1, 1, 1)), track=["y[t-1]"]).run(log(1, 0.6)).parameters["y[t-1]"]
    assert found.value[200:].mean() == pytest.approx(0.6, abs=0.02)
    assert held(found, 0.6) > 0.9


def test_a_grey_box_gives_its_hidden_state_and_follows_a_parameter():
    result = cd.fit(tank_run(0, 120), tank_model(substeps=1))
    name, pump = result.fitted[0].name, tank_run(1, 240).drive
    values = result.certificate.estimate * np.append(1.2, np.ones(result.certificate.estimate.size - 1))
    plant = result.system_with(values)
    states = plant.rollout(plant.initial, pump[:-1])
    noise = np.sqrt(plant.noise_cov.diagonal()) * np.random.default_rng(0).standard_normal((len(states), 1))
    estimate = cd.observer(result, track=[name]).run(result.channels.run(plant.observe(states, pump, noise), pump))
    assert estimate.parameters[name].value[-1] == pytest.approx(values[0, 0], rel=0.04)
    assert held(estimate.state, states) > 0.9
    assert np.abs(estimate.state.value - states)[120:].mean() < 0.2 * states.std(axis=0).min()


def test_an_axis_gives_its_speed_under_a_force_that_is_not_logged():
    result = cd.fit(axis_log(0, "position", 400), cd.Axis("position"))
    plant, force = result.system, axis_log(1, "position", 200).drive
    states = plant.rollout(plant.initial, force[:-1] + 0.5 * AXIS["coulomb"])
    noise = np.sqrt(plant.noise_cov[0, 0]) * np.random.default_rng(0).standard_normal((len(states), 1))
    found = cd.observer(result).run(result.channels.run(states[:, :1] + noise, force)).state
    differences = np.diff(states[:, 0] + noise[:, 0], prepend=0) / plant.dt
    assert np.std((found.value - states)[20:, 1]) < 0.5 * np.std((differences - states[:, 1])[20:])
    assert held(found, states) > 0.88


def test_steps_equal_a_run_also_behind_a_faulty_valve_and_after_a_reset_or_a_copy(lag):
    run, valve = lag_log(1, 100)[0], Actuator("backlash", 0, (0.3,))
    inputs = run.drive.copy()
    inputs[38:42] = np.nan
    whole = cd.observer(lag).run(replace(run, inputs=valve.passed(inputs, 1.0))).outputs.high
    observer = cd.observer(replace(lag, actuator=valve))
    observer.step(0.0, 0.0)
    observer.reset()
    for row in range(100):
        observer = copy.deepcopy(observer) if row == 50 else observer
        assert observer.step(run.outputs[row], inputs[row]).outputs.high == pytest.approx(whole[row], rel=1e-12)


def test_the_units_of_the_log_do_not_matter():
    def scaled(run):
        return replace(run, outputs=1e-6 * run.outputs, inputs=1e5 * run.inputs)

    run, form = lag_log(1, 200, gain=2.5)[0], cd.GreyBox.first_order()
    plain = cd.observer(cd.fit(lag_log(0)[0], form), track="gain").run(run)
    other = cd.observer(cd.fit(scaled(lag_log(0)[0]), form), track="gain").run(scaled(run))
    np.testing.assert_allclose(1e6 * other.outputs.high, plain.outputs.high, atol=2e-3)
    np.testing.assert_allclose(1e11 * other.parameters["gain"].value, plain.parameters["gain"].value, rtol=2e-3)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda fit: cd.observer(fit.system), "needs a fit"),
        (lambda fit: cd.observer(fit, track=["gian"]), "Did you mean 'gain'"),
        (lambda fit: cd.observer(fit, track=["dead_time"]), "cannot be tracked"),
        (lambda fit: cd.observer(fit).step([1, 2], 1), "a number or NaN for each"),
        (lambda fit: cd.observer(fit).step(1), "a number or NaN for each"),
        (lambda fit: cd.observer(fit).step("warm", 1), "a number or NaN for each"),
        (lambda fit: cd.observer(fit).step(1, 1, "on"), "this model has none"),
        (lambda fit: cd.observer(fit).run(white_run(SECOND_ORDER, 10)), "the model needs"),
    ],
)
def test_bad_calls_are_refused(lag, attempt, message):
    with pytest.raises(cd.InputError, match=message):
        attempt(lag)


def test_an_infinite_reading_or_a_damaged_file_is_refused_and_changes_nothing(lag, tmp_path):
    observer = cd.observer(lag)
    observer.step(50, 30)
    before = observer.memory.filters
    with pytest.raises(cd.InputError, match="Mark a bad one with NaN"):
        observer.step(np.inf, 30)
    np.testing.assert_array_equal(observer.memory.filters, before)
    cd.save(observer, path := tmp_path / "observer.json")
    document = json.loads(path.read_text())
    document["memory"]["filters"].pop()
    path.write_text(json.dumps(document))
    with pytest.raises(cd.InputError, match="damaged"):
        cd.load(path)


def test_the_command_carries_on_from_one_log_to_the_next(lag, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run = lag_log(1, 200)[0]
    run = replace(run, outputs=np.where(np.arange(200) % 7 == 3, run.outputs[:, 0], np.nan))
    cd.save(lag, "model.json")
    for name, part in (("early.csv", run[:100]), ("late.csv", run[100:])):
        np.savetxt(
            name, np.column_stack([part.time, part.drive, part.outputs]), delimiter=",", header="time,u,y", comments=""
        )
    code, out, err = run_cli(capsys, "observer", "model.json", "early.csv", "--track", "gain", "--save", "on.json")
    assert (code, err) == (0, "")
    assert out.splitlines()[0] == "time,y estimate,y low,y high,gain estimate,gain low,gain high"
    assert (
        run_cli(
            capsys, "observer", "on.json", "late.csv", "--time", "time", "--output", "found.csv", "--save", "on.json"
        )[0]
        == 0
    )
    whole, found = cd.observer(lag, track="gain").run(run), np.loadtxt("found.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(
        found[:, [0, 3, 4]].T, [run.time[100:], whole.outputs.high[100:, 0], whole.parameters["gain"].value[100:]]
    )
    assert run_cli(capsys, "observer", "model.json", "late.csv", "--save", "model.json")[0] == 2
    assert "tracks ['gain']" in run_cli(capsys, "observer", "on.json", "late.csv", "--track", "offset")[2]
    Path("unread.csv").write_text("time,u,y\n" + "".join(f"{t},{t // 9},\n" for t in range(30)))
    code, out, _ = run_cli(capsys, "observer", "model.json", "unread.csv")
    assert code == 0 and np.isfinite(np.loadtxt(out.splitlines()[1:], delimiter=",")).sum() == 30 * 4


@needs_compiler
@pytest.mark.parametrize("kind", ["one loop", "two outputs", "no inputs"])
def test_the_exported_c_matches_step_by_step(kind, lag, tmp_path):
    result, run = lag, lag_log(1, 200, gain=2.6, load=0.5)[0]
    if kind != "one loop":
        run = white_run(replace(SECOND_ORDER, sensor_cov=0.01), 200)[:200]
        run = run if kind == "two outputs" else cd.Trajectory(run.measured)
        result = cd.fit(run, cd.NoisyStates() if kind == "two outputs" else cd.Linear())
    observer = cd.observer(result, track=["gain"] if run.input_names else [])
    readings, inputs = (
        np.where(np.random.default_rng(0).random(one.shape) < 0.2, np.nan, one) for one in (run.measured, run.drive)
    )
    observer.step(readings[5], inputs[5])  # which the C does not remember
    reset, step, state = compiled(observer, tmp_path)
    observer.reset()
    reset(state)
    for given, held_inputs in zip(readings, inputs, strict=True):
        estimate = observer.step(given, held_inputs)
        parts = estimate.readings, estimate.outputs, estimate.state, *estimate.parameters.values()
        expected = np.concatenate([np.stack([one.value, one.low, one.high], axis=-1).ravel() for one in parts])
        found = doubles(*0 * expected)
        assert step(state, doubles(*given), doubles(*held_inputs), found) == np.isfinite(given).sum()
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7)


def test_what_c_cannot_hold_is_refused(lag, tmp_path):
    with pytest.raises(cd.InputError, match="at most its gain"):
        cd.export(cd.observer(lag, track=["time_constant"]), tmp_path / "sensor.c")
    with pytest.raises(cd.InputError, match=r"an observer to \.c"):
        cd.export(cd.observer(lag), tmp_path / "sensor.st")
    assert not list(tmp_path.iterdir())


def test_a_fit_from_the_first_release_is_observed(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "io/saved/version1.zip") as files:
        result = cd.load(files.extract("arx.json", tmp_path))
    run = white_run(result.system, 100)[:100]
    expected = cd.observer(result).run(result.channels.run(run.measured, run.drive)).readings.value
    np.testing.assert_allclose(
        expected[20:], result.system.predict(run, 1)[20:], atol=0.2 * result.system.noise_cov.max() ** 0.5
    )
