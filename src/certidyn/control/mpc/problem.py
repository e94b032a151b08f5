"""The model that a predictive controller follows, and the least-squares problem that it solves in each step."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certidyn.control.filtering import DRIFT_LEAK
from certidyn.data.arrays import Array
from certidyn.systems.linear_system import DelayedSystem, LinearSystem

BIAS_SHARE = 0.3  # how fast a bias on an output is taken to drift, beside a load on the inputs
ROLL_OFF = 0.5  # how early a calm filter expects the noise to rise; with more, it would overshoot
PLAN_LEAD = 30  # how much cheaper moves are than those which would make the plan only as quick as the filter
LOOP_TIMES, PLANT_TIMES = 20, 3  # the time constants of the loop, and of the plant, that the horizon covers
MOST_SETTLING, MOST_HORIZON = 1000, 5000  # steps that the plant may add to the horizon, and steps in all
MOST_GROWTH = 1e6  # of an unstable mode over the horizon, which leaves enough digits
BLOCK_RATIO = 1.4  # how much later each block of moves ends than the one before


@dataclass(frozen=True, eq=False)
class Problem:
    """Least squares over a horizon, of the errors of the `tracked` outputs and of the moves over `plan_speed`.

    The one knob is `speed`, which is about the loop's bandwidth in radians per sample. Inputs count in their `spans`,
    and outputs in how far those move them at that frequency, so no weight depends on a unit. The filter expects loads
    that drift by `speed` in a step. It is the slower of the two, so that its estimates are calm enough to plan on,
    and a bound that acts cannot make the loop much faster. `ramp` is the steps that an input needs to cross its span.
    `calm` is a factor on the filter's speed alone. Below 1, the filter also expects noise that rises with the
    frequency, so it takes most feedback from high frequencies. The response to a set point stays as it is.

    The estimate is the model's state one step ahead if the inputs are held, followed by those inputs.
    """

    system: LinearSystem
    spans: Array
    tracked: Array
    speed: float
    ramp: float = 0.0
    calm: float = 1.0

    @property
    def moved(self) -> int:
        return len(self.spans)

    @property
    def plan_speed(self) -> float:
        return PLAN_LEAD * self.speed

    @cached_property
    def input_units(self) -> Array:
        return np.append(self.spans, np.ones(self.system.input_size - self.moved))

    @cached_property
    def output_units(self) -> Array:
        """Several frequencies are averaged, since one may fall into a notch."""
        response = self.system.frequency_response(self.speed * np.geomspace(0.5, 2, 6) / self.system.dt)
        sizes = np.median(np.linalg.norm(response[..., : self.moved] * self.spans, axis=2), axis=0)
        return np.where(sizes > 0, sizes, 1)

    @cached_property
    def plant(self) -> LinearSystem:
        """The plant in those units."""
        core, taps, outputs = self.system.core.plant, self.system.taps, self.output_units
        inputs = self.input_units[taps.sources]
        matrices = core.A, core.B * inputs, core.C / outputs[:, None], core.D * inputs / outputs[:, None]
        scaled = LinearSystem(*matrices, offset=core.offset, output_offset=core.output_offset / outputs)
        return DelayedSystem(scaled, taps.sources, taps.lags, taps.inputs)

    @cached_property
    def model(self) -> LinearSystem:
        """The plant with as many drifting loads as outputs, so that no offset remains (Pannocchia and Rawlings, 2003).

        They are the mixtures of loads on the inputs and biases on the outputs that readings at rest can tell apart,
        and they take up the plant's offsets too. The slight leak lets integrators that no reading shows die out.
        The last states of a calm filter are a white noise and its last value, whose difference adds to the readings.
        """
        from scipy.linalg import block_diag

        core, taps = self.plant.core, self.plant.taps
        (outputs, size), A = core.C.shape, (1 - DRIFT_LEAK) * core.A
        on_taps = np.pad(taps.spread[:, : self.moved], ((0, 0), (0, outputs)))
        on_states = core.B @ on_taps
        on_outputs = core.D @ on_taps + BIAS_SHARE * np.eye(outputs, self.moved + outputs, self.moved)
        mixtures = np.linalg.qr((core.C @ np.linalg.solve(np.eye(size) - A, on_states) + on_outputs).T)[0]
        drift, noises = self.calm * self.speed, self._noises
        rising = ROLL_OFF * (1 - self.calm) / drift * np.kron([1, -1], np.eye(outputs, noises))
        loaded = np.block([[A, on_states @ mixtures], [np.zeros((outputs, size)), np.eye(outputs)]])
        joined = LinearSystem(
            block_diag(loaded, np.eye(2 * noises, k=-noises)),
            np.pad(core.B, ((0, outputs + 2 * noises), (0, 0))),
            np.hstack([core.C, on_outputs @ mixtures, rising]),
            core.D,
            noise_cov=np.repeat([0, drift**2, 1, 0], [size, outputs, noises, noises]),
            sensor_cov=1.0,
            disturbance_size=outputs + 2 * noises,
        )
        return DelayedSystem(joined, taps.sources, taps.lags, taps.inputs)

    @property
    def _noises(self) -> int:
        return self.system.output_size if self.calm < 1 else 0

    @cached_property
    def steady_filter(self) -> tuple[Array, Array]:
        """The covariance and the gain of the Kalman filter of the model's core, while no reading is missing."""
        from scipy.linalg import solve_discrete_are

        core = self.model.core
        covariance = solve_discrete_are(core.A.T, core.C.T, core.noise_cov, core.sensor_cov)
        return covariance, np.linalg.solve(
            core.C @ covariance @ core.C.T + core.sensor_cov, core.C @ covariance @ core.A.T
        ).T

    @cached_property
    def coasting(self) -> tuple[Array, Array]:
        """The maps from the estimate to the next one if nothing happens, and to the next outputs."""
        model = self.model
        holding = np.eye(model.input_size, model.state_size + model.input_size, model.state_size)
        return np.block([[model.A, model.B], [holding]]), np.hstack([model.C, model.D])

    @cached_property
    def push(self) -> Array:
        """What a move of each input adds to the estimate."""
        return self.coasting[0][:, self.model.state_size :][:, : self.moved]

    @property
    def dead_steps(self) -> int:
        return int(self.system.taps.depths.max())

    @cached_property
    def horizon(self) -> int:
        decays = 1 - np.abs(self.system.poles)
        settling = max(PLANT_TIMES / decays[decays > DRIFT_LEAK].min(initial=1), 2 * self.ramp)
        steps = min(max(LOOP_TIMES / self.speed, min(settling, MOST_SETTLING)), MOST_HORIZON)
        if (radius := self.system.spectral_radius) > 1:
            steps = min(steps, math.log(MOST_GROWTH, radius))
        return self.dead_steps + max(math.ceil(steps), 4)

    @cached_property
    def edges(self) -> Array:
        """An input moves at one rate between two of these steps. It is then held, for the outputs to follow."""
        return np.append(0, spread_steps((self.horizon - self.dead_steps) // 2, BLOCK_RATIO))

    @cached_property
    def free(self) -> Array:
        """The map from the estimate to the outputs of the next steps, (horizon, outputs, estimate)."""
        from scipy.sparse import csr_array

        onwards, maps = csr_array(self.coasting[0].T), [self.coasting[1].T.copy()]
        own = np.arange(len(self.push))[self.model.taps.own]
        maps[0][own[len(own) - 2 * self._noises :]] = 0  # the noise is no part of an output
        for _ in range(self.horizon - 1):
            maps.append(onwards @ maps[-1])
        return np.array(maps).transpose(0, 2, 1)

    @cached_property
    def forced(self) -> Array:
        """The same from the plan, which is each input's move per step in each block, block by block."""
        ramps = np.pad(np.cumsum(self.free @ self.push, axis=0), ((self.edges[-1], 0), (0, 0), (0, 0)))
        begun = np.array([ramps[self.edges[-1] - edge :][: self.horizon] for edge in self.edges])
        return np.concatenate(begun[:-1] - begun[1:], axis=2)

    @cached_property
    def solution(self) -> tuple[Array, Array]:
        """The best plan without constraints, as a map from the errors that would remain with the inputs held,
        (plan, horizon, tracked), and the changes of that plan which each add one to the cost, as columns.
        """
        effects = self.forced[:, self.tracked].reshape(-1, self.forced.shape[2])
        efforts = np.diag(np.sqrt(np.diff(self.edges)).repeat(self.moved) / self.plan_speed)
        basis, triangle = np.linalg.qr(np.vstack([effects, efforts]))
        changes = np.linalg.inv(triangle)
        return (changes @ basis[: len(effects)].T).reshape(len(changes), self.horizon, -1), changes

    @cached_property
    def gains(self) -> tuple[Array, Array]:
        """That plan is the first of these times constant set points, less the second times the estimate."""
        on_errors = self.solution[0]
        return on_errors.sum(axis=1), np.tensordot(on_errors, self.free[:, self.tracked], 2)

    def at_rest(self, measured: Array, inputs: Array) -> Array:
        """The estimate after the readings and the inputs have long been these, which may have several columns."""
        core, taps, gain = self.model.core, self.model.taps, self.steady_filter[1]
        drive = (core.B - gain @ core.D) @ inputs[taps.sources] + gain @ measured
        state = np.linalg.solve(np.eye(core.state_size) - core.A + gain @ core.C, drive)
        return np.concatenate([taps.at_rest(state, inputs), inputs])


def spread_steps(last: int, ratio: float) -> Array:
    """Whole numbers from 1 to `last`, each about `ratio` times the one before."""
    return np.unique(np.geomspace(1, last, 2 + int(math.log(last, ratio))).round().astype(int))
