"""Processing chunks on this machine, in the calling process or in a process pool."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched, chain
from typing import Any

import cv2

from lgdata.building.plan import count_rows
from lgdata.concurrency.process_pool import map_in_process_pool
from lgdata.source import Shard
from lgdata.storage.path import is_in_compressed_archive

# Starting a worker takes about as long as extracting, or checking the cache for, this many rows.
_MIN_EXTRACTED_ROWS_PER_WORKER = 200
_MIN_CHECKED_ROWS_PER_WORKER = 12_000
_CHUNKS_PER_BATCH = 16
_MAX_ROWS_PER_GROUP = 2_048


def map_chunks[R](
    function: Callable[[Any, Shard], R],
    job: object,
    chunks: Sequence[Shard],
    worker_count: int,
    has_small_results: bool = False,
    on_submitted: Callable[[], None] | None = None,
) -> Iterator[R]:
    """Yield `function(job, chunk)` for each of `chunks` in order, on up to `worker_count` cores.

    With `has_small_results`, a worker may hold the results of several chunks at once. If there
    are workers, this process calls `on_submitted` while they are busy.
    """
    worker_count = min(worker_count, count_rows(chunks) // _MIN_EXTRACTED_ROWS_PER_WORKER)
    if has_small_results and worker_count > 1 and is_in_compressed_archive(chunks[0].file):
        groups = list(_group_adjacent_chunks(chunks, worker_count))
        map_group = partial(_map_group, function)
        return chain.from_iterable(_map_tasks(map_group, job, groups, worker_count, on_submitted))
    return _map_tasks(function, job, chunks, worker_count, on_submitted)


def map_chunk_batches[R](
    function: Callable[[Any, Sequence[Shard]], list[R]],
    job: object,
    chunks: Sequence[Shard],
    worker_count: int,
) -> Iterator[R]:
    """Yield one result for each of `chunks` in order, from a cheap `function(job, batch)`."""
    batches = list(batched(chunks, _CHUNKS_PER_BATCH, strict=False))
    worker_count = min(worker_count, count_rows(chunks) // _MIN_CHECKED_ROWS_PER_WORKER)
    return chain.from_iterable(_map_tasks(function, job, batches, worker_count))


def _group_adjacent_chunks(chunks: Sequence[Shard], worker_count: int) -> Iterator[list[Shard]]:
    """Yield `chunks` in groups for one worker each, so that no other decompresses their directory.

    A group has at most one worker's fraction of the remaining rows, so that all finish together.
    """
    remaining_row_count = count_rows(chunks)
    group: list[Shard] = []
    for chunk in chunks:
        max_row_count = min(remaining_row_count / worker_count, _MAX_ROWS_PER_GROUP)
        if group and (chunk.file != group[0].file or count_rows([*group, chunk]) > max_row_count):
            yield group
            remaining_row_count -= count_rows(group)
            group = []
        group.append(chunk)
    yield group


def _map_group[R](function: Callable[[Any, Shard], R], job: object, group: list[Shard]) -> list[R]:
    return [function(job, chunk) for chunk in group]


def _map_tasks[T, R](
    function: Callable[[Any, T], R],
    job: object,
    tasks: Sequence[T],
    worker_count: int,
    on_submitted: Callable[[], None] | None = None,
) -> Iterator[R]:
    worker_count = min(worker_count, len(tasks))
    if worker_count > 1:
        arguments = [(job, task) for task in tasks]
        yield from map_in_process_pool(function, arguments, worker_count, on_submitted=on_submitted)
        return
    original_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield from (function(job, task) for task in tasks)
    finally:
        cv2.setNumThreads(original_thread_count)
