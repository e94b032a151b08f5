"""The outlook of an experiment, from a pilot fit that is to go on or from a system that is simulated."""

import math
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.estimation.regress import tally_runs
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.text import number
from certidyn.estimation.structure import Regression
from certidyn.experiment.monitor.goal import Goal
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.experiment.plan.forecast import Forecast, statistics_behind
from certidyn.experiment.plan.outlook import Outlook
from certidyn.experiment.plan.simulated import Simulated
from certidyn.experiment.study.study import Study
from certidyn.guarantees.checks.excitation import weakest_direction
from certidyn.guarantees.grading import Record
from certidyn.guarantees.noise import Noise
from certidyn.regression.layout import Layout
from certidyn.regression.statistics import Statistics
from certidyn.selection.plainest import plainest_structure
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.system import System

NEVER = Note("never", "No amount of such data meets a tolerance.")
APPROXIMATE = Note("approximate", "The pilot's bound is approximate, so these counts are too.")
Z_90 = 1.645


@runtime_checkable
class DestabilisedByInput(Protocol):
    """A system that a strong input makes unstable, so that one standard deviation of a white input tells the most."""

    def recommended_strength(self, *, input_mean: ArrayLike = 0.0) -> float: ...


def from_pilot(pilot: Result, tolerance: Tolerance, confidence: float, known_noise: bool) -> Outlook:
    """More of the pilot's own experiment."""
    certificate, structure = pilot.certificate, pilot.structure
    blocks = certificate.per_block
    if any(block.spread is None for block in blocks):
        return Outlook(pilot.channels, "none", (NEVER, *certificate.reasons))
    notes = [more_data(pilot), *advice(pilot.system, input_ranges(pilot).mean(axis=1))]
    goal, statistics, reference = None, [], pilot
    if certificate.grade == "proven" and isinstance(structure, Regression):
        goal = _goal(structure, pilot, tolerance, confidence, known_noise)
        own = pilot.approximate.certificate
        statistics = [statistics_behind(block) for block in own.per_block]
        reference = goal.classical(list(map(_record, goal.layout.per_block, statistics)))
    else:
        notes.append(APPROXIMATE)
    forecast = Forecast(reference, tolerance, confidence, goal, tuple(statistics))
    return Outlook(pilot.channels, certificate.grade, tuple(notes), forecast, uncertainty=lambda: _uncertainty(pilot))


def more_data(pilot: Result) -> Note:
    rows = pilot.rows * pilot.decimation
    return Note("more data", f"This is for more data like the pilot's, whose {rows} rows count too.")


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


def _allows_proof(pilot: Result, study: Study, is_stated: bool) -> bool:
    """Whether the pilot is proven, or passed the checks of a form that is now stated."""
    certificate = pilot.certificate
    return certificate.grade == "proven" or (
        is_stated and type(pilot.structure) is type(study.structure) and not certificate.failed
    )


def input_ranges(pilot: Result) -> Array:
    return np.reshape([pilot.operating_range[name] for name in pilot.channels.inputs], (-1, 2))


def advice(system: System, level: ArrayLike) -> list[str]:
    """What to say of the input's strength, where stronger inputs learn faster only up to instability."""
    if not isinstance(system, DestabilisedByInput):
        return []
    strength = system.recommended_strength(input_mean=level)
    if not strength:
        return ["No white input keeps this system mean-square stable."]
    if math.isinf(strength):
        return ["No input strength makes this system unstable, so use the largest that the rig allows."]
    return [
        f"Recommended input strength: a standard deviation of {number(strength)}, just below mean-square instability."
    ]


def from_study(
    study: Study, pilot: Result | None, tolerance: Tolerance, confidence: float, known_noise: bool, *, is_stated: bool
) -> Outlook:
    """A simulated experiment. A `pilot` is the fit that its system came from. The user may have stated its form."""
    system, memory = study.system, _memory(study.loop or study.system)
    notes = advice(system, study.level)
    if study.inputs is None and system.input_size:
        variance = ", ".join(map(number, np.ravel(study.input_cov)))
        notes.append(f"The input is taken as white noise of variance {variance}.")
    simulated_channels = study.run(1, 0).channels
    channels = pilot.channels if pilot else simulated_channels
    records = _long_records(study, memory)
    for record in records:
        if not record.is_determined:
            weak = weakest_direction(record.layout, record.whole, record.solutions)
            cause = weak.cure(record.layout) if weak and record.whole.count else "A mode is never visited."
            return Outlook(channels, "none", (NEVER, cause))
    stated = _stated(system, known_noise)
    goal = Goal(*study.model, simulated_channels, tolerance, confidence, stated)
    reference, grade = goal.classical(records), "proven"
    if getattr(system, "sensor_cov", None) is not None or (pilot and not _allows_proof(pilot, study, is_stated)):
        grade = "approximate"
        notes.append(
            APPROXIMATE if pilot else "With sensor noise, these counts are about the best predictor of this form."
        )
    elif not is_stated:
        notes.append(Note("stated form", f"For a proven stop, give the monitor its form: {goal.structure.call}."))
    forecast = Forecast(
        reference, tolerance, confidence, goal if grade == "proven" else None, tuple(r.whole for r in records)
    )
    truth = replace(reference, certificate=replace(reference.certificate, estimate=study.truth))
    truth = replace(
        truth, system=goal.structure.system(goal.layout, study.truth, reference.system.noise_cov, goal.channels)
    )
    simulated = Simulated(
        study, truth, tolerance, confidence, {"confidence": confidence, "noise_cov": stated.covariance}
    )
    return Outlook(
        channels, grade, tuple(notes), forecast, simulated, memory, lambda: _uncertainty(pilot) if pilot else None
    )


def _goal(structure: Regression, pilot: Result, tolerance: Tolerance, confidence: float, known_noise: bool) -> Goal:
    noise = _stated(pilot.system, known_noise)
    return Goal(structure, structure.layout(pilot.channels), pilot.channels, tolerance, confidence, noise)


def _stated(system: System, known_noise: bool) -> Noise:
    if known_noise and system.noise_cov.ndim > 2:
        raise InputError(
            "A monitor takes one noise_cov for all modes, and this system has one each. Leave known_noise out."
        )
    return Noise(system.noise_cov if known_noise else None)


def _record(layout: Layout, statistics: Statistics) -> Record:
    return replace(Record.empty(layout), tail=statistics)


def _memory(system: System) -> float:
    """The slowest time constant in samples; infinite if the system does not settle. Other families are simulated."""
    if not isinstance(system, LinearSystem):
        return 20.0
    return 1 / (1 - system.spectral_radius) if system.spectral_radius < 1 - 1e-7 else math.inf


def _long_records(study: Study, memory: float) -> list[Record]:
    """The statistics of a run that is long enough to give the steady second moments within about 2%."""
    structure, layout = study.model
    width = layout.width
    steps = min(max(150_000, 4000 * memory), max(8_000_000 / width, 20 * width))
    steps = study.reference_steps if math.isinf(memory) else int(steps)
    return tally_runs(structure, layout, [study.run(steps, 0)])[0].records


def _uncertainty(pilot: Result) -> tuple[float, float]:
    """The noise variance and the information are each means over the pilot, the second over correlated rows."""
    variance, spread = 2 / pilot.rows + min(2 * _memory(pilot.system) / pilot.rows, 1), pilot.certificate.spread
    if spread is not None and len(spread.deviations):
        variance += 2 / len(spread.deviations)
    return math.exp(-Z_90 * math.sqrt(variance)), math.exp(Z_90 * math.sqrt(variance))
