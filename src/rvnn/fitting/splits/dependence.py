"""Find how the rows depend on each other, which decides what a fit holds out and what a bootstrap draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rvnn.data.names import listed
from rvnn.data.time.clocks import Clock, find_clocks, named_clock, with_index
from rvnn.fitting.splits import LEAST_TESTED, Splits, can_hold_out
from rvnn.fitting.splits.normal_scores import NormalScores, as_table
from rvnn.fitting.splits.ordered import forward_splits, stretches
from rvnn.fitting.splits.replicates import find_copies, find_replicates
from rvnn.fitting.splits.replicates.identifiers import Replicates
from rvnn.fitting.splits.serial import neighbours_are_alike, wanders
from rvnn.messages import notice
from rvnn.model.arrays import runs_over

MOST_ROWS, FEWEST_ROWS, MOST_CELLS = 3000, 400, 2**23  # of the sample that is searched
N_RUNS = 15  # It is taken in so many runs of neighbouring rows.
MOST_CLOCKS = 4  # doubtful ones that are tried
SERIES_ROWS = 20  # Sets with so many rows each, spread over a clock, are the series of one log and no replicates.
N_BLOCKS = 15  # The bootstrap cuts ordered rows into so many blocks. More would be shorter than a log's memory.


@dataclass(frozen=True)
class Clues:
    """What is known of the rows beside their values."""

    groups: np.ndarray | None = None  # a code for each row; they overrule all else
    group_name: str = "groups"
    group_reason: str = "they were named"
    files: np.ndarray | None = None  # a code for each row; they are the groups, unless a clock puts them in order
    frame: pd.DataFrame | None = None  # the rows' columns, features or not
    time: str | None = None  # the clock, if the user named it
    dropped: Sequence[str] = ()  # the frame's columns that the user left out

    def take(self, rows: np.ndarray) -> "Clues":
        """Return the clues of some rows, which are in order."""
        groups, files = (None if each is None else pd.factorize(each[rows])[0] for each in (self.groups, self.files))
        frame = self.frame if self.frame is None or len(rows) == len(self.frame) else self.frame.iloc[rows]
        return replace(self, groups=groups, files=files, frame=frame)


@dataclass(frozen=True)
class Dependence:
    name: str  # of what is held out
    sentence: str  # what is held out, and why
    groups: np.ndarray | None = None  # a code for each row; the rows of one stay together
    times: np.ndarray | None = None  # each row's place in the order of time, if there is one
    forward: Splits | None = None  # the splits that judge the model, if they are forward in time
    found: bool = False  # whether the search found it, where the user named none

    @property
    def unit_name(self) -> str:
        """What a bootstrap draws."""
        return "blocks of time" if self.times is not None else self.name

    def order(self, n_rows: int) -> np.ndarray:
        """Return the rows in the order of time, or group by group, or as they came."""
        keys = self.groups if self.times is None else self.times
        return np.arange(n_rows) if keys is None else keys.argsort(kind="stable")

    def units(self, rows: np.ndarray) -> np.ndarray:
        """Return a code for each of these rows. Those of one code are drawn together by a bootstrap."""
        if self.times is not None:
            return self.times[rows].argsort(kind="stable").argsort() * N_BLOCKS // len(rows)
        return rows if self.groups is None else self.groups[rows]


def _sample(order: np.ndarray, row_size: int) -> np.ndarray:
    """Return some runs of neighbouring rows, from all over this `order` of the rows."""
    most = int(np.clip(MOST_CELLS // row_size, FEWEST_ROWS, MOST_ROWS))
    return order if len(order) <= most else runs_over(order, most, N_RUNS)


class _Search:
    """The questions that are put to the rows. `targets` are class codes, (n_rows,), or (n_rows, n_targets)."""

    def __init__(self, values: np.ndarray, rows: np.ndarray, targets: np.ndarray, clues: Clues) -> None:
        self.values, self.rows, self.targets, self.clues = values, rows, targets, clues
        self.classes = targets if targets.ndim == 1 else None
        self.unit = "rows" if values.ndim == 2 else "windows"
        self.frame = None if clues.frame is None else with_index(clues.frame)
        self.sample = _sample(np.arange(len(rows)), values[0].size)
        self.sampled = as_table(values[rows[self.sample]])
        self.scores = NormalScores.of(self.sampled)

    def table(self, index: np.ndarray) -> np.ndarray:
        return self.sampled if np.array_equal(index, self.sample) else as_table(self.values[self.rows[index]])

    def replicates(self) -> Replicates | None:
        found = find_replicates(self.table, self.targets, self.sample, self.scores, self.frame)
        if not found and self.values[0].size * len(self.rows) <= MOST_CELLS:
            found = find_copies(self.table(np.arange(len(self.rows))), self.targets)
        return found if found and can_hold_out(found.sets, self.classes) else None

    def _alike(self, order: np.ndarray, sets: np.ndarray | None, key: np.ndarray | None) -> bool:
        some = _sample(order, self.values[0].size)
        sets, key = (None if each is None else each[some] for each in (sets, key))
        return neighbours_are_alike(self.table(some), self.targets[some], self.scores, sets, key)

    def alike_in_order(self, sets: np.ndarray | None) -> bool:
        """Whether the rows, or their `sets`, are serially correlated as they stand."""
        return self._alike(np.arange(len(self.rows)), sets, None)

    def follow(self, clock: Clock, sets: np.ndarray | None) -> bool:
        """Whether the rows are serially correlated along a clock. A mere trend, as with a duration, does not count.

        Nor do `sets` of replicates that each have one time, as a patient's samples have one date of birth.
        """
        if sets is not None and pd.Series(clock.times).groupby(sets).nunique().max() > 1:
            sets = None
        ties = np.random.default_rng(0).random(len(clock.times))
        order = np.lexsort((ties if sets is None else ties[sets], clock.times))
        return self._alike(order[: np.isfinite(clock.times).sum()], sets, clock.times)

    def clock(self, sets: np.ndarray | None = None) -> Clock | None:
        if self.frame is None:
            return None
        if self.clues.time:
            return named_clock(self.frame, self.clues.time)
        clocks = find_clocks(self.frame, self.clues.dropped)[:MOST_CLOCKS]
        return next((each for each in clocks if each.certain or self.follow(each, sets)), None)


def _in_time(
    search: _Search, times: np.ndarray, sets: np.ndarray | None, name: str, reason: str, *, forward: bool
) -> Dependence | None:
    """Hold out stretches of these times, or each time the next one. Returns None if that leaves too little to test."""
    groups, by_class = stretches(times, search.classes, sets)
    splits = None
    if forward:
        splits, by_class = forward_splits(times, search.classes, sets)
        if splits.test.any(0).mean() < LEAST_TESTED / 2:
            return None
    what = f"later {search.unit}" if forward else f"whole stretches of {search.unit}"
    what += " within each class" if by_class else ""
    what += ", each stretch predicted from those before it" if forward else ""
    usable, sentence = can_hold_out(groups, search.classes), f"Held out {what}, because {reason}."
    if not (usable or forward):
        return None
    return Dependence(name, sentence, groups if usable else None, times, splits, found=not search.clues.time)


def _by_clock(search: _Search, clock: Clock, sets: np.ndarray | None) -> Dependence | None:
    """Validate forward in time. No set of replicates is both learned and tested, unless the sets are long series."""
    name = f"later {search.unit}"
    reason = f"the clock is {' with '.join(listed([name]) for name in clock.columns)}"
    found = _in_time(search, clock.times, sets, name, reason, forward=True)
    if not found and sets is not None and len(sets) >= SERIES_ROWS * (sets.max() + 1):
        found = _in_time(search, clock.times, None, name, reason, forward=True)
    if found and clock.remark:
        notice(clock.remark)
    if found and (n_undated := np.isnan(clock.times).sum()):
        notice(f"{n_undated:,} rows have no time in {clock.columns[0]!r}. They are learned from, but never held out.")
    if not found and search.clues.time:
        notice(f"{search.clues.time!r} has too few different times, or too few new subjects, to validate forward.")
    return found


def _by_order(search: _Search, sets: np.ndarray | None) -> Dependence | None:
    times = np.arange(len(search.rows), dtype=float)
    if not search.alike_in_order(sets):
        return None
    reason = f"neighbouring {search.unit} are more alike than chance"
    if wanders(search.targets):
        reason, name = f"{reason} and the target drifts", f"later {search.unit}"
        if found := _in_time(search, times, sets, name, reason, forward=True):
            return found
    return _in_time(search, times, sets, "stretches", reason, forward=False)


def _follow_each_other(files: np.ndarray, times: np.ndarray) -> bool:
    spans = pd.Series(times).groupby(files).agg(["min", "max"]).sort_values("min").to_numpy()
    return bool((spans[1:, 0] >= spans[:-1, 1]).all())


def _by_files(search: _Search, files: np.ndarray, clock: Clock | None) -> Dependence:
    """Hold out whole files: forward in time if they follow each other, and across them if the user names the clock."""
    if clock and _follow_each_other(files, clock.times):
        clock = replace(clock, times=pd.Series(clock.times).groupby(files).transform("min").to_numpy())
    elif not search.clues.time:
        clock = None
    if clock and (found := _by_clock(search, clock, None)):
        return found
    return Dependence("files", f"Held out whole files, because the {search.unit} of one may be alike.", files)


def _usable(groups: np.ndarray | None, name: str, classes: np.ndarray | None) -> np.ndarray | None:
    if groups is None:
        return None
    if groups.max() + 1 == len(groups):
        notice(f"The {name} have one row each, which says nothing about which rows belong together.")
    elif not can_hold_out(groups, classes):
        notice(
            f"There are too few {name} to hold any out: each class needs two. So the held-out score says nothing "
            "about a new one."
        )
    else:
        return groups
    return None


def usable_clues(clues: Clues, classes: np.ndarray | None) -> Clues:
    """Return the clues without groups or files that cannot be held out, and say why."""
    groups = _usable(clues.groups, clues.group_name, classes)
    return replace(clues, groups=groups, files=_usable(clues.files, "files", classes) if groups is None else None)


@np.errstate(all="ignore")
def find_dependence(values: np.ndarray, rows: np.ndarray, targets: np.ndarray, clues: Clues) -> Dependence:
    """Return the first that holds for these `rows` of the values: groups, a clock, serial correlation, replicates.

    `targets` are the rows' class codes, (n_rows,), or quantities, (n_rows, n_targets). The `clues` are theirs too.
    """
    clues = usable_clues(clues, targets if targets.ndim == 1 else None)
    if clues.groups is not None:
        sentence = f"Held out whole {clues.group_name}, because {clues.group_reason}."
        return Dependence(clues.group_name, sentence, clues.groups)
    search = _Search(values, rows, targets, clues)
    if clues.files is not None:
        return _by_files(search, clues.files, search.clock())
    replicates = search.replicates()
    sets = replicates.sets if replicates else None
    clock = search.clock(sets)
    if found := (clock and _by_clock(search, clock, sets)) or _by_order(search, sets):
        return found
    if replicates:
        sentence = f"Held out whole sets of replicates, because {replicates.evidence}."
        return Dependence("replicates", sentence, sets, found=True)
    return Dependence(search.unit, f"Held out {search.unit} at random, because they show no order and no replicates.")
