"""EEG and MEG recordings, through MNE. What is marked bad becomes NaN."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from rvnn.data.epochs import is_bad, picked, signal_channels
from rvnn.files.recordings.bids import read_channels, read_events
from rvnn.files.recordings.edf import EdfHeader, is_edf, read_edf_header
from rvnn.files.tables.records import decoded
from rvnn.messages import InputError, notice

SUFFIXES = (
    *(".edf", ".bdf", ".gdf", ".fif", ".fif.gz", ".vhdr", ".ahdr", ".set", ".eeg", ".cnt", ".mff", ".ds", ".sqd"),
    *(".con", ".nxe", ".nedf", ".snirf", ".lay", ".cdt"),
)


def is_recording(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def import_mne() -> ModuleType:
    try:
        import mne
    except ImportError:
        raise InputError('EEG files need MNE. Install the eeg extra: pip install "robust-vnn[eeg]"') from None
    return mne


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Within this, whatever goes wrong is the fault of the file at `path`."""
    import_mne()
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
    with reading(path):
        if path.suffix.lower() == ".set":
            try:
                mne.io.read_raw_eeglab(path, verbose="error")
            except TypeError:  # MNE's way of saying that the file holds several trials.
                return mne.read_epochs_eeglab(path, verbose="warning")
        elif ".fif" in path.suffixes and mne.what(path) == "epochs":
            return mne.read_epochs(path, verbose="warning")
    return None


def with_decoded_text(annotations: Any) -> Any:
    """Decode, in place, the descriptions of annotations that were read as Latin-1, which keeps every byte."""
    if texts := sorted(set(annotations.description)):
        lines = "".join(text.replace("\n", " ") + "\n" for text in texts).encode("latin-1")
        annotations.rename(dict(zip(texts, decoded(lines).split("\n"), strict=False)), verbose="error")
    return annotations


def _open_edf(path: Path, header: EdfHeader) -> Any:
    if not header.rates:
        raise InputError(f"{path} holds annotations alone. Name its recording too.")
    if header.pauses:  # MNE would join the parts.
        raise InputError(
            f"{path} is discontinuous (EDF+D): it has pauses, after which labels would be late. "
            "Split it into continuous files first."
        )
    # MNE resamples slow channels in whatever slice it is asked for, which puts an edge artefact at each end of each.
    if mixed := len(set(header.rates)) > 1:
        notice(f"The channels of {path} have different sampling rates. All are read at the highest.")
    factors = header.scales / header.mne_scales
    raw = import_mne().io.read_raw(
        path, preload=mixed or bool((factors != 1).any()), encoding="latin1", verbose="warning"
    )
    for index, kind in enumerate(raw.get_channel_types()):
        if factors[index] != 1 and kind != "stim":
            raw[index, :] = raw.get_data([index]) * factors[index]
    with_decoded_text(raw.annotations)
    return raw


class Recording:
    """A file that `mne.io.read_raw` reads, with what BIDS says of it. Samples are loaded as they are asked for."""

    def __init__(self, path: Path) -> None:
        start = path.with_suffix(".vhdr") if path.suffix == ".eeg" and path.with_suffix(".vhdr").exists() else path
        with reading(path):
            self.header = read_edf_header(path) if is_edf(path) else None
            raw = _open_edf(path, self.header) if self.header else import_mne().io.read_raw(start, verbose="warning")
        self.path, self.raw, self.rate, self.n_rows = path, raw, float(raw.info["sfreq"]), int(raw.n_times)
        self.bids_events, self.bids_channels = read_events(path), read_channels(path, raw.ch_names)
        self.kinds = dict(zip(raw.ch_names, raw.get_channel_types(), strict=True))
        self.triggers = [
            name for name, kind in self.kinds.items() if kind == "stim" or name in self.bids_channels.triggers
        ]
        others = {*self.triggers, *self.bids_channels.clocks}
        self.channels = [name for name in signal_channels(raw.info) if name not in others]

    @property
    def resampled(self) -> list[str]:
        """The channels that the file holds at a lower rate than they are read at."""
        pairs = zip(self.raw.ch_names, self.header.rates, strict=True) if self.header else ()
        return [name for name, rate in pairs if rate < self.rate * (1 - 1e-9)]

    @property
    def later_parts(self) -> list[Path]:
        """The other files that this one leads to, and that are read with it."""
        return [Path(name).resolve() for name in self.raw.filenames[1:]]

    def trigger(self, name: str) -> np.ndarray:
        """Return a trigger channel's codes. One that is stored as a voltage has them in the file's own unit."""
        values = self.raw.get_data([name])[0]
        if self.kinds[name] == "stim":
            return values
        if self.header:
            return values / self.header.scales[self.raw.ch_names.index(name)]
        return values * 1e6 if np.nanmax(np.abs(values)) < 0.5 else values

    def rows(self, onset: float, duration: float) -> slice:
        return slice(*(int(np.clip(np.round(time * self.rate), 0, self.n_rows)) for time in (onset, onset + duration)))

    @cached_property
    def _bad_spans(self) -> list[tuple[slice, Sequence[str]]]:
        """The rows that are marked bad, each with the channels that the mark names. With none, it is for all."""
        spans = [
            (self.rows(each["onset"] - self.raw.first_time, each["duration"]), each.get("ch_names", ()))
            for each in self.raw.annotations
            if is_bad(each["description"])
        ]
        if events := self.bids_events:
            rows = zip(events.frame["onset"], events.frame["duration"], events.kinds, strict=True)
            spans += [(self.rows(onset, duration), ()) for onset, duration, kind in rows if is_bad(str(kind))]
        return [*spans, *((slice(0, self.n_rows), [name]) for name in self.bids_channels.bad)]

    def read(self, channels: Sequence[str], start: int, stop: int) -> np.ndarray:
        """Return (n_rows, n_channels), with NaN where a channel or a span is marked bad."""
        data = picked(self.raw.get_data(start=start, stop=stop, verbose="warning"), self.raw.info, channels)
        for rows, names in self._bad_spans:
            hit = [not names or name in names for name in channels]
            data[hit, max(rows.start - start, 0) : max(rows.stop - start, 0)] = np.nan
        return data.T

    def stored(self, channels: Sequence[str], start: int, stop: int) -> np.ndarray:
        """Return (n_rows, n_channels), whatever is marked bad."""
        indices = [self.raw.ch_names.index(name) for name in channels]
        return self.raw.get_data(indices, start, stop, verbose="warning").T
