"""Each format, on files that its own library wrote."""

import gzip
import shlex
import sys
import zipfile
from contextlib import ExitStack

import h5py
import hdf5storage
import numpy as np
import pandas as pd
import polars as pl
import pytest
from format_writers import FORMATS
from scipy.io import savemat
from support import run_cli

import certidyn as cd
from certidyn.io.formats import compressed
from certidyn.io.formats.binary.hdf5 import open_hdf5
from certidyn.io.formats.binary.mdf import open_mdf
from certidyn.io.formats.binary.ros import open_ros
from certidyn.io.formats.binary.tdms import open_tdms
from certidyn.io.formats.binary.ulog import open_ulog
from certidyn.io.read import describe

T = np.arange(60) / 50
U, Y = np.random.default_rng(0).standard_normal((2, 60))


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_gives_the_run_lists_its_rate_and_refuses_a_damaged_file(tmp_path, name):
    write, options = FORMATS[name]
    path = write(tmp_path, T, U, Y)
    [run] = cd.read(path, **options)
    assert (run.outputs[:, 0].tolist(), run.inputs[:, 0].tolist(), run.dt) == (Y.tolist(), U.tolist(), 0.02)
    assert run.time_unit == ("" if "time" in options else "s")
    [column] = [column for column in describe(path)[0].columns if column.name.endswith("y")]
    assert (column.rate, column.rows) == ("every 0.02" if "time" in options else "50 Hz", 60)
    assert column.unit == ("K" if name in ("HDF5", "MDF", "TDMS") else "")
    if path.is_file() and name != "CSV":
        path.write_bytes(path.read_bytes()[:70])
        with pytest.raises(cd.InputError, match=path.name):
            cd.read(path, **options)


@pytest.mark.parametrize(
    ("name", "adapter"),
    [("HDF5", open_hdf5), ("ULog", open_ulog), ("MDF", open_mdf), ("TDMS", open_tdms), ("ROS 1 bag", open_ros)],
)
def test_an_adapter_gives_channels_that_share_their_times(tmp_path, name, adapter):
    write, options = FORMATS[name]
    with ExitStack() as stack:
        channels = {one.full_name.lstrip("/"): one for one in adapter(write(tmp_path, T, U, Y), "log", stack)}
        y, u = (channels[options[role].lstrip("/")] for role in ("outputs", "inputs"))
        assert (y.rows, y.load(60).tolist(), u.load(5).tolist()) == (60, Y.tolist(), U[:5].tolist())
        assert y.times is u.times and y.times.unit == "s"
        elapsed = y.times.load(60) - y.times.load(1)
        np.testing.assert_allclose(elapsed / np.timedelta64(1, "s") if y.times.is_zoned else elapsed, T)


def test_mdf_groups_at_two_rates_with_invalid_readings(tmp_path):
    from asammdf import MDF, Signal

    with MDF() as file:
        file.append([Signal(U, T, name="u")])
        counts, invalid = np.arange(30, dtype=np.int16), np.arange(30) == 10
        file.append([Signal(counts, T[::2], name="y", conversion={"a": 0.5, "b": 1}, invalidation_bits=invalid)])
        path = file.save(tmp_path / "log.mf4")
    with pytest.raises(cd.InputError, match="--resample"):
        cd.read(path, outputs="y", inputs="u")
    [run] = cd.read(path, outputs="y", inputs="u", resample=True)
    np.testing.assert_allclose(run.outputs[::2, 0], np.where(invalid, np.nan, 1 + 0.5 * counts))
    assert np.isnan(run.outputs[1::2]).all() and run.inputs[:, 0].tolist() == U.tolist()


def test_tdms_channels_keep_their_start_times(tmp_path):
    from nptdms import ChannelObject, TdmsWriter

    start = np.datetime64("2024-03-01T10:00:00")
    timing = {"wf_increment": 0.5, "wf_start_offset": 0.0}
    with TdmsWriter(tmp_path / "log.tdms") as file:
        late = ChannelObject("rig", "y", Y, timing | {"wf_start_time": start + 3})
        file.write_segment([ChannelObject("rig", "u", U, timing | {"wf_start_time": start}), late])
        file.write_segment([ChannelObject("plain", "z", Y)])
    [run] = cd.read(tmp_path / "log.tdms", outputs="y", inputs="u", resample=True)
    assert (run.start, run.inputs[:, 0].tolist()) == (0, U.tolist())
    np.testing.assert_array_equal(run.outputs[:, 0], [np.nan] * 6 + Y[:-6].tolist())
    assert cd.read(tmp_path / "log.tdms", outputs="z")[0].dt == 1


