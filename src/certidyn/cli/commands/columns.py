"""certidyn columns"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from certidyn.cli.options.groups import with_groups
from certidyn.cli.options.log import LogOptions, no_columns_text
from certidyn.estimation.results.text import printable


@with_groups
def command(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="The files to look into.")],
    log: LogOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print the columns of every log as JSON.")] = False,
) -> None:
    """List the columns of a log, with their rates and units, and suggest a call."""
    if as_json:
        print(json.dumps({"logs": [asdict(one) for one in log.describe(logs)]}, indent=2))
    else:
        print(printable(no_columns_text(logs, log)))
