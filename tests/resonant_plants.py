"""Structures with lightly damped modes, excited from 2 to 15 Hz and sampled at 400 Hz."""

from typing import NamedTuple

import numpy as np
from scipy import signal

import certidyn as cd

RATE, BAND = 400, (2, 15)
EXCITATIONS = ("sweep", "noise", "multisine")


class Shaken(NamedTuple):
    """`frequency`, `damping` and `shape` are those of the six modes within the band."""

    run: cd.Trajectory
    frequency: np.ndarray
    damping: np.ndarray
    shape: np.ndarray


def excitation(kind, rows, rng):
    time = np.arange(rows) / RATE
    if kind == "sweep":
        return signal.chirp(time, BAND[0], time[-1], BAND[1], phi=-90)
    if kind == "noise":
        shaped = signal.sosfilt(signal.butter(6, BAND, "bandpass", fs=RATE, output="sos"), rng.standard_normal(rows))
        return shaped / shaped.std()
    lines = np.arange(BAND[0], BAND[1] + 0.01, 0.1)
    return np.cos(2 * np.pi * (time[:, None] * lines + rng.random(len(lines)))).sum(axis=1) / np.sqrt(len(lines) / 2)


def shaken(seed, kind="sweep", *, outputs=1, seconds=40, noise=0.05, outside=True, gusts=0.0, delay=0):
    """Accelerations under one force. There may be two more modes above the band, and a force that is not logged."""
    rng, rows = np.random.default_rng(seed), RATE * seconds
    frequency = np.array([3.1, 4.7, 6.9, 8.4, 11.2, 13.6]) * rng.uniform(0.94, 1.06, 6)
    every = np.append(frequency, [27.0, 44.0] * outside)
    damping = rng.uniform(0.008, 0.03, len(every))
    shape = rng.uniform(0.4, 1, (len(every), outputs)) * rng.choice([-1, 1], (len(every), outputs))
    force = excitation(kind, rows, rng)
    felt, measured = np.append(np.zeros(delay), force)[:rows] + gusts * rng.standard_normal(rows), 0
    for rate, ratio, swing in zip(2 * np.pi * every, damping, shape, strict=True):
        above, below, _ = signal.cont2discrete(([1, 0, 0], [1, 2 * ratio * rate, rate**2]), 1 / RATE)
        measured = measured + np.outer(signal.lfilter(above[0], below, felt), swing)
    measured = measured + noise * measured.std(axis=0) * rng.standard_normal(measured.shape) + 9.81
    run = cd.Trajectory(outputs=measured, inputs=force, dt=1 / RATE, time_unit="s")
    return Shaken(run, frequency, damping[:6], shape[:6])


class Structure(NamedTuple):
    """Modes from 5 to 100 Hz, sampled at 256 Hz. `shape` is (modes, outputs) and `reach` (modes, inputs)."""

    frequency: np.ndarray
    damping: np.ndarray
    shape: np.ndarray
    reach: np.ndarray
    rate = 256
    band = (2, 110)

    @classmethod
    def drawn(cls, rng, modes, outputs=1, inputs=1):
        """Neighbouring modes lie at least 3% apart, and are damped by 0.5 to 3%."""
        frequency = np.sort(rng.uniform(5, 100, modes))
        while modes > 1 and np.diff(np.log(frequency)).min() < 0.03:
            frequency = np.sort(rng.uniform(5, 100, modes))
        shape, reach = (rng.uniform(0.4, 1, (modes, n)) * rng.choice([-1, 1], (modes, n)) for n in (outputs, inputs))
        return cls(frequency, rng.uniform(0.005, 0.03, modes), shape, reach)

    def response(self, frequencies):
        """The accelerance in continuous time, (frequencies, outputs, inputs)."""
        s = 1j * frequencies[:, None] / self.frequency
        return np.einsum("fm,mo,mi->foi", s**2 / (s**2 + 2 * self.damping * s + 1), self.shape, self.reach)

    def motion(self, force):
        """What each sensor shows, from rest. Every mode peaks at about its size over twice its damping."""
        measured = 0
        for frequency, damping, shape, reach in zip(*self, strict=True):
            pole = np.exp(2 * np.pi * frequency / self.rate * complex(-damping, np.sqrt(1 - damping**2)))
            above = np.pi * frequency / self.rate * np.array([1, 0, -1])
            measured = measured + np.outer(
                signal.lfilter(above, np.poly([pole, pole.conjugate()]), force @ reach), shape
            )
        return measured

    def run(self, force, rng, *, distortion=0.03, noise=0.01, inside=True):
        """A cubic term of the size `distortion` acts as a force `inside` the structure, or else at its sensors.

        The part of it that is in proportion to the motion is taken out, so that the best linear model keeps the modes.
        """
        linear = self.motion(force)
        scaled = linear / linear.std(axis=0)
        cubic = scaled**3 - scaled * np.mean(scaled**4, axis=0)
        extra = self.motion(np.outer(cubic[:, 0], np.eye(force.shape[1])[0])) if inside else cubic
        errors = distortion * extra / extra.std(axis=0) + noise * rng.standard_normal(linear.shape)
        return cd.Trajectory(
            outputs=linear + errors * linear.std(axis=0), inputs=force, dt=1 / self.rate, time_unit="s"
        )

    def multisine(self, rng, period, periods):
        lines = np.fft.rfftfreq(period, 1 / self.rate)[:, None]
        phases = np.exp(2j * np.pi * rng.random((len(lines), self.reach.shape[1])))
        one = np.fft.irfft(phases * ((self.band[0] <= lines) & (lines <= self.band[1])), axis=0)
        return np.tile(one / one.std(axis=0), (periods, 1))


def measured(kind, seed):
    """A structure with 2 to 12 modes, 1 to 3 sensors and 2 to 5% of distortion, and one kind of data on it."""
    rng = np.random.default_rng(seed)
    truth = Structure.drawn(rng, 2 + seed % 11, 1 + seed % 3)
    settings = {"distortion": rng.uniform(0.02, 0.05), "inside": bool(seed % 2)}
    if kind == "rows":
        return truth, truth.run(rng.standard_normal((8192, 1)), rng, **settings)
    if kind == "hammer":
        force = np.convolve(np.arange(4096) == 40, [0.2, 1, 0.2], "same")[:, None]
        return truth, truth.run(force, rng, distortion=0, noise=0.02)
    if kind == "sensors alone":
        shaken = truth._replace(reach=Structure.drawn(rng, len(truth.frequency), 1, 3).reach)
        run = shaken.run(rng.standard_normal((32768, 3)), rng, **settings)
        return truth, cd.Trajectory(outputs=run.outputs, dt=run.dt, time_unit="s")
    run = truth.run(truth.multisine(rng, 2048, 6), rng, **settings)
    if kind == "periods":
        return truth, run
    force, motion = (
        np.fft.rfft(one[-8192:].reshape(4, 2048, -1).mean(axis=0), axis=0) for one in (run.inputs, run.outputs)
    )
    lines = np.fft.rfftfreq(2048, 1 / truth.rate)
    kept = (truth.band[0] <= lines) & (lines <= truth.band[1])
    return truth, cd.FrequencyData(lines[kept], (motion[kept] / force[kept])[..., None], dt=run.dt, time_unit="s")
