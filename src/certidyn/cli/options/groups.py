"""Groups of options that several commands share. Each group is a dataclass."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

import typer


def panel(title: str) -> Callable[..., Any]:
    """A function that declares options under one heading of the help text."""

    def declare(flag: str, metavar: str | None, text: str) -> Any:
        return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=title, show_default=False)

    return declare


def with_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command the fields of each of its dataclass parameters as options."""
    signature = inspect.signature(command)
    kinds = {name: given.annotation for name, given in signature.parameters.items() if is_dataclass(given.annotation)}
    groups = {name: inspect.signature(kind).parameters for name, kind in kinds.items()}  # type: ignore[arg-type]
    parameters = [
        spliced.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in signature.parameters.items()
        for spliced in (groups[name].values() if name in groups else [parameter])
    ]

    @functools.wraps(command)
    def wrapper(**given: Any) -> Any:
        built = {name: kinds[name](**{field: given.pop(field) for field in groups[name]}) for name in groups}  # type: ignore[operator]
        return command(**given, **built)

    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
