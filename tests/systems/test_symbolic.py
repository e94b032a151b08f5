"""Systems as functions of CasADi's. The contract suite runs each family step by step."""

import math
from math import exp

import numpy as np
import pytest
from physical_plants import axis_log, house_log
from support import white_run
from switching_plants import BILINEAR

import certidyn as cd
from certidyn.families.nonlinear_system import NonlinearSystem
from certidyn.systems.symbolic import to_casadi

casadi = pytest.importorskip("casadi")
MIXING = np.array([[-1.0, 0.3], [0.2, -0.8]])


def outflow(level):
    return math.sqrt(max(level, 0))


def with_math(x, u, p):
    first, second = x
    return [min(u[0], 1.2) - p.k * outflow(first), exp(-abs(second)) * math.atan(first) - p["k"] * second]


def with_arrays(x, u, p):
    (k,) = p
    return MIXING @ np.tanh(x) + k * np.array([np.clip(u[0], -1, 1), np.arctan(x[0]) ** 2]) - np.abs(x) * np.sign(x) / 9


def with_a_table(x, u, p):
    rates = np.zeros(2)
    rates[0] = np.where(x[0] > 1, -p.k, u[0]) - np.maximum(x, 0.9).sum()
    rates[1] = np.power(x[0] ** 2 + 1, 0.3) - np.sqrt(2) * x[1]
    return rates


def with_a_branch(x, u, p):
    return [-x[0] if x[0] > 0 else u[0], -p.k * x[1]]


def with_a_number(x, u, p):
    return [-x[0], max(float(x[0]), 0) - p.k * x[1]]


def sampled(ode):
    return cd.GreyBox(ode, {"k": 0.7}, initial={"a": 1.0, "b": 1.0}, substeps=2).sampled(0.2, 1, 1)


def assert_same(step, system, state, inputs):
    """Along a run, with the slopes at its end."""
    states = system.rollout(state, inputs)
    following, outputs = (one.full().T for one in step.map(len(inputs))(states[:-1].T, inputs.T))
    np.testing.assert_allclose(following, states[1:], rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(outputs, system.observe(states[:-1], inputs), rtol=1e-9, atol=1e-11)
    slopes = step.factory("slopes", ["state", "inputs"], ["jac:next_state:state"])(states[-1], inputs[-1])
    np.testing.assert_allclose(slopes.full(), system.linearise(states[-1], inputs[-1]).A, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("ode", [with_math, with_arrays, with_a_table])
def test_equations_are_traced_as_people_write_them(ode):
    system, inputs = sampled(ode), np.random.default_rng(0).uniform(0, 2, (20, 1))
    assert_same(to_casadi(system, np.ones(2), np.ones(1)), system, np.array([2.0, -1.0]), inputs)


@pytest.mark.parametrize(
    ("ode", "message"), [(with_a_branch, "cannot trace with_a_branch"), (with_a_number, "np.where")]
)
def test_an_equation_that_cannot_be_traced_is_refused(ode, message):
    with pytest.raises(cd.InputError, match=message):
        to_casadi(sampled(ode), np.ones(2), np.ones(1))


@pytest.mark.parametrize("activation", ["softplus", "relu", lambda values: values + np.sin(values) / 2])
def test_activations_are_traced(activation):
    system = NonlinearSystem(MIXING / 2, [1, 0.5], activation=activation, offset=0.1)
    inputs = np.random.default_rng(0).standard_normal((20, 1))
    assert_same(to_casadi(system, np.ones(2), np.ones(1)), system, np.ones(2), inputs)


@pytest.mark.parametrize(
    ("make_run", "structure"),
    [
        (lambda: house_log(0, 60, has_wall=False), cd.Thermal(1)),
        (lambda: axis_log(0, "speed", 150), cd.Axis("speed")),
        (lambda: white_run(BILINEAR, 200), cd.Features(functions=[lambda x: np.tanh(x[:, 0] * x[:, 1])], delays=1)),
        (
            lambda: white_run(BILINEAR, 400),
            cd.NARX(1, 1, 0, degree=1, functions=["abs", "sign", "sqrt", "drag", "cos"]),
        ),
        (lambda: cd.Trajectory(white_run(BILINEAR, 200).measured), cd.Linear()),
    ],
)
def test_ready_models_and_written_terms_are_traced(make_run, structure):
    run = make_run()
    result = cd.fit(run, structure)
    assert_same(result.to_casadi(), result.system, result.system.track(run[:30])[-1], run.drive[30:40])


def test_a_network_keeps_its_delays():
    inputs = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    run = cd.Trajectory(outputs=np.tanh(np.roll(inputs[:, 0], 4) + inputs[:, 1]), inputs=inputs)
    system = (result := cd.fit(run, cd.NonlinearStateSpace(1, 2, delay=[4, 0], seconds=0.05))).system
    assert_same(result.to_casadi(), system, system.track(run[:60])[-1], inputs[60:80])
