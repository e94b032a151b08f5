"""Nonlinear models through missing readings and short gaps in an input."""

from dataclasses import replace

import numpy as np
import pytest
from hidden_plants import experiment
from physical_plants import AXIS, HOUSE, TANK, axis_log, house_log, tank, tank_log

import certidyn as cd
from certidyn.families.nonlinear_state_space.system import NetworkSystem
from certidyn.systems.kalman import KalmanFilter
from certidyn.systems.start import likeliest_state

MODEL = cd.GreyBox(tank, {"pump": 0.3, "drain": 0.2})
BLANKS = ["1% of readings", "10% of readings", "1% of inputs", "4 rows in 5"]


def blanked(run, kind):
    rng, outputs, inputs = np.random.default_rng(1), run.outputs.copy(), run.inputs.copy()
    if kind == "4 rows in 5":  # each output in rows of its own
        outputs[(np.arange(len(run))[:, None] + np.arange(outputs.shape[1])) % 5 != 2] = np.nan
    else:
        signal = inputs if kind.endswith("inputs") else outputs
        signal[rng.random(signal.shape) < int(kind.split("%")[0]) / 100] = np.nan
    return replace(run, outputs=outputs, inputs=inputs)


def covers(result, truth):
    return all(result.parameters[name].low <= value <= result.parameters[name].high for name, value in truth.items())


def width(result):
    return result.parameters["pump"].high - result.parameters["pump"].low


def error_of(response, test):
    return np.sqrt(np.mean(((response - test.measured) / test.measured.std(axis=0))[60:] ** 2))


def pendulum(x, u, p):
    return [x[1], u[0] - p.gravity * np.sin(x[0]) - p.friction * x[1]]


@pytest.mark.parametrize("kind", BLANKS)
@pytest.mark.parametrize("settings", [{}, {"drift": 0.004, "closed_loop": True}])
def test_a_grey_box_finds_what_the_clean_log_shows(kind, settings):
    log = tank_log(0, **settings)
    clean, result = cd.fit(log, MODEL), cd.fit(blanked(log, kind), MODEL)
    assert result.structure.noise == clean.structure.noise
    assert covers(result, TANK)
    assert covers(result, {name: one.value for name, one in clean.parameters.items()})
    assert 0.8 < width(result) / width(clean) < (4 if kind == "4 rows in 5" else 1.3)  # about the root of 5, or 1


@pytest.mark.parametrize("kind", BLANKS)
def test_a_grey_box_runs_on_from_one_initial_state(kind):
    result, whole = cd.fit(tank_log(0), MODEL), tank_log(1, 420)
    past = blanked(whole[:400], kind)
    assert len(result.system.stretches(past)) == 1
    for response, noise in ((result.simulate(past), 0.025), (result.predict(past, 1), 0.035)):
        assert np.std((response - whole.outputs[:400])[60:]) < noise
    expected = result.forecast(whole[:400], whole.inputs[400:]).value
    np.testing.assert_allclose(result.forecast(past, whole.inputs[400:]).value, expected, atol=0.005)


def test_each_output_of_a_grey_box_has_its_own_rate():
    truth, inputs = {"gravity": 2.0, "friction": 0.5}, tank_log(0, 600).inputs - 1
    plant = cd.GreyBox(pendulum, truth).sampled(0.1, 1, 2, noise_cov=np.diag([1e-4, 4e-4]))
    log = blanked(cd.simulate(plant, 600, inputs, initial=[1, 0], rng=0), "4 rows in 5")
    result = cd.fit(log, cd.GreyBox(pendulum, {"gravity": 1.8, "friction": 0.7}))
    assert covers(result, truth)
    assert result.verdict.level == "good"
    np.testing.assert_allclose(result.system.initial, [1, 0], atol=0.02)
    np.testing.assert_allclose(result.system.noise_cov.diagonal(), [1e-4, 4e-4], rtol=0.3)


@pytest.mark.parametrize("period", [9, 144])
def test_a_sinusoid_on_the_readings_costs_a_grey_box_little(period):
    log = tank_log(0)
    cycle = 0.1 * np.sin(2 * np.pi * np.arange(len(log)) / period + 1)
    result = cd.fit(blanked(replace(log, outputs=log.outputs + cycle[:, None]), "10% of readings"), MODEL)
    assert covers(result, TANK)
    assert not result.certificate.failed
    assert width(result) < 1.5 * width(cd.fit(log, MODEL))


@pytest.mark.parametrize("kind", BLANKS[1:])
def test_ready_models_take_their_guesses_through_blanks(kind):
    house = cd.fit(blanked(house_log(0), kind), cd.Thermal(2, parameters={"inner_share": (0.4, 0.1, 0.9)}))
    axis = cd.fit(blanked(axis_log(0, "position", 1200, shaking=0.1), kind), cd.Axis())
    for result, truth in ((house, HOUSE), (axis, AXIS)):
        np.testing.assert_allclose([result.parameters[name].value for name in truth], list(truth.values()), rtol=0.05)


@pytest.mark.parametrize("kind", BLANKS[1:])
def test_a_network_trains_and_runs_through_blanks(kind):
    run, test = experiment("reactor", 0, 900, noise=0.01)
    result = cd.fit(blanked(run, kind), cd.NonlinearStateSpace(2, seconds=0.8))
    linear = error_of(cd.fit(run, cd.StateSpace(2)).simulate(test), test)
    assert error_of(result.simulate(blanked(test, kind)), test) < 0.25 * linear


