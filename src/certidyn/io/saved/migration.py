"""Turn a document that an earlier release wrote into the one that this release writes for the same item."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Node: TypeAlias = dict[str, Any]


def _process(node: Node) -> Node:
    """A process model is a transfer function with no zeros, no integrator and white noise."""
    settings = {key: item for key, item in node.items() if key != "order"}
    return settings | {"type": "TransferFunction", "poles": node["order"], "zeros": 0, "integrator": 0, "noise": "none"}


def _process_system(node: Node) -> Node:
    """For each input, its states were the lags, which have poles, and then that input's past values, newest first.

    The later half of the warmup sets the state of the lags, by when the earlier half has filled the delays.
    """
    A, B, C, offset, K = (np.array(node[key]) for key in ("A", "B", "C", "offset", "K"))
    own, inputs, lead_in = A.diagonal() != 0, B.shape[1], node["warmup"] // 2
    taps = [(source, 0) for source in range(inputs)]
    for row in B[~own]:
        source, lag = taps[-1]
        taps.append((int(row.argmax()), 1) if row.any() else (source, lag + 1))
    drive = np.hstack([B[own], A[np.ix_(own, ~own)]])
    is_used = drive.any(axis=0)
    sources, lags = np.array(taps)[is_used].T.tolist()
    arrays = {"A": A[np.ix_(own, own)], "B": drive[:, is_used], "C": C[:, own], "offset": offset[own], "K": K[own]}
    core = node | {key: array.tolist() for key, array in arrays.items()}
    core |= {"type": "LinearSystem", "D": [[0.0] * len(lags)], "warmup": node["warmup"] - lead_in}
    delays = {"sources": sources, "lags": lags, "inputs": inputs, "lead_in": lead_in}
    return {"type": "DelayedSystem", "core": core, "is_output_error": True} | delays


# For a tag that is no longer written: the function that gives the present object. The objects inside it are already
# converted.
STEPS: dict[str, Callable[[Node], Node]] = {
    "Process": _process,
    "ProcessSystem": _process_system,
}


def migrated(value: Any) -> Any:
    """A value in the present format. A file of version 2 may hold a system that was first saved in version 1."""
    if isinstance(value, list):
        return [migrated(item) if isinstance(item, dict | list) else item for item in value]
    if not isinstance(value, dict):
        return value
    node = {key: migrated(item) for key, item in value.items()}
    tag = node.get("type")
    return STEPS[tag](node) if isinstance(tag, str) and tag in STEPS else node
