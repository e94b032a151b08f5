import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from support import SECOND_ORDER, white_run
from switching_plants import JUMP

import certidyn as cd
from certidyn.families.jump.hidden_system import HiddenJumpSystem
from certidyn.families.jump.structure import Jump
from certidyn.families.jump.system import JumpSystem

NOISY = HiddenJumpSystem(
    JUMP.A, JUMP.B, [[0.7, 0.3], [0.4, 0.6]], offset=[[0, 0.5], [0.3, 0]], noise_cov=[np.eye(2), [[2, 1], [1, 1]]]
)
OVERLAPPING = JumpSystem([0.8, 0.2], [1, 0.6], [[0.95, 0.05], [0.1, 0.9]], noise_cov=0.5)


def paths_and_priors(system, steps):
    paths = np.array(list(itertools.product(range(2), repeat=steps)))
    return paths, system.stationary_distribution[paths[:, 0]] * system.transition[paths[:, :-1], paths[:, 1:]].prod(1)


def test_inference_equals_a_sum_over_every_path():
    run, (paths, weights) = white_run(NOISY, 7), paths_and_priors(NOISY, 7)
    misses = [run.states[1:] - NOISY.in_mode(mode).step(run.states[:-1], run.inputs) for mode in range(2)]
    densities = np.array([multivariate_normal(cov=NOISY.noise_cov[mode]).pdf(misses[mode]) for mode in range(2)])
    weights = weights * densities[paths, np.arange(7)].prod(axis=1)
    assert NOISY.log_likelihood(run) == pytest.approx(np.log(weights.sum()))
    np.testing.assert_allclose(NOISY.mode_probabilities(run)[:, 1], weights @ paths / weights.sum())
    np.testing.assert_array_equal(NOISY.most_likely_modes(run), paths[np.argmax(weights)])


def test_a_free_run_is_the_mean_over_every_path():
    run, (paths, priors) = white_run(NOISY, 6, initial=[1, 2]), paths_and_priors(NOISY, 6)
    runs = [NOISY.rollout(run.states[0], run.inputs, modes=path) for path in paths]
    np.testing.assert_allclose(NOISY.free_run(run), np.tensordot(priors, runs, 1))


def test_the_federal_funds_rate_gives_the_published_fit(shared_data):
    result = cd.fit(cd.read(shared_data / "fedfunds" / "fedfunds.csv", states=["fedfunds"]), Jump(hidden=2))
    assert result.log_likelihood == pytest.approx(-264.71069, abs=1e-4)
    np.testing.assert_allclose(result.system.A.ravel(), [1.06117, 0.76314], atol=1e-4)
    np.testing.assert_allclose(result.system.offset.ravel(), [-0.09888, 0.72446], atol=1e-3)


def test_the_peak_and_its_curvature_agree_with_statsmodels():
    api, run = pytest.importorskip("statsmodels.api"), white_run(OVERLAPPING, 600)
    result = cd.fit(run, Jump(hidden=2))
    model = api.tsa.MarkovRegression(run.states[1:, 0], 2, exog=np.hstack([run.states[:-1], run.inputs]))
    found = [
        *result.system.transition[:, 0],
        *result.certificate.estimate[:, 0].T.ravel(),
        result.system.noise_cov.item(),
    ]
    peer = model.fit(found, em_iter=0)
    assert result.log_likelihood == pytest.approx(peer.llf, abs=1e-4)
    ratios = result.certificate.standard_errors[:, 0] / peer.bse[2:-1].reshape(3, 2).T
    np.testing.assert_allclose(ratios.min(axis=1), 1, atol=0.03)
    assert ratios.max() < 1.6


def test_bic_finds_the_modes_and_the_path():
    run = white_run(JUMP, 1500)
    result = cd.fit(run, Jump(hidden="auto", restarts=4))
    assert (result.structure.hidden, result.certificate.grade) == (2, "approximate")
    assert result.bic == min(value for _, value in result.criteria)
    assert np.mean(result.most_likely_modes() == (run.modes == "load")) > 0.97
    assert cd.fit(white_run(SECOND_ORDER, 500), Jump(hidden=[1, 2])).structure.hidden == 1


def test_modes_that_do_not_exist_get_no_bound():
    assert cd.fit(white_run(SECOND_ORDER, 500), Jump(hidden=2)).certificate.grade == "none"


def test_modes_that_differ_only_in_their_noise_are_found():
    plant = JumpSystem([0.5, 0.5], transition=[[0.98, 0.02], [0.05, 0.95]], noise_cov=[[[0.1]], [[4]]])
    system = cd.fit(cd.simulate(plant, 3000, rng=0), Jump(hidden=2, noise="per mode")).system
    np.testing.assert_allclose(system.noise_cov, plant.noise_cov, rtol=0.15)


def test_the_approximate_bound_covers():
    covered = []
    for seed in range(20):
        result = cd.fit(white_run(OVERLAPPING, 1500, seed), Jump(hidden=2, restarts=2, offset=False))
        order = np.argsort(-result.system.A.ravel())
        errors = np.hstack(
            [(result.system.A[order] - OVERLAPPING.A)[:, 0], (result.system.B[order] - OVERLAPPING.B)[:, 0]]
        )
        covered.append(np.linalg.norm(errors, axis=1).max() < result.certificate.radius < 0.35)
    assert sum(covered) >= 18


@pytest.mark.parametrize("noise", ["shared", "per mode"])
@pytest.mark.parametrize("fault", ["spike", "stuck", "constant"])
def test_faults_leave_the_likelihood_finite(noise, fault):
    states = cd.simulate(replace(OVERLAPPING, B=None), 500, rng=0).states.copy()
    states[{"spike": slice(200, 201), "stuck": slice(200, 300), "constant": slice(None)}[fault]] = 50
    result = cd.fit(cd.Trajectory(states), Jump(hidden=3, noise=noise))
    assert np.isfinite(result.log_likelihood)
    np.testing.assert_allclose(result.system.transition.sum(axis=1), 1)
    assert result.certificate.undetermined
    assert "undetermined" in str(result)


def test_units_and_levels_do_not_move_the_peak():
    run = white_run(JUMP, 800)
    plain = cd.fit(run, Jump(hidden=2))
    for states in (run.states * [1e-8, 1e8], run.states + 1e6):
        other = cd.fit(replace(run, states=states), Jump(hidden=2))
        assert other.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-3)
        assert other.certificate.grade == "approximate"


def test_many_short_runs_each_start_the_chain_anew():
    runs = [white_run(JUMP, 8, seed, initial=1) for seed in range(150)]
    result = cd.fit(runs, Jump(hidden=2))
    assert result.log_likelihood == pytest.approx(sum(map(result.system.log_likelihood, runs)))
    for change in (0.003, -0.003):
        nearby = replace(result.system, transition=result.system.transition + change * np.array([[1, -1], [-1, 1]]))
        assert sum(map(nearby.log_likelihood, runs)) < result.log_likelihood
