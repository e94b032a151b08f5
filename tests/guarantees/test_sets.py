"""Every bound that is derived from a set must hold for members drawn on its boundary, and nearly be reached."""

from dataclasses import replace

import numpy as np
import pytest
from support import white_run

import certidyn as cd
from certidyn.guarantees.ellipsoid import EllipsoidSet, Piece
from certidyn.guarantees.proofs.robustness import UncertainMatrix

PLANT = cd.LinearSystem(
    [[0.9, 0.2, 0], [-0.2, 0.8, 0], [0.1, 0, 0.5]], [[1, 0], [0.5, 0], [0, 1]], noise_cov=0.05, dt=0.5
)
OUTPUT = cd.LinearSystem([[1.5, 1], [-0.7, 0]], [1, 0.5], [1, 0], K=[1.5, -0.7], noise_cov=0.05)


@pytest.mark.parametrize(("plant", "structure"), [(PLANT, cd.Linear()), (OUTPUT, cd.ARX(2, 2, 1))])
def test_bounds_hold_for_every_member(plant, structure):
    result, rng = cd.fit(white_run(plant, 1500), structure), np.random.default_rng(0)
    certificate = result.certificate
    one = certificate.region.ellipsoids()[0]
    region = EllipsoidSet(certificate.estimate, (Piece(np.arange(len(one.centre)), (one,)),))
    dynamics = replace(result.dynamics, region=region)
    band, constants = dynamics.frequency_response(np.array([0.05, 0.4, 2])), dynamics.time_constants
    gains = []
    for _ in range(400):
        left, _, right = np.linalg.svd(
            rng.standard_normal((one.left.shape[1], one.right.shape[1])), full_matrices=False
        )
        coefficients = one.centre + one.left @ left @ right @ one.right.T
        member = result.system_with(coefficients)
        gains.append(member.gain)
        assert np.linalg.norm((coefficients - certificate.estimate)[:, 1:], 2) <= region.radius(
            certificate.layout.varying
        )
        assert (np.abs(member.frequency_response(band.frequencies) - band.value) <= band.radius).all()
        slowest = member.poles[0]
        assert constants.low[0] <= -plant.dt / np.log(abs(slowest)) <= constants.high[0]
        assert constants.damping.low[0] <= -np.cos(np.angle(np.log(slowest))) <= constants.damping.high[0]
    assert (dynamics.gain.low <= np.min(gains, axis=0)).all()
    assert (np.max(gains, axis=0) <= dynamics.gain.high).all()
    assert (np.ptp(gains, axis=0) > 0.75 * (dynamics.gain.high - dynamics.gain.low)).all()
    assert dynamics.stability == "stable"


def test_a_narrow_resonance_between_grid_points_is_not_missed():
    angle = 0.3
    A = 0.999 * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    assert UncertainMatrix(A, 0.0009**0.5 * np.eye(2), 0.0009**0.5 * np.eye(2)).avoids_circle(0, 1)
    assert not UncertainMatrix(A, 0.0011**0.5 * np.eye(2), 0.0011**0.5 * np.eye(2)).avoids_circle(0, 1)


def test_approximate_gain_intervals_cover_about_as_often_as_stated():
    plant = cd.LinearSystem(0.8, 1, noise_cov=1)
    gains = [cd.fit(white_run(plant, 500, seed), cd.Linear()).approximate.gain for seed in range(60)]
    assert np.mean([gain.low < 5 < gain.high for gain in gains]) >= 0.88
    assert np.median([gain.high - gain.low for gain in gains]) < 5 * np.std([gain.value for gain in gains])
