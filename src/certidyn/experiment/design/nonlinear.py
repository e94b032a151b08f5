"""Keep the response of a nonlinear model within its output limits, which its linearisation may misjudge."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.estimation.results.result import Result
from certidyn.experiment.design.limits import NOISE_MARGIN, Limits, rooms_about
from certidyn.experiment.information.probe import operating_state
from certidyn.experiment.information.rehearsal import time_scale
from certidyn.experiment.information.rig import Rig

DRAWS, SETTLING, MOST_ROUNDS = 4, 12, 30


def safe_share(pilot: Result, limits: Limits, level: Array, moves: Array) -> float:
    """The share of a period of `moves` about the inputs `level` that the fit and some draws can follow from rest."""
    if pilot.dynamics is not None or not np.isfinite(limits.outputs).any():
        return 1.0
    rig = Rig(pilot.channels, level, near=operating_state(pilot))
    rows = len(moves) + int(SETTLING * time_scale(pilot.linearise().system))  # type: ignore[arg-type]
    signal, share = np.resize(moves, (rows, moves.shape[1])), 1.0
    still, shaken = (rig.run(pilot.system, 0 * signal, rng).measured for rng in (None, np.random.default_rng(0)))
    rest, noise = still[0], (shaken - still).std(axis=0)
    rooms_about(rest, limits.outputs, noise, pilot.channels.measured)
    below, above = np.abs(limits.outputs.T - rest) - NOISE_MARGIN * noise
    for system in [pilot.system, *(pilot.sample(DRAWS, rng=0) if pilot.uncertainty else [])]:
        for _ in range(MOST_ROUNDS):
            try:
                measured = rig.run(system, share * signal).measured
                excess = float(np.max([(measured[0] - measured) / below, (measured - measured[0]) / above]))
            except InputError:  # it diverges
                excess = np.inf
            if excess <= 1:
                break
            share *= 0.995 / min(excess, 4) ** 0.7
    return share
