"""What can be promised of a gain, in words and numbers."""

import math
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from certidyn.control.loop import EXPOSED, outside
from certidyn.control.lqr.riccati import GainSolution
from certidyn.control.lqr.synthesis import Synthesis
from certidyn.data.arrays import Array
from certidyn.data.notes import Note
from certidyn.guarantees.certificate import BEST_PREDICTOR

NOT_MARKOV = "The modes are no Markov chain: earlier modes or the state predict them. These gains assume one."
CAUTIONS = 4.0 ** np.arange(1, 9)  # factors on R, which are tried in turn for a gain that holds on every draw
RARE_CAUTIONS = 2  # how many further ones the few plants outside the confidence level are worth
SPARE_CAUTION = 2  # a gain that only just holds on the draws would ring on plants like them


class Assurance(NamedTuple):
    K: Array
    grade: str
    cost_bound: float
    reasons: tuple[str, ...]
    samples_needed: float | None = None


def assure(synthesis: Synthesis, nominal: Array, *, keep: bool) -> Assurance:
    """The robust gain and its bound. With `keep`, or where there is no such gain, the `nominal` one is kept."""
    assurance = _assured(synthesis, nominal, keep=keep)
    if not synthesis.is_exposed(assurance.K):
        return assurance
    cure = "Raise R for a gentler gain, or test with quick moves to rule one out."
    return assurance._replace(reasons=(*assurance.reasons, Note("resonance", f"{EXPOSED} {cure}")))


def _assured(synthesis: Synthesis, nominal: Array, *, keep: bool) -> Assurance:
    fit, given = synthesis.fit, nominal if keep else None
    if fit is None:
        cost = synthesis.cost(nominal)
        return Assurance(nominal, "nominal" if math.isfinite(cost) else "none", cost, ())
    certificate = fit.certificate
    if certificate.grade == "none" or certificate.undetermined:
        return Assurance(nominal, "none", math.inf, certificate.reasons)
    if synthesis.has_mode_memory:
        return Assurance(nominal, "none", math.inf, (NOT_MARKOV,))
    if not synthesis.has_set and not synthesis.subject.draws:
        reason = "The gains take the modes as known" if synthesis.system.modes else "There are no plants to draw"
        return Assurance(nominal, "none", math.inf, (f"{reason}, so this fit cannot vouch for the controller.",))
    robust = synthesis.guaranteed(given) if synthesis.has_set else None
    if robust is not None and fit.rivals is None:
        return _over_the_set(synthesis, robust)
    if robust is not None and not keep and synthesis.is_exposed(robust.K):
        robust = None
    if robust is not None and np.isfinite(costs := _drawn_costs(synthesis, robust.K)).all():
        assurance = _over_the_set(synthesis, robust)
        bound = max(assurance.cost_bound, _quantile(synthesis, costs))
        return assurance._replace(cost_bound=bound, reasons=(*assurance.reasons, _share_stabilised(costs)))
    if not synthesis.has_set or fit.rivals is not None:
        return _on_draws(synthesis, nominal, keep=keep)
    rows = synthesis.further_rows(given)
    subject = "This gain cannot be shown to stabilise" if keep else "No gain stabilises"
    advice = (
        f"About {rows:,} more samples like these may do." if math.isfinite(rows) else "More such data will not help."
    )
    reasons = [f"{subject} every model within the bound, which is {certificate.grade}. {advice}"]
    reasons += [] if keep else ["The gain is the certainty-equivalent one: optimal if the model is exact."]
    if synthesis.subject.draws:
        reasons.append(_share_stabilised(_drawn_costs(synthesis, nominal)))
    return Assurance(nominal, "none", math.inf, tuple(reasons), rows)


