"""Say whether the process has moved, which no sensor is to blame for."""

from dataclasses import dataclass

import numpy as np

from rvnn.data.names import listed
from rvnn.data.observations import Observations
from rvnn.model.arrays import spread_over
from rvnn.model.fitted import Model
from rvnn.monitoring.health import Health
from rvnn.monitoring.health.faults import without_faults

OUTSIDE_FRACTION = 0.3  # If more of the rows than this lie past what 95% of the training rows did, they lie outside.
MOST_ROWS = 500  # of the sample that is answered


@dataclass(frozen=True)
class Process:
    moved: list[str]  # the sensors that disagree although none has failed, worst first
    fraction_outside: float | None  # of the rows, without their failed sensors; None if the model has no limit
    shift: float  # of the mean answer from training's; of several classes or targets, the largest
    classify: bool

    @property
    def outside(self) -> bool:
        return (self.fraction_outside or 0) > OUTSIDE_FRACTION

    def sentences(self) -> list[str]:
        """Describe the move in a paragraph, or in none if there is none."""
        signs = []
        if self.moved:
            worst = listed(self.moved[:3])
            signs.append(f"the sensors no longer agree as they did, above all {worst}, and no few explain that")
        if self.outside:
            signs.append(f"{self.fraction_outside:.0%} of the rows lie outside what the model has seen")
        if self.classify:
            effect = f"A class's mean probability is {abs(self.shift):.2f} from its frequency in training."
        else:
            effect = f"The mean answer is {self.shift:+.3g} from the mean in training."
        advice = "Check the answers with `rvnn evaluate`; `rvnn update` can teach the model these rows' targets."
        return [f"The process has moved: {'; '.join(signs)}. {effect} {advice}"] if signs else []


def process_of(model: Model, X: Observations, health: Health) -> Process:
    """Judge the process by X's cells, of which this is the `health`."""
    answers = model.answer(without_faults(X, health.faults)[spread_over(len(X), MOST_ROWS)])
    limit, values = model.training.usual_novelty, model.targets.values
    shifts = np.ravel(values(answers.outputs).mean(0) - values(model.targets.prior[None])[0])
    return Process(
        moved=[model.inputs.names[column] for column in health.moved],
        fraction_outside=float(np.mean(answers.novelty > limit)) if limit else None,
        shift=float(shifts[np.abs(shifts).argmax()]),
        classify=model.targets.classify,
    )
