"""What the classifier and the regressor share."""

from copy import copy
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from rvnn.estimators.parameters import PUBLISHED
from rvnn.estimators.service import InService
from rvnn.messages import notice
from rvnn.model.fitted import Answers
from rvnn.persist import Saved, write_model

if TYPE_CHECKING:
    from rvnn.nn.fitted import FittedRVNN

PARAMETERS = """
    X is (n_rows, n_features), as an array or a frame, or (n_cases, n_channels, n_times), as an array or
    `mne.Epochs`. NaN is missing, and infinity is an outlier. A frame may also hold categories and dates.
    `published()` gives the method as its authors describe it.

    Parameters
    ----------
    hidden
        The channels of each layer of covariance filters.
    order
        The K of each filter.
    correction
        True, "sparse", "low_rank", or False for the plain VNN.
    gamma_sparse, gamma_low_rank
        The weights of ‖E_s‖₁ and ‖E_l‖_*, or "auto". A single network then takes, on held-out rows, the simplest pair
        within one standard error of the best. An ensemble leaves the corrections to the kernel readouts, at fixed
        weights.
    covariance
        "robust", "sample", a matrix in X's units, or a scikit-learn covariance estimator.
    shift
        The matrix that the network's filters run on: "covariance"; "hard" or "soft", the covariance thresholded at 2
        √(ln N / T); or "precision", the graphical lasso's estimate of its inverse.
    repair
        Flag outliers, and fill them and the gaps from the rest of the row.
    mixture
        Let repair warp skewed columns and use mixtures; otherwise it takes the rows for one Gaussian.
    detection_limits
        For a column's name or index, a limit; a value at or below it is known only to be there.
    na_values
        "auto" takes a number such as -200 or 9999 for missing, if it stands again and again far outside its column. Or
        give the numbers and words that mean missing, and () for none.
    sequential
        The rows follow each other in time, and a row's holes are also filled from the rows before it. Each X is a log
        of its own; a frame's clock tells the steps between its rows.
    readout
        "node" sees each feature; "mean" averages over them.
    whiten
        Filter the input by (C + αI)^-1/2.
    uncertainty
        Give the network each filled value's standard deviation as a channel.
    simulate_damage
        Train on copies with more cells or channels hidden.
    regularize
        Input noise, dropout, weight decay, label smoothing and a falling learning rate.
    ensemble
        Train five readouts, each with one fold held out.
    closed_form
        For recordings, a ridge readout of what the network sees, stacked with it on held-out rows.
    kernel
        Kernel readouts behind the learned filter h(Ĉ + E_s + E_l).
    ranks
        For tables, a second kernel readout, with a product kernel on ranks; it sees flagged values and gaps where they
        tell something.
    bands
        For recordings, readouts of each case's own covariance in octaves and in narrow bands.
    waveform
        For recordings, readouts of the whitened waveform.
    screen_targets
        Leave out the rows whose target is an outlier; the regressor's only.
    calibrate
        Scale the network's probabilities on held-out rows; no effect on regression.
    summarize
        For recordings, pool a temporal filter bank over time; otherwise each time sample is an input channel.
    learning_rate, batch_size
        Adam's step size, and the rows in each member's batch.
    max_epochs
        Passes over the training rows; None chooses from their number.
    early_stopping
        Stop when the held-out loss stops falling, and keep the best weights.
    class_weight
        None, "balanced" or a dict from label to weight; the classifier's only.
    max_samples
        Train on at most this many rows, drawn at random.
    mixed_precision
        Take the training's large products in bfloat16, where the hardware has it.
    device
        "cpu" or "cuda".
    verbose
        Show a progress bar.
    random_state
        None, an integer or a NumPy generator. One seed gives one result on one machine and thread count.
"""


class BaseRVNN(InService):
    def __init__(
        self,
        *,
        hidden: int | tuple[int, ...] = (2,),
        order: int = 1,
        correction: bool | str = True,
        gamma_sparse: float | str = "auto",
        gamma_low_rank: float | str = "auto",
        covariance: Any = "robust",
        shift: str = "covariance",
        repair: bool = True,
        mixture: bool = True,
        detection_limits: dict[Any, float] | None = None,
        na_values: Any = "auto",
        sequential: bool = False,
        readout: str = "node",
        whiten: bool = True,
        uncertainty: bool = True,
        simulate_damage: bool = True,
        regularize: bool = True,
        ensemble: bool = True,
        closed_form: bool = True,
        kernel: bool = True,
        ranks: bool = True,
        bands: bool = True,
        waveform: bool = True,
        screen_targets: bool = True,
        calibrate: bool = True,
        summarize: bool = True,
        learning_rate: float = 8e-3,
        max_epochs: int | None = None,
        batch_size: int = 128,
        early_stopping: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        max_samples: int | None = None,
        mixed_precision: bool = True,
        device: str = "cpu",
        verbose: bool = False,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    @classmethod
    def published(cls, **overrides: Any) -> Self:
        """The published method: every addition of ours is off, unless `overrides` switch it on again.

        It also has hidden=(32, 32), covariance="sample", readout="mean", learning_rate=0.003 and early stopping.
        """
        return cls(**(PUBLISHED | overrides))  # type: ignore[arg-type]

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to X and y. Rows of one group, such as a subject, stay together whenever rows are held out.

        With no `groups`, the rows are searched for a clock, an order and replicates, and a warning says what was found.
        Through `cross_val_score`, groups arrive only by metadata routing.
        With `mne.Epochs`, y defaults to the names of their events.
        """
        from rvnn.estimators.training import fit_model

        self.__dict__.pop("model_", None)
        fit = fit_model(self, X, y, sample_weight, groups)
        self.model_ = fit.model
        if fit.held_out and fit.held_out.dependence.found:
            notice(fit.held_out.dependence.sentence)
        return self

    def _answer(self, X: ArrayLike) -> Answers:
        return self._placed().answer(self._read(X), warn=True)

    def _outputs(self, X: ArrayLike) -> np.ndarray:
        return self._placed().outputs(self._read(X), warn=True)

    def transfer(self, X_new: ArrayLike, paired: ArrayLike | None = None) -> Self:
        """Return a new fitted model for the columns of X_new, without any targets. This one stays as it is.

        Without `paired`, the filters run on X_new's covariance. That needs a model which has learned nothing about
        single columns, as `published(correction=False)`. Any model can move with `paired`, the same rows in its own
        columns: it then stands behind a ridge regression from the new columns to the old.

        The new model has no held-out score, intervals or sets, since the old errors no longer hold.
        """
        from rvnn.estimators.transfer import transferred

        check_is_fitted(self)
        return transferred(self, X_new, paired)

    def to_torch(self) -> "FittedRVNN":
        """Return copies of the fitted network and its corrected covariance, as one `rvnn.nn.FittedRVNN`.

        For a published model, `module.answers(module(module.prepare(X)))` is its own answer to every row that has a
        value. In a default model, the network is only one of the readouts.
        """
        from rvnn.nn.fitted import FittedRVNN

        return FittedRVNN(self._fitted(), copy(self)._read)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model, whole or not at all, for `rvnn.load`. A covariance estimator is saved as its matrix."""
        check_is_fitted(self)
        parameters = self.get_params(deep=False) | {"device": "cpu"}
        if hasattr(self.covariance, "fit"):
            parameters["covariance"] = self.covariance_
        if isinstance(parameters["random_state"], np.random.RandomState | np.random.Generator):
            parameters["random_state"] = None
        write_model(Path(path), Saved(parameters, self.model_))
