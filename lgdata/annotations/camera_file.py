"""A camera's matrix and lens distortion, from the file that OpenCV or ROS calibration writes."""

import re
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from lgdata.errors import FileError, LgdataError
from lgdata.geometry.camera import CameraIntrinsics, is_valid_camera_matrix
from lgdata.io.random_access import read_bytes_with_signature

_MAX_BYTES = 16 << 20
# Twice the principal point estimates the image size to within this factor.
_MAX_SIZE_ESTIMATE_RATIO = 1.4
_MAX_ASPECT_RATIO_ERROR = 0.01

# Keys and model names are compared in lowercase, without separators.
_MATRIX_KEYS = "cameramatrix", "k", "mtx", "intrinsicmatrix", "intrinsics"
_DISTORTION_KEYS = (
    *("distortioncoefficients", "distortioncoeffs", "distcoeffs", "distcoeff", "distcoefs"),
    *("dist", "d"),
)
_SIZE_KEYS = "imagesize", "resolution", "cameraresolution"
_DISTORTION_KEY_PATTERN = r"dist(?!ance)|coef|^(k[1-6c]|p[12])$"
# These values may also name a hardware model, so only known projections are refused.
_MODEL_KEY_PATTERN = r"model|type|projection"
_UNSUPPORTED_MODEL_PATTERN = r"fisheye|equi|kannala|omni|doublesphere|^(kb[48]?|mei|ds|e?ucm|fov)$"
_SUPPORTED_DISTORTION_MODELS = (
    *("plumbbob", "rationalpolynomial", "radtan", "radialtangential", "brownconrady"),
    *("opencv", "none", ""),
)
_COEFFICIENT_COUNTS = 4, 5, 8, 12, 14

_Nodes = dict[str, cv2.FileNode]


@dataclass(frozen=True)
class CameraFile:
    path: Path
    intrinsics: CameraIntrinsics
    image_shape: tuple[int, int] | None  # Height and width of the images that it was calibrated on.

    def get_scaled_intrinsics(self, shape: tuple[int, int]) -> CameraIntrinsics:
        """Return the intrinsics for images of `shape`, which may be scaled uniformly."""
        estimated_shape = _estimate_image_shape(self.intrinsics.camera_matrix)
        if self.image_shape is None and _is_similar_shape(shape, estimated_shape):
            return self.intrinsics
        scale_y, scale_x = np.divide(shape, self.image_shape or estimated_shape)
        if self.image_shape is None or abs(scale_y / scale_x - 1) > _MAX_ASPECT_RATIO_ERROR:
            height, width = self.image_shape or estimated_shape.round().astype(int)
            raise LgdataError(
                f"{self.path} is for images of {width} x {height}, not {shape[1]} x {shape[0]}."
            )
        return CameraIntrinsics(
            np.diag([scale_x, scale_y, 1]) @ self.intrinsics.camera_matrix,
            self.intrinsics.distortion,
        )


