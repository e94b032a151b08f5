"""A run goes on through the blemishes of its log, in Python and at the command line."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reading_paths import assert_all_agree, whole_runs
from scipy.signal import lfilter
from support import run_cli

import certidyn as cd
from certidyn.data.readings import at_readings, reading_factor

COLUMNS = {"outputs": "y", "inputs": "u", "time": "t"}
WORDS = ["--outputs", "y", "--inputs", "u", "--time", "t"]
T = np.arange(1400.0)


def response(times, changes, levels, *, lag=20.0, dead_time=12.0, noise=0.005):
    """The readings of 2 exp(-dead_time s) / (lag s + 1), from rest."""
    ages = np.maximum(np.subtract.outer(times, changes) - dead_time, 0)
    exact = -2 * np.expm1(-ages / lag) @ np.diff(levels, prepend=0)
    return exact + noise * np.random.default_rng(0).standard_normal(len(times))


def on_change(times, changes, levels, **plant):
    readings = pd.DataFrame({"t": times, "y": response(times, changes, levels, **plant)})
    return readings.merge(pd.DataFrame({"t": np.array(changes, float), "u": levels}), how="outer")


@pytest.fixture
def clean():
    levels = np.append(0, np.random.default_rng(1).uniform(-1, 1, 13))
    return pd.DataFrame({"t": T, "u": np.repeat(levels, 100), "y": response(T, T[::100], levels)})


@pytest.fixture
def saved(tmp_path):
    def save(frame, name="log.csv"):
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save


@pytest.fixture
def command(tmp_path, capsys):
    """The model that the command fits."""

    def fit(*words):
        code, _, errors = run_cli(capsys, "fit", *words, "--save", tmp_path / "model.json")
        assert code == 0, errors
        return cd.load(tmp_path / "model.json")

    return fit


@pytest.fixture
def both(command):
    """The one run of some logs, once Python and the command have found the plant in them."""

    def fit(paths, *, dead_time=12, within=0.3, **options):
        [run] = cd.read(paths, **COLUMNS, **options)
        words = [f"--{name.replace('_', '-')}" + ("" if one is True else f"={one}") for name, one in options.items()]
        for result in (cd.fit(run), command(*paths, *WORDS, *words)):
            assert result.channels.dt == run.dt
            assert_allclose(result.gain.value, 2, rtol=0.02)
            assert_allclose(result.dead_time.value, dead_time, atol=within)
        return run

    return fit


def assert_is(run, frame):
    assert_allclose(np.column_stack([run.time, run.inputs, run.outputs]), frame[["t", "u", "y"]], atol=1e-9)


def test_the_step_test_with_blank_temperatures(tmp_path, capsys, saved, command):
    run_cli(capsys, "example", "step-test", "--copy", tmp_path / "steps.csv", "--no-fit")
    frame = pd.read_csv(tmp_path / "steps.csv", comment="#")
    frame.loc[[61, 93, 176, 184, 256, 323, 458, 483, 622], "temperature"] = np.nan
    path = saved(frame)
    [run] = cd.read(path, outputs="temperature", inputs="valve", time="time")
    assert (len(run), run.missing_rows) == (len(frame), 9)
    for result in (cd.fit(run), command(path, "--outputs", "temperature", "--inputs", "valve", "--time", "time")):
        assert_allclose(result.gain.value, 0.8, rtol=0.02)
        assert cd.pid(result).kp == pytest.approx(1.2, rel=0.1)


def test_an_input_keeps_the_times_at_which_it_changed(saved, both):
    run = both([saved(on_change(T[:700:10], [0, 101, 301, 501], [0, 1, -1, 0.5]))], resample=True)
    assert (run.dt, run.rows_per_reading, np.flatnonzero(np.diff(run.inputs[:, 0])).tolist()) == (
        1,
        10,
        [100, 300, 500],
    )


def test_pulses_between_the_readings_count(saved, both):
    path = saved(on_change(T[:700:10], [0, 102, 106, 302, 306, 504, 508], [0, 5, 0, -5, 0, 5, 0]))
    assert both([path], resample=True).dt == 2
    [coarse] = cd.read(path, **COLUMNS, resample=True, dt=10)
    assert_allclose(coarse.inputs[[9, 10, 11, 30, 50], 0], [0, 2, 0, -2, 2], atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"max_gap": 5}], ids=str)
def test_a_valve_that_moves_in_bursts_is_held_to_the_end(saved, both, options):
    changes = np.r_[0, 100:120, 400:420, 700:720]
    levels = np.r_[0, np.linspace(0.05, 1, 20), np.linspace(0.9, -1, 20), np.linspace(-0.9, 0.5, 20)]
    run = both([saved(on_change(T, changes, levels))], resample=True, **options)
    assert_allclose(run.inputs[:, 0], levels[np.searchsorted(changes, T, side="right") - 1])


def test_a_coarser_step_takes_centred_means(saved, command, clean):
    fine = np.arange(14_000) / 10
    duty = (1 + np.repeat(np.round(clean["u"], 1), 10).to_numpy()) / 2
    pulses = (np.arange(14_000) % 20 < np.round(20 * duty)) * 2.0 - 1
    slow = lfilter([0] * 121 + [-2 * np.expm1(-0.005)], [1, -np.exp(-0.005)], pulses)
    path = saved(pd.DataFrame({"t": fine, "u": pulses, "y": slow + np.cos(2 * np.pi * fine * 2)}))
    [run] = cd.read(path, **COLUMNS, resample=True, dt=2)
    assert_allclose(run.inputs[:, 0], 2 * duty[::20] - 1, atol=1e-9)
    assert_allclose(run.outputs[1:, 0], [slow[row - 10 : row + 10].mean() for row in range(20, 14_000, 20)], atol=0.01)
    result = command(saved(clean), *WORDS, "--resample", "--dt", 4, "--model", "fopdt")
    assert_allclose(result.dead_time.value, 12, atol=0.4)
    [ramp] = cd.read(clean.assign(y=T), **COLUMNS, resample=True, dt=4)
    assert_allclose(ramp.outputs[1:, 0], ramp.time[1:])


def test_a_laboratory_value_leaves_the_model_at_the_rate_of_the_inputs(saved, both):
    minutes, levels = np.arange(12_000.0), np.append(np.zeros(5), np.random.default_rng(2).uniform(-1, 1, 115))
    taken = minutes[240::240] + 0.1
    values = pd.DataFrame({"t": taken, "y": response(taken, minutes[::100], levels, lag=150, dead_time=30)})
    path = saved(pd.DataFrame({"t": minutes, "u": np.repeat(levels, 100)}).merge(values, how="outer"))
    run = both([path], resample=True, dead_time=30, within=2)
    assert (run.dt, len(run), run.rows_per_reading, len(run) - run.missing_rows) == (1, 12_000, 240, 49)
    assert_allclose(run.outputs[240::240, 0], values["y"])


@pytest.mark.parametrize("options", [{}, {"resample": True}], ids=str)
def test_of_a_time_that_is_logged_twice_the_later_row_counts(saved, both, clean, options):
    before = clean.assign(u=clean["u"].shift())[100::100]
    path = saved(pd.concat([before, clean, clean[-1:]]).sort_values("t", kind="stable"))
    run = both([path], **options)
    assert_is(run, clean)
    assert "14 row(s) repeat" in run.notes[0]
    assert_all_agree(path, COLUMNS | options, 0)


@pytest.mark.parametrize("resample", [False, True])
def test_several_ranges_of_time(saved, command, clean, resample):
    first, second = cd.read(saved(clean), **COLUMNS, time_range=[(None, 600), (604, 1200)], resample=resample)
    assert_is(first, clean[:601])
    assert_is(second, clean[604:1201])
    result = command(saved(clean), *WORDS, "--time-range", "..600", "--time-range", "604..1200", "--model", "tf")
    assert "log.csv: left out 202 of 1400 rows as asked." in result.notes


def test_headers_may_differ_by_a_unit(saved, command, clean):
    plain, kelvin, celsius = (
        saved(clean.rename(columns={"y": name}), f"{number}.csv") for number, name in enumerate(["y", "y (K)", "y [C]"])
    )
    assert [run.names for run in cd.read([kelvin, plain], **COLUMNS | {"outputs": "y (K)"})] == [("y (K)",)] * 2
    assert_allclose(command(plain, kelvin, *WORDS, "--model", "tf").gain.value, 2, rtol=0.01)
    with pytest.raises(cd.InputError, match=r"same channels.*y \(K\).*y \[C\]"):
        cd.read([plain, kelvin, celsius], **COLUMNS)


def test_files_that_follow_each_other_are_one_run(saved, both, clean):
    parts = [(700, 1000), (0, 350), (1003, 1400), (340, 700)]
    paths = [saved(clean[first:end], f"{first}.csv") for first, end in parts]
    clean.loc[1000:1002, ["u", "y"]] = np.nan
    run = both(paths)
    assert_is(run, clean)
    assert "10 row(s) that overlap count once" in run.notes[-1]
    assert_is(cd.scan(paths, **COLUMNS).sample()[0][0], clean)
    assert_is(*cd.read(paths, **COLUMNS, resample=True), clean)
    assert_allclose(cd.read(paths, **COLUMNS, decimate=8)[0].outputs, run.decimate(8).outputs)


@pytest.mark.parametrize("options", [{}, {"resample": True}, {"decimate": 3}], ids=str)
def test_a_scan_joins_files_that_are_longer_than_its_sample(saved, clean, options):
    paths = [
        saved(clean[first:end], f"{first}.csv") for first, end in [(700, 1000), (0, 350), (1000, 1400), (200, 700)]
    ]
    logs, whole = cd.scan(paths, chunk_rows=100, **COLUMNS, **options), cd.read(saved(clean), **COLUMNS, **options)
    streamed, expected = (cd.fit(data, cd.ARX(2, 2, 1)) for data in (logs, whole))
    assert not logs.sample()[1] and streamed.rows == expected.rows
    assert_allclose(streamed.gain.value, expected.gain.value)
    assert any("150 row(s) that overlap count once" in note for note in streamed.notes)


def test_a_scan_keeps_other_files_apart(saved, clean):
    for shift, parts in ((0, 2), (1390, 1), (1411, 1)):
        paths = saved(clean, "a.csv"), saved(clean.assign(t=T + shift), "b.csv")
        logs = cd.scan(paths, chunk_rows=500, **COLUMNS)
        runs = whole_runs(window for part in logs.parts for window in part.windows())
        assert (len(logs.parts), [len(run) for run in runs]) == (parts, [1400, 1400])


def test_other_files_stay_apart(clean):
    for later in (clean, clean.assign(t=T + 1411), clean.assign(t=T + 1390)):
        assert [len(run) for run in cd.read([clean, later], **COLUMNS)] == [1400, 1400]
    assert len(cd.read([clean[:700], clean[700:]], outputs="y", inputs="u")) == 2


def test_exports_that_overlap_widely_count_each_row_once(clean):
    assert_is(*cd.read([clean[:800], clean[100:200], clean[200:1000], clean[400:]], **COLUMNS), clean)


def test_no_file_is_joined_to_one_of_two_that_ran_side_by_side(clean):
    other = clean.assign(y=-clean["y"])
    assert len(cd.read([clean[:700], clean[700:], other[:700], other[700:]], **COLUMNS)) == 4


def test_an_input_that_is_logged_on_change_is_held_from_one_file_to_the_next():
    frame = on_change(T[:700:10], [0, 100], [0, 1])
    [run] = cd.read([frame[:40], frame[40:]], **COLUMNS, resample=True)
    assert run.inputs[:, 0].tolist() == [0] * 10 + [1] * 60


def test_a_signal_with_a_blank_is_refused(tmp_path, capsys, saved, command, clean):
    command(saved(clean), *WORDS, "--model", "fopdt")
    signal = saved(clean[["t", "u"]].drop(index=50), "signal.csv")
    assert "needs every step" in run_cli(capsys, "simulate", tmp_path / "model.json", "--signal", signal)[2]


def test_joined_files_share_their_modes_and_turns():
    frame = pd.DataFrame({"t": T[:40], "y": 100 * T[:40] % 360, "m": np.repeat(["a", "b", "b", "a"], 10)})
    [run] = cd.read([frame[20:], frame[:20]], outputs="y", time="t", mode="m", unwrap="y")
    assert (run.outputs[:, 0].tolist(), run.modes.tolist()) == ((100 * T[:40]).tolist(), frame["m"].tolist())


@pytest.mark.parametrize("resample", [False, True])
def test_only_a_long_gap_in_the_inputs_or_the_clock_ends_a_run(saved, clean, resample):
    clean.loc[np.r_[0:5, 200:400], "y"] = np.nan
    clean.loc[np.r_[510:520, 700:711, 1398:1400], "u"] = np.nan
    path = saved(clean.drop(index=np.r_[610:620, 900:911]))
    clean.loc[610:619, ["u", "y"]] = np.nan
    runs = cd.read(path, **COLUMNS, resample=resample)
    for run, rows in zip(runs, [slice(700), slice(711, 900), slice(911, 1398)], strict=True):
        assert_is(run, clean[rows])
    assert any("dropped 13 row(s)" in note for note in runs[0].notes)
    assert_all_agree(path, COLUMNS | {"resample": resample}, 0)
    [held] = cd.read(path, **COLUMNS, resample=resample, max_gap=12)
    clean.loc[900:910, ["u", "y"]] = np.nan
    assert_is(held, clean.assign(u=clean["u"].ffill())[:1398])


def test_a_reading_in_every_fifth_row_needs_no_option(saved, both, clean):
    run = both([saved(clean.assign(y=clean["y"][3::5]))])
    assert (len(run), run.rows_per_reading, run.first_reading) == (1400, 5, 3)
    assert_allclose(at_readings([run])[0].outputs[:, 0], clean["y"][3:-5:5])


@pytest.mark.parametrize("share", [0.1, 0.3])
def test_readings_that_are_missing_at_random_are_no_slower_rate(clean, share):
    runs = cd.read(clean.assign(y=clean["y"].mask(np.random.default_rng(0).random(1400) < share)), **COLUMNS)
    assert (reading_factor(runs), len(runs[0])) == (1, 1400)


def test_decimation_takes_the_mean_of_what_is_there():
    run = cd.Trajectory(outputs=[1, np.nan, 2, 4, np.nan, np.nan]).decimate(2)
    assert_array_equal(run.outputs[:, 0], [1, 3, np.nan])
