"""Repair a file, and write it back."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np
import pandas as pd

from rvnn.data.censoring import limits_of
from rvnn.data.inputs import Inputs
from rvnn.data.names import listed
from rvnn.data.windows import stream_tiles
from rvnn.devices import placed, resolve_device
from rvnn.disk import replacing_all
from rvnn.estimators.inputs import note_odd_columns
from rvnn.files.batches import Reader
from rvnn.files.choosing import choose_features, identifiers, marker_columns
from rvnn.files.edf import check_edf_holds
from rvnn.files.eeg import check_recording_destination, is_recording, open_epochs
from rvnn.files.examples import gather
from rvnn.files.files import window_of
from rvnn.files.layout import Layout
from rvnn.files.opening import open_source
from rvnn.files.recordings import Labelling, RecordingSource
from rvnn.files.rewriting import Rewriter
from rvnn.files.sources import ReadOptions
from rvnn.files.table import Table
from rvnn.files.writing import Writer, check_outputs, check_table_destination, is_parquet, table_writer
from rvnn.fitting.committee import RepairOptions
from rvnn.fitting.repair import fit_repair, sample_size
from rvnn.messages import InputError, notice
from rvnn.model.arrays import spread_over, to_numpy
from rvnn.model.inspection import Inspection, completions, inspect
from rvnn.model.repair import Repair
from rvnn.progress import progress_bar

SAMPLE_CELLS = 5_000_000
REASONS = ("missing", "outlier", "below limit", "above limit")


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
    fill_only: bool = False
    draws: int | None = None
    seed: int = 0
    device: str = "cpu"
    verbose: bool = False


@dataclass(frozen=True)
class Repaired:
    n_rows: int
    counts: pd.DataFrame  # for each column, how many cells were changed for each of `REASONS`; in the first draw


@dataclass(frozen=True)
class _Piece:
    """Some rows of the table. The arrays are (n_rows, n_features)."""

    chunk: pd.DataFrame
    new: np.ndarray
    reason: np.ndarray  # a place in `REASONS`, or -1 for a cell that stays
    outlyingness: np.ndarray


def _open(given: RepairRequest) -> Table:
    options, path = given.options, given.data
    if is_recording(path):
        if given.draws:
            raise InputError("--draws writes tables, and this is a recording.")
        output = check_recording_destination(given.output)
        if open_epochs(path) is not None:
            raise InputError(
                f"{path} holds epochs. Repair the continuous recording, or use CovarianceRepair in Python."
            )
        source = RecordingSource(path, Labelling())
        if output.suffix == ".edf":
            check_edf_holds(source.recording.raw, output)
        return Table(path, source, options)
    check_table_destination(given.output)
    return Table(path, open_source(path, options, [*(given.drop or []), *filter(None, [given.group])]), options)


def _layout(table: Table, given: RepairRequest) -> Layout:
    window = window_of([table], given.window, table.source.rate)
    group = table.names.require(given.group, "--group") if given.group else None
    leave = [*(table.names.require(name, "--drop") for name in given.drop or []), *filter(None, [group])]
    leave += [name for name in table.columns if not table.numeric[name]]
    keep = [table.names.require(name, "--keep") for name in given.keep or []]
    keep += list(table.source.channels or []) if table.source.rate else []
    offered = [name for name in table.source.channels or table.columns if name not in {*leave, *keep}]
    offered = [name for name in offered if table.counts["numbers"][name]]
    codes = list(dict.fromkeys([*identifiers(table, offered), *(marker_columns(table, offered) if window else [])]))
    if codes:
        notice(f"Left {listed(codes)} alone, as an identifier, a code or a marker. Use --keep to repair it.")
    features, _ = choose_features([table], leave + codes, keep, log=bool(window))
    return Layout(features, group=group, window=window)


def _sample(table: Table, layout: Layout) -> np.ndarray:
    length = layout.window or 1
    most_rows = max(1000 // length + 2, SAMPLE_CELLS // (len(layout.features) * length))
    sample = np.asarray(
        gather([Reader(table, layout, labelled=False)], most_rows, 0, labelled=False, quiet=True).X, float
    )
    if len(sample) < 2:
        raise InputError(f"{table.path} has only one {'window' if layout.window else 'row'}. Repair needs more.")
    return sample


def _inspect_rows(
    stage: Repair, rows: np.ndarray, window: int | None, given: RepairRequest, rng: np.random.Generator
) -> Inspection:
    """Of (n_rows, n_features), cut into windows if they are instants. With draws, `filled` is one of those."""
    X = rows
    if window:  # The last window of a run is padded with missing instants.
        X = np.pad(X, ((0, -len(X) % window), (0, 0)), constant_values=np.nan)
        X = X.reshape(-1, window, X.shape[1]).transpose(0, 2, 1)
    found = inspect(placed(stage, given.device), X)
    if given.draws:
        found.filled[...] = completions(stage, X, 1, rng)[0]
    parts = (np.moveaxis(getattr(found, each.name), 1, -1) for each in fields(found))
    found = Inspection(*(part.reshape(-1, X.shape[1])[: len(rows)] for part in parts))
    return found.sparing(rows, np.isfinite(rows) & given.fill_only)


def _pieces(stage: Repair, rewriter: Rewriter, layout: Layout, given: RepairRequest, draw: int) -> Iterator[_Piece]:
    table, rng = rewriter.table, np.random.default_rng([given.seed, draw])
    chunks = table.source.chunks()
    for chunk in stream_tiles(chunks, layout.group, layout.window) if layout.window else chunks:
        old = table.numbers(chunk, layout.features)
        found, limits = _inspect_rows(stage, old, layout.window, given, rng), limits_of(old)
        side = limits.side if limits else np.zeros(old.shape)
        new = np.where(found.replaced, rewriter.rounded(found.filled, side != 0), old)
        reason = np.select([~found.replaced | (new == old), side < 0, side > 0, np.isnan(old)], [-1, 2, 3, 0], 1)
        yield _Piece(chunk, new, reason, found.outlyingness)


def _changes(piece: _Piece, features: list[str], done: int) -> pd.DataFrame:
    rows, places = (piece.reason >= 0).nonzero()
    old, reason = piece.chunk[features].astype(object).to_numpy()[rows, places], piece.reason[rows, places]
    return pd.DataFrame(
        {
            "row": done + rows + 1,
            "column": np.array(features, object)[places],
            "old": pd.array(["" if pd.isna(cell) else str(cell) for cell in old], object),
            "new": piece.new[rows, places],
            "outlyingness": np.where(reason == 1, piece.outlyingness[rows, places].round(1), np.nan),
            "reason": np.array(REASONS, object)[reason],
        }
    )


def _under_draw(write: Writer, draw: int | None) -> Writer:
    def numbered(frame: pd.DataFrame) -> None:
        frame.insert(0, "draw", draw, allow_duplicates=True)
        write(frame)

    return numbered if draw else write


def _writers(table: Table, layout: Layout, given: RepairRequest, stack: ExitStack) -> tuple[Writer, Writer]:
    """For the repaired rows, and for the list of changes. Both files are replaced, or neither is."""
    source, (output, changes) = table.source, stack.enter_context(replacing_all([given.output, given.changes]))
    note = stack.enter_context(table_writer(changes)) if changes else None
    if isinstance(source, RecordingSource):
        writer = source.recording.writer(check_recording_destination(output), layout.features)
    else:
        writer = table_writer(output, ";" if source.separator == ";" else ",", header=source.has_header)
    return stack.enter_context(writer), note or (lambda frame: None)


def repair(given: RepairRequest) -> Repaired:
    check_outputs([given.output, given.changes], [given.data])
    check_table_destination(given.changes)
    device, table = resolve_device(given.device), _open(given)
    if given.draws and table.names.find("draw"):
        raise InputError(f"--draws adds a column named 'draw', and {table.path} has one already. Rename it.")
    layout = _layout(table, given)
    features, sample = layout.features, _sample(table, layout)
    stage = to_numpy(fit_repair(sample[spread_over(len(sample), sample_size(sample))], RepairOptions(), device))
    note_odd_columns(stage.scaling, Inputs(len(features), features))
    rewriter = Rewriter(table, features, np.moveaxis(sample, 1, -1), stage.scaling.spread)
    counts, n_draws = np.zeros((len(features), len(REASONS)), int), given.draws or 1
    with ExitStack() as stack:
        progress = stack.enter_context(progress_bar(given.verbose))
        writers = _writers(table, layout, given, stack)
        for draw in range(n_draws):
            (write, note), done = (_under_draw(each, given.draws and draw + 1) for each in writers), 0
            for piece in _pieces(stage, rewriter, layout, given, draw):
                write(rewriter.frame(piece.chunk, piece.new, piece.reason >= 0, as_text=not is_parquet(given.output)))
                if given.changes:
                    note(_changes(piece, features, done))
                counts += (piece.reason[:, :, None] == np.arange(len(REASONS))).sum(0) * (draw == 0)
                done += len(piece.chunk)
                progress("Repairing", (draw + done / table.n_rows) / n_draws)
    return Repaired(done, pd.DataFrame(counts, features, REASONS))
