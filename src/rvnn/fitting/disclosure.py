"""Keep single training rows out of what a model stores.

A sum of products over the rows gives a row back exactly if that row alone varies along some direction: the only 1 in
a column of zeros, the only member of a class, or any row at all when there are fewer rows than terms. The functions
here change what such sums are computed from. docs/model-file.md states what that achieves.
"""

import hashlib
from dataclasses import replace

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from rvnn.data.observations import Observations
from rvnn.data.rarity import FEWEST_MEMBERS, first_copies, n_members
from rvnn.model.arrays import chunks, spread_over
from rvnn.model.linalg.kernels import distances

USUAL_VALUE_FRACTION = 0.75  # A column whose commonest value fills more of it than this is all but constant.
LONE_LEVERAGE = 0.9  # A row with a higher leverage than this holds nearly all the variance along some direction.
ROWS_PER_COLUMN = 3  # With fewer rows than this for each column, every row has a high leverage.
RANK_SHIFT = 0.15, 0.35  # How far a swapped cell moves, at least and at most, as a fraction of its column's ranks.
DONOR_ROWS = 500  # A swapped cell takes its value from among this many rows.
SEED_ROWS = 200  # enough to make a secret of
OWN_WEIGHT = 2.0  # In a noisy mean, the first row weighs this many times as much as each of its two neighbours.


def secret_generator(X: np.ndarray, seed: int) -> torch.Generator:
    """Return a generator that only someone who holds the rows X can make again.

    A model file states its `random_state`, so noise drawn from that alone could be subtracted. The rows enter by their
    ranks, so that neither the columns' units nor their order matter.
    """
    cells = np.reshape(X, (len(X), -1))
    ranks = rankdata(np.where(np.isnan(cells), np.inf, cells), axis=0).sum(1)
    digest = hashlib.sha256(ranks.tobytes() + str(seed).encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:8]))


