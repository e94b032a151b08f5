"""Models with named parameters: a user's state equation, a differential equation, and process models."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from nonlinear_plants import (
    activated_run,
    lower_level,
    pendulum,
    pendulum_run,
    process_run,
    steps,
    tank_model,
    tank_run,
    tanks,
)
from scipy.integrate import solve_ivp
from support import SECOND_ORDER, run_cli, white_run, write_log

import certidyn as cd
from certidyn.families.grey_box.structure import GreyBox
from certidyn.families.nonlinear.structure import Nonlinear
from certidyn.systems.parameters import Parameter

GUESSES = {"gravity": 1.0, "friction": (0.1, 0, 5)}


def covers(result, **truth):
    return all(result.parameters[name].low <= value <= result.parameters[name].high for name, value in truth.items())


def values(result):
    return [float(one.value) for one in result.parameters.values()]


def test_a_function_that_is_linear_in_its_parameters_gives_least_squares():
    run = pendulum_run(0)
    x, u = run.states, run.inputs[:-1, 0]
    design = -0.1 * np.column_stack([np.sin(x[:-1, 0]), x[:-1, 1]])
    expected = np.linalg.lstsq(design, np.diff(x[:, 1]) - 0.1 * u)[0]

    def one_sample(x, u, p):
        gravity, friction = p
        return x[0] + 0.1 * x[1], x[1] - 0.1 * (gravity * math.sin(x[0]) + friction * x[1] - u[0])

    def jacobian(x, u, p):
        return [[0, 0], [-0.1 * np.sin(x[0]), -0.1 * x[1]]]

    for settings in ({}, {"function": one_sample}, {"jacobian": jacobian}, {"method": "gradient", "iterations": 300}):
        result = cd.fit(run, Nonlinear(**{"function": pendulum, "parameters": GUESSES} | settings))
        np.testing.assert_allclose(values(result), expected, rtol=1e-4)
        assert result.certificate.grade == "approximate"
    assert result.convergence.iterates.shape == (301, 2)
    errors = 0.01 * np.sqrt(np.linalg.inv(design.T @ design).diagonal())
    np.testing.assert_allclose(result.certificate.standard_errors[0], errors, rtol=0.1)
    with pytest.raises(cd.InputError, match="column for gravity"):
        cd.fit(run, Nonlinear(function=pendulum, parameters=GUESSES, jacobian=lambda x, u, p: np.eye(2)))


def test_a_function_that_mixes_the_samples_of_an_array_is_called_one_sample_at_a_time():
    def mixing(x, u, p):
        return [p.a * np.mean(x) + u[0], p.b * x[0]]

    run = white_run(cd.LinearSystem([[0.3, 0.3], [0.5, 0]], [1, 0]), 50)
    np.testing.assert_allclose(values(cd.fit(run, Nonlinear(function=mixing, parameters={"a": 0, "b": 0}))), [0.6, 0.5])


def test_parameters_that_cannot_be_told_apart_are_named():
    def product(x, u, p):
        return [p.pole * x[0] + p.force / p.mass * u[0] + 0 * p.idle]

    run, guesses = white_run(cd.LinearSystem(0.5, 2, noise_cov=0.01), 200), {"pole": 0, "force": 1, "mass": 1}
    certificate = cd.fit(run, Nonlinear(function=product, parameters=guesses | {"idle": (1, 1, 1)})).certificate
    assert certificate.grade == "none"
    assert [name in certificate.reasons[0] for name in guesses] == [False, True, True]
    idle = cd.fit(run, Nonlinear(function=product, parameters=guesses | {"mass": (1, 1, 1), "idle": 1}))
    assert "idle has no effect" in idle.certificate.reasons[0]


def test_a_bound_holds_and_is_reported():
    result = cd.fit(pendulum_run(0), Nonlinear(function=pendulum, parameters=GUESSES | {"friction": (0.1, 0, 0.5)}))
    assert result.converged
    assert result.parameters["friction"].high == pytest.approx(0.5)
    assert any("At a bound: friction" in reason for reason in result.certificate.reasons)
    assert result.certificate.target == "best predictor"


@pytest.mark.parametrize("interpolate", [False, True])
def test_the_integrator_agrees_with_scipy(interpolate):
    u, plant = steps(0, 12, 2), tank_model(interpolate=interpolate).sampled(0.5, 1, 1)

    def rates(t, x):
        drive = np.interp(t, np.arange(12) / 2, u[:, 0]) if interpolate else u[min(int(2 * t), 11), 0]
        return [0.5 * drive - 0.3 * math.sqrt(x[0]), 0.3 * math.sqrt(x[0]) - 0.2 * x[1]]

    expected = solve_ivp(rates, (0, 5.5), [2, 1], t_eval=np.arange(12) / 2, rtol=1e-10, atol=1e-10).y[1]
    np.testing.assert_allclose(cd.simulate(plant, 12, u, initial=[2, 1]).outputs[:, 0], expected, atol=1e-6)


def test_a_hidden_state_is_estimated_for_each_run_and_the_model_is_saved_without_code(tmp_path):
    first, second, fresh = tank_run(0, 120), tank_run(1, 160)[40:], tank_run(2, 160)[60:]
    result = cd.fit([first, second], tank_model(0.3, 0.5, 0.1, upper=5))
    assert (result.certificate.grade, result.verdict.level) == ("approximate", "good")
    assert covers(result, pump=0.5, drain=0.3, outlet=0.2)
    np.testing.assert_allclose(values(result), [0.5, 0.3, 0.2], rtol=0.05)
    np.testing.assert_allclose(result.system.initial, [2, 1], rtol=0.1)
    hidden = replace(fresh, outputs=fresh.outputs * (np.arange(100) < result.warmup)[:, None])
    assert np.std(result.simulate(hidden) - fresh.outputs) < 0.03
    cd.save(result, tmp_path / "tanks.json")
    with pytest.raises(cd.InputError, match="needs your function 'tanks' and 'lower_level'"):
        cd.load(tmp_path / "tanks.json")
    loaded = cd.load(tmp_path / "tanks.json", functions=[tanks, lower_level])
    assert str(loaded) == str(result)
    np.testing.assert_array_equal(loaded.predict(fresh, 3), result.predict(fresh, 3))


def test_a_restart_escapes_the_minimum_with_the_two_lags_exchanged():
    run = tank_run(1, 100)
    assert cd.fit(run, tank_model(0.3, 0.5, 0.1, restarts=0)).certificate.target == "best predictor"
    assert covers(cd.fit(run, tank_model(0.3, 0.5, 0.1)), pump=0.5, drain=0.3, outlet=0.2)


def test_a_fast_state_gets_more_substeps_and_an_unfinished_fit_no_bound():
    def lags(x, u, p):
        return [(x[1] - x[0]) / p["slow"], (p.gain * u[0] - x[1]) / 0.05]

    plant = cd.LinearSystem.from_continuous([[-0.25, 0.25], [0, -20]], [0, 40], [1, 0], dt=1, sensor_cov=1e-6)
    model = GreyBox(lags, {"slow": (1, 0.5, 20), "gain": 1}, initial={"y": 0, "fast": (0, 0, 0)})
    result = cd.fit(white_run(plant, 40), model)
    assert result.structure.substeps >= 8
    assert covers(result, slow=4, gain=2)
    assert cd.fit(white_run(plant, 40), replace(model, iterations=1, substeps=8)).certificate.grade == "none"


@pytest.mark.parametrize(
    ("ode", "words"),
    [
        (lambda x, u, p: [p.kk], "kk"),
        (lambda x, u, p: [p.k, p.k], "must return 1"),
        (lambda x, u, p: [np.log(-p.k)], "cannot be integrated"),
    ],
)
def test_a_faulty_equation_gets_one_message(ode, words):
    with pytest.raises(cd.InputError, match=words):
        cd.fit(tank_run(0, 10), GreyBox(ode, {"k": 1}))


def test_first_order_intervals_cover_with_a_fractional_dead_time():
    results = [cd.fit(process_run(seed), GreyBox.first_order()) for seed in range(12)]
    assert sum(covers(result, gain=2, time_constant=8, dead_time=3.4, offset=20) for result in results) >= 10
    result = results[0]
    assert result.gain.low < result.gain.value == pytest.approx(2, rel=0.01)
    assert result.time_constants.value == pytest.approx([8], rel=0.02)
    assert result.parameters["dead_time"].high - result.parameters["dead_time"].low < 0.3


@pytest.mark.parametrize("damping", [0.15, 1.5])
@pytest.mark.parametrize("first", [0, 95])
def test_second_order_is_exact_from_rest_or_not(damping, first):
    run = process_run(0, (9, 6 * damping, 1), noise=0)[first:]
    result = cd.fit(run, GreyBox.second_order())
    np.testing.assert_allclose(values(result), [2, 3, 3.4, damping, 20], rtol=1e-5)
    assert result.structure.at_rest == (first == 0)
    np.testing.assert_allclose(result.simulate(run), run.outputs, atol=1e-3)


def test_each_input_has_its_own_path_in_any_units():
    one, two = process_run(0), process_run(1, (2, 1), 11.1)
    y, u = 1e6 + one.outputs - 3 * two.outputs, np.hstack([one.inputs * 1e-8, two.inputs])
    result = cd.fit(cd.Trajectory(outputs=y, inputs=u, dt=0.5e-3), GreyBox.first_order())
    np.testing.assert_allclose(values(result)[:6], [2e8, 8e-3, 3.4e-3, -6, 2e-3, 11.1e-3], rtol=0.1)
    assert result.certificate.grade == "approximate"


def test_a_constant_input_determines_no_gain():
    run = cd.Trajectory(outputs=np.random.default_rng(0).standard_normal(100), inputs=np.ones(100))
    certificate = cd.fit(run, GreyBox.first_order()).certificate
    assert certificate.grade == "none"
    assert "gain" in certificate.reasons[-1]


def test_the_heater_step_test_has_a_credible_first_order_model(shared_data):
    runs = cd.read(shared_data / "tclab" / "data_step_test.csv", time=0, inputs=[1], outputs=[2])
    result = cd.fit(runs, GreyBox.first_order())
    gain, time_constant, dead_time, _ = values(result)
    assert 0.3 < gain < 1
    assert 80 < time_constant < 250
    assert 5 < dead_time < 40
    assert result.scores[2].fit > 90


def test_the_command_line_fits_these_models(capsys, tmp_path):
    def fitted(run, *words):
        columns = ["--states" if run.states is not None else "--outputs", ",".join(run.names)]
        log = write_log(tmp_path / "log.csv", run)
        code, out, err = run_cli(
            capsys, "fit", log, *columns, "--inputs", ",".join(run.input_names), "--time", "t", "--json", *words
        )
        return json.loads(out) if code == 0 else err

    document = fitted(process_run(0), "--model", "fopdt", "--fix", "dead_time=3.4")
    assert [one["value"] for one in document["fitted"]] == pytest.approx([2, 8, 3.4, 20], rel=0.02)
    assert "dead_time" in fitted(process_run(0), "--model", "sopdt", "--fix", "deadtime=1")
    assert fitted(activated_run("leaky_relu", 0), "--activation", "leaky-relu:0.5")["certificate"]["grade"] == "proven"
    assert "--activation" in fitted(activated_run("tanh", 0), "--model", "nonlinear")
    document = fitted(white_run(SECOND_ORDER, 500), "--constraint", "sparse:2")
    assert document["system"]["A"][1][0] == document["system"]["B"][0][0] == 0


def test_an_initial_state_guessed_as_an_integer_is_fitted_as_any_other():
    inputs = np.random.default_rng(0).standard_normal(150)
    run = cd.simulate(cd.LinearSystem(0.9, 0.2, 1, sensor_cov=1e-4), 150, inputs, initial=[2.6], rng=0)
    structure = cd.GreyBox(
        lambda x, u, p: [p.pump * u[0] - p.drain * x[0]],
        {"pump": 0.3, "drain": 0.2},
        initial=[Parameter("x", 0)],
        output=lambda x, u, p: [x[0]],
    )
    assert cd.fit(run, structure).system.initial[0] == pytest.approx(2.6, abs=0.02)
