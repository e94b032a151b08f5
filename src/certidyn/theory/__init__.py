"""The quantities of the source papers, for researchers.

Whatever hides a universal constant has `rate` in its name. A rate is computed with that constant set to 1: it shows
how things scale, and is no guarantee. The other functions are explicit and hold as they stand.
"""

from certidyn.theory.gramians import (
    gramian_perturbation_bound,
    gramian_sum,
    power_norm_sum,
    scalar_gramian_sum,
    toeplitz_norm,
)
from certidyn.theory.lower_bounds import (
    confusing_model,
    controlled_lower_bound,
    dimension_lower_rate,
    lower_bound,
    scalar_lower_rate,
    stopping_lower_bound,
)
from certidyn.theory.upper_rates import (
    least_squares_rate,
    marginal_rate,
    spectrum_concentration_rate,
    stopping_rate,
)

__all__ = [
    "confusing_model",
    "controlled_lower_bound",
    "dimension_lower_rate",
    "gramian_perturbation_bound",
    "gramian_sum",
    "least_squares_rate",
    "lower_bound",
    "marginal_rate",
    "power_norm_sum",
    "scalar_gramian_sum",
    "scalar_lower_rate",
    "spectrum_concentration_rate",
    "stopping_lower_bound",
    "stopping_rate",
    "toeplitz_norm",
]
