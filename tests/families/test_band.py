import numpy as np
import pytest
from numpy.testing import assert_allclose
from resonant_plants import BAND, EXCITATIONS, excitation, shaken

import certidyn as cd
from certidyn.estimation.band import Band, excited_band

LAG = cd.LinearSystem([[0.9]], [[0.2]], [[1.0]], sensor_cov=1e-6)


def band_of(inputs, dt=1.0):
    return excited_band([cd.Trajectory(outputs=np.zeros(len(inputs)), inputs=inputs, dt=dt)])


def with_hum(rows=1500):
    """A lag of gain 2, with a hum at 0.3 cycles per sample and a slow swell that are far larger than its response."""
    time = np.arange(rows)
    run = cd.simulate(LAG, rows, np.random.default_rng(0).standard_normal(rows), rng=1)
    hum = 5 * np.sin(2 * np.pi * 0.3013 * time) + 5 * np.sin(2 * np.pi * 1.3 * time / rows)
    return cd.Trajectory(outputs=run.measured[:, 0] + hum - hum.mean() + 7, inputs=run.inputs)


@pytest.mark.parametrize("kind", EXCITATIONS)
def test_the_excited_band_is_found(kind):
    band = band_of(excitation(kind, 12_000, np.random.default_rng(0)), 1 / 400)
    assert band.is_confined
    assert 1.2 < band.low < 2.1
    assert 14.9 < band.high < 23


@pytest.mark.parametrize("seed", range(4))
def test_ordinary_inputs_confine_nothing(seed):
    rng, time = np.random.default_rng(seed), np.arange(3000)
    white, square = rng.standard_normal(3000), np.sign(np.sin(time / 20 + 0.1))
    ramped = np.convolve(square, np.ones(8), "same")
    steps = [time > 40, np.repeat(rng.standard_normal(30), 100), square, ramped, square + 0.03 * white]
    for inputs in (white, white.cumsum(), np.sin(time / 3) + 0.3 * white, time, *steps):
        assert not band_of(inputs).is_confined


def test_the_rows_of_a_band_are_an_ideal_filter():
    time = np.arange(1000)
    inside, outside = np.cos(2 * np.pi * 0.1 * time + 1), time / 100 + np.sin(2 * np.pi * 0.3123 * time)
    rows = Band(0.1, 0.4, True).rows(np.column_stack([inside + outside, outside]), 0.5)
    assert_allclose(rows.T @ rows, np.diag([inside @ inside, 0]), rtol=0.02, atol=0.01)


@pytest.mark.parametrize(
    ("structure", "band", "settings"),
    [(cd.StateSpace(), BAND, {"kind": "noise", "outputs": 2}), (None, None, {"kind": "sweep"})],
)
def test_six_modes_are_found_and_no_others(structure, band, settings, tmp_path):
    truth = shaken(0, seconds=15, **settings)
    result = cd.fit(truth.run, structure, band=band)
    modes = result.modes
    assert_allclose(modes.frequency.value, truth.frequency, rtol=0.002)
    assert np.sum((modes.frequency.low < truth.frequency) & (truth.frequency < modes.frequency.high)) >= 4
    assert_allclose(modes.damping.value, truth.damping, rtol=0.1)
    largest = np.take_along_axis(truth.shape, np.abs(modes.shape.value).argmax(axis=1)[:, None], axis=1)
    assert_allclose(modes.shape.value, truth.shape / largest, atol=0.03)
    assert np.isinf([result.gain.low, result.gain.high]).all()
    assert np.isinf(result.frequency_response(2 * np.pi * np.array([0.5, 7, 60])).radius[:, 0, 0]).tolist() == [1, 0, 1]
    codes = [section.code for section in result.sections()]
    assert {"band", "modes"} <= set(codes)
    assert not {"gain", "transfer function"} & set(codes)
    cd.save(result, tmp_path / "modes.json")
    assert str(cd.load(tmp_path / "modes.json")) == str(result)


