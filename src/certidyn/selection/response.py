"""Fit a measured frequency response. Without a structure, a sum of modes and transfer functions compete by BIC."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.errors import InputError
from certidyn.data.frequency_data import FEWEST_FREQUENCIES, FrequencyData
from certidyn.data.notes import as_notes
from certidyn.estimation.band import Band, as_ends
from certidyn.estimation.results.poles import swing_of
from certidyn.estimation.results.result import Result
from certidyn.families.state_space.band_fit import fit_response
from certidyn.families.state_space.structure import StateSpace
from certidyn.families.transfer_function.structure import TransferFunction
from certidyn.selection.in_band import resonances
from certidyn.systems.structure import Structure

MOST_PAIRS, MOST_RESONANCES = 9, 4  # beyond which a transfer function for each path is not tried unasked
FAR_OFF = 0.3  # of a response
MIRRORED = (
    "The phase of this response leads where a stable plant's would lag. If it counts a lag as positive, change its "
    "sign, or give the conjugate. If the plant is unstable, fit a log of it under its controller."
)


def fit_frequency_data(
    data: FrequencyData, structure: Structure | None, stated: ArrayLike | None, confidence: float
) -> Result:
    if not (structure is None or isinstance(structure, StateSpace | TransferFunction)):
        raise InputError(
            f"Got {structure!r} as the structure. A frequency response takes TransferFunction or StateSpace, or none."
        )
    if stated is not None:
        low, high = as_ends(stated, data.frequencies[-1], "the highest frequency")
        if (is_inside := (low <= data.frequencies) & (data.frequencies <= high)).sum() < FEWEST_FREQUENCIES:
            raise InputError(
                f"The response has {is_inside.sum()} frequencies from {low:g} to {high:g}, and a fit needs "
                f"{FEWEST_FREQUENCIES}. Widen the band."
            )
        data = data[is_inside]
    ends = data.frequencies[[0, -1]] * np.array([1 - 1e-9, 1 + 1e-9])
    band = Band(float(ends[0]), float(ends[1]), True, is_continuous=data.dt is None)
    result = _chosen(data, structure, band, confidence)
    if (error := _error(result)) > FAR_OFF:
        mirrored = _chosen(replace(data, response=data.response.conj()), structure, band, confidence)
        if _error(mirrored) < FAR_OFF * error:
            raise InputError(MIRRORED)
    return replace(result, notes=(*as_notes(data.notes, "log"), *result.notes))


def _error(result: Result) -> float:
    """As a share of the response."""
    score = result.assessment.scores[0]
    return float(np.mean(score.rmse / (score.spread + 1e-300)))


def _chosen(
    data: FrequencyData, structure: StateSpace | TransferFunction | None, band: Band, confidence: float
) -> Result:
    """A transfer function speaks for the steady state too, unless it was chosen and rings near the band's start."""
    from certidyn.families.transfer_function.response_fit import ResponseFit  # which loads Numba

    if isinstance(structure, TransferFunction):
        return replace(ResponseFit(structure, data, confidence).result(), band=replace(band, low=0.0))
    modal, score = fit_response(structure or StateSpace(), data, band, confidence)
    pairs = data.response[0].size  # several paths would each list a mode that they share
    count = resonances(modal)
    is_small = pairs <= MOST_PAIRS and count <= (MOST_RESONANCES if pairs == 1 else 0)
    if count > 1 and modal.system.state_size == 2 * count:  # its modes are all there is
        return modal
    if structure is not None or not is_small or not data.response.any(axis=0).all():
        return modal
    paths = ResponseFit(TransferFunction(), data, confidence)
    if paths.score > score:
        return modal
    result = replace(paths.result(), band=band)
    if 0 < count < resonances(result):  # a transfer function lists every pair of its poles
        return modal
    assert result.dynamics is not None
    frequencies = swing_of(result.dynamics.system.poles)[0] / result.system.dt
    is_settled = not resonances(result) or band.shows_gain(frequencies[frequencies > 0].min())
    return replace(result, band=replace(band, low=0.0)) if is_settled else result
