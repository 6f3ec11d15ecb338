"""What the estimators share when their rows follow each other in time."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from rvnn.data.observations import Observations
from rvnn.data.time.clocks import with_index
from rvnn.data.time.log_clock import LogClock, Times, clock_of_frame
from rvnn.estimators.inputs import as_pandas
from rvnn.messages import InputError
from rvnn.model.fitted import Model

if TYPE_CHECKING:
    from rvnn.fitting.splits.dependence import Clues

NO_TIME = "Taken in order {}, the rows are no more alike than chance. So each is repaired by itself."


def check_is_log(X: Observations) -> None:
    if X.ndim != 2:
        raise InputError(
            "sequential=True is for a table whose rows follow each other in time. Recordings, (cases, channels, time), "
            "are always repaired along their last axis, so leave it out."
        )


def clock_frame(X: Any) -> pd.DataFrame | None:
    """Return the columns in which a clock may be, the index among them. An array has none."""
    frame = as_pandas(X)
    return None if frame is None else with_index(frame)


def with_past(model: Model, cells: Observations, X: Any) -> Observations:
    """Return the cells that were read from X, with what a sequential model fills in from the rows before each."""
    return model.with_past(cells, model.past.clock.read(clock_frame(X))) if model.past else cells


def training_log(cells: Observations, clues: "Clues", *, repair: bool) -> tuple[LogClock, Times]:
    """Return a sequential model's clock, and the rows' times by it. Each group or file is a series of its own."""
    check_is_log(cells)
    if not repair:
        raise InputError("sequential=True repairs each row from the rows before it, so it needs repair=True.")
    frame = None if clues.frame is None else with_index(clues.frame)
    if frame is not None:
        frame = frame.drop(columns=[name for name in clues.dropped if name != clues.time], errors="ignore")
    return clock_of_frame(frame, clues.time, Times(series=clues.groups).within(clues.files).series)
