"""The backend that runs mediapipe 0.10.21: the reference that the default backend must match."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from lgdata.detect.interface import DetectionInput, Face, MeshCandidate, select_labeled_face
from lgdata.detect.mediapipe_library import FaceMeshProcess
from lgdata.detect.roi import Roi, build_search_levels, compute_padding_px
from lgdata.reasons import Reason
from lgdata.recipes import Recipe


class MediaPipeDetector:
    """A `Backend` that sends one image at a time to the library's process."""

    def __init__(self, recipe: Recipe) -> None:
        self.face_mesh = FaceMeshProcess(recipe.min_score)
        self.thresholds = recipe.thresholds

    def detect_labeled_faces(
        self, inputs: Iterable[DetectionInput]
    ) -> Iterator[tuple[int, Face | Reason]]:
        for index, detection_input in enumerate(inputs):
            image = detection_input.image.load_full_resolution()
            yield index, self._detect_labeled_face(replace(detection_input, image=image))

    def refit_rotated_180(self, faces: Sequence[Face]) -> list[Face | None]:
        return [None for _ in faces]  # The library accepts no ROI.

    def _detect_labeled_face(self, detection_input: DetectionInput) -> Face | Reason:
        image_rgb = detection_input.image_rgb
        if detection_input.padding is None:
            candidates = self._search_windows(image_rgb)
        else:
            left, top = compute_padding_px(image_rgb, detection_input.padding)
            candidates = self._detect_in_crop(image_rgb, (-left, -top, -left, -top))
        selected = select_labeled_face(candidates, detection_input, self.thresholds)
        if isinstance(selected, Reason):
            return Reason.NO_FACE
        return Face(detection_input.image, selected.mesh)

    def _search_windows(self, image_rgb: np.ndarray) -> list[MeshCandidate]:
        """Return the faces in the first search window of `image_rgb` that has any."""
        for windows in build_search_levels(image_rgb):
            for window in windows:
                candidates = self._detect_in_crop(image_rgb, _compute_insets(window))
                if candidates:
                    return candidates
        return []

    def _detect_in_crop(self, image_rgb: np.ndarray, insets: Sequence[int]) -> list[MeshCandidate]:
        """Return the faces in a crop of `image_rgb`, in pixels of `image_rgb`.

        `insets` are the pixels to remove at the left, top, right and bottom. A negative one pads.
        """
        left, top, right, bottom = (max(inset, 0) for inset in insets)
        height, width = image_rgb.shape[:2]
        crop = image_rgb[top : height - bottom, left : width - right]
        if min(insets) < 0:
            left, top, right, bottom = (max(-inset, 0) for inset in insets)
            crop = cv2.copyMakeBorder(crop, top, bottom, left, right, cv2.BORDER_CONSTANT)
        crop_height, crop_width = crop.shape[:2]
        scale = (crop_width, crop_height, crop_width)
        origin = (*insets[:2], 0)
        meshes = self.face_mesh.detect_meshes(crop)
        return [MeshCandidate(mesh * scale + origin) for mesh in meshes]


def _compute_insets(window: Roi) -> list[int]:
    """Return the pixels from the image's left, top, right and bottom edge to those of `window`."""
    height, width = window.image_rgb.shape[:2]
    center_distances = (
        window.center_x,
        window.center_y,
        width - window.center_x,
        height - window.center_y,
    )
    return [round(distance - window.size / 2) for distance in center_distances]
