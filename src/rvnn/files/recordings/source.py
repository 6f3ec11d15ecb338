"""A recording, or a file of epochs, as a table with a row for each instant."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from rvnn.data.epochs import event_names, event_times, read_epochs
from rvnn.data.names import Names
from rvnn.files.recordings.eeg import Recording
from rvnn.files.recordings.events import Span, events_of
from rvnn.files.tables.sources import Source
from rvnn.messages import InputError

SUBJECT = "subject"


@dataclass(frozen=True)
class Labelling:
    """How a recording's instants get their labels."""

    target: str = "label"  # the name of their column
    unlabelled: str | None = None  # the label of time that has none
    events: bool = False  # Only each event's first instant is labelled.


@dataclass
class Listing:
    """What a table of labels, or a hypnogram, says about one recording."""

    subject: str | None
    spans: list[Span] = field(default_factory=list)
    checked: bool = True  # A span must start inside the recording. A hypnogram's last ones often do not.


class RecordingSource(Source):
    """Beside the channels stand each instant's label and, if the recording is listed with one, its subject."""

    def __init__(self, path: Path, labelling: Labelling | None, listing: Listing | None = None) -> None:
        """With no `labelling`, there are only the channels."""
        self.recording, self.labelling = Recording(path), labelling or Labelling()
        self.channels, self.rate = self.recording.channels, self.recording.rate
        self.subject, target = listing.subject if listing else None, self.labelling.target
        self.labelled = bool(labelling) and Names(self.channels).find(target) is None  # A channel can be the target.
        self.events = listing.spans if listing else []
        if self.labelled and not self.events:
            self.events = events_of(self.recording, target)
        if self.labelled and self.labelling.events:
            marks = sorted({(round(span.onset * self.recording.rate) + 1, span.label) for span in self.events})
            self.point_events = pd.Series([label for _, label in marks], [row for row, _ in marks], object, target)
        self.columns = [*self.channels, *[target] * self.labelled, *[SUBJECT] * (self.subject is not None)]
        for span in listing.spans if listing and listing.checked else []:
            if not 0 <= span.onset < (length := self.recording.n_rows / self.rate):
                raise InputError(f"{span.label!r} starts at {span.onset:g} s, but {path} lasts {length:g} s.")

    @property
    def spans(self) -> list[Span]:
        """The events that last longer than a sample, the longest first, so that a short one inside a long one wins."""
        lasting = [span for span in self.events if span.duration > 1.5 / self.recording.rate]
        return sorted(lasting, key=lambda span: -span.duration)

    def _marks(self) -> list[tuple[slice, str]]:
        if not self.labelling.events:
            return [(self.recording.rows(span.onset, span.duration), span.label) for span in self.spans]
        starts = [(round(span.onset * self.recording.rate), span.label) for span in self.events]
        return [(slice(start, start + 1), label) for start, label in starts]

    def chunks(self) -> Iterator[pd.DataFrame]:
        recording, marks = self.recording, self._marks()
        for start in range(0, recording.n_rows, self.chunk_rows):
            stop = min(start + self.chunk_rows, recording.n_rows)
            values = recording.read(recording.channels, start, stop)
            frame = pd.DataFrame(values, range(start + 1, stop + 1), recording.channels)
            labels = np.full(stop - start, None if self.labelling.events else self.labelling.unlabelled, object)
            for rows, label in marks:
                labels[max(rows.start - start, 0) : max(rows.stop - start, 0)] = label
            extra = {self.labelling.target: labels, SUBJECT: self.subject}
            yield pd.concat([frame, pd.DataFrame(extra, frame.index)[self.columns[frame.shape[1] :]]], axis=1)


class EpochsSource(Source):
    """Each epoch is a case, labelled by its event, or by the column of its metadata that the target names."""

    def __init__(self, epochs: object, labelling: Labelling, listing: Listing | None = None) -> None:
        self.block, self.channels, self.rate = read_epochs([epochs], None, None)
        self.case_length = self.block.shape[2]
        self.onsets = event_times(epochs)
        metadata = pd.DataFrame(epochs.metadata, columns=None).reset_index(drop=True)  # type: ignore[attr-defined]
        self.extra = metadata.reindex(range(len(self.block))).drop(columns=self.channels, errors="ignore")
        if Names(list(self.extra.columns)).find(labelling.target) is None:
            self.extra[labelling.target] = event_names([epochs])
        if listing and listing.subject:
            self.extra[SUBJECT] = listing.subject
        self.columns = [*self.channels, *self.extra.columns]

    def chunks(self) -> Iterator[pd.DataFrame]:
        return self.case_chunks(self.block, self.extra)
