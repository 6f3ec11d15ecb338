"""Repair of rows, each from its own other cells."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rvnn.covariance.gaussian import Gaussian
from rvnn.covariance.outliers import ResidualModel, judge
from rvnn.covariance.plain import CovarianceRule, estimate_around
from rvnn.covariance.robust import robust_covariance
from rvnn.covariance.scaling import Scaling, quantile_scaling, without_stuck_values

N_FOLDS = 5


@dataclass(frozen=True)
class Inspection:
    """What repair makes of each cell. All have the data's shape, and are in scores."""

    flagged: Tensor  # observed, but an outlier
    replaced: Tensor  # flagged or missing
    filled: Tensor
    uncertainty: Tensor  # standard deviation of a replaced cell; 0 elsewhere
    outlyingness: Tensor  # absolute residual, in standard deviations; 0 where missing


@dataclass(frozen=True)
class TableRepair:
    scaling: Scaling
    gaussian: Gaussian
    residuals: ResidualModel

    def inspect(self, x: Tensor) -> Inspection:
        """x is (n_rows, n_features), in its own units."""
        z = self.scaling.scores(x)
        verdict = judge(z, self.gaussian, self.residuals, self.scaling)
        replaced = verdict.flagged | z.isnan()
        return Inspection(
            flagged=verdict.flagged,
            replaced=replaced,
            filled=verdict.mean.where(replaced, z),
            uncertainty=verdict.deviation * replaced,
            outlyingness=((z - verdict.mean) / verdict.deviation).abs().nan_to_num(0),
        )


def enough_rows(n_features: int) -> int:
    """How many rows a covariance is estimated from. More would cost time, and change repair little."""
    return max(3000, 200_000 // n_features)


def interleaved_folds(z: Tensor) -> Tensor:
    """Folds of short runs of rows. Neighbours are often near copies, and would vouch for each other."""
    return torch.arange(len(z), device=z.device) // max(1, len(z) // (10 * N_FOLDS)) % N_FOLDS


def fit_table_repair(x: Tensor, rule: CovarianceRule | None = None) -> TableRepair:
    """Fit to x, (n_rows, n_features). Without a `rule`, the covariance is the robust one."""
    x = without_stuck_values(x)  # They are only kept out of the estimate. Each is then judged like any other cell.
    scaling = quantile_scaling(x)
    z = scaling.scores(x)
    if rule is None:
        estimate = robust_covariance(z, scaling, interleaved_folds(z))
    else:
        estimate = estimate_around(rule(z, scaling), z, scaling)
    return TableRepair(scaling, estimate.gaussian, estimate.residuals)
