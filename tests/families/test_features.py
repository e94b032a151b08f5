from dataclasses import replace

import numpy as np
import pytest
from support import white_run
from switching_plants import BILINEAR

import certidyn as cd
from certidyn.families.bilinear.structure import Bilinear
from certidyn.families.features.structure import Features


def run_of(step, count=600, noise=0.0, seed=0, inputs=("u",)):
    """A scalar log of y[t+1] = step(y[t], y[t-1], u[t], u[t-1]) + noise."""
    rng = np.random.default_rng(seed)
    u, y = rng.uniform(-1, 1, (count, len(inputs))), np.zeros(count)
    for t in range(1, count - 1):
        y[t + 1] = step(y[t], y[t - 1], u[t], u[t - 1]) + noise * rng.standard_normal()
    return cd.Trajectory(outputs=y, inputs=u, input_names=inputs)[1:]


def fitted_terms(result):
    return {
        name: value
        for name, value in zip(result.system.terms, result.system.coefficients[0], strict=True)
        if abs(value) > 1e-7
    }


def drag(x):
    return x[:, 0] * np.abs(x[:, 0])


CASES = {
    "polynomial": (Features(3), lambda y, _, u, __: 0.5 * y - 0.1 * y**3 + u[0], {"y[t]": 0.5, "y[t]^3": -0.1}),
    "about a level": (Features(2, about={"y": 1}), lambda y, _, u, __: 0.1 * (y - 1) ** 2 + u[0], {"(y[t]-1)^2": 0.1}),
    "trigonometric": (Features(harmonics=2), lambda y, _, u, __: np.sin(2 * y) / 4 + u[0], {"sin(2*y[t])": 0.25}),
    "radial": (
        Features(centres=[0, 1], width=0.5),
        lambda y, _, u, __: np.exp(-2 * (y - 1) ** 2) / 4 + u[0],
        {"rbf1(y[t])": 0.25},
    ),
    "delays": (
        Features(2, delays=2, lifted_delays=1),
        lambda y, old, u, past: 0.1 * y * old + 0.3 * past[0] + u[0],
        {"y[t]*y[t-1]": 0.1, "u[t-1]": 0.3},
    ),
    "written": (Features(functions=drag, delays=1), lambda y, _, u, __: u[0] - 0.2 * y * abs(y), {"drag(y[t])": -0.2}),
    "bilinear": (Features(2, inputs="bilinear"), lambda y, _, u, __: u[0] * (1 + 0.1 * y * y), {"y[t]^2*u[t]": 0.1}),
    "of the input": (Features(2, of="u"), lambda y, _, u, __: u[0] + u[0] ** 2, {"u[t]^2": 1}),
}


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_feature_recovers_its_equation_and_simulates_it(name):
    structure, step, terms = CASES[name]
    result, fresh = cd.fit(run_of(step), structure), run_of(step, seed=1)[50:]
    assert fitted_terms(result) == pytest.approx(terms | {"u[t]": 1})
    assert all(label in str(result) for label in terms)
    np.testing.assert_allclose(result.simulate(fresh), fresh.outputs, atol=1e-7)
    np.testing.assert_allclose(result.predict(fresh, 3), fresh.outputs, atol=1e-7)


def test_coefficients_follow_a_schedule():
    run = run_of(lambda y, _, u, __: (0.5 + 0.3 * u[1] ** 2) * y + (1 - u[1]) * u[0], inputs=("steer", "speed"))
    result = cd.fit(run, Features(schedule="speed", schedule_degree=2))
    expected = {"y[t]": 0.5, "y[t]*speed[t]^2": 0.3, "steer[t]": 1, "steer[t]*speed[t]": -1}
    assert fitted_terms(result) == pytest.approx(expected)
    assert {"A", "A*speed", "B*speed^2"} <= set(result.certificate.radii)


def test_plain_features_are_the_linear_and_bilinear_models():
    run = white_run(BILINEAR, 500)
    for features, twin in ((Features(), cd.Linear()), (Features(inputs="bilinear"), Bilinear())):
        np.testing.assert_allclose(cd.fit(run, features).simulate(run), cd.fit(run, twin).simulate(run), atol=1e-9)


