import json
import re
from dataclasses import replace

import numpy as np
import pytest
from hidden_plants import experiment
from scipy.signal import lfilter
from support import run_cli, write_log

import certidyn as cd
from certidyn.estimation.nonlinear_trial import remaining_error
from certidyn.families.nonlinear_state_space.free_run_error import FreeRunError
from certidyn.families.nonlinear_state_space.network import Network


def error_of(result, test):
    return np.sqrt(np.mean(((result.simulate(test) - test.measured) / test.measured.std(axis=0))[50:] ** 2))


@pytest.fixture(scope="module")
def valve():
    run, test = experiment("valve", 0, 800, noise=0.02)
    return cd.fit(run, cd.NonlinearStateSpace(seconds=2)), test


def test_the_derivatives_match_differences_with_the_starts_eliminated():
    rng = np.random.default_rng(0)
    network = Network(0.2 * rng.standard_normal((5, 10)), rng.standard_normal((4, 6)), 3)
    inputs, outputs, edges = *rng.standard_normal((2, 60, 2)), np.array([[0, 25], [25, 60]])
    counted, starts, size = rng.uniform(size=60), rng.standard_normal((2, 3)), network.theta.size
    problem = FreeRunError(inputs, outputs, edges, counted, np.zeros(size), np.outer([-np.inf, np.inf], [1, 1]), 0.01)
    point = problem.trial(network, starts)

    def whitened(values):
        errors = problem.trial(network.at(values[:size]), values[size:].reshape(2, 3)).errors
        return (np.sqrt(counted)[:, None] * errors / point.noise).ravel()

    values = np.append(network.theta, starts)
    slopes = np.transpose([whitened(values - h) - whitened(values + h) for h in 1e-6 * np.eye(size + 6)]) / 2e-6
    table, own = np.column_stack([slopes[:, :size], whitened(values)]), slopes[:, size:]
    expected = table.T @ table - table.T @ own @ np.linalg.solve(own.T @ own + np.eye(6), own.T @ table)
    np.testing.assert_allclose(problem.linearise(point, 4).total, expected, atol=1e-6)
    np.testing.assert_allclose(problem.score_of(point, point), expected[:-1, -1], atol=1e-6)


def test_a_valve_behind_a_dead_time_is_learned(valve):
    result, test = valve
    assert result.structure.delay in (11, 12)
    assert error_of(result, test) < 0.06
    assert result.verdict.usable


def test_the_gain_follows_the_operating_point_and_is_printed(valve):
    result = valve[0]
    for opening in (35.0, 75.0):
        truth = np.log(30) / 100 * 30 ** (opening / 100)
        gain = result.system.linearise(inputs=opening).gain.item()
        assert gain == pytest.approx(truth, rel=0.2)
        assert result.system.steady_response(np.array([opening]))[1].item() == pytest.approx(gain, rel=1e-4)
    (section,) = (one for one in result.sections() if one.code == "operating points")
    gains = [float(row[3]) for row in section.blocks[0].rows]
    assert gains == sorted(gains)


def test_a_free_run_equals_the_documented_equations(valve):
    system, inputs = valve[0].system, valve[1].inputs[:60]
    (shift,), order = system.shifts, system.order
    initial = np.append(system.anchors[3], np.full(shift, 40.0))
    acting, state, expected = np.append(np.full(shift, 40.0), inputs)[:60], initial[:order], []
    for value in (acting - system.centre[0]) / system.scale[0]:
        z = np.append(state, [value, 1])
        *state, output = system.M @ np.append(z, np.tanh(system.W @ z))
        expected.append(system.centre[1] + system.scale[1] * output)
    states = system.rollout(initial, inputs)
    np.testing.assert_allclose(system.observe(states[:-1], inputs).ravel(), expected, rtol=1e-9)
    np.testing.assert_allclose(system.step(states[:-1], inputs), states[1:], atol=1e-9)


def test_it_stays_bounded_far_outside_the_log(valve):
    result, test = valve
    assert np.abs(np.linalg.eigvals(result.system.M[: result.system.order, : result.system.order])).max() < 1
    assert np.abs(result.system.free_run(replace(test, inputs=100 * test.inputs))).max() < 1e6


def test_several_inputs_outputs_and_runs():
    run, test = experiment("reactor", 0, 900, noise=0.01)
    result = cd.fit([run[:400], run[400:]], cd.NonlinearStateSpace(2, seconds=0.8))
    assert error_of(result, test) < 0.2 * error_of(cd.fit(run, cd.StateSpace(2)), test)


