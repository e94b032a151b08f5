"""Monte Carlo studies of an experiment: errors, coverage and stopping times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, Seed, as_count, as_covariance, as_signal, as_vector
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.sections import Printed, Section, Table
from certidyn.estimation.results.text import number
from certidyn.estimation.rows import complete
from certidyn.estimation.streaming.cluster import Cluster
from certidyn.estimation.structure import Regression
from certidyn.experiment.monitor.monitor import Monitor
from certidyn.experiment.monitor.tolerance import Criterion
from certidyn.experiment.study.monte_carlo import monte_carlo
from certidyn.families.linear.structure import Linear
from certidyn.guarantees.ellipsoid import spectral_norm
from certidyn.guarantees.noise import covariance_root
from certidyn.regression.layout import Group, Layout, Rows
from certidyn.regression.least_squares import assemble, estimate, target_map
from certidyn.regression.statistics import Statistics, qr_root
from certidyn.selection.fit import fit
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.simulation import simulate
from certidyn.systems.system import System

REFERENCE_ROWS = 200_000
BATCH = 50  # runs whose least squares are solved together


class _Coverage(NamedTuple):
    errors: Array
    radii: Array
    proven: Array


class _Stops(NamedTuple):
    times: Array
    errors: Array
    proven: Array


class Coverage(_Coverage, Printed):
    """For each run of a study: the spectral-norm error, the certificate's radius, and whether its grade is proven."""

    @property
    def wrong(self) -> float:
        """The share of the runs that are proven and yet outside their bound."""
        return float(np.mean(self.proven & (self.errors > self.radii)))

    def sections(self) -> list[Section]:
        lead = (
            f"of {len(self.errors)} runs, {np.mean(self.proven):.1%} are proven, and {self.wrong:.1%} are proven and "
            "outside their bound."
        )
        return [Section("coverage", "Coverage", [_quantiles(error=self.errors, radius=self.radii)], lead)]


class Stops(_Stops, Printed):
    """For each run of a study: the transitions used, the spectral-norm error then, and whether the stop is proven.

    A run that never stops has infinite time and NaN error.
    """

    def sections(self) -> list[Section]:
        stopped = np.isfinite(self.times)
        lead = f"of {len(stopped)} runs, {np.mean(stopped):.1%} stop, and {np.mean(self.proven):.1%} with a proof."
        return [Section("stops", "Stops", [_quantiles(transitions=self.times, error=self.errors[stopped])], lead)]


def _quantiles(**samples: Array) -> Table:
    rows = [
        [name, *(number(value, 3) for value in np.quantile(values, [0.05, 0.5, 0.95], method="nearest"))]
        for name, values in samples.items()
        if len(values)
    ]
    return Table(rows, ["", "5%", "median", "95%"])


