"""Importing this registers every estimator with `fit`."""

from certidyn.estimation import constrained, grey_box, hidden, nonlinear, output_models, process

__all__ = ["constrained", "grey_box", "hidden", "nonlinear", "output_models", "process"]
