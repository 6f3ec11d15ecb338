"""Factor matrices that are positive definite in exact arithmetic, but perhaps not after rounding."""

import torch
from torch import Tensor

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
