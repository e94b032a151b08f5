"""Turn a document of format version 1 into one of version 2. Only JSON values are touched, and none is changed."""

from collections.abc import Callable
from typing import Any, TypeAlias

Node: TypeAlias = dict[str, Any]


def _process(node: Node) -> Node:
    """A process model is a transfer function with no zeros, no integrator and white noise."""
    settings = {key: item for key, item in node.items() if key != "order"}
    return settings | {"type": "TransferFunction", "poles": node["order"], "zeros": 0, "integrator": 0, "noise": "none"}


# For a tag of version 1: the function that gives the object of version 2. The objects inside it are already converted.
STEPS: dict[str, Callable[[Node], Node]] = {
    "Process": _process,
}


def from_version_1(document: Node) -> Node:
    """The document that version 2 has for the same item."""
    converted: Node = _converted(document)
    return converted | {"version": 2}


def _converted(value: Any) -> Any:
    if isinstance(value, list):
        return [_converted(item) if isinstance(item, dict | list) else item for item in value]
    if not isinstance(value, dict):
        return value
    node = {key: _converted(item) for key, item in value.items()}
    tag = node.get("type")
    return STEPS[tag](node) if isinstance(tag, str) and tag in STEPS else node
