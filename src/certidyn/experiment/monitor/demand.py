"""What a monitor was asked for, and where it stands."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.result import Result
from certidyn.experiment.monitor.chernoff import ChernoffRule
from certidyn.experiment.monitor.tolerance import Criterion
from certidyn.selection.fit import fit
from certidyn.systems.structure import Structure


@dataclass(eq=False, repr=False)
class Demand:
    """The settings of a `Monitor`, checked."""

    structure: Structure | None
    tolerance: Criterion
    confidence: float
    noise_cov: Array | None
    sensor_noise: Array | None
    input_noise: Array | None
    rule: ChernoffRule | None

    def fit(self, run: Trajectory) -> Result:
        noise = {"noise_cov": self.noise_cov, "sensor_noise": self.sensor_noise, "input_noise": self.input_noise}
        return fit(separate_runs(run), self.structure, confidence=self.confidence, **noise)  # type: ignore[arg-type]


def separate_runs(log: Trajectory) -> list[Trajectory]:
    """The runs between the rows of NaN, which a fit would otherwise bridge as lost rows."""
    is_there = ~(np.isnan(log.measured).all(axis=1) & np.isnan(log.drive).all(axis=1))
    edges = np.flatnonzero(np.diff(is_there, prepend=False, append=False)).reshape(-1, 2)
    return [log[first:last] for first, last in edges if last - first > 1] or [log]


@dataclass(frozen=True)
class Standing:
    """Where an experiment stood at the last decision, which used `rows` transitions of the first `samples`.

    `projected` is the transitions that it is expected to take in all, and `obstacle` says what, other than too few of
    them, is in the way. `grade` is that of the stop, once there is one, and `goal` says what the bound is measured by.
    """

    samples: int = 0
    rows: int = 0
    shortfall: float = math.inf
    projected: float = math.inf
    failed: tuple[str, ...] = ()
    obstacle: str = ""
    grade: Literal["proven", "approximate"] | None = None
    goal: str = ""
