"""The figures show the numbers that they claim to."""

import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from nonlinear_plants import process_run
from statsmodels.tsa.stattools import acf
from support import SECOND_ORDER, white_run
from switching_plants import JUMP

import certidyn as cd
from certidyn.estimation.results.diagnostics import correlations, free_run_bands
from certidyn.estimation.results.predictor import residuals_of
from certidyn.reporting import plots
from certidyn.reporting.figures.canvas import BUCKETS, extremes

RUN = white_run(SECOND_ORDER, 600)


@pytest.fixture(scope="module")
def result():
    return cd.fit(RUN, cd.Linear())


def drawn(panel, label):
    """The points of a labelled line, without its gaps."""
    (points,) = (line.get_xydata() for line in panel.lines if line.get_label() == label)
    return points[~np.isnan(points[:, 1])].T


def test_the_simulation_shows_the_log_and_the_free_run(result):
    panel = plots.simulation(result, outputs="x1", band=False).axes[0]
    assert panel.get_ylabel() == "x1"
    np.testing.assert_array_equal(drawn(panel, "measured"), [RUN.time, RUN.states[:, 1]])
    np.testing.assert_allclose(drawn(panel, "simulated (free run)")[1], result.simulate(RUN)[:, 1])


def test_a_long_log_is_thinned_and_keeps_its_spikes_and_gaps(result):
    values = np.random.default_rng(0).standard_normal(1_000_003)
    values[[123_457, 777_001, 500_000]] = 50, -60, np.nan
    rows = extremes(values)
    assert {123_457, 777_001, 500_000, 0, len(values) - 1} <= set(rows)
    assert len(rows) <= 3 * BUCKETS + 1
    run = cd.Trajectory(np.column_stack([values, values]), np.zeros(len(values)))
    shown = drawn(plots.simulation(result, run).axes[0], "measured")[1]
    assert (shown.max(), shown.min()) == (50, -60)


def test_the_band_holds_fresh_measurements_at_its_confidence(result):
    run = white_run(SECOND_ORDER, 6000, seed=1)
    states = run.states.copy()
    states[100:110] = np.nan
    ((low, high),) = free_run_bands(result, [replace(run, states=states)])
    assert 0.93 < np.mean(((low < run.states) & (run.states < high))[1:]) < 0.985
    width = 2 * 1.96 * np.sqrt(SECOND_ORDER.gramian().diagonal())
    np.testing.assert_allclose(np.median((high - low)[1:], axis=0), width, rtol=0.2)


def test_a_decimated_model_is_drawn_at_the_logs_own_rate(result):
    fast = cd.Trajectory(RUN.states.repeat(4, axis=0), RUN.drive.repeat(4, axis=0), dt=0.25)
    slow = replace(result, decimation=4)
    np.testing.assert_array_equal(drawn(plots.simulation(slow, fast).axes[0], "measured")[0], fast.time)
    errors = plots.residuals(slow, fast).axes[0].lines[0].get_xydata()[:-1]
    np.testing.assert_allclose(errors.T, [RUN.time + 0.375, residuals_of(result.system, RUN)[:, 0]])


def test_residual_correlations_are_the_textbook_ones(result):
    errors = residuals_of(result.system, RUN)
    np.testing.assert_allclose(errors[1:], RUN.states[1:] - result.system.step(RUN.states[:-1], RUN.inputs))
    bars = [bar.get_height() for bar in plots.residuals(result).axes[2].containers[0]]
    np.testing.assert_allclose(bars, acf(errors[1:, 0], nlags=25)[1:], atol=1e-12)
    delayed = np.append(np.full(3, np.nan), RUN.inputs[:-3, 0])
    assert correlations(delayed, RUN.inputs[:, 0], range(6)).argmax() == 3


def test_a_grey_box_is_judged_by_its_free_run():
    run = process_run(0)
    fitted = cd.fit(run, cd.GreyBox.first_order())
    errors = plots.residuals(fitted).axes[0].lines[0].get_ydata()[fitted.warmup : -1]
    np.testing.assert_allclose(errors, (run.measured - fitted.simulate(run))[fitted.warmup :, 0])


def test_the_dynamics_are_drawn_in_the_logs_time_unit():
    fitted = cd.fit(replace(RUN, dt=0.5, time_unit="min"), cd.Linear())
    A, B = fitted.system.A, fitted.system.B
    gain = plots.frequency_response(fitted, frequencies=[0.1, 2], outputs="x0").axes[0]
    expected = [abs(np.linalg.solve(np.exp(0.5j * w) * np.eye(2) - A, B)[0, 0]) for w in (0.1, 2)]
    np.testing.assert_allclose(drawn(gain, "estimate"), [[0.1, 2], 20 * np.log10(expected)])
    step = plots.step_response(fitted, outputs="x0").axes[0]
    time, response = drawn(step, "estimate")
    assert (time[1], step.get_xlabel()) == (0.5, "time (min)")
    assert response[-1] == pytest.approx(fitted.gain.value[0, 0], rel=0.02)
    np.testing.assert_allclose(drawn(plots.poles(fitted).axes[0], "estimate")[0], np.sort(np.linalg.eigvals(A))[::-1])


