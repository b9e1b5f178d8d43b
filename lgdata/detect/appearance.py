"""A face's color descriptor, for rejecting false detections and for re-identification.

It holds the mean color in each cell of a grid over the canonical face, and is never stored.
"""

import numpy as np

from lgdata.geometry.face import ANCHOR_INDICES, CANONICAL_FACE_VERTICES, SURFACE_VERTEX_COUNT
from lgdata.io.images import DecodedImage

_NOSE_TIP_INDEX, _GLABELLA_INDEX = ANCHOR_INDICES
_FOREHEAD_MARGIN_MM = 8
_FOREHEAD_BOTTOM_MM = CANONICAL_FACE_VERTICES[_GLABELLA_INDEX, 1] - _FOREHEAD_MARGIN_MM
_FOREHEAD_INDICES = np.flatnonzero(CANONICAL_FACE_VERTICES[:, 1] < _FOREHEAD_BOTTOM_MM)
# Hair is sampled at the forehead's vertices, moved this many times as far from the nose tip.
_HAIR_DISTANCE_RATIO = 1.3
# In the grid, the hair samples form one row of their own, above the face.
_HAIR_ROW_SCALE = (0.5, 0)
_HAIR_ROW_OFFSET_MM = (0, -200)
_CELL_SIZE_MM = 26.0
_MIN_SAMPLES_PER_CELL = 4
_HUE_WEIGHT = 3
_EXPOSURE_WEIGHT = 0.2
_LOG_OFFSET = 12  # Gray levels added before the logarithm, which would amplify noise in shadows.


def _build_pooling_matrix() -> np.ndarray:
    """Return (cell_count, sample_count) weights that average the samples in each grid cell."""
    face_positions = CANONICAL_FACE_VERTICES[:, :2]
    hair_positions = face_positions[_FOREHEAD_INDICES] * _HAIR_ROW_SCALE + _HAIR_ROW_OFFSET_MM
    cells = np.rint(np.concatenate([face_positions, hair_positions]) / _CELL_SIZE_MM)
    _, cell_indices = np.unique(cells, axis=0, return_inverse=True)
    membership = np.equal.outer(np.arange(cell_indices.max() + 1), cell_indices)
    membership = membership[membership.sum(axis=1) >= _MIN_SAMPLES_PER_CELL]
    return membership / membership.sum(axis=1, keepdims=True)


_POOLING_MATRIX = _build_pooling_matrix()


def compute_color_descriptor(image: DecodedImage, mesh: np.ndarray) -> np.ndarray:
    """Return (cell_count, 3) log RGB of the face in `image`.

    `mesh` is (478, 2), in full-resolution pixels.
    """
    nose_tip = mesh[_NOSE_TIP_INDEX]
    hair_points = nose_tip + _HAIR_DISTANCE_RATIO * (mesh[_FOREHEAD_INDICES] - nose_tip)
    points = np.concatenate([mesh[:SURFACE_VERTEX_COUNT], hair_points])
    x, y = (points / image.downscale_factor).astype(int).T
    pixel_indices = np.ravel_multi_index((y, x), image.image_rgb.shape[:2], mode="clip")
    colors = image.image_rgb.reshape(-1, 3).take(pixel_indices, axis=0)
    return np.log(_POOLING_MATRIX @ colors + _LOG_OFFSET)


def compute_skin_brightness(descriptors: np.ndarray) -> np.ndarray:
    """Return the (n,) median gray level, 0 to 255, of (n, cell_count, 3) `descriptors`."""
    return np.median(np.exp(descriptors).mean(axis=2), axis=1) - _LOG_OFFSET


def compute_hue_deviation(descriptors: np.ndarray) -> np.ndarray:
    """Return the (n,) median deviation of log-chromaticity in (n, cell_count, 3) `descriptors`.

    It is low for any skin tone.
    """
    chromaticity = descriptors - descriptors.mean(axis=2, keepdims=True)
    deviations = np.abs(chromaticity - np.median(chromaticity, axis=1, keepdims=True)).sum(axis=2)
    return np.median(deviations, axis=1)


def compute_appearance_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the distance between the descriptors `first` and `second`, 0 if they are equal.

    A change of hue has a high weight, and a change of exposure a low one.
    """
    difference = first - second
    brightness_difference = difference.mean(axis=1, keepdims=True)
    exposure_difference = float(brightness_difference.mean())
    pattern_distance = np.abs(brightness_difference - exposure_difference).mean()
    hue_distance = np.abs(difference - brightness_difference).mean()
    return float(
        pattern_distance + _HUE_WEIGHT * hue_distance + _EXPOSURE_WEIGHT * abs(exposure_difference)
    )
