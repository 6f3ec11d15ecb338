"""Tell pulses that come back at a steady rate, as heartbeats do, from spikes, which come at random."""

import numpy as np
from scipy.signal import find_peaks

TOLERANCE = 0.2  # An interval is regular if it lies within this fraction of the median one.
LEAST_REGULAR, CHANCE_REGULAR = 0.35, 0.2  # So many must be regular. Of random spikes' intervals, at most a fifth are.
CHANCE_ERRORS = 3.0  # It must also pass chance by so many standard errors.
SHORTEST_INTERVAL = 10  # Among shorter ones, whole numbers would be regular by chance.
FEWEST_SPIKES = 10
USUAL_LEVEL = 0.25  # This quantile of the spikes' heights is a pulse's, even if damage has added taller ones.
HEADROOM = 1.5  # A pulse may be so many times as tall as nine in ten of the regular ones.


def _tallest_pulse(heights: np.ndarray, spikes: np.ndarray) -> float:
    """Return the greatest height that is signal on the upper side of one channel, or 0. Both are (n_cases, n_times).

    A beat that falls between two samples is lower, and no spike. So all peaks of half the usual height are timed.
    """
    if (spikes := spikes & (heights > 0)).sum() < FEWEST_SPIKES:
        return 0.0
    least = np.quantile(heights[spikes], USUAL_LEVEL) / 2
    peaks = find_peaks(np.nan_to_num(heights).ravel(), least, distance=3)[0]
    peaks, intervals = peaks[1:], np.diff(peaks)
    within = intervals <= peaks % heights.shape[1]
    peaks, intervals = peaks[within], intervals[within]
    if len(intervals) < FEWEST_SPIKES or (usual := np.median(intervals)) < SHORTEST_INTERVAL:
        return 0.0
    regular = np.abs(intervals - usual) <= TOLERANCE * usual
    by_chance = CHANCE_REGULAR + CHANCE_ERRORS * (CHANCE_REGULAR * (1 - CHANCE_REGULAR) / len(intervals)) ** 0.5
    if regular.mean() < max(LEAST_REGULAR, by_chance):
        return 0.0
    return HEADROOM * float(np.quantile(heights.ravel()[peaks[regular]], 0.9))


def fit_pulses(heights: np.ndarray, spikes: np.ndarray) -> np.ndarray:
    """Return the least and the greatest height of each channel's pulses, (2, n_channels). It is 0 where it has none.

    `heights` are the samples' distances above their neighbours, and `spikes` marks those that would be flagged. Both
    are (n_cases, n_channels, n_times).
    """
    channels = range(heights.shape[1])
    return np.array([[side * _tallest_pulse(side * heights[:, k], spikes[:, k]) for k in channels] for side in (-1, 1)])
