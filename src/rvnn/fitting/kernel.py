"""Fit a kernel readout: its metric, its centres, then its weights in closed form."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rvnn.fitting.cholesky import jittered_cholesky
from rvnn.fitting.examples import Task
from rvnn.fitting.marginals import fit_warp, quantile_scaling
from rvnn.fitting.metric import Metric, fit_metric
from rvnn.fitting.robust import WIDE, leading_axes
from rvnn.model.frontends import View
from rvnn.model.readouts.kernel import KernelReadout, Sums, TargetWarp, distances, matern

MOST_CENTRES = 500
MOST_AXES = 100  # A view of more than `WIDE` numbers is reduced to this many principal axes, and gets no corrections.
RIDGE_FACTORS = (0.25, 1.0, 5.0)  # on the noise that the marginal likelihood found in small batches
OWN_SHARE = 2.0  # A centre's first row weighs this many times as much as each of its neighbours.


@dataclass(frozen=True)
class Kernels:
    final: KernelReadout  # of all the cases; it is kept
    by_member: KernelReadout  # each member without its own fold; they only judge


def draw_centres(filtered: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Each is a random mix of a row and its two nearest, plus noise. filtered: (n_rows, width)."""
    chosen = filtered[torch.randperm(len(filtered), generator=generator)[:count]]
    gaps, nearest = distances(chosen.float(), filtered.float()).topk(min(3, len(filtered)), largest=False)
    mix = torch.rand(nearest.shape, generator=generator).to(filtered) + 0.3
    mix[:, 0] *= OWN_SHARE
    centres = (filtered[nearest] * mix[:, :, None]).sum(1) / mix.sum(1, keepdim=True)
    blur = (0.1 * gaps[:, -1].mean() + 0.01) / filtered.shape[1] ** 0.5
    return (centres + blur * torch.randn(centres.shape, generator=generator).to(centres)).float().double()


def centre_similarity(centres: Tensor) -> Tensor:
    return matern(centres, centres) + 1e-6 * torch.eye(len(centres)).to(centres)


def penalty(centres: Tensor, kernel_ridge: float, line_ridge: float) -> Tensor:
    """The prior precision of a readout's weights, times the noise. The intercept is all but free."""
    line = line_ridge * torch.eye(centres.shape[1]).to(centres)
    return torch.block_diag(kernel_ridge * centre_similarity(centres), line, centres.new_tensor(1e-6))


def solve(moments: Tensor, prior: Tensor) -> Tensor:
    """The weights, from the sums of products of (features, targets)."""
    gram = moments[: len(prior), : len(prior)] + prior
    gram.diagonal().mul_(1 + 1e-11)
    return torch.cholesky_solve(moments[: len(prior), len(prior) :], jittered_cholesky(gram))


def weighted_rows(readout: KernelReadout, x: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """(features, targets), of which the moments are the Gram matrix."""
    return torch.cat([readout.features(View(x[:, :, None], x))[0], targets], 1) * weights.sqrt()[:, None]


def root_of(moments: Tensor) -> Tensor:
    """R with RᵀR = moments. Rounded to float32 it halves the file, and unlike the moments it stays a square."""
    ridge = 1e-11 * moments.diagonal().mean() * torch.eye(len(moments)).to(moments)
    return jittered_cholesky(moments + ridge).T.contiguous().float().double()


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
    *,
    warp_targets: bool = False,
) -> Kernels:
    """From a view x, (n_cases, n_inputs), in float64. Without a `covariance`, the filter runs on the view's own."""
    target_warp = _fit_target_warp(task.targets) if warp_targets and not task.classify else None
    task = replace(task, targets=target_warp.warp.scores(task.targets)) if target_warp else task
    origin, basis = x.mean(0), None
    if x.shape[1] > WIDE:
        basis, covariance, gammas = leading_axes(x - origin, MOST_AXES)[1], None, (math.inf, math.inf)
    metric = fit_metric(
        x - origin if basis is None else (x - origin) @ basis, task.targets, task.allowed, covariance, gammas, generator
    )

    blank = KernelReadout(front_end, origin, basis, None, None, task.classify)
    by_member, factor, error = _fit_members(blank, metric, x, task, generator)
    whole, pooled = replace(task, allowed=torch.ones_like(task.allowed[:1])), metric.pooled()
    final, moments, (kernel_ridge, line_ridge) = _member(blank, pooled, 0, x, whole, MOST_CENTRES, generator)
    sums = Sums(root_of(moments), factor * kernel_ridge, factor * line_ridge)
    weights = solve(moments, penalty(final.centres[0], sums.kernel_ridge, sums.line_ridge))[None]
    target_warp = target_warp and replace(target_warp, variance=error)
    graph = pooled.graph() if min(gammas) < math.inf else None
    return Kernels(
        replace(final, weights=weights, target_warp=target_warp, graph=graph, sums=sums),
        replace(by_member, target_warp=target_warp, graph=graph),
    )
