"""What the commands print."""

import json
import sys
from typing import TYPE_CHECKING

from rvnn.messages import printable

if TYPE_CHECKING:
    from rvnn.workflows.repair import RepairSummary
    from rvnn.workflows.service import Checked

MOST_LINES = 30
SIZES = {
    "lost": "{:.0%} of its values are missing",
    "stuck": "it reads {:.6g}",
    "shifted": "by {:+.3g}",
    "noisy": "with a standard deviation of {:.3g}",
    "other units": "it reads {:.3g} times what the others predict",
    "new levels": "{:.0%} of its cells hold a level that the model has no name for",
}


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def repair_summary(repaired: "RepairSummary") -> str:
    counts, totals = repaired.counts, repaired.counts.sum()
    n_limited = totals["below limit"] + totals["above limit"]
    changed = counts.loc[counts.any(axis=1), totals > 0]
    lines = [
        f"Filled {totals['missing']:,} missing cells and replaced {totals['outlier']:,} outliers, "
        f"in {repaired.n_rows:,} rows of {len(counts):,} columns."
        + f" Filled {n_limited:,} cells beyond a detection limit."
        * bool(n_limited)
    ]
    if repaired.clock:
        lines.append(printable(f"The rows were repaired as a log, in order {repaired.clock.describe()}."))
    if repaired.listed_in:
        lines.append(f"The measured values that were replaced are listed in {printable(repaired.listed_in)}.")
    if len(changed):
        lines.append(changed.loc[changed.sum(axis=1).nlargest(MOST_LINES).index].rename(index=printable).to_string())
    if len(changed) > MOST_LINES:
        lines.append(f"{len(changed) - MOST_LINES} more columns had fewer changes. --changes lists them all.")
    return "\n".join(lines)


def show_check(checked: "Checked", *, as_json: bool) -> None:
    sensors, failed = checked.sensors.reset_index(), checked.failed
    if as_json:
        facts = {"rows": checked.n_rows, "failed": failed.index.tolist(), "outside": checked.outside}
        listing = sensors.astype(object).where(sensors.notna(), None).to_dict("records")
        print(json.dumps(facts | {"share_outside": checked.fraction_outside, "sensors": listing}))
        return
    shown = checked.sensors if len(sensors) <= MOST_LINES else failed
    for name, each in shown.iterrows():
        fault = "" if each.status == "ok" else f" since row {each.since}: {SIZES[each.status].format(each['size'])}"
        print(printable(f"{name:{shown.index.str.len().max()}}  {each.status}{fault}"))
    print(f"{len(failed)} of {len(sensors):,} sensors failed in {checked.n_rows:,} rows.")
    if checked.outside:
        print(checked.outside_text())
