"""Save and load results as versioned JSON."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from certidyn.data.errors import InputError
from certidyn.data.savable import SAVABLE
from certidyn.estimation.result import Result
from certidyn.io.codec import decode, encode
from certidyn.io.files import replacing

FORMAT, VERSION = "certidyn", 1


def to_json(item: object) -> str:
    """The document that `save` writes."""
    if type(item).__name__ not in SAVABLE:
        raise InputError(f"Got {type(item).__name__} to save, not a result. The call is save(result, path).")
    document: dict[str, Any] = {"format": FORMAT, "version": VERSION}
    if isinstance(item, Result):
        document["summary"] = _summary(item)
        item = replace(item, source=item.assessment)
    return json.dumps(document | encode(item), allow_nan=False) + "\n"


def save(item: object, path: str | os.PathLike[str]) -> None:
    """Write a result or a system as JSON. The file is replaced whole or not at all, and holds none of the log's rows."""
    text = to_json(item)
    with replacing(path) as file:
        file.write(text)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. Nothing in the file is run as code."""
    name = os.fspath(path)
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not JSON ({error}). Give a file written by save or --save.") from error
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise InputError(f"{name} is not a certidyn file. Give a file written by save or --save.")
    if (version := document.pop("version", None)) != VERSION:
        raise InputError(
            f"{name} has format version {version}, and this release reads version {VERSION}. Upgrade certidyn."
        )
    document.pop("summary", None)
    try:
        return decode(document, Result)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{name} is damaged ({type(error).__name__}: {error}). Save the model again.") from error


def _summary(result: Result) -> dict[str, Any]:
    """What other programs want of a result. Loading works it out again."""
    verdict = result.verdict
    summary: dict[str, Any] = {"verdict": verdict.level, "advice": [verdict.summary, *verdict.findings]}
    if result.dynamics is not None:
        summary["stability"] = result.stability
        for name in ("gain", "time_constants", "damping"):
            interval = getattr(result, name)
            summary[name] = {end: encode(getattr(interval, end).tolist()) for end in ("value", "low", "high")}
    return summary
