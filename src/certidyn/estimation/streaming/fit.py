"""Fit and certify a regression on a log that is too large to load."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add, methodcaller
from typing import Any, TypeAlias

import numpy as np

from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.gaps import gap_checks
from certidyn.estimation.options import Options, chosen_form
from certidyn.estimation.regress import certify_blocks, estimate_system, regression_result, require_rows, tuning_of
from certidyn.estimation.results.assessment import Assessment, Source
from certidyn.estimation.results.result import Result
from certidyn.estimation.rows import statistics_of
from certidyn.estimation.streaming.cluster import in_order
from certidyn.estimation.streaming.stream import Stream, StreamPart, read_ahead
from certidyn.estimation.streaming.tally import (
    FEWEST_GATHERED_ROWS,
    Findings,
    SecondLook,
    Task,
    in_frame,
    most_gatherings,
)
from certidyn.estimation.structure import Regression
from certidyn.estimation.tally import head_rows
from certidyn.guarantees.checks.evidence import Evidence
from certidyn.guarantees.grading import Record
from certidyn.regression.layout import Layout
from certidyn.regression.statistics import Statistics
from certidyn.systems.actuator import Actuator
from certidyn.systems.modes import MOST_MODES
from certidyn.systems.structure import Structure
from certidyn.systems.system import System

UNCHECKED = "The residuals vanish in some files and not in others, so the assumptions could not be checked."
InMemory: TypeAlias = Callable[[Structure | None, Sequence[Trajectory], Options], Result]


@dataclass(frozen=True)
class SampledSource(Source):
    """The first `runs` of a larger log, and the `ranges` of the channels in all of it."""

    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)

    def assess(self, system: System, actuator: Actuator | None = None) -> Assessment:
        assessment = super().assess(system, actuator)
        ranges = {name: _hull(own, self.ranges.get(name, own)) for name, own in assessment.ranges.items()}
        return replace(assessment, ranges=ranges)


def require_streamable(structure: object) -> None:
    if isinstance(structure, Structure) and not structure.is_streamable:
        raise InputError(
            f"A {structure.describe()} is fitted by iteration over rows in memory, so it cannot be streamed. Load "
            "the log, or a part of it with rows (--rows) or decimate (--decimate); or fit a model such as ARX."
        )


def fit_stream(
    stream: Stream,
    sample: Sequence[Trajectory],
    structure: Structure | None,
    options: Options,
    client: Any,
    in_memory: InMemory,
) -> Result:
    """Settle what the structure leaves open on a `sample` of the first rows, then fit all rows."""
    channels, size = sample[0].channels, f"the first {sum(map(len, sample)):,} rows"
    notes: list[str] = [
        Note("streamed", f"The log was streamed. The model and its checks use every row; the scores use {size}.")
    ]
    if structure is None or not structure.is_complete(channels):
        structure = structure and structure.for_streaming()
        pilot = in_memory(structure, sample, options)
        if not pilot.structure.is_streamable or pilot.decimation > 1:
            rate = f" with decimate={pilot.decimation} (--decimate {pilot.decimation})" * (pilot.decimation > 1)
            note = Note(
                "first rows",
                f"Only {size} were fitted, since the model that suits them cannot be streamed. To use every row, "
                f"fit ARX() (--model arx){rate}.",
            )
            return replace(pilot, notes=(note, *pilot.notes))
        notes += [Note("chosen", f"The model was chosen on {size}."), *pilot.notes]
        assert isinstance(pilot.structure, Regression)
        if structure is None:
            # A stated noise_cov describes the noise of the state model, not that of a longer one.
            noise = options.noise if pilot.system.are_states else replace(options.noise, covariance=None)
            options = replace(options, noise=noise)
        options = replace(options, objection=chosen_form(pilot.structure.call))
        structure = pilot.structure
    assert isinstance(structure, Regression)
    survey = _Survey(stream, client)
    bound = structure.bind(sample)
    if bound is not structure and bound.layout(channels).blocks:  # later rows may show further modes
        bound = structure.bind([*sample, *survey.first_of_each_mode()])
    layout = bound.layout(channels)
    findings = survey.findings(bound, layout, sample)
    result = _certified(bound, layout, findings, sample, options)
    return replace(result, notes=(*stream.condense(findings.notes), *notes, *result.notes))


class _Survey:
    """The parts of a stream with their counts of rows, and the passes over them."""

    def __init__(self, stream: Stream, client: Any) -> None:
        self.stream, self.client = stream, client
        self.counts = list(in_order(methodcaller("count"), stream.parts, client))
        self._group(stream.sample_rows)

    def first_of_each_mode(self) -> list[Trajectory]:
        found = self._pass("Listing modes in", _first_of_each_mode, self.groups)
        return [row for rows in found for row in rows]

    def findings(self, structure: Regression, layout: Layout, sample: Sequence[Trajectory]) -> Findings:
        horizon, blocks = sum(max(count - layout.history, 0) for count in self.counts), len(layout.per_block)
        head, most = head_rows(layout, horizon), most_gatherings(layout, horizon)
        is_one_pass = horizon <= most * max(self.stream.chunk_rows, FEWEST_GATHERED_ROWS)
        if not is_one_pass:
            self._group(max(horizon // most, self.stream.sample_rows))
        known = [statistics_of(structure, layout, sample, block) for block in range(blocks * is_one_pass)]
        tasks = [Task(structure, layout, group, 0, known) for group in self.groups]
        nothing = [Record.empty(block).whole for block in layout.per_block]
        tasks[0] = replace(tasks[0], head=head, known=nothing[: len(known)])
        counts, total = [], None
        for found in self._pass("Fitting", Task.findings, tasks):
            counts.append(found.tally.counts)
            total = found if total is None else total + found
        assert total is not None
        if is_one_pass:
            return total
        evidence = [
            self._second_look(tasks, block, [own[block] for own in counts], record) if record.is_determined else None
            for block, record in enumerate(total.tally.records)
        ]
        return replace(total, evidence=evidence)

    def _second_look(self, tasks: list[Task], block: int, counts: list[int], record: Record) -> Evidence:
        looks = [SecondLook(task, block, count, record.whole) for task, count in zip(tasks, counts, strict=True)]
        return reduce(
            lambda earlier, later: replace(earlier + later, overshoots=earlier.overshoots + later.overshoots),
            filter(None, self._pass("Checking", SecondLook.gather, looks)),
        )

    def _group(self, fewest: int) -> None:
        """Join successive parts into tasks of at least so many rows."""
        self.groups: list[list[StreamPart]] = []
        self.sizes: list[int] = []
        for part, count in zip(self.stream.parts, self.counts, strict=True):
            if not self.sizes or self.sizes[-1] >= fewest:
                self.groups.append([])
                self.sizes.append(0)
            self.groups[-1].append(part)
            self.sizes[-1] += count

    def _pass(self, label: str, work: Callable[..., Any], items: Sequence[Any]) -> Iterable[Any]:
        with self.stream.progress(label, sum(self.sizes)) as advance:
            if self.client is None:
                yield from (work(item, advance) for item in items)
                return
            for size, outcome in zip(self.sizes, in_order(work, items, self.client), strict=True):
                advance(size)
                yield outcome


def _first_of_each_mode(
    parts: Sequence[StreamPart], advance: Callable[[int], None] = lambda rows: None
) -> list[Trajectory]:
    """For each mode, the first row that has it. It stops once there are more than any model takes."""
    found: dict[Any, Trajectory] = {}
    for window in read_ahead(parts):
        for run in (run for run in window.runs if run.modes is not None):
            for mode, row in zip(*np.unique(run.modes, return_index=True), strict=True):  # type: ignore[call-overload]
                if mode not in found:
                    found[mode] = run[row : row + 1]
                if len(found) > MOST_MODES:
                    return list(found.values())
        advance(window.rows_read)
    return list(found.values())


def _certified(
    structure: Regression, layout: Layout, findings: Findings, sample: Sequence[Trajectory], options: Options
) -> Result:
    tally, records, channels = findings.tally, findings.tally.records, sample[0].channels
    require_rows(sample, sum(tally.counts), max(len(group.terms) for group in records[0].layout.groups))
    tuning = tuning_of(layout, channels, tally)
    evidence = [
        in_frame(gathered, record) if gathered and record.is_determined else None
        for record, gathered in zip(records, findings.evidence, strict=True)
    ]
    if any(own and own.powers.shape[1] != own.frame.whitener.shape[1] for own in evidence):
        options, evidence = replace(options, objection=options.objection or UNCHECKED), [None] * len(records)
    certificates = certify_blocks(structure, layout, records, evidence, tuning, options, gap_checks(sample))
    whole = reduce(add, (record.whole for record in records))
    ranges = _ranges(layout, whole, channels.inputs)
    source = SampledSource(tuple(sample), partial(estimate_system, structure), ranges=ranges)
    return regression_result(structure, layout, records, certificates, channels, source, tally.switches)


def _ranges(layout: Layout, whole: Statistics, inputs: Sequence[str]) -> dict[str, tuple[float, float]]:
    """The range of each channel that is a column of the regression."""
    columns = {name: len(layout.terms) + index for index, name in enumerate(layout.targets)}
    columns |= {inputs[layout.terms[lags[0]].channel]: lags[0] for lags in layout.by_channel("input")}
    return {name: (float(whole.low[column]), float(whole.high[column])) for name, column in columns.items()}


def _hull(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    return min(first[0], second[0]), max(first[1], second[1])
