"""Teach a model the rows of some files."""

from dataclasses import dataclass
from pathlib import Path

from rvnn.files.tables.writing import check_outputs
from rvnn.persist import Saved, read_model, write_model
from rvnn.workflows.reading import Use, read_examples, targets_of


@dataclass(frozen=True)
class Updated:
    n_rows: int
    n_labelled: int


def update(use: Use, output: Path, memory: float | None, *, use_targets: bool) -> Updated:
    """Rows with no target are learned first, for the covariance alone."""
    from rvnn.estimators.service import updated

    check_outputs([output], [use.model, *use.data])
    saved = read_model(use.model)
    model = saved.model
    examples = read_examples(model, use, ignore_target=not use_targets)
    labelled = examples.about["y"].notna().to_numpy()
    if not labelled.all():
        model = updated(model, examples.X[~labelled], None, memory, saved.parameters)
    if labelled.any():
        y = targets_of(model, examples)[labelled]
        model = updated(model, examples.X[labelled], y, memory, saved.parameters)
    write_model(output, Saved(saved.parameters, model))
    return Updated(len(labelled), int(labelled.sum()))
