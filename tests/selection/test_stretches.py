"""A long log of a loop is fitted on the stretches that can identify its plant."""

from dataclasses import replace

import numpy as np
import pytest
from awkward_plants import routine_loop
from plant_fleet import DT, logged_loop

import certidyn as cd
from certidyn.estimation.faults.routine import routine_stiction
from certidyn.estimation.screening.informative import informative_stretches, stretches_to_fit
from certidyn.estimation.screening.screen import screen

ROWS = 60_000


def holds(stretches, moment):
    return any(first < moment < last for first, last in stretches)


@pytest.fixture(scope="module")
def fitted():
    loop = logged_loop("healthy", 0, ROWS, moves=3, blemished=True)
    return loop, cd.fit(loop.run)


def test_the_fit_takes_the_moves_and_says_which(fitted):
    loop, result = fitted
    assert len(result.stretches) == 3
    assert all(holds(result.stretches, move) for move in loop.moves)
    assert result.rows == sum((last - first) / DT + 1 for first, last in result.stretches) < ROWS / 4
    assert result.verdict.usable_for_control
    assert result.gain.low < loop.gain < result.gain.high
    [note] = [note for note in result.notes if note.code == "stretches"]
    assert f"from {result.stretches[0][0]:.0f} to {result.stretches[0][1]:.0f} s" in note


def test_the_report_draws_them_also_for_a_saved_fit_with_its_log(fitted, tmp_path):
    loop, result = fitted
    cd.save(result, tmp_path / "model.json")
    loaded = cd.load(tmp_path / "model.json")
    assert loaded.stretches == result.stretches
    page = cd.report(loaded, data=loop.run).html
    assert "The stretches of the log" in page
    assert "Check:" not in page
    assert len(cd.plots.stretches(loop.run).axes[0].patches) == 3


@pytest.mark.parametrize("has_setpoint", [True, False])
def test_larger_moves_rank_higher_and_blemishes_are_no_moves(has_setpoint):
    loop = logged_loop("healthy", 1, ROWS, moves=3, blemished=True, has_setpoint=has_setpoint)
    runs, logged = screen([loop.run]).runs, logged_loop("healthy", 1, ROWS, moves=3, blemished=True).run.setpoints[:, 0]
    rows = (loop.moves / DT).astype(int)
    by_size = loop.moves[np.argsort(-np.abs(logged[rows] - logged[rows - 1]))]
    ranked = informative_stretches(runs)
    assert len(ranked) == 3
    assert all(holds([one.times(runs)], move) for one, move in zip(ranked, by_size, strict=True))


def test_a_step_by_hand_counts_and_a_shut_valve_does_not():
    run = logged_loop("healthy", 2, ROWS).run
    inputs, outputs, setpoints = run.inputs.copy(), run.outputs.copy(), run.setpoints.copy()
    inputs[10_000:11_000], inputs[11_000:12_000] = 50, 51
    inputs[30_000:35_000] = setpoints[30_000:35_000] = 0
    outputs[30_000:35_000] -= 50
    assert stretches_to_fit([run]) == []
    [stretch] = stretches_to_fit([replace(run, inputs=inputs, outputs=outputs, setpoints=setpoints)])
    assert stretch.first < 11_000 < stretch.end


def test_a_stretch_lasts_until_a_slow_loop_has_settled():
    rng, time = np.random.default_rng(0), np.arange(200_000)
    readings = -np.expm1(-(time - 50_000).clip(0) / 4000) + 0.01 * rng.standard_normal(len(time))
    run = cd.Trajectory(outputs=readings, inputs=-readings, setpoints=time >= 50_000)
    [stretch] = stretches_to_fit([run])
    assert 3 * 4000 < stretch.end - 50_000 < 10 * 4000


def test_stiction_is_named_at_a_fixed_set_point_where_the_fit_is_refused():
    loop = routine_loop(1)
    result = cd.fit(loop.run)
    assert result.verdict.level == "undetermined"
    assert result.verdict.findings[0].code == "stiction"
    assert result.assessment.symptoms[0].size == pytest.approx(loop.size, rel=0.2)


def test_few_other_loops_are_blamed_for_it():
    """About one in forty is, which benchmarks/survey.py measures."""
    blamed = [routine_stiction([routine_loop(seed).run]) is not None for seed in range(20) if seed % 5 != 1]
    assert sum(blamed) <= 1
