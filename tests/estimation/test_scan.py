"""A scan gives the runs that `read` gives, wherever the pieces are cut."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest

import certidyn as cd
from certidyn.estimation.streaming.stream import joined
from certidyn.io.logs.scan import scan

ROWS = 1500
COLUMNS = {"states": ["a", "b"], "inputs": "u"}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {name: rng.standard_normal(ROWS).round(6) for name in "abu"}
    return pd.DataFrame({"t": np.arange(ROWS) * 0.5, **columns, "m": rng.choice(["idle", "heat"], ROWS)})


@pytest.fixture
def holed(frame):
    """Holes and gaps of many lengths, some of them at the edges of pieces."""
    frame.loc[[199, 200, 401, 403, 599, 800, 1499], "a"] = np.nan
    frame.loc[900:1150, ["a", "b", "u"]] = np.nan
    return frame.drop(index=[300, 700, 701, 702, 1300])


def write(frame, path):
    if path.suffix == ".parquet":
        columns = {name: column.tolist() for name, column in frame.items()}
        pl.DataFrame(columns).fill_nan(None).write_parquet(path, row_group_size=100)
    else:
        frame.to_csv(path, index=False)
    return path


def streamed(source, chunk_rows=200, **options):
    runs = []
    for part in scan(source, chunk_rows=chunk_rows, **options).parts:
        for window in part.windows():
            runs += [joined(runs.pop(), window.runs[0]), *window.runs[1:]] if window.continues else window.runs
    return runs


def assert_as_read(source, **options):
    found, expected = streamed(source, **options), cd.read(source, **options)
    assert [len(run) for run in found] == [len(run) for run in expected]
    for run, other in zip(found, expected, strict=True):
        assert run.channels == other.channels
        assert run.start == pytest.approx(other.start, rel=1e-12)
        np.testing.assert_allclose(
            np.hstack([run.measured, run.drive]), np.hstack([other.measured, other.drive]), atol=1e-9
        )
        np.testing.assert_array_equal(run.modes, other.modes)


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"time": "t"},
        {"time": "t", "decimate": 7, "mode": "m"},
        {"decimate": 3, "dt": 0.1, "time_range": (21.05, "133")},
        {"time": "t", "time_range": (110, 700)},
        {"rows": (250, 1234), "where": "u > -2.5"},
    ],
    ids=str,
)
def test_holes_gaps_and_filters(tmp_path, holed, suffix, options):
    assert_as_read(write(holed, tmp_path / f"log{suffix}"), **COLUMNS, **options)


@pytest.mark.parametrize("options", [{}, {"time": "t"}, {"missing": -999}, {"setpoints": "t"}], ids=str)
def test_plain_parquet(tmp_path, frame, options):
    frame.loc[777, "b"], frame.loc[1111, "u"] = -999, np.inf
    assert_as_read(write(frame, tmp_path / "log.parquet"), **COLUMNS, **options)


@pytest.mark.parametrize("options", [{"dt": 0.7}, {"dt": 0.2, "decimate": 4, "mode": "m"}], ids=str)
def test_resampling_keeps_one_grid(tmp_path, holed, options):
    holed["t"] += np.random.default_rng(1).uniform(-0.2, 0.2, len(holed))
    assert_as_read(write(holed, tmp_path / "log.parquet"), **COLUMNS, time="t", resample=True, max_gap=1.2, **options)


def test_spelling_is_learnt_once(tmp_path, frame):
    frame["t"] = pd.date_range("2024-03-12 20:00", periods=ROWS, freq="min").strftime("%d.%m.%Y %H:%M")
    frame.loc[1000:, "m"] = frame["m"].str.upper()
    frame["remark"] = ['two\nlines, "quoted"' if row % 3 == 0 else "é" for row in range(ROWS)]
    text = "Test rig 4\n\n" + frame.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(text.encode("cp1252")))
    assert_as_read(tmp_path / "log.csv.gz", **COLUMNS, time="t", mode="m", encoding="cp1252")


def test_a_clock_passes_midnight(tmp_path, frame):
    frame["t"] = pd.date_range("2024-03-12 20:00", periods=ROWS, freq="10min").strftime("%H:%M:%S")
    assert_as_read(write(frame, tmp_path / "log.csv"), **COLUMNS, time="t")
    assert_as_read(tmp_path / "log.csv", **COLUMNS, time="t", time_range=("21:00", None))


def test_refusals_name_the_place_in_the_whole_file(tmp_path, frame):
    spoilt = frame.astype({"b": object})
    spoilt.loc[1234, "b"] = "oops"
    with pytest.raises(cd.InputError, match=r"log.csv, line 1236 holds 'oops' in column 'b'"):
        streamed(write(spoilt, tmp_path / "log.csv"), **COLUMNS)
    for row in (600, 650):  # on the edge of a piece, and inside one
        repeated = frame.copy()
        repeated.loc[row, "t"] -= 0.5
        assert_as_read(write(repeated, tmp_path / "log.parquet"), **COLUMNS, time="t")
        repeated.loc[row, "t"] -= 0.25
        with pytest.raises(cd.InputError, match=rf"row {row} \(counting from 0\) is out of order"):
            streamed(write(repeated, tmp_path / "log.parquet"), **COLUMNS, time="t")
    frame.loc[999, "a"] = 1e200
    with pytest.raises(cd.InputError, match="values must stay below"):
        streamed(write(frame, tmp_path / "log.parquet"), **COLUMNS)


def test_a_change_of_rate_is_refused(tmp_path, frame):
    write(frame, tmp_path / "run1.parquet")
    write(frame.assign(t=2 * frame["t"]), tmp_path / "run2.parquet")
    with pytest.raises(cd.InputError, match="share one sample time"):
        cd.fit(scan(tmp_path / "run*.parquet", chunk_rows=200, **COLUMNS, time="t"), cd.Linear())
    frame.loc[800:, "t"] = 400 + 0.6 * np.arange(700)
    with pytest.raises(cd.InputError, match="unevenly sampled"):
        streamed(write(frame, tmp_path / "log.parquet"), **COLUMNS, time="t")


def test_bad_calls(tmp_path, frame):
    path = write(frame, tmp_path / "log.csv")
    np.savez(tmp_path / "log.npz", a=np.ones(9))
    (tmp_path / "empty.csv").write_text("a,b,u\n")
    (tmp_path / "broken.parquet").write_text("a,b,u\n")
    for source, options, message in [
        (path, {"state": "a"}, "Did you mean 'states'"),
        (path, {"states": "aa"}, "Did you mean 'a'"),
        (path, {}, "Name the measured columns"),
        (frame, COLUMNS, "For a data frame, use read"),
        (tmp_path / "log.npz", COLUMNS, "loaded whole"),
        ([path, path], COLUMNS | {"join": True}, "side by side"),
        (tmp_path / "empty.csv", COLUMNS, "0 read"),
        (tmp_path / "broken.parquet", COLUMNS, "cannot be read"),
        (path, COLUMNS | {"where": "a > 99"}, "1500 read"),
    ]:
        with pytest.raises(cd.InputError, match=message):
            cd.fit(scan(source, **options))


def test_empty_rows_at_the_end_of_a_piece_keep_their_place(tmp_path, frame):
    frame.loc[300:1100, ["a", "b", "u"]] = np.nan
    assert_as_read(write(frame, tmp_path / "log.csv"), **COLUMNS, rows=(100, 1400))


def test_rows_that_are_read_in_parallel_keep_their_order(tmp_path, frame):
    path = write(frame, tmp_path / "log.parquet")
    for _ in range(10):
        np.testing.assert_array_equal(cd.read(path, states="t", mode="m")[0].states[:, 0], frame["t"])
