"""Fit and certify any structure that is a regression."""

import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import lru_cache, partial, reduce

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.gaps import gap_checks
from certidyn.estimation.options import Options
from certidyn.estimation.results.assessment import Source
from certidyn.estimation.results.result import Result
from certidyn.estimation.rows import WHOLE, Part, parts_of, row_count, tables
from certidyn.estimation.structure import Regression
from certidyn.estimation.tally import Tally, head_rows
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.evidence import Evidence
from certidyn.guarantees.checks.gathering import Gathering
from certidyn.guarantees.checks.rules import FALSE_ALARM_RATE, Check, caution, run_checks
from certidyn.guarantees.grading import Record, block_confidence, certify, combine
from certidyn.guarantees.proofs.proven import Tuning
from certidyn.regression.dense import MOST_SMALL_ENTRIES
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import residual_squares
from certidyn.regression.threads import in_threads, shared_blas
from certidyn.systems.lagged import selector
from certidyn.systems.system import System

WIDEST_RANGE = 1e145


def fit_regression(structure: Regression, runs: Sequence[Trajectory], options: Options) -> Result:
    """Least squares in one pass over the rows, and the checks in a second."""
    structure, channels = structure.bind(runs), runs[0].channels
    layout = structure.layout(channels)
    parts = parts_of(layout, row_count(layout, runs))
    with _threads(layout, parts):
        tally, tallies = tally_runs(structure, layout, runs, parts)

        def evidence_of(block: int, record: Record) -> Evidence:
            counts = [own.counts[block] for own in tallies]
            gathering = Gathering(counts, record.layout, record.whole, record.free_solution)
            return gathering.evidence(lambda number: tables(structure, layout, runs, block, Part(number, len(tallies))))

        records = tally.records
        evidence = [
            evidence_of(block, record) if record.is_determined else None for block, record in enumerate(records)
        ]
        tuning = tuning_of(layout, channels, tally)
        certificates = certify_blocks(structure, layout, records, evidence, tuning, options, gap_checks(runs))
        source = Source(tuple(runs), partial(estimate_system, structure))
        return regression_result(structure, layout, records, certificates, channels, source, tally.switches)


def certify_blocks(
    structure: Regression,
    layout: Layout,
    records: list[Record],
    evidence: list[Evidence | None],
    tuning: Tuning,
    options: Options,
    gaps: tuple[Check, ...],
) -> list[Certificate]:
    """Check and certify each block. `gaps` are the checks of the record as a whole."""
    confidence, objection = block_confidence(layout, options.confidence), options.objection or structure.objection
    certificates = []
    for record, own in zip(records, evidence, strict=True):
        rate = FALSE_ALARM_RATE / len(records)
        checks = run_checks(own, record.layout, record.solutions, options.noise, rate) if own else ()
        certificates.append(
            certify(
                record,
                own,
                checks and checks + gaps,
                tuning=tuning,
                noise=options.noise,
                confidence=confidence,
                share=caution(checks),
                objection=objection,
            )
        )
    return certificates


def regression_result(
    structure: Regression,
    layout: Layout,
    records: list[Record],
    certificates: list[Certificate],
    channels: Channels,
    source: Source,
    switches: Array | None = None,
) -> Result:
    """The result for one record and certificate per block. `switches` is the sum of `Rows.switches`."""
    rows = sum(record.whole.count for record in records)
    system = system_of(structure, layout, records, channels, switches)
    return structure.result_type(structure, system, combine(layout, certificates, switches), channels, rows, source)


def estimate_system(structure: Regression, runs: Sequence[Trajectory]) -> System:
    """The least-squares system alone, with no checks and no certificate."""
    layout = structure.layout(runs[0].channels)
    parts = parts_of(layout, row_count(layout, runs))
    with _threads(layout, parts):
        tally = tally_runs(structure, layout, runs, parts)[0]
        return system_of(structure, layout, tally.records, runs[0].channels, tally.switches)


