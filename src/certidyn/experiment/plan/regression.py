"""The outlook of a regression, from the statistics of a pilot that is to go on or of a system that is simulated."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.estimation.regress import tally_runs
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.text import number
from certidyn.estimation.structure import Regression
from certidyn.experiment.monitor.goal import Goal
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.experiment.plan.forecast import Forecast, memory
from certidyn.experiment.plan.outlook import (
    APPROXIMATE,
    NEVER,
    Z_90,
    DestabilisedByInput,
    Outlook,
    advice,
    input_ranges,
    more_data,
)
from certidyn.experiment.study.study import Study
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.checks.excitation import weakest_direction
from certidyn.guarantees.grading import Record
from certidyn.guarantees.noise import Noise
from certidyn.regression.statistics import Statistics, qr_root
from certidyn.selection.plainest import plainest_structure
from certidyn.systems.system import System

SHORT_RUN = 64  # rows, from which the counts of a plant that does not settle are sought


def from_pilot(pilot: Result, tolerance: Tolerance, confidence: float, known_noise: bool) -> Outlook:
    """More of the pilot's own experiment."""
    certificate, structure, channels = pilot.certificate, pilot.structure, pilot.channels
    if any(block.spread is None for block in certificate.per_block):
        return Outlook(channels, "none", (NEVER, *certificate.reasons))
    notes = [more_data(pilot), *advice(pilot.system, input_ranges(pilot).mean(axis=1))]
    if certificate.grade == "proven" and isinstance(structure, Regression):
        noise = _stated(pilot.system, known_noise)
        goal = Goal(structure, structure.layout(channels), channels, tolerance, confidence, noise)
        statistics = tuple(map(_statistics_behind, pilot.approximate.certificate.per_block))
        pairs = zip(goal.layout.per_block, statistics, strict=True)
        reference = goal.classical([replace(Record.empty(layout), tail=own) for layout, own in pairs])
        forecast = Forecast(reference, tolerance, confidence, goal, statistics)
    else:
        notes.append(APPROXIMATE)
        forecast = Forecast(pilot, tolerance, confidence)
    return Outlook(channels, certificate.grade, tuple(notes), forecast, lambda: _uncertainty(pilot))


def study_of(source: System | Result, structure: Regression | None, inputs: Any, feedback: ArrayLike | None) -> Study:
    """The experiment that the arguments of `plan` describe. A white input varies about a pilot's middle."""
    pilot, system = (source, source.system) if isinstance(source, Result) else (None, source)
    if structure is None:
        structure = pilot.structure if pilot and isinstance(pilot.structure, Regression) else plainest_structure(system)
    if not isinstance(structure, Regression):
        raise InputError(
            f"Got {structure!r}; plan needs a structure that is a regression, such as Linear() or ARX(2, 2, 1)."
        )
    study = Study(system, structure, feedback=feedback)
    if pilot is not None:
        ranges = input_ranges(pilot)
        study = replace(study, level=ranges.mean(axis=1), input_cov=np.ptp(ranges, axis=1) ** 2 / 12)
    if inputs is None:
        strength = system.recommended_strength(input_mean=study.level) if isinstance(system, DestabilisedByInput) else 0
        return replace(study, input_cov=strength**2) if 0 < strength < math.inf else study
    is_variance = not hasattr(inputs, "signal") and np.ndim(inputs) == 0
    return replace(study, input_cov=inputs) if is_variance else replace(study, inputs=inputs)


