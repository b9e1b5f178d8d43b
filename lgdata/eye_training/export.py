"""ONNX export of the eye network."""

import torch
from torch import Tensor, nn

from lgdata.baselines.training.export import convert_to_onnx
from lgdata.detect.eyes.network import STATE_OUTPUT_NAME
from lgdata.eye_training.network import EyeNetwork
from lgdata.geometry.eye_patches import (
    LOWER_LID_INDEX,
    PATCH_CONTEXT_SCALE,
    PATCH_HEIGHT,
    PATCH_SCALE,
    PATCH_WIDTH,
    UPPER_LID_INDEX,
)
from lgdata.geometry.normalization import NORMALIZED_DISTANCE_MM, NORMALIZED_FOCAL_LENGTH_PX

_MM_PER_PATCH_PX = (
    PATCH_SCALE * PATCH_CONTEXT_SCALE * NORMALIZED_DISTANCE_MM / NORMALIZED_FOCAL_LENGTH_PX
)
# Between the openings that the training labels call closed and open.
_MIN_OPENING_MM = 1.9
_OPENING_TRANSITION_MM = 0.25


class _InferenceNetwork(nn.Module):
    """Converts log errors and logits to errors and probabilities."""

    def __init__(self, network: EyeNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, grey: Tensor, head: Tensor) -> tuple[Tensor, ...]:
        """Run the network on the ONNX inputs: patches `grey`, and head directions `head`."""
        landmarks, optical_axes, log_errors, state_logits = self.network(grey, head)
        opening_px = landmarks[:, LOWER_LID_INDEX, 1:] - landmarks[:, UPPER_LID_INDEX, 1:]
        probabilities = compute_state_probabilities(state_logits, _MM_PER_PATCH_PX * opening_px)
        return landmarks, optical_axes, log_errors.exp(), probabilities


def compute_state_probabilities(state_logits: Tensor, openings_mm: Tensor) -> Tensor:
    """Return the (n, 3) probabilities of open, closed and occluded from (n, 3) `state_logits`.

    The lashes of a closed eye resemble an iris behind lowered lids. An eye that is classified as
    open therefore counts as closed if its lids' `openings_mm` (n, 1) is too small to show an iris.
    """
    probabilities = state_logits.softmax(dim=1)
    is_narrow = torch.sigmoid((_MIN_OPENING_MM - openings_mm) / _OPENING_TRANSITION_MM)
    return probabilities + is_narrow * probabilities[:, :1] * torch.tensor([-1.0, 1, 0])


def export_eye_network(network: EyeNetwork) -> bytes:
    """Move `network` to the CPU, and return it as the ONNX file that `lgdata.detect.eyes` runs."""
    example_inputs = {
        "grey": torch.zeros(2, PATCH_HEIGHT, PATCH_WIDTH, dtype=torch.uint8),
        "head": torch.zeros(2, 2),
    }
    network = network.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    output_names = ["points", "axes", "errors", STATE_OUTPUT_NAME]
    model = convert_to_onnx(_InferenceNetwork(network).eval(), example_inputs, output_names)
    return model.SerializeToString()
