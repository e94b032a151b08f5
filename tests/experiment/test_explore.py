from dataclasses import replace

import numpy as np
import pytest
from design_reference import stepper
from ordinary_plants import Plant
from support import SECOND_ORDER, error

import certidyn as cd
from certidyn.examples.heater import HEATER
from certidyn.experiment.design.design import design_input
from certidyn.experiment.explore.explore import Explorer, explore
from certidyn.theory.excitation import active_learning_rate, best_information, controlled_dimension_lower_rate

TURN = 0.95 * np.array([[np.cos(0.5), -np.sin(0.5)], [np.sin(0.5), np.cos(0.5)]])
RESONANT = cd.LinearSystem(TURN, [1, 0], noise_cov=0.01)
KNOWN_B = cd.Linear(B=RESONANT.B, offset=False)


def explored(plant, structure=None, *, seed=0, start=0.0, **options):
    rng = np.random.default_rng(seed)
    return explore(stepper(plant, rng, start), structure, rng=rng, **options)


def test_default_is_near_the_oracle_and_ahead_of_the_baseline_within_the_power():
    design, oracle = design_input(RESONANT, power=1.0, structure=KNOWN_B), cd.Monitor(KNOWN_B, 5e-4)
    run = cd.simulate(RESONANT, 30_000, design.signal(30_000), rng=0)
    oracle.update(run.states, run.inputs)
    default, baseline = (
        explored(RESONANT, KNOWN_B, power=1.0, tolerance=5e-4, schedule=name)
        for name in ("default", "wagenmaker-jamieson")
    )
    assert default.stopped_at < 1.3 * oracle.stopped_at < baseline.stopped_at
    assert not baseline.run.inputs[:100].any()
    for ending in (default, baseline):
        assert ending.done and error(ending.result.system, RESONANT) < ending.result.certificate.radius <= 5e-4
        energy = np.cumsum(ending.run.inputs**2)
        assert (energy <= 1.000001 * np.arange(1, len(energy) + 1)).all() and energy[-1] > 0.9 * len(energy)


def test_the_bound_covers_the_error_under_adaptive_inputs():
    results = [explored(SECOND_ORDER, cd.Linear(), seed=seed, power=1.0, tolerance=0.15).result for seed in range(10)]
    assert sum(error(result.system, SECOND_ORDER) > result.certificate.radius for result in results) == 0
    assert sum(result.certificate.grade == "proven" for result in results) >= 9


def test_ask_and_tell_match_the_callback():
    rng = np.random.default_rng(0)
    step, explorer = stepper(SECOND_ORDER, rng), Explorer(power=1.0, tolerance=1e-3, budget=300, rng=rng)
    with pytest.raises(cd.InputError, match="needs an ask"):
        explorer.tell([0, 0])
    while not explorer.finished:
        assert np.array_equal(explorer.ask(), explorer.ask())
        explorer.tell(step(explorer.ask()))
    ending = explored(SECOND_ORDER, power=1.0, tolerance=1e-3, budget=300)
    assert np.array_equal(explorer.result().run.states, ending.run.states)
    assert (ending.outcome, ending.stopped_at, len(ending.run)) == ("budget", None, 300)
    with pytest.raises(cd.InputError, match="is over"):
        explorer.ask()


def test_a_rig_is_kept_within_its_limits():
    rest = np.linalg.solve(np.eye(2) - HEATER.A, 50 * HEATER.B[:, 0] + HEATER.offset)
    options = {"limits": (0, 100), "output_limits": (35, 70), "hold": 10, "dt": 2, "names": ["plate", "block"]}
    ending = explored(HEATER, cd.Linear(), start=rest, initial=rest, tolerance=cd.Tolerance(gain=0.06), **options)
    inputs = ending.run.inputs[:, 0]
    assert ending.outcome == "certified" and ending.result.system.gain == pytest.approx(HEATER.gain, rel=0.03)
    assert inputs.min() >= 0 and inputs.max() <= 100 and np.ptp(inputs) > 50
    assert (np.flatnonzero(np.diff(inputs)) % 5 == 4).all() and ending.run.names == ("plate", "block")