def test_a_linear_plant_gets_its_linear_start():
    run, test = experiment("linear", 0, 500)
    result = cd.fit(run, cd.NonlinearStateSpace(2, seconds=0.4))
    assert result.structure.units == 0
    assert [note.code for note in result.notes] == ["linear start"]
    assert error_of(result, test) < 0.02


def test_a_linear_plant_of_many_modes_gets_the_committee_and_its_error():
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal(2400)
    modes = (
        lfilter([0, np.sin(turn)], [1, -1.94 * np.cos(turn), 0.97**2], inputs) for turn in np.linspace(0.3, 2.6, 6)
    )
    run = cd.Trajectory(outputs=sum(modes), inputs=inputs)
    noisy = replace(run, outputs=run.outputs + 0.1 * rng.standard_normal((2400, 1)))
    result = cd.fit(noisy[:1200], cd.NonlinearStateSpace(seconds=0.2))
    assert (result.structure.order, result.structure.units) == (12, 0)
    assert error_of(result, run[1200:]) < 0.02


def test_inputs_that_move_together_determine_nothing():
    run = experiment("valve", 0, 300)[0]
    both = cd.Trajectory(outputs=run.outputs, inputs=np.hstack([run.inputs, 100 - run.inputs]))
    result = cd.fit(both, cd.NonlinearStateSpace(seconds=0.1))
    assert (result.certificate.grade, result.verdict.usable) == ("none", False)
    assert "u0[t-1], u1[t-1] move together" in result.certificate.reasons[0]


def test_a_steady_state_is_found_where_the_model_circles_around_it():
    turn = 0.5 * np.array([[np.cos(1), -np.sin(1)], [np.sin(1), np.cos(1)]])
    M = np.block([[turn, np.array([[0.1, 0], [0, 0]]), 8 * turn], [np.eye(1, 6)]])
    network, inputs = Network(M, 3 * np.eye(2, 4), 2), np.ones(1)
    state = network.settled(inputs, 500, np.zeros((1, 2)))
    np.testing.assert_allclose(network.apply(state[None], inputs[None])[0, :2], state, atol=1e-9)


def test_rivals_of_other_orders_do_not_stop_a_linearisation(valve):
    result = valve[0]
    for linear in (result.linearise(inputs=20), result.linearise(result.system.equilibrium(np.array([20.0])), 20)):
        assert linear.gain.low < linear.gain.value < linear.gain.high


def test_a_long_record_is_searched_on_samples_and_shows_its_progress(capsys):
    run, test = experiment("drive", 0, 7000, noise=0.01)
    result = cd.fit(run, cd.NonlinearStateSpace(4, delay=0, seconds=2, progress=True))
    assert error_of(result, test) < 0.08
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda run: cd.Trajectory(outputs=run.outputs), {}, "needs inputs"),
        (lambda run: replace(run, inputs=np.ones(len(run))), {}, "channel u is constant"),
        (lambda run: run, {"order": 20, "units": 20}, "the limit is 600"),
        (lambda run: run, {"delay": 9, "warmup": 5}, "warmup is 5"),
        (lambda run: [run[first : first + 15] for first in range(0, 200, 15)], {}, "at least 100"),
    ],
)
def test_what_cannot_be_fitted_is_refused_at_once(change, settings, message):
    with pytest.raises(cd.InputError, match=message):
        cd.fit(change(experiment("linear", 0, 200)[0]), cd.NonlinearStateSpace(**settings))


def test_the_command_fits_and_saves_it(tmp_path, capsys):
    log = write_log(tmp_path / "log.csv", experiment("valve", 1, 300)[0])
    options = ["--model", "nonlinear-statespace", "--order", 2, "--units", 2, "--delay", 12, "--seconds", 0.1]
    code, out, _ = run_cli(capsys, "fit", log, "--outputs", "y", "--inputs", "u", *options, "--json")
    structure = json.loads(out)["structure"]
    assert (code, structure["type"], structure["order"], structure["units"]) == (0, "NonlinearStateSpace", 2, 2)


def test_a_linear_fit_of_a_nonlinear_plant_names_this_model():
    result = cd.fit(experiment("drive", 0, 600)[0], cd.ARX(3, 3, 1))
    assert any("NonlinearStateSpace()" in finding for finding in result.verdict.findings)


def test_the_default_says_what_nonlinear_terms_gain():
    curved, straight = (experiment(name, 0)[0] for name in ("valve", "linear"))
    (note,) = (one for one in cd.fit(curved).verdict.findings if one.code == "nonlinear")
    assert int(re.search(r"by (\d+)%", note)[1]) > 50
    assert remaining_error(cd.fit(straight).system, [straight]) > 0.95
