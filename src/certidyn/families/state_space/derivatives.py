"""The sums of a Kalman predictor's derivatives, found without forming the derivatives row by row.

A change [dS; dO] of theta moves the prediction by dO z + C v, where v[t+1] = L v[t] + (dS - K dO) z[t] and L = A - K C.
Two facts make the Gram matrix of many such changes cheap. Every power of L is a combination of n fixed matrices, whose
weights are the pulse responses of a chain of all-pass filters with the poles of L (Ninness and Gustafsson, "A unifying
construction of orthonormal bases for system identification"). So each signal of z passes that chain once, whatever the
number of parameters. And with the observability Gramian P, the sum of v' C'C v telescopes to products of v with z.
"""

from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array

CHUNK_VALUES = 100_000
# P grows without limit as a pole nears the unit circle, and the sums then cancel. So each pole is taken to decay by at
# least this share over the longest stretch.
LEAST_DECAY = 0.02


class Sums(NamedTuple):
    """For each batch, the Gram matrix of [J e] with the initial states held; and for each piece, their own products.

    A piece is the part of a stretch that lies in a batch. `crossed` holds the products of its derivatives by the
    initial state with [J e], and `own` those with themselves.
    """

    grams: Array
    batches: Array
    stretches: Array
    crossed: Array
    own: Array


class _Expansion(NamedTuple):
    """L^t is the sum of the `matrices`, each times one real or imaginary part of the chain's pulse response."""

    loop: Array
    poles: Array
    matrices: Array

    @classmethod
    def of(cls, loop: Array, longest: int) -> "_Expansion":
        poles = np.linalg.eigvals(loop).astype(complex)
        shrink = min((1 - LEAST_DECAY / longest) / (np.abs(poles).max() + 1e-300), 1)
        loop, poles, identity = shrink * loop, shrink * poles, np.eye(len(loop))
        matrices = np.linalg.inv(identity - poles.conj()[:, None, None] * loop)
        passed = identity.astype(complex)
        for pole, matrix in zip(poles, matrices, strict=True):
            matrix[:] = matrix @ passed
            passed = loop @ matrix - pole * matrix
        matrices *= np.sqrt(1 - np.abs(poles) ** 2)[:, None, None]
        return cls(loop, poles, np.concatenate([matrices.real, -matrices.imag]))

    def start(self, width: int) -> Array:
        """The chain's state for so many signals at rest, and for a last one that was a pulse in the row before."""
        pulse = np.sqrt(1 - np.abs(self.poles) ** 2) * np.cumprod(np.append(1, -self.poles[:-1].conj()))
        state = np.zeros((len(self.matrices), width + 1))
        state[:, -1] = np.append(pulse.real, pulse.imag)
        return state


def derivative_sums(theta: Array, directions: Array, rows: Array, whitener: Array, edges: Array, batches: int) -> Sums:
    """`rows` holds z for each sample of the stretches in `edges`, and `directions` is (*theta.shape, count)."""
    outputs, width = len(whitener), theta.shape[1]
    order = len(theta) - outputs
    gain, seen = theta[:order, -outputs:], theta[order:, 1 : 1 + order]
    expansion = _Expansion.of(theta[:order, 1 : 1 + order] - gain @ seen, int(np.diff(edges).max()))
    responses = (whitener @ seen @ expansion.matrices).reshape(-1, order)
    gramian = responses.T @ responses
    couplings = np.vstack([gramian @ expansion.loop, whitener @ seen]) @ expansion.matrices

    # The errors are one more direction: that which passes e to the outputs.
    count = directions.shape[2] + 1
    changes = np.zeros((*theta.shape, count))
    changes[..., :-1], flat = directions, changes.reshape(len(theta), -1)
    flat[:order] -= gain @ flat[order:]
    changes[order:, -outputs:, -1] = np.eye(outputs)
    flat[order:] = whitener @ flat[order:]
    weighted = np.vstack([gramian @ flat[:order], flat[order:]]).reshape(changes.shape)
    of_all, of_states = changes.reshape(-1, count), changes[:order].reshape(-1, count)

    pieces = _pieces(edges, batches)
    squares, products, pulses, ends = _signal_sums(expansion, rows, pieces, batches)
    grams = np.empty((batches, count, count))
    for gram, square, product in zip(grams, squares, products, strict=True):
        coupled = np.tensordot(couplings, product, (0, 1)).transpose(0, 2, 1, 3).reshape(len(of_all), -1)
        half = of_all.T @ (coupled @ of_states + (square / 2 @ weighted).reshape(-1, count))
        gram[:] = half + half.T

    # What is left of v, and of the initial state, at the end of each piece. The next piece starts from it.
    left = np.tensordot(ends, expansion.matrices, (1, 0)).transpose(0, 2, 3, 1)
    at_end = np.concatenate([left[..., :width].reshape(len(ends), order, -1) @ of_states, left[..., width]], axis=2)
    is_first = np.diff(pieces[:, 0], prepend=-1).astype(bool)[:, None, None]
    at_start = np.where(is_first, np.eye(order, count + order, count), np.roll(at_end, 1, axis=0))
    both, signed = np.hstack([at_start, at_end]), np.hstack([gramian @ at_start, -gramian @ at_end])
    for batch, gram in enumerate(grams):
        own = pieces[:, 1] == batch
        gram += both[own, :, :count].reshape(-1, count).T @ signed[own, :, :count].reshape(-1, count)
    initial = both[:, :, count:].swapaxes(1, 2) @ signed
    driven = np.tensordot(pulses, couplings, (2, 0)).transpose(0, 3, 2, 1).reshape(len(ends), order, -1) @ of_all
    return Sums(grams, pieces[:, 1], pieces[:, 0], initial[:, :, :count] + driven, initial[:, :, count:])


def _pieces(edges: Array, batches: int) -> Array:
    """The stretch, the batch, the first row and one past the last, for each piece in order."""
    cuts = np.linspace(0, edges[-1, 1], batches + 1).astype(int)
    firsts = np.union1d(edges[:, 0], cuts[:-1])
    owners = (np.searchsorted(starts, firsts, side="right") - 1 for starts in (edges[:, 0], cuts))
    return np.column_stack([*owners, firsts, np.append(firsts[1:], cuts[-1])])


def _signal_sums(expansion: _Expansion, rows: Array, pieces: Array, batches: int) -> tuple[Array, Array, Array, Array]:
    """The products of z with itself and with its own filtered signals, for each batch.

    Then, for each piece, the products of z with the filtered pulse, and the chain's last state.
    """
    from certidyn.families.state_space.kernels import all_pass_chain

    width, size = rows.shape[1], len(expansion.matrices)
    squares, products = np.zeros((batches, width, width)), np.zeros((batches, width, size, width))
    pulses, ends = np.zeros((len(pieces), width, size)), np.empty((len(pieces), size, width + 1))
    chunk = max(CHUNK_VALUES // ends[0].size, 8 * width)
    filtered, start = np.empty((min(chunk, len(rows)), size, width + 1)), expansion.start(width)
    for index, (stretch, batch, first, last) in enumerate(pieces.tolist()):
        ends[index] = ends[index - 1] if index and pieces[index - 1, 0] == stretch else start
        for top in range(first, last, chunk):
            part = rows[top : min(top + chunk, last)]
            all_pass_chain(expansion.poles.view(float), part, ends[index], filtered)
            sums = (part.T @ filtered[: len(part)].reshape(len(part), -1)).reshape(width, size, -1)
            products[batch] += sums[..., :width]
            pulses[index] += sums[..., width]
        squares[batch] += rows[first:last].T @ rows[first:last]
    return squares, products, pulses, ends
