"""From the numbers of each output's form to one linear system."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.transfer_function.form import OutputForm, PathForm, mirroring_gain
from certidyn.systems.disturbance import Disturbance, side_by_side
from certidyn.systems.sampled import Path, SampledSystem


def system_of(
    outputs: Sequence[tuple[OutputForm, Array]], levels: Array, noise_cov: Array, dt: float, warmup: int
) -> SampledSystem:
    """Each output comes as its form with its shape and weights, which act on the inputs less their `levels`."""
    paths, disturbances, offsets = [], [], np.zeros(len(outputs))
    for output, (form, vector) in enumerate(outputs):
        values = vector.tolist()
        weights, balances = values[form.spans[-1].stop :], levels.tolist()
        numerators = [weights[span] for span in form.weight_spans[:-1]]
        if form.integrators:  # the offset is a rate, so it shifts the input at which the strongest integrator rests
            index = max(range(len(balances)), key=lambda one: (form.paths[one].integrators, abs(numerators[one][0])))
            balances[index] -= weights[-1] / (numerators[index][0] or np.inf)
        else:
            offsets[output] = weights[-1]
        for index, (path, span) in enumerate(zip(form.paths, form.spans, strict=False)):
            *denominator, delay = values[span]
            matrices = _matrices(path, denominator, numerators[index], dt)
            paths.append(Path(output, index, *matrices, delay * dt, balances[index]))
        disturbances.append(form.noise.model(values[form.spans[-1]]))
        if form.paths[0].unstable:
            paths[-1], disturbances[-1] = _observed(paths[-1], disturbances[-1], dt)
    disturbance = side_by_side(disturbances)
    return SampledSystem(
        paths, len(levels), level=offsets, noise_cov=noise_cov, dt=dt, disturbance=disturbance, warmup=warmup
    )


def _matrices(
    path: PathForm, denominator: list[float], numerator: list[float], dt: float
) -> tuple[Array, Array, Array, float]:
    """The controllable form, with each derivative taken in a unit of time that balances it."""
    size, sums = path.states, path.integrators
    unit = abs(denominator[-1]) ** (1 / path.poles) if path.poles else 1.0
    *lower, leading = [one / unit**power for power, one in enumerate([1.0, *denominator])]
    seen = [one * unit ** (sums - power) for power, one in enumerate(numerator)] + [0.0] * (size - path.zeros)
    last, rate = [0.0] * sums + [-one / leading for one in lower], 1 / (unit * dt)
    A, B = np.zeros((size, size)), np.zeros(size)
    if size:
        A.flat[1 :: size + 1], B[-1] = rate, rate / leading
        A[-1] = [rate * one for one in last]
    return A, B, np.array([own + seen[-1] * one for own, one in zip(seen, last, strict=False)]), seen[-1] / leading


def _observed(path: Path, disturbance: Disturbance, dt: float) -> tuple[Path, Disturbance]:
    """An unstable path with the gain that mirrors its growing poles, and the disturbance beside it.

    The whole disturbance drives that gain. A change of state takes the two apart again.
    """
    from scipy.linalg import expm, solve_sylvester

    A = expm(path.A * dt)
    gain = mirroring_gain(A.T, path.C)
    if not len(disturbance.A):
        return replace(path, K=gain), disturbance
    mixing = solve_sylvester(A, -disturbance.A, np.outer(gain, disturbance.C))
    return replace(path, K=gain + mixing @ disturbance.K[:, 0]), replace(disturbance, C=disturbance.C - path.C @ mixing)
