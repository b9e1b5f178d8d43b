"""In-memory predictions: a table matched by `id`, or an array that is aligned with the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from lgdata.baselines.in_memory import InMemoryDataset
from lgdata.baselines.loaded_dataset import LoadedDataset
from lgdata.dataset.arrays import to_numpy
from lgdata.dataset.conversion import Table, convert_table, is_table
from lgdata.errors import Argument, LgdataError
from lgdata.io.text import sanitize_text

if TYPE_CHECKING:
    import polars as pl

#: A table with `id` and the gaze columns of a predictions file, or an (n, 3) array.
type Predictions = Table | np.ndarray | Sequence[Sequence[float]]

DEFAULT_NAME = "predictions"


@dataclass(frozen=True)
class PredictionTable:
    """In-memory predictions, with the part of `CsvReader`'s interface that `GazeColumns` uses."""

    name: str
    table: pa.Table = field(repr=False)
    header_line: int = -1  # Rows count from 0, as in Python.

    def __str__(self) -> str:
        return self.name

    @property
    def columns(self) -> list[str]:
        return self.table.column_names

    def require_columns(self, names: Sequence[str]) -> None:
        missing_names = [name for name in names if name not in self.columns]
        if missing_names:
            raise self.make_error(self.header_line, f"the table lacks {', '.join(missing_names)}")

    def make_error(self, line: int, cause: str) -> LgdataError:
        """Return an error that reports `cause` at the row index `line`."""
        row = "" if line == self.header_line else f"row {line}: "
        return LgdataError(f"{self.name}: {row}{sanitize_text(cause)}")

    def read_columns(
        self, text_columns: Sequence[str], numeric_columns: Sequence[str]
    ) -> pl.DataFrame:
        """Return those of `text_columns` that exist, `numeric_columns` and `LINE_COLUMN`."""
        import polars as pl

        from lgdata.io.csv_reader import LINE_COLUMN

        columns = {name: self.table[name] for name in text_columns if name in self.columns}
        for name in numeric_columns:
            try:
                columns[name] = self.table[name].cast(pa.float64())
            except pa.ArrowException as error:
                raise self.make_error(self.header_line, f"{name} is not numeric") from error
        return pl.DataFrame(pa.table(columns)).with_row_index(LINE_COLUMN)


def is_in_memory_predictions(value: object) -> bool:
    """Return True if `value` is a table, a mapping or an array, and not a run, path or model."""
    if isinstance(value, PredictionTable | Mapping | list | tuple) or is_table(value):
        return True
    return hasattr(value, "__array__")


def is_prediction_mapping(mapping: Mapping[Any, Any]) -> bool:
    """Return True if `mapping` is the columns of one table, and not candidates by name."""
    return "id" in mapping


def convert_predictions(predictions: Any, name: str = DEFAULT_NAME) -> PredictionTable:
    """Convert `predictions`, which are `Predictions`, for `read_predictions`."""
    from lgdata.annotations.gaze_columns import VECTOR_COLUMNS
    from lgdata.io.csv_reader import normalize_column_name

    if isinstance(predictions, PredictionTable):
        return predictions
    if not (isinstance(predictions, Mapping) or is_table(predictions)):
        columns = dict(zip(VECTOR_COLUMNS, _convert_array(predictions, name).T, strict=True))
        return PredictionTable(name, pa.table(columns))
    table = convert_table(predictions, name)
    table = table.rename_columns(list(map(normalize_column_name, table.column_names)))
    names = table.column_names
    if len(set(names)) < len(names):
        raise LgdataError(f"{name}: two columns have the same name: {', '.join(names)}")
    if "id" not in names:
        raise LgdataError(
            f"{name}: the table has no column 'id', and its rows may have been reordered. Add the "
            "ids, or pass an (n, 3) array in the order of the dataset's rows."
        )
    table = table.set_column(names.index("id"), "id", table["id"].cast(pa.string()))
    if "gaze" in names and VECTOR_COLUMNS[0] not in names:
        if "landmarks" in names:
            raise LgdataError(
                f"{name}: the table has 'landmarks', so its 'gaze' may be the labels. Pass only "
                "'id' and the predictions, as 'gaze' or as gaze_x, gaze_y and gaze_z."
            )
        if not len(table):
            raise LgdataError(f"{name}: the table has no rows")
        gaze = _convert_array(to_numpy(table["gaze"]), name)
        table = pa.table({"id": table["id"], **dict(zip(VECTOR_COLUMNS, gaze.T, strict=True))})
    return PredictionTable(name, table)


def align_rows(
    predictions: PredictionTable, dataset: LoadedDataset, split: str | None
) -> np.ndarray:
    """Return the (n,) index in `dataset` of each row of `predictions`, which has no ids.

    The rows are those of `split`, the user's argument, in order. By default they are the test
    split, unless another split has as many rows. They may also be a whole single table.
    """
    row_count = len(predictions.table)
    input_indices = dataset.input_indices if isinstance(dataset, InMemoryDataset) else None
    if input_indices is not None and row_count == len(input_indices):
        return np.argsort(input_indices)
    default_split = "test" if "test" in dataset.splits else "all"
    split_name = dataset.resolve_split_name(split) if split else default_split
    row_indices = np.flatnonzero(dataset.get_split_mask(split_name))
    row_counts = {name: span.stop - span.start for name, span in dataset.splits.items()}
    if len(row_indices) != row_count:
        listed_counts = ", ".join(f"{name} {count:,}" for name, count in row_counts.items())
        raise LgdataError(
            t"{predictions}: the array has {row_count:,} rows, and the {split_name!r} rows of "
            t"{dataset.label} are {len(row_indices):,}. Its splits have: {listed_counts}. Pass "
            t"the array's {Argument('split')}, or a table with the column 'id'."
        )
    matching_splits = [name for name, count in row_counts.items() if count == row_count]
    if not split and len(matching_splits) > 1:
        raise LgdataError(
            t"{predictions}: the array has {row_count:,} rows, as have these splits of "
            t"{dataset.label}: {', '.join(matching_splits)}. Pass {Argument('split')}."
        )
    return row_indices


def _convert_array(values: Any, name: str) -> np.ndarray:
    if hasattr(values, "detach"):  # A torch tensor, which may be on a GPU or have a gradient.
        values = values.detach().cpu().double()
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise LgdataError(f"{name}: expected an (n, 3) array of numbers: {error}") from error
    if array.shape[1:] != (3,):
        raise LgdataError(
            f"{name}: expected gaze vectors of shape (n, 3), found {array.shape}. Pass angles as "
            "a table with the columns id, pitch_deg and yaw_deg."
        )
    return array
