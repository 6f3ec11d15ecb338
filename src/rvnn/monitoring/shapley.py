"""Each feature's Shapley value in a row's answer.

The game is that in which an absent feature is missing: repair imputes it from those that
are present, and with none the model answers its prior. With few features every coalition is predicted. With more,
`N_COALITIONS` are, and they fit a linear stand-in whose own Shapley values follow from the covariance.
"""

from dataclasses import dataclass, fields
from math import comb

import numpy as np
import pandas as pd

from rvnn.data.observations import Observations
from rvnn.model.arrays import chunks, spread_over, to_numpy
from rvnn.model.fitted import Model

MOST_EXACT = 5  # features, which have 30 coalitions besides all and none
N_COALITIONS = 48
RIDGE = 0.1  # of the stand-in, which must not chase the model's curvature
REWEIGHTINGS, SPARSITY = 6, 1.5  # Each slope's prior variance is its last size to this power, as under an L½ penalty.
MOST_RANKED = 300  # rows
MOST_REGRESSED = 16  # Up to this many features, what the stand-in misses is divided by a regression too.


@dataclass(frozen=True)
class Explanation:
    shapley: np.ndarray  # (n_rows, n_features); with the baseline they add up to the answer
    baseline: np.ndarray  # (n_rows,)
    outputs: np.ndarray  # (n_rows,): the index of the class or the target that is explained

    def ranking(self, names: list[str]) -> pd.DataFrame:
        """Return each feature's mean absolute Shapley value, and its standard error, largest first."""
        sizes = np.abs(self.shapley)
        table = {"importance": sizes.mean(0), "error": sizes.std(0) / len(sizes) ** 0.5}
        return pd.DataFrame(table, pd.Index(names, name="feature")).sort_values("importance", ascending=False)


@dataclass(frozen=True)
class _Design:
    """The coalitions of some players."""

    present: np.ndarray  # (n_coalitions, n_players)
    ranks: np.ndarray | None  # likewise: orders of the players, each of which starts with its coalition; None if exact


