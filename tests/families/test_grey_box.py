import pickle

import numpy as np
import pytest
from physical_plants import AXIS, HOUSE, TANK, axis_log, house_log, tank, tank_log
from support import run_cli, write_log

import certidyn as cd

GUESSES = {"pump": 0.3, "drain": 0.2}
SETTINGS = {"scale": 1.0}


def values(result, names):
    return [result.parameters[name].value for name in names]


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
        assert all(result.parameters[name].low < value < result.parameters[name].high for name, value in TANK.items())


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


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: cd.Thermal(4), "1, 2 or 3"),
        (lambda: cd.Thermal(1, parameters={"heater_lag": 5}), "enough for the parameters"),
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
