"""Contract cases of the bilinear, jump and feature models."""

from support import white_run
from switching_plants import BILINEAR, JUMP

from certidyn.families.bilinear.structure import Bilinear
from certidyn.families.features.structure import Features
from certidyn.families.jump.structure import Jump

CASES = {
    "bilinear": (Bilinear(), lambda seed: white_run(BILINEAR, 800, seed)),
    "jump": (Jump(), lambda seed: white_run(JUMP, 800, seed)),
    "jump, hidden": (Jump(hidden=2, restarts=3), lambda seed: white_run(JUMP, 800, seed)),
    "features": (Features(2, harmonics=1, inputs="bilinear"), lambda seed: white_run(BILINEAR, 800, seed)),
    "features, delayed": (Features(centres=4, delays=2, schedule="u0"), lambda seed: white_run(BILINEAR, 800, seed)),
    "jump, known B": (
        Jump(B=JUMP.B, modes=JUMP.modes, noise="per mode", offset=False),
        lambda seed: white_run(JUMP, 800, seed),
    ),
}