def from_study(
    study: Study, pilot: Result | None, tolerance: Tolerance, confidence: float, known_noise: bool, *, is_stated: bool
) -> Outlook:
    """A simulated experiment. A `pilot` is the fit that its system came from. The user may have stated its form."""
    system = study.system
    notes = advice(system, study.level)
    if study.inputs is None and system.input_size:
        variance = ", ".join(map(number, np.ravel(study.input_cov)))
        notes.append(f"The input is taken as white noise of variance {variance}.")
    simulated_channels = study.run(1, 0).channels
    channels = pilot.channels if pilot else simulated_channels
    records = _long_records(study)
    for record in records:
        if not record.is_determined:
            weak = weakest_direction(record.layout, record.whole, record.solutions)
            cause = weak.cure(record.layout) if weak and record.whole.count else "A mode is never visited."
            return Outlook(channels, "none", (NEVER, cause))
    goal = Goal(*study.model, simulated_channels, tolerance, confidence, _stated(system, known_noise))
    reference, grade = goal.classical(records), "proven"
    if getattr(system, "sensor_cov", None) is not None or (pilot and not _allows_proof(pilot, study, is_stated)):
        grade = "approximate"
        notes.append(
            APPROXIMATE if pilot else "With sensor noise, these counts are about the best predictor of this form."
        )
    elif not is_stated:
        notes.append(Note("stated form", f"For a proven stop, give the monitor its form: {goal.structure.call}."))
    statistics = tuple(record.whole for record in records)
    forecast = Forecast(reference, tolerance, confidence, goal if grade == "proven" else None, statistics, study)
    outlook = Outlook(channels, grade, tuple(notes), forecast, lambda: _uncertainty(pilot) if pilot else None)
    return outlook if forecast.settles else replace(outlook, guess=SHORT_RUN)


def _allows_proof(pilot: Result, study: Study, is_stated: bool) -> bool:
    """Whether the pilot is proven, or passed the checks of a form that is now stated."""
    certificate = pilot.certificate
    return certificate.grade == "proven" or (
        is_stated and type(pilot.structure) is type(study.structure) and not certificate.failed
    )


def _stated(system: System, known_noise: bool) -> Noise:
    if known_noise and system.noise_cov.ndim > 2:
        raise InputError(
            "A monitor takes one noise_cov for all modes, and this system has one each. Leave known_noise out."
        )
    return Noise(system.noise_cov if known_noise else None)


def _long_records(study: Study) -> list[Record]:
    """The statistics of a run that is long enough to give the steady second moments within about 2%."""
    structure, layout = study.model
    width, slowest = layout.width, memory(study.loop or study.system)
    steps = min(max(150_000, 4000 * slowest), max(8_000_000 / width, 20 * width))
    steps = study.reference_steps if math.isinf(slowest) else int(steps)
    return tally_runs(structure, layout, [study.run(steps, 0)])[0].records


def _uncertainty(pilot: Result) -> tuple[float, float]:
    """The noise variance and the information are each means over the pilot, the second over correlated rows."""
    variance, spread = 2 / pilot.rows + min(2 * memory(pilot.system) / pilot.rows, 1), pilot.certificate.spread
    if spread is not None and len(spread.deviations):
        variance += 2 / len(spread.deviations)
    return math.exp(-Z_90 * math.sqrt(variance)), math.exp(Z_90 * math.sqrt(variance))


def _statistics_behind(certificate: Certificate) -> Statistics:
    """Statistics that give a block's classical law again.

    A term that the largest group of targets does not fit counts as independent of the others.
    """
    spread, layout, scales = certificate.spread, certificate.layout, certificate.scales
    assert spread is not None
    terms, targets = len(layout.terms), len(layout.targets)
    right = max((piece.ellipsoids[0].right for piece in spread.classical), key=lambda factor: factor.shape[1])
    fitted, count = right.any(axis=1), spread.freedom + right.shape[1]
    root = np.diag(scales[:terms] * math.sqrt(count))
    root[np.ix_(fitted, fitted)] = np.linalg.inv(right[fitted])
    noise = np.zeros((targets, targets))
    for piece in spread.classical:
        noise[np.ix_(piece.targets, piece.targets)] = math.sqrt(count) * piece.ellipsoids[0].left.T
    root = qr_root(np.block([[root, root @ certificate.estimate.T], [np.zeros((targets, terms)), noise]]))
    mean = root[0] / root[0, 0] * (np.arange(len(root)) > 0) * layout.has_constant
    return Statistics(count, root, mean - scales, mean + scales, mean, scales, layout.has_constant)
