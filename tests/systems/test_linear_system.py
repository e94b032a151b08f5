import control
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
from support import SECOND_ORDER, random_plant, white_run

import certidyn as cd


@pytest.mark.parametrize("steps", [1, 3, 50])
@pytest.mark.parametrize("A", [[[0.5, 0.2], [-0.1, 0.9]], np.diag([-0.5, 0]), [[1, 1], [0, 1]]])
def test_simulation_equals_a_hand_loop(steps, A):
    rng = np.random.default_rng(0)
    B, inputs, noise = rng.standard_normal((2, 3)), rng.standard_normal((steps, 3)), rng.standard_normal((steps, 2))
    expected = [np.array([1.0, 2])]
    for u, w in zip(inputs, noise, strict=True):
        expected.append(A @ expected[-1] + B @ u + 0.3 + w)
    run = cd.simulate(cd.LinearSystem(A, B, offset=0.3), steps, inputs, initial=[1, 2], noise=noise)
    np.testing.assert_allclose(run.states, expected)


@pytest.mark.parametrize(
    "outputs", [{}, {"sensor_cov": 0.1}, {"C": [1, 2], "sensor_cov": 0.1}, {"C": [1, 2], "K": [0.2, 0]}]
)
def test_a_gain_and_the_same_policy_give_the_same_run(outputs):
    plant = cd.LinearSystem(SECOND_ORDER.A, SECOND_ORDER.B, noise_cov=0.01, offset=1, **outputs)
    gain = np.full((1, len(plant.C)), 0.2)
    by_gain, by_policy = (
        cd.simulate(plant, 30, feedback=gain, rng=1),
        cd.simulate(plant, 30, lambda y: -gain @ y, rng=1),
    )
    np.testing.assert_allclose(by_gain.measured, by_policy.measured)
    np.testing.assert_allclose(by_gain.inputs, -by_gain.measured[:30] @ gain.T)


def test_noise_has_the_stated_covariance_whatever_its_law():
    covariance = np.array([[4, 1], [1, 0.5]])
    for noise in (None, lambda rng, shape: rng.choice([-1.0, 1.0], shape)):
        run = cd.simulate(cd.LinearSystem(np.zeros((2, 2)), noise_cov=covariance), 50_000, noise=noise, rng=0)
        np.testing.assert_allclose(np.cov(run.states.T), covariance, rtol=0.04)


def test_a_diverging_simulation_says_so():
    with pytest.raises(cd.InputError, match="diverges"):
        cd.simulate(cd.LinearSystem([[2, 1], [-1, 2]], noise_cov=1), 5000, rng=0)


def test_gramians_match_sums_and_the_lyapunov_equation():
    plant = random_plant(np.random.default_rng(0), 4, 2, 0.99)
    drive = np.eye(4) + 2 * plant.B @ plant.B.T
    for steps in (0, 1, 6, 13):
        powers = [np.linalg.matrix_power(plant.A, k) for k in range(steps)]
        np.testing.assert_allclose(plant.gramian(steps, input_cov=2), sum(P @ drive @ P.T for P in powers))
    np.testing.assert_allclose(plant.gramian(input_cov=2), scipy.linalg.solve_discrete_lyapunov(plant.A, drive))
    assert cd.LinearSystem(0, noise_cov=3).gramian(4) == 3
    with pytest.raises(cd.InputError, match="stable"):
        cd.LinearSystem(1).gramian()


def test_responses_match_python_control():
    plant = random_plant(np.random.default_rng(1), 3, 2, dt=0.1)
    peer, frequencies = plant.to_control(), np.array([0.1, 3, 20])
    np.testing.assert_allclose(
        plant.frequency_response(frequencies), np.moveaxis(peer(np.exp(0.1j * frequencies)), 2, 0)
    )
    steps = control.step_response(peer, np.arange(20) * 0.1).outputs
    np.testing.assert_allclose(plant.step_response(20), np.moveaxis(steps, 2, 0), atol=1e-12)
    np.testing.assert_allclose(plant.gain, control.dcgain(peer))


def test_continuous_time_round_trips_with_an_integrator():
    A, B = np.array([[0, 1], [0, -2.0]]), np.array([[0], [3.0]])
    plant = cd.LinearSystem.from_continuous(A, B, offset=[0, 1], dt=0.1)
    peer = scipy.signal.cont2discrete((A, B, np.eye(2), np.zeros((2, 1))), 0.1)
    np.testing.assert_allclose(np.hstack([plant.A, plant.B]), np.hstack(peer[:2]))
    back = plant.to_continuous()
    np.testing.assert_allclose(
        np.column_stack([back.A, back.B, back.offset]), np.column_stack([A, B, [0, 1]]), atol=1e-9
    )
    for model in (back.to_control(), back.to_scipy(), plant.to_control(), plant.to_scipy()):
        np.testing.assert_allclose(cd.LinearSystem.from_model(model, dt=0.1).A, plant.A, atol=1e-9)
    np.testing.assert_allclose(plant.gain.ravel(), [np.inf, 1.5])


def test_a_transfer_function_can_be_imported():
    for model in (control.tf(2, [5, 1]), scipy.signal.TransferFunction(2, [5, 1])):
        np.testing.assert_allclose(cd.LinearSystem.from_model(model, dt=1).gain, 2)


@pytest.mark.parametrize(("pole", "reason"), [(-0.5, "changes sign"), (0, "delay")])
def test_poles_without_a_continuous_counterpart_are_refused(pole, reason):
    with pytest.raises(cd.InputError, match=reason):
        cd.LinearSystem(np.diag([pole, 0.5])).to_continuous()


def test_a_fitted_arx_model_converts_to_continuous_time():
    plant = cd.LinearSystem.from_continuous([[0, 1], [-2, -3]], [0, 1], [1, 0], dt=0.2)
    system = cd.fit(white_run(plant, 200), cd.ARX(2, 2, 1)).system
    np.testing.assert_allclose(np.sort(np.linalg.eigvals(system.to_continuous().A)), [-2, -1], rtol=1e-6)
