import numpy as np
import pytest
from support import white_run

import certidyn as cd

JUMP = cd.JumpSystem(
    [[[1.1, 0.2], [0, 0.7]], [[0.5, 0], [0.3, 0.8]]],
    [[[1], [0.2]], [[0], [1]]],
    transition=[[0.7, 0.3], [0.4, 0.6]],
    noise_cov=1,
)
START = np.array([[[0.6, 0.1]], [[0.1, 0.3]]])


def test_jump_gains_agree_with_value_iteration_and_their_cost_with_simulation():
    controller, P = cd.lqr(JUMP, 1, 2), np.zeros((2, 2, 2))
    for _ in range(500):
        gains, following = [], []
        for A, B, chances in zip(JUMP.A, JUMP.B, JUMP.transition, strict=True):
            mean = chances[0] * P[0] + chances[1] * P[1]
            gains.append(np.linalg.inv(2 + B.T @ mean @ B) @ B.T @ mean @ A)
            following.append(np.eye(2) + A.T @ mean @ (A - B @ gains[-1]))
        P = np.array(following)
    np.testing.assert_allclose(controller.K, gains, rtol=1e-9)
    run = cd.simulate(JUMP, 300_000, feedback=controller.K, rng=0)
    assert np.sum(run.states**2, axis=1).mean() + 2 * np.mean(run.inputs**2) == pytest.approx(controller.cost, rel=0.02)
    np.testing.assert_allclose(controller.step([1, 0], 1), -controller.K[1][:, 0])


def test_jump_certificates_bound_the_true_cost_and_refuse_an_unsafe_gain():
    for seed in range(3):
        result = cd.fit(white_run(JUMP, 8000, seed, feedback=START), cd.Jump(offset=False))
        for gain in (None, START):
            controller = cd.lqr(result, 1, 1, gain=gain)
            true = cd.lqr(JUMP, 1, 1, gain=controller.K).cost
            assert true <= controller.cost_bound < 2 * true
    unsafe = cd.lqr(result, 1, 1, gain=-START)
    assert not JUMP.closed_loop(-START).is_mean_square_stable()
    assert (controller.certified, unsafe.certified) == (True, False)


def test_a_monitor_takes_in_a_mode_that_appears_late():
    modes = np.where(np.arange(12_000) < 200, 0, JUMP.draw_modes(12_000, np.random.default_rng(0)))
    run, monitor = white_run(JUMP, 12_000, feedback=START, modes=modes), cd.Monitor(cd.Jump(), 0.2)
    monitor.update(run.states, run.inputs, modes=run.modes)
    assert monitor.result().system.modes == (0, 1)
    assert cd.lqr(monitor.result()).certified


@pytest.mark.parametrize(
    ("plant", "options"),
    [
        (cd.LinearSystem([[1.05, 0.1], [0, 0.9]], [1, 1], noise_cov=1), {"gain": [0.3, 0]}),
        (JUMP, {"gain": START, "modes": 2}),
    ],
)
def test_adaptive_control_learns_the_optimal_gain_with_falling_regret(plant, options):
    agent = cd.AdaptiveLQR(1, 1, **options, rng=0)
    regret = agent.simulate(plant, 16_000, rng=1).regret
    np.testing.assert_allclose(agent.K, cd.lqr(plant, 1, 1).K, atol=0.15)
    assert 0 < regret[-1] < 16**0.75 * regret[999]


def test_ask_needs_a_state():
    with pytest.raises(cd.InputError, match="tell first"):
        cd.AdaptiveLQR(1, 1, 0.5).ask()


def test_modes_that_follow_a_cycle_get_no_certificate(tmp_path):
    result = cd.fit(white_run(JUMP, 9000, feedback=START, modes=np.tile([0, 0, 1], 3000)), cd.Jump(offset=False))
    cd.save(result, tmp_path / "model.json")
    controller = cd.lqr(cd.load(tmp_path / "model.json"))
    assert (result.certificate.grade, controller.certified) == ("proven", False)
    assert "no Markov chain" in controller.reasons[0]
