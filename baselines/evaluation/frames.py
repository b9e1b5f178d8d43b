"""`frame`: rotating a model's predictions from its own frame into the normalized camera."""

import logging
from typing import Literal, get_args

import numpy as np

from lgdata.baselines.data import LoadedDataset
from lgdata.baselines.feature_table import FeatureTable
from lgdata.dataset.arrays import to_numpy
from lgdata.errors import Argument, LgdataError
from lgdata.geometry.directions import (
    angles_to_vectors,
    angular_error,
    compute_look_at_rotation,
    invert_rotation,
    normalize_vectors,
    rotate_vectors,
)
from lgdata.geometry.face import CANONICAL_FACE_VERTICES, EYE_CORNER_INDICES

log = logging.getLogger(__name__)

Frame = Literal["normalised", "camera", "ray"]
FRAMES: tuple[Frame, ...] = get_args(Frame)

_MAX_CHECKED_ROWS = 5000
_MAX_ROUNDING_ERROR_DEG = 0.05
# Another frame is suggested if it lowers the mean error by both of these.
_MIN_ERROR_REDUCTION_DEG = 0.5
_MIN_ERROR_REDUCTION_FRACTION = 0.2


def convert_to_normalized_frame(
    gaze: np.ndarray, frame: Frame, dataset: LoadedDataset, row_indices: np.ndarray
) -> np.ndarray:
    """Rotate (n, 3) `gaze`, in `frame`, for the rows of `dataset` at the (n,) `row_indices`."""
    if frame == "normalised":
        return gaze
    rotations = _read_column(dataset, "rotation", row_indices, 9).reshape(-1, 3, 3)
    unknown_count = int(np.isnan(rotations).any(axis=(1, 2)).sum())
    if unknown_count:
        raise LgdataError(
            t"{Argument('frame', frame)} needs each row's `rotation`, which {dataset.label} lacks "
            t"for {unknown_count:,} of {len(rotations):,} rows. An import has none, and neither "
            t"have most images that came normalized. Build the dataset from the original images, "
            t"or predict in the normalized frame."
        )
    ray_end = _find_label_ray_end(dataset, row_indices)
    if ray_end is None and frame == "camera":
        return rotate_vectors(rotations, gaze)
    if ray_end == "eyes":
        rays = _compute_eye_positions(dataset, row_indices, rotations)
    else:
        rays = rotations[:, 2]  # The normalized camera points at the face center.
    return _rotate_from_ray_frame(gaze, rays, rotations)


def warn_if_other_frame_fits(
    name: object, gaze: np.ndarray, frame: Frame, dataset: LoadedDataset, rows: FeatureTable
) -> None:
    """Log a warning if the (n, 3) `gaze` for `rows` is much more accurate in another frame."""
    sample = _get_sample_slice(len(rows))
    errors = {}
    for other_frame in FRAMES:
        try:
            normalized_gaze = convert_to_normalized_frame(
                gaze[sample], other_frame, dataset, rows.row_indices[sample]
            )
        except LgdataError:  # The dataset does not support this frame.
            continue
        errors[other_frame] = angular_error(normalized_gaze, rows.gaze[sample]).mean()
    best_frame = min(errors, key=lambda key: round(errors[key], 2))
    min_reduction = max(_MIN_ERROR_REDUCTION_DEG, _MIN_ERROR_REDUCTION_FRACTION * errors[frame])
    if errors[frame] - errors[best_frame] > min_reduction:
        log.warning(
            "%s: the error is about %.1f degrees, and would be %.1f with %s. Check which frame the "
            "model predicts in.",
            name,
            errors[frame],
            errors[best_frame],
            Argument("frame", best_frame),
        )


