"""Put a model behind other columns than those that it learned from."""

from dataclasses import dataclass

from rvnn.data.observations import Observations
from rvnn.model.arrays import Array, to_numpy
from rvnn.model.features import LARGEST_SIGNAL
from rvnn.model.repair import Repair, Repaired
from rvnn.model.repair.inspection import repair_observations
from rvnn.model.repair.marginals import unstandardize


@dataclass(frozen=True)
class ColumnMap:
    """A linear regression of the old nodes' z-scores on the new nodes' repaired ones, by row or by instant."""

    weights: Array  # (n_new, n_old)
    intercept: Array  # (n_old,)
    repair: Repair  # of the old nodes
    names: list[str]  # of the old nodes

    def predicted(self, rows: Repaired) -> Array:
        """Return the old nodes' z-scores, with the nodes on the second axis."""
        z = rows.imputation.values.clip(-LARGEST_SIGNAL, LARGEST_SIGNAL)
        return (z.swapaxes(1, -1) @ self.weights + self.intercept).swapaxes(1, -1)

    def __call__(self, rows: Repaired) -> Repaired:
        """Return the rows as the old front ends take them."""
        values = unstandardize(self.repair.scaling, self.predicted(rows))
        return repair_observations(self.repair, Observations(to_numpy(values)))
