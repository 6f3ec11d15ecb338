"""Fit a kernel readout: its metric, its centres, then its weights in closed form."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from rvnn.fitting.disclosure import SEED_ROWS, in_company, noisy_means, secret_generator
from rvnn.fitting.features.views import PRODUCT
from rvnn.fitting.linalg import gram_matrix, solve_ridge
from rvnn.fitting.readouts import Candidate, Problem
from rvnn.fitting.readouts.metric import GAMMA_LOW_RANK, GAMMA_SPARSE, Metric, fit_metric
from rvnn.fitting.readouts.product_metric import ProductMetric, fit_product_metric
from rvnn.fitting.repair.covariance import WIDE
from rvnn.fitting.repair.marginals import fit_warp, quantile_scaling
from rvnn.fitting.settings import Settings
from rvnn.fitting.training_set import TrainingSet
from rvnn.model.arrays import spread_over
from rvnn.model.linalg.factors import leading_axes
from rvnn.model.readouts.kernel import KernelReadout, Sums, TargetWarp

MOST_CENTRES = 500  # A prediction's time and a file's size grow with these.
TARGET_REACH = 0.03  # the quantile, from each end, within which a target's warp is fitted
ROUNDING = 1e-11  # A sum of products is good to about this fraction of its diagonal, which is added to it.
MOST_AXES = 100  # A view of more than `WIDE` numbers is reduced to this many principal axes, and gets no corrections.
RIDGE_FACTORS = (0.25, 1.0, 5.0)  # on the noise that the marginal likelihood found in small batches

AnyMetric = Metric | ProductMetric


def draw_centres(filtered: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return noisy means around at most `count` different rows of `filtered`, (n_rows, width)."""
    return noisy_means(filtered, torch.randperm(len(filtered), generator=generator)[:count], generator)


def centre_similarity(readout: KernelReadout) -> Tensor:
    """Return the kernel matrix of the first member's centres, with a nugget that keeps it invertible."""
    centres = readout.centres[0]
    return readout.similarity(centres, centres) + 1e-6 * torch.eye(len(centres)).to(centres)


def penalty(readout: KernelReadout, kernel_ridge: float, line_ridge: float) -> Tensor:
    """Return the prior precision of a readout's weights, times the noise variance. The intercept is all but free.

    In the Nyström method, the kernel's weights a have the penalty aᵀ K a, with K the centres' own kernel matrix.
    """
    similarity = centre_similarity(readout)
    line = line_ridge * torch.eye(readout.centres.shape[2]).to(similarity)
    return torch.block_diag(kernel_ridge * similarity, line, similarity.new_tensor(1e-6))


def solve(moments: Tensor, prior: Tensor) -> Tensor:
    """Return the weights of a ridge regression with this `prior`, from the sums of products of (features, targets)."""
    size = len(prior)
    gram = moments[:size, :size]
    return solve_ridge(gram, moments[:size, size:], prior + (ROUNDING * (gram + prior).diagonal()).diag())


