"""Figure 4.1, Figures 6.3 and 6.4 and Table 6.2 of Sattar's thesis. Each function returns its curves as arrays.

python benchmarks/thesis_switching.py [--quick]
"""

import sys
from dataclasses import replace

import numpy as np
from tables import print_table

import certidyn as cd

STATES, INPUTS = 8, 4
STRENGTHS = np.array([0.3, 0.6, 1.0, 1.2, 1.5])
NOISES = np.array([0.01, 0.1, 0.3, 1.0, 3.0])
TWO_MODES = cd.JumpSystem([1.2, 0.7], transition=[[0.6, 0.4], [0.3, 0.7]])


def figure_4_1(quick: bool) -> dict[str, np.ndarray]:
    """From x = 1: the state in each mode alone, its mean over many paths, and its exact second moment."""
    steps, paths = 20, 1000 if quick else 20_000

    def states(rng=None, modes=None):
        return cd.simulate(TWO_MODES, steps, initial=1, modes=modes, rng=rng).states[:, 0]

    return {
        "time": np.arange(steps + 1),
        "first mode": states(modes=[0] * steps),
        "second mode": states(modes=[1] * steps),
        "mean": np.mean(cd.monte_carlo(states, paths, rng=0, workers=1), axis=0),
        "second moment": TWO_MODES.second_moments(steps, initial=1)[:, 0, 0],
        "mean-square radius": np.array(TWO_MODES.mean_square_radius()),
    }


def section_6_2_plant(rng):
    """Gaussian matrices, with the spectral radius 0.6 for A[0] and 1 / p for the others."""
    A = rng.standard_normal((INPUTS + 1, STATES, STATES))
    radii = np.array([0.6] + [1 / INPUTS] * INPUTS) / np.abs(np.linalg.eigvals(A)).max(axis=1)
    return cd.BilinearSystem(A * radii[:, None, None])


def _sweep(settings, quick):
    """The four panels, for pairs of input and noise deviations. Curves are (settings, repeats, lengths or times)."""
    plant, structure = section_6_2_plant(np.random.default_rng(0)), cd.Bilinear(input_term=False, offset=False)
    lengths, sizes = 250 * 2 ** np.arange(4 if quick else 7), np.linalg.norm(plant.A, 2, axis=(1, 2))

    def repeats(strength, noise, seed):
        def trial(rng):
            inputs, initial = strength * rng.standard_normal((lengths[-1], INPUTS)), rng.standard_normal(STATES)
            run = cd.simulate(replace(plant, noise_cov=noise**2), lengths[-1], inputs, initial=initial, rng=rng)
            fits = np.array([cd.fit(run[: length + 1], structure).system.A for length in lengths])
            errors = np.linalg.norm(fits - plant.A, 2, axis=(2, 3)) / sizes
            weights = np.column_stack([np.ones(len(inputs)), inputs / strength])
            design = (weights[:, :, None] * run.states[:-1, None]).reshape(len(inputs), -1)
            conditions = [np.linalg.cond(design[:length]) for length in lengths]
            return errors[:, 0], errors[:, 1:].mean(axis=1), np.linalg.norm(run.states[:200], axis=1), conditions

        return zip(*cd.monte_carlo(trial, 4 if quick else 20, rng=seed, workers=1), strict=True)

    curves = zip(*(repeats(*setting, seed) for seed, setting in enumerate(settings)), strict=True)
    names = "error of A0", "error of Ak", "state norm", "condition number"
    return {"lengths": lengths} | dict(zip(names, map(np.array, curves), strict=True))


def figure_6_3(quick: bool) -> dict[str, np.ndarray]:
    """Identification at several input strengths, with a noise deviation of 0.3."""
    return {"levels": STRENGTHS} | _sweep([(strength, 0.3) for strength in STRENGTHS], quick)


def figure_6_4(quick: bool) -> dict[str, np.ndarray]:
    """Identification at several noise deviations, with an input strength of 1.5."""
    return {"levels": NOISES} | _sweep([(1.5, noise) for noise in NOISES], quick)


def table_6_2(quick: bool) -> dict[str, np.ndarray]:
    """The mean-square radius at each strength, (plants, strengths). The thesis prints one plant, and one strength."""
    plants = cd.monte_carlo(section_6_2_plant, 10 if quick else 100, rng=0, workers=1)
    radii = [[plant.mean_square_radius(strength**2) for strength in STRENGTHS] for plant in plants]
    return {"levels": STRENGTHS, "radii": np.array(radii), "printed": np.array([0.369, 0.402, 0.509, 0.595, 0.764])}


def _rows(curves):
    for index, level in enumerate(curves["levels"]):
        means = [curves[name][index].mean(axis=0) for name in ("error of A0", "error of Ak")]
        slopes = [np.polyfit(np.log(curves["lengths"]), np.log(mean), 1)[0] for mean in means]
        yield level, *(f"{mean[-1]:.4f}" for mean in means), *(f"{slope:.2f}" for slope in slopes)


if __name__ == "__main__":
    quick = "--quick" in sys.argv
    print(f"Figure 4.1: the mean-square radius is {figure_4_1(quick)['mean-square radius']:.5f}")
    for name, level, figure in (("6.3", "Input strength", figure_6_3), ("6.4", "Noise deviation", figure_6_4)):
        header = [level, "Last error, A0", "Last error, Ak", "Slope, A0", "Slope, Ak"]
        print_table(f"Figure {name}", header, _rows(figure(quick)))
    table = table_6_2(quick)
    columns = table["levels"], np.median(table["radii"], axis=0).round(3), table["printed"]
    print_table("Table 6.2", ["Input strength", "Median radius", "Printed"], zip(*columns, strict=True))
