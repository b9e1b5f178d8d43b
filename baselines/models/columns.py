"""Reading a model's input columns from the table types that users pass."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lgdata.errors import Argument, LgdataError


def select_columns(rows: Any, names: Sequence[str]) -> dict[str, ArrayLike]:
    """Return the columns in `names` that `rows` has. A bare array is `landmarks`."""
    if isinstance(rows, Mapping):
        if any(hasattr(value, "column_names") for value in rows.values()):
            raise LgdataError(t"{Argument('rows')} has the splits {', '.join(rows)}. Pass one.")
        rows = {name: rows[name] for name in names if name in rows}
        # Prediction on images comes here for every frame, and needs no Arrow.
        if "image" in rows or all(_is_numeric_array(values) for values in rows.values()):
            return rows

    from lgdata.dataset.arrays import to_numpy
    from lgdata.dataset.conversion import convert_table, is_hf_dataset, is_table

    if not isinstance(rows, Mapping) and not is_table(rows):
        return {"landmarks": rows}
    if "image" in names and is_hf_dataset(rows) and "image" in rows.column_names:
        return rows.with_format("numpy", columns=["image"])[:]  # This decodes the images.
    table = convert_table(rows, "`rows`")
    is_frame = hasattr(rows, "columns") and not hasattr(rows, "column_names")
    if is_frame and {"landmarks", *names}.isdisjoint(table.column_names):
        return {"landmarks": rows}  # It has one coordinate in each column.
    return {
        name: to_numpy(table[name]) if len(table) else []
        for name in names
        if name in table.column_names
    }


def _is_numeric_array(values: object) -> bool:
    return isinstance(values, np.ndarray) and values.dtype != object
