"""Plants outside the family of rivals, and routine loops, with the truth of each. None of it uses certidyn's own
simulation. Time is in samples."""

from dataclasses import dataclass, field, replace

import numpy as np
from ordinary_plants import Plant, coloured, log_uniform, random_plant
from scipy import signal

import certidyn as cd

FAULTS = ("stiction", "backlash", "dead zone", "rate limit", "saturation")
KINDS = (
    *FAULTS,
    *("light modes", "hum", "daily cycle", "ripple"),
    *("recycle", "quick heating", "moving gain", "1/f noise"),
    *("linear", "thermostat", "whole numbers"),
)
DRIVES, NOISES = ("steps", "loop"), (0.05, 0.002)
LOOPS = ("healthy", "sticky", "sluggish", "aggressive", "cycling load")
CAUSES = (*FAULTS, "moving gain", "friction", "late input", "reversed", "wrapped", "rail", "controller", "feedback")
IMPULSE_ROWS = 2**14


@dataclass(frozen=True)
class Awkward:
    """`impulse` is the response of the linear plant, behind any fault, and at its mean gain and speed.

    `gains` is the range in which the true gain moves. `causes` are the codes of the findings that would be true.
    `size` is that of a valve's fault: half the width of its band, its largest move in a sample, or its upper limit.
    `plant` is the part of the plant for which its loop was tuned.
    """

    run: cd.Trajectory
    impulse: np.ndarray = field(repr=False)
    plant: Plant
    gains: tuple
    noise: float
    causes: tuple = ()
    size: float = np.nan

    @property
    def gain(self):
        return float(self.impulse.sum())

    def response(self):
        """Frequencies in radians per sample, from the first above zero to pi, and the true response at each."""
        return 2 * np.pi * np.fft.rfftfreq(4 * IMPULSE_ROWS)[1:], np.fft.rfft(self.impulse, 4 * IMPULSE_ROWS)[1:]


def impulse_of(*plants):
    return np.diff(sum(plant.step_response(IMPULSE_ROWS) for plant in plants), prepend=0)


def valve(kind, size, slip=1.0):
    """The next position from a command and the last position. A sticking valve jumps by `slip` times its band."""

    def move(command, position):
        gap = command - position
        if kind == "stiction":
            return command - np.sign(gap) * size * (1 - slip) if abs(gap) > size else position
        if kind == "backlash":
            return min(max(position, command - size), command + size)
        if kind == "dead zone":
            return np.sign(command) * max(abs(command) - size, 0)
        if kind == "rate limit":
            return position + min(max(gap, -size), size)
        return min(command, size) if kind == "saturation" else command

    return move


def pi_controller(plant, setpoints, speed=1.0):
    """SIMC settings, with the gain multiplied by `speed`."""
    lag, delay = plant.lags[0], plant.dead_time + sum(plant.lags[1:]) + 0.5
    closed = delay + max(delay, lag / 2)
    kp, ti, integral = speed * lag / (plant.gain * closed), min(lag, 4 * closed), 0.0

    def command(row, reading):
        nonlocal integral
        integral += (setpoints[row] - reading) / ti
        return kp * (setpoints[row] - reading + integral)

    return command


def thermostat(plant, setpoints):
    state = -1.0

    def command(row, reading):
        nonlocal state
        error = (setpoints[row] / 2 - reading) / plant.gain
        state = np.sign(error) if abs(error) > 0.1 else state
        return state

    return command


def run_plant(impulse, command, move, disturbance, gains, rush=None):
    """The commands and the readings, from rest at zero.

    With `rush=(lag, ratio)`, the response passes through one more lag, which is `ratio` times quicker on the way up.
    """
    rows = len(disturbance)
    commands, readings, pushes, backwards = np.zeros(rows), np.zeros(rows), np.zeros(rows), impulse[rows:0:-1].copy()
    position = output = 0.0
    for row in range(rows):
        target = backwards[rows - row :] @ pushes[:row]
        if rush:
            output += (target - output) * -np.expm1(-(rush[1] ** (0.5 if target > output else -0.5)) / rush[0])
        else:
            output = target
        readings[row] = output + disturbance[row]
        commands[row] = command(row, readings[row])
        position = move(commands[row], position)
        pushes[row] = gains[row] * position
    return commands, readings


