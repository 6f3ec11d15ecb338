"""Fit a table's committee: marginals, robust Gaussians, mixtures, and each one's weight."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rvnn.data.observations import Observations
from rvnn.devices import as_tensor
from rvnn.fitting.repair import RepairOptions
from rvnn.fitting.repair.covariance import CovarianceEstimate, robust_covariance, usual_rounds
from rvnn.fitting.repair.given_covariance import estimate_around
from rvnn.fitting.repair.marginals import core_z_scores, fit_scaling, fit_support, fit_warp, measured_range
from rvnn.fitting.repair.mixture import fit_mixtures, improve_mixtures, mixture_sizes
from rvnn.fitting.repair.stacking import stack_imputers
from rvnn.fitting.splits import N_FOLDS, Splits, repair_splits
from rvnn.model.arrays import to_numpy
from rvnn.model.repair.censoring import bounds_of, ranges, truncated_quantile
from rvnn.model.repair.imputers import Imputers
from rvnn.model.repair.marginals import Scaling, Warp
from rvnn.model.repair.outliers import FARTHEST_TRUSTED, suspects
from rvnn.model.repair.table import TableRepair

SCREEN_Z = 2.5  # Screening starts with cells this many core deviations out hidden, so many cannot mask each other...
SCREEN_SHARE = 0.04  # ...and is skipped if they are fewer than this; a Gaussian column has about 2%.
INNER_REACH, OUTER_REACH = 0.2, 0.03  # the quantiles that set a warp, before and after outliers are taken out
PLAINLY_BETTER = 0.85  # The warp is dropped if the error without it is under this share of that with it, as in spectra.
PLAIN_REACH, WARPED_REACH = 2.0, 0.25  # How far past a column's range fills may go. A warp extrapolates wildly.
RARE_SHARE = 0.015
PROBED_SHARE = 0.12  # of the trusted cells, hidden on purpose to weigh the experts


def _transformed(z: Tensor, scaling: Scaling, warp: Warp | None) -> tuple[Tensor, Scaling]:
    return (warp.transform(z), warp.scaling) if warp else (z, scaling)


def _screen(x: Tensor, splits: Splits, options: RepairOptions) -> Tensor:
    """Outliers, found on a scale that a third of the cells cannot move. They must not set the marginals."""
    scaling = fit_scaling(x)
    z = scaling.transform(x)
    transformed, scaling = _transformed(z, scaling, fit_warp(z, scaling, INNER_REACH) if options.mixture else None)
    far = (core_z_scores(transformed).abs() > SCREEN_Z) & scaling.unsafe(transformed)
    if far.sum() <= SCREEN_SHARE * (~x.isnan()).sum():
        return suspects(transformed, scaling)
    return robust_covariance(
        transformed, scaling, splits, far, usual_rounds(x) // 3, options.least_fraction, screening=True
    ).flagged


def _with_censored(x: Tensor, X: Observations, splits: Splits, options: RepairOptions) -> Tensor:
    """Draw the censored cells, by stochastic EM. Left out, they would bias their columns upwards."""
    rng, cells = np.random.default_rng(0), torch.from_numpy(X.censored).to(x.device)
    measured, spread = measured_range(x), to_numpy(fit_scaling(x).spread)
    low, high = (np.where(X.censored, end, 0) for end in ranges(X, measured))
    low, high = np.where(np.isinf(low), high - spread, low), np.where(np.isinf(high), low + spread, high)
    x = x.where(~cells, x.new_tensor(low + (high - low) * rng.uniform(0.2, 1, low.shape)))
    for _ in range(3):
        scaling = fit_scaling(x)
        z = scaling.transform(x)
        warp = fit_warp(z, scaling, OUTER_REACH) if options.mixture else None
        transformed, transformed_scaling = _transformed(z, scaling, warp)
        far = suspects(transformed, transformed_scaling) & ~cells
        imputers = Imputers(warp, robust_covariance(transformed, transformed_scaling, splits, far, 3, None).gaussian)
        given = imputers.gaussian.condition(transformed, transformed.isnan() | far | cells, every_cell=False)
        drawn = truncated_quantile(imputers, given, bounds_of(X, measured, scaling), rng.random(x.shape))
        x = x.where(~cells, scaling.inverse(drawn))
    return x


def _fit_gaussians(
    z: Tensor, scaling: Scaling, warp: Warp | None, flagged: Tensor, splits: Splits, options: RepairOptions
) -> list[CovarianceEstimate]:
    """Of the scores, then of the warped ones, unless the warp bends ties that are linear. The last sets the flags."""
    if options.rule:
        return [estimate_around(options.rule(z, scaling), z, scaling, options.least_fraction)]
    rounds = usual_rounds(z)
    if warp is None:
        return [robust_covariance(z, scaling, splits, flagged, rounds, options.least_fraction)]
    warped = robust_covariance(
        warp.transform(z), warp.scaling, splits, flagged, rounds * 2 // 3, options.least_fraction
    )
    plain = robust_covariance(z, scaling, splits, warped.flagged, rounds // 2, None, warp.inverse(warped.filled))
    trusted = ~warped.flagged & ~z.isnan()
    errors = [
        (z - each).abs().where(trusted, 0).sum(0) + 1e-9 for each in (plain.expected, warp.inverse(warped.expected))
    ]
    if (errors[0] / errors[1]).log().mean().exp() > PLAINLY_BETTER:
        return [plain, warped]
    return [robust_covariance(z, scaling, splits, warped.flagged, rounds, options.least_fraction, plain.filled)]


def _probes(
    z: Tensor, trusted: Tensor, splits: Splits, generator: torch.Generator, *, grouped: bool
) -> tuple[Tensor, Tensor]:
    """The cells to hide, and the rows that the mixtures may see until they are weighed."""
    rows = torch.arange(len(z), device=z.device)[:, None]
    start = (rows * (z.abs() > 0.7)).sum(0)  # A column's own values pick its draws, so the columns' order cannot.
    draws = torch.rand(16 * len(z) + 1, generator=generator).to(z.device)
    cells = trusted & (draws[(rows + start) % len(draws)] < PROBED_SHARE)
    if not grouped:
        return cells, torch.ones_like(cells[:, 0])
    unseen = torch.from_numpy(splits.test[: 2 if len(splits) == N_FOLDS else 1].any(0)).to(z.device)
    return cells & unseen[:, None], ~unseen


def _unseen(transformed: Tensor, estimate: CovarianceEstimate) -> Tensor:
    """The flagged cells that the mixtures must not learn from.

    Where flags are rare, their heavy tails are protection enough, and they can learn the extremes that are real.
    """
    rare = estimate.residuals.outlier_fraction <= RARE_SHARE
    return estimate.flagged & (transformed.abs() > FARTHEST_TRUSTED) if rare else estimate.flagged


def _with_mixtures(
    repair: TableRepair,
    z: Tensor,
    estimates: list[CovarianceEstimate],
    splits: Splits,
    most_work: float,
    *,
    grouped: bool,
) -> TableRepair:
    """Add the mixtures, weigh every expert on hidden cells, then let those that count see these cells too."""
    generator, flagged = torch.Generator().manual_seed(0), estimates[-1].flagged
    probes, seen = _probes(z, ~flagged & ~z.isnan() & repair.scaling.varying, splits, generator, grouped=grouped)
    untrusted = _unseen(repair.scales[-1].transform(z), estimates[-1]) | z.isnan()
    hidden, scales, given = untrusted | probes, [], []
    sizes = mixture_sizes(hidden[seen], most_work)
    for imputers, estimate in zip(repair.scales, estimates, strict=True):
        transformed = imputers.transform(z)
        given.append(estimate.held_out(transformed, hidden, splits))
        filled, variance = given[-1].mean.where(hidden, transformed), given[-1].variance * hidden
        mixtures = fit_mixtures(filled[seen], variance[seen], hidden[seen], sizes, generator) if sizes else None
        scales.append(replace(imputers, mixtures=mixtures))
    repair = stack_imputers(replace(repair, scales=scales), z, hidden, probes, given)
    improved = [
        replace(
            imputers,
            mixtures=imputers.mixtures and improve_mixtures(imputers.mixtures, imputers.transform(z), untrusted),
        )
        for imputers in repair.scales
    ]
    return replace(repair, scales=improved)


def fit_table_repair(X: Observations, options: RepairOptions, groups: np.ndarray | None) -> TableRepair:
    """Fit the marginals, the Gaussians and the mixtures to a table, in that order, and stack them."""
    used = ~(np.isnan(X.values) & ~X.censored).all(1)
    if 2 <= used.sum() < len(X):  # An empty row teaches nothing.
        X, groups = X[used], None if groups is None else groups[used]
    splits, measured = repair_splits(len(X), groups), as_tensor(X.values, options.device)
    x = _with_censored(measured, X, splits, options) if X.any_censored else measured
    flagged = torch.zeros_like(x, dtype=torch.bool) if options.rule else _screen(x, splits, options)
    scaling = fit_scaling(x, flagged)
    z = scaling.transform(x)
    adapts = options.mixture and not options.rule
    warp = fit_warp(z.masked_fill(flagged, torch.nan), scaling, OUTER_REACH) if adapts else None
    estimates = _fit_gaussians(z, scaling, warp, flagged, splits, options)
    scales = [Imputers(each, estimate.gaussian) for each, estimate in zip((None, warp), estimates, strict=False)]
    trusted, plausible = (
        x.masked_fill(cells, torch.nan)
        for cells in (estimates[-1].flagged, _unseen(scales[-1].transform(z), estimates[-1]))
    )
    support = fit_support(measured, trusted, plausible, WARPED_REACH if len(scales) > 1 else PLAIN_REACH)
    ones = x.new_ones(x.shape[1], 1)
    repair = TableRepair(scaling, support, scales, estimates[-1].residuals, ones, ones[:, 0], ones[0])
    return (
        _with_mixtures(repair, z, estimates, splits, options.most_work, grouped=groups is not None)
        if adapts
        else repair
    )
