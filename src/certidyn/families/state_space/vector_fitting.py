"""Starts for a sum of modes: poles by Gustavsen and Semlyen's vector fitting, and residues by least squares."""

from dataclasses import replace

import numpy as np

from certidyn.data.arrays import Array
from certidyn.families.state_space.modal import FASTEST_DECAY, ModalProblem, ModalSum, real_pair

ROUNDS = 5
RIDGE = 1e-11  # of each column's size, which keeps the normal equations solvable where poles coincide


def relocated(problem: ModalProblem, rates: Array) -> Array:
    """As many poles as these, moved all at once to where the lines need them. Of a pair, one stands for both."""
    lines = problem.lines
    for _ in range(ROUNDS):
        fractions, poles, swings = _fractions(problem, rates), lines.poles(rates), rates.imag > 0
        columns, size = _columns(problem, fractions), len(fractions)
        sums = np.zeros((size + 1, size + 1))
        for outputs, weights in zip(lines.outputs.T, problem.noise.weights.T, strict=True):
            table = (np.vstack([columns, -fractions * outputs, outputs]) * weights).view(float)
            gram, own = table @ table.T, len(columns)
            sums += gram[own:, own:] - gram[own:, :own] @ _solved(gram[:own, :own], gram[:own, own:])
        A, entry = np.diag(np.append(poles.real, poles.real[swings])), np.zeros(size)
        first, second = np.flatnonzero(swings), np.arange(len(rates), size)
        A[first, second], A[second, first], entry[: len(rates)] = poles.imag[swings], -poles.imag[swings], 2
        zeros = np.linalg.eigvals(A - np.outer(entry, _solved(sums[:-1, :-1], sums[:-1, -1]))).astype(complex)
        moved = zeros[zeros.imag >= 0]
        moved = np.log(np.where(moved.imag, moved, np.abs(moved) + 1e-9)) if lines.is_sampled else moved
        rates = -np.clip(np.abs(moved.real), 50 * lines.slowest, FASTEST_DECAY) + 1j * np.minimum(moved.imag, 3.1)
    return rates


def with_modes(problem: ModalProblem, modes: ModalSum, rates: Array) -> ModalSum:
    """With the modes at these rates that best explain the errors: the leading part of each one's residues."""
    lines, errors, swings = problem.lines, problem.at(modes).errors, rates.imag > 0
    columns, found, sizes = _columns(problem, _fractions(problem, rates)), [], []
    for error, weights in zip(errors.T, problem.noise.weights.T, strict=True):
        table = (columns * weights).view(float)
        gram = table @ table.T
        found.append(_solved(gram, table @ (error * weights).view(float)))
        sizes.append(np.sqrt(gram.diagonal()))
    own, drives = len(columns) - problem.direct.shape[1], lines.drive.shape[1]
    parts, units = (np.array(one)[:, :own].reshape(len(found), -1, drives) for one in (found, sizes))
    residues = parts[:, : len(rates)].astype(complex)
    residues[:, swings] += 1j * parts[:, len(rates) :]
    modes = replace(modes, direct=modes.direct + np.array(found)[:, own:])
    for index, rate in enumerate(rates):
        unit = np.linalg.norm(units[:, index], axis=1)
        scaled = unit[:, None] * residues[:, index] + 1e-100
        driven = scaled[:, : lines.inputs.shape[1] or None]
        shape = np.linalg.svd(driven if rate.imag else driven.real)[0][:, 0]
        pivot, c = int(np.abs(shape).argmax()), shape / unit
        modes = modes.with_mode(rate, shape.conj() @ scaled * c[pivot], c / c[pivot], pivot)
    return modes


def _fractions(problem: ModalProblem, rates: Array) -> Array:
    """What the real part of each residue multiplies, and then the imaginary part for each pair, (any, lines)."""
    poles = problem.lines.poles(rates)
    real, imaginary = real_pair(1 / (problem.lines.points - np.array([poles, poles.conj()])[:, :, None]))
    return np.vstack([real, imaginary[rates.imag > 0]])


def _columns(problem: ModalProblem, fractions: Array) -> Array:
    driven = (fractions[:, None] * problem.lines.drive.T).reshape(-1, len(problem.lines))
    return np.ascontiguousarray(np.vstack([driven, problem.direct.T]))


def _solved(gram: Array, right: Array) -> Array:
    return np.linalg.solve(gram + np.diag(RIDGE * np.abs(gram.diagonal()) + 1e-300), right)
