"""The settings that every estimator takes."""

from dataclasses import dataclass, replace

from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_covariance, as_vector
from certidyn.data.errors import InputError
from certidyn.data.trajectory import Channels
from certidyn.estimation.band import Band
from certidyn.guarantees.noise import Noise

STATE_MODEL_SHARE = 0.9  # of delta; the ARX model that may replace it gets the rest


@dataclass(frozen=True, eq=False)
class Options:
    """`share` is the part of 1 - confidence that this fit may spend, where others could have been returned instead.

    An `objection` is a sentence that says why no theorem covers this fit. `band` is the one that the user stated,
    or else the one that the inputs excite, if it is confined; see `Structure.takes_band`.
    """

    confidence: float
    noise: Noise
    share: float = 1.0
    objection: str = ""
    band: Band | None = None

    def sharing(self, share: float) -> "Options":
        return replace(self, share=self.share * share)


def stated_noise(
    channels: Channels,
    noise_cov: ArrayLike | None,
    sensor_noise: ArrayLike | None,
    input_noise: ArrayLike | None,
) -> Noise:
    """Check what the user states about the noise against the channels."""

    def deviations(value: "ArrayLike | None", name: str, size: int) -> "Array | None":
        bound = None if value is None else as_vector(value, name, size)
        if bound is not None and (bound < 0).any():
            raise InputError(f"{name} holds standard deviations, which cannot be negative; got {bound.tolist()}.")
        return bound

    size = len(channels.measured)
    return Noise(
        None if noise_cov is None else as_covariance(noise_cov, "noise_cov", size),
        deviations(sensor_noise, "sensor_noise", size),
        deviations(input_noise, "input_noise", len(channels.inputs)),
    )
