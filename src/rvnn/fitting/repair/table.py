"""Fit a table's stacked imputers: the marginals, robust Gaussians, mixtures, and each imputer's weight."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from rvnn.data.observations import Observations
from rvnn.devices import as_tensor
from rvnn.fitting.repair import RepairOptions
from rvnn.fitting.repair.covariance import CovarianceEstimate, robust_covariance, usual_rounds
from rvnn.fitting.repair.damage import fit_damage
from rvnn.fitting.repair.given_covariance import estimate_around
from rvnn.fitting.repair.marginals import are_counts, core_z_scores, fit_scaling, fit_support, fit_warp, measured_range
from rvnn.fitting.repair.mixture import fit_mixtures, improve_mixtures, mixture_sizes
from rvnn.fitting.repair.stacking import stack_imputers
from rvnn.fitting.splits import N_FOLDS, Splits, repair_splits
from rvnn.model.arrays import to_numpy
from rvnn.model.repair.censoring import bounds_of, ranges, truncated_quantile
from rvnn.model.repair.damage import DamageModel
from rvnn.model.repair.damage.search import SUSPECT_Z, suspects
from rvnn.model.repair.imputers import Imputers
from rvnn.model.repair.marginals import Scaling, Warp
from rvnn.model.repair.table import TableRepair

ASIDE_FRACTION = 0.003  # The search for outliers expects at least this fraction of them.
SCREEN_Z = 2.5  # Screening starts with the cells past this many core deviations hidden, so they cannot mask each other.
SCREEN_FRACTION = 0.04  # It is skipped if they are a smaller fraction than this. A Gaussian column has about 2%.
INNER_REACH, OUTER_REACH = 0.2, 0.03  # the quantiles that set a warp, before and after outliers are taken out
PLAINLY_BETTER = 0.85  # The warp is dropped if the error without it is under this fraction of that with it.
PLAIN_REACH, WARPED_REACH = 2.0, 0.25  # How far past a column's range imputations may go. A warp extrapolates wildly.
RARE_RATE = 0.015  # Below this rate of damage, a flagged cell of ordinary size may well be of a rare kind of row.
READY_RATE, READY_ROW_DAMAGE = 0.005, 0.4  # what a repair that is `ready` expects at least
PROBED_FRACTION = 0.12  # This fraction of the trusted cells is hidden on purpose, to weigh the imputers.
# Censored cells start within two deviations of their limit, and are drawn three times without a warp and three times
# with one. A warp takes on whatever skew the draws have, so it must wait. Chosen on Gaussian and log-normal tables.
CENSORED_START, PLAIN_DRAWS, WARPED_DRAWS = 2.0, 3, 3
ROUNDS_A_DRAW = 3  # of EM for the covariance


def _transformed(z: Tensor, scaling: Scaling, warp: Warp | None) -> tuple[Tensor, Scaling]:
    """Return z on the warp's scale if there is one, and the scaling that holds there."""
    return (warp.transform(z), warp.scaling) if warp else (z, scaling)


def _screen(x: Tensor, splits: Splits, options: RepairOptions) -> Tensor:
    """Flag outliers on a scale that a third of the cells cannot move, so that they do not set the marginals."""
    scaling = fit_scaling(x, safe=options.safe)
    z = scaling.transform(x)
    transformed, scaling = _transformed(z, scaling, fit_warp(z, scaling, INNER_REACH) if options.mixture else None)
    far = (core_z_scores(transformed).abs() > SCREEN_Z) & scaling.unsafe(transformed)
    if far.sum() <= SCREEN_FRACTION * (~x.isnan()).sum():
        return suspects(transformed, scaling)
    return robust_covariance(
        transformed, scaling, splits, far, usual_rounds(x) // 3, ASIDE_FRACTION, screening=True
    ).flagged