def steps(rng, rows, rest):
    """Six to twelve steps, whose mean size is 1, to levels on both sides of a rest at zero."""
    count = rng.integers(6, 13)
    edges = rest + (rows - rest) * (np.arange(count) + np.append(0, rng.uniform(-0.3, 0.3, count - 1))) / count
    signs = rng.choice([-1, 1]) * np.cumprod(rng.choice([-1, 1], count, p=[0.7, 0.3]))
    signs[1] = -signs[0]
    levels, moves = signs * rng.uniform(0.2, 1, count), np.zeros(rows)
    for edge, level in zip(edges.astype(int), levels, strict=True):
        moves[edge:] = level
    return moves / np.abs(np.diff(levels, prepend=0)).mean()


def _impulse_for(kind, plant, rng):
    if kind == "light modes":
        periods = np.geomspace(rng.uniform(0.5, 1.5) * plant.lags[0], 3, 10) * rng.uniform(0.9, 1.1, 10)
        shares = rng.dirichlet(np.ones(10)) / 5
        modes = [
            Plant(share * plant.gain, plant.dead_time, swing=(period / (2 * np.pi), rng.uniform(0.005, 0.02)))
            for share, period in zip(shares, periods, strict=True)
        ]
        return impulse_of(replace(plant, gain=0.8 * plant.gain), *modes)
    if kind == "recycle":
        share, forward = rng.uniform(0.3, 0.6), np.fft.rfft(impulse_of(plant))
        back = np.fft.rfft(impulse_of(Plant(share / plant.gain, plant.lags[0] * rng.uniform(1, 3), plant.lags[:1])))
        return np.fft.irfft((1 - share) * forward / (1 - forward * back))
    return impulse_of(plant)


def _disturbance_for(kind, rng, rows, lag):
    """As a share of the response to a step."""

    def wave(period):
        return np.sin(2 * np.pi * np.arange(rows) / period + rng.uniform(0, 2 * np.pi))

    if kind == "hum":
        period = rng.uniform(5, 20)
        return rng.uniform(0.03, 0.1) * (wave(period) + rng.uniform(0.2, 0.5) * wave(period / rng.choice([2, 3])))
    if kind == "daily cycle":
        return rng.uniform(0.1, 0.3) * wave(rows / rng.uniform(2, 6))
    if kind == "cycling load":
        return rng.uniform(0.1, 0.3) * wave(lag * rng.uniform(4, 12))
    if kind == "ripple":
        return rng.uniform(0.03, 0.1) * wave(rng.uniform(2.02, 2.3))
    if kind == "1/f noise":
        pink = np.fft.irfft(np.fft.rfft(rng.standard_normal(2 * rows)) / np.sqrt(np.arange(rows + 1).clip(1)))[:rows]
        return rng.uniform(0.03, 0.1) * pink / pink.std()
    return np.zeros(rows)


