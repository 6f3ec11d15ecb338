"""Standard input as a series of small tables, each holding the rows that have arrived so far."""

import sys
from collections.abc import Iterator
from dataclasses import replace

from rvnn.data.cells import read_number
from rvnn.data.limits import MAX_LINE
from rvnn.data.names import fold
from rvnn.files.layout import Layout
from rvnn.files.records import HEAD_ROWS, SEPARATORS, STDIN, split_lines
from rvnn.files.sources import ReadOptions, RecordSource
from rvnn.files.table import Table
from rvnn.messages import InputError


def _arrivals(encoding: str) -> Iterator[list[str]]:
    """The whole lines that each read brings. It never waits for more than one."""
    rest, ended = b"", False
    while not ended:
        arrived = sys.stdin.buffer.read1(2**20)  # type: ignore[union-attr]
        ended, rest = not arrived, rest + arrived
        whole, _, rest = (rest, b"", b"") if ended else rest.rpartition(b"\n")
        if len(rest) > MAX_LINE:
            raise InputError(f"A line of standard input is longer than the limit, {MAX_LINE:,} characters.")
        try:
            yield [line for line in whole.decode(encoding).lstrip("\ufeff").split("\n") if line.strip()]
        except (UnicodeError, LookupError):
            raise InputError(f"Standard input is not {encoding} text. Name its encoding with --encoding.") from None


def _start(line: str, layout: Layout, given: ReadOptions) -> tuple[str, bool] | None:
    """If the table starts at this line: its separator, and whether the line is a header."""
    names = set(map(fold, layout.features))
    for separator in [given.sep] if given.sep else [*filter(None, [layout.options.sep]), *SEPARATORS]:
        cells = next(split_lines([line], separator, strict=False), [])
        if layout.positional and len(cells) >= len(names):
            return separator, given.header_row != 0 and sum(not read_number(cell) for cell in cells) > len(cells) * 0.8
        if not layout.positional and 2 * len(names.intersection(map(fold, cells))) > len(names) - 1:
            return separator, True
    return None


def piped_tables(layout: Layout, given: ReadOptions) -> Iterator[tuple[Table, int]]:
    """Yield each table, and how many rows came before it. For windows, the rows that the next one needs come again."""
    header, pending, start, done, skipped = [], [], None, 0, 0  # type: ignore[var-annotated]
    window, step = layout.window or 1, layout.step or layout.window or 1
    for lines in _arrivals(given.encoding or "utf-8"):
        pending += lines
        while pending and not start:
            if not (start := _start(pending[0], layout, given)) or start[1]:
                header, pending, skipped = pending[:1] if start else [], pending[1:], skipped + 1
            if skipped > HEAD_ROWS:
                break
        if skipped > HEAD_ROWS:
            break
        ahead = max(0, -done % step)  # With a step longer than the window, some rows belong to no window.
        done, pending = done + len(pending[:ahead]), pending[ahead:]
        if start and len(pending) >= window and "".join(pending).count('"') % 2 * (start[0] != "\t") == 0:
            na_values = (*layout.options.na_values, *given.na_values)
            options = replace(given, na_values=na_values, sep=start[0], header_row=len(header), encoding="utf-8")
            table = Table(STDIN, RecordSource(STDIN, options, [], "\n".join([*header, *pending]).encode()), options)
            table.assume_decimal(layout.options.decimal)
            yield table, done
            used = min(len(pending), ((len(pending) - window) // step + 1) * step)
            done, pending = done + (used if layout.window else table.n_rows), pending[used:]
    if not start:
        raise InputError("Standard input has no header with the model's columns. If it was misread, use --sep.")
    if pending and not layout.window:
        raise InputError("Standard input ends inside a quoted cell. Look for a stray quote.")
