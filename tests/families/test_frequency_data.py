"""Fits on Fourier lines: measured responses, periodic tests, hammers and sensors alone."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from resonant_plants import BAND, Structure, measured, shaken
from scipy import signal

import certidyn as cd
from certidyn.estimation.band import Band
from certidyn.estimation.feedback import fed_back_inputs
from certidyn.estimation.line_noise import LineNoise
from certidyn.estimation.lines import Lines
from certidyn.estimation.periods import Periods
from certidyn.estimation.spectra import measured_response
from certidyn.families.state_space.ambient import AmbientProblem
from certidyn.families.state_space.modal import ModalProblem, ModalSum
from certidyn.systems.analysis.differences import jacobian

SLOW = np.geomspace(0.002, 0.3, 40)
ONE_MODE = Structure(np.array([5.0]), np.array([0.02]), np.ones((1, 1)), np.ones((1, 1)))


def lag(frequencies, delay=3):
    s = 2j * np.pi * frequencies
    return 2 * np.exp(-delay * s) / (10 * s + 1)


def noisy(response, share=0.02):
    real, imaginary = np.random.default_rng(0).standard_normal((2, *response.shape))
    return response * (1 + share * (real + 1j * imaginary))


def assert_modes(result, truth, frequency=1e-3, damping=0.05):
    assert_allclose(result.modes.frequency.value, truth.frequency, rtol=frequency)
    assert_allclose(result.modes.damping.value, truth.damping, rtol=damping)


def two_modes(drives, direct):
    rng = np.random.default_rng(0)
    numbers = rng.standard_normal((2, 3 + drives)) + np.array([[1j], [0]]) * rng.standard_normal(3 + drives)
    numbers[:, 0] = -0.1 + 0.7j, -0.3
    return ModalSum(numbers, np.array([True, False]), np.array([0, 1]), direct)


@pytest.mark.parametrize("is_sampled", [True, False])
def test_the_derivatives_of_a_sum_of_modes_match_differences(is_sampled):
    rng = np.random.default_rng(0)
    lines = replace(Lines.of_rows([rng.standard_normal((60, 3))], 1, Band(0.05, 0.4, True), 1.0), is_sampled=is_sampled)
    problem = ModalProblem(lines, lines.inputs, LineNoise(rng.uniform(1, 2, lines.outputs.shape)))
    point = problem.at(two_modes(2, np.ones((2, 1))))

    def errors(thetas):
        return np.array([(problem.evaluate(one, point).errors * problem.noise.weights).ravel() for one in thetas]).view(
            float
        )

    slopes, sums = jacobian(errors, point.theta), problem.linearise(point)
    assert_allclose(sums.information, slopes.T @ slopes, rtol=1e-5, atol=1e-4)
    assert_allclose(sums.score, -slopes.T @ errors([point.theta])[0], rtol=1e-5, atol=1e-4)


def test_the_score_of_whittles_likelihood_matches_differences():
    table = np.random.default_rng(0).standard_normal((200, 2))
    problem = AmbientProblem.of(Lines.of_rows([table], 0, Band(0.05, 0.4, True), 1.0))
    point = problem.at(two_modes(2, 30 * np.eye(2)))
    slopes = jacobian(lambda thetas: np.array([[problem.evaluate(one, point).cost] for one in thetas]), point.theta)
    assert_allclose(problem.linearise(point).score, -slopes[0] / 2, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("kind", "seed"), [("rows", 4), ("periods", 3), ("response", 10)])
def test_the_modes_of_a_distorted_structure(kind, seed):
    truth, data = measured(kind, seed)
    result = cd.fit(data, band=truth.band if kind == "rows" else None)
    assert_modes(result, truth, damping=0.1)
    frequency = result.modes.frequency
    assert np.mean((frequency.low < truth.frequency) & (truth.frequency < frequency.high)) > 0.7
    assert (frequency.high[:-1] < frequency.low[1:]).all()


def test_an_exact_response_of_several_inputs_gives_its_modes_exactly():
    truth, frequencies = Structure.drawn(np.random.default_rng(1), 4, 3, 2), np.linspace(0, 120, 300)
    result = cd.fit(cd.FrequencyData(frequencies, truth.response(frequencies)))
    assert_modes(result, truth, 1e-6, 1e-5)
    assert_allclose(
        result.frequency_response(2 * np.pi * frequencies[1:]).value, truth.response(frequencies[1:]), atol=1e-4
    )
    largest = np.take_along_axis(truth.shape, np.abs(truth.shape).argmax(axis=1)[:, None], axis=1)
    assert_allclose(result.modes.shape.value, truth.shape / largest, atol=1e-4)
    assert "frequency 0" in result.notes[0]


def test_a_dozen_close_modes_each_have_their_own_interval():
    truth = Structure.drawn(np.random.default_rng(0), 12, 2)
    truth = truth._replace(frequency=40 * 1.02 ** np.arange(12), damping=np.full(12, 0.01))
    frequencies = np.linspace(30, 60, 400)
    result = cd.fit(cd.FrequencyData(frequencies, noisy(truth.response(frequencies), 0.01)))
    assert_modes(result, truth, damping=0.1)
    assert (result.modes.frequency.high[:-1] < result.modes.frequency.low[1:]).all()


def test_a_weak_mode_does_not_pass_for_a_peak_of_the_noise():
    truth = shaken(1004, "multisine")
    assert_allclose(cd.fit(truth.run, cd.StateSpace(), band=BAND).modes.frequency.value, truth.frequency, rtol=0.002)


def test_a_roving_hammer_with_a_dead_sensor_and_zeros_beyond_the_range():
    truth, frequencies = Structure.drawn(np.random.default_rng(0), 3, 2, 7), np.linspace(2, 128, 300)
    response = truth.response(frequencies) * np.array([[1], [0]]) * np.geomspace(1, 50, 7)
    result = cd.fit(cd.FrequencyData(frequencies, noisy(response) * (frequencies < 110)[:, None, None], time_unit="s"))
    assert_modes(result, truth)
    assert_allclose(result.frequency_response(2 * np.pi * frequencies[:250]).value, response[:250], 0.02, 0.02)
    assert abs(result.transfer_function[1][6].gain) < 1e-12


def test_a_sensors_drift_is_no_mode():
    truth, frequencies = Structure.drawn(np.random.default_rng(0), 3), np.arange(1, 441) / 4
    for seed in range(4):
        drift = np.random.default_rng(seed).standard_normal(880).view(complex) / frequencies**2
        assert_modes(cd.fit(cd.FrequencyData(frequencies, noisy(truth.response(frequencies)[:, 0, 0]) + drift)), truth)


def test_a_phase_of_the_wrong_sign_is_refused():
    with pytest.raises(cd.InputError, match="counts a lag as positive"):
        cd.fit(cd.FrequencyData(SLOW, noisy(lag(SLOW)).conj()))


def test_the_noise_of_a_hammers_sensor_is_no_fault_of_an_actuator():
    rng, force = np.random.default_rng(0), np.zeros((4096, 1))
    force[100::1024, 0], force[101::1024, 0] = [900, 600, 1100, 800], [300, 250, 400, 200]
    truth = ONE_MODE._replace(frequency=np.array([30.0]))
    run = truth.run(force, rng, distortion=0)
    result = cd.fit(replace(run, inputs=force + rng.standard_normal(force.shape)))
    assert_modes(result, truth)
    assert result.actuator is None


def test_a_response_of_noise_is_not_usable():
    assert not cd.fit(cd.FrequencyData(SLOW, np.random.default_rng(0).standard_normal(80).view(complex))).verdict.usable


@pytest.mark.parametrize("periods", [1, 2, 4, 8])
def test_distortion_is_no_mode_however_often_it_repeats(periods):
    rng = np.random.default_rng(0)
    run = ONE_MODE.run(ONE_MODE.multisine(rng, 2048, periods + 2), rng, distortion=0.05, noise=0.002, inside=False)
    result = cd.fit(run[4096:])
    assert_modes(result, ONE_MODE, 3e-3, 0.1)
    assert not result.assessment.fed_back
    if periods > 1:
        assert_allclose([result.lines.noise_share, result.lines.distortion_share], [[0.002], [0.045]], rtol=0.3)
        assert "Noise and distortion" in str(result)


def test_realisations_of_several_inputs_in_arrays_with_axes(tmp_path):
    rng = np.random.default_rng(2)
    truth = Structure.drawn(rng, 3, 2, 2)
    runs = [truth.run(truth.multisine(rng, 512, 6), rng)[1536:] for _ in range(3)]
    outputs, inputs = (
        np.array([getattr(run, name).reshape(3, 512, 2) for run in runs]).transpose(2, 3, 0, 1)
        for name in ("outputs", "inputs")
    )
    given = cd.periodic_runs(outputs=outputs, inputs=inputs, axes="rows channels realisations periods", dt=1 / 256)
    assert_allclose(given[1].outputs, runs[1].outputs)
    result = cd.fit(given)
    assert_modes(result, truth)
    assert "9 periods of 512 rows in 3 realisations" in str(result)
    response = result.system.frequency_response(2 * np.pi * result.lines.frequencies)
    assert np.linalg.norm(result.lines.gain - np.abs(response)) < 0.1 * np.linalg.norm(response)
    joined = cd.Trajectory(
        outputs=np.vstack([run.outputs for run in runs]), inputs=np.vstack([run.inputs for run in runs])
    )
    assert len(Periods.of([joined], 512).realisations) == 3
    cd.save(result, tmp_path / "fit.json")
    page = cd.report(cd.load(tmp_path / "fit.json")).html
    assert all(title in page for title in ("Frequency response", "Noise and distortion", "Mode shapes"))


def test_a_period_is_found_only_where_the_input_repeats():
    rng = np.random.default_rng(0)
    repeated, white = np.tile(rng.standard_normal(317), 4)[:1200], rng.standard_normal(1200)

    def period(inputs):
        found = Periods.of([cd.Trajectory(outputs=white, inputs=inputs)], None)
        return found and found.period

    assert period(repeated + 0.05 * white) == 317
    assert [period(one) for one in (white, white.cumsum(), np.arange(1200.0) > 40, np.ones(1200))] == [None] * 4
    assert not fed_back_inputs([ONE_MODE.run(rng.standard_normal((4000, 1)), rng, distortion=0.05)])


def test_a_stated_period_serves_any_structure_and_is_checked():
    plant, rng = cd.LinearSystem([[0.9]], [[0.2]], [[1.0]], sensor_cov=0.01), np.random.default_rng(0)
    run = cd.simulate(plant, 1200, np.tile(np.repeat(rng.standard_normal(20), 10), 6), rng=1)
    result = cd.fit(run, cd.TransferFunction(1, 0, 0, 0, "none"), period=200)
    assert result.gain.low < 2 < result.gain.high
    assert result.rows <= 200
    for period, message in ((170, "do not repeat every 170"), (5000, "at most 1200 rows"), (1.5, "period")):
        with pytest.raises(cd.InputError, match=message):
            cd.fit(run, period=period)


def test_a_blow_of_a_hammer_and_its_ringing_alone():
    rng = np.random.default_rng(3)
    truth, force = Structure.drawn(rng, 3, 2), np.zeros((2048, 1))
    force[40:43, 0] = 0.2, 1, 0.2
    run = truth.run(force, rng, distortion=0, noise=0.02)
    result = cd.fit(run, band=truth.band)
    assert_modes(result, truth)
    assert result.verdict.usable
    assert_modes(cd.fit(cd.Trajectory(outputs=run.outputs, dt=run.dt), band=truth.band), truth)


def test_a_sensor_alone_under_random_forces():
    rng = np.random.default_rng(4)
    truth = Structure.drawn(rng, 3, 2, 3)
    outputs = truth.run(rng.standard_normal((16384, 3)), rng, distortion=0, noise=0.1).outputs
    result = cd.fit(cd.Trajectory(outputs=outputs, dt=1 / truth.rate), band=truth.band)
    assert_modes(result, truth, 0.01, 0.5)
    assert np.sum((result.modes.damping.low < truth.damping) & (truth.damping < result.modes.damping.high)) >= 2
    assert not len(cd.fit(cd.Trajectory(outputs=rng.standard_normal(2000)), band=(0.05, 0.4)).modes)


def test_a_process_response_has_every_verb_that_needs_no_log(tmp_path):
    result = cd.fit(cd.FrequencyData(SLOW, noisy(lag(SLOW)), time_unit="s"))
    assert list(result.parameters) == ["gain", "time_constant", "dead_time"]
    for interval, true in zip(result.parameters.values(), (2, 10, 3), strict=True):
        assert 0.85 * true < interval.low < true < interval.high < 1.05 * true
    assert (result.verdict.level, result.verdict.findings) == ("good", ())
    cd.save(result, tmp_path / "fit.json")
    loaded = cd.load(tmp_path / "fit.json")
    assert str(loaded) == str(result)
    assert "40 frequencies" in cd.report(loaded).html
    controller = cd.pid(loaded, dt=0.1)
    fine = np.geomspace(1e-3, 1, 500)
    loop = lag(fine, 3.05) * controller.kp * (1 + 1 / (2j * np.pi * fine * controller.ti))
    assert 1.5 < np.abs(1 / (1 + loop)).max() < 1.62
    cd.export(result, tmp_path / "steps.csv")
    assert_allclose(np.loadtxt(tmp_path / "steps.csv", delimiter=",", skiprows=1)[-1, 1], 2, rtol=0.03)
    for verb in (cd.observer, lambda fit: cd.plan(fit, cd.Tolerance(gain=0.01)), cd.design_input):
        with pytest.raises(cd.InputError, match="noise over time"):
            verb(result)


def test_a_servo_with_an_integrator_a_resonance_and_a_dead_time():
    frequencies = np.geomspace(1, 500, 150)
    s = 2j * np.pi * frequencies
    response = (
        50 / s * ((s / 200) ** 2 + 0.04 * s / 200 + 1) / ((s / 300) ** 2 + 0.06 * s / 300 + 1) * np.exp(-s / 1000)
    )
    result = cd.fit(cd.FrequencyData(frequencies, noisy(response)), cd.TransferFunction(2, 2, integrator=1))
    assert_allclose([result.slope.value.item(), result.dead_time.value.item()], [50, 1e-3], rtol=0.01)
    assert_allclose([*result.modes.frequency.value, *result.modes.damping.value], [300 / 2 / np.pi, 0.03], rtol=0.03)


def test_stated_parameters_and_variances_count():
    structure = cd.TransferFunction(1, 0, 3, 0, parameters={"gain": (2, 2, 2)})
    plain, wary = (cd.fit(cd.FrequencyData(SLOW, noisy(lag(SLOW)), variance), structure) for variance in (None, 0.04))
    assert (plain.gain.value.item(), plain.dead_time.value.item()) == pytest.approx((2, 3))
    widths = [np.ptp([one.time_constants.low, one.time_constants.high]) for one in (plain, wary)]
    assert widths[1] > 4 * widths[0]
    with pytest.raises(cd.InputError, match="lag"):
        cd.fit(cd.FrequencyData(SLOW, lag(SLOW)), replace(structure, parameters={"lag": 1}))


def test_sampled_responses_of_python_control_and_of_a_log():
    control = pytest.importorskip("control")
    above, below, _ = signal.cont2discrete(([2], [10, 1]), 1.0)
    frd = control.frd(control.tf(above[0], [*below, 0, 0], 1.0), 2 * np.pi * SLOW)
    structure = cd.TransferFunction(1, 0, integrator=0)
    assert_allclose([one.value for one in cd.fit(frd, structure).parameters.values()], [2, 10, 2], rtol=0.01)
    inputs = np.random.default_rng(0).standard_normal(8000)
    run = cd.Trajectory(outputs=signal.lfilter([0, 0, *above[0]], below, inputs), inputs=inputs)
    result = cd.fit(measured_response(run, window=512), structure)
    assert_allclose([one.value for one in result.parameters.values()], [2, 10, 2], rtol=0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cd.FrequencyData(SLOW, np.abs(lag(SLOW))), "must be complex"),
        (lambda: cd.FrequencyData(SLOW[1:], lag(SLOW)), "a line for each frequency"),
        (lambda: cd.FrequencyData(-SLOW, lag(SLOW)), "from 0 up"),
        (lambda: cd.FrequencyData(SLOW[:3], lag(SLOW[:3])), "at least 5"),
        (lambda: cd.FrequencyData(SLOW, lag(SLOW), -1), "variance"),
        (lambda: cd.FrequencyData(SLOW, lag(SLOW), dt=10), "not in radians"),
        (lambda: cd.fit(cd.FrequencyData(SLOW, lag(SLOW)), cd.ARX()), "TransferFunction or StateSpace"),
        (lambda: cd.fit(cd.FrequencyData(SLOW, lag(SLOW)), period=20), "period applies to a log"),
        (lambda: cd.fit(cd.FrequencyData(SLOW, lag(SLOW)), band=(0.25, 1)), "Widen the band"),
        (lambda: cd.periodic_runs(outputs=np.ones((4, 2)), inputs=np.ones((4, 2)), axes="periods"), "must name 'rows'"),
    ],
)
def test_bad_frequency_data_is_refused(call, message):
    with pytest.raises(cd.InputError, match=message):
        call()
