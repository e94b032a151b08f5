"""Faults of a log are named as the likely cause, and ordinary logs show none."""

import numpy as np
import pytest
from ordinary_plants import SITUATIONS, experiment
from scipy.signal import lfilter

import certidyn as cd
from certidyn.estimation.faults.diagnosis import faults_of_log
from certidyn.estimation.feedback import fed_back_inputs

RNG = np.random.default_rng(0)
STEPS = np.repeat(RNG.uniform(-1, 1, 60), 10)
NOISE = 0.003 * RNG.standard_normal(len(STEPS))
LAGGED = lfilter([0, 0.1], [1, -0.9], STEPS)


def findings(outputs, inputs):
    verdict = cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs), cd.ARX()).verdict
    return verdict, {finding.code: finding for finding in verdict.findings}


@pytest.mark.parametrize(
    ("code", "outputs", "inputs", "advice"),
    [
        ("late input", (LAGGED + NOISE)[3:], STEPS[:-3], "Move it 3 rows earlier"),
        ("reversed", (LAGGED + NOISE)[::-1], STEPS[::-1], "reverse the rows"),
        ("wrapped", (20 * (LAGGED + 0.3).cumsum() + NOISE) % 360, STEPS, "period=360.0"),
    ],
)
def test_a_fault_of_the_log_is_named_in_place_of_feedback(code, outputs, inputs, advice):
    verdict, found = findings(outputs, inputs)
    assert advice in found[code]
    assert "feedback" not in found or code == "wrapped"
    assert not verdict.usable


@pytest.mark.parametrize("is_position", [False, True])
def test_coulomb_friction_is_named(is_position):
    speed = np.zeros(len(STEPS))
    for row, force in enumerate(STEPS[:-1]):
        speed[row + 1] = 0.9 * speed[row] + 0.1 * (force - 0.15 * np.sign(speed[row]))
    assert "friction" in findings((speed.cumsum() if is_position else speed) + NOISE, STEPS)[1]


@pytest.mark.parametrize("rows", [5, 12])
def test_a_late_input_is_not_called_reversed(rows):
    found = findings((LAGGED + 10 * NOISE)[rows:], STEPS[:-rows])[1]
    assert f"Move it {rows} rows earlier" in found["late input"] and "reversed" not in found


@pytest.mark.parametrize("limit", [3, np.inf])
def test_an_integrator_that_runs_into_its_rail_is_named(limit):
    level = np.zeros(len(STEPS))
    for row, flow in enumerate(STEPS[:-1]):
        level[row + 1] = np.clip(level[row] + 0.2 * flow, -limit, limit)
    verdict, found = findings(level + 5 * NOISE, STEPS)
    assert ("rail" in found) == (not verdict.usable) == (limit == 3)


def test_a_generator_that_repeats_itself_into_a_distorting_plant_is_no_feedback():
    inputs = np.tile(np.random.default_rng(1).standard_normal(150), 4)
    response = lfilter([0, 0.1], [1, -1.7, 0.95], inputs)
    assert not fed_back_inputs([cd.Trajectory(outputs=response + 0.3 * response**3 + NOISE, inputs=inputs)])


def test_transposed_arrays_are_named():
    with pytest.raises(cd.InputError, match="transposed"):
        cd.fit(cd.Trajectory(outputs=LAGGED[None, :300], inputs=STEPS[None, :300]))


@pytest.mark.parametrize("hold", [1, 2, 10])
def test_a_noise_free_high_pass_filter_is_no_feedback(hold):
    inputs = np.repeat(np.random.default_rng(hold).choice([-1.0, 1.0], 600 // hold), hold)
    run = cd.Trajectory(outputs=lfilter([0.9, -0.9], [1, -0.9], inputs), inputs=inputs)
    assert not fed_back_inputs([run])
    assert cd.fit(run, cd.ARX()).system.poles[0] == pytest.approx(0.9, abs=1e-8)


def test_ordinary_logs_show_no_fault():
    runs = [experiment(name, 1000).run for name in SITUATIONS]
    for run in runs:  # beside a model that explains nothing, which is the hardest case
        idle = cd.LinearSystem(
            0.0, np.zeros((1, len(run.input_names))), np.ones((len(run.names), 1)), K=np.zeros((1, len(run.names)))
        )
        assert not faults_of_log(idle, [run])
