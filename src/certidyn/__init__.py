"""System identification with a trustworthy bound on the model's error."""

from typing import Any

from certidyn import theory
from certidyn.control.adaptive import AdaptiveLQR
from certidyn.control.criterion import SafeGain
from certidyn.control.lqr import lqr
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation import estimators as _estimators  # noqa: F401
from certidyn.estimation.comparison import compare
from certidyn.estimation.fit import fit
from certidyn.estimation.monitor import Monitor
from certidyn.estimation.result import Result
from certidyn.estimation.tolerance import Tolerance
from certidyn.experiment import signals
from certidyn.experiment.design import design_input
from certidyn.experiment.explore import Explorer, explore
from certidyn.experiment.monte_carlo import monte_carlo
from certidyn.experiment.plan import plan
from certidyn.experiment.studies import Study
from certidyn.families.activations import leaky_relu
from certidyn.families.arx import ARX
from certidyn.families.bilinear import Bilinear
from certidyn.families.bilinear_system import BilinearSystem
from certidyn.families.features import Features
from certidyn.families.grey_box import GreyBox
from certidyn.families.jump import Jump
from certidyn.families.jump_system import JumpSystem
from certidyn.families.linear import Linear
from certidyn.families.linear_system import LinearSystem
from certidyn.families.narx import NARX
from certidyn.families.nonlinear import Nonlinear
from certidyn.families.simulation import simulate
from certidyn.families.state_space import StateSpace
from certidyn.io.read import read
from certidyn.io.saving import load, save
from certidyn.io.scan import scan
from certidyn.regression.constraints import Sparse
from certidyn.reporting import plots
from certidyn.reporting.report import report

__version__ = "0.1.1"

__all__ = [
    "ARX",
    "NARX",
    "AdaptiveLQR",
    "Bilinear",
    "BilinearSystem",
    "Explorer",
    "Features",
    "GreyBox",
    "InputError",
    "Jump",
    "JumpSystem",
    "Linear",
    "LinearSystem",
    "Monitor",
    "Nonlinear",
    "Result",
    "SafeGain",
    "Sparse",
    "StateSpace",
    "Study",
    "Tolerance",
    "Trajectory",
    "compare",
    "design_input",
    "explore",
    "fit",
    "leaky_relu",
    "load",
    "lqr",
    "monte_carlo",
    "plan",
    "plots",
    "read",
    "report",
    "save",
    "scan",
    "signals",
    "simulate",
    "theory",
]


def __getattr__(name: str) -> Any:
    """BestLinearModel needs scikit-learn, so it is imported when first used and is left out of `import *`."""
    if name != "BestLinearModel":
        raise AttributeError(f"module 'certidyn' has no attribute {name!r}")
    from certidyn.estimation.best_linear import BestLinearModel

    return BestLinearModel
