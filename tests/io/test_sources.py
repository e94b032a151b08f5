"""Formats other than text, and several sources at once."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from scipy.io import savemat

from certidyn.data.errors import InputError
from certidyn.io.read import read

Y = [1 / 3, 1.25e-12, 300.0]
START = datetime.datetime(2024, 1, 1)
DATA = {
    "t": [START + datetime.timedelta(seconds=k / 4) for k in range(3)],
    "y": Y,
    "u": [True, False, True],
    "m": ["a", "b", "a"],
}


def parquet(folder):
    pl.DataFrame(DATA).write_parquet(folder / "a.parquet")
    return folder / "a.parquet"


def workbook(folder):
    with xlsxwriter.Workbook(folder / "a.xlsx", {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        book.add_worksheet("Notes").write(0, 0, "Rig 4")
        sheet = book.add_worksheet("Log")
        for column, (name, values) in enumerate(DATA.items()):
            sheet.write_column(2, column, [name, *values])
    return folder / "a.xlsx"


def archive(folder):
    np.savez(folder / "a.npz", **{**DATA, "t": np.array(DATA["t"], "M8[ms]")})
    return folder / "a.npz"


@pytest.mark.parametrize(
    "make",
    [
        parquet,
        workbook,
        archive,
        lambda _: pd.DataFrame(DATA),
        lambda _: pd.DataFrame(DATA).set_index("t").tz_localize("UTC").tz_convert("Asia/Tokyo"),
        lambda _: pd.DataFrame(DATA).convert_dtypes().astype({"m": "category"}),
        lambda _: pl.DataFrame(DATA).lazy(),
    ],
)
def test_formats_give_the_same_run(tmp_path, make):
    [run] = read(make(tmp_path), outputs="Y", inputs="u", time="t", mode="m")
    assert (run.outputs[:, 0].tolist(), run.inputs[:, 0].tolist()) == (Y, [1, 0, 1])
    assert run.modes.tolist() == DATA["m"]
    assert (run.dt, run.start, run.time_unit) == (0.25, 1704067200, "s")


def test_frames_with_durations_and_holes():
    frame = pd.DataFrame({"t": pd.to_timedelta(range(5), unit="ms"), "y": pd.array([1, 2, None, 4, 5], "Int16")})
    for source in (frame, pl.DataFrame({"t": frame["t"].to_numpy(), "y": [1, 2, None, 4, 5]})):
        [run] = read(source, states="y", time="t")
        assert run.dt == 0.001 and np.array_equal(run.states[:, 0], [1, 2, np.nan, 4, 5], equal_nan=True)


def test_sheet_by_name(tmp_path):
    assert len(read(workbook(tmp_path), outputs="y", sheet="log")[0]) == 3
    with pytest.raises(InputError, match="Did you mean 'Log'"):
        read(tmp_path / "a.xlsx", outputs="y", sheet="Logs")


def test_mat_matrices_structs_and_trials(tmp_path):
    x = np.arange(24).reshape(4, 6)
    trials = np.array([{"x": x, "u": x[:, 0]}, {"x": x[:3], "u": x[:3, 0]}])
    savemat(tmp_path / "a.mat", {"x": x.astype(np.int16), "rig": {"u": x[:, 1]}, "Ts": 2, "other": [1, 2]})
    savemat(tmp_path / "b.mat", {"train": trials, "test": trials[::-1]})
    [run] = read(tmp_path / "a.mat", states="x", inputs="rig.u")
    assert np.array_equal(run.states, x) and run.names[5] == "x[5]"
    with pytest.raises(InputError, match="same number of rows"):
        read(tmp_path / "a.mat", states="x", inputs="other")
    with pytest.raises(InputError, match="--variable train"):
        read(tmp_path / "b.mat", states="x")
    assert [len(run) for run in read(tmp_path / "b.mat", states="x[1]", variable="test")] == [3, 4]


def test_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", y=np.array([{}, {}]))
    with pytest.raises(InputError, match="plain arrays"):
        read(tmp_path / "a.npz", outputs="y")


@pytest.mark.parametrize("suffix", ["xlsx", "mat", "npz", "parquet", "csv.gz"])
def test_damaged_files(write, suffix):
    with pytest.raises(InputError, match="cannot be read"):
        read(write("y\n1\n2\n", f"a.{suffix}"), outputs="y")


def test_a_pattern_gives_runs_in_natural_order(write, tmp_path):
    write("Y,u\n1,0\n2,0\n3,0\n", "run10.csv")
    write("u,y\n0,4\n0,5\n", "run2.csv")
    assert [run.outputs[:, 0].tolist() for run in read(tmp_path / "run*.csv", outputs="y")] == [
        [4, 5],
        [1, 2, 3],
    ]
    with pytest.raises(InputError, match=r"Did you mean 'run2\.csv'"):
        read(tmp_path / "run2.cvs", outputs="y")


def test_side_by_side(write):
    left = write("t,u\n0,1\n1,2\n", "u.csv")
    [run] = read([left, write("t,y\n0,5\n1,6\n", "y.csv")], outputs="y", inputs="u", time="t", join=True)
    assert (run.outputs[:, 0].tolist(), run.inputs[:, 0].tolist()) == ([5, 6], [1, 2])
    with pytest.raises(InputError, match="share their times"):
        read([left, write("t,y\n1,5\n2,6\n", "y.csv")], outputs="y", inputs="u", time="t", join=True)
