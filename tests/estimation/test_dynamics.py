import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import certidyn as cd
from certidyn.estimation.results.dynamics import Dynamics
from certidyn.guarantees.uncertainty import Form, Uncertainty
from certidyn.io.saved.saving import to_json
from certidyn.systems.analysis.factored import factored
from certidyn.systems.sampled import Path, SampledSystem


def chain(gain, lags, delay=2.0):
    """Lags in series; an infinite one is an integrator."""
    rates = 1 / np.array(lags, float)
    A, B = np.diag(-rates) + np.diag(np.where(rates, rates, 1)[1:], -1), np.eye(len(lags))[0] * (rates[0] or 1)
    path = Path(0, 0, A, B, gain * np.eye(len(lags))[-1], delay=delay)
    return SampledSystem([path], 1, level=np.zeros(1), noise_cov=np.eye(1), dt=1.0)


@dataclass(frozen=True, eq=False)
class Mixture(Uncertainty):
    parts: tuple
    confidence: float = 0.95

    def forms(self):
        return [Form(weight, 1, lambda point, at=at: at(point[0]), 10_000) for weight, at in self.parts]

    def after(self, growth):
        raise NotImplementedError


def dynamics_of(*parts):
    mixture = Mixture(parts)
    return Dynamics(parts[0][1](0), None, mixture, mixture)


def fitted(plant, structure, rows=800, **options):
    inputs = np.random.default_rng(0).standard_normal((rows, plant.input_size))
    return cd.fit(replace(cd.simulate(plant, rows, inputs, rng=1), **options), structure)


@pytest.mark.parametrize(
    ("system", "text"),
    [
        (chain(0.8, [100, 20], 30), "0.8 exp(-30 s) / ((100 s + 1) (20 s + 1))"),
        (chain(-0.1, [5, np.inf], 0), "-0.1 / (s (5 s + 1))"),
        (
            cd.LinearSystem.from_continuous([[0, 1], [-4, -0.4]], [0, 4], [[3, -6]], dt=0.1),
            "3 (-2 s + 1) / (0.25 s^2 + 0.1 s + 1)",
        ),
        (cd.LinearSystem.from_continuous(-0.5, 0.5, -1, 1, dt=0.1), "2 s / (2 s + 1)"),
        (cd.LinearSystem.from_continuous(np.diag([-1, -0.1]), [1, 0], [[2, 1]], dt=0.1), "2 / (1 s + 1)"),
        (cd.LinearSystem([[-0.5, 2], [0, 0]], [0, 1], [[1, 0]]), "2 z^-1 / (z + 0.5)"),
    ],
)
def test_transfer_functions_read_as_factors(system, text):
    assert str(factored(system)[0][0]) == text


@pytest.mark.parametrize("seed", range(5))
def test_the_factors_multiply_out_to_the_response(seed):
    rng = np.random.default_rng(seed)
    A, B, C = rng.standard_normal((4, 4)) - 3 * np.eye(4), rng.standard_normal((4, 2)), rng.standard_normal((2, 4))
    expected = C @ np.linalg.solve(0.7j * np.eye(4) - A, B)
    for row, values in zip(factored(cd.LinearSystem.from_continuous(A, B, C, dt=0.1)), expected, strict=True):
        assert_allclose(
            [one.gain * np.prod(1 - 0.7j / one.zeros) / np.prod(1 - 0.7j / one.poles) for one in row], values
        )


def test_a_rival_with_a_slower_pole_does_not_take_the_place_of_the_main_lag():
    dynamics = dynamics_of((0.7, lambda z: chain(2, [50 + z, 5])), (0.3, lambda z: chain(2, [900, 50 + z, 5])))
    assert_allclose(dynamics.time_constants.low, [48, 5], atol=0.3)
    assert_allclose(dynamics.time_constants.high, [52, 5], atol=0.3)


def test_a_lag_that_a_rival_lacks_may_be_zero():
    dynamics = dynamics_of((0.7, lambda z: chain(2, [50, 3], 2 + z / 10)), (0.3, lambda z: chain(2, [51], 5)))
    assert_allclose(dynamics.time_constants.low, [50, 0])
    assert_allclose([dynamics.dead_time.low.item(), dynamics.dead_time.high.item()], [1.82, 5], atol=0.02)


@pytest.mark.parametrize(("share", "is_bounded"), [(0.01, True), (0.05, False)])
def test_the_gain_is_unbounded_once_integrators_hold_more_than_the_tail(share, is_bounded):
    dynamics = dynamics_of((1 - share, lambda z: chain(2 + z / 10, [50])), (share, lambda z: chain(0.04, [np.inf])))
    assert np.isfinite(dynamics.gain.high) == is_bounded
    assert_allclose(dynamics.gain.low, 1.8, atol=0.02)
    assert_allclose(dynamics.slope.high, 0 if is_bounded else 0.04)


def test_a_very_slow_rival_of_an_integrator_has_its_slope():
    dynamics = dynamics_of((0.6, lambda z: chain(0.1 + z / 1000, [np.inf])), (0.4, lambda z: chain(500, [5000])))
    assert (dynamics.gain.value, dynamics.gain.high) == (np.inf, np.inf)
    assert_allclose([dynamics.slope.low.item(), dynamics.slope.high.item()], [0.0983, 0.1017], atol=2e-4)


def test_a_fit_reports_its_dead_time_and_bandwidth():
    plant = cd.LinearSystem.from_continuous(-0.05, 0.1, 1, dt=2.0, delay=12, sensor_cov=1e-4)
    result = fitted(plant, cd.StateSpace(1), time_unit="s")
    assert (result.dead_time.low, result.dead_time.value, result.dead_time.high) == (10, 12, 14)
    exact = 2 * np.arcsin(np.sinh(0.05)) / (2 * np.pi * 2)  # where a sampled lag has fallen by 3 dB
    assert 0.98 * exact < result.bandwidth.low < exact < result.bandwidth.high < 1.02 * exact
    assert_allclose(result.transfer_function[0][0].poles, [-0.05], rtol=0.01)
    summary = json.loads(to_json(result))["summary"]
    assert summary["dead_time"]["value"] == [[12]]
    assert summary["transfer_function"][0][0] in str(result)
    assert len(result.modes) == 0


def test_a_proven_fit_bounds_its_modes():
    plant = cd.LinearSystem.from_continuous([[0, 1], [-4, -0.4]], [0, 4], dt=0.2, noise_cov=1e-4)
    result = fitted(plant, cd.Linear())
    frequency, damping = result.modes.frequency, result.modes.damping
    assert result.certificate.grade == "proven"
    assert 0.95 / np.pi < frequency.low < 1 / np.pi < frequency.high < 1.05 / np.pi
    assert damping.low < 0.1 < damping.high
    assert_allclose(damping.low, result.damping.low)


def test_the_relative_gain_array_is_bristols():
    plant = cd.LinearSystem(0.5 * np.eye(2), [[1, 0.5], [0.5, 1]], np.eye(2), sensor_cov=1e-4)
    result = fitted(plant, cd.StateSpace(2, delay=1))
    array = result.relative_gain
    assert_allclose(array.value, np.array([[4, -1], [-1, 4]]) / 3, atol=0.005)
    assert (array.high - array.low).max() < 0.01
    assert "relative gain" in [section.code for section in result.sections()]
    with pytest.raises(AttributeError, match="as many manipulated inputs"):
        _ = fitted(cd.LinearSystem(0.5, [[1, 2]], noise_cov=1), cd.Linear()).relative_gain
