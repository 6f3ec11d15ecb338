"""Find the angles: columns that fill a turn, and that show some evidence of wrapping round."""

import math
import re

import numpy as np

from rvnn.fitting.splits.normal_scores import NormalScores
from rvnn.model.arrays import finite_or_nan, quantiles
from rvnn.model.encoders.angles import Angle

TURNS = ((0, 360), (-180, 360), (0, math.tau), (-math.pi, math.tau))  # where an angle starts, and its period
TURN_SLACK, TURN_GAP, TURN_COVER = 1e-3, 0.015, 0.9  # An angle may pass a turn's ends, nears both, and covers this.
FEWEST_VALUES = 30  # that are distinct
N_ARCS = 12  # The rows are cut into so many arcs, each with as many rows.
SIGNIFICANT = 4.0  # standard errors
LARGE_JUMP = 1.0  # A column that differs by this many of its standard deviations between the two ends parts them.
OPPOSITE_FRACTION = 0.03  # Values gather round the seam if under this fraction of them lie in the far quarter...
PILE_FRACTION = 0.1  # ...and if no value holds this fraction, as the longest term of a loan does.
IN_TIME = 0.5  # In a log, the steps are under this fraction of those between shuffled values.
SMALL_STEP, FEWEST_CROSSINGS = 0.05, 3  # A log's small steps, in turns, must cross the seam so often.
_NAME = re.compile(r"(?i)angle|direction|heading|azimuth|bearing|°|(\b|_)(dir|deg|rad|yaw|phase|hue|longitude)(\b|_)")


def _full_turns(rows: np.ndarray) -> dict[int, tuple[float, float]]:
    """Return the start and the period of each column that reaches both ends of a turn, and stops there."""
    found, (least, most) = {}, (np.fmin.reduce(rows), np.fmax.reduce(rows))
    for start, turn in TURNS:
        inside = (least >= start - turn * TURN_SLACK) & (most <= start + turn * (1 + TURN_SLACK))
        reaches = (least < start + turn * TURN_GAP) & (most > start + turn * (1 - TURN_GAP))
        for index in np.flatnonzero(inside & reaches).tolist():
            values = rows[~np.isnan(rows[:, index]), index]
            covers = np.ptp(quantiles(values[:, None], 0.01, 0.99)) > TURN_COVER * turn
            if covers and len(np.unique(values)) > FEWEST_VALUES:
                found[index] = float(start), float(turn)
    return found


def _ends_differ(phase: np.ndarray, others: np.ndarray) -> bool:
    """Whether another column jumps between the rows on either side of the seam. The rows are sorted by their phase."""
    count = max(1, min(len(phase) // (2 * N_ARCS), int((phase < 0.25).sum()), int((phase > 0.75).sum())))
    first, last = others[:count], others[-count:]
    error = np.sqrt((first.var(0) + last.var(0) + 2 / count) / count)
    return bool((abs(first.mean(0) - last.mean(0)) > np.maximum(LARGE_JUMP, SIGNIFICANT * error)).any())


def _closes_a_loop(others: np.ndarray) -> bool:
    """Whether other columns change from arc to arc, and yet differ less between the two ends than any two arcs do."""
    means = np.array([arc.mean(0) for arc in np.array_split(others, N_ARCS)])
    chi_squared = means.var(0) * len(others)
    related = means[:, np.cbrt(chi_squared / N_ARCS) > 1 + SIGNIFICANT * (2 / (9 * N_ARCS)) ** 0.5]  # Wilson-Hilferty
    return bool(np.square(related[0] - related[-1]).sum() < 2 * related.var(0).sum())


def _mean_phase(phase: np.ndarray) -> float:
    return float(np.angle(np.exp(1j * math.tau * phase).mean()) / math.tau)


def _gathers_round_the_seam(phase: np.ndarray) -> bool:
    opposite = abs((phase - _mean_phase(phase)) % 1 - 0.5) < 1 / 8
    largest_pile = np.unique(phase, return_counts=True)[1].max()
    return bool(opposite.mean() < OPPOSITE_FRACTION and largest_pile < PILE_FRACTION * len(phase))


def _mean_step(phase: np.ndarray) -> float:
    """Return the mean distance round the circle from each value to the next."""
    return float(abs((np.diff(phase) + 0.5) % 1 - 0.5).mean())


def _steps_across_the_seam(phase: np.ndarray) -> bool:
    """Whether the values follow each other in time, and pass from one end to the other in small steps."""
    in_time = _mean_step(phase) < IN_TIME * _mean_step(np.random.default_rng(0).permutation(phase))
    return bool(in_time and np.count_nonzero(abs(np.diff(phase)) > 1 - SMALL_STEP) >= FEWEST_CROSSINGS)


def _wraps(name: str, phase: np.ndarray, others: np.ndarray) -> bool:
    """Weigh the evidence. `phase` runs from 0 to 1, and `others` are the other columns, standardised."""
    order = np.argsort(phase, kind="stable")
    if _ends_differ(phase[order], others[order]):
        return False
    named = bool(_NAME.search(name))
    return named or _gathers_round_the_seam(phase) or _steps_across_the_seam(phase) or _closes_a_loop(others[order])


def find_angles(rows: np.ndarray, names: list[str], responses: np.ndarray) -> dict[int, Angle]:
    """Return the angles among the columns of some rows or instants, which are in their order.

    The `responses`, (n_rows, n_outputs), are evidence as the other columns are.
    """
    rows, angles = finite_or_nan(np.asarray(rows, float)), {}
    if not (turns := _full_turns(rows)):
        return {}
    table = np.c_[responses, np.delete(rows, list(turns), axis=1)]  # Two angles may share a seam, and jump together.
    others = np.nan_to_num(NormalScores.of(table).of_ranks(table)) if table.size else table
    for index, (start, turn) in turns.items():
        seen = ~np.isnan(rows[:, index])
        phase, beside = (rows[seen, index] - start) / turn, others[seen]
        if _wraps(names[index], phase, (beside - beside.mean(0)) / (beside.std(0) + 1e-12)):
            angles[index] = Angle(start, turn, start + turn * _mean_phase(phase))
    return angles
