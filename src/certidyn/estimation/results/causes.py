"""Findings that name the likely cause of a bad fit, and the next step."""

import math

from certidyn.data.notes import Note
from certidyn.estimation.results.assessment import Assessment
from certidyn.estimation.symptoms import Symptom

TRANSPOSED = Note(
    "transposed",
    "The log has far more channels than rows, so its arrays are probably transposed. Time is axis 0: pass y.T and u.T, "
    "or 1-D arrays.",
)
FAULTS = ("transposed", "reversed", "late input", "wrapped")  # of the log, which no model can make up for
USABLE_CHANGE = 0.15  # of the response, on a validation log


def objection(assessment: Assessment) -> str | None:
    """Why the model must not be used however well it fits, if there is such a reason."""
    if any(symptom.code in FAULTS for symptom in assessment.symptoms):
        return "The log itself appears to be at fault. Mend it as described, and fit again."
    if assessment.leaves_band:
        return "The model's step response leaves the proven band. Rely on the band, and try another structure."
    if assessment.largest_change > USABLE_CHANGE:
        return "The model does not hold on the validation log. Fit it on data from the plant as it is now."
    return None


def cause_notes(assessment: Assessment, *, is_linear: bool) -> list[str]:
    """The findings on the validation log and on faults of the log."""
    symptoms = [symptom for symptom in assessment.symptoms if is_linear or symptom.code in FAULTS]
    return [*assessment.changes, *map(_note, symptoms)]


def _note(symptom: Symptom) -> Note:
    name, size = symptom.channel, symptom.size
    sentences = {
        "transposed": TRANSPOSED,
        "reversed": (
            "Reverse order: later inputs explain the measurements better than earlier ones, so the log probably has "
            "its newest row first. Name its time column (--time), or reverse the rows."
        ),
        "late input": (
            f"Late input: the measurements respond {size:g} row{'s' * (size != 1)} before {name} moves, so that column "
            f"was probably logged late. Move it {size + 1:g} rows earlier, or more if the plant has a dead time."
        ),
        "wrapped": (
            f"Wrapped angle: {name} jumps by a whole turn of {'2 pi' if size == 2 * math.pi else f'{size:.0f}'}, which "
            f"no model of its motion can follow. Unwrap it first, with --unwrap, or "
            f"numpy.unwrap(angle, period={size!r})."
        ),
        "friction": (
            f"Coulomb friction: a force of fixed size appears to oppose the motion of {name}. Add the sign of the "
            "speed as a measured disturbance or as a term of a GreyBox model, or keep the motion in one direction."
        ),
    }
    return Note(symptom.code, sentences[symptom.code])
