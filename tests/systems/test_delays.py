from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import certidyn as cd
from certidyn.systems.linear_system import DelayedSystem
from certidyn.systems.sampled import Disturbance, Path, SampledSystem

DRIFT = Disturbance(np.eye(1), np.eye(1), np.array([[0.1]]))


def lag(gain, time, delay, output=0, input=0, **more):
    return Path(output, input, np.array([[-1 / time]]), np.array([1 / time]), np.array([gain]), delay=delay, **more)


def ramp(slope, time, delay, output=0, input=0, **more):
    A = np.array([[0, 1], [0, -1 / time]])
    return Path(output, input, A, np.array([0, 1 / time]), np.array([slope, 0]), delay=delay, **more)


def sampled(*paths, inputs=1, outputs=1, noise=0.01, **more):
    return SampledSystem(
        paths, inputs, level=np.full(outputs, 50.0), noise_cov=noise**2 * np.eye(outputs), dt=2.0, **more
    )


def mixed():
    disturbance = Disturbance(np.diag([1, 0.8]), np.eye(2), np.diag([0.1, 0.5]))
    paths = lag(2, 9, 7.3, D=0.4, level=3), ramp(0.1, 5, 4, 0, 1), lag(-1, 3, 0, 1, 0, D=0.2), lag(4, 20, 12.9, 1, 1)
    return sampled(*paths, inputs=2, outputs=2, disturbance=disturbance)


def test_step_responses_are_those_of_continuous_time():
    time = 2.0 * np.arange(60)
    after = [np.maximum(time - delay, 0) for delay in (7.3, 4, 0, 12.9)]
    expected = [
        2 * (1 - np.exp(-after[0] / 9)) + 0.4 * (time >= 7.3),
        0.1 * (after[1] - 5 * (1 - np.exp(-after[1] / 5))),
        0.2 - (1 - np.exp(-after[2] / 3)),
        4 * (1 - np.exp(-after[3] / 20)),
    ]
    assert_allclose(mixed().step_response(60).reshape(60, 4).T, expected, atol=1e-12)


def test_poles_gains_and_slopes_are_those_of_the_plant():
    system = mixed()
    assert_allclose(system.poles, np.exp([0, -2 / 20, -2 / 9, -2 / 5, -2 / 3]))
    assert_allclose(system.gain, [[2.4, np.inf], [-0.8, 4]])
    assert_allclose(system.slope, [[0, 0.1], [0, 0]])
    assert_allclose(system.dead_time, [[7.3, 4], [0, 12.9]])
    assert not system.is_stable
    drifting = sampled(lag(2, 9, 7.3), disturbance=DRIFT)
    assert drifting.is_stable
    assert_allclose(drifting.gain, 2)
    twice = Path(0, 0, np.eye(2, k=1), np.array([0.0, 1]), np.array([-1.0, 0]))
    assert sampled(twice).gain == sampled(twice).slope == -np.inf


def test_the_whole_matrices_give_the_same_as_the_core():
    system, rng = mixed(), np.random.default_rng(0)
    whole = replace(system)
    assert type(whole) is cd.LinearSystem
    inputs, initial = rng.standard_normal((80, 2)), rng.standard_normal(system.state_size)
    run = cd.simulate(system, 80, inputs, initial=initial, rng=1)
    assert_allclose(run.measured, cd.simulate(whole, 80, inputs, initial=initial, rng=1).measured)
    states = whole.rollout(initial, inputs)
    assert_allclose(system.step(states[:-1], inputs), states[1:], atol=1e-12)
    assert_allclose(system.frequency_response([0.01, 0.7]), whole.frequency_response([0.01, 0.7]))
    assert_allclose(system.impulse_response(30), whole.impulse_response(30), atol=1e-14)
    assert_allclose(system.gain, whole.gain)
    assert_allclose(system.state_at_rest(np.ones(2))[5:-2], 1)
    filtered = system.filter(run)
    errors = run.measured - whole.observe(filtered[:-1], inputs)
    assert_allclose(filtered[1:], whole.step(filtered[:-1], inputs) + errors @ whole.K.T, atol=1e-9)
    assert_allclose(system.predict(run, 1)[20:], (run.measured - errors)[20:])
    assert_allclose(system.free_run(run)[20:], whole.observe(whole.rollout(filtered[20], inputs[20:-1]), inputs[20:]))


