"""Occluders for augmentation: objects, patterns that are no face, glare and cloth."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from lgdata.eye_training.examples import STATE_AMBIGUOUS
from lgdata.geometry.eye_patches import PATCH_CENTER, PATCH_HEIGHT, PATCH_WIDTH, STATE_OCCLUDED
from lgdata.render.primitives import generate_value_noise, linear_step

PATCH_SHAPE = (PATCH_HEIGHT, PATCH_WIDTH)
_GRID_Y, _GRID_X = np.mgrid[:PATCH_HEIGHT, :PATCH_WIDTH].astype(np.float32)
_ROUND_CHARACTERS = list("O0oae8@QDGCB69")
_GRID_PATTERN_PROBABILITY = 0.5
_MASK_PROBABILITY = 0.4  # Other cloth is a veil, which also covers the brow.
_BRIGHT_CLOTH_PROBABILITY = 0.7
# The occluded fraction is the mean opacity at these offsets from the iris center, in diameters.
_IRIS_SAMPLE_OFFSETS = np.array([(0, 0), (-0.4, 0), (0.4, 0), (-0.2, 0.2), (0.2, 0.2)])
_MIN_OCCLUDED_FRACTION = 0.9
_MAX_UNOCCLUDED_FRACTION = 0.45


def sample_object_alpha(iris_center: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the (48, 80) alpha of a soft, distorted ellipse on or beside `iris_center` (2,)."""
    x, y = (iris_center + rng.normal(0, (30, 22)) * rng.choice((0.2, 1.5))).tolist()
    radius_x, radius_y = rng.uniform((22, 14), (50, 32)).tolist()
    relative_distances = np.hypot((_GRID_X - x) / radius_x, (_GRID_Y - y) / radius_y)
    relative_distances += 0.1 * generate_value_noise(rng, (3, 4), PATCH_SHAPE)
    return linear_step(relative_distances, 1 + rng.uniform(0.02, 0.15), 1)


def sample_pattern(rng: np.random.Generator) -> np.ndarray:
    """Return a float32 patch of an enlarged random grid or of text, which can pass for a face."""
    if rng.random() < _GRID_PATTERN_PROBABILITY:
        grid = rng.uniform(0, 255, rng.integers(2, 6, 2)).astype(np.float32)
        interpolation = int(rng.choice((cv2.INTER_NEAREST, cv2.INTER_LINEAR, cv2.INTER_CUBIC)))
        return cv2.resize(grid, PATCH_SHAPE[::-1], interpolation=interpolation).clip(0, 255)
    patch = np.full(PATCH_SHAPE, rng.integers(256), np.uint8)
    text = "".join(rng.choice(_ROUND_CHARACTERS, 4))
    origin = rng.integers((-30, 30), (20, 75)).tolist()
    level, thickness = rng.integers((0, 2), (256, 12)).tolist()
    font_scale = rng.uniform(1, 4)
    cv2.putText(patch, text, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, (level,), thickness)
    return patch.astype(np.float32)


def add_glare(patch: np.ndarray, iris_center: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a lens reflection near `iris_center` (2,) into `patch`, and return its opacity."""
    center = iris_center + rng.normal(0, (14, 9))
    distances = _sample_superellipse(center, rng.uniform((3, 2), (22, 14)), 0.4, rng)
    alpha = linear_step(distances, 1 + rng.uniform(0.05, 0.7), 1) * min(rng.uniform(0.3, 1.3), 1)
    patch += alpha * (rng.uniform(190, 255) - patch)
    return alpha**4  # The iris remains visible through all but a nearly opaque reflection.


def add_cloth(patch: np.ndarray, rng: np.random.Generator) -> None:
    """Darken the skin in `patch`, and draw a mask or a veil that leaves the eye visible."""
    center = PATCH_CENTER + rng.normal((25, 0), (8, 3))
    distances = _sample_superellipse(center, rng.uniform((58, 19), (100, 36)), 0.1, rng)
    alpha = linear_step(distances, 1, 1.06)
    if rng.random() < _MASK_PROBABILITY:
        alpha[: PATCH_HEIGHT // 2] = 0
    is_bright = rng.random() < _BRIGHT_CLOTH_PROBABILITY
    level = rng.uniform(170, 255) if is_bright else rng.uniform(0, 100)
    cloth = level * (1 + 0.06 * generate_value_noise(rng, (12, 3), PATCH_SHAPE))
    patch *= rng.uniform(0.12, 1)
    patch += alpha * (cloth - patch)


def relabel_occluded_state(state: int, opacity: np.ndarray, landmarks: np.ndarray) -> int:
    """Return the label that replaces `state` under `opacity` (48, 80), given the `landmarks`."""
    points = landmarks[0] + np.linalg.norm(landmarks[1] - landmarks[3]) * _IRIS_SAMPLE_OFFSETS
    x, y = np.rint(points).clip(0, 2 * PATCH_CENTER).astype(int).T
    occluded_fraction = opacity[y, x].mean()
    if state == STATE_OCCLUDED or occluded_fraction > _MIN_OCCLUDED_FRACTION:
        return STATE_OCCLUDED
    return STATE_AMBIGUOUS if occluded_fraction > _MAX_UNOCCLUDED_FRACTION else state


def _sample_superellipse(
    center: ArrayLike, radii: ArrayLike, angle_sd_rad: float, rng: np.random.Generator
) -> np.ndarray:
    """Return (48, 80) distances from `center`: 1 on an ellipse or rounded box with `radii`."""
    angle = rng.normal(0, angle_sd_rad)
    cosine = float(np.cos(angle))
    sine = float(np.sin(angle))
    center_x, center_y = np.asarray(center).tolist()
    radius_x, radius_y = np.asarray(radii).tolist()
    x = _GRID_X - center_x
    y = _GRID_Y - center_y
    exponent = float(rng.choice((2, 6)))
    u = np.abs((cosine * x + sine * y) / radius_x)
    v = np.abs((cosine * y - sine * x) / radius_y)
    return (u**exponent + v**exponent) ** (1 / exponent)
