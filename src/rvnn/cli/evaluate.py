"""`rvnn evaluate`."""

from types import SimpleNamespace

from rvnn.cli.loading import read_examples
from rvnn.cli.output import show_score
from rvnn.messages import notice
from rvnn.report.scores import judge, share_trained_on


def run(given: SimpleNamespace) -> None:
    model, examples = read_examples(given, None, need_target=True)
    if seen := share_trained_on(model, examples.X):
        notice(f"The model was trained on about {seen:.0%} of this data, so the score flatters it.")
    verdict = judge(model, examples.X, examples.about["y"].to_numpy(), warn=True)
    show_score(model, verdict.score, verdict.baseline, examples.X, "this data", as_json=given.json)
