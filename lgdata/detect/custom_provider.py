"""A user's detector object: its identity, and how each process gets a copy of it."""

import copy
import inspect
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle
import xxhash

from lgdata.detect.batching import BATCH_SIZE
from lgdata.detect.custom_backend import CustomBackend, check_mesh_indices, format_exception
from lgdata.detect.interface import Backend, DetectionInput
from lgdata.errors import FileError, LgdataError
from lgdata.identity import UnidentifiableError, compute_cache_key
from lgdata.identity.modules import walk_code
from lgdata.io.files import compute_file_checksum
from lgdata.io.text import sanitize_text
from lgdata.recipes import DetectorRecord, Recipe

_ARGUMENTS_ATTRIBUTE = "_constructor_arguments"  # Set by `Detector.__new__`.
_PICKLE_ERRORS = (TypeError, ValueError, RuntimeError, pickle.PicklingError)
_CACHED_IMAGE_COUNT = 4 * BATCH_SIZE  # As many as several recipes share.


class _CachingDetector:
    """Runs a detector once for an image, even if several recipes process it."""

    def __init__(self, detector: Any) -> None:
        self._detector = detector
        self._faces_by_image: dict[tuple[str, int], list[Any]] = {}

    def find_faces(self, detection_input: DetectionInput) -> list[Any]:
        image_rgb = detection_input.image_rgb.copy()  # The detector may draw on it.
        key = (detection_input.sample_id, xxhash.xxh3_64_intdigest(image_rgb.data))
        if key not in self._faces_by_image:
            if len(self._faces_by_image) == _CACHED_IMAGE_COUNT:
                del self._faces_by_image[next(iter(self._faces_by_image))]
            faces = self._detector.detect(image_rgb)
            # The detector may reuse its output buffer.
            self._faces_by_image[key] = [] if faces is None else list(map(copy.deepcopy, faces))
        return self._faces_by_image[key]


_detector_by_checksum: dict[str, _CachingDetector] = {}  # The one that this process has loaded.


@dataclass(frozen=True)
class CustomProvider:
    """A `BackendProvider` that can be pickled, even if its detector cannot."""

    record: DetectorRecord
    checksum: str  # Unlike the record's key, it always covers the code.
    point_indices: tuple[int | None, ...]
    create_detector: Callable[[], Any]

    def open_backend(self, recipe: Recipe) -> Backend:
        if self.checksum not in _detector_by_checksum:
            _detector_by_checksum.clear()
            detector = _call_constructor(self.create_detector)
            _detector_by_checksum[self.checksum] = _CachingDetector(detector)
        find_faces = _detector_by_checksum[self.checksum].find_faces
        return CustomBackend(recipe, self.point_indices, find_faces)


def create_custom_provider(detector: Any, entry_point_name: str = "") -> CustomProvider:
    """Describe `detector`: an object like a `Detector`, or a class that takes no argument."""
    arguments: tuple[tuple[Any, ...], dict[str, Any]] | None = None
    if isinstance(detector, type):
        detector = _call_constructor(detector)
        arguments = ((), {})
    if not (hasattr(detector, "indices") and callable(getattr(detector, "detect", None))):
        raise LgdataError(
            "A detector needs the attribute `indices` and the method `detect(image)`, as in "
            f"lgdata.Detector. Found an object of type {type(detector).__name__}."
        )
    detector_class = type(detector)
    name = sanitize_text(
        entry_point_name or getattr(detector, "name", "") or detector_class.__name__
    )
    point_indices = tuple(detector.indices)
    mesh_indices = check_mesh_indices(
        f"The detector {name}", [index for index in point_indices if index is not None]
    )
    attributes, handle_names = _split_attributes(detector)
    arguments = arguments or getattr(detector, _ARGUMENTS_ATTRIBUTE, None)
    if not handle_names:
        arguments = None
    elif arguments is None or not _is_picklable(arguments):
        raise LgdataError(
            f"The attribute {handle_names[0]!r} of the detector {name} cannot be pickled. Subclass "
            "lgdata.Detector and create it in `__init__`, or make it a `cached_property`."
        )
    checksum_by_path = _hash_weight_files(detector)
    weights = {Path(path).name: checksum for path, checksum in checksum_by_path.items()}
    version = sanitize_text(getattr(detector, "version", ""))
    parameters = _replace_paths([attributes, arguments], checksum_by_path)
    identity = (version, point_indices, list(checksum_by_path.values()), parameters)
    checksum = compute_cache_key(identity, _identify_code(detector_class, set()))
    key = compute_cache_key(identity) if version else checksum
    record = DetectorRecord(name, key, mesh_indices, version, tuple(weights.items()))
    create_detector = partial(_recreate_detector, detector_class, arguments, attributes)
    if not _is_picklable(create_detector):
        raise LgdataError(
            f"The detector {name} uses a global or a class attribute that cannot be pickled. "
            "Create that in `__init__` or in a `cached_property`."
        )
    return CustomProvider(record, checksum, point_indices, create_detector)


