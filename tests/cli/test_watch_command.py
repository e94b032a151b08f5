import json
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from support import SECOND_ORDER, run_cli, white_run, write_log

import certidyn as cd

OPTIONS = ("--model", "linear", "--states", "x0,x1", "--inputs", "u", "--time", "t", "--tolerance", "0.03", "--json")
RUN = white_run(SECOND_ORDER, 3000)


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "log.csv", RUN)


@pytest.fixture(scope="module")
def stop():
    monitor = cd.Monitor(cd.Linear(), 0.03)
    monitor.update(RUN.states, RUN.inputs)
    return monitor.stopped_at


def watch(capsys, *words):
    code, out, err = run_cli(capsys, "watch", *words)
    return code, json.loads(out.splitlines()[-1]) if out else None, err


def test_a_growing_file_with_half_written_lines_stops_where_python_does(capsys, log, stop, tmp_path):
    text = log.read_bytes().replace(b"\n", b"\r\n")
    log.write_bytes(text[:50])

    def grow():
        for first in range(50, len(text), 40_001):
            time.sleep(0.15)
            with log.open("ab") as file:
                file.write(text[first : first + 40_001])

    writer = threading.Thread(target=grow)
    writer.start()
    code, last, _ = watch(capsys, log, *OPTIONS, "--idle", 5, "--save", tmp_path / "model.json")
    writer.join()
    assert (code, last["event"], last["stopped_at"]) == (0, "stop", stop)
    assert cd.load(tmp_path / "model.json").certificate.radius <= 0.03


def test_a_log_that_ends_early_is_resumed_without_loss(capsys, log, stop, tmp_path):
    text, words = log.read_bytes(), (log, *OPTIONS, "--idle", 0, "--state", tmp_path / "state.json")
    log.write_bytes(text[:50_017])
    code, last, err = watch(capsys, *words)
    assert (code, last["event"], last["samples"]) == (4, "ended", text[:50_017].count(b"\n") - 1)
    assert "no line end" in err
    assert watch(capsys, *words, "--gain", "5%")[0] == 2
    write_log(log, white_run(SECOND_ORDER, 3000, 1))
    assert "--new-run" in watch(capsys, *words)[2]
    log.write_bytes(text)
    assert watch(capsys, *words)[1]["stopped_at"] == stop


def test_an_interrupt_on_standard_input_keeps_every_row(log, tmp_path):
    command = [sys.executable, "-m", "certidyn", "watch", *OPTIONS, "--state", tmp_path / "state.json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"".join(log.read_bytes().splitlines(keepends=True)[:301]))
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["event"] == "progress"
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert cd.load(tmp_path / "state.json").samples == 300


def test_gaps_and_missing_values_are_not_spanned(capsys, log, tmp_path):
    lines = log.read_text().splitlines(keepends=True)[:401]
    lines[200] = lines[200].rsplit(",", 1)[0] + ",\n"
    log.write_text("".join(lines[:150] + lines[160:]))
    watch(capsys, log, *OPTIONS, "--idle", 0, "--save", tmp_path / "model.json")
    batch = cd.fit(cd.read(log, states=["x0", "x1"], inputs="u", time="t"), cd.Linear())
    np.testing.assert_allclose(cd.load(tmp_path / "model.json").system.A, batch.system.A)


def test_an_approximate_stop_has_its_own_exit_code(capsys, tmp_path):
    run = white_run(SECOND_ORDER, 3000, noise=lambda rng, shape: rng.laplace(size=shape))
    code, last, _ = watch(capsys, write_log(tmp_path / "log.csv", run), *OPTIONS, "--idle", 0)
    assert (code, last["grade"]) == (3, "approximate")


def test_a_bad_cell_is_reported_with_its_line(capsys, log):
    lines = log.read_text().splitlines(keepends=True)
    lines[499] = "498,oops,1,1\n"
    log.write_text("".join(lines))
    code, _, err = watch(capsys, log, *OPTIONS, "--idle", 0)
    assert code == 2
    assert "line 500" in err


def test_plan_answers_both_ways_from_a_saved_pilot(capsys, tmp_path):
    pilot, path = cd.fit(RUN, cd.Linear()), tmp_path / "pilot.json"
    cd.save(pilot, path)
    answer = json.loads(run_cli(capsys, "plan", path, "--gain", "1%", "--json")[1])
    assert answer["certified"] == cd.plan(pilot, cd.Tolerance(gain=0.01)).certified
    assert "After 9,000 samples" in run_cli(capsys, "plan", path, "--duration", 9000)[1]
    assert run_cli(capsys, "plan", path)[0] == 2


def test_a_change_of_the_plant_is_reported(capsys, tmp_path):
    run = white_run(SECOND_ORDER, 4000)
    inputs = run.inputs * np.where(np.arange(len(run.inputs)) < 300, 1, 1 / 1.3)[:, None]
    log = write_log(tmp_path / "log.csv", cd.Trajectory(run.states, inputs, dt=run.dt))
    code, last, _ = watch(capsys, log, *OPTIONS, "--idle", "0.1", "--save", tmp_path / "model.json")
    assert code == 3 and 300 <= last["changed_at"] <= 340 and "The plant changed" in last["status"]
    assert np.linalg.norm(cd.load(tmp_path / "model.json").system.B - 1.3 * SECOND_ORDER.B) <= 0.03
