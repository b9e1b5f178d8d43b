"""Conversion between Arrow columns, where unknown is null, and NumPy arrays, where it is NaN.

`pa.array`, `pa.scalar` and `Array.to_numpy` import pandas, which takes a third of a second and
40 MB in each worker. So numbers and strings are converted through their buffers.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

# Formats 1 and 2 store an unknown index as -1.
_INDEX_COLUMNS = ("camera", "frame")
_UNKNOWN_INDEX = -1


def to_table(values: Mapping[str, Any], schema: pa.Schema) -> pa.Table:
    """Build a table with `schema` from `values` by column name. Absent columns become null."""
    row_count = len(values["id"])
    columns = []
    for field in schema:
        column = values.get(field.name)
        if column is None:
            columns.append(_create_unknown_column(field.type, row_count))
        else:
            columns.append(to_arrow(column, field.type))
    return pa.table(columns, schema=schema)


def to_arrow(values: Any, dtype: pa.DataType) -> pa.Array:
    """Convert `values` to `dtype`. For a fixed-size list, each row may have any shape."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.cast(dtype)
    if pa.types.is_fixed_size_list(dtype):
        items = to_arrow(np.ravel(values), dtype.value_type)
        return pa.FixedSizeListArray.from_arrays(items, dtype.list_size)
    if pa.types.is_string(dtype):
        return _convert_strings(values)
    if pa.types.is_boolean(dtype):
        return to_arrow(values, pa.uint8()).cast(dtype)
    is_valid = None
    if not isinstance(values, np.ndarray) or values.dtype == object:
        is_valid = [value is not None for value in values]
        values = [0 if value is None else value for value in values]
    elif pa.types.is_integer(dtype):
        values = values.astype(dtype.to_pandas_dtype(), casting="same_value")
    numbers = np.ascontiguousarray(values, dtype.to_pandas_dtype())  # This is NumPy's type.
    return _create_array(dtype, len(numbers), is_valid, numbers)


def to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Convert a numeric `column` to (n,), or one of equal-length lists to (n, length).

    The result is writable. A null number becomes NaN, and a null list a row of NaN.
    """
    if not pa.types.is_nested(column.type):
        return _convert_flat_column(column)
    items = to_numpy(pc.list_flatten(column))  # This skips null lists.
    if not column.null_count:
        return items.reshape(len(column), -1)
    is_valid = to_numpy(column.is_valid())
    valid_count = int(is_valid.sum())
    list_size = len(items) // valid_count if valid_count else getattr(column.type, "list_size", 0)
    rows = np.full((len(column), list_size), np.nan, np.result_type(items, np.float32))
    rows[is_valid] = items.reshape(valid_count, list_size)
    return rows


def convert_unknown_to_null(table: pa.Table) -> pa.Table:
    """Return `table` with null for every NaN, and for -1 in `camera` and `frame`.

    A list is never null: its elements are. With one null list in a column, `datasets` gives
    NumPy an array of objects instead of an (n, length) array with NaN.
    """
    columns = [_convert_column(name, table[name]) for name in table.column_names]
    return pa.table(columns, schema=table.schema)


def _convert_strings(strings: Sequence[str | None]) -> pa.Array:
    encoded_strings = [b"" if text is None else str.encode(text) for text in strings]
    offsets = np.fromiter(accumulate(map(len, encoded_strings), initial=0), np.int32)
    is_valid = [text is not None for text in strings]
    return _create_array(pa.string(), len(strings), is_valid, offsets, b"".join(encoded_strings))


def _create_array(
    dtype: pa.DataType, length: int, is_valid: ArrayLike | None, *buffers: np.ndarray | bytes
) -> pa.Array:
    """Return an array over `buffers`, with null wherever the (length,) `is_valid` is False."""
    bitmap = None
    if is_valid is not None:
        bitmap = pa.py_buffer(np.packbits(np.asarray(is_valid, bool), bitorder="little"))
    return pa.Array.from_buffers(dtype, length, [bitmap, *map(pa.py_buffer, buffers)])


def _convert_flat_column(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return a writable copy of `column`. With nulls, integers become float64."""
    if pa.types.is_boolean(column.type) and not column.null_count:
        return _convert_flat_column(column.cast(pa.uint8())).view(bool)
    if not pa.types.is_integer(column.type) and not pa.types.is_floating(column.type):
        return np.require(column.to_numpy(zero_copy_only=False), requirements="W")
    if column.null_count:
        if pa.types.is_integer(column.type):
            column = column.cast(pa.float64(), safe=False)
        column = pc.coalesce(column, to_arrow([np.nan], column.type)[0])
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    empty = np.empty(0, column.type.to_pandas_dtype())
    return np.concatenate([empty, *map(np.from_dlpack, filter(len, chunks))])


def _convert_column(name: str, column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if name in _INDEX_COLUMNS:
        return _set_null(column, pc.equal(column, to_arrow([_UNKNOWN_INDEX], pa.int32())[0]))
    if pa.types.is_floating(column.type):
        return _set_null(column, pc.is_nan(column))
    if not pa.types.is_fixed_size_list(column.type):
        return column
    items = pc.list_flatten(column)
    if not column.null_count and not pc.any(pc.is_nan(items)).as_py():
        return column
    values = to_numpy(column).ravel()
    items = _create_array(column.type.value_type, len(values), ~np.isnan(values), values)
    return pa.FixedSizeListArray.from_arrays(items, column.type.list_size)


def _set_null(column: pa.ChunkedArray, mask: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(mask, pa.nulls(1, column.type)[0], column)


def _create_unknown_column(dtype: pa.DataType, row_count: int) -> pa.Array:
    """Return `row_count` nulls of `dtype`, or for a fixed-size list, lists of null elements."""
    if pa.types.is_fixed_size_list(dtype):
        items = pa.nulls(row_count * dtype.list_size, dtype.value_type)
        return pa.FixedSizeListArray.from_arrays(items, dtype.list_size)
    return pa.nulls(row_count, dtype)
