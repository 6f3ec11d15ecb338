"""Repair a file, and write it back."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np
import pandas as pd

from rvnn.data.windows import stream_tiles
from rvnn.devices import placed
from rvnn.estimators.repair import CovarianceRepair
from rvnn.files.batches import Reader
from rvnn.files.choosing import choose_features
from rvnn.files.eeg import check_recording_destination, is_recording
from rvnn.files.examples import gather
from rvnn.files.files import RecordingSource, window_of
from rvnn.files.layout import Layout
from rvnn.files.opening import open_source
from rvnn.files.rewriting import Rewriter
from rvnn.files.sources import ReadOptions
from rvnn.files.table import Table
from rvnn.files.writing import check_outputs, check_table_destination, is_parquet, table_writer
from rvnn.messages import InputError
from rvnn.model.repair import Inspection, Repair, inspect
from rvnn.progress import progress_bar

SAMPLE_CELLS = 5_000_000


@dataclass(frozen=True)
class RepairRequest:
    """The options of `rvnn repair`."""

    data: Path
    output: Path | None = None  # None for standard output
    changes: Path | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    drop: list[str] | None = None
    keep: list[str] | None = None
    window: int | None = None
    group: str | None = None
    device: str = "cpu"
    verbose: bool = False


@dataclass(frozen=True)
class Repaired:
    n_rows: int
    counts: pd.DataFrame  # for each column, how many cells were changed for each reason


def _pieces(repair: Repair, table: Table, layout: Layout) -> Iterator[tuple[pd.DataFrame, Inspection]]:
    """Each piece of the table, and what repair makes of it, as (n_rows, n_features)."""
    chunks, window = table.source.chunks(), layout.window
    for chunk in stream_tiles(chunks, layout.group, window) if window else chunks:
        X = table.numbers(chunk, layout.features)
        if window:  # The last window of a run is padded with missing instants.
            X = np.pad(X, ((0, -len(X) % window), (0, 0)), constant_values=np.nan)
            X = X.reshape(-1, window, X.shape[1]).transpose(0, 2, 1)
        found = inspect(repair, X)
        parts = (np.moveaxis(getattr(found, each.name), 1, -1) for each in fields(found))
        yield chunk, Inspection(*(part.reshape(-1, X.shape[1])[: len(chunk)] for part in parts))


def _changes(chunk: pd.DataFrame, found: Inspection, features: list[str], done: int) -> pd.DataFrame:
    rows, places = found.replaced.nonzero()
    old = chunk[features].to_numpy(object, na_value="")[rows, places]
    return pd.DataFrame(
        {
            "row": done + rows + 1,
            "column": np.array(features, object)[places],
            "old": pd.array(list(map(str, old)), object),
            "new": found.filled[rows, places],
            "outlyingness": np.where(found.flagged, found.outlyingness, np.nan)[rows, places].round(1),
        }
    )


def _open(given: RepairRequest) -> tuple[Table, Layout]:
    options, path = given.options, given.data
    if is_recording(path):
        check_recording_destination(given.output)
        table = Table(path, RecordingSource(path, "label", None, None), options)
    else:
        check_table_destination(given.output)
        table = Table(path, open_source(path, options, [*(given.drop or []), *filter(None, [given.group])]), options)
    window = window_of([table], given.window, table.source.rate)
    group = table.names.require(given.group, "--group") if given.group else None
    leave = [*(table.names.require(name, "--drop") for name in given.drop or []), *filter(None, [group])]
    leave += [name for name in table.columns if not table.numeric[name]]
    keep = [table.names.require(name, "--keep") for name in given.keep or []]
    keep += list(table.source.channels or []) if table.source.rate else []
    features, _ = choose_features([table], leave, keep, log=bool(window))
    return table, Layout(features, group=group, window=window)


def repair(given: RepairRequest) -> Repaired:
    check_outputs([given.output, given.changes], [given.data])
    check_table_destination(given.changes)
    table, layout = _open(given)
    features, source = layout.features, table.source
    most_rows = max(1000 // (layout.window or 1) + 2, SAMPLE_CELLS // (len(features) * (layout.window or 1)))
    sample = gather([Reader(table, layout, labelled=False)], most_rows, 0, labelled=False, quiet=True).X
    if len(sample) < 2:
        raise InputError(f"{table.path} has only one {'window' if layout.window else 'row'}. Repair needs more.")
    stage = CovarianceRepair(device=given.device).fit(sample).stage_
    as_text = not is_parquet(given.output)
    rewriter = Rewriter(table, features, np.moveaxis(np.asarray(sample), 1, -1), stage.scaling.spread)
    counts, done, samples = np.zeros((2, len(features)), int), 0, []
    with ExitStack() as stack:
        progress = stack.enter_context(progress_bar(given.verbose))
        note = stack.enter_context(table_writer(given.changes)) if given.changes else None
        if not isinstance(source, RecordingSource):
            separator = ";" if source.separator == ";" else ","
            write = stack.enter_context(table_writer(given.output, separator, header=source.has_header))
        for chunk, piece in _pieces(placed(stage, given.device), table, layout):
            piece.filled[piece.replaced] = rewriter.rounded(piece.filled)[piece.replaced]
            if isinstance(source, RecordingSource):
                samples.append(piece.filled)
            else:
                write(rewriter.frame(chunk, piece.filled, piece.replaced, as_text=as_text))
            if note:
                note(_changes(chunk, piece, features, done))
            counts += [(piece.replaced & ~piece.flagged).sum(0), piece.flagged.sum(0)]
            done += len(chunk)
            progress("Repairing", done / table.n_rows)
        if isinstance(source, RecordingSource):
            source.recording.write(check_recording_destination(given.output), features, np.concatenate(samples))
    return Repaired(done, pd.DataFrame(counts.T, features, ["missing, filled", "outliers, replaced"]))
