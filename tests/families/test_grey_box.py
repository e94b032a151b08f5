import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
from physical_plants import (
    AXIS,
    HOUSE,
    PENDULUM,
    TANK,
    axis_log,
    house_log,
    pendulum,
    pendulum_log,
    slow_tank_log,
    tank,
    tank_log,
)
from scipy.io import loadmat
from scipy.signal import dlsim
from support import run_cli, write_log

import certidyn as cd

GUESSES = {"pump": 0.3, "drain": 0.2}
SETTINGS = {"scale": 1.0}


def values(result, names):
    return [result.parameters[name].value for name in names]


def holds(result, truth):
    return all(result.parameters[name].low < value < result.parameters[name].high for name, value in truth.items())


def response(ode, rows=300):
    system = cd.GreyBox(ode, TANK, interpolate=True, substeps=2).sampled(1, 1, 1)
    return system.is_compiled(rows), system.rollout(np.array([4.0]), tank_log(0, 300).inputs[:rows])


def test_a_compiled_equation_gives_what_python_gives():
    def unpacking(x, u, p):
        pump, drain = p
        return np.array([pump * u[0] - drain * x[0] ** 0.5])

    def reading_a_dictionary(x, u, p):
        return [SETTINGS["scale"] * tank(x, u, p)[0]]

    outcomes = [response(ode) for ode in (tank, unpacking, reading_a_dictionary)]
    assert [is_compiled for is_compiled, _ in outcomes] == [True, True, False]
    for _, states in outcomes:
        np.testing.assert_allclose(states, outcomes[-1][1], rtol=1e-12)


def test_a_constant_that_changes_between_runs_is_not_frozen():
    def capped(x, u, p):
        return [p["pump"] * u[0] - p.drain * min(x[0], cap) ** 0.5]

    for cap in (100.0, 3.5):  # noqa: B007
        is_compiled, states = response(capped)
        assert is_compiled
        np.testing.assert_allclose(states[:100], response(capped, 100)[1][:100], rtol=1e-12)


@pytest.mark.parametrize("closed_loop", [False, True])
def test_drift_and_feedback_do_not_bias_the_parameters(closed_loop):
    logs = [tank_log(seed, 600, drift=0.004, closed_loop=closed_loop) for seed in range(3)]
    fits = {noise: [cd.fit(log, cd.GreyBox(tank, GUESSES, noise=noise)) for log in logs] for noise in ("none", None)}
    errors = {noise: np.abs([one.parameters["pump"].value / 0.5 - 1 for one in fits[noise]]) for noise in fits}
    assert errors[None].max() < 0.05 < errors["none"].max()
    for result in fits[None]:
        assert result.structure.noise == "arma"
        assert holds(result, TANK)


def test_a_fitted_disturbance_is_saved_and_whitens_the_errors(tmp_path):
    log = tank_log(0, 600, drift=0.004)
    cd.save(cd.fit(log, cd.GreyBox(tank, GUESSES)), tmp_path / "tank.json")
    system = cd.load(tmp_path / "tank.json", functions=[tank]).system
    own, errors = system.disturbance, log.measured - system.rollout(system.initial, log.inputs)[:600]
    innovations = dlsim((own.A - own.K @ own.C, own.K, -own.C, np.eye(1), 1), errors)[1]
    before, after = (np.corrcoef(one[1:, 0], one[:-1, 0])[0, 1] for one in (errors, innovations))
    assert abs(after) < 0.1 and before > 0.8


@pytest.mark.parametrize(("kind", "samples"), [("lag", 1), ("lag", 4), ("delay", 2)])
def test_a_slow_sensor_that_is_left_out_is_named_and_the_intervals_hold(kind, samples):
    result = cd.fit(slow_tank_log(0, **{kind: samples}), cd.GreyBox(tank, GUESSES))
    pump = result.parameters["pump"]
    assert holds(result, TANK)
    assert pump.high - pump.value < 2 * (TANK["pump"] - pump.value)
    (finding,) = (one for one in result.verdict.findings if one.code == "slow sensor")
    assert float(re.search(rf"a {kind} of about (\S+) samples", finding)[1]) == pytest.approx(samples, rel=0.15)
    assert result.verdict.level != "good"


