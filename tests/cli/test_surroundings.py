"""Commands in the places where people run them: pipes, full disks, old consoles and read-only installs."""

import os
import shutil
import stat
import subprocess
import sys
import threading
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from support import run_cli

import certidyn as cd
from certidyn.io.formats.workspace import Workspace

NAMES = {"names": ["ΔT"], "input_names": ["=1+1"]}
RUN = cd.simulate(cd.LinearSystem([[0.5]], [1], noise_cov=0.01), 200, np.random.default_rng(0).normal(size=200), rng=0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    cd.save(cd.fit(cd.Trajectory(RUN.states, RUN.inputs, **NAMES), cd.Linear()), path)
    return path


def command(*words, **options):
    return subprocess.run([sys.executable, "-m", "certidyn", *map(str, words)], stderr=subprocess.PIPE, **options)


def test_a_pipe_is_written_through_and_names_come_back(capsys, model, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    copier = threading.Thread(target=lambda: (tmp_path / "log.csv").write_bytes(pipe.read_bytes()), daemon=True)
    copier.start()
    assert run_cli(capsys, "simulate", model, "--steps", 9, "--output", pipe)[0] == 0
    copier.join(10)
    assert pipe.is_fifo() and "'=1+1" in (tmp_path / "log.csv").read_text(encoding="utf-8")
    [run] = cd.read(tmp_path / "log.csv", like=cd.load(model))
    assert (run.names, run.input_names, len(run)) == (("ΔT",), ("=1+1",), 9)


def test_a_full_device_gets_one_message_and_stays_a_device(capsys, model, tmp_path):
    full = tmp_path / "full"
    try:
        os.mknod(full, stat.S_IFCHR | 0o600, os.makedev(1, 7))
        full.open("w").close()
    except PermissionError:
        pytest.skip("Device nodes cannot be made here.")
    code, _, message = run_cli(capsys, "simulate", model, "--steps", 9, "--output", full)
    assert (code, message.count("\n"), "No space left" in message, full.is_char_device()) == (2, 1, True, True)
    with full.open("w") as output:
        done = command("--version", stdout=output)
    assert (done.returncode, done.stderr.count(b"\n"), b"No space left" in done.stderr) == (2, 1, True)


def test_standard_output_is_added_to_and_an_old_console_gets_every_name(model, tmp_path):
    (log := tmp_path / "log.csv").write_text("Rig 4\n")
    console = os.environ | {"PYTHONIOENCODING": "cp1252"}
    with log.open("a") as output:
        assert not command("simulate", model, "--steps", 50, "--output", log, stdout=output, env=console).returncode
    assert log.read_text(encoding="utf-8").startswith("Rig 4\ntime,'=1+1,ΔT\n")
    done = command("fit", log, "--states", "ΔT", "--model", "linear", stdout=subprocess.PIPE, env=console)
    assert (done.returncode, rb"\u0394T" in done.stdout) == (0, True)


def test_a_report_ignores_the_users_latex(model, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with matplotlib.rc_context({"text.usetex": True}):
        cd.report(cd.load(model), tmp_path / "report.html")
    assert "data:image/svg" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_read_only_install_without_a_home_runs_with_a_cache_folder(tmp_path):
    """A file in the place of each cache folder stops even the superuser from writing there."""
    package = tmp_path / "site" / "certidyn"
    shutil.copytree(Path(cd.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    places = {
        "PYTHONPATH": str(package.parent),
        "HOME": str(tmp_path / "home"),
        "NUMBA_CACHE_DIR": str(tmp_path / "kernels"),
    }
    code = "import numba, certidyn as cd; print(cd.simulate(cd.LinearSystem([[0.5]], [1]), 2, [1, 1]).states[2, 0])"
    assert subprocess.run([sys.executable, "-c", code], env=places, capture_output=True).stdout == b"1.5\n"
    assert list(tmp_path.glob("kernels/*/*.nbc"))


def test_duckdb_keeps_to_the_thread_limit_and_its_own_folder(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with Workspace() as workspace:
        settings = "SELECT current_setting('threads'), current_setting('temp_directory')"
        assert workspace.connection.execute(settings).fetchone() == (1, str(workspace.folder / "spill"))
    assert not workspace.folder.exists()