def _with_censored(x: Tensor, X: Observations, splits: Splits, options: RepairOptions) -> Tensor:
    """Return x with its censored cells drawn, by stochastic EM (Celeux and Diebolt, 1985).

    Each round fits a Gaussian to the completed table, and draws each censored cell from its truncated conditional.
    Taken for missing, such cells would bias their columns away from the limit.
    """
    rng, cells = np.random.default_rng(0), torch.from_numpy(X.censored).to(x.device)
    measured, spread = measured_range(x), to_numpy(fit_scaling(x).spread)
    low, high = (np.where(X.censored, end, 0) for end in ranges(X, measured))
    reach = CENSORED_START * spread
    low, high = np.where(X.side < 0, np.maximum(low, high - reach), low), np.where(X.side > 0, low + reach, high)
    x = x.where(~cells, x.new_tensor(low + (high - low) * rng.uniform(0.2, 1, low.shape)))
    for draw in range(PLAIN_DRAWS + WARPED_DRAWS):
        scaling = fit_scaling(x, safe=options.safe)
        z = scaling.transform(x)
        warp = fit_warp(z, scaling, OUTER_REACH) if options.mixture and draw >= PLAIN_DRAWS else None
        transformed, transformed_scaling = _transformed(z, scaling, warp)
        far = suspects(transformed, transformed_scaling) & ~cells
        scale = Imputers(
            warp, robust_covariance(transformed, transformed_scaling, splits, far, ROUNDS_A_DRAW, None).gaussian
        )
        given = scale.gaussian.condition(transformed, transformed.isnan() | far | cells)
        drawn = truncated_quantile(scale, given, bounds_of(X, measured, scaling), rng.random(x.shape))
        x = x.where(~cells, scaling.inverse(drawn))
    return x


