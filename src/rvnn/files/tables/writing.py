"""Write tables."""

import csv
import gzip
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rvnn.disk import check_destination, replacing
from rvnn.files.tables.parquet import holds_parquet
from rvnn.files.tables.records import STDIN, needs_guard
from rvnn.files.tables.sources import PARQUET
from rvnn.messages import InputError, printable

Writer = Callable[[pd.DataFrame | pa.Table], None]  # Only a Parquet file takes an Arrow table.
TEXT = ("", ".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".log", ".out", ".psv")


def as_text(cell: object) -> object:
    """Keep a spreadsheet from running a cell as a formula.

    >>> as_text("=1+1"), as_text("-1.5"), as_text(-2)
    ("'=1+1", '-1.5', -2)
    """
    return f"'{cell}" if isinstance(cell, str) and needs_guard(cell) else cell


def _guarded(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with `as_text` applied. All its text is then one block, which pandas writes far faster."""
    is_text = np.array([not pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes], bool)
    frame = frame.set_axis(np.arange(len(is_text)), axis=1)
    cells = np.frompyfunc(as_text, 1, 1)(frame.loc[:, is_text].to_numpy(object))
    text = pd.DataFrame(cells, frame.index, frame.columns[is_text], dtype=object)
    return pd.concat([frame.loc[:, ~is_text], text], axis=1).sort_index(axis=1)


class _Rows(io.TextIOBase):
    """Takes rows that end in CR LF, under which `csv` quotes a cell that holds either, and ends them in LF."""

    def __init__(self, file: IO[str]) -> None:
        self.file, self.shown = file, file.isatty()

    def write(self, row: str) -> int:
        return self.file.write((printable(row[:-2]) if self.shown else row[:-2]) + "\n")


def csv_writer(file: IO[str], separator: str = ",", *, header: bool = True) -> Writer:
    def put(frame: pd.DataFrame) -> None:
        has_gaps = separator == " " and (frame.isna() | (frame.astype(object) == "")).any(axis=None)
        quoting = csv.QUOTE_ALL if has_gaps else csv.QUOTE_MINIMAL
        frame.to_csv(_Rows(file), sep=separator, header=False, index=False, lineterminator="\r\n", quoting=quoting)

    def write(frame: pd.DataFrame) -> None:
        nonlocal header
        names = [as_text(name) for name in frame.columns]
        if header:  # Between spaces, as R has it, the column of row names has no cell in the header.
            put(pd.DataFrame([names[separator == " " and names[0] == "" :]], dtype=object))
        put(_guarded(frame))
        file.flush()
        header = False

    return write


def _parquet_writer(path: Path, stack: ExitStack) -> Writer:
    writer = None

    def write(table: pd.DataFrame | pa.Table) -> None:
        nonlocal writer
        if isinstance(table, pd.DataFrame):
            text = {name: "string" for name, dtype in table.dtypes.items() if pd.api.types.is_object_dtype(dtype)}
            table = pa.Table.from_pandas(table.astype(text), preserve_index=False).replace_schema_metadata()
        writer = writer or stack.enter_context(pq.ParquetWriter(stack.enter_context(path.open("ab")), table.schema))
        try:
            writer.write_table(table if table.schema.equals(writer.schema) else table.cast(writer.schema))
        except pa.ArrowException as error:
            raise InputError(f"A column changes its type, which Parquet cannot hold: {error}. Write CSV.") from None

    return write


def is_parquet(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in PARQUET


def _same(a: Path, b: Path) -> bool:
    if b == STDIN:  # It may have been redirected from a file.
        with suppress(OSError, ValueError):
            return a.is_file() and os.path.samestat(a.stat(), os.fstat(sys.stdin.fileno()))
        return False
    if a.exists() and b.exists():
        return a.samefile(b)
    return os.path.realpath(a).casefold() == os.path.realpath(b).casefold()


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path]) -> None:
    """Refuse outputs that cannot be written, that would replace an input or each other, or that would join an input."""
    taken = list(inputs)
    for path in filter(None, outputs):
        check_destination(path)
        if any(_same(path, other) for other in taken):
            raise InputError(f"{path} is named twice, and would be overwritten. Name another file to write.")
        for folder in filter(Path.is_dir, inputs):
            parts = folder.rglob("*") if path.exists() else ()
            inside = any(_same(parent, folder) for parent in path.resolve().parents) and is_parquet(path)
            if inside or any(_same(path, part) and holds_parquet(part) for part in parts):
                raise InputError(f"{path} would be part of the input {folder}, or overwritten there. Write elsewhere.")
        taken.append(path)


def _text_suffix(path: Path) -> str:
    """Return a path's suffix in lower case, or the one before .gz."""
    return (path.with_suffix("") if path.suffix.lower() == ".gz" else path).suffix.lower()


def check_table_destination(path: Path | None, text_input: Path | None = None) -> None:
    """Refuse a suffix that promises a format which we do not write. That of a `text_input` promises only text."""
    allowed = [*TEXT, _text_suffix(text_input)] if text_input else TEXT
    if path and not is_parquet(path) and _text_suffix(path) not in allowed:
        raise InputError(f"Cannot write {path}: tables are written as .csv, .tsv or .txt (also with .gz), or .parquet.")


def separator_for(output: Path | None, source: Path, separator: str | None) -> str:
    """Return the input's separator, unless the output is named .csv so as to turn tabs or spaces into commas."""
    converts = output is not None and _text_suffix(output) == ".csv" != _text_suffix(source)
    return "," if separator is None or (converts and separator.isspace()) else separator


@contextmanager
def table_writer(path: Path | None, separator: str = ",", *, header: bool = True) -> Iterator[Writer]:
    """Yield a function that appends frames with the same columns: Parquet or CSV by the suffix, or to stdout."""
    if path is None:
        yield csv_writer(sys.stdout, separator, header=header)
        return
    with replacing(path) as scratch, ExitStack() as stack:
        if is_parquet(path):
            yield _parquet_writer(scratch, stack)
        else:
            opener = gzip.open if path.suffix.lower() == ".gz" else open
            file = stack.enter_context(opener(scratch, "at", encoding="utf-8", newline=""))
            yield csv_writer(file, "\t" if _text_suffix(path) in (".tsv", ".tab") else separator, header=header)
