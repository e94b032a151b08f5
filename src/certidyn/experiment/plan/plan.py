"""How much data an experiment needs."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import as_confidence, as_count
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.estimation.results.result import Result
from certidyn.estimation.structure import Regression
from certidyn.experiment.design.design import design_input
from certidyn.experiment.design.result import Design
from certidyn.experiment.monitor.goal import rows_needed
from certidyn.experiment.monitor.tolerance import Tolerance, as_criterion
from certidyn.experiment.plan.informed import from_information
from certidyn.experiment.plan.outlook import Outlook
from certidyn.experiment.plan.regression import from_pilot, from_study, study_of
from certidyn.experiment.plan.result import Accuracy, Plan
from certidyn.experiment.study.study import Study
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.system import System
from certidyn.theory.lower_bounds import controlled_level

MOST_PROBED = 300  # coefficients
NOT_REACHED = Note(
    "not reached",
    "Not reached: what the tolerance is about is zero or infinite in this model, or a growing pole hides it. A plant "
    "that does not settle has no finite gain or time constant, so test it under stabilising feedback.",
)


def plan(
    source: System | Result,
    tolerance: float | Tolerance | None = None,
    *,
    confidence: float = 0.95,
    structure: Regression | None = None,
    inputs: Any = None,
    feedback: ArrayLike | None = None,
    known_noise: bool = False,
    samples: int | None = None,
) -> Any:
    """The samples needed to meet a `tolerance`, as a `Plan`; or with `samples`, the `Accuracy` that so many buy.

    `source` is a system or a pilot fit, and `structure` is what will be fitted: by default the pilot's own
    model with its rivals, or what a monitor would fit to the system.

    `inputs` is the variance of a white input, a signal of shape (steps, inputs) that repeats, or a
    design. Left out, it is white with unit variance for a system, and more of the same for a pilot. `feedback` is a
    gain K that adds -K x. `known_noise` says that the monitor will be given `noise_cov`.

    With `samples`, the tolerance only says what to measure, and is the spectral norm by default.
    """
    if not isinstance(source, System | Result):
        raise InputError(
            f"Got {type(source).__name__}; plan needs a system, such as LinearSystem, or the result of fit."
        )
    if isinstance(source, Result):
        source.require_log("plan")
    if tolerance is None and samples is None:
        raise InputError(
            "Give a tolerance, to get the samples that it takes; or samples, to get the accuracy they buy."
        )
    demand, confidence = as_criterion(1.0 if tolerance is None else tolerance), as_confidence(confidence)
    if not isinstance(demand, Tolerance):
        raise InputError(f"plan needs a number or a Tolerance, not {demand.describe()}.")
    study = None
    if structure is None and not _is_for_regression(source, demand, inputs):
        outlook = from_information(source, demand, confidence, inputs, feedback)  # type: ignore[arg-type]
    elif isinstance(source, Result) and inputs is None and feedback is None and structure is None:
        outlook = from_pilot(source, demand, confidence, known_noise)
    else:
        study = study_of(source, structure, inputs, feedback)
        pilot = source if isinstance(source, Result) else None
        outlook = from_study(study, pilot, demand, confidence, known_noise, is_stated=structure is not None)
    decimation = source.decimation if isinstance(source, Result) else 1
    if samples is not None:
        return _accuracy(outlook, demand, as_count(samples, "samples", 1), decimation)
    necessary, expected, certified = (rows_needed(one, outlook.guess) for one in outlook.shortfalls)
    counts = [min(necessary, expected), expected, max(certified, expected)]
    counts = [count if math.isinf(count) else math.ceil(count) * decimation for count in counts]
    notes = outlook.notes
    if math.isinf(counts[-1]) and outlook.forecast is not None:
        notes += (NOT_REACHED,)
    return Plan(
        f"{demand.describe()}, with {100 * confidence:g}% confidence",
        necessary=counts[0],
        expected=counts[1],
        certified=counts[2],
        grade=outlook.grade,
        dt=outlook.channels.dt / decimation,
        time_unit=outlook.channels.time_unit,
        notes=notes,
        uncertainty=outlook.uncertainty(),
        best_possible=_best_possible(study, inputs, demand, confidence) if study and outlook.forecast else None,
    )


def _is_for_regression(pilot: System | Result, demand: Tolerance, inputs: Any) -> bool:
    """Whether the plan follows from a regression's own statistics, as it must for a proof, modes or very many terms."""
    if not isinstance(pilot, Result):
        return not (isinstance(pilot, LinearSystem) and not pilot.are_states and demand.is_about_behaviour)
    certificate = pilot.certificate
    if certificate.blocks:
        return True
    if not isinstance(pilot.structure, Regression) or (pilot.rivals is not None and demand.is_about_behaviour):
        return False
    if demand.is_about_behaviour and pilot.dynamics is None:
        return False
    if isinstance(inputs, Design) and (inputs.controller is not None or pilot.channels.disturbances):
        return False
    return certificate.grade == "proven" or certificate.estimate.size > MOST_PROBED


def _best_possible(study: Study, inputs: Any, demand: Tolerance, confidence: float) -> float | None:
    """Theorem 4 of Jedra and Proutiere for the best input of a design's power, adaptive ones included."""
    system, (structure, layout) = study.system, study.model
    if not (isinstance(inputs, Design) and inputs.feedback is None and demand.radius):
        return None
    if not (isinstance(system, LinearSystem) and structure.linear_in == "states" and len(layout.groups) == 1):
        return None
    targets = layout.groups[0].targets
    precision = np.linalg.eigvalsh(np.linalg.pinv(system.noise_cov)[np.ix_(targets, targets)])[0]
    if precision <= 0:
        return None
    best = design_input(system, power=inputs.power, structure=study.structure)
    return math.ceil(controlled_level(demand.radius, confidence) / (precision * best.information * (1 + best.gap)))


def _accuracy(outlook: Outlook, demand: Tolerance, samples: int, decimation: int) -> Accuracy:
    sizes = {"spectral-norm error": demand.radius}
    sizes |= {f"relative error of the {name}": size for name, size in demand.shares.items()}
    sizes |= {f"error of {name}": size for name, size in (demand.entries or {}).items()}
    asked = {name: size for name, size in sizes.items() if size}
    measure, size = next(iter(asked.items())) if len(asked) == 1 else ("error as a multiple of the tolerance", 1.0)
    necessary, expected, certified = (size * one(max(samples // decimation, 1)) for one in outlook.shortfalls)
    errors = min(necessary, expected), expected, max(certified, expected)
    return Accuracy(measure, samples, *errors, outlook.grade, outlook.notes)
