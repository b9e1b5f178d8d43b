"""The architecture and the loss of the eye network."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lgdata.eye_training.examples import STATE_AMBIGUOUS
from lgdata.geometry.eye_patches import (
    CORNER_INDICES,
    EYEBALL_TO_IRIS_PX,
    LOWER_LID_INDEX,
    MESH_INDICES,
    PATCH_HEIGHT,
    PATCH_SCALE,
    PATCH_WIDTH,
    STATE_CLOSED,
    STATE_OPEN,
    UPPER_LID_INDEX,
)

_KEYPOINT_COUNT = MESH_INDICES.shape[1] + 1  # The landmarks, then the eyeball center.
_HEATMAP_STRIDE_PX = 8
_ESTIMATED_LANDMARK_WEIGHT = 0.4


def _build_conv_block(
    in_channels: int, out_channels: int, stride: int = 1, kernel_size: int = 3
) -> nn.Sequential:
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            _build_conv_block(channels, channels), _build_conv_block(channels, channels)[:2]
        )

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(x + self.layers(x))


class EyeNetwork(nn.Module):
    """A CNN that predicts the landmarks, optical axis, uncertainty and state of one eye.

    Each cell of a coarse grid predicts a heatmap logit and an offset for each keypoint. The
    keypoint is their soft-argmax, which makes it equivariant to a translation of the eye.

    The attribute names are the names of the weights in checkpoints and ONNX files.
    """

    cells: Tensor  # (2, cell count) x and y of each heatmap cell, in patch pixels

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            _build_conv_block(2, 16, 2, kernel_size=5), _build_conv_block(16, 32, 2)
        )
        self.head = nn.Linear(2, 64)  # Embeds the head direction.
        self.finer = nn.Sequential(_build_conv_block(32, 32), _build_conv_block(32, 64, 2))
        self.fine = _ResidualBlock(64)
        self.coarse = nn.Sequential(_build_conv_block(64, 96, 2), _ResidualBlock(96))
        self.context = nn.Conv2d(96, 64, 1)
        # Predicts the heatmaps and offsets.
        self.votes = nn.Sequential(_build_conv_block(64, 64), nn.Conv2d(64, 3 * _KEYPOINT_COUNT, 1))
        # Predicts the global outputs: an axis residual, the log error, and the state logits.
        self.whole = nn.Sequential(
            nn.Flatten(), nn.Linear(96 * 15, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 6)
        )
        for output_layer in (self.votes[-1], self.whole[-1]):
            nn.init.zeros_(output_layer.get_parameter("weight"))
        cell_x = torch.arange(0.0, PATCH_WIDTH, _HEATMAP_STRIDE_PX)
        cell_y = torch.arange(0.0, PATCH_HEIGHT, _HEATMAP_STRIDE_PX)
        cells = torch.stack(torch.meshgrid(cell_x, cell_y, indexing="xy")).flatten(1)
        self.register_buffer("cells", cells, persistent=False)

    def forward(
        self, patches: Tensor, head_directions: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Run the network on grayscale `patches` (n, 48, 80) and `head_directions` (n, 2).

        Returns:
            The (n, 21, 2) landmarks in pixels, the (n, 2) x and y of the optical axis, the (n,)
            logarithm of its expected error in radians, and the (n, 3) state logits.
        """
        x = patches[:, None].float()
        # The logarithmic channel gives contrast to a dark eye beside a bright nose.
        x = torch.cat([x, 60 * (x + 6).log()], dim=1)
        x = x - x.mean((2, 3), keepdim=True)
        x = x / (x.square().mean((2, 3), keepdim=True) + 0.25).sqrt()
        fine_features = self.fine(
            self.finer(self.stem(x)) + self.head(2 * head_directions)[..., None, None]
        )
        coarse_features = self.coarse(fine_features)
        context = functional.interpolate(self.context(coarse_features), scale_factor=2.0)
        fused_features = self.votes[0](fine_features + context)
        with torch.autocast(x.device.type, enabled=False):  # Subpixel offsets need float32.
            offset_heatmaps = self.votes[1](fused_features.float())
            offset_heatmaps = offset_heatmaps.reshape(-1, _KEYPOINT_COUNT, 3, self.cells.shape[1])
        cell_weights = offset_heatmaps[:, :, :1].softmax(dim=3)
        cell_keypoints = self.cells + _HEATMAP_STRIDE_PX * offset_heatmaps[:, :, 1:]
        keypoints = (cell_weights * cell_keypoints).sum(dim=3)
        global_outputs = self.whole(coarse_features).float()
        iris_offsets = keypoints[:, 0] - keypoints[:, -1]
        optical_axes = (
            iris_offsets * (PATCH_SCALE / EYEBALL_TO_IRIS_PX) + 0.1 * global_outputs[:, :2]
        )
        return keypoints[:, :-1], optical_axes, global_outputs[:, 2] - 2.3, global_outputs[:, 3:]


