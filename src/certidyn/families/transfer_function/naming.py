"""The named parameters of a transfer function, in the log's units, and the numbers of a form that they stand for."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.transfer_function.form import OutputForm, PathForm, lags_of


class Units(NamedTuple):
    """The sample time, the levels about which a form's weights take the inputs, and the size and level of its output.

    `sizes` holds the output's size over each input's.
    """

    dt: float
    levels: Array
    sizes: Array
    size: float = 1.0
    level: float = 0.0

    def in_log_units(self, form: OutputForm, values: Array) -> Array:
        """Shapes and weights, along the last axis, with weights that act on channels of the log's own size."""
        return values * self.factors(form) + np.append(
            np.zeros(values.shape[-1] - 1), self.level * (not form.integrators)
        )

    def factors(self, form: OutputForm) -> Array:
        weights = np.repeat(self.sizes, [path.zeros + 1 for path in form.paths])
        return np.concatenate([np.ones(form.spans[-1].stop), weights, [self.size]])


def path_names(path: PathForm) -> list[str]:
    """Its denominator is a product of T^2 s^2 + 2 damping T s + 1 and, for an odd order, T s + 1.

    Its numerator is gain (1 + lead s + lead_2 s^2 + ...). The gain of a path that integrates is called its slope.
    """
    factors = [
        [_numbered("time_constant", index), _numbered("damping", index)] for index in range((path.poles + 1) // 2)
    ]
    lags = [name for factor in factors for name in factor][: path.poles]
    leads = [_numbered("lead", index) for index in range(path.zeros)]
    return ["slope" if path.integrators else "gain", *lags[:1], "dead_time", *lags[1:], *leads]


def output_names(form: OutputForm, inputs: Sequence[str], output: str = "") -> list[str]:
    """Those of each path, and last the offset. Channels are named in brackets where there are several."""
    names = []
    for path, name in zip(form.paths, inputs, strict=True):
        pair = ",".join(filter(None, [output, name if output or len(inputs) > 1 else ""]))
        names += [f"{one}[{pair}]" if pair else one for one in path_names(path)]
    last = "rate_offset" if form.integrators else "offset"
    return [*names, f"{last}[{output}]" if output else last]


def named_values(form: OutputForm, values: Array, units: Units, like: tuple[OutputForm, Array] | None = None) -> Array:
    """The parameters of `output_names`, from a shape and weights in the log's units.

    With `like`, they are those of that other form, from the lags that lie nearest to the ones of its values.
    """
    shown, reference = like or (form, values)
    numbers, named = values.tolist(), []
    weights = numbers[form.spans[-1].stop :]
    offset = weights[-1] / units.dt**form.integrators
    for index, (path, own) in enumerate(zip(form.paths, shown.paths, strict=True)):
        *denominator, delay = numbers[form.spans[index]]
        lags = lags_of(np.array(denominator)).tolist()
        if path.poles != own.poles:
            lags = _nearest(lags, lags_of(reference[shown.spans[index]][:-1]).tolist())
        gain, *leads = (weights[form.weight_spans[index]] + [0.0] * own.zeros)[: own.zeros + 1]
        leads = [lead * units.dt ** (power + 1) / (gain or math.inf) for power, lead in enumerate(leads)]
        gain /= units.dt**path.integrators
        offset -= gain * units.levels[index] * (path.integrators == form.integrators)
        if path.integrators != own.integrators:
            gain = math.copysign(math.inf, gain) if path.integrators > own.integrators else 0.0
        factors = list(_factors([lag * units.dt for lag in lags]))
        named += [gain, *factors[:1], delay * units.dt, *factors[1:], *leads]
    return np.array([*named, offset if form.integrators == shown.integrators else math.nan])


def form_values(form: OutputForm, named: Array, noise: Array, units: Units) -> Array:
    """The inverse of `named_values`, with the values of the noise put in."""
    shape, weights, offset, first = [], [], named[-1], 0
    for index, path in enumerate(form.paths):
        own = named[first : first + path.poles + path.zeros + 2].tolist()
        first += len(own)
        gain, delay = own.pop(0), own.pop(min(path.poles, 1))
        denominator = np.ones(1)
        for start in range(0, path.poles, 2):
            time = own[start] / units.dt
            factor = [1, 2 * own[start + 1] * abs(time), time * abs(time)] if start + 1 < path.poles else [1, time]
            denominator = np.convolve(denominator, factor)
        shape += [*denominator[1:], delay / units.dt]
        offset += gain * units.levels[index] * (path.integrators == form.integrators)
        leads = enumerate([1, *own[path.poles :]])
        weights += [gain * lead * units.dt ** (path.integrators - power) for power, lead in leads]
    return np.array([*shape, *noise, *weights, offset * units.dt**form.integrators])


def _factors(lags: list[complex]) -> Iterator[float]:
    """The time constant and damping of each resonance and then each pair of lags, and last any lag left over."""
    swings = [lag for one in lags if one.imag > 0 for lag in (one, one.conjugate())]
    ordered = swings + [lag for lag in lags if not lag.imag]
    for first, second in zip(ordered[::2], ordered[1::2], strict=False):
        product = (first * second).real
        time = math.sqrt(abs(product))
        yield from (math.copysign(time, product), (first + second).real / (2 * time) if time else math.inf)
    if len(ordered) % 2:
        yield ordered[-1].real


def _nearest(lags: list[complex], wanted: list[complex]) -> list[complex]:
    """For each wanted lag, the nearest of those left, or zero once there is none. Half a resonance becomes real."""
    left, chosen = list(lags), []
    for one in wanted:
        distances = [abs(lag - one) / (abs(lag) + abs(one) + 1e-300) for lag in left]
        chosen.append(left.pop(distances.index(min(distances))) if left else 0j)
    return [lag if lag.conjugate() in chosen else abs(lag) for lag in chosen]


def _numbered(name: str, index: int) -> str:
    return f"{name}_{index + 1}" if index else name
