"""Predicting gaze with the same preprocessing that produced the model's training rows."""

from collections.abc import Sequence

import numpy as np

from lgdata.baselines.runs import Run
from lgdata.detect.interface import DetectionInput, Face
from lgdata.detect.openvino_backend.detector import OpenVinoDetector
from lgdata.errors import LgdataError
from lgdata.extraction.face_crop import crop_face
from lgdata.extraction.normalization import MEASURED_COLUMNS, FaceMeasurements, normalize_faces
from lgdata.geometry.camera import CameraIntrinsics, build_default_camera_matrix
from lgdata.geometry.directions import compute_head_angles, invert_rotation, rotate_vectors
from lgdata.geometry.face import (
    CANONICAL_FACE_VERTICES,
    EYE_CORNER_INDICES,
    LANDMARK_INDICES,
    MESH_VERTEX_COUNT,
)
from lgdata.io.images import DecodedImage
from lgdata.prediction.gaze import OK, Gaze
from lgdata.reasons import Reason
from lgdata.recipes import EYE_NETWORK_ID, UNKNOWN_RECIPE

FALSE_DETECTION_REASONS = (Reason.POSE_FAILED, Reason.UNRELIABLE)
_WARM_UP_IMAGE_SIZE_PX = 256
# For fewer images, loading the batched landmark network takes longer than it saves.
_MIN_BATCHED_FILE_COUNT = 128


def _check_run(run: Run) -> None:
    """Raise `LgdataError` unless the inputs of `run` can be measured in an image."""
    recipe = run.task.recipe
    if recipe == UNKNOWN_RECIPE:
        raise LgdataError(
            "This run was trained on an in-memory table that records no recipe, so lgdata cannot "
            "extract the same landmarks from images. Train it on "
            "`lgdata.open_table(table, origin)`."
        )
    if recipe.detector:
        raise LgdataError(
            f"This run was trained on the landmarks of the detector {recipe.detector.name}, and "
            "prediction from images uses MediaPipe Face Mesh, whose points differ. Build a dataset "
            "with the same detector, and use `evaluate` or `Run.predict` on it."
        )
    for name in run.features.columns:
        if name not in (*MEASURED_COLUMNS, "image", *run.features.optional_columns):
            raise LgdataError(
                f"{run.task.model} takes the column {name!r}, which comes from a dataset's labels "
                "and cannot be measured in an image. Use `Run.predict` on a table that has it."
            )