@dataclass(frozen=True, eq=False)
class Study:
    """An experiment on a known `system`, to be repeated with fresh noise and fitted with `structure`.

    `inputs` is a signal of shape (steps, inputs), which repeats, or a design; without it the input is white with
    covariance `input_cov` about `level`. `feedback` is a gain K that adds -K x. Runs start from `initial`, which by
    default is the state at rest. `rng`, `workers` and `client` are those of `monte_carlo`.
    """

    system: System
    structure: Regression = Linear()  # noqa: RUF009
    inputs: Any = None
    input_cov: ArrayLike = 1.0
    level: ArrayLike = 0.0
    feedback: ArrayLike | None = None
    initial: ArrayLike | None = None

    def run(self, steps: int, rng: Seed = None) -> Trajectory:
        """One simulated run."""
        generator, size = np.random.default_rng(rng), self.system.input_size
        if self.inputs is None:
            signal = self._white[0] + generator.standard_normal((steps, size)) @ self._white[1]
        elif hasattr(self.inputs, "signal"):
            signal = self.inputs.signal(steps)
        else:
            signal = np.resize(self._period, (steps, self._period.shape[1]))
        return simulate(self.system, steps, signal, initial=self._start, feedback=self._gain, rng=generator)

    @cached_property
    def loop(self) -> LinearSystem | None:
        """A linear system under its feedback; None for other systems."""
        if not isinstance(self.system, LinearSystem):
            return None
        return self.system if self._gain is None else self.system.closed_loop(self._gain)

    @cached_property
    def model(self) -> tuple[Regression, Layout]:
        """The structure as bound to this experiment, and its layout."""
        run = self.run(self.reference_steps, 0)
        structure = self.structure.bind([run])
        return structure, structure.layout(run.channels)

    def rows(self, run: Trajectory) -> Rows:
        structure, layout = self.model
        return complete(structure.rows(layout, run.measured, run.drive, run.modes))

    @cached_property
    def truth(self) -> Array:
        """The coefficients that the fits aim at.

        Where the state is measured exactly, they are fitted to the system's own one-step predictions, which is exact
        if the structure can hold the system. Otherwise they are fitted to a long run.
        """
        layout, system = self.model[1], self.system
        is_exact = system.are_states and getattr(system, "sensor_cov", None) is None
        run = self.run(
            self.reference_steps if is_exact or not (self.loop and self.loop.is_stable) else REFERENCE_ROWS, 0
        )
        rows = self.rows(run)
        if is_exact:
            predicted = system.predict(run, 1)[layout.history :]
            rows.table[:, len(layout.terms) :] = predicted[: len(rows.table)]
        blocks = [
            estimate(Statistics.of(rows.of_block(index), layout.has_constant), block)
            for index, block in enumerate(layout.per_block)
        ]
        return np.array(blocks) if layout.blocks else blocks[0]

    def estimates(
        self,
        samples: Sequence[int],
        runs: int,
        *,
        rng: Seed = None,
        workers: int | None = None,
        client: Cluster | None = None,
    ) -> Array:
        """The least-squares coefficients of each run after each increasing count of `samples`: (runs, counts, ...).

        They are NaN while the rows do not determine them.
        """
        counts = [as_count(count, "samples", 1) for count in samples]
        if counts != sorted(set(counts)):
            raise InputError(f"samples must increase; got {counts}.")
        size = min(as_count(runs, "runs", 1), BATCH, max(2_000_000 // (counts[-1] * len(self.model[1].terms)), 1))
        batches = monte_carlo(
            partial(self._estimates, counts, size), -(-runs // size), rng=rng, workers=workers, client=client
        )
        return np.concatenate(batches)[:runs]

    def error_quantile(
        self, samples: Sequence[int], runs: int = 1000, *, confidence: float = 0.95, **engine: Any
    ) -> Array:
        """The true quantile of the spectral-norm error after each count of `samples`; see `estimates`."""
        errors = self._errors(self.estimates(samples, runs, **engine))
        return np.quantile(errors, confidence, axis=0, method="higher")

    def coverage(
        self,
        samples: int,
        runs: int = 1000,
        *,
        rng: Seed = None,
        workers: int | None = None,
        client: Cluster | None = None,
        **options: Any,
    ) -> Coverage:
        """Fit and certify runs of `samples` steps. `options` go to `fit`."""
        outcomes = monte_carlo(
            partial(self._certified, samples, options), runs, rng=rng, workers=workers, client=client
        )
        estimates, radii, proven = map(np.array, zip(*outcomes, strict=True))
        return Coverage(self._errors(estimates), radii, proven)

    def stopping_times(
        self,
        tolerance: float | Criterion,
        runs: int = 100,
        *,
        most: int = 1_000_000,
        rng: Seed = None,
        workers: int | None = None,
        client: Cluster | None = None,
        **options: Any,
    ) -> Stops:
        """Monitor runs of at most `most` steps. `options` go to `Monitor`."""
        outcomes = monte_carlo(
            partial(self._stopped, tolerance, most, options), runs, rng=rng, workers=workers, client=client
        )
        times, estimates, proven = map(np.array, zip(*outcomes, strict=True))
        return Stops(times, np.where(np.isinf(times), np.nan, self._errors(estimates)), proven)

    def _errors(self, estimates: Array) -> Array:
        layout = self.model[1]
        known = np.isfinite(estimates).all(axis=(-2, -1))
        errors = np.where(known, spectral_norm(np.nan_to_num(estimates - self.truth)[..., layout.varying]), np.inf)
        return errors.max(axis=-1) if layout.blocks else errors

    def _certified(self, samples: int, options: dict[str, Any], rng: np.random.Generator) -> tuple[Array, float, bool]:
        certificate = fit(self.run(samples, rng), self.model[0], **options).certificate
        return certificate.estimate, certificate.radius, certificate.grade == "proven"

    def _stopped(
        self, tolerance: float | Criterion, most: int, options: dict[str, Any], rng: np.random.Generator
    ) -> tuple[float, Array, bool]:
        run, monitor = self.run(most, rng), Monitor(self.model[0], tolerance, **options)
        if not monitor.update(run.states, run.inputs, outputs=run.outputs, modes=run.modes):
            return math.inf, np.full(self.truth.shape, np.nan), False
        return monitor.stopped_at or 0, monitor.result().certificate.estimate, monitor.grade == "proven"

    def _estimates(self, counts: list[int], size: int, rng: np.random.Generator) -> Array:
        layout = self.model[1]
        batch = [self.rows(self.run(counts[-1] + layout.history, rng)) for _ in range(size)]
        tables, blocks = np.array([rows.table[: counts[-1]] for rows in batch]), []
        for index, block in enumerate(layout.per_block):
            own = tables
            if layout.blocks:
                own = tables * np.array([np.equal(rows.blocks, index)[: counts[-1], None] for rows in batch])  # type: ignore[arg-type]
            blocks.append(assemble(block, [_growing_fits(own, block, group, counts) for group in block.groups]))
        return np.stack(blocks, axis=2) if layout.blocks else blocks[0]

    @cached_property
    def reference_steps(self) -> int:
        """Enough steps to determine a model, and few enough that an unstable system stays within precision."""
        growth = math.log(self.loop.spectral_radius + 1e-300) if self.loop else 0
        return max(int(min(5000, 18 / growth if growth > 0 else math.inf)), 4 * self.system.state_size)

    @cached_property
    def _white(self) -> tuple[Array, Array]:
        size = self.system.input_size
        if not size:
            return np.empty(0), np.empty((0, 0))
        return as_vector(self.level, "level", size), covariance_root(as_covariance(self.input_cov, "input_cov", size)).T

    @cached_property
    def _period(self) -> Array:
        return as_signal(self.inputs, "inputs")

    @cached_property
    def _gain(self) -> ArrayLike | None:
        return getattr(self.inputs, "feedback", None) if self.feedback is None else self.feedback

    @cached_property
    def _start(self) -> ArrayLike:
        loop = self.loop
        if self.initial is not None or loop is None or not loop.is_stable:
            return 0.0 if self.initial is None else self.initial
        if hasattr(self.inputs, "signal"):
            level = self.inputs.signal(5000).mean(axis=0)
        else:
            level = self._white[0] if self.inputs is None else np.zeros(loop.input_size)
        return loop.state_at_rest(level)


def _growing_fits(tables: Array, layout: Layout, group: Group, counts: list[int]) -> Array:
    """One group's coefficients for a stack of tables, after each count of rows: (tables, counts, targets, terms)."""
    size = len(group.terms)
    columns = np.concatenate([tables[..., group.terms], tables @ target_map(layout, group.targets)], axis=-1)
    root, fits = np.zeros((len(tables), columns.shape[-1], columns.shape[-1])), []
    for first, last in zip([0, *counts], counts, strict=False):
        root = qr_root(np.concatenate([root, columns[:, first:last]], axis=1))
        terms = root[:, :size, :size]
        singular = (np.abs(terms.diagonal(axis1=1, axis2=2)) <= 1e-12 * np.linalg.norm(terms, axis=1)).any(axis=1)
        solved = np.linalg.solve(np.where(singular[:, None, None], np.eye(size), terms), root[:, :size, size:])
        fits.append(np.where(singular[:, None, None], np.nan, solved).swapaxes(1, 2))
    return np.stack(fits, axis=1)
