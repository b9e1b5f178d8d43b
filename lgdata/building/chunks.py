"""Extracting a chunk, which is the unit of work of every executor, and caching the result.

A chunk's file and its directory are named by the keys in `chunk_keys`. The file records the
signature and the digest of each image. So a file that passes its checksum is complete, and it is
up to date unless an image's contents have changed. Each config has a directory of its own.
"""

import shutil
import time
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from lgdata.building.chunk_files import CHUNK_SUFFIX, read_chunk, write_chunk
from lgdata.building.chunk_keys import compute_chunk_key
from lgdata.concurrency.prefetch import prefetch_map
from lgdata.dataset.arrays import to_arrow, to_table
from lgdata.dataset.manifest import BuildSettings
from lgdata.dataset.retention import RetentionCounts
from lgdata.detect.backends import BackendProvider
from lgdata.errors import CorruptImageError, FileError, MissingImageError
from lgdata.extraction.extract import extract_samples_by_recipe
from lgdata.extraction.image_prefetch import compute_content_checksum
from lgdata.extraction.outcome import Outcome, build_face_columns
from lgdata.io.files import TEMPORARY_PREFIX, FileSignature, get_file_signature
from lgdata.io.images import read_image_bytes
from lgdata.io.text import sanitize_text
from lgdata.reasons import Reason
from lgdata.source import Loader, Sample, Shard
from lgdata.storage.backends import StorageError

# The columns that a chunk has in addition to those of the default config.
METADATA_SCHEMA = pa.schema(
    {
        "reason": pa.string(),
        "detail": pa.string(),
        "digest": pa.uint64(),
        "signature": pa.list_(pa.int64(), 3),
    }
)
_NO_SIGNATURE = (0, 0, 0)
_CHUNK_KEY_HEX_DIGITS = 32
_STALE_TEMPORARY_FILE_SECONDS = 3600
# A network file system has a latency of milliseconds, but serves many requests concurrently.
_CHECK_THREAD_COUNT = 4
_READ_THREAD_COUNT = 16
_STAT_THREAD_COUNT = 128
_FILES_PER_STAT_TASK = 4


@dataclass(frozen=True)
class Job:
    """The inputs that all chunks of a build share."""

    loader: Loader
    #: The settings of each config, by the directory of its chunks. Only their recipes differ.
    configs: dict[Path, BuildSettings]
    provider: BackendProvider

    @property
    def source(self) -> str:
        return next(iter(self.configs.values())).source


@dataclass(frozen=True)
class ChunkResult:
    """A completed chunk, whose rows are stored at `path`."""

    split: str
    path: Path
    counts: RetentionCounts
    image_errors: list[tuple[str, str]] = field(default_factory=list)  # Reasons and messages.


#: One chunk's result for each config of a job, by the config's chunk directory.
type ConfigResults = dict[Path, ChunkResult]


class _CacheEntry(NamedTuple):
    """A chunk and the name of its cache files, which may not exist."""

    chunk: Shard
    file_name: str
    samples: list[Sample]  # Empty if `chunk.stamp` is set, because the key then needs none.


def extract_chunk(job: Job, chunk: Shard) -> ConfigResults | FileError:
    """Extract `chunk` for each config that has not cached it.

    Returns the error if a source file is unreadable.
    """
    try:
        entry = _resolve_cache_entry(job, chunk)
        results = _load_cached_results(job, entry)
        pending_configs = {
            directory: settings
            for directory, settings in job.configs.items()
            if directory not in results
        }
        if not pending_configs:
            return results
        samples = entry.samples or list(job.loader.samples(chunk))
        detectors = {
            settings.recipe: job.provider.open_backend(settings.recipe)
            for settings in pending_configs.values()
        }
        outcomes = extract_samples_by_recipe(samples, job.loader, detectors)
    except StorageError:
        raise  # An outage would fail every chunk, and must not give a partial dataset.
    except FileError as error:
        return error
    for directory, settings in pending_configs.items():
        table = _build_chunk_table(outcomes[settings.recipe], settings)
        path = directory / entry.file_name
        write_chunk(path, table)
        results[directory] = _summarize_chunk(chunk, path, table)
    return results


def find_cached_chunks(job: Job, chunks: Sequence[Shard]) -> list[ConfigResults | None]:
    """Return the cached results of each of `chunks`, or None if any config must extract it.

    The calling thread lists one chunk's samples while other threads wait for the file system.
    """

    def resolve_entry(chunk: Shard) -> _CacheEntry | None:
        try:
            return _resolve_cache_entry(job, chunk)
        except StorageError:
            raise
        except FileError:
            return None  # `extract_chunk` reports the error.

    def load_results(entry: _CacheEntry | None) -> ConfigResults | None:
        results = _load_cached_results(job, entry) if entry else {}
        return results if len(results) == len(job.configs) else None

    entries = map(resolve_entry, chunks)  # Only this thread calls the loader.
    return list(prefetch_map(load_results, entries, _CHECK_THREAD_COUNT))


def load_chunk_rows(result: ChunkResult) -> pa.Table:
    """Return all rows of `result`. The kept rows are those whose `reason` is null."""
    table = read_chunk(result.path)
    if table is None:
        raise FileError(result.path, "was deleted or corrupted during the build. Run it again.")
    return table


def delete_stale_directories(chunk_directories: Collection[Path]) -> None:
    """Delete the chunk directories of all other build keys beside `chunk_directories`."""
    example = next(iter(chunk_directories))
    for directory in example.parent.glob("[0-9a-f]" * len(example.name)):
        if directory not in chunk_directories:
            shutil.rmtree(directory, ignore_errors=True)


