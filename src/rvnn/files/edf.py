"""What MNE does not tell of an EDF or BDF file, and what EDF cannot hold."""

import tempfile
import warnings
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from rvnn.data.names import listed
from rvnn.messages import InputError, notice

LONGEST_NAME = 16
TINY_UNITS = ("mag", "grad", "ref_meg", "hbo", "hbr", "csd")  # Their values round to one number in an EDF header.


@dataclass(frozen=True)
class EdfHeader:
    start: datetime | None
    pauses: bool
    samples: list[int]  # in a data record, of each signal that is no annotation


def read_edf_header(path: Path) -> EdfHeader | None:
    """None if the file is no readable EDF or BDF. The offsets are those of the EDF specification."""
    if path.suffix.lower() not in (".edf", ".bdf"):
        return None
    try:
        with path.open("rb") as file:
            fixed = file.read(256)
            n_signals = int(fixed[252:])
            signals = file.read(256 * max(n_signals, 0))
        counts = [int(signals[216 * n_signals + 8 * place :][:8]) for place in range(n_signals)]
    except (OSError, ValueError):
        return None
    start = None
    with suppress(ValueError):
        start = datetime.strptime(fixed[168:184].decode("latin-1"), "%d.%m.%y%H.%M.%S")
    notes = [signals[16 * place + 1 :][:14] == b"DF Annotations" for place in range(n_signals)]
    pauses = fixed[193:197] == b"DF+D" and any(notes) and _pauses(path, fixed, counts, notes.index(True))
    return EdfHeader(start, pauses, [count for count, note in zip(counts, notes, strict=True) if not note])


def _pauses(path: Path, fixed: bytes, counts: list[int], notes: int) -> bool:
    """Each data record's annotations begin with its own time. With no pause, the last follows from the first."""
    width, start = 3 if path.suffix.lower() == ".bdf" else 2, 256 * (len(counts) + 1)
    try:
        last, times = (path.stat().st_size - start) // (width * sum(counts)) - 1, []
        with path.open("rb") as file:
            for record in 0, last:
                file.seek(start + width * (record * sum(counts) + sum(counts[:notes])))
                times.append(float(file.read(64).partition(b"\x14")[0]))
        return abs(times[1] - times[0] - last * float(fixed[244:252])) > 1e-3
    except (ValueError, ArithmeticError):
        return True


def export_edf(raw: Any, path: Path) -> None:
    raw.export(path, fmt="edf", physical_range="channelwise", verbose="error")


def _obstacle(raw: Any) -> str | None:
    kinds = dict(zip(raw.ch_names, raw.get_channel_types(), strict=True))
    for names, problem in (
        (
            [name for name in kinds if len(name) > LONGEST_NAME or not name.isascii()],
            "names have 16 ASCII letters at most",
        ),
        ([name for name, kind in kinds.items() if kind in TINY_UNITS], "its numbers are too coarse for these units"),
        ([name for name, kind in kinds.items() if kind == "stim"], "a trigger would read back as a signal"),
    ):
        if names:
            return f"{listed(names)}: {problem}"
    try:  # Whatever else there is shows in a trial on the first seconds.
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            export_edf(
                raw.copy().crop(tmax=min(2, raw.times[-1])).load_data(verbose="error"), Path(folder, "trial.edf")
            )
    except Exception as error:  # MNE and edfio raise whatever their writing runs into.
        return f"this recording ({error})"
    return None


def check_edf_holds(raw: Any, path: Path) -> None:
    if obstacle := _obstacle(raw):
        raise InputError(f"Cannot write {path}. EDF cannot hold {obstacle}. Write FIF: -o {path.stem}_raw.fif.")
    rate = raw.info["sfreq"]
    if rate % 1:
        notice(f"EDF cannot hold the rate of {rate:g} Hz exactly, so times in {path} may be slightly off. FIF can.")
    elif padding := int(-raw.n_times % rate):
        notice(
            f"EDF holds whole seconds, so {path} ends in {padding} samples of padding, marked as bad. FIF needs none."
        )
