"""The backend for landmarks that come from a user's detector or file, and their validation."""

import math
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from lgdata.detect.interface import DetectionInput, Face, MeshCandidate, select_labeled_face
from lgdata.errors import LgdataError
from lgdata.geometry.face import EYE_CORNER_INDICES, MESH_VERTEX_COUNT, SURFACE_VERTEX_COUNT
from lgdata.geometry.partial_mesh import MIN_POSE_POINT_COUNT, can_determine_pose, complete_mesh
from lgdata.reasons import Reason
from lgdata.recipes import Recipe

MIN_FACE_SIZE_PX = 4  # Coordinates from 0 to 1, or from -1 to 1, span less.


@dataclass(frozen=True)
class CustomBackend:
    """A `Backend` that validates the faces from `find_faces`, and selects the labeled one.

    Attributes:
        recipe: Has the detector's record.
        point_indices: The mesh index of each point of a face, or None for one to ignore.
        find_faces: Returns the points and the score of each face of an input.
        needs_pixels: False if `find_faces` does not read the image.
    """

    recipe: Recipe
    point_indices: Sequence[int | None]
    find_faces: Callable[[DetectionInput], list[Any]]
    needs_pixels: bool = True

    def detect_labeled_faces(
        self, inputs: Iterable[DetectionInput]
    ) -> Iterator[tuple[int, Face | Reason]]:
        for index, detection_input in enumerate(inputs):
            image = detection_input.image
            if self.needs_pixels:
                detection_input = replace(detection_input, image=image.load_full_resolution())
            candidates = self._find_candidates(detection_input)
            # Candidates are in full-resolution pixels, and the selection reads only the shape.
            placeholder = np.broadcast_to(np.uint8(0), (*image.full_shape, 3))
            full_size_input = replace(detection_input, image=replace(image, image_rgb=placeholder))
            selected = select_labeled_face(candidates, full_size_input, self.recipe.thresholds)
            if isinstance(selected, Reason):
                yield index, selected
            else:
                yield index, Face(image, selected.mesh, selected.score, confirmed=True)

    def refit_rotated_180(self, faces: Sequence[Face]) -> list[Face | None]:
        return [None for _ in faces]

    def _find_candidates(self, detection_input: DetectionInput) -> list[MeshCandidate]:
        try:
            faces = self.find_faces(detection_input)
        except Exception as error:
            raise self._make_error(detection_input, f"raised {format_exception(error)}") from error
        return [self._convert_face(face, detection_input) for face in faces]

    def _convert_face(self, face: Any, detection_input: DetectionInput) -> MeshCandidate:
        try:
            raw_points, raw_score = face
            points = np.array(raw_points, dtype=float)
            score = math.nan if raw_score is None else float(raw_score)
        except (TypeError, ValueError, RuntimeError) as error:
            problem = f"gave a face that is not a pair of points and a score ({error})"
            raise self._make_error(detection_input, problem) from error
        point_count = len(self.point_indices)
        if points.shape not in ((point_count, 2), (point_count, 3)):
            problem = f"gave points of shape {points.shape}, expected ({point_count}, 2 or 3)"
            raise self._make_error(detection_input, problem)
        if raw_score is not None and not math.isfinite(score):
            raise self._make_error(detection_input, f"gave the score {score}")
        points = points[[index is not None for index in self.point_indices]]
        problem = _find_points_problem(points, detection_input.image.full_shape)
        if problem:
            raise self._make_error(detection_input, problem)
        mesh_indices = [index for index in self.point_indices if index is not None]
        return MeshCandidate(complete_mesh(points, mesh_indices), score)

    def _make_error(self, detection_input: DetectionInput, problem: str) -> LgdataError:
        assert self.recipe.detector
        return LgdataError(
            f"On the sample {detection_input.sample_id!r}, the detector "
            f"{self.recipe.detector.name} {problem}. Finished work is kept."
        )


def _find_points_problem(points: np.ndarray, image_shape: tuple[int, int]) -> str:
    """Return why the (k, 2 or 3) `points` cannot be a face in an image of `image_shape`, or ""."""
    if not np.isfinite(points).all():
        return "gave a coordinate that is NaN or infinite"
    lower = points[:, :2].min(axis=0)
    upper = points[:, :2].max(axis=0)
    if (upper - lower).max() < MIN_FACE_SIZE_PX:
        return f"gave a face of under {MIN_FACE_SIZE_PX} px: expected pixels, not 0 to 1"
    height, width = image_shape
    if (upper < 0).any() or (lower > (width, height)).any():
        return f"gave a face that is entirely outside the {width} x {height} image"
    return ""


def format_exception(error: Exception) -> str:
    """Return the type and the message of `error`, with the line that raised it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"


def check_mesh_indices(label: str, mesh_indices: Sequence[object]) -> tuple[int, ...]:
    """Return the sorted `mesh_indices` of the detector `label`, if they determine a head pose."""
    indices: list[int] = []
    for index in mesh_indices:
        if not isinstance(index, Integral) or not 0 <= int(index) < MESH_VERTEX_COUNT:
            raise LgdataError(
                f"{label} has the mesh index {index!r}, expected 0 to {MESH_VERTEX_COUNT - 1}."
            )
        if index in indices:
            raise LgdataError(f"{label} has the mesh index {index} twice.")
        indices.append(int(index))
    if not can_determine_pose(indices):
        raise LgdataError(
            f"{label} has too few points for a head pose. It needs at least {MIN_POSE_POINT_COUNT} "
            f"mesh indices below {SURFACE_VERTEX_COUNT} that are not in one plane, such as the eye "
            "corners 33, 133, 362 and 263, the nose tip 1, and the mouth corners 61 and 291."
        )
    return tuple(sorted(indices))


def check_custom_recipe(recipe: Recipe) -> None:
    """Raise `LgdataError` if `recipe` needs something that its custom detector lacks."""
    assert recipe.detector
    missing_indices = sorted(set(EYE_CORNER_INDICES) - set(recipe.detector.indices))
    if recipe.eyes and missing_indices:
        raise LgdataError(
            f"The recipe {recipe.name} needs the eye corners, and the detector "
            f"{recipe.detector.name} lacks the mesh indices {missing_indices}."
        )
    if recipe.mirror:
        raise LgdataError("A recipe with `mirror=True` needs the built-in detector.")
