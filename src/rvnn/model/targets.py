"""What a model's outputs stand for: classes, or quantities."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from rvnn.data.names import listed
from rvnn.messages import InputError, checking_input


@dataclass(frozen=True)
class Classes:
    labels: np.ndarray  # (n_classes,)
    prior: np.ndarray  # their fractions in training
    classify: ClassVar[Literal[True]] = True

    def values(self, outputs: np.ndarray) -> np.ndarray:
        """Return the probabilities as they are, since they have no units."""
        return outputs

    def encode(self, y: Any) -> np.ndarray:
        """Return each label's index among the classes, or -1."""
        return pd.Index(self.labels).get_indexer(np.asarray(y).reshape(-1))

    def score(self, outputs: np.ndarray, codes: np.ndarray, weights: np.ndarray | None = None) -> float:
        """Return the accuracy."""
        return float(np.average(outputs.argmax(1) == codes, weights=weights))

    def losses(self, outputs: np.ndarray, y: Any) -> np.ndarray:
        """Return the log loss of each row whose label is known."""
        codes = self.encode(y)
        if len(codes) != len(outputs) or (codes < 0).all():
            raise InputError(f"y must hold {len(outputs)} labels from among {listed(self.labels.tolist())}.")
        return -np.log(outputs[np.arange(len(codes)), codes][codes >= 0] + 1e-15)


@dataclass(frozen=True)
class Quantities:
    mean: np.ndarray  # Its shape is that of one row's prediction.
    spread: np.ndarray
    floor: np.ndarray  # No answer lies below this, which may be -inf...
    ceiling: np.ndarray  # ...or above this.
    classify: ClassVar[Literal[False]] = False

    @property
    def prior(self) -> np.ndarray:
        return np.zeros(self.mean.size)

    def encode(self, y: Any) -> np.ndarray:
        """Return the standardised targets: (n_rows, n_targets)."""
        with checking_input():
            y = np.asarray(y, float).reshape(-1, self.mean.size)
        return (y - self.mean) / np.where(self.spread > 0, self.spread, 1)

    def values(self, outputs: np.ndarray) -> np.ndarray:
        """Return standardised outputs in the targets' units and shape."""
        values = outputs.reshape(len(outputs), *self.mean.shape) * self.spread + self.mean
        return values.clip(self.floor, self.ceiling)

    def allowing(self, targets: np.ndarray) -> "Quantities":
        """Drop any floor or ceiling that these standardised targets pass."""
        values, rounding = targets.reshape(-1, *self.mean.shape) * self.spread + self.mean, 1e-9 * self.spread
        floor = np.where(values.min(0) < self.floor - rounding, -np.inf, self.floor)
        return replace(
            self, floor=floor, ceiling=np.where(values.max(0) > self.ceiling + rounding, np.inf, self.ceiling)
        )

    def score(self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> float:
        """Return R², averaged over the targets."""
        variance = np.average((targets - np.average(targets, 0, weights)) ** 2, 0, weights)
        error = np.average((self.encode(self.values(outputs)) - targets) ** 2, 0, weights)
        return float(np.mean(1 - np.divide(error, variance, out=np.ones_like(error), where=variance > 0)))

    def losses(self, outputs: np.ndarray, y: Any) -> np.ndarray:
        """Return each row's squared error, over the target's variance."""
        targets = self.encode(y)
        if targets.shape != outputs.shape or not np.isfinite(targets).all():
            raise InputError(f"y must hold {outputs.shape[1]} finite numbers for each of {len(outputs)} rows.")
        return ((outputs - targets) ** 2).mean(1)
