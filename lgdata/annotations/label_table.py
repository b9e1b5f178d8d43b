"""The rows of a `labels.csv`, stored by column. Workers import this without the parser."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, overload

import numpy as np

from lgdata.annotations.sample_ids import format_sample_id
from lgdata.geometry.camera import CameraIntrinsics, build_camera_matrix

_ROWS_PER_BATCH = 4_096


class Label(NamedTuple):
    """One row. It has one of `gaze`, `target` and `screen`, with NaN for an empty field."""

    image: str  # An image or a video, relative to the file's directory, with forward slashes.
    subject: str | None
    split: str | None
    gaze: list[float] | None
    target: list[float] | None = None  # Millimeters, in the camera frame.
    screen: list[float] | None = None  # Pixels.
    intrinsics: list[float] | None = None  # fx, fy, cx, cy. The last two are NaN if unknown.
    distortion: list[float] | None = None
    frame: int | None = None  # From 0. The label of a video has either this or `time`.
    time: float | None = None  # Seconds.

    @property
    def id(self) -> str:
        return format_sample_id(self.image, self.frame, self.time)

    @property
    def is_video(self) -> bool:
        return self.frame is not None or self.time is not None

    def make_intrinsics(self) -> CameraIntrinsics | None:
        """Return the row's intrinsics, or None unless it has the complete camera matrix."""
        if not self.intrinsics or np.isnan(self.intrinsics[2]):
            return None
        distortion = np.array(self.distortion) if self.distortion else None
        return CameraIntrinsics(build_camera_matrix(*self.intrinsics), distortion)


@dataclass(frozen=True, eq=False)
class LabelTable(Sequence[Label]):
    """Labels in a third of the memory that a list of them needs.

    Attributes:
        columns: By field of `Label`, an (n, k) float array for a list, and otherwise an (n,) object
            array. An absent field is None in every row. So are `intrinsics` that are all NaN.
    """

    columns: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.columns["image"])

    @overload
    def __getitem__(self, index: int) -> Label: ...

    @overload
    def __getitem__(self, index: slice | np.ndarray) -> LabelTable: ...

    def __getitem__(self, index: int | slice | np.ndarray) -> Label | LabelTable:
        """Return the label at an integer `index`, or else the rows that `index` selects."""
        if isinstance(index, slice | np.ndarray):
            return LabelTable({name: column[index] for name, column in self.columns.items()})
        return next(iter(self[np.array([index])]))

    def __iter__(self) -> Iterator[Label]:
        for start in range(0, len(self), _ROWS_PER_BATCH):
            batch = self[start : start + _ROWS_PER_BATCH]
            yield from map(Label, *map(batch._list_values, Label._fields), strict=True)

    def get_video_mask(self) -> np.ndarray:
        """Return `Label.is_video` for each row, as (n,) booleans."""
        mask = np.zeros(len(self), bool)
        for name in self.columns.keys() & {"frame", "time"}:
            mask |= np.not_equal(self.columns[name], np.array(None))
        return mask

    def _list_values(self, name: str) -> list:
        if name not in self.columns:
            return [None] * len(self)
        values = self.columns[name].tolist()
        if name == "intrinsics":
            for index in np.flatnonzero(np.isnan(self.columns[name]).all(axis=1)):
                values[index] = None
        return values
