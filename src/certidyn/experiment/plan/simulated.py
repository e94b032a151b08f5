"""Forecasts by simulation, for experiments that are too short, or too unstable, for large-sample formulas."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from certidyn.data.arrays import Array, as_covariance
from certidyn.data.errors import InputError
from certidyn.estimation.results.result import Result
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.experiment.study.study import Study
from certidyn.guarantees.ellipsoid import spectral_norm
from certidyn.systems.linear_system import LinearSystem
from certidyn.theory.gramians import first_time, gramian_sum
from certidyn.theory.lower_bounds import divergence

VALUE_BUDGET = 6e6  # numbers simulated for one answer
FEWEST_RUNS, MOST_RUNS = 40, 2000


@dataclass(frozen=True, eq=False)
class Simulated:
    """Simulates `study`. `truth` is a result that holds its true coefficients."""

    study: Study
    truth: Result
    tolerance: Tolerance
    confidence: float
    options: dict[str, Any]

    def runs(self, rows: float) -> int:
        """How many runs of this length the budget allows."""
        layout = self.study.model[1]
        most = MOST_RUNS // (4 if self.tolerance.is_about_behaviour else 1)
        return int(min(VALUE_BUDGET / (rows * layout.width), most))

    def shortfalls(self, counts: list[int]) -> Array:
        """The quantile of the actual error, as a multiple of the tolerance, after each count of rows."""
        estimates = self.study.estimates(counts, max(self.runs(counts[-1]), 20), rng=0, workers=1)
        quantiles = []
        for stack in estimates.swapaxes(0, 1):
            known = np.isfinite(stack).reshape(len(stack), -1).all(axis=1)
            misses = np.full(len(stack), np.inf)
            if known.any():
                misses[known] = self.tolerance.misses(self.truth, stack[known])
            quantiles.append(np.quantile(misses, self.confidence, method="higher"))
        return np.array(quantiles)

    def expected(self, guess: float) -> float:
        """The rows from which the quantile stays within the tolerance, searched upwards from half of `guess`."""
        first = max(int(guess / 2), len(self.study.model[1].terms))
        while self.runs(first) >= 5:
            last = min(4 * first + 8, self.longest)
            counts = sorted(set(np.geomspace(first, last, 8).astype(int).tolist()))
            ratios = self.shortfalls(counts)
            if ratios[-1] <= 1:
                short = np.flatnonzero(ratios > 1)
                if not short.size:
                    return counts[0]
                pair = [short[-1] + 1, short[-1]]
                return float(np.exp(np.interp(0, np.log(np.clip(ratios[pair], 1e-9, 1e9)), np.log(counts)[pair])))
            if last == self.longest:
                break
            first = last
        return math.inf

    def certified(self, guess: float) -> float:
        """The median stop, in runs that are lengthened from `guess` until most of them stop."""

        def times(runs: int, most: int, seed: int) -> Array:
            return self.study.stopping_times(self.tolerance, runs, most=most, rng=seed, workers=1, **self.options).times

        most = int(min(max(3 * guess, 300), self.longest))
        while math.isinf(first := np.median(times(3, most, 0))):
            if most == self.longest or self.runs(most) < 2:
                return math.inf
            most = min(4 * most, self.longest)
        most = int(min(max(most, 2 * first), self.longest))
        stops = times(12, most, 1)
        # The wider the stops scatter, the more runs it takes to place their median within about 4%.
        low, high = np.quantile(np.minimum(stops, most), [0.2, 0.8])
        wanted = int(min((20 * math.log(high / low)) ** 2, 30 if self.tolerance.time_constants else 300))
        return float(np.median(np.append(stops, times(wanted - 12, most, 2)) if wanted > 12 else stops))

    @property
    def longest(self) -> int:
        """The most rows before an unstable system outgrows its noise by more than floating point can hold."""
        loop = self.study.loop
        return int(28 / math.log(loop.spectral_radius)) if loop and loop.spectral_radius > 1 + 1e-9 else 10**9


def transient_lower_bound(study: Study, radius: float, confidence: float) -> float | None:
    """Theorem 1 from rest, with a white input counted as noise; None unless all of A is unknown in such a run."""
    system, (structure, layout) = study.system, study.model
    is_plain = study.inputs is None and study.feedback is None and study.initial is None and not np.any(study.level)
    if not (is_plain and isinstance(system, LinearSystem) and structure.linear_in == "states"):
        return None
    if not np.isnan(layout.known[:, layout.positions("measured")]).all():
        return None
    if system.offset.any() and not system.is_stable:
        return None
    drive = system.gramian(1, input_cov=as_covariance(study.input_cov, "input_cov", max(system.input_size, 1)))
    level = divergence(confidence) * float(spectral_norm(system.noise_cov)) / (2 * radius**2)
    try:
        return first_time(partial(gramian_sum, system.A, noise_cov=drive), level)
    except InputError:
        return None
