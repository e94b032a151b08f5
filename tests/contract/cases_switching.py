"""Contract cases of the bilinear, jump and feature models."""

from support import white_run
from switching_plants import BILINEAR, JUMP

from certidyn.families.bilinear import Bilinear
from certidyn.families.jump import Jump

CASES = {
    "bilinear": (Bilinear(), lambda seed: white_run(BILINEAR, 800, seed)),
    "jump": (Jump(), lambda seed: white_run(JUMP, 800, seed)),
    "jump, known B": (
        Jump(B=JUMP.B, modes=JUMP.modes, noise="per mode", offset=False),
        lambda seed: white_run(JUMP, 800, seed),
    ),
}
