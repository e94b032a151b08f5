"""The settings that every estimator takes."""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_covariance, as_vector
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import Channels
from certidyn.estimation.band import Band
from certidyn.guarantees.noise import Noise


@dataclass(frozen=True, eq=False)
class Options:
    """An `objection` is a sentence that says why no theorem covers this fit. `band` is the one that the user stated,
    or else the one that the inputs excite, if it is confined; see `Structure.takes_band`.
    """

    confidence: float
    noise: Noise
    objection: str = ""
    band: Band | None = None


def chosen_form(call: str) -> Note:
    """The objection to a proof for a form that the user did not state, with the `call` that states it."""
    return Note("chosen form", f"A proof needs a stated form. If you know that this one is right, give {call}.")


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