def test_a_long_delay_never_builds_the_matrices():
    system = sampled(lag(2, 30, 2e5 + 0.7), disturbance=DRIFT)
    inputs = np.repeat([1.0, 2.0], [100, 110_000])
    outputs = 52 + 2 * np.append(np.zeros(100), 1 - np.exp(-np.maximum(2.0 * np.arange(110_000) - 2e5 - 0.7, 0) / 30))
    run = cd.Trajectory(outputs=outputs, inputs=inputs, dt=2.0)
    assert_allclose(system.free_run(run)[:, 0], outputs)
    assert_allclose(system.predict(run, 3)[:, 0], outputs)
    assert_allclose(system.frequency_response([1e-5]), 2 * np.exp(-2j) / (1 + 3e-4j), rtol=1e-4)
    with pytest.raises(cd.InputError, match="to_continuous"):
        _ = system.A


@pytest.mark.parametrize("disturbance", [None, DRIFT])
@pytest.mark.parametrize("path", [lag(3, 200, 81), ramp(0.02, 20, 81, level=1)])
@pytest.mark.parametrize(("away", "allowed"), [(0, 0.06), (-8, 0.8)])
def test_a_free_run_starts_at_rest_unless_the_first_rows_say_otherwise(disturbance, path, away, allowed):
    system, errors = sampled(path, noise=0.02, disturbance=disturbance, warmup=30), []
    inputs = np.repeat([1.0, 2.0], [50, 300])
    initial = system.state_at_rest(np.ones(1))
    initial[len(path.A) - 1] += away / 3
    truth = cd.simulate(system, 350, inputs, initial=initial, noise=np.zeros(350)).measured + 5 * bool(disturbance)
    for seed in range(8):
        noisy = truth + 0.02 * np.random.default_rng(seed).standard_normal(truth.shape)
        errors.append(np.abs(system.free_run(cd.Trajectory(outputs=noisy, inputs=inputs)) - truth)[30:].max())
    assert np.median(errors) < allowed


def test_inputs_from_before_a_gap_still_act_after_it():
    system, inputs = sampled(lag(2, 9, 61), noise=1e-4, warmup=5), np.repeat([1.0, 3, 0], [70, 20, 110])
    truth = cd.simulate(system, 200, inputs, initial=system.state_at_rest(np.ones(1)), noise=np.zeros(200)).measured
    inputs[80] = np.nan
    run = cd.Trajectory(outputs=truth, inputs=inputs[:-1])
    assert_allclose(system.free_run(run), truth)
    assert_allclose(system.predict(run, 4), truth)


def test_a_pure_delay_and_a_plant_without_paths_have_no_poles():
    wire = sampled(Path(0, 0, np.empty((0, 0)), np.empty(0), np.empty(0), D=3.0, delay=3.0), warmup=1)
    assert_allclose(wire.step_response(4).ravel(), [0, 0, 3, 3])
    assert (wire.poles.size, wire.is_stable, wire.gain) == (0, True, 3)
    run = cd.Trajectory(outputs=np.full(6, 50.0), inputs=[0, 1, 1, 1, 1, 1])
    assert_allclose(wire.free_run(run).ravel(), [50, 50, 50, 53, 53, 53])
    idle = sampled(disturbance=DRIFT, warmup=2)
    assert idle.gain == 0
    assert_allclose(idle.free_run(run), 50)


def test_taps_are_checked():
    with pytest.raises(cd.InputError, match="a lag of 0 or more"):
        DelayedSystem(cd.LinearSystem(0.5, 1, 1), [0], [-1], 1)
    with pytest.raises(cd.InputError, match="no input and no other state reaches"):
        cd.LinearSystem(np.eye(2), [1, 1], [1, 1], disturbance_size=1)


@pytest.mark.parametrize("path", [lag(2, 30, 13, D=0.1), ramp(0.05, 10, 13)])
def test_lqr_holds_a_set_point_against_a_drift(path):
    system = sampled(path, disturbance=DRIFT)
    controller = cd.lqr(system, 1, 1, setpoint=[53])
    assert controller.grade == "nominal"
    assert np.abs(controller.simulate(600, system, rng=0).measured[400:] - 53).max() < 0.03 * 3


def test_delays_survive_saving(tmp_path):
    for system in (mixed(), mixed().plant):
        cd.save(system, tmp_path / "system.json")
        loaded = cd.load(tmp_path / "system.json")
        assert type(loaded) is type(system)
        assert_allclose(loaded.dead_time, system.dead_time, rtol=0)
        assert_allclose(loaded.A, system.A, rtol=0)
