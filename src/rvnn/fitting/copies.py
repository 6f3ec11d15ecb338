"""Ever more damaged copies of the training cases, as a front end sees them."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import torch
from torch import Tensor

from rvnn.data.censoring import substituted
from rvnn.model.arrays import like
from rvnn.model.features import FrontEnd, View
from rvnn.model.features.summaries import Summaries, lost_channels
from rvnn.model.repair import Repair, Repaired
from rvnn.model.repair.inspection import repair_observations
from rvnn.model.repair.marginals import standardize

MOST_HIDDEN = 0.3  # A copy of a row hides each cell or channel at a rate drawn from 0 to this.
N_GAP_SETS = 3


def repair_for_training(repair: Repair, X: np.ndarray) -> Repaired:
    """Recordings go on in float32, but only once they are centred: an offset would use up its digits."""
    if X.ndim == 2:
        return repair_observations(repair, X)
    return repair.repair(standardize(repair.scaling, like(repair.scaling.centre, substituted(X))).float().contiguous())


def _rand(z: Tensor, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.rand(shape, generator=generator).to(z.device)


def _hide(z: Tensor, generator: torch.Generator) -> Tensor:
    """Which nodes to hide in each row, (n_rows, n_nodes). A row never loses them all."""
    hidden = _rand(z, z.shape[:2], generator) < MOST_HIDDEN * _rand(z, (len(z), 1), generator)
    return hidden & ~hidden.all(1, keepdim=True)


def _with_gaps(z: Tensor, generator: torch.Generator) -> Tensor:
    """Give half of the channels of each case one gap, up to half the window long."""
    start, length, hit = _rand(z, (3, *z.shape[:2], 1), generator)
    since = (torch.arange(z.shape[2], device=z.device) / z.shape[2] - start) % 1
    return z.masked_fill((since < length / 2) & (hit < 0.5) & (z.shape[2] >= 4), torch.nan)


def _summary_copies(
    front_end: Summaries, repaired: Repaired, generator: torch.Generator
) -> Iterator[tuple[View, Repaired]]:
    """Summaries are costly, so the copies share a few sets of gaps, and differ in the channels that they hide."""
    z, versions = repaired.trusted, []
    for index in count():
        if index < N_GAP_SETS:
            seen = _with_gaps(z, generator) if index else z
            versions.append((front_end.unfilled(seen), lost_channels(seen)))
        view, lost = versions[index % N_GAP_SETS]
        lost = lost | _hide(z, generator) if index else lost
        yield front_end.filled(view, lost), repaired.losing(lost[:, :, None]) if index else repaired


def damaged_copies(
    front_end: FrontEnd, repaired: Repaired, generator: torch.Generator
) -> Iterator[tuple[View, Repaired]]:
    """Yield the cases as they came, then one damaged copy after another, each with the front end's view of it."""
    if isinstance(front_end, Summaries):
        yield from _summary_copies(front_end, repaired, generator)
    copy = repaired
    while True:
        yield front_end.view(copy), copy
        hidden = _hide(repaired.measured, generator)
        copy = repaired.losing(hidden if repaired.measured.ndim == 2 else hidden[:, :, None])
