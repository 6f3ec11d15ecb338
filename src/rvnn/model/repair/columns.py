"""Repair the user's columns: encode them, repair their nodes, and decode what was found."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from itertools import product
from typing import Protocol

import numpy as np

from rvnn.data.observations import Observations
from rvnn.model.arrays import chunks, to_numpy
from rvnn.model.encoders import Encoders
from rvnn.model.linalg.gaussian import Conditional
from rvnn.model.repair import Imputation, Repair, Repaired
from rvnn.model.repair.draws.chained import Chain
from rvnn.model.repair.draws.regressions import drawn_indices
from rvnn.model.repair.inspection import Inspection, completed, inspection_of, repair_observations
from rvnn.model.repair.kernel_fills import KernelRegression
from rvnn.model.repair.table import TableRepair

CHAINED_ROWS = 20_000  # A longer table is cut into parts, each with a chain of its own.
ENOUGH_ROWS = 100  # So many rows can teach the chain's regressions, however many the fit had.

Evidence = Callable[[int, np.ndarray], np.ndarray]  # It revises the probabilities of the levels in a column's holes.


class Refinement(Protocol):
    """Further imputers, which build on a repair's own."""

    def refined(self, rows: Repaired, imputed: Imputation) -> Imputation: ...

    def draws(self, rows: Repaired, imputed: Imputation, rng: np.random.Generator) -> Iterator[np.ndarray]: ...


