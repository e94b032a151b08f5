import numpy as np
import pytest
from numpy.testing import assert_allclose

import certidyn as cd
from certidyn.data.notes import with_code
from certidyn.families.nonlinear_system import NonlinearSystem
from certidyn.systems.analysis.differences import jacobian


def tank(x, u, p):
    return (p["inflow"] * u - np.sqrt(np.abs(x))) / 8


def tank_run(rows=300):
    rng, level = np.random.default_rng(0), [4.0]
    inputs = np.repeat(rng.uniform(0.7, 1.3, rows // 20), 20)
    for held in inputs[:-1]:
        level.append(level[-1])
        for _ in range(50):
            level[-1] += tank(level[-1], held, {"inflow": 2}) / 50
    return cd.Trajectory(outputs=level + 0.002 * rng.standard_normal(rows), inputs=inputs)


@pytest.fixture(scope="module")
def narx():
    rng = np.random.default_rng(0)
    u, y = rng.uniform(0, 2, 600), np.zeros(600)
    for t in range(3, 600):
        y[t] = 0.7 * y[t - 1] + 0.3 * u[t - 3] ** 2 + 0.01 * rng.standard_normal()
    return cd.fit(cd.Trajectory(outputs=y, inputs=u), cd.NARX(1, 1, 3, degree=2))


@pytest.mark.parametrize("scale", [1e-7, 1, 1e7])
def test_differences_find_their_own_step(scale):
    slopes = jacobian(lambda points: np.tanh(points[:, :1] / scale) * points[:, 1:] ** 2, np.array([0.5 * scale, 3]))
    assert_allclose(slopes, [[9 / np.cosh(0.5) ** 2 / scale, 6 * np.tanh(0.5)]], rtol=1e-6)


def test_a_grey_box_has_the_gain_and_lag_of_its_operating_point():
    run = tank_run()
    result = cd.fit(run, cd.GreyBox(tank, {"inflow": 1.5}, initial={"level": 4.0}))
    mean = run.inputs.mean()  # the level settles at (2 u)^2, and the lag there is 32 u
    assert_allclose(result.gain.value, 8 * mean, rtol=0.005)
    assert 0 < (result.gain.high - result.gain.low).item() < 0.05
    assert_allclose(result.time_constants.value, 32 * mean, rtol=0.005)
    assert_allclose(result.system.linearise(inputs=0.5).gain, 4, rtol=0.005)
    assert_allclose(result.system.linearise(9.0, 1.0).to_continuous().A, -1 / 48, rtol=0.05)


def test_a_narx_fit_is_linearised_with_its_delay_its_noise_and_its_bounds(narx, tmp_path):
    local = narx.linearise(inputs=1.5)
    assert local.gain.low < 3 < local.gain.high < local.gain.low + 0.1
    assert_allclose(local.system.poles[0], 0.7, atol=0.01)
    assert_allclose(local.system.dead_time, 2)
    assert_allclose(local.system.innovation_form().noise_cov, narx.system.noise_cov)
    assert_allclose(local.system.K[0], 1)
    assert "linearised" in str(local)
    cd.save(local, tmp_path / "local.json")
    assert_allclose(cd.load(tmp_path / "local.json").gain.high, local.gain.high)


def test_a_nonlinear_fit_gets_a_controller_and_an_input(narx):
    controller = cd.lqr(narx, 1, 1, setpoint=[1.2])
    assert controller.grade == "approximate"
    assert with_code(controller.reasons, "linearised")
    start = narx.system.equilibrium(np.ones(1))
    assert abs(cd.simulate(narx.system, 300, controller.step, initial=start, rng=0).measured[200:].mean() - 1.2) < 0.01
    design = cd.design_input(narx, power=0.1)
    assert_allclose(design.signal(2000).var(), 0.1, rtol=0.2)


def test_a_jump_system_is_linearised_to_its_average():
    system = cd.JumpSystem([0.2, 0.8], [1.0, 3.0], [[0.9, 0.1], [0.3, 0.7]])
    assert_allclose([system.linearise().A, system.linearise().B], [[[0.35]], [[1.5]]])


def test_a_system_without_a_steady_state_asks_for_a_state():
    system = NonlinearSystem([[2.0]], [[1.0]], activation="relu", form="outside")
    with pytest.raises(cd.InputError, match="Give the state"):
        system.linearise(inputs=1)
    assert_allclose(system.linearise(3, 1).A, 2)
