"""Open a model, and the files that it is to be used on."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from rvnn.data.cells import MISSING
from rvnn.data.inputs import Inputs
from rvnn.data.names import Names, fold, listed
from rvnn.data.time.formats import DATE
from rvnn.devices import resolve_device
from rvnn.estimators.targets import judged_targets
from rvnn.files.batches import Batch, Reader, times_of
from rvnn.files.examples import DataSet, gather
from rvnn.files.layout import Layout
from rvnn.files.tables.sources import ReadOptions
from rvnn.files.tables.table import Table
from rvnn.messages import InputError, notice
from rvnn.model.fitted import Model
from rvnn.model.repair.logs.past import History
from rvnn.model.targets import Classes
from rvnn.persist import read_model

MOST_OTHERS = 20  # columns that are searched for a clock or an identifier
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def read_options(
    na_values: list[str] | None,
    sep: str | None,
    decimal: str | None,
    header_row: int | None,
    encoding: str | None,
    sheet: str | None,
) -> ReadOptions:
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be . or , and not {decimal!r}.")
    sep = SEPARATOR_NAMES.get(str(sep).lower(), sep) if sep else sep
    if sep is not None and (len(sep) != 1 or sep in '"\r\n'):
        raise InputError(f"--sep must be one character, tab or space, and not {sep!r}.")
    return ReadOptions(tuple(na_values or ()), sep, decimal, header_row, encoding, sheet)


@dataclass(frozen=True)
class Use:
    """A model file, and the data to use it on."""

    model: Path
    data: list[Path]
    options: ReadOptions = field(default_factory=ReadOptions)
    absent_as_lost: bool = False
    device: str = "cpu"
    target: str | None = None  # if it is not named as in training
    keep: list[str] = field(default_factory=list)  # the sensors that are used even when they seem to have failed


def date_orders(inputs: Inputs, names: list[str]) -> dict[str, str | None]:
    """Return the order of day and month that each column of dates had in training, by the columns' `names`."""
    dates = inputs.columns.dates if inputs.columns else {}
    return {names[index]: each.order for index, each in dates.items() if each.kind == DATE}


def layout_of(model: Model) -> Layout:
    """How the command line read the model's files."""
    inputs, targets = model.inputs, model.targets
    known = [level for index in range(inputs.n_features) for level in inputs.level_names(index)]
    known += list(map(str, targets.labels)) if targets.classify else []
    layout, odd_labels = _own_layout(model), sorted(label for label in set(known) if fold(label) in MISSING)
    orders = date_orders(inputs, layout.features)
    return replace(
        layout,
        odd_labels=odd_labels,
        notation=inputs.notation,
        date_orders=orders,
        clock=model.past.clock if model.past else None,
    )


def _own_layout(model: Model) -> Layout:
    """A model from Python has only its features' names, if those."""
    if model.reading:
        return Layout.from_dict(model.reading)
    inputs, targets = model.inputs, model.targets
    names = inputs.channel_names or inputs.feature_names
    features = names or [str(index + 1) for index in range(inputs.n_features)]
    dates = [features[index] for index in inputs.columns.dates] if inputs.columns else []
    return Layout(
        features=features,
        text=[
            name for name, numeric in zip(features, inputs.numeric, strict=True) if not numeric and name not in dates
        ],
        dates=dates,
        positional=not names,
        classify=targets.classify,
        named_classes=targets.classify and targets.labels.dtype.kind not in "iuf",
        stepwise=targets.classify,
        window=inputs.n_times,
        rate=inputs.sampling_rate,
        options=ReadOptions(tuple(inputs.feature_notation.given or ())),
    )


def open_model(use: Use) -> Model:
    resolve_device(use.device)
    return read_model(use.model).model


def _has_targets(tables: list[Table], target: str | None) -> bool:
    columns = [table.names.find(target or "") for table in tables]
    pairs = zip(tables, columns, strict=True)
    return all(columns) and any(table.counts.loc[column, ["numbers", "words"]].any() for table, column in pairs)


