"""Write one log in each format, through the format's own library. `t` is in seconds, and each returns the path."""

import gzip
import struct
import zipfile

import numpy as np

EPOCH = 1_700_000_000 * 10**9  # nanoseconds


def write_csv(folder, t, u, y):
    import polars as pl

    pl.DataFrame({"t": t, "u": u, "y": y}).write_csv(folder / "log.csv")
    return folder / "log.csv"


def write_gzip(folder, t, u, y):
    (folder / "log.csv.gz").write_bytes(gzip.compress(write_csv(folder, t, u, y).read_bytes(), 1))
    return folder / "log.csv.gz"


def write_zip(folder, t, u, y):
    with zipfile.ZipFile(folder / "log.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(write_csv(folder, t, u, y), "rig/log.csv")
    return folder / "log.zip"


def write_parquet(folder, t, u, y):
    import polars as pl

    pl.DataFrame({"t": t, "u": u, "y": y}).write_parquet(folder / "log.parquet")
    return folder / "log.parquet"


def write_json(folder, t, u, y):
    import polars as pl

    pl.DataFrame({"t": t, "u": u, "y": y}).select("t", rig=pl.struct("u", "y")).write_ndjson(folder / "log.jsonl")
    return folder / "log.jsonl"


def write_npy(folder, t, u, y):
    np.save(folder / "log.npy", np.rec.fromarrays([t, u, y], names="t,u,y"))
    return folder / "log.npy"


def write_hdf5(folder, t, u, y):
    import h5py

    with h5py.File(folder / "log.h5", "w") as file:
        for name, values, unit in (("time", t, "s"), ("u", u, "V"), ("y", y, "K")):
            file.create_dataset(f"rig/{name}", data=values).attrs["units"] = unit
    return folder / "log.h5"


def write_mat_73(folder, t, u, y):
    import hdf5storage

    columns = {"t": t[:, None], "u": u[:, None], "y": y[None, :], "name": "Rig 4"}
    hdf5storage.savemat(str(folder / "log.mat"), {"rig": columns}, store_python_metadata=False, truncate_existing=True)
    return folder / "log.mat"


def write_ulog(folder, t, u, y):
    """pyulog writes only what it has read, so it is given an empty log of one topic to fill."""
    import pyulog

    def message(kind, content):
        return struct.pack("<HB", len(content), ord(kind)) + content

    definition = message("B", bytes(40)) + message("F", b"rig:uint64_t timestamp;double u;double y;")
    first = message("A", b"\0\0\0rig") + message("D", struct.pack("<HQdd", 0, 0, 0, 0))
    (folder / "log.ulg").write_bytes(pyulog.ULog.HEADER_BYTES + b"\1" + bytes(8) + definition + first)
    log = pyulog.ULog(str(folder / "log.ulg"))
    log.data_list[0].data = {"timestamp": np.round(1e6 * t).astype(np.uint64), "u": u, "y": y}
    log.write_ulog(str(folder / "log.ulg"))
    return folder / "log.ulg"


def write_mdf(folder, t, u, y):
    from asammdf import MDF, Signal

    with MDF() as file:
        file.append([Signal(u, t, name="u", unit="V"), Signal(y, t, name="y", unit="K")], acq_name="rig")
        return file.save(folder / "log.mf4", overwrite=True)


def write_tdms(folder, t, u, y):
    from nptdms import ChannelObject, TdmsWriter

    timing = {"wf_increment": float(t[1] - t[0]), "wf_start_offset": float(t[0])}
    with TdmsWriter(folder / "log.tdms") as file:
        channels = ("u", u, "V"), ("y", y, "K")
        file.write_segment([ChannelObject("rig", *one, timing | {"unit_string": unit}) for *one, unit in channels])
    return folder / "log.tdms"


def _write_ros(writer, is_first_ros, t, u, y):
    """The input is the field x of a stamped vector, and the output its y. Messages arrive a little late."""
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC if is_first_ros else Stores.LATEST)
    kind, types = "geometry_msgs/msg/Vector3Stamped", store.types
    serialise = store.serialize_ros1 if is_first_ros else store.serialize_cdr
    with writer:
        connection = writer.add_connection("/rig", kind, typestore=store)
        for row, stamp in enumerate((EPOCH + np.round(1e9 * t).astype(np.int64)).tolist()):
            time = types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
            header = types["std_msgs/msg/Header"](*[row] * is_first_ros, time, "")
            message = types[kind](header, types["geometry_msgs/msg/Vector3"](u[row], y[row], 0.0))
            writer.write(connection, stamp + row % 7 * 100_000, serialise(message, kind))


def write_ros1(folder, t, u, y):
    from rosbags.rosbag1 import Writer

    _write_ros(Writer(folder / "log.bag"), True, t, u, y)
    return folder / "log.bag"


def write_ros2(folder, t, u, y):
    from rosbags.rosbag2 import Writer

    _write_ros(Writer(folder / "bag", version=9), False, t, u, y)
    return folder / "bag"


def write_mcap(folder, t, u, y):
    from rosbags.rosbag2 import StoragePlugin, Writer

    _write_ros(Writer(folder / "mcap", version=9, storage_plugin=StoragePlugin.MCAP), False, t, u, y)
    return folder / "mcap" / "mcap.mcap"


_PLAIN = {"outputs": "y", "inputs": "u", "time": "t"}
_NESTED = {"outputs": "rig.y", "inputs": "rig.u"}
_ROS = {"outputs": "/rig.vector.y", "inputs": "rig.vector.x"}
FORMATS = {  # the writer, and the options that read the log
    "CSV": (write_csv, _PLAIN),
    "gzipped CSV": (write_gzip, _PLAIN),
    "zipped CSV": (write_zip, _PLAIN),
    "Parquet": (write_parquet, _PLAIN),
    "JSON lines": (write_json, _NESTED | {"time": "t"}),
    "NPY": (write_npy, _PLAIN),
    "HDF5": (write_hdf5, _NESTED),
    "MAT 7.3": (write_mat_73, _NESTED | {"time": "rig.t"}),
    "ULog": (write_ulog, _NESTED),
    "MDF": (write_mdf, _NESTED),
    "TDMS": (write_tdms, _NESTED),
    "ROS 1 bag": (write_ros1, _ROS),
    "ROS 2 bag": (write_ros2, _ROS),
    "MCAP": (write_mcap, _ROS),
}
