"""Two-pass eye inference: on patches at the mesh's eyes, and then on recentered patches."""

from collections.abc import Sequence

import numpy as np

from lgdata.detect.eyes.network import EyeNetworkOutput, run_eye_network
from lgdata.geometry.eye_patches import (
    CORNER_INDICES,
    PATCH_CENTER,
    PATCH_CONTEXT_SCALE,
    STATE_OPEN,
    crop_eye_patch,
)
from lgdata.io.images import DecodedImage
from lgdata.recipes import Thresholds


def predict_eyes_with_refinement(
    network_id: str,
    images: Sequence[DecodedImage],
    patch_to_image_transforms: np.ndarray,
    head_directions: np.ndarray,
    thresholds: Thresholds,
) -> tuple[np.ndarray, EyeNetworkOutput]:
    """Run the eye network on both eyes of n faces, with a second pass for off-center eyes.

    The mesh mislocates the eyes of a turned head, and the network is less accurate far from a
    patch's center.

    Args:
        network_id: The eye network, as in `Recipe.eyes`.
        images: The image of each face.
        patch_to_image_transforms: (n, 2, 2, 3), from `compute_patch_transforms`.
        head_directions: (n, 2, 2) x and y of the head direction, in each patch's axes.
        thresholds: Decide which eyes get the second pass.

    Returns:
        The first pass's (n, 2, 48, 80) patches, and outputs of shape (n, 2, ...) whose landmarks
        are in full-resolution image pixels.
    """
    eye_images = [image for image in images for _ in range(2)]
    linear_maps = PATCH_CONTEXT_SCALE * patch_to_image_transforms[..., :2].reshape(-1, 2, 2)
    patch_centers = (patch_to_image_transforms @ (*PATCH_CENTER, 1)).reshape(-1, 2)
    head_directions = head_directions.reshape(-1, 2)
    patches, output = _run_pass(network_id, eye_images, linear_maps, patch_centers, head_directions)

    eye_centers = output.landmarks[:, CORNER_INDICES].mean(axis=1)
    patch_offsets = np.linalg.solve(linear_maps, (eye_centers - patch_centers)[..., None])
    distances_px = np.linalg.norm(patch_offsets, axis=(1, 2))
    is_open = output.state_probabilities[:, STATE_OPEN] > thresholds.min_open_probability
    # The second pass is blended in gradually, so that outputs are continuous across video frames.
    blend_weights = np.interp(distances_px, thresholds.recentering_range_px, (0, 1)) * is_open
    indices = np.flatnonzero(blend_weights)
    if len(indices):
        _, refined_output = _run_pass(
            network_id,
            [eye_images[index] for index in indices],
            linear_maps[indices],
            eye_centers[indices],
            head_directions[indices],
        )
        for values, refined_values in zip(output, refined_output, strict=True):
            values[indices] += ((refined_values - values[indices]).T * blend_weights[indices]).T
    return _group_by_face(patches), EyeNetworkOutput(*map(_group_by_face, output))


def _group_by_face(values: np.ndarray) -> np.ndarray:
    """Reshape (2 n, ...) `values` to (n, 2, ...)."""
    return values.reshape(-1, 2, *values.shape[1:])


def _run_pass(
    network_id: str,
    images: Sequence[DecodedImage],
    linear_maps: np.ndarray,
    patch_centers: np.ndarray,
    head_directions: np.ndarray,
) -> tuple[np.ndarray, EyeNetworkOutput]:
    """Crop one patch from each of `images`, and return the patches and the network's output.

    The (n, 2, 2) `linear_maps` go from patch to image axes. The (n, 2) `patch_centers` and the
    output's landmarks are in full-resolution image pixels.
    """
    origins = patch_centers - linear_maps @ PATCH_CENTER
    transforms = np.concatenate([linear_maps, origins[..., None]], axis=2)
    patches = np.array(list(map(_crop_patch, images, transforms, strict=True)))
    output = run_eye_network(network_id, patches, head_directions)
    landmarks = output.landmarks @ linear_maps.swapaxes(1, 2) + origins[:, None]
    return patches, output._replace(landmarks=landmarks)


def _crop_patch(image: DecodedImage, patch_to_image: np.ndarray) -> np.ndarray:
    """Crop a possibly downscaled `image`, given `patch_to_image` for its full resolution."""
    if image.downscale_factor > 1:
        to_downscaled = np.linalg.inv(image.full_resolution_transform)
        patch_to_image = (to_downscaled @ np.vstack([patch_to_image, (0, 0, 1)]))[:2]
    return crop_eye_patch(image.image_rgb, patch_to_image)
