"""The repaired cells themselves."""

from dataclasses import dataclass

from rvnn.model.features import LARGEST_SIGNAL, View
from rvnn.model.repair import Mended


@dataclass(frozen=True)
class Cells:
    """A table's cell is its node's one value. A recording's time samples are its node's values, as published."""

    largest: float = LARGEST_SIGNAL
    n_times: int | None = None

    def view(self, mended: Mended) -> View:
        values, doubt = mended.fill.values.clip(-self.largest, self.largest), mended.fill.deviation
        if values.ndim == 2:
            return View(values[:, :, None], doubt.clip(max=self.largest))
        return View(values, doubt.mean(2))
