"""Contract cases of the models with activations, process models and constraints."""

from nonlinear_plants import activated_run, process_run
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
    "sparse": (Constrained(cd.Linear(), Sparse()), lambda seed: white_run(SECOND_ORDER, 800, seed)),
    "arx, lasso": (Constrained(cd.ARX(2, 2, 1), Penalty("l1", 1e-3)), lambda seed: white_run(SECOND_ORDER, 800, seed)),
}