def _fit_gaussians(
    z: Tensor, scaling: Scaling, warp: Warp | None, flagged: Tensor, splits: Splits, options: RepairOptions
) -> list[CovarianceEstimate]:
    """Estimate the Gaussian of the z-scores, and then that of the warped ones. The last of them sets the flags.

    The warp is dropped if it predicts plainly worse, as it does where it bends relations that are linear.
    """
    if options.rule:
        return [estimate_around(options.rule(z, scaling), z, scaling, ASIDE_FRACTION)]
    rounds = usual_rounds(z)
    if warp is None:
        return [robust_covariance(z, scaling, splits, flagged, rounds, ASIDE_FRACTION)]
    warped = robust_covariance(warp.transform(z), warp.scaling, splits, flagged, rounds * 2 // 3, ASIDE_FRACTION)
    plain = robust_covariance(z, scaling, splits, warped.flagged, rounds // 2, None, warp.inverse(warped.filled))
    trusted = ~warped.flagged & ~z.isnan()
    errors = [
        (z - each).abs().where(trusted, 0).sum(0) + 1e-9 for each in (plain.given.mean, warp.inverse(warped.given.mean))
    ]
    if (errors[0] / errors[1]).log().mean().exp() > PLAINLY_BETTER:
        return [plain, warped]
    return [robust_covariance(z, scaling, splits, warped.flagged, rounds, ASIDE_FRACTION, plain.filled)]


def _probes(
    z: Tensor, trusted: Tensor, splits: Splits, generator: torch.Generator, *, grouped: bool
) -> tuple[Tensor, Tensor]:
    """Return the cells to hide on purpose, and the rows that the mixtures may see until they are weighed.

    With groups, the hidden cells lie in groups that the mixtures do not see, since a group's other rows would give
    them away.
    """
    rows = torch.arange(len(z), device=z.device)[:, None]
    start = (rows * (z.abs() > 0.7)).sum(0)  # A column's own values pick its draws, so the columns' order cannot.
    draws = torch.rand(16 * len(z) + 1, generator=generator).to(z.device)
    cells = trusted & (draws[(rows + start) % len(draws)] < PROBED_FRACTION)
    if not grouped:
        return cells, torch.ones_like(cells[:, 0])
    unseen = torch.from_numpy(splits.test[: 2 if len(splits) == N_FOLDS else 1].any(0)).to(z.device)
    return cells & unseen[:, None], ~unseen


def _with_mixtures(
    repair: TableRepair,
    z: Tensor,
    flagged: Tensor,
    estimates: list[CovarianceEstimate],
    splits: Splits,
    options: RepairOptions,
    *,
    grouped: bool,
) -> TableRepair:
    """Add the mixtures, stack all imputers on hidden cells, and then let the mixtures see those cells too."""
    generator = torch.Generator().manual_seed(0)
    probed = repair.scaling.varying & (repair.scaling.safe_low > -torch.inf)  # A category's nodes give each other away.
    probes, seen = _probes(z, ~flagged & ~z.isnan() & probed, splits, generator, grouped=grouped)
    untrusted = flagged | z.isnan()
    hidden, scales, given = untrusted | probes, [], []
    sizes = mixture_sizes(hidden[seen], options.most_work, options.largest_mixture)
    for scale, estimate in zip(repair.scales, estimates, strict=True):
        transformed = scale.transform(z)
        given.append(estimate.held_out(transformed, hidden, splits))
        filled, variance = given[-1].mean.where(hidden, transformed), given[-1].variance * hidden
        mixtures = fit_mixtures(filled[seen], variance[seen], hidden[seen], sizes, generator) if sizes else None
        scales.append(replace(scale, mixtures=mixtures))
    repair = stack_imputers(replace(repair, scales=scales), z, hidden, probes, given)
    improved = [
        replace(
            scale,
            mixtures=scale.mixtures and improve_mixtures(scale.mixtures, scale.transform(z), untrusted),
        )
        for scale in repair.scales
    ]
    return replace(repair, scales=improved)


def _fit_marginals(x: Tensor, splits: Splits, options: RepairOptions) -> tuple[Scaling, Warp | None, Tensor]:
    """Return the scaling and the warp of the cells that pass a screening, and the cells that then start aside.

    A count is not screened. Most of its cells are 0 or 1, and without its long tail it would not seem to need a warp.
    """
    if options.rule:
        return fit_scaling(x, safe=options.safe), None, torch.zeros_like(x, dtype=torch.bool)
    counts = are_counts(x)
    flagged = _screen(x, splits, options) & ~counts
    scaling = fit_scaling(x, flagged, options.safe)
    z = scaling.transform(x)
    warp = fit_warp(z.masked_fill(flagged, torch.nan), scaling, OUTER_REACH) if options.mixture else None
    return scaling, warp, flagged | (counts & suspects(*_transformed(z, scaling, warp)))


def _with_gaussians(
    x: Tensor, measured: Tensor, scaling: Scaling, scales: list[Imputers], last: CovarianceEstimate
) -> tuple[TableRepair, Tensor]:
    """Return the repair by the Gaussians alone, and the cells that it flags. x has draws in its censored cells."""
    z, ones = scaling.transform(x), x.new_ones(x.shape[1], 1)
    reach = WARPED_REACH if len(scales) > 1 else PLAIN_REACH
    support = fit_support(measured, x.masked_fill(last.flagged, torch.nan), reach)
    damage = fit_damage(z, scales[-1], last, support.step / scaling.spread)
    repair = TableRepair(scaling, support, scales, last.residuals, ones, ones[:, 0], ones[0], damage)
    flagged = repair.repair(z, Observations(x)).flagged
    return replace(repair, support=fit_support(measured, x.masked_fill(flagged, torch.nan), reach)), flagged


def fit_table_repair(X: Observations, options: RepairOptions, groups: np.ndarray | None) -> TableRepair:
    """Fit the marginals, the Gaussians, the model of damage and the mixtures to a table, in that order."""
    used = ~(np.isnan(X.values) & ~X.censored).all(1)
    if 2 <= used.sum() < len(X):  # An empty row teaches nothing.
        X, groups = X[used], None if groups is None else groups[used]
    splits, measured = repair_splits(len(X), groups), as_tensor(X.values, options.device)
    x = _with_censored(measured, X, splits, options) if X.any_censored else measured
    scaling, warp, aside = _fit_marginals(x, splits, options)
    z = scaling.transform(x)
    estimates = _fit_gaussians(z, scaling, warp, aside, splits, options)
    scales = [Imputers(each, estimate.gaussian) for each, estimate in zip((None, warp), estimates, strict=False)]
    repair, flagged = _with_gaussians(x, measured, scaling, scales, estimates[-1])
    damage = cast(DamageModel, repair.damage)
    if options.mixture and not options.rule:
        flagged &= (scales[-1].transform(z).abs() > SUSPECT_Z) | (damage.rate > RARE_RATE)
        repair = _with_mixtures(repair, z, flagged, estimates, splits, options, grouped=groups is not None)
    return replace(repair, damage=damage.expecting(READY_RATE, READY_ROW_DAMAGE)) if options.ready else repair
