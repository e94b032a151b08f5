"""Coverage and speed of the bilinear, jump and feature models, and a lifted model of a soft robot.

python benchmarks/switching.py [coverage] [hidden_coverage] [speed] [soft_robot]
"""

import timeit
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from plants import white_run
from tables import print_table, run_studies
from thesis_switching import TWO_MODES, section_6_2_plant

import certidyn as cd
from certidyn.estimation.regress import estimate_system

DATA = Path(__file__).parents[2] / "shared" / "data"
OVERLAPPING = cd.JumpSystem([0.8, 0.2], [1, 0.6], [[0.95, 0.05], [0.1, 0.9]], noise_cov=0.5)


def random_jump(rng, modes, states, inputs, radius):
    A, B = (rng.standard_normal((modes, states, width)) for width in (states, inputs))
    plant = cd.JumpSystem(A, B, rng.dirichlet(np.full(modes, 3), modes), noise_cov=1)
    return replace(plant, A=A * np.sqrt(radius / plant.mean_square_radius()))


def error(system, plant):
    """The error that the radius bounds."""
    if isinstance(plant, cd.JumpSystem):
        return np.linalg.norm(np.dstack([system.A - plant.A, system.B - plant.B]), 2, axis=(1, 2)).max()
    if isinstance(plant, cd.BilinearSystem):
        return np.linalg.norm(np.hstack([*(system.A - plant.A), system.B - plant.B]), 2)
    return np.linalg.norm((system.coefficients - plant.coefficients)[:, 1:], 2)


def misses_transition(result, plant):
    bounds = result.certificate.transition
    return bounds is not None and bool(((bounds.low > plant.transition) | (bounds.high < plant.transition)).any())


def coverage():
    rng = np.random.default_rng(0)
    bilinear, jump = replace(section_6_2_plant(rng), noise_cov=0.09), random_jump(rng, 3, 3, 2, 0.9)
    scalar, pure = cd.BilinearSystem([0.6, 0.8], noise_cov=1), cd.Bilinear(input_term=False, offset=False)
    features = cd.Features(3, harmonics=1, delays=1)
    form = cd.fit(white_run(cd.LinearSystem(0.5, 1, noise_cov=1), 200, rng), features).system
    truth = [{"x[t]": 0.3, "x[t-1]": 0.2, "sin(x[t])": 0.8, "u[t]": 1}.get(name, 0.0) for name in form.terms]
    marginal = bilinear.A * np.array([1] + [bilinear.largest_strength()] * 4)[:, None, None]
    cases = {
        "bilinear, n = 8, p = 4, with B u": (replace(bilinear, B=rng.standard_normal((8, 4))), cd.Bilinear(), {}),
        "bilinear, n = 8, marginal": (replace(bilinear, A=marginal), pure, {}),
        "bilinear, n = 1, marginal": (scalar, pure, {}),
        "jump, 3 modes, n = 3": (jump, cd.Jump(), {}),
        "jump, marginal": (random_jump(rng, 3, 3, 2, 1.0), cd.Jump(), {}),
        "jump, unstable mode (Figure 4.1)": (replace(TWO_MODES, noise_cov=1), cd.Jump(), {}),
        "jump, known B, feedback": (jump, cd.Jump(B=jump.B), {"feedback": 0.05 * rng.standard_normal((3, 2, 3))}),
        "features": (replace(form, coefficients=np.array([truth])), features, {}),
    }

    def trial(plant, structure, options, rng):
        result = cd.fit(white_run(plant, 2000, rng, **options), structure)
        size, certificate = error(result.system, plant), result.certificate
        is_wrong = size > certificate.radius or misses_transition(result, plant)
        return size, certificate.radius, certificate.grade == "proven", is_wrong

    def rows():
        for name, case in cases.items():
            errors, radii, proven, wrong = np.transpose(cd.monte_carlo(partial(trial, *case), 500, rng=0, workers=1))
            width = np.median(radii[proven > 0]) / np.quantile(errors, 0.95)
            yield name, f"{proven.mean():.1%}", f"{np.mean(proven * wrong):.1%}", f"{width:.2f}"

    print_table("500 runs of 2,000 rows", ["Case", "Proven", "Proven and wrong", "Radius / 95% error"], rows())


