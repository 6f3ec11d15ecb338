"""What MNE does not tell of an EDF or BDF file, how to change one in place, and what EDF cannot hold."""

import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np

from rvnn.data.names import fold, listed
from rvnn.messages import InputError, notice

LONGEST_NAME = 16
LONGEST_HEADER = 256 * 10_000  # bytes: the number of signals has four digits
TINY_UNITS = ("mag", "grad", "ref_meg", "hbo", "hbr", "csd")  # Their values round to one number in an EDF header.
ANONYMOUS_DATE = date(1985, 1, 1)  # what EDF+ puts in place of a hidden one
MNE_VOLTS = {"uV": 1e-6, "µV": 1e-6, "\x83\xcaV": 1e-6, "mV": 1e-3}  # MNE leaves any other unit as it is.
VOLTS = {  # by `fold`ed spelling
    **dict.fromkeys(("uv", "μv", "uvolt", "uvolts", "microv", "âμv", "î¼v"), 1e-6),  # The last two are UTF-8.
    **dict.fromkeys(("mv", "mvolt", "mvolts", "milliv"), 1e-3),
    **dict.fromkeys(("nv", "nanov"), 1e-9),
}
_ASCII = bytes(range(128)) + b"?" * 128


def is_edf(path: Path) -> bool:
    return path.suffix.lower() in (".edf", ".bdf")


def _parse(path: Path, *, whole: bool, samples: bool = False) -> Any:
    """Return the file, or its start, as edfio reads it.

    Some devices pad the header with NULs, which edfio refuses, so those become spaces. It takes annotations for UTF-8,
    so unless the `samples` are needed, every byte after the header is made ASCII.
    """
    import edfio

    read = edfio.read_bdf if path.suffix.lower() == ".bdf" else edfio.read_edf
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        content = file.read(-1 if whole else LONGEST_HEADER)
        size = read(content[:LONGEST_HEADER].replace(b"\0", b" ")).bytes_in_header_record
        body = content[size:] if samples else content[size:].translate(_ASCII)
        return read(content[:size].replace(b"\0", b" ") + body, header_encoding="latin-1")


@dataclass(frozen=True)
class EdfHeader:
    """The lists have an entry for each signal that is no annotation."""

    rates: list[float]
    units: list[str]
    pauses: bool

    @property
    def mne_scales(self) -> np.ndarray:
        """What MNE multiplies each signal by."""
        return np.array([MNE_VOLTS.get(unit, 1) for unit in self.units])

    @property
    def scales(self) -> np.ndarray:
        """What each signal must be multiplied by, so that every voltage is in volts."""
        return np.array([VOLTS.get(fold(unit), MNE_VOLTS.get(unit, 1)) for unit in self.units])


def read_edf_header(path: Path) -> EdfHeader:
    edf = _parse(path, whole=False)
    pauses = edf.reserved[1:5] == "DF+D" and bool(edf.signals) and not _parse(path, whole=True).is_continuous
    rates, units = [each.sampling_frequency for each in edf.signals], [each.physical_dimension for each in edf.signals]
    return EdfHeader(rates, [unit.strip() for unit in units], pauses)


def edf_start(path: Path) -> datetime:
    from edfio import AnonymizedDateError

    edf = _parse(path, whole=False)
    try:
        with warnings.catch_warnings(action="ignore"):
            return edf.startdatetime
    except AnonymizedDateError:
        return datetime.combine(ANONYMOUS_DATE, edf.starttime)


def rewrite_edf(
    source: Path, path: Path, changes: Mapping[int, tuple[np.ndarray, np.ndarray]], annotations: Any
) -> None:
    """Write `source` again, with every byte of its header and its other samples as it was.

    `changes` has, for a signal's index, which samples change and their new values in the signal's own unit. MNE's
    `annotations` replace the file's, unless they are None.
    """
    from edfio import EdfAnnotation

    edf = _parse(source, whole=True, samples=True)
    for index, (rows, values) in changes.items():
        signal = edf.signals[index]
        along = (values - signal.physical_min) / (signal.physical_max - signal.physical_min)
        signal.digital[rows] = np.rint(np.interp(along, (0, 1), signal.digital_range))
    if annotations is not None:
        edf.set_annotations(
            EdfAnnotation(each["onset"], each["duration"] or None, text)
            for each in annotations
            for text in [f"{each['description']}@@{name}" for name in each.get("ch_names", ())] or [each["description"]]
        )
    edf.write(path)


def export_edf(raw: Any, path: Path) -> None:
    raw.export(path, fmt="edf", physical_range="channelwise", verbose="error")


def _obstacle(raw: Any, untouched: list[str]) -> str | None:
    kinds = dict(zip(raw.ch_names, raw.get_channel_types(), strict=True))
    for names, problem in (
        (
            [name for name in kinds if len(name) > LONGEST_NAME or not name.isascii()],
            "names have 16 ASCII letters at most",
        ),
        ([name for name, kind in kinds.items() if kind in TINY_UNITS], "its numbers are too coarse for these units"),
        ([name for name, kind in kinds.items() if kind == "stim"], "a trigger would read back as a signal"),
        ([name for name in untouched if not np.isfinite(raw.get_data([name])).all()], "it has no missing samples"),
    ):
        if names:
            return f"{listed(names)}: {problem}"
    try:  # Whatever else there is shows in a trial on the first seconds.
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            start = raw.copy().crop(tmax=min(2, raw.times[-1])).load_data(verbose="error")
            start[:, :] = np.nan_to_num(start.get_data(), posinf=0, neginf=0)
            export_edf(start, Path(folder, "trial.edf"))
    except Exception as error:  # MNE and edfio raise whatever their writing runs into.
        return f"this recording ({error})"
    return None


def check_edf_holds(raw: Any, untouched: list[str], path: Path) -> None:
    """Refuse a recording of another format that EDF cannot hold. The `untouched` channels will not be repaired."""
    if obstacle := _obstacle(raw, untouched):
        raise InputError(f"Cannot write {path}. EDF cannot hold {obstacle}. Write FIF: -o {path.stem}_raw.fif.")
    rate = raw.info["sfreq"]
    if rate % 1:
        notice(f"EDF cannot hold the rate of {rate:g} Hz exactly, so times in {path} may be slightly off. FIF can.")
    elif padding := int(-raw.n_times % rate):
        notice(
            f"EDF holds whole seconds, so {path} ends in {padding} samples of padding, marked as bad. FIF needs none."
        )
