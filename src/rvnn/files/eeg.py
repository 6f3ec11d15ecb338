"""EEG and MEG recordings, through MNE. What is marked bad becomes NaN."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd

from rvnn.data.epochs import picked, signal_channels
from rvnn.data.names import fold, tidy
from rvnn.disk import check_destination, replacing
from rvnn.messages import InputError

SUFFIXES = (
    *(".edf", ".bdf", ".gdf", ".fif", ".fif.gz", ".vhdr", ".ahdr", ".set", ".eeg", ".cnt", ".mff", ".ds", ".sqd"),
    *(".con", ".nxe", ".nedf", ".snirf", ".lay", ".cdt"),
)
WRITABLE = (".fif", ".fif.gz", ".edf")


def is_recording(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def _mne() -> ModuleType:
    try:
        import mne
    except ImportError:
        raise InputError('EEG files need MNE. Install the eeg extra: pip install "robust-vnn[eeg]"') from None
    return mne


@dataclass(frozen=True)
class Span:
    onset: float  # seconds from the first sample
    duration: float
    label: str


class Recording:
    """A file that `mne.io.read_raw` reads. Samples are loaded as they are asked for."""

    def __init__(self, path: Path) -> None:
        mne = _mne()
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        header = path.with_suffix(".vhdr") if path.suffix == ".eeg" and path.with_suffix(".vhdr").exists() else path
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "This filename")
                self.raw = mne.io.read_raw(header, verbose="warning")
        except Exception as error:  # MNE's readers raise whatever their parsing runs into.
            raise InputError(f"{path} cannot be read as a recording: {error or type(error).__name__}") from None
        self.path, self.rate, self.n_rows = path, float(self.raw.info["sfreq"]), int(self.raw.n_times)
        self.channels = signal_channels(self.raw.info)

    @property
    def spans(self) -> list[Span]:
        """The annotations that last some time, and do not mark it as bad."""
        spans = [
            Span(each["onset"] - self.raw.first_time, each["duration"], tidy(each["description"]))
            for each in self.raw.annotations
        ]
        return [
            span
            for span in spans
            if span.duration > 0 and not fold(span.label).startswith(("bad", "edge", "new segment"))
        ]

    def rows(self, onset: float, duration: float) -> slice:
        return slice(*(int(np.clip(np.round(time * self.rate), 0, self.n_rows)) for time in (onset, onset + duration)))

    def read(self, channels: Sequence[str | None], start: int, stop: int) -> np.ndarray:
        """(n_rows, n_channels)."""
        data = picked(self.raw.get_data(start=start, stop=stop, verbose="error"), self.raw.info, channels)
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
                raw.export(scratch, fmt="edf", physical_range="channelwise", verbose="error")
            else:
                raw.save(scratch, fmt="double", verbose="error")


def check_recording_destination(path: Path | None) -> Path:
    if path is None or not path.name.endswith(WRITABLE):
        raise InputError(
            "A repaired recording is written as .fif or .edf. Name one with -o, as in -o repaired_raw.fif."
        )
    check_destination(path)
    return path
