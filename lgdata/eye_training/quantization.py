"""Post-training int8 quantization of the eye network, which makes it about 1.5 times as fast."""

import os
import tempfile
from pathlib import Path

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read on import.

from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantType,
    quant_pre_process,
    quantize_static,
)

# The stem's inputs have the widest range, and the last convolution gives the subpixel offsets.
_QUANTIZED_CONVOLUTIONS = slice(2, -1)


class _PatchReader(CalibrationDataReader):
    def __init__(self, patches: np.ndarray, head_directions: np.ndarray) -> None:
        self._batches = iter([{"grey": patches, "head": head_directions.astype(np.float32)}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._batches, None)


def quantize_eye_network(content: bytes, patches: np.ndarray, head_directions: np.ndarray) -> bytes:
    """Return the float32 ONNX file `content` with int8 inputs and weights in its convolutions.

    The range of each input is calibrated on a few hundred (n, 48, 80) uint8 `patches` and their
    (n, 2) `head_directions`.
    """
    model = onnx.load_model_from_string(content)
    convolution_names = [node.name for node in model.graph.node if node.op_type == "Conv"]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "network.onnx"
        # Optimization would add operators that only ONNX Runtime has.
        quant_pre_process(model, path, skip_optimization=True, skip_symbolic_shape=True)
        quantize_static(
            path,
            path,
            _PatchReader(patches, head_directions),
            nodes_to_quantize=convolution_names[_QUANTIZED_CONVOLUTIONS],
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            per_channel=True,
            # With 7-bit weights, AVX2's 16-bit sums cannot saturate, so they equal other CPUs'.
            reduce_range=True,
            extra_options={"OpTypesToExcludeOutputQuantization": ["Conv"]},
        )
        return path.read_bytes()
