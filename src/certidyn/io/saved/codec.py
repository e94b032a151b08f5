"""Convert the package's dataclasses to strict JSON values and back. docs/saved-files.md describes the format."""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError
from certidyn.data.functions import UserFunction
from certidyn.data.notes import Note, as_notes
from certidyn.io.saved.kinds import BY_TAG, Kind, kind_of

FUNCTION_TAG = "UserFunction"


def encode(value: Any) -> Any:
    """A value as JSON. A dataclass becomes the tag and the keys of its kind, and fields that are None are left out."""
    if isinstance(value, UserFunction):
        return {"type": FUNCTION_TAG, "name": value.name}
    if dataclasses.is_dataclass(value):
        kind = kind_of(type(value))
        if kind is None:
            raise InputError(f"A {type(value).__name__} cannot be saved.")
        fields = {key: getattr(value, field) for key, field in kind.fields.items()}
        node = {"type": kind.tag} | {key: encode(item) for key, item in fields.items() if item is not None}
        codes = {key: found for key, item in fields.items() if (found := _codes(item))}
        return node | {"codes": codes} if codes else node
    if isinstance(value, np.ndarray):
        if not value.size:
            return {"empty": list(value.shape)}
        return value.tolist() if value.dtype.kind != "f" or np.isfinite(value).all() else encode(value.tolist())
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, np.generic):
        return encode(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return None if value > 0 else str(value)
    return value


def function_names(value: Any) -> Iterator[str]:
    """The names of the user's functions in an encoded value."""
    if isinstance(value, dict) and value.get("type") == FUNCTION_TAG:
        yield str(value.get("name"))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, dict | list):
                yield from function_names(item)


def decode(value: Any, hint: Any, functions: Mapping[str, Callable[..., Any]] | None = None) -> Any:
    """The inverse of `encode`, for a value of the annotated type `hint`.

    Only the classes in the table of kinds are ever built, and a user's function is only ever looked up in `functions`.
    """
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(value, dict) and isinstance(value.get("type"), str) and origin is not dict:
        if value["type"] == FUNCTION_TAG:
            return UserFunction(value["name"], (functions or {})[value["name"]])
        return _built(BY_TAG[value["type"]], value, functions)
    if origin in (types.UnionType, typing.Union):
        options = [option for option in arguments if option is not type(None)]
        if type(value) in options:
            return value
        shaped = [option for option in options if (typing.get_origin(option) is tuple) == isinstance(value, list)]
        return decode(value, (shaped or options)[0], functions)
    if hint == Array:
        return _array(value)
    if origin is tuple:
        return tuple(
            decode(item, arguments[0 if ... in arguments else index], functions) for index, item in enumerate(value)
        )
    if origin is dict:
        return {key: decode(item, arguments[1], functions) for key, item in value.items()}
    if hint is float:
        return math.inf if value is None else float(value)
    if not (value in arguments if origin is typing.Literal else isinstance(value, hint)):
        raise TypeError(f"{str(value)[:40]} is not a valid {getattr(hint, '__name__', hint)}")
    return value


@functools.cache
def key_types(kind: Kind) -> dict[str, Any]:
    """The annotated type of what each key holds."""
    hints = typing.get_type_hints(kind.python_class)
    return {key: hints[field] for key, field in kind.fields.items()}


def _built(kind: Kind, node: dict[str, Any], functions: Mapping[str, Callable[..., Any]] | None) -> Any:
    """An object from its keys. An absent key stands for None where that is allowed, and else for the default."""
    hints = key_types(kind)
    values: dict[str, Any] = {key: None for key, hint in hints.items() if type(None) in typing.get_args(hint)}
    values |= {key: decode(item, hints[key], functions) for key, item in node.items() if key not in ("type", "codes")}
    for key, codes in node.get("codes", {}).items():
        text = node[key]
        values[key] = Note(codes, text) if isinstance(codes, str) else tuple(map(Note, codes, text))
    return kind.python_class(**{kind.fields[key]: item for key, item in values.items()})


def _codes(value: Any) -> str | list[str] | None:
    """The code of a note, or those of some sentences among which there is a note."""
    if isinstance(value, tuple) and any(isinstance(item, Note) for item in value):
        return [note.code for note in as_notes(value)]
    return value.code if isinstance(value, Note) else None


def _array(value: Any) -> Array:
    if isinstance(value, dict):
        return np.empty(0).reshape(value["empty"])
    array = np.array(value)
    if not array.size:
        raise ValueError("an array has lost its entries")
    if array.dtype.kind in "OU":
        entries = np.array(value, dtype=object)
        array = np.where(np.equal(entries, None), np.inf, entries).astype(float)  # type: ignore[call-overload]
    return array
