"""Fit and certify any structure that is a regression."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.assessment import Source
from certidyn.estimation.gaps import gap_checks
from certidyn.estimation.options import Options
from certidyn.estimation.result import Result
from certidyn.estimation.rows import Part, chunks, in_parts, tables
from certidyn.estimation.switching import result_class
from certidyn.families.lagged import selector
from certidyn.families.structure import Regression
from certidyn.families.system import System
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks import FALSE_ALARM_RATE, Check, caution, run_checks
from certidyn.guarantees.evidence import Evidence, gather
from certidyn.guarantees.grading import Record, block_confidence, certify, combine
from certidyn.guarantees.priors import head_size
from certidyn.guarantees.proven import Tuning
from certidyn.regression.layout import Layout
from certidyn.regression.least_squares import residual_squares


def fit_regression(structure: Regression, runs: Sequence[Trajectory], options: Options) -> Result:
    """Least squares in one pass over the rows, and the checks in a second."""
    structure, channels = structure.bind(runs), runs[0].channels
    layout = structure.layout(channels)
    records, tuning, switches, _ = tally = tally_runs(structure, layout, runs)
    evidence = [
        _evidence(structure, layout, runs, tally, block) if record.is_determined else None
        for block, record in enumerate(records)
    ]
    certificates = certify_blocks(structure, layout, records, evidence, tuning, options, gap_checks(runs))
    source = Source(tuple(runs), partial(estimate_system, structure))
    return regression_result(structure, layout, records, certificates, channels, source, switches)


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
                share=options.share * caution(checks),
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
    return result_class(structure)(structure, system, combine(layout, certificates, switches), channels, rows, source)


def estimate_system(structure: Regression, runs: Sequence[Trajectory]) -> System:
    """The least-squares system alone, with no checks and no certificate."""
    layout = structure.layout(runs[0].channels)
    records, _, switches, _ = tally_runs(structure, layout, runs)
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


class Tally(NamedTuple):
    """`switches` counts the switches between blocks, and `counts[part][block]` the rows."""

    records: list[Record]
    tuning: Tuning
    switches: Array
    counts: list[list[int]]


def tally_runs(structure: Regression, layout: Layout, runs: Sequence[Trajectory]) -> Tally:
    """One pass over the rows."""
    blocks, horizon = len(layout.per_block), sum(max(len(run) - layout.history, 0) for run in runs)
    head = blocks * head_size(horizon // blocks, len(layout.terms))

    def tally(part: Part) -> tuple[list[Record], Array]:
        records, switches = list(map(Record.empty, layout.per_block)), np.zeros((len(layout.blocks),) * 2, dtype=int)
        missing = 0 if part.number else head
        for rows in chunks(structure, layout, runs, part):
            early, late = rows.take(slice(missing)), rows.take(slice(missing, None))
            records = [
                record.extended(early.of_block(block), late.of_block(block)) for block, record in enumerate(records)
            ]
            missing -= len(early.table)
            switches += rows.switches(layout)
        return records, switches

    parts = in_parts(tally, layout, runs)
    (records, switches), counts = parts[0], [[one.head.count + one.tail.count for one in part] for part, _ in parts]
    for later, more in parts[1:]:
        records = [replace(record, tail=record.tail + other.tail) for record, other in zip(records, later, strict=True)]
        switches += more
    seen = sum(map(sum, counts))
    require_rows(runs, seen, max(len(group.terms) for group in records[0].layout.groups), layout.history)
    tuning = Tuning(seen / blocks, max(seen / head - 1, 0.1), foci(layout, runs[0].channels), not layout.blocks)
    return Tally(records, tuning, switches, counts)


def _evidence(structure: Regression, layout: Layout, runs: Sequence[Trajectory], tally: Tally, block: int) -> Evidence:
    """The second pass over one block's rows."""
    record = tally.records[block]

    def of_part(part: Part) -> Evidence | None:
        count = tally.counts[part.number][block]
        return (
            gather(tables(structure, layout, runs, block, part), count, record.layout, record.whole) if count else None
        )

    return reduce(operator.add, filter(None, in_parts(of_part, layout, runs)))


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
