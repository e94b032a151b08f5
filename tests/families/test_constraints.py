"""Constrained least squares, for independent samples and for dynamics."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from support import error, white_run

import certidyn as cd
from certidyn.estimation.best_linear import BestLinearModel
from certidyn.families.constrained import Constrained
from certidyn.families.constrained_fit import ConstrainedResult
from certidyn.families.features.structure import Features
from certidyn.regression.constraints import L1Ball, LowRank, Penalty, Sparse, Subspace


def samples(rows=120, features=9, nonzeros=3, seed=0, noise=0.1):
    rng, truth = np.random.default_rng(seed), np.zeros(features)
    truth[rng.choice(features, nonzeros, replace=False)] = rng.choice([-1, 1], nonzeros) * rng.uniform(1, 2, nonzeros)
    X = rng.standard_exponential((rows, features)) - 1
    return X, X @ truth + 3 + noise * rng.standard_normal(rows), truth


def positive(coefficients):
    return np.maximum(coefficients, 0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("constraint", [None, Sparse(10), Sparse(), Penalty("l1", 0.01)])
def test_scikit_learns_estimator_checks_pass(constraint):
    check_estimator(BestLinearModel(constraint))


def test_it_works_in_a_pipeline_and_a_grid_search():
    X, y, _ = samples()
    grid = {"bestlinearmodel__constraint": [Sparse(1), Sparse(3)]}
    search = GridSearchCV(make_pipeline(StandardScaler(), BestLinearModel()), grid).fit(X, y)
    assert search.best_estimator_[-1].constraint_ == Sparse(3)


def test_the_convex_fits_agree_with_other_solvers_on_badly_scaled_features():
    X, y, _ = samples()
    X = X * np.geomspace(0.01, 100, 9) + 50
    for constraint, peer in [
        (None, LinearRegression()),
        (Penalty("l1", 0.05), Lasso(0.05, tol=1e-12)),
    ]:
        own = BestLinearModel(constraint).fit(X, y)
        np.testing.assert_allclose(own.predict(X), peer.fit(X, y).predict(X), atol=1e-5)
    ball = BestLinearModel(L1Ball(np.abs(peer.coef_).sum())).fit(X, y)
    np.testing.assert_allclose(ball.coef_, peer.coef_, atol=1e-4)
    X, y, _ = samples()
    np.testing.assert_allclose(
        BestLinearModel(positive).fit(X, y).coef_, LinearRegression(positive=True).fit(X, y).coef_, atol=1e-6
    )


def test_the_sparse_fit_is_the_best_subset_of_correlated_features():
    for seed in range(5):
        X, y, _ = samples(40, 10, seed=seed, noise=1)
        X = X.cumsum(axis=1)
        subsets = map(list, itertools.combinations(range(10), 3))
        best = min(np.linalg.lstsq(np.column_stack([X[:, kept], np.ones(40)]), y)[1][0] for kept in subsets)
        model = BestLinearModel(Sparse(3)).fit(X, y)
        assert best * (1 - 1e-9) <= np.square(model.predict(X) - y).sum() <= 1.1 * best


@pytest.mark.parametrize("order", "CF")
def test_a_support_is_recovered_from_few_samples_in_any_units(order):
    X, y, truth = samples(120, 600, 8)
    units = 10.0 ** np.random.default_rng(0).integers(-8, 9, 600)
    X = np.asarray((X + 1e6) * units, order=order)
    X[:, np.argmin(truth != 0)] = 7.1
    for constraint in (Sparse(8), Sparse()):
        model = BestLinearModel(constraint).fit(X, y)
        np.testing.assert_allclose(model.coef_ * units, truth, atol=0.05)
        assert 8 <= model.constraint_.terms <= 10


def test_a_low_rank_matrix_is_recovered_from_fewer_samples_than_entries():
    rng = np.random.default_rng(0)
    truth, X = np.outer(rng.standard_normal(10), rng.standard_normal(14)).ravel(), rng.standard_normal((110, 140))
    model = BestLinearModel(LowRank(shape=(10, 14))).fit(X, X @ truth + 0.01 * rng.standard_normal(110))
    assert model.constraint_.rank <= 2  # of 10; on so few samples, chance may favour one more
    np.testing.assert_allclose(model.coef_, truth, atol=0.02)


def test_the_projection_onto_the_l1_ball_is_the_nearest_point():
    point = np.array([3, -1, 0.2, 2])
    inside = {"type": "ineq", "fun": lambda sizes: 2.5 - sizes.sum()}
    sizes = minimize(
        lambda v: np.square(v - np.abs(point)).sum(), np.zeros(4), bounds=[(0, 9)] * 4, constraints=inside
    ).x
    np.testing.assert_allclose(L1Ball(2.5).project(point[None])[0], np.sign(point) * sizes, atol=1e-6)


@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize(
    "constraint",
    [
        None,
        Sparse(3),
        L1Ball(2),
        Subspace(np.tri(9, 4)),
        LowRank(2),
        positive,
        Penalty("l0", 0.1),
        Penalty("nuclear", 0.1),
    ],
)
def test_gradient_descent_reaches_the_default(constraint, targets):
    X, y, _ = samples()
    y = y if targets == 1 else np.column_stack([y, *(X @ samples(seed=seed)[2] for seed in (1, 2))])
    fast = BestLinearModel(constraint).fit(X, y)
    slow = BestLinearModel(constraint, method="gradient", max_iter=600).fit(X, y)
    assert fast.converged_ and slow.converged_
    np.testing.assert_allclose(slow.predict(X), fast.predict(X), atol=1e-4)


def test_gradient_descent_is_equation_5_2_3_and_warns_when_unfinished():
    X, y, _ = samples()
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = BestLinearModel(Sparse(3), method="gradient", learning_rate=0.002, max_iter=4).fit(X, y)
    design, point = np.column_stack([X, np.ones(120)]), np.zeros(10)
    for coefficients, intercept in zip(model.coef_path_, model.intercept_path_, strict=True):
        np.testing.assert_allclose([*coefficients, intercept], point)
        point = point + 0.002 * design.T @ (y - design @ point)
        point[np.argsort(np.abs(point[:9]))[:6]] = 0
    with pytest.warns(ConvergenceWarning, match="diverges"):
        assert not BestLinearModel(method="gradient", learning_rate=1).fit(X, y).converged_


@pytest.mark.parametrize("constraint", [L1Ball(), Penalty()])
def test_cross_validation_beats_least_squares_on_few_samples(constraint):
    X, y, truth = samples(60, 100, noise=0.5)
    chosen, plain = (np.linalg.norm(BestLinearModel(one).fit(X, y).coef_ - truth) for one in (constraint, None))
    assert chosen < 0.4 * plain


@pytest.mark.parametrize(
    ("constraint", "words"),
    [
        (Subspace(np.ones(4)), "4 rows for 9"),
        (LowRank(1, (2, 4)), "do not fill"),
        (lambda v: v[:2], "9 finite"),
        (5, "Sparse"),
    ],
)
def test_a_constraint_that_does_not_fit_is_refused(constraint, words):
    with pytest.raises(cd.InputError, match=words):
        BestLinearModel(constraint).fit(*samples()[:2])


def ring(size):
    return cd.LinearSystem(0.7 * np.roll(np.eye(size), 1, axis=1), 3 * np.eye(size), noise_cov=0.01)


def test_sparse_dynamics_come_from_fewer_rows_than_terms_with_no_claim_of_a_bound():
    plant = ring(40)
    result = cd.fit(white_run(plant, 70), cd.Linear(constraint=Sparse()))
    assert isinstance(result, ConstrainedResult)
    assert result.constraint == Sparse(2)
    assert error(result.system, plant) < 0.1
    assert (result.certificate.grade, result.verdict.level) == ("none", "limited")
    assert "chosen on the data" in result.certificate.reasons[0]


@pytest.mark.parametrize("constraint", [Sparse(1), LowRank(1), L1Ball(1)])
def test_the_bound_holds_though_the_constraint_is_wrong(constraint):
    plant = ring(3)
    result = cd.fit(white_run(plant, 500), cd.Linear(constraint=constraint))
    assert result.certificate.grade == "proven"
    assert 0.5 < error(result.system, plant) <= result.certificate.radius < 1.1 * error(result.system, plant)
    assert result.approximate.certificate.radius >= error(result.system, plant)
    assert (result.gain.low <= plant.gain).all() and (plant.gain <= result.gain.high).all()


def test_rank_is_chosen_in_any_units_and_known_entries_stay():
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.standard_normal((8, 2)))[0]
    plant = cd.LinearSystem(0.8 * basis @ basis.T, np.eye(8), offset=1, noise_cov=0.01)
    run, units = white_run(plant, 200), np.geomspace(1e-8, 1e8, 8)
    result = cd.fit(replace(run, states=run.states * units), cd.Linear(B=np.diag(units), constraint=LowRank()))
    assert result.constraint.rank == 2
    np.testing.assert_allclose(result.system.A * units / units[:, None], plant.A, atol=0.03)
    np.testing.assert_allclose(result.system.offset / units, 1, atol=0.1)
    np.testing.assert_array_equal(result.system.B, np.diag(units))


def test_a_monitor_does_not_ignore_a_constraint():
    run = white_run(ring(3), 50)
    monitor = cd.Monitor(cd.Linear(constraint=Sparse(2)), tolerance=0.1)
    monitor.update(states=run.states, inputs=run.inputs)
    np.testing.assert_array_equal(monitor.result().system.A, cd.fit(run, monitor.structure).system.A)


def test_a_few_features_are_picked_from_many():
    rng, x = np.random.default_rng(0), np.zeros((200, 2))
    u = rng.uniform(-1, 1, 200)
    for t in range(199):
        x[t + 1] = (
            0.5 * x[t, 1] ** 2 + u[t] + 0.01 * rng.standard_normal(),
            0.8 * x[t, 0] + 0.01 * rng.standard_normal(),
        )
        x[t + 1, 1] *= 0.5
    result = cd.fit(cd.Trajectory(x, u), Constrained(Features(degree=3), Sparse()))
    assert result.constraint == Sparse(2)
    np.testing.assert_allclose(np.sort(result.certificate.estimate[0])[-2:], [0.5, 1], atol=0.03)


def test_a_few_lags_are_picked_from_many():
    rng, y = np.random.default_rng(0), np.zeros(100)
    u = rng.standard_normal(100)
    for t in range(25, 100):
        y[t] = 0.6 * y[t - 1] + u[t - 25] + 0.01 * rng.standard_normal()
    certificate = cd.fit(cd.Trajectory(outputs=y, inputs=u), Constrained(cd.ARX(40, 40, 1), Sparse(2))).certificate
    assert [certificate.layout.labels[i] for i in np.flatnonzero(certificate.estimate[0])] == [
        "offset",
        "y[t-1]",
        "u[t-25]",
    ]
