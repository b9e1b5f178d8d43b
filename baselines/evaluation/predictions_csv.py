"""Predictions by id: written for a run, and read from a CSV file or a table for another model."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lgdata.baselines.data import LoadedDataset
from lgdata.baselines.evaluation.prediction_table import PredictionTable, align_rows
from lgdata.baselines.feature_table import FeatureTable
from lgdata.errors import FileError, LgdataError, Message, format_list
from lgdata.geometry.directions import angular_error, normalize_vectors
from lgdata.io.text import CellValue

if TYPE_CHECKING:
    import polars as pl

    from lgdata.annotations.gaze_columns import GazeColumns

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 2 << 30
MAX_LISTED_IDS = 5  # In one message.
PREDICTION_COLUMNS = [
    *("id", "subject", "gaze_x", "gaze_y", "gaze_z"),
    *("error", "true_x", "true_y", "true_z"),
]


def build_prediction_rows(
    rows: FeatureTable, predicted_gaze: np.ndarray
) -> Iterator[tuple[CellValue, ...]]:
    """Return the values of `PREDICTION_COLUMNS` for `rows` and their (n, 3) `predicted_gaze`."""
    values = np.column_stack([predicted_gaze, angular_error(predicted_gaze, rows.gaze), rows.gaze])
    return zip(rows.ids.to_pylist(), rows.subjects.to_pylist(), *values.T.tolist(), strict=True)


def has_direction(vectors: np.ndarray) -> np.ndarray:
    """Return whether each of the (..., 3) `vectors` has a finite, non-zero length."""
    with np.errstate(over="ignore"):
        lengths = np.linalg.norm(vectors, axis=-1)
    return np.isfinite(lengths) & (lengths > 0)


def read_predictions(
    source: Path | PredictionTable, dataset: LoadedDataset, split: str | None = None
) -> np.ndarray:
    """Return (n, 3) unit gaze vectors for the rows of `dataset`, with NaN where `source` has none.

    `split` is the user's argument, or None. Only an array needs it: see `align_rows`.
    """
    from lgdata.annotations.gaze_columns import GazeColumns
    from lgdata.io.csv_reader import CsvReader

    reader: Any = source
    if isinstance(source, Path):
        reader = CsvReader.from_path(source, ["id"], MAX_FILE_BYTES)
    columns = GazeColumns.from_header(reader)
    if not columns.column_names:
        raise columns.make_missing_columns_error()
    file_rows = reader.read_columns(["id"], columns.column_names)
    if not len(file_rows):
        raise make_source_error(source, "has a header but no rows")
    gaze = _read_directions(source, columns, file_rows)
    predicted_gaze = np.full((len(dataset.table), 3), np.nan)
    if isinstance(source, PredictionTable) and "id" not in source.columns:
        predicted_gaze[align_rows(source, dataset, split)] = gaze
        return predicted_gaze
    row_indices = _match_ids(source, file_rows, dataset)
    is_matched = row_indices.is_not_null().to_numpy()
    predicted_gaze[row_indices.drop_nulls().to_numpy()] = gaze[is_matched]
    return predicted_gaze


def make_source_error(source: Path | PredictionTable, cause: Message) -> LgdataError:
    """Return an error that reports `cause` for a predictions file or table."""
    if isinstance(source, Path):
        return FileError(source, cause)
    return LgdataError(t"{source}: {cause}")


def _match_ids(
    source: Path | PredictionTable, file_rows: pl.DataFrame, dataset: LoadedDataset
) -> pl.Series:
    """Return the index in `dataset` of each of `file_rows`, or null for an excluded sample."""
    import polars as pl

    from lgdata.io.csv_reader import LINE_COLUMN

    dataset_rows = pl.DataFrame({"id": dataset.ids}).with_row_index("row_index")
    file_row_count = len(file_rows)
    is_unmatched = pl.col("row_index").is_null()

    def join_dataset(ids: pl.Expr) -> pl.DataFrame:
        rows = file_rows.select(LINE_COLUMN, id=ids)
        return rows.join(dataset_rows, "id", "left", maintain_order="left")

    file_rows = join_dataset(pl.col("id"))
    if file_rows["row_index"].has_nulls():
        # Undo a spreadsheet's formula escape and Windows path separators.
        normalized_id = pl.col("id").str.strip_prefix("'").str.replace_all("\\", "/", literal=True)
        file_rows = join_dataset(pl.when(is_unmatched).then(normalized_id).otherwise("id"))
    if len(file_rows) > file_row_count:
        raise make_source_error(
            source, f"cannot be matched to {dataset.label}, whose ids are not unique"
        )
    unmatched_rows = file_rows.filter(is_unmatched)
    # Integers hash faster than strings.
    distinct_count = (
        file_rows["row_index"].drop_nulls().n_unique() + unmatched_rows["id"].n_unique()
    )
    if distinct_count < file_row_count:
        duplicates = file_rows.filter(~pl.col("id").is_first_distinct())
        listed_ids = _format_ids(source, duplicates)
        raise make_source_error(source, f"{len(duplicates):,} ids occur twice:{listed_ids}")
    if len(unmatched_rows) and dataset.is_in_memory and len(unmatched_rows) < file_row_count:
        log.warning(  # The user may have filtered the table, or passed one of its splits.
            "%s: %d ids are not in %s, and are not scored:%s",
            source,
            len(unmatched_rows),
            dataset.label,
            _format_ids(source, unmatched_rows),
        )
    elif len(unmatched_rows):
        _check_unmatched_ids(source, unmatched_rows, dataset)
    return file_rows["row_index"]


def _check_unmatched_ids(
    source: Path | PredictionTable, unmatched_rows: pl.DataFrame, dataset: LoadedDataset
) -> None:
    """Warn if all `unmatched_rows` are excluded samples of `dataset`, and raise otherwise."""
    import polars as pl

    excluded_samples = dataset.load_excluded_samples()
    excluded_ids = pl.Series(excluded_samples["id"] if excluded_samples else [], dtype=pl.String)
    is_excluded = pl.col("id").is_in(excluded_ids.implode()).fill_null(False)
    unknown_rows = unmatched_rows.filter(~is_excluded)
    if len(unknown_rows):
        raise make_source_error(
            source,
            f"{len(unknown_rows):,} ids are not in {dataset.label}, whose ids are like "
            f"{dataset.ids[0]}:{_format_ids(source, unknown_rows)}",
        )
    log.warning(
        "%s: %d ids are of samples that the build excluded, and are not scored:%s",
        source,
        len(unmatched_rows),
        _format_ids(source, unmatched_rows),
    )


def _format_ids(source: Path | PredictionTable, file_rows: pl.DataFrame) -> str:
    import polars as pl

    from lgdata.io.csv_reader import LINE_COLUMN

    template = "line {}: {}" if isinstance(source, Path) else "row {}: {}"
    lines = file_rows.select(pl.format(template, LINE_COLUMN, pl.col("id").fill_null("")))
    return format_list(lines.to_series().to_list(), MAX_LISTED_IDS)


def _read_directions(
    source: Path | PredictionTable, columns: GazeColumns, file_rows: pl.DataFrame
) -> np.ndarray:
    """Return (n, 3) unit vectors for `file_rows`, with NaN where the gaze `columns` are empty."""
    import polars as pl

    from lgdata.io.csv_reader import LINE_COLUMN

    names = columns.vector_columns or list(columns.radians_per_unit)
    with np.errstate(over="ignore"):
        gaze = columns.parse_gaze(file_rows)
    values = file_rows[names].to_numpy()
    # In memory, NaN is an error: pandas has the same value for a diverged model and for no value.
    is_file = isinstance(source, Path)
    is_empty = np.isnan(values).all(axis=1) & is_file
    if is_empty.any():
        # Only the text distinguishes a row without a prediction from one where the model diverged.
        text_rows = columns.reader.read_columns(["id", *names])
        is_nan = pl.any_horizontal(pl.col(names).str.contains("(?i)nan")).fill_null(False)
        is_empty &= ~text_rows.select(is_nan).to_series().to_numpy()
    invalid_indices = np.flatnonzero(~has_direction(gaze) & ~is_empty)
    if len(invalid_indices):
        index = int(invalid_indices[0])
        fields = [f"{name}={value:g}" for name, value in zip(names, values[index], strict=True)]
        advice = "leave the gaze fields empty" if is_file else "omit it from a table with ids"
        raise columns.reader.make_error(
            file_rows[LINE_COLUMN][index],
            f"expected a gaze of finite, non-zero length, found {', '.join(fields)}. "
            f"For a row without a prediction, {advice}.",
        )
    return normalize_vectors(gaze)
