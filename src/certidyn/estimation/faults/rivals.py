"""The rivals of a linear model at one of its inputs: faults of an actuator, a moving gain, friction and mere curves."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.gaps import latest
from certidyn.estimation.faults.trial import Signals, Stretch, Trial
from certidyn.systems.actuator import Actuator

# In deviance. A search over some fifty rivals gains about 10 by chance.
PROMISING, DECISIVE = 14.0, 22.0
NEAR = 0.9  # of what another cause gains; a plant that was fitted without the fault hides a part of it
PLAUSIBLE = 4.0  # above the best; the ends of a 95% interval
VALUE_PRICE = 4.0  # of a fault's second value
BANDS = np.geomspace(0.008, 0.25, 6)  # of the input's range
REFINEMENTS = 6


def has_two_levels(commands: Array) -> bool:
    """Between two levels, any fault of an actuator is just another linear plant."""
    low, high = np.nanmin(commands), np.nanmax(commands)
    return bool(low < high and not ((low < commands) & (commands < high)).any())


@dataclass(eq=False)
class InputRivals:
    """The rivals at the input of this `index`. `tried` holds the deviance of each actuator, and of a `guess`."""

    trial: Trial
    index: int
    guess: Actuator | None = None
    tried: dict[Actuator, float] = field(default_factory=dict)

    @cached_property
    def linear(self) -> float:
        return float(self.trial.deviances(self.index, self._signal(None))[0])

    @cached_property
    def best_actuator(self) -> Actuator | None:
        """The likeliest fault, if any is promising. Only the kinds that come near the best are refined."""
        self._try([*self._grid(), *filter(None, [self.guess])])
        most = self.linear - min(self.tried.values(), default=math.inf)
        for kind in dict.fromkeys(one.kind for one in self.tried) if most > PROMISING / 2 else ():
            best = min((one for one in self.tried if one.kind == kind), key=self.tried.__getitem__)
            for reach in 0.5 ** np.arange(REFINEMENTS):
                if self.linear - self.tried[best] > (1 - reach) * 0.8 * most + PROMISING / 4:
                    self._try(near := self._around(best, reach))
                    best = min(best, *near, key=self.tried.__getitem__)
                    most = max(most, self.linear - self.tried[best])
        if most < PROMISING or most < NEAR * (self.linear - self._other_deviance):
            return None
        return min(self.tried, key=self._score)

    def evidence(self, actuator: Actuator) -> float:
        """What a fault gains over a linear plant, in tempered deviance. Without a third level, it has no size."""
        if has_two_levels(actuator.positions(self._commands, self.trial.system.dt)):
            return 0.0
        return (self.linear - self._score(actuator)) / self._temperature(self.tried[actuator], self._signal(actuator))

    def margin(self, actuator: Actuator) -> float:
        """What it gains over the best cause of another sort."""
        temperature = self._temperature(self.tried[actuator], self._signal(actuator))
        return (self._other_deviance - self._score(actuator)) / temperature

    def gain(self, actuator: Actuator, other: Actuator) -> float:
        """What it gains over another."""
        temperature = self._temperature(self.tried[actuator], self._signal(actuator))
        return (self._score(other) - self._score(actuator)) / temperature

    @property
    def direction(self) -> float:
        """The sign of the way in which the input first moves the first output."""
        return float(
            np.sign(self.trial.system.step_response(int(3 * self.trial.time_scale[self.index]) + 2)[-1, 0, self.index])
        )

    def plausible(self, actuator: Actuator) -> list[Actuator]:
        """Of the faults that explain the log about as well, those that move the plant the least and the most."""
        for reach in 0.5 ** np.arange(0, 2 * REFINEMENTS, 2):
            self._try(self._around(actuator, reach))
        near = sorted(
            self._near(actuator), key=lambda one: float(one.positions(self._commands, self.trial.system.dt).std())
        )
        return [one for one in dict.fromkeys([near[0], near[-1]]) if one != actuator]

    def alike(self, actuator: Actuator) -> list[str]:
        """The other kinds of fault that do so."""
        return sorted({one.kind for one in self._near(actuator)} - {actuator.kind})

    def other_cause(self) -> tuple[str, float] | None:
        """A "moving gain" with its change over the log, or "friction" with its force, if that is decisively best."""
        name, (deviance, weights) = min(self._causes.items(), key=lambda item: item[1][0])
        if name.startswith("curve") or deviance > self.linear - DECISIVE:
            return None
        self._try(self._grid())
        if deviance > min(self.tried.values(), default=math.inf):
            return None
        temperature = self._temperature(deviance, self._signal(None), self._terms[name])
        if (self.linear - deviance) / temperature < DECISIVE:
            return None
        return (name, float(weights[0])) if name == "moving gain" else ("friction", -float(weights[0]))

    def _near(self, actuator: Actuator) -> list[Actuator]:
        allowance = PLAUSIBLE * self._temperature(self.tried[actuator], self._signal(actuator))
        return [one for one, deviance in self.tried.items() if deviance <= self.tried[actuator] + allowance]

    def _temperature(self, deviance: float, signal: Signals, own: Signals | None = None) -> float:
        """By how many times the other causes gain more than chance beside this one.

        A true cause leaves them nothing. One that resembles a misfit by chance leaves them about as much as it took.
        """

        def every(stretch: Stretch) -> Array:
            return np.vstack(
                [terms(stretch) for terms in (self._terms["curve"], self._terms["moving gain"], own) if terms]
            )

        flexible, weights = self.trial.with_terms(self.index, signal, every)
        return max((deviance - flexible) / (len(weights) * self.trial.system.output_size), 1)

    @property
    def _other_deviance(self) -> float:
        return min(deviance for deviance, _ in self._causes.values())

    @cached_property
    def _causes(self) -> dict[str, tuple[float, Array]]:
        """The deviance and the weights of each cause that enters linearly. A weight beyond the first has its price."""
        found = {}
        for name, terms in self._terms.items():
            deviance, weights = self.trial.with_terms(self.index, self._signal(None), terms)
            found[name] = deviance + VALUE_PRICE * (len(weights) - 1), weights
        drag = found.pop("drag", (math.inf,))[0]  # it stands for mere dynamics, which the sign of a speed would mimic
        return {name: one for name, one in found.items() if not name.startswith("friction") or one[0] < drag}

    @cached_property
    def _terms(self) -> dict[str, Signals]:
        """What each cause adds to the input."""
        from certidyn.systems.actuator_kernels import lag

        scale, centre = self.trial.time_scale[self.index], self._commands.mean()

        def moves(stretch: Stretch) -> Array:
            return np.asarray(stretch.commands[self.index] - centre)

        def curve(stretch: Stretch) -> Array:
            """A curve before the plant or after it, and a lag that depends on the level or on the direction."""
            now = moves(stretch)
            settled = now[0] + lag(now[None] - now[0], scale)[0]
            return np.array([now**2, now**3, settled**2, now * settled, np.abs(now - settled)])

        def moving_gain(stretch: Stretch) -> Array:
            time = stretch.progress - 0.5
            return np.array([time * moves(stretch), time])

        def speeds(stretch: Stretch) -> Array:
            """The first output, which may be a speed, and its moves over one and four rows, for a position.

            Where the input acts at once, they are a row old, or a reading would foretell its own noise.
            """
            values = np.nan_to_num(latest(stretch.run.measured)[:, 0])
            if self.trial.system.core.D.any():
                values = np.append(values[0], values[:-1])
            return np.array([values, *(values - values[(np.arange(len(values)) - span).clip(0)] for span in (1, 4))])

        def friction(row: int) -> Signals:
            return lambda stretch: np.sign(speeds(stretch)[row : row + 1])

        def part(rows: slice) -> Signals:
            return lambda stretch: curve(stretch)[rows]

        terms: dict[str, Signals] = {"curve": curve, "moving gain": moving_gain}
        terms |= {"curve, square": part(slice(1)), "curve, cubic": part(slice(2)), "curve, behind": part(slice(2, 4))}
        if self.trial.system.input_size == 1:  # as a motor has
            terms |= {"drag": speeds} | {f"friction {row}": friction(row) for row in range(3)}
        return terms

    def _grid(self) -> Iterator[Actuator]:
        commands, index, span = self._commands, self.index, self._span
        if has_two_levels(commands):
            return
        low, high, fastest = commands.min(), commands.max(), np.abs(np.diff(commands)).max()
        for band in span * BANDS:
            yield Actuator("backlash", index, (band,))
            yield Actuator("stiction", index, (band, 0.7 * band))
        for centre in dict.fromkeys([0.0 if low < 0 < high else commands.mean(), commands[0]]):
            for band in span * BANDS[2:]:
                yield Actuator("dead zone", index, (band, centre))
        slowest = min(span / (10 * self.trial.time_scale[index]), fastest / 4)
        for rate in np.geomspace(slowest, fastest / 2, 9):
            yield Actuator("rate limit", index, (rate / self.trial.system.dt,))
        for share in (0.08, 0.2, 0.35, 0.55):
            yield Actuator("saturation", index, (high - share * span, -math.inf))
            yield Actuator("saturation", index, (low + share * span, math.inf))
        for share in (0.08, 0.2, 0.35):
            yield Actuator("saturation", index, (high - share * span, low + share * span))

    def _around(self, actuator: Actuator, reach: float) -> list[Actuator]:
        """Its neighbours, each value moved by a step or none. At a `reach` of 1, that is half a step of the grid."""
        size, steps = actuator.size, reach * np.array([-1, 0, 1])
        if (
            actuator.kind == "stiction"
        ):  # how far it trails after a jump changes the errors smoothly, and its band does not
            trails = (size - actuator.values[1] + 0.35 * size * steps).clip(0)
            pairs = itertools.product(size * 1.4 ** (reach * np.linspace(-2, 2, 9)), trails)
            return [replace(actuator, values=(band, max(band - trail, 0))) for band, trail in pairs]
        if actuator.kind == "saturation":
            options = [value + 0.08 * self._span * steps for value in actuator.values]
        else:
            options = [size * 1.4**steps]
        if actuator.kind == "dead zone":
            options.append(actuator.values[1] + max(size, 0.05 * self._span) * steps)
        return [replace(actuator, values=values) for values in itertools.product(*options)]

    def _try(self, actuators: Iterable[Actuator]) -> None:
        if new := [one for one in dict.fromkeys(actuators) if one not in self.tried]:
            deviances = self.trial.deviances(self.index, self._signals(new))
            self.tried.update(zip(new, np.nan_to_num(deviances, nan=np.inf).tolist(), strict=True))

    def _score(self, actuator: Actuator) -> float:
        return self.tried[actuator] + VALUE_PRICE * (sum(map(math.isfinite, actuator.values)) - 1)

    def _signals(self, actuators: Sequence[Actuator]) -> Signals:
        dt = self.trial.system.dt
        return lambda stretch: np.array([one.positions(stretch.commands[self.index], dt) for one in actuators])

    def _signal(self, actuator: Actuator | None) -> Signals:
        return self._signals([actuator]) if actuator else lambda stretch: stretch.commands[self.index][None]

    @cached_property
    def _commands(self) -> Array:
        return np.concatenate([stretch.commands[self.index] for stretch in self.trial.stretches])

    @cached_property
    def _span(self) -> float:
        return float(np.ptp(self._commands))
