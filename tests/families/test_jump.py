from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom
from support import white_run
from switching_plants import JUMP

import certidyn as cd
from certidyn.families.jump.structure import Jump
from certidyn.families.jump.system import JumpSystem
from certidyn.guarantees.proofs.transitions import transition_bounds

FIGURE_4_1 = JumpSystem([1.2, 0.7], transition=[[0.6, 0.4], [0.3, 0.7]], noise_cov=1)


def test_figure_4_1_is_mean_square_stable_with_an_unstable_mode():
    assert FIGURE_4_1.mean_square_radius() == pytest.approx(0.99405, abs=5e-6)
    assert FIGURE_4_1.is_mean_square_stable()
    assert not FIGURE_4_1.in_mode(0).is_stable
    np.testing.assert_allclose(FIGURE_4_1.stationary_distribution, [3 / 7, 4 / 7])


@pytest.mark.parametrize("size", [2, 12])
@pytest.mark.parametrize("periodic", [False, True])
def test_the_mean_square_radius_is_that_of_the_kronecker_matrix(size, periodic):
    rng = np.random.default_rng(size)
    A = rng.standard_normal((3, size, size)) / size**0.5
    P = np.roll(np.eye(3), 1, axis=1) if periodic else rng.dirichlet(np.ones(3), 3)
    augmented = np.block([[P[j, i] * np.kron(A[j], A[j]) for j in range(3)] for i in range(3)])
    expected = np.abs(np.linalg.eigvals(augmented)).max()
    assert JumpSystem(A, transition=P).mean_square_radius() == pytest.approx(expected, rel=1e-8)


def test_the_mixing_time_follows_its_definition():
    for distance in (0.25, 0.01):
        powers = (np.linalg.matrix_power(JUMP.transition, steps) for steps in range(100))
        gaps = np.array([np.abs(power - [2 / 3, 1 / 3]).sum(axis=1).max() / 2 for power in powers])
        assert JUMP.mixing_time(distance) == np.argmax(gaps <= distance)
    assert replace(JUMP, transition=[[0, 1], [1, 0]]).mixing_time() == np.inf


def test_second_moments_match_a_long_run_and_a_hand_recursion():
    plant = replace(JUMP, offset=[[1, 0], [0, -1]], noise_cov=[0.1 * np.eye(2), [[2, 1], [1, 2]]])
    x = white_run(plant, 400_000).states
    np.testing.assert_allclose(plant.second_moments(input_cov=1), x.T @ x / len(x), rtol=0.03, atol=0.03)
    moments = FIGURE_4_1.second_moments(2, initial=1, initial_mode=0)[:, 0, 0]
    np.testing.assert_allclose(moments, [1, 2.44, 2.44 * (0.6 * 1.44 + 0.4 * 0.49) + 1])


def test_mode_dependent_feedback_equals_a_hand_loop():
    K, modes = np.array([[[0.3, 0.1]], [[-0.2, 0.4]]]), ["idle", "load", "load", "idle"]
    z, x = np.arange(4.0)[:, None], [np.ones(2)]
    for t, index in enumerate([0, 1, 1, 0]):
        x.append(JUMP.A[index] @ x[t] + JUMP.B[index] @ (z[t] - K[index] @ x[t]))
    quiet, options = replace(JUMP, noise_cov=0), {"modes": modes, "initial": 1}
    np.testing.assert_allclose(cd.simulate(quiet, 4, z, feedback=K, **options).states, x)
    by_gain = cd.simulate(quiet, 4, feedback=K, **options)
    by_policy = cd.simulate(quiet, 4, lambda x, mode: -K[JUMP.modes.index(mode)] @ x, **options)
    np.testing.assert_allclose(by_policy.inputs, by_gain.inputs)


def test_the_fit_is_algorithm_2_across_chunks():
    run = white_run(JUMP, 20_000, feedback=[[[0.3, 0.1]], [[-0.2, 0.4]]])
    result, table = cd.fit(run, Jump(offset=False)), np.hstack([run.states[:-1], run.inputs])
    for index, label in enumerate(JUMP.modes):
        rows = run.modes == label
        expected = np.linalg.lstsq(table[rows], run.states[1:][rows])[0].T
        np.testing.assert_allclose(np.hstack([result.system.A[index], result.system.B[index]]), expected)
        assert result.system.transition[index, 0] == pytest.approx(np.mean(run.modes[1:][rows[:-1]] == "idle"))
    assert result.certificate.confidence == 0.95


