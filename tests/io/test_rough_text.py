"""Text as rigs and historians leave it, and text that is no log at all."""

import contextlib
import random

import numpy as np
import pytest

from certidyn.data.errors import InputError
from certidyn.io.parsing.layout import find_layout
from certidyn.io.read import describe, read

Y = [round(20 + 0.37 * k, 3) for k in range(30)]
ROWS = [f"{k},{k % 2},{y:.3f}" for k, y in enumerate(Y)]


def text(*parts, end="\n"):
    return "".join(line + end for part in parts for line in ([part] if isinstance(part, str) else part))


def spoilt(count, cell):
    return [f"{k},{cell},{cell}" for k in range(count)] + ROWS[count:]


@pytest.mark.parametrize(
    ("content", "kept"),
    [
        (text("Rig 4", "", "t,u,y", ROWS, end="\r\r\n"), Y),
        (text("Rig 4", "") + text("t,u,y", ROWS, end="\r\n"), Y),
        (text("Rig 4", "t,u,y", "s,%,K", ROWS[:10], "Rig 4", "\ufefft,u,y", "s,%,K", ROWS[10:]), Y),
        (text("t,u,y", ROWS)[:-1], Y),
        (text("t,u,y", ROWS)[:-3], Y[:-1]),
        (text("t,u,y", ROWS)[:-6], Y[:-1]),
        (text("t,u,y", ROWS)[:-9], Y[:-1]),
        (text("t,u,y", "s,l/min,degC", spoilt(3, "Pt Created")), Y[3:]),
        (text("t,u,y", "sec,counts,mV/V", spoilt(20, "Bad")), Y[20:]),
        (text("t,u,y", "s,Amps,Lux", ROWS), Y),
        (text("t,u,y", spoilt(1, "+9.90000000E+37")), Y[1:]),
        (text("t,u,y,remark", [row + ',"two\nlines"' * (k == 20) for k, row in enumerate(ROWS)]), Y),
        (text(",t,u,y", ["," + row for row in ROWS]), Y),
        (text(",t,u,y", ",s,%,K", ["," + row for row in spoilt(2, "Bad")]), Y[2:]),
    ],
    ids=range(14),
)
def test_no_row_is_lost_or_invented(write, content, kept):
    [run] = read(write(content), outputs="y", inputs="u", time="t")
    assert run.outputs[:, 0].tolist() == kept
    cut = [note for note in run.notes if "cut short" in note]
    assert [content.rpartition("\n")[2] in note for note in cut] == [True] * (kept == Y[:-1])


def test_a_historian_export_that_opens_with_many_states(write):
    stamps = [f"2024-03-01 10:{k // 60:02}:{k % 60:02}" for k in range(400)]
    rows = [f"{stamp},{'Pt Created' if k < 300 else k},Bad" for k, stamp in enumerate(stamps)]
    [run] = read(write(text("Time,TI101,FI102", ",degC,m3/h", rows)), outputs="TI101", time="Time")
    assert run.outputs[:, 0].tolist() == list(range(300, 400))


SCRAPS = [
    *("0", "1", "-1", "2.5", "1,5", "1.250", "1e999", "1e-5", "1d3", ".", "9" * 20, "\u22123", "٣", "5%", "3°C"),
    *("nan", "inf", "Bad", "true", '"', '""', "'", "#", "%", "t", "y", "", " ", "\t", ";", "\r", "\x1f"),
    *("2024-02-30", "2024-03-31", "31.12.99", "01/02/2024", "0000-00-00", "9999-12-31T23:59:59.9999999Z", "1-Jan-24"),
    *("25:61", "999:00", "12:00:00 pm", "02:30:00 CEST", "2024-10-27 02:30:00", "1:00:00.123456789+99"),
]


def scrambled(seed):
    """A small table of one kind of time, with scraps in the place of some cells and between them."""
    rng = random.Random(seed)
    stamp = rng.choice(["{}", "{}.5", "10:00:{:02}", "2024-10-27 02:59:{:02}", "{}/03/2024", "03/04/24 1:{:02} am"])
    rows = [["t", "y"]] + [[stamp.format(k + 1), f"{k}.25"] for k in range(rng.randrange(12))]
    for _ in range(rng.randrange(8)):
        row, scrap = rng.choice(rows), "".join(rng.choices(SCRAPS, k=rng.choice([1, 1, 2])))
        row[rng.randrange(2) : rng.randrange(3)] = [scrap]
    return rng.choice(["\n", "\r\n"]).join(map(rng.choice(",;\t ").join, rows)) + rng.choice(["", "\n"])


def try_to_read(path, seed):
    options = random.Random(seed).choice([{}, {}, {"resample": True}, {"where": "1 > 0"}, {"time_range": (1, None)}])
    with contextlib.suppress(InputError):
        describe(path)
    with contextlib.suppress(InputError):
        return read(path, outputs=1, time=0, **options)
    return []


def test_scrambled_headers_end_in_a_layout_or_an_input_error():
    layouts = []
    for seed in range(1500):
        with contextlib.suppress(InputError):
            layouts.append(find_layout(scrambled(seed).replace("\r", "\n").splitlines(keepends=True), "log"))
    assert len(layouts) > 1000 and all(layout.header.names for layout in layouts)


def test_scrambled_numbers_and_dates_end_in_runs_or_an_input_error(write):
    runs = [run for seed in range(25) for run in try_to_read(write(scrambled(seed)), seed)]
    assert runs and all(np.isfinite(run.outputs).all() and run.dt > 0 for run in runs)


@pytest.mark.parametrize(
    "line",
    [
        "temp:{y},pwm:{u}",
        "temp:{y}\tpwm:{u}\t",
        ">temp:{y} pwm:{u}",
        "temp = {y} °C, state = on | pwm = {u}%",
        "12:00:{t:02}.250 -> temp (C): {y}  Fan speed: 3  pwm: {u}",
        "[2025-01-01 10:00:{t:02}] temp={y} pwm={u}",
        "I ({t}) main: temp={y} pwm={u}",
        "{t}, temp: {y}; pwm: {u};",
    ],
)
def test_a_serial_log_names_its_values_in_every_line(tmp_path, line):
    y, u = np.arange(40) / 4 - 3, np.arange(40) % 7 - 2
    lines = [line.format(t=t, y=y[t], u=u[t]) for t in range(40)]
    lines[25] = lines[25].replace("pwm", "p?m")
    (tmp_path / "serial.txt").write_bytes(
        "\r\n".join(["mp:1", "Ready 1.0", *lines[:9], "Fan on", *lines[9:], ""]).encode()
    )
    [run] = read(tmp_path / "serial.txt", outputs="temp", inputs="pwm", time="time" if "->" in line else None)
    expected = np.where(np.arange(40) == 25, np.nan, [y, u])
    np.testing.assert_array_equal([run.outputs[:, 0], run.inputs[:, 0]], expected)
