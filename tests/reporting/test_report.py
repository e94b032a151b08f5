"""Reports in Python and on the command line."""

import json
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
import typer
from support import SECOND_ORDER, run_cli, white_run, write_log

import certidyn as cd
from certidyn.cli.commands.report import command
from certidyn.estimation.results.sections import Table
from certidyn.guarantees.checks.rules import RULES
from certidyn.reporting.blocks import Picture
from certidyn.reporting.fit_page import CHECKS
from certidyn.reporting.report import report

RUN = white_run(SECOND_ORDER, 300)


def blocks(made, kind):
    return [block for section in made.page.sections for block in section.blocks if isinstance(block, kind)]


def titles(made):
    return [block.title for block in blocks(made, Picture)]


def test_every_check_is_explained():
    assert set(RULES) <= set(CHECKS)


def test_a_loaded_fit_keeps_its_numbers_and_shows_scores_for_signals(tmp_path):
    result = cd.fit(RUN, cd.Bilinear(), validation=white_run(SECOND_ORDER, 100, 1))
    cd.save(result, tmp_path / "model.json")
    fresh, loaded = report(result), report(cd.load(tmp_path / "model.json"))
    assert titles(fresh) == ["Measured against simulated", "On the validation log", "Residuals", "Coefficients"]
    assert titles(loaded) == ["How well it predicts", "Coefficients"]
    tables = [blocks(made, Table)[:-1] for made in (fresh, loaded)]
    assert tables[0] == tables[1] != []
    assert fresh._repr_html_() in fresh.html
    assert "<html" not in fresh._repr_html_()


@pytest.mark.parametrize(
    ("item", "options", "message"),
    [
        (SECOND_ORDER, {}, "Got LinearSystem"),
        (cd.lqr(SECOND_ORDER, 1, 1), {"data": RUN}, "uses no log"),
        (cd.fit(RUN, cd.Linear()), {"data": cd.Trajectory(np.ones(9))}, "channels"),
    ],
)
def test_bad_input_leaves_an_earlier_report_alone(tmp_path, item, options, message):
    (path := tmp_path / "report.html").write_text("earlier")
    with pytest.raises(cd.InputError, match=message):
        report(item, path, **options)
    assert path.read_text() == "earlier"


@pytest.fixture
def saved(tmp_path):
    run = replace(RUN, dt=0.5)
    cd.save(cd.fit(run[:300], cd.Bilinear()), tmp_path / "model.json")
    return tmp_path / "model.json", write_log(tmp_path / "my log.csv", run)


def run_report(*words):
    app = typer.Typer()
    app.command()(command)
    app([str(word) for word in words], prog_name="report", standalone_mode=False)


def test_the_command_takes_the_models_columns_and_records_itself(saved):
    run_report(*saved, "--title", "Rig")
    page = saved[0].with_suffix(".html").read_text(encoding="utf-8")
    assert "<h1>Rig</h1>" in page
    assert "Measured against simulated" in page
    words = shlex.split(re.findall(r'<p class="code">(.*)</p>', page)[-1].replace("&#x27;", "'"))
    assert words[:2] == ["certidyn", "report"]
    saved[0].with_suffix(".html").unlink()
    run_report(*words[2:])
    assert saved[0].with_suffix(".html").read_text(encoding="utf-8") == page


def test_the_command_refuses_to_replace_an_input_or_ignore_an_option(saved):
    for words, message in ((("-o", saved[0]), "also an input"), (("--time", "t"), "none was given")):
        with pytest.raises(cd.InputError, match=message):
            run_report(saved[0], *words)
    assert not saved[0].with_suffix(".html").exists()


def test_fit_writes_a_report_beside_its_json(capsys, saved, tmp_path):
    words = ["fit", saved[1], "--states", "x0,x1", "--inputs", "u", "--model", "bilinear", "--no-offset", "--json"]
    code, out, _ = run_cli(capsys, *words, "--report", page := tmp_path / "fit.html")
    assert (code, json.loads(out)["type"]) == (0, "BilinearResult")
    assert set(map(str, words[2:])) <= set(page.read_text(encoding="utf-8").split("<h3>Command")[1].split())
    for clash in (["--report", saved[1]], ["--report", page, "--save", page]):
        assert run_cli(capsys, *words, *clash)[0] == 2
    assert page.read_text(encoding="utf-8").startswith("<!DOCTYPE html>")
