"""Cut a log of instants into windows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

BLOCK_CELLS = 2**21


def run_numbers(keys: np.ndarray) -> np.ndarray:
    """Number the runs of equal keys, from 0. `keys` is (n_rows,) or (n_rows, n_keys); missing equals missing.

    >>> run_numbers(np.array(["a", "a", "b", "a"]))
    array([0, 0, 1, 2])
    """
    codes = pd.factorize(keys.ravel())[0].reshape(len(keys), keys[:1].size)
    return np.r_[0, (codes[1:] != codes[:-1]).any(1).cumsum()][: len(keys)]


def run_starts(keys: np.ndarray, window: int, step: int) -> np.ndarray:
    """The first row of each window. Every run of equal keys starts afresh, and no window leaves its run.

    >>> run_starts(np.array(list("aaaaabbb")), window=2, step=2)
    array([0, 2, 5])
    """
    run, rows = run_numbers(keys), np.arange(len(keys))
    return rows[((rows - run.searchsorted(run)) % step == 0) & (rows + window <= run.searchsorted(run, "right"))]


def cut(values: np.ndarray, starts: np.ndarray, window: int) -> np.ndarray:
    """Cut (n_rows, n_channels) into (n_windows, n_channels, window). What lies past either end is missing.

    >>> cut(np.array([[1.0], [2.0], [3.0]]), np.array([0, 2]), 2)[:, 0]
    array([[ 1.,  2.],
           [ 3., nan]])
    """
    rows = starts[:, None] + np.arange(window)
    inside = (rows >= 0) & (rows < len(values))
    windows = values[rows.clip(0, len(values) - 1)]
    return (windows if inside.all() else np.where(inside[:, :, None], windows, np.nan)).transpose(0, 2, 1)


@dataclass(frozen=True)
class Windows:
    frame: pd.DataFrame  # the instants that the windows lie in
    starts: np.ndarray  # places in the frame


def stream_windows(frames: Iterable[pd.DataFrame], keys: list[str], window: int, step: int) -> Iterator[Windows]:
    """Find the windows of a log that comes in pieces. They are the same however it is cut up."""
    rest: list[pd.DataFrame] = []
    served = 0  # 1 when the first window of `rest` has gone out already
    for frame in frames:
        frame = pd.concat([*rest, frame])
        run = run_numbers(frame[keys].to_numpy(object))
        starts = run_starts(run, window, step)
        fresh, size = starts[served:], max(1, BLOCK_CELLS // (window * frame.shape[1]))
        for first in range(0, len(fresh), size):
            part = fresh[first : first + size]
            yield Windows(frame.iloc[part[0] : part[-1] + window], part - part[0])
        last_run = int(run.searchsorted(run[-1]))
        served = int(len(starts) > 0 and starts[-1] >= last_run)
        rest = [frame.iloc[starts[-1] if served else last_run :]]


def stream_tiles(frames: Iterable[pd.DataFrame], key: str | None, window: int) -> Iterator[pd.DataFrame]:
    """Every row once, in pieces of one run each. A piece is a whole number of windows, unless it ends its run."""
    rest: list[pd.DataFrame] = []
    for frame in frames:
        frame = pd.concat([*rest, frame])
        run = run_numbers(frame[[key] if key else []].to_numpy(object))
        *ended, last = (piece for _, piece in frame.groupby(run))
        whole = len(last) // window * window
        yield from [*ended, last.iloc[:whole]] if whole else ended
        rest = [last.iloc[whole:]]
    yield from (piece for piece in rest if len(piece))
