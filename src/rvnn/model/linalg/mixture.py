"""Several Gaussian mixtures on one scale, conditioned together on each row's trusted cells."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from rvnn.model.arrays import Array, copied, like, namespace, softmax
from rvnn.model.linalg.gaussian import hidden_sets

TAIL = 8.0  # Rows are assigned as under Student t components with this many degrees of freedom.
TEMPER = 0.8  # Responsibilities are raised to this power: a fitted component is surer of itself than it should be.


def invert_in_place(blocks: Array) -> Array:
    """Invert positive definite blocks, (m, m, ...), by the sweep operator. Returns their log determinants.

    With the batch last, each step is one long vector operation, which for small blocks beats LAPACK several times.
    """
    xp, log_determinant = namespace(blocks), 0.0
    for k in range(len(blocks)):
        pivot = blocks[k, k].clip(min=1e-12)
        log_determinant = log_determinant + xp.log(pivot)
        column = copied(blocks[:, k])
        row = column / pivot
        blocks -= column[:, None] * row[None]
        blocks[:, k], blocks[k] = row, row
        blocks[k, k] = -1 / pivot
    blocks *= -1
    return log_determinant


@dataclass(frozen=True)
class Posterior:
    """The distribution of the hidden cells under every component, for some rows that each have m of them."""

    rows: Array  # (n_rows,)
    columns: Array  # (m, n_rows)
    mean: Array  # (m, n_rows, n_components)
    covariance: Array  # (m, m, n_rows, n_components)
    responsibility: Array  # (n_rows, n_components); it sums to 1 within each mixture
    inflation: Array  # likewise: how much wider than the component's own the row's cells lie, as a variance


@dataclass(frozen=True)
class Mixtures:
    """Gaussian mixtures of several sizes, stored one after another so that they are conditioned together."""

    sizes: list[int]  # the number of components of each mixture, whose components follow each other
    log_weights: Array  # (n_components,)
    means: Array  # (n_components, n_features)
    covariances: Array  # (n_components, n_features, n_features)

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(sum(self.sizes[:index]), sum(self.sizes[: index + 1])) for index in range(len(self.sizes))]

    @cached_property
    def membership(self) -> Array:
        """(n_components, n_mixtures): 1 where a component belongs."""
        owners = [index for index, size in enumerate(self.sizes) for _ in range(size)]
        return like(self.means, [[owner == index for index in range(len(self.sizes))] for owner in owners])

    @cached_property
    def _inverted(self) -> tuple[Array, Array, Array]:
        """The precisions, the same as (n_features², n_components), and the covariances' log determinants.

        They are computed in float64 whatever the stage holds. In float32, the inverse of a covariance of skewed and
        nearly dependent columns is not positive definite.
        """
        xp = namespace(self.means)
        covariances = xp.astype(self.covariances, xp.float64)
        precisions = like(self.means, xp.linalg.inv(covariances))
        by_entry = xp.stack([each.reshape(-1) for each in precisions], axis=1)
        return precisions, by_entry, like(self.means, xp.linalg.slogdet(covariances)[1])

    def _posterior(self, z: Array, hidden: Array, rows: Array, columns: Array) -> Posterior:
        """Condition each component as `DenseGaussian.condition` does.

        With d the Mahalanobis distance of a row's n observed cells, a component's evidence is that of a multivariate
        Student t, |Σ_oo|^-1/2 (1 + d / ν)^(-(ν + n) / 2), and its covariance is inflated by (ν + d) / (ν + n).
        """
        xp, (precisions, by_entry, log_determinant) = namespace(z), self._inverted
        n_hidden, n_features = len(columns), z.shape[1]
        centred = (xp.where(hidden[rows], 0.0, z[rows]) - self.means[:, None]) * like(z, ~hidden[rows])
        gradient = centred @ precisions
        hidden_gradient = xp.moveaxis(gradient, 0, 2)[xp.arange(len(rows), device=z.device), columns]
        covariance = by_entry[columns[:, None] * n_features + columns[None]]
        log_determinant = log_determinant + invert_in_place(covariance)  # Now that of the observed cells' covariance.
        shift = (covariance * hidden_gradient[None]).sum(1)
        distance = (xp.einsum("knf,knf->nk", centred, gradient) - (shift * hidden_gradient).sum(0)).clip(min=0)
        n_seen = n_features - n_hidden
        evidence = self.log_weights - log_determinant / 2 - (TAIL + n_seen) / 2 * xp.log1p(distance / TAIL)
        responsibility = xp.concat([softmax(TEMPER * evidence[:, span]) for span in self.spans], axis=1)
        inflation = (TAIL + distance) / (TAIL + n_seen)
        return Posterior(rows, columns, self.means.T[columns] - shift, covariance, responsibility, inflation)

    def posteriors(self, z: Array, hidden: Array, *, complete_rows: bool = False) -> Iterator[Posterior]:
        """Yield the posteriors of z's rows that have `hidden` cells, and with `complete_rows` of the others too."""
        cost = 2 * len(self.means) * max(8, z.shape[1] // 4)
        for rows, columns in hidden_sets(hidden, cost, complete_rows=complete_rows):
            yield self._posterior(z, hidden, rows, columns.T)
