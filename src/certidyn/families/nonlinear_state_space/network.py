"""The numbers of a nonlinear state-space model."""

from typing import NamedTuple

import numpy as np

from certidyn.data.arrays import Array
from certidyn.systems.start import likeliest_states

MOST_WEIGHTS = 600
NEWTON_STEPS = 30
TRIED_ANCHORS = 3
ROWS_PER_READING = 4  # free-run errors are correlated, so this many rows count as one reading of the state


def weight_count(order: int, units: int, inputs: int, outputs: int) -> int:
    size = order + inputs + 1
    return (order + outputs) * (size + units) + units * size


class Network(NamedTuple):
    """[x'; y] = M [z; tanh(W z)] with z = [x; u; 1], for a state x of size `order`."""

    M: Array
    W: Array
    order: int

    @property
    def theta(self) -> Array:
        return np.append(self.M, self.W)

    def at(self, theta: Array) -> "Network":
        """The network of this shape with other weights."""
        M, W = theta[: self.M.size], theta[self.M.size :]
        return Network(M.reshape(self.M.shape), W.reshape(self.W.shape), self.order)

    def run(self, starts: Array, edges: Array, inputs: Array) -> tuple[Array, Array]:
        """The rows [z; tanh(W z)] and the outputs, with the piece between each pair of `edges` run from its start."""
        from certidyn.families.nonlinear_state_space.kernels import run_freely
        from certidyn.systems.kernels import frozen

        table, outputs = np.empty((len(inputs), self.M.shape[1])), np.empty((len(inputs), len(self.M) - self.order))
        run_freely(frozen(self.M), frozen(self.W), frozen(starts), edges, frozen(inputs), table, outputs)
        return table, outputs

    def starts(self, anchors: Array, inputs: Array, outputs: Array, noise: Array) -> Array:
        """For each of several windows, given as (windows, rows, channels): the state at its first row.

        `anchors` are states that the plant has visited, in a basis where they have unit variance. A sensor may read the
        same in states that are far apart, so the search goes on from the few anchors that explain a window best.
        """
        (windows, rows, _), noise = inputs.shape, noise * ROWS_PER_READING**0.5

        def respond(states: Array) -> Array:
            """The states are (any, cases, order), and each window has as many of them, in turn."""
            flat = states.reshape(-1, self.order)
            firsts, driven = rows * np.arange(len(flat)), inputs.repeat(len(flat) // windows, axis=0)
            response = self.run(flat, np.column_stack([firsts, firsts + rows]), driven.reshape(len(flat) * rows, -1))[1]
            return response.reshape(*states.shape[:2], rows, -1)

        errors = np.clip((outputs[:, None] - respond(np.tile(anchors, (windows, 1, 1)))) / noise, -1e30, 1e30)
        means = anchors[np.nansum(np.square(errors), axis=(2, 3)).argsort(axis=1)[:, :TRIED_ANCHORS]]
        measured = outputs.repeat(means.shape[1], axis=0)
        found, costs = likeliest_states(
            respond, measured, noise, means.reshape(-1, self.order), steps=6, nudge=1e-5, shrink=4
        )
        return np.asarray(found.reshape(means.shape)[np.arange(windows), costs.reshape(windows, -1).argmin(axis=1)])

    def apply(self, states: Array, inputs: Array) -> Array:
        """[x', y] for each row."""
        linear = np.column_stack([states, inputs, np.ones(len(states))])
        return np.asarray(np.hstack([linear, np.tanh(linear @ self.W.T)]) @ self.M.T)

    def slopes(self, state: Array, inputs: Array) -> Array:
        """[[A, B], [C, D]] at a point."""
        size = self.W.shape[1]
        bends = 1 - np.tanh(self.W @ np.concatenate([state, inputs, [1.0]])) ** 2
        return np.asarray((self.M[:, :size] + self.M[:, size:] * bends @ self.W)[:, :-1])

    def settled(self, inputs: Array, rows: int, anchors: Array) -> Array | None:
        """A steady state under constant inputs, sought from where so many `rows` of them lead, and then the `anchors`.

        The units are bounded, so there is one, but the model may circle around it.
        """
        order = self.order
        path = self.run(np.zeros((1, order)), np.array([[0, rows]]), np.tile(inputs, (rows, 1)))[0][:, :order]
        starts = (path[-1], path.mean(axis=0), *anchors) if np.isfinite(path).all() else anchors
        return next((state for start in starts if (state := self._newton(start, inputs)) is not None), None)

    def _newton(self, state: Array, inputs: Array) -> Array | None:
        order = self.order
        for _ in range(NEWTON_STEPS):
            drift = self.apply(state[None], inputs[None])[0, :order] - state
            if np.abs(drift).max() < 1e-11 * max(np.abs(state).max(), 1):
                return state
            move = np.linalg.lstsq(np.eye(order) - self.slopes(state, inputs)[:order, :order], drift)[0]
            state = state + move / max(np.linalg.norm(move) / (1 + np.linalg.norm(state) / 2), 1)
        return None

    def in_basis(self, centre: Array, root: Array) -> "Network":
        """The same model with the state s, where x = centre + root s."""
        order, (M, W) = self.order, (self.M.copy(), self.W.copy())
        for matrix in (M, W):
            matrix[:, W.shape[1] - 1] += matrix[:, :order] @ centre
            matrix[:, :order] = matrix[:, :order] @ root
        M[:order, W.shape[1] - 1] -= centre
        M[:order] = np.linalg.solve(root, M[:order])
        return Network(M, W, order)

    @property
    def units(self) -> int:
        return len(self.W)

    def without_last_state(self) -> "Network":
        last = self.order - 1
        return Network(np.delete(np.delete(self.M, last, axis=0), last, axis=1), np.delete(self.W, last, axis=1), last)

    def with_input_lag(self, pole: float) -> "Network":
        """A linear network with one more state: a lag through which its strongest mix of inputs passes."""
        order, inputs = self.order, slice(self.order + 1, -1)
        M = np.insert(np.insert(self.M, order, 0.0, axis=0), order, 0.0, axis=1)
        mix = np.linalg.svd(M[:order, inputs], full_matrices=False)[2][0]
        M[:, order] = M[:, inputs] @ mix
        M[:, inputs] -= np.outer(M[:, order], mix)
        M[order, order], M[order, inputs] = pole, (1 - pole) * mix
        return Network(M, np.zeros((0, M.shape[1])), order + 1)

    def with_units(self, units: int, sharpness: float, rng: np.random.Generator) -> "Network":
        """With more units, which have no effect yet. They bend at random places among signals of unit variance."""
        size = self.W.shape[1] - 1
        added = sharpness * rng.standard_normal((units, size + 1)) * np.append(np.full(size, size**-0.5), 1)
        return Network(np.pad(self.M, ((0, 0), (0, units))), np.vstack([self.W, added]), self.order)

    def without_unit(self, unit: int, table: Array) -> "Network":
        """With a unit replaced by the combination of the other columns of a run's `table` that is nearest to it."""
        column = self.W.shape[1] + unit
        others = np.delete(table, column, axis=1)
        gram = others.T @ others
        weights = np.linalg.solve(gram + 1e-6 * len(table) * np.eye(len(gram)), others.T @ table[:, column])
        M = np.delete(self.M, column, axis=1) + np.outer(self.M[:, column], weights)
        return Network(M, np.delete(self.W, unit, axis=0), self.order)

    def with_state(self, rng: np.random.Generator) -> "Network":
        """With one more state: a lag of a random mix of the others and the inputs, which has no effect yet."""
        order, size, pole = self.order, self.W.shape[1], rng.uniform(0, 0.9)
        M = np.insert(np.insert(self.M, order, 0.0, axis=0), order, 0.0, axis=1)
        M[order, :size] = (1 - pole) * rng.standard_normal(size) / np.sqrt(size)
        M[order, order] = pole
        return Network(M, np.insert(self.W, order, 0.0, axis=1), order + 1)
