"""Splitting a source into chunks. The boundaries do not depend on the number of workers."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lgdata.building.registry import SourceArgument, get_loader_class, get_source_name, open_loader
from lgdata.building.source_root import contains_archives
from lgdata.errors import Argument, FileError, LgdataError, format_list
from lgdata.source import SPLITS, Loader, Sample, Shard
from lgdata.storage.backends import StorageError
from lgdata.storage.path import MountedPath, mount_root

log = logging.getLogger(__name__)

MAX_SAMPLE_COUNT = 50_000_000
_ROWS_PER_CHUNK = 256
# The last chunks are subdivided, so that the workers finish at about the same time.
_TAIL_CHUNK_COUNT = 3
_ROWS_PER_TAIL_CHUNK = 64


@dataclass(frozen=True)
class BuildPlan:
    """The chunks that a build extracts, and the source files that could not be listed."""

    loader: Loader
    chunks: list[Shard]
    file_errors: list[FileError]
    available_count: int  # The number of samples before any limit.

    @property
    def sample_count(self) -> int:
        return count_rows(self.chunks)

    def iter_samples(self) -> Iterator[Sample]:
        """Yield the samples of all chunks, then log a warning for each unreadable file."""
        errors = list(self.file_errors)
        for chunk in self.chunks:
            try:
                yield from self.loader.samples(chunk)
            except FileError as error:
                errors.append(error)
        for message in dict.fromkeys(map(str, errors)):
            log.warning("%s", message)


def plan_build(
    source: SourceArgument,
    root: Path | str | None,
    limit: int | None,
    options: Mapping[str, object],
) -> BuildPlan:
    """List the samples of `source` in `root`, or `limit` of them distributed over all splits."""
    if limit is not None and not 0 < limit <= MAX_SAMPLE_COUNT:
        raise LgdataError(
            t"{Argument('limit')} must be from 1 to {MAX_SAMPLE_COUNT:,}, not {limit:,}."
        )
    if get_loader_class(source).marker is None:
        if "size" in options:
            raise LgdataError(
                t"The size of {get_source_name(source)} is set by {Argument('limit')}."
            )
        options = {**options, "size": limit}
    loader = open_loader(source, root, options)
    shards, file_errors = _list_shards(loader)
    if shards and _has_images_in_archives(loader, shards[0]):
        loader = open_loader(source, mount_root(loader.root), options)
        shards, file_errors = _list_shards(loader)
    if not shards:
        causes = format_list([str(error) for error in file_errors])
        raise LgdataError(f"{loader.root} has no samples that can be read.{causes}")
    unknown_splits = {shard.split for shard in shards} - set(SPLITS)
    if unknown_splits:
        raise LgdataError(
            f"The loader returned the split {min(unknown_splits)!r}. Use {', '.join(SPLITS)}."
        )
    available_count = count_rows(shards)
    if limit is not None and limit < available_count:
        shards = list(_subsample_shards(shards, limit))
    chunks = _split_into_chunks(shards, _ROWS_PER_CHUNK)
    tail = slice(-_TAIL_CHUNK_COUNT, None)
    chunks[tail] = _split_into_chunks(chunks[tail], _ROWS_PER_TAIL_CHUNK)
    return BuildPlan(loader, chunks, file_errors, available_count)


def count_rows(shards: Iterable[Shard]) -> int:
    return sum(len(shard.rows) for shard in shards)


def _list_shards(loader: Loader) -> tuple[list[Shard], list[FileError]]:
    """Return the non-empty shards of `loader`, and its unreadable files and archives."""
    is_mounted = isinstance(loader.root, MountedPath)
    try:
        entries = list(loader.shards())
        shards = [entry for entry in entries if isinstance(entry, Shard) and len(entry.rows)]
        first_path = _find_first_file(loader, shards[0]) if is_mounted and shards else None
        if first_path and not isinstance(first_path, MountedPath):
            first_path.stat()
    except (FileNotFoundError, NotADirectoryError) as error:
        if not is_mounted or not loader.root.with_segments(error.filename or "").exists():
            raise
        raise FileError(
            loader.root,
            f"the loader opened {error.filename} by name, which works only in an extracted "
            "directory. Extract the source, or make the loader use the methods of its root path.",
        ) from error
    file_errors = [entry for entry in entries if isinstance(entry, FileError)]
    for file_error in file_errors:
        if isinstance(file_error, StorageError):  # It says nothing about the file's content.
            raise file_error
    if isinstance(loader.root, MountedPath):
        file_errors += loader.root.mount.list_errors()
    return shards, file_errors


def _find_first_file(loader: Loader, shard: Shard) -> Path | None:
    """Return the file of the first sample of `shard`, if it has one."""
    if shard.stamp:
        return shard.file
    with suppress(FileError):  # Extraction reports it.
        for sample in loader.samples(replace(shard, rows=shard.rows[:1])):
            return sample.file
    return None


def _has_images_in_archives(loader: Loader, shard: Shard) -> bool:
    """Return True if the labels are extracted, but the first image is not: labels.csv and a zip."""
    if loader.marker is None or isinstance(loader.root, MountedPath):
        return False
    first_path = _find_first_file(loader, shard)
    return first_path is not None and not first_path.exists() and contains_archives(loader.root)


def _subsample_shards(shards: list[Shard], limit: int) -> Iterator[Shard]:
    """Yield `shards` reduced to `limit` rows in total, by seeded stratified sampling."""
    shards_by_split = [[shard for shard in shards if shard.split == split] for split in SPLITS]
    split_sizes = np.array([count_rows(split_shards) for split_shards in shards_by_split])
    quotas = _allocate_quotas(split_sizes, limit)
    for split_shards, split_size, quota in zip(shards_by_split, split_sizes, quotas, strict=True):
        # A fixed stride could select only one of the cameras that are interleaved in a file.
        edges = np.arange(quota + 1) * split_size // max(quota, 1)
        selected_indices = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        offset = 0
        for shard in split_shards:
            start, stop = np.searchsorted(selected_indices, [offset, offset + len(shard.rows)])
            if stop > start:
                row_indices = (selected_indices[start:stop] - offset).tolist()
                yield replace(shard, rows=[shard.rows[index] for index in row_indices])
            offset += len(shard.rows)


def _allocate_quotas(split_sizes: np.ndarray, limit: int) -> np.ndarray:
    """Divide `limit` rows: one per non-empty split, and the rest in proportion to `split_sizes`."""
    minimum_quotas = np.where(np.cumsum(split_sizes > 0) <= limit, np.sign(split_sizes), 0)
    remaining_sizes = split_sizes - minimum_quotas
    remaining_limit = limit - minimum_quotas.sum()
    cumulative_quotas = np.cumsum(remaining_sizes) * remaining_limit // remaining_sizes.sum()
    return minimum_quotas + np.diff(cumulative_quotas, prepend=0)


def _split_into_chunks(shards: list[Shard], rows_per_chunk: int) -> list[Shard]:
    chunks = []
    for shard in shards:
        step = rows_per_chunk if shard.is_divisible else len(shard.rows)
        starts = range(0, len(shard.rows), step)
        chunks += [replace(shard, rows=shard.rows[start : start + step]) for start in starts]
    return chunks
