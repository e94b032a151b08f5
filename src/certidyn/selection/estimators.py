"""Importing this registers every estimator with `fit`."""

from certidyn.families import constrained_fit as constrained
from certidyn.families.grey_box import fit as grey_box
from certidyn.families.grey_box import process_fit as process
from certidyn.families.jump import hidden_fit as hidden
from certidyn.families.nonlinear import fit as nonlinear
from certidyn.selection import output_models

__all__ = ["constrained", "grey_box", "hidden", "nonlinear", "output_models", "process"]
