"""Transfer functions with dead time: the likelihood against a dense one, and fits against known plants."""

import json
from dataclasses import replace

import numpy as np
import pytest
from ordinary_plants import Plant, coloured, experiment, random_input
from scipy import linalg, signal
from support import run_cli, write_log

import certidyn as cd
from certidyn.data.notes import with_code
from certidyn.families.transfer_function.form import OutputForm, PathForm, Start, is_stable
from certidyn.families.transfer_function.likelihood import Likelihood
from certidyn.families.transfer_function.record import OutputRecord
from certidyn.systems.disturbance import DisturbanceForm, values_of

LAG = Plant(2.0, 3.4, (8.0,))


def run_of(plant, rows=400, noise=0.02, seed=0, kind="binary", **options):
    rng = np.random.default_rng(seed)
    moves = random_input(rng, kind, rows, 20)
    outputs = 20 + plant.simulate(moves) + noise * rng.standard_normal(rows)
    return cd.Trajectory(outputs=outputs, inputs=5 + moves, **options)


def holds(interval, truth):
    return bool(np.all((interval.low <= truth) & (truth <= interval.high)))


@pytest.mark.parametrize(
    ("noise", "poles", "zeros"),
    [
        (DisturbanceForm(), [], []),
        (DisturbanceForm(1, 1), [0.9], [0.5]),
        (DisturbanceForm(1, 2, 1), [0.6], [0.9, -0.3]),
    ],
)
def test_the_likelihood_is_that_of_the_dense_covariance(noise, poles, zeros):
    """Readings are missing, so the filter must carry on through them."""
    plant, run = Plant(1.0, 2.6, (9.0, 3.0)), run_of(LAG, 120, 0.1)
    outputs = run.outputs.copy()
    outputs[[17, 18, 60]] = np.nan
    record = OutputRecord.of([replace(run, outputs=outputs)], 0, offset=True, before=None)
    shape = np.append([12, 27, 2.6], values_of(poles, zeros))
    point = Likelihood(record, OutputForm((PathForm(2),), noise)).at(shape)

    past, used = 2**12, record.used
    pulse = signal.lfilter(np.poly(zeros), np.poly(poles + [1] * noise.sums), np.eye(1, past + 120)[0])
    mixing = linalg.toeplitz(pulse[past:], np.append(pulse[past::-1], np.zeros(119)))[used]
    root = np.linalg.cholesky(mixing @ mixing.T)
    table = np.column_stack([plant.simulate(record.moves[0]), np.ones(120), record.output])[used]
    table = linalg.solve_triangular(root, table, lower=True)
    weights, (squares,), *_ = np.linalg.lstsq(table[:, :2], table[:, 2])
    level = np.log(table[:, 1] @ table[:, 1] / 117)
    assert point.cost == pytest.approx(
        116 * np.log(squares / 116) + 2 * np.log(root.diagonal()).sum() + level, abs=1e-5
    )
    assert point.weights[0] == pytest.approx(weights[0], rel=1e-7)


@pytest.mark.parametrize(
    ("path", "values", "start"),
    [
        (PathForm(2, 1), [12, 27, 2.6], Start.AT_REST),
        (PathForm(2, 1), [12, 27, 2.6], Start.STEPPED),
        (PathForm(1, 0, 1), [7, 2.6], Start.MOVING),
        (PathForm(1, unstable=True), [-30, 2.6], Start.MOVING),
    ],
)
@pytest.mark.parametrize("holds_weights", [False, True])
def test_the_slopes_give_the_gradient_of_the_cost(path, values, start, holds_weights):
    run = run_of(LAG, 300, 0.1)
    record = OutputRecord.of([run[:140], run[150:]], 0, offset=True, before=None)
    likelihood = Likelihood(record, OutputForm((path,), DisturbanceForm(1, 2, 1, 1), start))
    shape = np.append(values, values_of([0.6], [0.9, -0.3], [0.7]))
    point = likelihood.at(shape, None, 1.1 * likelihood.at(shape).weights if holds_weights else None)

    def cost(moved):
        return likelihood.at(moved[: len(shape)], None, moved[len(shape) :] if holds_weights else None).cost

    steps = 1e-5 * np.eye(len(point.values))[: None if holds_weights else len(shape)]
    gradient = [(cost(point.values + step) - cost(point.values - step)) / 2e-5 for step in steps]
    slopes = likelihood.slopes(point, np.arange(len(steps)), np.full(len(steps), 0.1))
    assert -2 * slopes.gram[:-1, -1] == pytest.approx(gradient, rel=2e-3, abs=2e-3)


def test_rouths_test_agrees_with_the_roots():
    rng = np.random.default_rng(0)
    for _ in range(300):
        denominator = rng.uniform(-0.3, 3, rng.integers(1, 7))
        assert is_stable(denominator.tolist()) == (np.roots(np.append(1, denominator)).real.max() < 0)


