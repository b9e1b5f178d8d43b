"""MediaPipe's face detection and landmark networks, run on batches of ROIs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import mul
from pathlib import Path

import cv2
import numpy as np

from lgdata.detect.batching import BATCH_SIZE
from lgdata.detect.inference_cache import RoiOutputs, infer_with_cache
from lgdata.detect.model_files import DETECTOR_FILENAME, LANDMARKER_FILENAME
from lgdata.detect.openvino_backend.tflite_converter import convert_tflite, read_attention_indices
from lgdata.detect.roi import Roi
from lgdata.detect.runtime import Network
from lgdata.geometry.face import (
    IRIS_INDICES,
    LEFT_EYELID_INDICES,
    MESH_VERTEX_COUNT,
    MIRROR_INDICES,
    RIGHT_EYELID_INDICES,
    SURFACE_VERTEX_COUNT,
)

LANDMARKER_INPUT_SIZE_PX = 192
_DETECTOR_INPUT_SIZE_PX = 128
_DETECTOR_BATCH_SIZE = 4  # Its weights are small, so a larger batch would only fill the CPU cache.
# A batch with more ROIs than this fraction of its size takes less time than its ROIs one by one.
_DETECTOR_MIN_BATCH_FILL = 0.9
_LANDMARKER_MIN_BATCH_FILL = 0.55
_ANCHOR_GRIDS = ((16, 2), (8, 6))  # Cells per side, and anchors per cell.
_MIN_MERGE_IOU = 0.3  # MediaPipe's, for weighted non-maximum suppression.
_MAX_LOGIT = 100  # Prevents overflow in the sigmoid.

#: Score, then center, size and the two eye keypoints as x and y in the detector's input pixels.
#: These are lists because a window has too few proposals for NumPy to be faster.
type _Proposal = list[float]


@cache
def _load_network(path: Path, batch_size: int, black_level: float) -> Network:
    build_model = partial(convert_tflite, path.read_bytes(), batch_size, black_level)
    return Network(build_model, cache_name=f"{path.stem}-{batch_size}")


@dataclass(frozen=True)
class _RoiNetwork:
    """A TFLite network whose inputs are crops of ROIs."""

    path: Path
    input_size_px: int
    black_level: float  # The input value of a black pixel in the TFLite file.
    batch_size: int
    min_batch_fill: float

    def infer_rois(self, rois: Sequence[Roi]) -> list[np.ndarray]:
        """Return each output of the network, with one row for each of one or more `rois`."""
        outputs_by_roi = infer_with_cache(self._run_batches, self.path, rois)
        return list(map(np.array, zip(*outputs_by_roi, strict=True)))

    def _run_batches(self, rois: Sequence[Roi]) -> list[RoiOutputs]:
        """Return the outputs for each of `rois`, which do not depend on the batch size.

        A small remainder runs with a batch size of 1. Each batch size is compiled on first use.
        """
        outputs_by_roi: list[RoiOutputs] = []
        while len(outputs_by_roi) < len(rois):
            pending_rois = rois[len(outputs_by_roi) :][: self.batch_size]
            fills_batch = len(pending_rois) > self.min_batch_fill * self.batch_size
            batch_size = self.batch_size if fills_batch else 1
            crops = np.empty((batch_size, self.input_size_px, self.input_size_px, 3), np.uint8)
            for roi, crop in zip(pending_rois, crops, strict=False):
                roi.crop_into(crop)
                cv2.cvtColor(crop, cv2.COLOR_RGB2BGR, crop)
            outputs = _load_network(self.path, batch_size, self.black_level).infer([crops])
            outputs_by_roi += list(zip(*outputs, strict=True))[: len(pending_rois)]
        return outputs_by_roi


@dataclass(frozen=True)
class Detection:
    """A face's square bounding box, in pixels of the searched image."""

    score: float
    center_x: float
    center_y: float
    box_size: float
    angle: float  # Of the line through the eyes: radians, clockwise in the image.
    eye_midpoint: tuple[float, float]


def _build_anchor_offsets() -> np.ndarray:
    """Return the (896, 8) offsets that anchors add to center, size and the two eye keypoints."""
    grids = []
    for grid_size, anchors_per_cell in _ANCHOR_GRIDS:
        cells_xy = np.mgrid[:grid_size, :grid_size][::-1].reshape(2, -1).T
        cell_centers = (cells_xy + 0.5) * _DETECTOR_INPUT_SIZE_PX / grid_size
        grids.append(np.repeat(cell_centers, anchors_per_cell, axis=0))
    centers = np.concatenate(grids)
    return np.hstack([centers, np.zeros_like(centers), centers, centers])


_ANCHOR_OFFSETS = _build_anchor_offsets()


