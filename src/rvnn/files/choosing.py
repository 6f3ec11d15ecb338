"""Choose a table's features and its task, where the user has not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rvnn.data.cells import is_word
from rvnn.data.identifiers import CLOCK, coded_columns, is_identifier, names_rows
from rvnn.data.kinds import date_columns, warn_left_out, warn_of_row_numbers
from rvnn.data.levels import find_levels
from rvnn.data.names import listed
from rvnn.data.notation import Notation, guess_notation, guessed_rows
from rvnn.data.observations import Observations
from rvnn.data.time.formats import named_as_date
from rvnn.files.tables.table import Table, numeric_by
from rvnn.messages import InputError, notice

MOST_NUMBERED_CLASSES = 20
MOST_SURVEYED = 20  # files
CODE_ROWS = 5000  # So many show whether a column is spelt as codes.
UNIX_SECONDS = 1e11  # A clock past this counts milliseconds since 1970, or a finer unit.
_MARKER = re.compile(r"(?i)(^|[\W_])(markers?|triggers?|events?|stim|stimulus)([\W_\d]|$)")


@dataclass(frozen=True)
class Features:
    names: list[str]
    text: list[str]  # those that are categories
    dates: list[str]  # those that are dates or times


def has_levels(tables: list[Table], name: str) -> bool:
    """Whether a column of text is a category."""
    samples = [table.labels(table.surveyed, name) for table in tables[:MOST_SURVEYED] if name in table.counts.index]
    return bool(find_levels(pd.concat(samples), tables[0].source.orders.get(name)))


def find_dates(table: Table, names: list[str]) -> tuple[list[str], list[str]]:
    """Return those of these columns that hold dates or times, and those whose dates cannot be read."""
    names = [name for name in names if named_as_date(name) or not table.numeric[name]]
    found = date_columns(table.surveyed[names], np.zeros(len(names), bool), table.options.na_values) if names else {}
    readable = [names[index] for index, each in found.items() if each]
    return readable, [names[index] for index, each in found.items() if not each]


def choose_features(
    tables: list[Table], leave: Sequence[str], keep: Sequence[str] = (), *, log: bool = False
) -> Features:
    """Choose the features. A log's are all numbers."""
    table, left = tables[0], {*leave, *(name for name in tables[0].source.index if name not in keep)}
    offered = [name for name in table.source.channels or table.columns if name not in left]
    counts = pd.concat([each.counts for each in tables]).groupby(level=0).sum()
    filled, numeric = counts["numbers"] + counts["words"], numeric_by(counts)
    empty = [name for name in offered if not filled[name] and name not in keep]
    if named := [name for name in empty if not name.isdigit()]:
        notice(f"Left out {listed(named)}: every cell is missing.")
    dates, unreadable = ([], []) if log else find_dates(table, offered)
    offered = [name for name in offered if (filled[name] or name in keep) and name not in unreadable]
    coded = set() if log else coded_columns(table.head.head(CODE_ROWS)[offered]).difference(keep)
    worded = {*numeric.index[~numeric], *table.source.categorical, *coded}
    text = dict.fromkeys(name for name in offered if name not in dates and name in worded)
    numbers = [name for name in offered if name not in text and name not in dates]
    pairs = zip(numbers, table.numbers(table.head, numbers).T, strict=True)
    counters = [name for name, column in pairs if name not in keep and names_rows(name, column, log=log)]
    warn_of_row_numbers(counters, "Use --keep to learn from it.")
    unusable = [name for name in text if log or not has_levels(tables, name)]
    if log and unusable:
        notice(f"Left out {listed(unusable)}: channels hold numbers, and this is text.")
    else:
        warn_left_out(unusable, " To silence this, use --group for a subject, or --drop.")
    left = {*counters, *unusable}
    if not (features := [name for name in offered if name not in left]):
        raise InputError(
            f"{table.path} has no column to learn from. It has {listed(table.columns)}. "
            "If it was misread, use --sep or --header-row."
        )
    return Features(features, [name for name in text if name not in left], dates)


