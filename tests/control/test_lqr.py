import json

import control
import cvxpy
import numpy as np
import pytest
from support import SECOND_ORDER, random_plant, run_cli, white_run

import certidyn as cd

CHAIN = cd.LinearSystem(1.01 * np.eye(3) + 0.01 * (np.eye(3, k=1) + np.eye(3, k=-1)), np.eye(3), noise_cov=1)
UNSTABLE = cd.LinearSystem([[1.05, 0.1], [0, 0.9]], [0, 1], noise_cov=1)
OUTPUT = cd.LinearSystem([[1.5, 1], [-0.7, 0]], [1, 0.5], [1, 0], K=[1.5, -0.7], noise_cov=0.05)


def true_cost(plant, K, Q, R):
    closed = plant.A - plant.B @ K
    if np.abs(np.linalg.eigvals(closed)).max() >= 1:
        return np.inf
    return np.trace((Q + K.T @ R @ K) @ control.dlyap(closed, plant.noise_cov))


def heaters(room):
    """Two coupled heaters behind lagging, noisy sensors, with the heat capacities and losses of a lab kit."""
    A = [[-0.0085, 0.0012, 0, 0], [0.0012, -0.0085, 0, 0], [0.05, 0, -0.05, 0], [0, 0.05, 0, -0.05]]
    B, offset = [[0.0042, 0], [0, 0.0025], [0, 0], [0, 0]], [0.0073 * room] * 2 + [0, 0]
    return lambda dt: cd.LinearSystem.from_continuous(A, B, np.eye(4)[2:], offset=offset, dt=dt, sensor_cov=0.03**2)


@pytest.mark.parametrize("seed", range(4))
def test_gains_equal_python_control(seed):
    plant, Q, R = random_plant(np.random.default_rng(seed), 4, 2, 1.2), np.diag([1, 2, 0, 4]), [[2, 0.5], [0.5, 1]]
    controller, (K, P, _) = cd.lqr(plant, Q, R), control.dlqr(plant.A, plant.B, Q, R)
    np.testing.assert_allclose(controller.K, K, rtol=1e-8)
    assert controller.cost == pytest.approx(np.trace(P))
    assert (controller.grade, controller.certified) == ("nominal", False)
    np.testing.assert_allclose(controller.step(np.ones(4)), -K.sum(axis=1))


def test_the_robust_gain_matches_the_semidefinite_program():
    result = cd.fit(white_run(UNSTABLE, 600, feedback=[2, 0.8]), cd.Linear(offset=False))
    controller, bounds = cd.lqr(result, 1, 1), []
    for one in result.certificate.region.ellipsoids():
        X, Y, Z = cvxpy.Variable((2, 2), symmetric=True), cvxpy.Variable((1, 2)), cvxpy.Variable((2, 2), symmetric=True)
        share, both, zero = cvxpy.Variable(), cvxpy.vstack([X, Y]), np.zeros
        rows = [
            [X, (one.centre @ both).T, (one.right.T @ both).T, both.T],
            [one.centre @ both, X - share * one.left @ one.left.T, zero((2, 3)), zero((2, 3))],
            [one.right.T @ both, zero((3, 2)), share * np.eye(3), zero((3, 3))],
            [both, zero((3, 2)), zero((3, 3)), np.eye(3)],
        ]
        problem = cvxpy.Problem(
            cvxpy.Minimize(cvxpy.trace(Z)), [cvxpy.bmat(rows) >> 0, cvxpy.bmat([[Z, one.left.T], [one.left, X]]) >> 0]
        )
        bounds.append(problem.solve(solver="CLARABEL"))
    assert controller.certified
    assert controller.cost_bound == pytest.approx(min(bounds), rel=2e-3)


def test_certified_gains_keep_their_promise_with_little_data():
    certified = 0
    for seed in range(15):
        controller = cd.lqr(cd.fit(white_run(UNSTABLE, 300, seed, feedback=[2, 0.8]), cd.Linear(offset=False)), 1, 1)
        certified += controller.certified
        assert true_cost(UNSTABLE, controller.K, np.eye(2), np.eye(1)) <= controller.cost_bound
    assert certified >= 5