@pytest.mark.parametrize(
    ("plant", "orders"),
    [
        (LAG, (1, 0, 0)),
        (Plant(-1.5, 0.0, (12.0, 3.0)), (2, 0, 0)),
        (Plant(1.0, 4.25, (12.0, 5.0), (-9.0,)), (2, 1, 0)),
        (Plant(3.0, 61.7, swing=(2.0, 0.1)), (2, 0, 0)),
        (Plant(0.1, 2.5, (6.0,), integrates=True), (1, 0, 1)),
        (Plant(0.7, 1.5, (15.0,), swing=(1.5, 0.05)), (3, 0, 0)),
    ],
)
@pytest.mark.parametrize("is_stated", [True, False])
def test_a_noise_free_plant_is_found_exactly(plant, orders, is_stated):
    structure = cd.TransferFunction(*orders[:2], integrator=orders[2]) if is_stated else cd.TransferFunction()
    result = cd.fit(run_of(plant, noise=0, dt=0.5), structure)
    assert (result.structure.poles, result.structure.zeros, result.structure.integrator) == orders
    np.testing.assert_allclose(result.system.step_response(150)[:, 0, 0], plant.step_response(150), atol=1e-5)
    assert result.dead_time.value.item() == pytest.approx(plant.dead_time / 2, abs=1e-3)
    assert result.converged


def test_a_direct_term_and_two_integrators_are_found():
    moves = random_input(np.random.default_rng(0), "binary", 300, 10)
    lead = 0.5 * moves + Plant(1.0, 0.0, (7.0,)).simulate(moves)
    result = cd.fit(cd.Trajectory(outputs=lead, inputs=moves), cd.TransferFunction())
    assert result.system.step_response(200)[[0, -1], 0, 0] == pytest.approx([0.5, 1.5], abs=1e-5)
    position = signal.lfilter([0, 0, 0.5, 0.5], [1, -2, 1], moves) / 50
    result = cd.fit(cd.Trajectory(outputs=position, inputs=moves), cd.TransferFunction(0, 0, integrator=2))
    assert [one.value for one in result.fitted[:2]] == pytest.approx([0.02, 1], abs=1e-5)


def test_named_parameters_are_in_the_logs_units_and_rebuild_the_system():
    run = run_of(Plant(2.0, 3.4, (12.0, 3.0), (6.0,)), noise=1e-4, dt=0.1)
    result = cd.fit(run, cd.TransferFunction(2, 1, integrator=False))
    truth = {"gain": 2, "time_constant": 0.6, "dead_time": 0.34, "damping": 1.25, "lead": 0.6, "offset": 10}
    assert {name: float(one.value) for name, one in result.parameters.items()} == pytest.approx(truth, rel=5e-3)
    assert result.parameters["gain"].low == result.gain.low.item()
    np.testing.assert_allclose(result.system_with(result.certificate.estimate).free_run(run), run.outputs, atol=1e-3)


def test_parameters_can_be_fixed_and_bounded():
    limits = {"gain": (2, 2, 2), "time_constant": (5, 1, 7.9)}
    result = cd.fit(run_of(LAG), cd.GreyBox.first_order(parameters=limits))
    assert [one.value for one in result.fitted] == pytest.approx([2, 7.9, 3.4, 10], rel=0.03)
    assert result.gain.low.item() == pytest.approx(2) == result.gain.high.item()
    assert result.parameters["time_constant"].high <= 7.9
    assert with_code(result.certificate.reasons, "at a bound")
    assert cd.fit(run_of(LAG), cd.TransferFunction(delay=3)).dead_time.high.item() == 3


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"poles": -1}, "poles"),
        ({"poles": 1, "zeros": 2}, "zeros"),
        ({"poles": [1, 2]}, "poles"),
        ({"delay": "long"}, "delay"),
        ({"integrator": 3}, "integrator"),
        ({"noise": "drfit"}, "drift"),
        ({"parameters": {"gian": 1}}, "gain"),
        ({"input_before": [0, 1]}, "input_before"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, named):
    with pytest.raises(cd.InputError, match=named):
        cd.fit(run_of(LAG), cd.TransferFunction(**settings))


def test_a_drift_is_no_time_constant_of_the_plant():
    run = run_of(LAG, 1500)
    run = replace(run, outputs=run.outputs[:, 0] + coloured(np.random.default_rng(1), 1500, 1.0, 0.02))
    result = cd.fit(run, cd.TransferFunction())
    assert result.structure.noise == "drift"
    assert result.time_constants.value == pytest.approx([8], rel=0.1)
    assert holds(result.gain, 2)
    assert (run.outputs - result.predict(run))[60:].std() == pytest.approx(
        result.system.noise_cov.item() ** 0.5, rel=0.05
    )


