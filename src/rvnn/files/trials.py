"""Cut one trial around each event of a stream of instants."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from rvnn.data.names import fold
from rvnn.data.windows import BLOCK_CELLS, cut

QUIET_MARKS = ("0", "false")  # what a marker column holds between events, if not nothing


def event_starts(marks: pd.Series, before: object) -> np.ndarray:
    """Where a marker column changes to an event's label. `before` is the mark ahead of the first."""
    labels = np.array([before, *marks], object)
    quiet = marks.isna().to_numpy() | marks.map(lambda each: fold(str(each))).isin(QUIET_MARKS).to_numpy()
    return ~quiet & (labels[1:] != labels[:-1])


def stream_trials(
    pieces: Iterable[tuple[np.ndarray, pd.DataFrame]], offset: int, length: int
) -> Iterator[tuple[np.ndarray, pd.DataFrame]]:
    """Yield trials, (n_trials, n_channels, length), with their events.

    Each piece is the next instants, (n_rows, n_channels), and the events among them, with their `first_row` from 1.
    A trial starts `offset` instants after its event. What lies past either end of the stream is missing.
    """
    waiting: list[pd.DataFrame] = []
    held, first = np.empty((0, 0)), 0  # `held` starts at the instant `first`, from 0.

    def trials(events: pd.DataFrame) -> Iterator[tuple[np.ndarray, pd.DataFrame]]:
        size = max(1, BLOCK_CELLS // (length * held.shape[1]))
        for start in range(0, len(events), size):
            part = events.iloc[start : start + size]
            yield cut(held, part["first_row"].to_numpy() - 1 + offset - first, length), part

    for values, events in pieces:
        held, events = np.concatenate([held.reshape(-1, values.shape[1]), values]), pd.concat([*waiting, events])
        whole = events["first_row"] - 1 + offset + length <= first + len(held)
        yield from trials(events[whole])
        waiting, unneeded = [events[~whole]], max(0, len(held) - length - abs(offset))
        held, first = held[unneeded:], first + unneeded
    for events in waiting:
        yield from trials(events)
