"""A plant's time scale, and a simulated pilot for a known system."""

import math

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.results.result import Result
from certidyn.experiment.information.rig import Rig
from certidyn.selection.fit import fit
from certidyn.systems.linear_system import LinearSystem

REHEARSED_SCALES, FEWEST_REHEARSED, MOST_REHEARSED = 200, 4000, 40_000


def time_scale(system: LinearSystem, poles: Array | None = None) -> float:
    """The slowest time constant that decays plus the longest dead time, in samples. `poles` may be those of a loop."""
    moduli = np.abs(system.poles if poles is None else poles)
    return -1 / math.log(moduli[moduli < 1].max(initial=1 / math.e)) + system.dead_time.max(initial=0) / system.dt


def rehearsed(system: LinearSystem, rig: Rig, sizes: Array) -> Result:
    """The default fit of a long simulated test, with quick and slow moves of these sizes. It stands in for a pilot."""
    if not system.disturbance_cov.any():
        raise InputError("This system has no noise, so any test meets any tolerance. Give it noise_cov or sensor_cov.")
    if not rig.holds(system):
        raise InputError("The system is unstable under this experiment. Give a feedback gain that stabilises it.")
    rng, scale = np.random.default_rng(0), time_scale(system)
    rows = int(np.clip(REHEARSED_SCALES * scale, FEWEST_REHEARSED, MOST_REHEARSED))
    holds = np.ceil(scale * np.exp(rng.uniform(-3, 1.5, rows))).astype(int)
    holds = holds[: np.searchsorted(np.cumsum(holds), rows / 2) + 1]
    half = np.repeat(rng.choice([-1.0, 1.0], (len(holds), len(sizes))), holds, axis=0) * sizes
    return fit(rig.run(system, np.vstack([half, -half])[:rows], rng))


def channels_of(system: LinearSystem) -> Channels:
    """Those that a system was fitted to, or else plain names."""
    if system.channels is not None:
        return system.channels
    measured = {"states" if system.are_states else "outputs": np.zeros((1, system.output_size))}
    return Trajectory(inputs=np.zeros((1, system.input_size)), dt=system.dt, **measured).channels  # type: ignore[arg-type]
