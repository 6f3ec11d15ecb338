"""A rough, quick and complete version of the rows, on which to look for dependence before any repair is fitted."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from rvnn.model.arrays import finite_or_nan, quantiles, spread_over

MOST_COLUMNS = 200
OUTLYING = 3.0  # A cell counts as missing if it lies this many robust standard deviations from its column's median.
FILL_ROUNDS, FILL_NOISE = 8, 0.5  # Gaps are filled by the Wiener filter C (C + noise I)⁻¹, so many times over.
RANK_JITTER = 1.0  # Ranks are evenly spaced, where independent draws are not. Noise of this many ranks undoes that.


def as_table(values: np.ndarray) -> np.ndarray:
    """Return a table as it is, and recordings as each channel's level, size and roughness."""
    values = finite_or_nan(np.asarray(values, float))
    if values.ndim == 2:
        return values
    with warnings.catch_warnings(action="ignore"):  # A lost channel has no mean.
        return np.column_stack([np.nanmean(values, 2), np.nanstd(values, 2), np.nanmean(abs(np.diff(values)), 2)])


@dataclass(frozen=True)
class NormalScores:
    """Replaces each cell by the Gaussian quantile of its rank in a sample, and can fill the gaps."""

    columns: np.ndarray  # the indices of those that are used
    ordered: list[np.ndarray]  # each one's values in the sample, sorted, with no outlier
    limits: np.ndarray  # (2, n_columns): outside these lie the outliers
    smoother: np.ndarray  # (n_columns, n_columns)

    @classmethod
    def of(cls, sample: np.ndarray) -> "NormalScores":
        """Fit to a table, (n_rows, n_features), leaving out its constant columns."""
        varying = np.flatnonzero(np.fmax.reduce(sample) > np.fmin.reduce(sample))
        columns = varying[spread_over(len(varying), MOST_COLUMNS)]
        values = sample[:, columns]
        low, centre, high = quantiles(values, 0.1, 0.5, 0.9)
        reach = np.where(high > low, OUTLYING * (high - low) / (2 * ndtri(0.9)), np.inf)
        inside = abs(values - centre) <= reach
        ordered = [np.sort(column[kept]) for column, kept in zip(values.T, inside.T, strict=True)]
        scores = cls(columns, ordered, np.stack([centre - reach, centre + reach]), np.empty(0))
        z = np.where(inside, scores.of_ranks(sample), 0)
        for _ in range(FILL_ROUNDS):
            covariance = z.T @ z / len(z)
            smoother = np.linalg.solve(covariance + FILL_NOISE * np.eye(len(columns)), covariance)
            z = np.where(inside, z, z @ smoother)
        return replace(scores, smoother=smoother)

    @property
    def n_values(self) -> np.ndarray:
        """How many distinct values each column has."""
        return np.array([len(np.unique(each)) for each in self.ordered], int)

    def of_ranks(self, table: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Return (n_rows, n_columns), with NaN in the gaps. With `rng`, ties are broken at random."""
        values = table[:, self.columns]
        z = np.empty(values.shape)
        for index, ordered in enumerate(self.ordered):
            below, upto = (np.searchsorted(ordered, values[:, index], side) for side in ("left", "right"))
            rank = rng.uniform(below, upto) + RANK_JITTER * rng.normal(size=len(z)) if rng else (below + upto) / 2
            z[:, index] = ndtri((rank.clip(0, len(ordered)) + 0.5) / (len(ordered) + 1))
        return np.where(np.isnan(values), np.nan, z)

    def for_distances(self, table: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return scores in which no two rows coincide by chance, and with NaN in the outliers too."""
        values = table[:, self.columns]
        return np.where((values >= self.limits[0]) & (values <= self.limits[1]), self.of_ranks(table, rng), np.nan)

    def filled(self, z: np.ndarray) -> np.ndarray:
        """Fill the gaps of some scores from the rest of their rows."""
        gaps, z = np.isnan(z), np.nan_to_num(z)
        for _ in range(FILL_ROUNDS * gaps.any()):
            z = np.where(gaps, z @ self.smoother, z)
        return z


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Return the Gaussian quantiles of the ranks within each column of complete values."""
    return ndtri((pd.DataFrame(values).rank().to_numpy() - 0.5) / len(values))


def target_scores(targets: np.ndarray) -> np.ndarray:
    """Return class codes as indicators, or quantities as normal scores, centred and with a total variance of 1."""
    columns = (targets[:, None] == np.unique(targets)).astype(float) if targets.ndim == 1 else normal_scores(targets)
    return (columns - columns.mean(0)) / (columns.var(0).sum() ** 0.5 + 1e-12)
