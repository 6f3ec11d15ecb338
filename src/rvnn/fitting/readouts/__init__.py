"""Fit and update the readouts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from rvnn.fitting.features.views import Features
from rvnn.fitting.plan import Plan
from rvnn.fitting.settings import Settings
from rvnn.fitting.training_set import Examples
from rvnn.model.linalg.gaussian import Gaussian
from rvnn.model.readouts import Readout
from rvnn.progress import Progress


@dataclass(frozen=True)
class Problem:
    """All that a readout is fitted from."""

    features: list[Features]
    covariance: Gaussian  # of the z-scores; the filters run on it
    n_samples: int  # the rows or instants behind that covariance
    examples: Examples  # every row, in the first view
    validation: Examples  # a sample of the rows, in every view
    plan: Plan
    settings: Settings
    generator: torch.Generator
    progress: Progress


@dataclass(frozen=True)
class Candidate:
    """A fitted readout, on offer to the stacking."""

    kept: Readout  # for the model
    tested: Readout  # likewise, but with one member for each of the splits, which has not seen its test rows
    gammas: tuple[float, float] = (math.inf, math.inf)  # γ_s and γ_l for each row; infinite with no correction
    history: dict[str, list[float]] = field(default_factory=dict)
    advised: Readout | None = None  # `tested`, with settings that each member's test rows did not choose, if others
    nested: Sequence[Readout] | None = None  # for each member, `tested` as fitted without that member's test rows

    @property
    def scored(self) -> Readout:
        """The members that give the held-out score."""
        return self.advised or self.tested


@dataclass(frozen=True)
class UpdateStep:
    """How the rows of one update weigh against those before."""

    n_rows: int  # A sample may stand for them.
    retained: float  # the factor on each old row's weight
    weight: float  # the new rows' fraction of all the weight
    row_weights: np.ndarray = field(default_factory=lambda: np.ones(0))  # by class; 1 on average in training
    n_first: int = 0  # The rows after these judge what a readout has learned from these alone.
