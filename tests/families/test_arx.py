import numpy as np
import pytest
from scipy.signal import lfilter
from support import SECOND_ORDER, white_run

import certidyn as cd

FIRST, SECOND, NOISE = np.random.default_rng(0).standard_normal((3, 2000))


@pytest.mark.parametrize("delay", [0, 1, 7, 25])
@pytest.mark.parametrize("given", [{}, {"output_lags": 2}, {"input_lags": 2}])
def test_lags_and_delay_are_found(delay, given):
    outputs = lfilter([1], [1, -1.2, 0.4], lfilter([0] * delay + [1, 0.5], [1], FIRST) + 0.3 * NOISE)
    chosen = cd.fit(cd.Trajectory(outputs=outputs, inputs=FIRST), cd.ARX(**given)).structure
    assert (chosen.output_lags, chosen.input_lags, chosen.delay) == (2, 2, delay)


def test_each_input_gets_its_own_delay():
    outputs = lfilter([1], [1, -0.7], np.roll(FIRST, 1) + np.roll(SECOND, 9) + 0.1 * NOISE)
    run = cd.Trajectory(outputs=outputs, inputs=np.column_stack([FIRST, SECOND]))
    assert cd.fit(run, cd.ARX()).structure.delay == (1, 9)
    assert cd.fit(run).dead_time.value[0] == pytest.approx([0, 8], abs=0.05)


def test_true_states_keep_the_state_model():
    structures = [type(cd.fit(white_run(SECOND_ORDER, 500, seed)).structure) for seed in range(20)]
    assert structures.count(cd.Linear) >= 19


@pytest.mark.parametrize(("numerator", "denominator"), [([0, 1], [1, -1.2, 0.4]), ([0] * 12 + [1], [1, -0.7])])
def test_a_first_order_model_that_the_data_rejects_is_replaced(numerator, denominator):
    states = lfilter([1], denominator, lfilter(numerator, [1], FIRST) + 0.2 * NOISE)
    result = cd.fit(cd.Trajectory(states, FIRST))
    assert result.gain.value.item() == pytest.approx(1 / sum(denominator), rel=0.05)
    assert any("rejects a first-order" in note for note in result.notes)


def test_feedback_is_named_and_the_controller_is_not_taken_for_a_direct_term():
    plant = cd.LinearSystem(0.9, 1, 1, K=0.9, noise_cov=1)
    result = cd.fit(white_run(plant, 3000, feedback=0.5))
    assert not result.system.D.any()
    assert result.system.poles[0] == pytest.approx(0.9, abs=0.04)
    assert "Feedback" in str(result.verdict)


@pytest.mark.parametrize(
    "inputs", [FIRST, np.repeat(FIRST[:20], 100), np.sin(np.outer(np.arange(2000), FIRST[:30])).sum(axis=1)]
)
def test_open_loop_inputs_are_not_taken_for_feedback(inputs):
    assert not cd.fit(cd.simulate(SECOND_ORDER, 2000, inputs, rng=0), cd.Linear()).assessment.fed_back


def test_a_controller_with_memory_and_no_excitation_gives_no_bound():
    outputs, inputs = np.zeros((2, 2000))
    for t in range(2, 2000):
        outputs[t] = 0.9 * outputs[t - 1] + inputs[t - 1] + NOISE[t]
        inputs[t] = 0.5 * inputs[t - 1] - 0.3 * outputs[t] + 0.2 * outputs[t - 2]
    assert cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs)).certificate.grade == "none"