def _as_classes(y: pd.Series, targets: Classes, layout: Layout) -> pd.Series:
    classes = {str(label): label for label in targets.labels.tolist()}
    if layout.named_classes:
        known = Names(list(classes))
        y = y.map({label: classes.get(known.find_label(label) or "", label) for label in y.dropna().unique()}).astype(
            object
        )
    if unknown := [label for label in y.dropna().unique().tolist() if label not in classes.values()]:
        if len(unknown) == y.nunique():
            raise InputError(f"The labels are {listed(unknown)}, but the model's classes are {listed(classes)}.")
        notice(f"The model has never seen the label {listed(unknown)}. It counts as an error.")
    return y


def _without_new_codes(examples: DataSet, model: Model, *, drop: bool) -> DataSet:
    """Blank the targets that hold a code for missing which training did not have, or `drop` their rows."""
    coded = model.inputs.coded_targets(examples.about[["y"]].to_numpy(float))
    if coded.any():
        notice(f"Taking the targets {listed(examples.about['y'][coded].unique().tolist())} for codes for missing.")
    return (
        examples.take(~coded) if drop else DataSet(examples.X, examples.about.assign(y=examples.about["y"].mask(coded)))
    )


def other_columns(tables: list[Table], layout: Layout) -> list[str]:
    """Return the columns of all these tables that are neither features nor the target, with text before numbers."""
    first, used = tables[0], {tables[0].names.find(name) for name in [*layout.features, layout.target or ""]}
    names = [name for name in first.columns if name not in used and all(table.names.find(name) for table in tables)]
    names.sort(key=lambda name: (name != layout.time, not first.counts.at[name, "words"]))
    return [] if layout.window else names[:MOST_OTHERS]


def _with_past(model: Model, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Add a sequential model's fills to a file's batches, while they still have the rows that will be left out."""
    history: History = {}
    for batch in batches:
        cells = model.with_past(model.inputs.read(batch.X), times_of(batch.about), history)
        yield Batch(replace(batch.X, fill=cells.fill, fill_deviation=cells.fill_deviation), batch.about)


def read_columns(
    model: Model,
    use: Use,
    *,
    need_target: bool,
    ignore_target: bool = False,
    carry: bool = False,
    batches: Callable[[Reader], Iterable[Batch]] = iter,
) -> tuple[DataSet, Layout, list[str]]:
    """Return the examples in the model's columns, how they were read, and the `other_columns` that they `carry`.

    Each file is read through `batches`.
    """
    layout = layout_of(model)
    layout = replace(layout, target=use.target or layout.target)
    if need_target and not layout.target:
        raise InputError("This model was saved from Python, so it does not know its target's name. Use --target.")
    tables = layout.open(use.data, use.options)
    labelled = not ignore_target and (need_target or bool(use.target) or _has_targets(tables, layout.target))
    if labelled and not layout.classify and len(model.targets.prior) > 1:
        raise InputError("This model predicts several targets, and --target names one. Score it in Python.")
    others = other_columns(tables, layout) if carry else []
    readers = [Reader(table, layout, labelled=labelled, carry=others, lost_ok=use.absent_as_lost) for table in tables]
    filled = (lambda reader: _with_past(model, batches(reader))) if model.past else batches
    examples = gather(readers, None, 0, labelled=need_target, batches=filled)
    if labelled and not layout.classify:
        examples = _without_new_codes(examples, model, drop=need_target)
    about = examples.about.copy()
    if labelled and model.targets.classify:
        about["y"] = _as_classes(about["y"], model.targets, layout)
    return DataSet(examples.X, about), layout, others


def as_cells(model: Model, examples: DataSet) -> DataSet:
    """Return the examples of `read_columns` as the model's cells."""
    X = examples.X
    return DataSet(replace(model.inputs.read(X), fill=X.fill, fill_deviation=X.fill_deviation), examples.about)


def read_examples(model: Model, use: Use, *, ignore_target: bool) -> DataSet:
    """Return the cells, with the labels spelled as the model spells them. Without a target, y is NaN."""
    examples = read_columns(model, use, need_target=False, ignore_target=ignore_target)[0]
    return as_cells(model, examples)


def targets_of(model: Model, examples: DataSet) -> np.ndarray:
    """Return the targets by which the model is judged, with a draw for each censored one."""
    if examples.about["side"].any():
        return judged_targets(model, examples.X, examples.targets)
    return examples.about["y"].to_numpy()
