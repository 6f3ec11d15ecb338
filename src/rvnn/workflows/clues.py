"""Gather what files say about the dependence of their rows: groups, the files themselves, clocks and identifiers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rvnn.files.examples import DataSet
from rvnn.files.layout import Layout
from rvnn.files.tables.table import Table
from rvnn.fitting.splits.dependence import Clues, usable_clues
from rvnn.fitting.splits.windows import apart, window_stretches
from rvnn.messages import notice

MOST_OTHERS = 20


def other_columns(tables: list[Table], layout: Layout) -> list[str]:
    """Return the columns of all these tables that are neither features nor the target, with text before numbers."""
    first, used = tables[0], {tables[0].names.find(name) for name in [*layout.features, layout.target or ""]}
    names = [name for name in first.columns if name not in used and all(table.names.find(name) for table in tables)]
    names.sort(key=lambda name: (name != layout.time, not first.counts.at[name, "words"]))
    return [] if layout.window else names[:MOST_OTHERS]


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
