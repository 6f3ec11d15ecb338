"""From a command's arguments to a model and its data."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd

from rvnn.data.names import Names, listed
from rvnn.estimators.classifier import RVNNClassifier
from rvnn.estimators.inputs import resolve_device
from rvnn.estimators.loading import Estimator, load
from rvnn.files.batches import Reader
from rvnn.files.examples import Examples, gather
from rvnn.files.layout import Layout
from rvnn.files.sources import ReadOptions
from rvnn.messages import InputError, notice

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def read_options(given: SimpleNamespace) -> ReadOptions:
    if given.decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be . or , and not {given.decimal!r}.")
    sep = SEPARATOR_NAMES.get(str(given.sep).lower(), given.sep)
    if sep is not None and (len(sep) != 1 or sep in '"\r\n'):
        raise InputError(f"--sep must be one character, tab or space, and not {sep!r}.")
    na_values = tuple(given.na_value or ())
    return ReadOptions(na_values, sep, given.decimal, given.header_row, given.encoding, given.sheet)


def layout_of(model: Estimator) -> Layout:
    """How the command line read the model's files. A model from Python has only its features' names, if those."""
    if model._recipe:
        return Layout.from_dict(model._recipe)
    names = model._channel_names or list(getattr(model, "feature_names_in_", []))
    features = names or [str(place + 1) for place in range(model.n_features_in_)]
    levels = model._columns.levels if model._columns else [None] * len(features)
    classify = isinstance(model, RVNNClassifier)
    return Layout(
        features=features,
        text=[name for name, each in zip(features, levels, strict=True) if each is not None],
        positional=not names,
        classify=classify,
        named_classes=isinstance(model, RVNNClassifier) and model.classes_.dtype.kind not in "iuf",
        stepwise=classify,
        window=model._n_times,
        rate=model._sampling_rate,
    )


def open_model(path: Path, device: str) -> tuple[Estimator, Layout]:
    resolve_device(device)
    model = load(path).set_params(device=device)
    return model, layout_of(model)


def as_input(model: Estimator, X: object) -> object:
    """A batch as the model's `_read` takes it: with names only if it was fitted with them."""
    return (
        X.set_axis(range(X.shape[1]), axis=1)
        if isinstance(X, pd.DataFrame) and not hasattr(model, "feature_names_in_")
        else X
    )


def read_examples(given: SimpleNamespace, most_rows: int | None, *, need_target: bool) -> tuple[Estimator, Examples]:
    """Load the model, and its data with the labels spelled as the model spells them. Without a target, y is NaN."""
    model, layout = open_model(given.model, given.device)
    layout = replace(layout, target=given.target or layout.target)
    if need_target and not layout.target:
        raise InputError("This model was saved from Python, so it does not know its target's name. Use --target.")
    tables = layout.open(given.data, read_options(given))
    filled = [
        table.counts.loc[column, ["numbers", "words"]].any()
        for table in tables
        if (column := table.names.find(layout.target or ""))
    ]
    labelled = need_target or bool(given.target) or (len(filled) == len(tables) and any(filled))
    if labelled and not isinstance(model, RVNNClassifier) and len(model._prior) > 1:
        raise InputError("This model predicts several targets, and --target names one. Score it in Python.")
    readers = [Reader(table, layout, labelled=labelled, lost_ok=given.absent_as_lost) for table in tables]
    examples = gather(readers, most_rows, 0, labelled=need_target)
    about = examples.about.copy()
    if labelled and isinstance(model, RVNNClassifier):
        about["y"] = _as_classes(about["y"], model, layout)
    return model, Examples(model._read(as_input(model, examples.X), reset=False), about)


def _as_classes(y: pd.Series, model: RVNNClassifier, layout: Layout) -> pd.Series:
    classes = {str(label): label for label in model.classes_.tolist()}
    if layout.named_classes:
        known = Names(list(classes))
        y = y.map({label: classes.get(known.find(label) or "", label) for label in y.dropna().unique()}).astype(object)
    if unknown := [label for label in y.dropna().unique().tolist() if label not in classes.values()]:
        if len(unknown) == y.nunique():
            raise InputError(f"The labels are {listed(unknown)}, but the model's classes are {listed(classes)}.")
        notice(f"The model has never seen the label {listed(unknown)}. It counts as an error.")
    return y
