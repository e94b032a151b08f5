"""ROS bags whose topics have different clocks, joints or faults."""

import numpy as np
import pytest
from format_writers import EPOCH, write_mcap
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

import certidyn as cd

STORE = get_typestore(Stores.LATEST)
T = np.arange(100) / 50
U, Y = np.random.default_rng(0).standard_normal((2, 100))


def message(kind, *fields):
    return STORE.types[kind.replace("/", "/msg/")](*fields)


def header(seconds, epoch=EPOCH):
    return message(
        "std_msgs/Header", message("builtin_interfaces/Time", *divmod(epoch + round(1e9 * seconds), 10**9)), ""
    )


def reading(value, *stamp):
    return message("sensor_msgs/Temperature", header(*stamp), value, 0.0)


def write_bag(folder, entries, *, faulty=()):
    """Each entry is a time of arrival, a topic and a message."""
    with Writer(folder / "bag", version=9, storage_plugin=StoragePlugin.MCAP) as bag:
        kinds = {topic: one.__msgtype__ for _, topic, one in entries}
        topics = {topic: bag.add_connection(topic, kind, typestore=STORE) for topic, kind in kinds.items()}
        for topic, definition in faulty:
            connection = bag.add_connection(topic, "own/msg/Odd", msgdef=definition, rihs01="RIHS01_" + "0" * 64)
            bag.write(connection, EPOCH, b"\0\1\0\0\1")
        for arrival, topic, one in sorted(entries, key=lambda entry: entry[0]):
            bag.write(topics[topic], EPOCH + round(1e9 * arrival), STORE.serialize_cdr(one, one.__msgtype__))
    return folder / "bag"


@pytest.mark.parametrize(
    ("slowness", "late", "output", "command", "told"),
    [
        (2, 0, lambda t: (t, 0), lambda t: (t, 0), "stamps in its headers"),
        (2, 0, lambda t: (t, 0), None, "onto the clock of the stamps of /y"),
        (1, 0, lambda t: (t + 0.3,), None, "moved by +0.3 s"),
        (1, 0, lambda t: (t + 0.3,), lambda t: (t,), "moved by +0.3 s"),
        (1, 0.04, lambda t: (t,), None, "on the same clock as the stamps of /y"),
        (1, 0.5, lambda t: (t,), lambda t: (t,), "stamps in its headers"),
        (1, 0, lambda t: (0, 0), None, "no stamps that advance"),
    ],
    ids=["simulated", "simulated and bare", "ahead of bare", "ahead of stamped", "late", "slow sensor", "unset"],
)
def test_topics_share_one_clock(tmp_path, slowness, late, output, command, told):
    entries = [(slowness * t, "/another", reading(0.0, t + 5)) for t in T]
    entries += [(slowness * t + late, "/y", reading(y, *output(t))) for t, y in zip(T, Y, strict=True)]
    for t, u in zip(T, U, strict=True):
        entries.append((slowness * t, "/u", reading(u, *command(t)) if command else message("std_msgs/Float64", u)))
    inputs = "/u.temperature" if command else "/u.data"
    [run] = cd.read(write_bag(tmp_path, entries), outputs="/y.temperature", inputs=inputs, resample=True)
    assert run.dt == pytest.approx(0.02)
    np.testing.assert_allclose(np.c_[run.inputs, run.outputs], np.c_[U, Y], atol=1e-4)
    assert any(note.startswith("bag: /u was timed by") and told in note for note in run.notes)


def test_each_joint_has_its_own_channels(tmp_path):
    def joints(t, **positions):
        arrays = np.array(list(positions.values())), np.empty(0), np.empty(0)
        return t, "/joint_states", message("sensor_msgs/JointState", header(t), list(positions), *arrays)

    entries = [
        joints(t, elbow=y, wrist=u) if row % 3 != 1 else joints(t, wrist=u, elbow=y)
        for row, (t, u, y) in enumerate(zip(T, U, Y, strict=True))
    ]
    path = write_bag(tmp_path, entries + [joints(t + 0.001, finger=t) for t in T[50::2]])
    for names in ("position.elbow,position.wrist", "/joint_states.position[0],/joint_states.position[1]"):
        [run] = cd.read(path, outputs=names)
        assert (run.outputs.T.tolist(), run.dt) == ([Y.tolist(), U.tolist()], 0.02)
    [run] = cd.read(path, outputs="finger")
    assert (run.outputs[:, 0].tolist(), run.dt) == (T[50::2].tolist(), 0.04)


@pytest.mark.parametrize("definition", ["float64 longer", "other/Absent part", "no definition ! at all"])
def test_a_topic_that_cannot_be_decoded_stops_no_other(tmp_path, definition):
    entries = [(t, "/y", reading(y, t)) for t, y in zip(T, Y, strict=True)]
    path = write_bag(tmp_path, entries, faulty=[("/odd", definition)])
    assert cd.read(path, outputs="temperature")[0].outputs[:, 0].tolist() == Y.tolist()
    with pytest.raises(cd.InputError, match="topic /odd of bag cannot be decoded"):
        cd.read(path, outputs="/odd.longer")


@pytest.mark.parametrize("storage", StoragePlugin)
def test_a_topic_that_is_not_cdr_stops_no_other(tmp_path, storage):
    with Writer(tmp_path / "bag", version=9, storage_plugin=storage) as bag:
        own = bag.add_connection("/y", "sensor_msgs/msg/Temperature", typestore=STORE)
        odd = bag.add_connection("/odd", "std_msgs/msg/Float64", typestore=STORE, serialization_format="json")
        for t, y in zip(T, Y, strict=True):
            bag.write(own, EPOCH + round(1e9 * t), STORE.serialize_cdr(reading(y, t), own.msgtype))
            bag.write(odd, EPOCH + round(1e9 * t), b'{"data": 1.5}')
    assert cd.read(tmp_path / "bag", outputs="temperature")[0].outputs[:, 0].tolist() == Y.tolist()
    with pytest.raises(cd.InputError, match="topic /odd of bag cannot be decoded"):
        cd.read(tmp_path / "bag", outputs="/odd.data")


@pytest.mark.parametrize(("share", "fewest"), [(0.5, 40), (0.99, 100)])
def test_a_cut_mcap_file_gives_its_whole_messages(tmp_path, share, fewest):
    path = write_mcap(tmp_path, T, U, Y)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    for source in (path, path.parent):
        [run] = cd.read(source, outputs="vector.y")
        assert len(run) >= fewest and run.outputs[:, 0].tolist() == Y[: len(run)].tolist()
        assert any("cut short" in note for note in run.notes)


def test_a_definition_in_idl(tmp_path):
    definition = "=" * 80 + "\nIDL: own/msg/Level\nmodule own { module msg { struct Level { double height; }; }; };\n"
    with Writer(tmp_path / "bag", version=9, storage_plugin=StoragePlugin.MCAP) as bag:
        connection = bag.add_connection("/tank", "own/msg/Level", msgdef=definition, rihs01="RIHS01_" + "0" * 64)
        for t, y in zip(T, Y, strict=True):
            bag.write(connection, EPOCH + round(1e9 * t), b"\0\1\0\0" + y.astype("<f8").tobytes())
    assert cd.read(tmp_path / "bag", outputs="height")[0].outputs[:, 0].tolist() == Y.tolist()
