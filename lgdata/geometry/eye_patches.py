"""The eye network's input patches, and their transforms to the source image.

A patch is cropped from the normalized image, centered between an eye's corners. The eye on the
image's right is mirrored, so that the nose is always on a patch's right and one network serves
both eyes.
"""

import math

import cv2
import numpy as np

from lgdata.geometry.camera import warp_points
from lgdata.geometry.face import (
    EYE_CORNER_INDICES,
    IRIS_INDICES,
    LEFT_EYELID_INDICES,
    MIRROR_INDICES,
)
from lgdata.geometry.normalization import NORMALIZED_DISTANCE_MM, NORMALIZED_FOCAL_LENGTH_PX

PATCH_WIDTH = 80
PATCH_HEIGHT = 48
PATCH_CENTER = np.array([PATCH_WIDTH - 1, PATCH_HEIGHT - 1]) / 2
PATCH_SCALE = 1.8  # Normalized pixels per patch pixel.
PATCH_CONTEXT_SCALE = 1.1  # The network's input covers this much more than `PATCH_SCALE` gives.
AXIS_SIGNS = np.array([(1, 1), (-1, 1)])  # For each eye, the signs of x and y in its patch.

_EYEBALL_TO_IRIS_MM = 10.5  # From center to center.
EYEBALL_TO_IRIS_PX = _EYEBALL_TO_IRIS_MM * NORMALIZED_FOCAL_LENGTH_PX / NORMALIZED_DISTANCE_MM
KAPPA_RAD = 0.087  # Angle kappa: a typical optical axis lies this far outward of the visual axis.

_LEFT_MESH_INDICES = [*IRIS_INDICES[0], *LEFT_EYELID_INDICES]
MESH_INDICES = np.array([_LEFT_MESH_INDICES, MIRROR_INDICES[_LEFT_MESH_INDICES]])
"""(2, 21) mesh indices of the landmarks that the network predicts: 5 iris, then 16 eyelid."""

# Indices into an eye's 21 landmarks.
CORNER_INDICES = [5, 13]
LOWER_LID_INDEX = 9
UPPER_LID_INDEX = 17

EYE_STATES = range(3)
STATE_OPEN, STATE_CLOSED, STATE_OCCLUDED = EYE_STATES

_MAX_SUPERSAMPLING_FACTOR = 8


def compute_patch_transforms(meshes: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Return (n, 2, 2, 3) affine transforms from each eye's patch to its source image.

    Args:
        meshes: (n, 478, 2) landmarks in source image pixels.
        warps: (n, 3, 3) homographies from source image pixels to normalized pixels.
    """
    centers = meshes[:, EYE_CORNER_INDICES].reshape(-1, 2, 2, 2).mean(axis=2)
    # Linearize each inverse warp by finite differences of one patch pixel in x and in y.
    normalized_steps = PATCH_SCALE * AXIS_SIGNS[:, None] * np.eye(2)
    neighbors = warp_points(warps, centers)[:, :, None] + normalized_steps
    image_steps = warp_points(np.linalg.inv(warps)[:, None], neighbors) - centers[:, :, None]
    linear = image_steps.swapaxes(-1, -2)
    translation = centers - linear @ PATCH_CENTER
    return np.concatenate([linear, translation[..., None]], axis=-1)


def crop_eye_patch(image_rgb: np.ndarray, patch_to_image: np.ndarray) -> np.ndarray:
    """Crop a (48, 80) grayscale patch from `image_rgb` with the (2, 3) affine `patch_to_image`.

    A large face is supersampled, which prevents aliasing.
    """
    image_pixels_per_patch_pixel = math.hypot(*patch_to_image[:, 1])
    factor = min(max(round(image_pixels_per_patch_pixel), 1), _MAX_SUPERSAMPLING_FACTOR)
    transform = patch_to_image / (factor, factor, 1)
    transform[:, 2] -= transform[:, :2].sum(axis=1) * (factor - 1) / 2
    size = (PATCH_WIDTH * factor, PATCH_HEIGHT * factor)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    patch_rgb = cv2.warpAffine(image_rgb, transform, size, None, flags, cv2.BORDER_REPLICATE)
    patch_gray = cv2.cvtColor(patch_rgb, cv2.COLOR_RGB2GRAY)
    return cv2.resize(patch_gray, (PATCH_WIDTH, PATCH_HEIGHT), interpolation=cv2.INTER_AREA)
