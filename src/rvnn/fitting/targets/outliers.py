"""Find outlying targets, such as a 1000 typed among tens."""

import numpy as np
import torch

from rvnn.fitting.linalg import solve_ridge
from rvnn.fitting.repair.marginals import fit_warp, quantile_scaling
from rvnn.model.arrays import spread_over

FAR = 4.5  # deviations, on the scale that makes the target nearest to Gaussian, so that a true skew is not far
GAP = 1.6  # An outlier lies at least this many times as far out as the next target.
TAIL_RANKS = 6  # How fast the targets grow over this many ranks shows how heavy their tail is.
MOST_OUTLIERS = 0.02  # A larger fraction of far targets is a part of the distribution.
FEWEST_ROWS = 20  # Fewer targets show no tail.
WARP_REACH = 0.05  # The warp is fitted within this quantile from each end, which no outlier reaches.
REGRESSED_ROWS = 1000  # behind the regression that may explain a far target
LARGEST_KNOWN = 10.0  # Their z-scores are clipped here, so that a spike cannot steer it.


def _stragglers(y: np.ndarray) -> np.ndarray:
    """Return the few rows whose targets stand beyond a gap, far from all the others."""
    x = torch.from_numpy(y[:, None].copy())
    scaling = quantile_scaling(x)
    z = scaling.transform(x)
    warp = fit_warp(z, scaling, WARP_REACH)
    # The side on which a skewed target is bounded must be judged as it is, not stretched.
    distance = (z.abs().minimum(warp.transform(z).abs()) if warp else z.abs())[:, 0].numpy()
    most = max(2, int(MOST_OUTLIERS * len(y)))
    order = np.argsort(-distance)[: most + 1 + TAIL_RANKS]
    far = distance[order] + 1e-9
    growth = far[1 : most + 1] / far[1 + TAIL_RANKS :]  # A heavy tail has wide gaps of its own.
    beyond = far[:most] > np.maximum(FAR, np.maximum(GAP, growth**2) * far[1 : most + 1])
    gaps = np.flatnonzero(beyond & scaling.unsafe(z)[order[:most], 0].numpy())
    return order[: gaps[-1] + 1] if len(gaps) else order[:0]


def _predicted_by_features(X: np.ndarray, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Tell whether a ridge regression on the other rows predicts each of these targets to within a factor of two.

    Targets are measured from the others' mean. A recording's features are its channels' standard deviations.
    """
    others = np.setdiff1d(spread_over(len(y), REGRESSED_ROWS), rows)
    x = torch.from_numpy(np.array(X[np.r_[others, rows]], float))
    x = (x if x.ndim == 2 else x.nan_to_num(0).std(2)).nan_to_num(torch.nan, torch.nan, torch.nan)
    known, asked = quantile_scaling(x).transform(x).nan_to_num(0).split([len(others), len(rows)])
    known, centre = known.clamp(-LARGEST_KNOWN, LARGEST_KNOWN), y[others].mean()
    prior = known.shape[1] * torch.eye(len(known)).to(known)
    dual = solve_ridge(known @ known.T, torch.from_numpy(y[others, None] - centre), prior)
    reach = (asked @ (known.T @ dual))[:, 0].numpy() / (y[rows] - centre)
    return (reach > 0.5) & (reach < 2)


def outlying_targets(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the rows of y, (n_rows, n_targets), that are far from the others in a way that X does not predict."""
    suspects: set[int] = set()
    for column in y.T if len(y) >= FEWEST_ROWS else ():
        if len(rows := _stragglers(column)):
            suspects.update(rows[~_predicted_by_features(X, column, rows)].tolist())
    return np.array(sorted(suspects), int)
