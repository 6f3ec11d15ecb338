"""Gather the batches of several files into one data set in memory."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rvnn.data.cells import read_labels
from rvnn.data.levels import merge_spellings
from rvnn.data.names import fold, listed
from rvnn.data.observations import Observations
from rvnn.files.batches import Batch, Reader
from rvnn.files.layout import Layout
from rvnn.messages import InputError, notice

MOST_CELLS = 60_000_000  # Past this, rows are kept at random.


@dataclass(frozen=True)
class DataSet:
    X: Observations
    about: pd.DataFrame  # as in a batch, with each example's file

    def take(self, keep: np.ndarray) -> "DataSet":
        return DataSet(self.X[keep], self.about[keep])

    @property
    def y(self) -> np.ndarray:
        y = self.about["y"].to_numpy()
        return y.astype(str) if y.dtype == object else y

    @property
    def targets(self) -> Any:
        """y, or `Observations` of it if any is censored."""
        side = self.about["side"].to_numpy()
        return Observations(self.y).censoring(side, self.y) if side.any() else self.y


def gather(
    readers: list[Reader],
    most_rows: int | None,
    seed: int,
    *,
    labelled: bool,
    quiet: bool = False,
    batches: Callable[[Reader], Iterable[Batch]] = iter,
) -> DataSet:
    """Read the `batches` of every file. With `labelled`, examples that have no target are left out."""
    first, rng = readers[0], np.random.default_rng(seed)
    if len(lengths := {reader.window for reader in readers}) > 1:
        raise InputError(f"The files' cases have unequal lengths: {listed(lengths)}. Crop them to one length.")
    most_rows = most_rows or MOST_CELLS // (len(first.columns) * (first.window or 1))
    total = sum(reader.table.n_rows // (reader.step or 1) for reader in readers if not reader.by_event)
    parts, unit, n_unlabelled = [], "windows" if first.window else "rows", 0
    for reader in readers:
        for batch in batches(reader):
            keep = (batch.about["y"].notna() | (batch.about["side"] != 0)).to_numpy() | (not labelled)
            n_unlabelled += int((~keep & ~batch.about["skipped"].to_numpy(bool)).sum())
            keep = keep & (rng.random(len(keep)) * total < most_rows)
            parts.append(DataSet(batch.X, batch.about.assign(file=reader.table.path)).take(keep))
    if total > most_rows and not quiet:
        notice(f"Using about {most_rows:,} of {total:,} {unit}, drawn at random.")
    hint = " Use --unlabelled to name the time that has no annotation." if first.table.source.rate else ""
    if not sum(len(part.about) for part in parts):
        raise InputError(f"No {unit} have a value for {first.target!r}.{hint}")
    if n_unlabelled:
        notice(f"Skipped {n_unlabelled:,} {unit} that have no {first.target!r}.{hint}")
    X = Observations.concatenate([part.X for part in parts], np.concatenate if first.window else pd.concat)
    found = DataSet(X, pd.concat(part.about for part in parts))
    if found.about["side"].any():  # A limit that has no number gets one from the other targets.
        found.about["y"] = found.targets.at_limits
        found.about["side"] *= found.about["y"].notna()
        if labelled and found.about["y"].isna().any():
            raise InputError(f"{first.target!r} holds no number, only marks of values beyond a limit.")
    return found


def _as_category(labels: pd.Series, order: list[str] | None, *, match_case: bool) -> pd.Series:
    """Return labels as a categorical type, which is ordered if the file gives an `order` of them all."""
    levels = read_labels(pd.Series(order or [], dtype=object), values=order or []).dropna().unique()
    if order and labels.dropna().isin(levels).all():
        return labels.astype(pd.CategoricalDtype(levels, ordered=True))
    return (labels if match_case else merge_spellings(labels, labels.name)).astype("category")


def with_categories(X: Observations, layout: Layout, orders: Mapping[str, list[str]]) -> Observations:
    """Return the features with their text as categorical types. `orders` has the levels of the ordered ones."""
    if not (isinstance(X.values, pd.DataFrame) and layout.text):
        return X
    frame = X.values.copy()
    for name in layout.text:
        frame[name] = _as_category(frame[name], orders.get(name), match_case=layout.match_case)
    return replace(X, values=frame)


def tidy_labels(examples: DataSet, layout: Layout, orders: Mapping[str, list[str]]) -> DataSet:
    about = examples.about.copy()
    if layout.classify and not layout.named_classes:
        about["y"] = about["y"].astype(np.int64)
    if not layout.match_case:
        about["group"] = about["group"].map(fold, na_action="ignore")  # Split by its spellings, a group would leak.
        if layout.named_classes:
            about["y"] = merge_spellings(about["y"], layout.target)
    return DataSet(with_categories(examples.X, layout, orders), about)
