"""The stopping rule of Jedra and Proutiere, kept as the baseline."""

import math
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import as_positive
from certidyn.data.errors import InputError, unknown_name
from certidyn.experiment.monitor.goal import Goal
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.guarantees.grading import Record

NAME = "jedra-proutiere"


@dataclass(frozen=True)
class ChernoffRule:
    """Stop once the smallest eigenvalue of V exceeds both `mu` and beta, where, with l = alpha mu / (1 - alpha),

        beta = 4 sigma^2 / ((1 - alpha) eps^2) * log(5^n det(I + V / l)^(1/2) / delta).

    Source: Jedra and Proutiere, "Linear System Identification: Sample Complexity Lower Bounds and Optimal
    Algorithms", Theorem 8. Without `mu`, it is the least that beta can be.
    """

    alpha: float
    mu: float | None

    def check(self, goal: Goal) -> None:
        covers = (
            isinstance(goal.criterion, Tolerance) and goal.criterion.is_radius and goal.noise.covariance is not None
        )
        if not covers or goal.layout.blocks or len(goal.layout.groups) > 1 or goal.noise.has_measurement_noise:
            raise InputError(
                f"The rule {NAME!r} needs noise_cov, a tolerance on the spectral norm, no measurement noise, and the "
                "same unknown entries in every row. Use the default rule otherwise."
            )

    def shortfall(self, goal: Goal, record: Record) -> float:
        assert isinstance(goal.criterion, Tolerance) and goal.criterion.radius and goal.noise.covariance is not None
        variance = np.linalg.eigvalsh(goal.noise.covariance)[-1]
        scale = 4 * variance / ((1 - self.alpha) * goal.criterion.radius**2)
        level = len(goal.layout.targets) * math.log(5) - math.log(goal.delta)
        mu = self.mu or scale * level + 1e-300
        values = np.linalg.svd(record.solutions[0].root, compute_uv=False) ** 2
        beta = scale * (level + np.log1p(values * (1 - self.alpha) / (self.alpha * mu)).sum() / 2)
        return math.sqrt(max(beta, mu) / values[-1])


def as_rule(rule: str | ChernoffRule | None, alpha: float | None, mu: float | None) -> ChernoffRule | None:
    """The baseline rule, if it was asked for."""
    if isinstance(rule, str) and rule not in ("default", NAME):
        raise unknown_name("rule", rule, ("default", NAME))
    if rule != NAME:
        if alpha is not None or mu is not None:
            raise InputError(f"alpha and mu belong to the rule {NAME!r}. Select it, or leave them out.")
        return rule if isinstance(rule, ChernoffRule) else None
    alpha = 0.1 if alpha is None else as_positive(alpha, "alpha")
    if alpha >= 1:
        raise InputError(f"alpha must lie between 0 and 1; got {alpha}.")
    return ChernoffRule(alpha, None if mu is None else as_positive(mu, "mu"))
