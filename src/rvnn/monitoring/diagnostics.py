"""What a fitted model's filters do."""

from dataclasses import dataclass

import numpy as np

from rvnn.model.fitted import Model
from rvnn.model.linalg.graph import frequency_response
from rvnn.monitoring.stability import lipschitz


@dataclass(frozen=True)
class FrequencyResponse:
    """The gain of each filter on each principal component. Eigenvalues are over the uncorrected largest one."""

    eigenvalues: np.ndarray  # of the corrected covariance, ascending: (n_eigenvalues,)
    responses: list[np.ndarray]  # for each layer, (n_eigenvalues, in_channels, out_channels)
    lipschitz: list[np.ndarray]  # for each layer, P over the spectrum's range: (in_channels, out_channels)
    whitening: dict[float, np.ndarray]  # for each α in use, (n_eigenvalues,)


def filter_responses(model: Model) -> FrequencyResponse:
    """Evaluate the network's filters, and each whitening filter in use, over the corrected covariance's spectrum."""
    network, eigenvalues = model.network, model.network.graph.eigenvalues()
    alphas = {each.describe().alpha for each in model.predictor.readouts}
    variances = eigenvalues.clip(min=0) * network.spectrum.largest
    return FrequencyResponse(
        eigenvalues=eigenvalues,
        responses=[frequency_response(taps, eigenvalues) for taps in network.taps],
        lipschitz=[np.apply_along_axis(lipschitz, 0, taps, eigenvalues[0], eigenvalues[-1]) for taps in network.taps],
        whitening={alpha: network.spectrum.response(variances, alpha) for alpha in sorted(alphas - {np.inf})},
    )


def matrices(model: Model) -> list[np.ndarray]:
    """Return Ĉ, E_s and E_l in z-scores: the network's, unless only another readout of its view has corrections."""
    base, sparse, low_rank = (part * model.network.spectrum.largest for part in model.network.graph.parts())
    learned = [graph for each in model.predictor.readouts if not each.front_end and (graph := each.describe().graph)]
    if learned and not (sparse.any() or low_rank.any()):
        _, sparse, low_rank = learned[0].parts()
    return [base, sparse, low_rank]
