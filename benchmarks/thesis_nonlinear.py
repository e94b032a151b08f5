"""Table 6.1 and Figures 6.1, 6.2 and 6.5 to 6.7 of Sattar's thesis, at its sizes unless `quick`.

    python benchmarks/thesis_nonlinear.py [--quick] [table_6_1 figure_6_1 ...]

Each function returns arrays. A curve is (2, points): the mean over the repeats, then the standard deviation.
"""

import sys
import warnings

import numpy as np
from scipy.linalg import solve_discrete_are
from tables import print_table

import certidyn as cd
from certidyn.estimation.best_linear import BestLinearModel
from certidyn.families.activations import leaky_relu
from certidyn.families.nonlinear.structure import Nonlinear
from certidyn.families.nonlinear_system import NonlinearSystem
from certidyn.regression.constraints import Sparse

LEAKAGES = (0.0, 0.5, 0.8, 1.0)
FEATURES = 800


def unstable_plant(rng, states=80, inputs=50):
    """Section 6.1's A, B and noisy LQR gain K. An eighth of A's eigenvalues lie on or outside the unit circle."""
    A = rng.standard_normal((states, states))
    A /= np.sort(np.abs(np.linalg.eigvals(A)))[-max(states // 8, 1)]
    B = rng.standard_normal((states, inputs)) / np.sqrt(states)
    P = solve_discrete_are(A, B, np.eye(states), np.eye(inputs))
    K = np.linalg.solve(np.eye(inputs) + B.T @ P @ B, B.T @ P @ A)
    return A, B, K + np.sqrt(0.001) * rng.standard_normal(K.shape)


def closed_loop_run(rng, activation, steps=2000, noise_cov=0.01, size=(80, 50)):
    """A plant of section 6.1, and its run under u = -K x + white excitation."""
    A, B, K = unstable_plant(rng, *size)
    plant = NonlinearSystem(A, B, activation=activation, noise_cov=noise_cov)
    return plant, cd.simulate(plant, steps, rng.standard_normal((steps, size[1])), feedback=K, rng=rng)


def curve(repeats):
    return np.array([np.mean(repeats, axis=0), np.std(repeats, axis=0)])


def nonlinear_norm(A, leakage, rng):
    """The largest |phi(A x)| over unit x, by power iterations from several starts."""
    activation, points = leaky_relu(leakage), rng.standard_normal((20, len(A)))
    for _ in range(60):
        arguments = points @ A.T
        points = (activation(arguments) * activation.slope(arguments)) @ A
        points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-300
    return np.linalg.norm(activation(points @ A.T), axis=1).max()


def table_6_1(quick=False):
    """A row per leakage: the norms, spectral radii and nonlinear norms of A and of A - B K."""

    def trial(rng):
        A, B, K = unstable_plant(rng)
        pair = A, A - B @ K
        shared = [np.linalg.norm(M, 2) for M in pair] + [np.abs(np.linalg.eigvals(M)).max() for M in pair]
        return [shared + [nonlinear_norm(M, leakage, rng) for M in pair] for leakage in LEAKAGES]

    return np.mean(cd.monte_carlo(trial, 4 if quick else 1000, rng=0, workers=1), axis=0)


def descent_errors(activation, quick, **settings):
    """|A_k - A|_F^2 / |A|_F^2 along gradient descent and, as the last point, at the minimum that it tends to.

    The thesis's rate of 0.1 / T on the summed loss is 0.1 on the mean. Softplus keeps the states far from zero, where
    that rate oscillates, so it gets 0.03.
    """
    rate = 0.03 if activation == "softplus" else 0.1
    size, iterations = ((16, 10), 100) if quick else ((80, 50), 200)

    def trial(rng):
        plant, run = closed_loop_run(rng, activation, size=size, **settings)
        structure = Nonlinear(
            activation, offset=False, method="gradient", learning_rate=rate, iterations=iterations, burn_in=1
        )
        path = cd.fit(run, structure).convergence.iterates[:, :, : size[0]]
        limit = cd.fit(run, Nonlinear(activation, offset=False, burn_in=1)).system.A
        path = np.pad(path, ((0, iterations + 1 - len(path)), (0, 0), (0, 0)), constant_values=np.nan)  # if it diverged
        return np.square(np.vstack([path, limit[None]]) - plant.A).sum(axis=(1, 2)) / np.square(plant.A).sum()

    return curve(cd.monte_carlo(trial, 2 if quick else 20, rng=1, workers=1))


def figure_6_1a(quick=False):
    """A curve per leakage."""
    return {leakage: descent_errors(leaky_relu(leakage), quick) for leakage in LEAKAGES}


def figure_6_1b(quick=False):
    """A curve per noise variance, with softplus."""
    return {variance: descent_errors("softplus", quick, noise_cov=variance) for variance in (0.001, 0.01, 0.1)}


def figure_6_1c(quick=False):
    """A curve per length of the run, with softplus."""
    return {steps: descent_errors("softplus", quick, steps=steps) for steps in (500, 1000, 2000)}


def figure_6_2(quick=False):
    """For each leakage, the curve of the state's norm over 100 steps without feedback."""

    def trial(rng):
        A, B, _ = unstable_plant(rng)
        plants = [NonlinearSystem(A, B, activation=leaky_relu(leakage), noise_cov=0.01) for leakage in LEAKAGES]
        inputs = rng.standard_normal((100, 50))
        return [np.linalg.norm(cd.simulate(plant, 100, inputs, rng=rng).states, axis=1) for plant in plants]

    norms = np.array(cd.monte_carlo(trial, 5 if quick else 500, rng=2, workers=1))
    return {leakage: curve(norms[:, index]) for index, leakage in enumerate(LEAKAGES)}


def exponential(rng, *shape):
    return rng.standard_exponential(shape) - 1


def population_model(rng, values, leakage, draw=exponential):
    """The best linear model of leaky_relu(values' x), from 100,000 samples. The other features' coefficients are 0."""
    X = draw(rng, 100_000, len(values))
    model = BestLinearModel().fit(X, leaky_relu(leakage)(X @ values))
    return np.pad(model.coef_, (0, FEATURES - len(values))), model.intercept_


def thresholding_errors(quick, leakage=0.0, nonzeros=20, samples=500, intercept=True):
    """The curves of section 6.3 for one setting, and the errors of the population's model as "baseline"."""

    def trial(rng):
        values = rng.standard_normal(nonzeros)
        best, level = population_model(rng, values, leakage)
        sets = [exponential(rng, samples, FEATURES) for _ in range(2)]
        sets = [(X, leaky_relu(leakage)(X[:, :nonzeros] @ values)) for X in sets]
        settings = {"learning_rate": 0.5 / (samples + FEATURES), "max_iter": 200, "fit_intercept": intercept}
        with warnings.catch_warnings(action="ignore"):  # the curves are wanted whether or not they have settled
            model = BestLinearModel(Sparse(nonzeros), method="gradient", **settings).fit(*sets[0])
        path, levels = np.vstack([model.coef_path_, best]), np.append(model.intercept_path_, level)
        misses = (levels / level - 1) ** 2 if leakage < 1 else levels * np.nan  # a linear link has no level to miss
        errors = [np.square(path @ X.T + levels[:, None] - y).sum(axis=1) / (y @ y) for X, y in sets]
        return [np.square(path - best).sum(axis=1) / (best @ best), misses, *errors]

    curves = curve(cd.monte_carlo(trial, 2 if quick else 20, rng=3, workers=1))
    named = {name: curves[:, index, :-1] for index, name in enumerate(("estimation", "intercept", "training", "test"))}
    return named | {"baseline": curves[0, 2:, -1]}


def figures_6_5_to_6_7(quick=False):
    """By panel and setting: the "estimation" and "intercept" (6.5), "training" (6.6) and "test" (6.7) curves."""
    panels = {"leakage": LEAKAGES, "nonzeros": (20, 60, 120), "samples": (250, 500, 1000), "intercept": (True, False)}
    return {
        name: {value: thresholding_errors(quick, **{name: value}) for value in values}
        for name, values in panels.items()
    }


def correlations(quick=False):
    """For 20, 60 and 200 nonzeros, the cosine between a and the best linear model of ReLU(a'x)."""
    rng, counts = np.random.default_rng(4), np.repeat([20, 60, 200], 20)
    X = exponential(rng, 20_000 if quick else 100_000, FEATURES)
    truths = rng.standard_normal((len(counts), FEATURES)) * (np.arange(FEATURES) < counts[:, None])
    best = BestLinearModel().fit(X, np.maximum(X @ truths.T, 0)).coef_
    cosines = np.vecdot(truths, best) / np.linalg.norm(truths, axis=1) / np.linalg.norm(best, axis=1)
    return cosines.reshape(3, -1).mean(axis=1)


def show(name, quick):
    outcome = globals()[name](quick)
    if name == "table_6_1":
        header = ["leakage", "norm", "closed", "radius", "closed", "nonlinear norm", "closed"]
        rows = [[leakage, *row.round(3)] for leakage, row in zip(LEAKAGES, outcome, strict=True)]
    elif name == "correlations":
        header, rows = ["20 nonzeros", "60", "200"], [outcome.round(4)]
    elif name == "figures_6_5_to_6_7":
        header = ["setting", "estimation", "intercept", "training", "test", "baseline test"]
        rows = [
            [f"{panel} {value}", *(f"{one[key][0, -1]:.3g}" for key in header[1:5]), f"{one['baseline'][1]:.3g}"]
            for panel, settings in outcome.items()
            for value, one in settings.items()
        ]
    else:
        points = [25, 50, 100] if quick or name == "figure_6_2" else [25, 100, 200]
        points += [] if name == "figure_6_2" else [-1]
        header = ["setting", *(f"mean at {point if point > 0 else 'the minimum'}" for point in points)]
        rows = [[key, *(f"{value:.3g}" for value in one[0, points])] for key, one in outcome.items()]
    print_table(name, header, rows)


if __name__ == "__main__":
    everything = [
        "table_6_1",
        "figure_6_1a",
        "figure_6_1b",
        "figure_6_1c",
        "figure_6_2",
        "figures_6_5_to_6_7",
        "correlations",
    ]
    for chosen in [word for word in sys.argv[1:] if word != "--quick"] or everything:
        show(chosen, "--quick" in sys.argv)
