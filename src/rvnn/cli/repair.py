"""`rvnn repair`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd

from rvnn.cli.fit import window_of
from rvnn.cli.loading import read_options
from rvnn.estimators.progress import progress_bar
from rvnn.estimators.repair import CovarianceRepair
from rvnn.files.batches import Reader
from rvnn.files.choosing import choose_features
from rvnn.files.eeg import check_recording_destination, is_recording
from rvnn.files.examples import gather
from rvnn.files.files import RecordingSource
from rvnn.files.layout import Layout
from rvnn.files.rewriting import Rewriter
from rvnn.files.sources import open_source
from rvnn.files.table import Table
from rvnn.files.windows import stream_tiles
from rvnn.files.writing import check_outputs, check_table_destination, is_parquet, table_writer
from rvnn.messages import InputError

SAMPLE_CELLS = 5_000_000
MOST_LINES = 30
FIELDS = "filled", "replaced", "flagged", "outlyingness"  # of an inspection, in the order of `Mended`


@dataclass(frozen=True)
class Mended:
    """One piece of the table. The arrays are (n_rows, n_features)."""

    chunk: pd.DataFrame
    new: np.ndarray
    replaced: np.ndarray
    flagged: np.ndarray
    outlyingness: np.ndarray


def _mend(repair: CovarianceRepair, table: Table, layout: Layout) -> Iterator[Mended]:
    chunks, window = table.source.chunks(), layout.window
    for chunk in stream_tiles(chunks, layout.group, window) if window else chunks:
        X = table.numbers(chunk, layout.features)
        if window:  # The last window of a run is padded with missing instants.
            X = np.pad(X, ((0, -len(X) % window), (0, 0)), constant_values=np.nan)
            X = X.reshape(-1, window, X.shape[1]).transpose(0, 2, 1)
        found = [each for _, each in repair._inspections(X)]
        fields = (np.concatenate([getattr(each, name) for each in found]) for name in FIELDS)
        yield Mended(chunk, *(np.moveaxis(each, 1, -1).reshape(-1, X.shape[1])[: len(chunk)] for each in fields))


def _changes(piece: Mended, features: list[str], done: int) -> pd.DataFrame:
    rows, places = piece.replaced.nonzero()
    old = piece.chunk[features].to_numpy(object, na_value="")[rows, places]
    return pd.DataFrame(
        {
            "row": done + rows + 1,
            "column": np.array(features, object)[places],
            "old": pd.array(list(map(str, old)), object),
            "new": piece.new[rows, places],
            "outlyingness": np.where(piece.flagged, piece.outlyingness, np.nan)[rows, places].round(1),
        }
    )


def _summary(filled: np.ndarray, flagged: np.ndarray, features: list[str], n_rows: int) -> str:
    counts = pd.DataFrame({"missing, filled": filled, "outliers, replaced": flagged}, features)
    changed = counts[counts.any(axis=1)]
    lines = [
        f"Filled {filled.sum():,} missing cells and replaced {flagged.sum():,} outliers, "
        f"in {n_rows:,} rows of {len(features):,} columns."
    ]
    if len(changed):
        lines.append(changed.loc[changed.sum(axis=1).nlargest(MOST_LINES).index].to_string())
    if len(changed) > MOST_LINES:
        lines.append(f"{len(changed) - MOST_LINES} more columns had fewer changes. --changes lists them all.")
    return "\n".join(lines)


def _open(given: SimpleNamespace) -> tuple[Table, Layout]:
    options, path = read_options(given), given.data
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


def run(given: SimpleNamespace) -> None:
    check_outputs([given.output, given.changes], [given.data])
    check_table_destination(given.changes)
    table, layout = _open(given)
    features, source = layout.features, table.source
    most_rows = max(1000 // (layout.window or 1) + 2, SAMPLE_CELLS // (len(features) * (layout.window or 1)))
    sample = gather([Reader(table, layout, labelled=False)], most_rows, 0, labelled=False, quiet=True).X
    if len(sample) < 2:
        raise InputError(f"{table.path} has only one {'window' if layout.window else 'row'}. Repair needs more.")
    repair = CovarianceRepair(device=given.device)._fit(sample, features)
    as_text = not is_parquet(given.output)
    rewriter = Rewriter(table, features, np.moveaxis(np.asarray(sample), 1, -1), repair._repair.scaling.spread.numpy())
    counts, done, samples = np.zeros((2, len(features)), int), 0, []
    with ExitStack() as stack:
        progress = stack.enter_context(progress_bar(sys.stderr.isatty() and bool(given.output)))
        note = stack.enter_context(table_writer(given.changes)) if given.changes else None
        if not isinstance(source, RecordingSource):
            separator = ";" if source.separator == ";" else ","
            write = stack.enter_context(table_writer(given.output, separator, header=source.has_header))
        for piece in _mend(repair, table, layout):
            piece.new[piece.replaced] = rewriter.rounded(piece.new)[piece.replaced]
            if isinstance(source, RecordingSource):
                samples.append(piece.new)
            else:
                write(rewriter.frame(piece.chunk, piece.new, piece.replaced, as_text=as_text))
            if note:
                note(_changes(piece, features, done))
            counts += [(piece.replaced & ~piece.flagged).sum(0), piece.flagged.sum(0)]
            done += len(piece.chunk)
            progress("Repairing", done / table.n_rows)
        if isinstance(source, RecordingSource):
            source.recording.write(given.output, features, np.concatenate(samples))
    print(_summary(counts[0], counts[1], features, done), file=sys.stdout if given.output else sys.stderr)
