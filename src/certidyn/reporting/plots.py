"""Plots of fits, monitors, plans, designs and controllers. Each returns a Matplotlib figure; pyplot is not used."""

from certidyn.reporting.figures.dynamics import distortion, frequency_response, mode_shapes, poles, step_response
from certidyn.reporting.figures.estimates import coefficients, convergence, scores, step_band
from certidyn.reporting.figures.experiments import closed_loop, design, plan, stopping
from certidyn.reporting.figures.loops import loop_responses, nyquist
from certidyn.reporting.figures.signals import modes, residuals, simulation
from certidyn.reporting.figures.stretches import stretches

__all__ = [
    "closed_loop",
    "coefficients",
    "convergence",
    "design",
    "distortion",
    "frequency_response",
    "loop_responses",
    "mode_shapes",
    "modes",
    "nyquist",
    "plan",
    "poles",
    "residuals",
    "scores",
    "simulation",
    "step_band",
    "step_response",
    "stopping",
    "stretches",
]