def delete_stale_chunks(chunk_directory: Path, results: Sequence[ChunkResult]) -> None:
    """Delete all but `results` from `chunk_directory`."""
    for path in set(chunk_directory.glob("*")) - {result.path for result in results}:
        with suppress(FileNotFoundError):
            # A recent temporary file may belong to a worker on another machine.
            if (
                not path.name.startswith(TEMPORARY_PREFIX)
                or time.time() - path.stat().st_mtime > _STALE_TEMPORARY_FILE_SECONDS
            ):
                path.unlink()


def _resolve_cache_entry(job: Job, chunk: Shard) -> _CacheEntry:
    """Compute the key of `chunk`, listing its samples only if the key depends on them."""
    samples = [] if chunk.stamp else list(job.loader.samples(chunk))
    # A container of many images is never read in full, so only its signature identifies it.
    container_paths = list(
        dict.fromkeys(sample.file for sample in samples if not sample.picture_file)
    )
    key = compute_chunk_key(chunk, samples, job.loader.root, _read_signatures(container_paths))
    return _CacheEntry(chunk, f"{key[:_CHUNK_KEY_HEX_DIGITS]}{CHUNK_SUFFIX}", samples)


def _load_cached_results(job: Job, entry: _CacheEntry) -> ConfigResults:
    """Return the results stored for `entry`, except those that are missing, corrupt or stale."""
    results = {}
    for directory in job.configs:
        path = directory / entry.file_name
        metadata = read_chunk(path, METADATA_SCHEMA.names)
        if metadata is not None and (
            entry.chunk.stamp or _revalidate_images(entry, path, metadata)
        ):
            results[directory] = _summarize_chunk(entry.chunk, path, metadata)
    return results


def _revalidate_images(entry: _CacheEntry, path: Path, metadata: pa.Table) -> bool:
    """Return True if the images of `entry` have the contents that `metadata` records.

    Only an image whose signature has changed is read. If its digest still matches, it was copied
    or touched, and the new signature is stored at `path`, so that the next build skips it.
    """
    # The image of a sample with an invalid label is never read.
    image_paths = [
        None if reason == Reason.BAD_LABEL else sample.picture_file
        for sample, reason in zip(entry.samples, metadata["reason"].to_pylist(), strict=True)
    ]
    signatures = _read_signatures(image_paths)
    stored_signatures = list(map(tuple, metadata["signature"].to_pylist()))
    if signatures == stored_signatures:
        return True
    stored_digests = metadata["digest"].to_pylist()
    changed_indices = [
        index for index, signature in enumerate(signatures) if signature != stored_signatures[index]
    ]

    def has_stored_digest(index: int) -> bool:
        return _compute_image_digest(entry.samples[index]) == stored_digests[index]

    if not all(prefetch_map(has_stored_digest, changed_indices, _READ_THREAD_COUNT)):
        return False
    table = read_chunk(path)
    if table is None:
        return False
    column = to_arrow(signatures, METADATA_SCHEMA.field("signature").type)
    write_chunk(path, table.drop_columns("signature").append_column("signature", column))
    return True


def _compute_image_digest(sample: Sample) -> int:
    """Return the digest of `sample.file`, or 0 if there is no readable file."""
    with suppress(MissingImageError, CorruptImageError):
        return compute_content_checksum(read_image_bytes(sample.file)[0]) if sample.file else 0
    return 0


@cache
def _get_stat_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_STAT_THREAD_COUNT)


def _read_signatures(paths: Sequence[Path | None]) -> list[FileSignature]:
    """Stat `paths` concurrently. None and an inaccessible file give `_NO_SIGNATURE`."""
    batches = batched(paths, _FILES_PER_STAT_TASK, strict=False)
    results = _get_stat_executor().map(lambda batch: list(map(_read_signature, batch)), batches)
    return list(chain.from_iterable(results))


def _read_signature(path: Path | None) -> FileSignature:
    with suppress(OSError):
        return get_file_signature(path.stat()) if path else _NO_SIGNATURE
    return _NO_SIGNATURE


def _build_chunk_table(outcomes: list[Outcome], settings: BuildSettings) -> pa.Table:
    """Return one row for each of `outcomes`, kept or excluded, with the metadata columns."""
    schema = pa.schema([*replace(settings, kept_columns={}).get_schema(), *METADATA_SCHEMA])
    samples = [outcome.sample for outcome in outcomes]
    values = {
        "id": [sample.id for sample in samples],
        "subject": [sample.subject for sample in samples],
        "camera": [sample.camera_index for sample in samples],
        "frame": [sample.frame for sample in samples],
        "reason": [outcome.reason and outcome.reason.value for outcome in outcomes],
        "detail": [outcome.detail and sanitize_text(outcome.detail) for outcome in outcomes],
        "digest": [outcome.checksum for outcome in outcomes],
        "signature": [outcome.file_signature or _NO_SIGNATURE for outcome in outcomes],
        **build_face_columns(outcomes),
    }
    return to_table(values, schema)


def _summarize_chunk(chunk: Shard, path: Path, table: pa.Table) -> ChunkResult:
    """Count the rows of `table` by reason, and collect its image errors."""
    reasons = table["reason"].to_pylist()
    reason_counts = Counter(reasons)
    kept_count = reason_counts.pop(None, 0)
    counts = RetentionCounts(kept_count, dict(reason_counts))
    image_errors = [
        (reason, message)
        for reason, message in zip(reasons, table["detail"].to_pylist(), strict=True)
        if message
    ]
    return ChunkResult(chunk.split, path, counts, image_errors)
