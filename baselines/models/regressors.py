"""Inference with a trained model. Networks run on OpenVINO, so they do not need torch."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lgdata.baselines.models.column_features import ColumnFeatures
from lgdata.baselines.models.definition import Estimator
from lgdata.baselines.models.features import Features
from lgdata.concurrency.cpus import get_cpu_count
from lgdata.errors import FileError, LgdataError, require_extra

if TYPE_CHECKING:
    from lgdata.detect.runtime import Network

#: Maps (n, k) features to (n, 3) gaze of any length. It is thread-safe.
Regressor = Callable[[Any], np.ndarray]

# Larger batches would not fit in the CPU cache.
_LANDMARK_BATCH_SIZE = 512
_MESH_BATCH_SIZE = 64
_IMAGE_BATCH_SIZE = 16
_MAX_LANDMARK_WIDTH = 512  # Features in a row.


def get_inference_batch_size(features: Features) -> int:
    """Return the number of rows with `features` that a network should process at once."""
    if features.is_image_input:
        return _IMAGE_BATCH_SIZE
    # Attention over the mesh takes megabytes for each row.
    return _MESH_BATCH_SIZE if features.width > _MAX_LANDMARK_WIDTH else _LANDMARK_BATCH_SIZE


def _load_network(path: Path, thread_count: int) -> Network:
    from lgdata.detect.runtime import Network, read_model

    try:
        # Reading from bytes keeps OpenVINO from following a reference to an external data file.
        model = read_model(path.read_bytes())
    except RuntimeError as error:
        raise FileError(path, "is not a network that OpenVINO can read") from error
    return Network(lambda: model, thread_count)


def run_onnx_file(path: Path, inputs: list[np.ndarray]) -> np.ndarray:
    """Return the first output of the ONNX model at `path` for one batch of `inputs`."""
    return _load_network(path, thread_count=1).infer(inputs)[0]


def load_network_regressor(
    path: Path, features: Features, non_nullable_columns: Sequence[str] = ()
) -> Regressor:
    """Load the ONNX network at `path`, whose inputs are the blocks of `features`.

    NaN in one of `non_nullable_columns` is an error: OpenVINO's ReLU would turn it into a number.
    """
    batch_size = get_inference_batch_size(features)
    network = _load_network(path, get_cpu_count() if features.is_image_input else 1)

    def predict_gaze(feature_values: Any) -> np.ndarray:
        if isinstance(features, ColumnFeatures):
            features.check_nulls(feature_values, non_nullable_columns)
        batches = (
            np.asarray(feature_values[start : start + batch_size])
            for start in range(0, len(feature_values), batch_size)
        )
        return np.concatenate([network.infer(features.split(batch))[0] for batch in batches])

    return predict_gaze


def load_xgboost_regressor(path: Path) -> Regressor:
    """Load the UBJSON booster at `path` for inference on the CPU."""
    require_extra("baselines", "xgboost")
    import xgboost

    try:
        booster = xgboost.Booster({"device": "cpu"}, model_file=bytearray(path.read_bytes()))
    except xgboost.core.XGBoostError as error:
        raise FileError(path, "is not a model that XGBoost can read") from error
    return booster.inplace_predict


def create_estimator_regressor(estimator: Estimator) -> Regressor:
    """Wrap `estimator.predict` with a lock and with validation of its output."""
    lock = threading.Lock()

    def predict_gaze(feature_values: np.ndarray) -> np.ndarray:
        with lock:
            gaze = np.asarray(estimator.predict(feature_values), float)
        row_count = len(feature_values)
        if gaze.shape != (row_count, 3) or not np.isfinite(gaze).all():
            raise LgdataError(
                f"{type(estimator).__name__}.predict should return {row_count} finite gaze "
                f"vectors, of shape (n, 3). It returned the shape {gaze.shape}, with "
                f"{np.isnan(gaze).sum()} NaN."
            )
        zero_count = np.count_nonzero(~gaze.any(axis=1))
        if zero_count:
            raise LgdataError(
                f"{type(estimator).__name__}.predict returned the zero vector, which has no "
                f"direction, for {zero_count} of {row_count} rows."
            )
        return gaze

    return predict_gaze


def summarize_error(error: Exception) -> str:
    """Return one line about an `error` from a model's code, for use inside a message."""
    message = error.cause if isinstance(error, FileError) else str(error)
    first_line = message.strip().partition("\n")[0].rstrip(".")
    return first_line if isinstance(error, LgdataError) else f"{type(error).__name__}: {first_line}"
