"""Nonlinear models of outputs on their own past and the inputs."""
