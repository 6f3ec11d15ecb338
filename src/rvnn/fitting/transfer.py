"""Move a fitted model to other columns, without any targets."""

from dataclasses import replace

import numpy as np
from sklearn.linear_model import RidgeCV

from rvnn.data.inputs import Inputs
from rvnn.data.observations import Observations
from rvnn.fitting.disclosure import in_company, without_rare_cells
from rvnn.fitting.encoders import fit_encoders
from rvnn.fitting.fit import USUAL_QUANTILE, fit_covariance, rows_to_sample
from rvnn.fitting.readouts.network import on_covariance
from rvnn.fitting.reference import learn_reference
from rvnn.fitting.runtime import fit_settings
from rvnn.fitting.settings import Settings
from rvnn.messages import InputError, notice
from rvnn.model.arrays import spread_over, to_numpy
from rvnn.model.column_map import ColumnMap
from rvnn.model.features import LARGEST_SIGNAL
from rvnn.model.fitted import Model
from rvnn.model.predictor import Predictor
from rvnn.model.repair import Repair, Repaired
from rvnn.model.repair.inspection import repair_observations
from rvnn.model.repair.recordings import instants
from rvnn.monitoring.health.residuals import Sensors

RIDGES = np.geomspace(1e-4, 1e2, 13)  # for each row. Leave-one-out errors choose among them.
MOST_MAPPED_CELLS = 2**22  # of the rows or instants that a map is fitted to, in the old and new columns together
POOR_MAP = 0.3  # A map that explains less of the old columns' variance earns a notice.


def tie_to_columns(model: Model) -> str | None:
    """Name what the model has learned of each one of its columns, or return None if it has only filters."""
    predictor, network = model.predictor, model.network
    if predictor.column_map:
        return "a map from each of its columns"
    if len(predictor.readouts) > 1 or not network.head.takes_any_nodes:
        return "weights for each of its columns"
    if model.inputs.n_times and not predictor.front_ends[0].n_times:  # Only summaries take cases of any length.
        return "a summary of each of its channels"
    return "the corrections E_s and E_l, which belong to its columns" if network.is_corrected else None


def _as_rows(repaired: Repaired) -> np.ndarray:
    return instants(repaired.imputation.values.clip(-LARGEST_SIGNAL, LARGEST_SIGNAL))


def _fit_map(model: Model, repair: Repair, X: Observations, paired: Observations) -> tuple[ColumnMap, float]:
    """Return a ridge regression from the new nodes to the old, and its leave-one-out R².

    A row that is alone in some direction is left out, since the weights along that direction would spell it.
    """
    some = np.flatnonzero(~X.empty & ~paired.empty)
    if len(some) < 2:
        raise InputError("Fewer than two rows have values in both X_new and paired.")
    some = some[spread_over(len(some), max(2, MOST_MAPPED_CELLS // (X.row_size + paired.row_size)))]
    new = _as_rows(repair_observations(repair, without_rare_cells(X[some])))
    old = _as_rows(model.predictor.repaired(without_rare_cells(paired[some])))
    if X.ndim == 2 and (kept := in_company(new) & in_company(old)).sum() > 1:
        new, old = new[kept], old[kept]
    ridge = RidgeCV(RIDGES * len(new)).fit(new, old)
    explained = 1 + float(ridge.best_score_) / (old.var(0).mean() or 1)
    weights, intercept = ridge.coef_.reshape(old.shape[1], -1).T, np.atleast_1d(ridge.intercept_)
    return ColumnMap(weights, intercept, model.predictor.learned_repair, model.node_names), explained


def _behind_map(model: Model, repair: Repair, X: Observations, paired: Observations) -> tuple[Predictor, str]:
    column_map, explained = _fit_map(model, repair, X, paired)
    found = f"explains {max(explained, 0):.0%} of the variance of the model's own columns"
    if explained < POOR_MAP:
        notice(f"The map {found}, so expect poor answers. Are the rows of X_new and paired in the same order?")
    how = f"by a map that was fitted on {len(X):,} paired rows, and {found}"
    return replace(model.predictor, repair=repair, column_map=column_map), how


@fit_settings()
def transfer_model(
    model: Model, X: Observations, inputs: Inputs, paired: Observations | None, settings: Settings
) -> Model:
    """Return the model for the columns of X. `paired` has X's rows in the model's own columns.

    Without it, the filters run on X's covariance over its largest eigenvalue (Sihag et al., 2023). Either way the
    held-out errors no longer hold, so the score, the intervals and the sets of classes are dropped.
    """
    encoding = fit_encoders(X, inputs, angles=settings.looks_for_outliers)
    encoders, nodes, rows = encoding.encoders, encoding.nodes, rows_to_sample(encoding.nodes, len(X), settings)
    sample = without_rare_cells(nodes[rows])
    repair, covariance = fit_covariance(sample, None, encoders, settings)
    repair = to_numpy(repair)
    if paired is None:
        network = to_numpy(on_covariance(model.network, covariance, sample.n_instants))
        predictor, how = replace(model.predictor, repair=repair, readouts=[network]), "by its filters alone"
    else:
        with np.errstate(all="ignore"):
            predictor, how = _behind_map(model, repair, nodes, model.encoders.nodes(paired))
    reference = learn_reference(Sensors(encoders, repair), X)
    moved = Model(inputs, encoders, model.targets, predictor, None, model.training, reference)
    training = replace(
        model.training,
        held_out_score=None,
        held_out_interval=None,
        baseline_score=None,
        validation=f"Nothing was held out. The model was transferred {how}.",
        transferred=True,
        seen=model.training.seen[:0],
        usual_novelty=float(np.quantile(moved.answer(without_rare_cells(X[rows])).novelty, USUAL_QUANTILE)) + 1e-9,
    )
    return replace(moved, training=training)
