"""Channels with their own time stamps, and clocks that jump."""

import numpy as np
import pandas as pd
import pytest
from reading_paths import assert_all_agree
from scipy.signal import lfilter

import certidyn as cd
from certidyn.io.read import describe

RNG = np.random.default_rng(0)
T = np.arange(3000) / 100
U = np.repeat(RNG.choice([-1.0, 1.0], 200), 15)
Y = lfilter([0, 0.04], [1, -0.98], U) + 0.05 * RNG.standard_normal(3000)  # a gain of 2
FAST, SLOW = pd.DataFrame({"t": T, "u": U}), pd.DataFrame({"t": T[::10], "y": Y[::10]})
OPTIONS = {"outputs": "y", "inputs": "u", "time": "t", "resample": True}


def saved(folder, *frames):
    for number, frame in enumerate(frames):
        frame.to_csv(folder / f"{number}.csv", index=False)
    return [folder / f"{number}.csv" for number in range(len(frames))]


def tagged(fast, slow):
    parts = [frame.melt("t", var_name="Tag", value_name="Value") for frame in (fast, slow)]
    return pd.concat(parts).sort_values("t", kind="stable")


LAYOUTS = {
    "sparse columns": lambda fast, slow: ([fast.merge(slow, how="outer")], {}),
    "a row for each reading": lambda fast, slow: ([pd.concat([fast, slow]).sort_values("t", kind="stable")], {}),
    "two files": lambda fast, slow: ([fast, slow], {"join": True}),
    "two units of time": lambda fast, slow: (
        [fast.assign(t=1000 * fast["t"]).rename(columns={"t": "t (ms)"}), slow.rename(columns={"t": "t (s)"})],
        {"join": True},
    ),
    "two time columns": lambda fast, slow: (
        [pd.concat([fast, slow.rename(columns={"t": "s"}).reset_index(drop=True)], axis=1)],
        {"time": "t,s"},
    ),
    "tags": lambda fast, slow: ([tagged(fast, slow)], {}),
    "tags, one after another": lambda fast, slow: ([tagged(fast, slow).sort_values(["Tag", "t"])], {"time": None}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_two_rates_go_onto_one_clock_and_only_a_gap_in_the_inputs_ends_the_run(tmp_path, layout):
    frames, options = LAYOUTS[layout](
        FAST.drop(index=range(1001, 1200)), SLOW.drop(index=[*range(101, 120), *range(200, 250)])
    )
    for source in (saved(tmp_path, *frames), frames):
        first, second = cd.read(source, **OPTIONS | options)
        assert (first.dt, len(first), second.start, len(second), first.rows_per_reading) == (0.01, 1001, 12, 1800, 10)
        is_read = np.isin(np.arange(3000), np.r_[0:2000:10, 2500:3000:10])
        np.testing.assert_allclose(second.outputs[:, 0], np.where(is_read, Y, np.nan)[1200:], atol=1e-9)
        np.testing.assert_array_equal(second.inputs[:, 0], U[1200:])
    if layout in ("sparse columns", "a row for each reading"):  # one even clock, which needs no option
        np.testing.assert_allclose(cd.read(frames, **OPTIONS | {"resample": False})[1].outputs, second.outputs)
    else:
        with pytest.raises(cd.InputError, match=r"--resample|repeated"):
            cd.read(frames, **OPTIONS | options | {"resample": False})


@pytest.mark.parametrize("layout", ["a row for each reading", "tags"])
def test_two_rates_are_the_same_in_pieces(tmp_path, layout):
    frames, _ = LAYOUTS[layout](FAST[:900], SLOW[:90].drop(index=range(60, 65)))
    assert_all_agree(saved(tmp_path, *frames)[0], OPTIONS, 0)


def test_the_fit_counts_readings_and_not_rows(tmp_path):
    [path] = saved(tmp_path, FAST.merge(SLOW, how="outer"))
    [run] = cd.read(path, **OPTIONS)
    means = U.reshape(-1, 10).mean(axis=1)
    expected = cd.fit(cd.Trajectory(outputs=Y[::10], inputs=means, dt=0.1), cd.ARX(4, 4, 1))
    for data in (run, cd.scan(path, chunk_rows=100, **OPTIONS)):
        result = cd.fit(data, cd.ARX(4, 4, 1))
        assert (result.rows, result.decimation) == (expected.rows, 10)
        np.testing.assert_allclose(result.gain.value, expected.gain.value)
    assert cd.fit(run[7:], cd.ARX(4, 4, 1)).rows == expected.rows - 1
    np.testing.assert_allclose(run.decimate(20).outputs[:, 0], Y[::10].reshape(-1, 2).mean(axis=1))
    np.testing.assert_allclose(result.simulate(run[7:])[503::10], result.simulate(run[10:])[500::10])
    np.testing.assert_allclose(result.simulate(run)[50::10], expected.simulate(run.decimate(10))[5:])


def test_an_input_that_is_logged_on_change_is_held_through_filters(tmp_path):
    changes = pd.DataFrame({"t": [0, 4.03, 21.5], "u": [0.0, 5.0, 7.0]})
    for frames, options in (LAYOUTS[name](changes, SLOW) for name in ("sparse columns", "two files", "tags")):
        [run] = cd.read(frames, **OPTIONS | options, dt=0.1, time_range=(10, None))
        assert (run.start, run.dt, run.inputs[:, 0].tolist()) == (10, 0.1, [5] * 115 + [7] * 85)
        [run] = cd.read(frames, **OPTIONS | options, dt=0.1, where="u == 5")
        assert (run.start, len(run), set(run.inputs[:, 0])) == (pytest.approx(4.1), 174, {5})


def test_a_held_input_is_not_late_on_a_large_clock():
    frame = pd.DataFrame({"t": (1_700_000_000_123 + np.arange(3000)) / 1000, "u": Y, "y": U})
    assert cd.read(frame, **OPTIONS)[0].inputs[:, 0].tolist() == Y.tolist()


def test_a_historian_export_with_bad_readings(write):
    rows = [f"2024-03-01 10:{k:02}:00,{tag},{k},Good" for k in range(12) for tag in ("TI 101.PV", "FV101")]
    rows[0], rows[10] = rows[0].replace(",0,", ",Pt Created,"), rows[10].replace("Good", "Questionable")
    bare = write("Timestamp,Tag,Value\n" + "\n".join(row.rpartition(",")[0].replace("Pt Created", "") for row in rows))
    assert len(cd.read(bare, outputs="TI 101.PV")[0]) == 11
    path = write("Timestamp,TagName,Value,Quality\n" + "\n".join(rows) + "\n")
    for resample in (False, True):
        runs = cd.read(path, outputs="ti 101.pv", inputs="FV101", where="Quality == Good", resample=resample)
        readings = [run.outputs[~np.isnan(run.outputs)].tolist() for run in runs]
        assert readings == [[1, 2, 3, 4], [6, 7, 8, 9, 10, 11]]
    assert [(one.name, one.rate) for one in describe(path)[0].columns[4:]] == [
        ("FV101", "every 60 s"),
        ("TI 101.PV", "every 60 s"),
    ]
    with pytest.raises(cd.InputError, match="Did you mean 'FV101'"):
        cd.read(path, outputs="FV10")


@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S %Z"])
@pytest.mark.parametrize(
    ("start", "zone", "step"),
    [("2024-03-30 22:00", "Europe/Berlin", 600), ("2024-10-26 22:00", "Europe/Berlin", 3600),
     ("2024-11-03 00:00", "America/New_York", 60)],
)  # fmt: skip
def test_local_time_through_a_change_of_clocks_in_either_order(tmp_path, spelling, start, zone, step):
    stamps = pd.date_range(start, periods=200, freq=f"{step}s", tz=zone)
    frame = pd.DataFrame({"t": stamps.strftime(spelling), "y": Y[:200]})
    options = {"outputs": "y", "time": "t", "date_order": "dmy"}
    for path in saved(tmp_path, frame, frame[::-1]):
        [run] = cd.read(path, **options)
        assert (run.dt, run.outputs[:, 0].tolist()) == (step, Y[:200].tolist())
        assert run.start == (stamps[0] if "%Z" in spelling else stamps[0].tz_localize(None)).timestamp()
    assert_all_agree(tmp_path / "0.csv", options, 0)


def test_an_hour_that_is_missing_on_another_night_is_a_gap():
    stamps = pd.date_range("2024-04-20 00:00", periods=40, freq="10min").delete(range(12, 18))
    [run] = cd.read(pd.DataFrame({"t": stamps, "y": Y[:34]}), outputs="y", time="t")
    np.testing.assert_array_equal(run.outputs[:, 0], np.insert(Y[:34], [12] * 6, np.nan))


@pytest.mark.parametrize("day", ["2024-03-30", "2024-10-26"])
def test_slow_logs_in_universal_time_are_left_alone_on_those_nights(day):
    stamps = pd.date_range(f"{day} 01:00", periods=40, freq="2h")
    assert len(cd.read(pd.DataFrame({"t": stamps, "y": Y[:40]}), outputs="y", time="t")[0]) == 40
    hourly = pd.DataFrame({"t": pd.date_range(day, periods=40, freq="h")})
    [frame], _ = LAYOUTS["a row for each reading"](hourly.assign(u=U[:40]), hourly.assign(y=Y[:40]))
    assert cd.read(frame, **OPTIONS)[0].outputs[:, 0].tolist() == Y[:40].tolist()


def test_a_seldom_written_tag_follows_the_change_of_clocks():
    stamps = pd.date_range("2024-10-27 00:00", periods=40, freq="10min", tz="Europe/Berlin").tz_localize(None)
    frame = tagged(pd.DataFrame({"t": stamps[[0, 30]], "u": [1.0, 2.0]}), pd.DataFrame({"t": stamps, "y": Y[:40]}))
    [run] = cd.read(frame.sort_index(kind="stable"), **OPTIONS)
    assert run.inputs[:, 0].tolist() == [1] * 30 + [2] * 10


@pytest.mark.parametrize(("turn", "unwrap"), [(2 * np.pi, "y"), (360, ["y"]), (4096, {"y": 4096}), (4096, "y=4096")])
def test_unwrapping(turn, unwrap):
    angle = turn * 0.013 * np.arange(400)
    frame = pd.DataFrame({"t": T[:400], "y": (angle + turn / 2) % turn - turn / 2})
    [run] = cd.read(frame, outputs="y", time="t", unwrap=unwrap, resample=True, dt=0.005)
    np.testing.assert_allclose(run.outputs[::2, 0], angle, atol=1e-9)
    with pytest.raises(cd.InputError, match="size of a full turn"):
        cd.read(frame * 400, outputs="y", unwrap="y")
