"""Open a model file."""

from os import PathLike
from pathlib import Path

from rvnn.estimators.classifier import RVNNClassifier
from rvnn.estimators.regressor import RVNNRegressor
from rvnn.estimators.state import unpack
from rvnn.persist.container import damaged, read_model

Estimator = RVNNClassifier | RVNNRegressor

_KINDS: dict[str, type[Estimator]] = {"classifier": RVNNClassifier, "regressor": RVNNRegressor}


def load(path: str | PathLike[str]) -> Estimator:
    """Open a file written by a model's `save`, or by `rvnn fit`. No code in the file can run.

    The model comes back on the CPU. To predict on a GPU, call `set_params(device="cuda")`.

    Raises
    ------
    ValueError
        If the file is cut short, damaged, not a model, or from a newer release.
    """
    description, arrays = read_model(Path(path))
    try:
        model = _KINDS[description["kind"]](**unpack(description["parameters"], arrays))
        state = unpack(description["state"], arrays)
        model.__dict__.update(
            {name: state[name] for name in model._saved if name in state or name != "feature_names_in_"}
        )
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError, ArithmeticError):
        raise damaged(Path(path)) from None
    return model
