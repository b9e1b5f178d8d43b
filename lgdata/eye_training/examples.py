"""The format of a training example: an eye crop with its labels, and a margin for augmentation."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from lgdata.geometry.eye_patches import CORNER_INDICES, STATE_CLOSED, STATE_OCCLUDED, STATE_OPEN
from lgdata.geometry.normalization import NORMALIZED_DISTANCE_MM, NORMALIZED_FOCAL_LENGTH_PX

EXAMPLE_WIDTH = 128
EXAMPLE_HEIGHT = 76
EXAMPLE_CENTER = np.array([EXAMPLE_WIDTH - 1, EXAMPLE_HEIGHT - 1]) / 2
EXAMPLE_SCALE = 1.44  # Normalized pixels per example pixel.
EXAMPLE_PIXELS_PER_MM = NORMALIZED_FOCAL_LENGTH_PX / NORMALIZED_DISTANCE_MM / EXAMPLE_SCALE
STATE_AMBIGUOUS = -1  # An eye that is half closed or half occluded. The loss ignores it.

_MAX_OCCLUDED_VISIBLE_FRACTION = 0.2
_MIN_UNOCCLUDED_VISIBLE_FRACTION = 0.55
_MAX_CLOSED_OPENING_MM = 1.6
_MIN_OPEN_OPENING_MM = 2.8


class Example(NamedTuple):
    """A grayscale eye image and its labels. The nose is always on the image's right."""

    image: np.ndarray  # (height, width)
    landmarks: np.ndarray  # (21, 2) pixels of `image`
    optical_axis: ArrayLike  # (3,) relative to the ray from the camera to the eye. NaN if unknown.
    head_direction: np.ndarray  # (2,) x and y of the forward vector, as the face mesh estimates it
    state: int  # One of `EYE_STATES`, or `STATE_AMBIGUOUS`.
    has_exact_landmarks: bool  # False if they are estimated from a photograph.


EXAMPLE_DTYPE = np.dtype(
    [
        ("image", np.uint8, (EXAMPLE_HEIGHT, EXAMPLE_WIDTH)),
        ("landmarks", np.float32, (21, 2)),
        ("optical_axis", np.float32, 3),
        ("head_direction", np.float32, 2),
        ("state", np.int64),
        ("has_exact_landmarks", np.bool_),
    ]
)
"""The stored form of an `Example`, for memory-mapped arrays."""

ANNOTATION_DTYPE = np.dtype(
    [
        ("image_index", np.int64),
        ("warp", np.float64, (3, 3)),  # From source image pixels to normalized pixels.
        ("head_direction", np.float32, 2),
        ("mesh", np.float32, (478, 2)),  # MediaPipe's, in normalized pixels.
        # The remaining fields are an eye network's estimates.
        ("eye_landmarks", np.float32, (2, 21, 2)),  # In normalized pixels.
        ("gaze", np.float32, 2),  # x and y of the unit vector.
        ("axis_error", np.float32),  # In radians.
        ("open_probabilities", np.float32, 2),
        ("openness_ratios", np.float32, 2),
    ]
)
"""The measurements of the face in a photograph, from which its examples are cropped."""


def crop_example(
    image_gray: np.ndarray, landmarks: np.ndarray, axis_signs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Crop `image_gray` around the eye at `landmarks` (21, 2), mirrored by `axis_signs` (2,).

    Return the crop, and the landmarks in its coordinates.
    """
    center = np.floor(landmarks[CORNER_INDICES].mean(axis=0)) + 0.5
    crop = cv2.getRectSubPix(image_gray, (EXAMPLE_WIDTH, EXAMPLE_HEIGHT), center.tolist())
    return crop[:, :: axis_signs[0]], (landmarks - center) * axis_signs + EXAMPLE_CENTER


def classify_eye_state(opening_mm: float, visible_fraction: float) -> int:
    """Return the state label of an eye from its lids' `opening_mm` and its `visible_fraction`."""
    if visible_fraction < _MAX_OCCLUDED_VISIBLE_FRACTION:
        return STATE_OCCLUDED
    if visible_fraction < _MIN_UNOCCLUDED_VISIBLE_FRACTION:
        return STATE_AMBIGUOUS
    if opening_mm <= _MAX_CLOSED_OPENING_MM:
        return STATE_CLOSED
    return STATE_OPEN if opening_mm >= _MIN_OPEN_OPENING_MM else STATE_AMBIGUOUS
