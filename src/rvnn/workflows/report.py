"""Work out everything that the report shows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from rvnn.devices import placed_model
from rvnn.files.writing import check_outputs
from rvnn.model.arrays import finite_or_nan, spread_over
from rvnn.model.diagnostics import FrequencyResponse, filter_responses, matrices
from rvnn.model.fitted import Model
from rvnn.workflows.damage import Damage
from rvnn.workflows.reading import Use, open_model, read_examples
from rvnn.workflows.scores import Verdict, costs_of_losing, judge, share_trained_on, under_damage

SHOWN_CELLS, PROBED_CELLS = 2_000_000, 16_000  # The second is for what predicts the same rows many times.
FEWEST_PROBED = 100
MOST_DRAWN = 2000  # features in a matrix; more are drawn as every nth


@dataclass(frozen=True)
class Results:
    verdict: Verdict
    held_out: bool  # The rows are training data, each scored by members that never saw it.
    share_seen: float | None  # Otherwise, the share of them that the model was trained on.
    n_probed: int  # rows behind the next two
    curves: dict[str, list[float]]
    costs: dict[str, float]


@dataclass(frozen=True)
class Inside:
    """The matrices are in scores."""

    sample_covariance: np.ndarray
    base: np.ndarray
    sparse: np.ndarray
    low_rank: np.ndarray
    responses: FrequencyResponse


@dataclass(frozen=True)
class Findings:
    model: Model
    files: list[str]
    n_rows: int
    results: Results | None  # None if the data has no target
    damage: Damage
    about: pd.DataFrame  # the file and the first row of each case in `damage`
    inside: Inside


def _few(X: np.ndarray, rows: np.ndarray, cells: int) -> np.ndarray:
    return rows[spread_over(len(rows), max(FEWEST_PROBED, cells // X[0].size))]


def _results(model: Model, X: np.ndarray, y: np.ndarray, fold: np.ndarray | None) -> Results | None:
    def part(cells: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        rows = _few(X, usable, cells)
        return X[rows], y[rows], None if fold is None else fold[rows]

    if not len(usable := np.flatnonzero(pd.notna(y) & (fold is None or fold >= 0))):
        return None
    probed = part(PROBED_CELLS)
    return Results(
        verdict=judge(model, *part(SHOWN_CELLS)),
        held_out=fold is not None,
        share_seen=share_trained_on(model, X) if fold is None else None,
        n_probed=len(probed[0]),
        curves=under_damage(model, *probed),
        costs=costs_of_losing(model, *probed),
    )


def _inside(model: Model, X: np.ndarray) -> Inside:
    stride, rows = 1 + (X.shape[1] - 1) // MOST_DRAWN, np.moveaxis(X, 1, -1).reshape(-1, X.shape[1])
    with np.errstate(over="ignore"):
        z = np.ma.masked_invalid(model.predictor.repair.scaling.scores(finite_or_nan(rows))[:, ::stride])
    centred = (z - z.mean(0)).filled(0)
    base, sparse, low_rank = (part[::stride, ::stride] for part in matrices(model))
    return Inside(centred.T @ centred / len(z), base, sparse, low_rank, filter_responses(model))


def examine(model: Model, X: np.ndarray, about: pd.DataFrame, device: str, fold: np.ndarray | None = None) -> Findings:
    """`about` has each row's y, file and first_row. `fold` comes from the fit, if these rows were its data."""
    shown, working = _few(X, np.arange(len(X)), SHOWN_CELLS), placed_model(model, device)
    return Findings(
        model=model,
        files=[file.name for file in about["file"].unique()],
        n_rows=len(X),
        results=_results(working, X, about["y"].to_numpy(), fold),
        damage=Damage.of(X[shown], working.predictor.repair),
        about=about.iloc[shown],
        inside=_inside(model, X[shown]),
    )


def report(use: Use, output: Path) -> Findings:
    """`output` is only checked here, before any work is spent."""
    check_outputs([output], [use.model, *use.data])
    model = open_model(use)
    examples = read_examples(model, use, need_target=False)
    return examine(model, examples.X, examples.about, use.device)
