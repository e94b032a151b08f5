import json
from dataclasses import replace

import control
import numpy as np
import pytest
from control_plants import VALVE, fed_fit, fed_system, system_of
from ordinary_plants import Plant, experiment
from pid_reference import TrueLoop, settings
from support import run_cli, white_run

import certidyn as cd
from certidyn.data.notes import with_code

PLANTS = {
    "two lags": VALVE,
    "falling": Plant(-0.4, 0.3, (8.0,)),
    "long dead time": Plant(1.0, 80.5, (9.0,)),
    "integrator": Plant(0.05, 2.2, (6.0,), integrates=True),
    "unstable": Plant(1.5, 1.2, (-40.0,)),
    "inverse response": Plant(1.0, 1.5, (20.0, 8.0), (-15.0,)),
    "resonance": Plant(3.0, 2.5, swing=(8.0, 0.05)),
}


def loop_of(tuned, plant):
    """The controller as it runs, in series with a plant, in python-control."""
    whole = tuned.as_system()
    return -control.ss(whole.A, whole.B[:, :1], whole.C, whole.D[:, :1], tuned.dt) * plant.to_control()


@pytest.mark.parametrize("name", PLANTS)
def test_on_a_known_plant_no_pi_controller_does_better(name):
    truth, system = TrueLoop(PLANTS[name]), system_of(PLANTS[name])
    pi, pid = cd.pid(system), cd.pid(system, derivative=True)
    assert (pi.grade, pi.td) == ("nominal", 0)
    assert truth.load_error(*settings(pi)) < 1.01 * truth.best_pi(1.6)
    assert truth.load_error(*settings(pid)) < 0.97 * truth.load_error(*settings(pi))
    for tuned in (pi, pid):
        assert truth.peak(*settings(tuned)) == pytest.approx(tuned.peak.value, abs=0.01)
        assert tuned.peak.value <= 1.6 + 1e-6
        assert tuned.tuned.load_error == pytest.approx(truth.load_error(*settings(tuned)), rel=0.02)
        assert np.abs(control.feedback(loop_of(tuned, system)).poles()).max() < 1


@pytest.mark.parametrize("name", ["few steps", "drift", "loop", "integrator", "resonance"])
def test_settings_from_a_log_keep_the_peak_on_the_true_plant(name):
    known = experiment(name, 3)
    tuned, truth = cd.pid(cd.fit(known.run), 1.5), TrueLoop(known.plants[0][0])
    assert (tuned.grade, tuned.certified) == ("approximate", False)
    assert tuned.peak.low < tuned.peak.value < tuned.peak.high <= 1.5 + 1e-6
    assert 1.25 < truth.peak(*settings(tuned)) < 1.55
    assert tuned.exact_load_error < tuned.tuned.load_error


@pytest.mark.parametrize("name", ["two lags", "unstable"])
def test_margins_match_python_control(name):
    tuned = cd.pid(system := system_of(PLANTS[name]), derivative=True)
    frequencies = np.geomspace(1e-4, 3.1, 1000)
    gains, phases, nearest, _, crossovers, _ = control.stability_margins(
        control.frd(loop_of(tuned, system)(np.exp(1j * frequencies)), frequencies), returnall=True
    )
    own = tuned.tuned
    assert own.gain_margin.value == pytest.approx(gains[gains > 1].min(), rel=0.01)
    assert own.lower_gain_margin.value == pytest.approx(gains[gains < 1].max(initial=0), rel=0.01)
    assert own.phase_margin.value == pytest.approx(phases.min(), rel=0.01)
    assert own.delay_margin.value == pytest.approx(np.radians(phases[0]) / crossovers[0], rel=0.01)
    assert own.peak.value == pytest.approx(1 / nearest.min(), rel=0.01)


def test_the_three_forms_are_one_controller_and_the_rules_are_the_textbooks():
    tuned, s = cd.pid(system_of(Plant(2.0, 3.5, (100.0, 4.0))), derivative=True, series=True), 0.3j
    own, (k, ti, td) = tuned.tuned.settings, tuned.tuned.settings.series
    ideal = tuned.kp * (1 + 1 / (tuned.ti * s) + tuned.td * s / (1 + tuned.filter_time * s))
    assert own.kp + own.ki / s + own.kd * s / (1 + own.filter_time * s) == pytest.approx(ideal)
    assert k * (1 + 1 / (ti * s)) * (1 + td * s) / (1 + own.filter_time * s) == pytest.approx(ideal)
    simc, slow = (trial.settings for trial in tuned.others)
    assert (simc.kp, simc.ti, slow.kp, slow.ti) == pytest.approx((102 / 24, 48, 102 / 216, 102), rel=0.01)


