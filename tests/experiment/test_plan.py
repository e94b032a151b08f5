import numpy as np
import pytest
from support import SECOND_ORDER, error, random_plant, white_run

import certidyn as cd

NO_OFFSET = cd.Linear(offset=False)


@pytest.mark.parametrize(
    ("plant", "structure", "tolerance"),
    [
        (cd.LinearSystem(0.99, noise_cov=1), NO_OFFSET, 0.05),
        (random_plant(np.random.default_rng(0), 3, 1, 0.7), cd.Linear(), 0.08),
    ],
)
def test_the_counts_match_simulation(plant, structure, tolerance):
    budget, study = cd.plan(plant, tolerance, structure=structure), cd.Study(plant, structure)
    fewer, more = study.error_quantile(
        [int(budget.expected / 1.15), int(budget.expected / 0.85)], 1500, rng=1, workers=1
    )
    assert more < tolerance < fewer
    stops = study.stopping_times(tolerance, 20, most=3 * budget.certified, rng=1, workers=1)
    assert budget.certified == pytest.approx(np.median(stops.times), rel=0.15)
    assert budget.necessary < budget.expected < budget.certified


def test_the_necessary_count_is_theorem_one_at_any_noise_level():
    A = np.diag([0.9, 0.2])
    for variance in (1, 1e-4):
        assert cd.plan(cd.LinearSystem(A, noise_cov=variance), 0.02, structure=NO_OFFSET).necessary == pytest.approx(
            cd.theory.lower_bound(A, 0.02), rel=0.03
        )


def test_an_unstable_plant_is_planned_from_rest_until_rounding_hides_a_pole():
    plant = cd.LinearSystem(1.05, noise_cov=1)
    budget = cd.plan(plant, 0.05, structure=NO_OFFSET)
    assert budget.necessary == pytest.approx(cd.theory.lower_bound(1.05, 0.05), abs=1)
    fewer, more = cd.Study(plant, NO_OFFSET).error_quantile(
        [int(0.8 * budget.expected), int(1.2 * budget.expected)], 1000, rng=1, workers=1
    )
    assert more < 0.05 < fewer
    hidden = cd.plan(cd.LinearSystem(np.diag([1.1, 0.5]), noise_cov=1), 0.05, structure=NO_OFFSET)
    assert hidden.certified == np.inf and "stabilising feedback" in str(hidden)


def test_a_budget_buys_the_accuracy_that_it_was_planned_for():
    budget = cd.plan(SECOND_ORDER, 0.005)
    for name in ("necessary", "expected", "certified"):
        assert getattr(cd.plan(SECOND_ORDER, samples=getattr(budget, name)), name) == pytest.approx(0.005, rel=0.03)


def test_a_plan_for_the_gain_matches_the_delta_method():
    # The gain b / (1 - a) has relative variance 1 / b^2 + (1 - a^2) / (2 (1 - a)^2) per sample, here 2.5.
    budget = cd.plan(cd.LinearSystem(0.5, 1, noise_cov=1), cd.Tolerance(gain=0.02))
    assert budget.expected == pytest.approx(1.96**2 * 2.5 / 0.02**2, rel=0.15)


def test_a_pilot_gives_the_plan_of_its_plant_within_its_stated_uncertainty():
    true = cd.plan(SECOND_ORDER, 0.005)
    for inputs in (None, 1.0):
        budget = cd.plan(cd.fit(white_run(SECOND_ORDER, 600), cd.Linear()), 0.005, inputs=inputs)
        low, high = budget.uncertainty
        assert 0.5 < low < true.certified / budget.certified < high < 2
        assert "likely range" in str(budget)


def test_an_approximate_pilot_gives_a_labelled_plan():
    run = white_run(SECOND_ORDER, 2000, noise=lambda rng, shape: rng.standard_t(3, shape) / 3**0.5)
    budget = cd.plan(cd.fit(run, cd.Linear()), 0.002)
    assert budget.grade == "approximate"
    assert budget.expected == pytest.approx(cd.plan(SECOND_ORDER, 0.002).expected, rel=0.5)


@pytest.mark.parametrize(
    ("options", "reason"), [({"inputs": 0}, "does not vary"), ({"inputs": 0, "feedback": [1, 1]}, "feedback")]
)
def test_an_unreachable_tolerance_gets_the_reason(options, reason):
    budget = cd.plan(SECOND_ORDER, 0.05, **options)
    assert budget.necessary == budget.expected == budget.certified == np.inf
    assert reason in str(budget)


