"""Normalization and validation of detected faces: the step that building and prediction share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from lgdata.detect.appearance import compute_hue_deviation
from lgdata.detect.interface import Backend, Face
from lgdata.extraction.eyes import EyeMeasurements, measure_eyes
from lgdata.geometry.camera import CameraIntrinsics
from lgdata.geometry.directions import vectors_to_angles
from lgdata.geometry.eye_patches import MESH_INDICES, STATE_CLOSED, STATE_OCCLUDED, STATE_OPEN
from lgdata.geometry.face import IRIS_INDICES, LANDMARK_INDICES, MESH_VERTEX_COUNT
from lgdata.geometry.normalization import NormalizedFaces, normalize_meshes, rescale_meshes
from lgdata.reasons import Reason
from lgdata.recipes import Recipe

#: The names that `FaceMeasurements.get_input_columns` may return.
MEASURED_COLUMNS = (
    *("landmarks", "mesh", "head_pitch", "head_yaw", "rotation", "face_center"),
    *("detection_score", "reprojection_error", "mirror_disagreement", "recovered"),
    *("eyeballs", "openness", "visibility", "eye_uncertainty"),
)


@dataclass(frozen=True)
class FaceMeasurements:
    """A batch of n faces. If `recipe` has an eye network, the eye landmarks are that network's."""

    recipe: Recipe
    faces: Sequence[Face]
    normalized: NormalizedFaces
    eyes: EyeMeasurements | None

    @property
    def mirror_disagreement(self) -> np.ndarray:
        """(n,) mean landmark distance from the mirrored pass, in normalized pixels."""
        return np.array([face.mirror_disagreement for face in self.faces]) * self.normalized.scale

    def get_image_meshes(self) -> np.ndarray:
        """Return the (n, 478, 2) meshes in source image pixels."""
        meshes = np.stack([face.mesh[:, :2] for face in self.faces])
        if self.eyes and self.recipe.eyes:
            meshes[:, MESH_INDICES] = self.eyes.image_landmarks
        return meshes

    def get_input_columns(self) -> dict[str, np.ndarray]:
        """Return the dataset columns that a model may take as input, by name."""
        mesh = self.normalized.mesh
        if self.recipe.detector:
            is_measured = np.zeros(MESH_VERTEX_COUNT, bool)
            is_measured[list(self.recipe.detector.indices)] = True
            is_measured[MESH_INDICES] |= bool(self.recipe.eyes)
            mesh = np.where(is_measured[:, None], mesh, np.nan)
        head_pitch, head_yaw = vectors_to_angles(self.normalized.head_direction).T
        columns = {
            "landmarks": mesh[:, LANDMARK_INDICES, :2],
            "mesh": mesh,
            "head_pitch": head_pitch,
            "head_yaw": head_yaw,
            "rotation": self.normalized.rotation,
            "face_center": self.normalized.face_center,
            "detection_score": np.array([face.score for face in self.faces]),
            "reprojection_error": self.normalized.reprojection_error,
            "mirror_disagreement": self.mirror_disagreement,
            "recovered": np.array([face.recovered for face in self.faces]),
        }
        if self.eyes and self.recipe.eyes:
            columns |= {
                "eyeballs": self.eyes.eyeball_centers,
                "openness": self.eyes.openness_ratios,
                "visibility": self.eyes.state_probabilities[..., STATE_OPEN],
                "eye_uncertainty": np.where(self.eyes.is_open, self.eyes.axis_errors, np.nan),
            }
        return columns

    def get_rejection_reasons(
        self, has_implausible_label: np.ndarray | bool = False
    ) -> list[Reason | None]:
        """Return the reason why each face gives no gaze, or None if it gives one.

        `has_implausible_label` is an (n,) mask that counts as one failed check. A real face often
        fails a check, so only more than `max_failed_checks` make it unreliable.
        """
        thresholds = self.recipe.thresholds
        face_count = len(self.faces)
        is_low_confidence = np.array([face.recovered and not face.confirmed for face in self.faces])
        has_high_hue_deviation = np.zeros(face_count, bool)
        has_visible_eye = np.ones(face_count, bool)
        has_open_eye = np.ones(face_count, bool)
        if self.eyes:
            descriptors = np.array([face.color_descriptor for face in self.faces])
            has_high_hue_deviation = (
                compute_hue_deviation(descriptors) > thresholds.max_hue_deviation
            )
            uses_mesh_eyes = self.eyes.is_blurred & ~is_low_confidence & self._has_irises()
            has_visible_eye = self.eyes.is_visible.any(axis=1) | uses_mesh_eyes
            has_open_eye = self.eyes.is_open.any(axis=1) | uses_mesh_eyes
        failed_check_count = (
            is_low_confidence.astype(int)
            + self._has_poor_fit()
            + ~has_visible_eye
            + has_high_hue_deviation
            + has_implausible_label
        )
        mask_by_reason = {  # In order of precedence.
            Reason.POSE_FAILED: ~np.isfinite(self.normalized.mesh[..., :2]).all(axis=(1, 2)),
            Reason.UNRELIABLE: failed_check_count > thresholds.max_failed_checks,
            Reason.EYES_HIDDEN: ~has_open_eye & ~self._has_closed_eye(),
            Reason.EYES_CLOSED: ~has_open_eye,
        }
        return [
            next((reason for reason, mask in mask_by_reason.items() if mask[index]), None)
            for index in range(face_count)
        ]

    def _has_irises(self) -> bool:
        detector = self.recipe.detector
        return detector is None or all(iris[0] in detector.indices for iris in IRIS_INDICES)

    def _has_poor_fit(self) -> np.ndarray:
        max_disagreement = self.recipe.max_disagreement or np.inf
        max_error = self.recipe.max_reprojection_error or np.inf
        has_high_error = self.normalized.reprojection_error > max_error
        return has_high_error | (self.mirror_disagreement > max_disagreement)

    def _has_closed_eye(self) -> np.ndarray:
        if self.eyes is None:
            return np.zeros(len(self.faces), bool)
        probabilities = self.eyes.state_probabilities
        is_closed = probabilities[..., STATE_CLOSED] > probabilities[..., STATE_OCCLUDED]
        return (self.eyes.is_visible & is_closed).any(axis=1)


