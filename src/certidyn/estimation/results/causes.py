"""Findings that name the likely cause of a bad fit, and the next step."""

import math

from certidyn.data.notes import Note
from certidyn.estimation.symptoms import Symptom

TRANSPOSED = Note(
    "transposed",
    "The log has far more channels than rows, so its arrays are probably transposed. Time is axis 0: pass y.T and u.T, "
    "or 1-D arrays.",
)
FAULTS = ("transposed", "reversed", "late input", "wrapped")  # of the log, which no model can make up for
MIMIC_FEEDBACK = ("reversed", "late input")


def cause_note(symptom: Symptom) -> Note:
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
            f"no model of its motion can follow. Unwrap it first, with numpy.unwrap(angle, period={size!r})."
        ),
        "friction": (
            f"Coulomb friction: a force of fixed size appears to oppose the motion of {name}. Add the sign of the "
            "speed as a measured disturbance or as a term of a GreyBox model, or keep the motion in one direction."
        ),
    }
    return Note(symptom.code, sentences[symptom.code])