def test_an_unstable_plant_is_explored_under_feedback():
    plant = cd.LinearSystem([[1.1, 0.2], [0, 1]], [0, 1], noise_cov=0.01)
    ending = explored(plant, power=1.0, feedback=[1, 1], tolerance=0.03)
    assert ending.done and ending.outcome == "approximate" and error(ending.result.system, plant) < 0.03


def test_outputs_are_explored_with_arx():
    rng, past = np.random.default_rng(0), [0.0, 0.0]

    def step(u):
        past.append(1.5 * past[-1] - 0.7 * past[-2] + u[0] + 0.1 * rng.standard_normal())
        return past[-1]

    ending = explore(step, cd.ARX(2, 1, 1), power=1.0, tolerance=0.03, rng=0)
    assert ending.done and ending.result.certificate.estimate[0, 1:] == pytest.approx([1.5, -0.7, 1], abs=0.03)


@pytest.mark.parametrize(("structure", "share"), [(None, 0.03), (cd.ARX(), 0.1), (cd.GreyBox.first_order(), 0.03)])
def test_one_noisy_sensor_behind_a_dead_time_is_explored_and_left_at_rest(structure, share):
    rng, applied = np.random.default_rng(0), []
    rig = Plant(20.0, 4.5, (15.0,)).stepper(100 + rng.standard_normal(5000), level=50)

    def step(u):
        applied.append(u[0])
        return rig(u)

    ending = explore(step, structure, limits=(49.5, 50.5), tolerance=cd.Tolerance(gain=share), budget=4000, rng=rng)
    assert ending.done and len(ending.run) < 1500
    assert ending.result.gain.value.item() == pytest.approx(20, rel=share)
    assert applied[-1] == 50 != applied[-2]


def test_a_loop_of_ask_and_tell_ends_on_the_operating_point():
    step = stepper(SECOND_ORDER, np.random.default_rng(0))
    explorer = Explorer(limits=(0, 4), operating_point=1, tolerance=1e-3, budget=60, rng=0)
    while not explorer.tell(step(last := explorer.ask())):
        pass
    assert last.tolist() == [1] and len(explorer.result().run) == 60


@pytest.mark.parametrize(
    ("fault", "outcome", "rows"),
    [
        (OSError("cable"), "error", 150),
        (KeyboardInterrupt(), "interrupted", 150),
        ([1, 2, 3], "error", 150),
        ([0, 99], "limits", 151),
        ([0, np.inf], "limits", 151),
    ],
)
def test_the_data_survives_a_fault(fault, outcome, rows):
    plant, calls = stepper(SECOND_ORDER, np.random.default_rng(0)), []

    def step(u):
        calls.append(u)
        if len(calls) > 150 and isinstance(fault, BaseException):
            raise fault
        return fault if len(calls) > 150 else plant(u)

    with pytest.warns(UserWarning, match="data so far|may not be back") as caught:
        ending = explore(step, power=1.0, tolerance=1e-4, output_limits=(-50, 50), rng=0)
    assert len(caught) == 1 + isinstance(fault, BaseException)
    assert (ending.outcome, len(ending.run), len(calls)) == (outcome, rows, 152)
    assert calls[-1].tolist() == [0]
    assert error(ending.result.system, SECOND_ORDER) < 0.2 and ending.reason in str(ending)


@pytest.mark.parametrize(
    "options", [{"schedule": "wagenmaker"}, {"power": -1}, {"budget": 0}, {"tolerance": 0}, {"criterion": "Z"}]
)
def test_bad_options_are_refused_before_the_plant_moves(options):
    with pytest.raises(cd.InputError):
        explore(pytest.fail, **{"power": 1.0} | options)


def test_a_plant_that_fails_at_once_shows_its_error():
    with pytest.warns(UserWarning, match="may not be back"), pytest.raises(ValueError, match="inputs="):
        explored(replace(SECOND_ORDER, B=np.eye(2), D=None), power=1.0)


def test_rates_of_a_scalar_system():
    information = 2 / 0.1**2 + 1 / (1 - 0.81)
    assert best_information(0.9, 1, 2.0) == pytest.approx(information, rel=0.01)
    assert active_learning_rate(0.9, 1, 2.0, 0.01) == pytest.approx(1e4 * np.log(20) / information, rel=0.01)
    lower = controlled_dimension_lower_rate(0.9, 1, 2.0, 0.01)
    assert lower == pytest.approx(1e4 * (1 + np.log(20)) / information, rel=0.01)