def _over_the_set(synthesis: Synthesis, robust: GainSolution) -> Assurance:
    assert synthesis.fit is not None
    certificate, grade = synthesis.fit.certificate, synthesis.fit.certificate.grade
    reasons = [
        f"It holds over the fit's whole {100 * certificate.confidence:g}% confidence set, under the fit's assumptions."
    ]
    if certificate.blocks:
        reasons.append("It also needs the modes to go on as a Markov chain that the state and the input do not steer.")
    if grade == "proven" and not synthesis.bounds_all_noise:
        grade = "approximate"
        reasons.append("The noise of a wholly known equation is only estimated. Fit with an offset to bound it.")
    return Assurance(robust.K, grade, robust.cost, (*reasons, *_about_the_predictor(synthesis)))


def _on_draws(synthesis: Synthesis, K: Array, *, keep: bool) -> Assurance:
    """The loop, observer included, on plants drawn from the large-sample law. A gain that fails is made gentler."""
    costs, reasons = _drawn_costs(synthesis, K), _about_the_predictor(synthesis)
    failing = int(np.isinf(costs).sum())
    if not keep and (failing or synthesis.is_exposed(K)) and (gentler := _gentler(synthesis, K, costs)) is not None:
        where = f"{failing} of the drawn plants" if failing else "a light resonance that the log leaves room for"
        factor, K, costs = gentler
        text = f"The optimal gain is unstable on {where}, so this one is for {factor:g} times R."
        reasons = (Note("gentler", f"{text} A longer test with quick moves would allow more."), *reasons)
    if np.isinf(costs).any():
        advice = "Raise R for a gentler gain, or record more." if keep else "Record more, with larger or longer steps."
        return Assurance(K, "none", math.inf, (_share_stabilised(costs), *reasons, advice))
    return Assurance(K, "approximate", _quantile(synthesis, costs), (_share_stabilised(costs), *reasons))


def _gentler(synthesis: Synthesis, K: Array, costs: Array) -> tuple[float, Array, Array] | None:
    """A factor on R whose gain holds, with that gain and its costs on the draws; None if there is no better one than K.

    It must hold at the fit's confidence level, and if it can, on an unseen resonance. The few other draws are given up
    if they would cost much more.
    """
    assert synthesis.fit is not None
    weights, draws = synthesis.weights, synthesis.subject.draws
    allowed = outside(len(draws), synthesis.fit.certificate.confidence)

    def gain(factor: float) -> Array | None:
        return replace(synthesis, weights=replace(weights, R=factor * weights.R)).optimal_gain

    failing = list(compress(draws, np.isinf(costs)))
    # For each factor: whether too many draws fail, whether the loop is exposed, and whether any draw fails.
    faults = {1.0: (len(failing) > allowed, synthesis.is_exposed(K), bool(failing))}
    for factor in CAUTIONS.tolist():
        enough = sum(not (too_many or is_exposed) for too_many, is_exposed, _ in faults.values())
        if not any(min(faults.values())) or enough > RARE_CAUTIONS or (other := gain(factor)) is None:
            break
        failing = list(compress(failing, np.isinf(synthesis.costs(other, failing))))
        faults[factor] = len(failing) > allowed, synthesis.is_exposed(other), bool(failing)
    factor = min(faults, key=faults.__getitem__)
    if factor == 1:
        return None
    factor *= SPARE_CAUTION if np.isinf(costs).any() else 1
    if (safer := gain(factor)) is None:
        return None
    others = _drawn_costs(synthesis, safer)
    return (factor, safer, others) if np.isinf(others).sum() <= np.isinf(costs).sum() else None


def _drawn_costs(synthesis: Synthesis, K: Array) -> Array:
    return synthesis.costs(K, synthesis.subject.draws)


def _quantile(synthesis: Synthesis, costs: Array) -> float:
    assert synthesis.fit is not None
    return float(np.quantile(costs, synthesis.fit.certificate.confidence, method="higher"))


def _share_stabilised(costs: Array) -> Note:
    return Note(
        "draws", f"The loop is stable on {np.isfinite(costs).sum()} of {len(costs)} plants drawn about the fit."
    )


def _about_the_predictor(synthesis: Synthesis) -> tuple[str, ...]:
    if synthesis.fit is None or synthesis.fit.certificate.target != BEST_PREDICTOR:
        return ()
    return ("The fit's bound is about the best predictor of its form. Only the margins guard against the rest.",)
