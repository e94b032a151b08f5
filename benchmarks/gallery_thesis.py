"""The gallery's figures and tables from Sattar's thesis. Each entry prints its tables and returns its figures."""

import numpy as np
import thesis_nonlinear
import thesis_switching
from gallery_style import legends, panels, shaded
from tables import print_table

PRINTED_6_1 = [[2.07, 1.85, 1.12, 0.65, *pair] for pair in ((1.79, 1.56), (1.84, 1.60), (1.92, 1.70), (2.07, 1.85))]
PRINTED_CORRELATIONS = {20: 0.969, 60: 0.982, 200: 0.991}


def figure_4_1(quick):
    curves = thesis_switching.figure_4_1(quick)
    time, title = curves["time"], f"Figure 4.1: mean-square radius {curves['mean-square radius']:.5f}"
    figure, (panel,) = panels((title, "time", "state"))
    panel.fill_between(time, curves["second mode"], curves["first mode"], color="0.9", label="all possible paths")
    panel.semilogy(time, curves["first mode"], label="always mode 1")
    panel.semilogy(time, curves["second mode"], color="C3", label="always mode 2")
    panel.semilogy(time, curves["mean"], color="C1", label="mean")
    panel.semilogy(time, np.sqrt(curves["second moment"]), "k--", linewidth=1, label="root mean square")
    panel.set_xticks(time[::5])
    legends(panel)
    return {"figure_4_1": figure}


def table_6_1(quick):
    names = "norm", "spectral radius", "nonlinear norm"
    header = ["Leakage", *(f"{name}, {loop}" for name in names for loop in ("open", "closed"))]
    rows = [
        [leakage, *(f"{own:.2f} ({printed:.2f})" for own, printed in zip(*pair, strict=True))]
        for leakage, *pair in zip(
            thesis_nonlinear.LEAKAGES, thesis_nonlinear.table_6_1(quick), PRINTED_6_1, strict=True
        )
    ]
    print_table("Table 6.1, reproduced (printed)", header, rows)
    return {}


def _descent(name, setting, quick):
    """A panel of Figure 6.1. The last point of each curve is the minimum that it tends to."""
    curves = getattr(thesis_nonlinear, name)(quick)
    figure, (panel,) = panels((f"Figure 6.1{name[-1]}", "iteration", "normalised squared error of A"))
    for value, (mean, deviation) in curves.items():
        colour = shaded(panel, np.arange(len(mean) - 1), mean[:-1], deviation[:-1], f"{setting} {value}")
        panel.axhline(mean[-1], color=colour, linestyle=":", linewidth=1)
    panel.plot([], [], "k:", linewidth=1, label="at the minimum")
    legends(panel)
    rows = [[value, f"{mean[-2]:.2g}", f"{mean[-1]:.2g}"] for value, (mean, _) in curves.items()]
    print_table(f"Figure 6.1{name[-1]}", [setting, "last iteration", "at the minimum"], rows)
    return {name: figure}


def figure_6_1a(quick):
    return _descent("figure_6_1a", "leakage", quick)


def figure_6_1b(quick):
    return _descent("figure_6_1b", "noise variance", quick)


def figure_6_1c(quick):
    return _descent("figure_6_1c", "run length", quick)


def figure_6_2(quick):
    curves = thesis_nonlinear.figure_6_2(quick)
    figure, (panel,) = panels(("Figure 6.2", "time", "norm of the state"))
    for leakage, (mean, deviation) in curves.items():
        shaded(panel, np.arange(1, len(mean)), mean[1:], deviation[1:], f"leakage {leakage}")
    legends(panel)
    rows = [[leakage, f"{mean[50]:.3g}", f"{mean[100]:.3g}"] for leakage, (mean, _) in curves.items()]
    print_table("Figure 6.2", ["leakage", "mean norm at 50", "at 100"], rows)
    return {"figure_6_2": figure}


