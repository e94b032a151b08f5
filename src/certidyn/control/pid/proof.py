"""Whether a PID controller stabilises every model in a proven set."""

import numpy as np

from certidyn.control.lqr import riccati
from certidyn.control.lqr.problem import Stage, Weights
from certidyn.control.lqr.synthesis import Synthesis
from certidyn.control.subject import Subject
from certidyn.systems.linear_system import LinearSystem


def holds_over_the_set(subject: Subject, controller: LinearSystem, output: int, input: int) -> bool:
    """The closed loop is one more uncertain system, so the Lyapunov argument of `lqr` applies to it.

    The `controller` maps the measurement to the input. Where the measurement is an ARX model's output, the error of
    its equation reaches the controller in the same step, and so is a part of the loop's uncertainty.
    """
    model, fit = subject.system, subject.fit
    if fit is None or fit.certificate.grade != "proven" or subject.is_resampled or model.D.any():
        return False
    synthesis = Synthesis(model, Weights.of(1, 1, model.output_size, subject.moved), subject)
    size, own = model.state_size, controller.state_size
    for (stage,) in synthesis.uncertain:
        # An ARX model's first states store its outputs, so those rows of its equation give the present ones.
        seen, doubt = (
            (np.eye(size)[[output]], np.zeros((1, stage.left.shape[1])))
            if model.are_states
            else (stage.dynamics[[output], :size], stage.left[[output]])
        )
        entry, command = stage.dynamics[:, [size + input]], np.hstack([controller.D[:, :1] @ seen, controller.C])
        closed = np.block(
            [[stage.dynamics[:, :size], np.zeros((size, own))], [controller.B[:, :1] @ seen, controller.A]]
        )
        closed[:size] += entry @ command
        left = np.vstack([stage.left + entry @ controller.D[:, :1] @ doubt, controller.B[:, :1] @ doubt])
        right = np.pad(stage.right[:size], ((0, own), (0, 0))) + command.T @ stage.right[[size + input]]
        units = np.append(synthesis.units[:size], np.full(own + 1, synthesis.units[size + input]))
        # A stage needs an input, so it gets one that does nothing.
        idle = Stage(
            np.pad(closed, ((0, 0), (0, 1))), np.diag(units**-2.0), 0 * closed, left, np.pad(right, ((0, 1), (0, 0)))
        )
        if riccati.guaranteed(idle.in_units(units), np.zeros((1, size + own)), refine=False) is not None:
            return True
    return False
