"""Stacking (Wolpert, 1992; Breiman, 1996): a convex combination of the readouts' answers."""

from dataclasses import dataclass

from rvnn.model.arrays import Array, softmax


@dataclass(frozen=True)
class Stacking:
    weights: list[float]  # one for each readout; they sum to 1
    inverse_temperatures: list[float] | None  # of each one's softmax; None for regression
    squared_errors: Array | None = None  # each one's in the updates, before and after learning: (2, n_readouts)
    by_class: Array | None = None  # after updates, the weights for each class, of which `weights` is the mean

    def answer(self, index: int, outputs: Array) -> Array:
        """Return one readout's probabilities, or its standardised targets."""
        return outputs if self.inverse_temperatures is None else softmax(outputs * self.inverse_temperatures[index])

    def __call__(self, outputs: dict[int, Array]) -> Array:
        """Combine the outputs of some readouts, keyed by index. Their weights are rescaled to sum to 1."""
        if self.by_class is not None:
            mixed: Array = sum(self.answer(index, each) * self.by_class[index] for index, each in outputs.items())
            return mixed / mixed.sum(-1, keepdims=True)
        total = sum(self.weights[index] for index in outputs)
        return sum(self.answer(index, each) * (self.weights[index] / total) for index, each in outputs.items())

    def keeping(self, indices: list[int]) -> "Stacking":
        """Return the stacking of the readouts at these indices."""
        return Stacking(
            [self.weights[index] for index in indices],
            self.inverse_temperatures and [self.inverse_temperatures[p] for p in indices],
        )