def _sweep(name, setting, curves):
    number, names = name[-3:].replace("_", "."), ("error of A0", "error of Ak", "state norm", "condition number")
    across = ["time" if name == "state norm" else "run length" for name in names]
    figure, axes = panels(*zip((f"Figure {number}{part}" for part in "abcd"), across, names, strict=True), width=4)
    for panel, quantity, label in zip(axes, names, across, strict=True):
        for level, repeats in zip(curves["levels"], curves[quantity], strict=True):
            points = np.arange(repeats.shape[1]) if label == "time" else curves["lengths"]
            shaded(panel, points, repeats.mean(axis=0), repeats.std(axis=0), f"{setting} {level:g}")
        panel.set_xscale("linear" if label == "time" else "log")
    legends(axes[0])
    errors = np.transpose([curves[quantity][:, :, -1].mean(axis=1) for quantity in names[:2]])
    rows = [[level, *pair.round(4)] for level, pair in zip(curves["levels"], errors, strict=True)]
    print_table(f"Figure {number}, after {curves['lengths'][-1]} steps", [setting, *names[:2]], rows)
    return {name: figure}


def figure_6_3(quick):
    return _sweep("figure_6_3", "input deviation", thesis_switching.figure_6_3(quick))


def figure_6_4(quick):
    return _sweep("figure_6_4", "noise deviation", thesis_switching.figure_6_4(quick))


def table_6_2(quick):
    table = thesis_switching.table_6_2(quick)
    low, middle, high = np.quantile(table["radii"], [0.05, 0.5, 0.95], axis=0).round(3)
    rows = zip(table["levels"], table["printed"], middle, map("{} to {}".format, low, high), strict=True)
    print_table("Table 6.2", ["Input deviation", "Printed", "Median", "5% to 95% of plants"], rows)
    return {}


def figures_6_5_to_6_7(quick):
    settings, figures = thesis_nonlinear.figures_6_5_to_6_7(quick), {}
    for number, error in (("5", "estimation"), ("6", "training"), ("7", "test")):
        labels = [(f"Figure 6.{number}{part}", "iteration", f"normalised {error} error") for part in "abcd"]
        figures[f"figure_6_{number}"], axes = panels(*labels, width=4)
        for panel, (setting, cases) in zip(axes, settings.items(), strict=True):
            for value, curves in cases.items():
                name = f"with{'' if value else 'out'} an intercept" if setting == "intercept" else f"{setting} {value}"
                colour = shaded(panel, np.arange(curves[error].shape[1]), *curves[error], name)
                if error != "estimation" and (baseline := curves["baseline"][int(error == "test")]) > 1e-12:
                    panel.axhline(baseline, color=colour, linestyle="--", linewidth=0.8)
                elif error == "estimation" and setting == "samples":
                    panel.semilogy(curves["intercept"][0], ":", color=colour)
            if error != "estimation":
                panel.plot([], [], "k--", linewidth=0.8, label="best linear model")
            elif setting == "samples":
                panel.plot([], [], "k:", label="the intercept")
        axes[0].set_ylim(1e-6, 2)
        legends(*axes)
    rows = [
        [f"{setting} {value}", *(f"{curves[error][0, -1]:.2g}" for error in ("estimation", "training", "test"))]
        for setting, cases in settings.items()
        for value, curves in cases.items()
    ]
    print_table("Figures 6.5 to 6.7, at the last iteration", ["setting", "estimation", "training", "test"], rows)
    return figures


def correlations(quick):
    rows = zip(
        *zip(*PRINTED_CORRELATIONS.items(), strict=True), thesis_nonlinear.correlations(quick).round(3), strict=True
    )
    print_table("Section 6.3: correlation with the true parameter", ["nonzeros", "printed", "reproduced"], rows)
    return {}


ENTRIES = (
    *(figure_4_1, table_6_1, figure_6_1a, figure_6_1b, figure_6_1c, figure_6_2),
    *(figure_6_3, figure_6_4, table_6_2, figures_6_5_to_6_7, correlations),
)
