import numpy as np
import pytest
from scipy.signal import lfilter
from support import SECOND_ORDER, error, random_plant, white_run

import certidyn as cd
from certidyn.guarantees.proofs.transitions import transition_bounds

UNSTABLE = cd.LinearSystem([[1.05, 0.1], [0, 0.9]], [0, 1], noise_cov=1)


def step_run(plant, steps, seed):
    return cd.simulate(plant, steps, np.arange(steps) >= steps // 4, rng=seed)


def study(plant, make_run, runs, structure=None, **options):
    results = [cd.fit(make_run(seed), structure or cd.Linear(), **options) for seed in range(runs)]
    errors = np.array([error(result.system, plant) for result in results])
    radii = np.array([result.certificate.radius for result in results])
    return errors, radii, np.array([result.certificate.grade == "proven" for result in results])


@pytest.mark.parametrize(
    ("plant", "make_run", "options"),
    [
        (cd.LinearSystem(0.5, noise_cov=1), white_run, {}),
        (random_plant(np.random.default_rng(0), 20, 3), white_run, {}),
        (cd.LinearSystem(1, 1, noise_cov=1), white_run, {}),
        (UNSTABLE, white_run, {"feedback": [2, 0.8]}),
        (SECOND_ORDER, step_run, {}),
        (SECOND_ORDER, white_run, {"initial": 30}),
    ],
    ids=["scalar", "twenty states", "integrator", "closed loop", "step", "transient"],
)
def test_proven_bounds_are_given_and_hold(plant, make_run, options):
    errors, radii, proven = study(plant, lambda seed: make_run(plant, 1000, seed, **options), 100)
    assert proven.mean() >= 0.92
    assert (errors > radii)[proven].mean() <= 0.05


@pytest.mark.parametrize(("size", "most"), [((2, 1), 2.1), ((5, 2), 2.1)])
def test_the_radius_is_close_to_the_true_quantile(size, most):
    plant = random_plant(np.random.default_rng(3), *size)
    errors, radii, proven = study(plant, lambda seed: white_run(plant, 2000, seed), 200)
    assert 1 < np.median(radii[proven]) / np.quantile(errors, 0.95) <= most


def test_a_step_test_is_within_four_times_the_true_quantile():
    errors, radii, proven = study(SECOND_ORDER, lambda seed: step_run(SECOND_ORDER, 1000, seed), 150)
    assert np.median(radii[proven]) / np.quantile(errors, 0.95) <= 4


def test_known_entries_and_known_noise_hold_and_narrow_the_bound():
    def make_run(seed):
        return white_run(SECOND_ORDER, 500, seed)

    errors, radii, proven = study(SECOND_ORDER, make_run, 60, cd.Linear(A=[[np.nan, 0.1], [0, np.nan]]), noise_cov=0.01)
    assert proven.mean() > 0.9
    assert (errors > radii).mean() <= 0.05
    assert np.median(study(SECOND_ORDER, make_run, 10, noise_cov=0.01)[1]) < np.median(
        study(SECOND_ORDER, make_run, 10)[1]
    )


def test_a_chosen_order_that_is_too_small_is_still_covered():
    truth, missed, proven = {"y[t-1]": 0.8, "y[t-2]": -0.04, "u[t-1]": 1, "u[t-2]": 0.05}, 0, 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        inputs = lfilter([0.2], [1, -0.98], rng.standard_normal(1000))
        outputs = lfilter([1], [1, -0.8, 0.04], lfilter([0, 1, 0.05], [1], inputs) + rng.standard_normal(1000))
        result = cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs), cd.ARX())
        certificate = result.certificate
        missed += result.structure.output_lags < 2
        if certificate.grade == "proven":
            proven += 1
            true = np.array([truth.get(label, 0) for label in certificate.layout.labels])
            assert np.linalg.norm((certificate.estimate[0] - true)[1:]) <= certificate.radius
            assert (certificate.intervals.low <= true).all()
            assert (true <= certificate.intervals.high).all()
    assert missed >= 6
    assert proven >= 10


def test_approximate_bounds_cover_the_best_predictor_under_coloured_noise():
    plant, best = cd.LinearSystem(0.5), cd.LinearSystem((0.5 + 0.7) / (1 + 0.5 * 0.7))

    def make_run(seed):
        return cd.simulate(
            plant, 1000, noise=lfilter([1], [1, -0.7], np.random.default_rng(seed).standard_normal(1000))
        )

    errors, radii, proven = study(best, make_run, 150)
    assert not proven.any()
    assert (errors <= radii).mean() >= 0.9
    assert np.median(radii) < 2 * np.quantile(errors, 0.95)


def test_approximate_bounds_cover_when_noise_grows_with_the_input():
    plant, scale = cd.LinearSystem(0.5, 1), np.where(np.arange(1000) % 100 < 10, 6, 1)

    def make_run(seed):
        inputs, noise = scale * np.random.default_rng(seed).standard_normal((2, 1000))
        return cd.simulate(plant, 1000, inputs, noise=noise)

    errors, radii, proven = study(plant, make_run, 150)
    assert not proven.any()
    assert (errors <= radii).mean() >= 0.9


@pytest.mark.parametrize("noisy", ["sensor_noise", "input_noise"])
def test_declared_measurement_noise_covers_the_bias_that_no_check_sees(noisy):
    plant, rng = cd.LinearSystem(0.3, 1, noise_cov=1), np.random.default_rng(0)
    run = white_run(plant, 200_000)
    states, inputs = (
        values + 0.25 * (noisy == name) * rng.standard_normal(values.shape)
        for name, values in (("sensor_noise", run.states), ("input_noise", run.inputs))
    )
    plain, declared = (cd.fit(cd.Trajectory(states, inputs), cd.Linear(), **stated) for stated in ({}, {noisy: 0.25}))
    assert plain.certificate.radius < error(plain.system, plant) * (1 if noisy == "input_noise" else 2)
    assert error(plain.system, plant) < declared.certificate.radius < 0.6
    assert declared.certificate.target == "true system"
    assert declared.gain.low < plant.gain < declared.gain.high


def test_declared_noise_may_be_common_to_many_inputs():
    rng = np.random.default_rng(0)
    plant = cd.LinearSystem(0.3, np.ones((1, 32)), noise_cov=0.01)
    run = cd.simulate(plant, 20_000, rng.standard_normal((20_000, 32)), rng=rng)
    logged = run.inputs + 0.05 * rng.standard_normal((len(run.inputs), 1))
    result = cd.fit(cd.Trajectory(run.states, logged), cd.Linear(), input_noise=0.05)
    assert 0.3 < error(result.system, plant) < result.certificate.radius < 4


def test_a_mode_that_was_never_left_may_go_anywhere():
    bounds = transition_bounds(np.array([[50, 1], [0, 0]]), 0.05)
    assert (bounds.low[1].tolist(), bounds.high[1].tolist()) == ([0, 0], [1, 1])
