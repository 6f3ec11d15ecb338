"""Fit the repair of a table or of recordings."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rvnn.data.censoring import limits_of, substituted
from rvnn.fitting.committee import RepairOptions, fit_committee
from rvnn.fitting.marginals import fit_scaling
from rvnn.fitting.plain import CovarianceRule, estimate_around
from rvnn.fitting.robust import robust_covariance, usual_rounds
from rvnn.fitting.splits import inner_folds
from rvnn.model.committee import CommitteeRepair
from rvnn.model.marginals import scores_of
from rvnn.model.recordings import RecordingRepair, distrust, instants
from rvnn.model.time import flat

SAMPLE_CELLS = 2**23  # Scalings and the covariance of recordings come from this many cells at most.
RESTING_SHARE = 0.3  # A channel that is flat in more of the training cases than this is a switch or a slow sensor.


def as_tensor(X: np.ndarray, device: str) -> Tensor:
    return torch.from_numpy(np.array(X, np.float64, order="C")).to(device)


def enough_rows(n_features: int) -> int:
    """How many rows a covariance is estimated from. More would cost time, and change repair little."""
    return max(3000, 200_000 // n_features)


def sample_size(X: np.ndarray) -> int:
    """How many of X's rows or cases a repair is fitted to."""
    return enough_rows(X.shape[1]) if X.ndim == 2 else max(2, SAMPLE_CELLS // X[0].size)


def _some_instants(x: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Instants from all over x, in order, and their cases. They are random, as a stride could lock on to a rhythm."""
    n_times = x.shape[2]
    places = torch.randperm(len(x) * n_times, generator=torch.Generator().manual_seed(0))[:most].sort().values
    return x[places // n_times, :, places % n_times], places // n_times


def fit_recording_repair(x: Tensor, rule: CovarianceRule | None, groups: np.ndarray | None) -> RecordingRepair:
    """Fit to x. Instants are not judged against each other's channels, as a burst would look like damage."""
    most = enough_rows(x.shape[1])
    scaling = fit_scaling(_some_instants(x, 10 * most)[0])
    scaling = replace(scaling, varying=scaling.varying | (x.diff(dim=-1).abs() > 0).any(2).any(0))
    z = scores_of(scaling, x)
    may_rest = flat(z).sum(0) > RESTING_SHARE * (~z.isnan()).any(-1).sum(0)
    if rule is None:
        rows, cases = _some_instants(z.masked_fill(distrust(z.float(), may_rest)[0], torch.nan), most)
        fold = inner_folds(len(rows), None if groups is None else groups[cases.numpy()])
        unflagged, folds = torch.zeros_like(rows, dtype=torch.bool), torch.from_numpy(fold).to(z.device)
        estimate = robust_covariance(rows, scaling, folds, unflagged, usual_rounds(rows) // 2, None)
    else:
        estimate = estimate_around(rule(instants(z), scaling), _some_instants(z, most)[0], scaling, 0.01)
    return RecordingRepair(scaling, estimate.gaussian, may_rest)


def fit_repair(
    X: np.ndarray, options: RepairOptions, device: str, groups: np.ndarray | None = None
) -> CommitteeRepair | RecordingRepair:
    """The rows or cases of one group stay together in every inner split."""
    if X.ndim == 2:
        return fit_committee(as_tensor(X, device), limits_of(X), groups, options)
    return fit_recording_repair(as_tensor(substituted(X), device), options.rule, groups)
