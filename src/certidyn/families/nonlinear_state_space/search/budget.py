"""The work that a search may spend. It is counted and not timed, so that the same call gives the same model."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from certidyn.data import waiting
from certidyn.families.nonlinear_state_space.network import Network


class Budget:
    """So many `seconds` of work, at the pace of one core of a usual machine. `show` is told the share `spent`."""

    def __init__(self, seconds: float, show: Callable[[float], None]) -> None:
        self.seconds, self._show = seconds, show
        self.spent = 0.0

    def iteration(self, network: Network, rows: int) -> float:
        """The share that one step of the solver takes on so many rows."""
        size, outputs = network.theta.size, len(network.M) - network.order
        return (rows * (6e-7 + size * (1e-8 + 6e-11 * size) * outputs) + 5e-10 * size**3 + 8e-4) / self.seconds

    def affordable(self, network: Network, rows: int, until: float, most: int) -> int:
        """How many steps end before the share `until` is spent: at least one, and at most `most`."""
        return int(min(max((until - self.spent) / self.iteration(network, rows), 1), most))

    def spend(self, network: Network, rows: int, iterations: float) -> None:
        self.spent += iterations * self.iteration(network, rows)
        self._show(min(self.spent, 1.0))


@contextmanager
def progress_bar(is_wanted: bool | None) -> Iterator[Callable[[float], None]]:
    """A function that shows a share on standard error. With None, it shows only on a terminal or in a notebook."""
    is_watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    is_shown = is_watched if is_wanted is None else is_wanted
    with waiting.progress_bar("Fitting a nonlinear model", 1.0, is_shown=is_shown, is_kept=bool(is_wanted)) as move:
        yield lambda share: move(completed=share)