def test_the_certified_cost_approaches_the_optimum():
    best = cd.lqr(CHAIN, 1e-3, 1).cost
    fits = [
        cd.fit(white_run(CHAIN, steps, 1, feedback=0.2 * np.eye(3)), cd.Linear(offset=False))
        for steps in (4000, 400_000)
    ]
    early, late = (cd.lqr(result, 1e-3, 1).cost_bound / best for result in fits)
    assert 1 < late < 1.25 < early


def test_without_a_gain_the_further_data_is_estimated():
    plant = cd.LinearSystem(1, 0.1, noise_cov=1)
    run = white_run(plant, 60_000, 2)
    controller = cd.lqr(cd.fit(run[:300], cd.Linear()), 1, 1)
    assert (controller.certified, controller.cost_bound) == (False, np.inf)
    assert "more samples" in str(controller)
    assert cd.lqr(cd.fit(run[: 300 + 5 * controller.samples_needed], cd.Linear()), 1, 1).certified


def test_an_approximate_fit_is_never_certified():
    result = cd.fit(white_run(SECOND_ORDER, 3000, noise=lambda rng, shape: rng.laplace(size=shape)), cd.Linear())
    controller = cd.lqr(result, 1, 1)
    assert (controller.grade, controller.certified) == ("approximate", False)
    assert controller.cost < controller.cost_bound < np.inf


def test_a_users_gain_is_checked_against_the_whole_set():
    result = cd.fit(white_run(cd.LinearSystem(1.2, 1, noise_cov=1), 1000, feedback=0.7), cd.Linear())
    edge = (result.system.A.item() - 0.99) / result.system.B.item()
    verdicts = [cd.lqr(result, 1, 1, gain=gain) for gain in (0.7, edge, 0.1)]
    assert [controller.certified for controller in verdicts] == [True, False, False]
    assert [np.isfinite(controller.cost) for controller in verdicts] == [True, True, False]
    assert verdicts[0].K.item() == pytest.approx(0.7)


def test_units_do_not_change_the_certificate():
    run, scale = white_run(UNSTABLE, 2000, feedback=[2, 0.8]), np.array([1e-6, 1e6])
    plain = cd.lqr(cd.fit(run, cd.Linear()), 1, 1)
    scaled = cd.lqr(cd.fit(cd.Trajectory(run.states * scale, run.inputs), cd.Linear()), scale**-2.0, 1)
    assert scaled.certified
    assert scaled.cost_bound == pytest.approx(plain.cost_bound, rel=0.1)


@pytest.mark.parametrize("structure", [cd.ARX(2, 2, 1), cd.ARX(2, 1, 2), cd.ARX()])
def test_output_feedback_costs_what_it_promises(structure):
    controller = cd.lqr(cd.fit(white_run(OUTPUT, 5000), structure), 1, 1)
    run = controller.simulate(8000, rng=1)
    assert np.mean(run.outputs**2 + run.inputs**2) == pytest.approx(controller.cost, rel=0.12)
    if structure.delay != 2:
        run = controller.simulate(8000, OUTPUT, rng=1)
        assert np.mean(run.outputs**2 + run.inputs**2) < controller.cost_bound < np.inf
        assert controller.certified == (structure.delay == 1)


def test_disk_margins_match_python_control():
    controller = cd.lqr(UNSTABLE, 1, 1)
    disk, gain, phase = control.disk_margins(
        control.ss(UNSTABLE.A, UNSTABLE.B, controller.K, 0, 1), np.linspace(0, np.pi, 2000)
    )
    assert controller.margins.phase == pytest.approx(phase, rel=1e-3)
    assert controller.margins.gain_high == pytest.approx((2 + disk) / (2 - disk), rel=1e-3)
    assert gain > 0


def test_integral_action_removes_an_offset_and_does_not_wind_up():
    plant, colder = (cd.LinearSystem(0.95, 0.05, offset=0.05 * room) for room in (20, 15))
    controller = cd.lqr(plant, 1, 0.01, setpoint=60, limits=(0, 50))
    run = controller.simulate(400, colder)
    assert (run.inputs.max(), run.states[-1, 0]) == (50, pytest.approx(60, abs=1e-3))
    assert run.states.max() < 60.2
    assert cd.lqr(plant, 1, 0.01, setpoint=60, integral=False).simulate(400).states[-1, 0] == pytest.approx(60)
    assert "outside its limits" in str(cd.lqr(plant, 1, 1, setpoint=90, limits=(0, 50)))


