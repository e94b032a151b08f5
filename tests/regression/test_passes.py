"""The compiled and threaded passes over a table, against plain NumPy."""

import threading

import numpy as np
import pytest
import threadpoolctl
from support import random_plant, white_run

import certidyn as cd
from certidyn.data.arrays import column_range
from certidyn.estimation.rows import parts_of
from certidyn.regression import dense
from certidyn.regression.products import add_products
from certidyn.regression.statistics import Statistics
from certidyn.regression.threads import in_threads, shared_blas


def blas_threads():
    """Of NumPy's and SciPy's libraries. Peers that other tests load bring their own."""
    libraries = [one for one in threadpoolctl.threadpool_info() if one["user_api"] == "blas"]
    return [one["num_threads"] for one in libraries if "scipy_openblas" in one["filepath"] or len(libraries) <= 2]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [3, 9, 58, 201])
def test_products_match_numpy_in_every_block_and_span(width, dtype):
    series, cut = np.random.default_rng(width).standard_normal((width, 3000)).astype(dtype), width // 3
    blocks, edges = np.array([[0, cut, 0, cut], [cut, width, 0, cut], [cut, width, cut, width]]), [0, 5, 5, 2301, 2999]
    totals = np.ones((4, width, width))
    add_products(series, blocks, np.array(edges), totals)
    for total, part in zip(totals, np.split(series.astype(float), edges, axis=1)[1:], strict=False):
        expected = part @ part.T
        expected[:cut, cut:] = 0
        np.testing.assert_allclose(total - 1, expected, atol=3e4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("channels", [1, 3, 12])
@pytest.mark.parametrize("rows", [8, 9, 1500])
def test_rows_hold_each_channel_at_its_lag(rows, channels, order):
    rng, structure = np.random.default_rng(rows), cd.ARX(3, 4, 4)
    outputs, inputs = (np.asarray(rng.standard_normal((rows, channels)), order=order) for _ in range(2))
    layout = structure.layout(cd.Trajectory(outputs=outputs, inputs=inputs).channels)
    signals = {"constant": np.ones((rows, 1)), "measured": outputs, "input": inputs}
    expected = [
        [*(signals[term.kind][t - term.lag, term.channel] for term in layout.terms), *outputs[t]]
        for t in range(7, rows)
    ]
    np.testing.assert_array_equal(structure.rows(layout, outputs, inputs, None).table, expected)


@pytest.mark.parametrize("has_constant", [False, True])
@pytest.mark.parametrize("width", [5, 200])
def test_statistics_match_their_definitions(width, has_constant):
    table = np.random.default_rng(width).standard_normal((5000, width))
    table[:, 0], table[:, 1], table[:1700, 2] = 1, np.arange(5000), 0
    found = Statistics.of_chunks(lambda: np.split(table, [1, 1, 700]), width, has_constant)
    moves = table - np.append(0, table[0, 1:]) * has_constant
    np.testing.assert_allclose(found.root.T @ found.root, table.T @ table, rtol=1e-10, atol=1e-6)
    np.testing.assert_array_equal([found.low, found.high], [table.min(axis=0), table.max(axis=0)])
    np.testing.assert_array_equal(found.first_move, [abs(column[column != 0][0]) for column in moves.T])


@pytest.mark.parametrize(("least", "rank"), [(1e-2, 40), (1.01e-4, 40), (0.99e-4, 39), (0, 39)])
def test_the_inverse_root_keeps_exactly_the_directions_above_the_floor(least, rank):
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((40, 40)))[0]
    gram = basis * np.append(np.linspace(1, 0.01, 39), least) @ basis.T
    root = dense.range_inverse_root(gram, 1e-4)
    np.testing.assert_allclose(root.T @ gram @ root, np.eye(rank), atol=1e-9)


def test_ranges_skip_missing_values():
    signal = np.random.default_rng(0).standard_normal((9001, 3))
    signal[::7, 1], signal[-1, 0] = np.nan, 9
    np.testing.assert_array_equal(column_range(signal), [np.nanmin(signal, axis=0), np.nanmax(signal, axis=0)])


def test_a_long_fit_with_gaps_matches_lstsq_on_any_number_of_threads():
    run = white_run(random_plant(np.random.default_rng(0), 3, 1, noise_cov=1), 400_000)
    states = run.states + 50
    states[::1001] = np.nan
    runs = [cd.Trajectory(states, run.inputs)[first:last] for first, last in ((0, 150_001), (150_001, 400_001))]
    assert len(parts_of(cd.Linear().layout(run.channels), 400_000)) > 1
    found = []
    for threads in (1, 2):
        with threadpoolctl.threadpool_limits(threads):
            found.append(cd.fit(runs, cd.Linear()).certificate)
    table = np.vstack([np.hstack([one.states[:-1], one.drive[:-1], one.states[1:]]) for one in runs])
    table = table[np.isfinite(table).all(axis=1)]
    expected = np.linalg.lstsq(np.insert(table[:, :4], 0, 1, axis=1), table[:, 4:])[0].T
    np.testing.assert_allclose(found[0].estimate, expected, atol=1e-10)
    assert (found[0].radius, found[0].checks) == (found[1].radius, found[1].checks)


def test_blas_gets_its_threads_back_after_overlapping_users_and_an_error():
    in_threads(abs, [1, 2])  # loads both libraries
    with threadpoolctl.threadpool_limits(2):
        before, inside, done = blas_threads(), threading.Event(), threading.Event()

        def linger():
            with shared_blas(2):
                inside.set()
                done.wait()

        with pytest.raises(ZeroDivisionError), shared_blas(4):
            (other := threading.Thread(target=linger)).start()
            inside.wait()
            during = blas_threads()
            in_threads(lambda value: 1 / value, [1, 0])
        done.set()
        other.join()
        assert set(during) == {1}
        assert blas_threads() == before


def test_a_gap_over_the_first_part_costs_the_bound_nothing():
    run = white_run(random_plant(np.random.default_rng(0), 3, 1, noise_cov=1), 400_000)
    states = run.states.copy()
    states[:200_000] = np.nan
    gapped, cut = (cd.fit(one, cd.Linear()).certificate for one in (cd.Trajectory(states, run.inputs), run[200_000:]))
    assert gapped.radius == pytest.approx(cut.radius, rel=0.03)


@pytest.mark.parametrize(("scale", "structure"), [(1e-100, cd.Features(degree=2)), (1e100, cd.Bilinear())])
def test_products_whose_squares_leave_floating_point_are_refused(scale, structure):
    run = cd.Trajectory(*scale * np.random.default_rng(0).standard_normal((2, 300)))
    with pytest.raises(cd.InputError, match="Rescale the channels"):
        cd.fit(run, structure)
