"""Small inputs on which identification tools go wrong."""

import re

import control
import numpy as np
import pytest
import scipy.signal
from support import SECOND_ORDER, white_run

import certidyn as cd

RNG = np.random.default_rng(0)
WHITE, NOISE = RNG.standard_normal((2, 600))


@pytest.mark.parametrize(
    "data",
    [
        [cd.Trajectory([8, 4, 2, 1]), cd.Trajectory([-8, -4, -2, -1])],
        cd.Trajectory([8, 4, 2, 1, np.nan, -8, -4, -2, -1]),
    ],
)
def test_no_row_spans_a_boundary(data):
    result = cd.fit(data, cd.Linear(offset=False))
    assert (result.system.A.item(), result.rows) == (pytest.approx(0.5, abs=1e-15), 6)
    assert "0.5 x[t]" in str(result)


@pytest.mark.parametrize(
    ("denominator", "structure"),
    [
        ([1, -0.6], cd.ARX(1, 2, 2)),
        ([1, -0.6, 0.1, 0.05, 0.02], cd.ARX(4, 2, 2)),
        ([1], cd.ARX(0, 2, 2)),
        ([1, -0.6], None),
    ],
)
def test_delays_survive_in_the_model_and_every_export(denominator, structure):
    pulse = np.eye(8)[0]
    expected = scipy.signal.lfilter([0, 0, 1, 0.5], denominator, pulse)
    outputs = scipy.signal.lfilter([0, 0, 1, 0.5], denominator, WHITE)
    system = cd.fit(cd.Trajectory(outputs=outputs, inputs=WHITE), structure).system
    for response in (
        system.impulse_response(8),
        cd.simulate(system, 8, pulse, rng=0).outputs,
        scipy.signal.dlsim(system.to_scipy(), pulse)[1],
        control.forced_response(system.to_control(), inputs=pulse).outputs,
    ):
        np.testing.assert_allclose(np.ravel(response), expected, atol=1e-8)


@pytest.mark.parametrize(("state_type", "input_type"), [(np.int16, np.uint8), (np.float32, bool)])
def test_narrow_types_give_the_same_model(state_type, input_type):
    inputs = (WHITE > 0).astype(input_type)
    states = (300 + 20 * scipy.signal.lfilter([0, 1], [1, -0.8], (WHITE > 0) + 0.2 * NOISE)).astype(state_type)
    narrow, wide = (
        cd.fit(cd.Trajectory(x, u), cd.Linear()) for x, u in [(states, inputs), (states * np.float64(1), inputs * 1.0)]
    )
    np.testing.assert_array_equal(narrow.certificate.estimate, wide.certificate.estimate)


@pytest.mark.parametrize("structure", [cd.Linear(), None])
def test_an_offset_is_fitted_and_simulated_from_the_first_sample(structure):
    plant = cd.LinearSystem(0.8, 0.5, offset=20)
    result, fresh = cd.fit(white_run(plant, 200, initial=100), structure), white_run(plant, 50, 1, initial=130)
    np.testing.assert_allclose(
        [result.system.A.item(), result.system.B.item(), result.system.offset.item()], [0.8, 0.5, 20]
    )
    np.testing.assert_allclose(result.simulate(fresh), fresh.states)
    assert result.verdict.level == "good"


@pytest.mark.parametrize("structure", [cd.Linear(), cd.ARX(), None])
@pytest.mark.parametrize(("scale", "level"), [([1e-8, 1e8], 0), (1, 1e6)])
def test_units_and_levels_change_nothing(structure, scale, level):
    run = white_run(SECOND_ORDER, 1500, 1)
    plain, moved = (
        cd.fit(run, structure),
        cd.fit(cd.Trajectory(run.states * scale + level, run.inputs + level), structure),
    )
    assert (
        (moved.certificate.grade, moved.verdict.level)
        == (plain.certificate.grade, plain.verdict.level)
        # The proven gain of ARX has no bound, and the default allows for a slow mode that a white input hides.
        == ("proven" if structure else "approximate", "good" if isinstance(structure, cd.Linear) else "fair")
    )
    np.testing.assert_allclose(moved.system.poles, plain.system.poles, atol=1e-7)
    np.testing.assert_allclose(moved.time_constants.high[0], plain.time_constants.high[0], rtol=0.1)
    assert moved.certificate.unit_free_radius == pytest.approx(plain.certificate.unit_free_radius, rel=0.2)


