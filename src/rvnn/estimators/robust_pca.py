"""`RobustPCA`."""

import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from rvnn.data.observations import with_nan
from rvnn.fitting.pursuit import project, pursue


class RobustPCA(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Split X, (n_rows, n_features), into a low-rank part L and a sparse part S, by principal component pursuit.

    NaN and infinity are missing. The columns are neither centred nor scaled, so standardise them first if their
    units differ.

    Parameters
    ----------
    alpha
        The weight of ‖S‖₁ beside ‖L‖_*. By default 1 / √(the observed fraction x the longer side of X).
    tol
        Stop when L + S misses X, and S moves, by less than this fraction of ‖X‖_F.
    max_iter
        The most iterations to take.

    Attributes
    ----------
    low_rank_, sparse_
        L and S of the training rows.
    components_
        The right singular vectors of L, (rank, n_features).
    singular_values_
        Those of L, (rank,).
    alpha_, n_iter_
        The weight that was used, and the iterations that were taken.
    """

    def __init__(self, *, alpha: float | None = None, tol: float = 1e-6, max_iter: int = 1000) -> None:
        self.alpha = alpha
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Find L and S. y is ignored."""
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        check_scalar(self.tol, "tol", Real, min_val=0)
        x = validate_data(self, with_nan(X), dtype=np.float64, ensure_all_finite=False)
        usual = (max(np.isfinite(x).mean(), 1e-3) * max(x.shape)) ** -0.5
        self.alpha_ = check_scalar(
            usual if self.alpha is None else self.alpha, "alpha", Real, min_val=0, include_boundaries="neither"
        )
        found = pursue(x, self.alpha_, self.tol, self.max_iter)
        if not found.converged:
            warnings.warn(
                f"RobustPCA did not converge in {self.max_iter} steps. Raise max_iter or tol.", ConvergenceWarning, 2
            )
        self.low_rank_, self.sparse_, self.n_iter_ = found.low_rank, found.sparse, found.n_iter
        self.components_, self.singular_values_ = found.components, found.singular_values
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The low-rank part of any rows, of X's shape and with no gaps."""
        check_is_fitted(self)
        x = validate_data(self, with_nan(X), dtype=np.float64, ensure_all_finite=False, reset=False)
        return project(x, self.components_, self.singular_values_, self.alpha_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
