"""Principal component pursuit (Candès, Li, Ma and Wright, 2011), with missing cells."""

from dataclasses import dataclass

import numpy as np

PROJECTION_STEPS = 400  # Fixed, so that a row's result does not depend on the rows beside it.
BLOCK_CELLS = 2**13  # New rows are projected in blocks that stay in the processor's cache.
BALANCE = 1 / 300, 1 / 3  # The penalty moves until the primal over the dual residual is in this range...
PENALTY_STEP = 1.3  # ...by this factor in each iteration.


@dataclass(frozen=True)
class Pursuit:
    low_rank: np.ndarray  # L, (n_rows, n_features)
    sparse: np.ndarray  # S, likewise; 0 where a cell is missing
    components: np.ndarray  # L's right singular vectors, (rank, n_features)
    singular_values: np.ndarray  # (rank,)
    n_iter: int
    converged: bool


def _sparse_part(residual: np.ndarray, observed: np.ndarray, threshold: float) -> np.ndarray:
    """Soft-threshold the observed cells, which is the proximal step of ‖S‖₁. A missing cell's S is free."""
    return residual - observed * residual.clip(-threshold, threshold)


def pursue(x: np.ndarray, weight: float, tol: float, max_iter: int) -> Pursuit:
    """Minimise ‖L‖_* + weight ‖S‖₁, with L + S = x on its finite cells, by ADMM with a balanced penalty."""
    observed = np.isfinite(x)
    x = np.where(observed, x, 0)
    size = np.linalg.norm(x) or 1.0
    penalty = observed.sum() / (4 * np.abs(x).sum()) if x.any() else 1.0
    sparse, dual, n_iter, converged = np.zeros_like(x), np.zeros_like(x), 0, False
    while n_iter < max_iter and not converged:
        n_iter += 1
        left, values, right = np.linalg.svd(x - sparse + dual / penalty, full_matrices=False)
        values = values[values > 1 / penalty] - 1 / penalty
        low_rank = (left[:, : len(values)] * values) @ right[: len(values)]
        before, sparse = sparse, _sparse_part(x - low_rank + dual / penalty, observed, weight / penalty)
        gap = x - low_rank - sparse
        dual += penalty * gap
        primal_error, change = np.linalg.norm(gap) / size, np.linalg.norm(sparse - before)
        converged = bool(max(primal_error, change / size) < tol)
        dual_error = penalty * change / (np.linalg.norm(dual) or 1.0)
        if primal_error > dual_error * BALANCE[1]:
            penalty *= PENALTY_STEP
        elif primal_error < dual_error * BALANCE[0]:
            penalty /= PENALTY_STEP
    return Pursuit(low_rank, sparse * observed, right[: len(values)], values, n_iter, bool(converged))


def project(x: np.ndarray, components: np.ndarray, singular_values: np.ndarray, weight: float) -> np.ndarray:
    """Return the low-rank part a V of new rows, where a minimises ½ Σ a²/σ + weight ‖x - a V‖₁.

    The rows of the pursuit's own L satisfy the same conditions, so a training row gets its L back.
    """
    if not len(singular_values):
        return np.zeros_like(x)
    penalties = np.geomspace(1, 1e3, PROJECTION_STEPS) / singular_values[0]
    gains, growth = 1 / (1 + 1 / np.outer(penalties, singular_values)), penalties[1] / penalties[0]

    def solve(block: np.ndarray) -> np.ndarray:
        """The pursuit's ADMM, with S eliminated and the dual divided by the penalty."""
        observed = np.isfinite(block)
        aim = block = np.where(observed, block, 0)
        dual = np.zeros_like(block)
        for penalty, gain in zip(penalties, gains, strict=True):
            low_rank = (aim @ components.T * gain) @ components
            shifted = low_rank - dual
            clipped = (block - shifted).clip(-weight / penalty, weight / penalty) * observed
            dual = clipped / growth
            aim = shifted + clipped + dual
        return low_rank

    return np.concatenate([solve(block) for block in np.array_split(x, 1 + x.size // BLOCK_CELLS)])
