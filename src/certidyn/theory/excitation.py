"""What the best input can do for a stable system with a known B.

The noise is standard Gaussian, `power` is the mean of |u[t]|^2, and delta is 1 - confidence. Source: Jedra and
Proutiere, "Linear System Identification: Sample Complexity Lower Bounds and Optimal Algorithms", part II.C.
"""

import math

from numpy.typing import ArrayLike

from certidyn.data.arrays import as_confidence, as_positive
from certidyn.experiment.design.design import design_input
from certidyn.families.linear.structure import Linear
from certidyn.systems.linear_system import LinearSystem
from certidyn.theory.lower_bounds import dimension_level


def best_information(A: ArrayLike, B: ArrayLike, power: float) -> float:
    """The largest lambda_min(power Gamma_u + Gamma) over periodic inputs: the information per sample about A.

    This is the upper end of `design_input`'s gap, on a grid of frequencies that resolves the slowest pole.
    """
    system = LinearSystem(A, B, noise_cov=1.0)
    design = design_input(system, power=power, structure=Linear(B=system.B, offset=False))
    return design.information * (1 + design.gap)


def controlled_dimension_lower_rate(
    A: ArrayLike, B: ArrayLike, power: float, tolerance: float, *, confidence: float = 0.95
) -> float:
    """The remark after Theorem 4: any input needs c (log(1 / delta) + d) / (tolerance^2 `best_information`) samples."""
    return dimension_level(LinearSystem(A).state_size, tolerance, confidence) / best_information(A, B, power)


def active_learning_rate(
    A: ArrayLike, B: ArrayLike, power: float, tolerance: float, *, confidence: float = 0.95
) -> float:
    """Theorem 9: as delta tends to 0, active learning needs C log(1 / delta) / (tolerance^2 `best_information`)."""
    level = -math.log(1 - as_confidence(confidence)) / as_positive(tolerance, "tolerance") ** 2
    return level / best_information(A, B, power)