@dataclass(frozen=True)
class Proposals:
    """The detector's decoded anchors in one search window, before non-maximum suppression."""

    window: Roi
    proposals: list[_Proposal]  # By descending score.

    def merge_detections(self, min_score: float) -> list[Detection]:
        """Drop the proposals below `min_score`, and then apply weighted non-maximum suppression."""
        clusters: list[list[_Proposal]] = []
        for proposal in self.proposals:
            if proposal[0] < min_score:
                continue
            for cluster in clusters:
                if _exceeds_merge_iou(cluster[0], proposal):
                    cluster.append(proposal)
                    break
            else:
                clusters.append([proposal])
        return list(map(self._average_cluster, clusters))

    def _average_cluster(self, cluster: list[_Proposal]) -> Detection:
        """Return the score-weighted mean of `cluster`, with the highest of its scores."""
        scores, *columns = zip(*cluster, strict=True)
        scale = self.window.size / _DETECTOR_INPUT_SIZE_PX / sum(scores)
        x, y, width, height, left_eye_x, left_eye_y, right_eye_x, right_eye_y = (
            sum(map(mul, scores, column, strict=True)) * scale for column in columns
        )
        left = self.window.center_x - self.window.size / 2
        top = self.window.center_y - self.window.size / 2
        return Detection(
            score=scores[0],
            center_x=left + x,
            center_y=top + y,
            box_size=max(width, height),
            angle=math.atan2(right_eye_y - left_eye_y, right_eye_x - left_eye_x),
            eye_midpoint=(
                left + (left_eye_x + right_eye_x) / 2,
                top + (left_eye_y + right_eye_y) / 2,
            ),
        )


def _exceeds_merge_iou(first: _Proposal, second: _Proposal) -> bool:
    """Return True if the boxes of `first` and `second` have an IoU above `_MIN_MERGE_IOU`."""
    x1, y1, width1, height1 = first[1:5]
    x2, y2, width2, height2 = second[1:5]
    overlap_width = min(width1, width2, (width1 + width2) / 2 - abs(x1 - x2))
    overlap_height = min(height1, height2, (height1 + height2) / 2 - abs(y1 - y2))
    intersection = max(overlap_width, 0) * overlap_height  # Not positive for disjoint boxes.
    union = width1 * height1 + width2 * height2 - intersection
    return intersection > _MIN_MERGE_IOU * union


class FaceDetector:
    """BlazeFace, short range."""

    def __init__(self, model_directory: Path, min_score: float) -> None:
        self.network = _RoiNetwork(
            model_directory / DETECTOR_FILENAME,
            _DETECTOR_INPUT_SIZE_PX,
            black_level=-1,
            batch_size=_DETECTOR_BATCH_SIZE,
            min_batch_fill=_DETECTOR_MIN_BATCH_FILL,
        )
        self.min_logit = math.log(min_score / (1 - min_score))

    def __call__(self, windows: Sequence[Roi]) -> list[Proposals]:
        """Return the proposals that score at least `min_score` in each of `windows`."""
        if not windows:
            return []
        regressions, logits = self.network.infer_rois(windows)
        window_indices, anchor_indices = np.nonzero(logits[..., 0] >= self.min_logit)
        scores = _compute_sigmoid(logits[window_indices, anchor_indices])
        boxes = regressions[window_indices, anchor_indices, :8] + _ANCHOR_OFFSETS[anchor_indices]
        order = np.argsort(-scores[:, 0], kind="stable")
        proposals = np.hstack([scores, boxes])[order].tolist()
        results = [Proposals(window, []) for window in windows]
        for index, proposal in zip(window_indices[order].tolist(), proposals, strict=True):
            results[index].proposals.append(proposal)
        return results


class FaceLandmarker:
    """Face Mesh with attention on the lips, eyes and irises."""

    def __init__(self, model_directory: Path, batched: bool) -> None:
        path = model_directory / LANDMARKER_FILENAME
        self.network = _RoiNetwork(
            path,
            LANDMARKER_INPUT_SIZE_PX,
            black_level=0,
            batch_size=BATCH_SIZE if batched else 1,
            min_batch_fill=_LANDMARKER_MIN_BATCH_FILL,
        )
        # For each attention output, the mesh indices whose x and y it replaces.
        self.refined_indices = [*read_attention_indices(path), *IRIS_INDICES]

    def __call__(self, rois: Sequence[Roi]) -> tuple[np.ndarray, np.ndarray]:
        """Return (n, 478, 3) meshes in image pixels, and (n,) face probabilities, for `rois`."""
        meshes = np.empty((len(rois), MESH_VERTEX_COUNT, 3))
        if not rois:
            return meshes, np.empty(0)
        surface, *refinements, presence_logits = self.network.infer_rois(rois)
        meshes[:, :SURFACE_VERTEX_COUNT] = surface.reshape(len(rois), -1, 3)
        for indices, points in zip(self.refined_indices, refinements, strict=True):
            meshes[:, indices, :2] = points.reshape(len(rois), -1, 2)
        # The network predicts no iris depth, so an iris gets the mean depth of its eyelids.
        eyelid_indices = (LEFT_EYELID_INDICES, RIGHT_EYELID_INDICES)
        for iris, eyelids in zip(IRIS_INDICES, eyelid_indices, strict=True):
            meshes[:, iris, 2] = meshes[:, eyelids, 2].mean(axis=1, keepdims=True)

        linear = np.zeros((len(rois), 3, 3))
        translation = np.zeros((len(rois), 1, 3))
        for index, roi in enumerate(rois):
            transform = roi.compute_transform(LANDMARKER_INPUT_SIZE_PX).T
            linear[index, :2, :2] = transform[:2]
            linear[index, 2, 2] = roi.size / LANDMARKER_INPUT_SIZE_PX
            translation[index, 0, :2] = transform[2]
            if roi.mirrored:
                meshes[index] = meshes[index, MIRROR_INDICES]
        return meshes @ linear + translation, _compute_sigmoid(presence_logits.ravel())


def _compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits.astype(float).clip(-_MAX_LOGIT, _MAX_LOGIT)))
