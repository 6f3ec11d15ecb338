"""The arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


class Task(StrEnum):
    classify = "classify"
    regress = "regress"


class Damage(StrEnum):
    missing = "missing"
    outliers = "outliers"


def repeated(flag: str, metavar: str, text: str) -> Any:
    return Option(flag, metavar=metavar, help=f"{text} Repeatable.", show_default=False)


Model = Annotated[Path, Argument(metavar="MODEL", help="A model file from `rvnn fit`.")]
Data = Annotated[
    list[Path],
    Argument(metavar="DATA...", help="CSV, TSV, xlsx, Parquet, npz or EEG files, or a table that lists EEG files."),
]
TableOutput = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="Write this CSV or Parquet file, not stdout.")
]
Target = Annotated[
    str | None, Option(metavar="COL", help="The column of true values, if it is not named as in training.")
]
Learned = Annotated[str, Option(metavar="COL", help="The column to predict. For EEG files, any name.")]
Group = Annotated[str | None, Option(metavar="COL", help="Hold out whole groups, such as subjects.")]
Time = Annotated[str | None, Option(metavar="COL", help="The clock: validate forward, and repair from the past.")]
GivenTask = Annotated[Task | None, Option(help="By default, chosen from the target's values.")]
Epoch = Annotated[
    tuple[float, float] | None, Option(metavar="START STOP", help="Cut one trial around each event, in seconds.")
]
Rate = Annotated[float | None, Option(min=1e-9, metavar="HZ", help="A log's rows a second, for --epoch.")]
Unlabelled = Annotated[str | None, Option(metavar="LABEL", help="The label of EEG time with none.")]
SkipLabel = Annotated[list[str] | None, repeated("--skip-label", "LABEL", "Leave out this label's rows.")]
MatchCase = Annotated[bool, Option("--match-case", help="Labels such as Aa and AA differ.")]
MaxRows = Annotated[int | None, Option(min=10, metavar="N", help="Use about N rows or windows.")]
Drop = Annotated[list[str] | None, repeated("--drop", "COL", "A column that is no feature.")]
Keep = Annotated[list[str] | None, repeated("--keep", "COL", "Use a column of numbers that would be left out.")]
Trust = Annotated[list[str] | None, repeated("--keep", "COL", "Use this sensor even when it seems to have failed.")]
Window = Annotated[int | None, Option(min=2, metavar="N", help="The rows are instants: cut them into windows of N.")]
Step = Annotated[int | None, Option(min=1, metavar="N", help="Start a window every N rows.")]
AbsentAsLost = Annotated[bool, Option("--absent-as-lost", help="Treat an absent feature column as a lost sensor.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="One seed gives one result.")]
Device = Annotated[str, Option(metavar="NAME", help="cpu, cuda or cuda:N.")]

NaValue = Annotated[
    list[str] | None,
    repeated("--na-value", "TEXT", "What means missing, such as -200, in place of the guess; '' for nothing."),
]
Sep = Annotated[str | None, Option(metavar="CHAR", help="The separator: a character, tab or space.")]
Decimal = Annotated[str | None, Option(metavar="CHAR", help="The decimal mark: . or ,")]
HeaderRow = Annotated[int | None, Option(min=0, metavar="N", help="The row of the header, from 1; 0 for none.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The text encoding, such as latin-1.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]
