"""The training set, and the views of it that the readouts are fitted to."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rvnn.fitting.copies import damaged_copies, repair_for_training
from rvnn.fitting.plan import Plan
from rvnn.fitting.settings import Settings
from rvnn.model.arrays import CHUNK_CELLS, chunks, spread_over
from rvnn.model.features import FrontEnd
from rvnn.model.repair import Repair
from rvnn.progress import Progress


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

    def members(self, settings: Settings) -> int:
        return int(self.fold.max()) + 1 if settings.ensemble else 1


@dataclass(frozen=True)
class Examples:
    """Member m of an ensemble trains on the rows whose fold is not m."""

    signals: Tensor  # (n_copies, n_rows, n_nodes, n_values + 1): a view, then its doubt; the first copy is as it came
    targets: Tensor  # as in `Data`
    weights: Tensor
    fold: Tensor


@dataclass(frozen=True)
class Task:
    """What the closed-form readouts learn. Tensors have one entry for each case."""

    targets: Tensor  # class indicators or standardised values, (n_cases, n_outputs)
    weights: Tensor
    allowed: Tensor  # (members, n_cases): those that each member may learn from
    classify: bool


@dataclass(frozen=True)
class Panel:
    """Some of the rows in every front end's view, as they came and in a few damaged copies."""

    places: np.ndarray  # in `Data.rows`
    values: list[Tensor]  # for each front end, (n_copies, n_rows, n_nodes, n_values)
    uncertainty: Tensor  # of the first front end, (n_copies, n_rows, n_nodes)


def task_of(data: Data, places: np.ndarray, settings: Settings) -> Task:
    targets, weights, fold = (
        torch.from_numpy(each[places]).to(settings.device) for each in (data.targets, data.weights, data.fold)
    )
    classify = not targets.is_floating_point()
    targets = functional.one_hot(targets, data.n_outputs) if classify else targets
    allowed = fold != torch.arange(data.members(settings), device=fold.device)[:, None]
    return Task(targets.double(), weights, allowed | ~allowed.any(1, keepdim=True), classify)


def _store(
    pools: dict[int, Tensor], key: int, shape: tuple[int, int], copy: int, rows: np.ndarray, values: Tensor
) -> None:
    """Put values in a pool of `shape` copies and rows, which is made when it is first needed."""
    if key not in pools:
        pools[key] = torch.empty(*shape, *values.shape[1:], device=values.device)
    pools[key][copy, rows] = values.float()


def gather_examples(
    data: Data, repair: Repair, front_ends: list[FrontEnd], plan: Plan, generator: torch.Generator, progress: Progress
) -> tuple[Examples, Panel]:
    """Every row in the first front end's view, and the panel's in all."""
    n_rows, pools, done = len(data.rows), {}, 0  # type: ignore[var-annotated]
    panel = spread_over(n_rows, plan.validation_rows)
    for places, n_viewed in (panel, plan.validation_copies), (np.setdiff1d(np.arange(n_rows), panel), 0):
        for chunk in chunks(len(places), max(64, data.X[0].size), 2 * CHUNK_CELLS):
            copies = damaged_copies(
                front_ends[0], repair_for_training(repair, data.X[data.rows[places[chunk]]]), generator
            )
            for copy, (view, repaired) in enumerate(islice(copies, plan.n_copies)):
                signal = torch.cat([view.values, view.uncertainty[:, :, None]], 2)
                _store(pools, 0, (plan.n_copies, n_rows), copy, places[chunk], signal)
                for key, front_end in enumerate(front_ends[1:] if copy < n_viewed else [], 1):
                    _store(
                        pools,
                        key,
                        (n_viewed, len(panel)),
                        copy,
                        np.arange(len(panel))[chunk],
                        front_end.view(repaired).values,
                    )
            done += len(places[chunk])
            progress("Repairing", done / n_rows)
    signals = pools.pop(0)
    first = signals[: plan.validation_copies, panel]
    columns = (
        torch.from_numpy(each).to(signals.device) for each in (data.targets, data.weights.astype(np.float32), data.fold)
    )
    return Examples(signals, *columns), Panel(panel, [first[..., :-1], *pools.values()], first[..., -1])
