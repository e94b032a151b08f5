"""The predictive controller, on true plants that it has not seen and against independent solutions."""

import copy
import itertools
import sys
from functools import cache

import numpy as np
import pytest
from process_plants import closed_run, lags_and_delays, noisy_test, random_plant, wood_berry
from support import run_cli

import certidyn as cd

pytest.importorskip("daqp")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
CONSTRAINTS = {"limits": (-0.2, 0.2), "rate": 0.03}


def sampled(A, B, C, D=None, **options):
    return cd.LinearSystem.from_continuous(A, B, C, D, dt=1, **options)


def load_step(size, steps=400):
    return np.outer(np.arange(steps) >= steps // 4, size)


@cache
def column_fit():
    return cd.fit(noisy_test(wood_berry(), np.random.default_rng(0)))


@cache
def _column_controller():
    return cd.mpc(column_fit(), setpoint=[1, 0], **CONSTRAINTS)


def column_controller():
    return copy.deepcopy(_column_controller())


def codes(notes):
    return [note.code for note in notes]


@pytest.mark.parametrize("shape", ["column", (2, 3), (3, 3)])
def test_a_fitted_plant_is_held_about_as_well_as_with_its_true_model(shape):
    rng = np.random.default_rng(1)
    plant = wood_berry() if shape == "column" else random_plant(*shape, rng)
    goal = np.array([1, 0]) if shape == "column" else plant.gain @ rng.uniform(-0.1, 0.1, plant.input_size)
    fitted = (
        column_controller()
        if shape == "column"
        else cd.mpc(cd.fit(noisy_test(plant, rng)), setpoint=goal, **CONSTRAINTS)
    )
    loads = load_step(np.resize([0.02, -0.02], plant.input_size), 600)
    outputs, inputs = closed_run(fitted, plant, loads)
    best = closed_run(cd.mpc(plant, setpoint=goal, **CONSTRAINTS), plant, loads)[0]
    assert fitted.grade == "approximate" and fitted.peak_bound <= 1.6
    assert np.abs(inputs).max() <= 0.2 and np.abs(np.diff(inputs, axis=0, prepend=0)).max() == pytest.approx(0.03)
    assert outputs[-1] == pytest.approx(goal, abs=1e-3)
    assert np.sum((outputs - goal) ** 2) < 1.15 * np.sum((best - goal) ** 2)


def test_a_resonance_that_the_log_leaves_open_is_guarded_against_or_else_named():
    """Steps that last 15 samples have no power at a cycle in 15 samples."""
    lag, rate = lags_and_delays([[10]], [[20]], [[2]], 0.2), 2 * np.pi / 15
    A = [[-0.05, 0, 0], [0, 0, 1], [0, -(rate**2), -0.02 * rate]]
    ringing = sampled(A, [0.5, 0, 0.08 * rate**2], [1, 1, 0], delay=2)
    fit, loads = cd.fit(noisy_test(lag, np.random.default_rng(0))), np.full((900, 1), 0.01)
    quick, guarded = cd.mpc(fit, 2, setpoint=0, guard=False), cd.mpc(fit, 2, setpoint=0)
    assert "resonance" in codes(quick.reasons) and "resonance" not in codes(guarded.reasons)
    assert (
        np.ptp(closed_run(guarded, ringing, loads)[0][-50:]) < 1e-3 < np.ptp(closed_run(quick, ringing, loads)[0][-50:])
    )


AWKWARD = {
    "long dead time": sampled(-0.1, 0.5, 1, delay=60),
    "integrator": sampled(0, 0.2, 1, delay=3),
    "double integrator": sampled([[0, 1], [0, 0]], [0, 0.05], [1, 0]),
    "unstable": sampled(0.05, 0.5, 1, delay=2),
    "inverse response": sampled([[-0.1, 0], [0, -0.4]], [0.8, 1.6], [1, -1]),
    "resonance": sampled([[0, 1], [-0.25, -0.02]], [0, 1], [1, 0]),
    "an integrator in each path": sampled(np.zeros((2, 2)), np.diag([0.2, -0.1]), [1, 1], delay=[1, 4]),
    "level and lag": sampled(np.diag([0, -0.1]), [[0.2, -0.1], [0.3, 0.5]], np.eye(2)),
    "measured states": cd.LinearSystem([[0.9, 0.1], [0, 1.02]], np.eye(2)),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_plant_reaches_its_set_point_against_a_load(name):
    plant = AWKWARD[name]
    controller = cd.mpc(plant, setpoint=np.full(plant.output_size, 0.5), **CONSTRAINTS)
    outputs, inputs = closed_run(controller, plant, load_step(np.full(plant.input_size, 0.02), 600))
    assert controller.grade == "nominal" and np.abs(inputs).max() <= 0.2
    assert outputs[-1] == pytest.approx(0.5, abs=1e-3)


def test_the_margin_is_that_of_the_steps_that_it_takes():
    """The sensitivity at the inputs is the spectrum of what the plant receives after a pulse of load."""
    controller, plant, columns = cd.mpc(wood_berry(), 1.4, setpoint=[0, 0], limits=(-1, 1)), wood_berry(), []
    for pulse in 1e-3 * np.eye(2):
        loads = np.outer(np.arange(1024) == 0, pulse)
        columns.append(np.fft.rfft(closed_run(controller, plant, loads)[1] + loads, axis=0) / 1e-3)
    assert np.linalg.norm(np.stack(columns, axis=2), 2, axis=(1, 2)).max() == pytest.approx(controller.peak, rel=0.005)
    assert 1.37 < controller.peak <= 1.4


def test_the_first_move_is_that_of_the_program_as_cvxpy_solves_it():
    cp = pytest.importorskip("cvxpy")
    plant, goal = wood_berry(), np.array([0.1, -0.05])
    controller = cd.mpc(plant, setpoint=goal, limits=(-0.025, 0.025), rate=0.03)
    problem, steps = controller.problem, plant.step_response(controller.horizon + 1)
    blocks = np.eye(len(problem.edges) - 1).repeat(np.diff(problem.edges), axis=0)
    moves = blocks @ cp.Variable((blocks.shape[1], 2))
    ages = np.maximum(np.arange(1, controller.horizon + 1)[:, None] - np.arange(len(blocks)), 0)
    errors = [
        (sum(steps[ages, i, j] @ moves[:, j] for j in (0, 1)) - goal[i]) / problem.output_units[i] for i in (0, 1)
    ]
    cost = cp.sum_squares(cp.hstack(errors)) + cp.sum_squares(moves / (0.05 * 30 * controller.speed))
    cp.Problem(cp.Minimize(cost), [cp.abs(moves) <= 0.03, cp.abs(np.tri(len(blocks)) @ moves) <= 0.025]).solve(
        "CLARABEL"
    )
    free = np.clip(controller.as_system().D[:, 2:] @ goal, -0.025, 0.025)
    assert controller.step([0, 0]) == pytest.approx(moves.value[0], abs=1e-5)
    assert np.abs(free - moves.value[0]).max() > 1e-4  # cutting the free move would not do


@pytest.mark.parametrize("limits", [np.array([[-0.2, 0.2]] * 2), None])
def test_no_result_depends_on_the_units(limits):
    gains, lags, delays = np.array([[12.8, -18.9], [6.6, -19.4]]), [[16.7, 21], [10.9, 14.4]], [[1, 3], [7, 3]]
    runs = []
    for per_output, per_input in (np.ones((2, 2)), np.array([[1e5, 1e-3], [1e-4, 1e3]])):
        plant = lags_and_delays(gains * per_output[:, None] / per_input, lags, delays, 0)
        own = None if limits is None else limits * per_input[:, None]
        controller = cd.mpc(plant, setpoint=[1, 0] * per_output, limits=own)
        runs.append(closed_run(controller, plant, load_step(0.02 * per_input, 80))[1] / per_input)
    assert runs[1] == pytest.approx(runs[0], abs=1e-4)


def test_a_bound_goes_before_a_set_point_and_holds_on_the_true_plant():
    controller = cd.mpc(column_fit(), setpoint={"y0": 3}, bounds={"y1": (-0.5, 0.5)}, **CONSTRAINTS)
    outputs, inputs = closed_run(controller, wood_berry(), np.zeros((400, 2)))
    assert np.abs(outputs[:, 1]).max() < 0.6 and outputs[-1, 1] == pytest.approx(0.5, abs=0.02)
    assert outputs[-1, 0] == pytest.approx(1.76, abs=0.03)  # the most that the gains allow with u0 = 0.2 and y1 = 0.5
    assert np.ptp(inputs[-50:], axis=0).max() < 1e-4


def test_a_free_output_costs_the_others_no_speed():
    free, both = (cd.mpc(wood_berry(), setpoint=[1, last], bounds=(-2, 2)) for last in (np.nan, 0))
    assert free.speed == pytest.approx(both.speed, rel=0.2)


def test_a_nonlinear_fit_is_linearised_and_holds_its_plant():
    inputs = np.random.default_rng(0).uniform(1, 3, 40).repeat(10)
    levels = list(itertools.accumulate(inputs, lambda level, flow: 0.8 * level + 0.2 * flow**2, initial=4.0))[:-1]
    noise = 0.01 * np.random.default_rng(1).standard_normal(400)
    fit = cd.fit(cd.Trajectory(outputs=levels + noise, inputs=inputs), cd.NARX(1, 1, degree=2))
    controller, level = cd.mpc(fit, setpoint=6, limits=(1, 3), rate=0.1), 4.0
    for _ in range(100):
        level = 0.8 * level + 0.2 * controller.step(level).item() ** 2
    assert "linearised" in codes(controller.reasons) and level == pytest.approx(6, abs=1e-4)


def test_a_spare_input_takes_over_from_one_at_its_limit():
    plant = lags_and_delays([[10, 4]], [[8, 20]], [[1, 5]], 0)
    outputs, inputs = closed_run(cd.mpc(plant, setpoint=2.6, **CONSTRAINTS), plant, np.zeros((300, 2)))
    assert outputs[-1] == pytest.approx(2.6, abs=1e-4) and inputs[-1].min() > 0.149


def test_too_many_set_points_share_the_offset_and_say_so():
    plant = lags_and_delays([[10], [5]], [[10], [10]], [[2], [2]], 0)
    controller = cd.mpc(plant, setpoint=[1, 0])
    assert "offset" in codes(controller.reasons)
    assert closed_run(controller, plant, np.zeros((200, 1)))[0][-1] == pytest.approx([0.5, 0.25], abs=0.01)


def test_a_level_without_a_set_point_floats_within_its_bounds():
    plant = AWKWARD["level and lag"]
    controller = cd.mpc(plant, setpoint=[np.nan, 0.5], bounds=[(-1, 1), (-np.inf, np.inf)], **CONSTRAINTS)
    outputs = closed_run(controller, plant, load_step([0.03, 0], 600))[0]
    assert np.abs(outputs[:, 0]).max() < 1.1 and outputs[-1, 1] == pytest.approx(0.5, abs=0.01)


def test_it_moves_ahead_of_a_known_course():
    plant, course = sampled(-0.1, 0.5, 1, delay=10), np.repeat([0.0, 0.5, 0.2], 50)
    outputs = closed_run(cd.mpc(plant, setpoint=course, **CONSTRAINTS), plant, np.zeros((200, 1)))[0][:, 0]
    assert np.abs(outputs[:35]).max() < 0.02 and outputs[50] == pytest.approx(0.25, abs=0.1)
    assert outputs[[75, -1]] == pytest.approx([0.5, 0.2], abs=0.01)


def test_a_measured_disturbance_is_met_before_it_shows():
    rng, plant = np.random.default_rng(0), lags_and_delays([[10, 8]], [[15, 20]], [[2, 6]], 0.02)
    run = noisy_test(plant, rng)
    fit = cd.fit(
        cd.Trajectory(outputs=run.outputs + 300, inputs=run.inputs[:, :1] + 50, disturbances=run.inputs[:, 1:])
    )
    controller, state, errors = cd.mpc(fit, setpoint=300, limits=(49.8, 50.2)), np.zeros(plant.state_size), []
    for load in np.repeat([0, 0.1], 60):
        errors.append(plant.C @ state)
        state = plant.A @ state + plant.B @ np.append(controller.step(errors[-1] + 300, disturbances=load) - 50, load)
    assert np.abs(errors).max() < 0.02  # left alone, it would be 0.8


def test_a_direct_term_is_read_a_step_late():
    controller = cd.mpc(sampled(-0.1, 0.3, 1, 2), setpoint=1)
    assert controller.simulate(100).outputs[-1] == pytest.approx(1, abs=1e-4)


def test_missing_readings_are_bridged_and_told():
    controller, plant = column_controller(), wood_berry()
    gaps = np.zeros((400, 2))
    gaps[:2, 1], gaps[10:150, 0], gaps[200:210] = np.nan, np.inf, np.nan
    with pytest.warns(UserWarning, match="no reading of") as told:
        outputs, inputs = closed_run(controller, plant, load_step([0.02, 0]), gaps)
    assert len(told) == 4 and not controller.status and not inputs[:2].any()
    assert np.abs(outputs[40:] - [1, 0]).max() < 0.3 and outputs[-1] == pytest.approx([1, 0], abs=1e-3)


@pytest.mark.parametrize(("name", "move"), [("long dead time", 0), ("unstable", 0.03)])
def test_a_failed_solver_leaves_a_safe_move_and_says_so(name, move):
    controller = cd.mpc(AWKWARD[name], setpoint=0.5, **CONSTRAINTS)
    controller.planner._solve = lambda _, linear, *rest: (linear, 0.0, -1, {})
    with pytest.warns(UserWarning, match="No plan was found"):
        assert controller.step(0) == pytest.approx(move)
    assert codes(controller.status) == ["solver"]


def test_it_takes_over_without_a_jump():
    controller = cd.mpc(AWKWARD["integrator"], limits=(0, 100))
    controller.reset(37)
    assert [controller.step(1e4).item() for _ in range(20)] == pytest.approx([37] * 20, abs=1e-6)


def test_limits_that_cannot_hold_an_unstable_plant_lose_the_grade():
    controller = cd.mpc(AWKWARD["unstable"], setpoint=1.99, limits=(-0.2, 0.2), rate=0.001)
    assert controller.grade == "none" and "did not settle" in str(controller)


def test_a_saved_controller_carries_on(tmp_path):
    controller = column_controller()
    controller.step([0, 0], setpoint=np.linspace([0, 0], [1, 0.5], 20))
    with pytest.warns(UserWarning):
        controller.step([np.nan, 0.1])
    cd.save(controller, tmp_path / "mpc.json")
    loaded = cd.load(tmp_path / "mpc.json")
    for reading in np.random.default_rng(0).normal(0, 0.02, (30, 2)):
        assert loaded.step(reading) == pytest.approx(controller.step(reading), abs=1e-9)
    assert str(loaded) == str(controller) and len(str(loaded).splitlines()) < 30


def test_the_command_its_report_and_its_exports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cd.save(wood_berry(), "model.json")
    options = ["--setpoint", "1,?", "--limits=-0.2,0.2", "--rate", "u1=0.01", "--bounds", "y1=-1,inf"]
    assert run_cli(capsys, "mpc", "model.json", *options, "--save", "mpc.json", "--simulate", "run.csv")[0] == 0
    controller = cd.load("mpc.json")
    assert controller.rate.tolist() == [np.inf, 0.01] and controller.bounds[0].tolist() == [-np.inf, -1]
    assert np.loadtxt("run.csv", delimiter=",", skiprows=1)[100:, 3].mean() == pytest.approx(1, abs=0.02)
    assert "Nyquist" in cd.report(controller).html
    code, _, error = run_cli(capsys, "export", "mpc.json", "mpc.c")
    assert code == 2 and "quadratic program" in error and not (tmp_path / "mpc.c").exists()


@pytest.mark.parametrize(
    ("plant", "options", "message"),
    [
        (wood_berry(), {"rate": 0}, "rate is 0"),
        (wood_berry(), {"bounds": (2, 1)}, "bounds is"),
        (wood_berry(), {"limits": {"u3": (0, 1)}}, "no channel 'u3'"),
        (wood_berry(), {"setpoint": [1, 2, 3]}, "setpoint is"),
        (wood_berry(), {"setpoint": [[1, 2], [1, np.nan]]}, "course of set points"),
        (lags_and_delays([[1, 2], [2, 4]], [[5, 9], [7, 3]], 0, 0), {}, "cannot hold y0, y1 apart"),
        (sampled(-0.1, 0.1, -1, 1), {}, "no lasting effect"),
        (sampled(np.diag([-0.1, 0.1]), [1, 0], [1, 1]), {}, "No predictive controller"),
        (sampled(-0.1, 1, 1, delay=2000), {}, "Give a longer dt"),
    ],
)
def test_what_cannot_be_done_is_refused(plant, options, message):
    with pytest.raises(cd.InputError, match=message):
        cd.mpc(plant, **options)


def test_without_the_solver_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "daqp", None)
    with pytest.raises(ImportError, match="pip install daqp"):
        cd.mpc(wood_berry())
