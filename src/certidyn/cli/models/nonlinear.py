"""The options of the nonlinear models, and of constraints."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from certidyn.cli.models import lifted, linear
from certidyn.cli.models.choice import ITERATIONS, Argument, ModelChoice, option
from certidyn.cli.options.values import numbers
from certidyn.data.errors import InputError, unknown_name
from certidyn.families.activations import Activation, as_activation, leaky_relu
from certidyn.families.constrained import Constrained
from certidyn.families.nonlinear.structure import Nonlinear
from certidyn.regression.constraints import Constraint, L1Ball, LowRank, Penalty, Sparse
from certidyn.systems.structure import Structure

CONSTRAINTS: dict[str, Any] = {"sparse": Sparse, "l1": L1Ball, "rank": LowRank, "lasso": partial(Penalty, "l1")}


def _activation(text: str, flag: str) -> Activation:
    name, _, leakage = text.partition(":")
    named = as_activation(name)
    if leakage and named != leaky_relu():
        raise InputError(f"{flag} is {text!r}, but only leaky-relu takes a number, as in leaky-relu:0.2.")
    return leaky_relu(numbers(leakage, flag)) if leakage else named


def _constraint(text: str, flag: str) -> Constraint:
    name, _, level = text.partition(":")
    if name not in CONSTRAINTS:
        raise unknown_name("constraint", name, CONSTRAINTS)
    return CONSTRAINTS[name](numbers(level or None, flag))


def constrainable(model: ModelChoice) -> ModelChoice:
    """A regression model that also takes --constraint."""

    def build(constraint: Constraint | None = None, **settings: Any) -> Structure:
        structure: Any = model.build(**settings)
        return structure if constraint is None else Constrained(structure, constraint)

    return ModelChoice(build, model.arguments | {"constraint": Argument("constraint", _constraint)})


def _nonlinear(**settings: Any) -> Nonlinear:
    if "activation" not in settings:
        raise InputError("The model 'nonlinear' needs --activation: leaky-relu:0.5, relu, softplus or tanh.")
    return Nonlinear(**settings)


STATE_EQUATION = {
    "activation": Argument("activation", _activation),
    "inputs_outside": Argument("form", lambda given, flag: "outside"),
    "solver": Argument("method", lifted.as_text),
    "learning_rate": Argument("learning_rate"),
    "burn_in": Argument("burn_in"),
}
MODELS = {name: constrainable(model) for name, model in linear.MODELS.items()} | {
    "features": constrainable(lifted.MODELS["features"]),
    "nonlinear": ModelChoice(_nonlinear, linear.MODELS["linear"].arguments | STATE_EQUATION | ITERATIONS),
}


@dataclass(frozen=True, kw_only=True)
class NonlinearOptions:
    constraint: Annotated[
        str | None,
        option("--constraint", "KIND[:LEVEL]", "sparse, l1, rank or lasso; the level is chosen if left out."),
    ] = None
    activation: Annotated[str | None, option("--activation", "NAME", "leaky-relu:0.5, relu, softplus or tanh.")] = None
    inputs_outside: Annotated[bool, option("--inputs-outside", None, "Add B u after the activation.")] = False
    solver: Annotated[str | None, option("--solver", "NAME", "auto, or gradient for fixed-step descent.")] = None
    learning_rate: Annotated[str | None, option("--learning-rate", "RATE", "The step of gradient descent.")] = None
    iterations: Annotated[str | None, option("--iterations", "N", "The most iterations of the solver.")] = None
    burn_in: Annotated[str | None, option("--burn-in", "N", "First rows of each run to leave out.")] = None
