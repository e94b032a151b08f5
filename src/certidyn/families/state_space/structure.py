"""The structures for linear models whose state is hidden, or is measured with noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from certidyn.data.arrays import Array, as_count, as_flag, assign
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.trajectory import Channels
from certidyn.families.arx.structure import PerInput, as_counts, for_each_input
from certidyn.families.linear.structure import Linear
from certidyn.regression.layout import CONSTANT, Layout, Term
from certidyn.systems.lagged import lagged_terms
from certidyn.systems.linear_system import DelayedSystem, LinearSystem
from certidyn.systems.structure import Structure

Focus = Literal["prediction", "simulation"]
MOST_STATES = 40
MOST_DELAY_STATES = 500
PRIOR = ("warmup", "state_mean", "state_cov")


def as_focus(focus: str | None) -> Focus | None:
    if focus not in (None, "prediction", "simulation"):
        raise unknown_name("focus", str(focus), ("prediction", "simulation"))
    return cast(Focus | None, focus)


@dataclass(frozen=True, eq=False, init=False)
class StateSpace(Structure):
    """x[t+1] = A x[t] + B u[t] + K e[t] + offset, and y[t] = C x[t] + D u[t] + output_offset + e[t].

    `order` is the size of x. `delay` is the number of samples before an input acts, for all inputs or for each: 0 is
    a direct term, and each sample beyond 1 adds a state after the first `order`, to store that input. `focus` says
    whether the one-step "prediction" error or the free-run "simulation" error is minimised. `fit` chooses from the
    data whatever is left as None. `stable=True` keeps every pole inside the unit circle.

    `drift=True` adds a random walk to each output, as further states after all the others. No input reaches them, and
    they are no poles of the plant.
    """

    order: int | None
    delay: PerInput
    focus: Focus | None
    stable: bool
    drift: bool
    offset: bool

    def __init__(
        self,
        order: int | None = None,
        *,
        delay: int | Sequence[int] | None = None,
        focus: Focus | None = None,
        stable: bool = False,
        drift: bool = False,
        offset: bool = True,
    ) -> None:
        order = None if order is None else as_count(order, "order", 1)
        if order is not None and order > MOST_STATES:
            raise InputError(f"order is {order}; the limit is {MOST_STATES}. Give dead time as a delay, or fit ARX.")
        delay = as_counts(delay, "delay")
        if delay is not None and np.sum(delay) > MOST_DELAY_STATES:
            raise InputError(f"delay is {delay}; the limit is {MOST_DELAY_STATES} samples in all. Decimate the log.")
        if as_flag(drift, "drift") and focus == "simulation":
            raise InputError("A drift shows in the one-step error alone. Leave out drift, or focus='simulation'.")
        assign(
            self,
            order=order,
            delay=delay,
            focus=as_focus(focus),
            stable=as_flag(stable, "stable"),
            drift=bool(drift),
            offset=as_flag(offset, "offset"),
        )

    @property
    def takes_band(self) -> bool:
        return True

    @property
    def kept(self) -> tuple[str, ...]:
        return PRIOR

    def describe(self) -> str:
        settings = {"order": self.order, "delay": self.delay, "focus": self.focus}
        shown = [f"{name} {value}" for name, value in settings.items() if value not in (None, ())] + [
            "drift"
        ] * self.drift
        return f"state space ({', '.join(shown)})" if shown else "state space"

    def delays(self, channels: Channels) -> tuple[int, ...] | None:
        """The delay of each input."""
        return for_each_input(self.delay, "delay", channels) if channels.inputs else ()

    def layout(self, channels: Channels) -> Layout:
        """The matrix [[offset, A, B, K], [output_offset, C, D, I]]. Its first column is there only with an offset."""
        delays = self.delays(channels)
        if self.order is None or delays is None:
            raise InputError("Only fit can choose an order and delays. Give StateSpace its order and delay here.")
        states = [f"s{index + 1}" for index in range(self.order)]
        drifts = [f"drift({name})" for name in channels.measured] * self.drift
        states += drifts
        terms = [Term(f"{name}[t]", "feature", "A") for name in states]
        spans = [range(shift, shift + 1) for shift in shifts(delays)]
        terms += sorted(lagged_terms("input", channels.inputs, spans), key=lambda term: term.channel)
        terms += [Term(f"e({name})[t]", "feature", "K") for name in channels.measured]
        known = known_entries(len(states), delays, len(channels.measured), self.offset, len(drifts))[
            :, 1 - self.offset :
        ]
        targets = (*(f"{name}[t+1]" for name in states), *(f"{name}[t]" for name in channels.measured))
        return Layout((CONSTANT,) * self.offset + tuple(terms), targets, known, 1, target_time="")

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> LinearSystem:
        order, stored = len(coefficients) - len(channels.measured), shifts(self.delays(channels) or ())
        level = coefficients[:, 0] if self.offset else np.zeros(len(coefficients))
        own, driven, gain = np.split(coefficients[:, int(self.offset) :], [order, order + len(stored)], axis=1)
        core = LinearSystem(
            own[:order],
            driven[:order],
            own[order:],
            driven[order:],
            offset=level[:order],
            output_offset=level[order:],
            K=gain[:order],
            noise_cov=noise_cov,
            dt=channels.dt,
            disturbance_size=self.drift * len(channels.measured),
        )
        return (
            DelayedSystem(core, range(len(stored)), stored, len(stored), lead_in=max(stored)) if any(stored) else core
        )


@dataclass(frozen=True, eq=False)
class NoisyStates(Structure):
    """x[t+1] = A x[t] + B u[t] + offset + w[t], for a log that holds x[t] + v[t] with white sensor noise v.

    The coefficients are those of `Linear`, in the log's own coordinates. The fitted system is in innovation form
    with C = I. `fit` fills in its Kalman gain `K`, which the certificate does not cover.
    """

    needs_states = True

    offset: bool = True
    K: Array | None = None

    def __post_init__(self) -> None:
        assign(self, offset=as_flag(self.offset, "offset"), K=self.K)

    @property
    def kept(self) -> tuple[str, ...]:
        return PRIOR

    def describe(self) -> str:
        return "linear state model with sensor noise"

    def layout(self, channels: Channels) -> Layout:
        return Linear(offset=self.offset).layout(channels)

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> LinearSystem:
        plain = Linear(offset=self.offset).system(layout, coefficients, noise_cov, channels)
        identity = np.eye(plain.state_size)
        return LinearSystem(plain.A, plain.B, identity, offset=plain.offset, K=self.K, noise_cov=noise_cov, dt=plain.dt)


def shifts(delays: Sequence[int]) -> list[int]:
    """How many samples of each input are stored before it reaches the state."""
    return [max(delay - 1, 0) for delay in delays]


def known_entries(order: int, delays: Sequence[int], outputs: int, offset: bool, drifts: int = 0) -> Array:
    """The matrix [[offset, A, B, K], [output_offset, C, D, I]], with NaN for each entry to estimate.

    Of the `order` states, the last `drifts` are random walks on the outputs.
    """
    known = np.full((order + outputs, 1 + order + len(delays) + outputs), np.nan)
    known[order:, 1 + order : -outputs] = np.where(np.array(delays) == 0, np.nan, 0)
    known[order:, -outputs:] = np.eye(outputs)
    if drifts:
        own = order - drifts
        known[own:order, :-outputs] = 0
        known[:, 1 + own : 1 + order] = np.vstack([np.zeros((own, drifts)), np.eye(drifts), np.eye(drifts)])
    if not offset:
        known[:, 0] = 0
    return known
