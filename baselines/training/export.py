"""Writing networks as ONNX, and verifying the files against the torch network."""

import copy
import logging
import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxscript.optimizer
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from torch import Tensor, nn

from lgdata.baselines.models.column_features import ColumnFeatures, flatten_row_shape
from lgdata.baselines.models.features import Features
from lgdata.baselines.models.regressors import (
    load_network_regressor,
    run_onnx_file,
    summarize_error,
)
from lgdata.baselines.records import NETWORK_ONNX_FILE, STANDALONE_ONNX_FILE
from lgdata.errors import LgdataError
from lgdata.geometry.directions import angular_error

log = logging.getLogger(__name__)

_OPSET_VERSION = 18
_MAX_EXPORT_ERROR_DEG = 0.1
_EXAMPLE_ROW_COUNT = 2  # With one row, the exporter would fix the batch size.
_PROBE_MAGNITUDE_PX = 1024.0  # Large, so that subtracting the bias loses no precision.
_ROW_TENSOR = "row/numbers"  # (n, k): all input columns, concatenated.
_TRACED_MODELS: dict[str, onnx.ModelProto] = {}  # By architecture key.

_Subgraph = tuple[list[onnx.NodeProto], dict[str, np.ndarray]]  # Nodes, and constants by name.


def convert_to_onnx(
    network: nn.Module,
    example_inputs: dict[str, Tensor],
    output_names: Sequence[str],
    architecture_key: str | None = None,
) -> onnx.ModelProto:
    """Export `network`, traced on `example_inputs`, with a dynamic batch size and no file paths.

    Networks with the same `architecture_key` differ only in their `state_dict`, so this process
    traces only the first.
    """
    if architecture_key is None:
        model = _trace_network(network, example_inputs, output_names, optimize=True)
    else:
        if architecture_key not in _TRACED_MODELS:
            _TRACED_MODELS[architecture_key] = _trace_network(
                network, example_inputs, output_names, optimize=False
            )
        model = copy.deepcopy(_TRACED_MODELS[architecture_key])
        weights = network.state_dict()
        for initializer in model.graph.initializer:
            if initializer.name in weights:
                array = weights[initializer.name].numpy()
                initializer.CopyFrom(numpy_helper.from_array(array, initializer.name))
        model = onnxscript.optimizer.optimize(model)
    # The exporter records the source file and line of each operation.
    graph = model.graph
    for proto in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del proto.metadata_props[:]
    del graph.value_info[:]
    return model


def _trace_network(
    network: nn.Module,
    example_inputs: dict[str, Tensor],
    output_names: Sequence[str],
    *,
    optimize: bool,
) -> onnx.ModelProto:
    """Return the graph of `network`. With `optimize`, its weights are merged and renamed."""
    batch_dimension = torch.export.Dim("rows")
    exporter_logger = logging.getLogger("torch.onnx")
    previous_level = exporter_logger.level
    exporter_logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network,
                tuple(
                    tensor.clone(memory_format=torch.contiguous_format)
                    for tensor in example_inputs.values()
                ),
                input_names=list(example_inputs),
                output_names=list(output_names),
                dynamic_shapes=[{0: batch_dimension} for _ in example_inputs],
                opset_version=_OPSET_VERSION,
                dynamo=True,
                optimize=optimize,
                verbose=False,
            )
    finally:
        exporter_logger.setLevel(previous_level)
    assert program
    return program.model_proto


