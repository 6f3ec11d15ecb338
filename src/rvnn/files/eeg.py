"""EEG and MEG recordings, through MNE. What is marked bad becomes NaN."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from rvnn.data.epochs import picked, signal_channels
from rvnn.data.names import fold
from rvnn.disk import check_destination, replacing
from rvnn.files.edf import EdfHeader, export_edf, read_edf_header
from rvnn.messages import InputError, notice

SUFFIXES = (
    *(".edf", ".bdf", ".gdf", ".fif", ".fif.gz", ".vhdr", ".ahdr", ".set", ".eeg", ".cnt", ".mff", ".ds", ".sqd"),
    *(".con", ".nxe", ".nedf", ".snirf", ".lay", ".cdt"),
)
WRITABLE = (".fif", ".fif.gz", ".edf")


def is_recording(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def import_mne() -> ModuleType:
    try:
        import mne
    except ImportError:
        raise InputError('EEG files need MNE. Install the eeg extra: pip install "robust-vnn[eeg]"') from None
    return mne


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This filename")
            yield
    except InputError:
        raise
    except Exception as error:  # MNE's readers raise whatever their parsing runs into.
        raise InputError(f"{path} cannot be read as a recording: {error or type(error).__name__}") from None


def open_epochs(path: Path) -> Any:
    """The file's `mne.Epochs`, or None if it is continuous."""
    mne = import_mne()
    with _reading(path):
        if path.suffix.lower() == ".set":
            try:
                mne.io.read_raw_eeglab(path, verbose="error")
            except TypeError:  # MNE's way of saying that the file holds several trials.
                return mne.read_epochs_eeglab(path, verbose="warning")
        elif ".fif" in path.suffixes and mne.what(path) == "epochs":
            return mne.read_epochs(path, verbose="warning")
    return None


def _open_edf(path: Path, header: EdfHeader) -> Any:
    read = import_mne().io.read_raw
    if not header.samples:
        raise InputError(f"{path} holds annotations alone. Name its recording too.")
    if header.pauses:  # MNE would join the parts.
        raise InputError(
            f"{path} is discontinuous (EDF+D): it has pauses, after which labels would be late. "
            "Split it into continuous files first."
        )
    # MNE resamples slow channels in whatever slice it is asked for, which puts an edge artefact at each end of each.
    if mixed := len(set(header.samples)) > 1:
        notice(f"The channels of {path} have different sampling rates. All are resampled to the highest.")
    try:
        return read(path, preload=mixed, verbose="warning")
    except Exception as error:
        if "latin1" not in str(error):
            raise
        return read(path, preload=mixed, encoding="latin1", verbose="warning")


class Recording:
    """A file that `mne.io.read_raw` reads. Samples are loaded as they are asked for."""

    def __init__(self, path: Path) -> None:
        mne = import_mne()
        start = path.with_suffix(".vhdr") if path.suffix == ".eeg" and path.with_suffix(".vhdr").exists() else path
        with _reading(path):
            header = read_edf_header(path)
            self.raw = _open_edf(path, header) if header else mne.io.read_raw(start, verbose="warning")
        self.path, self.rate, self.n_rows = path, float(self.raw.info["sfreq"]), int(self.raw.n_times)
        self.channels = signal_channels(self.raw.info)

    def rows(self, onset: float, duration: float) -> slice:
        return slice(*(int(np.clip(np.round(time * self.rate), 0, self.n_rows)) for time in (onset, onset + duration)))

    def read(self, channels: Sequence[str | None], start: int, stop: int) -> np.ndarray:
        """(n_rows, n_channels)."""
        data = picked(self.raw.get_data(start=start, stop=stop, verbose="warning"), self.raw.info, channels)
        for each in self.raw.annotations:
            if fold(each["description"]).startswith("bad"):
                rows = self.rows(each["onset"] - self.raw.first_time, each["duration"])
                hit = [not each.get("ch_names") or name in each["ch_names"] for name in channels]
                data[hit, max(rows.start - start, 0) : max(rows.stop - start, 0)] = np.nan
        return data.T

    @contextmanager
    def writer(self, path: Path, channels: list[str]) -> Iterator[Callable[[pd.DataFrame], None]]:
        """Yield a function that takes these channels' new samples, a frame at a time. They are saved at the end."""
        parts: list[np.ndarray] = []
        yield lambda frame: parts.append(frame[channels].to_numpy())
        self._write(path, channels, np.concatenate(parts))

    def _write(self, path: Path, channels: list[str], values: np.ndarray) -> None:
        """Save with these channels' samples, (n_rows, n_channels), replaced. What was bad is marked as repaired."""
        raw = self.raw.copy().load_data(verbose="error")
        raw[channels, :] = values.T
        raw.info["bads"] = [name for name in raw.info["bads"] if name not in channels]
        raw.annotations.rename(
            {name: f"repaired {name}" for name in set(raw.annotations.description) if fold(name).startswith("bad")}
        )
        with replacing(path) as scratch:
            if path.suffix.lower() == ".edf":
                export_edf(raw, scratch)
            else:
                raw.save(scratch, fmt="double", verbose="error")


def check_recording_destination(path: Path | None) -> Path:
    if path is None or not path.name.endswith(WRITABLE):
        raise InputError(
            "A repaired recording is written as .fif or .edf. Name one with -o, as in -o repaired_raw.fif."
        )
    check_destination(path)
    return path