def test_the_noise_limit_holds_in_a_run():
    plant = system_of(VALVE, sensor_cov=0.05**2)
    free, quiet = cd.pid(plant, derivative=True), cd.pid(plant, derivative=True, noise=0.1)
    assert quiet.tuned.noise <= 0.1 < free.tuned.noise / 3
    assert replace(quiet, setpoint=np.zeros(1)).simulate(3000, rng=0).inputs.std() == pytest.approx(0.1, rel=0.07)
    assert with_code(quiet.reasons, "noise")


def test_an_axis_gets_no_vanishing_derivative_and_no_vanishing_margin():
    axis = cd.LinearSystem.from_continuous([[0, 1], [0, -8]], [0, 0.2], [1, 0], dt=0.01, sensor_cov=4e-10)
    tuned = cd.pid(axis, derivative=True, noise=0.1)
    assert tuned.td == 0 or tuned.td > 1e-4
    assert tuned.tuned.lower_gain_margin.value == 0


def test_it_starts_without_a_bump_follows_a_set_point_and_does_not_wind_up():
    tuned = cd.pid(system_of(VALVE, output_offset=20), derivative=True, setpoint=30, limits=(0, 10))
    tuned.reset(7.5)
    assert tuned.step(25).item() == pytest.approx(7.5)
    assert tuned.step(25).item() > 7.5
    for _ in range(2000):
        assert tuned.step(40, setpoint=90).item() <= 10
    assert max(tuned.step(40, setpoint=30).item() for _ in range(3)) < 10
    plant = system_of(PLANTS["integrator"])
    weighted, plain = (cd.pid(plant, setpoint_weight=weight) for weight in (None, 1))
    for tuned, (low, high) in ((weighted, (1, 1.06)), (plain, (1.2, 1.6))):
        commands = iter(np.append(0, np.ones(399)))
        run = cd.simulate(plant, 400, lambda y, own=tuned, goals=commands: own.step(y, setpoint=next(goals)))
        assert low < run.outputs.max() < high


def test_a_proportional_controller_has_the_largest_gain_within_the_peak():
    tuned = cd.pid(system := system_of(VALVE), integral=False, setpoint=3)
    assert (tuned.ti, tuned.td, tuned.peak.value) == (np.inf, 0, pytest.approx(1.6, abs=0.01))
    assert tuned.tuned.load_error == pytest.approx(2 / (1 + 2 * tuned.kp))
    assert tuned.simulate(300, system).outputs[-1, 0] == pytest.approx(3)


def test_a_peak_that_is_out_of_reach_is_raised_and_named():
    plant = Plant(1.0, 5.0, (-20.0,))
    tuned = cd.pid(system_of(plant), limits=(-1, 1))
    assert 1.6 < TrueLoop(plant).peak(*settings(tuned)) < 4
    assert [note.code for note in tuned.reasons] == ["sensitivity", "recovery", "step"]


def test_feedforward_takes_out_most_of_a_measured_disturbance():
    tuned, feed = cd.pid(fed_fit(), setpoint=80), np.repeat([10.0, 12], 150)
    assert tuned.feedforward[0].gain == pytest.approx(0.35, rel=0.03)
    blind = replace(tuned, feedforward=(replace(tuned.feedforward[0], gain=0.0),))
    start = fed_system().state_at_rest(np.array([40.0, 10]))
    runs = [one.simulate(300, fed_system(), initial=start, disturbances=feed) for one in (tuned, blind)]
    np.testing.assert_array_equal(runs[0].disturbances[:, 0], feed)
    assert np.abs(runs[0].outputs[150:] - 80).sum() < 0.2 * np.abs(runs[1].outputs[150:] - 80).sum()


def test_one_pair_of_a_larger_plant_is_tuned_with_the_other_inputs_held():
    known = experiment("several channels", 1)
    result = cd.fit(known.run)
    tuned = cd.pid(result, output=result.channels.measured[1], input=0)
    assert 1.4 < TrueLoop(known.plants[1][0]).peak(*settings(tuned)) < 1.65
    assert tuned.step(known.run.outputs[:, 1].mean()).item() == pytest.approx(known.run.inputs[:, 0].mean(), abs=0.1)
    with pytest.raises(cd.InputError, match="Choose one"):
        cd.pid(result, input=0)


