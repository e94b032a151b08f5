"""Register the estimators of the state-space, noisy-state and NARX models with `fit`."""

from certidyn.families.narx.fit import fit_narx
from certidyn.families.narx.structure import NARX
from certidyn.families.state_space.fit import fit_state_space
from certidyn.families.state_space.noisy_states import fit_noisy_states
from certidyn.families.state_space.structure import NoisyStates, StateSpace
from certidyn.selection.fit import estimate

__all__ = ["NARX", "NoisyStates", "StateSpace"]

estimate.register(StateSpace, fit_state_space)
estimate.register(NoisyStates, fit_noisy_states)
estimate.register(NARX, fit_narx)
