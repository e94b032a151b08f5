"""The register of the classes that may stand in a saved file."""

from typing import TypeVar

Kind = TypeVar("Kind", bound=type)
SAVABLE: dict[str, type] = {}


def savable(kind: Kind) -> Kind:
    """Let a dataclass be saved, and be built again from its fields by keyword.

    Its name and fields are then part of the file format: to rename or remove one takes a new version and a migration.
    """
    if SAVABLE.setdefault(kind.__name__, kind).__module__ != kind.__module__:
        raise TypeError(f"Two savable classes are named {kind.__name__}.")
    return kind