def test_the_intervals_hold_where_a_load_acts_from_the_first_row():
    fits = [cd.fit(slow_tank_log(seed, 400, load=0.3), cd.GreyBox(tank, GUESSES)) for seed in range(10)]
    assert sum(holds(result, TANK) for result in fits) >= 9


def pendulum_model(gravity, **settings):
    guesses = {"gravity": gravity, "damping": 0.3, "motor": 1.5}
    return cd.GreyBox(pendulum, guesses, initial={"angle": 0, "speed": 0}, **settings)


def test_a_right_equation_under_derivative_action_passes_its_checks():
    result = cd.fit(pendulum_log(0, gravity=-10), pendulum_model(-8))
    assert (result.certificate.failed, result.structure.corrected) == ((), False)
    assert holds(result, PENDULUM | {"gravity": -10})


def test_a_pendulum_that_only_its_controller_holds_is_usable(tmp_path):
    log = pendulum_log(0)
    result = cd.fit(log, pendulum_model(8))
    assert holds(result, PENDULUM)
    assert result.parameters["gravity"].high < 10.2
    assert result.verdict.usable
    assert np.std(result.predict(log) - log.measured) < 0.0025
    assert cd.pid(result, derivative=True).kp > PENDULUM["gravity"] / PENDULUM["motor"]
    cd.save(result, tmp_path / "pendulum.json")
    loaded = cd.load(tmp_path / "pendulum.json", functions=[pendulum])
    np.testing.assert_array_equal(loaded.predict(log), result.predict(log))


def test_a_compiled_correction_gives_what_python_gives():
    log, gain = pendulum_log(1, 200), np.array([[0.2], [1.0]])
    measured = np.where(np.arange(200)[:, None] % 7, 2 * log.measured, np.nan)
    model = pendulum_model(10, output=lambda x, u, p: [2 * x[0]], interpolate=True, substeps=1)
    system = replace(model.sampled(log.dt, 1, 1), correction=gain)
    assert system.is_compiled(200) and not system.is_compiled(100)
    long, short = (system.follow(np.zeros(2), log.inputs[:rows], measured[:rows]) for rows in (200, 100))
    np.testing.assert_allclose(long[:100], short[:100], atol=1e-12)


def test_a_real_axis_under_its_controller_has_the_published_values(shared_data):
    table = loadmat(shared_data / "emps" / "DATA_EMPS.mat")
    result = cd.fit(cd.Trajectory(outputs=table["qm"], inputs=table["gtau"] * table["vir"], dt=0.001), cd.Axis())
    published = {"inertia": 95.1089, "viscous": 203.5034, "coulomb": 20.3935, "offset": -3.1648}
    np.testing.assert_allclose(values(result, published), list(published.values()), rtol=0.02)
    assert holds(result, published)


def test_white_noise_gets_no_disturbance_and_a_compiled_fit_can_be_sent_away():
    log = tank_log(0, 300)
    result = cd.fit(log, cd.GreyBox(tank, GUESSES))
    assert result.structure.noise == "none"
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).simulate(log), result.simulate(log))
    np.testing.assert_allclose(
        values(cd.fit(log, cd.GreyBox(tank, GUESSES, noise="drift")), TANK), [0.5, 0.3], rtol=0.03
    )


def test_an_axis_that_sticks_is_recovered_from_its_position(tmp_path):
    result = cd.fit(axis_log(0, "position", 1200, shaking=0.1), cd.Axis())
    np.testing.assert_allclose(values(result, AXIS), list(AXIS.values()), rtol=0.05)
    cd.save(result, tmp_path / "axis.json")
    assert str(cd.load(tmp_path / "axis.json")) == str(result)


def test_the_command_fits_an_axis_from_its_speed(tmp_path, capsys):
    log = write_log(tmp_path / "log.csv", axis_log(1, "speed", 600))
    columns = ["--outputs", "y", "--inputs", "u", "--time", "t"]
    options = ["--model", "axis", "--fix", "inertia=2", "--noise", "none", "--save", tmp_path / "axis.json"]
    assert run_cli(capsys, "fit", log, *columns, *options)[0] == 0
    result = cd.load(tmp_path / "axis.json")
    assert result.parameters["inertia"].high == 2
    np.testing.assert_allclose(values(result, AXIS), list(AXIS.values()), rtol=0.05)


