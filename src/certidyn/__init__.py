"""System identification with a trustworthy bound on the model's error."""

from typing import Any

from certidyn import theory
from certidyn.control.lqr.adaptive import AdaptiveLQR
from certidyn.control.lqr.lqr import lqr
from certidyn.control.lqr.safe_gain import SafeGain
from certidyn.control.mpc.mpc import mpc
from certidyn.control.observer.observer import observer
from certidyn.control.pid.pid import pid
from certidyn.control.pid.safe_pid import SafePID
from certidyn.data.errors import InputError
from certidyn.data.frequency_data import FrequencyData
from certidyn.data.periodic import periodic_runs
from certidyn.data.trajectory import Trajectory
from certidyn.data.version import __version__ as __version__
from certidyn.estimation.results.result import Result
from certidyn.experiment import signals
from certidyn.experiment.design.design import design_input
from certidyn.experiment.explore.explore import Explorer, explore
from certidyn.experiment.monitor.monitor import Monitor
from certidyn.experiment.monitor.tolerance import Tolerance
from certidyn.experiment.plan.plan import plan
from certidyn.experiment.study.monte_carlo import monte_carlo
from certidyn.experiment.study.study import Study
from certidyn.families.activations import leaky_relu
from certidyn.families.arx.structure import ARX
from certidyn.families.bilinear.structure import Bilinear
from certidyn.families.bilinear.system import BilinearSystem
from certidyn.families.features.structure import Features
from certidyn.families.grey_box.structure import GreyBox
from certidyn.families.jump.structure import Jump
from certidyn.families.jump.system import JumpSystem
from certidyn.families.linear.structure import Linear
from certidyn.families.narx.structure import NARX
from certidyn.families.nonlinear.structure import Nonlinear
from certidyn.families.nonlinear_state_space.structure import NonlinearStateSpace
from certidyn.families.physical.axis import Axis
from certidyn.families.physical.thermal import Thermal
from certidyn.families.state_space.structure import NoisyStates, StateSpace
from certidyn.families.transfer_function.structure import TransferFunction
from certidyn.fleet.survey import survey
from certidyn.io.exporting import export
from certidyn.io.logs.scan import scan
from certidyn.io.read import read
from certidyn.io.responses import read_response
from certidyn.io.saved.saving import load, save
from certidyn.regression.constraints import Sparse
from certidyn.reporting import plots
from certidyn.reporting.report import report
from certidyn.selection.check.check import check
from certidyn.selection.comparison import compare
from certidyn.selection.fit import fit
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.simulation import simulate

__all__ = [
    "ARX",
    "NARX",
    "AdaptiveLQR",
    "Axis",
    "Bilinear",
    "BilinearSystem",
    "Explorer",
    "Features",
    "FrequencyData",
    "GreyBox",
    "InputError",
    "Jump",
    "JumpSystem",
    "Linear",
    "LinearSystem",
    "Monitor",
    "NoisyStates",
    "Nonlinear",
    "NonlinearStateSpace",
    "Result",
    "SafeGain",
    "SafePID",
    "Sparse",
    "StateSpace",
    "Study",
    "Thermal",
    "Tolerance",
    "Trajectory",
    "TransferFunction",
    "check",
    "compare",
    "design_input",
    "explore",
    "export",
    "fit",
    "leaky_relu",
    "load",
    "lqr",
    "monte_carlo",
    "mpc",
    "observer",
    "periodic_runs",
    "pid",
    "plan",
    "plots",
    "read",
    "read_response",
    "report",
    "save",
    "scan",
    "signals",
    "simulate",
    "survey",
    "theory",
]


def __getattr__(name: str) -> Any:
    """BestLinearModel needs scikit-learn, so it is imported when first used and is left out of `import *`."""
    if name != "BestLinearModel":
        raise AttributeError(f"module 'certidyn' has no attribute {name!r}")
    from certidyn.estimation.best_linear import BestLinearModel

    return BestLinearModel
