"""Score a model on labelled files."""

from rvnn.devices import placed_model
from rvnn.messages import notice
from rvnn.workflows.clues import read_for_scoring
from rvnn.workflows.reading import Use, open_model, targets_of
from rvnn.workflows.scores import Summary, fraction_trained_on, judge, summarise
from rvnn.workflows.watch import trusted_cells


def evaluate(use: Use) -> Summary:
    model = open_model(use)
    examples, clues = read_for_scoring(model, use, need_target=True)
    if seen := fraction_trained_on(model, examples.X):
        notice(f"The model was trained on about {seen:.0%} of this data, so the score flatters it.")
    working = placed_model(model, use.device)
    verdict = judge(working, trusted_cells(examples), targets_of(working, examples), clues, warn=True)
    return summarise(model, examples.X, verdict.scores, verdict.dependence)
