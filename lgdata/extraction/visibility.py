"""Occlusion and blur checks on the gray levels of eye patches.

`is_low_contrast` and `is_blurred` serve only the eye networks of lgdata 0.3, which stored recipes
name. They mistake bright cloth for skin, so they reject dark skin beside it.
"""

import cv2
import numpy as np

from lgdata.recipes import Thresholds

# Rows and columns of a patch.
_EYE_SAMPLES = np.s_[..., 14:34:2, 18:62:2]
_EYE_AREA = np.s_[16:32, 24:56]
_CHEEK_AREA = np.s_[-8:, 20:60]
_INTERIOR_AREA = np.s_[6:-6, 6:-6]
_CONTRAST_QUANTILES = (0.05, 0.85)
_MAX_FEATURELESS_CONTRAST_LEVELS = 6
_DETAIL_SIGMAS_PX = (1.2, 3)  # Of the difference of Gaussians.


def is_behind_dark_lens(
    patches: np.ndarray, skin_brightness: np.ndarray, thresholds: Thresholds
) -> np.ndarray:
    """Return (n, 2) whether each eye is both featureless and much darker than the face.

    The eye network normalizes contrast, so it finds an eye in a few gray levels behind such a lens.
    `patches` are (n, 2, 48, 80) grayscale, and `skin_brightness` is (n,) gray levels.
    """
    low_level, high_level = _compute_level_range(patches)
    is_dark = high_level < thresholds.min_eye_brightness_ratio * skin_brightness[:, None]
    return is_dark & (high_level - low_level <= _MAX_FEATURELESS_CONTRAST_LEVELS)


def _compute_level_range(patches: np.ndarray) -> list[np.ndarray]:
    """Return the low and the high gray level, each (n, 2), in (n, 2, 48, 80) `patches`."""
    levels = np.sort(patches[_EYE_SAMPLES].reshape(len(patches), 2, -1)).astype(float)
    return [levels[..., round(quantile * levels.shape[2])] for quantile in _CONTRAST_QUANTILES]


def is_low_contrast(
    patches: np.ndarray, skin_brightness: np.ndarray, thresholds: Thresholds
) -> np.ndarray:
    """Return (n, 2) whether each eye is very dark or low in contrast, as behind sunglasses.

    `patches` are (n, 2, 48, 80) grayscale, and `skin_brightness` is (n,) gray levels.
    """
    low_level, high_level = _compute_level_range(patches)
    min_level = thresholds.min_eye_brightness_ratio * skin_brightness[:, None]
    min_contrast = thresholds.min_eye_contrast_ratio * skin_brightness[:, None]
    return (high_level < min_level) | (high_level - low_level < min_contrast)


def is_blurred(
    patches: np.ndarray, skin_brightness: np.ndarray, thresholds: Thresholds
) -> np.ndarray:
    """Return (n,) whether both eyes are slightly darker than the cheeks, and have no detail.

    `patches` are (n, 2, 48, 80) grayscale, and `skin_brightness` is (n,) gray levels.
    """
    return np.array(
        [
            all(_is_patch_blurred(patch, brightness, thresholds) for patch in patch_pair)
            for patch_pair, brightness in zip(
                patches.astype(np.float32), skin_brightness, strict=True
            )
        ],
        bool,
    )


def _is_patch_blurred(patch: np.ndarray, skin_brightness: float, thresholds: Thresholds) -> bool:
    fine, coarse = (cv2.GaussianBlur(patch, (0, 0), sigma) for sigma in _DETAIL_SIGMAS_PX)
    detail = (fine - coarse)[_INTERIOR_AREA].std()
    is_smooth = detail < thresholds.max_blurred_detail_ratio * skin_brightness
    min_level = thresholds.min_blurred_brightness_ratio * skin_brightness
    max_level = min(skin_brightness, thresholds.max_blurred_cheek_ratio * patch[_CHEEK_AREA].mean())
    return bool(is_smooth and min_level < patch[_EYE_AREA].mean() < max_level)