@pytest.mark.parametrize("structure", [cd.StateSpace(), cd.StateSpace(1, delay=1), cd.ARX(1, 1, 1), None], ids=str)
def test_what_lies_outside_a_stated_band_does_not_count(structure):
    result = cd.fit(with_hum(), structure, band=(0.005, 0.2))
    assert_allclose(result.system.frequency_response([0.1, 0.4, 1]), LAG.frequency_response([0.1, 0.4, 1]), rtol=0.02)
    assert not len(result.modes)
    assert_allclose(result.system.observe(result.system.state_at_rest(np.zeros(1)), np.zeros(1)), 7, atol=0.1)
    assert abs(result.time_constants.value[0] * np.log(0.9) + 1) < 0.01
    assert np.isinf(result.gain.high)


def test_a_band_from_zero_keeps_the_gain():
    run = cd.simulate(LAG, 500, np.random.default_rng(0).standard_normal(500), rng=1)
    gain = cd.fit(run, cd.StateSpace(), band=(0, 0.1)).gain
    assert 1.99 < gain.low < 2 < gain.high < 2.01


def test_one_rounded_sinusoid_gives_no_gain():
    plant = cd.LinearSystem([[0.9, 0.3], [0, 0.7]], [0, 1], [[1, 0]], sensor_cov=1e-4)
    result = cd.fit(cd.simulate(plant, 600, np.round(np.sin(0.4 * np.arange(600)), 3), rng=0))
    assert np.isinf([result.gain.low, result.gain.high]).all()


@pytest.mark.parametrize(
    ("structure", "band", "message"),
    [
        (None, (0.3, 0.1), "low, high"),
        (None, (0.6, 0.9), "Nyquist frequency of 0.5"),
        (None, 0.2, "low, high"),
        (None, (0.1, 0.101), "resolves only 2"),
        (cd.NARX(), (0.1, 0.2), "applies to a linear model"),
        (cd.StateSpace(drift=True), (0.1, 0.2), "Leave drift and focus out"),
    ],
)
def test_a_bad_band_is_refused(structure, band, message):
    with pytest.raises(cd.InputError, match=message):
        cd.fit(with_hum(), structure, band=band)


def test_a_state_model_within_a_band_has_bounds_and_feeds_a_controller():
    plant = cd.LinearSystem([[0.9, 0.1], [0, 0.8]], [0, 0.5], noise_cov=1e-4)
    run = cd.simulate(plant, 1000, np.random.default_rng(0).standard_normal(1000), rng=1)
    result, whole = cd.fit(run, cd.Linear(), band=(0, 0.2)), cd.fit(run, cd.Linear()).approximate.gain
    assert (np.abs(result.gain.value - plant.gain) < result.gain.high - result.gain.low).all()
    assert (result.gain.high - result.gain.low < 2 * (whole.high - whole.low)).all()
    assert result.verdict.usable
    assert cd.lqr(result).grade == "approximate"


def test_unrelated_noises_have_no_mode_and_a_still_input_is_refused():
    first, second = np.random.default_rng(0).standard_normal((2, 1000))
    result = cd.fit(cd.Trajectory(outputs=first, inputs=second), band=(0.05, 0.2))
    assert (len(result.modes), result.verdict.usable) == (0, False)
    with pytest.raises(cd.InputError, match="never moves"):
        cd.fit(cd.Trajectory(outputs=first, inputs=np.ones(1000)), band=(0.05, 0.2))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("band", [None, (0.01, 0.2)])
def test_a_dead_sensor_in_a_periodic_test_is_named(band):
    inputs = np.tile(np.random.default_rng(0).standard_normal(300), 4)
    result = cd.fit(cd.Trajectory(outputs=np.zeros(1200), inputs=inputs), band=band)
    assert not result.verdict.usable and "does not vary" in str(result.verdict)
