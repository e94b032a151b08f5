"""What can be promised of a gain, in words and numbers."""

import math
from typing import NamedTuple

import numpy as np

from certidyn.control.loop import ClosedLoop
from certidyn.control.lqr.riccati import GainSolution
from certidyn.control.lqr.synthesis import Synthesis
from certidyn.data.arrays import Array
from certidyn.guarantees.certificate import BEST_PREDICTOR
from certidyn.systems.linear_system import LinearSystem

DRAWS = 200
NOT_MARKOV = "The modes are no Markov chain: earlier modes or the state predict them. These gains assume one."


class Assurance(NamedTuple):
    K: Array
    grade: str
    cost_bound: float
    reasons: tuple[str, ...]
    samples_needed: float | None = None


def assure(synthesis: Synthesis, nominal: Array, *, keep: bool) -> Assurance:
    """The robust gain and its bound. With `keep`, or where there is no such gain, the `nominal` one is kept."""
    fit, given = synthesis.fit, nominal if keep else None
    if fit is None:
        solution = synthesis.nominal(nominal)
        return Assurance(nominal, "nominal" if solution else "none", solution.cost if solution else math.inf, ())
    certificate = fit.certificate
    if certificate.grade == "none" or certificate.undetermined:
        return Assurance(nominal, "none", math.inf, certificate.reasons)
    if synthesis.has_mode_memory:
        return Assurance(nominal, "none", math.inf, (NOT_MARKOV,))
    if not synthesis.has_set and fit.dynamics is None:
        return Assurance(
            nominal, "none", math.inf, ("The gains take the modes as known, so this fit cannot vouch for them.",)
        )
    if not synthesis.has_set:
        return _on_draws(synthesis, nominal)
    if (robust := synthesis.guaranteed(given)) is not None:
        return _over_the_set(synthesis, robust)
    rows = synthesis.further_rows(given)
    subject = "This gain cannot be shown to stabilise" if keep else "No gain stabilises"
    advice = (
        f"About {rows:,} more samples like these may do." if math.isfinite(rows) else "More such data will not help."
    )
    reasons = [f"{subject} every model within the bound, which is {certificate.grade}. {advice}"]
    reasons += [] if keep else ["The gain is the certainty-equivalent one: optimal if the model is exact."]
    if isinstance(synthesis.system, LinearSystem):
        reasons.append(_share_stabilised(_drawn_costs(synthesis, nominal)))
    return Assurance(nominal, "none", math.inf, tuple(reasons), rows)


def _over_the_set(synthesis: Synthesis, robust: GainSolution) -> Assurance:
    assert synthesis.fit is not None
    certificate, grade = synthesis.fit.certificate, synthesis.fit.certificate.grade
    reasons = [f"It holds with {100 * certificate.confidence:g}% confidence, under the assumptions of the fit."]
    if certificate.blocks:
        reasons.append("It also needs the modes to go on as a Markov chain that the state and the input do not steer.")
    if grade == "proven" and not synthesis.bounds_all_noise:
        grade = "approximate"
        reasons.append("The noise of a wholly known equation is only estimated. Fit with an offset to bound it.")
    return Assurance(robust.K, grade, robust.cost, (*reasons, *_about_the_predictor(synthesis)))


def _on_draws(synthesis: Synthesis, K: Array) -> Assurance:
    """For a fit with a hidden state: the loop, observer included, on plants drawn from the large-sample law."""
    assert synthesis.fit is not None
    costs = _drawn_costs(synthesis, K)
    reasons = (_share_stabilised(costs), *_about_the_predictor(synthesis))
    if np.isinf(costs).any():
        return Assurance(K, "none", math.inf, (*reasons, "Raise R for a gentler gain, or record more."))
    bound = np.quantile(costs, synthesis.fit.certificate.confidence, method="higher")
    return Assurance(K, "approximate", float(bound), reasons)


def _drawn_costs(synthesis: Synthesis, K: Array) -> Array:
    fit = synthesis.fit
    assert fit and isinstance(synthesis.system, LinearSystem)
    loop = ClosedLoop(synthesis.system, K, synthesis.weights)
    return np.array([loop.cost(plant) for plant in fit.sample(DRAWS, rng=0)])


def _share_stabilised(costs: Array) -> str:
    return f"The loop is stable on {np.isfinite(costs).sum()} of {len(costs)} plants drawn about the fit."


def _about_the_predictor(synthesis: Synthesis) -> tuple[str, ...]:
    if synthesis.fit is None or synthesis.fit.certificate.target != BEST_PREDICTOR:
        return ()
    return ("The fit's bound is about the best predictor of its form. Only the margins guard against the rest.",)
