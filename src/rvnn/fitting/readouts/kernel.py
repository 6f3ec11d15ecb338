"""Fit a kernel readout: its metric, its centres, then its weights in closed form."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rvnn.fitting.disclosure import blends, in_company
from rvnn.fitting.linalg import jittered_cholesky, solve_ridge
from rvnn.fitting.readouts.metric import Metric, fit_metric
from rvnn.fitting.repair.covariance import WIDE
from rvnn.fitting.repair.marginals import fit_warp, quantile_scaling
from rvnn.fitting.training_set import Task
from rvnn.model.features import View
from rvnn.model.linalg.factors import leading_axes
from rvnn.model.readouts.kernel import KernelReadout, Sums, TargetWarp, matern

MOST_CENTRES = 500
ROUNDING = 1e-11  # A sum of products is good to about this fraction of its diagonal, which is added to it.
MOST_AXES = 100  # A view of more than `WIDE` numbers is reduced to this many principal axes, and gets no corrections.
RIDGE_FACTORS = (0.25, 1.0, 5.0)  # on the noise that the marginal likelihood found in small batches
FEWEST_STAND_INS = 1500  # About three times the terms of the sums, so that no stand-in is alone in any direction.
INVERSION_RIDGE = 0.02  # A fraction of the prior. It bounds the stand-ins' targets where they say next to nothing.


@dataclass(frozen=True)
class Kernels:
    final: KernelReadout  # of all the cases; it is kept
    by_member: KernelReadout  # each member without its own fold; they only judge


def draw_centres(filtered: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return blends around at most `count` different rows of `filtered`, (n_rows, width)."""
    return blends(filtered, torch.randperm(len(filtered), generator=generator)[:count], generator)


def centre_similarity(centres: Tensor) -> Tensor:
    return matern(centres, centres) + 1e-6 * torch.eye(len(centres)).to(centres)


def penalty(centres: Tensor, kernel_ridge: float, line_ridge: float) -> Tensor:
    """The prior precision of a readout's weights, times the noise. The intercept is all but free."""
    line = line_ridge * torch.eye(centres.shape[1]).to(centres)
    return torch.block_diag(kernel_ridge * centre_similarity(centres), line, centres.new_tensor(1e-6))


def solve(moments: Tensor, prior: Tensor) -> Tensor:
    """Return the weights of a ridge regression with this `prior`, from the sums of products of (features, targets)."""
    size = len(prior)
    gram = moments[:size, :size]
    return solve_ridge(gram, moments[:size, size:], prior + (ROUNDING * (gram + prior).diagonal()).diag())


