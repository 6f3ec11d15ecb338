"""Move a repair's covariance towards that of new rows, as in Cavallo, Sabbaqi and Isufi (2024)."""

from dataclasses import replace

import torch
from torch import Tensor

from rvnn.fitting.repair.residuals import fit_residual_model
from rvnn.model.arrays import quantiles
from rvnn.model.repair.outliers import ResidualModel
from rvnn.model.repair.table import TableRepair

FEWEST_FOR_RESIDUALS = 30  # rows


def _follow_residuals(old: ResidualModel, new: ResidualModel, share: Tensor) -> ResidualModel:
    """`share` has one entry for each column. The range of healthy values only grows."""
    return replace(
        old,
        size=old.size.lerp(new.size, share),
        width=old.width.lerp(new.width, share),
        deviation=old.deviation.lerp(new.deviation, share),
        low=old.low.minimum(new.low),
        high=old.high.maximum(new.high),
    )


def update_table_repair(repair: TableRepair, x: Tensor, share: float) -> TableRepair:
    """The Gaussians follow the rows x. The mixtures do not, so their weights fade as the old rows do."""
    z, residuals = repair.scaling.transform(x), repair.residuals
    flagged = repair.repair(z).flagged
    hidden, last = flagged | z.isnan(), repair.scales[-1]
    if len(z) >= FEWEST_FOR_RESIDUALS:
        given = last.gaussian.condition(last.transform(z), hidden)
        new = fit_residual_model(last.transform(z), flagged, given, residuals.outlier_fraction)
        residuals = _follow_residuals(residuals, new, share * (~hidden).double().mean(0))
    scales = [
        replace(imputers, gaussian=imputers.gaussian.mixed_with(imputers.transform(z), hidden, share))
        for imputers in repair.scales
    ]
    weights, first = repair.weights * (1 - share), 0
    for imputers in scales:
        weights[:, first] += share * repair.weights[:, first : first + imputers.n_imputers].sum(1)
        first += imputers.n_imputers
    low, high = quantiles(x.masked_fill(hidden, torch.nan), 0, 1)
    support = replace(repair.support, low=repair.support.low.fmin(low), high=repair.support.high.fmax(high))
    return replace(repair, scales=scales, residuals=residuals, weights=weights, support=support)
