"""Long logs start from a sample of their rows, and must still reach the optimum on all of them."""

import numpy as np
import pytest
import scipy.optimize
from support import white_run

import certidyn as cd
from certidyn.families.grey_box import fit as grey_box
from certidyn.families.jump import hidden_search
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


def test_hidden_modes_reach_the_likelihood_of_a_search_on_every_row(monkeypatch):
    plant = cd.JumpSystem([0.8, -0.3], [1, 0.5], [[0.999, 0.001], [0.02, 0.98]], noise_cov=0.5)
    run = white_run(plant, hidden_search.FEWEST_SAMPLED_ROWS)
    run, structure = cd.Trajectory(run.states, run.inputs), cd.Jump(hidden=2, restarts=3)
    sampled = cd.fit(run, structure)
    monkeypatch.setattr(hidden_search, "FEWEST_SAMPLED_ROWS", 10**9)
    assert sampled.log_likelihood == pytest.approx(cd.fit(run, structure).log_likelihood, abs=1e-3)
    np.testing.assert_allclose(sampled.system.A.ravel(), [0.8, -0.3], atol=0.03)


@pytest.mark.parametrize("rest", [0, 150])
def test_a_grey_box_reaches_the_same_fit_whatever_its_first_rows_show(rest, monkeypatch):
    inputs = np.random.default_rng(0).standard_normal(600) * (np.arange(600) >= rest)
    run = cd.simulate(cd.LinearSystem(0.9, 0.2, 1, sensor_cov=0.01), 600, inputs, rng=0)
    structure = cd.GreyBox(lambda x, u, p: [p.pump * u[0] - p.drain * x[0]], {"pump": 0.3, "drain": 0.2})
    runs = [run[:40], run[40:]]
    plain = cd.fit(runs, structure)
    monkeypatch.setattr(grey_box, "FEWEST_PILOTED_ROWS", 500)
    piloted = cd.fit(runs, structure)
    np.testing.assert_allclose(piloted.certificate.estimate, plain.certificate.estimate, rtol=1e-3)
    assert (piloted.convergence.losses[0] < plain.convergence.losses[0]) == (not rest)
