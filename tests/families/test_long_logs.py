"""A fit of a long log must reach the optimum to a small part of its standard error."""

import numpy as np
import pytest
import scipy.optimize
from scipy.signal import lfilter
from support import white_run

import certidyn as cd
from certidyn.families.nonlinear_system import NonlinearSystem


@pytest.mark.parametrize("activation", [cd.leaky_relu(0.5), "tanh"], ids=str)
def test_an_activation_fit_matches_scipy(activation):
    plant = NonlinearSystem([[0.7]], [1.0], activation=activation, noise_cov=0.1)
    run = white_run(plant, 200_000)
    system, x, u = cd.fit(run, cd.Nonlinear(activation, offset=False)).system, run.states[:, 0], run.inputs[:, 0]
    found = scipy.optimize.least_squares(
        lambda values: plant.activation(values[0] * x[:-1] + values[1] * u) - x[1:], [0.7, 1], ftol=1e-13, xtol=1e-13
    )
    np.testing.assert_allclose([system.A.item(), system.B.item()], found.x, atol=5e-5)  # a standard error is 1e-3


def test_a_long_loop_with_few_moves_shows_the_plant_and_not_its_controller():
    rng, rows, pole = np.random.default_rng(0), 110_000, np.exp(-1 / 20)
    setpoints = np.repeat([0.0, 2, -1, 1, 3], rows // 5)
    load = lfilter([0.01], [1, -0.999], rng.standard_normal(rows)) + 0.05 * rng.standard_normal(rows)
    plant, lag, controller = np.append(np.zeros(6), 1.5 * (1 - pole)), [1, -pole], [0.93, -0.89]
    loop = np.polynomial.polynomial.polyadd(np.convolve(lag, [1, -1]), np.convolve(plant, controller))
    inputs = lfilter(np.convolve(controller, lag), loop, setpoints - load)
    result = cd.fit(cd.Trajectory(outputs=lfilter(plant, lag, inputs) + load, inputs=inputs))
    assert result.actuator is None
    assert result.verdict.usable
    assert result.gain.value.item() == pytest.approx(1.5, rel=0.05)
    assert result.dead_time.value.item() == pytest.approx(5, abs=0.3)
