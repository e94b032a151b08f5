"""Least squares with few nonzero coefficients, in a handful of passes over the design."""

import numpy as np

from certidyn.data.arrays import Array
from certidyn.data.errors import InputError

ALL_AT_ONCE = 200  # with no more features than this, all are candidates from the start


def fit_sparse(design: Array, targets: Array, terms: int, *, centre: bool, passes: int) -> tuple[Array, Array, int]:
    """The (targets, features) coefficients, the intercepts, and the most passes that a target took.

    Each pass adds the features that correlate most with the residual to a small working set. On that set's Gram
    matrix, the support grows greedily and then exchanges features while that lowers the error. It ends when a pass
    changes nothing; a count above `passes` says that it did not. The design is never copied, and units do not matter.
    """
    from certidyn.regression.solvers.subset_kernels import best_subset, column_sums

    rows, width = design.shape
    levels = targets.mean(axis=0) if centre else np.zeros(targets.shape[1])
    centred = np.ascontiguousarray((targets - levels).T)
    origin = design[0].copy() if centre else np.zeros(width)
    sums, squares, first_products = column_sums(design, origin, centred[0])
    if not np.isfinite(squares).all():
        raise InputError("The features hold NaN, infinity or values too large to square. Remove or fill those rows.")
    means = origin + sums / rows if centre else origin
    squares = squares - sums**2 / rows if centre else squares
    weights = 1 / np.sqrt(np.where(squares > 0, squares, np.inf))
    terms = min(terms, width)
    extra = width if width <= ALL_AT_ONCE else min(width, terms + 20)

    coefficients, most = np.zeros((len(centred), width)), 0
    for index, target in enumerate(centred):
        support, residual, count = np.empty(0, int), target, 0
        while (count := count + 1) <= passes:
            scores = np.abs(first_products if (index, count) == (0, 1) else residual @ design) * weights
            scores[support] = -1
            fresh = np.argpartition(scores, -extra)[-extra:]
            working = np.concatenate([support, fresh[scores[fresh] >= 0]])
            columns = np.empty((len(working) + 1, rows))
            np.subtract(design.T[working], means[working, None], out=columns[:-1])
            columns[-1] = target
            units = np.append(weights[working], 1)
            gram = columns @ columns.T * units * units[:, None]
            # Where all the features can be fitted at once, pruning them is a second start.
            rival = gram.copy() if extra == width < rows else None
            kept, values = best_subset(gram, len(support), terms)
            if rival is not None:
                both = (kept, values), best_subset(rival, width, terms)
                errors = [np.linalg.norm(target - found * units[at] @ columns[at]) for at, found in both]
                kept, values = both[int(errors[1] < errors[0] - 1e-6 * np.linalg.norm(target))]
            settled = extra == width or (len(kept) == len(support) and kept.max(initial=-1) < len(support))
            support, values = working[kept], values * units[kept]
            if settled:
                break
            residual = target - values @ columns[kept]
        coefficients[index, support], most = values, max(most, count)
    return coefficients, levels - coefficients @ means, most
