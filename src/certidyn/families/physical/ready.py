"""What the ready models share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError, unknown_name
from certidyn.data.gaps import stretches
from certidyn.data.trajectory import Channels, Trajectory
from certidyn.estimation.regress import require_rows
from certidyn.regression.layout import Layout
from certidyn.systems.parameters import Parameter, as_parameters
from certidyn.systems.structure import Structure
from certidyn.systems.system import System

FEWEST_ROWS = 20


class ReadyModel(Structure):
    """Its `fit` builds a `GreyBox` for the log, and that is the result's structure. `parameters` are the user's."""

    parameters: tuple[Parameter, ...]
    skips_readings = True

    def layout(self, channels: Channels) -> Layout:
        raise InputError(f"The {self.describe()} takes its guesses from a log. Fit it, and use the result's structure.")

    def system(self, layout: Layout, coefficients: Array, noise_cov: Array, channels: Channels) -> System:
        raise InputError(f"The {self.describe()} takes its guesses from a log. Fit it, and use the result's system.")

    def stretches(self, runs: Sequence[Trajectory], inputs: Sequence[int], needs: str) -> list[Trajectory]:
        """The parts of a log with known inputs. It must have one output and one of these numbers of `inputs`."""
        names, input_names = runs[0].names, runs[0].input_names
        if len(names) != 1 or len(input_names) not in inputs:
            raise InputError(
                f"The log has the outputs {names} and the inputs {input_names}. The {self.describe()} needs {needs}."
            )
        parts = [part for run in runs for part in stretches(run) if np.isfinite(part.measured).sum() >= FEWEST_ROWS]
        require_rows(runs, sum(map(len, parts)), FEWEST_ROWS)
        if not any(np.nanmin(part.measured) < np.nanmax(part.measured) for part in parts):
            raise InputError(
                f"The output {names[0]} is constant, so it shows no dynamics. Record a log in which it moves."
            )
        return parts

    def check_names(self, names: Sequence[str]) -> None:
        for one in self.parameters:
            if one.name not in names:
                raise unknown_name("parameter", one.name, names)

    def with_given(self, guesses: Mapping[str, Sequence[float]]) -> tuple[Parameter, ...]:
        """The guesses, with the user's in their place. A range from the user keeps a guess that lies within it."""
        given, merged = {one.name: one for one in self.parameters}, []
        for own in as_parameters(guesses, "parameters"):
            other = given.get(own.name, own)
            low, high = (
                (max(other.low, own.low), min(other.high, own.high))
                if own.is_free and other.is_free
                else (other.low, other.high)
            )
            is_guess = low < other.value < high and other.value
            merged.append(
                replace(own, value=min(max(other.value if is_guess else own.value, low), high), low=low, high=high)
            )
        return tuple(merged)
