"""Numbers, matrices and files as the command line gives them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from certidyn.data.errors import InputError
from certidyn.io.saved.saving import check_name


def numbers(text: str | None, flag: str) -> Any:
    """One number, a list such as 1,2 or a matrix such as '1,0;0,1'. In a matrix, ? stands for unknown."""
    if text is None:
        return None
    try:
        rows = np.array([[float(cell.replace("?", "nan")) for cell in row.split(",")] for row in text.split(";")])
    except ValueError:
        raise InputError(
            f"{flag} is {text!r}; it needs a number, a list such as 1,2 or a matrix such as '1,0;0,1'."
        ) from None
    return rows.item() if rows.size == 1 else rows[0] if len(rows) == 1 else rows


def check_destination(destination: Path | None, sources: Sequence[Path], flag: str) -> None:
    """Refuse, before any work is done, an output that would replace an input or that has no folder."""
    if destination is None:
        return
    if flag in ("--save", "--state"):
        check_name(destination)
    if not destination.resolve().parent.is_dir():
        raise InputError(f"{flag} is {destination}, in a folder that does not exist. Create the folder first.")
    if destination.exists():
        for source in sources:
            if destination.samefile(source) if source.exists() else destination.match(str(source)):
                raise InputError(f"{flag} is {destination}, which is also an input. Choose another file name.")


def check_destinations(destinations: dict[str, Path | None], sources: Sequence[Path]) -> None:
    """`check_destination` for the output of each flag. No two may be the same file."""
    flags: dict[Path, str] = {}
    for flag, destination in destinations.items():
        check_destination(destination, sources, flag)
        if destination is not None and (other := flags.setdefault(destination.resolve(), flag)) != flag:
            raise InputError(f"{other} and {flag} name the same file, {destination}. Give each its own file.")


def per_mode_numbers(text: str, flag: str) -> Any:
    """One matrix, or one for each mode with | between them."""
    matrices = [numbers(part, flag) for part in text.split("|")]
    return matrices[0] if len(matrices) == 1 else [np.atleast_2d(one) for one in matrices]