def test_another_rate_allows_for_its_hold():
    slow = cd.pid(fed_fit(), dt=4)
    truth = TrueLoop(Plant(2.0, 3.4 / 4, (5.0, 1.25)))
    assert (slow.dt, truth.peak(slow.kp, slow.ti / 4)) == (4, pytest.approx(1.58, abs=0.05))


@pytest.mark.parametrize("options", [{}, {"C": [1], "K": [0.9]}])
def test_only_a_proven_set_that_is_small_enough_certifies(options):
    plant, structure = cd.LinearSystem(0.9, 0.5, noise_cov=0.04, **options), cd.ARX(1, 1, 1) if options else cd.Linear()
    result = cd.fit(white_run(plant, 1000), structure)
    assert cd.pid(result).certified
    assert not cd.pid(result.approximate).certified
    assert cd.pid(cd.fit(white_run(plant, 120), structure), 11, noise=np.inf, guard=False).grade != "proven"


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (
            lambda: cd.fit(cd.Trajectory(outputs=np.sin(np.arange(99.0)), inputs=np.ones(99)), cd.ARX(1, 1)),
            {},
            "verdict",
        ),
        (lambda: cd.LinearSystem(0.5, 1, -0.5, 1), {}, "no lasting effect"),
        (lambda: system_of(Plant(1.0, 30.0, (-20.0,))), {}, "No such controller"),
        (fed_fit, {"input": "feed"}, "not ours to move"),
        (fed_fit, {"output": "levle"}, "level"),
        (fed_fit, {"sensitivity": 0.9}, "peak from"),
        (fed_fit, {"present": (1, -5)}, "above 0"),
        (fed_fit, {"setpoint_weight": 2}, "from 0 to 1"),
        (fed_fit, {"derivative": "no"}, "derivative"),
    ],
)
def test_bad_problems_are_refused(source, options, message):
    with pytest.raises(cd.InputError, match=message):
        cd.pid(source(), **options)


def test_the_command_tunes_checks_saves_and_reports(capsys, tmp_path):
    fit, saved = tmp_path / "fit.json", tmp_path / "pid.json"
    cd.save(fed_fit(), fit)
    code, out, _ = run_cli(capsys, "pid", fit, "--derivative", "--present", "3,10", "--setpoint", 90, "--save", saved)
    own, loaded = cd.pid(fed_fit(), derivative=True, present=(3, 10), setpoint=90), cd.load(saved)
    assert (code, out, str(loaded)) == (0, f"{own}\n", str(own))
    assert own.present.peak.value == TrueLoop(VALVE).peak(3, 10) == np.inf
    assert [note.code for note in loaded.reasons][-2:] == ["present", "range"]
    assert [loaded.step(80 + t, disturbances=t) for t in range(9)] == [
        own.step(80 + t, disturbances=t) for t in range(9)
    ]
    assert json.loads(saved.read_text())["tuned"]["settings"]["kp"] == own.kp
    figures = [block.title for one in cd.report(loaded).page.sections if one.code == "figure" for block in one.blocks]
    assert figures == ["Set point and load", "The Nyquist curve", "The closed loop"]


def test_a_measured_step_test_gives_settings(shared_data):
    result = cd.fit(cd.read(shared_data / "step_tests" / "prc.csv", inputs="CV", outputs="PV"))
    tuned, unguarded = cd.pid(result), cd.pid(result, guard=False)
    simc = tuned.others[0]
    assert unguarded.kp == pytest.approx(simc.settings.kp, rel=0.25)
    assert unguarded.tuned.load_error < tuned.tuned.load_error < simc.load_error


def test_the_margin_is_a_tolerance_for_plans_and_designs(tmp_path):
    result, loose, tight = fed_fit(), cd.SafePID(excess=0.1), cd.SafePID(excess=0.003)
    assert loose.shortfall(result) < 1 < tight.shortfall(result)
    cd.save(tight, tmp_path / "goal.json")
    assert cd.load(tmp_path / "goal.json") == tight
    needed = cd.plan(result, tight).expected
    assert needed == pytest.approx(result.rows * tight.shortfall(result) ** 2, rel=0.6)
    assert cd.design_input(result, tolerance=tight, limits=(39.5, 40.5)).samples < needed
