"""Work out everything that the report shows."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import leaves_list, linkage

from rvnn.data.observations import Observations
from rvnn.devices import placed_model
from rvnn.files.tables.writing import check_outputs
from rvnn.fitting.splits.dependence import Clues
from rvnn.model.arrays import finite_or_nan, spread_over
from rvnn.model.fitted import Model
from rvnn.model.repair.inspection import repair_observations
from rvnn.model.repair.marginals import standardize
from rvnn.model.repair.recordings import instants
from rvnn.monitoring.diagnostics import FrequencyResponse, corrected_matrix, estimated_covariance, filter_responses
from rvnn.monitoring.directions import direction
from rvnn.monitoring.health import sensors_of
from rvnn.monitoring.health.residuals import as_rows, rows_a_case
from rvnn.monitoring.scores import LEVEL
from rvnn.monitoring.shapley import MOST_RANKED, explain, fixed_output
from rvnn.workflows.check import Checked, check_rows
from rvnn.workflows.clues import read_for_scoring
from rvnn.workflows.damage import Damage, draws_of
from rvnn.workflows.reading import Use, open_model, targets_of
from rvnn.workflows.scores import Verdict, fraction_trained_on, judge, under_damage
from rvnn.workflows.watch import trusted_cells

if TYPE_CHECKING:
    from rvnn.estimators.held_out import HeldOut

SHOWN_CELLS, PROBED_CELLS = 2_000_000, 16_000  # The second is for what predicts the same rows many times.
FEWEST_PROBED, FEWEST_RANKED = 100, 20
MOST_STRETCHES, DRIFT_CELLS = 60, 400_000  # of the picture of the residuals
N_LEADING, LEAST_LEADING = 8, 0.1  # So many features get a direction, if they have this fraction of the top importance.
MOST_DRAWN = 2000  # features in a matrix; more are drawn as every nth


@dataclass(frozen=True)
class Results:
    verdict: Verdict
    held_out: bool  # The rows are training data, each scored by members that never saw it.
    fraction_seen: float | None  # Otherwise, the fraction of them that the model was trained on.
    n_probed: int  # rows behind the curves
    curves: dict[str, list[float]]


@dataclass(frozen=True)
class Inside:
    """The matrices are in z-scores, with correlated features next to each other."""

    names: list[str]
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
    draws: dict[str, tuple[np.ndarray, np.ndarray]]  # as from `draws_of`
    about: pd.DataFrame  # the file and the first row of each case in `damage`
    ranking: pd.DataFrame  # of the features, by their Shapley values
    directions: dict[str, str]  # of the leading ones' effects, for a table
    views: dict[str, float]
    evoked: dict[str, pd.DataFrame]
    checked: Checked
    drift: pd.DataFrame
    inside: Inside


def _few(X: Observations, rows: np.ndarray, cells: int) -> np.ndarray:
    return rows[spread_over(len(rows), max(FEWEST_PROBED, cells // X.row_size))]


def _new_results(model: Model, X: Observations, y: np.ndarray, clues: Clues) -> Results | None:
    if not len(labelled := np.flatnonzero(pd.notna(y))):
        return None
    shown, probed = (_few(X, labelled, cells) for cells in (SHOWN_CELLS, PROBED_CELLS))
    return Results(
        verdict=judge(model, X[shown], y[shown], clues.take(shown)),
        held_out=False,
        fraction_seen=fraction_trained_on(model, X),
        n_probed=len(probed),
        curves=under_damage(model, X[probed], y[probed], None),
    )


def _held_out_results(tested: Model, X: Observations, y: np.ndarray, held_out: "HeldOut") -> Results:
    """Return the fit's own scores. `tested` is the model with the members that gave them."""
    rows, found, probed = held_out.rows, held_out.predictions, _few(X, held_out.rows, PROBED_CELLS)
    if not tested.targets.classify:
        found = replace(found, covered=tested.covers(tested.answer(X[rows], held_out.tester[rows]), found.truth, LEVEL))
    return Results(
        verdict=Verdict(found, held_out.scores, held_out.dependence, held_out.times),
        held_out=True,
        fraction_seen=None,
        n_probed=len(probed),
        curves=under_damage(tested, X[probed], y[probed], held_out.tester[probed]),
    )


def _inside(model: Model, X: Observations) -> Inside:
    X = model.encoders.nodes(X)
    if model.predictor.column_map:
        z = model.predictor.column_map.predicted(repair_observations(model.predictor.repair, X))
    else:
        with np.errstate(over="ignore"):
            z = standardize(model.predictor.repair.scaling, finite_or_nan(X.values))
    stride = 1 + (z.shape[1] - 1) // MOST_DRAWN
    z = np.ma.masked_invalid(instants(z)[:, ::stride])
    centred = (z - z.mean(0)).filled(0)
    matrices = estimated_covariance(model), *corrected_matrix(model).parts()[1:]
    base, sparse, low_rank = (part[::stride, ::stride] for part in matrices)
    order = (
        leaves_list(linkage(base, "average", "cosine")) if len(base) > 2 and base.any(1).all() else np.arange(len(base))
    )
    ordered = [matrix[np.ix_(order, order)] for matrix in (centred.T @ centred / len(z), base, sparse, low_rank)]
    names = np.array(model.node_names[::stride], object)[order].tolist()
    return Inside(names, ordered[0], ordered[1], ordered[2], ordered[3], filter_responses(model))


