"""Dead times, drifts, rival forms, measured disturbances, other rates and limits."""

import re
from dataclasses import replace

import control
import numpy as np
import pytest
from control_plants import VALVE, fed_fit, fed_system, system_of
from ordinary_plants import Plant, experiment, random_input
from support import white_run

import certidyn as cd
from certidyn.control import spectrum
from certidyn.control.loop import ClosedLoop, Feedback, Plants
from certidyn.control.lqr.loop import gain_loop
from certidyn.control.responses import step_responses
from certidyn.data.notes import with_code


def closed_radius(controller, plant):
    whole, outputs, moved = controller.as_system(), plant.output_size, len(controller.channels.manipulated)
    own = control.ss(whole.A, whole.B[:, :outputs], whole.C, whole.D[:, :outputs], controller.dt)
    return np.abs(control.feedback(plant.to_control()[:, :moved], own, sign=1).poles()).max()


@pytest.mark.parametrize("delay", [[[0.4, 7.5], [3.0, 2.2]], [[70.5, 80.0]], [[5.0, 75.5]]])
def test_gains_behind_dead_times_equal_those_of_the_whole_matrices(delay):
    A, B, C = [[-0.1, 0.02], [0, -0.05]], [[0.1, 0.02], [0.01, 0.1]], [[1, 0], [0.3, 1]]
    plant = cd.LinearSystem.from_continuous(A, B, C, dt=1, delay=delay, sensor_cov=1)
    K = control.dlqr(plant.A, plant.B, plant.C.T @ plant.C, 0.1 * np.eye(2))[0]
    np.testing.assert_allclose(cd.lqr(plant, 1, 0.1).K, K, atol=1e-8)


def test_a_disturbance_in_a_dead_time_gets_its_optimal_gain_and_is_not_moved():
    controller = cd.lqr(fed_fit().system, 1, 0.1)
    plant = controller.system
    K = control.dlqr(plant.A, plant.B[:, :1], plant.C.T @ plant.C, 0.1)[0]
    np.testing.assert_allclose(controller.K, K, atol=1e-7)
    assert controller.step(80).shape == (1,)


@pytest.mark.parametrize("integral", [None, False])
def test_feedforward_takes_out_most_of_a_measured_disturbance(integral):
    controller, feed = cd.lqr(fed_fit().system, 1, 0.01, setpoint=80, integral=integral), np.repeat([10.0, 12], 150)
    start = fed_system().state_at_rest(np.array([40.0, 10]))
    run = controller.simulate(300, fed_system(), initial=start, disturbances=feed)
    np.testing.assert_array_equal(run.disturbances[:, 0], feed)
    assert np.abs(run.outputs - 80).max() < 0.1 * 1.4


def test_a_state_model_with_a_disturbance_is_certified_without_moving_it():
    run = white_run(cd.LinearSystem(0.9, [[0.5, 1.0]], noise_cov=0.01), 2000)
    controller = cd.lqr(cd.fit(replace(run, disturbance_names=run.input_names[1:]), cd.Linear()), setpoint=0)
    assert (controller.certified, controller.K.shape) == (True, (1, 1))
    assert controller.feedforward.item() == pytest.approx(-2, rel=0.02)


def test_stability_on_another_form_agrees_with_the_poles_of_the_whole_loop():
    rng, found = np.random.default_rng(0), []
    for model in (system_of(VALVE, sensor_cov=1e-4), cd.LinearSystem(0.95, 0.1)):
        controller = cd.lqr(model, 1, 0.1, setpoint=0, integral=0.005)
        for _ in range(15):
            lags = (rng.choice([20, 20, -60]), rng.uniform(1, 6))
            plant = system_of(Plant(rng.uniform(0.3, 8) * np.sign(lags[0]), rng.exponential(2), lags), sensor_cov=1)
            loop = gain_loop(
                controller.system, np.hstack([controller.K, controller.K_integral]), controller.tracked, [plant]
            )
            found.append(loop.around([plant]).is_stable[0])
            assert found[-1] == (closed_radius(controller, plant) < 1)
    assert 5 < sum(found) < 25


def test_two_loops_closed_together_have_the_poles_and_the_peak_of_python_control():
    plant = cd.LinearSystem(np.diag([0.9, 0.7]), [[0.1, 0.08], [-0.1, 0.3]], np.eye(2))
    plants, sizes = Plants.of(plant), np.array([0.1, 0.5, 20])
    summing = spectrum.difference(plants.frequencies)
    loop = ClosedLoop(plants, Feedback(np.multiply.outer(np.outer(sizes, 1 / summing), np.eye(2)), summing**2))
    assert loop.is_stable[:, 0].tolist() == [True, True, False]
    for size, peak in zip(sizes, loop.peaks[:, 0], strict=True):
        law = control.ss(np.eye(2), np.eye(2), size * np.eye(2), size * np.eye(2), 1)
        sensitivity = control.feedback(control.ss([], [], [], np.eye(2), 1), law * plant.to_control())
        gains = np.linalg.norm(sensitivity(np.exp(1j * plants.frequencies)), 2, axis=(0, 1))
        assert peak == pytest.approx(gains.max() if np.abs(sensitivity.poles()).max() < 1 else np.inf)


