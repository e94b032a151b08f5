"""What every model family must do."""

import json
import pickle
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from nonlinear_plants import lower_level, pendulum, tanks

import certidyn as cd
from certidyn.data.gaps import LONGEST_BRIDGE
from certidyn.estimation.streaming.fit import require_streamable
from certidyn.estimation.structure import Regression
from certidyn.families.physical.ready import ReadyModel
from certidyn.io.saved.kinds import KINDS
from certidyn.systems.structure import Structure

CASES = {
    name: case
    for path in sorted(Path(__file__).parent.glob("cases_*.py"))
    for name, case in runpy.run_path(str(path))["CASES"].items()
}
DESIGNED = ("linear", "noisy states", "narx, chosen terms", "function", "jump")


@pytest.fixture(scope="module", params=CASES)
def case(request):
    structure, make_run = CASES[request.param]
    run = make_run(0)
    return structure, run, cd.fit(run, structure), make_run(1)


@pytest.fixture(scope="module")
def longer(case):
    """The same form, fitted to four other runs."""
    make_run = next(make for structure, make in CASES.values() if structure is case[0])
    return cd.fit([make_run(seed) for seed in range(2, 6)], case[2].structure)


def documented_verbs():
    """The manual's table of verbs by family."""
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")
    lines = page.partition("## Verbs by family")[2].partition("\n## ")[0].splitlines()
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|"))
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


VERBS = documented_verbs()


def with_measured(run, values):
    return replace(run, **{"states" if run.states is not None else "outputs": values})


def free_run(system, run):
    """An equation starts from its fitted state, since finding another is slow."""
    if not hasattr(system, "initial"):
        return system.free_run(run)
    return system.observe(system.rollout(system.initial, run.drive[:-1]), run.drive)


def test_fitting_again_gives_the_same_and_leaves_the_data_alone(case):
    structure, run, result, _ = case
    before = run.measured.copy()
    again = cd.fit([run], structure)
    np.testing.assert_array_equal(again.certificate.estimate, result.certificate.estimate)
    assert again.certificate.radius == result.certificate.radius
    np.testing.assert_array_equal(run.measured, before)
    assert not result.certificate.estimate.flags.writeable


def test_the_certificate_is_finite_and_explained(case):
    certificate = case[2].certificate
    assert certificate.grade in ("proven", "approximate")
    assert 0 < certificate.radius < np.inf
    assert certificate.reasons
    assert np.isfinite(certificate.standard_errors).all()
    assert (certificate.intervals.low <= certificate.estimate).all()
    assert (certificate.estimate <= certificate.intervals.high).all()


def test_a_gap_that_cannot_be_bridged_splits_a_run(case):
    structure, run, result, _ = case
    rows = LONGEST_BRIDGE + 1 if result.system.skips_readings else 1
    cut, holed, inputs = len(run) // 2, run.measured.copy(), run.inputs.copy()
    holed[cut : cut + rows] = inputs[cut : cut + rows] = np.nan
    joined = cd.fit(replace(with_measured(run, holed), inputs=inputs), structure)
    apart = cd.fit([run[:cut], run[cut + rows :]], structure)
    np.testing.assert_allclose(joined.predict(run), apart.predict(run), atol=1e-4 * run.measured.std())


def test_a_free_run_uses_only_the_warmup(case):
    _, _, result, fresh = case
    hidden = fresh.measured.copy()
    hidden[result.warmup :] = 0
    response = result.simulate(fresh)
    assert response.shape == fresh.measured.shape
    np.testing.assert_allclose(result.simulate(with_measured(fresh, hidden)), response)


def test_a_prediction_does_not_see_the_future_and_beats_the_mean(case):
    _, _, result, fresh = case
    cut, changed = len(fresh) // 2, fresh.measured.copy()
    changed[cut:] += 1
    for horizon in (1, 3):
        honest, tempted = (result.predict(run, horizon) for run in (fresh, with_measured(fresh, changed)))
        np.testing.assert_allclose(tempted[: cut + horizon], honest[: cut + horizon])
    assert np.std(result.predict(fresh) - fresh.measured) < np.std(fresh.measured)


