"""The options that say what becomes of a controller."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np

from certidyn.cli.options.groups import panel
from certidyn.cli.options.values import check_destinations
from certidyn.control.running import Running
from certidyn.io.export import write_csv
from certidyn.io.files import replacing
from certidyn.io.saved.saving import save, to_json

_output = panel("Output")


@dataclass(frozen=True, kw_only=True)
class ControllerOutputs:
    trial: Annotated[Path | None, _output("--simulate", "FILE", "Write a closed-loop run as CSV.")] = None
    steps: Annotated[int, _output("--steps", "N", "The length of that run.")] = 500
    destination: Annotated[Path | None, _output("--save", "FILE", "Save the controller.")] = None
    as_json: Annotated[bool, _output("--json", None, "Print the document that --save writes.")] = False

    def check(self, model: Path) -> None:
        check_destinations({"--save": self.destination, "--simulate": self.trial}, [model])

    def write(self, controller: Running) -> None:
        if self.trial is not None:
            run = controller.simulate(self.steps, rng=0)[: self.steps]
            with replacing(self.trial) as file:
                table = np.column_stack([run.time, run.drive, run.measured])
                write_csv(file, ["time", *run.input_names, *run.names], [table])
        if self.destination is not None:
            save(controller, self.destination)
        print(to_json(controller) if self.as_json else f"{controller}\n", end="")