def _find_label_ray_end(dataset: LoadedDataset, row_indices: np.ndarray) -> str | None:
    """Return "face" or "eyes" if the source's labels are relative to the ray to that point."""
    from lgdata.building.registry import get_loader_class, list_source_names

    sample_indices = row_indices[_get_sample_slice(len(row_indices))]
    if np.isnan(_read_column(dataset, "face_center", sample_indices, 3)).all():
        return None  # The images came normalized, and `rotation` starts at the physical camera.
    if dataset.manifest and dataset.manifest.settings.source in list_source_names():
        loader_class = get_loader_class(dataset.manifest.settings.source)
        if not loader_class.gaze_along_ray:
            return None
        return "eyes" if loader_class.ray_to_eyes else "face"

    # Without the loader, the stored source angles show which rotation the build applied.
    rotations = _read_column(dataset, "rotation", sample_indices, 9).reshape(-1, 3, 3)
    labels = _read_directions(dataset, "source_gaze", sample_indices)
    true_gaze = _read_column(dataset, "gaze", sample_indices, 3)
    eye_positions = _compute_eye_positions(dataset, sample_indices, rotations)
    for ray_end, gaze in {
        None: rotate_vectors(rotations, labels),
        "eyes": _rotate_from_ray_frame(labels, eye_positions, rotations),
    }.items():
        if angular_error(gaze, true_gaze).max() < _MAX_ROUNDING_ERROR_DEG:
            return ray_end
    # Labels that are targets are stored exactly as labels relative to the ray to the face are.
    raise LgdataError(
        t"{Argument('frame')} needs to know whether the labels of {dataset.label} are relative to "
        t"the optical axis or to the ray to the face. Pass the stored dataset, with the loader of "
        t"its source installed."
    )


def _rotate_from_ray_frame(gaze: np.ndarray, rays: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Rotate (n, 3) `gaze` from cameras that point along `rays`, and then by R_n in `rotations`."""
    camera_gaze = rotate_vectors(invert_rotation(compute_look_at_rotation(rays)), gaze)
    return rotate_vectors(rotations, camera_gaze)


def _compute_eye_positions(
    dataset: LoadedDataset, row_indices: np.ndarray, rotations: np.ndarray
) -> np.ndarray:
    """Return the (n, 3) midpoints of the eyes in the real camera, in millimeters."""
    z_axes = -_read_directions(dataset, "head", row_indices)
    # Normalization cancels the roll, so the head's x axis is horizontal and points right.
    x_axes = normalize_vectors(np.cross([0.0, 1.0, 0.0], z_axes)) * np.sign(z_axes[:, 2:])
    head_rotations = np.stack([x_axes, np.cross(z_axes, x_axes), z_axes], axis=-1)
    offsets = head_rotations @ CANONICAL_FACE_VERTICES[EYE_CORNER_INDICES].mean(axis=0)
    face_centers = _read_column(dataset, "face_center", row_indices, 3)
    return face_centers + rotate_vectors(invert_rotation(rotations), offsets)


def _read_directions(dataset: LoadedDataset, prefix: str, row_indices: np.ndarray) -> np.ndarray:
    angles = [_read_column(dataset, f"{prefix}_{axis}", row_indices) for axis in ("pitch", "yaw")]
    return angles_to_vectors(np.hstack(angles))


def _read_column(
    dataset: LoadedDataset, name: str, row_indices: np.ndarray, width: int = 1
) -> np.ndarray:
    """Return the (n, `width`) values of `name` at the sorted `row_indices`. Unknown is NaN."""
    if not dataset.has_column(name):
        return np.full((len(row_indices), width), np.nan)
    if width > 1:
        dataset.check_columns([name])
    mask = np.zeros(len(dataset.table), bool)
    mask[row_indices] = True
    values = to_numpy(dataset.table[name].filter(mask))
    if not values.size:
        return np.full((len(row_indices), width), np.nan)
    return values.reshape(len(row_indices), width)


def _get_sample_slice(row_count: int) -> slice:
    return slice(None, None, 1 + row_count // _MAX_CHECKED_ROWS)
