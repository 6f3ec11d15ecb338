"""`CovarianceRepair`."""

from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from rvnn.data.cells import LARGEST_EXACT
from rvnn.data.identifiers import is_identifier, names_rows
from rvnn.data.inputs import Inputs
from rvnn.data.names import listed
from rvnn.data.observations import Observations
from rvnn.devices import placed, resolve_device
from rvnn.estimators.inputs import AcceptsGaps, as_pandas, note_odd_columns, read_first, read_later, show_inputs
from rvnn.estimators.parameters import own_generator
from rvnn.messages import InputError, notice
from rvnn.model.arrays import spread_over, to_numpy
from rvnn.model.fitted import Model
from rvnn.model.linalg.gaussian import Gaussian
from rvnn.model.reference import Reference, learn_reference
from rvnn.model.repair import Repair
from rvnn.model.repair.inspection import Inspection, completions, inspect, inspections
from rvnn.monitoring.health import find_faults, health_table

NAMING_ROWS = 20_000  # So many of the first rows show whether a column is an identifier.


def _identifiers(inputs: Inputs, head: np.ndarray) -> np.ndarray:
    """Mark the columns that name the rows or hold codes, by their names and their first rows."""
    named_table = bool(inputs.feature_names)
    pairs = zip(inputs.names, head.swapaxes(0, 1), strict=True)
    return np.array([is_identifier(name, each) or (named_table and names_rows(name, each)) for name, each in pairs])


def _with_long_integers(repaired: np.ndarray, X: Any, values: np.ndarray) -> np.ndarray:
    """Put back the untouched whole numbers that a float would round. The result then holds objects."""
    if values.ndim != 2 or not (long := (np.abs(values) >= LARGEST_EXACT) & (repaired == values)).any():
        return repaired
    frame = as_pandas(X)
    if np.shape(X) != values.shape:
        return repaired
    cells = (np.asarray(X, object) if frame is None else frame.astype(object).to_numpy())[long]
    whole = np.array([str(cell).strip().lstrip("+-").isdecimal() for cell in cells])
    if whole.any():
        repaired = repaired.astype(object)
        repaired[tuple(np.argwhere(long)[whole].T)] = [int(cell) for cell in cells[whole]]
    return repaired


