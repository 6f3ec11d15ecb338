"""Choose a table's features and its task, where the user has not."""

import re
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pandas as pd

from rvnn.data.censoring import substituted
from rvnn.data.columns import categories, warn_left_out
from rvnn.data.identifiers import is_identifier, spelt_as_codes
from rvnn.data.names import listed
from rvnn.files.table import Table
from rvnn.messages import InputError, notice

HEAD_CHUNKS = 4
MOST_NUMBERED_CLASSES = 20
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|index)$|^(id|no|nr|row)\W*$|^unnamed)|[a-z](ID|Id)$")
_CLOCK = re.compile(r"(?i)^(time|timestamp|date|datetime|seconds|t)(\W|_|$)")
_MARKER = re.compile(r"(?i)(^|[\W_])(markers?|triggers?|events?|stim|stimulus)([\W_\d]|$)")
_CODE = re.compile(r"-(9{2,}|[1-9]0{2,}|32768)|9{3,}")


def _counts_rows(name: str, values: np.ndarray, *, log: bool) -> bool:
    """Whether a column of numbers is a row counter, an identifier or a clock."""
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    if len(values) < 10 or not steps.any():
        return False
    if np.allclose(steps, steps[0], rtol=1e-3, atol=0):
        return True
    if _CLOCK.search(name):
        return bool((steps >= 0).mean() > 0.99 and (log or (steps > 0).all()))
    return bool(_IDENTIFIER.search(name) and (values % 1 == 0).all() and len(set(values)) > 0.9 * len(values))


def warn_of_codes(values: np.ndarray, names: Sequence[str]) -> None:
    """Look for a value such as -200 or 9999 that stands, again and again, far outside the rest of its column."""
    codes: dict[str, list[str]] = {}
    for name, column in zip(names, values.T, strict=True):
        column = column[np.isfinite(column)]
        for end in {column.min(), column.max()} if len(column) else ():
            rest = column[column != end]
            repeated = len(column) - len(rest) > 1 and len(rest) > 2
            if repeated and _CODE.fullmatch(f"{end:g}") and np.abs(rest - end).min() > rest.std():
                codes.setdefault(f"{end:g}", []).append(name)
    for code, columns in codes.items():
        notice(f"{code} looks like a code for missing in {listed(columns)}. If it is, add --na-value {code}.")


def choose_features(
    tables: list[Table], leave: Sequence[str], keep: Sequence[str] = (), *, log: bool = False
) -> tuple[list[str], list[str]]:
    """The features, and those among them that are categories. A log's features are all numbers."""
    table, left = tables[0], {*leave, *tables[0].source.index}
    offered = [name for name in table.source.channels or table.columns if name not in left]
    filled = pd.concat([each.counts["numbers"] + each.counts["words"] for each in tables]).groupby(level=0).sum()
    empty = [name for name in offered if not filled[name] and name not in keep]
    if named := [name for name in empty if not name.isdigit()]:
        notice(f"Left out {listed(named)}: every cell is missing.")
    offered = [name for name in offered if filled[name] or name in keep]
    head = pd.concat(islice(table.source.chunks(), HEAD_CHUNKS))
    numbers, text = [name for name in offered if table.numeric[name]], [n for n in offered if not table.numeric[n]]
    values = table.numbers(head, numbers)
    warn_of_codes(values, numbers)
    pairs = zip(numbers, values.T, strict=True)
    counters = [name for name, column in pairs if name not in keep and _counts_rows(name, column, log=log)]
    if counters:
        notice(f"Left out {listed(counters)}: a row number, identifier or clock. Use --keep to learn from it.")
    unusable = [name for name in text if log or categories(table.labels(head, name)) is None]
    if log and unusable:
        notice(f"Left out {listed(unusable)}: channels hold numbers, and this is text.")
    else:
        warn_left_out(unusable, " Use --drop to silence this." if unusable else "")
    left = {*counters, *unusable}
    if not (features := [name for name in offered if name not in left]):
        raise InputError(
            f"{table.path} has no column to learn from. It has {listed(table.columns)}. "
            "If it was misread, use --sep or --header-row."
        )
    return features, [name for name in text if name not in left]


