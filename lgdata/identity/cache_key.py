"""Cache keys over whole values, so that no caller lists the fields that matter."""

import copyreg
import dataclasses
import hashlib
import io
import pickle
import threading
from collections.abc import Iterable, Mapping
from enum import Enum
from functools import cache, cached_property
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from lgdata.errors import LgdataError
from lgdata.identity.modules import get_library_version, list_imports, read_user_sources, walk_code

_SCALAR_TYPES = frozenset({type(None), bool, int, float, complex, str, range, type(Ellipsis)})
# These coordinate or report work, and hold nothing that decides a result.
_STATELESS_TYPES = (type(threading.Lock()), type(threading.RLock()), io.TextIOWrapper)
_IGNORED_CLASS_ATTRIBUTES = ("_abc_impl", "__annotate__", "__annotate_func__")


class UnidentifiableError(LgdataError):
    """A value whose state cannot be read, so that no result may be reused for it."""


def compute_cache_key(*inputs: object) -> str:
    """Return a SHA-256 hex digest that changes whenever any part of `inputs` changes.

    The key is the same in every process. It covers:

    - every field of a dataclass, the items of a container, and the contents of an array;
    - the class and the pickle state of any other object;
    - the bytecode, defaults, closure, globals and imported modules of user code;
    - the name and the version of library code, which includes lgdata's.

    A path counts by its name: pass the checksum of a file whose contents matter. The order of a
    `dict` or a `set` does not count.

    Raises:
        UnidentifiableError: An object in `inputs` does not expose its state.
    """
    hasher = _ValueHasher()
    try:
        hasher.add_value(inputs)
    except RecursionError as error:
        raise UnidentifiableError("The value is nested too deeply for a cache key.") from error
    return hasher.sha256.hexdigest()


class _ValueHasher:
    """Feeds an unambiguous encoding of values into one SHA-256."""

    def __init__(self) -> None:
        self.sha256 = hashlib.sha256()
        # By `id`. Each entry holds its object, so that the id cannot be reused.
        self._definitions: dict[int, tuple[int, object]] = {}
        self._depth_by_open_id: dict[int, int] = {}

    def add_value(self, value: Any) -> None:
        value_type = type(value)
        if value_type in _SCALAR_TYPES:
            self._add_token(repr(value))
        elif value_type is np.ndarray or isinstance(value, np.generic):
            self._add_array(np.asarray(value))
        elif value_type is bytes or value_type is bytearray:
            self._add_token(f"bytes {len(value)}")
            self.sha256.update(value)
        elif isinstance(value, PurePath):
            self._add_token(f"path {value.as_posix()!r}")
        elif isinstance(value, type | FunctionType | ModuleType):
            self._add_definition(value)
        elif id(value) in self._depth_by_open_id:
            self._add_token(f"cycle {self._depth_by_open_id[id(value)]}")
        else:
            self._depth_by_open_id[id(value)] = len(self._depth_by_open_id)
            self._add_composite(value)
            del self._depth_by_open_id[id(value)]

    def _add_token(self, token: str) -> None:
        self.sha256.update(f"{token}\n".encode())

    def _add_items(self, tag: str, items: Iterable[object]) -> None:
        self._add_token(f"{tag} (")
        for item in items:
            self.add_value(item)
        self._add_token(")")

    def _add_array(self, array: np.ndarray) -> None:
        dtype = array.dtype
        self._add_token(f"array {dtype.descr if dtype.names else dtype.str} {array.shape}")
        if dtype.hasobject:
            self.add_value(array.tolist())
        else:
            self.sha256.update(array.tobytes())

    def _add_composite(self, value: Any) -> None:
        value_type = type(value)
        if value_type is list or value_type is tuple:
            self._add_items("sequence", value)
        elif value_type is dict or value_type is MappingProxyType:
            self._add_items("mapping", ((key, value[key]) for key in _sort_values(value)))
        elif value_type is set or value_type is frozenset:
            self._add_items("set", _sort_values(value))
        else:
            self._add_definition(value_type)
            self._add_items("state", _get_object_state(value))

    def _add_definition(self, definition: type | FunctionType | ModuleType) -> None:
        """Add a class, function or module, or a reference to it if it has been added before."""
        if id(definition) in self._definitions:
            self._add_token(f"definition {self._definitions[id(definition)][0]}")
            return
        self._definitions[id(definition)] = len(self._definitions), definition
        if isinstance(definition, type):
            self._add_items("class", _get_class_state(definition))
        elif isinstance(definition, FunctionType):
            self._add_items("function", _get_function_state(definition))
        else:
            self._add_items("module", [definition.__name__, read_user_sources(definition.__name__)])


