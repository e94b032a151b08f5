"""State equations with an activation: the minimum, the iterates, the grades and the coverage."""

from dataclasses import replace

import numpy as np
import pytest
from nonlinear_plants import activated, activated_run
from scipy.optimize import least_squares
from support import error, white_run

import certidyn as cd
from certidyn.families.activations import Activation, leaky_relu
from certidyn.families.nonlinear.structure import Nonlinear
from certidyn.families.nonlinear_system import NonlinearSystem

LEAKY = leaky_relu(0.5)


def bent(values):
    return values + 0.5 * np.sin(values)


FORMULAS = [
    (LEAKY, lambda v: np.where(v > 0, v, v / 2)),
    ("relu", lambda v: np.where(v > 0, v, 0)),
    ("softplus", lambda v: np.log(1 + np.exp(v))),
    ("tanh", np.tanh),
    (bent, bent),
]


@pytest.mark.parametrize("form", ["inside", "outside"])
@pytest.mark.parametrize(("activation", "phi"), FORMULAS)
def test_the_fit_is_scipys_minimum_of_the_written_out_equation(activation, phi, form):
    plant = activated(activation, form=form)
    run = white_run(plant, 600)
    x, u = run.states[:-1], run.inputs

    def following(flat):
        c, A, B = np.hsplit(flat.reshape(3, 6), [1, 4])
        return phi(x @ A.T + u @ B.T + c.T) if form == "inside" else phi(x @ A.T + c.T) + u @ B.T

    truth = np.column_stack([np.zeros(3), plant.A, plant.B]).ravel()
    assert np.std(run.states[1:] - following(truth)) == pytest.approx(0.1, rel=0.1)
    reference = least_squares(lambda flat: (following(flat) - run.states[1:]).ravel(), truth)
    result = cd.fit(run, Nonlinear(activation, form=form))
    assert result.converged
    assert result.convergence.losses[-1] * 600 == pytest.approx(reference.cost, rel=1e-4)
    np.testing.assert_allclose(result.certificate.estimate.ravel(), reference.x, atol=3e-3)
    assert result.certificate.grade == ("proven" if (activation, form) == (LEAKY, "inside") else "approximate")


def test_gradient_descent_is_equation_2_2_4_and_reaches_the_default():
    run = activated_run("softplus", 0, 300)
    settings = {"offset": False, "burn_in": 7}
    result = cd.fit(run, Nonlinear("softplus", method="gradient", learning_rate=0.3, iterations=3000, **settings))
    z, y, theta = np.hstack([run.states[7:-1], run.inputs[7:]]), run.states[8:], np.zeros((3, 5))
    for iterate in result.convergence.iterates[:5]:
        np.testing.assert_allclose(iterate, theta, atol=1e-12)
        slope = [
            np.outer((np.logaddexp(0, theta @ a) - b) / (1 + np.exp(-theta @ a)), a) for a, b in zip(z, y, strict=True)
        ]
        theta = theta - 0.3 * np.mean(slope, axis=0)
    assert result.converged
    assert result.rows == 293
    assert error(result.system, cd.fit(run, Nonlinear("softplus", **settings)).system) < 2e-3


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"method": "gradient", "iterations": 5}, "not converged"),
        ({"method": "gradient", "learning_rate": 1e-9}, "not converged"),
        ({"method": "gradient", "learning_rate": 50}, "diverges"),
        ({"iterations": 1}, "not converged"),
    ],
)
def test_a_fit_short_of_the_minimum_has_no_bound(settings, words):
    result = cd.fit(activated_run(LEAKY, 0), Nonlinear(LEAKY, **settings))
    assert not result.converged
    assert (result.certificate.grade, result.verdict.usable) == ("none", False)
    assert words in result.certificate.reasons[0]
    assert "Not converged" in result.details()


