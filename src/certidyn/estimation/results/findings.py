"""The findings of a verdict: each cause of a level below "good" with its next step, and what else to know."""

from collections.abc import Iterator

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.estimation.results.fitted import Fitted
from certidyn.estimation.results.footing import Footing
from certidyn.estimation.results.scores import FREE_RUN
from certidyn.estimation.results.text import number
from certidyn.estimation.symptoms import OVERSAMPLED
from certidyn.guarantees.checks.rules import MISSING_DYNAMICS

MOST_PAIRS = 6
NO_EFFECT = Note(
    "no effect",
    "No effect: what the inputs do cannot be told from noise. Check that the right columns are named, or move the "
    "inputs further and hold each move for longer.",
)
DIVERGES = Note("divergence", "The free-run simulation diverges. Try fewer terms, or record over a wider range.")
RUNS_AWAY = Note(
    "divergence",
    "The free run diverges when the logged inputs come in another order. Unless the plant is unstable, try fewer "
    "terms, or NonlinearStateSpace() (--model nonlinear-statespace), which stays bounded.",
)
NONLINEAR = Note(
    "nonlinear",
    "The plant is not linear over this range. Keep to a narrower one, or fit NonlinearStateSpace() (--model "
    "nonlinear-statespace).",
)
WRONG_FORM = Note(
    "wrong form",
    "Wrong form: the checks reject this model, and its free run is far off. Add the channels that disturb the plant "
    "(--disturbances), or try other models (certidyn compare).",
)
WRONG_AND_SLOW = Note(
    "wrong form",
    "Wrong form: the checks reject this model, and its gains rest on a lag that the record is too short to show. Leave "
    "the model to the data or try others (certidyn compare), and hold the steps for longer.",
)
INEXACT = Note(
    "inexact form",
    "The model's form is not exact: a check rejects it. Keep to the logged range, or try others (certidyn compare).",
)


def vague(doubt: float | None) -> Note:
    """`doubt` is the share by which the response may be off, where there is one."""
    if doubt is None:
        return Note(
            "too little data", "The data does not pin the model down. Record more; certidyn plan says how much."
        )
    size = f"by {doubt:.0%}" if doubt < 1 else "by more than its own size"
    return Note(
        "too little data",
        f"Where the inputs excited it, the response may be off {size}. Record more (certidyn plan MODEL --gain 10%), "
        "or apply a better input (certidyn design MODEL --gain 10%).",
    )


def unseen(excess: float) -> Note:
    return Note(
        "unseen rows",
        f"On rows that it has not seen, the model errs {excess:.1f} times as much as on the others. The plant may have "
        "changed or left the earlier range: fit the parts on their own, and compare them with certidyn check.",
    )


def time_scales(result: Fitted) -> str:
    """A sentence on the lags that a linear model's record can show."""
    if result.dynamics is None:
        return ""
    dt, unit = result.channels.dt, result.channels.time_unit or ("samples" if result.channels.dt == 1 else "")
    slowest = f"{number(result.assessment.longest * dt / result.decimation / 4, 2)} {unit}".strip()
    return f" The record speaks for time scales from {number(dt, 2)} to about {slowest}."


def of(result: Fitted, footing: Footing | None, open_gains: Array, *, outlasts_record: bool) -> Iterator[Note]:
    """What holds whatever the level."""
    assessment, failed = result.assessment, result.certificate.failed
    if footing is not None and footing.shows_effect.any():
        if (idle := ~footing.shows_effect).any():
            yield Note("no effect", f"No effect shows for {_pairs(result, idle)}.")
        if open_gains.any():
            settled = footing.shows_effect & ~open_gains
            yield Note(
                "open gain",
                f"The gain is not established for {_pairs(result, open_gains)}"
                + (f"; it is for {_pairs(result, settled)}" if settled.any() else "")
                + ". Hold each step until the response has settled, and repeat it.",
            )
    if missing := any(name in MISSING_DYNAMICS for name in failed):
        yield Note(
            "missing dynamics",
            "Missing dynamics: the residuals are not pure noise, so the gains and time constants may be further off "
            "than their intervals say. Try a larger model, or add the channels that disturb the plant.",
        )
    if result.decimation > 1 and not result.is_at_reading_rate:
        text = (
            f"Oversampling: the log is much faster than its dynamics, so each {result.decimation} rows were averaged."
        )
        yield Note("oversampling", text)
    elif assessment.swing_samples >= OVERSAMPLED and (missing or assessment.swing_samples >= 4 * OVERSAMPLED):
        yield Note(
            "oversampling",
            f"Oversampling: the signals take about {assessment.swing_samples} samples to move, so one-step scores "
            "flatter any model. Judge it by its intervals.",
        )
    if assessment.cross_check is not None and not assessment.cross_check.passed:
        text = f"Frequency response: {assessment.cross_check.describe()} Try a larger or a nonlinear model."
        yield Note("frequency response", text)
    if result.dynamics is not None and "nonlinearity" in failed and result.channels.inputs:
        yield NONLINEAR
    if result.dynamics is not None:
        yield from _stability(result)
    if outlasts_record:
        text = "The record is shorter than two of the slowest time constant, so the gains are extrapolated."
        yield Note("short record", text)


def _stability(result: Fitted) -> Iterator[Note]:
    dynamics = result.dynamics
    assert dynamics is not None
    if any(score.diverged for score in result.scores if score.horizon == FREE_RUN):
        yield Note("divergence", "The free-run simulation diverges.")
    if np.any((dynamics.typical.slope.low > 0) | (dynamics.typical.slope.high < 0)):
        yield Note("integrator", "The plant integrates, as far as this record shows, so it has a slope and no gain.")
        return
    if dynamics.stability == "not established" and dynamics.typical.stability == "stable":
        yield Note("stability", "Stability is likely but not proven: only the large-sample bound shows it.")
    elif dynamics.stability == "unstable":
        yield Note("unstable", "Unstable: the plant has a growing pole, so it has no steady state in open loop.")
    elif dynamics.stability != "stable":
        text = "Stability not established: the data allows a pole that does not decay. A longer record will tell."
        yield Note("stability", text)


def _pairs(result: Fitted, chosen: Array) -> str:
    channels = result.channels
    names = [f"{channels.inputs[column]} -> {channels.measured[row]}" for row, column in np.argwhere(chosen)]
    rest = f" and {len(names) - MOST_PAIRS} more" if len(names) > MOST_PAIRS else ""
    return ", ".join(names[:MOST_PAIRS]) + rest
