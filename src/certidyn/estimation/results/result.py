"""What `fit` returns."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_floats, as_vector
from certidyn.data.errors import InputError
from certidyn.data.notes import Note
from certidyn.data.trajectory import SAMPLE_TIME_TOLERANCE, Channels, Trajectory, as_runs
from certidyn.estimation.band import Band
from certidyn.estimation.gaussian import Gaussian
from certidyn.estimation.linearised import Linearised, LinearisedUncertainty, operating_point
from certidyn.estimation.results.assessment import Assessment, Source
from certidyn.estimation.results.dynamics import Dynamics, FrequencyResponse, Stability, TimeResponse
from certidyn.estimation.results.forecast import Forecast, forecast
from certidyn.estimation.results.line_summary import LineSummary
from certidyn.estimation.results.overview import overview
from certidyn.estimation.results.poles import Modes, TimeConstants
from certidyn.estimation.results.predictor import FitPredictor
from certidyn.estimation.results.scores import Score, has_diverged
from certidyn.estimation.results.sections import Printed, Section
from certidyn.estimation.results.step_band import StepBand
from certidyn.estimation.results.summary import fit_sections
from certidyn.estimation.results.text import number
from certidyn.estimation.results.verdict import Verdict, judge
from certidyn.guarantees.approximate import Spread
from certidyn.guarantees.certificate import Certificate
from certidyn.guarantees.ellipsoid import EllipsoidSet
from certidyn.guarantees.interval import Interval
from certidyn.guarantees.uncertainty import Uncertainty, real_value
from certidyn.systems.actuator import Actuator, behind
from certidyn.systems.analysis.factored import Factored, factored
from certidyn.systems.linear_system import LinearSystem
from certidyn.systems.structure import Structure
from certidyn.systems.symbolic import to_casadi
from certidyn.systems.system import System

Local = tuple[Linearised, LinearSystem, Certificate, LinearisedUncertainty | None]
MOST_DRAWS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Result(Printed):
    """A fitted `system`, the `certificate` that bounds its error, and what follows from them.

    `structure` has every choice filled in. `rows` counts the regression rows used, `notes` say what was dropped or
    chosen, and `decimation` is how many rows of the log were averaged into one. Everything else is computed when it
    is first asked for, from `source`: the data, or in a loaded result the assessment that was made of it.

    `rivals` is an uncertainty that allows for other forms of model too. It then stands in for the certificate's own.
    A fit from a file of format version 2 may hold `averaged` systems, and then simulates the mean of their free runs.
    `band` holds the frequencies that a fit speaks for, where those were stated or its form was chosen from the data.
    `actuator` is the fault that was found in front of the plant. `system` is then the plant behind it.
    """

    structure: Structure
    system: System
    certificate: Certificate
    channels: Channels
    rows: int
    source: Source | Assessment
    notes: tuple[str, ...] = ()
    decimation: int = 1
    rivals: Uncertainty | None = field(default=None, kw_only=True)
    averaged: tuple[System, ...] = field(default=(), kw_only=True)
    band: Band | None = field(default=None, kw_only=True)
    actuator: Actuator | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.system, LinearSystem):
            self.system.keep(channels=self.channels)

    def __repr__(self) -> str:
        return f"Result({self.structure.describe()}, {self.rows} rows, {self.certificate!r})"

    def sections(self) -> list[Section]:
        return fit_sections(self, self.verdict)

    def overview(self) -> list[Section]:
        return overview(self, self.verdict)

    @property
    def equations_heading(self) -> str:
        """The heading over the printed coefficients; empty for a family whose coefficients are no equation."""
        return "Equations"

    def family_sections(self) -> list[Section]:
        """The sections that a family's result adds."""
        return []

    @cached_property
    def assessment(self) -> Assessment:
        return self.source.assess(self.system, self.actuator) if isinstance(self.source, Source) else self.source

    @cached_property
    def verdict(self) -> Verdict:
        return judge(self)

    @property
    def scores(self) -> tuple[Score, ...]:
        """One-step, ten-step and free-run errors, on the training rows and on rows that the fit did not see."""
        return self.assessment.scores

    @property
    def step_band(self) -> StepBand | None:
        """The proven band for the step response, if the fit was given a `test` of random steps."""
        return self.assessment.step_band

    @property
    def stretches(self) -> list[tuple[float, float]]:
        """The first and last time of each stretch of a long loop that was fitted, best first; none if all rows were."""
        times = self.source.stretches
        return [] if times is None else [(first, last) for first, last in times.tolist()]

    @property
    def lines(self) -> LineSummary | None:
        """What periods or a measured response show at each frequency, with the noise and distortion of periods."""
        return self.assessment.lines

    @property
    def operating_range(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest value of each channel in the data. A frequency response sets no limits."""
        return self.assessment.ranges

    @cached_property
    def uncertainty(self) -> Uncertainty[Any] | None:
        """The large-sample law of the true system, whatever the grade; None if the data leaves any of it open."""
        blocks = self.certificate.per_block
        if any(block.grade == "none" for block in blocks):
            return None
        if self.rivals is not None:
            return self.rivals
        laws = [block.region if isinstance(block.region, Spread) else block.spread for block in blocks]
        spreads = tuple(law for law in laws if law is not None)
        if len(spreads) < len(blocks):
            return None
        confidence = self.certificate.confidence if self.certificate.blocks else spreads[0].confidence
        return self._gaussian(spreads, confidence)

    def _gaussian(self, spreads: tuple[Spread, ...], confidence: float) -> Gaussian:
        return Gaussian(self.structure, self.certificate.layout, self.channels, self.system, spreads, confidence)

    def system_with(self, coefficients: Array) -> Any:
        """The fitted system with other coefficients, laid out as the certificate's."""
        return self._gaussian((), self.certificate.confidence).system(coefficients)

    def sample(self, count: int, *, rng: int | np.random.Generator | None = None) -> list[Any]:
        """Distinct systems drawn from the fit's large-sample uncertainty, rival forms included."""
        count = as_count(count, "count", 1)
        if count > MOST_DRAWS:
            raise InputError(f"count is {count}; the limit is {MOST_DRAWS} systems at a time. Draw them in batches.")
        if self.uncertainty is None:
            causes = (block.reasons for block in self.certificate.per_block if block.grade == "none")
            raise InputError(f"This fit has no bound to draw systems from. {' '.join(next(causes, ()))}")
        systems = self.uncertainty.sample(count, np.random.default_rng(rng))
        for system in systems:
            if isinstance(system, LinearSystem):
                system.keep(channels=self.channels)
        return systems

    def interval(self, quantity: Callable[[Any], ArrayLike]) -> Interval:
        """The value of `quantity(system)`, a number or an array, with large-sample bounds on each entry on its own.

        The bounds are infinite for a fit without a bound.
        """
        if not callable(quantity):
            raise InputError(f"Got {quantity!r}; give a function of a system, such as lambda system: system.gain.")
        value = real_value(quantity(self.system)).copy()
        low, high = (-np.inf, np.inf) if self.uncertainty is None else self.uncertainty.interval(quantity)
        return Interval(value[()], np.fmin(low, value), np.fmax(high, value))

    @cached_property
    def dynamics(self) -> Dynamics | None:
        """The bounds on a linear system's behaviour that the certificate gives; None for other systems."""
        if not isinstance(self.system, LinearSystem):
            return None
        proven = self.certificate.region if isinstance(self.certificate.region, EllipsoidSet) else None
        return Dynamics(self.system, self.certificate, proven or self.uncertainty, self.uncertainty, self.band)

    def linearise(self, state: ArrayLike | None = None, inputs: ArrayLike | None = None) -> "Result":
        """This fit as a linear one about an operating point, with large-sample bounds. A linear fit stays as it is.

        The `inputs` are by default their means in the data, and the `state` is the steady one under them.
        """
        if self.dynamics is not None:
            return self
        is_own = state is None and inputs is None
        point, system, certificate, uncertainty = self._at_own_point if is_own else self._at(state, inputs)
        levels = ", ".join(
            f"{name} = {number(value)}" for name, value in zip(self.channels.inputs, point.inputs, strict=True)
        )
        where = "its steady state" if point.is_steady else f"the state {', '.join(map(number, point.state[:8]))}"
        note = Note(
            "linearised",
            f"The model is linearised at {where}{levels and f' with {levels}'}, and holds only near there.",
        )
        notes = (note, *self.notes)
        return Result(
            point,
            system,
            certificate,
            self.channels,
            self.rows,
            self.assessment,
            notes,
            self.decimation,
            rivals=uncertainty,
        )

    def to_control(self) -> Any:
        """The estimate as a python-control `StateSpace`, with the channels' names and time in seconds where known."""
        if not isinstance(self.system, LinearSystem):
            cure = "system.in_mode(label)" if self.system.modes else "linearise()"
            raise InputError(f"Only a linear model has a python-control form. Use result.{cure}.to_control().")
        return self.system.to_control()

    @property
    def approximate(self) -> "Result":
        """This result with large-sample bounds in place of proven ones: narrower, and no guarantee."""
        certificate, spread = self.certificate, self.certificate.spread
        if spread is not None and certificate.grade == "proven":
            # A proof for chosen lags is about a larger model, whose further terms can now go.
            layout, targets = self.structure.layout(self.channels), certificate.scales[len(certificate.layout.terms) :]
            select = np.eye(len(certificate.layout.terms))[:, list(map(certificate.layout.terms.index, layout.terms))]
            scales, spread = np.append(certificate.scales[: len(select)] @ select, targets), spread.mapped(select)
            certificate = replace(certificate, layout=layout, estimate=spread.estimate, scales=scales, spread=spread)
        return replace(self, certificate=certificate.as_approximate())

    @property
    def gain(self) -> Interval:
        """The steady-state gain, (outputs, inputs)."""
        return self._linear("gain").gain

    @property
    def time_constants(self) -> TimeConstants:
        """The time constants in the log's time unit, slowest first."""
        return self._linear("time_constants").time_constants

    @property
    def damping(self) -> Interval:
        """The damping ratio of each oscillating pair of poles, slowest first."""
        return self.time_constants.damping

    @property
    def dead_time(self) -> Interval:
        """The time before each output follows each input, (outputs, inputs), with large-sample bounds."""
        return self._linear("dead_time").dead_time

    @property
    def slope(self) -> Interval:
        """Each output's final rate of change per unit of each input, with large-sample bounds; 0 where it settles."""
        return self._linear("slope").slope

    @property
    def modes(self) -> Modes:
        """The frequency, damping and shape of each oscillating mode within the band."""
        return self._linear("modes").modes

    @property
    def bandwidth(self) -> Interval:
        """Where each response has fallen by 3 dB, in cycles per unit of time, with large-sample bounds."""
        return self._linear("bandwidth").bandwidth

    @property
    def relative_gain(self) -> Interval:
        """The relative gain array, (outputs, manipulated inputs), with large-sample bounds."""
        outputs, inputs = len(self.channels.measured), len(self.channels.manipulated)
        if outputs != inputs:
            raise AttributeError(
                f"A relative gain array needs as many manipulated inputs as outputs; got {inputs} and {outputs}."
            )
        return self._linear("relative_gain").relative_gain(inputs)

    @property
    def transfer_function(self) -> tuple[tuple[Factored, ...], ...]:
        """The estimate in factored form, as `[output][input]`."""
        return factored(self._linear("transfer_function").system)

    @property
    def stability(self) -> Stability:
        """What holds for every model that the certificate allows: stable, unstable, or else not established."""
        return self._linear("stability").stability

    def frequency_response(self, frequencies: ArrayLike | None = None) -> FrequencyResponse:
        """The response with its band, at frequencies in radians per unit of time; by default up to the Nyquist rate."""
        if frequencies is None:
            frequencies = np.geomspace(np.pi / min(max(self.rows, 100), 10_000), np.pi, 100) / self.system.dt
        return self._linear("frequency_response").frequency_response(as_floats(frequencies, "frequencies").ravel())

    def step_response(self, steps: int) -> TimeResponse:
        """The response to a unit step, (steps, outputs, inputs), with large-sample bounds."""
        return self._linear("step_response").step_response(steps)

    def impulse_response(self, steps: int) -> TimeResponse:
        """The response to a unit pulse, (steps, outputs, inputs), with large-sample bounds."""
        return self._linear("impulse_response").impulse_response(steps)

    @property
    def warmup(self) -> int:
        """How many first measurements of a log set the initial condition."""
        return max(system.warmup for system in (self.system, *self.averaged)) * self.decimation

    def simulate(self, run: Trajectory) -> Array:
        """The free run on a run's inputs, shaped like its measurements. Only the first `warmup` of those are used."""
        run = self.compatible(run)
        response = self.respond(run)
        if has_diverged(response, run.measured) and not (self.dynamics and self.dynamics.system.is_stable):
            warnings.warn("The free-run simulation diverges: the model is unstable on this run.", stacklevel=2)
        return response

    def respond(self, run: Trajectory) -> Array:
        """`simulate` for a run that is known to be compatible, with no warning."""
        return self._at_model_rate(run, self._mean_free_run if self.averaged else self.system.free_run, smooth=True)

    def _mean_free_run(self, run: Trajectory) -> Array:
        response, first = (
            np.mean([system.free_run(run) for system in self.averaged], axis=0),
            self.warmup // self.decimation,
        )
        response[:first] = run.measured[:first]
        return np.asarray(response)

    def predict(self, run: Trajectory, horizon: int = 1) -> Array:
        """Each row as predicted from the measurements `horizon` model steps earlier, shaped like the measurements."""
        steps = as_count(horizon, "horizon", 1)
        return self._at_model_rate(self.compatible(run), lambda part: self.system.predict(part, steps), smooth=False)

    def predictor(self, data: Trajectory | Iterable[Trajectory]) -> FitPredictor:
        """The errors that the model takes to be white on some runs, and their Jacobian along the fit's uncertainty."""
        runs = behind(self.actuator, map(self.compatible, as_runs(data)))
        runs = [run if self.is_at_model_rate(run) else run.decimate(self.decimation) for run in runs]
        return FitPredictor.of(self.system, self.uncertainty, runs)

    def forecast(self, run: Trajectory, inputs: ArrayLike | None = None, *, steps: int | None = None) -> Forecast:
        """The readings in the rows after a run, with a band for the noise and the model's error together.

        `inputs` continue the run's own, a row for each step. With `steps`, the last of them are held until then.
        """
        return forecast(self, self.compatible(run), inputs, steps)

    def to_casadi(self) -> Any:
        """The model as a `casadi.Function`: next_state, outputs = step(state, inputs), without noise.

        The state is that of `system`, and `system.track(run)[-1]` gives it after a run.
        """
        if self.actuator is not None:
            text = f"The function is the plant behind the {self.actuator.kind}, and takes the actuator's position."
            warnings.warn(text, stacklevel=2)
        point = operating_point(self.structure, self.system, self.channels, self._levels, None, None)
        return to_casadi(self.system, point.state, point.inputs)

    def compatible(self, run: Trajectory | list[Trajectory]) -> Trajectory:
        """The run, checked to have this model's channels and sample time."""
        (run, *others), own = as_runs(run), self.channels
        if others:
            raise InputError(f"Got {len(others) + 1} runs where one is needed. Pass them one at a time.")
        for given, needed in ((run.names, own.measured), (run.input_names, own.inputs)):
            if len(given) != len(needed) or (given != needed and set(given) & set(needed)):
                raise InputError(f"The run has the channels {given} where the model needs {needed}, in that order.")
        rates = own.dt, own.dt / self.decimation
        is_stated = run.dt != 1 or run.time_unit
        if is_stated and all(abs(run.dt / dt - 1) > SAMPLE_TIME_TOLERANCE for dt in rates):
            raise InputError(
                f"The run is sampled every {run.dt:g} and the model's log every {rates[1]:g}. Resample the run."
            )
        return run

    def require_log(self, verb: str) -> None:
        """Refuse what needs the noise over time, if this is a fit to a frequency response."""
        if isinstance(self.source, Assessment) and not self.source.has_rows:
            raise InputError(f"{verb} needs the noise over time, which a frequency response does not show. Fit a log.")

    @property
    def is_at_reading_rate(self) -> bool:
        """Whether the log was resampled more finely than it was read, so that `decimation` averaged no readings."""
        options = self.channels.read_options
        return self.decimation > 1 and options is not None and options.resample

    def is_at_model_rate(self, run: Trajectory) -> bool:
        """Whether a compatible run needs no decimation."""
        return self.decimation == 1 or abs(run.dt / self.system.dt - 1) <= SAMPLE_TIME_TOLERANCE

    def _at_model_rate(self, run: Trajectory, respond: Callable[[Trajectory], Array], *, smooth: bool) -> Array:
        """Respond to a run at the model's sample time, and return to the run's.

        Interpolating looks one block ahead, which a prediction may not do.
        """
        (run,) = behind(self.actuator, [run])
        if self.is_at_model_rate(run):
            return respond(run)
        first = run.first_reading % self.decimation
        slow, rows = respond(run[first:].decimate(self.decimation)), np.maximum(np.arange(len(run)) - first, 0)
        if smooth:
            middle = max(self.decimation - run.rows_per_reading, 0) / 2  # of a block's readings
            centres = np.arange(len(slow)) * self.decimation + middle
            response = np.column_stack([np.interp(rows, centres, channel) for channel in slow.T])
        else:
            response = slow[np.minimum(rows // self.decimation, len(slow) - 1)]
        response[: self.warmup] = run.measured[: self.warmup]
        return response

    def _linear(self, name: str) -> Dynamics:
        """The dynamics, which for a nonlinear model are those at the data's own operating point."""
        if self.system.modes:
            raise AttributeError(f"A {self.structure.describe()} has no one {name}. Ask system.in_mode(label) for it.")
        return self.dynamics or self._local_dynamics

    @cached_property
    def _local_dynamics(self) -> Dynamics:
        _, system, certificate, uncertainty = self._at_own_point
        return Dynamics(system, certificate, uncertainty, uncertainty)

    @cached_property
    def _at_own_point(self) -> Local:
        return self._at(None, None)

    @property
    def _levels(self) -> Array:
        """The mean of each measured channel, and then of each input."""
        return np.array(self.source.means or [sum(ends) / 2 for ends in self.operating_range.values()])

    def _at(self, state: ArrayLike | None, inputs: ArrayLike | None) -> Local:
        given = None if state is None else as_vector(state, "state", self.system.state_size)
        held = None if inputs is None else as_vector(inputs, "inputs", self.system.input_size)
        point = operating_point(self.structure, self.system, self.channels, self._levels, given, held)
        whole = self.uncertainty
        uncertainty = None if whole is None else LinearisedUncertainty(whole, point, self.certificate.confidence)
        return point, point.of(self.system), self.certificate.as_approximate(), uncertainty
