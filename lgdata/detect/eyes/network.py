"""Batched inference of the eye network."""

from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lgdata.detect.model_files import find_eye_network_path
from lgdata.geometry.eye_patches import PATCH_HEIGHT, PATCH_WIDTH

if TYPE_CHECKING:
    from lgdata.detect.runtime import Network, ov

_FULL_BATCH_SIZE = 16
_REMAINDER_BATCH_SIZE = 2  # The eyes of one face.
#: The name of the state output in a network that was trained on real occlusion and blur. The
#: networks of lgdata 0.3 name it `chances`.
STATE_OUTPUT_NAME = "state_probabilities"


class EyeNetworkOutput(NamedTuple):
    """Predictions for n patches, in each patch's own axes."""

    landmarks: np.ndarray  # (n, 21, 2) patch pixels
    optical_axes: np.ndarray  # (n, 2) x and y of the unit vector
    axis_errors: np.ndarray  # (n,) expected angular error of the optical axis, radians
    state_probabilities: np.ndarray  # (n, 3) open, closed and occluded


def run_eye_network(
    network_id: str, patches: np.ndarray, head_directions: np.ndarray
) -> EyeNetworkOutput:
    """Run the eye network `network_id` on (n, 48, 80) uint8 `patches`.

    `head_directions` are (n, 2): x and y of the head direction, in each patch's axes.
    """
    patch_count = len(patches)
    batch_outputs = []
    start = 0
    while start < patch_count:
        has_full_batch = patch_count - start >= _FULL_BATCH_SIZE
        batch_size = _FULL_BATCH_SIZE if has_full_batch else _REMAINDER_BATCH_SIZE
        # If `patch_count` is odd, the last batch is padded with the first patch.
        indices = np.arange(start, start + batch_size) % patch_count
        inputs = [patches[indices], head_directions[indices].astype(np.float32)]
        batch_outputs.append(_load_network(network_id, batch_size).infer(inputs))
        start += batch_size
    outputs = [np.concatenate(arrays, dtype=float) for arrays in zip(*batch_outputs, strict=True)]
    return EyeNetworkOutput(*(output[:patch_count] for output in outputs))


@cache
def needs_visibility_checks(network_id: str) -> bool:
    """Return whether `network_id` relies on `lgdata.extraction.visibility` to detect occlusion."""
    # ONNX stores names as plain strings, and parsing the file would slow down every start.
    return STATE_OUTPUT_NAME.encode() not in find_eye_network_path(network_id).read_bytes()


@cache
def _load_network(network_id: str, batch_size: int) -> Network:
    # A build's main process imports this module, and should not pay for importing OpenVINO.
    from lgdata.detect.runtime import Network

    path = find_eye_network_path(network_id)
    input_shapes = {"grey": [batch_size, PATCH_HEIGHT, PATCH_WIDTH], "head": [batch_size, 2]}
    build_model = partial(_build_model, path.read_bytes(), input_shapes)
    return Network(build_model, cache_name=f"{path.stem}-{batch_size}")


def _build_model(content: bytes, input_shapes: dict[str, list[int]]) -> ov.Model:
    from lgdata.detect.runtime import read_model

    model = read_model(content)
    model.reshape(input_shapes)
    return model