def test_a_saved_result_is_strict_json_and_loads_whole(case, tmp_path):
    _, _, result, fresh = case
    cd.save(result, tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    document = json.loads(text, parse_constant=pytest.fail)
    assert document["certificate"]["grade"] == result.certificate.grade
    loaded = cd.load(tmp_path / "model.json", functions=[tanks, lower_level, pendulum])
    assert str(loaded) == str(result)
    np.testing.assert_array_equal(loaded.simulate(fresh), result.simulate(fresh))
    cd.save(loaded, tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == text


def test_a_result_can_be_sent_to_another_process(case):
    assert pickle.loads(pickle.dumps(case[2])).certificate.radius == case[2].certificate.radius


def test_too_few_rows_are_refused_with_the_number_needed(case):
    structure, run, _, _ = case
    with pytest.raises(cd.InputError, match="at least"):
        cd.fit(run[:2], structure)


def test_a_monitor_equals_the_batch_fit(case):
    _, run, result, _ = case
    if not isinstance(result.structure, Regression):
        # The first fit is at 100 rows, so only the one that is asked for is made, unless the model needs more.
        run = run[: 110 if isinstance(result.structure, cd.NonlinearStateSpace) else 99]
    monitor = cd.Monitor(result.structure, 1e-12, names=run.names, input_names=run.input_names, dt=run.dt)
    for part in (run[:37], run[37:]):
        monitor.update(part.states, part.inputs, outputs=part.outputs, modes=part.modes)
    batch = cd.fit(run, result.structure)
    np.testing.assert_allclose(monitor.result().predict(run), batch.predict(run), atol=1e-6 * run.measured.std())
    assert monitor.result().rows == batch.rows


def test_a_plan_matches_the_fit_to_that_much_data(case, longer):
    result = case[2]
    # A network has weights to spare, which no amount of data pins down.
    is_on_gain = result.dynamics or isinstance(result.structure, cd.NonlinearStateSpace)
    tolerance = cd.Tolerance(gain=0.01) if is_on_gain else cd.Tolerance(1e-3 * result.certificate.radius)
    stated = cd.plan(result, tolerance, samples=longer.rows)
    found = tolerance.shortfall(longer.approximate) * (tolerance.gain or tolerance.radius)
    assert stated.necessary <= stated.expected <= stated.certified
    assert stated.expected == pytest.approx(found, rel=0.4)


def test_an_interval_holds_what_other_data_shows(case, longer):
    _, _, result, fresh = case
    head = fresh[: 25 if result.system.is_output_error else result.warmup + 60]

    def response(system):
        return free_run(system, head)[-15:]

    bounds = result.interval(response)
    # The longer fit has half this one's error, so these are standard errors of their difference.
    scores = 1.96 * (response(longer.system) - bounds.value) / ((bounds.high - bounds.low) / 2 * 1.25**0.5)
    assert np.abs(scores).max() < 3.5
    assert 0.1 < np.sqrt(np.mean(scores**2)) < 2


def test_a_predictor_whitens_the_errors_and_knows_their_derivatives(case):
    _, _, result, fresh = case
    head, form = fresh[:200], result.uncertainty.forms()[0]
    predictor, first = result.predictor(head), result.warmup + 5

    def errors(point):
        system = form.at(point)
        return (head.measured - (system.free_run(head) if system.is_output_error else system.predict(head, 1)))[
            first:-1
        ]

    direction = np.random.default_rng(0).standard_normal(form.size) / form.size**0.5
    plain, change = errors(0 * direction), (errors(0.01 * direction) - errors(-0.01 * direction)) / 0.02
    white = predictor.errors[first:-1]
    whitener = np.linalg.lstsq(plain, white)[0]
    np.testing.assert_allclose(plain @ whitener, white, atol=1e-8)
    np.testing.assert_allclose(np.cov(white.T), np.eye(white.shape[1]).squeeze(), atol=0.4)
    expected = change @ whitener
    np.testing.assert_allclose(predictor.jacobian[first:-1] @ direction, expected, atol=0.01 * np.abs(expected).max())
    assert predictor.weight + sum(rival.weight for rival in predictor.rivals) == pytest.approx(1)


def test_a_loaded_predictor_skips_missing_readings_and_adds_up_runs(case, tmp_path):
    _, _, result, fresh = case
    cd.save(result, tmp_path / "model.json")
    loaded = cd.load(tmp_path / "model.json", functions=[tanks, lower_level, pendulum])
    holed = fresh.measured[:150].copy()
    holed[100, 0] = np.nan
    run = with_measured(fresh[:150], holed)
    once, twice = result.predictor(run), loaded.predictor([run, run])
    assert np.isnan(once.errors[100, 0])
    assert not once.jacobian[100, 0].any()
    np.testing.assert_allclose(twice.errors, np.vstack([once.errors] * 2), atol=1e-6)
    np.testing.assert_allclose(twice.information, 2 * once.information, atol=1e-4 * once.information.max())


def test_a_linearisation_matches_differences(case):
    _, run, result, _ = case
    system, rng = result.system, np.random.default_rng(0)
    head = run[: system.warmup + 20]
    state, inputs = head.measured[-1] if system.are_states else system.track(head)[-1], run.drive[len(head)]
    tangent = system.linearise(state, inputs)
    states, drives = (point + 1e-5 * rng.standard_normal((6, len(point))) for point in (state, inputs))
    parts = [system.in_mode(label) for label in system.modes] or [system]
    shares = system.stationary_distribution if system.modes else [1]
    for method in ("step", "observe"):
        exact = np.diff(np.average([getattr(one, method)(states, drives) for one in parts], 0, shares), axis=0)
        linear = np.diff(getattr(tangent, method)(states, drives), axis=0)
        np.testing.assert_allclose(linear, exact, atol=1e-3 * np.abs(exact).max())


def test_an_observer_expects_what_the_fit_predicts_and_carries_on_after_saving(case, tmp_path):
    _, _, result, fresh = case
    head, observer, later = fresh[:100], cd.observer(result, track=["gain"]), slice(result.warmup + 5, None)
    expected, readings = observer.run(head).readings, head.measured
    own, usual = (np.std((values - readings)[later]) for values in (expected.value, result.predict(head)))
    assert own < 1.1 * usual
    assert np.mean(((expected.low <= readings) & (readings <= expected.high))[later]) > 0.88
    assert np.mean((expected.high - expected.low)[later]) < 1.5 * 2 * 1.96 * own
    cd.save(observer, tmp_path / "observer.json")
    loaded = cd.load(tmp_path / "observer.json", functions=[tanks, lower_level, pendulum])
    for row in (100, 101):
        given = fresh.measured[row] if row == 101 else None
        first, second = (one.step(given, fresh.drive[row]) for one in (observer, loaded))
        np.testing.assert_allclose(second.state.high, first.state.high, rtol=1e-6)
        np.testing.assert_allclose(second.parameters["gain"].low, first.parameters["gain"].low, rtol=1e-6)
        assert (first.outputs.high - first.outputs.low < first.readings.high - first.readings.low).all()


def test_casadi_matches_step_by_step(case):
    casadi, (_, _, result, fresh) = pytest.importorskip("casadi"), case
    system = result.system
    if system.modes:
        with pytest.raises(cd.InputError, match="with modes"):
            result.to_casadi()
        return
    step, inputs = result.to_casadi(), fresh.drive[system.warmup : system.warmup + 30]
    assert isinstance(step, casadi.Function)
    states = system.rollout(system.track(fresh[: system.warmup])[0], inputs)
    state = states[0]
    for held, expected, following in zip(inputs, system.observe(states[:-1], inputs), states[1:], strict=True):
        state, outputs = step(state, held)
        np.testing.assert_allclose(outputs.full()[:, 0], expected, rtol=1e-9, atol=1e-11)
        np.testing.assert_allclose(state.full()[:, 0], following, rtol=1e-9, atol=1e-11)


def test_a_fit_feeds_a_controller(case):
    assert 0 < cd.lqr(case[2]).cost < np.inf


@pytest.mark.parametrize("case", DESIGNED, indirect=True)
def test_a_design_reaches_a_gain_sooner_than_the_pilot(case):
    _, run, result, _ = case
    tolerance, limits = cd.Tolerance(gain=0.005), np.column_stack([np.nanmin(run.drive, 0), np.nanmax(run.drive, 0)])
    if result.system.modes:
        with pytest.raises(cd.InputError, match="without modes"):
            cd.design_input(result, limits=limits, tolerance=tolerance)
        return
    design = cd.design_input(result, limits=limits, tolerance=tolerance)
    assert ((limits[:, 0] <= design.waveform) & (design.waveform <= limits[:, 1])).all()
    assert design.speedup["pilot's input"] > 1.2


def test_draws_are_distinct_and_spread_as_the_interval_says(case):
    _, _, result, fresh = case
    head = fresh[: result.warmup + 12]

    def response(system):
        return free_run(system, head)[-1, 0]

    values = np.array([response(system) for system in result.sample(200, rng=0)])
    bounds = result.interval(response)
    assert len({bounds.value, *values}) == 201
    assert np.mean((bounds.low <= values) & (values <= bounds.high)) >= 0.87
    assert 0.6 < np.ptp(np.quantile(values, [0.025, 0.975])) / (bounds.high - bounds.low) < 1.2


def test_the_manual_has_a_row_of_verbs_for_each_family():
    families = [kind.python_class for kind in KINDS if kind.home.startswith("families.")]
    named = {
        family.__name__ for family in families if issubclass(family, Structure) and not issubclass(family, ReadyModel)
    }
    assert named | {"Constrained"} == set(VERBS)


def test_the_manuals_row_of_verbs_is_true(case):
    structure, run, result, _ = case
    name = type(structure).__name__
    if structure is not next(one for one, _ in CASES.values() if type(one).__name__ == name):
        return  # the first case of each family stands for it
    # Other tests ask what these verbs give. Without a bound to draw from, they answer at once.
    result = replace(result, certificate=result.certificate.without_bound(), rivals=None)
    calls = {
        "scan": lambda: require_streamable(structure),
        "band": lambda: cd.fit(run, structure, band=(0, 0.3 / run.dt)),
        "gain": lambda: result.time_constants,
        "design_input": lambda: cd.design_input(result, power=1),
        "lqr": lambda: cd.lqr(result),
    }
    found = {}
    for verb in VERBS[name]:
        try:
            calls[verb]()
        except (cd.InputError, AttributeError):
            found[verb] = "no"
        else:
            is_local = verb in ("gain", "design_input", "lqr") and not result.system.linear_parts
            found[verb] = "linearised" if is_local else "yes"
    assert found == VERBS[name]
