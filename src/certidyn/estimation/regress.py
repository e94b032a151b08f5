"""Fit and certify any structure that is a regression."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.assessment import Source
from certidyn.estimation.options import Options
from certidyn.estimation.result import Result
from certidyn.estimation.rows import chunks, tables
from certidyn.estimation.switching import result_class
from certidyn.families.lagged import selector
from certidyn.families.structure import Regression
from certidyn.families.system import System
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks import FALSE_ALARM_RATE, Check, run_checks
from certidyn.guarantees.evidence import gather
from certidyn.guarantees.grading import Record, block_confidence, certify, combine
from certidyn.guarantees.priors import head_size
from certidyn.guarantees.proven import Tuning
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import residual_squares


def fit_regression(structure: Regression, runs: Sequence[Trajectory], options: Options) -> Result:
    """Least squares in one pass over the rows, and the checks in a second."""
    structure, channels = structure.bind(runs), runs[0].channels
    layout = structure.layout(channels)
    records, tuning, switches = tally_runs(structure, layout, runs)
    certificates = []
    for block, record in enumerate(records):
        evidence = None
        checks: tuple[Check, ...] = ()
        if record.is_determined:
            evidence = gather(tables(structure, layout, runs, block), record.whole.count, record.layout, record.whole)
            checks = run_checks(
                evidence, record.layout, record.solutions, options.noise, FALSE_ALARM_RATE / len(records)
            )
        certificates.append(
            certify(
                record,
                evidence,
                checks,
                tuning=tuning,
                noise=options.noise,
                confidence=block_confidence(layout, options.confidence),
                share=options.share,
                objection=options.objection or structure.objection,
            )
        )
    source = Source(tuple(runs), partial(estimate_system, structure))
    return regression_result(structure, layout, records, certificates, channels, source, switches)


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
    return result_class(structure)(structure, system, combine(layout, certificates, switches), channels, rows, source)


def estimate_system(structure: Regression, runs: Sequence[Trajectory]) -> System:
    """The least-squares system alone, with no checks and no certificate."""
    layout = structure.layout(runs[0].channels)
    records, _, switches = tally_runs(structure, layout, runs)
    return system_of(structure, layout, records, runs[0].channels, switches)


def system_of(
    structure: Regression, layout: Layout, records: list[Record], channels: Channels, switches: Array | None = None
) -> System:
    squares = np.array([residual_squares(record.whole, record.estimate) for record in records])
    freedom = np.array([min(solution.freedom for solution in record.solutions) for record in records])[:, None, None]
    pooled = squares.sum(axis=0) / max(freedom.sum(), 1)
    coefficients = np.array([record.estimate for record in records]) if layout.blocks else records[0].estimate
    system = structure.system(layout, coefficients, pooled, channels)
    if switches is None or not layout.blocks:
        return system
    return structure.with_blocks(system, switches, np.where(freedom > 0, squares / np.maximum(freedom, 1), pooled))


def record_runs(structure: Regression, layout: Layout, runs: Sequence[Trajectory]) -> tuple[list[Record], Tuning]:
    """Each block's statistics, and the tuning of its bound, which follows from the runs' lengths alone."""
    return tally_runs(structure, layout, runs)[:2]


def tally_runs(structure: Regression, layout: Layout, runs: Sequence[Trajectory]) -> tuple[list[Record], Tuning, Array]:
    """What `record_runs` gives, and the counts of the switches between blocks."""
    records = [Record.empty(block) for block in layout.per_block]
    switches = np.zeros((len(layout.blocks),) * 2, dtype=int)
    horizon = sum(max(len(run) - layout.history, 0) for run in runs)
    head, seen = len(records) * head_size(horizon // len(records), len(layout.terms)), 0
    for rows in chunks(structure, layout, runs):
        early, late = rows.take(slice(max(head - seen, 0))), rows.take(slice(max(head - seen, 0), None))
        records = [record.extended(early.of_block(block), late.of_block(block)) for block, record in enumerate(records)]
        seen += len(rows.table)
        switches += rows.switches(layout)
    require_rows(runs, seen, max(len(group.terms) for group in records[0].layout.groups), layout.history)
    growth = max(seen / head - 1, 0.1)
    return records, Tuning(seen / len(records), growth, foci(layout, runs[0].channels), not layout.blocks), switches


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


def require_rows(runs: Sequence[Trajectory], usable: int, needed: int, history: int) -> None:
    if usable < needed:
        read = sum(len(run) for run in runs)
        notes = "".join(f" {note}" for note in dict.fromkeys(note for run in runs for note in run.notes))
        raise InputError(
            f"Too little data: {read} rows read, {read - usable} dropped, {usable} usable; this model needs at least "
            f"{needed}. A row is usable if it and the {history} before it have no missing value.{notes} "
            "Record more rows, or use fewer channels or lags."
        )
