"""The four claims of Jedra and Proutiere's talk. Each entry prints its table and returns its figure."""

import numpy as np
from gallery_style import legends, panels
from stopping import MATRICES, NO_OFFSET
from tables import print_table

import certidyn as cd

STUDIES = {name: cd.Study(cd.LinearSystem(A, noise_cov=1), NO_OFFSET) for name, A in list(MATRICES.items())[:5]}


def least_squares(quick):
    """The samples at which least squares reaches an error, over the fewest that any method needs for it."""
    samples, rows = 250 * 2 ** np.arange(5 if quick else 8), []
    figure, (left, right) = panels(
        ("Least squares (solid) and the lower bound (dashed)", "samples", "error, 95% quantile"),
        ("The gap to the lower bound", "samples", "samples over Theorem 2's rate"),
        width=4.5,
    )
    for name, study in STUDIES.items():
        errors = study.error_quantile(samples, 50 if quick else 400, rng=0, workers=1)
        fewest, rate = (
            np.array([bound(study.system.A, error) for error in errors])
            for bound in (cd.theory.lower_bound, cd.theory.dimension_lower_rate)
        )
        (line,) = left.loglog(samples, errors, ".-")
        left.loglog(fewest, errors, "--", color=line.get_color(), linewidth=1)
        right.semilogx(samples, samples / rate, ".-", label=name)
        ratios = samples / fewest, samples / rate
        rows.append([name, *(f"{ratio[index]:.2g}" for ratio in ratios for index in (2, -1))])
    right.set_ylim(0, 4)
    legends(right)
    header = [f"over Theorem {theorem}, at {samples[index]}" for theorem in (1, 2) for index in (2, -1)]
    print_table("Samples of least squares", ["A", *header], rows)
    return {"talk_least_squares": figure}


def spectrum(quick):
    """The singular values of the states, whitened by their expected Gram matrix (Theorem 7)."""
    samples, rows = 100 * 2 ** np.arange(6 if quick else 9), []
    figure, (left, right) = panels(
        ("Extreme singular values, 5% and 95%", "samples", "whitened singular value"),
        ("Distance from 1", "samples", "95% quantile"),
        width=4.5,
    )
    for name, study in STUDIES.items():
        roots = [np.linalg.inv(np.linalg.cholesky(cd.theory.gramian_sum(study.system.A, n + 1))) for n in samples]

        def trial(rng, study=study, roots=roots):
            states = study.run(samples[-1], rng).states[1:]
            grams = [root @ (states[:n].T @ states[:n]) @ root.T for n, root in zip(samples, roots, strict=True)]
            return np.sqrt(np.linalg.eigvalsh(grams))

        values = np.array(cd.monte_carlo(trial, 30 if quick else 400, rng=1, workers=1))
        ends = np.quantile(values[..., 0], 0.05, axis=0), np.quantile(values[..., -1], 0.95, axis=0)
        distance = np.quantile(np.abs(values - 1).max(axis=-1), 0.95, axis=0)
        (line,) = right.loglog(samples, distance, ".-", label=name)
        left.semilogx(samples, np.transpose(ends), color=line.get_color())
        slope = np.polyfit(np.log(samples[2:]), np.log(distance[2:]), 1)[0]
        rows.append([name, f"{distance[2]:.2f}", f"{distance[-1]:.3f}", f"{slope:.2f}"])
    left.axhline(1, color="k", linewidth=0.8)
    legends(right)
    print_table("Distance of the spectrum from 1", ["A", f"at {samples[2]}", f"at {samples[-1]}", "slope"], rows)
    return {"talk_spectrum": figure}


def stopping_rule(quick):
    """The error at the stop, for the talk's rule and for the monitor's own (Theorem 8)."""
    tolerance, runs, rows = 0.1, 5 if quick else 100, []
    rules = {"The talk's rule": "jedra-proutiere", "The default rule": None}
    figure, axes = panels(*((title, "samples at the stop", "error at the stop") for title in rules), width=4.5)
    for name, study in STUDIES.items():
        rows.append([name])
        for panel, rule in zip(axes, rules.values(), strict=True):
            stops = study.stopping_times(tolerance, runs, most=40_000, rng=2, workers=1, noise_cov=1, rule=rule)
            panel.semilogx(stops.times, stops.errors, ".", markersize=3, label=name)
            wrong = np.sum(~(stops.errors <= tolerance))  # a run that never stops counts too
            rows[-1] += [f"{np.median(stops.times):,.0f}", f"{stops.proven.sum()}", f"{wrong}"]
    for panel in axes:
        panel.axhline(tolerance, color="k", linestyle="--", linewidth=0.8, label="tolerance")
        panel.set(xlim=(50, 50_000), ylim=(0, 1.1 * max(tolerance, axes[1].dataLim.ymax)))
    figure.legend(*axes[0].get_legend_handles_labels(), fontsize=7, frameon=False, loc="outside upper center", ncols=6)
    header = ["A", *(f"{rule}: {what}" for rule in ("talk", "default") for what in ("median stop", "proven", "wrong"))]
    print_table(f"{runs} stops at a tolerance of {tolerance} and 95% confidence", header, rows)
    return {"talk_stopping": figure}


def excitation(quick):
    """A = (1 - 1/d) I and B = I, known. By symmetry the best noise input is white, and the ideal gain is 2 d - 1."""
    sizes, steps, rows = np.array([2, 4, 6] if quick else [2, 4, 6, 8, 10]), 8192 if quick else 32_768, []
    for size in sizes:
        plant = cd.LinearSystem((1 - 1 / size) * np.eye(size), np.eye(size), noise_cov=1e-4)
        structure = cd.Linear(B=plant.B, offset=False)
        design = cd.design_input(plant, power=1.0, structure=structure)
        white, designed = (
            cd.Study(plant, structure, **inputs).error_quantile(
                [steps], 20 if quick else 200, confidence=0.5, rng=3, workers=1
            )[0]
            for inputs in ({"input_cov": 1 / size}, {"inputs": design})
        )
        rows.append([2 * size - 1, design.speedup["white noise"], (white / designed) ** 2])
    figure, (panel,) = panels(("Optimal excitation against noise of equal power", "dimension d", "times fewer samples"))
    names = "ideal, 2 d - 1", "predicted for the signal", "from least-squares errors"
    for values, name, style in zip(np.transpose(rows), names, ("k--", "C0.-", "C1o"), strict=True):
        panel.plot(sizes, values, style, label=name)
    panel.set(xticks=sizes, ylim=(0, None))
    legends(panel)
    table = [[size, *(f"{value:.3g}" for value in row)] for size, row in zip(sizes, rows, strict=True)]
    print_table("Times fewer samples than with white noise", ["d", *names], table)
    return {"talk_excitation": figure}


ENTRIES = least_squares, spectrum, stopping_rule, excitation