def test_px4_agrees_with_pyulog(shared_data, capsys):
    from pyulog import ULog

    path = shared_data / "px4" / "sample_log_small.ulg"
    log = ULog(str(path))
    sensors, commands = (log.get_dataset(name).data for name in ("sensor_combined", "actuator_controls_0"))
    [run] = cd.read(path, outputs="sensor_combined.gyro_rad")
    assert run.start == sensors["timestamp"][1] / 1e6  # the first reading stands alone before a gap
    np.testing.assert_array_equal(run.outputs.T, [sensors[f"gyro_rad[{axis}]"][1:] for axis in range(3)])
    runs = cd.read(path, outputs="sensor_combined.gyro_rad[0]", inputs="actuator_controls_0.control[0]", resample=True)
    times = runs[0].time * 1e6
    assert sum(map(len, runs)) > 2500
    [run], step = runs, runs[0].dt * 1e6
    rows = np.round((sensors["timestamp"] - times[0]) / step).astype(int)
    inside = (rows >= 0) & (rows < len(run))
    assert np.flatnonzero(~np.isnan(run.outputs[:, 0])).tolist() == rows[inside].tolist()
    np.testing.assert_allclose(run.outputs[rows[inside], 0], sensors["gyro_rad[0]"][inside], atol=1e-9)
    stamps, values = commands["timestamp"].astype(float), commands["control[0]"].astype(float)
    integral = np.interp(times, stamps, np.append(0, np.cumsum(values[:-1] * np.diff(stamps))))
    np.testing.assert_allclose(run.inputs[1:-2, 0], np.diff(integral)[1:-1] / step, atol=1e-5)
    listing = run_cli(capsys, "fit", path)[2]
    assert "204.6 Hz" in next(line for line in listing.splitlines() if "sensor_combined.gyro_rad[0]" in line)
    assert "--resample" in shlex.split(listing.splitlines()[-1])


def test_bouc_wen_reads_directly(shared_data):
    [train] = cd.read(shared_data / "bouc_wen" / "train.h5", outputs="y", inputs="u")
    tests = cd.read(shared_data / "bouc_wen" / "test.h5", outputs="y", inputs="u")
    [sweep] = cd.read(shared_data / "bouc_wen" / "test.h5", outputs="sinesweep.y", inputs="sinesweep/u")
    assert [len(run) for run in (train, *tests, sweep)] == [40960, 8192, 153000, 153000]
    assert (train.dt, train.time_unit) == (pytest.approx(1 / 750, rel=1e-12), "s")
    with h5py.File(shared_data / "bouc_wen" / "test.h5") as file:
        np.testing.assert_array_equal(tests[1].outputs, file["sinesweep/y"])


@pytest.mark.parametrize("save", [savemat, lambda path, content: hdf5storage.savemat(str(path), content)])
def test_mat_files_as_matlab_users_save_them(tmp_path, save):
    cells = np.empty(2, object)
    cells[:] = np.ones(4), np.ones(7)
    scope = {"time": T, "signals": {"values": np.column_stack([U, Y]), "label": "speed"}}
    save(tmp_path / "a.mat", {"y": Y, "others": cells, "scope": scope, "z": Y + 1j})
    assert cd.read(tmp_path / "a.mat", outputs="y")[0].outputs[:, 0].tolist() == Y.tolist()
    assert [len(run) for run in cd.read(tmp_path / "a.mat", outputs="others")] == [4, 7]
    for name in ("scope.signals.values[1]", "speed[1]"):
        [run] = cd.read(tmp_path / "a.mat", outputs=name)
        assert (run.outputs[:, 0].tolist(), run.dt, run.time_unit) == (Y.tolist(), 0.02, "s")
    with pytest.raises(cd.InputError, match=r"complex values\. Save plain real arrays"):
        cd.read(tmp_path / "a.mat", outputs="z")


def test_a_matlab_object_gets_advice(tmp_path):
    hdf5storage.savemat(str(tmp_path / "a.mat"), {"data": np.array([0xDD000000, 2, 1, 1, 1, 1], np.uint32)})
    with h5py.File(tmp_path / "a.mat", "r+") as file:
        file["data"].attrs.update(MATLAB_class=b"iddata", MATLAB_object_decode=3)
    with pytest.raises(cd.InputError, match=r"iddata.*Save plain real arrays"):
        cd.read(tmp_path / "a.mat", outputs="y")