def export_network(
    network: nn.Module,
    model_name: str,
    features: Features,
    columns: dict[str, np.ndarray],
    output_directory: Path,
    architecture_key: str | None = None,
) -> None:
    """Write `network.onnx` and `model.onnx`, and compare each with `network` on `columns`.

    A run predicts through `network.onnx`, so a mismatch there is an error. `model.onnx` takes a
    table's columns and returns unit gaze. It is omitted, with a warning, if it does not match.
    `architecture_key` is as for `convert_to_onnx`.
    """
    values = features.of(columns)
    with torch.no_grad():
        expected = network(*features.split(torch.tensor(values))).numpy()

    example = torch.tensor(np.resize(values, (_EXAMPLE_ROW_COUNT, *values.shape[1:])))
    # In `model.onnx`, the columns' own names are those of the flat inputs.
    prefix = "input/" if isinstance(features, ColumnFeatures) else ""
    input_names = [prefix + name for name in features.blocks]
    example_inputs = dict(zip(input_names, features.split(example), strict=True))
    network_path = output_directory / NETWORK_ONNX_FILE
    try:
        model = convert_to_onnx(network, example_inputs, ["direction"], architecture_key)
        network_path.write_bytes(model.SerializeToString())
        _check_predictions(load_network_regressor(network_path, features)(values), expected)
    except (LgdataError, RuntimeError) as error:
        raise LgdataError(
            f"{model_name} cannot be exported as {NETWORK_ONNX_FILE}, so no run was saved: "
            f"{summarize_error(error)}. In evaluation mode, the network must be deterministic, "
            "treat each row independently, and use operators that ONNX and OpenVINO support."
        ) from error

    standalone_path = output_directory / STANDALONE_ONNX_FILE
    try:
        _add_standalone_interface(model.graph, features)
        standalone_path.write_bytes(model.SerializeToString())
        _check_predictions(_run_standalone_model(standalone_path, features, columns), expected)
    except OSError:
        raise
    except Exception as error:  # The user's `Features.pairs` may reject the probe rows in any way.
        standalone_path.unlink(missing_ok=True)
        log.warning(
            "The run has no %s, which needs features that are linear in the table's columns: %s. "
            "Without lgdata, compute the features yourself and use %s.",
            STANDALONE_ONNX_FILE,
            summarize_error(error),
            NETWORK_ONNX_FILE,
        )


def _run_standalone_model(
    path: Path, features: Features, columns: dict[str, np.ndarray]
) -> np.ndarray:
    """Return the (n, 3) gaze that the `model.onnx` at `path` gives for `columns`."""
    if features.is_image_input or isinstance(features, ColumnFeatures):
        # The reference implementation is too slow for convolutions and attention.
        return run_onnx_file(path, [columns[name] for name in features.columns])
    # The file is for any runtime, so the check uses ONNX's reference semantics and not OpenVINO.
    with np.errstate(all="ignore"):
        (gaze,) = ReferenceEvaluator(onnx.load(path)).run(None, columns)
    return np.asarray(gaze)


def _check_predictions(actual: np.ndarray, expected: np.ndarray) -> None:
    """Raise unless the (n, 3) directions `actual` and `expected` agree in every row."""
    if actual.shape != expected.shape:
        raise LgdataError(f"the export returns the shape {actual.shape}, not {expected.shape}")
    with np.errstate(all="ignore"):
        max_error_deg = angular_error(actual.astype(float), expected.astype(float)).max()
    if not max_error_deg <= _MAX_EXPORT_ERROR_DEG:  # NaN is a mismatch too.
        raise LgdataError(
            f"the export differs from the torch network by up to {max_error_deg:.2f} degrees "
            f"on {len(expected)} validation rows"
        )


def _add_standalone_interface(graph: onnx.GraphProto, features: Features) -> None:
    """Make `graph` take a table's columns and return unit `gaze`."""
    if isinstance(features, ColumnFeatures):
        _prepend_nodes(graph, features, *_build_reshape_nodes(graph, features))
    elif not features.is_image_input:
        with np.errstate(all="ignore"):
            _prepend_nodes(graph, features, *_build_feature_nodes(features))
    graph.node.append(helper.make_node("LpNormalization", ["direction"], ["gaze"], axis=1, p=2))
    graph.output[0].name = "gaze"


