"""A streamed fit is the in-memory fit."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support import SECOND_ORDER, error, white_run

import certidyn as cd
from certidyn import NARX, StateSpace
from certidyn.estimation.streaming.stream import Window, bridged
from certidyn.families.features.structure import Features
from certidyn.io.logs.scan import scan
from certidyn.regression.constraints import Sparse

STATES = {"states": ["x0", "x1"], "inputs": "u"}
OUTPUT = {"outputs": "x0", "inputs": "u"}


@pytest.fixture(scope="module")
def logs(tmp_path_factory, save_run):
    """Four files of both kinds and of unequal length. The last has missing values and a mode of its own."""
    folder = tmp_path_factory.mktemp("logs")
    for number, (rows, suffix) in enumerate([(9000, "parquet"), (40, "csv"), (7000, "csv"), (6000, "parquet")]):
        run = white_run(SECOND_ORDER, rows, number)
        states, modes = run.states.copy(), np.random.default_rng(number).integers(2 + (number == 3), size=rows)
        if number == 3:
            states[[999, 1002, 2000, 4321], 0] = np.nan
        save_run(folder / f"run{number}.{suffix}", replace(run, states=states, modes=modes))
    return folder / "run*"


def both(source, structure, columns, **options):
    streamed = cd.fit(scan(source, chunk_rows=1000, **columns), structure, **options)
    return streamed, cd.fit(cd.read(source, **columns), structure, **options)


@pytest.mark.parametrize(
    ("structure", "columns"),
    [
        (cd.Linear(), STATES),
        (cd.Linear(B=[[0], [np.nan]], offset=False), STATES),
        (cd.ARX(3, 2, 7), OUTPUT),
        (cd.ARX(2, 2, 1), OUTPUT | {"decimate": 3}),
        (cd.Bilinear(), STATES),
        (cd.Jump(), STATES | {"mode": "mode"}),
        (Features(degree=2, delays=1), STATES),
        (NARX(2, 2, 1, degree=2), OUTPUT),
    ],
    ids=lambda value: value.describe() if hasattr(value, "describe") else "",
)
def test_every_regression_equals_the_fit_in_memory(logs, structure, columns):
    streamed, loaded = both(logs, structure, columns)
    assert streamed.rows == loaded.rows
    assert type(streamed) is type(loaded)
    np.testing.assert_allclose(streamed.certificate.estimate, loaded.certificate.estimate, atol=1e-9)
    np.testing.assert_allclose(streamed.system.noise_cov, loaded.system.noise_cov, atol=1e-10)
    assert streamed.certificate.grade == loaded.certificate.grade
    # The check of gaps sees only a stream's first rows, and these gaps come later.
    names = [check.name for check in loaded.certificate.checks if check.name != "dropped extremes"]
    assert [check.name for check in streamed.certificate.checks] == names
    is_proven = loaded.certificate.grade == "proven"
    assert streamed.certificate.radius == pytest.approx(loaded.certificate.radius, rel=0.01 if is_proven else 0.35)
    if "mode" in columns:
        assert streamed.system.modes == (0, 1, 2)
        np.testing.assert_allclose(streamed.system.transition, loaded.system.transition)


def test_the_result_is_whole(logs, tmp_path):
    streamed, loaded = both(logs, cd.Linear(), STATES)
    assert streamed.certificate.grade == "proven"
    assert error(streamed.system, SECOND_ORDER) < streamed.certificate.radius
    assert streamed.operating_range == loaded.operating_range
    assert "run3.parquet: values are missing (4 in 'x0')." in streamed.notes
    assert "the scores use the first" in " ".join(streamed.notes)
    cd.save(streamed, tmp_path / "model.json")
    assert str(cd.load(tmp_path / "model.json")) == str(streamed)


def test_lags_longer_than_a_window():
    run = cd.Trajectory(np.arange(40.0))
    windows = [Window([run[first : first + 3]], first > 0) for first in range(0, 38, 2)]
    targets = [part.states[7:, 0] for window in bridged(windows, 7) for part in window.runs]
    np.testing.assert_array_equal(np.concatenate(targets), np.arange(7, 39))


@pytest.mark.parametrize("fault", ["drift", "heavy tails", "sensor noise", "saturation"])
def test_checks_see_faults_beyond_the_sample(tmp_path, save_run, fault):
    save_run(tmp_path / "run0.parquet", white_run(SECOND_ORDER, 4000))
    run = white_run(replace(SECOND_ORDER, B=1.1 * SECOND_ORDER.B) if fault == "drift" else SECOND_ORDER, 20_000, 1)
    states = run.states.copy()
    if fault == "heavy tails":
        states[5000::1000] += 1
    elif fault == "sensor noise":
        states += 0.05 * np.random.default_rng(2).standard_normal(states.shape)
    elif fault == "saturation":
        run = cd.simulate(SECOND_ORDER, 20_000, np.full(20_000, 3.0), rng=1)
        states = np.minimum(run.states, [99, 7.93])
    save_run(tmp_path / "run1.parquet", replace(run, states=states))
    result = cd.fit(scan(tmp_path / "run*", chunk_rows=1000, **STATES), cd.Linear())
    assert fault in result.certificate.failed
    assert result.certificate.grade == "approximate"


def test_a_channel_that_moves_only_late_is_determined(tmp_path, save_run):
    inputs = np.random.default_rng(0).standard_normal(20_000) * (np.arange(20_000) > 12_000)
    path = save_run(tmp_path / "log.parquet", cd.simulate(SECOND_ORDER, 20_000, inputs, rng=0))
    streamed, loaded = both(path, cd.Linear(), STATES)
    assert streamed.certificate.grade == "proven"
    assert streamed.certificate.radius == pytest.approx(loaded.certificate.radius)


def test_files_without_noise(tmp_path, save_run):
    for number, noise in enumerate([0.0, 0.0, 0.01]):
        save_run(tmp_path / f"run{number}.parquet", white_run(replace(SECOND_ORDER, noise_cov=noise), 3000, number))
    exact = cd.fit(scan(tmp_path / "run[01]*", chunk_rows=1000, **STATES), cd.Linear())
    assert error(exact.system, SECOND_ORDER) <= exact.certificate.radius < 1e-9
    for order in ([0, 1, 2], [0, 2, 1]):
        streamed, loaded = both([tmp_path / f"run{number}.parquet" for number in order], cd.Linear(), STATES)
        assert "changing variance" in streamed.certificate.failed
        assert streamed.certificate.grade == loaded.certificate.grade == "approximate"


def test_choices_are_made_on_the_first_rows(logs):
    chosen = cd.fit(scan(logs, chunk_rows=1000, **OUTPUT), cd.ARX())
    assert chosen.rows > 21_000
    assert chosen.certificate.grade == "approximate"
    assert "A proof needs a stated form" in " ".join(chosen.certificate.reasons)
    assert chosen.gain.value[0, 0] == pytest.approx(2.5, rel=0.1)
    default, loaded = both(logs, None, STATES)
    assert isinstance(default.structure, cd.Linear)
    assert default.certificate.radius == pytest.approx(loaded.certificate.radius, rel=0.01)
    sampled = cd.fit(scan(logs, chunk_rows=1000, **OUTPUT))
    assert sampled.rows < 3000
    assert "Only the first" in sampled.notes[0]


def test_a_small_log_is_fitted_in_memory(logs):
    streamed = cd.fit(scan(logs, **OUTPUT, rows=(0, 500)), cd.ARX(), validation=scan(logs, **OUTPUT, rows=(500, 900)))
    loaded = cd.fit(cd.read(logs, **OUTPUT, rows=(0, 500)), cd.ARX())
    assert streamed.certificate.radius == loaded.certificate.radius
    assert "validation" in {score.data for score in streamed.scores}


@pytest.mark.parametrize("structure", [StateSpace(), cd.Jump(hidden=2), cd.Linear(constraint=Sparse(2))])
def test_iterative_fits_are_refused(logs, structure):
    with pytest.raises(cd.InputError, match="cannot be streamed"):
        cd.fit(scan(logs, **STATES), structure)


def test_memory_does_not_grow_with_the_rows(tmp_path, save_run):
    peaks = []
    for rows in (30_000, 30_000, 300_000):
        path = save_run(tmp_path / f"{rows}.parquet", white_run(SECOND_ORDER, rows))
        tracemalloc.start()
        cd.fit(scan(path, chunk_rows=5000, **STATES), cd.Linear())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_the_progress_bar_goes_to_standard_error(logs, capsys):
    cd.fit(scan(logs, chunk_rows=1000, **STATES), cd.Linear())
    assert capsys.readouterr() == ("", "")
    cd.fit(scan(logs, chunk_rows=1000, progress=True, **STATES), cd.Linear())
    out, err = capsys.readouterr()
    assert not out and "22,040 rows" in err and "100%" in err


def test_a_wide_slow_model_raises_no_false_alarm(tmp_path, save_run):
    """Checked piece by piece, its residuals would seem to alternate."""
    plant = cd.LinearSystem(0.97 * np.eye(20), np.ones(20), noise_cov=1.0)
    for number in range(2):
        save_run(tmp_path / f"run{number}.parquet", white_run(plant, 30_000, number))
    streamed, loaded = both(tmp_path / "run*", cd.Linear(), {"states": range(20), "inputs": "u"})
    assert streamed.certificate.grade == "proven"
    for own, other in zip(streamed.certificate.checks, loaded.certificate.checks, strict=True):
        if own.name == "slow inputs":  # its filters start afresh in each stretch, and the two fits cut differently
            assert (own.passed, other.passed) == (True, True)
        else:
            assert own.p_value == pytest.approx(other.p_value, abs=0.05), own.name
