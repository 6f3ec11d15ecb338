"""A fitted model's network as modules, to train further or to take apart."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rvnn.data.observations import Observations
from rvnn.messages import InputError
from rvnn.model.arrays import Array, mapped, row_chunks
from rvnn.model.fitted import Model
from rvnn.model.linalg.graph import FactoredGraph, Graph
from rvnn.model.readouts.network import NetworkReadout
from rvnn.nn.correction import CorrectedCovariance, Covariance, FactoredCovariance
from rvnn.nn.network import RVNN, VNN


def _arrays(stage: Any) -> list[Array]:
    """List a record's arrays, in the order of its fields."""
    found: list[Array] = []
    mapped(stage, found.append)
    return found


def _load(own: Any, fitted: Any) -> None:
    """Give a record of a module's own tensors the values of a fitted one."""
    for tensor, array in zip(_arrays(own), _arrays(fitted), strict=True):
        tensor.data = torch.tensor(array, dtype=torch.float64)


def _covariance(graph: Graph) -> Covariance:
    fixed = map(torch.tensor, _arrays(graph)[:-2])  # The last two are the corrections.
    module = (FactoredCovariance if isinstance(graph, FactoredGraph) else CorrectedCovariance)(*fixed)
    _load(module.stage(), graph)
    return module


def _network(fitted: NetworkReadout) -> VNN:
    n_taps, in_channels, _ = fitted.taps[0].shape
    network = VNN(
        in_channels,
        fitted.head.output.weight.shape[2],
        [taps.shape[2] for taps in fitted.taps],
        n_taps - 1,
        readout="mean" if fitted.head.takes_any_nodes else "node",
        n_features=len(fitted.spectrum.axes),
        members=fitted.members,
        n_skip=fitted.head.n_skip,
        width=fitted.head.output.weight.shape[1],
        generator=torch.Generator(),
    )
    own = [[layer.get_parameter(name) for layer in network.layers] for name in ("taps", "bias")]
    _load([*own, network.readout.stage()], [list(fitted.taps), list(fitted.biases), fitted.head])
    return network


class FittedRVNN(RVNN):
    """What a fitted estimator's `to_torch` returns: an `RVNN` in float64, which can also prepare its own input.

    Its `network` and `covariance` are copies, so training them leaves the estimator as it is.
    """

    def __init__(self, model: Model, read: Callable[[Any], Observations]) -> None:
        super().__init__(_network(model.network), _covariance(model.network.graph))
        self._model = model
        self._read = read

    def prepare(self, X: ArrayLike) -> Tensor:
        """Return X as the network takes it, (n_features, n_rows, in_channels): read, standardised and filled."""
        nodes, predictor = self._model.encoders.nodes(self._read(X)), self._model.predictor
        with np.errstate(all="ignore"):
            views = (predictor.front_ends[0].view(predictor.repaired(nodes[rows])) for rows in row_chunks(nodes))
            signals = np.concatenate([predictor.network.signals(view) for view in views], axis=1)
        return torch.from_numpy(signals).to(self.covariance.sparse)

    def prepare_targets(self, y: ArrayLike) -> Tensor:
        """Return y as a loss takes it: class indices, (n_rows,), or standardised values, (n_rows, n_targets)."""
        coded, like = torch.tensor(self._model.targets.encode(y)), self.covariance.sparse
        if not coded.isfinite().all() or (self._model.targets.classify and (coded < 0).any()):
            raise InputError(
                "y holds a missing target, or a label that the model has never seen. Leave those rows out."
            )
        return coded.to(like.device) if self._model.targets.classify else coded.to(like)

    def answers(self, outputs: Tensor) -> np.ndarray:
        """Turn the network's outputs into what `predict_proba` or a regressor's `predict` gives."""
        answer = self._model.predictor.stacking.answer(0, outputs.detach().cpu().double().numpy())
        return self._model.targets.values(answer)
