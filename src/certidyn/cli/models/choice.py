"""How a family's structures appear on the command line."""

from collections.abc import Callable
from typing import Any, NamedTuple

from certidyn.cli.options.groups import panel
from certidyn.cli.options.values import numbers
from certidyn.systems.structure import Structure

option = panel("Model")


class Argument(NamedTuple):
    """The keyword that an option fills, and a function of the option's text and flag that gives its value."""

    name: str
    parse: Callable[[Any, str], Any] = numbers


class ModelChoice(NamedTuple):
    """How to build a structure, and the argument for each option that it takes."""

    build: Callable[..., Structure]
    arguments: dict[str, Argument]


OFFSET = {"no_offset": Argument("offset", lambda given, flag: not given)}
ITERATIONS = {"iterations": Argument("iterations")}
