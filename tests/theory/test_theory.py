import numpy as np
import pytest

import certidyn as cd
from certidyn import theory

A = np.array([[0.8, 0.5], [0, 0.3]])


def slow_sum(A, steps):
    powers = [np.linalg.matrix_power(A, k) for k in range(steps)]
    return sum((sum(P @ P.T for P in powers[:s]) for s in range(1, steps)), np.zeros(A.shape))


@pytest.mark.parametrize("steps", [0, 1, 2, 7, 24])
def test_gramian_sums_match_the_double_sum(steps):
    np.testing.assert_allclose(theory.gramian_sum(A, steps), slow_sum(A, steps))
    for pole in (0, 0.5, -1, 1, 1 + 1e-9, 1.2):
        assert theory.scalar_gramian_sum(pole, steps) == pytest.approx(
            slow_sum(np.array([[pole]]), steps).item(), rel=1e-10, abs=1e-12
        )


def test_the_lower_bound_is_the_first_time_that_the_information_suffices():
    for as_printed, level in [(True, np.log(1 / 0.12)), (False, 0.9 * np.log(19))]:
        steps = theory.lower_bound(A, 0.2, as_printed=as_printed)
        assert np.linalg.eigvalsh(slow_sum(A, steps - 1))[0] < level / 0.08 <= np.linalg.eigvalsh(slow_sum(A, steps))[0]
    assert theory.stopping_lower_bound(A, 0.05) < theory.lower_bound(A, 0.05, as_printed=True)


def test_the_confusing_model_is_the_hardest_to_tell_apart():
    change, information = theory.confusing_model(A, 0.1, 30) - A, slow_sum(A, 30)
    assert np.linalg.norm(change, 2) == pytest.approx(0.2)
    others = np.random.default_rng(0).standard_normal((500, 2, 2))
    others *= 0.2 / np.linalg.norm(others, 2, axis=(1, 2))[:, None, None]
    assert (
        np.trace(change @ information @ change.T)
        <= np.trace(others @ information @ others.swapaxes(1, 2), axis1=1, axis2=2).min()
    )


def test_an_input_lowers_the_controlled_bound():
    idle, driven = (theory.controlled_lower_bound(0.5, 1, np.full(2000, level), 0.05) for level in (0, 3))
    assert idle == pytest.approx(np.log(1 / 0.12) / 0.01 * 0.75, abs=3)
    assert driven < idle / 10
    assert theory.controlled_lower_bound(0.5, 1, np.zeros(20), 0.05) == np.inf


@pytest.mark.parametrize("steps", [5, 300])
def test_the_toeplitz_norm_matches_the_matrix_and_is_below_j(steps):
    matrix = sum(np.kron(np.eye(steps, k=-k), np.linalg.matrix_power(A, k)) for k in range(min(steps, 120)))
    assert theory.toeplitz_norm(A, steps) == pytest.approx(np.linalg.norm(matrix, 2), rel=1e-4)
    assert theory.toeplitz_norm(A, steps) <= theory.power_norm_sum(A)
    assert theory.power_norm_sum(0.99) == pytest.approx(100)


def test_the_perturbation_bound_holds_where_it_applies():
    change = 0.004 * np.ones((2, 2))
    actual = cd.LinearSystem(A + change, noise_cov=1).gramian(50) - cd.LinearSystem(A, noise_cov=1).gramian(50)
    assert np.linalg.norm(actual, 2) <= theory.gramian_perturbation_bound(A, change)
    with pytest.raises(cd.InputError, match="at most"):
        theory.gramian_perturbation_bound(A, np.eye(2))


def test_rates_take_their_closed_forms_for_a_memoryless_system():
    zero, level = np.zeros((3, 3)), (3 + np.log(20)) / 0.01
    for rate in (theory.dimension_lower_rate, theory.scalar_lower_rate, theory.least_squares_rate):
        assert rate(zero, 0.1) == pytest.approx(level, abs=2)
    assert theory.stopping_rate(zero, 0.1) == pytest.approx((3 * np.log(300) + np.log(20)) / 0.01, abs=2)
    assert theory.marginal_rate(np.eye(3), 0.1) == pytest.approx((3 * np.log(30) + np.log(20)) / 0.01)
    assert theory.spectrum_concentration_rate(zero, 10_000, 0.1) == pytest.approx((90, 110, 2 * np.exp(-97)))
