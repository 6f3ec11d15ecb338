"""`CovarianceRepair`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from rvnn.data.identifiers import is_identifier, names_rows
from rvnn.data.inputs import Inputs
from rvnn.data.names import listed
from rvnn.data.observations import Observations
from rvnn.data.time.log_clock import LogClock, clock_of_frame
from rvnn.data.time.timeline import Timeline
from rvnn.devices import placed, resolve_device
from rvnn.estimators.frames import rebuilt_frame, with_long_integers
from rvnn.estimators.inputs import AcceptsGaps, note_odd_columns, read_first, read_later, show_inputs
from rvnn.estimators.logs import NO_TIME, check_is_log, clock_frame, with_past
from rvnn.estimators.parameters import own_generator
from rvnn.messages import InputError, collected_notices, notice
from rvnn.model.arrays import spread_over, to_numpy
from rvnn.model.fitted import Model
from rvnn.model.linalg.gaussian import Gaussian
from rvnn.model.reference import Reference
from rvnn.model.repair.columns import ColumnRepair
from rvnn.model.repair.inspection import Inspection
from rvnn.model.repair.logs import LogRepair
from rvnn.monitoring.health import examine
from rvnn.monitoring.health.residuals import Sensors

NAMING_ROWS = 20_000  # So many of the first rows show whether a column is an identifier.
SORTED_CELLS = 5_000_000  # of a log that is out of order, which are put in order for the fit of its rows


def _identifiers(inputs: Inputs, head: np.ndarray) -> np.ndarray:
    """Mark the columns that name the rows or hold codes, by their names and their first rows."""
    named_table = bool(inputs.feature_names)
    pairs = zip(inputs.names, head.swapaxes(0, 1), strict=True)
    marks = [is_identifier(name, each) or (named_table and names_rows(name, each)) for name, each in pairs]
    return np.array(marks) & inputs.numeric


def _unfillable(inputs: Inputs) -> np.ndarray:
    """Mark the categories whose holes stay as they are."""
    categories = inputs.columns.categories if inputs.columns else {}
    return np.isin(np.arange(inputs.n_features), [index for index, each in categories.items() if not each.fillable])


class CovarianceRepair(OneToOneFeatureMixin, TransformerMixin, AcceptsGaps):
    """Flag the cells that disagree with the rest of their row, and fill them and the missing ones.

    X is (n_rows, n_features) or (n_cases, n_channels, n_times). NaN is missing, and infinity is flagged. In
    recordings, a sample is judged against its neighbours in time, and filled from time and the other channels.

    A frame may also hold categories and dates, which inform the fills. A category's holes get its likeliest level.
    Measured levels, dates, identifiers and free text are never changed.

    With `sequential`, the rows are a log, and a cell's past and future count too. They are put in order by a frame's
    clock if it has one, and are otherwise taken to be one step apart. The results keep the rows' own order.

    Parameters
    ----------
    covariance
        "robust", "sample", an (n_features, n_features) matrix, or a scikit-learn covariance estimator.
    outliers
        Replace outliers; with False, no measured cell is ever changed.
    detection_limits
        For a column's name or index, a limit; a value at or below it is known only to be there.
    na_values
        "auto" takes a number such as -200 or 9999 for missing, if it stands again and again far outside its column. Or
        give the numbers and words that mean missing, and () for none.
    mixture
        Warp skewed columns, and use mixtures and kernels; otherwise the rows are taken for one Gaussian.
    sequential
        The rows follow each other in time. If no column is found to, they are repaired as a table.
    device
        "cpu" or "cuda"; the repair in time runs on the CPU.

    Attributes
    ----------
    location_
        The mean in X's units, (n_features,).
    covariance_
        The covariance in X's units, (n_features, n_features). It is positive definite, and built when asked for.
    node_names_
        The name of each entry of those two, in which a category or a date may have several.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 1)) + 0.05 * rng.normal(size=(300, 5))
    >>> CovarianceRepair().fit(X).transform([[1.0, 1.0, -1.0, np.nan, 1.0]]).round(1)
    array([[1., 1., 1., 1., 1.]])
    """

    inputs_: Inputs
    stage_: ColumnRepair
    reference_: Reference
    identifiers_: np.ndarray  # (n_features,): the columns that pass through as they are
    clock_: LogClock = LogClock()
    log_: LogRepair | None = None
    model_: Model | None = None  # the sequential one whose repair this is

    def __init__(
        self,
        *,
        covariance: Any = "robust",
        outliers: bool = True,
        detection_limits: dict[Any, float] | None = None,
        na_values: Any = "auto",
        mixture: bool = True,
        sequential: bool = False,
        device: str = "cpu",
    ) -> None:
        self.covariance = covariance
        self.outliers = outliers
        self.detection_limits = detection_limits
        self.na_values = na_values
        self.mixture = mixture
        self.sequential = sequential
        self.device = device

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Estimate the covariance, and how far healthy cells stray from it. y is ignored."""
        from rvnn.fitting.reference import learn_reference

        cells, inputs = read_first(self, X, learns=False)
        if self.sequential:
            check_is_log(cells)
        self.fit_observations(cells, inputs)
        self.reference_ = learn_reference(Sensors(self.stage_.encoders, self.stage_.repair), cells)
        identifiers = _identifiers(inputs, cells.values[:NAMING_ROWS])
        self.identifiers_ |= identifiers
        if names := np.array(inputs.names, object)[identifiers].tolist():
            notice(f"Taking {listed(names)} for identifiers or codes, which are left as they are, gaps included.")
        if self.sequential:
            clock, times = clock_of_frame(clock_frame(X))
            if not self.fit_log_observations(cells, clock, Timeline.of(len(cells), times.steps, times.codes)):
                notice(NO_TIME.format(clock.describe()))
        return self

    def fit_log_observations(self, X: Observations, clock: LogClock, timeline: Timeline) -> bool:
        """Add time to the fitted repair of the rows, if they follow it. Returns whether they do.

        Rows that are out of order are first fitted again in order, so that sorting a file changes no result.
        """
        from rvnn.fitting.repair.logs import fit_log_repair, is_log

        inputs = self.inputs_
        left_out = self.identifiers_ | (np.isin(inputs.names, clock.names) & inputs.numeric)
        if (np.diff(timeline.rows) < 0).any() and is_log(self.stage_, X, timeline, left_out):
            rows, identifiers = np.r_[timeline.rows, timeline.others(len(X))], self.identifiers_
            with collected_notices():  # The first fit has given them.
                self.fit_observations(X[rows[spread_over(len(rows), max(1000, SORTED_CELLS // X.row_size))]], inputs)
            self.identifiers_ = identifiers
        n_levels = {column: len(inputs.level_names(column)) for column in self.stage_.encoders.categories}
        self.clock_, self.log_ = clock, fit_log_repair(self.stage_, X, timeline, left_out, n_levels)
        self.identifiers_ = left_out if self.log_ else self.identifiers_
        return bool(self.log_)

    def fit_observations(self, X: Observations, inputs: Inputs) -> Self:
        """Fit to cells that are read already, among whose numbers is no identifier."""
        from rvnn.fitting.encoders import fit_encoders
        from rvnn.fitting.repair import RepairOptions, sample_size
        from rvnn.fitting.repair.given_covariance import covariance_rule
        from rvnn.fitting.repair.kernel_fills import fit_kernel_fills
        from rvnn.fitting.repair.logs.fills import fit_window_fills
        from rvnn.fitting.stages import fit_repair

        for name in "outliers", "mixture", "sequential":
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        options = RepairOptions(resolve_device(self.device), covariance_rule(self.covariance), self.mixture)
        encoding = fit_encoders(X, inputs)
        encoders, rows = encoding.encoders, spread_over(len(X), sample_size(encoding.nodes))
        stage = to_numpy(fit_repair(encoding.nodes[rows], replace(options, safe=encoders.safe_ranges())))
        regressions = fit_kernel_fills(X[rows], encoding.nodes[rows], inputs, encoders, stage, options)
        in_time = fit_window_fills(encoding.nodes, encoders, stage) if X.ndim == 3 else None
        self.stage_ = ColumnRepair(encoders, stage, len(X), regressions, in_time)
        self.inputs_, self.identifiers_ = inputs, _unfillable(inputs)
        self.log_ = self.model_ = None
        note_odd_columns(encoders, stage.scaling, inputs, learns=False)
        unfilled = [index for index in np.flatnonzero(self.identifiers_) if np.isnan(X.values[:, index]).any()]
        if names := np.array(inputs.names, object)[unfilled].tolist():
            notice(f"The holes in {listed(names)} stay: identifiers, remarks and a lone mark are not filled.")
        return self

    def _gaussian(self) -> Gaussian:
        check_is_fitted(self)
        return cast(Gaussian, self.stage_.repair.gaussian)

    @property
    def location_(self) -> np.ndarray:
        location, encoders = self._gaussian().location, self.stage_.encoders
        location = self.stage_.repair.scaling.inverse(location)
        for column, angle in encoders.angles.items():
            location[encoders.span(column)] = angle.decode(location[encoders.span(column)])
        return location

    @property
    def covariance_(self) -> np.ndarray:
        covariance, spread = self._gaussian().dense(), self.stage_.repair.scaling.spread
        return covariance * np.outer(spread, spread)

    @property
    def node_names_(self) -> list[str]:
        check_is_fitted(self)
        return self.stage_.encoders.node_names(self.inputs_)

    def _placed(self) -> ColumnRepair:
        return replace(self.stage_, repair=placed(self.stage_.repair, self.device))

    def _read(self, X: ArrayLike) -> Observations:
        check_is_fitted(self)
        cells = read_later(self, X, self.inputs_)
        return with_past(self.model_, cells, X) if self.model_ else cells

    def _spared(self, X: Observations) -> np.ndarray:
        return self.identifiers_.reshape(-1, *[1] * (X.ndim - 2)) | (np.isfinite(X.values) & (not self.outliers))

    def _timeline(self, X: ArrayLike, cells: Observations) -> Timeline | None:
        if not self.log_:
            return None
        times = self.clock_.read(clock_frame(X))
        return Timeline.of(len(cells), times.steps, times.codes)

    def scan_observations(self, X: Observations, timeline: Timeline | None) -> Iterator[tuple[Any, Inspection]]:
        """Yield the index of some of X's rows, with all that the repair finds in them, until each has come once."""
        in_time = self.log_ and timeline is not None and self.log_.inspections(X, timeline)
        for rows, found in in_time or self._placed().inspections(X):
            yield rows, found.sparing(X[rows], self._spared(X[rows]))

    def sample_observations(
        self, X: Observations, timeline: Timeline | None, n: int, rng: np.random.Generator
    ) -> Iterator[tuple[Any, np.ndarray]]:
        """Yield the index of some of X's rows, with n completed copies of them, likewise."""
        in_time = self.log_ and timeline is not None and self.log_.completions(X, timeline, n, rng)
        for rows, tables in in_time or [(slice(None), self.stage_.completions(X, n, rng))]:
            yield rows, np.where(self._spared(X[rows]), X.values[rows], tables)

    def inspect_observations(self, X: Observations, rng: np.random.Generator | None = None) -> Inspection:
        """Return all that the repair finds in X, row by row. Given `rng`, the fills are a draw."""
        found = self._placed().inspect(X).sparing(X, self._spared(X))
        return replace(found, filled=next(self.sample_observations(X, None, 1, rng))[1][0]) if rng else found

    def _gather(self, X: ArrayLike, field: str, cells: Observations | None = None) -> np.ndarray:
        """Return one field of the inspection. The others are never held for more than a chunk of the rows."""
        cells = self._read(X) if cells is None else cells
        result = np.empty(cells.shape, bool if field == "flagged" else cells.values.dtype)
        for rows, found in self.scan_observations(cells, self._timeline(X, cells)):
            result[rows] = getattr(found, field)
        return result

    def sample(self, X: ArrayLike, n: int, random_state: Any = None) -> Any:
        """n completed copies of X, (n, n_rows, n_features), for multiple imputation.

        The cells that `transform` would replace are drawn, and so are each copy's parameters, by chained equations on
        X's rows; in a log, the cells alone are. `rvnn.pool` combines the analyses. Where `transform` returns a frame,
        this returns a list of them.
        """
        if not isinstance(n, int | np.integer) or n < 1:
            raise InputError(f"n must be a positive integer, not {n!r}.")
        cells = self._read(X)
        tables = np.empty((n, *cells.shape))
        for rows, drawn in self.sample_observations(cells, self._timeline(X, cells), n, own_generator(random_state)):
            tables[:, rows] = drawn
        return [rebuilt_frame(X, cells, each, self.inputs_) for each in tables] if self.inputs_.columns else tables

    def transform(self, X: ArrayLike) -> Any:
        """X with its missing and flagged cells replaced. Every other cell is kept bit for bit.

        If the fit had any column other than numbers, the result is a frame with X's columns and types. Otherwise it
        is an array of floats, or of objects if X has whole numbers that are too long for a float.
        """
        cells = self._read(X)
        filled = self._gather(X, "filled", cells)
        if self.inputs_.columns:
            return rebuilt_frame(X, cells, filled, self.inputs_)
        return with_long_integers(filled, X, cells.values)

    def flag(self, X: ArrayLike) -> np.ndarray:
        """Booleans of X's shape: observed, but an outlier."""
        return self._gather(X, "flagged")

    def damage_probability(self, X: ArrayLike) -> np.ndarray:
        """Each cell's probability of being damaged; 0 where it is missing. A cell is flagged past one half.

        In recordings it is the flag itself, 0 or 1.
        """
        return self._gather(X, "probability")

    def outlyingness(self, X: ArrayLike) -> np.ndarray:
        """How far each cell lies from what the rest predict for it, in standard deviations; 0 where missing."""
        return self._gather(X, "outlyingness")

    def uncertainty(self, X: ArrayLike) -> np.ndarray:
        """The standard deviation of each replaced cell, in X's units; 0 elsewhere.

        That of a filled level is the probability that it is wrong.
        """
        return self._gather(X, "uncertainty")

    def health(self, X: ArrayLike) -> pd.DataFrame:
        """Which sensors have failed in this batch; see `RVNNRegressor.health`. A repair has no `effect` to give."""
        cells, stage = self._read(X), self.stage_
        found = examine(Sensors(stage.encoders, stage.repair), self.reference_, self.inputs_, cells)
        return found.table(self.inputs_)

    def __sklearn_is_fitted__(self) -> bool:
        return "stage_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def repair_of(model: Model, covariance: Any, device: str) -> CovarianceRepair:
    """Return a model's own repair as a fitted estimator."""
    repair = CovarianceRepair(covariance=covariance, device=device)
    repair.inputs_, repair.stage_, repair.reference_ = model.inputs, model.column_repair, model.reference
    repair.identifiers_, repair.model_ = _unfillable(model.inputs), model if model.past else None
    show_inputs(repair, model.inputs)
    return repair
