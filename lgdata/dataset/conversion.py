"""Converting the in-memory tables that users pass to Arrow, with the types of the schema."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgdata.dataset.schema import COLUMNS
from lgdata.errors import LgdataError

if TYPE_CHECKING:
    import datasets
    import pandas as pd
    import polars as pl

#: One in-memory table. A mapping has an array or a list for each column.
type Table = datasets.Dataset | pa.Table | pd.DataFrame | pl.DataFrame | Mapping[str, Any]

_CONVERSION_ERRORS = (pa.ArrowException, ValueError, TypeError)


def is_table(value: object) -> bool:
    """Return True if `value` is a `Dataset`, a data frame, an Arrow table or a structured array."""
    if isinstance(value, np.ndarray):
        return value.dtype.names is not None
    # A Polars `LazyFrame` warns on access to an instance's `columns`. A `DatasetDict` is a mapping.
    has_columns = hasattr(type(value), "columns") or hasattr(type(value), "column_names")
    return has_columns and not isinstance(value, Mapping)


def is_hf_dataset(value: object) -> bool:
    """Return True if `value` is a `datasets.Dataset` or an `IterableDataset`."""
    return hasattr(value, "with_format") and not isinstance(value, Mapping)


def convert_table(table: Any, label: str) -> pa.Table:
    """Return `table` as Arrow, in the same row order. Data that is already Arrow is not copied.

    A column of the schema gets the schema's type if its values allow that, so that float64 values
    equal the stored float32 ones. A named pandas index becomes a column.

    Args:
        table: A `Table`, or a structured array.
        label: The name of `table` in an error message.
    """
    columns = {}
    for name, values in _get_columns(table, label).items():
        try:
            columns[str(name)] = _cast_to_schema(str(name), _convert_column(values))
        except _CONVERSION_ERRORS as error:
            raise LgdataError(f"The column {name!r} of {label} is invalid: {error}") from error
    if len(set(map(len, columns.values()))) > 1:
        lengths = ", ".join(f"{name} {len(column):,}" for name, column in columns.items())
        raise LgdataError(f"The columns of {label} differ in length: {lengths}.")
    return pa.table(columns)


def _get_columns(table: Any, label: str) -> Mapping[Any, Any]:
    if isinstance(table, Mapping):
        return table
    if isinstance(table, np.ndarray):
        return {name: table[name] for name in table.dtype.names or ()}
    if hasattr(type(table), "iloc"):  # pandas
        index_names = [name for name in table.index.names if name and name not in table.columns]
        names = [*index_names, *table.columns]
        columns = [table.index.get_level_values(name) for name in index_names]
        columns += [column for _, column in table.items()]
    else:
        arrow_table = _read_arrow_table(table, label)
        names = arrow_table.column_names
        columns = arrow_table.columns
    for name in names:
        if names.count(name) > 1:
            raise LgdataError(f"{label} has two columns named {name!r}.")
    return dict(zip(names, columns, strict=True))


def _read_arrow_table(table: Any, label: str) -> pa.Table:
    if is_hf_dataset(table):
        if not hasattr(table, "__len__"):
            raise LgdataError(f"{label} is an IterableDataset. Load it without `streaming=True`.")
        if table.format["type"] == "custom":
            raise LgdataError(
                f"{label} has a transform from `with_transform`, which lgdata would not apply. "
                "Apply it with `map`, or remove it with `with_format(None)`."
            )
        return _read_hf_dataset(table)
    if hasattr(table, "collect"):  # A Polars `LazyFrame`.
        table = table.collect()
    return table.to_arrow() if hasattr(table, "to_arrow") else pa.table(table)


def _read_hf_dataset(dataset: Any) -> pa.Table:
    """Return the rows of `dataset`, with any `filter`, `select` or `shuffle` applied.

    After those, `datasets` slices every column once per row, which takes seconds and gigabytes for
    a million rows. With unique ids, only that column has to go through it.
    """
    # `take` concatenates the chunks of a column, and those of images may exceed Arrow's 2 GB.
    if "id" in dataset.column_names and "image" not in dataset.column_names:
        ids = dataset.select_columns("id").with_format("arrow")[:]["id"]
        all_ids = dataset.data.column("id")
        is_sliced_by_row = ids.num_chunks == len(ids)
        if is_sliced_by_row and pc.count_distinct(all_ids).as_py() == len(all_ids):
            all_rows = pa.Table.from_batches(dataset.data.to_batches(), dataset.data.schema)
            return all_rows.take(pc.index_in(ids.combine_chunks(), all_ids))
    return dataset.with_format("arrow")[:]


def _convert_column(values: Any) -> pa.ChunkedArray:
    """Return `values` as Arrow. An array for each row, of any shape, becomes a flat list."""
    if isinstance(values, pa.ChunkedArray):
        return values
    if isinstance(values, pa.Array):
        return pa.chunked_array([values])
    if hasattr(values, "to_arrow"):  # A Polars `Series`.
        return pa.chunked_array([values.to_arrow()])
    if getattr(values, "ndim", 1) > 1:
        array = np.asarray(values)
        list_size = int(np.prod(array.shape[1:]))
        return pa.chunked_array([pa.FixedSizeListArray.from_arrays(array.ravel(), list_size)])
    if hasattr(values, "numpy"):  # A torch tensor.
        values = np.asarray(values)
    try:
        column = pa.array(values)
    except _CONVERSION_ERRORS:
        # Arrow takes neither 2-D arrays as elements, nor objects of mixed types.
        has_arrays = any(np.ndim(value) for value in values)
        column = pa.array([_flatten_row(value) if has_arrays else str(value) for value in values])
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _flatten_row(value: Any) -> np.ndarray | None:
    return np.asarray(value, float).ravel() if np.ndim(value) else None


def _cast_to_schema(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` with the type that the schema has for `name`, or else in a plain type."""
    if isinstance(column.type, pa.BaseExtensionType):  # Such as an `Array2D` of `datasets`.
        chunks = [chunk.storage for chunk in column.chunks]
        column = pa.chunked_array(chunks, column.type.storage_type)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type in (pa.large_string(), pa.string_view()) or name in ("id", "subject"):
        return column.cast(pa.string())
    if name not in COLUMNS or column.type == COLUMNS[name].type:
        return column
    dtype = COLUMNS[name].type
    if pa.types.is_fixed_size_list(dtype) and pa.types.is_nested(column.type):
        return _cast_list_column(column, dtype)
    if pa.types.is_floating(column.type) and pa.types.is_floating(dtype):
        return column.cast(dtype)
    return column


def _cast_list_column(column: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray:
    """Cast `column` of flat or nested lists to `dtype`, a fixed-size list."""
    if not pa.types.is_nested(getattr(column.type, "value_type", pa.null())):
        lengths = set(pc.list_value_length(column).unique().to_pylist()) - {dtype.list_size, None}
        if lengths:
            raise ValueError(f"expected {dtype.list_size} numbers in a row, found {min(lengths)}.")
        return column.cast(dtype)
    points = column.combine_chunks()
    point_counts = pc.list_value_length(points).drop_null().unique()
    point_sizes = pc.list_value_length(points.flatten()).unique()
    items = pc.list_flatten(points, recursive=True)
    row_count = len(points) - points.null_count
    if len(point_counts) > 1 or len(point_sizes) > 1 or len(items) != row_count * dtype.list_size:
        raise ValueError(f"expected {dtype.list_size} numbers in every row.")
    rows = pa.FixedSizeListArray.from_arrays(items.cast(dtype.value_type), dtype.list_size)
    if points.null_count:
        is_valid = points.is_valid().to_numpy(zero_copy_only=False)
        rows = rows.take(pa.array(np.cumsum(is_valid) - 1, mask=~is_valid))
    return pa.chunked_array([rows])
