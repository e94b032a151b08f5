"""The quantities of the source papers, for researchers.

Whatever hides a universal constant has `rate` in its name. A rate is computed with that constant set to 1: it shows
how things scale, and is no guarantee. The other functions are explicit and hold as they stand.
"""

from certidyn.theory.assumptions import forgetting, one_point_convexity, sub_trajectory, truncated_states
from certidyn.theory.best_linear import dither, gaussian_width, projected_descent_rate, single_index_scale
from certidyn.theory.excitation import active_learning_rate, best_information, controlled_dimension_lower_rate
from certidyn.theory.gradient_descent import activation_descent_rate, descent_rate, linear_descent_rate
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
from certidyn.theory.switching import bilinear_rate, jump_rate
from certidyn.theory.upper_rates import (
    least_squares_rate,
    marginal_rate,
    spectrum_concentration_rate,
    stopping_rate,
)

__all__ = [
    "activation_descent_rate",
    "active_learning_rate",
    "best_information",
    "bilinear_rate",
    "confusing_model",
    "controlled_dimension_lower_rate",
    "controlled_lower_bound",
    "descent_rate",
    "dimension_lower_rate",
    "dither",
    "forgetting",
    "gaussian_width",
    "gramian_perturbation_bound",
    "gramian_sum",
    "jump_rate",
    "least_squares_rate",
    "linear_descent_rate",
    "lower_bound",
    "marginal_rate",
    "one_point_convexity",
    "power_norm_sum",
    "projected_descent_rate",
    "scalar_gramian_sum",
    "scalar_lower_rate",
    "single_index_scale",
    "spectrum_concentration_rate",
    "stopping_lower_bound",
    "stopping_rate",
    "sub_trajectory",
    "toeplitz_norm",
    "truncated_states",
]
