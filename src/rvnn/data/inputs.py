"""What a model was fitted on, so that later data is read the same way."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rvnn.data.columns import Columns


@dataclass(frozen=True)
class Inputs:
    n_features: int
    feature_names: list[str] | None = None  # of a frame
    columns: Columns | None = None  # how to read a frame that held more than numbers
    n_times: int | None = None  # of recordings; None for a table
    channel_names: list[str] | None = None
    sampling_rate: float | None = None

    @property
    def names(self) -> list[str]:
        """Of the columns or channels."""
        return self.channel_names or self.feature_names or [f"x{place}" for place in range(self.n_features)]

    @property
    def nodes(self) -> list[str]:
        return self.columns.nodes if self.columns else self.names

    @property
    def owners(self) -> np.ndarray:
        """The place of each node's column."""
        return np.array(self.columns.owners) if self.columns else np.arange(self.n_features)

    def encode(self, X: pd.DataFrame | np.ndarray) -> np.ndarray:
        """The nodes' values, from the model's own columns in their order."""
        return self.columns.encode(pd.DataFrame(X)) if self.columns else np.asarray(X, float)
