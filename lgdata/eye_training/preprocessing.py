"""Extraction of portraits, real eye examples and negative patches from photographs."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from lgdata.eye_training.examples import (
    EXAMPLE_DTYPE,
    EXAMPLE_HEIGHT,
    EXAMPLE_SCALE,
    EXAMPLE_WIDTH,
    Example,
    crop_example,
)
from lgdata.eye_training.portraits import Portrait, create_portrait
from lgdata.geometry.eye_patches import (
    AXIS_SIGNS,
    KAPPA_RAD,
    MESH_INDICES,
    STATE_OCCLUDED,
    STATE_OPEN,
)
from lgdata.geometry.normalization import NORMALIZED_SIZE_PX
from lgdata.io.files import write_atomically
from lgdata.io.images import read_image

_UNKNOWN_AXIS = (np.nan, np.nan, np.nan)
_FRONTAL_AXIS = (-KAPPA_RAD, 0, -1)
# An unlabeled snapshot counts as open within these limits.
_MIN_OPEN_PROBABILITY = 0.8
_MIN_OPENNESS = 0.5
_MIN_STATE_EXAMPLE_OPENNESS = 0.6
_OPEN_EXAMPLE_PROBABILITY = 0.15  # Keeps the labeled states from being a small minority.
_LABELED_OPEN_REPEAT_COUNT = 3  # These are the narrow eyes, which are the hardest to keep.
# Its subject is assumed to look at the camera within these limits. The limit on pitch is wide,
# because the error in pitch is what the network has to learn from these subjects.
_MAX_GAZE_OFFSETS_RAD = np.radians([4, 14])
_MAX_AXIS_ERROR_RAD = np.radians(10)
# The snapshot also serves as a portrait within these limits.
_MAX_PORTRAIT_HEAD_ANGLE_RAD = np.radians(15)
_MAX_PORTRAIT_AXIS_ERROR_RAD = np.radians(7.5)
_MIN_PORTRAIT_OPENNESS = 0.6
_MIN_PORTRAIT_SHARPNESS_PER_PX = 0.1
# An iris is visible if the sclera is brighter by this ratio plus this margin.
_MIN_SCLERA_TO_IRIS_RATIO = 1.12
_MIN_SCLERA_MARGIN_GRAY_LEVELS = 3


@dataclass(frozen=True)
class PreprocessedPhotos:
    portraits: list[Portrait]  # For the renderer.
    frontal_examples: np.ndarray  # Of `EXAMPLE_DTYPE`: eyes that look at the camera.
    state_examples: np.ndarray  # Of `EXAMPLE_DTYPE`: eyes with a state and no gaze.
    negative_patches: np.ndarray  # (n, 76, 128) crops that contain no upright eye


def preprocess_photos(
    output_path: Path,
    annotation_path: Path,
    image_paths: Sequence[Path],
    has_known_gaze: bool,
    state_by_path: Mapping[Path, int],
) -> None:
    """Write the `PreprocessedPhotos` of `image_paths` to `output_path`, an NPZ file.

    `annotation_path` is the output of `annotate_photos` for the same images. With
    `has_known_gaze`, every subject is known to look at the camera. `state_by_path` has the state of
    both eyes in those images that are labeled.
    """
    portraits = []
    frontal_examples: list[Example] = []
    state_examples: list[Example] = []
    negative_patches = []
    for face in np.load(annotation_path):
        path = image_paths[face["image_index"]]
        rng = np.random.default_rng([zlib.crc32(path.name.encode()), 12])
        state = state_by_path.get(path)
        is_frontal = has_known_gaze or (state in (None, STATE_OPEN) and _looks_at_camera(face))
        is_open = _is_open(face, _MIN_STATE_EXAMPLE_OPENNESS)
        if state is None and is_open and rng.random() < _OPEN_EXAMPLE_PROBABILITY:
            state = STATE_OPEN
        if state is None and not is_frontal:
            continue

        image_gray = cv2.warpPerspective(
            cv2.cvtColor(read_image(path).load_full_resolution().image_rgb, cv2.COLOR_RGB2GRAY),
            face["warp"],
            (NORMALIZED_SIZE_PX, NORMALIZED_SIZE_PX),
            flags=cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REFLECT,
        )
        scaled_gray = cv2.resize(
            image_gray, None, None, 1 / EXAMPLE_SCALE, 1 / EXAMPLE_SCALE, cv2.INTER_AREA
        )
        head_direction = face["head_direction"]
        mesh = face["mesh"].astype(float)
        if state != STATE_OCCLUDED:
            mesh[MESH_INDICES] = face["eye_landmarks"]
        if state is not None:
            eyes = list(_crop_eyes(scaled_gray, mesh, head_direction, _UNKNOWN_AXIS, state))
            is_labeled_open = state_by_path.get(path) == STATE_OPEN
            state_examples += eyes * (_LABELED_OPEN_REPEAT_COUNT if is_labeled_open else 1)
        if not is_frontal:
            continue
        frontal_examples += _crop_eyes(scaled_gray, mesh, head_direction, _FRONTAL_AXIS, STATE_OPEN)
        if has_known_gaze:
            mesh = face["mesh"].astype(float)
        if has_known_gaze or _is_portrait(image_gray, face):
            portraits.append(create_portrait(image_gray, mesh, head_direction))
            negative_patches += _crop_negative_patches(scaled_gray, mesh[MESH_INDICES[0, 0]], rng)

    arrays = {
        field.name: np.array([getattr(portrait, field.name) for portrait in portraits])
        for field in fields(Portrait)
    }
    arrays["frontal_examples"] = np.array(frontal_examples, EXAMPLE_DTYPE)
    arrays["state_examples"] = np.array(state_examples, EXAMPLE_DTYPE)
    arrays["negative_patches"] = np.array(negative_patches, np.uint8).reshape(
        -1, EXAMPLE_HEIGHT, EXAMPLE_WIDTH
    )
    with write_atomically(output_path) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, **arrays)


@lru_cache(maxsize=2)
def load_preprocessed_photos(paths: tuple[Path, ...]) -> PreprocessedPhotos:
    """Concatenate the files at `paths`, which are outputs of `preprocess_photos`."""
    portraits: list[Portrait] = []
    frontal_examples = [np.empty(0, EXAMPLE_DTYPE)]
    state_examples = [np.empty(0, EXAMPLE_DTYPE)]
    negative_patches = [np.empty((0, EXAMPLE_HEIGHT, EXAMPLE_WIDTH), np.uint8)]
    for path in paths:
        with np.load(path) as arrays:
            columns = [arrays[field.name] for field in fields(Portrait)]
            portraits += map(Portrait, *columns, strict=True)
            frontal_examples.append(arrays["frontal_examples"])
            state_examples.append(arrays["state_examples"])
            negative_patches.append(arrays["negative_patches"])
    return PreprocessedPhotos(
        portraits,
        np.concatenate(frontal_examples),
        np.concatenate(state_examples),
        np.concatenate(negative_patches),
    )


def _is_open(face: np.void, min_openness: float) -> bool:
    """Return whether both eyes of `face` are confidently open, and wider than `min_openness`."""
    is_confident = face["open_probabilities"] > _MIN_OPEN_PROBABILITY
    return bool((is_confident & (face["openness_ratios"] > min_openness)).all())


def _looks_at_camera(face: np.void) -> bool:
    return bool(
        _is_open(face, _MIN_OPENNESS)
        and face["axis_error"] < _MAX_AXIS_ERROR_RAD
        and (np.abs(face["gaze"]) < _MAX_GAZE_OFFSETS_RAD).all()
    )


def _is_portrait(image_gray: np.ndarray, face: np.void) -> bool:
    """Return whether the normalized `image_gray` is frontal and sharp enough for the renderer."""
    return bool(
        np.abs(face["head_direction"]).max() < _MAX_PORTRAIT_HEAD_ANGLE_RAD
        and face["axis_error"] < _MAX_PORTRAIT_AXIS_ERROR_RAD
        and _is_open(face, _MIN_PORTRAIT_OPENNESS)
        and all(
            _measure_iris_sharpness(image_gray, center) > _MIN_PORTRAIT_SHARPNESS_PER_PX
            for center in face["eye_landmarks"][:, 0]
        )
    )


def _measure_iris_sharpness(image_gray: np.ndarray, iris_center: np.ndarray) -> float:
    """Return the limbus gradient per pixel, as a fraction of the iris-to-sclera contrast.

    Return 0 if `image_gray` shows no iris at `iris_center` (2,).
    """
    profile = cv2.getRectSubPix(image_gray, (70, 5), (iris_center + (0, 2)).tolist()).mean(axis=0)
    iris_level = np.median(profile[22:48])
    sclera_level = min(profile[:16].max(), profile[-16:].max())
    gradient = min(-np.diff(profile[:30]).min(), np.diff(profile[40:]).max())
    has_iris = (
        sclera_level > _MIN_SCLERA_TO_IRIS_RATIO * iris_level + _MIN_SCLERA_MARGIN_GRAY_LEVELS
    )
    return float(gradient / (sclera_level - iris_level)) if has_iris else 0.0


def _crop_eyes(
    scaled_gray: np.ndarray,
    mesh: np.ndarray,
    head_direction: np.ndarray,
    optical_axis: tuple[float, float, float],
    state: int,
) -> Iterator[Example]:
    """Yield both eyes of `scaled_gray`, labeled with `optical_axis` and `state`.

    `mesh` (478, 2) is in normalized pixels, and `scaled_gray` is downscaled by `EXAMPLE_SCALE`.
    """
    eye_landmarks = (mesh[MESH_INDICES] + 0.5) / EXAMPLE_SCALE - 0.5
    for landmarks, axis_signs in zip(eye_landmarks, AXIS_SIGNS, strict=True):
        yield Example(
            *crop_example(scaled_gray, landmarks, axis_signs),
            optical_axis=optical_axis,
            head_direction=head_direction * axis_signs,
            state=state,
            has_exact_landmarks=False,
        )


def _crop_negative_patches(
    scaled_gray: np.ndarray,
    eye_center: np.ndarray,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Return two crops of `scaled_gray` above or below `eye_center` (2,), in normalized pixels.

    An upside-down crop of the eye precedes them.
    """

    def crop_patch(center: np.ndarray) -> np.ndarray:
        scaled_center = (center / EXAMPLE_SCALE).tolist()
        return cv2.getRectSubPix(scaled_gray, (EXAMPLE_WIDTH, EXAMPLE_HEIGHT), scaled_center)

    patches = [crop_patch(eye_center)[::-1]]
    for _ in range(2):
        dy = rng.uniform(95, 245) if rng.random() < 0.7 else -rng.uniform(85, 145)
        center = np.array([rng.uniform(45, NORMALIZED_SIZE_PX - 45), eye_center[1] + dy])
        patches.append(crop_patch(center)[:: rng.choice((1, -1))])
    return patches
