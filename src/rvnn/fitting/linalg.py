"""Solve systems that are positive definite in exact arithmetic, but perhaps not after rounding."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rvnn.model.compiled import on_host

JITTER_GROWTH = 10.0


def jittered_cholesky(matrix: Tensor) -> Tensor:
    """Return the lower Cholesky factor of each symmetric matrix in (..., n, n).

    A matrix that cannot be factored gets a multiple of its mean diagonal added to its diagonal. The multiple starts
    at the rounding error and grows tenfold until the factor exists. The other matrices of a batch stay as they are.
    If the diagonal would have to double, rounding is not the cause, and `torch.linalg.LinAlgError` is raised.
    """
    factor, failed = torch.linalg.cholesky_ex(matrix)
    level = torch.finfo(matrix.dtype).eps
    jitter = matrix.new_zeros(matrix.shape[:-2])
    while failed.any():
        if (level := level * JITTER_GROWTH) > 1:
            raise torch.linalg.LinAlgError("A matrix that should be positive definite is far from it.")
        size = matrix.detach().diagonal(dim1=-2, dim2=-1).mean(-1)
        jitter = torch.where(failed > 0, level * size, jitter)
        identity = torch.eye(matrix.shape[-1]).to(matrix)
        factor, failed = torch.linalg.cholesky_ex(matrix + jitter[..., None, None] * identity)
    return factor


@on_host
def gram_matrix(x: Any) -> Any:
    """Return XᵀX. NumPy sees that it is symmetric, and takes half of torch's time."""
    return x.T @ x


def solve_ridge(gram: Tensor, cross: Tensor, prior: Tensor) -> Tensor:
    """Return (XᵀX + P)⁻¹ XᵀY, which minimises ‖Y - X W‖² + tr(Wᵀ P W). Every ridge regression of a fit ends here.

    `gram` is XᵀX and `prior` is P, both (n_inputs, n_inputs). `cross` is XᵀY, (n_inputs, n_outputs).
    """
    return torch.cholesky_solve(cross, jittered_cholesky(gram + prior))


def ridge_path(x: Tensor, y: Tensor, ridges: Sequence[float]) -> Tensor:
    """Return the weights of ridge regressions of centred y on centred x: (n_ridges, n_inputs, n_outputs), in float64.

    Each penalty is a ridge times the trace of XᵀX, so the units of x do not matter. With more inputs than rows, the
    dual form Xᵀ (X Xᵀ + λI)⁻¹ Y is solved, whose matrix is the smaller one.
    """
    wide = x.shape[1] > len(x)
    gram = (x @ x.T if wide else x.T @ x).double()
    right = (y if wide else x.T @ y).double()
    identity = (gram.trace() + 1e-12) * torch.eye(len(gram)).to(gram)
    solutions = torch.stack([solve_ridge(gram, right, ridge * identity) for ridge in ridges])
    return x.T.double() @ solutions if wide else solutions
