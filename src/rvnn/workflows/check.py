"""Check a model's sensors on new data."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rvnn.data.names import listed
from rvnn.data.observations import Observations
from rvnn.model.fitted import Model
from rvnn.monitoring.health.effects import health_with_effects
from rvnn.monitoring.health.faults import LOST, NEW_LEVELS, NOISY, OTHER_UNITS, SHIFTED, SHIFTED_LEVELS, STUCK, Fault
from rvnn.monitoring.health.process import Process, process_of
from rvnn.workflows.reading import Use, open_model, read_examples

SIZES = {
    LOST: "{size:.0%} of its values are missing",
    STUCK: "it reads {size:.6g}",
    SHIFTED: "by {size:+.3g}",
    NOISY: "with a standard deviation of {size:.3g}",
    OTHER_UNITS: "it reads {size:.3g} times what the others predict",
    NEW_LEVELS: "{size:.0%} of its cells hold a level that the model has no name for",
    SHIFTED_LEVELS: "{size:.0%} of them hold {level}",
}


@dataclass(frozen=True)
class Finding:
    """A fault, in the terms of the user's files."""

    feature: str
    status: str
    size: float
    level: str | None
    since: int  # its first row, from 1
    until: int  # its last
    files: list[str]  # of those two rows
    effect: float


@dataclass(frozen=True)
class Checked:
    n_rows: int
    n_files: int
    sensors: pd.DataFrame  # as from `health`, but with the rows of the files
    findings: list[Finding]  # the largest effect first
    process: Process

    @property
    def failed(self) -> list[str]:
        return list(dict.fromkeys(each.feature for each in self.findings))

    def describe(self, finding: Finding) -> str:
        """Return what is wrong with a sensor, where, and with what effect, to follow its name."""
        first, last = (f" of {file}" * (self.n_files > 1) for file in finding.files)
        level = "other levels" if finding.level is None else listed([finding.level])
        size = SIZES[finding.status].format(size=finding.size, level=level)
        text = f"{finding.status} from row {finding.since:,}{first} to {finding.until:,}{last}: {size}."
        if np.isnan(finding.effect):
            return text
        return f"{text} That moves {'a probability' if self.process.classify else 'an answer'} by {finding.effect:.2g}."


def _finding(model: Model, fault: Fault, about: pd.DataFrame) -> Finding:
    first, last = about.iloc[fault.rows.start], about.iloc[fault.rows.stop - 1]
    return Finding(
        feature=model.inputs.names[fault.column],
        status=fault.status,
        size=fault.size,
        level=dict(enumerate(model.inputs.level_names(fault.column))).get(-1 if fault.level is None else fault.level),
        since=int(first["first_row"]),
        until=int(last["last_row"]),
        files=[str(first["file"]), str(last["file"])],
        effect=fault.effect,
    )


def check_rows(model: Model, X: Observations, about: pd.DataFrame) -> Checked:
    """Check X's cells. `about` has the file, the first_row and the last_row of each."""
    health = health_with_effects(model, X)
    sensors = health.table(model.inputs)
    for name, rows in ("since", about["first_row"]), ("until", about["last_row"]):
        sensors[name] = pd.array([None if pd.isna(each) else rows.iloc[each] for each in sensors[name]], "Int64")
    findings = [_finding(model, each, about) for each in health.faults]
    return Checked(len(X), about["file"].nunique(), sensors, findings, process_of(model, X, health))


def check(use: Use) -> Checked:
    model = open_model(use)
    examples = read_examples(model, replace(use, absent_as_lost=True), ignore_target=True)
    return check_rows(model, examples.X, examples.about)
