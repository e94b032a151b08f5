"""What plans and designs share: a plant's time scale, a monitor's bounds, and a pilot for a known system."""

import math

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.results.result import Result
from certidyn.experiment.information.rig import Rig
from certidyn.experiment.monitor.sequential import APPROXIMATE_SHARE
from certidyn.selection.fit import fit
from certidyn.systems.linear_system import LinearSystem

# New rivals come up as a log grows, and more so beside a disturbance, which can hide a slow mode. They widen the bounds
# by about these factors, which `benchmarks/default_monitor.py` measures.
AMONG_RIVALS, AMID_DISTURBANCE = 1.1, 1.35
REHEARSED_SCALES, FEWEST_REHEARSED, MOST_REHEARSED = 200, 4000, 40_000


def stopping_reach(pilot: Result, confidence: float) -> float:
    """How many standard errors of the pilot's form the bounds reach on which a monitor makes an approximate stop."""
    reach = float(-scipy.special.ndtri(APPROXIMATE_SHARE * (1 - confidence) / 2))
    if pilot.rivals is None or pilot.dynamics is None:
        return reach
    return reach * (AMID_DISTURBANCE if pilot.dynamics.system.disturbance_size else AMONG_RIVALS)


def time_scale(model: Result | LinearSystem) -> float:
    """The slowest time constant that decays plus the longest dead time, in samples."""
    system = model.linearise().system if isinstance(model, Result) else model
    assert isinstance(system, LinearSystem)
    return slowest_decay(system.poles) + float(system.dead_time.max(initial=0)) / system.dt


def slowest_decay(poles: Array) -> float:
    """In samples, and at least 1."""
    moduli = np.abs(poles)
    return -1 / math.log(moduli[moduli < 1].max(initial=1 / math.e))


def rehearsed(system: LinearSystem, rig: Rig, period: Array) -> Result:
    """The default fit of a long simulated test in which some moves repeat. It stands in for a pilot."""
    if not system.disturbance_cov.any():
        raise InputError("This system has no noise, so any test meets any tolerance. Give it noise_cov or sensor_cov.")
    if not rig.holds(system):
        raise InputError("The system is unstable under this experiment. Give a feedback gain that stabilises it.")
    return fit(rig.run(system, np.resize(period, (rehearsal_rows(system), period.shape[1])), np.random.default_rng(0)))


def rehearsal_rows(system: LinearSystem) -> int:
    return int(np.clip(REHEARSED_SCALES * time_scale(system), FEWEST_REHEARSED, MOST_REHEARSED))


def channels_of(system: LinearSystem) -> Channels:
    """Those that a system was fitted to, or else plain names."""
    if system.channels is not None:
        return system.channels
    measured = {"states" if system.are_states else "outputs": np.zeros((1, system.output_size))}
    return Trajectory(inputs=np.zeros((1, system.input_size)), dt=system.dt, **measured).channels  # type: ignore[arg-type]
