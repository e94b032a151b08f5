"""What a controller is designed for: a model, the plants that its data allows, and where that data was taken."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from certidyn.control.plants import SAME_RATE, resampled, rest
from certidyn.data.arrays import Array, as_positive
from certidyn.data.errors import InputError
from certidyn.data.notes import Note, as_notes, with_code
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.results.assessment import Source, ranges_of
from certidyn.estimation.results.remainder import Remainder
from certidyn.estimation.results.result import Result
from certidyn.estimation.results.text import number, span
from certidyn.estimation.structure import Regression
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.system import System

DRAWS = 200
KEPT_DRAWS = 39  # a further draw falls between the least and the greatest of these 19 times in 20
NEAR_ENDS, HELD = (0.1, 0.9), 3.0  # of the inputs' range; a plant that responds so much more at both is held between
RANGE_SLACK = 0.05  # of a channel's logged range, by which it may be left without a note


@dataclass(frozen=True, eq=False)
class Subject:
    """A linear or jump `system` at the controller's rate, and the `fit` that it came from, if any."""

    system: Any
    channels: Channels
    fit: Result | None
    notes: tuple[Note, ...]

    @classmethod
    def of(cls, source: System | Result, dt: float | None, verb: str) -> Self:
        """A nonlinear fit is linearised. Without `dt`, the rate is that of the log, even if its rows were averaged."""
        fit = source if isinstance(source, Result) else None
        if fit and not fit.system.linear_parts:
            fit = _linearised(fit)
        system: Any = fit.system if fit else _imported(source, dt)
        if not (isinstance(system, System) and system.linear_parts):
            raise InputError(
                f"Got {type(system).__name__}; {verb} needs a fit, a linear system or a python-control model. Any "
                "other system has linearise(state, inputs)."
            )
        channels = channels_of(fit or system)
        if not channels.manipulated:
            raise InputError(
                "This model has no inputs that may be moved, so there is nothing to control. Fit it with inputs."
            )
        notes = [*with_code(fit.notes, "linearised")] if fit else []
        if fit and isinstance(fit.structure, Regression) and _has_chosen_lags(fit, fit.structure):
            text = "The lags were chosen from the data, so the large-sample bound is used."
            notes.append(Note("chosen", f"{text} To certify, fit them to new data."))
            fit = fit.approximate
        if system.modes and dt is not None and abs(as_positive(dt, "dt") / system.dt - 1) > SAME_RATE:
            raise InputError(
                f"A jump system switches every {system.dt:g}, so it cannot run every {dt:g}. Leave dt out."
            )
        if fit and fit.dynamics and not fit.dynamics.shows_gain:
            text = "The data covers only a band of frequencies. Outside it, the loop rests on the model's form alone."
            notes.append(Note("band", text))
        subject = cls(system, channels, fit, tuple(notes))
        if dt is not None:
            return subject._every(as_positive(dt, "dt"))
        if fit is None or fit.decimation == 1 or system.modes or fit.is_at_reading_rate:
            return subject
        try:
            return subject._every(system.dt / fit.decimation)
        except InputError as error:
            return replace(subject, notes=(*notes, Note("rate", f"The controller runs at the model's rate. {error}")))

    def _every(self, dt: float) -> Self:
        """The subject at another rate, to which all its draws can be taken too."""
        if abs(dt / self.system.dt - 1) < SAME_RATE:
            return self
        try:
            subject = replace(self, system=resampled(self.system, dt))
            vars(subject)["draws"] = [resampled(plant, dt) for plant in self.draws]
        except InputError as error:
            raise InputError(
                f"This model cannot be run every {dt:g}, but only every {self.system.dt:g} or a whole multiple of "
                f"that. {error}"
            ) from None
        return subject

    @property
    def moved(self) -> int:
        """How many of the inputs may be moved. They come first."""
        return len(self.channels.manipulated)

    @property
    def is_resampled(self) -> bool:
        return self.fit is not None and self.system.dt != self.fit.system.dt

    @cached_property
    def draws(self) -> list[LinearSystem]:
        """Plants that the data allows, rival forms included. There are none without a bound."""
        if self.fit is None or self.fit.uncertainty is None or self.fit.dynamics is None:
            return []
        return self.fit.sample(DRAWS, rng=0)

    @property
    def remainder(self) -> Remainder | None:
        """What the model leaves of its log, for the inputs that may be moved. A monitor's running fit holds no log."""
        if self.fit is None or (isinstance(self.fit.source, Source) and not self.fit.source.runs):
            return None
        whole = self.fit.assessment.remainder
        return whole and whole.part(list(range(len(self.channels.measured))), list(range(self.moved)))

    @cached_property
    def levels(self) -> Array | None:
        """The data's operating point: the mean of each measured channel, then of each input."""
        return None if self.fit is None else levels_of(self.fit)

    def input_range(self, index: int) -> float:
        """How far an input moved in the log. A monitor's running fit holds no rows, and has only its spread."""
        assert self.fit is not None
        source, certificate, name = self.fit.source, self.fit.certificate, self.channels.inputs[index]
        if isinstance(source, Source) and not source.runs:
            terms = zip(certificate.layout.terms, certificate.scales, strict=False)
            return 2 * max(float(scale) for term, scale in terms if (term.kind, term.channel) == ("input", index))
        return float(np.ptp((ranges_of(source.runs) if isinstance(source, Source) else source.ranges)[name]))

    @property
    def input_levels(self) -> Array:
        return np.zeros(len(self.channels.inputs)) if self.levels is None else self.levels[-len(self.channels.inputs) :]

    def setpoint_notes(self, system: LinearSystem, channels: Channels, goal: Array, limits: Array | None) -> list[Note]:
        """Whether holding a set point takes an input past its limits, or a channel out of the logged range.

        The `system` may be a part of this subject's, with those `channels`.
        """
        near = self.input_levels[[self.channels.inputs.index(name) for name in channels.inputs]]
        moved, notes = len(channels.manipulated), []
        needed = dict(
            zip(channels.manipulated, rest(system, goal[:, None], near[:, None], moved)[1][:, 0], strict=False)
        )
        if limits is not None and np.count_nonzero(~np.isnan(goal)) >= moved:
            for (name, value), low, high in zip(needed.items(), *limits, strict=True):
                if not low <= value <= high:
                    text = f"The model needs {name} at {value:.4g} to hold the set point, which is outside its limits."
                    notes.append(Note("limits", text))
        outside = []
        for name, value in (dict(zip(channels.measured, goal, strict=True)) | needed).items() if self.fit else ():
            low, high = self.fit.operating_range[name]  # type: ignore[union-attr]
            if max(low - value, value - high) > RANGE_SLACK * (high - low):
                outside.append(f"{name} at {number(value)} (logged: {span(low, high)})")
        if outside:
            text = f"The loop will leave the logged range, with {' and '.join(outside)}."
            notes.append(Note("range", f"{text} The model is untested there."))
        return notes


