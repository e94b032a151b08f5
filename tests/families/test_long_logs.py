"""A fit of a long log must reach the optimum to a small part of its standard error."""

import numpy as np
import pytest
import scipy.optimize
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
