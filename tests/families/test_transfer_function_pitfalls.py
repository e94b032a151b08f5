"""Logs on which a search for transfer functions easily goes astray."""

import numpy as np
import pytest
from measured_logs import rig_logs
from ordinary_plants import Plant, random_input

import certidyn as cd
from certidyn.estimation.options import Options
from certidyn.families.transfer_function.fit import TransferFunctionFit
from certidyn.guarantees.noise import Noise


def logged(response, inputs, noise, seed=0):
    outputs = response + noise * np.random.default_rng(seed).standard_normal(len(inputs))
    return cd.Trajectory(outputs=outputs, inputs=inputs)


def holds(interval, truth):
    return bool(np.all((interval.low <= truth) & (truth <= interval.high)))


@pytest.mark.parametrize("rest", [0, 1, 2, 3, 5])
def test_one_step_after_hardly_any_rest_is_usable(rest):
    moves = 10.0 * (np.arange(400) >= rest)
    run = logged(50 + Plant(0.8, 9.0, (60.0,)).simulate(moves), 30 + moves, 0.1, rest)
    result = cd.fit(run, cd.TransferFunction(input_before=None if rest else 30))
    assert result.gain.value.item() == pytest.approx(0.8, rel=0.05) and holds(result.gain, 0.8)
    if rest:  # the verdict weighs the inputs as they were logged
        assert result.verdict.usable and cd.pid(result).kp > 0


@pytest.mark.parametrize("row", [2, 8])
def test_a_hammers_blow_gives_the_modes_with_no_dead_time(row):
    blow, frequencies = np.zeros(2048), 2 * np.pi * np.array([63, 171]) / 1024
    blow[row : row + 3] = [0.5, 1, 0.5]
    response = sum(Plant(1.0, 0.0, swing=(1 / one, 0.02)).simulate(blow) for one in frequencies)
    result = cd.fit(logged(response, blow, 0.005), cd.TransferFunction())
    angles = np.angle(result.system.poles)
    assert np.sort(angles[angles > 0]) == pytest.approx(frequencies, rel=0.005)
    assert result.dead_time.value.item() < 1


@pytest.mark.parametrize(("lags", "noise"), [((40.0, 30.0, 20.0), 0.002), ((25.0,) * 4, 0.02), ((80.0, 60.0), 0.005)])
def test_a_drift_does_not_take_an_s_shaped_step_from_a_first_order_model(lags, noise):
    moves = 1.0 * (np.arange(700) >= 30)
    result = cd.fit(logged(Plant(2.0, 5.0, lags).simulate(moves), moves, noise), cd.GreyBox.first_order())
    assert result.gain.value.item() == pytest.approx(2, rel=0.05)


def test_a_first_order_model_does_not_discount_the_step_itself():
    rng, moves = np.random.default_rng(7), 1.0 * (np.arange(700) >= 30)
    lags, noise = rng.uniform(15, 60, rng.integers(2, 6)) / 1.3, 10 ** rng.uniform(-2.7, -1.3)
    outputs = Plant(2.0, 5.0, tuple(lags)).simulate(moves) + noise * rng.standard_normal(700)
    result = cd.fit(cd.Trajectory(outputs=outputs, inputs=moves), cd.GreyBox.first_order())
    assert result.gain.value.item() == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("seed", range(2))
def test_four_sinusoids_determine_one_lag(seed):
    phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, 4)
    moves = np.sin(np.outer(np.arange(1500), [0.013, 0.047, 0.11, 0.31]) + phases).sum(axis=1)
    result = cd.fit(logged(Plant(2.0, 3.0, (15.0,)).simulate(moves)[300:], moves[300:], 0.05), cd.TransferFunction())
    assert result.verdict.usable
    assert result.gain.value.item() == pytest.approx(2, rel=0.02)


def test_a_nearly_static_flow_has_a_gain_and_no_delay(shared_data):
    (log,) = rig_logs(shared_data, ["hvac_pump"])
    speed, flow = log.run.inputs[:, 0], log.run.outputs[:, 1]
    runs = [cd.Trajectory(outputs=flow, inputs=speed)]
    result = TransferFunctionFit(cd.TransferFunction(), runs, Options(0.95, Noise()), closed_loop=False).result()
    assert result.gain.value.item() == pytest.approx(np.polyfit(speed, flow, 1)[0], rel=0.2)
    assert result.dead_time.value.item() < 2


def test_a_very_long_log_of_one_lag_gets_one_pole():
    moves = random_input(np.random.default_rng(0), "binary", 200_000, 20)
    result = cd.fit(logged(Plant(2.0, 5.0, (20.0,)).simulate(moves), moves, 0.05), cd.TransferFunction())
    assert result.structure.poles == 1
    assert holds(result.time_constants, 20)
