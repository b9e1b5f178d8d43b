"""`lgdata verify`: validate the checksums, tables and manifest of a dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from lgdata.dataset.arrays import to_numpy
from lgdata.dataset.checksums import find_checksum_errors
from lgdata.dataset.manifest import MANIFEST_FILE, Manifest, read_dataset_manifest, select_config
from lgdata.dataset.parquet import find_duplicate_ids, read_columns
from lgdata.dataset.retention import TableFile, count_retention
from lgdata.dataset.schema import DEFAULT_CONFIG
from lgdata.errors import LgdataError, format_list
from lgdata.geometry.face import LANDMARK_INDICES
from lgdata.hub.location import Location, split_config
from lgdata.io.files import list_files
from lgdata.source import SPLITS

_MAX_GAZE_NORM_ERROR = 1e-4
_MAX_LISTED_ERROR_COUNT = 20
_MAX_LISTED_FILE_COUNT = 5


@dataclass(frozen=True, repr=False)
class Verified:
    """The result of `verify` for a valid dataset."""

    manifest: Manifest
    warnings: list[str]

    def __repr__(self) -> str:
        configs = self.manifest.list_configs()
        retention = "; ".join(
            f"{config.retention.overall.kept:,} rows kept of "
            f"{config.retention.overall.sample_count:,}"
            + (f" in {config.config_name}" if len(configs) > 1 or config.path_prefix else "")
            for config in configs
        )
        summary = f"Sound: {len(self.manifest.files)} files, {retention}."
        return "\n".join([*(f"Warning: {warning}" for warning in self.warnings), summary])


def verify(folder: Path | str) -> Verified:
    """Validate a dataset directory, and raise an `LgdataError` that lists any errors in it.

    Args:
        folder: The output directory of `build` or `import_csv`. With `DIRECTORY:CONFIG`, only that
            config is validated.
    """
    directory, config_name = split_config(folder)
    dataset_manifest = read_dataset_manifest(directory)
    manifest = dataset_manifest
    if config_name:
        manifest = select_config(manifest, Location.from_name(folder))
    errors = list(find_checksum_errors(directory, manifest))
    warnings = []
    if not errors:  # The tables of a modified file may not be readable.
        for config in manifest.list_configs():
            config_errors, config_warnings = _check_config(directory, dataset_manifest, config)
            prefix = f"config {config.config_name}: " if manifest.further_configs else ""
            errors += [prefix + error for error in config_errors]
            warnings += [prefix + warning for warning in config_warnings]
    if errors:
        raise LgdataError(
            f"{directory} fails verification:{format_list(errors, _MAX_LISTED_ERROR_COUNT)}"
        )
    unlisted_files = sorted(set(list_files(directory)) - {MANIFEST_FILE, *dataset_manifest.files})
    if unlisted_files:
        warnings.append(
            "These files are not part of the dataset, and are not pushed:"
            + format_list(unlisted_files, _MAX_LISTED_FILE_COUNT)
        )
    return Verified(manifest, warnings)


def _check_config(
    directory: Path, manifest: Manifest, config: Manifest
) -> tuple[list[str], list[str]]:
    """Return the errors and the warnings of `config`, which is one record of `manifest`."""
    warnings = list(config.warnings)
    errors = [
        f"{name}: the manifest has two different checksums for it"
        for name, checksum in config.files.items()
        if manifest.files.get(name) != checksum
    ]
    # Each stage assumes that the previous one found no error.
    errors = errors or [
        f"{table_file.path}: {error}"
        for table_file in config.tables
        for error in _find_table_errors(directory, config, table_file)
    ]
    if not errors:
        errors = list(_find_count_errors(directory, config))
        leakage = find_split_leakage(directory, config.tables)
        if config.source.user_splits:
            warnings.extend(leakage)
        else:
            errors.extend(leakage)
    return errors, warnings


def find_split_leakage(directory: Path, table_files: list[TableFile]) -> Iterator[str]:
    """Yield a message for each split of `table_files` that shares subjects with an earlier one."""
    split_by_subject: dict[str, str] = {}
    for split in SPLITS:
        split_files = [table_file for table_file in table_files if table_file.split == split]
        subjects = read_columns(directory, split_files, ["subject"])["subject"].unique().to_pylist()
        leaked = [subject for subject in subjects if subject in split_by_subject]
        if leaked:
            example = f"{leaked[0]!r} in {split_by_subject[leaked[0]]} and {split}"
            yield f"{len(leaked):,} subjects are in two splits, such as {example}"
        for subject in subjects:
            split_by_subject.setdefault(subject, split)


def _find_table_errors(directory: Path, manifest: Manifest, table_file: TableFile) -> Iterator[str]:
    """Yield a message for each error in the schema, row count or values of `table_file`."""
    parquet_file = pq.ParquetFile(directory / table_file.path)
    actual_schema = parquet_file.schema_arrow
    invalid_columns = [
        field.name
        for field in manifest.settings.get_schema(table_file.config)
        if field.name not in actual_schema.names
        or actual_schema.field(field.name).type != field.type
    ]
    if invalid_columns:
        yield f"lacks, or has the wrong type for: {', '.join(invalid_columns)}"
        return
    row_count = parquet_file.metadata.num_rows
    if row_count != table_file.rows:
        yield f"has {row_count:,} rows, but the manifest says {table_file.rows:,}"
    if table_file.config != DEFAULT_CONFIG:
        return
    table = parquet_file.read(["id", "subject", "landmarks", "gaze"])
    if any(column.null_count for column in table.columns):
        yield "has null values"
        return
    norm_errors = np.abs(np.linalg.norm(to_numpy(table["gaze"]), axis=1) - 1)
    non_unit_count = np.count_nonzero(~(norm_errors < _MAX_GAZE_NORM_ERROR))  # Includes NaN.
    if non_unit_count:
        yield f"{non_unit_count:,} gaze values are not unit vectors"
    landmarks = to_numpy(table["landmarks"]).reshape(len(table), len(LANDMARK_INDICES), 2)
    detector = manifest.settings.recipe.detector
    if detector:
        landmarks = landmarks[:, np.isin(LANDMARK_INDICES, detector.indices)]
    if not np.isfinite(landmarks).all():
        yield "has landmarks that are not finite"


def _find_count_errors(directory: Path, manifest: Manifest) -> Iterator[str]:
    """Yield a message for duplicate ids, and for each count in `manifest` that is incorrect."""
    duplicate_ids = find_duplicate_ids(directory, manifest.tables)
    if duplicate_ids:
        yield f"{len(duplicate_ids):,} ids are not unique, such as {duplicate_ids[0]!r}"
    retention = count_retention(directory, manifest.tables, manifest.retention.known)
    if manifest.samples not in (None, retention.overall.sample_count):
        yield f"kept + excluded is {retention.overall.sample_count:,}, not {manifest.samples:,}"
    if retention != manifest.retention:
        yield "the manifest's retention does not match the tables"
