"""The function that fits each kind of structure. A structure says what a model is, and knows nothing of its fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from certidyn.data.errors import InputError
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.linearised import Linearised
from certidyn.estimation.options import Options
from certidyn.estimation.regress import fit_regression
from certidyn.estimation.results.result import Result
from certidyn.estimation.structure import Regression
from certidyn.families.arx.fit import fit_arx
from certidyn.families.arx.structure import ARX
from certidyn.families.constrained import Constrained
from certidyn.families.constrained_fit import fit_constrained
from certidyn.families.grey_box.fit import fit_grey_box
from certidyn.families.grey_box.structure import GreyBox
from certidyn.families.jump.hidden_fit import fit_hidden
from certidyn.families.jump.structure import HiddenJump
from certidyn.families.linear.structure import Linear
from certidyn.families.narx.fit import fit_narx
from certidyn.families.narx.structure import NARX
from certidyn.families.nonlinear.fit import fit_nonlinear
from certidyn.families.nonlinear.structure import Nonlinear
from certidyn.families.nonlinear_state_space.fit import fit_network
from certidyn.families.nonlinear_state_space.structure import NonlinearStateSpace
from certidyn.families.physical.axis import Axis
from certidyn.families.physical.thermal import Thermal
from certidyn.families.state_space.noisy_states import fit_noisy_states
from certidyn.families.state_space.structure import NoisyStates, StateSpace
from certidyn.families.transfer_function.structure import TransferFunction
from certidyn.selection.state_space import fit_state_space
from certidyn.systems.structure import Structure


def fit_structure(structure: Structure, runs: Sequence[Trajectory], options: Options) -> Result:
    """Fit a structure by the function that `FITTERS` has for its class, or else for its nearest base."""
    for kind in type(structure).__mro__:
        if kind in FITTERS:
            return FITTERS[kind](structure, runs, options)
    raise InputError(f"Got {structure!r} as the structure; give one such as Linear() or ARX(), or leave it out.")


def _fit_linear(structure: Linear, runs: Sequence[Trajectory], options: Options) -> Result:
    if structure.constraint is None:
        return fit_regression(structure, runs, options)
    return fit_constrained(Constrained(replace(structure, constraint=None), structure.constraint), runs, options)


def _fit_linearised(point: Linearised, runs: Sequence[Trajectory], options: Options) -> Result:
    whole = fit_structure(point.structure, runs, options)
    return whole.linearise(None if point.is_steady else point.state, point.inputs)


def _fit_transfer_function(structure: TransferFunction, runs: Sequence[Trajectory], options: Options) -> Result:
    from certidyn.families.transfer_function.fit import TransferFunctionFit  # which loads Numba

    return TransferFunctionFit(structure, runs, options).result()


FITTERS: dict[type, Callable[[Any, Sequence[Trajectory], Options], Result]] = {
    ARX: fit_arx,
    Axis: Axis.fit,
    Constrained: fit_constrained,
    GreyBox: fit_grey_box,
    HiddenJump: fit_hidden,
    Linear: _fit_linear,
    Linearised: _fit_linearised,
    NARX: fit_narx,
    NoisyStates: fit_noisy_states,
    Nonlinear: fit_nonlinear,
    NonlinearStateSpace: fit_network,
    Regression: fit_regression,
    StateSpace: fit_state_space,
    Thermal: Thermal.fit,
    TransferFunction: _fit_transfer_function,
}
