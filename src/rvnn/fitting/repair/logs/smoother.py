"""Fit the imputers in time: the seasons, the autoregressions and the variogram."""

import numpy as np

from rvnn.data.time.timeline import PADDING, Grid
from rvnn.fitting.repair.logs.autoregression import choose_order, fit_autoregression
from rvnn.model.repair.logs.neighbours import LEAST_VARIANCE, Variogram
from rvnn.model.repair.logs.seasons import Season, profile, seasonal_part
from rvnn.model.repair.logs.smoother import Block, Smoother

BLOCK_COLUMNS = 32  # A wider log has an autoregression for each so many neighbouring columns.
MOST_SEASONS = 2  # such as a day and a week
SHORTEST_PERIOD, FEWEST_PERIODS = 3, 4  # A season has at least 3 steps, and must come back 4 times.
LEAST_CORRELATION, CHANCE_ERRORS = 0.1, 4.0  # A correlation counts if it passes both this and so many standard errors.
NEARLY_BEST = 0.7  # The first peak with this fraction of the highest is the period. The others are its multiples.
LARGEST_CHANGE = 4.0  # Changes are clipped at so many standard deviations, so that a few cannot make a season.
MOST_STRENGTH = 1.2  # of a profile. It may pass 1, since the profile is shrunk.
FEWEST_PAIRS = 10  # of cells, behind a lag of the variogram


def least_correlation(n_steps: np.ndarray | int) -> np.ndarray:
    """Return the autocorrelation that so many steps must show before it is believed."""
    return np.maximum(LEAST_CORRELATION, CHANCE_ERRORS / np.sqrt(np.maximum(n_steps, 1)))


def autocorrelations(x: np.ndarray) -> np.ndarray:
    """Return each column's autocorrelation at each lag, over the pairs of observed cells: (n_steps, n_columns)."""

    def products(series: np.ndarray) -> np.ndarray:
        return np.fft.irfft(np.abs(np.fft.rfft(series, 2 * len(x), axis=0)) ** 2, axis=0)[: len(x)]

    seen = ~np.isnan(x)
    count = seen.sum(0).clip(min=1)
    centred = np.where(seen, x - np.nansum(x, 0) / count, 0)
    standard = (centred / np.sqrt((centred**2).sum(0) / count + LEAST_VARIANCE)).clip(-LARGEST_CHANGE, LARGEST_CHANGE)
    covariances = products(standard) / (products(1.0 * seen) + 1)
    return covariances / (covariances[0] + LEAST_VARIANCE)


def find_period(x: np.ndarray, grid: Grid) -> int | None:
    """Return the first strong peak in the autocorrelation of the changes, pooled over the columns, if there is one.

    Changes have no trend. A peak is measured from the lowest point before it, and must come back at twice its lag.
    """
    pooled = np.sqrt((autocorrelations(np.diff(x, axis=0)).clip(min=0) ** 2).mean(1))
    lags = np.arange(SHORTEST_PERIOD, grid.lengths.max() // FEWEST_PERIODS)
    heights = pooled[lags]
    peaks = (heights >= pooled[lags - 1]) & (heights >= pooled[lags + 1]) & (pooled[2 * lags] > heights / 2)
    heights = peaks * (heights - np.minimum.accumulate(pooled)[lags])
    if heights.max(initial=0) < least_correlation(len(grid.steps)):
        return None
    return int(lags[np.argmax(heights >= NEARLY_BEST * heights.max())])


def fit_seasons(x: np.ndarray, filled: np.ndarray, grid: Grid) -> list[Season]:
    """Find one season after another. A profile's strength is the slope of the column's changes on its own."""
    seasons: list[Season] = []
    observed, taken = (~np.isnan(x)).mean(1), np.zeros_like(x)
    while len(seasons) < MOST_SEASONS and (period := find_period(x - taken, grid)):
        changes = np.diff(x - taken, axis=0)
        expected = np.diff(profile(filled - taken, observed, grid.series, period), axis=0) * ~np.isnan(changes)
        slopes = np.nansum(changes * expected, 0) / ((expected**2).sum(0) + LEAST_VARIANCE)
        seasons.append(Season(period, slopes.clip(0, MOST_STRENGTH)))
        taken = seasonal_part(seasons, filled, observed, grid.series)
    return seasons


def _fit_block(x: np.ndarray, grid: Grid, columns: np.ndarray) -> Block:
    """The seasons are kept if they make the innovations smaller. A pure tone needs none."""
    order = choose_order(grid, len(columns), PADDING)
    first = fit_autoregression(x, grid, order)
    if not find_period(x, grid):
        return Block(columns, [], None, first)
    filled = first.smooth(x, grid.inside).mean
    seasons = fit_seasons(x, filled, grid)
    seasonal = seasonal_part(seasons, filled, (~np.isnan(x)).mean(1), grid.series)
    rest = fit_autoregression(x - seasonal, grid, order)
    sharper = np.linalg.slogdet(rest.filters[0])[1] > np.linalg.slogdet(first.filters[0])[1]
    return Block(columns, seasons, first, rest) if sharper else Block(columns, [], None, first)


def fit_variogram(x: np.ndarray, grid: Grid) -> Variogram:
    """Measure the changes over lags of up to a quarter of the longest series. A lag with too few repeats the last.

    A season can make a longer lag's change the smaller. That must not go on past the last lag.
    """
    longest, changes = grid.lengths.max(), [np.full(x.shape[1], 2.0)]
    for lag in 2 ** np.arange(max(2, int(np.log2(longest)) - 1)):
        squares = (x[lag:] - x[:-lag])[grid.series[lag:] == grid.series[:-lag]] ** 2
        count = (~np.isnan(squares)).sum(0)
        changes.append(np.where(count >= FEWEST_PAIRS, np.nansum(squares, 0) / count.clip(min=1), changes[-1]))
    return Variogram(np.log(np.maximum.accumulate(changes[1:]) + LEAST_VARIANCE))


def column_blocks(n_columns: int) -> list[np.ndarray]:
    """Return the indices of the columns in each block."""
    return np.array_split(np.arange(n_columns), -(-n_columns // BLOCK_COLUMNS))


def fit_smoother(x: np.ndarray, grid: Grid) -> Smoother:
    """Fit to the trusted z-scores of a grid's steps, (n_steps, n_columns)."""
    blocks = [_fit_block(x[:, columns], grid, columns) for columns in column_blocks(x.shape[1])]
    return Smoother(blocks, fit_variogram(x, grid))