@pytest.mark.parametrize(("name", "effort"), [("mimo_data.txt", 0.01), ("energy_balance_data.txt", 1)])
def test_a_controller_from_a_measured_heater_works_in_a_colder_room(shared_data, name, effort):
    result = cd.fit(cd.read(shared_data / "tclab" / name, time=0, inputs=[1, 2], outputs=[3, 4]))
    controller = cd.lqr(result, 1, effort, setpoint=[45, 35], limits=(0, 100))
    run = controller.simulate(round(6000 / controller.dt), heaters(16)(controller.dt), rng=0)
    np.testing.assert_allclose(run.outputs[-100:].mean(axis=0), [45, 35], atol=0.05)
    assert (run.outputs.max(axis=0) <= [47, 37]).all()
    assert 0 <= run.inputs.min() <= run.inputs.max() <= 100


def test_a_monitor_can_stop_on_a_safe_gain():
    run, monitor = (
        white_run(UNSTABLE, 20_000, feedback=[2, 0.8]),
        cd.Monitor(cd.Linear(), cd.SafeGain(1, 1, excess=0.5)),
    )
    monitor.update(run.states, run.inputs)
    controller = cd.lqr(monitor.result(), 1, 1)
    assert controller.certified
    assert 1.4 < controller.cost_bound / cd.lqr(monitor.result().system, 1, 1).cost <= 1.5


@pytest.mark.parametrize(
    ("plant", "options", "message"),
    [
        (cd.LinearSystem(0.5), {}, "no inputs"),
        (cd.LinearSystem(np.diag([1.1, 0.5]), [0, 1]), {}, "cannot reach"),
        (SECOND_ORDER, {"R": 0}, "positive definite"),
        (SECOND_ORDER, {"setpoint": [1, 2]}, "cannot hold 2"),
        (SECOND_ORDER, {"setpoint": {"x2": 1}}, "Did you mean"),
        (SECOND_ORDER, {"limits": (5, 0)}, "low below high"),
    ],
)
def test_bad_problems_are_refused(plant, options, message):
    with pytest.raises(cd.InputError, match=message):
        cd.lqr(plant, **options)


def test_the_command_designs_saves_and_simulates(capsys, tmp_path):
    result, paths = (
        cd.fit(white_run(SECOND_ORDER, 2000), cd.Linear()),
        [tmp_path / name for name in ("fit.json", "k.json", "run.csv")],
    )
    cd.save(result, paths[0])
    code, out, _ = run_cli(
        capsys, "lqr", paths[0], "--setpoint", "3,?", "--limits", "-5,5", "--save", paths[1], "--simulate", paths[2]
    )
    own, loaded = cd.lqr(result, setpoint={"x0": 3}, limits=(-5, 5)), cd.load(paths[1])
    assert (code, out) == (0, f"{own}\n")
    assert [loaded.step([t, 1]) for t in range(3)] == [own.step([t, 1]) for t in range(3)]
    assert np.loadtxt(paths[2], delimiter=",", skiprows=1)[200:, 2].mean() == pytest.approx(3, abs=0.05)
    assert json.loads(run_cli(capsys, "lqr", paths[0], "--gain", "50,50", "--json")[1])["cost_bound"] is None


def test_an_offset_that_the_gain_leaves_is_named():
    for offset in (0, 5):
        result = cd.fit(white_run(cd.LinearSystem(0.9, 1, offset=offset, noise_cov=1), 2000), cd.Linear())
        assert ("give a set point" in " ".join(cd.lqr(result).reasons)) == bool(offset)


def test_a_stop_on_a_safe_gain_has_the_controllers_grade():
    run, structure = white_run(SECOND_ORDER, 3000), cd.Linear([[0.9, 0.1], [np.nan] * 2], [0, np.nan], offset=False)
    monitor = cd.Monitor(structure, cd.SafeGain(excess=3))
    monitor.update(run.states, run.inputs)
    assert monitor.grade == cd.lqr(monitor.result()).grade == "approximate"
