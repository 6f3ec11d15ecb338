"""Break data on purpose, to see what a model can bear."""

import numpy as np
from numpy.typing import ArrayLike

from rvnn.data.observations import with_nan
from rvnn.messages import InputError

Seed = int | np.random.Generator | None


def _copy(X: ArrayLike, axes: tuple[str, ...], rates: dict[str, float]) -> np.ndarray:
    for name, rate in rates.items():
        if not 0 <= rate <= 1:
            raise InputError(f"{name} is a fraction from 0 to 1, not {rate!r}.")
    X = np.array(with_nan(X), np.float64)
    if X.ndim != len(axes):
        raise InputError(f"X must be ({', '.join(axes)}), but has shape {X.shape}.")
    return X


def _add_jumps(X: np.ndarray, rate: float, size: tuple[float, float], rng: np.random.Generator) -> None:
    others = tuple(axis for axis in range(X.ndim) if axis != 1)
    spread = np.ma.filled(np.ma.masked_invalid(X).std(others, keepdims=True), 0)
    hit, sign, jump = rng.random(X.shape) < rate, rng.choice([-1, 1], X.shape), rng.uniform(*size, X.shape)
    np.add(X, sign * jump * spread, out=X, where=hit)


def damage_table(
    X: ArrayLike,
    *,
    missing: float = 0.1,
    outliers: float = 0.0,
    size: tuple[float, float] = (4.0, 8.0),
    random_state: Seed = None,
) -> np.ndarray:
    """A damaged copy of X, (n_rows, n_features). With one seed, a higher rate hits the same cells and more.

    Parameters
    ----------
    missing
        The fraction of cells that become NaN.
    outliers
        The fraction of cells that jump up or down.
    size
        The range of a jump, in standard deviations of its column.

    Examples
    --------
    >>> damage_table([[1, 2]], missing=1)
    array([[nan, nan]])
    """
    X = _copy(X, ("rows", "features"), {"missing": missing, "outliers": outliers})
    rng = np.random.default_rng(random_state)
    _add_jumps(X, outliers, size, rng)
    X[rng.random(X.shape) < missing] = np.nan
    return X


def damage_recordings(
    X: ArrayLike,
    *,
    lost_channels: float = 0.1,
    gaps: float = 0.0,
    missing: float = 0.0,
    spikes: float = 0.0,
    gap_length: float = 0.2,
    size: tuple[float, float] = (4.0, 8.0),
    random_state: Seed = None,
) -> np.ndarray:
    """A damaged copy of X, (n_cases, n_channels, n_times).

    Parameters
    ----------
    lost_channels
        The fraction of each case's channels that are NaN throughout.
    gaps
        The fraction of each case's channels that have one run of NaN.
    missing
        The fraction of single samples that become NaN.
    spikes
        The fraction of samples that jump up or down.
    gap_length
        A gap's fraction of the window.
    size
        The range of a jump, in standard deviations of its channel.
    """
    rates = {"lost_channels": lost_channels, "gaps": gaps, "missing": missing, "spikes": spikes}
    X = _copy(X, ("cases", "channels", "time"), rates | {"gap_length": gap_length})
    rng, (n_cases, n_channels, n_times) = np.random.default_rng(random_state), X.shape
    _add_jumps(X, spikes, size, rng)
    lost, gapped = rng.random((2, n_cases, n_channels, 1))
    length = round(gap_length * n_times)
    start, time = rng.integers(n_times - length + 1, size=lost.shape), np.arange(n_times)
    in_gap = (gapped < gaps) & (start <= time) & (time < start + length)
    X[(lost < lost_channels) | in_gap | (rng.random(X.shape) < missing)] = np.nan
    return X
