"""Slow, obvious formulations of input design for a state model, which share no code with the package."""

import numpy as np
from scipy.linalg import solve_discrete_lyapunov


def convex_optimum(plant, period, *, known_b, power=1.0, criterion="E", subsets=None):
    """The best criterion over a spectrum on the harmonics of a period, by CVXPY with Clarabel."""
    import cvxpy as cp

    n, p = plant.B.shape
    size = n if known_b else n + p
    noise = np.zeros((size, size))
    noise[:n, :n] = solve_discrete_lyapunov(plant.A, plant.noise_cov)
    maps, densities = [], []
    for k in range(period // 2 + 1):
        G = np.linalg.solve(np.exp(2j * np.pi * k / period) * np.eye(n) - plant.A, plant.B)
        G = G if known_b else np.vstack([G, np.eye(p)])
        # Re(G U G*), with the Hermitian U written as a real matrix of twice the size.
        parts = np.hstack([G.real, -G.imag]), np.hstack([G.imag, G.real])
        maps.append(sum(np.kron(part, part) for part in parts))
        densities.append(cp.Variable((2 * p, 2 * p), PSD=True))
    entries = cp.hstack([cp.vec(density, order="C") for density in densities])
    total = cp.reshape(np.hstack(maps) @ entries, (size, size), order="C") + noise
    total = (total + total.T) / 2
    budget = [np.tile(np.eye(2 * p).ravel(), len(densities)) @ entries <= power]
    if criterion == "D":
        return np.exp(cp.Problem(cp.Maximize(cp.log_det(total)), budget).solve("CLARABEL") / size)
    if criterion == "A":
        return size / cp.Problem(cp.Minimize(cp.tr_inv(total)), budget).solve("CLARABEL")
    floor = cp.Variable()
    blocks = [total[rows][:, rows] >> floor * np.eye(len(rows)) for rows in subsets or [list(range(size))]]
    return cp.Problem(cp.Maximize(floor), budget + blocks).solve("CLARABEL")


def played_information(plant, design, *, known_b):
    """The smallest eigenvalue of the information, by stepping through the signal until it has settled."""
    signal, state, rows = design.signal(design.period + 400), np.zeros(len(plant.A)), []
    for u in signal:
        rows.append(state if known_b else np.append(state, u))
        state = plant.A @ state + plant.B @ u
    rows = np.array(rows[400:])
    total = rows.T @ rows / len(rows)
    total[: len(state), : len(state)] += solve_discrete_lyapunov(plant.A, plant.noise_cov)
    return np.linalg.eigvalsh(total)[0]


def stepper(plant, rng, initial=0.0):
    """A function that applies one input to a plant with independent noise on its states, and returns the next state."""
    state, deviation = np.zeros(len(plant.A)) + initial, np.sqrt(plant.noise_cov.diagonal())

    def step(u):
        state[:] = plant.A @ state + plant.B @ u + plant.offset + deviation * rng.standard_normal(len(state))
        return state

    return step