def weighted_rows(readout: KernelReadout, x: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted rows (regressors, targets), whose Gram matrix is the moments."""
    return torch.cat([readout.features(x)[0], targets], 1) * weights.sqrt()[:, None]


def _own_covariance(centred: Tensor) -> Tensor:
    """Return the covariance of a view's rows, without any row that could be read back from it."""
    rows = centred[torch.from_numpy(in_company(centred.cpu().numpy())).to(centred.device)]
    return rows.T.cov(correction=0).reshape(rows.shape[1], rows.shape[1])


def _fit_target_warp(targets: Tensor) -> TargetWarp | None:
    """Fit a warp if a target is skewed. The way back may pass the targets' range by half of it."""
    if not (warp := fit_warp(targets, quantile_scaling(targets), TARGET_REACH)):
        return None
    low, high = targets.amin(0), targets.amax(0)
    return TargetWarp(warp, torch.zeros_like(low), low - (high - low) / 2, high + (high - low) / 2)


def _member(
    blank: KernelReadout, metric: AnyMetric, index: int, x: Tensor, count: int, secret: torch.Generator
) -> tuple[KernelReadout, float, float]:
    """Return the member at this `index` of the metric, with `count` centres among the rows x but no weights yet.

    Also returns the ridges of its kernel and of its line: each is the noise variance over that part's prior variance.
    """
    kernel, line, noise = (float(each[index]) for each in metric.variances())
    matrix = metric.filter()[index] if blank.filter is None else blank.filter @ metric.filter()[index]
    centres = draw_centres((x - blank.origin) @ matrix, count, secret)
    return replace(blank, filter=matrix[None], centres=centres[None]), noise / kernel, noise / line


def _fit_members(
    blank: KernelReadout, metric: AnyMetric, x: Tensor, y: Tensor, data: TrainingSet, secret: torch.Generator
) -> tuple[KernelReadout, Tensor | None, float, Tensor]:
    """Return the members at the best of `RIDGE_FACTORS`, and their weights at their advisers' best if any differs.

    Also returns the best factor, and each output's mean squared test error with it.
    """
    count, members, solutions = min(MOST_CENTRES, int(data.train.sum(1).min())), [], []
    errors = x.new_zeros(len(data.splits), len(RIDGE_FACTORS), y.shape[1])
    for index, (rows, held) in enumerate(zip(data.train, data.tuning, strict=True)):
        readout, *ridges = _member(blank, metric, index, x[rows], count, secret)
        weighted = weighted_rows(readout, x[rows], y[rows], data.weights[rows])
        prior = penalty(readout, *ridges)
        moments = gram_matrix(weighted)
        members.append(readout)
        solutions.append(torch.stack([solve(moments, factor * prior) for factor in RIDGE_FACTORS]))
        residuals = readout.features(x[held]) @ solutions[-1] - y[held]
        errors[index] = (residuals.square() * data.weights[held, None]).sum(1).nan_to_num(1e100)
    best, advised = int(errors.sum((0, 2)).argmin()), data.advice(errors.sum(2)).argmin(1)
    together = replace(
        blank,
        filter=torch.cat([each.filter for each in members]),
        centres=torch.cat([each.centres for each in members]),
        weights=torch.stack(solutions)[:, best],
    )
    own = torch.stack([each[level] for each, level in zip(solutions, advised, strict=True)])
    return (
        together,
        own if (advised != best).any() else None,
        RIDGE_FACTORS[best],
        errors[:, best].sum(0) / (data.tuning * data.weights).sum(),
    )


def _fit_final(
    blank: KernelReadout,
    metric: AnyMetric,
    x: Tensor,
    y: Tensor,
    weights: Tensor,
    factor: float,
    secret: torch.Generator,
) -> KernelReadout:
    """Return the one member that the model keeps. It learns from every row, and has what `update` needs."""
    readout, *ridges = _member(blank, metric, 0, x, MOST_CENTRES, secret)
    kernel_ridge, line_ridge = (factor * each for each in ridges)
    weighted, prior = weighted_rows(readout, x, y, weights), penalty(readout, kernel_ridge, line_ridge)
    readout = replace(readout, weights=solve(gram_matrix(weighted), prior)[None])
    return replace(readout, sums=Sums(None, kernel_ridge, line_ridge, float(weights.sum())))


def _gammas(settings: Settings, data: TrainingSet, n_inputs: int) -> tuple[float, float]:
    """Return γ_s and γ_l in nats over all the rows. Recordings and wide tables get no corrections.

    A γ that the user gives is for each row, like the network's.
    """
    if data.X.ndim == 3 or n_inputs > WIDE:
        return math.inf, math.inf
    sparse = GAMMA_SPARSE if settings.gamma_sparse is None else settings.gamma_sparse * len(data)
    return sparse, GAMMA_LOW_RANK if settings.gamma_low_rank is None else settings.gamma_low_rank * len(data)


def _fit_any_metric(
    problem: Problem, blank: KernelReadout, x: Tensor, y: Tensor, gammas: tuple[float, float]
) -> AnyMetric:
    """Fit the metric of a view's rows x, which the `blank` readout centres and perhaps reduces.

    That of a table's cells builds on the fit's own covariance, and that of any other view on the view's.
    """
    data, centred = problem.validation.data, x - blank.origin
    if blank.product:
        return fit_product_metric(centred, y, data.train, gammas[0], problem.plan.descent, problem.generator)
    centred = centred if blank.filter is None else centred @ blank.filter
    of_cells = not blank.front_end and data.X.ndim == 2 and blank.filter is None
    covariance = problem.covariance.dense() if of_cells else _own_covariance(centred)
    return fit_metric(centred, y, data.train, covariance, gammas, problem.plan.descent, problem.generator)


def _fit_kernel(problem: Problem, front_end: int, kernel: str, secret: torch.Generator) -> Candidate:
    """Fit a kernel ridge regression on Nyström centres, behind a learned metric, to the validation sample."""
    features, data = problem.features[front_end], problem.validation.data
    x = problem.validation.view(front_end).flat.double()
    warp = _fit_target_warp(data.responses) if features.warps_targets and not data.classify else None
    y = warp.warp.transform(data.responses) if warp else data.responses
    origin, gammas = x.mean(0), _gammas(problem.settings, data, x.shape[1])
    basis = leading_axes(x - origin, MOST_AXES)[1] if x.shape[1] > WIDE else None
    blank = KernelReadout(front_end, origin, basis, None, None, data.classify, product=kernel == PRODUCT)
    metric = _fit_any_metric(problem, blank, x, y, gammas)

    tested, advised, factor, error = _fit_members(blank, metric, x, y, data, secret)
    pooled = metric.pooled()
    final = _fit_final(blank, pooled, x, y, data.weights, factor, secret)
    graph, warp = pooled.graph() if min(gammas) < math.inf else None, warp and replace(warp, variance=error)
    final, tested = (replace(each, target_warp=warp, graph=graph) for each in (final, tested))
    by_row = gammas[0] / len(data), gammas[1] / len(data)
    return Candidate(final, tested, by_row, advised=None if advised is None else replace(tested, weights=advised))


def fit_kernel_readouts(problem: Problem) -> list[Candidate]:
    """With `kernel`, fit the readouts of each view that is not linear."""
    if not problem.settings.kernel:
        return []
    data = problem.examples.data
    secret = secret_generator(data.cases(spread_over(len(data), SEED_ROWS)).values, problem.generator.initial_seed())
    views = [(index, each.kernels) for index, each in enumerate(problem.features) if not each.linear]
    return [_fit_kernel(problem, index, kernel, secret) for index, kernels in views for kernel in kernels]
