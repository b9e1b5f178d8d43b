"""Reading the `.pth` files of the paper authors' scripts, and converting them to our networks."""

import hashlib
import logging
import pickle
import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from lgdata.baselines.models.definition import Model
from lgdata.baselines.models.registry import find_model
from lgdata.errors import FileError
from lgdata.geometry.face import LANDMARK_INDICES
from lgdata.geometry.normalization import NORMALIZED_SIZE_PX

log = logging.getLogger(__name__)

MAX_WEIGHTS_BYTES = 32 << 20  # The released networks have less than 2 MB.

#: The training source of each released network, by `compute_weights_checksum`.
RELEASED_WEIGHTS = {
    "7432d506afbbf9211ab80fd1cfbc0c2db7f0005a8248d735cb86ad1c9ac1e396": "gaze360",
    "52729cd8055066cc6b40e272b999642694ea220d23e7631c5d16645bc9a9e569": "gaze360",
    "b21e551bf2b8271ef3be11d40d5081cadf33f76b5b70aa608f9651909b8004f0": "gazegene",
    "8d0b17808c2a0f2b55d1eddd438e171a60d9c1b29aaf14c164ac6ece6c8a8baf": "gazegene",
    "1959a55aae14802d9078d5973aee206b2c6e17c111c1a43cb79069acebe5ec87": "eth-xgaze",
    "501549ecd97d99e7f519cd815a6d502bb1e9476078548b6e9e8f3b31e5c4b174": "eth-xgaze",
}

_LFS_POINTER_PREFIX = b"version https://git-lfs"
_PICKLE_PREFIX = b"\x80"
_ZIP_PREFIX = b"PK"
_LEFT_EYE_CORNERS = [LANDMARK_INDICES.index(33), LANDMARK_INDICES.index(133)]  # Outer, inner.
# The released networks were trained on a mean eye width of 76 to 81 px.
_FULL_SCALE_EYE_WIDTH_PX = (56, 112)
_HALF_SCALE_EYE_WIDTH_PX = (28, 56)
_MIN_STATISTICS_BATCHES = 100  # BatchNorm's running mean starts at zero, and lags the weights.
_RESIDUAL_BLOCK_COUNT = 3
_HEAD_FEATURE_COUNT = 6  # The last inputs of the siamese fusion layer.


@dataclass(frozen=True)
class _Architecture:
    model_name: str
    encoders: dict[str, tuple[str, str]]  # Our prefix: their input layer and residual blocks.
    head_prefixes: dict[str, str]  # Their prefix: ours.

    def map_prefixes(self) -> dict[str, str]:
        """Return the prefix of our weight names for each of the authors'."""
        prefixes = dict(self.head_prefixes)
        for encoder, (input_layer, blocks) in self.encoders.items():
            prefixes[input_layer] = encoder
            for index in range(_RESIDUAL_BLOCK_COUNT):  # They follow three input modules.
                prefixes[f"{blocks}.{index}.block"] = f"{encoder}.{3 + index}"
        return prefixes


_HOLISTIC = _Architecture(
    "holistic",
    {"layers.1": ("input_layer", "res_blocks")},
    {"output_head.0": "layers.2", "output_head.2": "layers.4"},
)
_SIAMESE = _Architecture(
    "siamese",
    {
        "left.1": ("left_branch.input", "left_branch.blocks"),
        "right.1": ("right_branch.input", "right_branch.blocks"),
    },
    {"fusion": "fusion"},
)


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return the state dict in the file at `path`. No code in the file is run."""
    _check_archive(path)
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise FileError(
            path,
            "holds Python objects besides tensors, and loading those can run arbitrary code. "
            "Save the weights alone, with torch.save(network.state_dict(), path).",
        ) from error
    except (RuntimeError, EOFError, ValueError) as error:
        raise FileError(path, "is a zip archive, but torch.save did not write it") from error
    if not isinstance(weights, Mapping) or not all(
        isinstance(name, str) and isinstance(tensor, Tensor) for name, tensor in weights.items()
    ):
        raise FileError(
            path,
            "is not a state dict. Save the weights alone, with "
            "torch.save(network.state_dict(), path).",
        )
    return {name: tensor.detach() for name, tensor in weights.items()}


def compute_weights_checksum(weights: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 of the values of `weights`, which saving them again does not change."""
    checksum = hashlib.sha256()
    for name in sorted(weights):
        checksum.update(weights[name].flatten().view(torch.uint8).numpy().tobytes())
    return checksum.hexdigest()


