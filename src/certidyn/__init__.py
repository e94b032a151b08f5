"""System identification with a trustworthy bound on the model's error."""

from certidyn import theory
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
from certidyn.families.linear import Linear
from certidyn.families.linear_system import LinearSystem
from certidyn.families.simulation import simulate
from certidyn.io.read import read
from certidyn.io.saving import load, save

__version__ = "0.1.0"

__all__ = [
    "ARX",
    "InputError",
    "Linear",
    "LinearSystem",
    "Monitor",
    "Result",
    "Study",
    "Tolerance",
    "Trajectory",
    "fit",
    "load",
    "monte_carlo",
    "plan",
    "read",
    "save",
    "simulate",
    "theory",
]