def test_two_samples_of_dead_time_in_a_measured_state_do_not_go_unseen():
    plant = cd.LinearSystem([[0.95, 0, 0.1], [0, 0, 0], [0, 1, 0]], [0, 1, 0], [1, 0, 0], noise_cov=[1e-3, 0, 0])
    for seed in range(2):
        inputs = np.repeat([0, 1, -1, 0.5, -0.5], 80)
        run = cd.simulate(plant, 400, inputs, rng=seed)
        controller = cd.lqr(cd.fit(cd.Trajectory(states=run.outputs, inputs=inputs)), 1, 0.01)
        assert controller.grade == "none" or closed_radius(controller, plant) < 1


@pytest.mark.parametrize("name", ["drift", "integrator"])
def test_a_fit_with_a_drift_or_an_integrator_holds_its_set_point_from_the_datas_level(name):
    known = experiment(name, 3)
    level = known.run.outputs.mean()
    controller = cd.lqr(cd.fit(known.run), setpoint=level)
    assert controller.grade == "approximate"
    assert not with_code(controller.reasons, "range")
    assert closed_radius(controller, system_of(known.plants[0][0])) < 1
    assert np.abs(controller.simulate(100, rng=0).outputs - level).max() < np.ptp(known.run.outputs) / 2


def test_two_inputs_into_one_integrator_are_controlled():
    rng, tank = np.random.default_rng(0), Plant(0.02, 2.5, (4.0,), integrates=True)
    moves = np.column_stack([random_input(rng, "binary", 600, 25) for _ in range(2)])
    level = 50 + tank.simulate(moves[:, 0] - 0.5 * moves[:, 1]) + 0.01 * rng.standard_normal(600)
    result = cd.fit(cd.Trajectory(outputs=level, inputs=moves + 20), cd.TransferFunction(1, integrator=True))
    controller = cd.lqr(result, setpoint=50.5)
    assert controller.grade == "approximate"
    assert controller.simulate(1500, rng=0).outputs[-200:].mean() == pytest.approx(50.5, abs=0.01)


@pytest.mark.parametrize("dt", [0.5, 3, 2.5])
@pytest.mark.parametrize("C", [None, [[1, 0]]])
def test_another_rate_gives_the_gain_of_the_plant_sampled_at_that_rate(dt, C):
    fast, other = (
        cd.LinearSystem.from_continuous([[-0.1, 0.2], [0, -0.3]], [0, 1], C, dt=step, noise_cov=1) for step in (1, dt)
    )
    controller = cd.lqr(fast, dt=dt)
    assert controller.dt == dt
    np.testing.assert_allclose(controller.K, cd.lqr(other).K, rtol=1e-6)


def test_a_log_whose_rows_were_averaged_is_controlled_at_its_own_rate():
    run = white_run(cd.LinearSystem(0.9, 0.5, noise_cov=0.01, dt=0.08), 1000)
    controller = cd.lqr(replace(cd.fit(run, cd.Linear()), decimation=8))
    assert (controller.dt, controller.grade) == (0.01, "approximate")


def test_the_printed_reach_under_limits_is_where_the_loop_stops_recovering():
    plant = cd.LinearSystem(1.1, 1.0, noise_cov=0.01)
    controller = cd.lqr(cd.fit(white_run(plant, 2000, feedback=0.6), cd.Linear()), limits=(-1, 0.5))
    assert "only while no input is at a limit" in controller.sections()[0].lead
    low, high = map(float, re.search(r"by (\S+) to (\S+),", with_code(controller.reasons, "recovery")[0]).groups())
    assert (low, high) == pytest.approx((-5, 10), rel=0.07)
    assert abs(controller.simulate(300, replace(plant, noise_cov=0), initial=0.95 * high).states[-1, 0]) < 0.1


def test_the_plotted_responses_are_those_of_the_loop():
    tuned = cd.pid(fed_fit(), derivative=True)
    responses, whole = step_responses(tuned, load=0), tuned.as_system()
    loop = control.feedback(
        tuned.plants[4].to_control(), control.ss(whole.A, whole.B[:, :1], whole.C, whole.D[:, :1], 1), sign=1
    )
    wanted = control.step_response(loop, responses.time).outputs
    np.testing.assert_allclose(responses.measured[:, 5, 0], wanted, atol=1e-9)
    assert step_responses(tuned, setpoint=0).measured[-1, 0, 0] == pytest.approx(1, abs=0.02)
