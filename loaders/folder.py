"""A user's own directory of images and videos, labeled in a `labels.csv`."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lgdata.annotations.camera_file import CameraFile, read_camera_file
from lgdata.annotations.label_table import Label, LabelTable
from lgdata.annotations.sample_ids import get_media_path
from lgdata.annotations.video_labels import VideoLabel, batch_by_keyframe, locate_labels
from lgdata.errors import Argument, FileError, LgdataError
from lgdata.geometry.camera import CameraIntrinsics
from lgdata.geometry.screen import Screen
from lgdata.io.images import DecodedImage
from lgdata.io.video_seeker import FrameReader
from lgdata.source import SPLITS, KeptValue, Licence, Loader, Sample, Shard, SourceInfo
from lgdata.splits import assign_splits

if TYPE_CHECKING:
    from lgdata.annotations.labels_csv import Labels

log = logging.getLogger(__name__)

UNKNOWN_SUBJECT = "unknown"
# Distances between an image's size and twice its principal point, in image widths.
_MAX_SIZE_MATCH_WIDTHS = 0.1
_MIN_SIZE_MISMATCH_WIDTHS = 0.2


@dataclass(frozen=True)
class Folder(Loader):
    name: str | None = None
    license: str | None = None
    subject_column: str | None = None
    independent: bool = False  # No two images show the same subject.
    camera_file: Path | None = None
    screen_pixels: str | None = None  # `Screen.from_options` documents these four.
    screen_mm: str | None = None
    camera_at: str | None = None
    camera_tilt: float | None = None
    keep_columns: str | None = None  # `read_labels` documents it.

    info = SourceInfo(
        name="folder",
        title="a directory of labeled images",
        summary="A lab's own images, labeled in a CSV file.",
        licence=Licence.named(None),
        layout="the images, and labels.csv with image, subject, gaze_x, gaze_y and gaze_z",
        splits="By subject, about 80/10/10, in the order of a hash of their names.",
        notes=(
            "Direction labels do not give the face's position, so the source angles are then "
            "relative to the camera's optical axis.",
            "An image with several faces is kept only if one is clearly the largest.",
        ),
    )
    marker = "[Ll][Aa][Bb][Ee][Ll][Ss].[Cc][Ss][Vv]"

    @property
    def labels_path(self) -> Path:
        return min(self.root.glob(str(self.marker)))

    def describe(self) -> SourceInfo:
        name = self.name or self.info.name
        first_label = self._labels.rows[0]
        info = replace(self.info, name=name, title=name, licence=Licence.named(self.license))
        if first_label.split:
            return replace(info, splits="As given in the labels.", user_splits=True)
        if not first_label.subject:
            unit = "image or video" if self._labels.rows.get_video_mask().any() else "image"
            splits = f"By {unit}, because the author stated that each shows a different subject."
            return replace(info, splits=splits, user_splits=True)
        return info

    def shards(self) -> Iterator[Shard | FileError]:
        self._check_columns()
        labels = self._labels.rows
        if "screen" in labels.columns:
            labels = self._add_screen_targets(labels)
        split_by_key = {split: split for split in SPLITS}
        key_field = next(name for name in ("split", "subject", "image") if name in labels.columns)
        if key_field != "split":
            split_by_key = assign_splits(labels.columns[key_field])
        splits = np.fromiter(map(split_by_key.get, labels.columns[key_field]), object, len(labels))
        is_video = labels.get_video_mask()
        video_labels = locate_labels(list(labels[is_video]), self.root)
        labels_path = self.labels_path
        for split in SPLITS:
            yield Shard(split, labels_path, labels[~is_video & (splits == split)])
            video_rows = [
                row for row in video_labels if split_by_key[getattr(row.label, key_field)] == split
            ]
            for batch in batch_by_keyframe(video_rows):
                yield Shard(split, labels_path, batch, is_divisible=False)

    def samples(self, shard: Shard) -> Iterator[Sample]:
        for row in shard.rows:
            if isinstance(row, VideoLabel):
                yield self._create_video_sample(row)
            else:
                yield self._create_sample(row)

    def get_split_key(self, sample_id: str, subject: str) -> str | None:
        first_label = self._labels.rows[0]
        if first_label.split:
            return None
        return subject if first_label.subject else get_media_path(sample_id)

    def get_kept_columns(self) -> dict[str, str]:
        return self._labels.kept_columns.types

    def get_kept_values(self, sample_ids: Sequence[str]) -> dict[str, list[KeptValue]]:
        return self._labels.kept_columns.get_values(sample_ids)

    def lens(self, sample: Sample, picture: DecodedImage) -> CameraIntrinsics:
        if self._calibration and sample.focal is None:
            return self._calibration.get_scaled_intrinsics(picture.full_shape)
        if sample.camera is not None:
            height, width = picture.full_shape
            implied_size = 2 * sample.camera[:2, 2]
            if (
                math.dist(implied_size, (height, width)) < _MAX_SIZE_MATCH_WIDTHS * width
                and math.dist(implied_size, (width, height)) > _MIN_SIZE_MISMATCH_WIDTHS * width
            ):
                raise FileError(
                    self.labels_path,
                    f"cx and cy fit an image of {height} x {width}, but {sample.id} is {width} x "
                    f"{height} when upright. Give the labels for the images with their EXIF "
                    "orientation applied.",
                )
        return super().lens(sample, picture)

    def _create_sample(self, label: Label) -> Sample:
        intrinsics = label.make_intrinsics()
        if intrinsics is None and self._calibration:
            intrinsics = self._calibration.intrinsics
        return Sample(
            label.id,
            label.subject or UNKNOWN_SUBJECT,
            gaze=None if label.gaze is None else np.array(label.gaze),
            target=None if label.target is None else np.array(label.target),
            file=self.root / label.image,
            camera=intrinsics.camera_matrix if intrinsics else None,
            distortion=intrinsics.distortion if intrinsics else None,
            focal=label.intrinsics[0] if label.intrinsics else None,
        )

    def _create_video_sample(self, row: VideoLabel) -> Sample:
        label = row.label._replace(gaze=None, target=None) if row.is_superseded else row.label
        return replace(
            self._create_sample(label),
            frame=row.location.frame_index if row.location else None,
            pixels=partial(row.read_image, self.root, self._frame_reader),
        )

    def _check_columns(self) -> None:
        """Refuse labels that cannot be split by subject, and warn about unused columns."""
        first_label = self._labels.rows[0]
        unused_columns = ", ".join(self._labels.unused_columns)
        if not (first_label.subject or self.independent):
            problem = (
                f"{self.labels_path} has no subject column, so one person could be in every split."
            )
            if not first_label.split:
                hint = f" (the unused columns are: {unused_columns})" if unused_columns else ""
                raise LgdataError(
                    t"{problem} Add one, or select it with {Argument('subject_column')}{hint}. "
                    t"If each image shows a different person, pass {Argument('independent', True)}."
                )
            log.warning("%s", problem)
        if unused_columns:
            log.warning("%s: these columns are not used: %s", self.labels_path, unused_columns)

    def _add_screen_targets(self, labels: LabelTable) -> LabelTable:
        """Return `labels` with each screen pixel converted to a target in the camera frame."""
        screen = Screen.from_options(
            self.screen_pixels, self.screen_mm, self.camera_at, self.camera_tilt
        )
        targets = screen.to_camera_frame(labels.columns["screen"])
        return LabelTable(labels.columns | {"target": targets})

    @cached_property
    def _labels(self) -> Labels:
        from lgdata.annotations.labels_csv import check_angle_unit, read_labels

        path = self.labels_path
        labels = read_labels(path, self.subject_column, bool(self.screen_pixels), self.keep_columns)
        check_angle_unit(labels, path)
        return labels

    @cached_property
    def _calibration(self) -> CameraFile | None:
        return read_camera_file(self.camera_file) if self.camera_file else None

    @cached_property
    def _frame_reader(self) -> FrameReader:
        return FrameReader()

    def __getstate__(self) -> dict[str, object]:
        """Omit the labels: a worker receives only the rows of its chunk."""
        state = {name: value for name, value in vars(self).items() if name != "_labels"}
        return state | {"_frame_reader": self._frame_reader}
