"""A Gaussian whose precision matrix is banded, as that of a series with a short memory is."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded, lapack

SMALLEST_BLOCK = 48  # Smaller blocks would spend their time in Python.


@dataclass(frozen=True)
class BandedPrecision:
    """A positive definite matrix Θ, held as its Cholesky factor L. `factor[d, i]` is L[i + d, i], as in LAPACK."""

    factor: np.ndarray  # (bandwidth, n)

    @classmethod
    def of(cls, band: np.ndarray) -> "BandedPrecision":
        """Factor the matrix whose lower band is given in the same layout. The band is overwritten."""
        return cls(cholesky_banded(band, lower=True, overwrite_ab=True, check_finite=False))

    def solve(self, b: np.ndarray) -> np.ndarray:
        """Return Θ⁻¹ b."""
        return cho_solve_banded((self.factor, True), b, check_finite=False)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Return one draw with a mean of zero and the covariance Θ⁻¹."""
        return lapack.dtbtrs(self.factor, rng.normal(size=(self.factor.shape[1], 1)), "L", "T")[0][:, 0]

    def variances(self) -> np.ndarray:
        """Return the diagonal of Θ⁻¹, by the recursion of Takahashi, Fagan and Chin (1973).

        In blocks no narrower than the band, L has only diagonal blocks D and blocks B below them. From the last block
        to the first, the inverse's diagonal block is S = D⁻ᵀ (I + Bᵀ S' B) D⁻¹, where S' is the next one.
        """
        bandwidth, n = self.factor.shape
        size = max(bandwidth, SMALLEST_BLOCK)
        skewed = np.zeros((size, 2 * size + 1))  # Read in rows that are one shorter, each column moves down by one.
        columns = skewed.ravel()[: 2 * size * size].reshape(size, 2 * size).T
        variances, later = np.empty(n), np.zeros((0, 0))
        for start in reversed(range(0, n, size)):
            count = min(size, n - start)
            skewed[:count, :bandwidth] = self.factor[:, start : start + count].T
            inverse = lapack.dtrtri(columns[:count, :count], lower=1)[0]
            coupling = columns[count : count + len(later), :count] @ inverse
            later = inverse.T @ inverse + coupling.T @ later @ coupling
            variances[start : start + count] = later.diagonal()
        return variances
