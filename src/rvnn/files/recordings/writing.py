"""Write a repaired recording."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rvnn.data.epochs import is_bad
from rvnn.disk import check_destination
from rvnn.files.recordings.edf import check_edf_holds, export_edf, is_edf, rewrite_edf
from rvnn.files.recordings.eeg import Recording, import_mne
from rvnn.messages import InputError

FIF = (".fif", ".fif.gz")


def check_recording_destination(path: Path | None, source: Path) -> Path:
    same_format = path is not None and is_edf(path) and path.suffix.lower() == source.suffix.lower()
    if path is None or not (path.name.endswith(FIF) or path.suffix.lower() == ".edf" or same_format):
        raise InputError(
            "A repaired recording is written as .fif or .edf, or from BDF as .bdf. Name one with -o, as in "
            "-o repaired_raw.fif."
        )
    check_destination(path)
    return path


def _is_in_place(recording: Recording, path: Path) -> bool:
    return recording.header is not None and path.suffix.lower() == recording.path.suffix.lower()


def check_holds(recording: Recording, repaired: list[str], path: Path) -> None:
    if is_edf(path) and not _is_in_place(recording, path):
        check_edf_holds(recording.raw, [name for name in recording.raw.ch_names if name not in repaired], path)


def _annotations(recording: Recording, repaired: list[str]) -> Any:
    """Return the annotations, in which a bad span is marked as repaired, but stays bad on the other channels."""
    old = recording.raw.annotations
    new = import_mne().Annotations([], [], [], old.orig_time)
    for each in old:
        text, named = each["description"], list(each.get("ch_names", ()))
        marks = [(text, named)]
        if is_bad(text) and set(named or recording.channels) & set(repaired):
            still_bad = [name for name in named or recording.channels if name not in repaired]
            marks = [(f"repaired {text}", [name for name in named if name in repaired])]
            marks += [(text, still_bad)] if still_bad else []
        for description, channels in marks:
            new.append(each["onset"], each["duration"], description, ch_names=[channels])
    return new


def _write(recording: Recording, path: Path, channels: list[str], values: np.ndarray) -> None:
    """Save with these channels' samples, (n_rows, n_channels), replaced."""
    raw, annotations = recording.raw.copy().load_data(verbose="error"), _annotations(recording, channels)
    if recording.header and _is_in_place(recording, path):
        changes, scales = {}, recording.header.scales
        for name, new in zip(channels, values.T, strict=True):
            index = raw.ch_names.index(name)
            rows = np.flatnonzero(np.isfinite(new) & ~np.isclose(new, raw.get_data([index])[0], rtol=1e-12, atol=0))
            changes[index] = rows, new[rows] / scales[index]
        rewrite_edf(
            recording.path, path, changes, annotations if any(map(is_bad, raw.annotations.description)) else None
        )
        return
    raw[channels, :] = values.T
    raw.info["bads"] = [name for name in raw.info["bads"] if name not in channels]
    if annotations.orig_time is None:  # MNE adds the first sample's time to such onsets when they are set.
        annotations.onset -= raw.first_time
    raw.set_annotations(annotations, verbose="error")
    if is_edf(path):
        export_edf(raw, path)
    else:
        raw.save(path, fmt="double", verbose="error")


@contextmanager
def recording_writer(recording: Recording, path: Path, channels: list[str]) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that takes these channels' next samples, (n_rows, n_channels). They are saved at the end."""
    parts: list[np.ndarray] = []
    yield parts.append
    _write(recording, path, channels, np.concatenate(parts))