def test_coefficients_that_may_be_zero_are_set_apart(result):
    panel = plots.coefficients(result).axes[0]
    (unclear,) = (lines for lines in panel.collections if "includes zero" in lines.get_label())
    names = [panel.get_yticklabels()[int(segment[0, 1])].get_text() for segment in unclear.get_segments()]
    assert names == ["x0[t+1] ← offset", "x0[t+1] ← u[t]", "x1[t+1] ← offset", "x1[t+1] ← x0[t]"]


def test_the_history_of_a_monitor_ends_at_its_stop_and_a_replay_agrees():
    run, monitor = white_run(SECOND_ORDER, 3000), cd.Monitor(cd.Linear(), 0.08)
    assert monitor.update(run.states, run.inputs)
    before = monitor.status()
    assert monitor.history[-1, 1] <= 1 < monitor.history[:-1, 1].min()
    for figure in (plots.stopping(monitor), plots.stopping(cd.Monitor(cd.Linear(), 0.08), run)):
        stop = drawn(figure.axes[0], "stop, proven")[:, 0]
        assert stop == pytest.approx([monitor.samples, monitor.result().certificate.radius], rel=0.01)
    assert monitor.status() == before


def test_a_designs_spectrum_holds_its_power():
    design = cd.design_input(SECOND_ORDER, power=2.0, period=32)
    amplitudes = np.array([line[1, 1] for line in plots.design(design).axes[1].collections[0].get_segments()])
    assert np.sum(amplitudes[:-1] ** 2) / 2 + amplitudes[-1] ** 2 == pytest.approx(2.0, rel=0.01)


def test_modes_and_convergence_follow_the_fit():
    run = white_run(JUMP, 300)
    strips = plots.modes(cd.fit(run, cd.Jump())).axes[-1]
    for index, mode in enumerate(label.get_text() for label in strips.get_yticklabels()):
        outline, height = strips.collections[index].get_paths()[0], strips.get_yticks()[index]
        assert [outline.contains_point((t + 0.5, height)) for t in range(299)] == list(run.modes[:299] == mode)
    fitted = cd.fit(RUN, cd.Nonlinear(cd.leaky_relu(0.9)))
    np.testing.assert_array_equal(plots.convergence(fitted).axes[0].lines[0].get_ydata(), fitted.convergence.losses)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: plots.simulation(result, outputs="x9"), "x0"),
        (lambda result: plots.simulation(replace(result, source=result.assessment)), "Pass the log"),
        (lambda result: plots.poles(result.system), "the result of fit"),
        (lambda result: plots.poles(cd.fit(RUN, cd.Bilinear())), "Only a linear model"),
        (lambda result: plots.frequency_response(result, frequencies=[0, 1]), "positive"),
        (plots.modes, "no modes"),
        (plots.convergence, "no record"),
    ],
)
def test_a_plot_that_does_not_apply_says_why(result, call, message):
    with pytest.raises(cd.InputError, match=message):
        call(result)


def test_names_are_not_read_as_mathematics_or_hidden_from_the_legend():
    figure = plots.residuals(cd.fit(replace(RUN, names=["$\\frac{$", "b"], input_names=["_u$^$"]), cd.Linear()))
    figure.savefig(io.BytesIO(), format="png")
    assert r"input _u\$^\$" in [text.get_text() for text in figure.legends[0].get_texts()]


def test_a_notebook_gets_a_picture_without_pyplot():
    code = (
        "import sys, certidyn as cd; from certidyn.reporting import plots; assert 'matplotlib' not in sys.modules;"
        "from certidyn.experiment.plan.result import Plan;"
        "image = plots.plan(Plan('', 1, 20, float('inf'), 'proven', 1, '', ()))._repr_png_();"
        "print(image[1:4], 'matplotlib.pyplot' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "b'PNG' False\n"


def test_the_bode_plot_shows_the_measured_response_and_its_coherence(tmp_path):
    plant = cd.LinearSystem(0.5, 1, 1, sensor_cov=0.25)
    run = cd.simulate(plant, 1500, np.random.default_rng(0).standard_normal(1500), rng=1)
    fitted = cd.fit(run, cd.StateSpace(1, delay=1))
    gain, _, coherence = plots.frequency_response(fitted).axes
    frequencies, decibels = next(line for line in gain.lines if line.get_label() == "measured").get_data()
    exact = np.abs(plant.frequency_response(frequencies)).ravel()
    assert np.median(np.abs(decibels - 20 * np.log10(exact))) < 1
    frequencies, shares = coherence.lines[0].get_data()
    power = np.abs(plant.frequency_response(frequencies)).ravel() ** 2
    assert abs(np.mean(shares - power / (power + 0.25))) < 0.03
    cd.save(fitted, tmp_path / "fit.json")
    loaded = cd.load(tmp_path / "fit.json")
    assert [len(plots.frequency_response(loaded, data).axes) for data in (None, run)] == [2, 3]


def test_a_monitor_that_has_seen_nothing_draws_no_bound():
    (panel,) = plots.stopping(cd.Monitor()).axes
    assert not panel.lines
    assert [text.get_text() for text in panel.texts] == ["There is no bound yet."]
