"""Open a model file."""

from os import PathLike
from pathlib import Path

from rvnn.estimators.classifier import RVNNClassifier
from rvnn.estimators.inputs import show_inputs
from rvnn.estimators.regressor import RVNNRegressor
from rvnn.persist import Saved, read_model
from rvnn.persist.container import damaged

Estimator = RVNNClassifier | RVNNRegressor


def restore(saved: Saved) -> Estimator:
    estimator = (RVNNClassifier if saved.model.targets.classify else RVNNRegressor)(**saved.parameters)
    estimator.model_ = saved.model
    show_inputs(estimator, saved.model.inputs)
    return estimator


def load(path: str | PathLike[str]) -> Estimator:
    """Open a file written by a model's `save`, or by `rvnn fit`. No code in the file can run.

    The model comes back on the CPU. To predict on a GPU, call `set_params(device="cuda")`.

    Raises
    ------
    InputError
        If the file is cut short, damaged, not a model, or from a newer release.
    """
    saved = read_model(Path(path))
    try:
        return restore(saved)
    except TypeError:
        raise damaged(Path(path)) from None