def fit_notes(source: System | Result, channels: Channels) -> list[Note]:
    """The findings of a fit, which hold for its controller too, and the range that its log covers."""
    if not isinstance(source, Result):
        return []
    verdict, ranges = source.verdict, source.operating_range
    warning = Note("verdict", f"The model's verdict is {verdict.level}: {verdict.summary}")
    notes = [] if verdict.usable_for_control else [warning]
    notes += [Note(finding.code, f"From the fit: {finding}") for finding in as_notes(verdict.findings)]
    if not source.assessment.has_rows:
        return [*notes, Note("logged", "A frequency response shows neither the sensor's noise nor the plant's limits.")]
    covered = ", ".join(f"{name} {span(*ranges[name])}" for name in (*channels.measured, *channels.manipulated)[:8])
    return [*notes, Note("logged", f"The loop is untested outside the logged range: {covered}.")]


def _imported(source: Any, dt: float | None) -> Any:
    """A linear model of python-control or SciPy as a system, with its signals' names. Anything else stays as it is."""
    if isinstance(source, System) or not (hasattr(source, "to_ss") or hasattr(source, "A")):
        return source
    is_sampled = getattr(source, "dt", None)
    if not is_sampled and dt is None:
        raise InputError("This model is in continuous time. Give dt, the time between the controller's steps.")
    try:
        model = _pair_by_pair(source) if hasattr(source, "num_list") else source
        system = LinearSystem.from_model(model, dt=dt if not is_sampled or is_sampled is True else None)
    except (TypeError, ValueError) as error:
        raise InputError(f"This model cannot be taken as a state-space model with a state: {error}") from None
    if not hasattr(source, "input_labels"):
        return system
    names = tuple(source.output_labels), tuple(source.input_labels)
    return system.updated(channels=Channels(*names, system.are_states, system.dt, ""))


def _pair_by_pair(transfer: Any) -> Any:
    """A transfer function as a state space. python-control converts one of several channels only with Slycot."""
    import control

    outputs, inputs = transfer.noutputs, transfer.ninputs
    pairs = control.append(*(transfer[index].to_ss() for index in np.ndindex(outputs, inputs)))
    return np.repeat(np.eye(outputs), inputs, axis=1) * pairs * np.tile(np.eye(inputs), (outputs, 1))


def _linearised(fit: Result) -> Result:
    """The fit at its mean inputs, unless friction or a dead zone holds the plant there.

    Settings for the held plant would be far too high once it moves, so it is then taken where it moves most freely.
    """
    usual, moved = fit.linearise(), len(fit.channels.manipulated)
    if not moved:
        return usual
    low, high = np.array([fit.operating_range[name] for name in fit.channels.manipulated]).T
    loads, slow = levels_of(fit)[len(fit.channels.measured) + moved :], 2 * np.pi / (fit.rows * fit.system.dt)

    def size(linear: Result) -> float:
        return float(np.linalg.norm(linear.system.linear_parts[0].frequency_response(slow)[..., :moved]))

    try:
        ends = [fit.linearise(inputs=np.append(low + share * (high - low), loads)) for share in NEAR_ENDS]
    except InputError:  # it has no steady state there
        return usual
    return max(ends, key=size) if min(map(size, ends)) > HELD * size(usual) else usual


def _has_chosen_lags(fit: Result, structure: Regression) -> bool:
    return structure.layout(fit.channels).terms != fit.certificate.layout.terms


def levels_of(fit: Result) -> Array:
    return np.array(fit.source.means or [sum(ends) / 2 for ends in fit.operating_range.values()])


def channels_of(source: System | Result) -> Channels:
    """A system that came from no fit gets the usual names."""
    if isinstance(source, Result):
        return source.channels
    shape = (source.linear_parts[0].output_size, source.input_size)
    named = source.channels if isinstance(source, LinearSystem) else None
    if named is not None and (len(named.measured), len(named.inputs)) == shape:
        return named
    role: dict[str, Any] = {"states" if source.are_states else "outputs": np.zeros((1, shape[0]))}
    return Trajectory(**role, inputs=np.zeros((1, shape[1])), dt=source.dt).channels
