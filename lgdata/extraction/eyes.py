"""Eye landmarks, states and uncertainty of normalized faces, from the eye network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lgdata.detect.appearance import compute_skin_brightness
from lgdata.detect.eyes.inference import predict_eyes_with_refinement
from lgdata.detect.eyes.network import needs_visibility_checks
from lgdata.detect.interface import Face
from lgdata.extraction.visibility import is_behind_dark_lens, is_blurred, is_low_contrast
from lgdata.geometry.camera import CameraIntrinsics, warp_points
from lgdata.geometry.eye_patches import (
    AXIS_SIGNS,
    CORNER_INDICES,
    EYE_STATES,
    EYEBALL_TO_IRIS_PX,
    KAPPA_RAD,
    LOWER_LID_INDEX,
    MESH_INDICES,
    STATE_OCCLUDED,
    STATE_OPEN,
    UPPER_LID_INDEX,
    compute_patch_transforms,
)
from lgdata.geometry.face import IRIS_SLICE
from lgdata.geometry.normalization import NormalizedFaces
from lgdata.recipes import Thresholds

_TYPICAL_EYE_OPENING_PX = 29.0  # Normalized pixels between the eyelids, which is 9 mm.
_BLURRED_GAZE_ERROR_RAD = 0.35  # Of a gaze from the mesh alone, in a blurred face.
_MAX_LOW_CONFIDENCE_AXIS_ERROR_RAD = 0.25
_AXIS_DISAGREEMENT_WEIGHT = 0.25  # Of the angle between the two axes, in `gaze_uncertainty`.
_UNUSABLE_EYE_PRECISION = 1e-9  # Not zero, so that a face with no open eye has a finite error.
_OCCLUDED_PROBABILITIES = np.eye(len(EYE_STATES))[STATE_OCCLUDED]
_MIRRORED_IRIS_ORDER = [0, 3, 2, 1, 4]  # Swaps the left and the right boundary point.


@dataclass(frozen=True)
class EyeMeasurements:
    """Both eyes of n faces. The eye on the image's left comes first."""

    image_landmarks: np.ndarray  # (n, 2, 21, 2) `MESH_INDICES`, in source image pixels
    normalized_landmarks: np.ndarray  # (n, 2, 21, 2) the same in normalized pixels
    optical_axes: np.ndarray  # (n, 2, 2) x and y of the unit vector, relative to the ray to the eye
    axis_errors: np.ndarray  # (n, 2) expected angular error of each optical axis, radians
    state_probabilities: np.ndarray  # (n, 2, 3) open, closed and occluded
    is_blurred: np.ndarray  # (n,) The eyes are unoccluded, but only the mesh can estimate them.
    thresholds: Thresholds

    @property
    def is_open(self) -> np.ndarray:
        """(n, 2) whether each eye is open, and so usable for gaze."""
        return _is_open(self.state_probabilities, self.thresholds)

    @property
    def is_visible(self) -> np.ndarray:
        """(n, 2) whether each eye is unoccluded. It may be open or closed."""
        occluded_probability = self.state_probabilities[..., STATE_OCCLUDED]
        return occluded_probability < self.thresholds.max_occluded_probability

    @property
    def expected_visible_count(self) -> np.ndarray:
        """(n,) expected number of unoccluded eyes in each face, from 0 to 2."""
        return (1 - self.state_probabilities[..., STATE_OCCLUDED]).sum(axis=1)

    @property
    def openness_ratios(self) -> np.ndarray:
        """(n, 2) eyelid distance: 0 if closed, about 1 for a typical open eye, NaN if occluded."""
        y = self.normalized_landmarks[..., 1]
        opening_px = y[:, :, LOWER_LID_INDEX] - y[:, :, UPPER_LID_INDEX]
        return np.where(self.is_visible, opening_px.clip(0) / _TYPICAL_EYE_OPENING_PX, np.nan)

    @property
    def gaze_uncertainty(self) -> np.ndarray:
        """(n,) expected angular error of a gaze from the open eyes, in radians."""
        is_open = self.is_open
        precisions = np.where(is_open, self.axis_errors**-2, _UNUSABLE_EYE_PRECISION)
        # The two eyes' errors are strongly correlated, so a second eye helps only a little.
        correlation_factor = is_open.sum(axis=1).clip(1) ** 0.5
        combined_error = np.sqrt(correlation_factor / precisions.sum(axis=1))
        axis_difference = self.optical_axes[:, 1] - self.optical_axes[:, 0] - (2 * KAPPA_RAD, 0)
        disagreement = np.where(is_open.all(axis=1), np.linalg.norm(axis_difference, axis=1), 0)
        uncertainty = np.hypot(combined_error, _AXIS_DISAGREEMENT_WEIGHT * disagreement)
        return np.where(self.is_blurred, _BLURRED_GAZE_ERROR_RAD, uncertainty)

    @property
    def eyeball_centers(self) -> np.ndarray:
        """(n, 2, 2) normalized pixels. NaN unless the eye is open."""
        iris_centers = self.normalized_landmarks[:, :, 0]
        centers = iris_centers - EYEBALL_TO_IRIS_PX * self.optical_axes
        return np.where(self.is_open[..., None], centers, np.nan)