def weighted_rows(readout: KernelReadout, x: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """(features, targets), of which the moments are the Gram matrix."""
    return torch.cat([readout.features(View(x[:, :, None], x))[0], targets], 1) * weights.sqrt()[:, None]


def root_of(moments: Tensor) -> Tensor:
    """R with RᵀR = moments. Rounded to float32 it halves the file, and unlike the moments it stays a square."""
    ridge = ROUNDING * moments.diagonal().mean() * torch.eye(len(moments)).to(moments)
    return jittered_cholesky(moments + ridge).T.contiguous().float().double()


def stand_in_moments(
    readout: KernelReadout, x: Tensor, weights: Tensor, prior: Tensor, secret: torch.Generator
) -> Tensor:
    """Return sums of products that lead `solve` back to the readout's weights, but that hold none of the rows x.

    They are taken over stand-ins: noisy blends of the rows, with the same total weight. With G the stand-ins' Gram
    matrix, P the prior and w the weights, a stand-in's target is its features times w + G⁻¹ P w. That undoes the
    shrinkage which solving applies again.
    """
    chosen = torch.arange(max(len(x), FEWEST_STAND_INS), device=x.device) % len(x)
    stand_ins = blends((x - readout.origin) @ readout.filter[0], chosen, secret)
    scale = (weights[chosen] * weights.sum() / weights[chosen].sum()).sqrt()
    features = readout.expand(stand_ins[None])[0] * scale[:, None]
    gram, fitted = features.T @ features, readout.weights[0]
    lifted = fitted + solve_ridge(gram, prior @ fitted, INVERSION_RIDGE * prior)
    cross = gram @ lifted
    return torch.cat([torch.cat([gram, cross], 1), torch.cat([cross.T, lifted.T @ cross], 1)])


def _own_covariance(centred: Tensor) -> Tensor:
    """Return the covariance of a view's rows, without any row that could be read back from it."""
    rows = centred[torch.from_numpy(in_company(centred.cpu().numpy())).to(centred.device)]
    return rows.T.cov(correction=0).reshape(rows.shape[1], rows.shape[1])


def _fit_target_warp(targets: Tensor) -> TargetWarp | None:
    if not (warp := fit_warp(targets, quantile_scaling(targets), 0.03)):
        return None
    low, high = targets.amin(0), targets.amax(0)
    return TargetWarp(warp, torch.zeros_like(low), low - (high - low) / 2, high + (high - low) / 2)


def _member(
    blank: KernelReadout, metric: Metric, place: int, x: Tensor, task: Task, count: int, generator: torch.Generator
) -> tuple[KernelReadout, Tensor, tuple[float, float]]:
    """One member with no weights yet, its moments over the cases that it is allowed, and its two ridges."""
    rows, (kernel, line, noise) = task.allowed[place], (float(each[place]) for each in metric.variances())
    matrix = metric.filter()[place] if blank.filter is None else blank.filter @ metric.filter()[place]
    centres = draw_centres((x[rows] - blank.origin) @ matrix, count, generator)
    readout = replace(blank, filter=matrix[None], centres=centres[None])
    weighted = weighted_rows(readout, x[rows], task.targets[rows], task.weights[rows])
    return readout, weighted.T @ weighted, (noise / kernel, noise / line)


def _fit_members(
    blank: KernelReadout, metric: Metric, x: Tensor, task: Task, generator: torch.Generator
) -> tuple[KernelReadout, float, Tensor]:
    """The members at the best of `RIDGE_FACTORS`, that factor, and each output's mean squared held-out error."""
    count, members, solutions = min(MOST_CENTRES, int(task.allowed.sum(1).min())), [], []
    errors = x.new_zeros(len(RIDGE_FACTORS), task.targets.shape[1])
    for place, rows in enumerate(task.allowed):
        readout, moments, ridges = _member(blank, metric, place, x, task, count, generator)
        prior, held = penalty(readout.centres[0], *ridges), ~rows
        members.append(readout)
        solutions.append(torch.stack([solve(moments, factor * prior) for factor in RIDGE_FACTORS]))
        predicted = readout.features(View(x[held, :, None], x[held])) @ solutions[-1]
        errors += ((predicted - task.targets[held]).square() * task.weights[held, None]).sum(1)
    best = int(errors.sum(1).nan_to_num(torch.inf).argmin())
    together = replace(
        blank,
        filter=torch.cat([each.filter for each in members]),
        centres=torch.cat([each.centres for each in members]),
        weights=torch.stack(solutions)[:, best],
    )
    return together, RIDGE_FACTORS[best], errors[best] / ((~task.allowed) * task.weights).sum()


def fit_kernel(
    front_end: int,
    x: Tensor,
    task: Task,
    covariance: Tensor | None,
    gammas: tuple[float, float],
    generator: torch.Generator,
    secret: torch.Generator,
    *,
    warp_targets: bool = False,
) -> Kernels:
    """From a view x, (n_cases, n_inputs), in float64. Without a `covariance`, the filter runs on the view's own.

    The blends of rows that the readout keeps are drawn with the `secret` generator.
    """
    target_warp = _fit_target_warp(task.targets) if warp_targets and not task.classify else None
    task = replace(task, targets=target_warp.warp.transform(task.targets)) if target_warp else task
    origin, basis = x.mean(0), None
    if x.shape[1] > WIDE:
        basis, covariance, gammas = leading_axes(x - origin, MOST_AXES)[1], None, (math.inf, math.inf)
    centred = x - origin if basis is None else (x - origin) @ basis
    covariance = _own_covariance(centred) if covariance is None else covariance
    metric = fit_metric(centred, task.targets, task.allowed, covariance, gammas, generator)

    blank = KernelReadout(front_end, origin, basis, None, None, task.classify)
    by_member, factor, error = _fit_members(blank, metric, x, task, secret)
    whole, pooled = replace(task, allowed=torch.ones_like(task.allowed[:1])), metric.pooled()
    final, moments, (kernel_ridge, line_ridge) = _member(blank, pooled, 0, x, whole, MOST_CENTRES, secret)
    prior = penalty(final.centres[0], factor * kernel_ridge, factor * line_ridge)
    final = replace(final, weights=solve(moments, prior)[None])
    root = root_of(stand_in_moments(final, x, task.weights, prior, secret))
    sums = Sums(root, factor * kernel_ridge, factor * line_ridge)
    target_warp = target_warp and replace(target_warp, variance=error)
    graph = pooled.graph() if min(gammas) < math.inf else None
    return Kernels(
        replace(final, target_warp=target_warp, graph=graph, sums=sums),
        replace(by_member, target_warp=target_warp, graph=graph),
    )