def test_scores_match_a_hand_calculation():
    run, fresh = white_run(SECOND_ORDER, 300), white_run(SECOND_ORDER, 100, 1)
    result = cd.fit(run, cd.Linear(), validation=fresh)
    A, B, offset, x, u = result.system.A, result.system.B, result.system.offset, fresh.states, fresh.inputs
    errors = []
    for t in range(1, 101):
        state = x[max(t - 10, 0)]
        for past in range(max(t - 10, 0), t):
            state = A @ state + B @ u[past] + offset
        errors.append(state - x[t])
    np.testing.assert_allclose(
        result.assessment.find("validation", 10).rmse, np.sqrt(np.mean(np.square(errors), axis=0))
    )
    np.testing.assert_allclose(
        result.assessment.find("validation", 1).baseline, np.sqrt(np.mean(np.diff(x, axis=0) ** 2, axis=0))
    )


def test_a_run_for_another_model_is_refused():
    run = white_run(SECOND_ORDER, 300)
    result = cd.fit(run, cd.Linear())
    with pytest.raises(cd.InputError, match="in that order"):
        result.simulate(cd.Trajectory(run.states, run.inputs, names=["x1", "x0"]))
    with pytest.raises(cd.InputError, match="sampled every"):
        result.simulate(cd.Trajectory(run.states, run.inputs, dt=0.1))


def test_a_log_with_modes_gets_a_jump_model():
    plant = cd.JumpSystem([0.9, -0.5], 1, transition=[[0.9, 0.1], [0.2, 0.8]], noise_cov=0.01)
    np.testing.assert_allclose(cd.fit(white_run(plant, 1000)).system.A, plant.A, atol=0.02)


def test_a_direct_term_that_could_be_feedback_is_not_proven():
    excitation, outputs, inputs = lfilter([1], [1, -0.5], FIRST), np.zeros(2000), np.zeros(2000)
    for t in range(1, 2000):
        outputs[t] = 0.5 * outputs[t - 1] + inputs[t - 1] + NOISE[t]
        inputs[t] = excitation[t] - 0.5 * outputs[t]
    run = cd.Trajectory(outputs=outputs, inputs=inputs)
    open_delay, stated = cd.fit(run, cd.ARX()), cd.fit(run, cd.ARX(delay=1))
    assert (open_delay.certificate.grade, stated.certificate.grade) == ("approximate", "proven")
    assert "give the delay" in " ".join(open_delay.certificate.reasons)
    assert stated.gain.value.item() == pytest.approx(2, rel=0.1)


def test_a_monitor_does_not_prove_a_gain_past_an_unmodelled_direct_term():
    inputs, noise = np.random.default_rng(1).standard_normal((2, 30_000, 1))
    outputs = lfilter([1], [1, -0.3], lfilter([0.4, 1], [1], inputs, axis=0) + 0.3 * noise, axis=0)
    monitor = cd.Monitor(cd.ARX(2, 2), cd.Tolerance(gain=0.15))
    monitor.update(outputs=outputs[:6000], inputs=inputs[:6000])
    assert monitor.grade == "approximate"
    assert monitor.result().gain.value.item() == pytest.approx(2, rel=0.15)


def test_a_band_limited_input_into_a_resonant_plant_is_not_taken_for_feedback():
    for seed in range(6):
        rng, lines = np.random.default_rng(seed), np.arange(1, 300, 2)[:, None]
        inputs = np.cos(2 * np.pi * (lines * np.arange(1200) / 1024 + rng.random(lines.shape))).sum(axis=0) / 10
        outputs = sum(lfilter([0, 1], [1, -1.98 * np.cos(angle), 0.98], inputs) for angle in rng.uniform(0.1, 2.5, 6))
        run = cd.Trajectory(outputs=outputs + 0.01 * rng.standard_normal(1200), inputs=inputs)[500:]
        assert not cd.fit(run, cd.ARX(2, 2, 1)).assessment.fed_back


def test_a_stated_noise_that_a_model_does_not_use_is_named():
    run = white_run(SECOND_ORDER, 400)
    for structure, is_unused in ((cd.Linear(), False), (cd.StateSpace(order=2), True)):
        assert any("neither used" in note for note in cd.fit(run, structure, noise_cov=0.001).notes) == is_unused