def convert_weights(path: Path, weights: Mapping[str, Tensor]) -> tuple[Model, nn.Module]:
    """Return the built-in model that `weights`, read from `path`, belong to, and its network."""
    is_siamese = any(name.startswith("left_branch.") for name in weights)
    architecture = _SIAMESE if is_siamese else _HOLISTIC
    model = find_model(architecture.model_name)
    hyperparameters = model.resolve_hyperparameters("paper", {})
    network = model.build_network(model.build_features(hyperparameters), hyperparameters).eval()
    network.load_state_dict(_rename_weights(path, weights, architecture, network.state_dict()))
    # The tensors of a state dict share their memory with the network.
    state = network.state_dict()
    input_weights = [state[f"{encoder}.0.weight"] for encoder in architecture.encoders]
    if is_siamese:
        # Their offset between the eyes precedes the head anchors, and ours follows them.
        head_weights = state["fusion.0.weight"][:, -_HEAD_FEATURE_COUNT:]
        head_weights.copy_(head_weights.roll(-2, dims=1))
        input_weights.append(head_weights)
    encoder = next(iter(architecture.encoders))
    if state[f"{encoder}.1.num_batches_tracked"] >= _MIN_STATISTICS_BATCHES:
        scale = _infer_feature_scale(path, _estimate_eye_width_px(state, encoder))
        for weight in input_weights:
            weight.mul_(scale)
    return model, network


def _check_archive(path: Path) -> None:
    """Raise unless `path` is a complete zip archive, which is the format of `torch.save`."""
    if not path.is_file():
        raise FileError(path, "is not a file" if path.exists() else "no such file")
    with path.open("rb") as file:
        header = file.read(len(_LFS_POINTER_PREFIX))
    if header.startswith(_LFS_POINTER_PREFIX):
        raise FileError(
            path, "is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository."
        )
    if header.startswith(_PICKLE_PREFIX):
        raise FileError(
            path,
            "is a Python pickle, as the authors' XGBoost files are. Loading a pickle can run "
            "arbitrary code, so lgdata never does. Import one of their .pth networks, or train "
            "the trees with `lgdata train xgboost`.",
        )
    if not header.startswith(_ZIP_PREFIX):
        raise FileError(
            path, "is not a PyTorch weights file. From GitHub, download the raw file, not its page."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WEIGHTS_BYTES:
                raise FileError(
                    path, f"holds more than {MAX_WEIGHTS_BYTES >> 20} MB, unlike a landmark network"
                )
            # torch.load does not verify the CRCs.
            if corrupt_member := archive.testzip():
                raise zipfile.BadZipFile(corrupt_member)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise FileError(path, "is truncated or corrupt. Download it again.") from error


def _rename_weights(
    path: Path,
    weights: Mapping[str, Tensor],
    architecture: _Architecture,
    expected_weights: Mapping[str, Tensor],
) -> dict[str, Tensor]:
    """Return `weights` under our names. Raise unless they match `expected_weights` in shape."""
    prefixes = architecture.map_prefixes()
    prefix_pattern = re.compile("|".join(map(re.escape, prefixes)))
    mismatch = "is neither of the paper's two networks with its default landmarks and sizes"
    renamed = {}
    for name, tensor in weights.items():
        match = prefix_pattern.match(name)
        new_name = prefixes[match[0]] + name[match.end() :] if match else ""
        if new_name not in expected_weights:
            raise FileError(path, f"{mismatch}: it has the unexpected tensor {name!r}")
        expected_shape = tuple(expected_weights[new_name].shape)
        if tensor.shape != expected_shape:
            raise FileError(
                path,
                f"{mismatch}: {name} has the shape {tuple(tensor.shape)}, not {expected_shape}",
            )
        if not tensor.isfinite().all():
            raise FileError(path, f"has values that are not finite in {name}")
        renamed[new_name] = tensor
    if len(renamed) < len(expected_weights):
        raise FileError(
            path, f"{mismatch}: it has {len(renamed)} tensors, not {len(expected_weights)}"
        )
    return renamed


def _estimate_eye_width_px(state: Mapping[str, Tensor], encoder: str) -> float:
    """Return the mean width of the left eye in the training data of `encoder` in `state`.

    The first BatchNorm stores the mean output of the first linear layer, which has more outputs
    than inputs. The mean input is therefore the solution of a least-squares problem.
    """
    weight = state[f"{encoder}.0.weight"].double()
    mean_output = (state[f"{encoder}.1.running_mean"] - state[f"{encoder}.0.bias"]).double()
    mean_landmarks = (torch.linalg.pinv(weight) @ mean_output).reshape(-1, 2)
    outer_x, inner_x = mean_landmarks[_LEFT_EYE_CORNERS, 0].tolist()
    return (inner_x - outer_x) * NORMALIZED_SIZE_PX


def _infer_feature_scale(path: Path, eye_width_px: float) -> float:
    """Return the factor from our features to those that had a mean of `eye_width_px`."""
    if _HALF_SCALE_EYE_WIDTH_PX[0] <= eye_width_px < _HALF_SCALE_EYE_WIDTH_PX[1]:
        log.warning(
            "%s was trained on landmarks at half scale (a mean eye width of %.0f px), as the "
            "authors' scripts store those of 224 px patches. It is converted to the 448 px frame.",
            path,
            eye_width_px,
        )
        return 0.5
    if not _FULL_SCALE_EYE_WIDTH_PX[0] <= eye_width_px <= _FULL_SCALE_EYE_WIDTH_PX[1]:
        raise FileError(
            path,
            f"was not trained on the paper's features: its BatchNorm statistics imply a mean eye "
            f"width of {eye_width_px:.0f} px, and about 80 is expected. Its script had other "
            "landmarks or another SCALE_FACTOR, or its training did not converge.",
        )
    return 1
