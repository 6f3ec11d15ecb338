"""How far held-out cases trusted each readout."""

from dataclasses import dataclass

from rvnn.model.arrays import Array, softmax


@dataclass(frozen=True)
class Stacking:
    weights: list[float]  # one for each readout; they sum to 1
    inverse_temperatures: (
        list[float] | None
    )  # what each one's outputs are multiplied by before the softmax; None for regression
    errors: Array | None = None  # the inner products of the readouts' errors in the updates so far

    def answer(self, place: int, outputs: Array) -> Array:
        """One readout's probabilities, or standardised targets."""
        return outputs if self.inverse_temperatures is None else softmax(outputs * self.inverse_temperatures[place])

    def __call__(self, outputs: dict[int, Array]) -> Array:
        """From the outputs of some of the readouts, by place."""
        total = sum(self.weights[place] for place in outputs)
        return sum(self.answer(place, each) * (self.weights[place] / total) for place, each in outputs.items())

    def keeping(self, places: list[int]) -> "Stacking":
        return Stacking(
            [self.weights[place] for place in places],
            self.inverse_temperatures and [self.inverse_temperatures[p] for p in places],
        )
