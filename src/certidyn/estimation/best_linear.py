"""The best linear model of independent samples, as a scikit-learn estimator."""

import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from certidyn.data.arrays import Array, as_count, as_positive
from certidyn.data.errors import InputError, import_extra, unknown_name
from certidyn.regression.constraints import Constraint, Sparse, as_constraint
from certidyn.regression.solvers.projected import (
    MOST_ITERATIONS,
    TOLERANCE,
    ConstrainedSolution,
    column_means,
    projected_descent,
    solve_constrained,
)
from certidyn.regression.validation import SEARCH_TOLERANCE, choose_level

if not TYPE_CHECKING:
    import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted, validate_data

METHODS = ("auto", "gradient")
GRADIENT_ITERATIONS = 500


class BestLinearModel(RegressorMixin, BaseEstimator):
    """The linear model y = X coef' + intercept of least squared error under a constraint, whatever the true relation.

    `constraint` is None, one of `certidyn.regression.constraints`, or a function that projects a vector of
    coefficients. A level left open, as in `Sparse()`, is chosen by cross-validation with `cv`: a number of folds, or
    a scikit-learn splitter. The intercept is never constrained.

    `method="auto"` uses the fastest solver for the constraint. `method="gradient"` runs exactly `max_iter` steps of
    projected gradient descent (Sattar's thesis, 5.2.3) on the summed loss, with `learning_rate` or a safe one.

    A fit sets `coef_`, `intercept_`, `constraint_` (with its level), `converged_` and `n_iter_`. Cross-validation
    sets `cv_errors_`, a mean squared error for each constraint tried. Gradient descent sets `coef_path_`,
    `intercept_path_` and `losses_`, which begin with the start.
    """

    def __init__(
        self,
        constraint: Any = None,
        *,
        fit_intercept: bool = True,
        method: str = "auto",
        learning_rate: float | None = None,
        max_iter: int | None = None,
        tol: float = TOLERANCE,
        cv: Any = 5,
    ) -> None:
        self.constraint = constraint
        self.fit_intercept = fit_intercept
        self.method = method
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.tol = tol
        self.cv = cv

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit (samples, features) to (samples,) or (samples, targets)."""
        constraint, tolerance = as_constraint(self.constraint), as_positive(self.tol, "tol")
        if self.method not in METHODS:
            raise unknown_name("method", str(self.method), METHODS)
        if self.learning_rate is not None and self.method != "gradient":
            raise InputError('learning_rate applies to method="gradient" only. Set that, or leave the rate out.')
        usual = GRADIENT_ITERATIONS if self.method == "gradient" else MOST_ITERATIONS
        iterations = usual if self.max_iter is None else as_count(self.max_iter, "max_iter", 1)
        for name in ("cv_errors_", "coef_path_", "intercept_path_", "losses_"):
            self.__dict__.pop(name, None)
        # The sparse solver finds values that are not finite in its own first pass.
        is_searched = self.method == "auto" and isinstance(constraint, Sparse) and not constraint.is_open
        design, given = self._checked(X, y, finite=not is_searched)
        targets = given.reshape(len(given), -1)
        if constraint is not None and constraint.is_open:
            constraint = self._cross_validate(design, targets, constraint, iterations)
        first = 0 if given.ndim == 1 else slice(None)
        settings: dict[str, Any] = {
            "centre": bool(self.fit_intercept),
            "iterations": iterations,
            "tolerance": tolerance,
        }
        if self.method == "auto":
            fitted = solve_constrained(design, targets, constraint, **settings)
        else:
            rate = None if self.learning_rate is None else as_positive(self.learning_rate, "learning_rate")
            descent = projected_descent(design, targets, constraint, rate=rate, **settings)
            path, self.losses_ = descent.iterates, descent.losses
            self.coef_path_, self.intercept_path_ = path[:, first, :-1], path[:, first, -1]
            fitted = ConstrainedSolution(
                path[-1, :, :-1].copy(), path[-1, :, -1].copy(), descent.converged, descent.iterations
            )
        self.coef_, self.intercept_ = fitted.coefficients[first], fitted.intercepts[first]
        self.constraint_, self.converged_, self.n_iter_ = constraint, fitted.converged, fitted.iterations
        if not fitted.converged:
            cure = "It diverges: lower learning_rate" if fitted.iterations < iterations else "Raise max_iter"
            message = f"The fit has not converged after {fitted.iterations} iterations. {cure}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: ArrayLike) -> Array:
        check_is_fitted(self, "coef_")
        return np.asarray(validate_data(self, X, reset=False, dtype=np.float64) @ self.coef_.T + self.intercept_)

    def _checked(self, X: Any, y: Any, *, finite: bool) -> tuple[Array, Array]:
        is_plain = all(type(array) is np.ndarray and array.dtype == np.float64 and array.size for array in (X, y))
        if is_plain and not finite and X.ndim == 2 and y.shape == X.shape[:1] and np.isfinite(y).all():
            # scikit-learn's own checks take as long as a small sparse fit.
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1]
            return X, y
        try:
            X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
            return X, np.asarray(y, dtype=np.float64)
        except ValueError as error:
            raise InputError(str(error)) from None

    def _cross_validate(self, design: Array, targets: Array, constraint: Constraint, iterations: int) -> Constraint:
        try:
            folds = list(check_cv(self.cv).split(design, targets))
        except ValueError as error:
            raise InputError(f"{error} Give the constraint a level, or change cv.") from None
        centre = bool(self.fit_intercept)
        centred = design - column_means(design) if centre else design
        scales = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(design))
        correlations = targets.T @ centred / len(design)
        del centred
        starts: list[Array | None] = [None] * len(folds)

        def validation_error(candidate: Constraint) -> float:
            total = 0.0
            for fold, (train, test) in enumerate(folds):
                starts[fold], intercepts, *_ = fitted = solve_constrained(
                    design[train],
                    targets[train],
                    candidate,
                    centre=centre,
                    iterations=iterations,
                    tolerance=SEARCH_TOLERANCE,
                    start=starts[fold],
                )
                total += np.mean(np.square(design[test] @ fitted.coefficients.T + intercepts - targets[test]))
            return total / len(folds)

        candidates = constraint.candidates(correlations, np.where(scales > 0, scales, 1), len(folds[0][0]))
        best, errors = choose_level(candidates, validation_error)
        self.cv_errors_ = dict(zip(candidates, errors.tolist(), strict=False))
        return best