def awkward(kind, drive, noise, seed):
    """A plant of this kind under "steps" or in a "loop" with set-point steps, which are logged for even seeds.

    `noise` is the sensor's, as a share of the response to a step.
    """
    rng = np.random.default_rng([KINDS.index(kind), DRIVES.index(drive), seed])
    plant = random_plant(rng, log_uniform(rng, 8, 40), 2)
    lag, scale = plant.lags[0], abs(plant.gain)
    rows = int((lag + plant.dead_time) * rng.uniform(25, 45))
    moves, impulse = steps(rng, rows, int(lag + 10)), _impulse_for(kind, plant, rng)
    size = rng.uniform(0.05, 0.3)
    if kind == "rate limit":
        size = 1 / (lag * rng.uniform(0.5, 2))
    elif kind == "saturation":
        size = moves.max() * rng.uniform(0.5, 0.85)
    gains = 1 + (kind == "moving gain") * rng.choice([-1, 1]) * np.linspace(-1, 1, rows) / 6
    disturbance = scale * (_disturbance_for(kind, rng, rows, lag) + noise * rng.standard_normal(rows))

    is_closed, setpoints = drive == "loop" or kind == "thermostat", plant.gain * moves
    if kind == "thermostat":
        setpoints = setpoints * (drive == "loop") / np.abs(moves).max()
        command = thermostat(plant, setpoints)
    else:
        command = pi_controller(plant, setpoints) if is_closed else lambda row, _: moves[row]
    move = valve(kind, size, rng.uniform(0.3, 1))
    if kind == "quick heating":
        ahead = impulse_of(replace(plant, lags=(0.01, *plant.lags[1:])))
        impulse = signal.lfilter([-np.expm1(-1 / lag)], [1, -np.exp(-1 / lag)], ahead)
        inputs, outputs = run_plant(ahead, command, move, disturbance, gains, (lag, rng.uniform(1.5, 3)))
    else:
        inputs, outputs = run_plant(impulse, command, move, disturbance, gains)

    rest, level = rng.uniform(10, 80), rng.uniform(20, 200) * scale
    inputs, outputs, setpoints = inputs + rest, outputs + level, setpoints + level
    if kind == "whole numbers":  # of which a step has twenty
        inputs, outputs = np.round(20 * inputs) / 20, np.round(20 * outputs / scale) * scale / 20
    run = cd.Trajectory(outputs=outputs, inputs=inputs, setpoints=setpoints if is_closed and seed % 2 == 0 else None)
    causes = [kind] if kind in CAUSES else []
    if is_closed:
        causes.append("feedback")
    size = {"saturation": size + rest}.get(kind, size if kind in FAULTS else np.nan)
    reach = tuple(sorted(plant.gain * gains[[0, -1]]))
    return Awkward(run, impulse, plant, reach, scale * noise, tuple(causes), size)


def routine_loop(seed):
    """A PI loop at a fixed set point, which is not logged, rounded to three decimals. Its kind is LOOPS[seed % 5]."""
    kind, rng = LOOPS[seed % len(LOOPS)], np.random.default_rng([len(KINDS), seed])
    plant = random_plant(rng, log_uniform(rng, 10, 60), 2)
    plant = replace(plant, dead_time=plant.lags[0] * rng.uniform(0.1, 0.5))
    lag, scale, rows = plant.lags[0], abs(plant.gain), int(rng.integers(1500, 4000))
    pole, noise = np.exp(-1 / (lag * rng.uniform(2, 10))), log_uniform(rng, 0.005, 0.05)
    load = coloured(rng, rows, pole, rng.uniform(0.1, 0.3) * np.sqrt(1 - pole**2))
    load = signal.lfilter([-np.expm1(-1 / lag)], [1, -np.exp(-1 / lag)], load)
    if kind == "cycling load":
        load = load * rng.choice([0, 0.2]) + _disturbance_for(kind, rng, rows, lag)
    disturbance = scale * (load + noise * rng.standard_normal(rows))
    command = pi_controller(plant, np.zeros(rows), {"sluggish": 0.2, "aggressive": 2.2}.get(kind, 1))
    size, impulse = rng.uniform(0.1, 0.4) if kind == "sticky" else np.nan, impulse_of(plant)
    move = valve("stiction" if kind == "sticky" else "", size, rng.uniform(0.5, 1))
    inputs, outputs = run_plant(impulse, command, move, disturbance, np.ones(rows))
    run = cd.Trajectory(outputs=np.round(outputs + 50, 3), inputs=np.round(inputs + rng.uniform(20, 80), 3))
    causes = ("feedback", "stiction") if kind == "sticky" else ("feedback",)
    return Awkward(run, impulse, plant, (plant.gain, plant.gain), scale * noise, causes, size)


def outcome(test, result):
    """A fit is `wrong` if it is usable while its gain is over 10% off and its interval misses every true gain.

    Stiction and backlash pass for each other, since steps that are larger than the band cannot tell them apart.
    """
    value, low, high = (float(np.ravel(one)[0]) for one in (result.gain.value, result.gain.low, result.gain.high))
    covers, error = low <= test.gains[1] and test.gains[0] <= high, abs(value / test.gain - 1)
    named = {finding.code for finding in result.verdict.findings} & set(CAUSES)
    true = set(test.causes)
    if true & {"stiction", "backlash"}:
        true |= {"stiction", "backlash"}
    return {
        "usable": result.verdict.usable,
        "covers": covers,
        "wrong": result.verdict.usable and not covers and not error <= 0.1,
        "named": bool(named & true - {"feedback"}),
        "false cause": bool(named - true),
        "error": error,
    }
