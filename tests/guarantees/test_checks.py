import itertools

import numpy as np
import pytest
from scipy.signal import lfilter
from statsmodels.api import OLS, add_constant
from support import SECOND_ORDER, white_run

import certidyn as cd

PLANT, STEPS = cd.LinearSystem(0.8, 1, noise_cov=1), 4000
NOISE, INPUT = np.random.default_rng(0).standard_normal((2, STEPS))
CLEAN = cd.simulate(PLANT, STEPS, INPUT, noise=NOISE)
LIMIT = 2 * CLEAN.states.std()


def driven(inputs=INPUT, noise=NOISE):
    return cd.Trajectory(cd.simulate(PLANT, STEPS, inputs, noise=noise).states, INPUT)


@pytest.mark.parametrize(
    ("name", "run", "structure", "options"),
    [
        (
            "sensor noise",
            cd.Trajectory(CLEAN.states + 0.5 * np.random.default_rng(1).standard_normal((STEPS + 1, 1)), INPUT),
            cd.Linear(),
            {},
        ),
        ("whiteness", driven(noise=lfilter([1], [1, -0.3], NOISE)), cd.Linear(), {}),
        ("past inputs", driven(INPUT + 0.2 * np.roll(INPUT, 2)), cd.Linear(), {}),
        ("nonlinearity", driven(INPUT + 0.1 * INPUT**2), cd.Linear(), {}),
        ("offset", driven(noise=NOISE + 0.2), cd.Linear(offset=False), {}),
        ("drift", driven(INPUT * np.linspace(0.8, 1.2, STEPS)), cd.Linear(), {}),
        ("changing variance", driven(noise=NOISE * np.linspace(0.8, 1.2, STEPS)), cd.Linear(), {}),
        ("heavy tails", driven(noise=np.random.default_rng(2).standard_t(5, STEPS)), cd.Linear(), {}),
        ("light tails", driven(noise=NOISE.clip(-1.5, 1.5)), cd.Linear(), {}),
        ("saturation", cd.Trajectory(CLEAN.states.clip(-LIMIT, LIMIT), INPUT), cd.Linear(), {}),
        (
            "saturation",
            cd.Trajectory(np.where(abs(CLEAN.states) > LIMIT, np.nan, CLEAN.states), INPUT),
            cd.Linear(),
            {},
        ),
        ("known entries", CLEAN, cd.Linear(B=1.2), {}),
        ("stated noise", CLEAN, cd.Linear(), {"noise_cov": 0.1}),
        ("stated noise", CLEAN, cd.Linear(), {"noise_cov": 0}),
    ],
)
def test_each_violation_is_named_and_loses_the_proof(name, run, structure, options):
    certificate = cd.fit(run, structure, **options).certificate
    assert name in certificate.failed
    assert certificate.grade == "approximate"
    assert np.isfinite(certificate.radius)


def test_the_clean_run_is_proven_and_names_what_no_check_can_see():
    certificate = cd.fit(CLEAN, cd.Linear()).certificate
    assert certificate.grade == "proven"
    assert any("logged" in reason for reason in certificate.reasons)


def test_standard_errors_match_statsmodels():
    peer = OLS(CLEAN.states[1:, 0], add_constant(np.column_stack([CLEAN.states[:-1], INPUT]))).fit()
    np.testing.assert_allclose(cd.fit(CLEAN, cd.Linear()).certificate.standard_errors[0], peer.bse)


def test_p_values_are_not_too_small_on_clean_data():
    checks = [
        check
        for seed in range(150)
        for check in cd.fit(white_run(SECOND_ORDER, 300, seed), cd.Linear()).certificate.checks
    ]
    for name in {check.name for check in checks}:
        assert np.mean([check.p_value < 0.1 for check in checks if check.name == name]) < 0.17, name


@pytest.mark.parametrize(
    ("poles", "steps"),
    [([0.9] * 20, 2000), ([0.99] * 10, 2000), ([1] * 5, 2000), ([0.99, 0.95, 0.9, 0.7, 0.3, 0], 200)],
)
def test_many_slow_poles_raise_no_false_alarms(poles, steps):
    plant = cd.LinearSystem(np.diag(poles), np.eye(len(poles), 2), noise_cov=1)
    assert sum(bool(cd.fit(white_run(plant, steps, seed), cd.Linear()).certificate.failed) for seed in range(30)) <= 3


@pytest.mark.parametrize("delay", [6, 35, 200])
def test_a_dead_time_is_not_taken_for_an_input_without_effect(delay):
    states = lfilter([0] * delay + [0.1], [1, -0.9], INPUT[:800]) + lfilter([0.02], [1, -0.9], NOISE[:800])
    result = cd.fit(cd.Trajectory(states, INPUT[:800]), cd.Linear())
    assert "past inputs" in result.certificate.failed
    assert not result.verdict.usable


def test_a_short_log_with_its_extremes_blanked_is_not_proven_and_random_gaps_are():
    blanked, random = [], []
    for seed in range(20):
        run = white_run(cd.LinearSystem(0.9, 1, noise_cov=1), 400, seed)
        extreme = np.abs(run.states - run.states.mean()) > 2 * run.states.std()
        for grades, holes in ((blanked, extreme), (random, np.random.default_rng(seed).permutation(extreme))):
            holed = cd.Trajectory(np.where(holes, np.nan, run.states), run.inputs)
            grades.append(
                [cd.fit(data, cd.Linear()).certificate.grade == "proven" for data in (holed, holed.segments())]
            )
    assert np.mean(blanked) <= 0.2
    assert np.mean(random) >= 0.9


def lagged(inputs, lag):
    return lfilter([0, -np.expm1(-1 / lag)], [1, -np.exp(-1 / lag)], inputs)


def test_a_weak_slow_mode_is_not_proven_and_its_absence_is():
    proven = {0.0: 0, 0.4: 0}
    for seed, slow_gain in itertools.product(range(20), proven):
        rng = np.random.default_rng(seed)
        inputs = np.repeat(rng.choice([-1.0, 1.0], 200), 10)
        states = lagged(1.6 * inputs + 0.2 * rng.standard_normal(2000), 10) + slow_gain * lagged(inputs, 200)
        proven[slow_gain] += cd.fit(cd.Trajectory(states, inputs), cd.Linear()).certificate.grade == "proven"
    assert proven[0.0] >= 17
    assert proven[0.4] <= 1


def test_dropped_extremes_show_in_a_short_log_and_random_gaps_do_not():
    failed = np.zeros(2)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        states = lagged(rng.standard_normal(150), 5)
        for index, dropped in enumerate([np.abs(states) > 2 * states.std(), rng.random(150) < 0.04]):
            run = cd.Trajectory(np.where(dropped, np.nan, states))
            failed[index] += "dropped extremes" in cd.fit(run, cd.Linear()).certificate.failed
    assert failed[0] >= 38
    assert failed[1] <= 4
