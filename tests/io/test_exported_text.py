"""Text as oscilloscopes, historians and spreadsheets in several languages save it."""

import json
import shlex

import numpy as np
import pytest
from support import run_cli

import certidyn as cd
from certidyn.io.formats.options import FileOptions
from certidyn.io.formats.sources import log_pieces

U, Y = np.random.default_rng(0).normal(20, 3, (2, 24)).round(2)


def table(heading, row):
    """In the `row`, k counts the samples, and t is their time at 1 kHz."""
    return heading + "".join(row.format(k=k, t=k / 1000, u=U[k], y=Y[k]) + "\n" for k in range(len(Y)))


YOKOGAWA = (
    '"Model Name","DLM2000"\n"TraceName","CH1","CH2"\n"BlockSize",24,24\n"VUnit","V","V"\n"SampleRate",1000.0,1000.0\n'
    '"HUnit","s","s"\n"DisplayPointNo.",1,1\n"Date","2024/03/01","2024/03/01"\n"Time","10:00:00.12","10:00:00.12"\n\n'
)
TEKTRONIX = (
    table("", ",,,{t},{y},").replace(",,", "Record Length,2.4e+01,", 1).replace("\n,,", "\nSample Interval,1e-3,", 1)
)


@pytest.mark.parametrize(
    ("text", "name", "time", "start"),
    [
        (
            table("X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-1.2e-02,1e-03\n", "1{k:02},{u},{y},"),
            "CH2",
            None,
            0.088,
        ),
        (table("sep=,\nCH1,START,INCREMENT,\nVolt,-1.2e-02,1.0e-03\n", "{y:e},"), "CH1", None, -0.012),
        (table("CH1V,CH2V,t0 =-6.0e-03, tInc = 1.0e-03,\n", "{u},{y},,"), "CH2V", None, -0.006),
        (table("x-axis,1,2\nsecond,Volt,Volt\n", "{t:+E},{u:+E},{y:+E}"), "2", "x-axis", 0),
        (table("Record Length,Analog:24\nSource,CH1,CH2\nSecond,Value,Value\n", "{t},{u},{y}"), "CH2", 0, 0),
        (table("Sample Rate,1e8\nHorizontal Scale, 0.00001\nSecond,Volt\n", "{t},{y}"), "Volt", "Second", 0),
        (table(YOKOGAWA, ",{u:E},{y:E}"), "CH2", None, 0),
        (TEKTRONIX, 4, None, 0),
        (table("Time interval  :,1000.0uS\n\nindex,CH1(mV)\n", "{k},{y}"), "CH1", None, 0),
        (table("# rig 4\n# fs = 1 kHz\nu y\n", "{u} {y}"), "y", None, 0),
    ],
    ids=range(10),
)
def test_an_instrument_gives_its_names_and_its_step(write, text, name, time, start):
    [run] = cd.read(write(text), outputs=name, time=time)
    assert run.outputs[:, 0].tolist() == Y.tolist()
    assert (run.dt, run.start, run.time_unit) == (pytest.approx(1e-3), pytest.approx(start), "s")


def test_a_stated_rate_counts_on_through_the_pieces_of_a_file(write):
    path = write(table("# fs = 2 Hz\nu,y\n", "{u},{y}\n").replace("\n\n", "\n# remark\n", 2))
    pieces = log_pieces(path, "log", FileOptions(), ["y"], 10)
    fetched = [log.tables[0].fetch({"c2": 2}) for log in pieces]
    times = [times if states is None else times[states == 0] for [times], states in fetched]
    assert len(times) > 2 and np.concatenate(times).tolist() == (np.arange(24) / 2).tolist()


@pytest.mark.parametrize(
    "heading",
    [
        "Tag,FIC1.OP,TIC1.PV\nDescription,Steam valve,Top heat\nUnits,%,degC\n",
        "Time,FIC1.OP,TIC1.PV\n,Steam valve,Top\n",
    ],
)
def test_descriptions_under_the_tags_are_not_their_names(write, heading):
    [run] = cd.read(write(table(heading, "3/14/2024 1:{k:02} PM,{u},{y}")), outputs="TIC1.PV", time=0)
    assert (run.outputs[:, 0].tolist(), run.dt) == (Y.tolist(), 60)


