import numpy as np
import pytest
import scipy.linalg

import certidyn as cd
from certidyn.regression.least_squares import solve_free
from certidyn.regression.statistics import Statistics


@pytest.mark.parametrize("condition", [1e1, 1e3, 3e3, 1e4, 1e5, 1e7])
def test_coefficients_match_qr_however_ill_conditioned(condition):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.standard_normal((6, 6)))[0]
    inputs = rng.standard_normal((20_000, 6)) * np.geomspace(1, 1 / condition, 6) @ basis
    outputs = inputs @ rng.standard_normal((6, 2)) + rng.standard_normal((20_000, 2)) / condition
    q, r = scipy.linalg.qr(inputs, mode="economic")
    reference = scipy.linalg.solve_triangular(r, q.T @ outputs).T
    run = cd.Trajectory(outputs=np.vstack([np.zeros(2), outputs]), inputs=inputs)
    estimate = cd.fit(run, cd.ARX(0, 1, 1, offset=False)).certificate.estimate
    assert np.linalg.norm(estimate - reference) < 1e-7 * np.linalg.norm(reference)


@pytest.mark.parametrize("seed", range(8))
def test_any_chunking_gives_the_same_statistics(seed):
    rng = np.random.default_rng(seed)
    table = np.column_stack([np.ones(300), np.arange(300) > 170, 1e6 + rng.standard_normal((300, 3))])
    cuts = [0, *np.sort(rng.integers(0, 300, 12)), 300]
    pieces = Statistics.of_chunks(lambda: np.split(table, cuts), 5, True)
    whole = Statistics.of(table, True)
    for name in ("count", "low", "high", "origin", "first_move"):
        np.testing.assert_array_equal(getattr(pieces, name), getattr(whole, name))
    centred = table[:, 1:] - table[:, 1:].mean(axis=0)
    slopes = np.linalg.lstsq(centred[:, :3], centred[:, 3])[0]
    np.testing.assert_allclose(solve_free(pieces, 4).coefficients[0, 1:], slopes, atol=1e-8)


def test_known_entries_match_a_fit_of_each_row():
    rng = np.random.default_rng(1)
    states, inputs = rng.standard_normal((200, 2)), rng.standard_normal((200, 1))
    system = cd.fit(cd.Trajectory(states, inputs), cd.Linear(A=[[np.nan, 0.3], [np.nan, np.nan]], B=[np.nan, 2])).system
    x, u, y, one = states[:-1], inputs[:-1, 0], states[1:], np.ones(199)
    first = np.linalg.lstsq(np.column_stack([x[:, 0], u, one]), y[:, 0] - 0.3 * x[:, 1])[0]
    second = np.linalg.lstsq(np.column_stack([x, one]), y[:, 1] - 2 * u)[0]
    np.testing.assert_allclose(system.A, [[first[0], 0.3], second[:2]])
    np.testing.assert_allclose(system.B[:, 0], [first[1], 2])
    np.testing.assert_allclose(system.offset, [first[2], second[2]])
