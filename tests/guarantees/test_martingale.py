"""The ingredients of the proof, each tested where it is nearly tight, so that a bound slightly too small fails."""

import numpy as np
import pytest
from scipy.special import hyp1f1
from scipy.stats import chi2

from certidyn.guarantees.noise import smallest_eigenvalue_floor, square_sum_floors
from certidyn.guarantees.proofs import priors
from certidyn.guarantees.proofs.martingale import threshold
from certidyn.guarantees.proofs.proven import martingale_event


@pytest.mark.parametrize("targets", [1, 2, 7, 60])
@pytest.mark.parametrize("log_det", [0.0, 5.0, 200.0])
def test_the_threshold_solves_kummers_equation_from_above(targets, log_det):
    excess = np.log(hyp1f1(0.5, targets / 2, threshold(log_det, targets, 0.05) / 2)) - log_det / 2 - np.log(20)
    assert -1e-9 <= excess < 1e-3


def test_the_threshold_is_finite_for_wide_problems():
    assert 2000 < threshold(2000, 1000, 1e-9) < 20_000


@pytest.mark.parametrize(("targets", "least"), [(1, 0.15), (2, 0.1), (4, 0.05)])
def test_the_martingale_crosses_nearly_as_often_as_allowed_and_no_more(targets, least):
    """Ville's inequality is an equality for a continuous path, so finely stepped paths must come close to delta."""
    rng, delta = np.random.default_rng(0), 0.2
    information = np.geomspace(1e-2, 1e9, 1500)
    steps = np.sqrt(np.diff(information, prepend=0))
    scores = np.square(np.cumsum(rng.standard_normal((3000, targets, 1500)) * steps, axis=2)).sum(axis=1)
    reach = [martingale_event(np.array([[v**-0.5]]), np.eye(1), targets, delta).right.item() for v in information]
    crossed = (np.sqrt(scores) / information > np.abs(reach)).any(axis=1).mean()
    assert least < crossed <= delta


def test_the_matrix_martingale_holds_under_an_input_that_chases_its_noise():
    rng, delta, paths = np.random.default_rng(1), 0.3, 1500
    gram, score = np.tile(np.eye(2), (paths, 1, 1)), np.zeros((paths, 2, 2))
    grid = np.linspace(0, 40, 200)
    betas, crossed = [threshold(value, 2, delta) for value in grid], np.zeros(paths, bool)
    for t in range(300):
        regressor = 0.1 * 1.03**t * np.sign(score[:, 0] + 1e-9) * rng.uniform(0, 1, (paths, 2))
        gram += regressor[:, :, None] * regressor[:, None]
        score += rng.standard_normal((paths, 2, 1)) * regressor[:, None]
        statistic = np.linalg.eigvalsh(score @ np.linalg.solve(gram, score.swapaxes(1, 2)))[:, -1]
        crossed |= statistic > np.interp(np.linalg.slogdet(gram)[1], grid, betas)
    assert 0.08 < crossed.mean() <= delta


def test_the_grid_weights_sum_to_one():
    assert 0.999 < np.exp(priors._log_weight(np.arange(-5000, 5001)[:, None])).sum() <= 1


@pytest.mark.parametrize(("count", "size"), [(12, 3), (60, 2), (100, 8)])
def test_the_wishart_floor_is_valid_and_close(count, size):
    draws = np.random.default_rng(0).standard_normal((8000, count, size))
    smallest = np.linalg.eigvalsh(draws.swapaxes(1, 2) @ draws)[:, 0]
    assert 0.75 < smallest_eigenvalue_floor(count, size, 0.05) / np.quantile(smallest, 0.05) <= 1


def test_the_wishart_floor_is_exact_for_one_channel_and_finite_for_many():
    assert smallest_eigenvalue_floor(50, 1, 0.01) == pytest.approx(chi2.ppf(0.01, 50))
    assert 0.8e5 < smallest_eigenvalue_floor(100_000, 900, 0.01) < 1e5


def test_the_noise_floor_for_a_random_count_holds_at_all_counts():
    sums = np.cumsum(np.random.default_rng(0).standard_normal((1000, 2000)) ** 2, axis=1)
    fixed, uniform = (
        (sums < [square_sum_floors(count, 1, 0.1, fixed_count=flag)[0] for count in range(1, 2001)]).any(axis=1).mean()
        for flag in (True, False)
    )
    assert uniform <= 0.1 < fixed
