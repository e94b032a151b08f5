"""certidyn example"""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from certidyn.data.errors import InputError, unknown_name
from certidyn.examples.logs import EXAMPLES
from certidyn.fleet.survey import survey
from certidyn.io.files import replacing
from certidyn.io.read import read
from certidyn.selection.fit import fit


def command(
    name: Annotated[str, typer.Argument(metavar="[NAME]", help=f"One of {', '.join(EXAMPLES)}.")] = "heater",
    copy: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the example log here.")] = None,
    no_fit: Annotated[bool, typer.Option("--no-fit", help="Only show the command that fits it.")] = False,
) -> None:
    """Fit an example log. All of them are simulated."""
    if name not in EXAMPLES:
        raise unknown_name("example", name, EXAMPLES)
    example, file_name = EXAMPLES[name], f"simulated_{name.replace('-', '_')}.csv"
    text = example.text()
    if copy is not None:
        if copy.exists():
            raise InputError(f"{copy} exists already. Choose a new file name.")
        with replacing(copy) as file:
            file.write(text)
    options: dict[str, Any] = example.roles | {"time": "0"}
    print(f"This log is simulated: {example.truth}.")
    print(
        f"$ certidyn {example.command} {copy or file_name}",
        *(f"--{role} {columns}" for role, columns in options.items()),
    )
    if no_fit:
        return
    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder) / file_name).write_text(text, encoding="utf-8")
        print(f"\n{survey(log, **options) if example.command == 'survey' else fit(read(log, **options))}")
