"""The findings of a verdict: each cause of a level below "good" with its next step, and what else to know."""

from collections.abc import Iterator, Sequence

from certidyn.data.notes import Note, as_notes
from certidyn.estimation.results.assessment import Assessment
from certidyn.estimation.results.evidence import Evidence, Gain
from certidyn.estimation.results.scores import FREE_RUN
from certidyn.estimation.results.text import span
from certidyn.estimation.symptoms import OVERSAMPLED
from certidyn.guarantees.checks.rules import MISSING_DYNAMICS

MOST_PATHS = 3  # that one finding names
MIMIC_FEEDBACK = ("reversed", "late input", "controller")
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
MISSING = Note(
    "missing dynamics",
    "Missing dynamics: the residuals are not pure noise, so the gains and time constants may be further off than their "
    "intervals say. Try a larger model, or add the channels that disturb the plant.",
)
VAGUE = Note(
    "too little data",
    "The data does not pin the model down. Record more (certidyn plan MODEL --gain 10%), or apply a better input "
    "(certidyn design MODEL --gain 10%).",
)
DISTURBED = Note(
    "disturbed",
    "Noise or disturbances make up much of the log, so a free run cannot follow it. Use forecasts, or add the channels "
    "that disturb the plant (--disturbances).",
)


def unseen(excess: float) -> Note:
    return Note(
        "unseen rows",
        f"On rows that it has not seen, the model errs {excess:.1f} times as much as on the others. The plant may have "
        "changed or left the earlier range: fit the parts on their own, and compare them with certidyn check.",
    )


def of(evidence: Evidence) -> Iterator[Note]:
    """What holds whatever the level: first what calls for action, and then what is only good to know."""
    result = evidence.result
    yield from _gains(evidence)
    yield from _form(evidence)
    yield from _stability(evidence)
    if evidence.outlasts_record:
        text = "The record is shorter than two of the slowest time constant, so the gains are extrapolated."
        yield Note("short record", text)
    yield from feedback(result.assessment)
    if evidence.effects and (idle := [gain for gain in evidence.gains if gain.is_negligible and not gain.has_sign]):
        yield Note("no effect", f"No lasting effect shows for {_listed([gain.name for gain in idle])}.")
    yield from _oversampling(evidence)


def feedback(assessment: Assessment) -> Iterator[Note]:
    if assessment.fed_back and not any(symptom.code in MIMIC_FEEDBACK for symptom in assessment.symptoms):
        yield Note(
            "feedback",
            f"Feedback: {', '.join(assessment.fed_back)} appears to react to the measurements. The model is of the "
            "plant without its controller, and any missing dynamics bias it more than in open loop.",
        )


def _gains(evidence: Evidence) -> Iterator[Note]:
    """Each finding quotes the intervals that it rests on."""
    if unknown := [gain for gain in evidence.effects if not gain.is_established]:
        text = f"The gain is open for {_quoted(unknown)}. Hold each step until the response has settled, and repeat it."
        yield Note("open gain", text)
    if rough := [gain for gain in evidence.effects if gain.is_established and not gain.is_sharp]:
        text = f"The gain is known only roughly for {_quoted(rough)}. Record more: certidyn plan says how much."
        yield Note("too little data", text)
    if unproven := evidence.wide_proofs:
        text = f"The proof is wide for the gain of {_quoted(unproven)}. Record more: certidyn plan says how much."
        yield Note("too little data", text)


def _form(evidence: Evidence) -> Iterator[Note]:
    """What the checks hold against the form."""
    failed, notes = evidence.result.certificate.failed, list(as_notes(evidence.result.assessment.remedies))
    if not notes and evidence.has_response and "nonlinearity" in failed:
        notes.append(NONLINEAR)
    if any(name in MISSING_DYNAMICS for name in failed):
        notes.append(MISSING)
    if not notes and evidence.is_rejected and evidence.simulates:
        notes.append(INEXACT)
    yield from notes


def _stability(evidence: Evidence) -> Iterator[Note]:
    dynamics = evidence.result.dynamics
    if dynamics is None:
        return
    if any(score.diverged for score in evidence.result.scores if score.horizon == FREE_RUN):
        yield Note("divergence", "The free-run simulation diverges.")
    if dynamics.system.slope.any() and ((dynamics.slope.low > 0) | (dynamics.slope.high < 0)).any():
        yield Note("integrator", "The plant integrates, as far as this record shows, so it has a slope and no gain.")
    elif dynamics.stability == "not established" and dynamics.typical.stability == "stable":
        yield Note("stability", "Stability is likely but not proven: only the large-sample bound shows it.")
    elif dynamics.stability == "unstable":
        yield Note("unstable", "Unstable: the plant has a growing pole, so it has no steady state in open loop.")
    elif (
        dynamics.stability != "stable" and (slowest := dynamics.typical.radius_range[1]) >= 1 - 3 / evidence.result.rows
    ):
        doubt = "the data allows a pole that does not decay" if slowest >= 1 else "the slowest lag may outlast the log"
        yield Note("stability", f"Stability not established: {doubt}. Record for longer.")


def _oversampling(evidence: Evidence) -> Iterator[Note]:
    result, swing = evidence.result, evidence.result.assessment.swing_samples
    if result.decimation > 1 and not result.is_at_reading_rate:
        text = f"the log is much faster than its dynamics, so each {result.decimation} rows were averaged."
        yield Note("oversampling", f"Oversampling: {text}")
    elif swing >= OVERSAMPLED * (1 if evidence.is_rejected else 4):
        text = f"the signals take about {swing} samples to move, so one-step scores flatter any model."
        yield Note("oversampling", f"Oversampling: {text}")


def _quoted(gains: Sequence[Gain]) -> str:
    return _listed([f"{gain.name} ({span(gain.low, gain.high)})" for gain in gains])


def _listed(names: Sequence[str]) -> str:
    rest = f" and {len(names) - MOST_PATHS} more" if len(names) > MOST_PATHS else ""
    return ", ".join(names[:MOST_PATHS]) + rest
