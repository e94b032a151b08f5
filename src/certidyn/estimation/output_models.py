"""Register the estimators of the state-space, noisy-state and NARX models with `fit`."""

from certidyn.estimation.fit import estimate
from certidyn.estimation.narx import fit_narx
from certidyn.estimation.noisy_states import fit_noisy_states
from certidyn.estimation.state_space import fit_state_space
from certidyn.families.narx import NARX
from certidyn.families.state_space import NoisyStates, StateSpace

__all__ = ["NARX", "NoisyStates", "StateSpace"]

estimate.register(StateSpace, fit_state_space)
estimate.register(NoisyStates, fit_noisy_states)
estimate.register(NARX, fit_narx)