def measure_eyes(
    network_id: str,
    faces: Sequence[Face],
    intrinsics: Sequence[CameraIntrinsics],
    normalized: NormalizedFaces,
    thresholds: Thresholds,
) -> EyeMeasurements:
    """Run the eye network `network_id` on `faces`.

    `intrinsics` and `normalized` have one entry for each of `faces`.
    """
    meshes = np.stack([face.mesh[:, :2] for face in faces])
    # A face whose pose fit failed has NaN for its warp and its head direction.
    warps = np.where(np.isfinite(normalized.warp), normalized.warp, np.eye(3))
    head_directions = np.nan_to_num(normalized.head_direction[:, None, :2] * AXIS_SIGNS)
    patches, output = predict_eyes_with_refinement(
        network_id,
        [face.image for face in faces],
        compute_patch_transforms(meshes, warps),
        head_directions,
        thresholds,
    )

    probabilities = output.state_probabilities
    is_outside = _is_outside_image(output.landmarks, faces, thresholds)
    probabilities[is_outside] = _OCCLUDED_PROBABILITIES
    is_face_blurred = np.zeros(len(faces), bool)
    if needs_visibility_checks(network_id):
        is_face_blurred = _apply_visibility_checks(
            probabilities, patches, faces, is_outside, thresholds
        )
    else:
        is_unreadable = _is_unreadable(patches, output.axis_errors, faces, thresholds)
        is_likely_open = probabilities.argmax(axis=2) == STATE_OPEN
        probabilities[is_unreadable & is_likely_open] = _OCCLUDED_PROBABILITIES

    eyes = EyeMeasurements(
        image_landmarks=output.landmarks,
        normalized_landmarks=np.full_like(output.landmarks, np.nan),  # Set after imputation.
        optical_axes=output.optical_axes * AXIS_SIGNS,
        axis_errors=output.axis_errors,
        state_probabilities=probabilities,
        is_blurred=is_face_blurred,
        thresholds=thresholds,
    )
    landmarks = _impute_landmarks(eyes, meshes[:, MESH_INDICES])
    normalized_landmarks = _normalize_landmarks(landmarks, intrinsics, warps)
    return replace(eyes, image_landmarks=landmarks, normalized_landmarks=normalized_landmarks)


def _is_unreadable(
    patches: np.ndarray, axis_errors: np.ndarray, faces: Sequence[Face], thresholds: Thresholds
) -> np.ndarray:
    """Return (n, 2) whether each eye in `patches` shows too little to count as open.

    The network takes a blurred eye for open, and so also a smooth object that passes for a face.
    A low-confidence detection therefore needs a small error in `axis_errors` (n, 2).
    """
    is_low_confidence = np.array([face.recovered and not face.confirmed for face in faces])
    is_uncertain = is_low_confidence[:, None] & (axis_errors > _MAX_LOW_CONFIDENCE_AXIS_ERROR_RAD)
    return is_uncertain | is_behind_dark_lens(patches, _get_skin_brightness(faces), thresholds)


def _get_skin_brightness(faces: Sequence[Face]) -> np.ndarray:
    return compute_skin_brightness(np.array([face.color_descriptor for face in faces]))