@pytest.mark.parametrize("noise_cov", [None, 0.01])
def test_the_proven_bound_covers_under_feedback_and_is_not_vacuous(noise_cov):
    plant, ratios = NonlinearSystem([[1.1, 0.2], [0, 0.5]], [1, 0.5], activation=LEAKY, noise_cov=0.01), []
    for seed in range(25):
        result = cd.fit(white_run(plant, 600, seed, feedback=[[0.8, 0.1]]), Nonlinear(LEAKY), noise_cov=noise_cov)
        if result.certificate.grade == "proven":
            ratios.append(result.certificate.radius / error(result.system, plant))
            bounds, truth = result.certificate.intervals, np.column_stack([[0, 0], plant.A, plant.B])
            assert ((bounds.low <= truth) & (truth <= bounds.high)).all()
            assert result.certificate.radius == pytest.approx(result.certificate.radius_of(np.arange(1, 4)))
    assert len(ratios) >= 21
    assert min(ratios) > 1
    assert np.median(ratios) < 20


def test_the_approximate_bound_covers():
    plant = activated("tanh")
    results = [cd.fit(white_run(plant, 600, seed), Nonlinear("tanh")) for seed in range(30)]
    ratios = np.array([result.certificate.radius / error(result.system, plant) for result in results])
    assert np.mean(ratios >= 1) >= 0.9
    assert np.median(ratios) < 3


def test_a_known_b_outside_and_declared_slopes_allow_a_proof():
    activation = Activation(bent, slopes=(0.5, 1.5))
    plant = activated(activation, form="outside")
    result = cd.fit(white_run(plant, 1000), Nonlinear(activation, form="outside", B=plant.B))
    assert result.certificate.grade == "proven"
    np.testing.assert_array_equal(result.system.B, plant.B)
    assert error(result.system, plant) < result.certificate.radius


def test_wrong_assumptions_are_not_proven():
    plant = activated(LEAKY)
    run, rng = white_run(plant, 2000), np.random.default_rng(1)
    noisy = replace(run, states=run.states + 0.1 * rng.standard_normal(run.states.shape))
    for name, result in {
        "activation": cd.fit(run, Nonlinear(leaky_relu(0.55))),
        "stated noise": cd.fit(run, Nonlinear(LEAKY), noise_cov=0.001),
        "known entries": cd.fit(run, Nonlinear(LEAKY, B=1.05 * plant.B)),
        "sensor noise": cd.fit(noisy, Nonlinear(LEAKY)),
    }.items():
        assert result.certificate.grade == "approximate"
        assert name in result.certificate.failed
    assert cd.fit(run, Nonlinear(LEAKY), sensor_noise=0.01).certificate.target == "best predictor"


def test_what_the_data_cannot_determine_is_named():
    plant = activated(LEAKY, inputs=1)
    closed = cd.fit(cd.simulate(plant, 500, feedback=[[0.1, 0.2, 0]], rng=0), Nonlinear(LEAKY)).certificate
    assert closed.grade == "none"
    assert "u[t]" in closed.reasons[0]
    silent = cd.fit(activated_run("relu", 0, offset=[0, -50, 0]), Nonlinear("relu")).certificate
    assert silent.grade == "none"
    assert "equation of x1:" in silent.reasons[-1]


@pytest.mark.parametrize("activation", [LEAKY, "relu", "tanh"])
def test_noise_free_data_is_recovered_within_the_bound(activation):
    plant = activated(activation, noise_cov=0)
    result = cd.fit(white_run(plant, 300), Nonlinear(activation))
    assert error(result.system, plant) <= result.certificate.radius < 1e-5


def test_units_do_not_matter_to_a_leaky_relu():
    run, units = activated_run(LEAKY, 0), np.array([1e-8, 1, 1e8])
    plain, scaled = (cd.fit(one, Nonlinear(LEAKY)) for one in (run, replace(run, states=run.states * units)))
    np.testing.assert_allclose(scaled.system.A * units / units[:, None], plain.system.A, atol=1e-4)
    assert scaled.certificate.grade == plain.certificate.grade == "proven"


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Nonlinear("softpluss"), "softplus"),
        (lambda: Nonlinear(), "needs an activation"),
        (lambda: Nonlinear("tanh", learning_rate=0.1), "gradient"),
        (lambda: leaky_relu(2), "between 0 and 1"),
        (lambda: Activation(np.tanh, slopes=(0.1, 1)), "outside the declared"),
        (lambda: Activation(np.tanh, np.cos), "does not match"),
        (lambda: Activation(lambda value: max(value, 0)), "NumPy"),
    ],
)
def test_bad_settings_are_refused(build, words):
    with pytest.raises(cd.InputError, match=words):
        build()
