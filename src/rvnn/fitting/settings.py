"""What one fit is asked to do."""

import math
from dataclasses import dataclass
from typing import Literal

from rvnn.fitting.repair.given_covariance import CovarianceRule


@dataclass(frozen=True)
class Settings:
    """The estimators' parameters, checked. A γ is None for "auto", and infinite to hold its correction at zero."""

    hidden: tuple[int, ...]
    order: int
    gamma_sparse: float | None
    gamma_low_rank: float | None
    covariance: CovarianceRule | None  # None for the robust one
    repair: bool
    mixture: bool
    readout: Literal["mean", "node"]
    whiten: bool
    uncertainty: bool
    simulate_damage: bool
    regularize: bool
    ensemble: bool
    closed_form: bool
    kernel: bool
    ranks: bool
    bands: bool
    waveform: bool
    screen_targets: bool
    calibrate: bool
    summarize: bool
    learning_rate: float
    max_epochs: int | None
    batch_size: int
    early_stopping: bool
    mixed_precision: bool
    device: str

    @property
    def searches_gamma(self) -> bool:
        return self.gamma_sparse is None or self.gamma_low_rank is None

    @property
    def shares_corrections(self) -> bool:
        """Whether an ensemble's members train one correction together. Only a fold that all leave out can judge it."""
        return self.ensemble and any(
            gamma not in (None, math.inf) for gamma in (self.gamma_sparse, self.gamma_low_rank)
        )

    @property
    def chooses_once(self) -> bool:
        """Whether one choice must serve all the test rows, so that other rows must be reserved for the score."""
        return self.early_stopping or self.shares_corrections or not self.ensemble

    @property
    def holds_out(self) -> bool:
        noisy_means = self.closed_form or self.kernel or self.bands or self.waveform
        return noisy_means or self.early_stopping or self.searches_gamma or self.ensemble or self.calibrate
