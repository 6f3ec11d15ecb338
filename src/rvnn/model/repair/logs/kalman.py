"""The Kalman filter of a vector autoregression whose cells are observed exactly, or not at all."""

from dataclasses import dataclass

import numpy as np

from rvnn.model.linalg.gaussian import DenseGaussian
from rvnn.model.repair.logs.autoregression import ROUNDING, Autoregression

LARGEST_ROOT = 0.9999  # An autoregression that would explode in a long outage is damped to this.


@dataclass(frozen=True)
class State:
    """The distribution of the last few steps' cells, the latest first, given all that was observed up to then."""

    mean: np.ndarray  # (order * n_columns,)
    unknown: np.ndarray  # the indices of those that were not observed, in rising order
    covariance: np.ndarray  # of those alone

    def latest(self, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and the variances of the latest step's cells."""
        variance = np.zeros(len(self.mean))
        variance[self.unknown] = self.covariance.diagonal()
        return self.mean[:n_columns], variance[:n_columns]


@dataclass(frozen=True)
class KalmanFilter:
    """x_t = A (x_{t-1}, ..., x_{t-order}) + intercept + Gaussian noise."""

    transition: np.ndarray  # A: (n_columns, order * n_columns)
    intercept: np.ndarray
    noise: np.ndarray  # its covariance
    before: DenseGaussian  # the state before a series begins

    @classmethod
    def of(cls, model: Autoregression) -> "KalmanFilter":
        """Solve the model's equations for the latest step."""
        root = np.linalg.inv(model.filters[0])
        lags = -root @ model.filters[1:]
        companion = np.r_[np.hstack(lags), np.eye((model.order - 1) * len(root), model.order * len(root))]
        damping = LARGEST_ROOT / max(np.abs(np.linalg.eigvals(companion)).max(), LARGEST_ROOT)
        lags *= damping ** np.arange(1, model.order + 1)[:, None, None]
        noise = root @ root.T
        return cls(np.hstack(lags), root @ model.offset, noise + ROUNDING * np.eye(len(root)), model.start)

    def start(self) -> State:
        """Return the state before a series begins."""
        return State(self.before.location, np.arange(len(self.before.location)), self.before.covariance)

    def _step(self, state: State, cells: np.ndarray) -> State:
        """Predict the next step jointly with the unknown cells that stay in the state, and condition on its `cells`."""
        n_columns, slopes = len(cells), self.transition[:, state.unknown]
        n_staying = state.unknown.searchsorted(len(state.mean) - n_columns)
        mean = np.concatenate([self.transition @ state.mean + self.intercept, state.mean[:-n_columns]])
        indices = np.concatenate([np.arange(n_columns), state.unknown[:n_staying] + n_columns])
        cross, joint = slopes @ state.covariance, np.empty((len(indices), len(indices)))
        joint[:n_columns, :n_columns] = cross @ slopes.T + self.noise
        joint[:n_columns, n_columns:], joint[n_columns:, :n_columns] = cross[:, :n_staying], cross[:, :n_staying].T
        joint[n_columns:, n_columns:] = state.covariance[:n_staying, :n_staying]

        is_seen = np.concatenate([~np.isnan(cells), np.zeros(n_staying, bool)])
        seen, unseen = np.flatnonzero(is_seen), np.flatnonzero(~is_seen)
        covariance = joint[unseen][:, unseen]
        if len(seen) and len(unseen):
            coupling = joint[seen][:, unseen]
            gain = np.linalg.solve(joint[seen][:, seen], coupling)
            mean[indices[unseen]] += (cells[seen] - mean[seen]) @ gain
            covariance = covariance - coupling.T @ gain
        mean[seen] = cells[seen]
        return State(mean, indices[unseen], (covariance + covariance.T) / 2)

    def advanced(self, state: State, cells: np.ndarray, n_steps: int) -> State:
        """Return the state after so many steps, of which the last has these `cells` and the others none."""
        for _ in range(n_steps - 1):
            state = self._step(state, np.full(len(cells), np.nan))
        if len(state.unknown) or np.isnan(cells).any():
            return self._step(state, cells)
        return State(np.concatenate([cells, state.mean[: -len(cells)]]), state.unknown, state.covariance)
