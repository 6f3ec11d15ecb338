"""Other matrices than the covariance for the filters to run on: a thresholded covariance, or a sparse precision."""

import math
from dataclasses import dataclass

from rvnn.model.arrays import Array, namespace

TAU = 2.0  # The largest of N² / 2 sample correlations of independent features is about 2 √(ln N / T).
LASSO_TOLERANCE, MOST_LASSO_STEPS = 1e-6, 500  # of the graphical lasso's residuals, over its matrices' norms
MOST_PRECISION_NODES = 2000  # Each of its steps is an eigendecomposition.
BALANCE = 5  # ADMM's penalty is doubled or halved when one residual is this many times the other.


def universal_threshold(n_features: int, n_samples: int) -> float:
    """Return 2 √(ln N / T), about the largest correlation that T samples of N independent features show by chance."""
    return TAU * math.sqrt(math.log(max(n_features, 2)) / n_samples)


def _shrunk(matrix: Array, threshold: float) -> Array:
    return matrix - matrix.clip(-threshold, threshold)


def _with_diagonal_of(covariance: Array, matrix: Array) -> Array:
    return matrix + namespace(matrix).diag(covariance.diagonal() - matrix.diagonal())


def hard_threshold(covariance: Array, threshold: float) -> Array:
    """Set the entries off the diagonal to zero where they are smaller than the threshold.

    >>> import torch
    >>> hard_threshold(torch.tensor([[1.0, 0.1], [0.1, 0.2]]), 0.5)
    tensor([[1.0000, 0.0000],
            [0.0000, 0.2000]])
    """
    return _with_diagonal_of(covariance, covariance * (abs(covariance) >= threshold))


def soft_threshold(covariance: Array, threshold: float) -> Array:
    """Move the entries off the diagonal towards zero by the threshold, but not past it."""
    return _with_diagonal_of(covariance, _shrunk(covariance, threshold))


def sparse_precision(covariance: Array, threshold: float) -> Array:
    """Return the graphical lasso's Θ, which minimises tr(C Θ) - log det Θ + threshold ‖Θ‖₁.

    The diagonal is penalised too (Friedman, Hastie and Tibshirani, 2008), so C may be singular. The solver is ADMM
    (Boyd et al., 2011, sections 6.5 and 3.4.1), and the zeros are exact.
    """
    xp, rho = namespace(covariance), threshold
    sparse, dual, norm = xp.zeros_like(covariance), xp.zeros_like(covariance), xp.linalg.matrix_norm
    for _ in range(MOST_LASSO_STEPS):
        values, axes = xp.linalg.eigh(rho * sparse - dual - covariance)
        smooth = (axes * ((values + (values**2 + 4 * rho) ** 0.5) / (2 * rho))) @ axes.T
        before, sparse = sparse, _shrunk((smooth + smooth.T) / 2 + dual / rho, threshold / rho)
        dual = dual + rho * ((smooth + smooth.T) / 2 - sparse)
        mismatch, movement = norm(smooth - sparse) / norm(smooth), rho * norm(sparse - before) / norm(dual)
        if max(mismatch, movement) < LASSO_TOLERANCE:
            break
        rho *= 2 if mismatch > BALANCE * movement else 0.5 if movement > BALANCE * mismatch else 1
    return sparse


ESTIMATORS = {"hard": hard_threshold, "soft": soft_threshold, "precision": sparse_precision}


@dataclass(frozen=True)
class Shift:
    """How a network's matrix comes from the covariance of the z-scores."""

    kind: str  # a key of `ESTIMATORS`
    threshold: float
    covariance: Array  # (n_features, n_features)
    divisor: float = 1.0  # the matrix's largest eigenvalue at the fit

    @classmethod
    def fitted(cls, kind: str, covariance: Array, n_samples: int) -> tuple["Shift", Array]:
        """Return the shift at the `universal_threshold` for so many samples, and its matrix `of` their covariance."""
        threshold = universal_threshold(len(covariance), n_samples)
        matrix = ESTIMATORS[kind](covariance, threshold)
        divisor = float(namespace(matrix).linalg.eigvalsh(matrix)[-1]) or 1.0
        return cls(kind, threshold, covariance, divisor), matrix / divisor

    def of(self, covariance: Array) -> Array:
        """Return the matrix that the filters would run on, if this were the covariance."""
        return ESTIMATORS[self.kind](covariance, self.threshold) / self.divisor
