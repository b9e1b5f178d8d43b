"""`lgdata import`: convert the paper authors' published CSV files to lgdata's format."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from lgdata.building.assemble import DatasetContents
from lgdata.building.authors_csv import NUMERIC_COLUMNS, read_authors_csv
from lgdata.building.output_dataset import OutputDataset
from lgdata.building.registry import get_loader_class
from lgdata.cards.figures import preload_plotting
from lgdata.concurrency.prefetch import prefetch_map
from lgdata.dataset.arrays import to_table
from lgdata.dataset.manifest import ORIGIN_IMPORTED, BuildSettings
from lgdata.dataset.schema import DEFAULT_CONFIG, build_schema
from lgdata.errors import LgdataError
from lgdata.geometry.directions import build_angle_columns, normalize_vectors
from lgdata.reasons import Reason
from lgdata.source import Loader

_ROWS_PER_BATCH = 65_536
# Above a spreadsheet's rounding error, and below the difference between two detector runs.
_MAX_DUPLICATE_VALUE_DIFFERENCE = 0.011


def import_csv(
    source: str,
    files: Path | str | Sequence[Path | str],
    out: Path | str | None = None,
    *,
    overwrite: bool = False,
    trust_labels: bool = False,
) -> Path:
    """Convert the CSV files of the paper's authors into a dataset, and return its directory.

    Args:
        source: `"gaze360"`, `"eth-xgaze"` or `"gazegene"`.
        files: One or more CSV files, which may have rows in common.
        out: The output directory. By default `landmarkgaze/SOURCE`.
        overwrite: Replace a different or a larger dataset.
        trust_labels: Finish even if the labels contradict the landmarks.
    """
    loader_class = get_loader_class(source)
    if not loader_class.authors_columns:
        raise LgdataError(f"The paper's authors published no files for {source}.")
    if isinstance(files, Path | str):
        files = [files]
    paths = [Path(file).expanduser() for file in files]
    settings = BuildSettings(source, ORIGIN_IMPORTED)
    info = loader_class.info
    output = OutputDataset.from_arguments(out, info.name, overwrite)
    output.check_replaceable(settings, None)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(preload_plotting)  # Polars releases the GIL while it parses.
        keys, values = _read_files(paths, loader_class)
    if not len(keys):
        raise LgdataError(
            f"There is no row of {info.title}'s three splits in {', '.join(map(str, paths))}."
        )
    keys = _deduplicate_rows(keys.with_row_index(), values)
    if keys["is_out_of_range"].all():
        raise LgdataError(f"Every row of {info.title}'s three splits has a landmark out of range.")
    # A file name that assigns a different split than the loader does is the user's choice.
    info = replace(info, user_splits=bool((keys["split"] != keys["named_split"]).any()))
    keys = keys.with_columns(split=pl.coalesce("named_split", "split"))
    partial_reasons = []
    if len(keys) != info.paper_kept:
        partial_reasons.append(
            f"{len(keys):,} rows were imported, and the paper kept {info.paper_kept or 0:,}"
        )
    contents = DatasetContents(
        info, settings, lambda split: _iter_split_tables(keys, values, split), partial_reasons
    )
    output.write_contents(contents, trust_labels)
    return output.path


def _read_files(paths: list[Path], loader_class: type[Loader]) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the keys of all n rows in `paths`, and their (n, 43) landmarks and gaze."""
    key_batches = []
    value_buffer = bytearray()  # This grows in place, whereas concatenating arrays copies them.
    for path in paths:
        for batch_keys, batch_values in read_authors_csv(path, loader_class):
            key_batches.append(batch_keys)
            value_buffer.extend(batch_values.data)
    keys = pl.concat(key_batches) if key_batches else pl.DataFrame()
    return keys, np.frombuffer(value_buffer, np.float32).reshape(-1, len(NUMERIC_COLUMNS))


def _deduplicate_rows(keys: pl.DataFrame, values: np.ndarray) -> pl.DataFrame:
    """Return one row of `keys` per id, sorted by id, preferring a row that has a `named_split`.

    The `index` column of `keys` refers to the rows of `values`.
    """
    keys = keys.sort("id")
    is_duplicate = (keys["id"] == keys["id"].shift()).fill_null(False)
    if is_duplicate.any():
        keys = keys.sort("id", "named_split", "index", nulls_last=True)
        duplicate_indices = is_duplicate.arg_true()
        for start in range(0, len(duplicate_indices), _ROWS_PER_BATCH):
            indices = duplicate_indices[start : start + _ROWS_PER_BATCH]
            _check_duplicates_match(keys[indices - 1], keys[indices], values)
        keys = keys.filter(~is_duplicate)
    return keys.drop("file", "line")


def _check_duplicates_match(first: pl.DataFrame, second: pl.DataFrame, values: np.ndarray) -> None:
    """Raise `LgdataError` if corresponding rows of `first` and `second` contradict each other."""
    differences = np.abs(values[first["index"]] - values[second["index"]]).max(axis=1)
    has_value_conflict = differences > _MAX_DUPLICATE_VALUE_DIFFERENCE
    has_split_conflict = (first["named_split"] != second["named_split"]).fill_null(False).to_numpy()
    conflict_indices = np.flatnonzero(has_value_conflict | has_split_conflict)
    if len(conflict_indices):
        index = int(conflict_indices[0])
        locations = " and ".join(
            f"{keys['file'][index]}, line {keys['line'][index]}" for keys in (first, second)
        )
        attribute = "splits" if has_split_conflict[index] else "values"
        raise LgdataError(f"{locations} give {first['id'][index]} different {attribute}.")


def _iter_split_tables(keys: pl.DataFrame, values: np.ndarray, split: str) -> Iterator[pa.Table]:
    """Yield the rows of `split` in batches, converted on a background thread."""
    batches = keys.filter(pl.col("split") == split).iter_slices(_ROWS_PER_BATCH)
    return prefetch_map(lambda batch: _build_table(batch, values), batches, thread_count=1)


def _build_table(keys: pl.DataFrame, values: np.ndarray) -> pa.Table:
    """Return the dataset rows for `keys`, whose `index` column refers to the rows of `values`."""
    row_values = values.take(keys["index"], axis=0)
    gaze = normalize_vectors(row_values[:, -3:])
    columns = {
        **{name: keys[name].to_arrow() for name in ("id", "subject", "camera", "frame")},
        "landmarks": row_values[:, :-3],
        "gaze": gaze,
        "recovered": np.zeros(len(gaze), bool),
        **build_angle_columns("gaze", gaze),
    }
    table = to_table(columns, build_schema(DEFAULT_CONFIG))
    if not keys["is_out_of_range"].any():
        return table
    reasons = [Reason.BAD_LANDMARKS if flag else None for flag in keys["is_out_of_range"]]
    return table.append_column("reason", pa.array(reasons, pa.string()))
