"""The committee: its held-out errors, its reduction, and the one model that comes out."""

from dataclasses import replace

import numpy as np
import pytest
from ordinary_plants import Plant, random_input

import certidyn as cd
from certidyn.families.committee.members import BLOCKS, Blocks
from certidyn.families.committee.poles import FreeRunError
from certidyn.families.committee.reduction import Realisation
from certidyn.families.state_space.signals import Signals


def long_memory(rows=1500):
    """A slightly nonlinear plant whose pulse response falls as a power of time, so that no linear form is true."""
    rng, lags = np.random.default_rng(0), np.arange(rows)
    inputs = rng.standard_normal(rows)
    linear = np.convolve(inputs, (lags > 0) / (1 + lags) ** 1.5)[:rows]
    return cd.Trajectory(outputs=linear + 0.05 * linear**2 + 0.002 * rng.standard_normal(rows), inputs=inputs), linear


def test_a_block_that_is_held_out_does_not_shape_its_fit():
    signals = Signals.of([long_memory()[0]], (1,), True)
    spoiled = replace(signals, outputs=np.where(np.arange(1500)[:, None] >= 1200, 0, signals.outputs))
    clean, other = (next(Blocks(one, (0,)).members(np.array([0.3, 0.8 + 0j]))) for one in (signals, spoiled))
    np.testing.assert_allclose(other.coefficients[0, :2, BLOCKS], clean.coefficients[0, :2, BLOCKS], rtol=1e-3)
    assert np.abs(other.coefficients[0, :2, 0] / clean.coefficients[0, :2, 0] - 1).max() > 0.1
    assert other.errors[0, -1] == pytest.approx(1, rel=0.2) and clean.errors[0, -1] < 0.05


def test_the_gradient_by_the_poles_is_that_of_the_cost():
    signals = Signals.of([long_memory(400)[0]], (1,), True)
    problem = FreeRunError(signals.inputs, signals.outputs, np.array([False]), np.array([False, True]))
    theta = np.array([0.8, 0.2, 0.3])
    slopes = [problem.evaluate(theta + step).cost - problem.evaluate(theta - step).cost for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(-2 * problem.linearise(problem.evaluate(theta)).score, np.divide(slopes, 2e-6), 0.01)


def test_reduction_finds_the_order_of_a_sum_of_copies():
    signals = Signals.of([long_memory(400)[0]], (1,), True)
    one = Realisation(np.diag([0.9, -0.5]), np.ones((2, 1)), np.array([[1.0, 2.0]]), np.array([[3.0, 0.0]]))
    reduced = Realisation.joined([one] * 3, shares_output=True).reduced(signals, np.array([1e-6]))
    np.testing.assert_allclose(np.sort(np.linalg.eigvals(reduced.A)), [-0.5, 0.9])
    np.testing.assert_allclose(reduced.states(signals) @ reduced.C.T, 3 * one.states(signals) @ one.C.T, atol=1e-6)


def test_where_no_form_is_true_one_model_is_printed_simulated_and_saved(tmp_path):
    run, linear = long_memory()
    result = cd.fit(run[:1000], cd.StateSpace())
    assert "committee" in [note.code for note in result.notes]
    assert len(result.system.poles) == result.structure.order <= 6
    np.testing.assert_array_equal(result.simulate(run), result.system.free_run(run))
    assert np.std(result.simulate(run)[1000:, 0] - linear[1000:]) < np.std(run.outputs[:, 0] - linear) / 2
    step, truth = result.step_response(20), np.cumsum(np.append(0, np.arange(2, 21) ** -1.5))
    assert np.all((step.low[1:, 0, 0] < truth[1:]) & (truth[1:] < step.high[1:, 0, 0]))
    assert np.all(step.high - step.low < 0.1)
    cd.save(result, tmp_path / "model.json")
    loaded = cd.load(tmp_path / "model.json")
    assert str(loaded) == str(result)
    np.testing.assert_array_equal(loaded.simulate(run), result.simulate(run))


def test_every_verb_takes_a_committee():
    rng = np.random.default_rng(1)
    inputs = np.repeat(rng.uniform(-1, 1, 60), 25)
    linear = Plant(2.0, 3.0, (20.0, 4.0)).simulate(inputs)
    run = cd.Trajectory(outputs=50 + linear + 0.05 * linear**2 + 0.01 * rng.standard_normal(1500), inputs=inputs + 10)
    result = cd.fit(run, cd.StateSpace(focus="simulation"))
    assert result.gain.low < 2 < result.gain.high and result.verdict.usable
    assert cd.pid(result).kp > 0 and cd.lqr(result, setpoint=[51]).grade == "approximate"
    assert result.forecast(run, [[10.0]], steps=300).value[-1] == pytest.approx(50, abs=0.2)
    assert cd.check(result, run).holds
    tight = cd.Tolerance(gain=0.002)
    assert cd.plan(result, tight).expected == pytest.approx(result.rows * tight.shortfall(result) ** 2, rel=0.5)
    design = cd.design_input(result, limits=(9, 11), tolerance=tight)
    assert design.samples == cd.plan(result, tight, inputs=design).certified < cd.plan(result, tight).certified
    assert result.system_with(result.certificate.estimate).gain == pytest.approx(result.gain.value)


def test_the_members_cover_the_gain_of_a_linear_plant():
    covered, widths = [], []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        inputs = random_input(rng, "binary", 800, 30)
        outputs = Plant(1.0, 2.5, (15.0, 3.0)).simulate(inputs) + 0.05 * rng.standard_normal(800)
        gain = cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs), cd.StateSpace(focus="simulation")).gain
        covered.append((gain.low < 1 < gain.high).item())
        widths.append((gain.high - gain.low).item())
    assert sum(covered) >= 11 and np.median(widths) < 0.4


def test_a_committee_is_right_between_rare_readings():
    """The inputs move only when a sample is taken, so no reading shows the first rows of a step."""
    rng, rows = np.random.default_rng(0), np.arange(5760)
    inputs = np.column_stack([rng.uniform(40, 60, 48).repeat(120), rng.uniform(8, 12, 64).repeat(90)])
    drive = np.where(rows < 3600, -0.2, -0.14) * (inputs[:, 0] - 50) + 0.5 * (inputs[:, 1] - 10)
    lag = cd.LinearSystem.from_continuous(-1 / 25, 1 / 25, 1, dt=1, delay=12)
    truth = 9 + cd.simulate(lag, len(rows), drive).outputs[: len(rows), 0] + 0.3 * np.sin(rows / 300)
    readings = np.where(rows % 30 == 0, truth + 0.05 * rng.standard_normal(len(rows)), np.nan)
    run = cd.Trajectory(outputs=readings, inputs=inputs)
    result = cd.fit(run)
    errors = (result.simulate(run)[:, 0] - truth)[300:]
    assert "committee" in [note.code for note in result.notes]
    assert errors.std() < 1.3 * errors[::30].std() < 0.4 * truth.std()
