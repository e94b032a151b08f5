"""Contract cases of the models with activations, equations, transfer functions and constraints."""

from nonlinear_plants import activated_run, pendulum, pendulum_run, process_run, tank_model, tank_run
from support import SECOND_ORDER, white_run

import certidyn as cd
from certidyn.families.activations import leaky_relu
from certidyn.families.constrained import Constrained
from certidyn.families.grey_box.structure import GreyBox
from certidyn.families.nonlinear.structure import Nonlinear
from certidyn.regression.constraints import Penalty, Sparse

CASES = {
    "leaky relu": (Nonlinear(leaky_relu(0.5)), lambda seed: activated_run(leaky_relu(0.5), seed)),
    "tanh, inputs outside": (
        Nonlinear("tanh", form="outside"),
        lambda seed: activated_run("tanh", seed, form="outside"),
    ),
    "first order plus dead time": (GreyBox.first_order(), process_run),
    "transfer function": (cd.TransferFunction(), process_run),
    "grey box": (tank_model(substeps=1), lambda seed: tank_run(seed, 120)),
    "function": (Nonlinear(function=pendulum, parameters={"gravity": 1.0, "friction": (0.1, 0, 5)}), pendulum_run),
    "sparse": (Constrained(cd.Linear(), Sparse()), lambda seed: white_run(SECOND_ORDER, 800, seed)),
    "arx, lasso": (Constrained(cd.ARX(2, 2, 1), Penalty("l1", 1e-3)), lambda seed: white_run(SECOND_ORDER, 800, seed)),
}