def _apply_visibility_checks(
    probabilities: np.ndarray,
    patches: np.ndarray,
    faces: Sequence[Face],
    is_outside: np.ndarray,
    thresholds: Thresholds,
) -> np.ndarray:
    """Mark low-contrast and blurred eyes as occluded in `probabilities` (n, 2, 3).

    Return (n,) whether each of `faces` is blurred. One with an eye that `is_outside` is not.
    """
    skin_brightness = _get_skin_brightness(faces)
    is_likely_open = probabilities[..., STATE_OPEN] > thresholds.min_open_probability
    is_obscured = is_low_contrast(patches, skin_brightness, thresholds) & is_likely_open
    probabilities[is_obscured] = _OCCLUDED_PROBABILITIES

    may_be_blurred = ~(_is_open(probabilities, thresholds) | is_outside).any(axis=1)
    is_face_blurred = np.zeros(len(faces), bool)
    is_face_blurred[may_be_blurred] = is_blurred(
        patches[may_be_blurred], skin_brightness[may_be_blurred], thresholds
    )
    probabilities[is_face_blurred] = _OCCLUDED_PROBABILITIES
    return is_face_blurred


def _is_open(state_probabilities: np.ndarray, thresholds: Thresholds) -> np.ndarray:
    """Return (n, 2) whether each eye is open, from (n, 2, 3) `state_probabilities`.

    An eye needs a higher probability if it is the only open one, since it then decides the gaze.
    """
    open_probability = state_probabilities[..., STATE_OPEN]
    is_likely_open = open_probability > thresholds.min_open_probability
    is_other_likely_open = is_likely_open[:, ::-1]
    is_confident = open_probability > thresholds.min_single_open_probability
    return is_likely_open & (is_other_likely_open | is_confident)


def _is_outside_image(
    landmarks: np.ndarray, faces: Sequence[Face], thresholds: Thresholds
) -> np.ndarray:
    """Return (n, 2) whether each iris in (n, 2, 21, 2) `landmarks` is outside its face's image."""
    image_sizes = np.array([face.image.full_shape[::-1] for face in faces])[:, None, None]
    iris_points = landmarks[:, :, IRIS_SLICE]
    is_point_outside = ((iris_points < 0) | (iris_points > image_sizes - 1)).any(axis=3)
    return is_point_outside.sum(axis=2) > thresholds.max_iris_points_outside_image


def _impute_landmarks(eyes: EyeMeasurements, mesh_landmarks: np.ndarray) -> np.ndarray:
    """Return `eyes.image_landmarks`, with estimates for those that the network could not observe.

    An occluded eye takes its eyelids from the (n, 2, 21, 2) `mesh_landmarks`. An eye that is not
    open takes the other eye's iris offset if that eye is open, and the mesh's iris otherwise.
    """
    landmarks = np.where(eyes.is_visible[..., None, None], eyes.image_landmarks, mesh_landmarks)
    is_open = eyes.is_open[..., None, None]
    irises = landmarks[:, :, IRIS_SLICE]
    eye_centers = landmarks[:, :, CORNER_INDICES].mean(axis=2, keepdims=True)
    transferred_irises = (irises - eye_centers)[:, ::-1, _MIRRORED_IRIS_ORDER] + eye_centers
    imputed_irises = np.where(
        is_open[:, ::-1], transferred_irises, mesh_landmarks[:, :, IRIS_SLICE]
    )
    landmarks[:, :, IRIS_SLICE] = np.where(is_open, irises, imputed_irises)
    return landmarks


def _normalize_landmarks(
    landmarks: np.ndarray, intrinsics: Sequence[CameraIntrinsics], warps: np.ndarray
) -> np.ndarray:
    """Undistort (n, 2, 21, 2) `landmarks` with `intrinsics`, and apply the (n, 3, 3) `warps`."""
    points_by_face = landmarks.reshape(len(landmarks), -1, 2)
    undistorted = [
        face_intrinsics.undistort_points(points)
        for face_intrinsics, points in zip(intrinsics, points_by_face, strict=True)
    ]
    return warp_points(warps, np.stack(undistorted)).reshape(landmarks.shape)
