"""Files that a release wrote must open, whole, in every later one. Never rewrite an archive here: add one."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import certidyn as cd

ARCHIVES = sorted(Path(__file__).parent.glob("version*.zip"))
FILES = [(archive, name) for archive in ARCHIVES for name in zipfile.ZipFile(archive).namelist()]


def tank(x, u, p):
    return [p.pump * u[0] - p.drain * x[0]]


def level(x, u, p):
    return [x[0]]


def bend(values):
    return np.tanh(values)


def clipped(matrix):
    return matrix.clip(-1, 1)


FUNCTIONS = [tank, level, bend, clipped]  # of the user, which saved models name


def assert_contains(new, old):
    """Everything in the old document is in the new one."""
    if isinstance(old, dict):
        for key in old.keys() - {"summary", "version"}:
            assert_contains(new[key], old[key])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_contains(*pair)
    else:
        assert new == (pytest.approx(old, rel=1e-12) if isinstance(old, float) else old)


@pytest.mark.parametrize(("archive", "name"), FILES, ids=[f"{archive.stem}/{name}" for archive, name in FILES])
def test_a_released_file_opens_whole(archive, name, tmp_path):
    with zipfile.ZipFile(archive) as files:
        path = Path(files.extract(name, tmp_path))
    item, old = cd.load(path, functions=FUNCTIONS), json.loads(path.read_text())
    assert str(item)
    cd.save(item, tmp_path / "again.json")
    assert_contains(json.loads((tmp_path / "again.json").read_text()), old)
    if "gain" in old.get("summary", {}):
        np.testing.assert_allclose(item.gain.value, old["summary"]["gain"]["value"], rtol=1e-8)
