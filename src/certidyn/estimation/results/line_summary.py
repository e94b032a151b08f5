"""What a periodic test or a measured response shows on each line, beside a model."""

from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array, Frozen
from certidyn.data.frequency_data import FrequencyData
from certidyn.estimation.lines import Lines
from certidyn.estimation.periods import Periods

MOST_VALUES = 20_000  # of a response that is kept with its fit
SMOOTHED = 9  # lines


@dataclass(frozen=True, eq=False)
class LineSummary(Frozen):
    """At `frequencies` in cycles per unit of time: the root mean square of each output's `signal` and of the model's
    `error`, and where the experiments determine it the measured `gain` and `phase`, (lines, outputs, inputs).

    Periods tell the `noise` in one of them from the `distortion`, which is all that repeats and that the model leaves.
    `noise_share` and `distortion_share` are those of each output's signal over all lines.
    """

    frequencies: Array
    signal: Array
    error: Array
    gain: Array | None
    phase: Array | None
    noise: Array | None = None
    distortion: Array | None = None
    noise_share: Array | None = None
    distortion_share: Array | None = None

    @classmethod
    def of_response(cls, data: FrequencyData, errors: Array) -> "LineSummary":
        kept = _thinned(data.response)
        signal, error = (np.sqrt(np.mean(np.abs(one[kept]) ** 2, axis=2)) for one in (data.response, errors))
        return cls(data.frequencies[kept], signal, error, np.abs(data.response[kept]), np.angle(data.response[kept]))

    @classmethod
    def of_periods(cls, periods: Periods, lines: Lines, errors: Array, scales: Array, dt: float) -> "LineSummary":
        """The `lines` and the model's `errors` on them are of channels that were divided by their `scales`."""
        angles, inputs = np.unique(lines.angles), periods.inputs
        driving, outputs, errors = (
            (one * units).reshape(len(angles), -1, one.shape[1])
            for one, units in (
                (lines.inputs, scales[:inputs]),
                (lines.outputs, scales[inputs:]),
                (errors, scales[inputs:]),
            )
        )
        indices = np.round(angles * periods.period / (2 * np.pi)).astype(int)
        signal = np.sum(np.abs(outputs) ** 2, axis=1) / len(periods.realisations)
        error, kept = np.mean(np.abs(errors) ** 2, axis=1), _thinned(outputs)
        levels: dict[str, Array] = {}
        if periods.noise is not None:
            noise = periods.noise[indices]
            distortion = error - noise * np.mean([1 / len(own) for own in periods.realisations])
            for name, power in (("noise", noise), ("distortion", distortion)):
                levels[name] = np.sqrt(np.maximum(_smoothed(power), 0))[kept]
                levels[f"{name}_share"] = np.sqrt(np.maximum(power.sum(axis=0), 0) / (signal.sum(axis=0) + 1e-300))
        gain = phase = None
        if (np.linalg.matrix_rank(driving[kept] / scales[:inputs], rtol=1e-3) == inputs).all():
            response = (np.linalg.pinv(driving[kept]) @ outputs[kept]).swapaxes(1, 2)
            gain, phase = np.abs(response), np.angle(response)
        frequencies = indices[kept] / (periods.period * dt)
        return cls(frequencies, np.sqrt(signal[kept]), np.sqrt(error[kept]), gain, phase, **levels)


def _thinned(values: Array) -> slice:
    return slice(None, None, 1 + values.size // MOST_VALUES)


def _smoothed(power: Array) -> Array:
    padded = np.pad(power, ((SMOOTHED // 2,) * 2, (0, 0)), mode="symmetric")
    return np.asarray(np.lib.stride_tricks.sliding_window_view(padded, SMOOTHED, axis=0).mean(axis=2))
