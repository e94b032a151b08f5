import itertools
import tracemalloc

import numpy as np
import pytest
from ordinary_plants import Plant
from support import SECOND_ORDER, white_run

import certidyn as cd

NO_OFFSET = cd.Linear(offset=False)
HEATER = cd.LinearSystem.from_continuous(
    [[-1 / 120, 0], [1 / 20, -1 / 20]], [0.6 / 120, 0], [0, 1], dt=4, noise_cov=[0.03**2, 0], sensor_cov=0.1**2
)


def fed(run, monitor, cuts=()):
    edges = [0, *cuts, len(run.inputs)]
    for first, last in itertools.pairwise(edges):
        monitor.update(run.measured[first:last], run.inputs[first:last])
    return monitor


def heater_run(seed, steps=3000):
    rng = np.random.default_rng(seed)
    return cd.simulate(HEATER, steps, np.repeat(rng.uniform(0, 100, steps // 20), 20), rng=rng)


def test_runs_are_taken_like_their_arrays_and_bring_their_names():
    plain = white_run(SECOND_ORDER, 400)
    run = cd.Trajectory(plain.states, plain.drive, names=["angle", "rate"], dt=0.5)
    by_runs, by_arrays = cd.Monitor(cd.Linear(), 1e-6), cd.Monitor(cd.Linear(), 1e-6)
    by_runs.update([run[:200], run[300:]])
    by_arrays.update(run.states[:200], run.drive[:200])
    by_arrays.start_run()
    by_arrays.update(run.states[300:], run.drive[300:])
    np.testing.assert_array_equal(by_runs.result().system.A, by_arrays.result().system.A)
    assert by_runs.result().channels == run.channels
    with pytest.raises(cd.InputError, match="one of the two ways"):
        by_runs.update(run, run.drive)


@pytest.mark.parametrize("tolerance", [0.03, 0.005])
def test_the_stop_does_not_depend_on_chunking_or_on_saving(tolerance, tmp_path):
    run = white_run(SECOND_ORDER, 50_000)
    whole = fed(run, cd.Monitor(cd.Linear(), tolerance))
    assert whole.grade == "proven"
    assert whole.result().certificate.radius <= tolerance
    ragged = np.sort(np.random.default_rng(0).integers(0, 50_000, 300))
    for cuts in (range(2000), ragged):
        other = fed(run, cd.Monitor(cd.Linear(), tolerance), cuts)
        assert other.stopped_at == whole.stopped_at
        np.testing.assert_array_equal(other.result().system.A, whole.result().system.A)
    for cut in (5, whole.stopped_at - 30):
        first = fed(run[:cut], cd.Monitor(cd.Linear(), tolerance))
        cd.save(first, tmp_path / "monitor.json")
        resumed = fed(run[cut:], cd.load(tmp_path / "monitor.json"))
        assert (resumed.stopped_at, str(resumed.result())) == (whole.stopped_at, str(whole.result()))


def test_asking_for_the_result_changes_nothing():
    run, monitor = white_run(SECOND_ORDER, 2000), cd.Monitor(cd.Linear(), 0.03)
    fed(run[:333], monitor).result()
    assert fed(run[333:], monitor).stopped_at == fed(run, cd.Monitor(cd.Linear(), 0.03)).stopped_at


@pytest.mark.parametrize("A", [0.9, 0.95 * np.array([[0.955, 0.296], [-0.296, 0.955]])])
def test_stops_are_right_and_take_under_half_the_baseline(A):
    study = cd.Study(cd.LinearSystem(A, noise_cov=1), NO_OFFSET)
    options = {"most": 3000, "rng": 0, "workers": 1, "noise_cov": 1}
    own, baseline = (
        study.stopping_times(0.05, 30, **options),
        study.stopping_times(0.05, 7, rule="jedra-proutiere", **options),
    )
    assert np.median(own.times) <= np.median(baseline.times) / 2
    assert np.mean(~(own.errors <= 0.05)) <= 0.05
    assert own.proven.mean() >= 0.9


def test_the_baseline_stops_where_its_formula_says():
    states = cd.simulate(cd.LinearSystem(0.9, noise_cov=1), 4000, rng=0).states
    monitor = cd.Monitor(NO_OFFSET, 0.05, noise_cov=1, rule="jedra-proutiere", alpha=0.2, mu=5000)
    monitor.update(states)
    gram = np.cumsum(states[:, 0] ** 2)
    beta = 4 / (0.8 * 0.05**2) * np.log(5 * np.sqrt(1 + gram / 1250) / 0.05)
    first = np.argmax(gram > np.maximum(beta, 5000)) + 1
    assert first <= monitor.stopped_at <= 1.03 * first


def test_a_failed_check_stays_failed_and_the_stop_is_approximate():
    noise = 0.1 * np.random.default_rng(1).standard_normal((30_000, 2))
    noise[50:200:25] *= 8
    monitor = fed(white_run(SECOND_ORDER, 30_000, noise=noise), cd.Monitor(cd.Linear(), 0.005))
    assert (monitor.grade, monitor.result().certificate.grade) == ("approximate", "approximate")
    assert "heavy tails" in monitor.failed


def test_sensor_noise_never_gets_a_proven_stop():
    plant = cd.LinearSystem(0.9, 1, noise_cov=1, sensor_cov=0.5)
    assert not cd.Study(plant).stopping_times(0.05, 4, most=8000, rng=0, workers=1).proven.any()


@pytest.mark.parametrize(("structure", "role"), [(None, "states"), (None, "outputs"), (cd.ARX(), "outputs")])
def test_a_form_that_was_not_stated_gets_no_proven_stop_and_names_the_call(structure, role):
    run, monitor = white_run(cd.LinearSystem(0.5, 1, noise_cov=0.01), 3000), cd.Monitor(structure, 0.5)
    monitor.update(inputs=run.inputs, **{role: run.states})
    result = monitor.result()
    assert (monitor.grade, result.certificate.grade) == ("approximate", "approximate")
    assert ("Linear()" if role == "states" else "ARX(12, 12, 1)") in " ".join(result.certificate.reasons)


def test_a_stated_form_that_lacks_dynamics_does_not_stop():
    plant = cd.LinearSystem(0.9, 1, noise_cov=0.01, sensor_cov=0.3)
    monitor = fed(white_run(plant, 8000), cd.Monitor(cd.Linear(), 0.03))
    assert not monitor.done
    assert "dynamics that it lacks" in monitor.status()


def test_an_input_that_never_moves_is_named():
    monitor = fed(cd.simulate(SECOND_ORDER, 500, np.ones(500), rng=0), cd.Monitor(cd.Linear(), 0.5))
    assert not monitor.done
    assert "does not vary" in monitor.status()
    assert monitor.result().certificate.grade == "none"


@pytest.mark.parametrize("structure", [None, cd.Linear()])
def test_a_stop_on_the_gain_of_a_lagging_noisy_heater_is_right(structure):
    monitors = [fed(heater_run(seed), cd.Monitor(structure, cd.Tolerance(gain=0.1))) for seed in range(2)]
    assert structure is not None or all(monitor.done for monitor in monitors)
    assert all(abs(monitor.result().system.gain.item() / 0.6 - 1) <= 0.1 for monitor in monitors if monitor.done)


def test_tolerances_on_entries_and_time_constants_are_met_at_the_stop():
    run = white_run(SECOND_ORDER, 30_000)
    entry = fed(run, cd.Monitor(cd.Linear(), cd.Tolerance(entries={"B[1,0]": 0.01})))
    bounds = entry.result().certificate.intervals
    assert 0.008 < max(bounds.high[1, 3] - bounds.value[1, 3], bounds.value[1, 3] - bounds.low[1, 3]) <= 0.01
    constants = fed(run, cd.Monitor(cd.Linear(), cd.Tolerance(time_constants=0.2))).result().time_constants
    assert (np.abs(constants.value / [constants.low, constants.high] - 1) <= 0.2).all()


def test_the_samples_left_are_about_right():
    run = white_run(SECOND_ORDER, 20_000)
    early = fed(run[:2500], cd.Monitor(cd.Linear(), 0.008))
    estimate, progress = early.samples + early.samples_left, early.progress
    assert estimate == pytest.approx(fed(run[2500:], early).stopped_at, rel=0.3)
    assert 0 < progress < early.progress == 1


def test_memory_does_not_grow():
    run, monitor, sizes = white_run(SECOND_ORDER, 50_000), cd.Monitor(cd.Linear(), 1e-6), []
    tracemalloc.start()
    for _ in range(8):
        fed(run, monitor).start_run()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] < 1.1 * sizes[1]


def test_a_bad_chunk_is_refused_and_nothing_is_lost():
    run = white_run(SECOND_ORDER, 100)
    monitor = fed(run, cd.Monitor(cd.Linear(), 0.001))
    for states, message in [(run.states[0], "one row is x"), (np.full((1, 2), np.inf), "inf")]:
        with pytest.raises(cd.InputError, match=message):
            monitor.update(states, run.inputs[:1])
    assert monitor.samples == 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": "jedra"}, "jedra-proutiere"),
        ({"rule": "jedra-proutiere"}, "needs noise_cov"),
        ({"alpha": 0.1}, "belong to"),
        ({"tolerance": -1}, "above 0"),
        ({"tolerance": cd.Tolerance(entries={"B[2,0]": 1})}, "B is 2 by 1"),
    ],
)
def test_bad_settings_are_refused_at_the_first_row(options, message):
    with pytest.raises(cd.InputError, match=message):
        cd.Monitor(cd.Linear(), **options).update(np.ones((1, 2)), np.ones((1, 1)))


