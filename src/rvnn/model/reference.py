"""How sound sensors behaved on held-out rows: what `health` compares new rows with."""

from dataclasses import dataclass
from typing import Any

import numpy as np

LENGTHS = (20, 80, 320, 1280)  # in rows, of the stretches whose variation is measured
# A sample median of n standard Gaussians has the variance 1.57 / n, and that of their absolute values 0.62 / n.
MEDIAN_VARIANCES = np.array([1.57, 0.62])[:, None]
GAUSSIAN_SIZE = 0.674  # the median absolute value of a standard Gaussian
LEAST_SIZE = 0.25  # So that a sensor that was nearly exact in training raises no false alarm.
SOUND_SIZE = 0.5  # The residuals of such a sensor grow to this when the one that it follows is merely missing.
SLACK = np.array([0.1, 0.08])[:, None]  # What a sound sensor's statistics move by as the process does.
POOLING = 0.5  # Few stretches measure a node's own variation badly, so it is raised this far to the mean node's.


@dataclass(frozen=True)
class ResidualSums:
    """The statistics of some rows, less their usual values, added up. Any leading axes run over stretches of rows."""

    totals: np.ndarray  # (..., 2, n_nodes)
    counts: np.ndarray  # (..., 1, n_nodes), of the observed cells

    @classmethod
    def running(cls, parts: list["ResidualSums"]) -> "ResidualSums":
        """Return the sums before each of the parts' blocks, and after the last. A stretch's are a difference of two."""
        fields = [each.totals for each in parts], [each.counts for each in parts]
        return cls(*(np.concatenate([np.zeros_like(each[0][:1]), *each]).cumsum(0) for each in fields))

    @property
    def means(self) -> np.ndarray:
        return self.totals / np.maximum(self.counts, 1e-9)

    def added(self) -> "ResidualSums":
        """Return the sums of all the stretches together, as one stretch."""
        return ResidualSums(self.totals.sum(0, keepdims=True), self.counts.sum(0, keepdims=True))

    def __sub__(self, other: "ResidualSums") -> "ResidualSums":
        return ResidualSums(self.totals - other.totals, self.counts - other.counts)

    def __getitem__(self, index: Any) -> "ResidualSums":
        return ResidualSums(self.totals[index], self.counts[index])


@dataclass(frozen=True)
class Reference:
    """Each node's two statistics, which are the medians of its residuals and of their sizes in blocks of rows.

    It also has the node's habits of being missing or repeating itself, which are (n_nodes,).
    """

    n_rows: int
    usual: np.ndarray  # the statistics' means, (2, n_nodes)
    between: np.ndarray  # the variance of their means over stretches of `LENGTHS`, beyond chance: (4, 2, n_nodes)
    missing: np.ndarray  # the fraction of the cells
    repeats: np.ndarray  # the chance that a value equals the one before it, or the commonest value's frequency
    longest_run: np.ndarray  # of one value
    recent: ResidualSums | None = None  # the two fading sums of `Chart`, over the rows of the latest updates

    def excess(self, sums: ResidualSums) -> np.ndarray:
        """Return the sums' means, where a size only counts beyond `SOUND_SIZE`: (..., 2, n_nodes)."""
        return sums.means - np.outer((0, 1), (SOUND_SIZE - self.usual[1]).clip(min=0))

    def chance_variance(self, counts: np.ndarray) -> np.ndarray:
        """Return the variance of the statistics' means over so many independent rows: (..., 2, n_nodes)."""
        return MEDIAN_VARIANCES * (self.usual[1].clip(min=LEAST_SIZE) / GAUSSIAN_SIZE) ** 2 / np.maximum(counts, 1e-9)

    def standard_error(self, counts: np.ndarray) -> np.ndarray:
        """Return that of sound sensors' means over stretches with these `ResidualSums.counts`: (..., 2, n_nodes).

        The variance between stretches is interpolated by the log of their length.
        """
        between = self.between.clip(min=0)
        between = np.maximum(between, between + POOLING * (between.mean(2, keepdims=True) - between))
        logs = np.log(np.maximum(counts, 1))
        weights = (np.interp(logs, np.log(LENGTHS), knot) for knot in np.eye(len(LENGTHS)))
        variance = sum(weight * each for weight, each in zip(weights, between, strict=True))
        return np.sqrt(self.chance_variance(counts) + variance + SLACK**2)
