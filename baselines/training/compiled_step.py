"""The forward and backward pass of a built-in MLP, traced once and run as one OpenVINO graph.

In eager mode, these networks spend most of a step dispatching several hundred small operators.
torch's autograd derives the backward pass during tracing, and OpenVINO needs no C++ compiler.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode

from lgdata.baselines.training.forward_pass import ForwardPass
from lgdata.detect.runtime import Network, convert_torch_graph

_RANDOM_LEVEL_COUNT = 2**16  # Each random value has 16 bits.
_RANDOM_VALUES_PER_WORD = 4  # Of 64 bits.
_MAX_RELATIVE_ERROR = 1e-2  # Of each output's norm. The arccosine amplifies float32 rounding.


class CompiledStep:
    """Computes the gradient for batches of one shape, and updates the BatchNorm statistics.

    Args:
        network: In its training mode. Its frozen weights and other buffers become constants.
        flat_weights: The vector that the trainable parameters of `network` are views of.
        forward_pass: Computes the loss.
        inputs: An example of the network's inputs.
        gaze: An example of the (n, 3) unit gaze.
    """

    def __init__(
        self,
        network: nn.Module,
        flat_weights: Tensor,
        forward_pass: ForwardPass,
        inputs: Sequence[Tensor],
        gaze: Tensor,
    ) -> None:
        self.row_count = len(gaze)
        self._network = network
        self._forward_pass = forward_pass
        self._flat_weights = flat_weights
        self._parameters = {
            name: tensor for name, tensor in network.named_parameters() if tensor.requires_grad
        }
        layers = {
            name: layer
            for name, layer in network.named_modules()
            if isinstance(layer, nn.BatchNorm1d) and layer.training
        }
        self._statistics = _select_buffers(layers, "running_mean", "running_var")
        self._counters = _select_buffers(layers, "num_batches_tracked")
        self._flat_statistics = flatten_tensors(list(self._statistics.values()))
        self._flat_counters = flatten_tensors(list(self._counters.values()))
        self._generator = np.random.SFC64(0)
        self._random_shapes: list[torch.Size] = []
        batch = [gaze, *(tensor.contiguous() for tensor in inputs)]
        self._compute_outputs(self._record_shape, flat_weights, self._flat_statistics, *batch)
        self._random_count = sum(map(math.prod, self._random_shapes))

        arguments = self._list_arguments(inputs, gaze)
        tensors = [torch.from_numpy(array) for array in arguments]
        decompositions: dict[Any, Any] = torch.export.default_decompositions().materialize()
        graph = make_fx(lambda *tensors: self._trace_step(*tensors), decompositions)(*tensors)
        model = convert_torch_graph(graph)
        self._graph = Network(lambda: model, torch.get_num_threads())
        # The conversion may drop an unused input, such as the random values without dropout.
        input_names = {name for port in model.inputs for name in port.get_names()}
        placeholders = graph.graph.find_nodes(op="placeholder")
        self._is_argument_used = [node.name in input_names for node in placeholders]
        #: Whether the compiled graph agrees with torch on the example batch.
        self.is_verified = all(
            np.linalg.norm(actual - expected.numpy()) <= _MAX_RELATIVE_ERROR * expected.norm()
            for actual, expected in zip(
                self._run_graph(arguments), self._trace_step(*tensors), strict=True
            )
        )

    def set_seed(self, seed: int) -> None:
        self._generator = np.random.SFC64(seed)

    def compute_gradient(self, inputs: Sequence[Tensor], gaze: Tensor) -> tuple[Tensor, Tensor]:
        """Set `flat_weights.grad`. Return the loss, and the mean angular error in radians."""
        outputs = self._run_graph(self._list_arguments(inputs, gaze))
        gradient, values = map(torch.from_numpy, outputs)
        self._flat_weights.grad = gradient
        self._flat_statistics.copy_(values[2:])
        self._flat_counters += 1
        return values[0], values[1]

    def _run_graph(self, arguments: list[np.ndarray]) -> tuple[np.ndarray, ...]:
        return self._graph.infer(list(compress(arguments, self._is_argument_used)))

    def _list_arguments(self, inputs: Sequence[Tensor], gaze: Tensor) -> list[np.ndarray]:
        words = self._generator.random_raw(self._random_count // _RANDOM_VALUES_PER_WORD + 1)
        # OpenVINO has only slow reference kernels for int16.
        random_values = words.view(np.uint16)[: self._random_count].astype(np.float32)
        tensors = (self._flat_weights, self._flat_statistics, gaze, *inputs)
        return [random_values, *(tensor.contiguous().numpy() for tensor in tensors)]

    def _record_shape(self, shape: torch.Size) -> Tensor:
        self._random_shapes.append(shape)
        return torch.ones(shape)

    def _trace_step(self, random_values: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        parts = iter(_split_vector(random_values, self._random_shapes))
        return self._compute_outputs(lambda _: next(parts) / _RANDOM_LEVEL_COUNT, *tensors)

    def _compute_outputs(
        self,
        draw_uniform: Callable[[torch.Size], Tensor],
        flat_weights: Tensor,
        flat_statistics: Tensor,
        gaze: Tensor,
        *inputs: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the flat gradient, and a vector of the loss, the error and the new statistics."""
        weights = {
            name: tensor.detach().requires_grad_()
            for name, tensor in _unflatten_tensors(flat_weights, self._parameters).items()
        }
        statistics = _unflatten_tensors(flat_statistics, self._statistics)
        counters = {name: torch.zeros((), dtype=torch.long) for name in self._counters}
        state = weights | statistics | counters
        with _PureOperators(draw_uniform) as mode:
            predicted_gaze = torch.func.functional_call(self._network, state, inputs)
        loss, error = self._forward_pass.compute_losses(predicted_gaze, gaze)
        gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
        new_statistics = [mode.updates[id(tensor)] for tensor in statistics.values()]
        values = torch.cat([loss[None], error[None], *new_statistics]).detach()
        return torch.cat([gradient.flatten() for gradient in gradients]), values


