"""Each channel of a recording, pooled over time."""

from dataclasses import dataclass

from rvnn.model.arrays import Array, chunks, like, namespace, zero_for_nan
from rvnn.model.features import View
from rvnn.model.features.temporal import TemporalBank
from rvnn.model.linalg.factors import BlockFactors
from rvnn.model.repair import Repaired
from rvnn.model.repair.marginals import Scaling

LARGEST_SUMMARY = 5.0  # Standardised summaries are clipped here, so that one odd case cannot steer a readout.


def lost_channels(z: Array) -> Array:
    """Mark the channels with under two trusted samples: (n_cases, n_channels)."""
    return (z == z).sum(2) < min(2, z.shape[2])


def summarize(z: Array, bank: TemporalBank) -> Array:
    return namespace(z).concat([bank.summarize(z[part]) for part in chunks(len(z), z.shape[1] * z.shape[2])])


@dataclass(frozen=True)
class Summaries:
    """Each channel's summaries over its trusted samples. A lost channel's are filled from the other channels'."""

    bank: TemporalBank
    scaling: Scaling  # of the summaries
    factors: BlockFactors | None
    n_times = None

    def standardised(self, summaries: Array) -> Array:
        z = like(summaries, self.scaling.transform(summaries.reshape(len(summaries), -1)))
        return zero_for_nan(z).clip(-LARGEST_SUMMARY, LARGEST_SUMMARY).reshape(summaries.shape)

    def unfilled(self, z: Array) -> View:
        """View z-scores that have NaN in every untrusted sample. The uncertainty is the missing fraction."""
        return View(self.standardised(summarize(z, self.bank)), like(z, z != z).mean(2))

    def filled(self, view: View, lost: Array) -> View:
        """Return the view with the `lost` channels, (n_cases, n_channels), imputed by the factor model."""
        xp, first = namespace(lost), view.values.shape[2] - self.bank.partners.shape[1]
        values = xp.where(lost[:, :, None], 0.0, view.values)
        values[:, :, first:] *= ~lost[:, self.bank.partners]
        return View(self.factors.fill(values, lost) if self.factors else values, xp.where(lost, 1.0, view.uncertainty))

    def view(self, repaired: Repaired) -> View:
        return self.filled(self.unfilled(repaired.trusted), lost_channels(repaired.trusted))

    def describe(self, rate: float | None) -> list[str]:
        return ["level and power"]