def normalize_faces(
    faces: Sequence[Face],
    intrinsics: Sequence[CameraIntrinsics],
    recipe: Recipe,
    detector: Backend,
    is_prenormalized: bool = False,
    fallback_network_id: str | None = None,
) -> FaceMeasurements:
    """Normalize one or more `faces`, and measure their eyes if there is an eye network.

    Args:
        faces: The detected faces.
        intrinsics: The camera of each of `faces`.
        recipe: The settings of extraction.
        detector: Refits the faces that may be upside down.
        is_prenormalized: The source has already normalized the images.
        fallback_network_id: The eye network to run if `recipe` has none. It classifies the eyes,
            and changes no landmark.
    """
    normalize_batch = partial(
        _normalize_batch,
        recipe=recipe,
        is_prenormalized=is_prenormalized,
        network_id=recipe.eyes or fallback_network_id,
    )
    measurements = normalize_batch(faces, intrinsics)
    if measurements.eyes is None or (is_prenormalized and not recipe.rotate_prenormalized):
        return measurements

    # The detector fits an upright mesh to an upside-down face, whose eyes then appear occluded.
    eye_counts = measurements.eyes.expected_visible_count
    uncertain_indices = [
        index
        for index, face in enumerate(faces)
        if not face.confirmed and eye_counts[index] < recipe.thresholds.min_upright_eye_count
    ]
    refits = detector.refit_rotated_180([faces[index] for index in uncertain_indices])
    rotated_faces = {
        index: face for index, face in zip(uncertain_indices, refits, strict=True) if face
    }
    if not rotated_faces:
        return measurements

    rotated_intrinsics = [intrinsics[index] for index in rotated_faces]
    rotated_eyes = normalize_batch(list(rotated_faces.values()), rotated_intrinsics).eyes
    assert rotated_eyes
    replacements = {
        index: rotated_faces[index]
        for index, eye_count in zip(rotated_faces, rotated_eyes.expected_visible_count, strict=True)
        if eye_count > max(eye_counts[index], recipe.thresholds.min_rotated_eye_count)
    }
    if not replacements:
        return measurements
    best_faces = [replacements.get(index, face) for index, face in enumerate(faces)]
    return normalize_batch(best_faces, intrinsics)


def _normalize_batch(
    faces: Sequence[Face],
    intrinsics: Sequence[CameraIntrinsics],
    recipe: Recipe,
    is_prenormalized: bool,
    network_id: str | None,
) -> FaceMeasurements:
    meshes = np.stack(
        [
            face_intrinsics.undistort_points(face.mesh)
            for face, face_intrinsics in zip(faces, intrinsics, strict=True)
        ]
    )
    camera_matrices = np.stack([face_intrinsics.camera_matrix for face_intrinsics in intrinsics])
    if is_prenormalized and not recipe.renormalise:
        normalized = rescale_meshes(meshes, camera_matrices)
    else:
        normalized = normalize_meshes(
            meshes, camera_matrices, recipe.detector.indices if recipe.detector else None
        )
    eyes = None
    if network_id:
        eyes = measure_eyes(network_id, faces, intrinsics, normalized, recipe.thresholds)
        if recipe.eyes:
            normalized.mesh[:, MESH_INDICES, :2] = eyes.normalized_landmarks
    return FaceMeasurements(recipe, faces, normalized, eyes)
