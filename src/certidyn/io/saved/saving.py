"""Save and load results as versioned JSON."""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from certidyn.data.errors import InputError
from certidyn.data.functions import UserFunction
from certidyn.estimation.results.response_summary import response_summary
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.sections import Printed
from certidyn.families.physical import axis, thermal
from certidyn.guarantees.interval import Interval
from certidyn.io.files import replacing
from certidyn.io.saved.codec import decode, encode, function_names
from certidyn.io.saved.kinds import kind_of
from certidyn.io.saved.migration import migrated

FORMAT = "certidyn"
VERSION = 3
OWN_FUNCTIONS = {one.name: one.function for one in (*axis.EQUATIONS.values(), *thermal.EQUATIONS.values())}
# Endings that would make a person or a program expect something other than JSON.
OTHER_FORMATS = (
    ".mat .m .slx .npy .npz .pkl .pickle .joblib .pt .pth .onnx .fmu .h5 .hdf5 .nc .parquet .feather .csv .tsv .xls "
    ".xlsx .xml .yaml .yml .toml .html .htm .pdf .png .svg .c .h .cpp .py .st .zip .gz .bz2 .xz .zst .tar"
)
Function: TypeAlias = Callable[..., Any]
Functions: TypeAlias = Mapping[str, Function] | Iterable[Function] | Function | None


def to_json(item: object) -> str:
    """The document that `save` writes."""
    if kind_of(type(item)) is None:
        raise InputError(f"Got {type(item).__name__} to save, not a result. The call is save(result, path).")
    document: dict[str, Any] = {"format": FORMAT, "version": VERSION}
    if isinstance(item, Printed):
        document["sections"] = [section.as_data() for section in item.sections()]
    if isinstance(item, Result):
        document["summary"] = _summary(item)
        item = replace(item, source=item.assessment)
    content = encode(item)
    return json.dumps(document | content | {"checksum": _checksum(content)}, allow_nan=False) + "\n"


def _checksum(content: dict[str, Any]) -> int:
    """It covers what loading uses, and depends neither on the file's layout nor on the order of its keys."""
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def check_name(path: str | os.PathLike[str]) -> None:
    """Refuse a file name that promises another format."""
    file = Path(path)
    if file.suffix.lower() in OTHER_FORMATS.split():
        raise InputError(
            f"The name {file.name} promises a {file.suffix} file, and a saved file is JSON. "
            f"Name it {file.stem.removesuffix('.json')}.json."
        )


def save(item: object, path: str | os.PathLike[str]) -> None:
    """Write a result or a system as JSON. The file is replaced whole or not at all."""
    text = to_json(item)
    check_name(path)
    with replacing(path) as file:
        file.write(text)


def load(path: str | os.PathLike[str], *, functions: Functions = None) -> Any:
    """Read what `save` wrote. Nothing in the file is run as code.

    A file holds only the names of the functions that you wrote for a model. Give them back as `functions`: a
    dictionary by name, a list of functions that have those names or, where the model needs just one, that function.
    """
    name = os.fspath(path)
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not JSON ({error}). Give a file written by save or --save.") from error
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise InputError(f"{name} is not a certidyn file. Give a file written by save or --save.")
    if (version := document.pop("version", None)) not in range(1, VERSION + 1):
        raise InputError(
            f"{name} has format version {version}, and this release reads 1 to {VERSION}. Upgrade certidyn."
        )
    document.pop("summary", None)
    document.pop("sections", None)
    if "checksum" in document and document.pop("checksum") != _checksum(document):
        raise InputError(
            f"{name} is damaged: it has changed since it was saved. Save the model again or, if the change is your "
            'own, delete the key "checksum" from the file.'
        )
    needed = [one for one in dict.fromkeys(function_names(document)) if one not in OWN_FUNCTIONS]
    supplied = OWN_FUNCTIONS | _supplied(functions, needed, name)
    try:
        return decode(migrated(document), Result, supplied)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{name} is damaged ({type(error).__name__}: {error}). Save the model again.") from error


def _supplied(functions: Functions, needed: list[str], file: str) -> dict[str, Function]:
    """The functions that a file needs, by name."""
    if callable(functions):
        functions = {needed[0]: functions} if len(needed) == 1 else [functions]
    if not isinstance(functions, Mapping):
        listed = functions if isinstance(functions, Iterable) else [] if functions is None else [functions]
        functions = {UserFunction.of(one, "an entry of functions").name: one for one in listed}
    if missing := [name for name in needed if name not in functions]:
        entries = ", ".join(f"{name!r}: ..." for name in needed)
        raise InputError(
            f"The model in {file} needs your function {' and '.join(map(repr, missing))}, since a saved file holds no "
            f"code. Load it in Python with load(path, functions={{{entries}}})."
        )
    return {name: UserFunction.of(functions[name], f"functions[{name!r}]").function for name in needed}


def _summary(result: Result) -> dict[str, Any]:
    """What other programs want of a result. Loading works it out again."""
    verdict = result.verdict
    summary: dict[str, Any] = {"verdict": verdict.level, "advice": [verdict.summary, *verdict.findings]}
    return summary | {name: _plain(value) for name, value in response_summary(result).items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Interval):
        return {end: encode(getattr(value, end).tolist()) for end in ("value", "low", "high")}
    return {name: _plain(item) for name, item in value.items()} if isinstance(value, dict) else value