def _build_reshape_nodes(graph: onnx.GraphProto, features: ColumnFeatures) -> _Subgraph:
    """Return the nodes from the concatenated columns of `features` to the inputs of `graph`."""
    input_names = [value.name for value in graph.input]
    if features.is_concatenated:
        return [helper.make_node("Identity", [_ROW_TENSOR], input_names)], {}
    constants = {"row/blocks": np.array(list(features.blocks.values()))}
    flat_names = [f"flat/{name}" for name in features.columns]
    nodes = [helper.make_node("Split", [_ROW_TENSOR, "row/blocks"], flat_names, axis=1)]
    for name, input_name in zip(features.columns, input_names, strict=True):
        constants[f"shape/{name}"] = np.array([-1, *features.get_row_shape(name)])
        nodes.append(helper.make_node("Reshape", [f"flat/{name}", f"shape/{name}"], [input_name]))
    return nodes, constants


def _build_feature_nodes(features: Features) -> _Subgraph:
    """Return the nodes that compute `features` from its concatenated columns.

    Each feature is a bias plus a sparse weighted sum of a row's values. Probing `Features.of` with
    basis vectors recovers the weights, so the feature computation is written only once.
    """
    widths = [math.prod(features.get_row_shape(name)) for name in features.columns]
    probes = np.vstack([np.zeros(sum(widths)), _PROBE_MAGNITUDE_PX * np.eye(sum(widths))])
    probe_columns = np.hsplit(probes, np.cumsum(widths)[:-1])
    responses = features.of(dict(zip(features.columns, probe_columns, strict=True)))
    bias = responses[0]
    dense_weights = ((responses[1:] - bias) / _PROBE_MAGNITUDE_PX).T
    # A dense matrix product would propagate one NaN to every feature.
    max_term_count = np.count_nonzero(dense_weights, axis=1).max()
    term_indices = np.argsort(-np.abs(dense_weights), axis=1, kind="stable")[:, :max_term_count]
    weights = np.take_along_axis(dense_weights, term_indices, axis=1)
    constants = {
        "row/places": np.where(weights == 0, term_indices[:, :1], term_indices),
        "row/weights": weights.astype(np.float32),
        "row/constant": bias,
        "row/ones": np.ones(max_term_count, np.float32),
        "row/blocks": 2 * np.array(list(features.blocks.values())),
    }
    feature_nodes = [
        helper.make_node("Gather", [_ROW_TENSOR, "row/places"], ["row/terms"], axis=1),
        helper.make_node("Mul", ["row/terms", "row/weights"], ["row/weighted"]),
        # Not ReduceSum: OpenVINO 2026.5 gives wrong sums for it between this Mul and this Add.
        helper.make_node("MatMul", ["row/weighted", "row/ones"], ["row/sums"]),
        helper.make_node("Add", ["row/sums", "row/constant"], ["row/features"]),
        helper.make_node("Split", ["row/features", "row/blocks"], list(features.blocks), axis=1),
    ]
    return feature_nodes, constants


def _prepend_nodes(
    graph: onnx.GraphProto,
    features: Features,
    nodes: list[onnx.NodeProto],
    constants: dict[str, np.ndarray],
) -> None:
    """Prepend `nodes` to `graph`, and make the columns of `features` its inputs."""
    matrix_names = [f"column/{name}" for name in features.columns]
    input_nodes = [
        *(
            helper.make_node("Flatten", [name], [matrix_name], axis=1)
            for name, matrix_name in zip(features.columns, matrix_names, strict=True)
        ),
        helper.make_node("Concat", matrix_names, [_ROW_TENSOR], axis=1),
    ]
    for index, node in enumerate([*input_nodes, *nodes]):
        graph.node.insert(index, node)
    graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in constants.items()
    )
    del graph.input[:]
    for name in features.columns:
        shape: list[str | int] = ["rows", *flatten_row_shape(features.get_row_shape(name))]
        graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