def secret_noise(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return standard Gaussian noise that only someone who holds these exact `values` can make again."""
    digest = hashlib.sha256(np.ascontiguousarray(values, np.float32).tobytes()).digest()
    return np.random.default_rng(int.from_bytes(digest)).normal(size=shape)


def without_rare_values(X: np.ndarray) -> np.ndarray:
    """Return the table X, with each column made constant in which too few people differ from the commonest value."""
    X, copies = X.copy(), first_copies(X)
    for column in X.T:
        observed = ~np.isnan(column)
        usual = np.sort(column[observed])[observed.sum() // 2] if observed.any() else np.nan
        others = observed & (column != usual)
        if (
            0 < others.sum() <= (1 - USUAL_VALUE_FRACTION) * observed.sum()
            and n_members(copies[others]) < FEWEST_MEMBERS
        ):
            column[others] = usual
    return X


def without_rare_cells(X: Observations) -> Observations:
    """Return a table's observations `without_rare_values`, and recordings as they are."""
    return replace(X, values=without_rare_values(X.values)) if X.ndim == 2 else X


def _leverages(x: np.ndarray) -> np.ndarray:
    """Return the diagonal of the hat matrix of the centred rows x, (n_rows, n_columns)."""
    centred = x - x.mean(0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    kept = variances > 1e-11 * variances[-1]
    return np.square(centred @ axes[:, kept] / np.sqrt(variances[kept])).sum(1)


def in_company(x: np.ndarray) -> np.ndarray:
    """Mark the rows of x, (n_rows, n_columns), that are not alone, or alone with their copies, in some direction.

    In a table with few rows for its width, every row is alone in some direction, but nothing tells an attacker which.
    There, only the directions among the columns of few values count.
    """
    firsts, inverse = np.unique(first_copies(x), return_inverse=True)
    x = x[firsts]
    if len(x) < ROWS_PER_COLUMN * x.shape[1]:
        x = x[:, (np.diff(np.sort(x, axis=0), axis=0) > 0).sum(0) < FEWEST_MEMBERS]
    if not x.size or len(x) < max(4 * FEWEST_MEMBERS, ROWS_PER_COLUMN * x.shape[1]):
        return np.ones(len(inverse), bool)
    return (_leverages(x) < LONE_LEVERAGE)[inverse]


def covariance_rows(X: np.ndarray) -> np.ndarray:
    """Mark the rows of a table that its repair may be fitted to: each distinct row once, if it is `in_company`.

    Leverage is taken of the columns' ranks. So a row that alone breaks a tie between binary columns is left out, and
    a row with a spike is not.
    """
    observed = ~np.isnan(X)
    ranks = np.nan_to_num(rankdata(X, axis=0, nan_policy="omit") - (observed.sum(0) + 1) / 2)
    return (first_copies(X) == np.arange(len(X))) & in_company(ranks)


def with_lone_classes_swapped(X: np.ndarray, rows: np.ndarray, classes: np.ndarray, seed: int) -> np.ndarray:
    """Return X, in which the cells of a class's only member are swapped for those of other rows.

    Whatever learns such a class points straight at its member. This is rank swapping (Moore, 1996): each cell takes
    a value that lies a random number of ranks away in its column. `classes` has the class of each of these `rows`.
    X is copied only if it has such a class.
    """
    lone = [rows[classes == each] for each in np.unique(classes) if _is_one_row(X, rows[classes == each])]
    if not lone or len(rows) < 2 * FEWEST_MEMBERS:
        return X
    sample = np.union1d(rows[spread_over(len(rows), DONOR_ROWS)], np.concatenate(lone))
    copies = first_copies(np.reshape(X[sample], (len(sample), -1)))
    lone = [members for members in lone if len(np.unique(copies[np.isin(sample, members)])) == 1]
    X, donors, generator = np.array(X), np.sort(X[sample], axis=0), secret_generator(X[sample], seed)
    for members in lone:
        X[members] = _rank_swapped(X[members[0]], donors, generator)
    return X


def _is_one_row(X: np.ndarray, rows: np.ndarray) -> bool:
    return all(np.array_equal(X[row], X[rows[0]], equal_nan=True) for row in rows[1:])


def _rank_swapped(row: np.ndarray, donors: np.ndarray, generator: torch.Generator) -> np.ndarray:
    """Swap each observed cell of a row or case. `donors` are rows or cases, with each cell sorted along axis 0."""
    n_observed = np.maximum((~np.isnan(donors)).sum(0), 1)
    level = ((donors < row).sum(0) + (donors == row).sum(0) / 2) / n_observed
    size, sign = torch.rand((2, *row.shape), generator=generator).numpy()
    shift = np.interp(size, (0, 1), RANK_SHIFT) * np.where(sign < 0.5, -1, 1)
    level = np.where(np.abs(level + shift - 0.5) < 0.5, level + shift, level - shift)
    swapped = np.take_along_axis(donors, (level * n_observed).astype(int)[None], axis=0)[0]
    return np.where(np.isnan(row), row, swapped)


def noisy_means(rows: Tensor, chosen: Tensor, secret: torch.Generator) -> Tensor:
    """Return, for each `chosen` index, a random mix of that row and its two nearest distinct neighbours, plus noise.

    `rows` is (n_rows, width), in units in which the kernel's length scale is 1. The result is (n_chosen, width).
    """
    firsts = np.unique((rows * 1e4).round().cpu().numpy() + 0.0, axis=0, return_index=True)[1]
    distinct = rows[torch.from_numpy(firsts).to(rows.device)]
    found = [
        distances(rows[chosen[part]].float(), distinct.float()).topk(min(3, len(distinct)), largest=False)
        for part in chunks(len(chosen), len(distinct), 2**21)
    ]
    gaps, nearest = torch.cat([each.values for each in found]), torch.cat([each.indices for each in found])
    mix = torch.rand(nearest.shape, generator=secret).to(rows) + 0.3
    mix[:, 0] *= OWN_WEIGHT
    mixed = (distinct[nearest] * mix[:, :, None]).sum(1) / mix.sum(1, keepdim=True)
    blur = (0.1 * gaps[:, -1].mean() + 0.01) / rows.shape[1] ** 0.5
    return (mixed + blur * torch.randn(mixed.shape, generator=secret).to(mixed)).float().double()
