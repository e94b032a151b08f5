"""The survey of many loops, from runs and from a historian's tags."""

import csv
import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from plant_fleet import DT, logged_loop
from scipy import signal
from support import run_cli

import certidyn as cd
from certidyn.fleet.performance import autocovariance, cycle_of, variance_ratio
from certidyn.io.historian import open_loops
from certidyn.io.parsing.loop_tags import split_tag

KINDS = "healthy", "sticky", "cycling load", "sluggish", "downstream"


@pytest.fixture(scope="module")
def fleet():
    truths = {kind: logged_loop(kind, 2, 4000) for kind in KINDS}
    truths["tested"] = logged_loop("sluggish", 2, 4000, moves=2, blemished=True)
    return truths, cd.survey({name: truth.run for name, truth in truths.items()})


def frame(names, rows=400):
    """Tags that tell where they came from: each has its position as its level."""
    rng, times = np.random.default_rng(0), np.datetime64("2025-03-01T00:00:00") + 10 * np.arange(rows)
    return pd.DataFrame({"time": times} | {name: place + rng.random(rows) / 2 for place, name in enumerate(names)})


def test_each_kind_of_loop_is_named_and_the_worst_comes_first(fleet):
    _, survey = fleet
    assert [loop.name for loop in survey.loops if loop.valve] == [survey.loops[0].name] == ["sticky"]
    assert survey["cycling load"].concerns == ["oscillation"]
    assert survey["sluggish"].concerns == survey["tested"].concerns == ["sluggish"]
    assert survey["healthy"].concerns == []


def test_the_settings_in_use_and_the_time_in_manual_are_recovered(fleet):
    truths, survey = fleet
    for name, truth in truths.items():
        assert (survey[name].settings.kp, survey[name].settings.ti) == pytest.approx((truth.kp, truth.ti), rel=0.15)
        assert survey[name].manual == pytest.approx(truth.manual, abs=0.005)


def test_a_loop_with_moves_has_a_model_and_any_other_a_test_that_gives_one(fleet):
    truths, survey = fleet
    tested, quiet = survey["tested"], survey["healthy"]
    assert all(any(first < move < last for first, last in tested.stretches) for move in truths["tested"].moves)
    assert tested.result.gain.low < truths["tested"].gain < tested.result.gain.high
    assert tested.improvement > 0.5
    assert (quiet.has_model, quiet.stretches, quiet.findings[-1].code) == (False, (), "no model")
    played = logged_loop("healthy", 2, 4000, test=quiet.test).run[: round(5 * quiet.test.hold / DT)]
    assert cd.fit(played).verdict.usable_for_control


def test_loops_that_cycle_with_one_period_are_grouped(fleet):
    _, survey = fleet
    loop = survey["cycling load"]
    others = [replace(loop, name=f"times {ratio}", period=ratio * loop.period) for ratio in (1.02, 1.5)]
    [group] = replace(survey, loops=(loop, *others)).groups
    assert {one.name for one in group} == {"cycling load", "times 1.02"}


def test_the_period_of_a_cycle_is_found_through_gaps_and_a_wander_has_none():
    rng = np.random.default_rng(0)
    wander = signal.lfilter([0.2], [1, -0.98], rng.standard_normal(5000))
    errors = wander + 1.5 * np.sin(2 * np.pi * np.arange(5000) / 37)
    errors[1000:1700] = np.nan
    assert cycle_of(errors).period == pytest.approx(37, rel=0.01)
    assert cycle_of(wander) is None


def test_the_variance_ratio_is_that_of_the_theory():
    errors = signal.lfilter([1], [1, -0.9], np.random.default_rng(0).standard_normal(100_000))
    assert variance_ratio(autocovariance(errors), 3) == pytest.approx(1 / (1 - 0.9**8), rel=0.05)


