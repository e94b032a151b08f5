"""The filter against Gaussian conditioning on the whole record, and the disturbance's whitening against the filter."""

import numpy as np
import pytest
from scipy import signal

import certidyn as cd
from certidyn.estimation.disturbance_fit import Signals, fit_disturbance
from certidyn.systems.disturbance import DisturbanceForm, Whitener, values_of
from certidyn.systems.kalman import KalmanFilter

ROWS = 25


def random_case(seed, innovations):
    rng = np.random.default_rng(seed)
    A, B, C, D = (rng.standard_normal(shape) for shape in ((3, 3), (3, 1), (2, 3), (2, 1)))
    A *= 0.9 / np.abs(np.linalg.eigvals(A)).max()
    system = cd.LinearSystem(A, B, C, D, offset=1, output_offset=5, noise_cov=0.3, sensor_cov=[[1, 0.4], [0.4, 0.5]])
    system = system.innovation_form() if innovations else system
    inputs = rng.standard_normal((ROWS, 1))
    measured = cd.simulate(system, ROWS, inputs=inputs, rng=rng).measured[:ROWS].copy()
    measured[rng.random(measured.shape) < 0.3] = np.nan
    return system, measured, inputs


def conditioned(system, measured, inputs, covariance):
    """The law of the state after the last row, from the joint law of the first state and all the noise."""
    size = len(system.disturbance_cov)

    def outcome(unknowns):
        noise = unknowns[3:].reshape(ROWS, size)
        states = system.rollout(unknowns[:3], inputs, noise)
        return np.append(states[-1], system.observe(states[:-1], inputs, noise)[~np.isnan(measured)])

    mean = outcome(np.zeros(3 + ROWS * size))
    slopes = np.array([outcome(unit) - mean for unit in np.eye(3 + ROWS * size)]).T
    prior = np.kron(np.eye(ROWS), system.disturbance_cov)
    joint = slopes[:, :3] @ covariance @ slopes[:, :3].T + slopes[:, 3:] @ prior @ slopes[:, 3:].T
    gain = np.linalg.solve(joint[3:, 3:], joint[3:, :3]).T
    return mean[:3] + gain @ (measured[~np.isnan(measured)] - mean[3:]), joint[:3, :3] - gain @ joint[3:, :3]


@pytest.mark.parametrize("innovations", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_filter_gives_the_conditional_law_through_missing_readings(seed, innovations):
    system, measured, inputs = random_case(seed, innovations)
    for prior in (np.zeros((3, 3)), np.diag([4.0, 1.0, 9.0])):
        state, covariance = conditioned(system, measured, inputs, prior)
        whole, stepped = (KalmanFilter(system, np.zeros(3), prior) for _ in range(2))
        whole.run(measured, inputs)
        for row in zip(measured, inputs, strict=True):
            stepped.step(*row)
        for one in (whole, stepped):
            np.testing.assert_allclose(one.state, state, atol=1e-8)
            np.testing.assert_allclose(one.covariance, covariance, atol=1e-8)


def test_an_unknown_start_is_the_limit_of_a_wide_prior():
    system, measured, inputs = random_case(4, False)
    unknown = KalmanFilter(system)
    unknown.run(measured[:6], inputs[:6])
    wide = KalmanFilter(system, np.full(3, 100.0), 1e10 * np.eye(3))
    wide.run(measured[:6], inputs[:6])
    np.testing.assert_allclose(unknown.state, wide.state, atol=1e-5)
    np.testing.assert_allclose(unknown.covariance, wide.covariance, atol=1e-5)


def test_the_unrolled_filter_of_a_disturbance_is_the_general_one():
    form, values = DisturbanceForm(2, 3, 1), values_of([0.9, -0.3], [0.5, 0.2, 0.7]).tolist()
    rng = np.random.default_rng(0)
    readings, used = rng.standard_normal(200).cumsum(), rng.random(200) > 0.2
    whitener, model = Whitener.of(form, values, np.array([[0, 200]]), used), form.model(values)
    system = cd.LinearSystem(model.A, None, model.C, K=model.K, noise_cov=1)
    general = KalmanFilter(system, np.zeros(3), system.gramian(4096))
    found = general.run(np.where(used, readings, np.nan)[:, None], np.empty((200, 0)))
    np.testing.assert_allclose(whitener(readings[None])[0, used], (found.errors / found.variances**0.5)[used, 0], 1e-6)
    assert whitener.logarithm == pytest.approx(np.log(found.variances[used]).sum())


@pytest.mark.parametrize(
    ("colour", "hum", "form"),
    [(0, 0, (0, 0, 0, 0)), (0.9, 0, (1, 1, 0, 0)), (1, 0, (0, 1, 1, 0)), (0, 2, (0, 0, 0, 1))],
)
def test_each_kind_of_disturbance_is_told_apart_through_missing_readings(colour, hum, form):
    rng, time = np.random.default_rng(1), np.arange(2000)
    noise = rng.standard_normal(2000) + hum * np.sin(1.234 * time + 1)
    noise += signal.lfilter([colour / 2], [1, -colour], rng.standard_normal(2000))
    regressor = rng.standard_normal(2000)
    table = np.array([np.ones(2000), regressor, 7 + 3 * regressor + noise])
    best = fit_disturbance(Signals(table, np.array([[0, 2000]]), rng.random(2000) > 0.1, local=1))[0]
    assert best.form == form
    assert best.coefficients[0] == pytest.approx(3, abs=0.1)
    assert best.form.frequencies(best.theta) == pytest.approx([1.234] * form[-1], abs=1e-4)


def test_a_model_with_tones_has_them_as_poles_and_a_stable_filter():
    model = DisturbanceForm(0, 1, 1, 2).model([1.0, 0.01, 2.0])
    poles, zeros = (np.linalg.eigvals(one) for one in (model.A, model.A - model.K @ model.C))
    for roots in (poles, zeros):
        np.testing.assert_allclose(np.sort(np.abs(np.angle(roots))), [0, 0.01, 0.01, 2, 2], atol=1e-9)
    assert np.abs(poles).min() > 1 - 1e-5 and np.abs(zeros).max() < 1 - 1e-4