def choose_notation(
    tables: list[Table], columns: list[str], text: Sequence[str], *, target: bool, log: bool
) -> Notation:
    """Guess the notation of these columns, of which some are `text`. With `target`, the last is the target.

    Recordings have no codes for missing.
    """
    values, percent = [np.full((1, len(columns)), np.nan)], [np.zeros((1, len(columns)), bool)]
    for table in (each for each in tables if not each.source.rate):
        found = {index: table.names.find(name) for index, name in enumerate(columns) if name not in text}
        indices, names = [index for index, name in found.items() if name], list(filter(None, found.values()))
        cells = table.cells(table.sample(max(1, guessed_rows(len(table.columns)) // len(tables))), names)
        values.append(values[0].repeat(len(cells.point), 0))
        percent.append(percent[0].repeat(len(cells.point), 0))
        values[-1][:, indices], percent[-1][:, indices] = table.observations(cells, names).values, cells.percent
    given = sorted(tables[0].options.na_values) or (None if len(values) > 1 else [])
    return guess_notation(np.concatenate(values), np.concatenate(percent), columns, given, classes=target, log=log)


def identifiers(table: Table, names: Sequence[str]) -> list[str]:
    """Those of these columns that hold identifiers or codes."""
    pairs = zip(names, table.numbers(table.head, list(names)).T, strict=True)
    coded = coded_columns(table.head.head(CODE_ROWS)[list(names)])
    return [name for name, values in pairs if name in coded or is_identifier(name, values)]


def marker_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Those of a log's columns that mark events: whole numbers, named so or standing in few of the rows."""
    values = table.numbers(table.head, list(names))
    whole = (np.nan_to_num(values, posinf=0, neginf=0) % 1 == 0).all(0)
    rare = (np.nan_to_num(values) != 0).mean(0) < 0.05
    return [
        name for name, *signs in zip(names, whole, rare, strict=True) if signs[0] and (signs[1] or _MARKER.search(name))
    ]


def _is_text(tables: list[Table], columns: list[str], *, events: bool) -> tuple[bool, bool]:
    """Whether a target is text, and whether it has any word."""
    counts = pd.DataFrame([table.counts.loc[name] for table, name in zip(tables, columns, strict=True)]).sum()
    marks = [table.source.point_events for table in tables if table.source.point_events is not None]
    has_words = bool(counts["words"]) or any(is_word(label) for labels in marks for label in labels)
    return bool(not numeric_by(counts.to_frame().T).iloc[0] or (events and has_words)), has_words


def choose_task(
    tables: list[Table], target: str, task: str | None, notation: Notation, *, events: bool = False
) -> tuple[bool, bool, bool]:
    """Whether to classify, whether the classes are text, and whether the target holds still for stretches."""
    columns = [table.names.require(target, "--target") for table in tables]
    is_text, has_words = _is_text(tables, columns, events=events)
    if is_text:
        if task == "regress":
            raise InputError(f"{target!r} holds text, so it cannot be regressed on. Use --task classify.")
        return True, True, True
    pieces = [
        (table, chunk[[column]], column)
        for table, column in zip(tables, columns, strict=True)
        for chunk in table.source.chunks()
    ]
    found = Observations.concatenate([table.target(rows, name, notation, classes=True) for table, rows, name in pieces])
    values = found.substituted[~np.isnan(found.substituted)]
    distinct = np.unique(values)
    few = len(distinct) <= 2 or (
        (distinct % 1 == 0).all() and len(distinct) <= min(MOST_NUMBERED_CLASSES, len(values) / 3)
    )
    if not (task == "classify" if task else few or events):
        return False, False, bool(np.count_nonzero(np.diff(values)) < len(values) / 200)
    # As numbers, 007 and +1 would come back as 7 and 1.
    spelt = any(re.match(r"\s*(0\d|\+)", str(cell)) for _, chunk, column in pieces for cell in chunk[column].unique())
    return True, bool(has_words or (distinct % 1 != 0).any() or spelt or found.any_censored), True


def _seconds(name: str, times: np.ndarray) -> np.ndarray:
    """Return a clock of numbers in seconds. Its unit shows in its name, or in the size of a Unix time."""
    for pattern, unit in (r"ms\b|milli", 1e-3), (r"[uµ]s\b", 1e-6), (r"ns\b", 1e-9), ("min", 60), (r"h\b|hour", 3600):
        if re.search(rf"(?i)(\b|_)({pattern})", name):
            return times * unit
    while np.nanmin(times, initial=np.inf, where=np.isfinite(times)) > UNIX_SECONDS and np.isfinite(times).any():
        times = times / 1000
    return times


def clock_rate(table: Table) -> float:
    """Rows a second, from a log's column of times."""
    head = next(table.source.chunks())
    for name in filter(CLOCK.search, table.columns):
        if table.numeric[name]:
            seconds = _seconds(name, table.numbers(head, [name])[:, 0])
        else:
            times = pd.to_datetime(head[name], errors="coerce", format="mixed", utc=True)
            seconds = (times - times.min()).dt.total_seconds().to_numpy()
        rows = np.flatnonzero(np.isfinite(seconds))
        if len(rows) > 1 and (np.diff(seconds[rows]) >= 0).mean() > 0.99 and seconds[rows[-1]] > seconds[rows[0]]:
            rate = float(f"{(rows[-1] - rows[0]) / (seconds[rows[-1]] - seconds[rows[0]]):.4g}")
            notice(f"By its column {name!r}, {table.path} has {rate:g} rows a second. Use --rate to say otherwise.")
            return rate
    raise InputError(f"--epoch is in seconds, and {table.path} has no column of times. Give --rate, in rows a second.")