def test_a_lifted_run_gives_the_koopman_operator():
    """x' = 0.9 x, y' = 0.5 y + x^2 is linear in x, y and x^2."""
    runs = []
    for start in np.random.default_rng(0).standard_normal((5, 2)):
        states = [start]
        for _ in range(10):
            states.append([0.9 * states[-1][0], 0.5 * states[-1][1] + states[-1][0] ** 2])
        runs.append(Features(2, of="x").lift(cd.Trajectory(states, names=["x", "y"])))
    assert runs[0].names == ("x", "y", "x^2")
    np.testing.assert_allclose(cd.fit(runs, cd.Linear()).system.A, [[0.9, 0, 0], [0, 0.5, 1], [0, 0, 0.81]], atol=1e-9)


def test_the_bound_covers():
    structure, pairs = Features(3, harmonics=1, offset=False), []
    for seed in range(30):
        result = cd.fit(run_of(lambda y, _, u, __: 0.3 * y + 0.5 * np.sin(y) + u[0], noise=1, seed=seed), structure)
        truth = [{"y[t]": 0.3, "sin(y[t])": 0.5, "u[t]": 1}.get(name, 0) for name in result.system.terms]
        if result.certificate.grade == "proven":
            pairs.append((result.certificate.radius, np.linalg.norm(result.system.coefficients - truth)))
    radii, errors = np.transpose(pairs)
    assert len(radii) >= 26
    assert (radii > errors).all()
    assert np.median(radii) < 4 * np.quantile(errors, 0.95)


def test_centres_taken_from_the_data_are_not_proven():
    run = white_run(cd.LinearSystem(0.5, 1, noise_cov=1), 500)
    placed = cd.fit(run, Features(centres=3))
    assert placed.certificate.grade == "approximate"
    assert cd.fit(run, Features(centres=[-1, 0, 1])).certificate.grade == "proven"


def test_a_cubic_on_a_high_level_needs_only_that_level():
    run = run_of(CASES["polynomial"][1], noise=0.1)
    result = cd.fit(replace(run, outputs=run.outputs + 1e6), Features(3, about={"y": 1e6}))
    assert result.certificate.grade == "proven"
    assert fitted_terms(result)["(y[t]-1000000)^3"] == pytest.approx(-0.1, abs=0.03)


def test_a_saved_model_asks_for_its_function(tmp_path):
    run = run_of(CASES["written"][1], noise=0.1)
    cd.save(result := cd.fit(run, Features(functions=drag)), path := tmp_path / "model.json")
    np.testing.assert_array_equal(cd.load(path, functions=[drag]).simulate(run), result.simulate(run))
    with pytest.raises(cd.InputError, match="needs your function 'drag'"):
        cd.load(path)
    with pytest.raises(cd.InputError, match="return 2 features"):
        cd.load(path, functions=lambda x: np.hstack([x, x])).simulate(run)


def test_a_diverging_free_run_is_reported():
    result = cd.fit(run_of(CASES["polynomial"][1]), Features(3))
    with pytest.warns(UserWarning, match="diverges"):
        result.simulate(cd.Trajectory(outputs=np.full(50, 30.0), inputs=np.zeros(50)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schedule": "uu"}, "Did you mean 'u'"),
        ({"degree": 30, "lifted_delays": 30}, "the limit is"),
        ({"delays": 10**9}, "the limit is"),
        ({"inputs": "bilinar"}, "Did you mean 'bilinear'"),
        ({"functions": lambda x: x - x.mean()}, "each row on its own"),
        ({"functions": lambda x: x.sum()}, "for each row"),
        ({"functions": np.log}, r"feature log\(y\[t\]\) is"),
        ({"centres": [[0.0]]}, "Give width"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(cd.InputError, match=message):
        cd.fit(run_of(CASES["polynomial"][1]), Features(**options))
