"""What a log cannot show, what its fit found, and what a control system needs to be told."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from awkward_plants import Awkward, awkward, impulse_of
from control_plants import VALVE, system_of
from ordinary_plants import Plant
from pid_reference import TrueLoop, settings, true_peak
from scipy import signal
from support import run_cli

import certidyn as cd
from certidyn.control.pid.loops import Loops
from certidyn.control.pid.search import Demands, tune
from certidyn.control.pid.trial import load_error
from certidyn.data.notes import with_code
from certidyn.estimation.results.remainder import remainder_of

LAG, MODE = Plant(1.0, 2.3, (30.0,)), Plant(0.02, 2.3, swing=(1 / 0.9, 0.01))
STEPS = np.repeat([0, 1, 0, -1, 0.5, -0.5, 0.0], [40, 150, 133, 171, 140, 162, 150])


def stepped(*plants, noise, extra=0.0):
    shocks = noise * np.random.default_rng(0).standard_normal(len(STEPS))
    outputs = sum(plant.simulate(STEPS) for plant in plants) + shocks + extra
    return cd.Trajectory(outputs=outputs, inputs=STEPS, time_unit="s")


@functools.cache
def ringing():
    """A lag beside a mode that the noise all but hides, and its fit as a lag alone."""
    run = stepped(LAG, MODE, noise=0.04)
    return Awkward(run, impulse_of(LAG, MODE), LAG, (1, 1), 0.04), cd.fit(run, cd.TransferFunction(1))


def test_the_remainder_finds_the_peak_of_a_resonance_and_no_other():
    model = system_of(LAG, sensor_cov=1e-6)
    with_mode, without = (remainder_of(model, [stepped(*plants, noise=1e-3)]) for plants in ((LAG, MODE), (LAG,)))
    assert with_mode.frequencies[with_mode.found.argmax()] == pytest.approx(0.9, rel=0.1)
    assert with_mode.found.max() == pytest.approx(0.02 / (2 * 0.01), rel=0.25)
    assert 0.8 < np.median(without.found / without.error) < 2
    assert np.median(without.noise) == pytest.approx(1e-6, rel=0.2)


def test_a_filter_keeps_a_pi_loop_stable_on_a_hidden_mode_at_a_small_price():
    known, result = ringing()
    tuned, unguarded = cd.pid(result), cd.pid(result, guard=False)
    assert true_peak(known, unguarded) == np.inf
    assert with_code(unguarded.reasons, "resonance")
    assert true_peak(known, tuned) < 4
    assert tuned.tuned.exposure <= 1 < unguarded.tuned.exposure
    assert f"{tuned.measurement_filter:.4g} s on the measurement" in " ".join(str(tuned).split())
    gain_cut_alone = unguarded.tuned.load_error * unguarded.tuned.exposure
    assert tuned.tuned.load_error < gain_cut_alone


def test_the_filter_is_part_of_the_running_and_the_saved_controller(tmp_path):
    cd.save(ringing()[1], tmp_path / "fit.json")
    tuned = cd.pid(cd.load(tmp_path / "fit.json"), derivative=True)
    assert tuned.measurement_filter > 0
    frequencies = np.array([0.01, 0.3, 2.0])
    response = tuned.as_system().frequency_response(frequencies)[:, 0, 0]
    np.testing.assert_allclose(-response, tuned.tuned.settings.response(frequencies, 1.0))
    assert TrueLoop(LAG).peak(*settings(tuned)) < 1.65
    cd.save(tuned, tmp_path / "pid.json")
    loaded = cd.load(tmp_path / "pid.json")
    for one in (tuned, loaded):
        one.reset(0.3)
        assert [one.step(5.0).item() for _ in range(3)] == pytest.approx([0.3] * 3)
    assert loaded.step(6.0) == tuned.step(6.0)
    assert cd.pid(ringing()[1], present=settings(tuned)).present.peak.value == pytest.approx(tuned.peak.value)


def test_lqr_backs_off_from_a_hidden_mode():
    known, result = ringing()
    options = {"setpoint": 0, "integral": 0.05}
    safe, optimal = cd.lqr(result, 1, 1e-3, **options), cd.lqr(result, 1, 1e-3, robust=False, **options)
    assert with_code(safe.reasons, "gentler")
    assert with_code(optimal.reasons, "resonance")
    assert true_peak(known, safe) < true_peak(known, optimal)


def test_hum_is_noise_and_upsets_neither_controller():
    known = awkward("hum", "steps", 0.002, 2)
    result = cd.fit(known.run)
    tuned, optimal = cd.pid(result), cd.lqr(result, 1, known.gain**2, setpoint=known.run.outputs.mean())
    hum = known.run.outputs[:, 0] - signal.lfilter(
        known.impulse[:2000], 1, known.run.inputs[:, 0] - known.run.inputs[0]
    )
    assert tuned.tuned.noise == pytest.approx(abs(tuned.kp) * hum.std(), rel=0.4)
    assert true_peak(known, tuned) < 1.65
    assert (optimal.grade, true_peak(known, optimal) < 2) == ("approximate", True)


def test_misfit_is_not_taken_for_the_sensors_noise():
    model = system_of(plant := Plant(1.0, 0.3, (30.0, 30.0)), sensor_cov=1.0)
    friction = plant.simulate(0.01 * np.random.default_rng(1).standard_normal(len(STEPS)).cumsum())
    loops = Loops.of(model, (), remainder_of(model, [stepped(plant, noise=1e-5, extra=friction)]))
    assert loops.actuator_noise(loops.closed(np.full(len(loops.frequencies), 0.01))) == pytest.approx(
        0.01 * 1e-5, rel=0.3
    )


def test_an_axis_is_tuned_for_when_it_moves_and_not_for_when_friction_holds_it():
    rng = np.random.default_rng(0)
    force, speed = rng.uniform(-4, 4, 16).repeat(40), np.zeros(640)
    force -= force.mean()
    for t in range(639):
        speed[t + 1] = speed[t] + 0.01 * (force[t] - 3 * speed[t] - 0.8 * np.tanh(speed[t] / 0.01)) / 2
    run = cd.Trajectory(outputs=speed + 0.005 * rng.standard_normal(640), inputs=force, dt=0.01)
    assert cd.pid(cd.fit(run, cd.Axis("speed", noise="none"))).system.gain.item() == pytest.approx(1 / 3, rel=0.05)


def test_a_few_wild_plants_do_not_make_the_settings_worse_than_simc():
    model, wild = system_of(VALVE), system_of(replace(VALVE, gain=60.0))
    loops = Loops.of(model, [model] * 38 + [wild] * 2)
    found = tune(loops, Demands(1.6, np.inf, True, False, 0.95), may_be_noisier=True)
    assert load_error(found.settings, loops) < TrueLoop(VALVE).simc_error(1.6)


@pytest.mark.parametrize("options", [{}, {"derivative": True}, {"integral": False}])
def test_the_crossover_is_where_it_is_asked_for(options):
    plant = system_of(Plant(0.05, 2.2, (6.0,), integrates=True), dt=0.5)
    tuned = cd.pid(plant, crossover=0.002, **options)
    loop = tuned.as_system().frequency_response(0.004 * np.pi)[0, 0, 0] * plant.frequency_response(0.004 * np.pi).item()
    assert (abs(loop), tuned.crossover) == pytest.approx((1, 0.002), rel=0.04)
    assert not with_code(tuned.reasons, "crossover")
    hasty = cd.pid(plant, crossover=0.2, **options)
    assert hasty.peak.value <= 1.6 + 1e-6
    assert with_code(hasty.reasons, "crossover")


def test_a_block_takes_a_positive_gain_in_percent_and_times_in_minutes(capsys, tmp_path):
    result = cd.fit(stepped(replace(LAG, gain=-4.0), noise=0.01), cd.TransferFunction(1))
    tuned = cd.pid(result, crossover=0.01, output_span=(50, 250), input_span=(4, 20))
    block = tuned.block
    assert (tuned.kp < 0, block.action) == (True, "direct")
    assert (block.gain, block.proportional_band) == pytest.approx((-12.5 * tuned.kp, -8 / tuned.kp))
    assert (block.ti, block.repeats) == pytest.approx((tuned.ti / 60, 60 / tuned.ti))
    cd.save(result, tmp_path / "fit.json")
    options = "--crossover", 0.01, "--output-span", "50,250", "--input-span", "4,20"
    assert run_cli(capsys, "pid", tmp_path / "fit.json", *options)[1] == f"{tuned}\n"
    assert f"proportional band {block.proportional_band:.4g} %" in " ".join(str(tuned).split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crossover": 0.6}, "half the sampling"),
        ({"output_span": (5, 5)}, "lower first"),
        ({"input_span": (0, 1)}, "too"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(cd.InputError, match=message):
        cd.pid(system_of(VALVE), **options)


@pytest.mark.parametrize("design", [cd.pid, cd.lqr])
def test_a_controller_carries_the_findings_and_the_range_of_its_fit(design):
    result = cd.fit(stepped(Plant(1.0, 2.3, (30.0, 12.0)), noise=0.002), cd.TransferFunction(1))
    reasons = design(result).reasons
    assert result.verdict.findings
    assert all(finding in with_code(reasons, finding.code)[0] for finding in result.verdict.findings)
    assert with_code(reasons, "logged")


@pytest.mark.parametrize("design", [cd.pid, cd.lqr])
def test_the_printed_step_just_reaches_a_limit(design):
    plant = system_of(VALVE)
    (note,) = with_code(design(plant, setpoint=0, limits=(-3, 1)).reasons, "step")
    size, free = float(note.split("up to ")[1].split()[0]), design(plant, setpoint=0)
    goals = iter([0, *[size] * 199])
    assert cd.simulate(plant, 200, lambda y: free.step(y, setpoint=next(goals))).inputs.max() == pytest.approx(
        1, rel=0.01
    )


def test_a_tank_with_inflow_and_outflow_is_taken_over_where_it_balances():
    """Its fit has an integrator for each flow, and only their sum rests."""
    rng = np.random.default_rng(0)
    moves = rng.choice([-1.0, 1.0], (20, 2)).repeat(30, axis=0) * [4, 1.5]
    level = 2 + np.cumsum(np.append(0, moves[:-1] @ [0.002, -0.003])) + 0.005 * rng.standard_normal(600)
    result = cd.fit(cd.Trajectory(outputs=level, inputs=np.add(moves, [55, 30])))
    means = moves.mean(axis=0)
    assert cd.pid(result, input=0).step(2) == pytest.approx(55 + 1.5 * means[1], abs=0.05)
    for controller in (cd.mpc(result, setpoint=2), cd.lqr(result, 1, 0.05, setpoint=2)):
        inputs = controller.step(2) - [55, 30]
        assert abs(inputs @ [1, -1.5]) < 0.05 and np.abs(inputs - means).max() < 1
        assert "will leave the logged range" not in str(controller)
        assert controller.simulate(5, rng=0).outputs[0] == pytest.approx(level.mean(), abs=0.05)


@pytest.mark.parametrize("design", [cd.pid, cd.mpc])
def test_a_limit_may_be_open_and_a_set_point_assigned(design):
    controller = design(cd.LinearSystem(0.9, 0.2, 1), limits=(None, 0.5))
    controller.step(0)
    controller.setpoint = 100
    assert controller.limits.ravel().tolist() == [-np.inf, 0.5] and controller.step(0) == 0.5
