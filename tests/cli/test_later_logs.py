"""Later logs are read as the model's own log was."""

import io

import numpy as np
import pandas as pd
import pytest
from support import run_cli, white_run

import certidyn as cd

RUN = white_run(cd.LinearSystem([[0.9]], [0.5], noise_cov=1e-4), 400)
FRAME = pd.DataFrame({"time (s)": 0.5 * np.arange(400), "u": RUN.inputs[:, 0], "x": RUN.states[:-1, 0]})


def fitted(capsys, folder, frame, *words, **saving):
    frame.to_csv(folder / "first.csv", index=False, **saving)
    columns = "--states", "x", "--inputs", "u", "--model", "linear"
    assert not run_cli(capsys, "fit", folder / "first.csv", *columns, *words, "--save", folder / "model.json")[0]
    return folder / "model.json"


def replay(capsys, model, frame, *words, **saving):
    frame.to_csv(model.with_name("later.csv"), index=False, **saving)
    code, table, message = run_cli(capsys, "simulate", model, *words, model.with_name("later.csv"))
    return message if code else pd.read_csv(io.StringIO(table))


def test_the_models_options_apply_unless_they_are_declined(capsys, tmp_path):
    frame = FRAME.assign(x=FRAME["x"].mask(FRAME.index == 100, -999))
    words = "--time", "time", "--missing", "-999", "--decimate", 2, "--encoding", "utf-16"
    model = fitted(capsys, tmp_path, frame, *words, encoding="utf-16")
    table = replay(capsys, model, frame, encoding="utf-16")
    assert table["time"].tolist() == list(range(200)) and table["x"][50] == pytest.approx(FRAME["x"][101])
    assert len(replay(capsys, model, FRAME[::2], encoding="utf-16")) == 200  # it has the model's rate already
    assert len(replay(capsys, model, FRAME, "--like", "none", "--decimate", 2)) == 200
    assert len(replay(capsys, model, FRAME, "--encoding", "utf-8")) == 200
    assert "with encoding='utf-16'" in replay(capsys, model, FRAME)
    [run] = cd.read(tmp_path / "first.csv", like=cd.load(model))
    assert (len(run), run.dt) == (200, 1)


@pytest.mark.parametrize("words", [("--time", 0), ("--dt", 0.5)])
def test_another_rate_is_refused_whatever_the_time_column_is_called(capsys, tmp_path, words):
    model = fitted(capsys, tmp_path, FRAME, *words)
    for name in ("time (s)", "Timestamp"):
        frame = FRAME.rename(columns={"time (s)": name})
        assert len(replay(capsys, model, frame)) == 400
        assert "--resample" in replay(capsys, model, frame[::2])
        signal = frame.drop(columns="x")
        assert len(replay(capsys, model, signal, "--signal")) == 400
        assert "at the model's rate" in replay(capsys, model, signal[::2], "--signal")
    assert len(replay(capsys, model, FRAME[["u", "x"]])) == 400


def test_times_in_another_unit_are_converted(capsys, tmp_path):
    model = fitted(capsys, tmp_path, FRAME, "--time", "time")
    frame = FRAME.rename(columns={"time (s)": "time (ms)"})
    assert "every 0.5 ms" in replay(capsys, model, frame)
    frame["time (ms)"] *= 1000
    assert replay(capsys, model, frame)["time"].tolist() == FRAME["time (s)"].tolist()


@pytest.mark.parametrize("words", [(), ("--resample",)])
def test_rows_without_measurements_are_simulated(capsys, tmp_path, words):
    model = fitted(capsys, tmp_path, FRAME, "--time", "time", *words)
    whole = replay(capsys, model, FRAME)
    table = replay(capsys, model, FRAME.assign(x=FRAME["x"].where(FRAME.index < 30)))
    assert table["x simulated"].tolist() == whole["x simulated"].tolist() and table["x"].count() == 30
    assert ("no reading of 'x'" if words else "--signal") in replay(capsys, model, FRAME.assign(x=np.nan))
