"""Every structure refuses a switch that is neither true nor false."""

import inspect

import numpy as np
import pytest

import certidyn as cd
from certidyn.io.saved.kinds import KINDS
from certidyn.systems.structure import Structure

NEEDED = {"GreyBox": (abs, {"rate": 1.0}), "Process": (1,), "HiddenJump": (2,), "Nonlinear": (cd.leaky_relu(0.5),)}
SWITCHES = [
    (kind.python_class, name)
    for kind in KINDS
    if issubclass(kind.python_class, Structure) and kind.home.startswith("families.")
    for name, parameter in inspect.signature(kind.python_class.__init__).parameters.items()
    if parameter.annotation in (bool, bool | None)
]


@pytest.mark.parametrize(("structure", "name"), SWITCHES)
def test_a_switch_takes_only_true_or_false(structure, name):
    arguments = NEEDED.get(structure.__name__, ())
    for wrong in ("False", 0.5, [False], 2):
        with pytest.raises(cd.InputError, match=f"{name} must be True or False"):
            structure(*arguments, **{name: wrong})
    assert getattr(structure(*arguments, **{name: np.False_}), name) is False
