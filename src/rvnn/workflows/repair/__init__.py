"""Repair a file, and write it back."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from rvnn.data.inputs import Inputs
from rvnn.data.observations import Observations
from rvnn.data.time.log_clock import LogClock
from rvnn.data.windows import cut, stream_tiles
from rvnn.disk import replacing_all
from rvnn.estimators.inputs import read_first
from rvnn.estimators.logs import NO_TIME
from rvnn.estimators.repair import CovarianceRepair
from rvnn.files.batches import Reader
from rvnn.files.examples import gather, with_categories
from rvnn.files.layout import Layout
from rvnn.files.tables.rewriting import Rewriter
from rvnn.files.tables.table import Table
from rvnn.messages import InputError, collected_notices, notice
from rvnn.model.arrays import mapped
from rvnn.model.repair.inspection import Inspection
from rvnn.model.repair.recordings import instants
from rvnn.progress import progress_bar
from rvnn.workflows.reading import date_orders
from rvnn.workflows.repair.changes import (
    REASONS,
    change_list,
    default_list,
)
from rvnn.workflows.repair.logs import SpooledLog, find_timeline, group_labels
from rvnn.workflows.repair.pieces import piece_of, piece_writer
from rvnn.workflows.repair.request import RepairRequest, prepare

SAMPLE_CELLS = 5_000_000
_RUN = "\0run"  # the name of a column that no file has
Inspected = tuple[pd.DataFrame, Observations, Inspection]  # a chunk, its cells, and what the repair found in them


@dataclass(frozen=True)
class RepairSummary:
    n_rows: int
    counts: pd.DataFrame  # for each column, how many cells were changed for each of `REASONS`; in the first draw
    listed_in: Path | None  # the file of changes, if one was written though none was asked for
    clock: LogClock | None  # if the rows were repaired in time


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


def _by_rows(reader: Reader, estimator: CovarianceRepair, rng: np.random.Generator | None) -> Iterator[Inspected]:
    """Repair each chunk by itself, as rows or as windows."""
    table, layout = reader.table, reader.layout
    for chunk in _tiles(table, layout, layout.window) if layout.window else table.source.chunks():
        cells = _cells(chunk, reader, estimator.inputs_)
        yield chunk, cells, _inspect_rows(estimator, cells, layout.window, rng)


def _of_log(table: Table, log: SpooledLog) -> Iterator[Inspected]:
    """Look up each chunk in a log that has been repaired."""
    rows = slice(0, 0)
    for chunk in table.source.chunks():
        rows = slice(rows.stop, rows.stop + len(chunk))
        yield chunk, log.cells[rows], log.inspection(rows)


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
    if estimator.fit_log_observations(log.cells, clock, timeline):
        return log
    if layout.time:
        notice(NO_TIME.format(clock.describe()))
    return None


def repair(given: RepairRequest) -> RepairSummary:
    """The output and the list of changes are both replaced, or neither is."""
    listing = given.changes or default_list(given.output)
    table, layout = prepare(given, listing)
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
        write = piece_writer(rewriter, output, stack)
        log = _as_log(reader, estimator, given, stack)
        if log:
            log.repair(estimator, partial(progress, "Repairing in time"))
        for draw in range(n_draws):
            draws = np.random.default_rng([given.seed, draw]) if given.draws else None
            number, done = given.draws and draw + 1, 0
            if log and draws:
                log.draw(estimator, draws)
            for chunk, old, found in _of_log(table, log) if log else _by_rows(reader, estimator, draws):
                piece = piece_of(chunk, old, found, rewriter, layout)
                write(chunk, piece, number)
                changes.add(piece, done, number)
                counts += (piece.reason[:, :, None] == np.arange(len(REASONS))).sum(0) * (draw == 0)
                done += len(chunk)
                progress("Repairing", (draw + done / table.n_rows) / n_draws)
    listed_in = listing if changes.has_measurements and not given.changes else None
    return RepairSummary(
        done, pd.DataFrame(counts, layout.features, REASONS), listed_in, estimator.clock_ if log else None
    )
