"""Score answers against the truth, and put a bootstrap interval around each score.

Every score is a function of a few sums over the rows. So the bootstrap weighs each unit's sums, and predicts nothing
again. A unit is what was held out whole: a row, a group, a set of replicates, or a block of time.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import ndtri, stdtrit

from rvnn.model.targets import Classes, Quantities

LEVEL = 0.9  # of every interval here, and the coverage at which a model's intervals and sets are checked
N_DRAWS = 1000
MOST_UNITS = 1000  # More are pooled at random, which leaves the sums' variance as it is.
UNBALANCED = 1.5  # the largest class over the smallest
IN_UNITS = {"rmse": "RMSE", "mae": "MAE", "bias": "Bias (answer minus truth)"}
TITLES = IN_UNITS | {"balanced_accuracy": "Balanced accuracy", "auc": "AUC", "log_loss": "Log loss"}


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # NaN, like `high`, if there is only one unit
    high: float

    def text(self, name: str = "", *, named_interval: bool = False) -> str:
        """Write the value and its interval. Those of a score `name`d in `IN_UNITS` get three significant digits.

        >>> Estimate(0.8, 0.75, 0.9).text(), Estimate(1234.5, 1000, 1500).text("rmse", named_interval=True)
        ('0.800 (0.750 to 0.900)', '1234 (90% interval 1000 to 1500)')
        """
        if math.isnan(self.value):
            return "none"
        size = np.nanmax(np.abs([self.value, self.low, self.high]))
        digits = max(0, 2 - math.floor(math.log10(size))) if name in IN_UNITS and 0 < size < math.inf else 3
        value, low, high = (f"{each:z.{digits}f}" for each in (self.value, self.low, self.high))
        return (
            value if math.isnan(self.low) else f"{value} ({f'{LEVEL:.0%} interval ' * named_interval}{low} to {high})"
        )


@dataclass(frozen=True)
class Predictions:
    """Answers to rows whose targets are known."""

    outputs: np.ndarray  # probabilities or standardised targets, (n_rows, n_outputs)
    truth: np.ndarray  # indices among the classes, with -1 for an unknown label, or standardised targets
    trivial: np.ndarray  # the outputs of the baseline that ignores the features
    units: np.ndarray  # a code for each row
    weights: np.ndarray
    covered: np.ndarray | None = None  # (n_rows,): whether the interval or set of `LEVEL` held the truth


@dataclass(frozen=True)
class Scores:
    main: Estimate  # accuracy or R²
    baseline: float
    others: dict[str, Estimate]  # by the name in `--json`
    by_class: dict[str, dict[str, Estimate]] = field(default_factory=dict)  # recall, precision and coverage, by label

    def listed(self) -> dict[str, str]:
        """Return the title and the text of each of the other scores."""
        titles = TITLES | {"coverage": f"Coverage of the {LEVEL:.0%} {'sets' if self.by_class else 'intervals'}"}
        return {titles[name]: each.text(name) for name, each in self.others.items()}

    def class_table(self) -> list[list[str]]:
        """Return a header, and a line for each class."""
        header = ["Class", *(name.title() for name in next(iter(self.by_class.values())))]
        return [header, *([label, *(each.text() for each in own.values())] for label, own in self.by_class.items())]


class Bootstrap:
    """Resamples whole units. Each result's first axis has the rows as they are, and then `N_DRAWS` resamples."""

    def __init__(self, units: np.ndarray, weights: np.ndarray) -> None:
        rng, (distinct, codes) = np.random.default_rng(0), np.unique(units, return_inverse=True)
        self.n_units, self.weights = min(len(distinct), MOST_UNITS), weights
        codes = rng.permutation(len(distinct))[codes] % self.n_units
        self.members = csr_array((weights, (codes, np.arange(len(codes)))))
        draws = rng.multinomial(self.n_units, np.full(self.n_units, 1 / self.n_units), N_DRAWS)
        self.counts = np.vstack([np.ones(self.n_units), draws])

    def sum(self, values: np.ndarray) -> np.ndarray:
        return self.counts @ (self.members @ values.astype(float))

    def mean(self, values: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
        """Return the weighted means of the values, or of those `among` some. With none among them, it is NaN."""
        among = np.ones(values.shape, bool) if among is None else among
        return self.sum(values * among) / self.sum(among)

    def estimate(self, draws: np.ndarray, least: float = -math.inf, most: float = math.inf) -> Estimate:
        """Return the percentile interval, within the score's range.

        Few units understate the variance, so each side is stretched as Student's interval is longer than a Gaussian's.
        """
        value, resampled, n = float(draws[0]), draws[1:][np.isfinite(draws[1:])], self.n_units
        if n < 2 or not len(resampled):
            return Estimate(value, math.nan, math.nan)
        tail = (1 - LEVEL) / 2
        stretch = (n / (n - 1)) ** 0.5 * stdtrit(n - 1, tail) / ndtri(tail)
        low, high = (value + stretch * (np.quantile(resampled, [tail, 1 - tail]) - value)).clip(least, most).tolist()
        return Estimate(value, min(low, value), max(high, value))

    def fraction(self, hits: np.ndarray, among: np.ndarray | None = None) -> Estimate:
        """Estimate a fraction of the rows. Resampling cannot vary 0 or 1, so those get the binomial's exact limit."""
        found = self.estimate(self.mean(hits, among), 0, 1)
        if found.value not in (0, 1):
            return found
        n_units = np.count_nonzero(self.members @ (np.ones(len(hits)) if among is None else among.astype(float)))
        limit = ((1 - LEVEL) / 2) ** (1 / n_units)
        return Estimate(1.0, limit, 1.0) if found.value else Estimate(0.0, 0.0, 1 - limit)


def _areas(bootstrap: Bootstrap, probabilities: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Return each class's AUC against the rest, through the rows' placements (DeLong et al., 1988)."""
    frame = pd.DataFrame(probabilities)
    alike = frame.where(own).rank().fillna(frame.where(~own).rank())
    beaten = (frame.rank() - alike).to_numpy()  # how many rows of the other side each one exceeds
    placement = np.where(own, beaten / (~own).sum(0), 1 - beaten / own.sum(0))
    positive, negative = bootstrap.mean(placement, own), bootstrap.mean(placement, ~own)
    return (positive + negative - negative[0]).clip(0, 1)


def _balanced(bootstrap: Bootstrap, classes: Classes, found: Predictions, own: np.ndarray) -> dict[str, Estimate]:
    """With unbalanced classes, return the means over the classes of the recall and of the AUC."""
    present = own.any(0)
    counts, prior = own.sum(0)[present], classes.prior
    if len(counts) < 2 or (counts.max() < UNBALANCED * counts.min() and prior.max() < UNBALANCED * prior.min()):
        return {}
    right = (found.outputs.argmax(1) == found.truth)[:, None]
    each_class = {
        "balanced_accuracy": bootstrap.mean(right, own[:, present]),
        "auc": _areas(bootstrap, found.outputs[:, present], own[:, present]),
    }
    return {
        name: bootstrap.estimate(pd.DataFrame(each).mean(axis=1).to_numpy(), 0, 1) for name, each in each_class.items()
    }


def _class_scores(bootstrap: Bootstrap, classes: Classes, found: Predictions) -> Scores:
    chosen, indices = found.outputs.argmax(1), np.arange(len(classes.labels))
    right, own = chosen == found.truth, found.truth[:, None] == indices
    losses = -np.log(found.outputs[np.arange(len(chosen)), found.truth] + 1e-15)
    others = _balanced(bootstrap, classes, found, own)
    others["log_loss"] = bootstrap.estimate(bootstrap.mean(losses, found.truth >= 0), 0)
    by_class = {}
    for index, label in enumerate(classes.labels.tolist()):
        by_class[str(label)] = {
            "recall": bootstrap.fraction(right, own[:, index]),
            "precision": bootstrap.fraction(right, chosen == index),
        } | ({} if found.covered is None else {"coverage": bootstrap.fraction(found.covered, own[:, index])})
    baseline = classes.score(found.trivial, found.truth, found.weights)
    return Scores(bootstrap.fraction(right), baseline, others, by_class)


def _quantity_scores(bootstrap: Bootstrap, quantities: Quantities, found: Predictions) -> Scores:
    """Several targets' R² are averaged. Their errors in their own units are not, and are left out."""
    errors = quantities.encode(quantities.values(found.outputs)) - found.truth
    centred = found.truth - np.average(found.truth, 0, found.weights)
    squared, variance = bootstrap.mean(errors**2), bootstrap.mean(centred**2) - bootstrap.mean(centred) ** 2
    explained = 1 - np.divide(squared, variance, out=np.ones_like(squared), where=variance > 1e-12)
    in_units = {"rmse": squared**0.5, "mae": bootstrap.mean(abs(errors)), "bias": bootstrap.mean(errors)}
    others = {
        name: bootstrap.estimate(each[:, 0] * quantities.spread.flat[0], -math.inf if name == "bias" else 0)
        for name, each in in_units.items()
    }
    baseline = quantities.score(found.trivial, found.truth, found.weights)
    return Scores(bootstrap.estimate(explained.mean(1), most=1), baseline, others if errors.shape[1] == 1 else {})


@np.errstate(invalid="ignore", divide="ignore")
def score_predictions(targets: Classes | Quantities, found: Predictions) -> Scores:
    """Return the accuracy or R², and the other scores that suit the targets."""
    bootstrap = Bootstrap(found.units, found.weights)
    scores = (
        _class_scores(bootstrap, targets, found) if targets.classify else _quantity_scores(bootstrap, targets, found)
    )
    if found.covered is not None:
        scores.others["coverage"] = bootstrap.fraction(found.covered)
    return scores
