"""Matching the labels of videos to frames, and grouping them so that each frame is decoded once."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import batched, groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lgdata.concurrency.progress import create_progress_bar
from lgdata.errors import CorruptImageError, FileError, MissingImageError
from lgdata.io.images import DecodedImage
from lgdata.io.video_index import FrameLocation, Keyframe, VideoIndex, load_video_index
from lgdata.io.video_seeker import FrameReader

if TYPE_CHECKING:
    from lgdata.annotations.label_table import Label

log = logging.getLogger(__name__)

# A batch ends at the first keyframe after the minimum. The maximum bounds a worker's memory.
_MIN_BATCH_SIZE_ROWS = 128
_MAX_BATCH_SIZE_ROWS = 1024
_PROGRESS_DELAY_SECONDS = 2


class VideoLabel(NamedTuple):
    """The label of a video, with its frame or the reason why it has none."""

    label: Label
    location: FrameLocation | None
    error_type: type[FileError] = MissingImageError  # This and `error_cause` if there is no frame.
    error_cause: str = ""
    is_superseded: bool = False  # Another label is nearer in time to the same frame.

    def read_image(self, root: Path, frame_reader: FrameReader) -> DecodedImage:
        """Return the labeled frame of the video in the directory `root`."""
        path = root / self.label.image
        if self.location is None:
            raise self.error_type(path, self.error_cause)
        return frame_reader.read_frame(path, self.location)


def locate_labels(labels: Sequence[Label], root: Path) -> list[VideoLabel]:
    """Return `labels`, which are sorted by video, with their frames and in the order of those."""
    rows: list[VideoLabel] = []
    with create_progress_bar(
        "indexing videos", len(labels), "labels", delay=_PROGRESS_DELAY_SECONDS
    ) as progress_bar:
        for name, group in groupby(labels, lambda label: label.image):
            video_labels = list(group)
            rows += _locate_in_video(video_labels, root / name)
            progress_bar.update(len(video_labels))
    superseded_ids = [row.label.id for row in rows if row.is_superseded]
    if superseded_ids:
        log.warning(
            "%s of the labels, such as %s, are excluded because another is nearer in time to the "
            "same frame.",
            f"{len(superseded_ids):,}",
            superseded_ids[0],
        )
    return rows


def batch_by_keyframe(rows: Sequence[VideoLabel]) -> Iterator[list[VideoLabel]]:
    """Divide the sorted `rows` into batches, keeping those that share a keyframe together."""

    def get_keyframe(row: VideoLabel) -> tuple[str, Keyframe | None]:
        return row.label.image, row.location.keyframe if row.location else None

    batch: list[VideoLabel] = []
    for _, group in groupby(rows, get_keyframe):
        for group_rows in batched(group, _MAX_BATCH_SIZE_ROWS, strict=False):
            is_too_large = len(batch) + len(group_rows) > _MAX_BATCH_SIZE_ROWS
            if len(batch) >= _MIN_BATCH_SIZE_ROWS or is_too_large:
                yield batch
                batch = []
            batch += group_rows
    if batch:
        yield batch


def _locate_in_video(labels: list[Label], path: Path) -> list[VideoLabel]:
    """Return `labels` with their frames in the video `path`, sorted by frame."""
    try:
        index = load_video_index(path)
    except (MissingImageError, CorruptImageError) as error:
        rows = [VideoLabel(label, None, type(error), error.cause) for label in labels]
        return sorted(rows, key=_get_sort_key)
    _check_frames_count_from_zero(labels, index, path)
    rows = sorted((_locate_label(label, index) for label in labels), key=_get_sort_key)
    for row_index in range(1, len(rows)):
        row = rows[row_index]
        if row.location and row.location == rows[row_index - 1].location:
            rows[row_index] = row._replace(is_superseded=True)
    return rows


def _locate_label(label: Label, index: VideoIndex) -> VideoLabel:
    if label.frame is not None:
        location = index.get_location(label.frame)
    else:
        location = index.find_nearest_frame(label.time or 0.0)
    if location:
        return VideoLabel(label, location)
    position = f"near {label.time} s" if label.frame is None else label.frame
    cause = (
        f"has no frame {position}. Its frames are 0 to {len(index.times) - 1}, from "
        f"{index.times[0]:.3f} to {index.times[-1]:.3f} s."
    )
    return VideoLabel(label, None, MissingImageError, cause)


def _get_sort_key(row: VideoLabel) -> tuple[float, float, float]:
    """Order by frame and then by distance from it, whatever the order of the file's lines."""
    time = row.label.time
    if row.location is None:
        return math.inf, row.label.frame or 0, -1 if time is None else time
    if time is None:
        return row.location.frame_index, 0, -1
    return row.location.frame_index, abs(time - row.location.time), time


def _check_frames_count_from_zero(labels: list[Label], index: VideoIndex, path: Path) -> None:
    """Refuse `labels` that seem to count from 1, since each would get the following frame."""
    frames = [label.frame for label in labels if label.frame is not None]
    if frames and min(frames) > 0 and max(frames) == len(index.times):
        raise FileError(
            path,
            f"has the frames 0 to {len(index.times) - 1}, but its labels name {min(frames)} to "
            f"{max(frames)}. If they count from 1, subtract 1. Otherwise remove the last label.",
        )