def identifiers(table: Table, names: Sequence[str]) -> list[str]:
    """Those of these columns that hold identifiers or codes."""
    head = pd.concat(islice(table.source.chunks(), HEAD_CHUNKS))
    pairs = zip(names, table.numbers(head, list(names)).T, strict=True)
    return [name for name, values in pairs if is_identifier(name, values) or spelt_as_codes(head[name].head(5000))]


def marker_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Those of a log's columns that mark events: whole numbers, named so or standing in few of the rows."""
    values = table.numbers(pd.concat(islice(table.source.chunks(), HEAD_CHUNKS)), list(names))
    whole, rare = (
        (np.nan_to_num(values, posinf=0, neginf=0) % 1 == 0).all(0),
        (np.nan_to_num(values) != 0).mean(0) < 0.05,
    )
    return [
        name for name, *signs in zip(names, whole, rare, strict=True) if signs[0] and (signs[1] or _MARKER.search(name))
    ]


def choose_task(tables: list[Table], target: str, task: str | None, *, events: bool = False) -> tuple[bool, bool, bool]:
    """Whether to classify, whether the classes are text, and whether the target holds still for stretches."""
    columns = [table.names.require(target, "--target") for table in tables]
    counts = pd.DataFrame([table.counts.loc[column] for table, column in zip(tables, columns, strict=True)]).sum()
    if counts["words"] > counts["numbers"] or (events and counts["words"]):
        if task == "regress":
            raise InputError(f"{target!r} holds text, so it cannot be regressed on. Use --task classify.")
        return True, True, True
    pieces = [
        (table, chunk[[column]], column)
        for table, column in zip(tables, columns, strict=True)
        for chunk in table.source.chunks()
    ]
    values = np.concatenate(
        [substituted(table.numbers(chunk, [column], classes=True))[:, 0] for table, chunk, column in pieces]
    )
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    few = len(distinct) <= 2 or (
        (distinct % 1 == 0).all() and len(distinct) <= min(MOST_NUMBERED_CLASSES, len(values) / 3)
    )
    if not (task == "classify" if task else few or events):
        warn_of_codes(values[:, None], [target])
        return False, False, bool(np.count_nonzero(np.diff(values)) < len(values) / 200)
    # As numbers, 007 and +1 would come back as 7 and 1.
    spelt = any(re.match(r"\s*(0\d|\+)", str(cell)) for _, chunk, column in pieces for cell in chunk[column].unique())
    return True, bool(counts["words"] or (distinct % 1 != 0).any() or spelt), True


def clock_rate(table: Table) -> float:
    """Rows a second, from a log's column of times."""
    head = next(table.source.chunks())
    for name in filter(_CLOCK.search, table.columns):
        if table.numeric[name]:
            seconds = table.numbers(head, [name])[:, 0] / (1000 if re.search(r"(?i)(\b|_)ms\b|milli", name) else 1)
        else:
            times = pd.to_datetime(head[name], errors="coerce", format="mixed", utc=True)
            seconds = (times - times.min()).dt.total_seconds().to_numpy()
        rows = np.flatnonzero(np.isfinite(seconds))
        if len(rows) > 1 and (np.diff(seconds[rows]) >= 0).mean() > 0.99 and seconds[rows[-1]] > seconds[rows[0]]:
            rate = float(f"{(rows[-1] - rows[0]) / (seconds[rows[-1]] - seconds[rows[0]]):.4g}")
            notice(f"By its column {name!r}, {table.path} has {rate:g} rows a second. Use --rate to say otherwise.")
            return rate
    raise InputError(f"--epoch is in seconds, and {table.path} has no column of times. Give --rate, in rows a second.")