def compute_loss(
    outputs: tuple[Tensor, ...],
    true_landmarks: Tensor,
    true_axes: Tensor,
    true_states: Tensor,
    has_exact_landmarks: Tensor,
) -> Tensor:
    """Return the mean loss of `outputs`, from `EyeNetwork`, on a batch of `Example` labels.

    `true_axes` (n, 3) count only where `true_states` (n,) is open and the axis is not NaN.
    `true_landmarks` (n, 21, 2) count where the state is open, and less without
    `has_exact_landmarks` (n,). With it, the lids of a closed eye count too.
    """
    landmarks, optical_axes, log_errors, state_logits = outputs
    is_open = true_states == STATE_OPEN
    is_closed = true_states == STATE_CLOSED
    has_axis = is_open & true_axes[:, 0].isfinite()
    residuals = landmarks - true_landmarks
    # A landmark-based gaze model relies on the position of the iris relative to the eye corners.
    relative_iris_residuals = residuals[:, :1] - residuals[:, CORNER_INDICES].mean(
        dim=1, keepdim=True
    )
    distances = (
        torch.cat([residuals, relative_iris_residuals], dim=1).square().sum(dim=2) + 0.01
    ).sqrt()
    landmark_weights = torch.where(has_exact_landmarks, 1, _ESTIMATED_LANDMARK_WEIGHT * is_open)
    distances = distances * landmark_weights[:, None]
    landmark_errors, relative_iris_errors = distances.split([residuals.shape[1], 1], dim=1)
    axis_residuals = optical_axes - true_axes[:, :2].nan_to_num()
    axis_errors = (axis_residuals.square().sum(dim=1) + 1e-5).sqrt()
    # Its minimum is where exp(log_errors) equals the expected axis error for the patch.
    uncertainty_nll = axis_errors.detach() * (-log_errors).exp() + log_errors
    iris_loss = (
        landmark_errors[:, 0] + landmark_errors[:, 1:5].mean(dim=1) + 2 * relative_iris_errors[:, 0]
    )
    lid_loss = landmark_errors[:, 5:].mean(dim=1) + landmark_errors[:, CORNER_INDICES].mean(dim=1)
    # Patches with a low predicted error weigh more than ambiguous ones.
    sample_weights = (0.1 / log_errors.detach().exp()).clamp(0.3, 2)
    axis_loss = sample_weights * 10 * axis_errors + 0.2 * uncertainty_nll
    # A real closed eye has no exact landmarks, but its lids are known to touch.
    opening_px = (landmarks[:, LOWER_LID_INDEX, 1] - landmarks[:, UPPER_LID_INDEX, 1]).abs()
    regression_loss = (
        has_axis * axis_loss
        + is_open * sample_weights * 0.2 * iris_loss
        + (is_open | is_closed) * 0.12 * lid_loss
        + (is_closed & ~has_exact_landmarks) * 0.05 * opening_px
    ).mean()
    state_loss = functional.cross_entropy(state_logits, true_states, ignore_index=STATE_AMBIGUOUS)
    return regression_loss + state_loss