def read_camera_file(path: Path) -> CameraFile:
    """Read `camera_matrix` and `distortion_coefficients` from the YAML, XML or JSON at `path`.

    Only OpenCV's pinhole model is supported. Any other projection raises `FileError`.
    """
    try:
        text = read_bytes_with_signature(path, _MAX_BYTES)[0].decode("utf-8-sig").strip()
        text = "\n".join(text.splitlines())
        if not text.startswith(("%", "<", "{")):  # OpenCV requires the directive, and ROS omits it.
            text = f"%YAML:1.0\n---\n{text.removeprefix('---')}"
        storage = cv2.FileStorage(text + "\n", cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        keys = storage.root().keys()
        nodes = {_normalize_name(key): storage.getNode(key) for key in keys}
    except (cv2.error, SystemError, UnicodeDecodeError) as error:
        raise FileError(path, "is not YAML, XML or JSON as OpenCV writes it") from error
    if len(nodes) < len(keys):
        names = [_normalize_name(key) for key in keys]
        duplicate_key = next(key for key in keys if names.count(_normalize_name(key)) > 1)
        raise FileError(path, f"has the key {duplicate_key} more than once")

    _check_projection(path, nodes)
    matrix = _get_numbers(nodes, *_MATRIX_KEYS)
    if matrix.size != 9 or not is_valid_camera_matrix(matrix.reshape(3, 3)):
        raise FileError(path, "has no top-level camera_matrix of the form fx 0 cx, 0 fy cy, 0 0 1")
    matrix = matrix.reshape(3, 3)
    intrinsics = CameraIntrinsics(matrix, _parse_distortion(path, nodes))
    return CameraFile(path, intrinsics, _parse_image_shape(path, nodes, matrix))


def _check_projection(path: Path, nodes: _Nodes) -> None:
    """Refuse `nodes` of a fisheye or omnidirectional model, whose coefficients differ."""
    for key, node in nodes.items():
        value = _normalize_name(node.string()) if node.isString() else ""
        if key == "distortionmodel":
            is_unsupported = value not in _SUPPORTED_DISTORTION_MODELS
        elif "fisheye" in key or key == "xi":  # xi is the mirror parameter of cv2.omnidir.
            is_unsupported = value not in ("false", "no") and any(_flatten_numbers(node))
        else:
            is_unsupported = bool(
                re.search(_MODEL_KEY_PATTERN, key) and re.search(_UNSUPPORTED_MODEL_PATTERN, value)
            )
        if is_unsupported:
            raise FileError(
                path,
                f"its lens model ({node.string() if value else node.name()}) is not supported: "
                "only OpenCV's pinhole model is (plumb_bob, radtan, rational_polynomial). "
                "Undistort the images first, and pass the camera matrix of the result.",
            )


def _parse_distortion(path: Path, nodes: _Nodes) -> np.ndarray | None:
    coefficients = _get_numbers(nodes, *_DISTORTION_KEYS)
    if not coefficients.size:
        for key, node in nodes.items():
            if key != "distortionmodel" and re.search(_DISTORTION_KEY_PATTERN, key):
                raise FileError(
                    path,
                    f"{node.name()} is not understood. Give the distortion as one list, "
                    "distortion_coefficients: [k1, k2, p1, p2, k3].",
                )
        return None
    if coefficients.size not in _COEFFICIENT_COUNTS or not np.isfinite(coefficients).all():
        raise FileError(path, "distortion_coefficients should be 4, 5, 8, 12 or 14 numbers")
    has_model_key = any(key == "distortionmodel" or "fisheye" in key for key in nodes)
    if coefficients.size == 4 and coefficients.any() and not has_model_key:
        raise FileError(
            path,
            "has 4 distortion coefficients and no distortion_model. If they are k1 k2 p1 p2, "
            "append 0 as k3. If they are cv2.fisheye's k1 to k4, undistort the images first.",
        )
    return coefficients


def _parse_image_shape(path: Path, nodes: _Nodes, matrix: np.ndarray) -> tuple[int, int] | None:
    """Return the height and width of the calibration images, if `nodes` state them."""
    shape = np.append(_get_numbers(nodes, "imageheight"), _get_numbers(nodes, "imagewidth"))
    if shape.size:
        if not (shape.size == 2 and (shape >= 1).all() and np.isfinite(shape).all()):
            raise FileError(path, "image_width and image_height should both be plain numbers")
        return int(shape[0]), int(shape[1])
    # These keys have no fixed order, or may describe the calibration board, so the principal
    # point must confirm them.
    size_candidates = [_get_numbers(nodes, key) for key in _SIZE_KEYS]
    size_candidates.append(np.append(_get_numbers(nodes, "height"), _get_numbers(nodes, "width")))
    estimated_shape = _estimate_image_shape(matrix)
    for candidate in size_candidates:
        if candidate.size == 2:
            shape = min(
                candidate, candidate[::-1], key=lambda size: np.abs(size - estimated_shape).sum()
            )
            if _is_similar_shape(shape, estimated_shape):
                return int(shape[0]), int(shape[1])
    return None


def _estimate_image_shape(matrix: np.ndarray) -> np.ndarray:
    """Return the (2,) height and width of an image centered on the principal point of `matrix`."""
    return 2 * matrix[1::-1, 2]


def _is_similar_shape(shape: tuple[int, int] | np.ndarray, estimated_shape: np.ndarray) -> bool:
    larger = np.maximum(shape, estimated_shape)
    return bool((larger < _MAX_SIZE_ESTIMATE_RATIO * np.minimum(shape, estimated_shape)).all())


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def _get_numbers(nodes: _Nodes, *keys: str) -> np.ndarray:
    """Return the numbers under the first of `keys` that exists, or an empty array."""
    return np.array(next((_flatten_numbers(nodes[key]) for key in keys if key in nodes), []))


def _flatten_numbers(node: cv2.FileNode) -> list[float]:
    """Return the numbers in `node`, with NaN for any other value."""
    if node.isMap():
        return _flatten_numbers(node.getNode("data"))
    if node.isSeq():
        return [value for index in range(node.size()) for value in _flatten_numbers(node.at(index))]
    return [node.real() if node.isReal() or node.isInt() else np.nan]
