"""Files that a release wrote must open, whole, in every later one. Never rewrite an archive here: add one."""

import copy
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from released_numbers import FUNCTIONS, numbers_of

import certidyn as cd
from certidyn.io.saved.codec import encode
from certidyn.io.saved.migration import migrated
from certidyn.io.saved.saving import VERSION, to_json

HERE = Path(__file__).parent
NUMBERS = json.loads((HERE / "numbers1.json").read_text())
NUMBERS_2 = json.loads((HERE / "numbers2.json").read_text())


@pytest.fixture(scope="module")
def version_1(tmp_path_factory):
    folder = tmp_path_factory.mktemp("version1")
    for archive in HERE.glob("version1*.zip"):
        with zipfile.ZipFile(archive) as files:
            files.extractall(folder)
    assert {path.name for path in folder.iterdir()} == set(NUMBERS)
    return folder


def assert_contains(new, old):
    """Everything in the old document is in the new one."""
    if isinstance(old, dict):
        for key in old.keys() - {"summary"}:
            assert_contains(new[key], old[key])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_contains(*pair)
    else:
        assert new == (pytest.approx(old, rel=1e-12) if isinstance(old, float) else old)


@pytest.mark.parametrize("name", NUMBERS)
def test_a_version_1_file_opens_whole(version_1, name):
    old = json.loads((version_1 / name).read_text())
    untouched = copy.deepcopy(old)
    present = migrated(old)
    assert old == untouched
    item = cd.load(version_1 / name, functions=FUNCTIONS)
    assert str(item)
    assert_contains(json.loads(to_json(item)), present | {"version": VERSION})


def assert_gives(path, released):
    numbers = numbers_of(cd.load(path, functions=FUNCTIONS))
    for key, expected in released.items():
        if isinstance(expected, str):
            assert numbers[key] == expected
        else:
            np.testing.assert_allclose(numbers[key], expected, rtol=1e-7, atol=1e-10, err_msg=key)


@pytest.mark.parametrize("name", NUMBERS)
def test_a_version_1_file_gives_the_numbers_that_its_release_gave(version_1, name):
    assert_gives(version_1 / name, NUMBERS[name])


def test_a_fresh_process_loads_every_kind(version_1):
    program = (
        "import pathlib, sys, certidyn\n"
        "for path in pathlib.Path(sys.argv[1]).iterdir():\n"
        "    certidyn.load(path, functions=dict.fromkeys(sys.argv[2:], abs))"
    )
    subprocess.run([sys.executable, "-c", program, version_1, *(one.__name__ for one in FUNCTIONS)], check=True)


@pytest.mark.parametrize(
    ("version", "name"),
    [(version, name) for version in (2, 3) for name in zipfile.ZipFile(HERE / f"version{version}.zip").namelist()],
)
def test_a_later_file_opens_whole(version, name, tmp_path):
    with zipfile.ZipFile(HERE / f"version{version}.zip") as files:
        path = Path(files.extract(name, tmp_path))
    old = json.loads(path.read_text())
    written = {"format": "certidyn", "version": version} | encode(cd.load(path))
    assert_contains(written, {key: value for key, value in old.items() if key not in ("sections", "checksum")})


@pytest.mark.parametrize("name", sorted(set(zipfile.ZipFile(HERE / "version2.zip").namelist()) - {"monitor.json"}))
def test_a_version_2_file_gives_the_numbers_that_its_release_gave(name, tmp_path):
    with zipfile.ZipFile(HERE / "version2.zip") as files:
        assert_gives(files.extract(name, tmp_path), NUMBERS_2[name])


def test_a_version_2_monitor_stands_where_it_stood_and_refits_its_samples(tmp_path):
    """The file holds samples and the last decision, and no fit. So its result is today's fit of those samples."""
    with zipfile.ZipFile(HERE / "version2.zip") as files:
        path = Path(files.extract("monitor.json", tmp_path))
    monitor, held, released = cd.load(path), json.loads(path.read_text())["checkpoint"], NUMBERS_2["monitor.json"]
    assert monitor.status() == "400 samples, about 2892 to go."
    assert (monitor.samples, monitor.shortfall) == (released["samples"], held["standing"]["shortfall"])

    numbers, run = numbers_of(monitor), cd.Trajectory(outputs=held["measured"], inputs=held["inputs"])
    for key, expected in numbers_of(cd.fit(run)).items():
        np.testing.assert_array_equal(numbers[key], expected, err_msg=key)
    for key in ("simulated", "predicted", "gain", "step"):
        np.testing.assert_allclose(numbers[key], released[key], atol=1e-4, err_msg=key)
    np.testing.assert_allclose(numbers["estimate"], released["estimate"], rtol=2e-4, atol=1e-4)  # the lag is 10
    width = np.subtract(released["gain_high"], released["gain_low"]).item()
    for key in ("gain_low", "gain_high"):
        np.testing.assert_allclose(numbers[key], released[key], atol=0.1 * width, err_msg=key)

    plant, inputs = monitor.result().system, np.tile(run.inputs, (2, 1))
    monitor.start_run()
    monitor.update(outputs=cd.simulate(plant, len(inputs), inputs, rng=0).outputs[: len(inputs)], inputs=inputs)
    later = monitor.result()
    assert later.rows > 1100 and later.gain.low < plant.gain < later.gain.high
    assert abs(later.gain.value - plant.gain) < width / 2


@pytest.mark.parametrize("version", [1, 2])
def test_a_process_system_with_two_inputs_keeps_its_responses(version, tmp_path):
    A, B = np.zeros((7, 7)), np.zeros((7, 2))
    A[:2, :2], B[:2, 0], A[:2, 2], B[2, 0] = [[0.9, 0.2], [-0.1, 0.7]], [0.1, 0.3], [0.2, 0.1], 1
    A[3, [3, 5, 6]], A[5, 4], A[6, 5], B[4, 1] = [0.8, 0.3, 0.4], 1, 1, 1
    old = cd.LinearSystem(A, B, np.eye(7)[[0]] + np.eye(7)[[3]], K=np.zeros(7), noise_cov=1, warmup=20)
    document = json.loads(to_json(old)) | {"type": "ProcessSystem", "version": version}
    del document["checksum"]
    (tmp_path / "old.json").write_text(json.dumps(document))
    system = cd.load(tmp_path / "old.json")
    np.testing.assert_allclose(system.step_response(30), old.step_response(30), atol=1e-12)
    assert system.warmup == 20 and system.is_output_error
