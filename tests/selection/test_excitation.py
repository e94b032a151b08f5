"""Nothing is claimed that a log did not excite, and rounding is no excitation."""

import numpy as np
import pytest
from awkward_plants import routine_loop, steps
from ordinary_plants import Plant, closed_loop

import certidyn as cd
from certidyn.estimation.feedback import feedback_in
from certidyn.estimation.rounding import is_sinusoid

TIME, RNG = np.arange(2400), np.random.default_rng(0)
SINE, NOISE = np.sin(2 * np.pi * TIME / 337), 0.01 * RNG.standard_normal(len(TIME))
LAG = Plant(1.5, 10, (60,))


def codes(result):
    return {finding.code for finding in result.verdict.findings}


@pytest.mark.parametrize("structure", [None, cd.TransferFunction(), cd.ARX()])
def test_one_rounded_sinusoid_gives_no_gain_and_no_settings(structure):
    outputs = Plant(2, 21, (35,)).simulate(SINE) + NOISE
    result = cd.fit(cd.Trajectory(outputs=outputs[1000:], inputs=SINE[1000:].round(2)), structure)
    assert codes(result) == {"one sinusoid"} and np.isinf(result.gain.high).all()
    with pytest.raises(cd.InputError):
        cd.pid(result)


def test_only_one_sinusoid_is_one():
    digits = np.array([float(f"{value:.3g}") for value in 30 * SINE])
    assert all(map(is_sinusoid, [SINE, SINE.round(1), (50 + SINE).round(4), digits]))
    others = [np.sign(SINE), (SINE + 0.05 * np.sin(TIME / 7)).round(2), SINE * (TIME > 200), (TIME / 100).round()]
    assert not any(map(is_sinusoid, others))


@pytest.mark.parametrize("seed", range(5))
def test_a_routine_loop_is_refused_with_its_cause(seed):
    result = cd.fit(routine_loop(seed).run)
    assert not result.verdict.usable and "fixed set point" in codes(result)


def test_one_step_of_the_set_point_excites_a_loop_even_in_another_run():
    runs = []
    for setpoints in (0 * TIME, 1.0 * (TIME > 1200)):
        inputs, outputs = closed_loop(LAG, setpoints, NOISE, 2, 60)
        runs.append(cd.Trajectory(outputs=outputs.round(3), inputs=inputs.round(3)))
    assert feedback_in(runs[:1]).unexcited and not feedback_in(runs).unexcited
    assert cd.fit(runs[1]).gain.value.item() == pytest.approx(1.5, rel=0.03)


@pytest.mark.parametrize("setpoints", [0 * TIME, steps(RNG, len(TIME), 50)])
def test_a_loop_logged_the_wrong_way_round_is_named_as_the_controller(setpoints):
    inputs, outputs = closed_loop(LAG, setpoints, 0.3 * SINE + NOISE, 2, 60)
    result = cd.fit(cd.Trajectory(outputs=inputs.round(3), inputs=outputs.round(3)))
    assert codes(result) == {"controller"} and not result.verdict.usable


def test_a_coarsely_rounded_controller_is_still_one():
    run = routine_loop(3).run
    assert feedback_in([cd.Trajectory(outputs=run.outputs.round(2), inputs=run.inputs.round(1))]).controlled
