"""Repair a file, and write it back."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from rvnn.data.cells import read_labels
from rvnn.data.identifiers import is_identifier
from rvnn.data.inputs import Inputs
from rvnn.data.names import listed
from rvnn.data.observations import Observations
from rvnn.data.time.log_clock import LogClock
from rvnn.data.windows import cut, stream_tiles
from rvnn.devices import resolve_device
from rvnn.disk import replacing_all
from rvnn.estimators.inputs import read_first
from rvnn.estimators.logs import NO_TIME
from rvnn.estimators.repair import CovarianceRepair
from rvnn.files.batches import Reader
from rvnn.files.choosing import choose_features, choose_notation, find_dates, has_levels, identifiers, marker_columns
from rvnn.files.examples import gather, with_categories
from rvnn.files.layout import Layout
from rvnn.files.opening import window_of
from rvnn.files.recordings.eeg import is_recording, open_epochs
from rvnn.files.recordings.source import RecordingSource
from rvnn.files.recordings.writing import check_holds, check_recording_destination, recording_writer
from rvnn.files.tables.opening import open_source
from rvnn.files.tables.rewriting import Rewriter
from rvnn.files.tables.sources import ReadOptions
from rvnn.files.tables.table import Table
from rvnn.files.tables.writing import check_outputs, check_table_destination, is_parquet, separator_for, table_writer
from rvnn.messages import InputError, collected_notices, notice
from rvnn.model.arrays import mapped
from rvnn.model.repair.inspection import Inspection
from rvnn.model.repair.recordings import instants
from rvnn.progress import progress_bar
from rvnn.workflows.changes import (
    ABOVE_LIMIT,
    BELOW_LIMIT,
    MISSING,
    OUTLIER,
    REASONS,
    UNCHANGED,
    Piece,
    change_list,
    default_list,
)
from rvnn.workflows.logs import SpooledLog, find_timeline, group_labels
from rvnn.workflows.reading import date_orders

SAMPLE_CELLS = 5_000_000
_RUN = "\0run"  # the name of a column that no file has
PieceWriter = Callable[[pd.DataFrame, Piece, int | None], None]  # It takes a chunk, its piece, and the draw.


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
    time: str | None = None
    fill_only: bool = False
    draws: int | None = None
    seed: int = 0
    device: str = "cpu"
    verbose: bool = False


@dataclass(frozen=True)
class RepairSummary:
    n_rows: int
    counts: pd.DataFrame  # for each column, how many cells were changed for each of `REASONS`; in the first draw
    listed_in: Path | None  # the file of changes, if one was written though none was asked for
    clock: LogClock | None  # if the rows were repaired in time


def _open(given: RepairRequest) -> Table:
    options, path = given.options, given.data
    if not is_recording(path):
        source = open_source(path, options, [*(given.drop or []), *filter(None, [given.group, given.time])])
        check_table_destination(given.output, path if source.separator else None)
        return Table(path, source, options)
    if given.draws:
        raise InputError("--draws writes tables, and this is a recording.")
    check_recording_destination(given.output, path)
    if open_epochs(path) is not None:
        raise InputError(f"{path} holds epochs. Repair the continuous recording, or use CovarianceRepair in Python.")
    return Table(path, RecordingSource(path, None), options)


def _untouched_text(table: Table, leave: list[str], *, log: bool) -> list[str]:
    """Return the columns of text that neither inform the repair nor are filled: in a log, all of them."""
    text = [name for name in table.numeric.index[~table.numeric] if name not in leave]
    if log:
        return text
    dates, unreadable = find_dates(table, text)
    others = [name for name in text if name not in dates and name not in unreadable]
    return unreadable + [name for name in others if name in table.source.opaque or not has_levels([table], name)]


def _layout(table: Table, given: RepairRequest) -> Layout:
    source, window = table.source, window_of([table], given.window, table.source.rate)
    group = table.names.require(given.group, "--group") if given.group else None
    leave = [*(table.names.require(name, "--drop") for name in given.drop or []), *filter(None, [group])]
    time = table.names.require(given.time, "--time") if given.time else None
    if time and window:
        raise InputError(
            "--time repairs a log by its clock, and --window cuts it in the file's order. Use one of them."
        )
    leave += [time] if time and table.numeric[time] else []
    leave += _untouched_text(table, leave, log=bool(window))
    keep = [table.names.require(name, "--keep") for name in given.keep or []]
    if isinstance(source, RecordingSource):
        keep += source.recording.channels
        if slow := [name for name in source.recording.resampled if name in keep and name not in leave]:
            notice(f"Left {listed(slow)} alone: only the channels at the highest sampling rate are repaired.")
        leave += slow
    settled = {*leave, *keep, *source.index, *table.counts.index[(table.counts["numbers"] == 0) | ~table.numeric]}
    offered = [name for name in source.channels or table.columns if name not in settled]
    codes = list(dict.fromkeys([*identifiers(table, offered), *(marker_columns(table, offered) if window else [])]))
    if codes:
        notice(f"Left {listed(codes)} alone, as an identifier, a code or a marker. Use --keep to repair it.")
    chosen = choose_features([table], leave + codes, keep, log=bool(window))
    notation = choose_notation([table], chosen.names, chosen.text + chosen.dates, target=False, log=bool(window))
    return Layout(chosen.names, chosen.text, chosen.dates, group=group, time=time, window=window, notation=notation)


def _sample(table: Table, layout: Layout, estimator: CovarianceRepair) -> tuple[Observations, Inputs]:
    """Return the cells of some rows or windows, and how they were read."""
    length = layout.window or 1
    most_rows = max(1000 // length + 2, SAMPLE_CELLS // (len(layout.features) * length))
    sample = gather([Reader(table, layout, labelled=False)], most_rows, 0, labelled=False, quiet=True).X
    if len(sample) < 2:
        raise InputError(f"{table.path} has only one {'window' if layout.window else 'row'}. Repair needs more.")
    if layout.text or layout.dates:
        return read_first(
            estimator, with_categories(sample, layout, table.source.orders), None, layout.notation, learns=False
        )
    return sample.map(lambda each: np.asarray(each, float)), Inputs(len(layout.features), layout.features)


def _inspect_rows(
    estimator: CovarianceRepair, rows: Observations, window: int | None, rng: np.random.Generator | None
) -> Inspection:
    """Inspect (n_rows, n_features), cut into windows if they are instants. Given `rng`, `filled` is a draw."""
    X = rows.map(lambda each: cut(each, np.arange(0, len(each), window), window)) if window else rows
    found = estimator.inspect_observations(X, rng)
    return mapped(found, lambda each: np.moveaxis(each, 1, -1).reshape(-1, X.shape[1])[: len(rows)])


def _empty_rows(table: Table, chunk: pd.DataFrame, filled: np.ndarray, features: list[str]) -> np.ndarray:
    """Mark the rows that have no feature `filled`, and nothing else but a row number or an identifier."""
    empty = filled.sum(1) == 0
    if not empty.any():
        return empty
    for name, column in chunk.loc[empty].drop(columns=[*features, *table.source.index], errors="ignore").items():
        if not (name.isdigit() or is_identifier(name, np.empty(0))):
            empty &= ~chunk.index.isin(read_labels(column).dropna().index)
    return empty


def _tiles(table: Table, layout: Layout, window: int) -> Iterator[pd.DataFrame]:
    """Yield a log in whole windows, none of which crosses a change of its group."""
    if not layout.group:
        return stream_tiles(table.source.chunks(), None, window)
    labelled = group_labels(table, table.source.chunks(), layout.group)
    with_runs = (pd.concat([chunk, groups.rename(_RUN)], axis=1) for chunk, groups in labelled)
    return (tile.drop(columns=_RUN) for tile in stream_tiles(with_runs, _RUN, window))


def _cells(chunk: pd.DataFrame, reader: Reader, inputs: Inputs) -> Observations:
    table, features = reader.table, reader.layout.features
    if inputs.columns:
        return inputs.read(reader.features(chunk))
    return table.observations(table.cells(chunk, features), features, reader.layout.notation)


def _piece(chunk: pd.DataFrame, old: Observations, found: Inspection, rewriter: Rewriter, layout: Layout) -> Piece:
    """Return the changes to a chunk, from its `old` cells and what the repair has `found` in them."""
    table, inputs, features = rewriter.table, rewriter.inputs, layout.features
    cells = table.cells(chunk, features)
    changed = found.replaced & ~(cells.word & inputs.numeric)
    if not layout.window:
        filled = np.where(inputs.numeric, cells.number, ~np.isnan(old.values))
        changed &= ~_empty_rows(table, chunk, filled, np.array(features)[inputs.used].tolist())[:, None]
    new = np.where(changed, rewriter.rounded(found.filled, old), old.values)
    reason = np.select(
        [~changed | (new == old.values), old.side < 0, old.side > 0, np.isnan(old.values)],
        [UNCHANGED, BELOW_LIMIT, ABOVE_LIMIT, MISSING],
        OUTLIER,
    )
    if isinstance(table.source, RecordingSource):  # What is marked bad was measured all the same.
        stored = table.source.recording.stored(features, chunk.index[0] - 1, chunk.index[-1])
        before = pd.DataFrame(stored, columns=features)
        return Piece(before, new, reason, ~np.isnan(stored), found.outlyingness, found.probability)
    levels = {index: rewriter.levels(index) for index in range(len(features)) if inputs.level_names(index)}
    return Piece(chunk[features], new, reason, cells.number, found.outlyingness, found.probability, levels)


def _piece_writer(rewriter: Rewriter, path: Path | None, stack: ExitStack) -> PieceWriter:
    table, source = rewriter.table, rewriter.table.source
    if isinstance(source, RecordingSource) and path:
        add = stack.enter_context(recording_writer(source.recording, path, rewriter.features))
        return lambda chunk, piece, draw: add(piece.new)
    separator = separator_for(path, table.path, source.separator)
    write = stack.enter_context(table_writer(path, separator, header=source.has_header))

    def write_piece(chunk: pd.DataFrame, piece: Piece, draw: int | None) -> None:
        rows = rewriter.rewritten(chunk, piece.new, piece.reason != UNCHANGED, as_text=not is_parquet(path))
        if draw and isinstance(rows, pa.Table):
            rows = rows.add_column(0, "draw", pa.repeat(draw, len(rows)))
        elif draw:
            rows.insert(0, "draw", draw, allow_duplicates=True)
        write(rows)

    return write_piece


def _fit(table: Table, layout: Layout, given: RepairRequest) -> tuple[CovarianceRepair, Rewriter]:
    na_values = given.options.na_values or "auto"
    estimator = CovarianceRepair(outliers=not given.fill_only, na_values=na_values, device=given.device)
    sample, inputs = _sample(table, layout, estimator)
    fitted, spread = estimator.fit_observations(sample, inputs).stage_, np.ones(inputs.n_features)
    numbers = fitted.encoders.numbers
    spread[numbers] = fitted.repair.scaling.spread[fitted.encoders.first_nodes[numbers]]
    notation = layout.notation_of(list(range(inputs.n_features)))
    return estimator, Rewriter(table, inputs, notation, instants(sample.values), spread)


def _as_log(reader: Reader, estimator: CovarianceRepair, given: RepairRequest, stack: ExitStack) -> SpooledLog | None:
    """Add time to the fitted repair if the table has a clock that its rows follow, and return them as a log."""
    table, layout = reader.table, reader.layout
    dropped = [table.names.require(name, "--drop") for name in given.drop or []]
    if layout.window or not (found := find_timeline(table, layout.time, layout.group, dropped)):
        if layout.time:
            notice(f"Too many rows share a time in {layout.time!r}, so each is repaired by itself. See --group.")
        return None
    (clock, timeline), censored = found, bool(table.counts["bounds"][layout.features].any())
    parts = (_cells(chunk, reader, estimator.inputs_) for chunk in table.source.chunks())
    log = SpooledLog.of(parts, len(layout.features), timeline, censored=censored, stack=stack)
    if estimator.fit_time(log.cells, clock, timeline):
        return log
    if layout.time:
        notice(NO_TIME.format(clock.describe()))
    return None


def _prepare(given: RepairRequest, listing: Path | None) -> tuple[Table, Layout]:
    """Open the data, and refuse whatever can be refused before the work starts."""
    check_outputs([given.output, listing], [given.data])
    check_table_destination(given.changes)
    resolve_device(given.device)
    table = _open(given)
    if given.draws and table.names.find("draw"):
        raise InputError(f"--draws adds a column named 'draw', and {table.path} has one already. Rename it.")
    layout = _layout(table, given)
    if isinstance(table.source, RecordingSource) and given.output:
        check_holds(table.source.recording, layout.features, given.output)
    return table, layout


def repair(given: RepairRequest) -> RepairSummary:
    """The output and the list of changes are both replaced, or neither is."""
    listing = given.changes or default_list(given.output)
    table, layout = _prepare(given, listing)
    estimator, rewriter = _fit(table, layout, given)
    with collected_notices():  # The sample's reader has given them.
        reader = Reader(
            table, replace(layout, date_orders=date_orders(estimator.inputs_, layout.features)), labelled=False
        )
    counts, n_draws = np.zeros((len(layout.features), len(REASONS)), int), given.draws or 1
    wanted = bool(given.changes or (listing and listing.exists()))  # An earlier run's list must not outlive its output.
    with ExitStack() as stack:
        progress = stack.enter_context(progress_bar(given.verbose))
        output, scratch = stack.enter_context(replacing_all([given.output, listing]))
        changes = stack.enter_context(change_list(scratch, wanted=wanted))
        write = _piece_writer(rewriter, output, stack)
        log = _as_log(reader, estimator, given, stack)
        if log:
            log.repair(estimator, partial(progress, "Repairing in time"))
        for draw in range(n_draws):
            rng, number, done = np.random.default_rng([given.seed, draw]), given.draws and draw + 1, 0
            if log and given.draws:
                log.draw(estimator, rng)
            for chunk in _tiles(table, layout, layout.window) if layout.window else table.source.chunks():
                if log:
                    old, found = log.cells[done : done + len(chunk)], log.inspection(slice(done, done + len(chunk)))
                else:
                    old = _cells(chunk, reader, estimator.inputs_)
                    found = _inspect_rows(estimator, old, layout.window, rng if given.draws else None)
                piece = _piece(chunk, old, found, rewriter, layout)
                write(chunk, piece, number)
                changes.add(piece, done, number)
                counts += (piece.reason[:, :, None] == np.arange(len(REASONS))).sum(0) * (draw == 0)
                done += len(chunk)
                progress("Repairing", (draw + done / table.n_rows) / n_draws)
    listed_in = listing if changes.has_measurements and not given.changes else None
    return RepairSummary(
        done, pd.DataFrame(counts, layout.features, REASONS), listed_in, estimator.clock_ if log else None
    )
