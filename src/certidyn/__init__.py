"""System identification with a trustworthy bound on the model's error."""

from certidyn import theory
from certidyn.control.adaptive import AdaptiveLQR
from certidyn.control.criterion import SafeGain
from certidyn.control.lqr import lqr
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.fit import fit
from certidyn.estimation.monitor import Monitor
from certidyn.estimation.result import Result
from certidyn.estimation.tolerance import Tolerance
from certidyn.experiment.monte_carlo import monte_carlo
from certidyn.experiment.plan import plan
from certidyn.experiment.studies import Study
from certidyn.families.arx import ARX
from certidyn.families.bilinear import Bilinear
from certidyn.families.bilinear_system import BilinearSystem
from certidyn.families.jump import Jump
from certidyn.families.jump_system import JumpSystem
from certidyn.families.linear import Linear
from certidyn.families.linear_system import LinearSystem
from certidyn.families.simulation import simulate
from certidyn.io.read import read
from certidyn.io.saving import load, save

__version__ = "0.1.0"

__all__ = [
    "ARX",
    "AdaptiveLQR",
    "Bilinear",
    "BilinearSystem",
    "InputError",
    "Jump",
    "JumpSystem",
    "Linear",
    "LinearSystem",
    "Monitor",
    "Result",
    "SafeGain",
    "Study",
    "Tolerance",
    "Trajectory",
    "fit",
    "load",
    "lqr",
    "monte_carlo",
    "plan",
    "read",
    "save",
    "simulate",
    "theory",
]
