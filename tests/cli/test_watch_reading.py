"""`watch` reads as `fit` does, and keeps its work however the log or its terminal ends."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import SECOND_ORDER, run_cli, white_run

import certidyn as cd
from certidyn.io.live import follow

RUN = white_run(SECOND_ORDER, 600)
FRAME = pd.DataFrame(
    {"t": 0.5 * np.arange(600), "u": RUN.inputs[:, 0], "a": RUN.states[:-1, 0], "b": RUN.states[:-1, 1]}
)
STAMPS = pd.date_range("2024-03-04 23:55", periods=600, freq="2s")
COLUMNS = ("--states", "a,b", "--inputs", "u", "--model", "linear")
ENDLESS = (*COLUMNS, "--tolerance", "1e-6", "--json")


def lines(frame):
    return frame.to_csv(index=False).splitlines(keepends=True)


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (FRAME.assign(on=FRAME.index >= 100), ("--time", "t", "--where", "on == true")),
        (FRAME.assign(t=STAMPS.strftime("%H:%M:%S")), ("--time", "t", "--encoding", "utf-16")),
        (FRAME.assign(t=STAMPS.strftime("%d/%m/%Y %H:%M:%S")), ("--time", "t", "--date-order", "DMY")),
        (FRAME.drop(index=[101, 350]), ("--time", "t", "--decimate", "3")),
        (FRAME.assign(a=FRAME["a"].where(FRAME.index % 2 == 0)), ("--time", "t", "--resample")),
        (FRAME, ("--dt", "0.25", "--rows", "50:500")),
    ],
    ids=range(6),
)
def test_the_model_sample_time_and_notes_are_those_of_fit(capsys, tmp_path, frame, words):
    log, watched, fitted = tmp_path / "log.csv", tmp_path / "watched.json", tmp_path / "fitted.json"
    frame.to_csv(log, index=False, encoding="utf-16" if "utf-16" in words else "utf-8")
    assert run_cli(capsys, "watch", log, *ENDLESS, *words, "--idle", 0, "--save", watched)[0] == 4
    run_cli(capsys, "fit", log, *COLUMNS, *words, "--save", fitted)
    live, whole = cd.load(watched), cd.load(fitted)
    np.testing.assert_allclose(live.system.A, whole.system.A)
    assert (live.rows, live.channels, live.decimation) == (whole.rows, whole.channels, whole.decimation)
    assert [note for note in live.notes if "log.csv" in note] == [note for note in whole.notes if "log.csv" in note]
    assert live.channels.read_options == whole.channels.read_options


@pytest.mark.parametrize("how", ["moved", "emptied", "moved, without a header", "frozen"])
def test_a_log_is_followed_through_rotation_and_a_frozen_clock(capsys, tmp_path, monkeypatch, how):
    log, text = tmp_path / "log.csv", lines(FRAME)
    log.write_text("".join(text[:201]))
    os.utime(log, (0, 0))
    parts = [text[201:401], text[401:]]

    def write_on(_):
        if parts:
            if how.startswith("moved"):
                log.rename(tmp_path / f"old{len(parts)}.csv")
            with log.open("a" if how == "frozen" else "w") as file:
                file.writelines(text[: how in ("moved", "emptied")] + parts.pop(0))
            os.utime(log, (0, 0))

    monkeypatch.setattr(follow.time, "sleep", write_on)
    words = log, *ENDLESS, "--time", "t", "--state", tmp_path / "state.json"
    code, out, _ = run_cli(capsys, "watch", *words, "--idle", 0.1, "--save", tmp_path / "model.json")
    assert (code, json.loads(out.splitlines()[-1])["samples"], cd.load(tmp_path / "model.json").rows) == (4, 600, 599)
    if "header" not in how:
        code, out, _ = run_cli(capsys, "watch", *words, "--idle", 0)
        assert (code, json.loads(out.splitlines()[-1])["samples"]) == (4, 600)


def test_the_rows_above_a_bad_cell_are_saved(capsys, tmp_path):
    text = lines(FRAME)
    text[400] = "199.5,oops,1,1\n"
    (tmp_path / "log.csv").write_text("".join(text))
    files = "--save", tmp_path / "model.json", "--state", tmp_path / "state.json"
    code, _, message = run_cli(capsys, "watch", tmp_path / "log.csv", *ENDLESS, "--time", "t", "--idle", 0, *files)
    assert (code, "line 401" in message) == (2, True)
    assert (cd.load(tmp_path / "state.json").samples, cd.load(tmp_path / "model.json").rows) == (399, 398)


def test_a_hang_up_saves_the_model_though_nobody_listens(tmp_path):
    (tmp_path / "log.csv").write_text("".join(lines(FRAME)))
    words = "watch", tmp_path / "log.csv", *ENDLESS, "--save", tmp_path / "model.json"
    with subprocess.Popen(
        [sys.executable, "-m", "certidyn", *words],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # the tests may run under nohup
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) >= 0
    assert cd.load(tmp_path / "model.json").rows == 599