class _PureOperators(TorchFunctionMode):
    """Replaces the operators that read a random generator or write to a buffer.

    Random values come from `draw_uniform`, so that they are inputs of the graph. `updates` has
    the new running statistics, by the `id` of the old ones.
    """

    def __init__(self, draw_uniform: Callable[[torch.Size], Tensor]) -> None:
        super().__init__()
        self._draw_uniform = draw_uniform
        self.updates: dict[int, Tensor] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.rand_like:
            return self._draw_uniform(args[0].shape)
        if func is nn.functional.dropout and kwargs["training"] and kwargs["p"]:
            is_kept = self._draw_uniform(args[0].shape) >= kwargs["p"]
            return args[0] * (is_kept / (1 - kwargs["p"]))
        if func is nn.functional.batch_norm and kwargs["training"]:
            return self._normalize_batch(*args, **kwargs)
        return func(*args, **kwargs)

    def _normalize_batch(
        self, batch: Tensor, running_mean: Tensor, running_variance: Tensor, **options: Any
    ) -> Tensor:
        """Normalize the (n, k) `batch`. OpenVINO's own operator has no training mode."""
        mean = batch.mean(dim=0)
        centered = batch - mean
        variance = (centered * centered).mean(dim=0)
        unbiased_variance = variance * (len(batch) / (len(batch) - 1))
        for old, new in ((running_mean, mean), (running_variance, unbiased_variance)):
            self.updates[id(old)] = old + options["momentum"] * (new - old)
        scale = (variance + options["eps"]).rsqrt() * options["weight"]
        return centered * scale + options["bias"]


def flatten_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """Make `tensors` views of one new vector, which one operator can then update, and return it."""
    if not tensors:
        return torch.empty(0)
    vector = nn.utils.parameters_to_vector(tensors).detach()
    nn.utils.vector_to_parameters(vector, tensors)
    return vector


def _select_buffers(layers: dict[str, nn.BatchNorm1d], *names: str) -> dict[str, Tensor]:
    return {
        f"{layer_name}.{name}": layer.get_buffer(name)
        for layer_name, layer in layers.items()
        for name in names
    }


def _unflatten_tensors(vector: Tensor, templates: Mapping[str, Tensor]) -> dict[str, Tensor]:
    shapes = [template.shape for template in templates.values()]
    return dict(zip(templates, _split_vector(vector, shapes), strict=True))


def _split_vector(vector: Tensor, shapes: Sequence[torch.Size]) -> list[Tensor]:
    parts = vector.split([math.prod(shape) for shape in shapes]) if shapes else ()
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
