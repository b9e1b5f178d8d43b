"""The interface of a detector backend, and the selection of the labeled face."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from lgdata.detect.appearance import compute_color_descriptor
from lgdata.geometry.face import EYE_CORNER_INDICES
from lgdata.io.images import DecodedImage
from lgdata.reasons import Reason
from lgdata.recipes import Thresholds
from lgdata.source import FaceHint

_BOX_TO_MESH_SIZE_RATIO = 0.9  # The detector's box excludes the forehead.


@dataclass(frozen=True)
class DetectionInput:
    """An image, and what is known about the position of its face."""

    image: DecodedImage
    #: The black border on each side, as a fraction of the image size. None: multi-scale search.
    padding: float | None
    hint: FaceHint | None = None
    sample_id: str = ""

    @property
    def image_rgb(self) -> np.ndarray:
        return self.image.image_rgb


@dataclass(frozen=True)
class Face:
    """A detected face and its landmarks. Lengths are in full-resolution pixels of `image`."""

    image: DecodedImage
    mesh: np.ndarray  # (478, 3) x, y and depth
    score: float = math.nan
    recovered: bool = False  # `score` is below the recipe's `min_score`.
    mirror_disagreement: float = math.nan  # Mean landmark distance from the mirrored pass.
    confirmed: bool = False  # It is known to be a face, and its orientation is known.

    @cached_property
    def color_descriptor(self) -> np.ndarray:
        return compute_color_descriptor(self.image, self.mesh[:, :2])


class Backend(Protocol):
    """Finds faces and their meshes."""

    def detect_labeled_faces(
        self, inputs: Iterable[DetectionInput]
    ) -> Iterator[tuple[int, Face | Reason]]:
        """Yield the index of each of `inputs`, with its labeled face or the reason it has none.

        Results may come in any order. Only a few inputs are held in memory at a time.
        """

    def refit_rotated_180(self, faces: Sequence[Face]) -> list[Face | None]:
        """Fit each of `faces` again in an ROI rotated by 180 degrees. A failed fit gives None."""


class FaceCandidate(Protocol):
    """A detection that may be the labeled face, in pixels of `DetectionInput.image_rgb`."""

    @property
    def eye_midpoint(self) -> tuple[float, float]: ...

    @property
    def box_size(self) -> float: ...


@dataclass(frozen=True)
class MeshCandidate:
    """A `FaceCandidate` from a (478, 3) `mesh`, for a detector that returns no box."""

    mesh: np.ndarray
    score: float = math.nan

    @property
    def eye_midpoint(self) -> tuple[float, float]:
        x, y = self.mesh[EYE_CORNER_INDICES, :2].mean(axis=0)
        return x, y

    @property
    def box_size(self) -> float:
        return _BOX_TO_MESH_SIZE_RATIO * max(np.ptp(self.mesh[:, 0]), np.ptp(self.mesh[:, 1]))


def select_labeled_face[C: FaceCandidate](
    candidates: Sequence[C], detection_input: DetectionInput, thresholds: Thresholds
) -> C | Reason:
    """Return the one of `candidates` that the label belongs to, or the reason there is none.

    That is the face at the hint of `detection_input` or, without a hint, the dominant face by size.
    """
    if not candidates:
        return Reason.NO_FACE
    hint = detection_input.hint
    if hint is None:
        largest, *others = sorted(candidates, key=lambda candidate: -candidate.box_size)
        if others and largest.box_size < thresholds.min_dominant_size_ratio * others[0].box_size:
            return Reason.SEVERAL_FACES
        return largest
    height, width = detection_input.image_rgb.shape[:2]
    hint_px = (hint.x * width, hint.y * height)
    nearest = min(candidates, key=lambda candidate: math.dist(candidate.eye_midpoint, hint_px))
    max_distance = thresholds.max_hint_distance_face_widths * nearest.box_size
    is_at_hint = math.dist(nearest.eye_midpoint, hint_px) <= max_distance
    return nearest if is_at_hint else Reason.OTHER_FACE
