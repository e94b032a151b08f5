"""What files state of their rates, scales and starts, compared with what their own libraries read."""

import json
from datetime import UTC, datetime, timedelta

import h5py
import hdf5storage
import lvm_read
import numpy as np
import pandas as pd
import polars as pl
import pytest
from asammdf import MDF, Signal
from format_writers import write_json, write_ulog
from nptdms import ChannelObject, TdmsFile, TdmsWriter
from pyulog import ULog
from scipy.io import savemat

import certidyn as cd

T = np.arange(60) / 50
U, Y = np.random.default_rng(0).standard_normal((2, 60))
START = np.datetime64("2024-03-01T10:00:00", "us")
SAVES = pytest.mark.parametrize("save", [savemat, lambda path, content: hdf5storage.savemat(str(path), content)])


def told(run, text):
    return any(text in note for note in run.notes)


def values(run):
    return run.outputs[:, 0].tolist()


@pytest.mark.parametrize(
    ("name", "value", "unit"),
    [("dt", 10, "ms"), ("fs", 0.1, "kHz"), ("sample_rate", 6000, np.array([b"1/min"])), ("dt_ms", 10, "")],
)
def test_an_hdf5_rate_has_its_unit(tmp_path, name, value, unit):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["rig/y"], file["rig/fast"] = Y, U
        file.create_dataset(name, data=value).attrs["units"] = unit
        file["rig/fast"].attrs.update(fs=500, units="ms")
    [run], [fast] = (cd.read(tmp_path / "a.h5", outputs=name) for name in ("y", "fast"))
    assert (run.dt, run.time_unit, fast.dt) == (pytest.approx(0.01), "s", pytest.approx(0.002))
    assert told(run, f"{name} = {value:g}")


@pytest.mark.parametrize(("stated", "cause"), [({"fs": 10, "dt": 1}, "disagree"), ({"dt": "3 ticks"}, "unknown unit")])
def test_a_doubtful_rate_is_not_used(tmp_path, stated, cause):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["y"] = Y
        file.attrs.update(stated | {"dT": 5, "fs_max": 7})
    [run] = cd.read(tmp_path / "a.h5", outputs="y", dt=0.5)
    assert run.dt == 0.5 and told(run, cause)