def _design(n_players: int) -> _Design:
    """Choose the coalitions: all of them, or complementary pairs with sizes as in Kernel SHAP, or random halves."""
    if n_players <= MOST_EXACT:
        return _Design((np.arange(1, max(1, 2**n_players - 1))[:, None] >> np.arange(n_players)) & 1 > 0, None)
    if n_players > MOST_REGRESSED:  # Only the stand-in's slopes are at stake, of which random halves tell the most.
        ranks = np.random.default_rng(0).permuted(np.tile(np.arange(n_players), (N_COALITIONS, 1)), axis=1)
        return _Design(ranks < n_players // 2, ranks)
    half, sizes = N_COALITIONS // 2, np.arange(1, n_players)
    ranks = np.random.default_rng(0).permuted(np.tile(np.arange(n_players), (half, 1)), axis=1)
    kernel = np.cumsum(1 / (sizes * (n_players - sizes)))  # how often Shapley's weights meet each size
    present = ranks < sizes[kernel.searchsorted(kernel[-1] * (np.arange(half) + 0.5) / half), None]
    return _Design(np.r_[present, ~present], np.r_[ranks, n_players - 1 - ranks])


def _exact(present: np.ndarray, gains: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Apply Shapley's formula to the coalitions' gains over the baseline, (n_rows, n_coalitions), and the total."""
    n = present.shape[1]
    weight, sizes = np.array([1 / (n * comb(n - 1, size)) for size in range(n)]), present.sum(1, keepdims=True)
    return gains @ np.where(present, weight[sizes - 1], -weight[sizes]) + total[:, None] / max(n, 1)


def _sparse_slopes(inputs: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Fit a reweighted ridge regression for each row, so that a few large slopes are not smeared over many."""
    emphasis = np.ones((len(inputs), 1, inputs.shape[2]))
    for _ in range(REWEIGHTINGS):
        gram = (inputs * emphasis) @ inputs.mT
        gram += (RIDGE * gram.diagonal(0, 1, 2).mean(1) + 1e-30)[:, None, None] * np.eye(gram.shape[1])
        slopes = np.linalg.solve(gram, gains[:, :, None]).mT @ inputs * emphasis
        emphasis = (np.abs(slopes) / (np.abs(slopes).max(2, keepdims=True) + 1e-300)) ** SPARSITY + 1e-3
    return slopes[:, 0]


def _stand_in(
    design: _Design, z: np.ndarray, covariance: np.ndarray, players: np.ndarray, gains: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a linear function of the imputed row to the `gains`. Returns its Shapley values, and what it misses.

    Under a Gaussian, the k-th node of an order moves the filled row by the k-th column of that order's Cholesky
    factor, times the node's own innovation. `players` has each node's player, and the last gain is that of them all.
    """
    orders = np.argsort(design.ranks[:, players], 1, kind="stable")  # type: ignore[index]
    back = np.argsort(orders, 1)
    factors = np.linalg.cholesky(covariance[orders[:, :, None], orders[:, None]])
    factors = factors[np.arange(len(orders))[:, None, None], back[:, :, None], back[:, None]]
    innovations = np.linalg.solve(factors, z.T)  # (n_orders, n_nodes, n_rows)
    filled = np.concatenate([factors @ (innovations * design.present[:, players, None]), z.T[None]]).transpose(2, 0, 1)
    slopes = _sparse_slopes(filled, gains)
    by_node = ((factors.mT @ slopes.T) * innovations).mean(0).T
    return by_node @ np.eye(design.present.shape[1])[players], gains - (filled @ slopes[:, :, None])[:, :, 0]


def _sampled(model: Model, X: Observations, seen: np.ndarray, design: _Design, gains: np.ndarray) -> np.ndarray:
    """Estimate the Shapley values of rows in which the same features are `seen`."""
    repair, owners = to_numpy(model.predictor.repair), model.encoders.owners
    gaussian, nodes = repair.gaussian, np.flatnonzero(seen[owners])
    coalitions = np.r_[design.present, np.ones((1, seen.sum()))]
    if X.ndim == 2 and gaussian and not gaussian.wide:
        z = np.nan_to_num(repair.scaling.transform(model.encoders.nodes(X).substituted) - gaussian.location)
        z = z.clip(-5, 5)[:, nodes]
        covariance = gaussian.dense()[np.ix_(nodes, nodes)] + 1e-3 * np.eye(len(nodes))
        shapley, missed = _stand_in(design, z, covariance, (seen.cumsum() - 1)[owners[nodes]], gains)
    else:
        shapley = _sparse_slopes(np.broadcast_to(coalitions, (len(X), *coalitions.shape)), gains)
        missed = gains - shapley @ coalitions.T
    if seen.sum() <= MOST_REGRESSED:
        emphasis = np.r_[np.ones(len(design.present)), 100]  # The values must add up.
        shapley = shapley + (missed * emphasis) @ np.linalg.pinv(coalitions * emphasis[:, None]).T
    sizes = np.abs(shapley) + 1e-300
    return shapley + (gains[:, -1] - shapley.sum(1))[:, None] * sizes / sizes.sum(1, keepdims=True)


def _values(model: Model, outputs: np.ndarray) -> np.ndarray:
    return model.targets.values(outputs).reshape(outputs.shape)


def _explain_chunk(model: Model, X: Observations, output: int | None) -> Explanation:
    """Predict every row's coalitions in one batch. Rows with the same observed features have one design."""
    answers = _values(model, model.outputs(X))
    chosen = answers.argmax(1) if output is None else np.full(len(X), output)
    baseline = _values(model, model.targets.prior[None])[0, chosen]
    total, shapley = answers[np.arange(len(X)), chosen] - baseline, np.zeros((len(X), model.inputs.n_features))
    nodes, observed = model.encoders.nodes(X), np.zeros(shapley.shape, bool)
    observed[:, model.encoders.owners] = (~np.isnan(nodes.values) | nodes.known).reshape(*nodes.shape[:2], -1).any(2)
    patterns, pattern_of = np.unique(observed, axis=0, return_inverse=True)
    groups = [(seen, np.flatnonzero(pattern_of == k), _design(seen.sum())) for k, seen in enumerate(patterns)]
    copies = []
    for seen, rows, design in groups:
        present = np.ones((len(design.present), len(seen)), bool)
        present[:, seen] = design.present
        kept = present.reshape(1, *present.shape, *[1] * (X.ndim - 2))
        copies.append(X[rows, None].without(~kept).map(lambda each: each.reshape(-1, *X.shape[1:])))
    predicted = _values(model, model.outputs(Observations.concatenate(copies)))
    for (seen, rows, design), part in zip(
        groups, np.split(predicted, np.cumsum(list(map(len, copies)))[:-1]), strict=True
    ):
        gains = (
            part.reshape(len(rows), len(design.present), part.shape[1])[np.arange(len(rows)), :, chosen[rows]]
            - baseline[rows, None]
        )
        if design.ranks is None:
            shapley[np.ix_(rows, seen)] = _exact(design.present, gains, total[rows])
        else:
            shapley[np.ix_(rows, seen)] = _sampled(model, X[rows], seen, design, np.c_[gains, total[rows]])
    return Explanation(shapley, baseline, chosen)


def explain(model: Model, X: Observations, output: int | None = None) -> Explanation:
    """Explain the class or the target at the index `output`: by default the predicted class or the first target."""
    output = 0 if output is None and not model.targets.classify else output
    size = N_COALITIONS * X.row_size * len(model.encoders.owners) // X.shape[1]
    parts = [_explain_chunk(model, X[rows], output) for rows in chunks(len(X), size, 2**21)]
    return Explanation(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(Explanation)))


def fixed_output(model: Model) -> int | None:
    """Return the index of the second of two classes, or else None. Explained throughout, it keeps the signs steady."""
    return 1 if model.targets.classify and len(model.targets.prior) == 2 else None


def ranking(model: Model, X: Observations) -> pd.DataFrame:
    """Rank the features by their Shapley values in a sample of X's rows."""
    return explain(model, X[spread_over(len(X), MOST_RANKED)]).ranking(model.inputs.names)