def hidden_coverage():
    def trial(rng):
        result = cd.fit(white_run(OVERLAPPING, 2000, rng), cd.Jump(hidden=2))
        size = error(result.system, OVERLAPPING)
        return size, result.certificate.radius, misses_transition(result, OVERLAPPING)

    errors, radii, missed = np.transpose(cd.monte_carlo(trial, 150, rng=0, workers=1))
    row = f"{np.mean((errors <= radii) & (missed == 0)):.1%}", f"{np.median(radii) / np.quantile(errors, 0.95):.2f}"
    print_table("Two hidden modes, 150 runs of 2,000 rows", ["Covered", "Radius / 95% error"], [row])


def speed():
    import pykoop
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    def best(call, repeats=3):
        results = []
        return min(timeit.repeat(lambda: results.append(call()), number=1, repeat=repeats)), results[-1]

    def row(name, own, peer, note=""):
        return name, f"{own:.3f}", f"{peer:.3f}", f"{peer / own:.1f}", note

    def rows():
        rng = np.random.default_rng(0)
        yield (
            "mean-square radius, n = 100, 5 modes",
            f"{best(random_jump(rng, 5, 100, 1, 0.9).mean_square_radius)[0]:.3f}",
            "",
            "",
            "",
        )
        plant = replace(section_6_2_plant(rng), noise_cov=0.09)
        for steps in (10_000, 100_000):
            run = white_run(plant, steps, rng)
            peer = pykoop.KoopmanPipeline([("bilinear", pykoop.BilinearInputLiftingFn())], pykoop.Edmd())
            theirs = best(partial(peer.fit, np.hstack([run.states[:-1], run.inputs]), n_inputs=4), 7)[0]
            yield row(
                f"bilinear, {steps} rows, pykoop", best(partial(cd.fit, run, cd.Bilinear(offset=False)), 7)[0], theirs
            )
            alone = best(partial(estimate_system, cd.Bilinear(offset=False), [run]), 7)[0]
            yield row("the same, with no checks and no bound", alone, theirs)
        for steps in (5000, 100_000):
            run = cd.simulate(replace(OVERLAPPING, B=None, offset=[0, 1]), steps, rng=rng)
            peer = MarkovRegression(run.states[1:, 0], 2, exog=run.states[:-1])
            theirs, found = best(partial(peer.fit, search_reps=10), 3 if steps < 10**4 else 1)
            ours, result = best(partial(cd.fit, run, cd.Jump(hidden=2, restarts=10)))
            yield row(f"hidden, {steps} rows, statsmodels", ours, theirs, f"{result.log_likelihood - found.llf:+.4f}")

    with warnings.catch_warnings(action="ignore"):
        print_table("Seconds", ["Task", "certidyn", "Peer", "Ratio", "Log-likelihood gained"], rows())


def soft_robot():
    """Each kind of model is chosen on the training trials alone, by fitting nine and simulating the other four."""
    path = DATA / "soft_robot" / "softrobot_train-13_val-4.mat"
    columns = {"outputs": ["y[0]", "y[1]"], "inputs": ["u[0]", "u[1]", "u[2]"]}
    training, validation = (cd.read(path, variable=name, **columns) for name in ("train", "val"))

    def free_run(result, runs):
        with warnings.catch_warnings(action="ignore"):
            misses = np.vstack([result.simulate(run) - run.outputs for run in runs])
            return float(np.nan_to_num(np.sqrt(np.mean(misses**2)), nan=np.inf, posinf=np.inf))

    def chosen(candidates):
        held, kept = training[1::3], [run for index, run in enumerate(training) if index % 3 != 1]
        return min(candidates, key=lambda structure: free_run(cd.fit(kept, structure), held))

    lifted = [
        cd.Features(degree, delays=delays, inputs=inputs)
        for degree in (2, 3)
        for delays in (0, 1, 2, 4)
        for inputs in ("linear", "bilinear")
    ]
    results = [
        cd.fit(training, structure)
        for structure in (chosen([cd.Features(delays=delays) for delays in (0, 1, 2, 4, 8)]), cd.ARX(), chosen(lifted))
    ]
    rows = [(result.structure.describe(), f"{free_run(result, validation):.3f}") for result in results]
    print_table("Soft robot", ["Model", "Free-run RMSE on the validation trials"], rows)


if __name__ == "__main__":
    run_studies(coverage, hidden_coverage, speed, soft_robot)
