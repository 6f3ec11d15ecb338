"""Gather the batches of several files into one data set in memory."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rvnn.data.levels import merge_spellings
from rvnn.data.names import fold, listed
from rvnn.files.batches import Reader
from rvnn.files.layout import Layout
from rvnn.messages import InputError, notice

MOST_CELLS = 60_000_000  # Past this, rows are kept at random.
N_STRETCHES = 5


@dataclass(frozen=True)
class Examples:
    X: pd.DataFrame | np.ndarray
    about: pd.DataFrame  # as in a batch, with each example's file

    def take(self, keep: np.ndarray) -> "Examples":
        return Examples(self.X[keep], self.about[keep])

    @property
    def y(self) -> np.ndarray:
        y = self.about["y"].to_numpy()
        return y.astype(str) if y.dtype == object else y


def gather(readers: list[Reader], most_rows: int | None, seed: int, *, labelled: bool, quiet: bool = False) -> Examples:
    """Read every file. With `labelled`, examples that have no target are left out."""
    first, rng = readers[0], np.random.default_rng(seed)
    if len(lengths := {reader.window for reader in readers}) > 1:
        raise InputError(f"The files' cases have unequal lengths: {listed(lengths)}. Crop them to one length.")
    most_rows = most_rows or MOST_CELLS // (len(first.columns) * (first.window or 1))
    total = sum(reader.table.n_rows // (reader.step or 1) for reader in readers if not reader.by_event)
    parts, unit, n_unlabelled = [], "windows" if first.window else "rows", 0
    for reader in readers:
        for batch in reader:
            keep = batch.about["y"].notna().to_numpy() | (not labelled)
            n_unlabelled += int((~keep & ~batch.about["skipped"].to_numpy(bool)).sum())
            keep = keep & (rng.random(len(keep)) * total < most_rows)
            parts.append(Examples(batch.X, batch.about.assign(file=reader.table.path)).take(keep))
    if total > most_rows and not quiet:
        notice(f"Using about {most_rows:,} of {total:,} {unit}, drawn at random.")
    hint = " Use --unlabelled to name the time that has no annotation." if first.table.source.rate else ""
    if not sum(len(part.about) for part in parts):
        raise InputError(f"No {unit} have a value for {first.target!r}.{hint}")
    if n_unlabelled:
        notice(f"Skipped {n_unlabelled:,} {unit} that have no {first.target!r}.{hint}")
    blocks = [part.X for part in parts]
    return Examples(np.concatenate(blocks) if first.window else pd.concat(blocks), pd.concat(p.about for p in parts))


def tidy_labels(examples: Examples, layout: Layout) -> Examples:
    X, about = examples.X, examples.about.copy()
    if layout.classify and not layout.named_classes:
        about["y"] = about["y"].astype(np.int64)
    if not layout.match_case:
        about["group"] = about["group"].map(fold, na_action="ignore")  # Split by its spellings, a group would leak.
        if layout.named_classes:
            about["y"] = merge_spellings(about["y"], layout.target)
    if isinstance(X, pd.DataFrame) and layout.text:
        X = X.copy()
        for name in layout.text:
            X[name] = (X[name] if layout.match_case else merge_spellings(X[name], name)).astype("category")
    return Examples(X, about)


def held_out_groups(examples: Examples, layout: Layout, *, log: bool) -> tuple[Examples, np.ndarray | None, str]:
    """What to hold out whole: the named groups, or the files, or in a log, stretches of time.

    Returns the examples to train on, their groups, and a name for those.
    """
    about = examples.about
    if layout.group and about["group"].isna().any():
        notice(f"Rows with no {layout.group!r} count as one more group.")
    groups = pd.factorize(about["group" if layout.group else "file"], use_na_sentinel=False)[0]
    classes = pd.factorize(about["y"])[0] if layout.classify else np.zeros(len(about), int)
    name = f"groups of {layout.group!r}" if layout.group else "files"
    if not log and not layout.group and not groups.any():
        return examples, None, "cases" if layout.window else "rows"
    # Holding a group out must leave most classes in training.
    if (pd.Series(groups).groupby(classes).nunique() > 1).mean() > 0.5:
        return examples, groups, name
    instead = "stretches of time" if log else "cases" if layout.window else "rows"
    if groups.any() or layout.group:
        notice(
            f"There are too few {name} to hold any out: each class needs two. Holding out {instead} instead, "
            "which says nothing about a new group."
        )
    if not log:
        return examples, None, instead
    by_class = pd.Series(classes).groupby(classes)
    stretch = classes * N_STRETCHES + (by_class.cumcount() * N_STRETCHES // by_class.transform("size")).to_numpy()
    in_time = np.arange(len(about)) * N_STRETCHES // len(about)
    if layout.event_offset is not None and (pd.Series(in_time).groupby(classes).nunique() > 1).all():
        stretch = in_time  # Events of all classes alternate, so stretches of one class would overlap everywhere.
    keep, ends = np.ones(len(about), bool), (None, 0, -1)
    for place, (file, first, last) in enumerate(about[["file", "first_row", "last_row"]].to_numpy()):
        if file == ends[0] and first <= ends[1] and stretch[place] != ends[2]:
            keep[place] = False  # It overlaps a window of another stretch.
        else:
            ends = file, last, stretch[place]
    return examples.take(keep), stretch[keep], instead
