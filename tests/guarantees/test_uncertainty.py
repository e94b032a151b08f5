from dataclasses import replace

import numpy as np
import pytest
from support import white_run

import certidyn as cd
from certidyn.guarantees.uncertainty import Rivals

PLANT = cd.LinearSystem([[1.2, 1], [-0.4, 0]], [1, 0.5], [1, 0], K=[1.2, -0.4], noise_cov=0.05)


def gain(system):
    return system.gain[0, 0]


@pytest.fixture(scope="module")
def fits():
    run = white_run(PLANT, 600)
    return cd.fit(run, cd.ARX(2, 2, 1)), cd.fit(run, cd.ARX(1, 1, 1))


def among(fits, weights):
    return replace(fits[0], rivals=Rivals(tuple(fit.uncertainty for fit in fits), np.array(weights), 0.95))


def test_an_interval_of_a_coefficient_is_students(fits):
    result = fits[0]
    bounds = result.interval(lambda system: system.output_offset[0])
    error = result.certificate.standard_errors[0, 0]
    assert (bounds.high - bounds.low) / 2 == pytest.approx(1.96 * error, rel=0.15)


def test_four_times_the_information_halves_an_interval(fits):
    for uncertainty in (fits[0].uncertainty, among(fits[:1], [1.0]).uncertainty):
        before, after = (np.ptp(one.interval(gain)) for one in (uncertainty, uncertainty.after(4)))
        assert after / before == pytest.approx(0.5, rel=0.03)


def test_rivals_are_drawn_by_weight_and_count_once_they_outweigh_the_tail(fits):
    sizes = [system.state_size for system in among(fits, [3.0, 1.0]).sample(200, rng=0)]
    assert sizes.count(fits[1].system.state_size) == 50
    other = gain(fits[1].system)
    for weight, counts in ((0.1, True), (0.01, False)):
        bounds = among(fits, [1 - weight, weight]).interval(gain)
        assert (bounds.low < other < bounds.high) == counts


def test_a_result_keeps_its_rivals_in_a_file_and_its_responses_use_them(fits, tmp_path):
    result = among(fits, [0.5, 0.5])
    cd.save(result, tmp_path / "model.json")
    loaded = cd.load(tmp_path / "model.json")
    assert loaded.interval(gain).high == result.interval(gain).high
    steps = [one.step_response(20) for one in (loaded, fits[0])]
    assert (steps[0].high - steps[0].low)[-1] > 2 * (steps[1].high - steps[1].low)[-1]


def test_infinite_and_missing_values_open_an_interval(fits):
    result = fits[0]
    above = result.interval(lambda system: np.inf if gain(system) > gain(result.system) else 1)
    assert (above.low, above.high) == (1, np.inf)
    lost = result.interval(lambda system: np.sqrt(gain(system) - gain(result.system)))
    assert (lost.low, lost.high) == (-np.inf, np.inf)


def test_a_fit_without_a_bound_has_open_intervals_and_no_draws(fits):
    result = replace(fits[0], certificate=fits[0].certificate.without_bound("The input is constant."))
    assert result.interval(gain).high == np.inf
    with pytest.raises(cd.InputError, match="The input is constant"):
        result.sample(5)


@pytest.mark.parametrize(
    ("quantity", "message"),
    [(lambda system: system.poles + 0j, "real numbers"), (lambda system: system.A, "shapes"), ("gain", "function")],
)
def test_a_quantity_that_has_no_interval_is_refused(fits, quantity, message):
    with pytest.raises(cd.InputError, match=message):
        among(fits, [0.5, 0.5]).interval(quantity)
