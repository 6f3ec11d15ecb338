"""MNE's epochs as an array. What is marked bad becomes NaN."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from rvnn.data.names import Names, fold, listed
from rvnn.messages import InputError

NOT_SIGNALS = ("stim", "chpi", "syst", "exci", "ias")


def as_epochs(X: Any) -> list[Any]:
    """X's `mne.Epochs`, if any. Cross-validation turns one into a list of them."""
    parts = X if isinstance(X, list) else [X]
    mne = sys.modules.get("mne")
    return parts if mne and parts and isinstance(parts[0], mne.BaseEpochs) else []


def signal_channels(info: Any) -> list[str]:
    """Trigger channels hold the labels, so they are no features."""
    return [
        name for name, kind in zip(info["ch_names"], info.get_channel_types(), strict=True) if kind not in NOT_SIGNALS
    ]


def check_rate(rate: float, expected: float | None, what: object) -> None:
    if expected is not None and not np.isclose(rate, expected, rtol=1e-4):
        raise InputError(
            f"The sampling rate of {what} is {rate:g} Hz, but the other recordings' is {expected:g} Hz. "
            f"Resample it first, with MNE's resample({expected:g})."
        )


def picked(data: np.ndarray, info: Any, wanted: Sequence[str | None]) -> np.ndarray:
    """The wanted channels of (..., n_channels, n_times). A bad one, or None, is NaN."""
    picked = data[..., [info["ch_names"].index(name) if name else 0 for name in wanted], :]
    picked[..., [name is None or name in info["bads"] for name in wanted], :] = np.nan
    return picked


def is_bad(description: str) -> bool:
    """Whether an annotation or an event marks its time as bad. As in MNE, it then starts with "bad" in any case."""
    return fold(description).startswith("bad")


def _blank_bad_spans(cases: np.ndarray, epochs: Any, channels: Sequence[str | None]) -> None:
    """Set to NaN what the epochs' annotations mark as bad. `cases` is (n_cases, n_channels, n_times)."""
    bad = [each for each in epochs.annotations or [] if is_bad(each["description"])]
    half_step, zeros = 0.5 / epochs.info["sfreq"], event_times(epochs)
    for each in bad:
        since = zeros[:, None] + epochs.times + half_step - each["onset"]
        hit = np.array([not each.get("ch_names") or name in each["ch_names"] for name in channels])
        cases[((since >= 0) & (since < each["duration"]))[:, None] & hit[:, None]] = np.nan


def event_times(epochs: Any) -> np.ndarray:
    """Return the seconds of the epochs' events. Those count samples at the rate from before any resampling."""
    return epochs.events[:, 0] / np.ravel(getattr(epochs, "_raw_sfreq", epochs.info["sfreq"]))[0]


def read_epochs(parts: list[Any], names: list[str] | None, rate: float | None) -> tuple[np.ndarray, list[str], float]:
    """The cases of `mne.Epochs`, with their channels' names and sampling rate. Given those, they are matched."""
    names, rate, blocks = names or signal_channels(parts[0].info), rate or float(parts[0].info["sfreq"]), []
    for epochs in parts:
        check_rate(epochs.info["sfreq"], rate, "the epochs")
        found = list(map(Names(epochs.ch_names).find, names))
        if absent := [name for name, match in zip(names, found, strict=True) if match is None]:
            raise InputError(
                f"The epochs have no channel {listed(absent)}. Keep lost channels, and list them in info['bads']."
            )
        blocks.append(picked(epochs.get_data(verbose="error"), epochs.info, found))
        _blank_bad_spans(blocks[-1], epochs, found)
    if len(lengths := {block.shape[2] for block in blocks}) > 1:
        raise InputError(f"The epochs have unequal lengths: {listed(sorted(lengths))}. Crop them to one length.")
    return np.concatenate(blocks), names, rate


def event_names(parts: list[Any]) -> np.ndarray:
    return np.array(
        [{code: name for name, code in each.event_id.items()}[code] for each in parts for code in each.events[:, 2]]
    )
