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
# Faults of the log, which the model cannot make up for.
FAULTS = ("transposed", "reversed", "late input", "wrapped", "controller", "rail")
BEHIND = "The model is of the plant behind this actuator, and simulations include both. Check the valve or the drive."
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
    return [*assessment.changes, *map(symptom_note, symptoms)]


def symptom_note(symptom: Symptom) -> Note:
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
        "controller": (
            f"Controller: {name} is computed from the inputs by a controller's law, so this is a model of the "
            "controller and not of the plant. Give the valve (OP) as the input, and the measurement (PV) as the output."
        ),
        "rail": (
            f"Rail: {name} integrates until it runs into a limit at {size:.4g}, and a linear model cannot follow that. "
            "Leave out the times at the limit (--exclude), or repeat the test further from it."
        ),
        "stiction": f"Stiction: {name} sticks until its command is {size:.3g} away, and then jumps. {BEHIND}",
        "routine stiction": (
            f"Stiction: the readings are foretold decisively better if {name} sticks within a band of {size:.2g}. "
            "Routine operation shows the band only roughly, and cannot tell it from backlash. Check the valve."
        ),
        "backlash": f"Backlash: {name} trails its command by {size:.3g}, so a reversal loses twice that. {BEHIND}",
        "dead zone": f"Dead zone: {name} has no effect within {size:.3g} of its centre. {BEHIND}",
        "rate limit": f"Rate limit: {name} moves by at most {size:.3g} in a unit of time. {BEHIND}",
        "saturation": f"Saturation: {name} has no further effect beyond {size:.4g}. {BEHIND}",
        "moving gain": (
            f"Moving gain: the effect of {name} {'grows' if size > 0 else 'falls'} by {abs(size):.0%} of its mean "
            "along the log, and no one gain holds throughout. Fit the latest rows, or leave margin for the whole range."
        ),
        "friction": (
            f"Coulomb friction: a force of fixed size appears to oppose the motion of {name}. Add the sign of the "
            "speed as a measured disturbance or as a term of a GreyBox model, or keep the motion in one direction."
        ),
    }
    return Note(symptom.code.removeprefix("routine "), sentences[symptom.code])
