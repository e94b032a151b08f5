"""certidyn example"""

from importlib.resources import as_file, files
from pathlib import Path
from typing import Annotated

import typer

from certidyn.data.errors import InputError
from certidyn.io.files import replacing
from certidyn.io.read import read
from certidyn.selection.fit import fit

NAME = "simulated_heater.csv"


def command(
    copy: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the example log here.")] = None,
) -> None:
    """Fit the example log that ships with certidyn. It is simulated."""
    log = files("certidyn.examples") / NAME
    if copy is not None:
        if copy.exists():
            raise InputError(f"{copy} exists already. Choose a new file name.")
        with replacing(copy) as file:
            file.write(log.read_text(encoding="utf-8"))
    print("This log is simulated: a heater that warms a plate, which warms a block.")
    print(f"$ certidyn fit {copy or NAME} --states plate,block --inputs heater --time 0\n")
    with as_file(log) as path:
        print(fit(read(path, states=["plate", "block"], inputs="heater", time=0)))