def test_packed_hdf5_values_are_scaled(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        counts = file.create_dataset("y", data=np.array([100, -32768, 30000, 7], np.int16))
        counts.attrs.update(scale_factor=np.int16(2), add_offset=[0.5], _FillValue=np.int16(-32768))
    np.testing.assert_array_equal(values(cd.read(tmp_path / "a.h5", outputs="y")[0]), [200.5, np.nan, 60000.5, 14.5])


@SAVES
def test_a_mat_file_states_its_step_beside_what_is_not_asked_for(tmp_path, save):
    structs = np.array([(np.ones(5), "a"), (np.ones(4), "b")], dtype=[("y", object), ("name", object)])
    save(tmp_path / "a.mat", {"y": Y, "u": U, "time": 2 * T, "Ts": 0.02, "runs": structs})
    [run] = cd.read(tmp_path / "a.mat", outputs="y", inputs="u")
    assert (values(run), run.dt, run.time_unit) == (Y.tolist(), 0.02, "s") and told(run, "Ts = 0.02")
    [run] = cd.read(tmp_path / "a.mat", outputs="y", time="time")
    assert run.dt == 0.04 and not told(run, "Ts")
    assert [len(run) for run in cd.read(tmp_path / "a.mat", outputs="y", variable="runs")] == [5, 4]


@SAVES
def test_simulink_layouts(tmp_path, save):
    across = np.stack([U, Y])
    layouts = {
        "scope.signals.values": {"scope": {"time": T, "signals": {"values": across[:, None], "dimensions": [2.0, 1]}}},
        "simout": {"tout": T, "simout": across[:, None]},
        "ans[1],ans[2]": {"ans": np.vstack([T, across])},
    }
    for number, (names, content) in enumerate(layouts.items()):
        save(tmp_path / f"{number}.mat", content)
        [run] = cd.read(tmp_path / f"{number}.mat", outputs=names)
        assert (run.outputs.T.tolist(), run.dt) == (across.tolist(), 0.02)


def test_a_variable_that_cannot_be_read_stops_no_other(tmp_path):
    np.savez(tmp_path / "a.npz", y=Y, fs=50, notes=np.array([{}]), wide=np.zeros((60, 10_001), np.int8))
    assert cd.read(tmp_path / "a.npz", outputs="y")[0].dt == 0.02
    with pytest.raises(cd.InputError, match="pickled"):
        cd.read(tmp_path / "a.npz", outputs="notes")


def test_the_hammer_test_states_its_rate(shared_data):
    [run] = cd.read(shared_data / "formats" / "hammer_case1.mat", outputs="Time_chan_2", inputs="Time_chan_1")
    assert (len(run), run.dt) == (4096, pytest.approx(1 / 1280))


@pytest.mark.parametrize("first", [100, 65535])
def test_an_mdf_code_for_no_reading_is_missing(tmp_path, first):
    codes = np.r_[first, 101:130, 65535, 131:160].astype(np.uint16)
    scaled = {"val_0": 65535, "text_0": "SNA", "default_addr": {"a": 0.5, "b": 1}}
    states = {"val_0": 0, "text_0": "Off", "val_1": 1, "text_1": "On", "val_2": 3, "text_2": "Not available"}
    gears = np.arange(60, dtype=np.uint8) % 4
    with MDF() as file:
        file.append([Signal(codes, T, name="y", conversion=scaled), Signal(gears, T, name="gear", conversion=states)])
        path = file.save(tmp_path / "a.mf4")
    [run] = cd.read(path, outputs="y,gear")
    with MDF(path) as file:
        np.testing.assert_array_equal(run.outputs[:, 0], file.get("y").samples)
    np.testing.assert_array_equal(run.outputs[:, 0], np.where(codes == 65535, np.nan, 0.5 * codes + 1))
    np.testing.assert_array_equal(run.outputs[:, 1], np.where(gears == 3, np.nan, gears))


def test_mdf_files_are_aligned_by_their_starts(tmp_path):
    for name, signal, late in (("u", U, 0), ("y", Y, 0.2)):
        with MDF() as file:
            file.start_time = datetime(2024, 3, 1, tzinfo=UTC) + timedelta(seconds=late)
            file.append([Signal(signal, T, name=name)])
            file.save(tmp_path / f"{name}.mf4")
    paths = [tmp_path / "y.mf4", tmp_path / "u.mf4"]
    [run] = cd.read(paths, outputs="y", inputs="u", join=True, resample=True)
    np.testing.assert_allclose(np.c_[run.inputs, run.outputs], np.c_[U, np.r_[[np.nan] * 10, Y[:-10]]], atol=1e-9)
    assert told(run, "starts 0.2 s after")
    assert cd.read(paths[0], outputs="y")[0].start == 0


def write_segments(path, starts, **timing):
    with TdmsWriter(path) as file:
        for start in starts:
            stated = {"wf_increment": 0.02, "wf_start_offset": 0.0, "wf_start_time": START + int(1e6 * start)} | timing
            file.write_segment([ChannelObject("rig", "u", U, stated), ChannelObject("rig", "y", Y, stated)])
    return path


@pytest.mark.parametrize(
    ("starts", "runs"),
    [([0, 3600], [(0, 60), (3600, 60)]), ([0, 1.2, 2.43, 3.59], [(0, 240)]), ([0, 0, 0], [(0, 180)])],
)
def test_tdms_segments_keep_their_starts(tmp_path, starts, runs):
    found = cd.read(write_segments(tmp_path / "a.tdms", starts), outputs="y", inputs="u")
    assert [(run.start, len(run)) for run in found] == runs
    assert [value for run in found for value in values(run)] == TdmsFile.read(tmp_path / "a.tdms")["rig"]["y"][
        :
    ].tolist()


def test_a_tdms_step_has_its_unit(tmp_path):
    [run] = cd.read(write_segments(tmp_path / "a.tdms", [0], wf_increment=10.0, wf_xunit_string="ms"), outputs="y")
    assert (run.dt, run.time_unit) == (0.01, "s")
    [run] = cd.read(write_segments(tmp_path / "b.tdms", [0], wf_xunit_string="Hz"), outputs="y")
    assert run.time_unit == "" and told(run, "no unit of time")


@pytest.mark.parametrize(("lost", "rows"), [(0, 120), (83, 109), (600, 60), (1000, 60)])
def test_a_cut_tdms_file_gives_what_is_whole(tmp_path, lost, rows):
    path = write_segments(tmp_path / "a.tdms", [0, 1.2])
    path.write_bytes(path.read_bytes()[: -lost or None])
    [run] = cd.read(path, outputs="y", inputs="u")
    assert values(run) == np.tile(Y, 2)[:rows].tolist() and told(run, "cut short") == bool(lost)


@pytest.mark.parametrize("write", [write_ulog, write_json])
@pytest.mark.parametrize("lost", [0, 3, 20, 27])
def test_a_cut_log_of_rows_gives_what_is_whole(tmp_path, write, lost):
    path = write(tmp_path, T, U, Y)
    path.write_bytes(path.read_bytes()[: -lost or None])
    [run] = cd.read(path, outputs="rig.y")
    assert values(run) == Y[: 60 - bool(lost)].tolist() and told(run, "cut short") == bool(lost)


def test_px4_readings_go_by_when_they_were_sampled_and_commands_by_when_they_were_sent(shared_data):
    path = shared_data / "px4" / "sample_log_small.ulg"
    log = ULog(str(path))
    for topic, field, clock in (
        ("vehicle_air_data", "baro_alt_meter", "timestamp_sample"),
        ("actuator_controls_0", "control[0]", "timestamp"),
    ):
        run = cd.read(path, outputs=f"{topic}.{field}", resample=True, max_gap=1)[0]
        assert np.abs(log.get_dataset(topic).data[clock] / 1e6 - run.start).min() < 1e-5
        assert told(run, f"{topic} was timed by its {clock}.") and not told(run, "cut short")


def test_names_that_differ_in_case_are_their_own_columns(tmp_path, write):
    frame = pl.DataFrame({"t": T, "T": Y})
    frame.write_ndjson(tmp_path / "a.jsonl")
    frame.write_json(tmp_path / "a.json")
    frame.write_parquet(tmp_path / "a.parquet")
    texts = [write(frame.write_csv().replace("t,T", header), f"{header}.csv") for header in ("t (s),T", "t,T [K]")]
    for source in (*texts, frame, *tmp_path.glob("a.*")):
        [run] = cd.read(source, outputs="T", time="t")
        assert (values(run), run.dt) == (Y.tolist(), 0.02)


@pytest.mark.parametrize("layout", ["arrays", "nested", "rows within", "columns", "split", "records"])
def test_json_documents(write, layout):
    frame = pd.DataFrame({"t": T, "u": U, "y": Y}).round(8)
    documents = {
        "arrays": frame.to_dict("list") | {"rig": "A", "tags": ["a", 1]},
        "nested": {"log": frame.to_dict("list")},
        "rows within": {"count": 60, "data": frame.to_dict("records")},
    }
    text = json.dumps(documents[layout], indent=1) if layout in documents else frame.to_json(orient=layout)
    [run] = cd.read(write(text, "a.json"), outputs="y", inputs="u", time="t")
    assert (values(run), run.inputs[:, 0].tolist(), run.dt) == (frame.y.tolist(), frame.u.tolist(), 0.02)


def test_a_json_document_states_its_step(write):
    [run] = cd.read(write('{"dt": "20 ms", "y": [1, null, 3]}', "a.json"), outputs="y")
    np.testing.assert_array_equal([*values(run), run.dt], [1, np.nan, 3, 0.02])


@pytest.mark.parametrize(
    ("file", "name", "column", "step"),
    [
        ("short.lvm", "Response", 1, 3.90625e-5),
        ("multi_time_column.lvm", "Acceleration", 3, 1.953125e-5),
        ("with_empty_fields.lvm", "Dev0/Ai0 1", 7, 1e-3),
    ],
)
def test_labview_text_agrees_with_lvm_read(shared_data, file, name, column, step):
    path = shared_data / "formats" / file
    [run] = cd.read(path, outputs=name)
    assert values(run) == lvm_read.read_str(path.read_text())[0]["data"][:, column].tolist()
    assert (run.dt, run.time_unit) == (pytest.approx(step), "s")


def test_labview_text_in_a_windows_encoding(shared_data):
    path, options = shared_data / "formats" / "with_comments.lvm", {"resample": True, "dt": 1, "max_gap": 9}
    assert told(cd.read(path, outputs="Temperatura", **options)[0], "cp1252")
    [run] = cd.read(path, outputs="Pressão ABS.", encoding="cp1252", time=[], where="Comment == OK")
    assert values(run) == [1.522167, 1.682756, 1.629925, 1.750564, 1.707209, 1.520220]


@pytest.mark.parametrize(
    ("start", "clock", "runs"), [("10,0", "10:00:10", [(0, 40)]), ("0,0", "11:00:00", [(0, 20), (3600, 20)])]
)
def test_labview_segments_follow_each_other(write, start, clock, runs):
    def segment(start, clock):
        header = f"\t\nChannels\t1\t\nDate\t2024/03/01\t\nTime\t{clock},25\t\nX0\t{start}\t\nDelta_X\t0,5\t\n"
        return header + "***End_of_Header***\nX_Value\ty\tComment\n" + "\t1,50\n" * 20

    opening = "LabVIEW Measurement\t\nSeparator\tTab\nDecimal_Separator\t,\nX_Columns\tNo\n***End_of_Header***\n"
    path = write(opening + segment("0,0", "10:00:00") + segment(start, clock) + "\t1,", "a.lvm")
    found = cd.read(path, outputs="y")
    assert [(run.start, len(run)) for run in found] == runs and told(found[0], "cut short")
    assert set(values(found[-1])) == {1.5} and list(path.parent.iterdir()) == [path]