class CovarianceRepair(OneToOneFeatureMixin, TransformerMixin, AcceptsGaps):
    """Flag the cells that disagree with the rest of their row, and fill them and the missing ones.

    X is (n_rows, n_features) or (n_cases, n_channels, n_times). NaN is missing, and infinity is flagged. In
    recordings, a sample is judged against its neighbours in time, and filled from time and the other channels.

    Parameters
    ----------
    covariance : "robust", "sample", an (n_features, n_features) matrix, or a scikit-learn covariance estimator
    outliers : replace outliers; with False, no measured cell is ever changed
    detection_limits : for a column's name or index, a limit; a value at or below it is known only to be there
    na_values : "auto" takes a number such as -200 or 9999 for missing, if it stands again and again far outside its
        column. Or give the numbers and words that mean missing, and () for none
    mixture : warp skewed columns and use mixtures; otherwise the rows are taken for one Gaussian
    device : "cpu" or "cuda"

    Attributes
    ----------
    location_ : (n_features,), in X's units
    covariance_ : (n_features, n_features), in X's units; positive definite, and built when asked for

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 1)) + 0.05 * rng.normal(size=(300, 5))
    >>> CovarianceRepair().fit(X).transform([[1.0, 1.0, -1.0, np.nan, 1.0]]).round(1)
    array([[1., 1., 1., 1., 1.]])
    """

    inputs_: Inputs
    stage_: Repair
    reference_: Reference
    identifiers_: np.ndarray  # (n_features,): the columns that pass through as they are

    def __init__(
        self,
        *,
        covariance: Any = "robust",
        outliers: bool = True,
        detection_limits: dict[Any, float] | None = None,
        na_values: Any = "auto",
        mixture: bool = True,
        device: str = "cpu",
    ) -> None:
        self.covariance = covariance
        self.outliers = outliers
        self.detection_limits = detection_limits
        self.na_values = na_values
        self.mixture = mixture
        self.device = device

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Estimate the covariance, and how far healthy cells stray from it. y is ignored."""
        nodes, inputs = read_first(self, X, categorical=False)
        self.fit_observations(nodes, inputs)
        self.reference_ = learn_reference(self.stage_, nodes)
        self.identifiers_ = _identifiers(inputs, nodes.values[:NAMING_ROWS])
        if names := np.array(inputs.names, object)[self.identifiers_].tolist():
            notice(f"Taking {listed(names)} for identifiers or codes, which are left as they are, gaps included.")
        return self

    def fit_observations(self, X: Observations, inputs: Inputs) -> Self:
        """Fit to columns that are read already, and of which none is an identifier."""
        from rvnn.fitting.repair import RepairOptions, sample_size
        from rvnn.fitting.repair.given_covariance import covariance_rule
        from rvnn.fitting.stages import fit_repair

        for name in "outliers", "mixture":
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        options = RepairOptions(resolve_device(self.device), covariance_rule(self.covariance), self.mixture)
        self.stage_ = to_numpy(fit_repair(X[spread_over(len(X), sample_size(X))], options))
        self.inputs_, self.identifiers_ = inputs, np.zeros(X.shape[1], bool)
        note_odd_columns(self.stage_.scaling, inputs)
        return self

    def _gaussian(self) -> Gaussian:
        check_is_fitted(self)
        return cast(Gaussian, self.stage_.gaussian)

    @property
    def location_(self) -> np.ndarray:
        location = self._gaussian().location
        return self.stage_.scaling.inverse(location)

    @property
    def covariance_(self) -> np.ndarray:
        return self._gaussian().dense() * np.outer(self.stage_.scaling.spread, self.stage_.scaling.spread)

    def _read(self, X: ArrayLike) -> Observations:
        check_is_fitted(self)
        return read_later(self, X, self.inputs_)

    def _spared(self, X: Observations) -> np.ndarray:
        return self.identifiers_.reshape(-1, *[1] * (X.ndim - 2)) | (np.isfinite(X.values) & (not self.outliers))

    def inspect_observations(self, X: Observations) -> Inspection:
        """Return all that the repair finds in X."""
        return inspect(placed(self.stage_, self.device), X).sparing(X, self._spared(X))

    def sample_observations(self, X: Observations, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return what `sample` does."""
        return np.where(self._spared(X), X.values, completions(self.stage_, X, n, rng))

    def _gather(self, X: Observations, field: str) -> np.ndarray:
        """Return one field of the inspection. The others are never held for more than a chunk of the rows."""
        result = np.empty(X.shape, bool if field == "flagged" else X.values.dtype)
        for rows, found in inspections(placed(self.stage_, self.device), X):
            result[rows] = getattr(found.sparing(X[rows], self._spared(X[rows])), field)
        return result

    def sample(self, X: ArrayLike, n: int, random_state: Any = None) -> np.ndarray:
        """n completed copies of X, (n, n_rows, n_features), for multiple imputation.

        The cells that `transform` would replace are drawn, jointly within a table's row, from what its other
        cells allow. The repair itself is taken as known, so with few rows the copies differ too little.
        """
        if not isinstance(n, int | np.integer) or n < 1:
            raise InputError(f"n must be a positive integer, not {n!r}.")
        return self.sample_observations(self._read(X), n, own_generator(random_state))

    def transform(self, X: ArrayLike) -> np.ndarray:
        """X with its missing and flagged cells replaced. Every other cell is kept bit for bit.

        The result holds floats, or objects if X has whole numbers that are too long for a float.
        """
        nodes = self._read(X)
        return _with_long_integers(self._gather(nodes, "filled"), X, nodes.values)

    def flag(self, X: ArrayLike) -> np.ndarray:
        """Booleans of X's shape: observed, but an outlier."""
        return self._gather(self._read(X), "flagged")

    def outlyingness(self, X: ArrayLike) -> np.ndarray:
        """How far each cell lies from what the rest predict for it, in standard deviations; 0 where missing."""
        return self._gather(self._read(X), "outlyingness")

    def uncertainty(self, X: ArrayLike) -> np.ndarray:
        """The standard deviation of each replaced cell, in X's units; 0 elsewhere."""
        return self._gather(self._read(X), "uncertainty")

    def health(self, X: ArrayLike) -> pd.DataFrame:
        """Which sensors have failed in this batch; see `RVNNRegressor.health`."""
        nodes = self._read(X)
        return health_table(find_faults(self.stage_, self.reference_, self.inputs_, nodes), self.inputs_)

    def __sklearn_is_fitted__(self) -> bool:
        return "stage_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def repair_of(model: Model, covariance: Any, device: str) -> CovarianceRepair:
    """Return a model's own repair as a fitted estimator. Its columns are the model's nodes."""
    repair = CovarianceRepair(covariance=covariance, device=device)
    repair.inputs_, repair.stage_, repair.reference_ = model.inputs, model.predictor.repair, model.reference
    repair.identifiers_ = np.zeros(len(model.inputs.nodes), bool)
    show_inputs(repair, model.inputs)
    return repair
