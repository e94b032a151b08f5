import numpy as np
import pytest

import certidyn as cd
from certidyn.experiment import signals

KINDS = [signals.prbs, signals.multisine, signals.chirp, signals.steps, signals.white_noise]


@pytest.mark.parametrize("kind", KINDS)
def test_limits_and_power(kind):
    seed = {"rng": 0} if kind is signals.white_noise else {}
    signal = kind(2000, limits=[(0, 100), (-1, 3)], **seed)
    assert signal.shape == (2000, 2) and (signal >= [0, -1]).all() and (signal <= [100, 3]).all()
    assert (np.ptp(signal, axis=0) > [90, 3.6]).all()
    assert abs(np.corrcoef(signal.T)[0, 1]) < 0.1
    assert np.mean(np.sum(kind(2400, 3, power=2.0, **seed) ** 2, axis=1)) == pytest.approx(2, rel=0.05)


def test_prbs_has_the_autocorrelation_of_a_maximum_length_sequence():
    sequence = signals.prbs(127 * 3, hold=0.3, dt=0.1)[:, 0].reshape(127, 3)
    assert (sequence == sequence[:, :1]).all()
    assert {sequence[:, 0] @ np.roll(sequence[:, 0], lag) for lag in range(1, 127)} == {-1}


def test_multisine_is_flat_in_its_band_with_a_low_crest_factor():
    signal = signals.multisine(1000, band=(5, 20), dt=0.01, period=500)[:, 0]
    spectrum = np.abs(np.fft.rfft(signal[500:]))
    assert spectrum[25:101] == pytest.approx(spectrum[25]) and spectrum.sum() == pytest.approx(76 * spectrum[25])
    assert 1 / signal.std() < 1.6


def test_chirp_agrees_with_scipy():
    from scipy.signal import chirp

    time = np.arange(2000.0)
    reference = chirp(time, 0.001, time[-1], 0.005, phi=-90)
    assert signals.chirp(2000, band=(0.001, 0.005))[:, 0] == pytest.approx(reference, abs=0.02)


def test_steps_move_one_input_at_a_time():
    assert signals.steps(16, 2)[::2].T.tolist() == [[0, 1, 0, -1, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1, 0, -1]]


def test_best_noise_gives_fast_modes_more_power():
    poles = np.array([0.9, 0.5, 0.0])
    plant, structure = cd.LinearSystem(np.diag(poles), np.eye(3)), cd.Linear(B=np.eye(3), offset=False)
    covariance = signals.best_covariance(plant, power=2.0, structure=structure)
    assert np.trace(covariance) == pytest.approx(2)
    smallest = np.linalg.eigvalsh(plant.gramian(input_cov=covariance))[0]
    assert smallest == pytest.approx(2 / np.sum(1 - poles**2), rel=0.01)
    noise = signals.best_noise(plant, 20_000, power=2.0, structure=structure, rng=0)
    assert np.cov(noise.T) == pytest.approx(covariance, abs=0.03)


@pytest.mark.parametrize(
    "call",
    [
        lambda: signals.prbs(0),
        lambda: signals.prbs(10, order=40),
        lambda: signals.white_noise(10**12),
        lambda: signals.multisine(10, band=(0.01, 0.02)),
        lambda: signals.chirp(10, band=(0, 0.01)),
        lambda: signals.steps(10, 2, hold=5),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(cd.InputError):
        call()
