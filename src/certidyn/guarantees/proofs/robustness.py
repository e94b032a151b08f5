"""What holds for every member of an ellipsoid when its coefficients act in a loop.

The loop is y = Theta (feedback y + source), with Theta = centre + left D right' and |D| <= 1.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import scipy

from certidyn.data.arrays import Array
from certidyn.guarantees.ellipsoid import Ellipsoid, spectral_norm


def response_discs(ellipsoid: Ellipsoid, feedback: Array, source: Array) -> tuple[Array, Array]:
    """The centre and radius of a disc that holds each entry of the loop's solution y, for every member.

    `feedback` is (terms, targets) and `source` is (terms, inputs); they may be complex. The radii are infinite
    where a member makes the loop singular. For real loops the bound is attained, as in Fieller's theorem.
    """
    centre, right = ellipsoid.centre, ellipsoid.right
    unbounded = np.zeros((len(centre), source.shape[1])), np.full((len(centre), source.shape[1]), np.inf)
    try:
        closed = np.linalg.solve(np.eye(len(centre)) - centre @ feedback, np.hstack([centre @ source, ellipsoid.left]))
    except np.linalg.LinAlgError:
        return unbounded
    nominal, reach = closed[:, : source.shape[1]], closed[:, source.shape[1] :]
    # y = nominal + reach e with |e| <= |push + loop e|, which confines e to an ellipsoid when |loop| < 1.
    loop, push = right.T @ feedback @ reach, right.T @ (feedback @ nominal + source)
    if spectral_norm(loop) >= 1 - 1e-9:
        return unbounded
    inverse = np.linalg.inv(np.eye(loop.shape[1]) - loop.conj().T @ loop)
    pull = loop.conj().T @ push
    middle = inverse @ pull
    sizes = np.sum(np.abs(push) ** 2, axis=0) + np.sum(pull.conj() * middle, axis=0).real
    return nominal + reach @ middle, np.sqrt(np.outer(np.sum(reach @ inverse * reach.conj(), axis=1).real, sizes))


class UncertainMatrix(NamedTuple):
    """The matrices A + B D C, for all D of spectral norm at most 1."""

    A: Array
    B: Array
    C: Array

    def balanced(self) -> "UncertainMatrix":
        """The same eigenvalues, with B and C of equal norm."""
        ratio = np.sqrt((spectral_norm(self.C) + 1e-150) / (spectral_norm(self.B) + 1e-150))
        return UncertainMatrix(self.A, self.B * ratio, self.C / ratio)

    def avoids_circle(self, centre: complex, radius: float) -> bool:
        """Whether no member has an eigenvalue on a circle, so that all have equally many inside it.

        That holds if C (zI - A)^-1 B has norm below 1 all round the circle. The norm reaches 1 exactly where a
        symplectic pencil has an eigenvalue on the circle, so no frequency grid is involved.
        """
        identity, centre = np.eye(len(self.A)), centre if centre.imag else centre.real
        A, B, C = (self.A - centre * identity) / radius, self.B / np.sqrt(radius), self.C / np.sqrt(radius)
        points = np.exp(2j * np.pi * np.arange(8 if centre.imag else 5) / 8)[:, None, None]
        try:
            if spectral_norm(C @ np.linalg.solve(points * identity - A, B[None])).max() >= 1:
                return False
        except np.linalg.LinAlgError:
            return False
        zero = 0 * identity
        pencil = (
            np.block([[A, B @ B.T], [zero, identity]]),
            np.block([[identity, zero], [C.T @ C, A.conj().T]]),
        )
        return _distance_from_circle(*pencil) > 1e-7

    def enclosure(self, centre: complex, inner: float, step: float, known: float) -> float:
        """The radius, beyond `inner`, of a circle that every member avoids; or `known`, if none smaller is found.

        The search starts `step` beyond `inner` and widens.
        """
        blocked, margin = 0.0, max(step, 1e-9)
        while inner + margin < known and not self.avoids_circle(centre, inner + margin):
            if margin > 4:
                return known
            blocked, margin = margin, margin * 1.5
        for _ in range(3 if blocked else 0):
            middle = (blocked + margin) / 2
            blocked, margin = (blocked, middle) if self.avoids_circle(centre, inner + middle) else (middle, margin)
        return min(inner + margin, known)


def _distance_from_circle(first: Array, second: Array) -> float:
    """How close, in relative terms, the modulus of an eigenvalue of a pencil comes to 1.

    For a large pencil, the plain eigenvalues of its Cayley transform are several times faster than QZ. They are less
    accurate, so they decide only where the transform is well conditioned and the answer is clear.
    """

    def distance(top: Array, bottom: Array) -> float:
        return float(np.min(np.abs(top - bottom) / np.maximum(np.maximum(top, bottom), 1e-300)))

    if len(first) > 64:
        with suppress(np.linalg.LinAlgError):
            inverse = np.linalg.inv(first + second)
            if np.linalg.norm(inverse, 1) * (np.linalg.norm(first, 1) + np.linalg.norm(second, 1)) < 1e5:
                values = np.linalg.eigvals(inverse @ (first - second))
                if not 1e-9 < (found := distance(np.abs(1 + values), np.abs(1 - values))) < 1e-3:
                    return found
    return distance(*np.abs(scipy.linalg.eigvals(first, second, homogeneous_eigvals=True)))
