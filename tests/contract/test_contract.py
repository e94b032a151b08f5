"""What every model family must do."""

import json
import pickle
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import certidyn as cd
from certidyn.estimation.structure import Regression

CASES = {
    name: case
    for path in sorted(Path(__file__).parent.glob("cases_*.py"))
    for name, case in runpy.run_path(str(path))["CASES"].items()
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    structure, make_run = CASES[request.param]
    run = make_run(0)
    return structure, run, cd.fit(run, structure), make_run(1)


def with_measured(run, values):
    return replace(run, **{"states" if run.states is not None else "outputs": values})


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


def test_a_missing_row_splits_a_run(case):
    structure, run, _, _ = case
    cut, holed = len(run) // 2, run.measured.copy()
    holed[cut] = np.nan
    joined, apart = cd.fit(with_measured(run, holed), structure), cd.fit([run[:cut], run[cut + 1 :]], structure)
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
    loaded = cd.load(tmp_path / "model.json")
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


def test_a_monitor_of_a_regression_equals_the_batch_fit(case):
    _, run, result, _ = case
    if not isinstance(result.structure, Regression):
        with pytest.raises(cd.InputError, match="regression"):
            cd.Monitor(result.structure)
        return
    monitor = cd.Monitor(result.structure, 1e-12, names=run.names, input_names=run.input_names, dt=run.dt)
    for part in (run[:37], run[37:]):
        monitor.update(part.states, part.inputs, outputs=part.outputs, modes=part.modes)
    batch = cd.fit(run, result.structure)
    np.testing.assert_allclose(monitor.result().predict(run), batch.predict(run), atol=1e-6 * run.measured.std())
    assert monitor.result().rows == batch.rows


def test_a_fit_feeds_a_plan(case):
    result = case[2]
    tolerance = result.certificate.radius / 4
    for demand in [tolerance, *[cd.Tolerance(gain=0.02)] * (result.dynamics is not None)]:
        budget = cd.plan(result, demand)
        assert 0 < budget.necessary <= budget.expected <= budget.certified < np.inf
    assert cd.plan(result, tolerance / 2).expected == pytest.approx(
        4 * cd.plan(result, tolerance).expected, rel=0.05, abs=4
    )


def test_a_fit_feeds_a_controller_and_a_design_or_is_refused_in_words(case):
    result = case[2]
    assert np.isfinite(cd.lqr(result).cost)
    if not result.system.modes and result.dynamics is None:
        assert cd.design_input(result, power=1).power == pytest.approx(1, rel=0.01)
    elif not result.system.modes:
        design = cd.design_input(result, power=1)
        assert np.isfinite(cd.plan(result, result.certificate.radius, inputs=design).expected)
    else:
        with pytest.raises(cd.InputError, match="linear"):
            cd.design_input(result, power=1)


def test_draws_are_distinct_and_spread_as_the_interval_says(case):
    _, _, result, fresh = case
    head = fresh[: result.warmup + 12]

    def response(system):
        return system.free_run(head)[-1, 0]

    values = np.array([response(system) for system in result.sample(200, rng=0)])
    bounds = result.interval(response)
    assert len({bounds.value, *values}) == 201
    assert np.mean((bounds.low <= values) & (values <= bounds.high)) >= 0.87
    assert 0.6 < 2 * 1.96 * values.std() / (bounds.high - bounds.low) < 1.2