def test_a_thermal_network_gives_the_loss_the_capacities_and_the_time_constants():
    result = cd.fit(house_log(0, 190), cd.Thermal(2, parameters={"inner_share": (0.4, 0.1, 0.9)}))
    np.testing.assert_allclose(values(result, HOUSE), list(HOUSE.values()), rtol=0.05)
    np.testing.assert_allclose(result.time_constants.value, [197.8, 10.2], rtol=0.05)
    assert "time constants" in [section.code for section in result.sections()]


@pytest.mark.parametrize("logs_weather", [True, False])
def test_a_thermal_network_takes_sunshine_and_other_gains(logs_weather, tmp_path, capsys):
    rng, time = np.random.default_rng(0), np.arange(300)
    power, people = 1000.0 * rng.integers(0, 2, 20).repeat(15), rng.integers(0, 4, 30).repeat(10)
    sun = np.maximum(500 * np.sin(time * 2 * np.pi / 72), 0) * rng.uniform(0.3, 1, 25).repeat(12)
    outside, inside = 5 + 4 * np.sin(time * 2 * np.pi / 72 - 1) * logs_weather, np.full(300, 18.0)
    for t in range(299):  # a loss of 50 and a capacity of 1000, with the inputs held
        settled = outside[t] + (power[t] + 1.5 * sun[t] + 90 * people[t]) / 50
        inside[t + 1] = settled + (inside[t] - settled) * np.exp(-50 / 1000)
    table = np.column_stack([power, outside, sun, people, inside + 0.05 * rng.standard_normal(300)])
    np.savetxt(
        log := tmp_path / "room.csv", table, delimiter=",", header="power,outside,sun,people,inside", comments=""
    )
    roles = (
        ["--disturbances", "outside,sun,people"]
        if logs_weather
        else ["--disturbances", "sun,people", "--gains", "sun,people"]
    )
    words = ["fit", log, "--outputs", "inside", "--inputs", "power", *roles, "--model", "thermal", "--nodes", 1]
    assert run_cli(capsys, *words, "--save", tmp_path / "room.json")[0] == 0
    result = cd.load(tmp_path / "room.json")
    truth = {"loss": 50, "capacity": 1000, "gain[sun]": 1.5, "gain[people]": 90}
    np.testing.assert_allclose(values(result, truth), list(truth.values()), rtol=0.02)
    assert result.system.is_compiled(300)


def test_a_short_log_of_a_real_building_prints_and_saves_with_its_loss_left_open(shared_data, tmp_path):
    table = np.loadtxt(shared_data / "rigs" / "heated_building.csv", delimiter=",", skiprows=1, max_rows=240)
    result = cd.fit(cd.Trajectory(outputs=table[:, 2], inputs=table[:, :2]), cd.Thermal(3))
    assert result.parameters["loss"].low < 1.5 < result.parameters["loss"].high  # which the whole log gives
    cd.save(result, tmp_path / "building.json")
    assert str(cd.load(tmp_path / "building.json")) == str(result)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: cd.Thermal(4), "1, 2 or 3"),
        (lambda: cd.Thermal(1, parameters={"heater_lag": 5}), "enough for the parameters"),
        (lambda: cd.fit(house_log(0, 50), cd.Thermal(gains="sun")), "no input 'sun'"),
        (lambda: cd.fit(house_log(0, 50), cd.Thermal(gains="u0")), "heating power first"),
        (lambda: cd.fit(house_log(0, 50), cd.Thermal(parameters={"gain[u1]": 1})), "no parameter 'gain"),
        (lambda: cd.Axis(parameters={"inertya": 5}), "inertia"),
        (lambda: cd.Axis("angle"), "position"),
        (lambda: cd.Axis(noise="pink"), "drift"),
        (lambda: cd.fit(house_log(0, 50), cd.Axis()), "one force or torque"),
        (
            lambda: cd.fit(
                cd.Trajectory(outputs=-(log := house_log(0, 200)).outputs, inputs=log.inputs[:, 0]), cd.Thermal()
            ),
            "does not rise",
        ),
    ],
)
def test_bad_settings_and_logs_are_refused(attempt, message):
    with pytest.raises(cd.InputError, match=message):
        attempt()
