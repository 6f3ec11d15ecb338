"""Fit Gaussian mixtures of several sizes to rows with hidden cells, by EM."""

from functools import partial

import torch
from torch import Tensor

from rvnn.model.arrays import add_rows, beside, mapped
from rvnn.model.linalg.graph import symmetric
from rvnn.model.linalg.mixture import Mixtures

SIZES = (3, 8, 20, 40, 64)  # the mixtures' numbers of components. The stacking chooses among them.
ROWS_A_COMPONENT = 8  # at least, on average
MOST_NUMBERS = 300_000  # in the covariances, which bounds the size of a model file
LEAST_VARIANCE = 1e-3  # of a component in any direction, in z-scores
LEAST_UNEXPLAINED = 1e-4  # of a feature's variance in a component. With less, float32 could not condition on it.
FEWEST_ROWS = 3  # A smaller component is dropped: its mean would give a training row away.
ROUNDS, CLUSTER_ROUNDS = 3, 6  # of EM, and of the k-means that starts it
FARTHEST = 100.0  # The z-scores are clipped here, to be safe in float32.


def mixture_sizes(hidden: Tensor, most_work: float, largest: float) -> list[int]:
    """Return the sizes up to `largest` that the rows fill, the file holds, and `most_work` products a round pay for."""
    n_rows, n_features = hidden.shape
    work = n_rows * (n_features + 12) ** 2 + float(hidden.sum(1).double().pow(3).sum())
    room, sizes = int(min(most_work / work, MOST_NUMBERS / n_features**2)), []  # type: ignore[var-annotated]
    for wanted in (each for each in SIZES if each <= largest and n_features > 1):
        size = min(wanted, n_rows // ROWS_A_COMPONENT, room - sum(sizes))
        if size >= max([2, *sizes]):
            sizes.append(size)
    return sizes


def _clusters(x: Tensor, size: int, generator: torch.Generator) -> Tensor:
    """Cluster the rows by k-means. Returns indicators, (n_rows, size)."""
    centres = x[torch.randperm(len(x), generator=generator)[:size]]
    for _ in range(CLUSTER_ROUNDS):
        members = torch.nn.functional.one_hot(torch.cdist(x, centres).argmin(1), size).to(x)
        centres = (members.T @ x + 1e-3 * x.mean(0)) / (members.sum(0)[:, None] + 1e-3)
    return members


class _Sums:
    """For each component, the weighted sums of 1, of the completed rows, and of their outer products."""

    def __init__(self, n_components: int, like: Tensor) -> None:
        n_features = like.shape[1]
        self.count, self.mass = like.new_zeros(2, n_components)
        self.first = like.new_zeros(n_components, n_features)
        self.second = like.new_zeros(n_components, n_features, n_features)
        self.scatter = like.new_zeros(n_features**2, n_components)

    def add(self, completed: Tensor, responsibility: Tensor, weight: Tensor) -> None:
        """Add rows, (n_components or 1, n_rows, n_features). The other arguments are (n_rows, n_components)."""
        weighted = completed * (responsibility * weight).T[:, :, None]
        self.count += responsibility.sum(0)
        self.mass += (responsibility * weight).sum(0)
        self.first += weighted.sum(1)
        self.second += weighted.mT @ completed


def _maximise(sums: _Sums, sizes: list[int]) -> Mixtures:
    """Take the M step.

    Each covariance gets an inverse Wishart prior: it is shrunk towards its mixture's pooled covariance, rescaled to
    the component's own variances.
    """
    n_features = sums.first.shape[1]
    floor = LEAST_VARIANCE * torch.eye(n_features).to(sums.first)
    means = sums.first / (sums.mass[:, None] + 0.01)
    scatter = sums.second - sums.first[:, :, None] * means[:, None] + sums.scatter.T.reshape(sums.second.shape)
    scatter = (scatter + scatter.mT) / 2
    covariances, prior_rows = [], n_features / 2 + 3
    scatter += (1e-5 * sums.second.diagonal(dim1=1, dim2=2)).diag_embed()  # more than float32 can lose
    for own, count in zip(scatter.split(sizes), sums.count[:, None].split(sizes), strict=True):
        pooled = own.sum(0) / count.sum() + floor
        ratio = ((own.diagonal(dim1=1, dim2=2) / pooled.diagonal() + 2) / (count + 2)).sqrt()
        target = pooled * ratio[:, :, None] * ratio[:, None, :]
        shrunk = (own + prior_rows * target) / (count[:, :, None] + prior_rows)
        covariances.append(shrunk + floor + (LEAST_UNEXPLAINED * shrunk.diagonal(dim1=1, dim2=2)).diag_embed())
    kept = [(count >= FEWEST_ROWS) | (count == count.max()) for count in sums.count.split(sizes)]
    parts = (sums.count + 0.1).log(), means, symmetric(torch.cat(covariances))
    return Mixtures([int(each.sum()) for each in kept], *(part[torch.cat(kept)].double() for part in parts))


def improve_mixtures(mixtures: Mixtures, z: Tensor, hidden: Tensor) -> Mixtures:
    """Take one round of EM for Student t components, in which a row far from a component weighs less in it."""
    z = z.float().clamp(-FARTHEST, FARTHEST)
    sums = _Sums(len(mixtures.means), z)
    for found in mixtures.posteriors(z, hidden, complete_rows=True, joint=True):
        found = mapped(found, partial(beside, z))
        completed = z[found.rows][:, :, None].repeat(1, 1, len(mixtures.means))
        completed[torch.arange(len(found.rows), device=z.device), found.columns] = found.mean
        sums.add(completed.permute(2, 0, 1).contiguous(), found.responsibility, 1 / found.inflation)
        indices = (found.columns[:, None] * z.shape[1] + found.columns[None]).flatten()
        add_rows(sums.scatter, indices, (found.covariance * found.responsibility).flatten(0, 2))
    return _maximise(sums, mixtures.sizes)


def fit_mixtures(
    filled: Tensor, variance: Tensor, hidden: Tensor, sizes: list[int], generator: torch.Generator
) -> Mixtures:
    """Fit mixtures of these `sizes`, from k-means on a first imputation of the `hidden` cells, and its variance."""
    filled = filled.float().clamp(-FARTHEST, FARTHEST)
    members = torch.cat([_clusters(filled.asinh(), size, generator) for size in sizes], 1)
    sums = _Sums(sum(sizes), filled)
    for part, own in zip(filled.split(256), members.split(256), strict=True):
        sums.add(part[None], own, torch.ones_like(own))
    # A cluster knows a cell better than the Gaussian did.
    sums.second += (members.T @ variance.float()).diag_embed() / 3
    mixtures = _maximise(sums, sizes)
    for _ in range(ROUNDS):
        mixtures = improve_mixtures(mixtures, filled, hidden)
    return mixtures