@pytest.mark.parametrize("labels", [("AUTO", "Man"), (3, 7)])
def test_a_logged_mode_tells_manual_from_a_limit(labels):
    run, rows = logged_loop("healthy", 0, 1000).run, np.arange(1000)
    inputs = np.where(rows < 200, 100, np.where(rows >= 700, 0, run.inputs[:, 0]))
    [loop] = cd.survey({"a": replace(run, inputs=inputs, modes=np.where(rows < 700, *labels))}).loops
    assert (loop.manual, loop.at_limit) == (0.3, 0.2)
    assert {"manual", "at limit"} <= set(loop.concerns)


def by_hand(levels, rows=3000):
    """A lag of gain 1.5 under PI control, whose valve an operator holds at some levels for 200 rows each."""
    noise, table, state, command, error = np.random.default_rng(0).standard_normal(rows), [], 0.0, 50.0, 0.0
    for row in range(rows):
        before, error = error, -round(state + 0.05 * noise[row], 3)
        is_manual = 0 <= (step := row // 200 - 5) < len(levels)
        command = levels[step] if is_manual else min(command + error - before + error / 20, 100)
        table.append([60 - error, round(command, 3)])
        state += (1.5 * (table[max(row - 3, 0)][1] - 50) - state) / 20
    return cd.Trajectory(outputs=np.array(table)[:, 0], inputs=np.array(table)[:, 1], setpoints=np.full(rows, 60))


def test_a_bump_test_by_hand_gives_a_model_and_a_shut_valve_leaves_the_routine_as_it_is():
    unused = replace(by_hand([]), setpoints=np.zeros(3000))
    found = cd.survey({"bump": by_hand([50, 58, 42]), "shut": by_hand([50, 0, 0]), "calm": by_hand([]), "sp": unused})
    assert (found["bump"].manual, found["bump"].at_limit) == pytest.approx((0.2, 0), abs=0.002)
    assert found["bump"].gain.value == pytest.approx(1.5, rel=0.02)
    assert not found["shut"].stretches
    assert found["sp"].concerns == ["offset"]
    for name in ("shut", "sp"):
        assert found[name].test.size == pytest.approx(found["calm"].test.size, rel=0.2)


def test_a_set_point_and_a_mode_may_be_logged_only_when_they_change(tmp_path):
    run, changes = by_hand([50]), {0: "60,AUTO", 1000: ",MAN", 1200: ",AUTO"}
    rows = (f"{row},{run.outputs[row, 0]},{run.inputs[row, 0]},{changes.get(row, ',')}" for row in range(2000))
    (tmp_path / "log.csv").write_text("\n".join(["time,A.PV,A.OP,A.SP,A.MODE", *rows]))
    assert cd.survey(tmp_path / "log.csv")["A"].manual == pytest.approx(0.1, abs=0.002)


@pytest.mark.parametrize("empty", [["A.MODE"], ["A.SP"], ["A.SP", "A.MODE"]])
def test_a_set_point_or_mode_without_any_value_counts_as_absent(tmp_path, empty):
    table = frame(["A.PV", "A.OP", "A.SP"]).assign(**{"A.MODE": "AUTO"} | dict.fromkeys(empty, ""))
    table.to_csv(tmp_path / "blank.csv", index=False)
    table.drop(columns=empty).to_csv(tmp_path / "absent.csv", index=False)
    assert cd.survey(tmp_path / "blank.csv").records() == cd.survey(tmp_path / "absent.csv").records()


@pytest.mark.parametrize(
    ("tag", "parts"),
    [
        ("TIC101.PV", ("TIC101", "pv")),
        ("unit 2/FIC-7_sp (t/h)", ("unit 2/FIC-7", "sp")),
        ("LIC3OP", ("LIC3", "op")),
        ("FIC200/PID1/OUT.CV", ("FIC200/PID1", "out")),
        ("PV", ("", "pv")),
        ("loop", None),
    ],
)
def test_a_tag_is_split_at_its_ending(tag, parts):
    assert split_tag(tag) == parts


@pytest.mark.parametrize("shape", ["wide", "long", "days"])
def test_tags_are_grouped_in_each_shape_of_export(tmp_path, shape):
    table = frame([f"L{loop}.{ending}" for loop in range(6) for ending in ("OP", "PV", "SP")] + ["T9.PV"])
    parts = {"wide": [table], "long": [table.melt("time", var_name="tag")], "days": [table[:150], table[150:]]}[shape]
    for index, part in enumerate(parts):
        part.to_csv(tmp_path / f"{index}.csv", index=False)
    with open_loops(tmp_path / "*.csv", None, {"exclude": ("2025-03-01 01:00", None)}) as loops:
        assert list(loops) == [f"L{loop}" for loop in range(6)]
        [run] = loops["L4"]
        assert "T9.PV" in loops.notes[0]
    expected = table[["L4.PV", "L4.OP", "L4.SP"]][:360]
    np.testing.assert_allclose(np.hstack([run.outputs, run.inputs, run.setpoints]), expected, rtol=1e-9)
    assert run.dt == 10


def test_a_pattern_finds_roles_that_are_no_endings():
    table = frame(["PV_a", "OP_a", "x"])
    with open_loops(table, "{role}_{loop}", {}) as loops:
        assert (loops["a"][0].names, loops["a"][0].input_names) == (("PV_a",), ("OP_a",))
    with pytest.raises(cd.InputError, match="--pattern"):
        cd.survey(table)
    with pytest.raises(cd.InputError, match="once each"):
        cd.survey(table, pattern="{loop}")
    with pytest.raises(cd.InputError, match="does not go with a survey"):
        cd.survey(table, outputs="x")


def test_a_bad_tag_costs_only_its_row_and_names_stay_text(tmp_path, capsys):
    name = "=1+<b>"
    table = frame([f"{loop}.{ending}" for loop in (name, "spoilt", "dead") for ending in ("PV", "OP")])
    table["spoilt.PV"], table["dead.PV"] = table["spoilt.PV"].astype(object), 5.0
    table.loc[7, "spoilt.PV"] = "1.2.3"
    table.assign(**{"half.PV": 1, "half.SP": 1}).to_csv(tmp_path / "log.csv", index=False)
    files = "--csv", tmp_path / "loops.csv", "--report", tmp_path / "loops.html"
    code, out, _ = run_cli(capsys, "survey", tmp_path / "log.csv", "--json", *files)
    loops = {loop["name"]: loop for loop in json.loads(out)["loops"]}
    assert code == 0
    assert {key: loop["concerns"] for key, loop in loops.items()} == {
        name: "",
        "spoilt": "unreadable",
        "half": "unreadable",
        "dead": "frozen",
    }
    assert "1.2.3" in loops["spoilt"]["findings"][0]["text"]
    with (tmp_path / "loops.csv").open(encoding="utf-8") as file:
        assert f"'{name}" in [row["name"] for row in csv.DictReader(file)]
    page = (tmp_path / "loops.html").read_text(encoding="utf-8")
    assert name not in page
    assert page.count("<img") == 2


def test_a_cluster_gives_the_same_table_and_loops_are_read_as_they_are_needed(fleet, tmp_path):
    distributed, (truths, survey) = pytest.importorskip("distributed"), fleet

    class Lazy(Mapping):
        __len__, __iter__ = (lambda self: 2), (lambda self: iter(["healthy", "lost"]))

        def __getitem__(self, name):
            return truths[name].run if name in truths else cd.read("no such file.csv", outputs="y")

    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "local_directory": str(tmp_path)}
    settings["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **settings) as workers,
        distributed.Client(workers, set_as_default=False) as client,
    ):
        lost, healthy = cd.survey(Lazy(), client=client).records()
    assert lost["concerns"] == "unreadable"
    assert healthy in survey.records()