def test_known_b_needs_no_excitation():
    run = cd.simulate(JUMP, 3000, feedback=[[[0.3, 0.1]], [[-0.2, 0.4]]], rng=0)
    assert cd.fit(run, Jump()).certificate.grade == "none"
    result = cd.fit(run, Jump(B=JUMP.B))
    assert result.certificate.grade == "proven"
    assert np.linalg.norm(result.system.A - JUMP.A, 2, axis=(1, 2)).max() < result.certificate.radius < 0.4


@pytest.mark.parametrize("visits", [0, 1])
def test_a_rare_or_unseen_mode_is_reported_and_spoils_nothing(visits):
    modes = np.array(white_run(JUMP, 2000).modes, dtype=object)
    modes[100 : 100 + visits] = "fault"
    result = cd.fit(replace(white_run(JUMP, 2000), modes=modes), Jump(modes=["idle", "fault", "load"]))
    assert [block.grade for block in result.modes.values()] == ["proven", "none", "proven"]
    assert result.certificate.undetermined == ("fault",)
    assert max(result.certificate.radii.values()) <= result.certificate.radius < 0.2
    assert "Mode fault is undetermined" in result.verdict.findings[0]
    np.testing.assert_allclose(result.system.transition.sum(axis=1), 1)
    assert (result.transition.low[1], result.transition.high[1]) == (
        pytest.approx(0, abs=1e-3),
        pytest.approx(1, abs=1e-3),
    )


def test_labels_of_any_type_give_one_model_and_missing_ones_are_dropped(tmp_path):
    run = white_run(JUMP, 1000)
    loaded, expected = run.modes == "load", cd.fit(run, Jump()).system.A
    for modes, labels in ((loaded, (0, 1)), (loaded * 2.5 + 1, (1, 3.5)), (run.modes.astype(object), JUMP.modes)):
        cd.save(cd.fit(replace(run, modes=modes), Jump()), tmp_path / "model.json")
        system = cd.load(tmp_path / "model.json").system
        assert system.modes == labels
        np.testing.assert_allclose(system.A, expected)
    holed = replace(run, modes=np.where(np.arange(1000) == 500, np.nan, loaded))
    result = cd.fit(holed, Jump())
    assert result.rows == 999
    assert np.isfinite(result.simulate(holed)).all()


def test_bad_input_is_refused_with_the_cure():
    run = white_run(JUMP, 1000)
    for call, message in [
        (lambda: cd.fit(replace(run, modes=None), Jump()), "hidden=2"),
        (lambda: cd.fit(run, Jump(modes=["idle", "laod"])), "Did you mean 'laod'"),
        (lambda: cd.fit(replace(run, modes=np.arange(1000)), Jump()), "limit is 200"),
        (lambda: cd.fit(run, Jump()).simulate(replace(run, modes=None)), "needs the mode"),
        (lambda: JumpSystem([1, 2], transition=[[0.6, 0.3], [0.4, 0.7]]), "summing to 1"),
        (lambda: JumpSystem(np.eye(2), transition=1), "stack of shape"),
    ]:
        with pytest.raises(cd.InputError, match=message):
            call()


@pytest.mark.parametrize("visits", [5, 100, 3000])
def test_transition_bounds_cover_exactly_and_are_not_wide(visits):
    ends = [transition_bounds(np.array([[k, visits - k], [0, 0]]), 0.05) for k in range(visits + 1)]
    low, high = (np.array([getattr(end, name)[0, 0] for end in ends]) for name in ("low", "high"))
    for p in (0.001, 0.05, 0.3, 0.5, 0.99):
        assert binom.pmf(np.arange(visits + 1), visits, p)[(low > p) | (high < p)].sum() < 0.025
    assert (high - low).max() < 4.2 / visits**0.5


def test_one_confidence_level_covers_all_modes_and_transitions():
    ratios = []
    for seed in range(40):
        result = cd.fit(cd.simulate(FIGURE_4_1, 1500, rng=seed), Jump(offset=False))
        assert (result.transition.low <= FIGURE_4_1.transition).all()
        assert (FIGURE_4_1.transition <= result.transition.high).all()
        if result.certificate.grade == "proven":
            ratios.append(result.certificate.radius / np.abs(result.system.A - FIGURE_4_1.A).max())
    assert len(ratios) >= 36
    assert min(ratios) > 1
    assert np.median(ratios) < 8


def test_a_large_finely_sampled_system_gets_five_digits():
    A = 0.99 * np.eye(60) + 0.005 * np.random.default_rng(0).standard_normal((60, 60)) / 60**0.5
    system = JumpSystem([A, A], transition=JUMP.transition)
    assert system.mean_square_radius() == pytest.approx(np.abs(np.linalg.eigvals(A)).max() ** 2, abs=2e-5)