@pytest.mark.parametrize(
    ("stamp", "start", "step"),
    [
        ("2024-03-14 13:00:00:{k:02}0", "2024-03-14T13", 0.01),
        ("20240314T13{k:02}00", "2024-03-14T13", 60),
        ("2024031413{k:02}00", "2024-03-14T13", 60),
        ("2024. 03. 14. 13:{k:02}:00", "2024-03-14T13", 60),
        ("14. 3. 2024 13:{k:02}:00", "2024-03-14T13", 60),
        ("14.3.2024 13.{k:02}", "2024-03-14T13", 60),
        ("2024年3月14日 13:{k:02}:00", "2024-03-14T13", 60),
        ("14/03/2024 1:{k:02}:00 p.\u00a0m.", "2024-03-14T13", 60),
        ("3/14/2024 1:{k:02}:00\u202fPM", "2024-03-14T13", 60),
        ("14-Mär-24 13:{k:02}:00", "2024-03-14T13", 60),
        ("14 juil. 2024 13:{k:02}:00", "2024-07-14T13", 60),
        ("10:{k:02}.5", "1970-01-01T00:10:00.5", 1),
        ("0 days 00:00:{k:02}", "1970-01-01", 1),
    ],
)
def test_times_in_other_spellings(write, stamp, start, step):
    [run] = cd.read(write(table("when;u;y\n", stamp + ";{u};{y}")), outputs="y", time="when")
    assert (len(run), run.dt) == (24, pytest.approx(step))
    assert run.start == np.datetime64(start, "ms").astype(int) / 1000


def test_errors_and_truths_of_other_languages(write):
    [run] = cd.read(write("y;on\n1,5;WAHR\n#NV;FALSCH\n#¡VALOR!;VRAI\n2;FAUX\n"), outputs="y", inputs="on")
    np.testing.assert_array_equal(np.c_[run.outputs, run.inputs].T, [[1.5, np.nan, np.nan, 2], [1, 0, 1, 0]])


@pytest.mark.parametrize(
    "names", ["SP,PV,OP", "OP,SP,PV", "TIC101.PV,TIC101.OP,TIC101.SP", "Temp_SP,Temp_PV,Output (%)"]
)
def test_the_suggested_call_has_a_controller_s_output_as_the_input(write, capsys, names):
    words = shlex.split(run_cli(capsys, "fit", write(table(f"t,{names}\n", "{k},{u},{y},{u}")))[2].splitlines()[-1])
    outputs, inputs = (words[words.index(flag) + 1] for flag in ("--outputs", "--inputs"))
    assert outputs.endswith("PV") and inputs.endswith(("OP", "Output (%)"))


def test_the_columns_are_listed_as_json(write, capsys):
    path = write(table("t,y\ns,K\n", "{t},{y}"))
    code, text, _ = run_cli(capsys, "columns", path, "--json")
    [log] = json.loads(text)["logs"]
    found = [[column[key] for key in ("name", "unit", "rows", "step", "is_time")] for column in log["columns"]]
    assert (code, found) == (0, [["t", "s", 24, pytest.approx(1e-3), True], ["y", "K", 24, pytest.approx(1e-3), False]])
    assert run_cli(capsys, "columns", path)[1].endswith("--outputs y --time t\n")


@pytest.mark.parametrize(
    ("start", "name"), [(b"\xa3\x95\x80\x80Y", "ArduPilot"), (b"CDF\x01\0", "netCDF"), (b"<?xml version", "XML")]
)
def test_a_known_format_is_refused_by_its_name(tmp_path, start, name):
    (tmp_path / "log.dat").write_bytes(start + b"\n1,2\n3,4\n")
    with pytest.raises(cd.InputError, match=name):
        cd.read(tmp_path / "log.dat", outputs=0)
