"""The commands that look after a model in service, and what they print."""

import math
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from rvnn.cli import options as o
from rvnn.cli.output import MOST_LINES, say
from rvnn.messages import printable

if TYPE_CHECKING:
    from rvnn.workflows.check import Checked

MOST_LEVELS = 12  # that `info` prints of one column; its JSON has them all


def _finite(record: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN, so it becomes null."""
    return {key: None if isinstance(each, float) and not math.isfinite(each) else each for key, each in record.items()}


def _check_facts(checked: "Checked") -> dict[str, Any]:
    process = checked.process
    return {
        "rows": checked.n_rows,
        "failed": checked.failed,
        "moved": process.moved,
        "outside": process.outside,
        "share_outside": process.fraction_outside,
        "answer_shift": process.shift,
        "findings": [_finite(asdict(each)) for each in checked.findings],
        "sensors": [_finite(each) for each in checked.sensors.reset_index().to_dict("records")],
    }


def _print_check(checked: "Checked") -> None:
    lines = [(each.feature, checked.describe(each)) for each in checked.findings[:MOST_LINES]]
    if len(checked.sensors) <= MOST_LINES:
        lines += [(name, "ok") for name in checked.sensors.index if name not in checked.failed]
    width = max((len(name) for name, _ in lines), default=0)
    for name, text in lines:
        print(printable(f"{name:{width}}  {text}"))
    if len(checked.findings) > MOST_LINES:
        print(f"--json lists all {len(checked.findings):,} findings.")
    print(f"{len(checked.failed)} of {len(checked.sensors):,} sensors failed in {checked.n_rows:,} rows.")
    for sentence in checked.process.sentences():
        print(printable(sentence))


def _target_line(target: dict[str, Any]) -> str:
    name = repr(target["name"]) if target["name"] else "unnamed"
    if target["kind"] == "classes":
        pairs = zip(target["classes"], target["frequencies"], strict=True)
        return f"Target: {name}, with the classes {', '.join(f'{label!r} ({part:.0%})' for label, part in pairs)}."
    if isinstance(target["mean"], list):
        return f"Target: {name}, with {len(target['mean'])} quantities in each row."
    return f"Target: {name}, a quantity with mean {target['mean']:.4g} and deviation {target['deviation']:.4g}."


def _score_lines(held_out: dict[str, Any], *, updated: bool) -> list[str]:
    lines = [held_out["validation"] or "The file does not say how rows were held out."]
    if held_out["score"] is not None:
        line = f"Held-out {'R2' if held_out['metric'] == 'r2' else 'accuracy'}: {held_out['score']:z.3f}"
        line += " (90% interval {:z.3f} to {:z.3f})".format(*ends) if (ends := held_out["score_interval"]) else ""
        line += "" if held_out["baseline"] is None else f"; the trivial baseline scores {held_out['baseline']:z.3f}"
        lines.append(line + ", before the updates" * updated + ".")
    return lines


def _column_text(column: dict[str, Any], given_codes: bool) -> str:
    from rvnn.data.names import listed

    text = column["kind"] + (f": {listed(column['levels'], MOST_LEVELS)}" if column["levels"] else "")
    text += f", in the order {column['date_order']}" if column["date_order"] else ""
    text += "".join(f"; {code:g} means missing" for code in column["missing_codes"] if not given_codes)
    return text + ("" if column["detection_limit"] is None else f"; its limit is {column['detection_limit']:g}")


def _info_lines(facts: dict[str, Any]) -> list[str]:
    given = {name: each for name, each in facts["reading"].items() if each or (each == 0 and each is not False)}
    reading = ", ".join(f"{name} {list(each) if isinstance(each, tuple) else each!r}" for name, each in given.items())
    width = max(len(each["name"]) for each in facts["columns"])
    return [
        f"Saved by rvnn {facts['release']}. Fitted on {facts['rows']:,} rows{', and updated since' * facts['updated']}."
        + " It repairs each row from those before." * facts["sequential"],
        _target_line(facts["target"]),
        *_score_lines(facts["held_out"], updated=facts["updated"]),
        f"Reading options: {reading or 'none'}.",
        "Columns:",
        *(f"  {each['name']:{width}}  {_column_text(each, 'na_values' in given)}" for each in facts["columns"]),
    ]


def info(model: o.Model, json: o.Json = False) -> None:
    """Show a model's columns, target, held-out score and reading options."""
    from rvnn.workflows.info import info

    facts = info(model)
    print(dumps(facts) if json else "\n".join(map(printable, _info_lines(facts))))


def check(
    model: o.Model,
    data: o.Data,
    json: o.Json = False,
    na_value: o.NaValue = None,
    sep: o.Sep = None,
    decimal: o.Decimal = None,
    header_row: o.HeaderRow = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Name the sensors that have failed, or say that the process has moved. Exits with 1 if a sensor has failed."""
    from rvnn.workflows.check import check
    from rvnn.workflows.reading import Use, read_options

    checked = check(Use(model, data, read_options(na_value, sep, decimal, header_row, encoding, sheet)))
    if json:
        print(dumps(_check_facts(checked)))
    else:
        _print_check(checked)
    raise Exit(int(len(checked.failed) > 0))


def update(
    model: o.Model,
    data: o.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="NEW", help="The model file to write.")],
    memory: Annotated[float | None, Option(metavar="N", help="Old rows fade by e with every N new ones.")] = None,
    no_targets: Annotated[bool, Option("--no-targets", help="Follow the covariance alone.")] = False,
    target: o.Target = None,
    absent_as_lost: o.AbsentAsLost = False,
    na_value: o.NaValue = None,
    sep: o.Sep = None,
    decimal: o.Decimal = None,
    header_row: o.HeaderRow = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Learn from new rows, with or without their targets, and save the result as a new model."""
    from rvnn.workflows.reading import Use, read_options
    from rvnn.workflows.update import update

    options = read_options(na_value, sep, decimal, header_row, encoding, sheet)
    done = update(Use(model, data, options, absent_as_lost, target=target), output, memory, use_targets=not no_targets)
    say(f"Learned from {done.n_rows:,} rows, {done.n_labelled:,} of them with a target. Saved {output}.")
