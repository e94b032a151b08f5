from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import certidyn as cd

A, B = np.array([[-0.2, 0.1], [0.05, -0.4]]), np.array([[1.0, 0.3], [0, 0.5]])
C, D = np.array([[1.0, 0.5], [-1, 2]]), np.array([[0, 0.2], [0.1, 0]])


def logged(system, rows=600, **options):
    inputs = np.random.default_rng(0).standard_normal((rows, system.input_size))
    return replace(cd.simulate(system, rows, inputs, rng=1), **options)


def exact_response(continuous, frequencies):
    rates = 1j * np.array(frequencies)[:, None, None]
    states = np.linalg.solve(rates * np.eye(len(continuous.A)) - continuous.A, continuous.B[None])
    return (continuous.C @ states + continuous.D) * np.exp(-rates * continuous.delay)


@pytest.mark.parametrize("delay", [1.3, [0, 2.5], [[0.4, 3], [1.7, 0]]])
def test_a_dead_time_is_sampled_exactly_and_comes_back(delay):
    system = cd.LinearSystem.from_continuous(A, B, C, D, dt=1.0, delay=delay)
    fine = cd.LinearSystem.from_continuous(A, B, C, D, dt=0.1).step_response(200)
    late = np.rint(10 * np.broadcast_to(delay, (2, 2))).astype(int)
    for output, input in np.ndindex(2, 2):
        expected = np.append(np.zeros(late[output, input]), fine[:, output, input])[:200:10]
        assert_allclose(system.step_response(20)[:, output, input], expected, atol=1e-12)
    assert_allclose(system.to_continuous().delay, late / 10)
    assert_allclose(system.dead_time, late / 10)
    assert_allclose(system.to_continuous().A, A)


@pytest.mark.parametrize("delay", [-1, np.inf, [1, 2, 3]])
def test_a_bad_dead_time_is_refused(delay):
    with pytest.raises(cd.InputError, match="delay"):
        cd.LinearSystem.from_continuous(A, B, dt=1.0, delay=delay)


@pytest.mark.parametrize(
    ("structure", "late"),
    [(cd.StateSpace(1, delay=7), 3), (cd.ARX(1, 1, 7), 3), (cd.ARX(1, 2, 7), 3.5), (cd.GreyBox.first_order(), 3)],
    ids=str,
)
def test_a_fit_with_a_delay_converts_to_the_same_response(structure, late):
    plant = cd.LinearSystem.from_continuous(-0.2, 0.4, 1, dt=0.5, delay=3, sensor_cov=1e-6)
    system = cd.fit(logged(plant), structure).system
    continuous = system.to_continuous()
    assert_allclose(continuous.delay, [[late]], atol=0.51 if "order plus" in structure.describe() else 0.01)
    assert_allclose(continuous.A, [[-0.2]], rtol=0.01)
    again = cd.LinearSystem.from_model(continuous, dt=0.5)
    assert_allclose(again.step_response(40), system.step_response(40), atol=1e-8)


def test_whole_matrices_with_stored_inputs_convert_too():
    whole = replace(cd.LinearSystem.from_continuous(A, B, C, dt=1.0, delay=[2, 5]))
    assert_allclose(whole.to_continuous().delay, [[2, 5], [2, 5]])
    assert_allclose(whole.to_continuous().A, A)


def test_noisy_states_convert_in_their_own_coordinates():
    plant = cd.LinearSystem.from_continuous(A, B, np.eye(2), dt=1.0, noise_cov=1e-4, sensor_cov=1e-3)
    run = logged(plant)
    continuous = cd.fit(cd.Trajectory(states=run.measured, inputs=run.inputs), cd.NoisyStates()).system.to_continuous()
    assert_allclose(continuous.A, A, atol=0.01)
    assert_allclose(continuous.C, np.eye(2))


@pytest.mark.parametrize("delay", [[0, 2.5], [[0.4, 3], [1.7, 0]]])
def test_a_continuous_export_approximates_each_delay(delay):
    continuous = cd.LinearSystem.from_continuous(A, B, C, D, dt=1.0, delay=delay).to_continuous()
    exported = continuous.to_scipy()
    rational = replace(continuous, A=exported.A, B=exported.B, C=exported.C, D=exported.D, delay=np.zeros((2, 2)))
    assert_allclose(exact_response(rational, [0, 0.3, 2]), exact_response(continuous, [0, 0.3, 2]), atol=1e-5)


def test_exports_keep_the_names_and_count_in_seconds(tmp_path):
    pytest.importorskip("control")
    plant = cd.LinearSystem.from_continuous(-0.2, 0.4, 1, dt=0.5, delay=1, sensor_cov=1e-8)
    run = logged(plant, names=["TI.101"], input_names=["steam"], time_unit="min")
    cd.save(cd.fit(run, cd.ARX(1, 1, 3)).system, tmp_path / "system.json")
    system = cd.load(tmp_path / "system.json")
    exported = system.to_control()
    assert (exported.output_labels, exported.input_labels, exported.dt) == (["TI_101"], ["steam"], 30)
    assert system.to_scipy().dt == 30
    continuous = system.to_continuous()
    assert_allclose([continuous.A[0, 0], continuous.delay[0, 0]], [-0.2, 1], rtol=1e-3)
    assert_allclose(continuous.to_control()(0.01j), exact_response(continuous, [0.6]).item())


def test_a_quick_negative_pole_becomes_a_pair_with_the_same_samples():
    A = np.array([[0.9, 0.3, 0.1], [0, -0.2, 0.5], [0, 0, -0.03]])
    system = cd.LinearSystem(A, [[1, 0], [2, 1], [1, -1]], [1, 0.5, -1], offset=[0.1, 0.2, 0.3], dt=0.5)
    continuous = system.to_continuous()
    back = cd.LinearSystem.from_model(continuous, dt=0.5)
    assert continuous.A.shape == (5, 5) and not np.iscomplexobj(continuous.A)
    assert_allclose(back.step_response(20), system.step_response(20), atol=1e-9)
    assert_allclose(back.offset[:3], system.offset, atol=1e-9)
