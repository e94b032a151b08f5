"""State-space models, noisy states and closed loops."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter
from support import SECOND_ORDER, error, white_run

import certidyn as cd
from certidyn import NoisyStates, StateSpace
from certidyn.estimation.spectra import cross_check, measured_response
from certidyn.families.state_space.prediction_error import FilterProblem
from certidyn.families.state_space.signals import Signals
from certidyn.families.state_space.subspace import SubspaceModels

A = np.array([[0.8, 0.3, 0], [-0.3, 0.8, 0], [0, 0, 0.6]])
MIMO = cd.LinearSystem(A, [[1, 0], [0, 0.5], [1, -1]], [[1, 0, 1], [0, 1, -1]], noise_cov=0.02, sensor_cov=0.1)
SISO = cd.LinearSystem([[1.5, 1], [-0.7, 0]], [1, 0.5], [1, 0], K=[0.5, -0.5], noise_cov=1)
NOISY = replace(SECOND_ORDER, sensor_cov=0.01)
FREQUENCIES = np.geomspace(0.02, 3, 8)


def distance(system, plant):
    own, true = (one.frequency_response(FREQUENCIES) for one in (system, plant))
    return np.abs(own - true).max() / np.abs(true).max()


def loop_run(steps, seed=0):
    rng = np.random.default_rng(seed)
    setpoints = 4 * rng.standard_normal((steps, 1))
    return replace(cd.simulate(SISO, steps, 0.2 * setpoints, feedback=0.2, rng=rng), setpoints=setpoints)


def test_the_default_finds_the_order_and_the_kalman_predictor():
    result, best = cd.fit([white_run(MIMO, 1500, seed) for seed in range(3)]), MIMO.innovation_form()
    assert (result.structure.order, result.structure.focus) == (3, "prediction")
    assert (result.certificate.grade, result.certificate.target) == ("approximate", "true system")
    assert distance(result.system, MIMO) < 0.02
    np.testing.assert_allclose(result.system.noise_cov, best.noise_cov, atol=0.015)
    np.testing.assert_allclose(result.system.C @ result.system.K, best.C @ best.K, atol=0.05)
    assert "The order was chosen" in result.details()


@pytest.mark.parametrize("goal", ["prediction", "simulation"])
def test_the_gradient_matches_finite_differences(goal):
    signals = Signals.of([white_run(MIMO, 200, seed) for seed in range(2)], (0, 1), True)
    problem = FilterProblem(signals, goal)
    model = problem.start(SubspaceModels(signals, 3).models(3)[0])
    sums = problem.linearise(model, 3)
    costs = [[problem.evaluate(model.theta + h * one, model).cost for h in (-1e-6, 1e-6)] for one in sums.directions]
    slopes = np.diff(costs).ravel() / 2e-6
    np.testing.assert_allclose(-2 * sums.score, slopes, atol=2e-3 * np.abs(slopes).max())


def test_noise_free_data_is_fitted_exactly_from_any_start():
    plant = replace(MIMO, noise_cov=0, sensor_cov=None, D=np.eye(2), output_offset=[5, -3])
    result, fresh = cd.fit(white_run(plant, 400, initial=3), StateSpace()), white_run(plant, 60, 1, initial=-2)
    assert (result.structure.order, result.certificate.grade) == (3, "approximate")
    np.testing.assert_allclose(result.simulate(fresh), fresh.outputs, atol=1e-5)
    np.testing.assert_allclose(cd.fit(white_run(plant, 400, initial=3)).simulate(fresh), fresh.outputs, atol=1e-5)


def test_units_and_levels_change_nothing():
    run = white_run(MIMO, 800)
    moved = cd.Trajectory(outputs=(run.outputs + 1e6) * [1e-8, 1e8], inputs=run.inputs + 1e6)
    plain, other = cd.fit(run), cd.fit(moved)
    np.testing.assert_allclose(other.system.poles, plain.system.poles, atol=1e-5)
    np.testing.assert_allclose(other.simulate(moved) / [1e-8, 1e8] - 1e6, plain.simulate(run), atol=1e-3)
    np.testing.assert_allclose(other.gain.high / [[1e-8], [1e8]], plain.gain.high, atol=0.03)
    np.testing.assert_allclose([one.fit for one in other.scores], [one.fit for one in plain.scores], atol=0.1)


@pytest.mark.parametrize("feedback", [None, 0.2])
def test_intervals_cover_without_being_wide_in_open_and_closed_loop(feedback):
    results = [cd.fit(white_run(SISO, 1000, seed, feedback=feedback), StateSpace(2, delay=1)) for seed in range(20)]
    value, low, high = (
        np.array([getattr(one.gain, end).item() for one in results]) for end in ("value", "low", "high")
    )
    assert np.sum((low <= SISO.gain.item()) & (SISO.gain.item() <= high)) >= 17
    assert abs(value.mean() - SISO.gain.item()) < 3 * value.std() / np.sqrt(20)
    assert np.mean(high - low) < 6 * value.std()
    step, truth = results[0].dynamics.step_response(30), SISO.step_response(30)
    assert np.mean((step.low <= truth) & (truth <= step.high)) > 0.7
    assert (step.grade, (step.high - step.low).max() < 2) == ("approximate", True)


def test_an_unstable_plant_is_found_under_feedback_unless_stability_is_imposed():
    run = white_run(cd.LinearSystem(1.05, 1, 1, K=0.6, noise_cov=0.1), 1500, feedback=0.5)
    assert cd.fit(run).system.poles[0] == pytest.approx(1.05, abs=0.01)
    assert cd.fit(run, StateSpace(1, stable=True)).system.is_stable


def test_a_nonlinear_sensor_turns_the_fit_to_the_free_run_error():
    rng = np.random.default_rng(0)
    inputs = lfilter([0.3], [1, -0.9], rng.standard_normal(1500))
    run = cd.Trajectory(outputs=np.tanh(lfilter([0, 0.3, 0.2], [1, -1.5, 0.7], inputs)), inputs=inputs)
    errors = [
        np.std(cd.fit(run, StateSpace(2, focus=focus)).simulate(run) - run.outputs)
        for focus in ("simulation", "prediction")
    ]
    assert errors[0] < errors[1]
    assert cd.fit(run).certificate.target == "best predictor"


def test_the_filter_is_the_time_varying_kalman_filter():
    system = replace(SISO, state_mean=[1, -1], state_cov=4.0, warmup=6)
    run, state, covariance = white_run(SISO, 10, initial=[3, 0]), np.array([1.0, -1]), 4 * np.eye(2)
    for t in range(6):
        variance = system.C @ covariance @ system.C.T + 1
        gain = (system.A @ covariance @ system.C.T + system.K) / variance
        state = system.A @ state + system.B @ run.inputs[t] + gain @ (run.outputs[t] - system.C @ state)
        covariance = system.A @ covariance @ system.A.T + system.process_cov - gain @ variance @ gain.T
    np.testing.assert_allclose(system.filter(run)[6], state)


def test_noisy_states_give_a_and_b_without_bias():
    runs = [white_run(NOISY, 3000, seed) for seed in range(8)]
    results = [cd.fit(run) for run in runs]
    assert all(isinstance(result.structure, NoisyStates) for result in results)
    assert sum(error(result.system, NOISY) <= result.certificate.radius for result in results) >= 7
    assert max(result.certificate.radius for result in results) < error(cd.fit(runs[0], cd.Linear()).system, NOISY)
    np.testing.assert_allclose(np.mean([result.system.A for result in results], axis=0), NOISY.A, atol=0.005)


def test_a_lagging_sensor_adds_a_state():
    plant = cd.LinearSystem([[0.9, 0], [0.3, 0.7]], [1, 0], [0, 1], noise_cov=[0.01, 0], sensor_cov=0.01)
    run = white_run(plant, 2000)
    result = cd.fit(cd.Trajectory(run.outputs, run.inputs))
    np.testing.assert_allclose(result.system.poles[:2], [0.9, 0.7], atol=0.02)


def test_set_points_take_the_bias_of_feedback_out_of_the_measured_response():
    run = loop_run(20_000)
    fair, biased = measured_response(run), measured_response(replace(run, setpoints=None, setpoint_names=None))
    truth = SISO.frequency_response(fair.frequencies)
    covered = [np.mean(np.abs(one.value - truth) <= one.radius) for one in (fair, biased)]
    assert covered[0] > 0.9 > 0.7 > covered[1]
    assert not cross_check(replace(SISO, B=1.5 * SISO.B), [run]).passed
    result = cd.fit(run[:4000], StateSpace())
    assert result.assessment.cross_check.passed
    assert "based on the set-points" in " ".join(str(result.details()).split())


def test_set_points_are_read_sliced_and_averaged(tmp_path):
    run = loop_run(40)
    np.savetxt(tmp_path / "log.csv", np.hstack([run.setpoints, run.inputs, run.outputs]), delimiter=",")
    (read,) = cd.read(tmp_path / "log.csv", setpoints=0, inputs=1, outputs=2, decimate=2)
    np.testing.assert_allclose(read[1:].setpoints, run.setpoints.reshape(-1, 2, 1).mean(axis=1)[1:])
    assert read.input_names == ("col1",)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: StateSpace(0), "order"),
        (lambda: StateSpace(focus="simulate"), "Did you mean 'simulation'"),
        (lambda: cd.fit(white_run(SISO, 200), StateSpace(delay=[1, 2])), "2 entries for 1 inputs"),
        (lambda: cd.fit(white_run(SISO, 20), StateSpace(8)), "at least"),
        (lambda: cd.fit(white_run(SISO, 200), NoisyStates()), "holds outputs"),
        (lambda: cd.fit([loop_run(50), white_run(SISO, 50)]), "same set-points"),
        (lambda: measured_response(white_run(SISO, 30)), "at least"),
    ],
)
def test_bad_input_is_refused(attempt, message):
    with pytest.raises(cd.InputError, match=message):
        attempt()


@pytest.mark.parametrize(
    "run", [cd.simulate(SISO, 500, np.ones(500), rng=0), cd.simulate(SISO, 500, feedback=0.2, rng=0)]
)
def test_an_unexcited_log_gets_no_bound(run):
    assert cd.fit(run, StateSpace(2)).certificate.grade == "none"


def test_the_gain_interval_allows_for_a_mode_too_weak_to_keep():
    plant = cd.LinearSystem(np.diag([0.5, 0.9]), [1, 0.02], [1, 1], noise_cov=0, sensor_cov=0.25)
    runs = [white_run(plant, 1000, seed) for seed in range(10)]
    gains = ([cd.fit(run, structure).gain for run in runs] for structure in (None, StateSpace(), StateSpace(order=1)))
    default, chosen, stated = (sum((gain.low < plant.gain < gain.high).item() for gain in own) for own in gains)
    assert default >= 8 and chosen > stated


def test_short_logs_with_sensor_noise_alone_keep_their_intervals():
    """Such a predictor often has poles on the unit circle, so that half of all draws are not allowed."""
    plant = cd.LinearSystem(A, [1, 0, 1], [[1, 0, 1], [0, 1, -1]], sensor_cov=0.3)
    gains = [cd.fit(white_run(plant, 100, seed), StateSpace()).gain for seed in range(20)]
    assert all((np.abs(one.value - plant.gain) < one.high - one.low).all() for one in gains)
    assert np.median([one.high - one.low for one in gains]) < 0.5 * np.abs(plant.gain).mean()


@pytest.mark.parametrize("seed", [1, 4, 8])
def test_under_feedback_a_disturbance_with_the_plants_poles_does_not_bias_the_gain(seed):
    rng = np.random.default_rng(seed)
    gain = cd.fit(cd.simulate(SISO, 2000, rng.standard_normal((2000, 1)), feedback=0.2, rng=rng)).gain
    assert gain.low.item() < 7.5 < gain.high.item()
