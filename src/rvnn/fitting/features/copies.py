"""Simulate damage: copies of the training cases in which more is hidden, and then repaired."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import torch
from torch import Tensor

from rvnn.data.observations import Observations
from rvnn.model.arrays import like
from rvnn.model.features import FrontEnd, View
from rvnn.model.features.summaries import Summaries, lost_channels
from rvnn.model.repair import Repair, Repaired
from rvnn.model.repair.marginals import standardize

MOST_HIDDEN = 0.3  # A copy of a row hides each cell or channel at a rate drawn from 0 to this.
N_GAP_SETS = 3  # Summaries are costly, so the copies of recordings take turns at this many sets of gaps in time.
SHORTEST_GAPPED = 4  # A case of fewer samples gets no gaps.

Copies = Iterator[tuple[View, Repaired]]  # the cases as they came, and then one damaged copy after another


def repair_for_training(repair: Repair, X: Observations) -> Repaired:
    """Repair X. Recordings go on in float32, but only once they are centred: an offset would use up its digits."""
    z = standardize(repair.scaling, like(repair.scaling.centre, X.substituted))
    return repair.repair(z if X.ndim == 2 else z.float().contiguous(), X)


def _uniform(z: Tensor, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.rand(shape, generator=generator).to(z.device)


def _hide(z: Tensor, generator: torch.Generator, owners: np.ndarray | None = None) -> Tensor:
    """Draw which nodes to hide in each row, (n_rows, n_nodes). A row never loses them all.

    The nodes of one column go together, given the `owners`: the index of each node's column.
    """
    columns = np.unique(np.arange(z.shape[1]) if owners is None else owners, return_inverse=True)[1]
    hidden = _uniform(z, (len(z), columns.max() + 1), generator) < MOST_HIDDEN * _uniform(z, (len(z), 1), generator)
    return (hidden & ~hidden.all(1, keepdim=True))[:, torch.from_numpy(columns).to(z.device)]


def _with_gaps(z: Tensor, generator: torch.Generator) -> Tensor:
    """Give half of the channels of each case one gap, up to half the window long."""
    start, length, hit = _uniform(z, (3, *z.shape[:2], 1), generator)
    since = (torch.arange(z.shape[2], device=z.device) / z.shape[2] - start) % 1
    return z.masked_fill((since < length / 2) & (hit < 0.5) & (z.shape[2] >= SHORTEST_GAPPED), torch.nan)


def summary_copies(front_end: Summaries, repaired: Repaired, generator: torch.Generator) -> Copies:
    """Yield copies that have gaps in time, and lack whole channels."""
    z, versions = repaired.trusted, []
    for index in count():
        if index < N_GAP_SETS:
            seen = _with_gaps(z, generator) if index else z
            versions.append((front_end.unfilled(seen), lost_channels(seen)))
        view, lost = versions[index % N_GAP_SETS]
        lost = lost | _hide(z, generator) if index else lost
        yield front_end.filled(view, lost), repaired.losing(lost[:, :, None]) if index else repaired


def hidden_copies(
    front_end: FrontEnd, repaired: Repaired, generator: torch.Generator, owners: np.ndarray | None = None
) -> Copies:
    """Yield copies that lack cells of a table, or whole channels of recordings."""
    copy = repaired
    while True:
        yield front_end.view(copy), copy
        hidden = _hide(repaired.measured, generator, owners)
        copy = repaired.losing(hidden if repaired.measured.ndim == 2 else hidden[:, :, None])
