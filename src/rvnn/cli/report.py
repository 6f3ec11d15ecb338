"""`rvnn report`."""

import sys
from types import SimpleNamespace

from rvnn.cli.loading import read_examples
from rvnn.files.writing import check_outputs
from rvnn.report.page import write_report


def run(given: SimpleNamespace) -> None:
    check_outputs([given.output], [given.model, *given.data])
    model, examples = read_examples(given, None, need_target=False)
    write_report(given.output, model, examples.X, examples.about)
    print(f"Saved {given.output}.", file=sys.stderr)
