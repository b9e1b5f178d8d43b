"""The columns that `filter` and `group_by` can name: a dataset's own, and angles in degrees."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from lgdata.baselines.data import LoadedDataset
from lgdata.baselines.evaluation.sql_expression import (
    MAX_EXPRESSION_CHARACTERS,
    SqlExpression,
    parse_expression,
)
from lgdata.dataset.arrays import convert_unknown_to_null, to_numpy
from lgdata.errors import Argument, LgdataError
from lgdata.geometry.directions import build_angle_columns

if TYPE_CHECKING:
    import polars as pl

DEGREES_SUFFIX = "_deg"
_DIRECTIONS = ("gaze", "head", "source_gaze", "source_head")
# A label of exactly 15 degrees is 15.0000004 after float32 radians, and must pass `<= 15`.
_DEGREE_DECIMALS = 4
_UNSUPPORTED_COLUMNS = ("image", "mesh")


@dataclass(frozen=True)
class QueryTable:
    """A table on which SQL expressions are evaluated. Only the named columns are converted."""

    table: pa.Table

    @classmethod
    def from_dataset(cls, dataset: LoadedDataset) -> QueryTable:
        """Return all rows of `dataset`, with `id`, `subject`, `split` and the gaze angles."""
        table = dataset.table
        row_counts = [span.stop - span.start for span in dataset.splits.values()]
        split_indices = np.repeat(np.arange(len(row_counts), dtype="i4"), row_counts)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        columns["id"] = dataset.ids
        columns["subject"] = dataset.subjects
        split_names = pa.DictionaryArray.from_arrays(split_indices, list(dataset.splits))
        columns.setdefault("split", split_names)
        if "gaze_yaw" not in columns:
            dataset.check_columns(["gaze"])
            columns = build_angle_columns("gaze", to_numpy(table["gaze"])) | columns
        return cls(pa.table(columns))

    @property
    def radian_columns(self) -> list[str]:
        return [name for names in self._get_derived_columns().values() for name in names]

    @property
    def column_names(self) -> list[str]:
        stored = [name for name in self.table.column_names if name not in _UNSUPPORTED_COLUMNS]
        return list(dict.fromkeys([*stored, *self._get_derived_columns()]))

    def parse_expression(self, text: str, parameter: str) -> SqlExpression:
        """Parse `text`, which is the value of the user's `parameter`."""
        if not isinstance(text, str):
            raise LgdataError(t"{Argument(parameter)} must be a string, not {type(text).__name__}.")
        if len(text) > MAX_EXPRESSION_CHARACTERS:
            raise LgdataError(
                t"{Argument(parameter)} has {len(text):,} characters, and the limit is "
                t"{MAX_EXPRESSION_CHARACTERS:,}."
            )
        try:
            return parse_expression(text, self.column_names, self.radian_columns)
        except LgdataError as error:
            raise self.make_error(text, parameter, str(error)) from error

    def evaluate_expression(self, text: str, parameter: str) -> pl.Series:
        """Return the value of `text`, which is the user's `parameter`, for each row."""
        import polars as pl

        expression = self.parse_expression(text, parameter)
        columns = [self.get_column(name) for name in expression.column_names]
        frame = pl.DataFrame([column.alias(str(index)) for index, column in enumerate(columns)])
        try:
            return frame.with_columns(value=expression.polars_expression)["value"]
        except pl.exceptions.PolarsError as error:
            types = ", ".join(f"{column.name} is {column.dtype}" for column in columns)
            cause = f"{str(error).splitlines()[0].rstrip('.:')} ({types})."
            raise self.make_error(text, parameter, cause) from error

    def get_column(self, name: str) -> pl.Series:
        """Return the column `name`, one of `column_names`, with null for every unknown value."""
        import polars as pl

        if name not in self.table.column_names:
            angles_rad = [
                self.get_column(source).cast(pl.Float64)
                for source in self._get_derived_columns()[name]
            ]
            angle_rad = angles_rad[0]
            if len(angles_rad) > 1:
                angle_rad = (angles_rad[0].cos() * angles_rad[1].cos()).arccos()
            return (angle_rad * (180 / np.pi)).round(_DEGREE_DECIMALS).alias(name)
        column = pl.Series(name, self.table[name])
        item_type = column.dtype.inner if isinstance(column.dtype, pl.Array) else column.dtype
        if item_type.is_signed_integer() or item_type.is_float():
            column = pl.Series(name, convert_unknown_to_null(self.table.select([name]))[name])
        if isinstance(column.dtype, pl.Array):
            return column.arr.to_list()  # SQL indexes only lists of variable size.
        return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column

    def make_error(self, text: str, parameter: str, cause: str) -> LgdataError:
        """Return the error for `text`, the value of `parameter`, with `cause` and the columns."""
        return LgdataError(
            t"{Argument(parameter)} {text!r} cannot be used: {cause}\n"
            t"The columns are: {', '.join(self.column_names)}."
        )

    def _get_derived_columns(self) -> dict[str, list[str]]:
        """Return the stored columns in radians from which each column in degrees is computed."""
        schema = self.table.schema
        numeric_names = {field.name for field in schema if pa.types.is_floating(field.type)}
        derived_columns: dict[str, list[str]] = {}
        for direction in _DIRECTIONS:
            axis_names = [f"{direction}_pitch", f"{direction}_yaw"]
            if numeric_names.issuperset(axis_names):
                derived_columns |= {name + DEGREES_SUFFIX: [name] for name in axis_names}
                derived_columns[f"{direction}_angle{DEGREES_SUFFIX}"] = axis_names
        return derived_columns