def test_missing_values_are_named_when_they_hold_a_monitor_up():
    run, monitor = white_run(SECOND_ORDER, 400), cd.Monitor(cd.Linear(), input_names=["pump"])
    monitor.update(run.states, np.full(400, np.nan))
    assert "Only 0 rows are usable, for gaps or missing values in pump" in monitor.status()


def changing_log(plant, later, rows=3000, at=500, seed=0):
    rng = np.random.default_rng(seed)
    moves = np.repeat(rng.choice([-1.0, 1.0], rows // 25), 25)
    outputs = np.append(plant.simulate(moves)[:at], later.simulate(moves)[at:])
    return cd.Trajectory(outputs=outputs + 0.2 * rng.standard_normal(rows), inputs=moves)


def test_a_monitor_starts_again_when_the_plant_changes(tmp_path):
    run, tolerance = changing_log(Plant(2.0, 3.0, (8.0,)), Plant(2.6, 3.0, (8.0,))), cd.Tolerance(gain=0.01)
    monitor = cd.Monitor(tolerance=tolerance)
    monitor.update(outputs=run.outputs[:620], inputs=run.inputs[:620])
    assert monitor.result().gain.low < 2.6 < monitor.result().gain.high
    monitor.update(outputs=run.outputs[620:900], inputs=run.inputs[620:900])
    assert 500 <= monitor.change.since <= 550 and "gain" in monitor.status()
    cd.save(monitor, tmp_path / "monitor.json")
    monitor = cd.load(tmp_path / "monitor.json")
    assert monitor.update(outputs=run.outputs[900:], inputs=run.inputs[900:])
    assert monitor.result().gain.value.item() == pytest.approx(2.6, rel=0.01)
    assert monitor.result().notes[0].code == "plant changed"


@pytest.mark.parametrize(("at", "tolerance"), [(1500, 0.008), (40_000, 0.0017)])
def test_a_regression_is_of_the_later_plant_and_has_no_proof(at, tolerance):
    later = cd.LinearSystem(SECOND_ORDER.A, 1.2 * SECOND_ORDER.B, noise_cov=SECOND_ORDER.noise_cov)
    monitor = fed(white_run(SECOND_ORDER, at), cd.Monitor(cd.Linear(), tolerance))
    monitor.start_run()
    fed(white_run(later, 6 * at), monitor)
    assert monitor.grade == "approximate" and monitor.change.since >= at
    assert np.linalg.norm(monitor.result().system.B - later.B) <= tolerance


def test_no_row_of_a_refit_spans_the_break_between_runs():
    run, monitor = (
        changing_log(*[Plant(2.0, 3.0, (8.0,))] * 2, rows=200, at=0),
        cd.Monitor(tolerance=cd.Tolerance(gain=1e-6)),
    )
    for _ in range(2):
        monitor.start_run()
        monitor.update(outputs=run.outputs, inputs=run.inputs)
    np.testing.assert_allclose(monitor.result().gain.high, cd.fit([run, run]).gain.high)
