"""Wide readouts on whitening filters, solved in closed form by ridge regression.

The best whitening differs by task: spectra want their faintest components, and noisy tables want them left alone.
So there is a readout for each of a few responses, and the blend weighs them on held-out rows.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from rvnn.covariance.robust import leading_axes
from rvnn.fitting.loop import Examples
from rvnn.nn.whitening import Spectrum

MOST_EXAMPLES = 8000
MOST_LINEAR = 512  # Wider signals enter the linear part through this many principal components.
N_WAVES = 384
RIDGES = (1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # per example, for features of unit total variance


@dataclass(frozen=True)
class RidgeReadout:
    """x @ linear + [cos, sin](x @ frequencies) @ waves + intercept, where the weights include the whitening."""

    alpha: float  # of its whitening filter
    frequencies: Tensor  # (n_nodes * n_values, n_waves)
    linear: Tensor  # (members, n_nodes * n_values, n_outputs)
    waves: Tensor  # (members, 2 * n_waves, n_outputs)
    intercept: Tensor  # (members, 1, n_outputs)

    def __call__(self, x: Tensor) -> Tensor:
        """From (n_rows, n_nodes * n_values) to (members, n_rows, n_outputs)."""
        outputs = x @ self.linear + self.intercept
        return outputs + _waves(x, self.frequencies) @ self.waves if self.frequencies.shape[1] else outputs


def _waves(x: Tensor, frequencies: Tensor) -> Tensor:
    """Random Fourier features (Rahimi and Recht, 2007): their inner products approach a Gaussian kernel."""
    phase = x @ frequencies
    return torch.cat([phase.cos(), phase.sin()], 1)


def _discriminant(solution: Tensor, moments: Tensor) -> Tensor:
    """Turn a ridge regression on class indicators into penalised discriminant analysis (Hastie, Buja and
    Tibshirani, 1995): whiten its outputs by their covariance within classes, and find the nearest class mean.

    Least squares alone lets a class that lies between others be masked by them.
    """
    n_features = solution.shape[1]
    counts, cross = moments[:, n_features - 1, n_features:, None], moments[:, n_features:, :n_features] @ solution
    mass = counts.sum(1, keepdim=True).clamp(min=1e-12)
    means = (cross + 1e-6 * counts.mT / mass) / (counts + 1e-6)  # A class with no rows sits at the centre.
    within = (cross - means.mT @ (counts * means)) / mass  # By the normal equations, this includes the ridge.
    within.add_(1).diagonal(dim1=1, dim2=2).add_(1e-6)  # The outputs' sum never varies, so any variance serves there.
    directions = torch.linalg.solve(within, means.mT)
    solution = solution @ directions
    solution[:, -1] += (counts[..., 0] + 1e-3).log() - (means.mT * directions).sum(1) / 2
    return solution - solution.mean(2, keepdim=True)


def _solve(features: Tensor, targets: Tensor, weights: Tensor, fold: Tensor, members: int, *, classify: bool) -> Tensor:
    """Each member's coefficients, (members, n_features + 1, n_outputs), at the ridge with the least held-out error.

    The rows come sorted by fold. The last coefficient is the intercept, which is not shrunk.
    """
    n_features = features.shape[1] + 1
    rows = torch.cat([features, torch.ones_like(features[:, :1]), targets], 1) * weights.sqrt()[:, None]
    numbers, counts = fold.unique_consecutive(return_counts=True)
    moments = rows.new_zeros(members + 1, rows.shape[1], rows.shape[1], dtype=torch.float64)
    for number, part in zip(numbers.tolist(), rows.split(counts.tolist()), strict=True):
        part = part.double() if n_features <= MOST_LINEAR + 1 else part  # Float32 would drown the faintest components.
        moments[number if 0 <= number < members else members] += part.T @ part
    own, others = moments[:members], moments.sum(0) - moments[:members]
    mass = others[:, n_features - 1, n_features - 1, None]
    shrunk = torch.ones_like(moments[0, 0, :n_features]).index_fill(0, fold.new_tensor(n_features - 1), 0)
    found: dict[int, tuple[float, Tensor]] = {}

    def error(level: int) -> float:
        if level not in found:
            gram = others[:, :n_features, :n_features].clone()
            gram.diagonal(dim1=1, dim2=2).add_(RIDGES[level] * mass * shrunk + 1e-12)
            factor, failed = torch.linalg.cholesky_ex(gram.mT)
            half = torch.linalg.solve_triangular(factor, others[:, :n_features, n_features:], upper=False)
            solution = torch.linalg.solve_triangular(factor.mT, half, upper=True)
            misfit = solution * (own[:, :n_features, :n_features] @ solution - 2 * own[:, :n_features, n_features:])
            found[level] = torch.inf if failed.any() else float(misfit.sum()), solution
        return found[level][0]

    level = len(RIDGES) // 2
    while True:  # Walk downhill: the error is smooth in the ridge, and each try is a factorisation.
        step = min((level, min(level + 1, len(RIDGES) - 1), max(level - 1, 0)), key=error)
        if step == level:
            return _discriminant(found[level][1], others) if classify else found[level][1]
        level = step


def fit_ridge_readouts(
    examples: Examples,
    spectrum: Spectrum,
    alphas: tuple[float, ...],
    n_outputs: int,
    members: int,
    generator: torch.Generator,
) -> list[RidgeReadout]:
    """A linear readout, and one with waves, for each whitening. `examples` are not yet whitened."""
    n_copies, n_rows, n_nodes, _ = examples.signals.shape
    chosen = torch.randperm(n_rows, generator=generator)[:MOST_EXAMPLES].to(examples.fold.device)
    count = min(MOST_EXAMPLES, n_copies * n_rows, max(n_rows, 2**24 // examples.signals[0, 0].numel()))
    places = torch.arange(count, device=chosen.device)
    places = places[examples.fold[chosen[places % len(chosen)]].argsort(stable=True)]
    rows, copies = chosen[places % len(chosen)], places // len(chosen)
    x = examples.signals[copies, rows, :, :-1]
    classify = not examples.targets.is_floating_point()
    targets = functional.one_hot(examples.targets[rows], n_outputs).float() if classify else examples.targets[rows]
    centre, n_waves = x.mean(0), min(N_WAVES, 2 * n_rows)

    def filtered(columns: Tensor, alpha: float) -> Tensor:
        """Whiten each column of (n_nodes * n_values, ...). The filter is symmetric, so it can move on to weights."""
        return spectrum.whiten(columns.reshape(n_nodes, -1), alpha).view(columns.shape)

    readouts = []
    for alpha in alphas:
        white = filtered((x - centre).flatten(1).T.contiguous(), alpha).T
        scale = float(white.square().sum(1).mean().sqrt()) or 1.0
        white = white / scale
        basis = leading_axes(white[:: 1 + len(white) // 2048], MOST_LINEAR)[1] if white.shape[1] > MOST_LINEAR else None
        plain = white if basis is None else white @ basis
        for width in 0, n_waves:
            frequencies = torch.randn(white.shape[1], width, generator=generator).to(white)
            features = torch.cat([plain, _waves(white, frequencies) / max(width, 1) ** 0.5], 1)
            solution = _solve(
                features, targets, examples.weights[rows], examples.fold[rows], members, classify=classify
            )
            linear, waves, intercept = solution.split([plain.shape[1], 2 * width, 1], 1)
            linear = linear if basis is None else basis.double() @ linear
            linear = filtered(linear.transpose(0, 1).contiguous(), alpha).transpose(0, 1).contiguous() / scale
            frequencies = (
                (filtered(frequencies.double(), alpha) / scale).float().double() if width else frequencies.double()
            )
            # Take the centring into the weights too: a shift of phase is a rotation of each cosine and sine.
            origin = centre.flatten().double()[None]
            cos, sin = _waves(origin, frequencies).T.split([width, width])
            first, second = (waves / max(width, 1) ** 0.5).split([width, width], 1)
            waves = torch.cat([first * cos - second * sin, first * sin + second * cos], 1)
            readouts.append(RidgeReadout(alpha, frequencies, linear, waves, intercept - origin @ linear))
    return readouts
