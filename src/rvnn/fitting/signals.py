"""Turn data into the network's signals, and make more damaged copies of it to train on.

A signal is (n_rows, n_nodes, n_values + 1). Its last channel is the uncertainty of the node's values.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from rvnn.covariance.blocks import BlockFactors, fit_block_factors
from rvnn.covariance.outliers import judge
from rvnn.covariance.scaling import Scaling, finite_or_nan, moment_scaling
from rvnn.nn.temporal import TemporalBank, design_bank
from rvnn.repair.recordings import RecordingRepair, distrust
from rvnn.repair.tables import TableRepair

MOST_HIDDEN = 0.3  # A copy of a row hides each cell or channel at a rate drawn from 0 to this.
LARGEST_SIGNAL = 12.0  # A repaired row's trusted cells can still be far out, when they all are.
LARGEST_SUMMARY = 5.0
CHUNK_SAMPLES = 2**17  # The temporal bank works on this many samples at a time, to stay in the processor's cache.


def _rand(like: Tensor, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.rand(shape, generator=generator).to(like.device)


def _hide(z: Tensor, generator: torch.Generator) -> Tensor:
    """Which nodes to hide in each row, (n_rows, n_nodes). A row never loses them all."""
    hidden = _rand(z, z.shape[:2], generator) < MOST_HIDDEN * _rand(z, (len(z), 1), generator)
    return hidden & ~hidden.all(1, keepdim=True)


def _with_gaps(z: Tensor, generator: torch.Generator) -> Tensor:
    """Give half of the channels of each case one gap, up to half the window long."""
    start, length, hit = _rand(z, (3, *z.shape[:2], 1), generator)
    since = (torch.arange(z.shape[2], device=z.device) / z.shape[2] - start) % 1
    return z.masked_fill((since < length / 2) & (hit < 0.5) & (z.shape[2] >= 4), torch.nan)


@dataclass(frozen=True)
class PlainSignals:
    """As published: standardised values with zeros in the gaps. A recording's time samples are a node's values."""

    scaling: Scaling
    repair: RecordingRepair | None = None

    def copies(self, x: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
        """Yield x's own signal, then ever more damaged copies of it."""
        x = x.view(*x.shape[:2], -1)
        seen = x
        while True:
            if self.repair:
                found = self.repair.inspect(seen)
                values, doubt = found.filled.clamp(-LARGEST_SIGNAL, LARGEST_SIGNAL), found.uncertainty
            else:
                z = self.scaling.scores(finite_or_nan(seen).mT).mT
                values, doubt = z.nan_to_num(0), z.isnan().to(z.dtype)
            yield torch.cat([values, doubt.mean(2, keepdim=True)], 2)
            seen = x.masked_fill(_hide(x, generator)[:, :, None], torch.nan)


@dataclass(frozen=True)
class TableSignals:
    """Each cell, repaired if need be."""

    repair: TableRepair

    @property
    def scaling(self) -> Scaling:
        return self.repair.scaling

    def copies(self, x: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
        z, gaussian = self.scaling.scores(x), self.repair.gaussian
        verdict = judge(z, gaussian, self.repair.residuals, self.scaling)
        hidden = untrusted = verdict.flagged | z.isnan()
        mean, deviation = verdict.mean, verdict.deviation
        while True:
            yield torch.stack([mean.where(hidden, z), deviation * hidden], 2).clamp(-LARGEST_SIGNAL, LARGEST_SIGNAL)
            hidden = untrusted | _hide(z, generator)
            given = gaussian.condition(z, hidden, every_cell=False)
            mean, deviation = given.mean, given.variance.sqrt() * verdict.stretch


def _trusted_scores(x: Tensor, scaling: Scaling, repair: RecordingRepair | None) -> Tensor:
    """Scores of the recordings x, with NaN in every sample that is not trusted."""
    z = scaling.scores(finite_or_nan(x).mT).mT.contiguous()
    if repair is None:
        return z
    return torch.cat([part.masked_fill(distrust(part, repair.may_rest)[0], torch.nan) for part in _chunks(z)])


def _chunks(z: Tensor) -> tuple[Tensor, ...]:
    return z.split(max(1, CHUNK_SAMPLES // z[0].numel()))


def _summaries(z: Tensor, bank: TemporalBank) -> Tensor:
    return torch.cat([bank.summarize(part) for part in _chunks(z)])


def _lost(z: Tensor) -> Tensor:
    return (~z.isnan()).sum(2) < min(2, z.shape[2])


@dataclass(frozen=True)
class RecordingSignals:
    """Each channel's summaries over its trusted samples. A lost channel's are filled from the other channels'."""

    scaling: Scaling
    repair: RecordingRepair | None
    bank: TemporalBank
    summary_scaling: Scaling
    factors: BlockFactors | None

    def _standardised(self, summaries: Tensor) -> Tensor:
        scores = self.summary_scaling.scores(summaries.flatten(1)).to(summaries.dtype)
        return scores.nan_to_num(0).clamp(-LARGEST_SUMMARY, LARGEST_SUMMARY).view_as(summaries)

    def _signal(self, summaries: Tensor, lost: Tensor, doubt: Tensor) -> Tensor:
        n_partners = self.bank.partners.shape[1]
        summaries = summaries.masked_fill(lost[:, :, None], 0)
        summaries[:, :, summaries.shape[2] - n_partners :].masked_fill_(lost[:, self.bank.partners], 0)
        if self.factors:
            summaries = self.factors.fill(summaries, lost)
        return torch.cat([summaries, doubt.masked_fill(lost, 1)[:, :, None]], 2)

    def copies(self, x: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
        """Summaries are costly, so the copies share three sets of gaps, and differ in the channels they hide."""
        z = _trusted_scores(x, self.scaling, self.repair)
        versions: list[tuple[Tensor, Tensor, Tensor]] = []
        for index in range(2**31):
            if index < 3:
                seen = _with_gaps(z.float(), generator) if index else z
                doubt = seen.isnan().to(seen.dtype).mean(2)
                versions.append((self._standardised(_summaries(seen, self.bank)), _lost(seen), doubt))
            summaries, lost, doubt = versions[index % 3]
            yield self._signal(summaries, lost | _hide(z, generator) if index else lost, doubt)


def fit_recording_signals(
    x: Tensor, scaling: Scaling, repair: RecordingRepair | None, covariance: Tensor, generator: torch.Generator
) -> RecordingSignals:
    z = _trusted_scores(x, scaling, repair).float()
    bank, lost = design_bank(z, covariance, generator), _lost(z)
    summaries = _summaries(z, bank).masked_fill(lost[:, :, None], torch.nan)
    plain = RecordingSignals(scaling, repair, bank, moment_scaling(summaries.flatten(1).double()), None)
    if repair is None:
        return plain
    return RecordingSignals(
        scaling, repair, bank, plain.summary_scaling, fit_block_factors(plain._standardised(summaries), lost)
    )


Signals = PlainSignals | TableSignals | RecordingSignals