def system_of(
    structure: Regression, layout: Layout, records: list[Record], channels: Channels, switches: Array | None = None
) -> System:
    squares = [residual_squares(record.whole, record.estimate) for record in records]
    freedom = [min(solution.freedom for solution in record.solutions) for record in records]
    pooled = reduce(operator.add, squares) / max(sum(freedom), 1)
    coefficients = np.array([record.estimate for record in records]) if layout.blocks else records[0].estimate
    system = structure.system(layout, coefficients, pooled, channels)
    if switches is None or not layout.blocks:
        return system
    noise_covs = [own / spare if spare > 0 else pooled for own, spare in zip(squares, freedom, strict=True)]
    return structure.with_blocks(system, switches, np.array(noise_covs))


def _threads(layout: Layout, parts: Sequence[Part]) -> AbstractContextManager[int | None]:
    """Past a small width, NumPy's BLAS and SciPy's both start threads, so even one part shares the processors."""
    return shared_blas(max(len(parts), 2 if layout.width**2 > MOST_SMALL_ENTRIES else 1))


def tally_runs(
    structure: Regression, layout: Layout, runs: Sequence[Trajectory], parts: Sequence[Part] = (WHOLE,)
) -> tuple[Tally, list[Tally]]:
    """The tally of all rows, which must be enough for the model, and that of each part: maybe only the whole."""
    head = head_rows(layout, row_count(layout, runs))
    tallies = in_threads(lambda part: Tally.of(structure, layout, runs, 0 if part.number else head, part), parts)
    if len(parts) > 1 and sum(tallies[0].counts) < head:  # missing values leave the first part too few rows
        return tally_runs(structure, layout, runs)
    tally = reduce(operator.add, tallies)
    require_rows(runs, sum(tally.counts), max(len(group.terms) for group in layout.per_block[0].groups))
    for record in tally.records:
        require_squares(record)
    return tally, tallies


def tuning_of(layout: Layout, channels: Channels, tally: Tally) -> Tuning:
    rows, head = sum(tally.counts), sum(record.head.count for record in tally.records)
    growth = max(rows / max(head, 1) - 1, 0.1)
    return Tuning(rows / len(tally.records), growth, foci(layout, channels), not layout.blocks)


@lru_cache(8)
def foci(layout: Layout, channels: Channels) -> tuple[Array, ...]:
    """What a bound should be narrow for: the spectral norm, then the slow response in whatever units."""
    spectral = np.eye(len(layout.terms))[:, layout.varying]
    if layout.history == 1:
        return spectral, spectral
    sums = [
        selector(layout, "measured", len(channels.measured), 1.0),
        selector(layout, "input", len(channels.inputs), 1.0),
    ]
    return spectral, np.hstack(sums)


def require_squares(record: Record) -> None:
    """Refuse a column whose square leaves the range of floating point, as a product of extreme readings may."""
    ranges = (record.whole.high - record.whole.low).tolist() if record.whole.count else []
    for label, size in zip((*record.layout.labels, *record.layout.targets), ranges, strict=False):
        if size and not 1 / WIDEST_RANGE < size < WIDEST_RANGE:
            raise InputError(
                f"{label} varies by {size:.1e}; a fit needs between {1 / WIDEST_RANGE:g} and {WIDEST_RANGE:g}. Rescale "
                "the channels."
            )


def require_rows(runs: Sequence[Trajectory], usable: int, needed: int) -> None:
    """Refuse runs in which a model can use too few rows."""
    if usable < needed:
        read = sum(len(run) for run in runs)
        notes = "".join(f" {note}" for note in dict.fromkeys(note for run in runs for note in run.notes))
        raise InputError(
            f"Too little data: {read} rows read, {usable} usable; this model needs at least {needed}. A row is "
            f"usable if it has a reading, and the earlier values that the model needs are known.{notes} "
            "Record more rows, or use fewer channels or lags."
        )
