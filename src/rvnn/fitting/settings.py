"""What one fit is asked to do."""

import math
from dataclasses import dataclass
from typing import Literal

from rvnn.fitting.repair.given_covariance import CovarianceRule

FEW_TAPS = 8  # for each input channel. So few cannot carry a row's target from one member to another.


@dataclass(frozen=True)
class Settings:
    """The estimators' parameters, checked. A γ is None for "auto", and infinite to hold its correction at zero."""

    hidden: tuple[int, ...]
    order: int
    gamma_sparse: float | None
    gamma_low_rank: float | None
    covariance: CovarianceRule | None  # None for the robust one
    shift: Literal["covariance", "precision", "hard", "soft"]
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
    def members_can_judge(self) -> bool:
        """Whether each member can be tested on its own fold.

        Members share their filters and corrections, through which each could learn its fold from the others.
        """
        corrects = any(gamma not in (None, math.inf) for gamma in (self.gamma_sparse, self.gamma_low_rank))
        return self.ensemble and not corrects and sum(self.hidden) * (self.order + 1) <= FEW_TAPS

    @property
    def looks_for_outliers(self) -> bool:
        """Whether a robust estimate is made at all. The published method takes every number as it stands."""
        return self.repair or self.covariance is None

    @property
    def holds_out(self) -> bool:
        noisy_means = self.closed_form or self.kernel or self.bands or self.waveform
        return noisy_means or self.early_stopping or self.searches_gamma or self.ensemble or self.calibrate
