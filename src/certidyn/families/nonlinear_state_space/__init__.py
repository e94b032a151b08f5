"""A linear state-space model with a few tanh units, for nonlinear plants whose state is hidden."""
