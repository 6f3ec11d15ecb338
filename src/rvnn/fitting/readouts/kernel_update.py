"""Teach a kernel readout new rows, from the sums that it kept of the old ones."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rvnn.devices import as_tensor, as_tensors
from rvnn.fitting.readouts import UpdateStep
from rvnn.fitting.readouts.kernel import centre_similarity, draw_centres, penalty, root_of, solve, weighted_rows
from rvnn.model.arrays import to_numpy
from rvnn.model.features import View
from rvnn.model.readouts.kernel import KernelReadout

ROWS_A_CENTRE = 3  # A centre is a mean of this many rows, so the new rows give no more centres than this allows.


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
    readout, old = renew_centres(readout, sums.root, x, step.weight, torch.Generator().manual_seed(0))
    old, weights = _shared_out(old, readout.weights.shape[1] - 1, step)
    rows = weighted_rows(readout, x, warp.warp.transform(y) if warp else y, weights)
    prior = penalty(readout, sums.kernel_ridge, sums.line_ridge)
    first, last = rows[: step.n_first], rows[step.n_first :]
    early = old + first.T @ first
    outputs = replace(readout, weights=solve(early, prior)[None]).outputs(View(x[step.n_first :, :, None], x))
    moments = early + last.T @ last
    if warp:
        warp = replace(warp, low=warp.low.minimum(y.amin(0)), high=warp.high.maximum(y.amax(0)))
    sums = replace(sums, root=root_of(moments))
    learned = replace(readout, weights=solve(moments, prior)[None], target_warp=warp, sums=sums)
    return to_numpy(learned), to_numpy(outputs)
