"""Gather what files say about the dependence of their rows: groups, the files themselves, clocks and identifiers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from rvnn.files.examples import DataSet
from rvnn.files.layout import Layout
from rvnn.fitting.splits.dependence import Clues, usable_clues
from rvnn.fitting.splits.windows import apart, window_stretches
from rvnn.messages import notice
from rvnn.model.fitted import Model
from rvnn.workflows.reading import Use, as_cells, read_columns
from rvnn.workflows.watch import kept_columns, watched


def file_clues(examples: DataSet, layout: Layout, others: list[str], dropped: Sequence[str] = ()) -> Clues:
    """Return the clues of examples that were read with the `other_columns` carried along."""
    about = examples.about.reset_index(drop=True)
    groups, files = (pd.factorize(about[name], use_na_sentinel=False)[0] for name in ("group", "file"))
    clues = Clues(
        groups=groups if about["group"].notna().any() else None,
        group_name=f"groups of {layout.group!r}",
        files=files if files.any() else None,
    )
    if not isinstance(features := examples.X.values, pd.DataFrame):
        return clues
    carried = about[[f"id {index}" for index in range(len(others))]].set_axis(others, axis=1)
    frame = pd.concat([carried, features.reset_index(drop=True)], axis=1)
    return replace(clues, frame=frame, time=layout.time if layout.time in frame else None, dropped=dropped)


def read_for_scoring(model: Model, use: Use, *, need_target: bool) -> tuple[DataSet, Clues]:
    """Return the `watched` cells of some files, with the clues to how their rows depend on each other.

    With `need_target` they are only to be scored, so what the watch finds comes as notices.
    """
    batches = partial(watched, model, kept_columns(model, use.keep), reports=need_target)
    examples, layout, others = read_columns(model, use, need_target=need_target, carry=True, batches=batches)
    return as_cells(model, examples), file_clues(examples, layout, others)


def in_stretches(examples: DataSet, layout: Layout, clues: Clues) -> tuple[DataSet, Clues]:
    """Group a log's windows by time, if its groups and files cannot be held out.

    A window that overlaps the stretch before its own is left out.
    """
    classes = pd.factorize(examples.about["y"])[0] if layout.classify else None
    clues = usable_clues(clues, classes)
    if layout.time:
        notice(f"Windows are cut in the file's order, so {layout.time!r} is only left out of the channels.")
    if clues.groups is not None or clues.files is not None:
        return examples, clues
    stretch = window_stretches(
        np.zeros(len(examples.X), int) if classes is None else classes, events=layout.event_offset is not None
    )
    kept = apart(examples.about, stretch)
    clues = Clues(pd.factorize(stretch[kept])[0], "stretches of time", "neighbouring windows are alike")
    return examples if kept.all() else examples.take(kept), clues
