"""The training set, and the views of it that the readouts are fitted to."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rvnn.fitting.copies import damaged_views, mend_for_training
from rvnn.model.arrays import CHUNK_CELLS, chunks
from rvnn.model.frontends import FrontEnd, View
from rvnn.model.repair import Repair
from rvnn.progress import Progress

MOST_SOLVED = 8000  # examples behind a closed-form readout
MOST_SOLVED_NUMBERS = 2**24


@dataclass(frozen=True)
class Data:
    """Only `rows` of X count, and X itself is never copied whole. The other arrays have one entry for each of them."""

    X: np.ndarray
    rows: np.ndarray
    targets: np.ndarray  # class numbers, (n_rows,), or standardised values, (n_rows, n_outputs)
    weights: np.ndarray  # with mean 1
    fold: np.ndarray
    groups: np.ndarray | None
    n_outputs: int


@dataclass(frozen=True)
class Examples:
    """Member m of an ensemble trains on the rows whose fold is not m."""

    signals: Tensor  # (n_copies, n_rows, n_nodes, n_values + 1): a view, then its doubt; the first copy is as it came
    targets: Tensor  # as in `Data`
    weights: Tensor
    fold: Tensor

    def view(self, copies: Tensor, rows: Tensor) -> View:
        signals = self.signals[copies, rows]
        return View(signals[..., :-1], signals[..., -1])


@dataclass(frozen=True)
class Sample:
    """Some of the examples, sorted by fold, for a closed-form readout. Tensors have one entry for each."""

    copies: Tensor
    rows: Tensor
    targets: Tensor  # class indicators or standardised values, (n_examples, n_outputs)
    weights: Tensor
    fold: Tensor
    n_rows: int
    members: int
    classify: bool


def gather_examples(
    data: Data, repair: Repair, front_end: FrontEnd, n_copies: int, generator: torch.Generator, progress: Progress
) -> Examples:
    device, signals = repair.scaling.centre.device, torch.empty(0)
    for chunk in chunks(len(data.rows), max(64, data.X[0].size), 2 * CHUNK_CELLS):
        mended = mend_for_training(repair, data.X[data.rows[chunk]])
        for copy, (view,) in enumerate(islice(damaged_views([front_end], mended, generator), n_copies)):
            if not signals.numel():
                _, n_nodes, n_values = view.values.shape
                signals = torch.empty(n_copies, len(data.rows), n_nodes, n_values + 1, device=device)
            signals[copy, chunk, :, :-1], signals[copy, chunk, :, -1] = view.values, view.doubt
        progress("Repairing", min(1, chunk.stop / len(data.rows)))
    columns = data.targets, data.weights.astype(np.float32), data.fold
    return Examples(signals, *(torch.from_numpy(each).to(device) for each in columns))


def draw_sample(examples: Examples, n_outputs: int, members: int, generator: torch.Generator) -> Sample:
    """Rows at random, and as many of their copies as there is room for."""
    n_copies, n_rows = examples.signals.shape[:2]
    chosen = torch.randperm(n_rows, generator=generator)[:MOST_SOLVED].to(examples.fold.device)
    room = max(n_rows, MOST_SOLVED_NUMBERS // examples.signals[0, 0].numel())
    places = torch.arange(min(MOST_SOLVED, n_copies * n_rows, room), device=chosen.device)
    places = places[examples.fold[chosen[places % len(chosen)]].argsort(stable=True)]
    rows, classify = chosen[places % len(chosen)], not examples.targets.is_floating_point()
    targets = functional.one_hot(examples.targets[rows], n_outputs).float() if classify else examples.targets[rows]
    return Sample(
        places // len(chosen), rows, targets, examples.weights[rows], examples.fold[rows], n_rows, members, classify
    )
