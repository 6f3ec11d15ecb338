"""What the commands print."""

import sys
from typing import TYPE_CHECKING

from rvnn.messages import printable

if TYPE_CHECKING:
    from rvnn.workflows.repair import RepairSummary

MOST_LINES = 30


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def repair_summary(repaired: "RepairSummary") -> str:
    counts, totals = repaired.counts, repaired.counts.sum()
    n_limited = totals["below limit"] + totals["above limit"]
    changed = counts.loc[counts.any(axis=1), totals > 0]
    lines = [
        f"Filled {_counted(totals['missing'], 'missing cell')} and replaced {_counted(totals['outlier'], 'outlier')}, "
        f"in {_counted(repaired.n_rows, 'row')} of {_counted(len(counts), 'column')}."
    ]
    if n_limited:
        lines[0] += f" Filled {_counted(n_limited, 'cell')} beyond a detection limit."
    if repaired.clock:
        lines.append(printable(f"The rows were repaired as a log, in order {repaired.clock.describe()}."))
    if repaired.listed_in:
        lines.append(f"The measured values that were replaced are listed in {printable(repaired.listed_in)}.")
    if len(changed):
        lines.append(changed.loc[changed.sum(axis=1).nlargest(MOST_LINES).index].rename(index=printable).to_string())
    if len(changed) > MOST_LINES:
        lines.append(f"{len(changed) - MOST_LINES} more columns had fewer changes. --changes lists them all.")
    return "\n".join(lines)