def _sort_values(values: Iterable[Any]) -> list[Any]:
    return sorted(
        values, key=lambda value: repr(value) if type(value) is str else compute_cache_key(value)
    )


@cache
def _get_field_names(dataclass_type: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(dataclass_type))


def _get_object_state(value: Any) -> list[object]:
    """Return all that distinguishes `value` from the other instances of its class."""
    value_type: type = type(value)
    if hasattr(value_type, "__dataclass_fields__"):
        return [getattr(value, name, None) for name in _get_field_names(value_type)]
    if isinstance(value, _STATELESS_TYPES):
        return []
    if isinstance(value, Enum):
        return [value.name, value.value]
    if isinstance(value, CodeType):
        signature = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
        return [value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, signature]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, staticmethod | classmethod) or hasattr(value_type, "cache_info"):
        return [value.__wrapped__]
    if hasattr(value_type, "untyped_storage"):  # A torch tensor's pickle holds a memory address.
        if hasattr(value_type, "materialize"):  # The parameter of a lazy layer has no values yet.
            return []
        return [str(value.dtype), value.requires_grad, value.detach().cpu().double().numpy()]
    return _get_pickle_state(value)


def _get_pickle_state(value: Any) -> list[object]:
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        state = reducer(value) if reducer else value.__reduce_ex__(4)
    except (TypeError, ValueError, RuntimeError, pickle.PicklingError) as error:
        raise UnidentifiableError(
            f"The state of a {type(value).__qualname__} cannot be read for a cache key: {error}"
        ) from error
    if isinstance(state, str):  # The name of a global, such as a built-in function.
        return [getattr(value, "__module__", None), state]
    item_iterators = [list(iterator or ()) for iterator in state[3:5]]
    return [*state[:3], *item_iterators]


def _get_class_state(cls: type) -> list[object]:
    version = get_library_version(cls.__module__)
    if version is not None:
        return [cls.__module__, cls.__qualname__, version]
    attributes = {
        name: value
        for name, value in vars(cls).items()
        if name not in _IGNORED_CLASS_ATTRIBUTES
        and (not name.startswith("__") or callable(value) or isinstance(value, classmethod))
    }
    return [cls.__qualname__, cls.__bases__, attributes]


def _get_function_state(function: FunctionType) -> list[object]:
    code = function.__code__
    # A decorator copies `__module__` from the function that it wraps, but not `__globals__`.
    module_name = function.__globals__.get("__name__") or "__main__"
    version = get_library_version(module_name)
    if version is not None and "<" not in code.co_qualname:  # Neither a lambda nor a closure.
        return [module_name, code.co_qualname, version]
    closure = [_get_cell_contents(cell) for cell in function.__closure__ or ()]
    state = [code, function.__defaults__, function.__kwdefaults__, closure]
    if version is not None:
        return [module_name, code.co_qualname, version, *state]
    names = {name for block in walk_code(code) for name in block.co_names}
    imports = list_imports(code, function.__globals__.get("__package__"))
    sources = [read_user_sources(name) for name in imports]
    return [*state, _select_globals(function.__globals__, names), sources]


def _get_cell_contents(cell: CellType) -> list[object]:
    try:
        return [cell.cell_contents]
    except ValueError:  # The variable has not been assigned yet.
        return []


def _select_globals(namespace: Mapping[str, object], names: set[str]) -> dict[str, object]:
    """Return the entries of `namespace` with these `names`, and those of user modules among them.

    A module's source file may have been edited since its import, so its loaded values count too.
    """
    selected = {}
    visited_modules = set()
    pending_namespaces = [("", namespace)]
    while pending_namespaces:
        prefix, entries = pending_namespaces.pop()
        for name in sorted(names & entries.keys()):
            if name.startswith("__"):
                continue
            value = entries[name]
            selected[prefix + name] = value
            if _is_user_module(value) and value not in visited_modules:
                visited_modules.add(value)
                pending_namespaces.append((f"{prefix}{name}.", vars(value)))
    return selected


def _is_user_module(value: object) -> bool:
    return isinstance(value, ModuleType) and get_library_version(value.__name__) is None
