"""What the same phase of the seasons around it says about a step."""

from dataclasses import dataclass

import numpy as np

from rvnn.data.windows import run_numbers

N_SEASONS, FADE = 12, 0.9  # A profile averages so many seasons on either side, each with this factor less weight.
PRIOR_WEIGHT = 0.1  # on a profile of zero, beside a whole row's 1


def moving_average(x: np.ndarray, series: np.ndarray, length: int) -> np.ndarray:
    """Average the steps around each. Near the ends of a series, the window moves inwards so as not to leave it.

    >>> moving_average(np.array([[0], [3], [6], [9], [50], [60]]), np.array([0, 0, 0, 0, 1, 1]), 3)[:, 0]
    array([ 3.,  3.,  6.,  6., 55., 55.])
    """
    runs, totals = run_numbers(series), np.r_[np.zeros_like(x[:1]), x.cumsum(0)]
    first, end = runs.searchsorted(runs), runs.searchsorted(runs, "right")
    start = np.maximum(np.minimum(np.arange(len(x)) - length // 2, end - length), first)
    stop = np.minimum(start + length, end)
    return (totals[stop] - totals[start]) / (stop - start)[:, None]


def profile(filled: np.ndarray, observed: np.ndarray, series: np.ndarray, period: int) -> np.ndarray:
    """Average what the other seasons of a series have at each step's phase, less their own mean over a period.

    `filled` is complete, (n_steps, n_columns), and a step weighs by the fraction of it that was `observed`, (n_steps,).
    All columns share those weights, so that their profiles keep the relations that the columns have. A step is no part
    of its own profile, and the profile is made from the data at hand, so it needs no clock to know the phase.
    """
    seasonal = (filled - moving_average(filled, series, period)) * observed[:, None]
    total, weight = np.zeros_like(filled), np.full(len(filled), PRIOR_WEIGHT)
    for count, lag in enumerate(range(period, min(len(filled), N_SEASONS * period + 1), period)):
        factor = FADE**count * (series[lag:] == series[:-lag])
        for here, there in (slice(lag, None), slice(-lag)), (slice(-lag), slice(lag, None)):
            total[here] += factor[:, None] * seasonal[there]
            weight[here] += factor * observed[there]
    return total / weight[:, None]


@dataclass(frozen=True)
class Season:
    period: int  # in steps
    strengths: np.ndarray  # (n_columns,): the factor on each column's profile


def seasonal_part(seasons: list[Season], filled: np.ndarray, observed: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Add up the seasons' profiles. Each is that of what the ones before it leave."""
    total = np.zeros_like(filled)
    for season in seasons:
        total += season.strengths * profile(filled - total, observed, series, season.period)
    return total
