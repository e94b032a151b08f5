"""The diagnostics and rates of chapters 2 and 5, against cases with closed forms."""

import math

import numpy as np
import pytest
from nonlinear_plants import activated, pendulum, pendulum_run
from support import white_run

import certidyn as cd
from certidyn.estimation.best_linear import BestLinearModel
from certidyn.families.activations import leaky_relu
from certidyn.families.nonlinear.structure import Nonlinear
from certidyn.families.nonlinear_system import NonlinearSystem
from certidyn.regression.constraints import L1Ball, LowRank, Sparse, Subspace
from certidyn.theory.assumptions import forgetting, one_point_convexity, sub_trajectory, truncated_states
from certidyn.theory.best_linear import dither, gaussian_width, projected_descent_rate, single_index_scale
from certidyn.theory.gradient_descent import activation_descent_rate, descent_rate, linear_descent_rate


def test_a_linear_loop_forgets_at_its_pole():
    plant = cd.LinearSystem(1.2, 1, noise_cov=1)
    run = white_run(plant, 300, feedback=0.4)
    closed = forgetting(plant, run, feedback=0.4, horizon=40, rng=0)
    assert (closed.overshoot, closed.decay) == pytest.approx((1, 0.8), rel=1e-4)
    assert closed.mixing_time(0.01) == math.ceil(math.log(0.01, 0.8))
    assert forgetting(plant, run, rng=0).mixing_time() == math.inf


def test_truncated_states_are_a_restart_from_zero():
    plant = activated("tanh")
    noise = 0.1 * np.random.default_rng(1).standard_normal((60, 3))
    run = white_run(plant, 60, noise=noise)
    restarted = cd.simulate(plant, 5, run.inputs[8:13], noise=noise[8:13]).states
    np.testing.assert_allclose(truncated_states(plant, run, 4)[12], restarted[4])
    states, excitation, following = sub_trajectory(plant, run, 5, offset=2)
    assert len(states) == (60 - 5) // 5
    np.testing.assert_allclose(
        [*states[1], *excitation[1], *following[1]], [*restarted[4], *run.inputs[12], *restarted[5]]
    )


def test_one_point_constants_are_the_extreme_curvatures():
    plant = activated(leaky_relu(1))
    run = white_run(plant, 300)
    terms = np.hstack([run.states[:-1], run.inputs])
    found = one_point_convexity(plant, run, rng=0)
    assert [found.convexity, found.smoothness] == pytest.approx(np.linalg.eigvalsh(terms.T @ terms / 300)[[0, -1]])
    run = pendulum_run(0)
    system = cd.fit(run, Nonlinear(function=pendulum, parameters={"gravity": 1, "friction": 1})).system
    terms = 0.1 * np.column_stack([np.sin(run.states[:-1, 0]), run.states[:-1, 1]])
    found = one_point_convexity(system, run, rng=0)
    assert [found.convexity, found.smoothness] == pytest.approx(np.linalg.eigvalsh(terms.T @ terms / 599), rel=1e-4)


def test_the_rates_follow_the_printed_formulas():
    settings = {"convexity": 0.5, "smoothness": 2, "gradient_noise": 0.1, "decay": 0.5, "states": 4}
    whole, rows = (descent_rate(10_000, 16, separable=flag, **settings) for flag in (False, True))
    assert (whole.learning_rate, whole.contraction) == (0.5 / 64, 1 - 1 / 2048)
    assert (whole.mixing_time, whole.samples) == (9, 1110)
    assert whole.floor == pytest.approx(0.2 * math.log(3 * 2221) * math.sqrt(16 / 1110))
    assert rows.floor == pytest.approx(whole.floor / 2, rel=0.1)
    linear = linear_descent_rate(cd.LinearSystem(0.5, 1, noise_cov=0.5), 10_000)
    assert (linear.learning_rate, linear.contraction) == pytest.approx((1 / 64, 1 - 1 / 512))
    plant = NonlinearSystem(0.5, 1, activation=leaky_relu(0.5), form="outside", noise_cov=1)
    assert activation_descent_rate(plant, 10_000, decay=0.5).learning_rate == 0.25 * 0.5**4 / (32 * 4)
    light, heavy = (projected_descent_rate(10, 400, 800, noise=2, heavy_tails=flag) for flag in (False, True))
    assert light.error(2, 8) == pytest.approx(2 + math.sqrt(math.log(400)))
    assert heavy.contraction == pytest.approx(1 - 400 / 1200 / math.log(1200) ** 3)


def test_the_widths_are_table_5_1():
    constraints = None, Sparse(5), L1Ball(1), Subspace(np.eye(100, 7)), LowRank(2)
    squares = [gaussian_width(one, 100, nonzeros=5) ** 2 for one in constraints]
    assert squares == pytest.approx([100, 5 * math.log(120), 5 * math.log(120), 7, 20])


def test_the_best_linear_model_of_a_single_index_points_along_it():
    assert single_index_scale(np.sign) == pytest.approx(math.sqrt(2 / math.pi))
    assert single_index_scale(leaky_relu(0.2), 3) == pytest.approx(0.6)
    X, truth = np.random.default_rng(0).uniform(-1, 1, (40_000, 2)), np.array([0.3, -0.1])
    assert not np.round(X @ truth).any()
    np.testing.assert_allclose(BestLinearModel().fit(X, dither(X @ truth, 1, rng=1)).coef_, truth, atol=0.01)
