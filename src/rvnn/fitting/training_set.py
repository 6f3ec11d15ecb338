"""The training set, and its rows as the front ends see them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rvnn.data.observations import Observations
from rvnn.data.time.log_clock import LogClock, Times
from rvnn.fitting.splits import Splits
from rvnn.model.encoders import Encoders
from rvnn.model.features import View


@dataclass(frozen=True)
class TrainingSet:
    """Some `rows` of the nodes X, which is never copied whole. Every other array has an entry for each of them."""

    X: Observations
    rows: np.ndarray
    targets: Tensor  # class codes, (n_rows,), or standardised values, (n_rows, n_outputs); on the fit's device
    weights: Tensor  # with a mean of 1
    splits: Splits
    groups: np.ndarray | None
    n_outputs: int
    encoders: Encoders | None = None  # that made the nodes; None if each is a column
    lead_time: np.ndarray | None = None  # for each of X's rows, as in `Encoding`
    log: tuple[LogClock, Times] | None = None  # the clock, and the times of all X's rows, if the model is sequential

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, index: Any) -> "TrainingSet":
        """Return the training set of some of the rows."""
        return replace(
            self,
            rows=self.rows[index],
            targets=self.targets[index],
            weights=self.weights[index],
            splits=self.splits.take(index),
            groups=None if self.groups is None else self.groups[index],
        )

    def cases(self, index: Any = slice(None)) -> Observations:
        """Return the observations of some of the rows."""
        return self.X[self.rows[index]]

    @property
    def classify(self) -> bool:
        return not self.targets.is_floating_point()

    @cached_property
    def responses(self) -> Tensor:
        """What least squares is fitted to: class indicators or standardised values, (n_rows, n_outputs), in float64."""
        return (functional.one_hot(self.targets, self.n_outputs) if self.classify else self.targets).double()

    @cached_property
    def train(self) -> Tensor:
        """Each member's training rows, (members, n_rows). In a sample that has none of a member's, it gets them all."""
        own = torch.from_numpy(self.splits.train).to(self.targets.device)
        return own | ~own.any(1, keepdim=True)

    @cached_property
    def tuning(self) -> Tensor:
        """Each member's test rows that may choose a setting, likewise."""
        return torch.from_numpy(self.splits.tuning).to(self.targets.device) & ~self.train

    def advice(self, errors: Tensor) -> Tensor:
        """From each member's errors on its `tuning` rows, (members, n_choices), sum those that may choose for it."""
        return torch.from_numpy(self.splits.advisers).to(errors) @ errors


@dataclass(frozen=True)
class Examples:
    """A training set in the views of the first few front ends, as it came and in copies with simulated damage."""

    data: TrainingSet
    signals: list[Tensor]  # each (n_copies, n_rows, n_nodes, n_values + 1): the values, and then their uncertainty

    def view(self, front_end: int, copies: Any = 0, rows: Any = slice(None)) -> View:
        """Return some copies of some rows, one copy after another. The first copy is undamaged."""
        signals = self.signals[front_end][copies][..., rows, :, :]
        signals = signals.reshape(-1, *signals.shape[-2:])
        return View(signals[..., :-1], signals[..., -1])
