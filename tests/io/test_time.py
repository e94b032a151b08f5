"""Time columns, sampling and the choice of rows."""

import datetime

import numpy as np
import pytest
from support import run_cli

import certidyn as cd
from certidyn.data.errors import InputError
from certidyn.io.read import read

K = np.arange(400)
RNG = np.random.default_rng(0)


@pytest.fixture
def timed(write):
    def load(times, **options):
        rows = "".join(f'"{time}",{k},{k % 2}\n' for k, time in enumerate(times))
        return read(write("t,y,u\n" + rows), outputs="y", inputs="u", time="t", **options)

    return load


@pytest.mark.parametrize(
    ("times", "dt", "tolerance"),
    [
        (K / 500_000, 2e-6, 0),
        (1.7e9 + K / 100, 0.01, 0),
        (np.round(K / 100 + RNG.choice([-0.001, 0, 0.001], len(K)), 3), 0.01, 1e-4),
        (np.round(K / 300, 3), 1 / 300, 1e-4),
    ],
)
def test_rounded_times_are_even(timed, times, dt, tolerance):
    [run] = timed(times)
    assert len(run) == len(K) and run.start == times[0]
    assert run.dt == pytest.approx(dt, rel=tolerance, abs=0)


def test_a_long_gap_ends_a_run(timed):
    first, second = timed(np.delete(K / 10, range(100, 111)))
    assert (len(first), len(second), second.start, second.dt) == (100, 289, 11.1, 0.1)
    assert "1 gap" in first.notes[0]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([0, 1, 3, 2, 4], r"line 5 \(data row 3.* out of order"),
        ([0, 1, 1, 2, 2, 3, 3], "line 4 .* repeated"),
        (np.cumsum(RNG.uniform(0.5, 1.5, 400)), "unevenly sampled.*--resample"),
        (np.cumsum(np.where(K < 200, 1, 1.2)), "rate changes"),
        (np.cumsum(np.where(K < 380, 1, 3)), "rate changes"),
        (["01/01/2024", "01/02/2024", "01/03/2024"], "--date-order"),
        (["2024-01-01", "2024-01-02", "2024-01-32"], "line 4 .* '2024-01-32'"),
    ],
)
def test_bad_times_are_refused(timed, times, message):
    with pytest.raises(InputError, match=message):
        timed(times)


def test_a_stated_dt_must_agree_with_the_times(timed):
    assert timed(K * 1.001, dt=1)[0].dt == 1
    with pytest.raises(InputError, match="step by 1"):
        timed(K, dt=2)


def test_resampling_places_readings_and_averages_inputs(timed):
    first, second = timed([0, 0.5, 2.5, 3, 50, 51.5, 52], resample=True, dt=1)
    np.testing.assert_array_equal(first.outputs[:, 0], [0, 1, np.nan, 2.5])
    assert first.inputs[:, 0].tolist() == [0.5, 1, 0.5, 1]
    assert (second.start, len(second)) == (50, 3)
    with pytest.raises(InputError, match="the limit is"):
        timed([0, 1, 2], resample=True, dt=1e-12)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%d.%m.%Y %H:%M",
        "%m/%d/%y %I:%M:%S %p",
        "%d-%b-%Y %H:%M:%S",
        "%a, %d %B %Y %H:%M:%S +0000",
        "%b %d, %Y %H.%M.%S",
    ],
)
def test_date_spellings(timed, spelling):
    start = datetime.datetime(2024, 3, 4, 11, tzinfo=datetime.UTC)
    [run] = timed([(start + datetime.timedelta(hours=hour)).strftime(spelling) for hour in range(30)])
    assert (len(run), run.dt, run.start, run.time_unit) == (30, 3600, start.timestamp(), "s")


def test_offsets_bridge_a_change_of_clocks(timed):
    [run] = timed(["2024-10-27T02:00:00+02:00", "2024-10-27T02:00:00+01:00", "2024-10-27T03:00:00+01:00"])
    assert (run.dt, run.start) == (3600, 1729987200)


