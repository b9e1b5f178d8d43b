"""Writing rows as a dataset directory: tables, figures, fingerprints, card and manifest."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lgdata.annotations.label_checks import estimate_coarse_gaze, find_label_errors
from lgdata.cards.card import render_card
from lgdata.cards.card_merge import compute_line_digests
from lgdata.cards.figures import (
    LANDMARK_DIAGRAM_FILE,
    add_landmark_diagram,
    copy_figures,
    draw_figures,
)
from lgdata.dataset.arrays import to_arrow, to_numpy
from lgdata.dataset.config_names import DEFAULT_CONFIG, EXCLUDED_CONFIG, check_config_names
from lgdata.dataset.fingerprints import write_fingerprints
from lgdata.dataset.manifest import (
    CARD_FILE,
    FORMAT_VERSION,
    FURTHER_CONFIGS_DIRECTORY,
    MANIFEST_FILE,
    ORIGIN_BUILT,
    BuildSettings,
    Manifest,
    get_library_versions,
)
from lgdata.dataset.parquet import SplitWriter, find_duplicate_ids
from lgdata.dataset.retention import TableFile, count_retention
from lgdata.dataset.stored_config import StoredConfig
from lgdata.dataset.verify import find_split_leakage
from lgdata.detect.model_files import MODEL_CHECKSUMS, find_eye_network_path
from lgdata.errors import LgdataError
from lgdata.geometry.face import LANDMARK_INDICES
from lgdata.geometry.normalization import (
    NORMALIZED_DISTANCE_MM,
    NORMALIZED_FOCAL_LENGTH_PX,
    NORMALIZED_SIZE_PX,
)
from lgdata.io.files import (
    compute_file_checksum,
    list_files,
    write_json,
    write_text,
)
from lgdata.source import SPLITS, SourceInfo

_MAX_LABEL_CHECK_ROW_COUNT = 50_000


@dataclass(frozen=True)
class DatasetContents:
    """The rows and metadata of one config that is not written yet."""

    source: SourceInfo
    settings: BuildSettings
    #: Yields a split's rows in batches. A row with a non-null `reason` is excluded.
    iter_tables: Callable[[str], Iterable[pa.Table]]
    partial_reasons: list[str]
    sample_count: int | None = None
    unreadable_files: list[str] = field(default_factory=list)
    append_record: dict[str, Any] = field(default_factory=dict)  # See `Manifest.append_record`.


def assemble_dataset(
    directory: Path,
    *configs: DatasetContents | StoredConfig,
    existing_configs: Sequence[StoredConfig] = (),
) -> Manifest:
    """Write `configs` into the empty `directory`, and return the dataset's manifest.

    The first is the default config. A `StoredConfig` is carried over: its files are copied, or
    converted if they have an earlier format. A config that has the same tables as one of
    `existing_configs` gets its figures, which take a second to draw.
    """
    names = [_get_settings(config).recipe.name for config in configs]
    check_config_names(names)
    records = []
    for index, config in enumerate(configs):
        path_prefix = f"{FURTHER_CONFIGS_DIRECTORY}/{names[index]}/" if index else ""
        if isinstance(config, StoredConfig):
            record = _carry_over_config(directory / path_prefix, config)
        else:
            record = _write_config(directory / path_prefix, config, existing_configs)
        records.append(_set_path_prefix(record, path_prefix))
    checksums = {name: checksum for record in records for name, checksum in record.files.items()}
    diagram_path = add_landmark_diagram(directory)
    checksums[diagram_path] = compute_file_checksum(directory / diagram_path)
    manifest = replace(records[0], files=checksums, further_configs=records[1:])
    card = render_card(manifest, directory)
    write_text(directory / CARD_FILE, card)
    checksums = checksums | {CARD_FILE: compute_file_checksum(directory / CARD_FILE)}
    manifest = replace(
        manifest, files=dict(sorted(checksums.items())), card_lines=compute_line_digests(card)
    )
    write_json(directory / MANIFEST_FILE, manifest)
    return manifest


def _get_settings(config: DatasetContents | StoredConfig) -> BuildSettings:
    return config.manifest.settings if isinstance(config, StoredConfig) else config.settings


def _set_path_prefix(record: Manifest, path_prefix: str) -> Manifest:
    """Return the `record` of one config, with `path_prefix` instead of its own in every path."""

    def replace_prefix(path: str) -> str:
        return path_prefix + path.removeprefix(record.path_prefix)

    return replace(
        record,
        path_prefix=path_prefix,
        tables=[replace(file, path=replace_prefix(file.path)) for file in record.tables],
        files={replace_prefix(name): checksum for name, checksum in record.files.items()},
    )


def _carry_over_config(directory: Path, stored: StoredConfig) -> Manifest:
    """Write the rows of `stored` into `directory`, and return their record, without a card."""
    stored.verify_checksums()
    old = stored.manifest
    if old.format_version < FORMAT_VERSION:
        contents = DatasetContents(
            old.source, old.settings, stored.iter_tables, old.partial, old.samples, old.unreadable
        )
        return replace(_write_config(directory, contents, (), old.models), libraries=old.libraries)
    shared_files = (CARD_FILE, LANDMARK_DIAGRAM_FILE)  # These belong to no single config.
    checksums = {name: checksum for name, checksum in old.files.items() if name not in shared_files}
    for name in checksums:
        output_path = directory / name.removeprefix(old.path_prefix)
        output_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(stored.directory / name, output_path)
    return replace(old, files=checksums, card_lines="", pushed_lines="")


def _write_config(
    directory: Path,
    contents: DatasetContents,
    existing_configs: Sequence[StoredConfig],
    model_checksums: dict[str, str] | None = None,
) -> Manifest:
    """Write the tables, figures and fingerprints of `contents` into the empty `directory`.

    Returns their record, with paths relative to `directory`. `model_checksums` are those of the
    networks that extracted the rows, by default the installed ones.
    """
    settings = contents.settings
    is_built = settings.origin == ORIGIN_BUILT
    if model_checksums is None:
        model_checksums = _get_model_checksums(settings) if is_built else {}
    libraries = get_library_versions(settings)
    # Arrow and hashlib release the GIL, so these steps run in parallel.
    with ThreadPoolExecutor(len(SPLITS)) as executor:
        split_results = list(executor.map(partial(_write_split, directory, contents), SPLITS))
        table_files = [table_file for files, _ in split_results for table_file in files]
        # An import has already deduplicated its ids.
        duplicates_future = executor.submit(
            find_duplicate_ids, directory, table_files if is_built else []
        )
        warnings_future = executor.submit(_check_labels, directory, table_files)
        leakage_future = executor.submit(list, find_split_leakage(directory, table_files))
        if not any(
            copy_figures(stored, directory)
            for stored in existing_configs
            if stored.manifest.libraries == libraries
            and _set_path_prefix(stored.manifest, "").tables == table_files
        ):
            draw_figures(directory, table_files, is_built)
        digest_tables = [table for _, tables in split_results for table in tables]
        if digest_tables:
            ids, image_digests = pa.concat_tables(digest_tables).columns
            write_fingerprints(directory, ids.to_pylist(), to_numpy(image_digests))
        checksums = {
            name: compute_file_checksum(directory / name) for name in list_files(directory)
        }
    duplicate_ids = duplicates_future.result()
    if duplicate_ids:
        raise LgdataError(
            f"The source lists {len(duplicate_ids):,} ids twice, such as {duplicate_ids[0]!r}."
        )
    record = Manifest(
        format_version=FORMAT_VERSION,
        source=contents.source,
        settings=settings,
        normalised_camera={
            "size": float(NORMALIZED_SIZE_PX),
            "focal_length": float(NORMALIZED_FOCAL_LENGTH_PX),
            "distance": float(NORMALIZED_DISTANCE_MM),
        },
        models=model_checksums,
        libraries=libraries,
        samples=contents.sample_count,
        partial=contents.partial_reasons,
        unreadable=contents.unreadable_files,
        warnings=warnings_future.result(),
        retention=count_retention(directory, table_files, is_known=is_built),
        digest="",
        tables=table_files,
        files=checksums,
        checked=not leakage_future.result(),
        append_record=contents.append_record,
    )
    return replace(record, digest=record.compute_digest())


def _get_model_checksums(settings: BuildSettings) -> dict[str, str]:
    """Return the SHA-256 of each network that `settings` uses, by file name."""
    detector = settings.recipe.detector
    checksums = dict(detector.weights) if detector else MODEL_CHECKSUMS
    if settings.recipe.eyes is None:
        return checksums
    eye_network_path = find_eye_network_path(settings.recipe.eyes)
    return checksums | {eye_network_path.name: compute_file_checksum(eye_network_path)}


def _write_split(
    directory: Path, contents: DatasetContents, split: str
) -> tuple[list[TableFile], list[pa.Table]]:
    """Write both tables of `split`. Return the files, and the kept rows' `id` and `digest`."""
    digest_tables = []
    kept_writer = SplitWriter(directory, DEFAULT_CONFIG, split, contents.settings.get_schema())
    excluded_writer = SplitWriter(
        directory, EXCLUDED_CONFIG, split, contents.settings.get_schema(EXCLUDED_CONFIG)
    )
    for table in contents.iter_tables(split):
        if "reason" in table.column_names:
            is_excluded = table["reason"].is_valid()
            excluded_writer.write_rows(
                table.select(excluded_writer.schema.names).filter(is_excluded)
            )
            table = table.filter(table["reason"].is_null())
        if "digest" in table.column_names:
            digest_tables.append(table.select(["id", "digest"]))
        kept_writer.write_rows(table)
    return kept_writer.finish_files() + excluded_writer.finish_files(), digest_tables


def _check_labels(directory: Path, table_files: list[TableFile]) -> list[str]:
    """Return a message for each way in which the labels in `table_files` contradict the faces."""
    columns = ["subject", "landmarks", "gaze", "head_pitch", "head_yaw"]
    # The first row group of each file is a sufficient sample, and avoids reading every row again.
    table = pa.concat_tables(
        pq.ParquetFile(directory / table_file.path).read_row_group(0, columns)
        for table_file in table_files
        if table_file.config == DEFAULT_CONFIG
    )
    step = len(table) // _MAX_LABEL_CHECK_ROW_COUNT + 1
    table = table.take(to_arrow(np.arange(0, len(table), step), pa.int64()))
    landmarks = to_numpy(table["landmarks"]).reshape(-1, len(LANDMARK_INDICES), 2)
    head_angles = np.column_stack([to_numpy(table["head_pitch"]), to_numpy(table["head_yaw"])])
    subject_indices = to_numpy(table["subject"].combine_chunks().dictionary_encode().indices)
    estimated_gaze = estimate_coarse_gaze(landmarks, head_angles)
    return find_label_errors(to_numpy(table["gaze"]), estimated_gaze, subject_indices)
