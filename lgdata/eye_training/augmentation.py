"""Augmentation that simulates face mesh error, occlusion, lighting and camera effects."""

import cv2
import numpy as np

from lgdata.eye_training.examples import EXAMPLE_CENTER, EXAMPLE_SCALE, STATE_AMBIGUOUS, Example
from lgdata.eye_training.occlusion import (
    PATCH_SHAPE,
    add_cloth,
    add_glare,
    relabel_occluded_state,
    sample_object_alpha,
    sample_pattern,
)
from lgdata.geometry.eye_patches import (
    PATCH_CENTER,
    PATCH_CONTEXT_SCALE,
    PATCH_HEIGHT,
    PATCH_SCALE,
    PATCH_WIDTH,
    STATE_CLOSED,
    STATE_OCCLUDED,
)
from lgdata.render.primitives import generate_value_noise, linear_step

_LARGE_JITTER_PROBABILITY = 0.15
_TRUNCATION_PROBABILITY = 0.03
_PATTERN_PROBABILITY = 0.01
_OCCLUSION_PROBABILITY = 0.12
_FULL_OCCLUSION_PROBABILITY = 0.03
_GLARE_PROBABILITY = 0.07
_CLOTH_PROBABILITY = 0.05
_DEFOCUS_PROBABILITY = 0.025
_KEEP_PHOTO_RESOLUTION_PROBABILITY = 0.6  # Most photographs have a low resolution already.
_SHADOW_PROBABILITY = 0.12
_NORMAL_EXPOSURE_PROBABILITY = 0.9
_BLUR_PROBABILITY = 0.5
_FULL_RESOLUTION_PROBABILITY = 0.55
_SHARPENING_PROBABILITY = 0.3
_LOW_GAIN_PROBABILITY = 0.1
_JPEG_PROBABILITY = 0.3


def augment_example(
    record: np.void, negative_patches: np.ndarray, rng: np.random.Generator
) -> Example:
    """Return a random (48, 80) network input and its labels for `record`, of `EXAMPLE_DTYPE`.

    `negative_patches` (n, 76, 128) are crops that contain no upright eye. They serve as occluders.
    """
    # The face mesh usually centers the patch within a few pixels, with occasional outliers.
    jitter = 2.2 if rng.random() < _LARGE_JITTER_PROBABILITY else 1
    angle_deg = rng.normal(0, 3.5 * jitter)
    scale = np.exp(rng.normal(0, 0.05 * jitter)) / PATCH_CONTEXT_SCALE
    affine = cv2.getRotationMatrix2D(EXAMPLE_CENTER, angle_deg, scale * EXAMPLE_SCALE / PATCH_SCALE)
    affine[:, 2] += PATCH_CENTER - EXAMPLE_CENTER + rng.normal(0, (2.6 * jitter, 1.9 * jitter))
    landmarks = record["landmarks"] @ affine[:, :2].T + affine[:, 2]
    rotation = cv2.getRotationMatrix2D((0, 0), angle_deg, 1)[:, :2]
    optical_axis = np.append(rotation @ record["optical_axis"][:2], record["optical_axis"][2])
    head_direction = record["head_direction"] * rng.normal(1, 0.08)
    head_direction = head_direction + rng.normal(0, (0.04 * jitter, 0.05 * jitter))

    patch = _warp_to_patch(record["image"], affine)
    state = int(record["state"])
    occlusion_draw = rng.random()
    if rng.random() < _PATTERN_PROBABILITY:
        patch = sample_pattern(rng)
        state = STATE_OCCLUDED
    elif occlusion_draw < _OCCLUSION_PROBABILITY:
        occluder = _warp_to_patch(negative_patches[rng.integers(len(negative_patches))], affine)
        if occlusion_draw < _FULL_OCCLUSION_PROBABILITY:
            alpha = np.ones(PATCH_SHAPE, np.float32)
        else:
            alpha = sample_object_alpha(landmarks[0], rng)
        patch += alpha * (occluder - patch)
        state = relabel_occluded_state(state, alpha, landmarks)
    if rng.random() < _TRUNCATION_PROBABILITY:  # The image border is beside the eye.
        border_x = int(np.clip(rng.random() * (landmarks[0, 0] - 10), 0, PATCH_WIDTH - 1))
        patch[:, :border_x] = patch[:, border_x, None] * rng.integers(2)  # Black or replicated.
    patch = _augment_lighting(patch, rng)
    if rng.random() < _GLARE_PROBABILITY:
        state = relabel_occluded_state(state, add_glare(patch, landmarks[0], rng), landmarks)
    elif rng.random() < _CLOTH_PROBABILITY:
        add_cloth(patch, rng)
    if rng.random() < _DEFOCUS_PROBABILITY:
        # An eye that is too blurred to read stays open, so that it gets a high uncertainty.
        patch = cv2.GaussianBlur(patch, (0, 0), rng.uniform(2, 7))
        state = STATE_AMBIGUOUS if state == STATE_CLOSED else state
    is_rendered = bool(record["has_exact_landmarks"])
    if is_rendered or rng.random() > _KEEP_PHOTO_RESOLUTION_PROBABILITY:
        patch = _reduce_resolution(patch, rng)
    image = _augment_camera_effects(patch, rng)
    return Example(image, landmarks, optical_axis, head_direction, state, is_rendered)


