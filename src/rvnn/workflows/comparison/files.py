"""Run the experiment on a user's files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from rvnn.estimators.inputs import read_first
from rvnn.estimators.regressor import RVNNRegressor
from rvnn.fitting.encoders import fit_encoders
from rvnn.fitting.encoders.covariates import plain_table
from rvnn.fitting.splits import ensemble_splits
from rvnn.fitting.splits.dependence import find_dependence
from rvnn.fitting.targets.coding import fit_classes, fit_quantities
from rvnn.messages import InputError
from rvnn.progress import progress_bar
from rvnn.workflows.comparison.baselines import BASELINES
from rvnn.workflows.comparison.experiment import Level, Split, score_models
from rvnn.workflows.training_files import TrainingFiles, read_training

RATES = {"missing": (0, 0.05, 0.2, 0.5), "outliers": (0, 0.02, 0.05, 0.2)}
FEWEST_EXAMPLES = 40  # A network stops on a tenth of four fifths of them.
MOST_RATE = 0.9
FIGURE_SUFFIXES = ".png", ".pdf", ".svg"


@dataclass(frozen=True)
class Comparison:
    records: pd.DataFrame  # as from `score_models`, for the damaged test rows alone
    shape: tuple[int, ...]  # of the nodes' values
    metric: str
    damage: str  # a key of `RATES`
    n_folds: int
    validation: str  # a sentence on what was held out, and why


def _levels(damage: str, rates: list[float] | None) -> list[Level]:
    if wrong := [rate for rate in rates or [] if not 0 <= rate <= MOST_RATE]:
        raise InputError(f"--level is a fraction of the cells from 0 to {MOST_RATE}, as in 0.2, and not {wrong[0]:g}.")
    return [Level(**{damage: rate}) for rate in sorted(set(rates or RATES[damage]))]


def _splits(given: TrainingFiles, figure: Path | None) -> tuple[list[Split], str]:
    """Read the files, and split them as a fit would. Returns the splits, and a sentence on what they hold out."""
    layout, examples, clues = read_training(given, [figure])
    if len(examples.X) < FEWEST_EXAMPLES:
        unit = "windows" if layout.window else "rows"
        raise InputError(f"A comparison needs {FEWEST_EXAMPLES} {unit} or more, and there are {len(examples.X)}.")
    reader = RVNNRegressor(na_values=given.options.na_values or "auto")
    cells, inputs = read_first(reader, examples.X, examples.y, layout.notation)
    encoders = fit_encoders(cells, inputs, angles=False).encoders  # They see no target, so no split can leak.
    X, y, classify = np.asarray(encoders.nodes(cells).substituted, float), examples.y, layout.classify
    coded = (fit_classes if classify else fit_quantities)(y, np.ones(len(y))).encode(y)
    dependence = find_dependence(plain_table(cells, inputs.columns), np.arange(len(y)), coded, clues)
    rng = np.random.default_rng(given.seed)
    folds = dependence.forward or ensemble_splits(len(y), coded if classify else None, dependence.groups, rng)
    splits = [
        Split(X, y, classify, train, test, given.seed + index, dependence.groups, encoders.owners)
        for index, (train, test) in enumerate(zip(folds.train, folds.test, strict=True))
    ]
    return splits, dependence.sentence


def compare(
    given: TrainingFiles,
    figure: Path | None,
    *,
    damage: str,
    rates: list[float] | None,
    n_folds: int,
    jobs: int | None,
    verbose: bool,
) -> Comparison:
    """Score every model on the last `n_folds` of the folds. The `figure`'s path is only checked."""
    if figure and figure.suffix.lower() not in FIGURE_SUFFIXES:
        raise InputError(f"The figure's name must end in {', '.join(FIGURE_SUFFIXES)}, and {figure.name!r} does not.")
    levels = _levels(damage, rates)
    splits, validation = _splits(given, figure)
    splits, found = splits[-n_folds:], []
    with progress_bar(verbose) as progress:
        for done, each in enumerate(score_models(splits, levels, jobs), 1):
            found += each
            progress("Fitting the models", done / (len(splits) * len(BASELINES)))
    records = pd.DataFrame(found)
    metric = "accuracy" if splits[0].classify else "R²"
    return Comparison(records[records["test"] == "damaged"], splits[0].X.shape, metric, damage, len(splits), validation)
