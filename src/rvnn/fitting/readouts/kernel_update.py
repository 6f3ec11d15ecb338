"""Teach a kernel readout new rows, from the sums that it kept of the old ones."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rvnn.devices import as_tensor, as_tensors
from rvnn.fitting.disclosure import secret_noise
from rvnn.fitting.linalg import gram_matrix, jittered_cholesky, solve_ridge
from rvnn.fitting.readouts import UpdateStep
from rvnn.fitting.readouts.kernel import ROUNDING, centre_similarity, draw_centres, penalty, solve, weighted_rows
from rvnn.model.arrays import to_numpy
from rvnn.model.features import View
from rvnn.model.linalg.kernels import distances
from rvnn.model.readouts.kernel import KernelReadout, Sums

N_STAND_INS = 1500  # About three times the terms of the sums, so that no stand-in is alone in any direction.
LEAST_GAP = 0.01  # A stand-in lies as far from its centre as the next centre does, and this much further.
INVERSION_RIDGE = 0.02  # A fraction of the prior. It bounds the stand-ins' targets where they say next to nothing.
ROWS_A_CENTRE = 3  # A centre is a mean of this many rows, so the new rows give no more centres than this allows.


def root_of(moments: Tensor) -> Tensor:
    """Return R with RᵀR = moments. It is rounded to float32 for the file, and RᵀR stays positive semi-definite."""
    ridge = ROUNDING * moments.diagonal().mean() * torch.eye(len(moments)).to(moments)
    return jittered_cholesky(moments + ridge).T.contiguous().float().double()


def stand_in_moments(readout: KernelReadout, n_rows: float, prior: Tensor) -> Tensor:
    """Return sums of products that lead `solve` back to the readout's weights, in place of those of the fit's rows.

    They are taken over stand-ins, which lie scattered about the centres and together weigh as much as those rows. With
    G their Gram matrix, P the prior and w the weights, a stand-in's target is its features times w + G⁻¹ P w. That
    undoes the shrinkage which solving applies again.

    The scatter is seeded by the weights. An updated file no longer has them, so nobody can subtract these sums from
    it, and be left with the new rows'.
    """
    centres, fitted = readout.centres[0], readout.weights[0]
    gaps = distances(centres, centres).topk(min(2, len(centres)), largest=False).values[:, -1:] + LEAST_GAP
    chosen = torch.arange(N_STAND_INS) % len(centres)
    noise = torch.from_numpy(secret_noise(fitted.numpy(), (N_STAND_INS, len(centres))))
    scatter = noise @ (centres - centres.mean(0))
    scatter *= gaps[chosen] / scatter.norm(dim=1, keepdim=True).clamp(min=1e-12)
    gram = gram_matrix(readout.expand((centres[chosen] + scatter)[None])[0]) * (n_rows / N_STAND_INS)
    lifted = fitted + solve_ridge(gram, prior @ fitted, INVERSION_RIDGE * prior)
    cross = gram @ lifted
    return torch.cat([torch.cat([gram, cross], 1), torch.cat([cross.T, lifted.T @ cross], 1)])


def old_root(readout: KernelReadout, sums: Sums) -> Tensor:
    """Return the root of the sums that an update goes on from: the stand-ins', if it is the first."""
    if sums.root is not None:
        return sums.root
    assert sums.n_rows is not None, "Sums with no root have the weight of the fit's rows."
    return root_of(stand_in_moments(readout, sums.n_rows, penalty(readout, sums.kernel_ridge, sums.line_ridge)))


def renew_centres(
    readout: KernelReadout, root: Tensor, x: Tensor, fraction: float, generator: torch.Generator
) -> tuple[KernelReadout, Tensor]:
    """Move this fraction of the centres among the new rows x. Also returns the old rows' moments under the new centres.

    `root` is that of the old moments. An old row's similarity to a new centre is the Nyström interpolation of its
    similarities to the old ones: k(x, new) ≈ k(x, old) K(old, old)⁻¹ K(old, new).
    """
    old = readout.centres[0]
    if count := min(int(fraction * len(old)), len(x) // ROWS_A_CENTRE):
        fresh = draw_centres((x - readout.origin) @ readout.filter[0], count, generator)
        kept = torch.randperm(len(old), generator=generator)[count:]
        carried = root[:, : len(old)] @ torch.linalg.solve(centre_similarity(readout), readout.similarity(old, fresh))
        root = torch.cat([root[:, kept], carried, root[:, len(old) :]], 1)
        readout = replace(readout, centres=torch.cat([old[kept], fresh])[None])
    return readout, root.T @ root


def _shared_out(moments: Tensor, intercept: int, step: UpdateStep) -> tuple[Tensor, Tensor]:
    """Return the old rows' moments and the new rows' weights, scaled so that the new have the step's fraction.

    Together they weigh as much as the faded old rows and all the new ones, against which the penalty is set. The
    moment at the index of the `intercept` is the old rows' whole weight.
    """
    old = float(moments[intercept, intercept])
    total = step.retained * old + step.n_rows
    weights = as_tensor(step.row_weights, "cpu") * (step.weight * total / len(step.row_weights))
    return moments * ((1 - step.weight) * total / old), weights


def learn_kernel(
    readout: KernelReadout, view: View, responses: np.ndarray, step: UpdateStep
) -> tuple[KernelReadout, np.ndarray]:
    """Take a step of recursive least squares with forgetting: fade the old moments, add the new rows', and solve."""
    readout, x, y = as_tensors(readout, "cpu"), as_tensor(view.flat, "cpu"), as_tensor(responses, "cpu")
    sums, warp = readout.sums, readout.target_warp
    assert sums, "Only the readouts that test a fit lack sums."
    readout, old = renew_centres(readout, old_root(readout, sums), x, step.weight, torch.Generator().manual_seed(0))
    old, weights = _shared_out(old, readout.weights.shape[1] - 1, step)
    rows = weighted_rows(readout, x, warp.warp.transform(y) if warp else y, weights)
    prior = penalty(readout, sums.kernel_ridge, sums.line_ridge)
    first, last = rows[: step.n_first], rows[step.n_first :]
    early = old + first.T @ first
    outputs = replace(readout, weights=solve(early, prior)[None]).outputs(View(x[step.n_first :, :, None], x))
    moments = early + last.T @ last
    if warp:
        warp = replace(warp, low=warp.low.minimum(y.amin(0)), high=warp.high.maximum(y.amax(0)))
    sums = replace(sums, root=root_of(moments), n_rows=None)
    learned = replace(readout, weights=solve(moments, prior)[None], target_warp=warp, sums=sums)
    return to_numpy(learned), to_numpy(outputs)
