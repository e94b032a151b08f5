"""One document, rendered for a terminal, a page and JSON."""

import copy
import json
import pickle
from dataclasses import replace

import pytest
from support import SECOND_ORDER, white_run

import certidyn as cd
from certidyn.data.notes import Note, with_code
from certidyn.estimation.results.sections import Bullets, Formula, Section, Table, Text

RUN = white_run(SECOND_ORDER, 300)


def test_a_section_says_the_same_in_each_rendering():
    table = Table([["a <b>", "1"], ["c", "22"], ["d", "3"]], ["", "value"], most=2)
    section = Section("x", "Title", [table, Text("Said."), Bullets([Note("late", "It is late.")]), Bullets([])], "lead")
    assert str(section).splitlines() == [
        "Title: lead",
        "          value",
        "  a <b>   1",
        "  c       22",
        "  ... and 1 more",
        "  Said.",
        "  - It is late.",
    ]
    assert "<tr><td>a &lt;b&gt;</td><td>1</td></tr>" in section.html()
    assert json.loads(json.dumps(section.as_data()))["blocks"] == [
        {"header": ["", "value"], "rows": table.rows},
        {"text": "Said."},
        {"notes": [{"code": "late", "text": "It is late."}]},
    ]


def test_a_formula_breaks_between_its_parts_only():
    lines = Formula(["y =", *["+ 0.12345 a long name[t-1]"] * 9]).lines()
    assert max(map(len, lines)) <= 100
    assert [line[:8] for line in lines[1:]] == ["      + "] * 2


def test_a_note_is_a_string_that_keeps_its_code():
    note = Note("late", "It is late.")
    assert (note, json.dumps(note), "late" in note) == ("It is late.", '"It is late."', True)
    assert copy.deepcopy(note).code == pickle.loads(pickle.dumps(note)).code == "late"
    assert with_code(["It is late.", note], "late") == (note,)


def test_a_fit_leads_with_its_gain_and_keeps_odd_names_whole():
    name = "flow\n\n(l/s)   <script>"
    result = cd.fit(replace(RUN, input_names=[name]), cd.Linear())
    sections = {section.code: section for section in result.sections()}
    assert list(sections)[:4] == ["verdict", "model", "transfer function", "gain"]
    assert list(sections)[-2:] == ["equations", "bound"]
    assert [row[0] for row in sections["gain"].blocks[0].rows] == [f"{name} -> x0", f"{name} -> x1"]
    assert "<script>" not in result._repr_html_()


@pytest.mark.parametrize(
    ("make", "first"),
    [
        (lambda fit: cd.compare(RUN, [fit]), "comparison"),
        (lambda fit: cd.plan(fit, 0.05), "plan"),
        (lambda fit: cd.lqr(fit, 1, 1), "grade"),
        (lambda fit: cd.Monitor(cd.Linear(), tolerance=0.1), "status"),
        (lambda fit: cd.Study(fit.system).coverage(100, runs=3, rng=0, workers=1), "coverage"),
        (lambda fit: cd.Study(fit.system).stopping_times(1e-6, runs=2, most=100, rng=0, workers=1), "stops"),
    ],
)
def test_everything_prints_its_sections(make, first):
    item = make(cd.fit(RUN, cd.Linear()))
    assert item.sections()[0].code == first
    assert str(item).startswith(str(item.sections()[0]))
    assert item.sections()[0].html() in item._repr_html_()