def test_the_free_run_of_narx_is_not_cut_at_missing_readings():
    rng, states = np.random.default_rng(0), np.zeros(1500)
    inputs = rng.standard_normal(1500)
    for t in range(1499):
        states[t + 1] = 0.9 * states[t] + inputs[t]
    log = cd.Trajectory(outputs=states + rng.standard_normal(1500), inputs=inputs)
    result = cd.fit(blanked(log, "10% of readings"), cd.NARX(1, 1, degree=1, focus="simulation"))
    assert np.std((result.simulate(log)[:, 0] - states)[50:]) < 0.2


def test_the_start_of_a_linear_response_is_its_posterior_mean():
    rng = np.random.default_rng(0)
    slopes, measured, mean, spread = rng.standard_normal((6, 2)), rng.standard_normal(6), np.ones(2), np.array([2, 0.1])
    measured[[0, 3]] = np.nan
    seen, errors = slopes[np.isfinite(measured)], (measured - slopes @ mean)[np.isfinite(measured)]
    expected = mean + np.linalg.solve(seen.T @ seen / 0.25 + np.diag(spread**-2), seen.T @ errors / 0.25)
    found = likeliest_state(lambda state: slopes @ state[:, None], measured[:, None], np.array([[0.25]]), mean, spread)
    np.testing.assert_allclose(found, expected, rtol=1e-7)


def slow_filter(step, observe, noise_cov, state, covariance, run):
    """The textbook extended Kalman filter, with slopes by complex steps."""

    def slopes(function, state, inputs):
        return np.transpose([function(state + 1e-20j * unit, inputs).imag / 1e-20 for unit in np.eye(len(state))])

    states = [state]
    for measured, inputs in zip(run.measured, run.inputs, strict=True):
        read = np.isfinite(measured)
        A, C = slopes(step, state, inputs), slopes(observe, state, inputs)[read]
        variance = C @ covariance @ C.T + noise_cov[np.ix_(read, read)]
        gain = A @ covariance @ C.T @ np.linalg.inv(variance)
        state = step(state, inputs) + gain @ (measured - observe(state, inputs))[read]
        covariance = A @ covariance @ A.T - gain @ variance @ gain.T
        states.append(state)
    return np.array(states), covariance


def swinging():
    def rate(x, u):
        return np.array([x[1], u[0] - 2 * np.sin(x[0]) - 0.2 * x[1]])

    def step(x, u):
        first = rate(x, u)
        second = rate(x + 0.05 * first, u)
        third = rate(x + 0.05 * second, u)
        return x + (first + 2 * second + 2 * third + rate(x + 0.1 * third, u)) / 60

    def bob(x, u, p=None):
        return np.array([np.sin(x[0]), np.cos(x[0])])

    model = cd.GreyBox(pendulum, {"gravity": 2, "friction": 0.2}, initial={"a": 0, "w": 0}, output=bob, substeps=1)
    return model.sampled(0.1, 1, 2, noise_cov=[[4e-4, 1e-4], [1e-4, 9e-4]]), step, bob


def network():
    rng = np.random.default_rng(0)
    M, W = 0.1 * rng.standard_normal((4, 7)), rng.standard_normal((3, 4))
    M[:, :2] += [[0.8, 0.4], [-0.4, 0.8], [1, 0], [0, 1]]

    def applied(x, u):
        z = np.concatenate([x, u, [1]])
        return M @ np.append(z, np.tanh(W @ z))

    units = {"centre": np.zeros(3), "scale": np.ones(3), "limits": np.outer([-np.inf, np.inf], [1, 1])}
    system = NetworkSystem(
        M=M, W=W, shifts=(0,), anchors=np.zeros((1, 2)), noise_cov=np.diag([4e-4, 9e-4]), dt=1, warmup=2, **units
    )
    return system, lambda x, u: applied(x, u)[:2], lambda x, u: applied(x, u)[2:]


@pytest.mark.parametrize("plant", [swinging, network])
def test_the_extended_filter_agrees_with_the_textbook(plant):
    (system, step, observe), inputs = plant(), np.random.default_rng(0).standard_normal(40)
    whole = cd.simulate(system, 40, inputs, initial=[1, 0], rng=0)
    run = replace(whole, outputs=np.where(np.random.default_rng(2).random((40, 2)) < 0.4, np.nan, whole.outputs))
    guess, doubt = np.array([0.8, 0.2]), 0.1 * np.eye(2)
    states, covariance = slow_filter(step, observe, system.noise_cov, guess, doubt, run)
    kalman = KalmanFilter(system, guess, doubt)
    np.testing.assert_allclose(kalman.run(run.measured, run.inputs).states, states, atol=1e-6)
    np.testing.assert_allclose(kalman.covariance, covariance, rtol=1e-4)
    np.testing.assert_allclose(states[-1], system.rollout(np.array([1.0, 0]), run.inputs)[-1], atol=0.03)


def test_the_output_with_too_few_readings_is_named():
    rng = np.random.default_rng(0)
    outputs = rng.standard_normal((120, 2))
    outputs[np.arange(120) % 6 > 0, 1] = np.nan
    with pytest.raises(cd.InputError, match="only 20 readings of y1"):
        cd.fit(cd.Trajectory(outputs=outputs, inputs=rng.standard_normal((120, 2))))
