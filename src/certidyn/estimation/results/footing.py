"""How well the data pins down a linear model's response, where its inputs excited it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.gaps import stretches
from certidyn.data.trajectory import Trajectory
from certidyn.estimation.results.dynamics import Dynamics
from certidyn.estimation.symptoms import first_rows

BANDS = 24
MOST_ROWS = 2**17
MOST_DRAWS, FEWEST_DRAWS = 50, 8
MOST_WORK = 5e7  # draws times states cubed
SHARE_WITHIN = 0.9  # of the draws


def input_spectrum(runs: Sequence[Trajectory]) -> Array:
    """For bands that are even in the logarithm: a frequency in radians per unit of time, and each input's power."""
    parts = [part.drive[:-1] for run in first_rows(runs, MOST_ROWS) for part in stretches(run) if len(part) > 2]
    longest, inputs = max(map(len, parts), default=2), len(runs[0].input_names)
    table = np.zeros((BANDS, 1 + inputs))
    weights, level = np.zeros(BANDS), np.vstack([*parts, np.zeros((0 if parts else 1, inputs))]).mean(axis=0)
    for part in parts if inputs else []:
        power = np.abs(np.fft.rfft(part - level, axis=0)) ** 2 / len(part)
        cycles = np.fft.rfftfreq(len(part)).clip(1 / longest)
        bands = np.minimum(BANDS * np.log(cycles * longest) / np.log(max(longest / 2, 2)), BANDS - 1).astype(int)
        shares = (power / np.maximum(power.sum(axis=0), 1e-300)).sum(axis=1) + 1e-300
        table += np.column_stack([np.bincount(bands, one, BANDS) for one in (shares * cycles, *power.T)])
        weights += np.bincount(bands, shares, BANDS)
    table = table[weights > 0]
    table[:, 0] *= 2 * np.pi / runs[0].dt / weights[weights > 0]
    return table


@dataclass(frozen=True, eq=False)
class Footing:
    """`doubt` is how far the response to the logged inputs may be off, as a share of its size.

    `shows_effect` is (outputs, inputs): whether that pair's response stands clear of its own uncertainty.
    """

    doubt: float
    shows_effect: Array

    @classmethod
    def of(cls, dynamics: Dynamics, spectrum: Array, spreads: Array) -> "Footing":
        """For the inputs of an `input_spectrum`, with each output counted in units of its spread."""
        system, uncertainty = dynamics.system, dynamics.uncertainty
        if uncertainty is None:
            return cls(np.inf, np.zeros((system.output_size, system.input_size), bool))
        frequencies, power = (
            spectrum[:, 0],
            spectrum[:, None, 1:] / np.where(spreads > 0, spreads, np.inf)[:, None] ** 2,
        )
        count = int(np.clip(MOST_WORK / (len(system.poles) + 1) ** 3, FEWEST_DRAWS, MOST_DRAWS))
        own = system.frequency_response(frequencies)
        with np.errstate(all="ignore"):
            draws = uncertainty.sample(count, np.random.default_rng(0))
            errors = np.array(
                [(power * np.abs(one.frequency_response(frequencies) - own) ** 2).sum(0) for one in draws]
            )
            sizes, errors = (power * np.abs(own) ** 2).sum(axis=0), np.nan_to_num(errors, nan=np.inf)
            each, whole = (np.quantile(one, SHARE_WITHIN, 0, method="higher") for one in (errors, errors.sum((1, 2))))
            return cls(float(np.sqrt(whole / sizes.sum())) if sizes.any() else np.inf, each < sizes / 2)
