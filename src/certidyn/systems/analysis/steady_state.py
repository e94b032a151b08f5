"""Where a linear system settles under constant inputs, or how fast it ramps if it integrates."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from certidyn.data.arrays import Array

INTEGRATOR_TOLERANCE = 1e-10  # a pole this near to 1 is an integrator, but for rounding
NEGLIGIBLE = 1e-11  # of a product of norms: no more than the rounding of a change of basis


@dataclass(frozen=True, eq=False)
class Split:
    """x[t+1] = A x[t] + b, taken apart into the motion that integrates and the rest.

    The columns of `integrators` span the former, and `share` maps b to those coordinates. `chain` is A - I in them,
    which is zero unless one integrator feeds another. `settled` maps b to the state at which the rest settles.
    """

    integrators: Array
    share: Array
    chain: Array
    settled: Array

    @classmethod
    def of(cls, A: Array, count: int) -> "Split":
        """The parts of a matrix that has `count` poles at 1."""
        from scipy.linalg import matrix_balance, schur, solve_sylvester

        size = len(A)
        if count == 0:
            return cls(np.empty((size, 0)), np.empty((0, size)), np.empty((0, 0)), np.linalg.inv(np.eye(size) - A))
        shifted, change = matrix_balance(A - np.eye(size))
        # Rounding splits a repeated pole by far more than it moves a single one.
        reach = max(2 * np.sort(np.abs(np.linalg.eigvals(shifted)))[count - 1], INTEGRATOR_TOLERANCE)
        form, basis, count = schur(shifted, sort=lambda real, imag: np.hypot(real, imag) < reach)
        right, left = change @ basis, basis.T @ np.linalg.inv(change)
        chain, others = form[:count, :count], form[count:, count:]
        coupling = form[:count, count:]
        if coupling.size:
            coupling = solve_sylvester(chain, -others, -coupling)
        settled = (right[:, count:] + right[:, :count] @ coupling) @ np.linalg.solve(-others, left[count:])
        chain = np.where(np.abs(chain) < INTEGRATOR_TOLERANCE, 0, chain)
        return cls(right[:, :count], left[:count] - coupling @ left[count:], chain, settled)

    @classmethod
    def if_settling(cls, A: Array) -> "Split | None":
        """The parts of a matrix, if the size of its steady state shows that no pole is near 1."""
        with suppress(np.linalg.LinAlgError):
            split = cls.of(A, 0)
            return split if np.abs(split.settled).sum() * INTEGRATOR_TOLERANCE < 0.1 else None
        return None

    def rate(self, B: Array, C: Array) -> Array:
        """The final change per sample of each output after a unit step of each input; infinite if it keeps growing."""
        rate = np.zeros((len(C), B.shape[1]))
        seen, driven = C @ self.integrators, self.share @ B
        floor = NEGLIGIBLE * np.outer(np.linalg.norm(C, axis=1), np.linalg.norm(B, axis=0))
        floor *= np.linalg.norm(self.integrators) * np.linalg.norm(self.share)
        for power in range(len(self.chain)):
            term = seen @ driven
            rate = np.where(np.abs(term) > floor, np.copysign(np.inf, term) if power else term, rate)
            driven, floor = self.chain @ driven, floor * np.linalg.norm(self.chain)
        return rate
