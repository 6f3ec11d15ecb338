"""Write tables."""

import gzip
import io
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rvnn.disk import check_destination, replacing
from rvnn.files.records import needs_guard
from rvnn.files.sources import PARQUET, WORKBOOKS
from rvnn.messages import InputError, printable

Writer = Callable[[pd.DataFrame], None]


def as_text(cell: object) -> object:
    """Keep a spreadsheet from running a cell as a formula.

    >>> as_text("=1+1"), as_text("-1.5"), as_text(-2)
    ("'=1+1", '-1.5', -2)
    """
    return f"'{cell}" if isinstance(cell, str) and needs_guard(cell) else cell


class _Rows(io.TextIOBase):
    """Takes rows that end in CR LF, under which `csv` quotes a cell that holds either, and ends them in LF."""

    def __init__(self, file: IO[str]) -> None:
        self.file, self.shown = file, file.isatty()

    def write(self, row: str) -> int:
        return self.file.write((printable(row[:-2]) if self.shown else row[:-2]) + "\n")


def csv_writer(file: IO[str], separator: str = ",", *, header: bool = True) -> Writer:
    def write(frame: pd.DataFrame) -> None:
        nonlocal header
        safe = frame.copy()
        for place, dtype in enumerate(frame.dtypes):
            if not pd.api.types.is_numeric_dtype(dtype):
                safe.isetitem(place, pd.array([as_text(cell) for cell in frame.iloc[:, place].tolist()], object))
        names = [as_text(name) for name in frame.columns] if header else False
        safe.to_csv(_Rows(file), sep=separator, header=names, index=False, lineterminator="\r\n")
        file.flush()
        header = False

    return write


def _parquet_writer(path: Path, stack: ExitStack) -> Writer:
    writer = None

    def write(frame: pd.DataFrame) -> None:
        nonlocal writer
        text = {name: "string" for name, dtype in frame.dtypes.items() if pd.api.types.is_object_dtype(dtype)}
        table = pa.Table.from_pandas(frame.astype(text), preserve_index=False).replace_schema_metadata()
        writer = writer or stack.enter_context(pq.ParquetWriter(stack.enter_context(path.open("wb")), table.schema))
        writer.write_table(table.cast(writer.schema))

    return write


def is_parquet(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in PARQUET


def _same(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else str(a.resolve()).casefold() == str(b.resolve()).casefold()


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
            if inside or any(is_parquet(part) and _same(path, part) for part in parts):
                raise InputError(f"{path} would be part of the input {folder}, or overwritten there. Write elsewhere.")
        taken.append(path)


def check_table_destination(path: Path | None) -> None:
    if path and path.suffix.lower() in (*WORKBOOKS, ".npz"):
        raise InputError(f"Cannot write {path}: tables are written as .csv, .tsv (either with .gz) or .parquet.")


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
            file = stack.enter_context(opener(scratch, "wt", encoding="utf-8", newline=""))
            yield csv_writer(file, "\t" if ".tsv" in map(str.lower, path.suffixes[-2:]) else separator, header=header)