def _identify_code(value: Any, visited_ids: set[int]) -> object:
    """Return the cache key of `value` or, if it refers to native objects, of each of its parts.

    A native object counts by its type, since its state cannot be read. `weight_files` covers that.
    """
    with suppress(UnidentifiableError):
        return compute_cache_key(value)
    if id(value) in visited_ids:
        return None
    visited_ids.add(id(value))
    parts: list[object] = []
    if isinstance(value, type):
        attributes = vars(value).items()
        parts += [item for name, item in attributes if callable(item) or not name.startswith("__")]
        parts += value.__bases__
    elif isinstance(value, FunctionType):
        names = {name for block in walk_code(value.__code__) for name in block.co_names}
        parts += [value.__code__, value.__defaults__, value.__kwdefaults__]
        parts += [value.__globals__[name] for name in sorted(names & value.__globals__.keys())]
        parts += [cell.cell_contents for cell in value.__closure__ or ()]
    elif isinstance(value, cached_property):
        parts.append(value.func)
    elif isinstance(value, property):
        parts.append(value.fget)
    elif isinstance(value, list | tuple | dict):
        parts += value.items() if isinstance(value, dict) else value
    elif hasattr(value, "__wrapped__"):
        parts.append(value.__wrapped__)
    return type(value).__qualname__, [_identify_code(part, visited_ids) for part in parts]


def _call_constructor(constructor: Callable[[], Any]) -> Any:
    try:
        return constructor()
    except Exception as error:
        raise LgdataError(f"Creating the detector raised {format_exception(error)}.") from error


def _recreate_detector(detector_class: Any, arguments: Any, attributes: dict[str, Any]) -> Any:
    """Return a detector with `attributes`. With `arguments`, `__init__` creates the others."""
    if arguments:
        args, kwargs = arguments
        detector = detector_class(*args, **kwargs)
    else:
        detector = detector_class.__new__(detector_class)
    for name, value in copy.deepcopy(attributes).items():
        object.__setattr__(detector, name, value)  # It may be a frozen dataclass.
    return detector


def _split_attributes(detector: Any) -> tuple[dict[str, Any], list[str]]:
    """Return the attributes of `detector` that can be pickled, and the names of the others."""
    state: Any = object.__getstate__(detector) or {}
    if isinstance(state, tuple):  # The class has slots.
        state = (state[0] or {}) | state[1]
    attributes = {
        name: value
        for name, value in state.items()
        if name != _ARGUMENTS_ATTRIBUTE
        and not isinstance(inspect.getattr_static(type(detector), name, None), cached_property)
    }
    handle_names = [name for name, value in attributes.items() if not _is_picklable(value)]
    return {name: attributes[name] for name in attributes if name not in handle_names}, handle_names


def _is_picklable(value: object) -> bool:
    try:
        cloudpickle.dumps(value)
    except _PICKLE_ERRORS:
        return False
    return True


def _hash_weight_files(detector: Any) -> dict[str, str]:
    """Return the SHA-256 of each of the `weight_files` of `detector`, by its path."""
    paths = getattr(detector, "weight_files", ())
    paths = [paths] if isinstance(paths, str | Path) else list(paths)
    for path in paths:
        if not Path(path).is_file():
            raise FileError(path, "is in the detector's `weight_files`, but is not a file")
    return {str(path): compute_file_checksum(Path(path)) for path in paths}


def _replace_paths(value: Any, checksum_by_path: dict[str, str]) -> Any:
    """Return `value` with a checksum for each weight file's path, so that the file may move."""
    if isinstance(value, str | Path):
        return checksum_by_path.get(str(value), value)
    if type(value) in (list, tuple):
        return [_replace_paths(item, checksum_by_path) for item in value]
    if type(value) is dict:
        return {key: _replace_paths(item, checksum_by_path) for key, item in value.items()}
    return value