def _views_used(model: Model) -> dict[str, float]:
    """Return the stacking's weight on each view. A view of several parts splits it by its readout's squared weights."""
    predictor, used = model.predictor, defaultdict[str, float](float)
    for readout, weight in zip(predictor.readouts, predictor.stacking.weights, strict=True):
        names = predictor.front_ends[readout.front_end].describe(model.inputs.sampling_rate)
        slopes = readout.describe().input_weights
        strengths = (
            np.ones(len(names))
            if slopes is None
            else np.square(slopes).reshape(len(slopes), len(names), -1).sum((0, 2)) + 1e-300
        )
        for name, strength in zip(names, strengths, strict=True):
            used[name] += weight * strength / strengths.sum()
    return {name: weight for name, weight in used.items() if weight > 0.005}


def _evoked(model: Model, damage: Damage, y: pd.Series, views: dict[str, float]) -> dict[str, pd.DataFrame]:
    """If the waveform counts: for the two channels on which the classes differ most, each class's mean one."""
    if not model.targets.classify or y.nunique() < 2 or sum(w for name, w in views.items() if "waveform" in name) < 0.2:
        return {}
    X, labels = damage.repaired - damage.repaired.mean(2, keepdims=True), y.dropna().unique()[:8]
    means = np.stack([X[(y == label).to_numpy()].mean(0) for label in labels])
    contrast = means.var(0).mean(1) / (X.var((0, 2)) + 1e-300)
    rate, offset = model.inputs.sampling_rate, (model.reading or {}).get("event_offset") or 0
    time = pd.Index((np.arange(X.shape[2]) + offset) / (rate or 1), name="seconds" if rate else "sample")
    return {
        model.inputs.names[index]: pd.DataFrame(means[:, index].T, time, labels) for index in np.argsort(-contrast)[:2]
    }


def _drift(model: Model, X: Observations, first_rows: np.ndarray) -> pd.DataFrame:
    """Return each number's median residual in each stretch of the rows, by the stretch's first row."""
    if not model.predictor.repair.gaussian:
        return pd.DataFrame()
    cases, encoders = spread_over(len(X), max(FEWEST_PROBED, DRIFT_CELLS // X.row_size)), model.encoders
    by_node = sensors_of(model).residuals(as_rows(X[cases]))
    names = np.array(model.inputs.names, object)[encoders.numbers]
    residuals = pd.DataFrame(by_node[:, encoders.first_nodes[encoders.numbers]], columns=names)
    parts = np.array_split(np.arange(len(residuals)), min(MOST_STRETCHES, max(1, len(residuals) // 10)))
    starts = [first_rows[cases[part[0] // rows_a_case(X)]] for part in parts]
    return pd.DataFrame([residuals.iloc[part].median() for part in parts], starts)


def _leading_features(model: Model, X: Observations) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the ranking of the features, and the directions of the first few."""
    X = X[spread_over(len(X), int(np.clip(PROBED_CELLS // X.row_size // 2, FEWEST_RANKED, MOST_RANKED)))]
    found, names = explain(model, X, fixed_output(model)), model.inputs.names
    ranking = found.ranking(names)
    leading = (
        ranking.index[ranking["importance"] > LEAST_LEADING * ranking["importance"].max()][:N_LEADING]
        if X.ndim == 2
        else []
    )
    return ranking, {name: direction(model, X.substituted, found, names.index(name)) for name in leading}


def _examine(model: Model, X: Observations, about: pd.DataFrame, device: str, results: Results | None) -> Findings:
    shown, working = _few(X, np.arange(len(X)), SHOWN_CELLS), placed_model(model, device)
    damage = Damage.of(X[shown], working)
    views = _views_used(model)
    ranking, directions = _leading_features(working, X)
    first_rows = about["first_row"].to_numpy()
    return Findings(
        model=model,
        files=[file.name for file in about["file"].unique()],
        n_rows=len(X),
        results=results,
        damage=damage,
        draws=draws_of(X, model),
        about=about.iloc[shown],
        ranking=ranking,
        directions=directions,
        views=views,
        evoked=_evoked(model, damage, about["y"].iloc[shown], views),
        checked=check_rows(model, X, about),
        drift=_drift(model, X, first_rows),
        inside=_inside(model, X[shown]),
    )


def examine_fit(
    model: Model, X: Observations, about: pd.DataFrame, device: str, held_out: "HeldOut | None"
) -> Findings:
    """Examine a model on its training data. `about` has each row's y, file, first_row and last_row."""
    results = None
    if held_out:
        tested = placed_model(held_out.tested_model(model), device)
        results = _held_out_results(tested, X, about["y"].to_numpy(), held_out)
    return _examine(model, X, about, device, results)


def report(use: Use, output: Path) -> Findings:
    """`output` is only checked here, before any work is spent."""
    check_outputs([output], [use.model, *use.data])
    model = open_model(use)
    examples, clues = read_for_scoring(model, use, need_target=False)
    working = placed_model(model, use.device)
    results = _new_results(working, trusted_cells(examples), targets_of(working, examples), clues)
    return _examine(model, examples.X, examples.about, use.device, results)
