from dataclasses import replace

import numpy as np
import pytest

import certidyn as cd
from certidyn import NARX
from certidyn.families.lagged.program import FUNCTIONS


def bent_run(steps, seed=0, process=0.0, sensor=0.0, top=np.inf):
    rng = np.random.default_rng(seed)
    u, y, noise = rng.uniform(-1, 1, steps), np.zeros(steps), rng.standard_normal((2, steps))
    for t in range(2, steps):
        y[t] = min(0.9 * y[t - 1] - 0.3 * y[t - 2] + u[t - 1] - 0.2 * y[t - 1] * u[t - 2] + process * noise[0, t], top)
    return cd.Trajectory(outputs=y + sensor * noise[1], inputs=u)


def test_a_specified_model_is_a_regression_with_a_proven_bound():
    certificate = cd.fit(bent_run(2000, process=0.05), NARX(2, 2, 1, degree=2)).certificate
    true = {"y[t-1]": 0.9, "y[t-2]": -0.3, "u[t-1]": 1, "y[t-1]*u[t-2]": -0.2}
    truth = np.array([true.get(label, 0) for label in certificate.layout.labels])
    assert certificate.grade == "proven"
    assert np.linalg.norm(certificate.estimate[0, 1:] - truth[1:]) < certificate.radius < 0.4


def test_the_default_finds_the_one_nonlinear_term():
    result, fresh = cd.fit(bent_run(500, process=0.01), NARX(delay=1, degree=2)), bent_run(200, 1)
    assert [{(one.kind, one.lag) for one in term} for term in result.structure.terms] == [
        {("measured", 1), ("input", 2)}
    ]
    assert np.std(result.simulate(fresh) - fresh.outputs) < 0.01
    assert result.certificate.grade == "approximate"


def test_the_free_run_error_removes_the_bias_of_sensor_noise(tmp_path):
    run, fresh = bent_run(4000, sensor=0.3), bent_run(500, 1)
    plain, refined = (cd.fit(run, NARX(2, 2, 1, degree=2, focus=focus)) for focus in ("prediction", "simulation"))
    assert np.std(refined.simulate(fresh) - fresh.outputs) < 0.4 * np.std(plain.simulate(fresh) - fresh.outputs)
    cd.save(refined, tmp_path / "model.json")
    assert str(cd.load(tmp_path / "model.json")) == str(refined)


def test_saturation_is_found():
    result = cd.fit(bent_run(400, top=1.0), NARX(2, 2, 1))
    assert result.simulate(bent_run(300, 1)).max() == 1


def test_the_compiled_free_run_and_its_derivatives_match_plain_steps():
    rng = np.random.default_rng(0)
    run = cd.Trajectory(outputs=rng.standard_normal((30, 2)), inputs=rng.standard_normal((30, 2)))
    structure = NARX(2, 2, (0, 1), degree=2, functions=FUNCTIONS)
    layout = structure.layout(run.channels)
    system = structure.system(layout, 0.02 * rng.standard_normal(layout.known.shape), np.eye(2), run.channels)
    values = run.outputs.copy()
    for t in range(2, 30):
        row = structure.rows(layout, values[t - 2 : t + 1], run.inputs[t - 2 : t + 1], None).table[0, :-2]
        values[t] = system.coefficients @ row
    assert row[layout.labels.index("drag(u1[t-2])")] == pytest.approx(run.inputs[-3, 1] * abs(run.inputs[-3, 1]))
    np.testing.assert_allclose(system.free_run(run), values)
    np.testing.assert_allclose(system.predict(run, 30), values)
    slopes, change = np.zeros((28, 2, system.coefficients.size)), 1e-8 * rng.standard_normal(layout.known.shape)
    start, inputs = system.track(run)[0], run.inputs[2:]
    before = system.response(start, inputs, slopes=slopes)
    after = replace(system, coefficients=system.coefficients + change).response(start, inputs)
    np.testing.assert_allclose(after - before, slopes @ change.ravel(), atol=1e-11)


def test_a_diverging_free_run_is_reported():
    result = cd.fit(bent_run(300, process=0.01), NARX(2, 2, 1, degree=2))
    with pytest.warns(UserWarning, match="diverges"):
        result.simulate(cd.Trajectory(outputs=np.ones(300), inputs=np.full(300, -200.0)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"functions": "tahn"}, "Did you mean 'tanh'"), ({"limits": (1, 0)}, "low end"), ({"degree": 9}, "limit")],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(cd.InputError, match=message):
        cd.fit(bent_run(100), NARX(9, 9, 1, **settings))


def test_too_few_rows_to_choose_from_are_counted_part_by_part():
    outputs, inputs = np.random.default_rng(0).standard_normal((2, 20))
    with pytest.raises(cd.InputError, match=r"20 rows read.*4 parts.*need 5 usable rows, and the shortest has 3"):
        cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs), cd.NARX())


def test_collinear_terms_are_left_out_and_a_poor_input_is_still_undetermined():
    rng = np.random.default_rng(0)
    inputs, outputs = rng.choice([-1.0, 1.0], 400), np.zeros(400)
    for t in range(1, 400):
        outputs[t] = 0.5 * outputs[t - 1] + inputs[t - 1] * (1 - 0.2 * outputs[t - 1]) + 0.02 * rng.standard_normal()
    result = cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs), NARX(1, 1, 1, degree=2))
    assert (result.certificate.grade, result.verdict.usable) == ("approximate", True)
    assert [note.code for note in result.notes] == ["collinear"]
    assert "u[t-1]^2" not in result.certificate.layout.labels
    steady = cd.Trajectory(outputs=outputs, inputs=np.ones(400))
    assert cd.fit(steady, NARX(1, 1, 1, degree=2)).verdict.level == "undetermined"


def test_a_model_that_runs_away_on_rearranged_inputs_is_not_fit_for_simulation():
    """The plant escapes under a held input above 0.25, and the log never holds one."""
    rng = np.random.default_rng(0)
    inputs, outputs = rng.uniform(0, 0.4, 600) * (-1) ** np.arange(600), np.zeros(600)
    for t in range(1, 600):
        outputs[t] = 0.3 * outputs[t - 1] + 0.5 * outputs[t - 1] ** 2 + inputs[t - 1] + 0.005 * rng.standard_normal()
    result = cd.fit(cd.Trajectory(outputs=outputs, inputs=inputs), NARX(1, 1, 1, degree=2))
    assert min(score.fit for score in result.scores) > 90
    assert result.verdict.level == "limited"
    assert "divergence" in [finding.code for finding in result.verdict.findings]
