"""Read three public sets of recordings, in the layouts that their authors publish. Nothing is downloaded."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from rvnn.data.windows import cut, run_starts
from rvnn.messages import InputError

MHEALTH_ACTIVITIES = (
    *("standing", "sitting", "lying", "walking", "stairs", "waist_bends", "arm_elevation", "knee_bends"),
    *("cycling", "jogging", "running", "jumping"),
)
DAILY_ACTIVITIES = (
    *("sitting", "standing", "lying_back", "lying_right_side", "ascending_stairs", "descending_stairs"),
    *("standing_in_elevator", "moving_in_elevator", "walking_parking_lot", "treadmill_flat", "treadmill_inclined"),
    *("treadmill_running", "stepper", "cross_trainer", "cycling_horizontal", "cycling_vertical", "rowing"),
    *("jumping", "basketball"),
)
_MOTION = [f"{axis}{sensor}" for sensor in ("acc", "gyro", "mag") for axis in "xyz"]


@dataclass(frozen=True)
class Recordings:
    X: np.ndarray  # (n_cases, n_channels, n_times)
    y: np.ndarray  # (n_cases,), the names of the classes
    groups: np.ndarray  # (n_cases,), the seizure or the subject
    channels: list[str]
    sampling_rate: float  # Hz


def _find(folder: str | PathLike[str], pattern: str, example: str) -> list[tuple[Path, tuple[str, ...]]]:
    """The files under `folder` whose paths end with the pattern, and its groups, in the order of their numbers."""
    found = [
        (path, match.groups())
        for path in Path(folder).expanduser().rglob("*")
        if (match := re.search(rf"(?:^|/){pattern}$", path.as_posix(), re.IGNORECASE))
    ]
    if not found:
        raise InputError(f"{folder} holds no file such as {example}. Name the folder of the unpacked download.")
    return sorted(found, key=lambda each: [part.zfill(9) for part in each[1]])


def _numbers(path: Path, width: int, delimiter: str | None = None) -> np.ndarray:
    """(n_times, width), whichever way round the file has them."""
    try:
        values = np.loadtxt(path, delimiter=delimiter, ndmin=2)
    except ValueError as error:
        raise InputError(f"{path} is not a plain table of numbers: {error}") from None
    if width not in values.shape:
        raise InputError(f"{path} should have {width} columns, but has {values.shape[1]}. Download it again.")
    return values if values.shape[1] == width else values.T


def _windows(values: np.ndarray, labels: np.ndarray, group: int, window: int, step: int | None) -> list[np.ndarray]:
    if window < 1 or (step is not None and step < 1):
        raise InputError(f"window and step must be at least 1, not {window} and {step}.")
    starts = run_starts(labels, window, step or window)
    starts = starts[labels[starts] != ""]
    return [cut(values, starts, window), labels[starts], np.full(len(starts), group)]


def _joined(parts: list[list[np.ndarray]], channels: list[str], rate: float) -> Recordings:
    X, y, groups = map(np.concatenate, zip(*parts, strict=True))
    if not len(X):
        raise InputError("The window is longer than every labelled stretch of the recordings. Shorten it.")
    return Recordings(X, y, groups, channels, rate)


def load_kramer_ecog(folder: str | PathLike[str], *, window: int = 100, step: int | None = None) -> Recordings:
    """One patient's 76 electrodes, before and during eight seizures (Kramer, Kolaczyk and Kirsch, 2008).

    Reads `sz1_pre.dat` to `sz8_ict.dat`, at 400 Hz. `window` and `step` are in samples. The groups are the seizures.
    """
    parts = []
    for path, (seizure, phase) in _find(folder, r"sz(\d+)_(pre|ict)\.dat", "sz1_pre.dat"):
        values = _numbers(path, 76)
        labels = np.full(len(values), "preictal" if phase.lower() == "pre" else "ictal")
        parts.append(_windows(values, labels, int(seizure), window, step))
    return _joined(parts, [f"e{number:02}" for number in range(1, 77)], 400.0)


def load_mhealth(folder: str | PathLike[str], *, window: int = 100, step: int | None = None) -> Recordings:
    """Twelve activities on 23 body-worn channels (Baños and others, 2014).

    Reads `mHealth_subject1.log` and its like, at 50 Hz. `window` and `step` are in samples. Time with no activity is
    left out, and no window crosses a change of activity. The groups are the subjects.
    """
    parts, names = [], np.array(["", *MHEALTH_ACTIVITIES])
    for path, (subject,) in _find(folder, r"mHealth_subject(\d+)\.log", "mHealth_subject1.log"):
        values = _numbers(path, 24)
        if not np.isin(values[:, -1], range(len(names))).all():
            raise InputError(f"The last column of {path} should hold activities from 0 to 12.")
        parts.append(_windows(values[:, :-1], names[values[:, -1].astype(int)], int(subject), window, step))
    channels = [f"chest_{name}" for name in _MOTION[:3]] + ["ecg_1", "ecg_2"]
    return _joined(parts, channels + [f"{index}_{name}" for index in ("ankle", "arm") for name in _MOTION], 50.0)


def load_daily_sports(folder: str | PathLike[str]) -> Recordings:
    """Nineteen activities on 45 body-worn channels (Altun, Barshan and Tunçel, 2010).

    Reads `a01/p1/s01.txt` and its like: each is one case of 125 samples at 25 Hz. The groups are the subjects.
    """
    parts = []
    for path, (activity, subject, _) in _find(folder, r"a(0[1-9]|1\d)/p(\d+)/s(\d+)\.txt", "a01/p1/s01.txt"):
        if len(values := _numbers(path, 45, ",")) != 125:
            raise InputError(f"{path} should have 125 rows, but has {len(values)}. Download it again.")
        parts.append(_windows(values, np.full(125, DAILY_ACTIVITIES[int(activity) - 1]), int(subject), 125, None))
    return _joined(parts, [f"{unit}_{name}" for unit in ("T", "RA", "LA", "RL", "LL") for name in _MOTION], 25.0)
