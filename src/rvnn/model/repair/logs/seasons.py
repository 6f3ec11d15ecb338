"""What the same phase of the seasons around it says about a step."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

N_SEASONS, FADE = 12, 0.9  # A profile averages so many seasons on either side, each with this factor less weight.
PRIOR_WEIGHT = 0.1  # on a profile of zero, beside a whole row's 1


def profile(filled: np.ndarray, observed: np.ndarray, series: np.ndarray, period: int) -> np.ndarray:
    """Average what the other seasons of a series have at each step's phase, less their own mean over a period.

    `filled` is complete, (n_steps, n_columns), and a step weighs by the fraction of it that was `observed`, (n_steps,).
    All columns share those weights, so that their profiles keep the relations that the columns have. A step is no part
    of its own profile, and the profile is made from the data at hand, so it needs no clock to know the phase.
    """
    seasonal = (filled - uniform_filter1d(filled, period, axis=0, mode="nearest")) * observed[:, None]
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