def undetermined_runs():
    sine = np.sin(0.3 * np.arange(900))
    steady = scipy.signal.lfilter([0, 1, 0.5], [1, -1.2, 0.4], sine)[300:]
    run, loop = white_run(SECOND_ORDER, 600), cd.simulate(SECOND_ORDER, 600, feedback=[0.3, 0.2], rng=0)
    idle = cd.simulate(SECOND_ORDER, 600, np.full(600, 0.7), rng=0)
    twice = np.hstack([run.inputs, run.inputs])
    yield cd.Trajectory(outputs=steady, inputs=sine[300:]), cd.ARX(2, 2, 1), "too few frequencies"
    for structure in (cd.Linear(), cd.ARX(), None):
        yield idle, structure, "does not vary"
        yield cd.Trajectory(run.states, twice), structure, "u0.*u1|u1.*u0"
        yield cd.Trajectory(run.states[:, [0, 1, 0]], run.inputs), structure, "x0.*x2|x2.*x0"
        yield loop, structure, "feedback"
        yield cd.Trajectory(loop.states.round(5), loop.inputs.round(5)), structure, "feedback"


@pytest.mark.parametrize(("run", "structure", "cause"), list(undetermined_runs()))
def test_data_that_does_not_determine_the_model_gets_no_bound(run, structure, cause, tmp_path):
    result = cd.fit(run, structure)
    assert (result.certificate.grade, result.certificate.radius, result.verdict.usable) == ("none", np.inf, False)
    assert re.search(cause, " ".join(result.certificate.reasons))
    assert np.isinf(result.gain.high).all()
    cd.save(result, tmp_path / "none.json")
    assert str(cd.load(tmp_path / "none.json")) == str(result)


def test_an_oversampled_log_is_named_and_fitted_at_its_own_rate():
    rng = np.random.default_rng(1)
    plant = cd.LinearSystem.from_continuous(
        [[-1 / 500, 0], [1 / 800, -1 / 800]], [1 / 500, 0], [0, 1], dt=1, sensor_cov=1e-7
    )
    run = cd.simulate(plant, 100_000, np.repeat(rng.standard_normal(100), 1000), rng=rng)
    naive, default = cd.fit(run, cd.ARX(1, 1, 1)), cd.fit(run)
    assert naive.assessment.find("training", 1).fit > 99.5
    assert "Oversampling" in str(naive.verdict)
    assert "Oversampling" in str(default.verdict)
    assert default.system.dt == 1 and default.warmup <= 50
    assert default.gain.value.item() == pytest.approx(1, rel=0.01)
    assert np.std(default.simulate(run) - run.outputs) < 0.03 * run.outputs.std()


def test_a_short_record_does_not_establish_stability():
    for seed in range(40):
        result = cd.fit(cd.simulate(cd.LinearSystem(0.99, noise_cov=1), 20, rng=seed), cd.Linear())
        assert "Stability not established" in str(result.verdict)


def test_an_unstable_plant_is_named_and_its_free_run_reported():
    plant = cd.LinearSystem(1.1, 1, noise_cov=0.01)
    run = white_run(plant, 2000, feedback=0.5)
    result = cd.fit(run, cd.Linear())
    assert (result.stability, result.certificate.grade) == ("unstable", "proven")
    assert all(word in str(result.verdict) for word in ("Unstable", "diverges", "Feedback"))
    with pytest.warns(UserWarning, match="diverges"):
        result.simulate(run)


def test_few_rows_cap_the_search_or_give_the_rows_needed():
    values = RNG.standard_normal((15, 6))
    result = cd.fit(cd.Trajectory(outputs=values[:, :3], inputs=values[:, 3:]))
    assert any("capped" in note for note in result.notes)
    assert not result.verdict.usable
    with pytest.raises(cd.InputError, match=r"15 rows read, 10 usable.*at least 31"):
        cd.fit(cd.Trajectory(outputs=values[:, :3], inputs=values[:, 3:]), cd.ARX(5, 5, 1))


def test_many_short_runs_fit_like_stacked_rows():
    rng = np.random.default_rng(2)
    runs = [cd.Trajectory(rng.standard_normal((4, 6))) for _ in range(50)]
    before, after = (np.vstack([run.states[rows] for run in runs]) for rows in (slice(3), slice(1, 4)))
    np.testing.assert_allclose(cd.fit(runs, cd.Linear(offset=False)).system.A, np.linalg.lstsq(before, after)[0].T)
    assert cd.fit(runs).rows == 150


def test_too_wide_a_model_is_refused_at_once():
    with pytest.raises(cd.InputError, match="transpose"):
        cd.fit(cd.Trajectory(np.zeros((3, 100_000))))


@pytest.mark.parametrize("structure", [None, cd.ARX()])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_one_sinusoid_gives_no_bound_on_a_chosen_order(structure, noise):
    sine = np.sin(0.3 * np.arange(900))
    outputs = scipy.signal.lfilter([0, 0.5, 0.5], [1, -1.2, 0.4], sine)[300:] + noise * NOISE
    certificate = cd.fit(cd.Trajectory(outputs=outputs, inputs=sine[300:]), structure).certificate
    assert certificate.grade == "none"
    assert "frequencies" in " ".join(certificate.reasons)
