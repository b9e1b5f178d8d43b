"""The training loop and the checkpoints of the eye network."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from lgdata.baselines.training.checkpoints import Checkpoint, TrainingState
from lgdata.baselines.training.torch_state import (
    restore_optimizer,
    serialize_optimizer,
    serialize_tensors,
)
from lgdata.baselines.training.torch_trainer import resolve_device
from lgdata.concurrency.cpus import get_cpu_count
from lgdata.concurrency.progress import create_progress_bar
from lgdata.detect.runtime import HAS_BFLOAT16
from lgdata.eye_training.augmentation import augment_example
from lgdata.eye_training.export import export_eye_network
from lgdata.eye_training.muon import Muon
from lgdata.eye_training.network import EyeNetwork, compute_loss
from lgdata.eye_training.quantization import quantize_eye_network

_BATCH_SIZE = 96
_ADAMW_LEARNING_RATE = 4e-3
_MUON_LEARNING_RATE = 0.02
_WARMUP_STEP_COUNT = 100
_DECAY_FRACTION = 0.7  # The learning rates decay linearly over this final fraction of the steps.
_MAX_ADAMW_TENSOR_SIZE = 4500  # Muon optimizes the parameters that have more elements.
_CHECKPOINT_INTERVAL_SECONDS = 20
# Unwarped real eyes all look at the camera. They join the batches only after this fraction of the
# steps, when the network has learned how eyes move, so that it does not take "real" for "frontal".
_FRONTAL_START_FRACTION = 0.62
_FRONTAL_EXAMPLES_PER_BATCH = 3
_CALIBRATION_BATCH_COUNT = 4
_MAX_LOADER_WORKER_COUNT = 8  # Enough to keep a GPU busy.


def fit_eye_network(
    example_paths: Sequence[Path],
    frontal_example_path: Path,
    negative_patches: np.ndarray,
    step_count: int,
    device_name: str | None,
    checkpoint: Checkpoint,
) -> bytes:
    """Train for `step_count` steps, resuming from `checkpoint`, and return a quantized ONNX file.

    `example_paths` and `frontal_example_path` are arrays of `EXAMPLE_DTYPE`. The latter has real
    eyes that look at the camera. `negative_patches` serve as occluders.
    """
    device = resolve_device(device_name)
    is_cpu = device.type == "cpu"
    torch.manual_seed(0)
    network = EyeNetwork().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizers = _create_optimizers(network)
    completed_step_count = _restore_checkpoint(checkpoint, network, optimizers)
    last_save_time = time.monotonic()

    steps = range(completed_step_count, step_count)
    dataset = _AugmentedBatches(example_paths, frontal_example_path, negative_patches, step_count)
    batches = DataLoader(
        dataset,
        batch_size=None,
        sampler=steps,
        num_workers=0 if is_cpu else min(get_cpu_count() - 1, _MAX_LOADER_WORKER_COUNT),
    )
    with create_progress_bar(
        "training", step_count, "steps", initial=completed_step_count
    ) as progress_bar:
        for step, batch in zip(steps, batches, strict=True):
            patches, landmarks, optical_axes, head_directions, states, has_exact_landmarks = (
                tensor.to(device) for tensor in batch
            )
            network.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, HAS_BFLOAT16 and is_cpu):
                outputs = network(patches, head_directions)
            compute_loss(outputs, landmarks, optical_axes, states, has_exact_landmarks).backward()
            schedule_factor = min(
                (step + 1) / _WARMUP_STEP_COUNT, 1, (1 - step / step_count) / _DECAY_FRACTION
            )
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * schedule_factor
                optimizer.step()
            is_last_step = step + 1 == step_count
            if is_last_step or time.monotonic() - last_save_time > _CHECKPOINT_INTERVAL_SECONDS:
                _save_checkpoint(checkpoint, network, optimizers, step + 1)
                last_save_time = time.monotonic()
            progress_bar.update()
    calibration_batches = [dataset[step] for step in range(_CALIBRATION_BATCH_COUNT)]
    patches, _, _, head_directions, _, _ = map(torch.cat, zip(*calibration_batches, strict=True))
    return quantize_eye_network(
        export_eye_network(network), patches.numpy(), head_directions.numpy()
    )


def _create_optimizers(network: nn.Module) -> list[torch.optim.Optimizer]:
    """Return AdamW for the small parameters of `network`, and Muon for the large ones."""
    parameters = list(network.parameters())
    small_parameters = [tensor for tensor in parameters if tensor.numel() <= _MAX_ADAMW_TENSOR_SIZE]
    large_parameters = [tensor for tensor in parameters if tensor.numel() > _MAX_ADAMW_TENSOR_SIZE]
    return [
        torch.optim.AdamW(small_parameters, _ADAMW_LEARNING_RATE, weight_decay=0.02, fused=True),
        Muon(large_parameters, _MUON_LEARNING_RATE, weight_decay=0.03),
    ]


@dataclass
class _AugmentedBatches(Dataset):
    """The batch of each step. It depends only on the step, so that resuming changes nothing."""

    example_paths: Sequence[Path]
    frontal_example_path: Path
    negative_patches: np.ndarray
    step_count: int

    @cached_property
    def example_arrays(self) -> list[np.ndarray]:
        """The files, which each worker process maps into memory. The frontal one is last."""
        paths = [*self.example_paths, self.frontal_example_path]
        return [np.asarray(np.load(path, mmap_mode="r")) for path in paths]

    def __getitem__(self, step: int) -> list[Tensor]:
        """Return one tensor for each field of `Example`."""
        rng = np.random.default_rng([step, 10])
        array_indices = rng.integers(len(self.example_paths), size=_BATCH_SIZE)
        if step >= _FRONTAL_START_FRACTION * self.step_count:
            array_indices[:_FRONTAL_EXAMPLES_PER_BATCH] = -1
        examples = []
        for array_index in array_indices:
            records = self.example_arrays[array_index]
            record = records[rng.integers(len(records))]
            examples.append(augment_example(record, self.negative_patches, rng))
        tensors = [torch.from_numpy(np.array(column)) for column in zip(*examples, strict=True)]
        return [tensor.float() if tensor.is_floating_point() else tensor for tensor in tensors]


def _save_checkpoint(
    checkpoint: Checkpoint,
    network: nn.Module,
    optimizers: Iterable[torch.optim.Optimizer],
    step_count: int,
) -> None:
    blobs = {type(optimizer).__name__: serialize_optimizer(optimizer) for optimizer in optimizers}
    blobs["weights"] = serialize_tensors(network.state_dict())
    checkpoint.save_state(TrainingState(step_count, blobs))


def _restore_checkpoint(
    checkpoint: Checkpoint, network: nn.Module, optimizers: Iterable[torch.optim.Optimizer]
) -> int:
    """Load `checkpoint` if it is valid, and return the number of completed steps."""
    state = checkpoint.load_state()
    if state is None:
        return 0
    network.load_state_dict(load(state.blobs["weights"]))
    for optimizer in optimizers:
        restore_optimizer(optimizer, state.blobs[type(optimizer).__name__])
    return state.step_count
