"""What `rvnn repair` is asked to do: open its file, and choose the columns."""

from dataclasses import dataclass, field
from pathlib import Path

from rvnn.data.names import listed
from rvnn.devices import resolve_device
from rvnn.files.choosing import choose_features, choose_notation, find_dates, has_levels, identifiers, marker_columns
from rvnn.files.layout import Layout
from rvnn.files.opening import window_of
from rvnn.files.recordings.eeg import is_recording, open_epochs
from rvnn.files.recordings.source import RecordingSource
from rvnn.files.recordings.writing import check_holds, check_recording_destination
from rvnn.files.tables.opening import open_source
from rvnn.files.tables.sources import ReadOptions
from rvnn.files.tables.table import Table
from rvnn.files.tables.writing import check_outputs, check_table_destination
from rvnn.messages import InputError, notice


@dataclass(frozen=True)
class RepairRequest:
    """The options of `rvnn repair`."""

    data: Path
    output: Path | None = None  # None for standard output
    changes: Path | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    drop: list[str] | None = None
    keep: list[str] | None = None
    window: int | None = None
    group: str | None = None
    time: str | None = None
    fill_only: bool = False
    draws: int | None = None
    seed: int = 0
    device: str = "cpu"
    verbose: bool = False


def _open(given: RepairRequest) -> Table:
    options, path = given.options, given.data
    if not is_recording(path):
        source = open_source(path, options, [*(given.drop or []), *filter(None, [given.group, given.time])])
        check_table_destination(given.output, path if source.separator else None)
        return Table(path, source, options)
    if given.draws:
        raise InputError("--draws writes tables, and this is a recording.")
    check_recording_destination(given.output, path)
    if open_epochs(path) is not None:
        raise InputError(f"{path} holds epochs. Repair the continuous recording, or use CovarianceRepair in Python.")
    return Table(path, RecordingSource(path, None), options)


def _untouched_text(table: Table, leave: list[str], *, log: bool) -> list[str]:
    """Return the columns of text that neither inform the repair nor are filled: in a log, all of them."""
    text = [name for name in table.numeric.index[~table.numeric] if name not in leave]
    if log:
        return text
    dates, unreadable = find_dates(table, text)
    others = [name for name in text if name not in dates and name not in unreadable]
    return unreadable + [name for name in others if name in table.source.opaque or not has_levels([table], name)]


def _layout(table: Table, given: RepairRequest) -> Layout:
    source, window = table.source, window_of([table], given.window, table.source.rate)
    group = table.names.require(given.group, "--group") if given.group else None
    leave = [*(table.names.require(name, "--drop") for name in given.drop or []), *filter(None, [group])]
    time = table.names.require(given.time, "--time") if given.time else None
    if time and window:
        raise InputError(
            "--time repairs a log by its clock, and --window cuts it in the file's order. Use one of them."
        )
    leave += [time] if time and table.numeric[time] else []
    leave += _untouched_text(table, leave, log=bool(window))
    keep = [table.names.require(name, "--keep") for name in given.keep or []]
    if isinstance(source, RecordingSource):
        keep += source.recording.channels
        if slow := [name for name in source.recording.resampled if name in keep and name not in leave]:
            notice(f"Left {listed(slow)} alone: only the channels at the highest sampling rate are repaired.")
        leave += slow
    settled = {*leave, *keep, *source.index, *table.counts.index[(table.counts["numbers"] == 0) | ~table.numeric]}
    offered = [name for name in source.channels or table.columns if name not in settled]
    codes = list(dict.fromkeys([*identifiers(table, offered), *(marker_columns(table, offered) if window else [])]))
    if codes:
        notice(f"Left {listed(codes)} alone, as an identifier, a code or a marker. Use --keep to repair it.")
    chosen = choose_features([table], leave + codes, keep, log=bool(window))
    notation = choose_notation([table], chosen.names, chosen.text + chosen.dates, target=False, log=bool(window))
    return Layout(chosen.names, chosen.text, chosen.dates, group=group, time=time, window=window, notation=notation)


def prepare(given: RepairRequest, listing: Path | None) -> tuple[Table, Layout]:
    """Open the data, and refuse whatever can be refused before the work starts."""
    check_outputs([given.output, listing], [given.data])
    check_table_destination(given.changes)
    resolve_device(given.device)
    table = _open(given)
    if given.draws and table.names.find("draw"):
        raise InputError(f"--draws adds a column named 'draw', and {table.path} has one already. Rename it.")
    layout = _layout(table, given)
    if isinstance(table.source, RecordingSource) and given.output:
        check_holds(table.source.recording, layout.features, given.output)
    return table, layout