@dataclass(frozen=True)
class ColumnRepair:
    """Numbers are flagged and filled. A category only has its holes filled, and a date is never changed.

    A column may have a kernel regression. It fills a category, and it refines the imputers' fills of a number.
    A category with none is filled from the conditional distribution of its own nodes.
    """

    encoders: Encoders
    repair: Repair  # of the nodes
    n_rows: int = 0  # that it was fitted to
    regressions: dict[int, KernelRegression] = field(default_factory=dict)
    in_time: Refinement | None = None  # of recordings

    def _chunks(self, X: Observations) -> Iterator[slice]:
        return chunks(len(X), max(32, X.row_size * len(self.encoders.owners) // X.shape[1]))

    def _probabilities(self, column: int, rows: Repaired, z: np.ndarray, holes: np.ndarray) -> np.ndarray:
        """Return the probability of each named level in a category's `holes`. z has the trusted z-scores."""
        if regression := self.regressions.get(column):
            return regression.probabilities(z[holes])
        scaling, found, span = to_numpy(self.repair.scaling), to_numpy(rows.imputation), self.encoders.span(column)
        mean, deviation = scaling.inverse(found.values[holes]), found.deviation[holes] * scaling.spread
        return self.encoders.categories[column].probabilities(Conditional(mean[:, span], deviation[:, span] ** 2))

    def _holes(self, X: Observations) -> dict[int, np.ndarray]:
        """Mark the missing cells of each category that has any."""
        holes = {column: np.isnan(X.values[:, column]) for column in self.encoders.categories}
        return {column: each for column, each in holes.items() if each.any()}

    def decoded(self, nodes: np.ndarray, X: Observations, replaced: np.ndarray) -> np.ndarray:
        """Return X's values, with the `replaced` numbers taken from their nodes."""
        values = self.encoders.of_numbers(nodes, X.values.astype(float))
        for column, angle in self.encoders.angles.items():
            values[:, column] = angle.decode(values[:, column])
        return np.where(replaced, values, X.values)

    def imputed(self, rows: Repaired, nodes: Observations) -> Imputation:
        """Return the refined imputation. A censored cell is not refined, since a regression knows no bounds."""
        found, holes = to_numpy(rows.imputation), to_numpy(rows.untrusted) & ~nodes.censored
        if self.in_time:
            return self.in_time.refined(rows, found)
        z = found.values.copy()
        for column in self.regressions.keys() - self.encoders.categories.keys():
            node = self.encoders.first_nodes[column]
            if (own := holes[:, node]).any():
                mean, variance = z[own, node], found.deviation[own, node] ** 2
                z[own, node] = self.regressions[column].refined(found.values[own], mean, variance)
        return Imputation(z, found.deviation)

    def _of_columns(self, found: Inspection, X: Observations) -> Inspection:
        """Return what was found in the nodes of X's numbers, by column."""
        if self.encoders.is_identity:
            return found
        by_column = {
            name: self.encoders.of_numbers(each, np.zeros(X.shape, each.dtype)) for name, each in vars(found).items()
        }
        return Inspection(**by_column | {"filled": self.decoded(found.filled, X, by_column["replaced"])})

    def described(
        self,
        X: Observations,
        nodes: Observations,
        rows: Repaired,
        imputed: Imputation,
        evidence: Evidence | None = None,
    ) -> Inspection:
        """Return the inspection of X, whose `nodes` were repaired as `rows` and have these `imputed` numbers.

        The uncertainty of a filled level is the probability that it is wrong.
        """
        found = self._of_columns(inspection_of(rows, nodes, imputed), X)
        for column, holes in self._holes(X).items():
            probabilities = self._probabilities(column, rows, to_numpy(rows.trusted), holes)
            probabilities = evidence(column, probabilities) if evidence else probabilities
            found.replaced[holes, column] = True
            found.filled[holes, column] = probabilities.argmax(1)
            found.uncertainty[holes, column] = 1 - probabilities.max(1)
        return found

    def inspections(self, X: Observations) -> Iterator[tuple[slice, Inspection]]:
        """Yield each chunk of X's rows, with what the repair finds in it."""
        for chunk in self._chunks(X):
            with np.errstate(all="ignore"):
                nodes = self.encoders.nodes(X[chunk])
                rows = repair_observations(self.repair, nodes)
                found = self.described(X[chunk], nodes, rows, self.imputed(rows, nodes))
            yield chunk, found

    def inspect(self, X: Observations) -> Inspection:
        """Return what the repair finds in all of X."""
        parts = [found for _, found in self.inspections(X)]
        return Inspection(
            *(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(Inspection))
        )

    def _with_drawn_levels(self, X: Observations, rows: Repaired, rng: np.random.Generator) -> Observations:
        """Draw the missing levels one category after another, so that each knows those drawn before."""
        values, z, scaling = X.values.copy(), rows.trusted.copy(), self.repair.scaling
        for column, holes in self._holes(X).items():
            values[holes, column] = drawn_indices(self._probabilities(column, rows, z, holes), rng)
            span, nodes = self.encoders.span(column), self.encoders.categories[column].encode(values[holes, column])
            z[holes, span] = (nodes - scaling.centre[span]) / scaling.spread[span] * scaling.varying[span]
        return replace(X, values=values)

    def _completion(self, X: Observations, found: Inspection, rows: Repaired, rng: np.random.Generator) -> np.ndarray:
        """Draw the missing levels, and then the untrusted numbers given those."""
        if self._holes(X):
            X = self._with_drawn_levels(X.without(found.flagged), rows, rng)
            rows = repair_observations(self.repair, self.encoders.nodes(X))
        drawn = completed(rows, self.encoders.nodes(X), self.repair.draw(rows, rng))
        return drawn if self.encoders.is_identity else self.decoded(drawn, X, found.replaced)

    def _draws(
        self, X: Observations, found: Inspection, rows: Repaired, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yield completions of X without end."""
        if self.in_time:
            nodes = self.encoders.nodes(X)
            for z in self.in_time.draws(rows, self.imputed(rows, nodes), rng):
                yield self.decoded(completed(rows, nodes, z), X, found.replaced)
        while True:
            yield self._completion(X, found, rows, rng)

    def _chained(self, tables: np.ndarray, holes: np.ndarray, rng: np.random.Generator) -> None:
        """Draw the holes again in place, if the rows can give the parameters. A few are better served by the fit's."""
        repair, n_rows = self.repair, len(holes)
        if isinstance(repair, TableRepair) and not repair.gaussian.wide and n_rows >= min(ENOUGH_ROWS, self.n_rows / 2):
            for table, part in product(tables, np.array_split(np.arange(n_rows), -(-n_rows // CHAINED_ROWS))):
                table[part] = Chain(table[part], holes[part], self.encoders, repair.support).run(rng)

    def completions(self, X: Observations, n: int, rng: np.random.Generator, *, chained: bool = True) -> np.ndarray:
        """Return n copies of X's values, (n, *X.shape), with the untrusted cells drawn anew in each.

        Unless they are `chained`, the draws are from the fit's parameters. The chain takes a censored cell's draw for a
        measurement.
        """
        tables, holes = np.empty((n, *X.shape)), np.empty(X.shape, bool)
        with np.errstate(all="ignore"):
            for chunk in self._chunks(X):
                nodes = self.encoders.nodes(X[chunk])
                rows = repair_observations(self.repair, nodes)
                found = self._of_columns(inspection_of(rows, nodes, rows.imputation), X[chunk])
                holes[chunk] = found.replaced & ~X[chunk].censored
                for table, drawn in zip(tables, self._draws(X[chunk], found, rows, rng), strict=False):
                    table[chunk] = drawn
            for column, missing in self._holes(X).items():
                holes[:, column] = missing
            if chained:
                self._chained(tables, holes, rng)
        return tables
