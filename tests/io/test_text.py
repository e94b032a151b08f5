"""One table, saved the ways that people save it."""

import gzip
import subprocess
import sys

import numpy as np
import pytest

from certidyn.data.errors import InputError
from certidyn.io.read import describe, read

CLEAN = "t,u,y\n0,1,1250.5\n0.5,0,-2.25\n1,1,3\n1.5,0,4.5\n"
BODY = CLEAN.partition("\n")[2]
Y = [1250.5, -2.25, 3, 4.5]
SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "aligned with empty lines": "# t u y\n\n" + BODY.replace(",", " \t ").replace("\n", "\n\n"),
    "mac": "\ufeff" + CLEAN.replace("\n", "\r"),
    "windows with a title": ("Rig 4\n\nRate,2\n\n" + CLEAN).replace("\n", "\r\n"),
    "title of two lines": '"Rig\n4"\n\n' + CLEAN,
    "units": "Rig 4,,\n T , U ,Y\ns,%,degC\n" + BODY,
    "units in names": "t [s],u (%),y (K)\n" + BODY,
    "empty rows": CLEAN.replace("3\n", "3\n\n,,\n") + ",,\n",
    "comments": "# t,u,y\n" + BODY.replace("3\n", "3\n# paused\n") + "Total,2,1255\n",
    "thousands": CLEAN.replace("1250.5", '"1,250.5"').replace("-", "\u2212"),
    "booleans": CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",false,"),
    "units in cells": "t,u,y\n" + BODY.replace("\n", " °C\n"),
    "row names": '"t","u","y"\n' + "".join(f'"{k + 1}",{row}\n' for k, row in enumerate(BODY.split())),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_give_the_same_run(write, text):
    [run] = read(write(text), outputs="y", inputs="u", time="t")
    assert run.outputs[:, 0].tolist() == Y
    assert run.inputs[:, 0].tolist() == [1, 0, 1, 0]
    assert (run.dt, run.start) == (0.5, 0)


@pytest.mark.parametrize("above", ["", "Rig 4\n", "0,1,2\n"])
def test_positions_without_names(write, above):
    [run] = read(write(above + "0.0,1.0,1250.5\n" + BODY.partition("\n")[2]), states=[2], inputs="1")
    assert run.states[:, 0].tolist() == Y


def test_gzip_and_encoding(tmp_path, write):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert read(tmp_path / "a.csv.gz", outputs="y")[0].outputs[:, 0].tolist() == Y
    for encoding in ("cp1252", "utf-16"):
        path = write(CLEAN.replace("y", "y (°C)"), encoding=encoding)
        with pytest.raises(InputError, match="--encoding"):
            read(path, outputs=2)
        assert read(path, outputs=2, encoding=encoding)[0].names == ("y (°C)",)


@pytest.mark.parametrize("hole", ["NaN,NaN", ",", "-200,0", "n/a,0", "inf,0"])
def test_a_run_goes_on_through_a_missing_row(write, hole):
    path = write(f"x,u\n8,0\n4,0\n2,0\n1,0\n{hole}\n-8,0\n-4,0\n-2,0\n-1,0\n")
    [run] = read(path, states="x", inputs="u", missing=-200)
    np.testing.assert_array_equal(run.states[:, 0], [8, 4, 2, 1, np.nan, -8, -4, -2, -1])
    assert "values are missing (1 in 'x'" in run.notes[0]


def test_one_column(write):
    [run] = read(write("x\n1,5\n2\n\n3,25\n4\n"), states="x")
    np.testing.assert_array_equal(run.states[:, 0], [1.5, 2, np.nan, 3.25, 4])


def test_an_undeclared_marker_is_pointed_out(write):
    assert "--missing -999" in read(write("x\n1\n-999\n2\n"), states="x")[0].notes[0]


def test_doubtful_thousands_need_the_option(write):
    path = write("t;y\n0;1,250\n1;2,500\n")
    with pytest.raises(InputError, match="--decimal"):
        read(path, outputs="y")
    assert read(path, outputs="y", decimal=",")[0].outputs[:, 0].tolist() == [1.25, 2.5]
    assert read(path, outputs="y", decimal=".")[0].outputs[:, 0].tolist() == [1250, 2500]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("t,y\n", "0 read, 0 dropped, and at least 2"),
        ("t,y\n0,1\n", "1 read, 1 dropped"),
        ("t,y\n0,NaN\n1,NaN\n2,NaN\n3,NaN\n", "4 read, 4 dropped"),
        ("t,yy\n0,1\n1,2\n", "Did you mean 'yy'"),
        ("Y,Y\n0,1\n1,2\n", "position: 0 or 1"),
        ("t,y\n0,1\n\n1,2\n2,oops\n3,4\n", "line 5 .* 'oops'"),
        ("t,y\n0,1\n1,2,5\n2,3\n3,4\n4,5\n", "line 3 .* does not have the 2 cells"),
        ("t u y\n0 1 1\n1 2\n2 3 3\n3 4 4\n4 5 5\n", "line 3 .* does not have the 3 cells"),
        ("t,y\n0,1\n1,2\ny,t\n2,3\n3,4\n4,5\n", "line 4 .* holds 't'"),
        ('t,y,remark\n0,1,a\n1,2,"b\n2,3,c\n3,4,d\n', "line 3 .* quote open"),
        ("t,y\n0,1,5\n1,2,5\n", "2 names in its header and 3 cells"),
        ("t;y\n" + "0;1\n" * 600 + "1;1,250\n", "line 602 .* '1,250'"),
    ],
)
def test_bad_files_get_one_message(write, text, message):
    with pytest.raises(InputError, match=message):
        read(write(text), outputs="y")


def test_names_and_paths_stay_text(write):
    names = ["<script>", "=1+1", 'a"; drop', "[red]", "it's, odd"]
    path = write('<script>,=1+1,"a""; drop",[red],"it\'s, odd"\n1,2,3,4,5\n6,7,8,9,10\n', "it's [1].csv")
    for chosen in (names, ",".join(names)):
        [run] = read(path, outputs=chosen, missing="') OR ('1", where="=1+1 > 0")
        assert run.names == tuple(names) and run.outputs[1].tolist() == [6, 7, 8, 9, 10]


def test_describe(write):
    [log] = describe(write("day;clock;y;state\n13/01/2024;10:00:00;1,5;idle\n13/01/2024;10:00:01;2;busy\n"))
    assert [column.kind for column in log.columns] == ["date", "clock", "number", "text"]
    assert (log.rows, log.columns[2].values) == (2, ("1,5", "2"))


def test_reading_text_imports_nothing_heavy(write):
    code = (
        "import sys; from certidyn.io.read import read; read(sys.argv[1], outputs='y', time='t'); "
        "assert not {'pandas', 'polars', 'narwhals', 'fastexcel', 'scipy.io'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, write(CLEAN)], check=True)
