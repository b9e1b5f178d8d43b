"""Conversion of torch weights and optimizer state to and from safetensors bytes."""

from collections.abc import Mapping

import msgspec
import torch
from safetensors.torch import load, save
from torch import Tensor
from torch.optim import Optimizer

_VALUES_KEY = "values"


def serialize_tensors(tensors: Mapping[str, Tensor]) -> bytes:
    """Serialize copies of `tensors`: safetensors rejects shared or non-contiguous memory."""
    return save(
        {
            name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for name, tensor in tensors.items()
        }
    )


def serialize_optimizer(optimizer: Optimizer) -> bytes:
    """Return the tensors in the state of `optimizer`, with its other values as MessagePack."""
    state = optimizer.state_dict()
    entries = {
        f"{index}/{name}": value
        for index, parameter_state in state["state"].items()
        for name, value in parameter_state.items()
    }
    tensors = {key: value for key, value in entries.items() if isinstance(value, Tensor)}
    other_entries = {key: value for key, value in entries.items() if key not in tensors}
    groups = [
        {name: value for name, value in group.items() if isinstance(value, int | float)}
        for group in state["param_groups"]
    ]
    packed = msgspec.msgpack.encode([other_entries, groups], enc_hook=lambda value: value.tolist())
    tensors[_VALUES_KEY] = torch.frombuffer(bytearray(packed), dtype=torch.uint8)
    return serialize_tensors(tensors)


def restore_optimizer(optimizer: Optimizer, blob: bytes) -> None:
    """Load the result of `serialize_optimizer` into `optimizer`."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    entries = load(blob)
    if _VALUES_KEY in entries:
        other_entries, groups = msgspec.msgpack.decode(entries.pop(_VALUES_KEY).numpy().data)
        entries |= other_entries
        for group, values in zip(optimizer.param_groups, groups, strict=True):
            group.update(values)
    for key, value in entries.items():
        index, name = key.split("/", 1)
        parameter = parameters[int(index)]
        if not isinstance(value, Tensor):
            restored = value
        elif value.shape == parameter.shape:
            # The fused step requires the state to have its parameter's memory format.
            restored = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
        else:
            restored = value.to(parameter.device, copy=True)
        optimizer.state[parameter][name] = restored
