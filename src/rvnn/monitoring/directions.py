"""Say in words which way a feature moves the answers, from the Shapley values of some rows."""

import numpy as np
import pandas as pd

from rvnn.data.names import listed
from rvnn.model.fitted import Model
from rvnn.monitoring.shapley import Explanation

MONOTONE = 0.5  # A rank correlation between a feature and its Shapley values from this size up is a direction.
FEWEST_ROWS = 3  # of a level
UNCLEAR = "no one direction"


def _pushes(model: Model, found: Explanation, column: int) -> pd.DataFrame:
    """Return how far the feature pushes each row towards each class or up the target: (n_rows, n_outputs).

    A row is explained for one class. What goes to that class is taken to come from all the others alike.
    """
    values, n_classes = found.shapley[:, column, None], len(model.targets.prior)
    if not model.targets.classify:
        return pd.DataFrame(values)
    own = found.outputs[:, None] == np.arange(n_classes)
    return pd.DataFrame(np.where(own, values, -values / (n_classes - 1)))


def _of_number(model: Model, values: np.ndarray, pushes: pd.DataFrame) -> str:
    seen = np.isfinite(values)
    if len(np.unique(values[seen])) < 2 or not pushes[seen].to_numpy().any():
        return UNCLEAR
    correlations = pushes[seen].rank().corrwith(pd.Series(values)[seen].rank()).fillna(0)
    if not model.targets.classify:
        verb = "raise" if correlations[0] > 0 else "lower"
        return f"higher values {verb} the answer" if abs(correlations[0]) > MONOTONE else UNCLEAR
    ends = {"higher": correlations, "lower": -correlations}
    labels = model.targets.labels.tolist()
    parts = [
        f"{end} values favour {listed([labels[each.argmax()]])}" for end, each in ends.items() if each.max() > MONOTONE
    ]
    return "; ".join(parts) or UNCLEAR


def _of_category(model: Model, names: list[str], codes: np.ndarray, pushes: pd.DataFrame) -> str:
    levels = pushes.groupby(np.where(codes < len(names), codes, np.nan))
    means = levels.mean()[levels.size() >= FEWEST_ROWS].rename(index=lambda code: listed([names[int(code)]]))
    if len(means) < 2:
        return UNCLEAR
    if not model.targets.classify:
        return f"{means[0].idxmax()} raises the answer most, and {means[0].idxmin()} lowers it most"
    labels, favoured = model.targets.labels.tolist(), means.max().nlargest(2).index
    return "; ".join(f"{means[code].idxmax()} favours {listed([labels[code]])}" for code in favoured)


def direction(model: Model, cells: np.ndarray, found: Explanation, column: int) -> str:
    """Describe the effect of one of a table's columns. `found` explains the rows of `cells`."""
    pushes = _pushes(model, found, column)
    if column in model.encoders.categories:
        return _of_category(model, model.inputs.level_names(column), cells[:, column], pushes)
    with np.errstate(all="ignore"):
        return _of_number(model, cells[:, column], pushes)
