from dataclasses import replace

import numpy as np
import pytest
from support import white_run
from switching_plants import BILINEAR

import certidyn as cd
from certidyn.families.bilinear.structure import Bilinear
from certidyn.families.bilinear.system import BilinearSystem


def augmented(A, mean, cov):
    """Equation 3.2.8, as printed."""
    F = A[0] + np.tensordot(mean, A[1:], 1)
    return np.kron(F, F) + sum(cov[k, j] * np.kron(A[j + 1], A[k + 1]) for k, j in np.ndindex(cov.shape))


def random_bilinear(size, inputs, seed=0):
    return BilinearSystem(0.4 * np.random.default_rng(seed).standard_normal((inputs + 1, size, size)) / size**0.5)


@pytest.mark.parametrize("steps", [1, 2, 30])
def test_simulation_equals_a_hand_loop(steps):
    rng, plant = np.random.default_rng(0), replace(BILINEAR, offset=[1, -1])
    u, w, x = rng.standard_normal((steps, 2)), rng.standard_normal((steps, 2)), [np.array([1.0, 2.0])]
    for t in range(steps):
        x.append((plant.A[0] + u[t, 0] * plant.A[1] + u[t, 1] * plant.A[2]) @ x[t] + plant.B @ u[t] + [1, -1] + w[t])
    np.testing.assert_allclose(cd.simulate(plant, steps, u, initial=x[0], noise=w).states, x)
    np.testing.assert_allclose(plant.step(np.array(x[:-1]), u) + w, x[1:])


def test_the_fit_is_algorithm_1():
    run = white_run(replace(BILINEAR, B=None), 500)
    lifted = np.array([np.kron([1, *u], x) for u, x in zip(run.inputs, run.states, strict=False)])
    result = cd.fit(run, Bilinear(input_term=False, offset=False))
    np.testing.assert_allclose(np.hstack(result.system.A), np.linalg.lstsq(lifted, run.states[1:])[0].T)
    assert not result.system.B.any()
    assert list(result.certificate.radii) == ["A0", "A1", "A2"]
    assert "u1[t]*x0[t]" in str(result)


@pytest.mark.parametrize("size", [3, 16])
def test_the_mean_square_radius_is_that_of_the_kronecker_matrix(size):
    plant, mean, cov = random_bilinear(size, 2), np.array([0.5, -1]), np.array([[2, 0.7], [0.7, 1]])
    expected = np.abs(np.linalg.eigvals(augmented(plant.A, mean, cov))).max()
    assert plant.mean_square_radius(cov, input_mean=mean) == pytest.approx(expected, rel=1e-8)
    limit = plant.largest_strength(input_mean=mean / 2)
    assert plant.mean_square_radius(limit**2, input_mean=mean / 2) == pytest.approx(1, rel=1e-7)
    assert plant.is_mean_square_stable(plant.recommended_strength() ** 2)


def test_the_largest_strength_at_its_extremes():
    assert BilinearSystem([0.6, 0.4]).largest_strength() == pytest.approx(2)
    assert BilinearSystem([1.1, 0.4]).largest_strength() == 0
    assert BilinearSystem([0.6, 0]).largest_strength() == np.inf


def test_second_moments_follow_lemma_21():
    plant = replace(random_bilinear(3, 2), noise_cov=0.09)
    matrix, moment = augmented(plant.A, np.zeros(2), 1.5 * np.eye(2)), np.eye(3).ravel()
    for _ in range(6):
        moment = matrix @ moment + 0.09 * np.eye(3).ravel()
    np.testing.assert_allclose(plant.second_moments(6, input_cov=1.5, initial_cov=1)[-1].ravel(), moment)
    with pytest.raises(cd.InputError, match="no limit"):
        plant.second_moments(input_cov=100)


def test_the_limiting_second_moment_matches_a_long_run():
    plant, rng = replace(BILINEAR, offset=[0.5, 0]), np.random.default_rng(1)
    x = cd.simulate(plant, 300_000, 0.3 + 0.7 * rng.standard_normal((300_000, 2)), rng=rng).states
    np.testing.assert_allclose(plant.second_moments(input_cov=0.49, input_mean=0.3), x.T @ x / len(x), rtol=0.03)


def test_the_linearisation_agrees_to_first_order():
    x, u = np.array([[1.0, -2]]), np.array([[0.3, 0.5]])
    near = x + 1e-4, u - 1e-4
    np.testing.assert_allclose(BILINEAR.linearised(u, x).step(*near), BILINEAR.step(*near), atol=1e-7)


def test_units_and_levels_change_neither_the_grade_nor_the_stability():
    run = white_run(BILINEAR, 2000)
    plain = cd.fit(run, Bilinear())
    for states in (run.states * [1e-8, 1e8], run.states + 1e6):
        other = cd.fit(replace(run, states=states), Bilinear())
        assert other.certificate.grade == plain.certificate.grade == "proven"
        assert other.system.mean_square_radius() == pytest.approx(plain.system.mean_square_radius(), rel=1e-5)


def test_a_constant_input_or_plain_feedback_determines_nothing():
    constant = cd.fit(cd.simulate(BILINEAR, 500, np.ones((500, 2)), rng=0), Bilinear()).certificate
    fed_back = cd.fit(cd.simulate(BILINEAR, 500, feedback=0.1 * np.eye(2), rng=0), Bilinear()).certificate
    assert constant.grade == fed_back.grade == "none"
    assert "u0[t]" in constant.reasons[0] or "u1[t]" in constant.reasons[0]


def test_the_bound_covers_a_marginally_stable_system():
    plant, ratios = replace(random_bilinear(3, 2), noise_cov=1), []
    for seed in range(40):
        inputs = plant.largest_strength() * np.random.default_rng([seed, 1]).standard_normal((1000, 2))
        result = cd.fit(cd.simulate(plant, 1000, inputs, rng=seed), Bilinear(input_term=False, offset=False))
        if result.certificate.grade == "proven":
            ratios.append(result.certificate.radius / np.linalg.norm(np.hstack(result.system.A - plant.A), 2))
    assert len(ratios) >= 36
    assert min(ratios) > 1
    assert np.median(ratios) < 6
