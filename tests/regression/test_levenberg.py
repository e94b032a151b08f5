import numpy as np
import pytest
from scipy.optimize import least_squares, lsq_linear

from certidyn.regression.solvers.curve import Curve, fit_curve
from certidyn.regression.solvers.levenberg import minimise
from certidyn.regression.solvers.predictor import Linearisation


@pytest.mark.parametrize("seed", range(20))
def test_a_bounded_linear_problem_is_solved_as_scipy_solves_it(seed):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.uniform(-6, 6, 6)
    terms = (rng.standard_normal((50, 6)) + 2 * rng.standard_normal((50, 1))) / units
    measured = terms @ (2 * units * rng.standard_normal(6)) + rng.standard_normal(50)
    low, high = -units, np.where(rng.random(6) < 0.7, units, np.inf)
    curve = Curve(lambda theta: (terms @ theta)[:, None], measured[:, None], low, high, units)
    best = minimise(curve, curve.evaluate(0 * units), iterations=50, tolerance=1e-9, bounds=(low, high))
    reference = lsq_linear(terms * units, measured, (low / units, high / units), method="bvls").x
    assert best.converged
    np.testing.assert_allclose(best.point.theta / units, reference, atol=1e-4)


def test_two_exponentials_are_found_from_poor_guesses():
    time, rng = np.linspace(0, 10, 200), np.random.default_rng(0)

    def predict(theta):
        return theta[0] * np.exp(-theta[1] * time) + theta[2] * np.exp(-theta[3] * time)

    truth, start = np.array([2, 3, 1, 0.3]), np.array([0.2, 20, 10, 0.02])
    measured = predict(truth) + 0.01 * rng.standard_normal(200)
    curve = Curve(lambda theta: predict(theta)[:, None], measured[:, None], np.zeros(4), np.full(4, np.inf), start)
    fit = fit_curve(curve, start, 100)
    assert fit.converged and (np.diff(fit.losses) < 0).all()
    assert fit.losses[-1] * 200 == pytest.approx(least_squares(lambda x: predict(x) - measured, truth).cost, rel=1e-5)


def test_the_jackknife_is_the_change_when_a_batch_is_left_out():
    rng = np.random.default_rng(0)
    terms, measured = rng.standard_normal((120, 3)) * [1e-5, 1, 1e5], rng.standard_normal(120)
    best = np.linalg.lstsq(terms, measured)[0]
    sums = Linearisation.of(np.column_stack([terms, measured - terms @ best]), 6)
    np.testing.assert_allclose(sums.jackknife()[0], np.linalg.lstsq(terms[20:], measured[20:])[0] - best, rtol=1e-4)
    np.testing.assert_allclose(sums.inverse_root.T @ sums.inverse_root, np.linalg.inv(terms.T @ terms), rtol=1e-6)
