"""The options that say what to fit. Each module here holds those of some families."""

from dataclasses import dataclass
from typing import Annotated

from certidyn.cli.models import lifted, linear, nonlinear, outputs, physical, transfer_function
from certidyn.cli.models.choice import option
from certidyn.data.errors import InputError, unknown_name
from certidyn.systems.structure import Structure

MODELS = linear.MODELS | outputs.MODELS | lifted.MODELS | nonlinear.MODELS | transfer_function.MODELS | physical.MODELS


@dataclass(frozen=True, kw_only=True)
class ModelOptions(
    physical.PhysicalOptions,
    nonlinear.NonlinearOptions,
    lifted.LiftedOptions,
    transfer_function.TransferFunctionOptions,
    outputs.OutputOptions,
    linear.LinearOptions,
):
    model: Annotated[
        str | None, option("--model", "NAME", f"One of {', '.join(MODELS)}. Chosen from the data if left out.")
    ] = None

    def structure(self, are_states: bool) -> Structure | None:
        """The structure that the options describe, or None if they leave it all to the data.

        Without --model, it is the first model that takes all the options given.
        """
        given = {
            name: value for name, value in vars(self).items() if value not in (None, False, []) and name != "model"
        }
        if self.model is None and not given:
            return None
        fitting = [name for name, model in MODELS.items() if set(given) <= set(model.arguments)]
        name = self.model or next((name for name in fitting if are_states or name != "linear"), "linear")
        if name.lower() not in MODELS:
            raise unknown_name("model", name, MODELS)
        build, arguments = MODELS[name.lower()]
        settings = {}
        for field, value in given.items():
            flag = "--" + field.replace("_", "-")
            if field not in arguments:
                raise InputError(f"{flag} does not apply to the model {name!r}. Leave it out, or change --model.")
            settings[arguments[field].name] = arguments[field].parse(value, flag)
        return build(**settings)