def test_a_plain_npy_matrix(tmp_path):
    np.save(tmp_path / "a.npy", np.column_stack([T, U, Y]))
    [run] = cd.read(tmp_path / "a.npy", outputs=2, inputs=1, time=0)
    assert (run.outputs[:, 0].tolist(), run.dt) == (Y.tolist(), 0.02)


def test_fine_steps_are_the_same_from_text_parquet_and_frames(tmp_path):
    ticks = pl.Series("t", 1250 * np.arange(60))
    stamps = (ticks + 1_700_000_000 * 10**9).cast(pl.Datetime("ns", "Europe/Berlin"))
    for times in (stamps, ticks.cast(pl.Duration("ns"))):
        frame = pl.DataFrame({"t": times, "y": Y})
        frame.write_parquet(tmp_path / "a.parquet")
        sources = [frame, tmp_path / "a.parquet", pd.DataFrame({"t": times.to_numpy(), "y": Y})]
        if times is stamps:
            frame.write_csv(tmp_path / "a.csv")
            sources.append(tmp_path / "a.csv")
        for source in sources:
            [run] = cd.read(source, outputs="y", time="t")
            assert (run.dt, run.time_unit, len(run)) == (1.25e-6, "s", 60)


@pytest.mark.parametrize("level", [0, 6])
def test_a_flipped_bit_in_a_gzip_file_is_refused(tmp_path, level):
    content = bytearray(gzip.compress(("y\n" + "".join(f"{k}\n" for k in range(30_000))).encode(), level))
    content[len(content) // 2] ^= 1
    (tmp_path / "a.csv.gz").write_bytes(content)
    for load in (cd.read, lambda *source, **options: list(cd.scan(*source, **options).parts[0].windows())):
        with pytest.raises(cd.InputError, match="damaged"):
            load(tmp_path / "a.csv.gz", outputs="y")


def test_files_that_expand_too_far_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(compressed, "FREE_EXPANSION", 10**6)
    zeros, text = np.zeros(10**6), b"y\n" + b"0\n" * 4_000_000
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", text)
    np.savez_compressed(tmp_path / "a.npz", y=zeros)
    savemat(tmp_path / "a.mat", {"rig": {"y": zeros}}, do_compression=True)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("y", (10**8,), "f8", chunks=True)
    for path in tmp_path.iterdir():
        with pytest.raises(cd.InputError, match="limit for a compressed file"):
            cd.read(path, outputs="y")


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"%PDF-1.7\n\xe2\xe3", "a PDF document"),
        (b"\x80\x04\x95", "a Python pickle"),
        (b"PK\x03\x04\xff", "a zip archive"),
        (gzip.compress(b"y\n1\n2\n"), "compressed with gzip"),
        (np.random.default_rng(0).bytes(3000), "a binary file"),
    ],
    ids=range(5),
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, kind):
    (tmp_path / "a.dat").write_bytes(content)
    with pytest.raises(cd.InputError, match=f"a.dat is {kind}") as refusal:
        cd.read(tmp_path / "a.dat", outputs="y")
    assert "encoding" not in str(refusal.value)


def test_a_missing_extra_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nptdms", None)
    (tmp_path / "a.tdms").write_bytes(b"TDSm")
    with pytest.raises(ImportError, match="pip install nptdms"):
        cd.read(tmp_path / "a.tdms", outputs="y")


@pytest.mark.parametrize(
    ("last", "name", "values"),
    [('{"y": 1.5}', "y", [1, 1.5]), ('{"y": "Bad"}', "y", [1, 1]), ('{"z": [2]}\n{"z": [3, 4]}', "z[0]", [2, 3])],
)
def test_json_lines_that_change_late(write, last, name, values):
    [run] = cd.read(write('{"y": 1}\n' * 5000 + last + "\n", "a.jsonl"), outputs=name)
    assert run.outputs[-2:, 0].tolist() == values


def test_a_run_does_not_change_with_its_frame():
    frame = pd.DataFrame({"y": Y})
    [run] = cd.read(frame, outputs="y")
    frame.loc[0, "y"] = 9
    assert run.outputs[0, 0] == Y[0]
