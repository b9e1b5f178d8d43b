"""Fitting a calibration from a `labels.csv` with a few images of one subject."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lgdata.annotations.label_checks import find_label_errors
from lgdata.annotations.labels_csv import Label, check_angle_unit, read_labels
from lgdata.annotations.video_labels import locate_labels
from lgdata.errors import FileError, LgdataError
from lgdata.geometry.camera import CameraIntrinsics, build_default_camera_matrix
from lgdata.geometry.directions import normalize_vectors, rotate_vectors
from lgdata.io.images import DecodedImage, read_image
from lgdata.io.video_seeker import FrameReader
from lgdata.prediction.calibration.subject import SubjectCalibration
from lgdata.prediction.gaze import OK, Gaze
from lgdata.prediction.intrinsics import IntrinsicsResolver, ReferenceCamera
from lgdata.prediction.pipeline import GazePipeline

log = logging.getLogger(__name__)

_MAX_IMAGE_COUNT = 10_000
_MIN_BYSTANDER_DISTANCE_RATIO = 1.5  # To the subject's distance from the camera.
_MIN_AXIS_CHECK_SAMPLE_COUNT = 7


def read_calibration(
    path: Path, pipeline: GazePipeline, resolver: IntrinsicsResolver
) -> tuple[SubjectCalibration, list[Path]]:
    """Return the calibration that `path` describes, and the paths that it was read from.

    Labels in screen pixels give a screen calibration. Directions and 3D targets correct the gaze.
    """
    label_path = path / "labels.csv" if path.is_dir() else path
    labels = read_labels(label_path, prefer_screen=True)
    check_angle_unit(labels, label_path)
    if len({label.subject for label in labels.rows}) > 1:
        raise FileError(label_path, "names several subjects, but a calibration is for one")
    if len(labels.rows) > _MAX_IMAGE_COUNT:
        raise FileError(label_path, f"lists more than the limit of {_MAX_IMAGE_COUNT:,} images")
    if labels.unused_columns:
        unused_columns = ", ".join(labels.unused_columns)
        log.warning("%s: these columns are not used: %s", label_path, unused_columns)
    is_screen = labels.rows[0].screen is not None
    media_paths = dict.fromkeys(label_path.parent / label.image for label in labels.rows)
    input_paths = [label_path, *media_paths]
    faces = []
    ground_truth = []
    for label, image in _read_images(labels.rows, label_path.parent):
        intrinsics = _resolve_intrinsics(label, image, resolver)
        if is_screen and resolver.reference_camera is None:
            reference_camera = ReferenceCamera(intrinsics, image.full_shape)
            resolver = replace(resolver, reference_camera=reference_camera)
        (image_faces,) = pipeline.predict_images([image], [intrinsics])
        face = _select_subject_face(image_faces)
        if face and np.isfinite(value := _get_ground_truth(label, face)).all():
            faces.append(face)
            ground_truth.append(value)
        else:
            log.warning(
                "Not calibrating on %s, which needs a label and one face with open eyes.",
                label.id,
            )
    if not faces:
        raise FileError(label_path, "lists no image with a label and one face with open eyes")
    if not is_screen:
        _check_axes(label_path, faces, np.array(ground_truth))
        return SubjectCalibration.fit_gaze(faces, np.array(ground_truth)), input_paths
    try:
        calibration = SubjectCalibration.fit_screen(faces, np.array(ground_truth))
    except LgdataError as error:
        raise FileError(label_path, error) from error
    log.info("%s.", calibration.screen)
    return calibration, input_paths


def _read_images(labels: Sequence[Label], root: Path) -> Iterator[tuple[Label, DecodedImage]]:
    """Yield each of `labels` with its image or video frame, from the directory `root`."""
    for label in labels:
        if not label.is_video:
            yield label, read_image(root / label.image)
    frame_reader = FrameReader()
    for row in locate_labels([label for label in labels if label.is_video], root):
        if not row.is_superseded:
            yield row.label, row.read_image(root, frame_reader)


def _resolve_intrinsics(
    label: Label, image: DecodedImage, resolver: IntrinsicsResolver
) -> CameraIntrinsics:
    if not label.intrinsics:
        return resolver(image)
    return label.make_intrinsics() or CameraIntrinsics(
        build_default_camera_matrix(image.full_shape, label.intrinsics[0])
    )


def _select_subject_face(faces: list[Gaze]) -> Gaze | None:
    """Return the nearest of `faces`, unless it has no gaze or another is almost as near."""
    if not faces:
        return None
    nearest, *others = sorted(faces, key=lambda face: face.face_z)
    is_ambiguous = others and others[0].face_z < _MIN_BYSTANDER_DISTANCE_RATIO * nearest.face_z
    return nearest if not is_ambiguous and nearest.status == OK else None


def _get_ground_truth(label: Label, face: Gaze) -> np.ndarray:
    """Return the (2,) screen pixel of `label`, or else the (3,) unit gaze of `face`."""
    if label.screen is not None:
        return np.array(label.screen)
    direction = label.gaze if label.target is None else label.target - face.face_center
    return normalize_vectors(direction)  # type: ignore[arg-type]


def _check_axes(label_path: Path, faces: list[Gaze], true_gaze: np.ndarray) -> None:
    """Raise `FileError` if the (n, 3) `true_gaze` contradicts `faces`, as a flipped axis does."""
    normalized_labels = rotate_vectors(np.stack([face.rotation for face in faces]), true_gaze)
    estimated_gaze = np.stack([face.normalised[:2] for face in faces])
    subject_indices = np.zeros(len(faces), int)
    errors = find_label_errors(
        normalized_labels,
        estimated_gaze,
        subject_indices,
        min_row_count=_MIN_AXIS_CHECK_SAMPLE_COUNT,
    )
    if errors:
        raise FileError(label_path, " ".join(errors))