def test_a_study_matches_plain_fits_and_any_number_of_workers():
    study = cd.Study(SECOND_ORDER, cd.Linear(B=[0, np.nan]))
    serial, parallel = (study.coverage(200, 6, rng=3, workers=workers) for workers in (1, 2))
    np.testing.assert_allclose(serial.radii, parallel.radii)
    first = cd.fit(study.run(200, np.random.default_rng(3).spawn(1)[0]), study.structure)
    assert serial.errors[0] == pytest.approx(error(first.system, SECOND_ORDER))
    run = study.run(201, np.random.default_rng(3).spawn(1)[0])
    batch = [cd.fit(run[: rows + 1], study.structure).certificate.estimate for rows in (50, 200)]
    np.testing.assert_allclose(study.estimates([50, 200], 1, rng=3, workers=1)[0], batch, atol=1e-12)


def test_a_design_shortens_the_plan_and_stays_above_the_bound_for_the_best_input():
    plant = cd.LinearSystem(0.9 * np.eye(3), np.eye(3), noise_cov=0.01)
    structure = cd.Linear(B=plant.B, offset=False)
    design = cd.design_input(plant, power=1, structure=structure)
    designed, white = (cd.plan(plant, 5e-4, structure=structure, inputs=inputs) for inputs in (design, 1 / 3))
    assert white.expected / designed.expected == pytest.approx(design.speedup["white noise"], rel=0.2)
    assert designed.best_possible == pytest.approx(0.01 * np.log(1 / 0.12) / (4 * 25e-8 * design.information), rel=0.1)
    assert designed.best_possible < designed.necessary


@pytest.mark.parametrize(
    "plant",
    [
        cd.BilinearSystem([0.5, 0.3], 1, noise_cov=1),
        cd.JumpSystem([1.1, 0.3], 1, transition=[[0.5, 0.5], [0.2, 0.8]], noise_cov=1),
    ],
)
def test_plans_hold_for_other_families(plant):
    budget = cd.plan(plant, 0.04, inputs=1.0)
    study = cd.Study(plant, cd.Bilinear() if isinstance(plant, cd.BilinearSystem) else cd.Jump())
    assert study.error_quantile([budget.expected], 300, rng=0, workers=1) == pytest.approx(0.04, rel=0.12)
    stops = study.stopping_times(0.04, 5, most=2 * budget.certified, rng=0, workers=1)
    assert budget.certified == pytest.approx(np.median(stops.times), rel=0.2)
    assert ("Recommended input strength" in str(budget)) == isinstance(plant, cd.BilinearSystem)
    assert cd.plan(cd.fit(study.run(2000, 0), study.structure), 0.04, inputs=1.0).expected == pytest.approx(
        budget.expected, rel=0.4
    )


OUTPUT = cd.LinearSystem.from_continuous(-0.1, 0.2, 2, dt=1, delay=3.4, noise_cov=0, sensor_cov=0.04)


def held_signs(rows, hold):
    return np.repeat(np.random.default_rng(0).choice([-1.0, 1.0], rows // hold), hold)


@pytest.mark.parametrize("structure", [None, cd.StateSpace(1, delay=4, focus="simulation"), cd.ARX(1, 1, 4)])
def test_the_pilots_own_input_changes_no_count(structure, tmp_path):
    signal, tolerance = held_signs(800, 10), cd.Tolerance(gain=0.005)
    pilot = cd.fit(cd.simulate(OUTPUT, 800, signal, rng=0), structure)
    more = cd.plan(pilot, tolerance)
    assert cd.plan(pilot, tolerance, inputs=signal).certified == more.certified
    assert cd.plan(pilot, tolerance, inputs=2 * signal).certified < 0.4 * more.certified
    cd.save(pilot, tmp_path / "pilot.json")
    for inputs in (None, signal):
        again = cd.plan(cd.load(tmp_path / "pilot.json"), tolerance, inputs=inputs)
        assert again.certified == pytest.approx(more.certified, rel=0.25)


def test_a_plan_for_another_input_matches_the_fits_to_it():
    structure = cd.TransferFunction(1, 0, integrator=False, noise="none")
    tolerance, signal = cd.Tolerance(gain=0.006), np.repeat([1.0, -1.0], 40)
    budget = cd.plan(cd.fit(cd.simulate(OUTPUT, 800, held_signs(800, 2), rng=0), structure), tolerance, inputs=signal)
    runs = [cd.simulate(OUTPUT, budget.certified, np.resize(signal, budget.certified), rng=seed) for seed in range(5)]
    assert np.median([tolerance.shortfall(cd.fit(run, structure)) for run in runs]) == pytest.approx(1, rel=0.15)
    assert cd.plan(OUTPUT, tolerance, inputs=signal).expected == pytest.approx(budget.expected, rel=0.33)


def test_an_input_that_cannot_show_the_gain_is_named():
    pilot = cd.fit(cd.simulate(OUTPUT, 400, held_signs(400, 10), rng=0), cd.StateSpace(1, delay=4))
    budget = cd.plan(pilot, cd.Tolerance(gain=0.01), inputs=np.ones(10))
    assert budget.certified == np.inf and "richer" in str(budget)
