"""The whitened errors of a fit and their Jacobian, against formulas."""

from dataclasses import replace

import numpy as np
import pytest
from support import SECOND_ORDER, blemished, white_run

import certidyn as cd


def test_the_information_of_a_regression_is_the_textbook_one():
    result, run = cd.fit(white_run(SECOND_ORDER, 1000), cd.Linear()), white_run(SECOND_ORDER, 300, 1)
    predictor, system = result.predictor(run), result.system
    _, slopes = predictor.draws.linearise(lambda one: np.column_stack([one.A, one.B, one.offset]).ravel())
    terms = np.column_stack([run.states[:-1], run.drive[: len(run) - 1], np.ones(len(run) - 1)])
    expected = slopes.T @ np.kron(np.linalg.inv(system.noise_cov), terms.T @ terms) @ slopes
    np.testing.assert_allclose(predictor.information, expected, atol=1e-6)


def test_errors_after_missing_readings_are_still_of_unit_size():
    plant = cd.LinearSystem(0.95, 0.3, 1, noise_cov=0.05, sensor_cov=0.01)
    result = cd.fit(white_run(plant, 3000), cd.TransferFunction())
    errors = result.predictor(blemished(white_run(plant, 5000, 1), "every fifth row")).errors
    assert np.isfinite(errors).sum() > 950
    assert np.nanstd(errors) == pytest.approx(1, abs=0.1)


def test_a_fit_without_a_bound_has_errors_and_no_coordinates():
    run = white_run(SECOND_ORDER, 300)
    result = cd.fit(run, cd.Linear())
    unbounded = replace(result, certificate=result.certificate.without_bound()).predictor(run)
    np.testing.assert_allclose(unbounded.errors, result.predictor(run).errors)
    assert unbounded.jacobian.shape == (len(run), 2, 0)
