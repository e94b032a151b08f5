"""A system as a function of CasADi's."""

from typing import Any

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError, import_extra
from certidyn.systems.system import System

TRIED_POINTS = 8


def to_casadi(system: System, state: Array, inputs: Array) -> Any:
    """The function from the state and the inputs to the next state and the outputs, without noise.

    A user's code can take a symbol for a number without failing, so the two are compared near this state and inputs.
    """
    casadi = import_extra("casadi", "casadi")
    from certidyn.systems.tracing import ADVICE, column

    symbols = [casadi.SX.sym("state", system.state_size), casadi.SX.sym("inputs", system.input_size)]
    results = [casadi.densify(column(part)) for part in system.traced(*symbols)]
    function = casadi.Function("step", symbols, results, ["state", "inputs"], ["next_state", "outputs"])

    rng = np.random.default_rng(0)
    states, drives = (one * rng.uniform(0.8, 1.2, (TRIED_POINTS, len(one))) for one in (state, inputs))
    with np.errstate(all="ignore"):
        expected = np.hstack([system.step(states, drives), system.observe(states, drives)])
    found = np.array([casadi.vertcat(*function(*point)).full()[:, 0] for point in zip(states, drives, strict=True)])
    is_finite = np.isfinite(expected)
    size = np.abs(np.concatenate([expected[is_finite], state])).max(initial=0)
    if not np.allclose(found[is_finite], expected[is_finite], 1e-6, 1e-9 * size):
        raise InputError(f"The model gives other values on CasADi's symbols than on numbers. {ADVICE}")
    return function
