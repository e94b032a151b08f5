"""Bilinear and jump plants that several test files use."""

from certidyn.families.bilinear.system import BilinearSystem
from certidyn.families.jump.system import JumpSystem

BILINEAR = BilinearSystem(
    [[[0.6, 0.2], [0, 0.5]], [[0.2, 0], [0.1, -0.2]], [[0, 0.15], [-0.1, 0]]], [[1, 0], [0.5, 1]], noise_cov=0.04
)
JUMP = JumpSystem(
    [[[0.8, 0.2], [0, 0.7]], [[0.2, -0.5], [0.5, 0.4]]],
    [[[1], [0]], [[0.5], [1]]],
    transition=[[0.95, 0.05], [0.1, 0.9]],
    noise_cov=0.04,
    modes=["idle", "load"],
)