class GazePipeline:
    """A trained run with the networks of its recipe. It is thread-safe.

    `file_count` is the number of input files, if it is known.
    """

    def __init__(self, run: Run, padding: float | None, file_count: int = 0) -> None:
        _check_run(run)
        self.run = run
        self.recipe = run.task.recipe
        self.padding = padding
        self.detector = OpenVinoDetector(self.recipe, batched=file_count >= _MIN_BATCHED_FILE_COUNT)

    def warm_up(self) -> None:
        """Compile the networks now. A live stream would drop frames while they compile."""
        size = _WARM_UP_IMAGE_SIZE_PX
        image = DecodedImage.from_rgb(np.zeros((size, size, 3), np.uint8))
        iris_vertex_count = MESH_VERTEX_COUNT - len(CANONICAL_FACE_VERTICES)
        mesh = np.pad(CANONICAL_FACE_VERTICES, ((0, iris_vertex_count), (0, 0)))
        face = Face(image, mesh + (size / 2, size / 2, 0))
        intrinsics = [CameraIntrinsics(build_default_camera_matrix(image.full_shape))]
        self.detector.detect_all_faces([DetectionInput(image, None)])
        self.detector.track_faces(image, [face])
        self._run_model(self.measure_faces([face], intrinsics), intrinsics, np.array([True]))

    def predict_images(
        self, images: Sequence[DecodedImage], intrinsics: Sequence[CameraIntrinsics]
    ) -> list[list[Gaze]]:
        """Detect the faces in each of `images`, and return their gaze from left to right."""
        inputs = [DetectionInput(image, self.padding) for image in images]
        return self.predict_faces(self.detector.detect_all_faces(inputs), intrinsics)

    def predict_faces(
        self, faces_per_image: Sequence[Sequence[Face]], intrinsics: Sequence[CameraIntrinsics]
    ) -> list[list[Gaze]]:
        """Return the gaze of `faces_per_image` from left to right, without false detections.

        `intrinsics` has one entry per image.
        """
        image_indices = [index for index, faces in enumerate(faces_per_image) for _ in faces]
        gazes_per_image: list[list[Gaze]] = [[] for _ in faces_per_image]
        if image_indices:
            all_faces = [face for faces in faces_per_image for face in faces]
            gazes = self._predict_batch(all_faces, [intrinsics[index] for index in image_indices])
            for image_index, gaze in zip(image_indices, gazes, strict=True):
                if gaze:
                    gazes_per_image[image_index].append(gaze)
        return [sorted(gazes, key=lambda gaze: gaze.eyes[0]) for gazes in gazes_per_image]

    def measure_faces(
        self, faces: Sequence[Face], intrinsics: Sequence[CameraIntrinsics]
    ) -> FaceMeasurements:
        """Normalize `faces`, each with its `intrinsics`. The eyes are measured for any recipe."""
        return normalize_faces(
            faces, intrinsics, self.recipe, self.detector, fallback_network_id=EYE_NETWORK_ID
        )

    def _predict_batch(
        self, faces: Sequence[Face], intrinsics: Sequence[CameraIntrinsics]
    ) -> list[Gaze | None]:
        """Return a `Gaze` for each of `faces`, or None for a false detection."""
        measurements = self.measure_faces(faces, intrinsics)
        normalized = measurements.normalized
        eyes = measurements.eyes
        assert eyes is not None
        reasons = measurements.get_rejection_reasons()
        has_gaze = np.array([reason is None for reason in reasons])
        normalized_gaze = np.full((len(faces), 3), np.nan)
        if has_gaze.any():
            normalized_gaze[has_gaze] = self._run_model(measurements, intrinsics, has_gaze)
        camera_gaze = rotate_vectors(invert_rotation(normalized.rotation), normalized_gaze)
        meshes = measurements.get_image_meshes()
        head_angles = compute_head_angles(normalized.head_rotation).tolist()
        openness = eyes.openness_ratios.tolist()
        # The eye network's uncertainty does not apply to a model that ignores its landmarks.
        uncertainty = np.where(has_gaze & bool(self.recipe.eyes), eyes.gaze_uncertainty, np.nan)
        return [
            None
            if reasons[index] in FALSE_DETECTION_REASONS
            else Gaze(
                vector=camera_gaze[index],
                normalised=normalized_gaze[index],
                rotation=normalized.rotation[index],
                face_center=normalized.face_center[index],
                landmarks=meshes[index, LANDMARK_INDICES],
                eyes=meshes[index, EYE_CORNER_INDICES].mean(axis=0),
                score=face.score,
                status=str(reasons[index] or OK),
                appearance=face.color_descriptor,
                head_pitch=head_angles[index][0],
                head_yaw=head_angles[index][1],
                head_roll=head_angles[index][2],
                openness_left=openness[index][0],
                openness_right=openness[index][1],
                uncertainty=float(uncertainty[index]),
                intrinsics=intrinsics[index],
                image_shape=face.image.full_shape,
            )
            for index, face in enumerate(measurements.faces)
        ]

    def _run_model(
        self,
        measurements: FaceMeasurements,
        intrinsics: Sequence[CameraIntrinsics],
        mask: np.ndarray,
    ) -> np.ndarray:
        """Return the (n, 3) normalized gaze of the faces of `measurements` that `mask` selects."""
        crop_size = self.run.task.hyperparameters.side
        if crop_size:
            warps = measurements.normalized.warp
            crops = [
                crop_face(
                    measurements.faces[index].image, intrinsics[index], warps[index], crop_size
                )
                for index in np.flatnonzero(mask).tolist()
            ]
            inputs = {"image": np.array(crops)}
        else:
            columns = measurements.get_input_columns()
            inputs = {name: column[mask] for name, column in columns.items()}
        # A run fine-tuned on a `paper` table has eyeball features that its recipe does not measure.
        return self.run.predict(inputs, allow_missing_columns=True)
