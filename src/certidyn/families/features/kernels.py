"""Compiled evaluation of features, whose arrays `Lifting` describes. Import this module where it is used."""

from typing import TypeAlias

import numba
import numpy as np

from certidyn.data.arrays import Array

Recipe: TypeAlias = tuple[Array, Array, Array, Array, Array, Array]


@numba.njit(cache=True, nogil=True, inline="always")
def _terms(recipe: Recipe, factors: Array, terms: Array) -> None:
    """Fill in `terms`, from `factors` that already hold the 1, the variables and the user's features."""
    about, arguments, frequencies, centres, widths, products = recipe
    for i in range(len(about)):
        factors[1 + len(about) + i] = factors[1 + i] - about[i]
    place = 1 + 2 * len(about)
    for harmonic in range(len(frequencies)):
        for i in range(len(arguments)):
            angle = frequencies[harmonic, i] * factors[1 + arguments[i]]
            factors[place], factors[place + 1] = np.sin(angle), np.cos(angle)
            place += 2
    for centre in range(len(centres)):
        distance = 0.0
        for i in range(len(arguments)):
            distance += ((factors[1 + arguments[i]] - centres[centre, i]) / widths[i]) ** 2
        factors[place + centre] = np.exp(-distance / 2)
    for term in range(len(products)):
        value = 1.0
        for i in range(products.shape[1]):
            value *= factors[products[term, i]]
        terms[term] = value


@numba.njit(cache=True, nogil=True)
def lift_rows(recipe: Recipe, size: int, variables: Array, written: Array) -> Array:
    """The terms of each row of `variables`. `written` holds the user's features, the last of `size` factors."""
    factors, terms = np.ones(size), np.empty((len(variables), len(recipe[5])))
    for t in range(len(variables)):
        for i in range(variables.shape[1]):
            factors[1 + i] = variables[t, i]
        for i in range(written.shape[1]):
            factors[size - written.shape[1] + i] = written[t, i]
        _terms(recipe, factors, terms[t])
    return terms


@numba.njit(cache=True, nogil=True)
def lifted_loop(recipe: Recipe, size: int, coefficients: Array, carried: Array, inputs: Array, states: Array) -> None:
    """Add each step's prediction to the start of states[t + 1], and copy the variables `carried` to its rest."""
    factors, terms, width = np.ones(size), np.empty(len(recipe[5])), states.shape[1]
    for t in range(len(inputs)):
        for i in range(width):
            factors[1 + i] = states[t, i]
        for i in range(inputs.shape[1]):
            factors[1 + width + i] = inputs[t, i]
        _terms(recipe, factors, terms)
        for i in range(len(coefficients)):
            for term in range(len(terms)):
                states[t + 1, i] += coefficients[i, term] * terms[term]
        for i in range(len(carried)):
            states[t + 1, len(coefficients) + i] = factors[1 + carried[i]]