def test_spikes_are_named_and_move_nothing():
    clean = run_of(LAG)
    outputs = clean.outputs.copy()
    outputs[[0, 90, 91, 300], 0] += [5, -1e4, 3, 0.5]
    result, plain = (cd.fit(run, cd.TransferFunction()) for run in (replace(clean, outputs=outputs), clean))
    assert result.discounted.tolist() == [[0, row, 0] for row in (0, 90, 91, 300)]
    assert "rows 0, 90, 91, 300" in with_code(result.notes, "spikes")[0]
    assert result.gain.value == pytest.approx(plain.gain.value, rel=1e-3)
    assert not len(plain.discounted)


def test_a_log_that_begins_with_its_step_is_fitted_on_request():
    outputs = 20 + LAG.simulate(np.ones(80)) + 0.01 * np.random.default_rng(0).standard_normal(80)
    run = cd.Trajectory(outputs=outputs, inputs=np.full(80, 6.0))
    for structure in (None, cd.TransferFunction()):
        refused = cd.fit(run, structure)
        assert refused.certificate.grade == "none"
        assert "input_before" in " ".join(refused.verdict.findings)
    assert cd.fit(run, cd.TransferFunction(input_before=5)).gain.value.item() == pytest.approx(2, rel=0.02)


def test_an_unknown_input_before_the_log_does_not_hide_a_slow_mode():
    plant = cd.LinearSystem(np.diag([0.83, 0.99]), [0.85 * 0.17, 0.15 * 0.01], [1, 1], K=[0.83, 0], noise_cov=0.01**2)
    inputs = np.random.default_rng(0).choice([-1.0, 1], 400).repeat(5)
    result = cd.fit(cd.simulate(plant, 2000, inputs, rng=0), cd.TransferFunction())
    assert result.gain.low < 1 < result.gain.high and result.time_constants.value[0] > 50


def test_runs_that_are_cut_from_a_moving_plant_share_one_model():
    plant = Plant(2.0, 25.3, (8.0,))
    run = run_of(plant, 900)
    result = cd.fit([run[130:400], run[470:]], cd.TransferFunction())
    assert result.structure.at_rest is False
    assert holds(result.gain, 2) and holds(result.dead_time, 25.3)
    assert result.gain.high - result.gain.low < 0.05


def test_a_stated_order_that_is_too_low_keeps_the_gain():
    plant = Plant(3.0, 0.0, (100.0, 70.0))
    result = cd.fit(run_of(plant, 1200, kind="one"), cd.GreyBox.first_order())
    assert result.gain.value.item() == pytest.approx(3, rel=0.03)
    assert holds(result.gain, 3)
    assert "stated order" in result.certificate.failed


def test_an_unstable_plant_is_found_in_its_loop():
    test = experiment("unstable in a loop", 1)
    result = cd.fit(test.run, cd.TransferFunction())
    assert result.stability == "unstable"
    assert result.system.poles[0] == pytest.approx(np.exp(-1 / test.plants[0][0].lags[0]), abs=1e-3)
    assert (test.run.outputs - result.predict(test.run))[60:].std() == pytest.approx(test.noise, rel=0.1)


def test_a_long_log_is_searched_on_a_part_and_fitted_whole():
    plant, rng = Plant(2.0, 130.5, (400.0,)), np.random.default_rng(0)
    moves = random_input(rng, "binary", 50_000, 1000)
    run = cd.Trajectory(outputs=plant.simulate(moves) + 0.1 * rng.standard_normal(50_000), inputs=moves)
    result = cd.fit(run, cd.TransferFunction(), confidence=0.99)
    assert (result.rows, result.system.dt) == (50_000, 1) and result.warmup <= 50
    assert holds(result.gain, 2) and holds(result.dead_time, 130.5)
    assert result.gain.high - result.gain.low < 0.02


@pytest.mark.parametrize("structure", [None, cd.TransferFunction(), cd.GreyBox.first_order()])
def test_the_public_step_tests_give_their_gains(shared_data, structure):
    folder = shared_data / "step_tests"
    logs = (
        cd.read(folder / "prc.csv", inputs="CV", outputs="PV"),
        cd.read(folder / "dataIDFOM2.txt", inputs=1, outputs=2),
    )
    for runs, gain in zip(logs, (2.0, 4.7), strict=True):
        found = cd.fit(runs, structure).gain
        assert found.value.item() == pytest.approx(gain, rel=0.05) and gain / 2 < found.low.item()


def test_the_command_line_takes_every_setting(capsys, tmp_path):
    log = write_log(tmp_path / "log.csv", run_of(LAG))
    words = "--model tf --poles 1 --zeros 0 --integrators 0 --noise none --dead-time 3.4 --fix gain=1:3,offset=10"
    code, out, _ = run_cli(
        capsys, "fit", log, "--outputs", "y", "--inputs", "u", "--time", "t", "--json", *words.split()
    )
    assert code == 0
    assert [one["value"] for one in json.loads(out)["fitted"]] == pytest.approx([2, 8, 3.4, 10], rel=0.02)
