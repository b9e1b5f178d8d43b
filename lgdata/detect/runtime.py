"""The only module that imports OpenVINO, with its telemetry disabled.

OpenVINO's Python binding initializes C++ function-local statics on first use, and some of those
initializers release the GIL. A second thread that reaches the same static waits for its guard
while it holds the GIL, which the first thread needs in order to finish: a deadlock.

So every call that can be the first of its kind holds `_FIRST_CALL_LOCK`, for which a thread waits
without the GIL: reading, building, compiling, importing and exporting a model, creating a request,
and that request's first inference. Later inferences only repeat those calls, and run in parallel.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from lgdata.detect.compiled_cache import read_cache_entry, write_cache_entry
from lgdata.detect.model_files import get_model_directory
from lgdata.identity import compute_cache_key

# Importing openvino sends a usage event to Intel. If this import fails, it uses a no-op stub.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino as ov
import openvino.opset13 as ops

__all__ = [
    "HAS_AVX_512",
    "HAS_BFLOAT16",
    "Network",
    "convert_torch_graph",
    "create_float_constant",
    "ops",
    "ov",
    "read_model",
]

_core = ov.Core()
_CAPABILITIES = _core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
_MAX_CPU_ISA = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
_IS_ISA_RESTRICTED = _MAX_CPU_ISA.startswith(("AVX2", "SSE"))
# OpenVINO lists WINOGRAD if and only if the CPU has AVX-512, even if the ISA is restricted.
HAS_AVX_512 = "WINOGRAD" in _CAPABILITIES and not _IS_ISA_RESTRICTED
HAS_BFLOAT16 = "BF16" in _CAPABILITIES and not _IS_ISA_RESTRICTED
_CPU_IDENTITY = (_core.get_property("CPU", "FULL_DEVICE_NAME"), _CAPABILITIES, _MAX_CPU_ISA)

_FIRST_CALL_LOCK = threading.RLock()


def read_model(content: bytes) -> ov.Model:
    """Parse the ONNX file `content`. From bytes, OpenVINO cannot follow a path to external data."""
    with _FIRST_CALL_LOCK:
        return _core.read_model(content)


def convert_torch_graph(graph_module: object) -> ov.Model:
    """Convert `graph_module`, a `torch.fx.GraphModule` of ATen operators with static shapes."""
    with _FIRST_CALL_LOCK:
        from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder  # It imports torch.

        return ov.convert_model(TorchFXPythonDecoder(graph_module))


class Network:
    """A network for the CPU that threads may share.

    Calls to one compiled copy would run in sequence, so there is a copy per concurrent call.

    Args:
        build_model: Returns the model to compile.
        thread_count: The number of threads that each call uses.
        cache_name: If set, the compiled network is cached on disk, in a file with this prefix. The
            cache key covers the arguments of `build_model`, so they must hold the model's bytes
            and not its path.
    """

    def __init__(
        self, build_model: Callable[[], ov.Model], thread_count: int = 1, cache_name: str = ""
    ) -> None:
        self._build_model = build_model
        self._config = {
            # Some CPUs default to bf16 or f16, which gives different landmarks.
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": thread_count,
            "NUM_STREAMS": 1,
            # Every worker would pin itself to the same core.
            "ENABLE_CPU_PINNING": False,
        }
        self._cache_path = self._compute_cache_path(cache_name) if cache_name else None
        self._idle_requests: deque[ov.InferRequest] = deque()

    def infer(
        self, inputs: Sequence[np.ndarray] | Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, ...]:
        """Return copies of the outputs for `inputs`, which are given by index or by name."""
        request = self._pop_idle_request()
        if request:
            outputs = request.infer(inputs).to_tuple()
        else:
            with _FIRST_CALL_LOCK:
                # Another thread may have returned a request while this one waited.
                request = self._pop_idle_request() or self._compile_model().create_infer_request()
                outputs = request.infer(inputs).to_tuple()
        # Not reached after an exception, when the request may not have made its first calls.
        self._idle_requests.append(request)
        return outputs

    def _pop_idle_request(self) -> ov.InferRequest | None:
        try:
            return self._idle_requests.pop()
        except IndexError:
            return None

    def _compile_model(self) -> ov.CompiledModel:
        content = read_cache_entry(self._cache_path) if self._cache_path else None
        if content:
            with suppress(RuntimeError):  # OpenVINO makes compatibility checks of its own.
                return _core.import_model(content, "CPU", self._config)
        compiled = _core.compile_model(self._build_model(), "CPU", self._config)
        if self._cache_path:
            write_cache_entry(self._cache_path, compiled.export_model().getvalue())
        return compiled

    def _compute_cache_path(self, cache_name: str) -> Path:
        """Return the path of this network's cache entry, whose name starts with `cache_name`.

        OpenVINO's own cache needs the converted model to find an entry, and verifies no checksum.
        """
        key = compute_cache_key(
            self._build_model,
            _read_converter_sources(),
            self._config,
            ov.__version__,
            _CPU_IDENTITY,
        )
        return get_model_directory() / "compiled" / f"{cache_name}-{key[:32]}.blob"


@cache
def _read_converter_sources() -> list[bytes]:
    """Return this package's source files: a cache key covers lgdata's code by version only."""
    return [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]


def create_float_constant(values: ArrayLike) -> ov.Node:
    """Return `values` as a float32 constant node."""
    return ops.constant(np.array(values, np.float32, order="C"))