def test_declared_date_order_and_a_clock_past_midnight(timed):
    assert timed(["01/01/2024", "01/02/2024", "01/03/2024"], date_order="mdy")[0].dt == 86400
    [run] = timed(["23:59:59.5", "00:00:00.0", "00:00:00.5"])
    assert (len(run), run.dt, run.start) == (3, 0.5, 86399.5)


@pytest.mark.parametrize(("header", "unit"), [("Time (sec)", "s"), ("t_ms", "ms"), ("Minutes", "min"), ("t", "")])
def test_time_unit(write, header, unit):
    assert read(write(f"{header},y\n0,1\n1,2\n"), outputs="y", time=0)[0].time_unit == unit


def test_ranges_and_decimation(timed):
    assert timed(K * 0.1, time_range=(0.3, 0.6))[0].outputs[:, 0].tolist() == [3, 4, 5, 6]
    [run] = timed(K, rows=(2, 7), decimate=2)
    assert (run.outputs[:, 0].tolist(), run.dt, run.start) == ([2.5, 4.5], 2, 2)
    days = [f"2024-01-0{day}" for day in range(1, 6)]
    assert timed(days, time_range=("2024-01-04", None))[0].outputs[:, 0].tolist() == [3, 4]


def test_filters_and_modes(write):
    path = write("y,phase\n0,Heat\n1,heat\n2,cool\nbad,off\n4,heat\n5,heat\n6,cool\n")
    runs = read(path, outputs="y", where="phase == HEAT")
    assert [run.outputs[:, 0].tolist() for run in runs] == [[0, 1], [4, 5]]
    assert read(path, outputs="y", mode="phase", rows=(0, 3))[0].modes.tolist() == ["Heat", "Heat", "cool"]
    with pytest.raises(InputError, match="needs a number"):
        read(path, outputs="y", where="y > 0 OR 1=1")


def test_a_filter_picks_one_of_several_interleaved_sensors(write):
    path = write("t,id,y\n" + "".join(f"{t},{i},{10 * i + t}\n" for t in range(3) for i in (1, 2)))
    [run] = read(path, outputs="y", time="t", mode="id", where="id = 2")
    assert (run.outputs[:, 0].tolist(), run.modes.tolist()) == ([20, 21, 22], [2, 2, 2])


def test_spreadsheet_day_numbers_are_pointed_out(timed):
    assert "spreadsheet dates" in timed(45363 + K / 24)[0].notes[0]


@pytest.mark.parametrize("resample", [False, True])
def test_excluded_ranges_are_left_out_with_their_ends_and_end_a_run(tmp_path, resample):
    rows = np.arange(40)
    np.savetxt(path := tmp_path / "log.csv", np.c_[0.1 * rows, rows, rows], delimiter=",", header="t,u,y", comments="")
    options = {"outputs": "y", "inputs": "u", "time": "t", "resample": resample}
    runs = cd.read(path, **options, exclude=[(0.3, 0.3), ("1", 2.5), (2, 2.7)], time_range=(None, 3.5))
    assert [run.outputs[[0, -1], 0].tolist() for run in runs] == [[0, 2], [4, 9], [28, 35]]
    assert [len(run) for run in cd.read(path, **options, exclude=(3, None))] == [30]
    assert [len(run) for run in cd.read(path, **options, exclude=[])] == [40]
    with pytest.raises(cd.InputError, match="ends before it begins"):
        cd.read(path, **options, exclude=[(2, 1)])
    with pytest.raises(cd.InputError, match=r"exclude is 3; it must be a pair"):
        cd.read(path, **options, exclude=3)


def test_the_command_excludes_each_range_of_dates(tmp_path, capsys):
    rng, times = np.random.default_rng(0), np.datetime64("2024-03-01T00:00") + np.arange(300)
    lines = (f"{time},{u},{y}" for time, (u, y) in zip(times, rng.standard_normal((300, 2)), strict=True))
    (path := tmp_path / "log.csv").write_text("\n".join(["t,u,y", *lines, ""]))
    ranges = "--exclude", "2024-03-01 01:00..2024-03-01 01:09", "--exclude", "2024-03-01 04:30.."
    code, out, _ = run_cli(capsys, "fit", path, "--states", "y", "--inputs", "u", "--time", "t", "--details", *ranges)
    assert code == 0
    assert "left out 40 of 300 rows" in out
