"""The regression to fit to a known system, where the user names none."""

from certidyn.data.errors import InputError
from certidyn.estimation.structure import Regression
from certidyn.families.arx.structure import ARX
from certidyn.families.bilinear.structure import Bilinear
from certidyn.families.bilinear.system import BilinearSystem
from certidyn.families.jump.structure import Jump
from certidyn.families.jump.system import JumpSystem
from certidyn.families.linear.structure import Linear
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.system import System


def plainest_structure(system: System) -> Regression:
    """The plainest structure that holds a system."""
    if isinstance(system, BilinearSystem):
        return Bilinear()
    if isinstance(system, JumpSystem):
        return Jump(modes=system.modes)
    if not isinstance(system, LinearSystem):
        raise InputError(f"Say what will be fitted to this {type(system).__name__}: give plan a structure.")
    if system.are_states:
        return Linear()
    lags, direct = max(2 * system.state_size // len(system.C), 4), int(system.D.any())
    return ARX(lags, lags + direct, 1 - direct)