def _warp_to_patch(image: np.ndarray, affine: np.ndarray) -> np.ndarray:
    patch = cv2.warpAffine(image, affine, PATCH_SHAPE[::-1], borderMode=cv2.BORDER_REPLICATE)
    return patch.astype(np.float32)


def _augment_lighting(patch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply random uneven illumination, shadows, exposure and gamma to the float32 `patch`."""
    log_gain = rng.uniform(0, 0.3) * generate_value_noise(rng, (2, 2), PATCH_SHAPE)
    for grid_shape, max_amplitude in (((3, 5), 0.2), ((7, 11), 0.1), ((18, 30), 0.06)):
        amplitude = max_amplitude * rng.random() ** 2
        log_gain += amplitude * generate_value_noise(rng, grid_shape, PATCH_SHAPE)
    if rng.random() < _SHADOW_PROBABILITY:
        shadow_strength = rng.uniform(0.3, 1.1)
        noise = generate_value_noise(rng, (2, 3), PATCH_SHAPE)
        log_gain -= shadow_strength * linear_step(noise, 0, rng.uniform(0.05, 0.5))
    patch = patch * np.exp(log_gain)
    is_normal_exposure = rng.random() < _NORMAL_EXPOSURE_PROBABILITY
    target_mean = rng.uniform(0.2, 0.8) if is_normal_exposure else rng.uniform(0.8, 1.1)
    exposed = (patch * (target_mean / (float(patch.mean()) + 1))).clip(0, 1)
    gamma = float(np.exp(rng.normal(0, 0.28)))
    return 255 * exposed**gamma


def _reduce_resolution(patch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `patch` after random blur and downscaling."""
    if rng.random() < _BLUR_PROBABILITY:
        sigma_x, sigma_y = 0.3 + 1.6 * rng.random() ** 3 * rng.uniform(0.5, 1.5, 2)
        patch = cv2.GaussianBlur(patch, (0, 0), sigma_x, sigmaY=sigma_y)
    is_full_resolution = rng.random() < _FULL_RESOLUTION_PROBABILITY
    scale = 1.0 if is_full_resolution else float(np.exp(-1.7 * rng.random() ** 1.5))
    sensor_size = (round(PATCH_WIDTH * scale), round(PATCH_HEIGHT * scale))
    return cv2.resize(patch, sensor_size, interpolation=cv2.INTER_AREA)


def _augment_camera_effects(patch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `patch` as (48, 80) uint8 after random sharpening, noise and compression."""
    if rng.random() < _SHARPENING_PROBABILITY:
        patch = patch + rng.uniform(0.3, 1.8) * (patch - cv2.GaussianBlur(patch, (0, 0), 1.2))
    gain = rng.uniform(0.05, 0.4) if rng.random() < _LOW_GAIN_PROBABILITY else 1
    noise = rng.standard_normal(patch.shape, np.float32) * (0.5 + 8 * rng.random() ** 3) * gain**0.5
    quantized = (patch * gain + noise).clip(0, 255).astype(np.uint8)
    if rng.random() < _JPEG_PROBABILITY:
        jpeg_options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 90))]
        _, encoded = cv2.imencode(".jpg", quantized, jpeg_options)
        quantized = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))
    return cv2.resize(quantized, PATCH_SHAPE[::-1], interpolation=cv2.INTER_LINEAR)
