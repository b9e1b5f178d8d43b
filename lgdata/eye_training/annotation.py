"""The first stage of training: the mesh, the pose and the eye measurements of each photograph."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np

from lgdata.detect.interface import DetectionInput
from lgdata.detect.openvino_backend.detector import OpenVinoDetector
from lgdata.detect.openvino_backend.networks import LANDMARKER_INPUT_SIZE_PX
from lgdata.detect.roi import Roi
from lgdata.extraction.normalization import FaceMeasurements, normalize_faces
from lgdata.eye_training.examples import ANNOTATION_DTYPE
from lgdata.geometry.camera import CameraIntrinsics, build_default_camera_matrix, warp_points
from lgdata.geometry.eye_patches import AXIS_SIGNS, KAPPA_RAD, STATE_OPEN
from lgdata.io.files import write_atomically
from lgdata.io.images import read_image
from lgdata.recipes import LEGACY_EYE_NETWORK_ID, REFINED

# A fixed network, so that the training data does not change with the default network.
_ANNOTATION_RECIPE = replace(REFINED, eyes=LEGACY_EYE_NETWORK_ID)
_ENSEMBLE_ROI_SCALES = (1.25, 1.3, 1.35, 1.4, 1.45, 1.5)
_IMAGES_PER_BATCH = 8


def annotate_photos(output_path: Path, image_paths: Sequence[Path], is_portrait: bool) -> None:
    """Write the first face of each of `image_paths` to `output_path`, as `ANNOTATION_DTYPE`.

    An image without a face gets no record. With `is_portrait`, the mesh is a mean of several fits.
    """
    detector = OpenVinoDetector(_ANNOTATION_RECIPE)
    records = []
    for image_indices, measurements in _measure_first_faces(detector, image_paths):
        eyes = measurements.eyes
        assert eyes
        visual_axes = eyes.optical_axes + AXIS_SIGNS * (KAPPA_RAD, 0)
        for index, face in enumerate(measurements.faces):
            warp = measurements.normalized.warp[index]
            if not np.isfinite(warp).all():
                continue
            mesh = face.mesh[:, :2]
            if is_portrait:
                mesh = _fit_ensemble_mesh(detector, face.image.image_rgb, mesh)
            records.append(
                (
                    image_indices[index],
                    warp,
                    measurements.normalized.head_direction[index, :2],
                    warp_points(warp, mesh),
                    eyes.normalized_landmarks[index],
                    np.average(visual_axes[index], axis=0, weights=eyes.axis_errors[index] ** -2),
                    eyes.axis_errors[index].mean(),
                    eyes.state_probabilities[index, :, STATE_OPEN],
                    eyes.openness_ratios[index],
                )
            )
    with write_atomically(output_path) as temporary_path:
        np.save(temporary_path, np.array(records, ANNOTATION_DTYPE))


def _measure_first_faces(
    detector: OpenVinoDetector, image_paths: Sequence[Path]
) -> Iterator[tuple[list[int], FaceMeasurements]]:
    """Yield batches of indices into `image_paths`, with the first face of each of those images."""
    for batch in batched(enumerate(image_paths), _IMAGES_PER_BATCH, strict=False):
        inputs = [
            DetectionInput(read_image(path).load_full_resolution(), None) for _, path in batch
        ]
        # A confirmed face is not fitted again upside down, which would double the time.
        face_by_index = {
            index: replace(faces[0], confirmed=True)
            for (index, _), faces in zip(batch, detector.detect_all_faces(inputs), strict=True)
            if faces
        }
        faces = list(face_by_index.values())
        intrinsics = [
            CameraIntrinsics(
                build_default_camera_matrix(face.image.full_shape, face.image.focal_length)
            )
            for face in faces
        ]
        if faces:
            measurements = normalize_faces(faces, intrinsics, _ANNOTATION_RECIPE, detector)
            yield list(face_by_index), measurements


def _fit_ensemble_mesh(
    detector: OpenVinoDetector, image_rgb: np.ndarray, mesh: np.ndarray
) -> np.ndarray:
    """Return the (478, 2) mean of the fits in scaled and mirrored ROIs around `mesh`."""
    box_min = mesh[:, :2].min(axis=0)
    box_max = mesh[:, :2].max(axis=0)
    box_size = (box_max - box_min).max()
    center_x, center_y = (box_min + box_max) / 2
    dx, dy = (mesh[263] - mesh[33])[:2]
    rois = [
        Roi(image_rgb, center_x, center_y, box_size * scale, math.atan2(dy, dx), False, is_mirrored)
        for scale in _ENSEMBLE_ROI_SCALES
        for is_mirrored in (False, True)
    ]
    # MediaPipe's origin is a pixel's corner, and OpenCV's is its center. Mirroring cancels the
    # difference in x, but not in y.
    half_pixel = np.mean([roi.size for roi in rois]) / LANDMARKER_INPUT_SIZE_PX / 2
    return detector.face_landmarker(rois)[0][..., :2].mean(axis=0) - (0, half_pixel)
