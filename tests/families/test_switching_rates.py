import math

import pytest

import certidyn as cd
from certidyn.families.bilinear.system import BilinearSystem
from certidyn.families.jump.system import JumpSystem
from certidyn.theory.switching import bilinear_rate, jump_rate


def test_theorem_24_by_hand():
    samples = 2 + math.log(12 * 2 * 1000 / 0.05) + math.log(3 / 0.05)
    rates = bilinear_rate(BilinearSystem([0.6, 0.4], noise_cov=7), 1000, input_strength=2)
    assert rates == pytest.approx((math.sqrt(samples / 1000), math.sqrt(samples / 4000), samples))
    with pytest.raises(cd.InputError, match="at most 1"):
        bilinear_rate(BilinearSystem([0.6, 0.4]), 1000, input_strength=2.1)


def test_theorem_28_and_corollary_29_by_hand():
    system = JumpSystem([1.1, 0.5], [1, 2], [[0.5, 0.5], [0.5, 0.5]], noise_cov=4)
    gamma = 2 * math.sqrt(0.5 * 1 / 10_000)
    rate = math.sqrt(2 * math.log(10_000) / (0.5 * (1 - gamma) * 10_000))
    assert jump_rate(system, 10_000) == pytest.approx((3 * rate, 2 * rate, 2 * math.sqrt(math.log(10_000) / 10_000)))
    assert jump_rate(system, 10_000, input_strength=0, known_B=True)[:2] == pytest.approx((rate, 0))
    assert math.isinf(jump_rate(system, 4).A)
