"""Turn what a repair found in some rows into their changes, and write those rows."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from rvnn.data.cells import read_labels
from rvnn.data.identifiers import is_identifier
from rvnn.data.observations import Observations
from rvnn.files.layout import Layout
from rvnn.files.recordings.source import RecordingSource
from rvnn.files.recordings.writing import recording_writer
from rvnn.files.tables.rewriting import Rewriter
from rvnn.files.tables.table import Table
from rvnn.files.tables.writing import is_parquet, separator_for, table_writer
from rvnn.model.repair.inspection import Inspection
from rvnn.workflows.repair.changes import (
    ABOVE_LIMIT,
    BELOW_LIMIT,
    MISSING,
    OUTLIER,
    UNCHANGED,
    Piece,
)

PieceWriter = Callable[[pd.DataFrame, Piece, int | None], None]  # It takes a chunk, its piece, and the draw.


def _empty_rows(table: Table, chunk: pd.DataFrame, filled: np.ndarray, features: list[str]) -> np.ndarray:
    """Mark the rows that have no feature `filled`, and nothing else but a row number or an identifier."""
    empty = filled.sum(1) == 0
    if not empty.any():
        return empty
    for name, column in chunk.loc[empty].drop(columns=[*features, *table.source.index], errors="ignore").items():
        if not (name.isdigit() or is_identifier(name, np.empty(0))):
            empty &= ~chunk.index.isin(read_labels(column).dropna().index)
    return empty


def piece_of(chunk: pd.DataFrame, old: Observations, found: Inspection, rewriter: Rewriter, layout: Layout) -> Piece:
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


def piece_writer(rewriter: Rewriter, path: Path | None, stack: ExitStack) -> PieceWriter:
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
