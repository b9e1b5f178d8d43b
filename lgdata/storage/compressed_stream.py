"""Random access to a gzip, bzip2 or raw deflate stream. Decompression is rapidgzip's.

A segment is the data between two seek points, and is the least that a read decompresses.
"""

import io
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import rapidgzip

#: With the compressed stream, this identifies a seek index.
DECOMPRESSOR_VERSION = rapidgzip.__version__
# One block of a stream that expands a thousandfold can be far longer than the seek point spacing.
_MAX_SEGMENT_BYTES = 4 << 20
_MAX_CACHED_SEGMENTS = 192
_SEGMENT_LOCK_COUNT = 256
_READ_MARGIN_BYTES = 1 << 10  # The decompressor reads a little past the end of a segment.


class RangeFile(io.RawIOBase):
    """A seekable, read-only file of `size` bytes, over `read_range(offset, length)`."""

    def __init__(self, read_range: Callable[[int, int], bytes], size: int) -> None:
        self._read_range = read_range
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        memoryview(buffer).cast("B")[: len(data)] = data
        return len(data)

    def read(self, size: int = -1) -> bytes:
        data = self._read_range(self._position, self._size if size < 0 else size)
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()


def open_decompressor(file: BinaryIO | RangeFile, spacing_bytes: int, thread_count: int = 1) -> Any:
    """Open the stream in `file`. Reading it records a seek point about every `spacing_bytes`."""
    return rapidgzip.RapidgzipFile(file, parallelization=thread_count, chunk_size=spacing_bytes)


def export_seek_index(decompressor: Any, index_path: Path) -> None:
    """Read `decompressor` to its end, and write its seek points to `index_path`."""
    decompressor.seek(0, io.SEEK_END)
    with index_path.open("wb") as index_file:
        # The default format stores 32 KiB for each seek point, and this one compresses them.
        decompressor.export_index(index_file, rapidgzip.IndexFormat.GZTOOL)


class _PreloadedRange:
    """Serves reads from one range that is in memory, and any others from `read_range`."""

    def __init__(self, read_range: Callable[[int, int], bytes]) -> None:
        self._read_range = read_range
        self.offset = 0
        self.data = b""

    def read_range(self, offset: int, length: int) -> bytes:
        start = offset - self.offset
        if 0 <= start < len(self.data):
            return self.data[start : start + length]  # rapidgzip asks again if it needs more.
        return self._read_range(offset, length)


class SegmentCache:
    """The most recently used segments of any number of streams. Threads may share it."""

    def __init__(self) -> None:
        self._segments: OrderedDict[Hashable, bytes] = OrderedDict()
        self._lock = threading.Lock()

    def get_segment(self, key: Hashable, read_segment: Callable[[], bytes]) -> bytes:
        """Return the segment `key`, calling `read_segment` unless it is cached."""
        with self._lock:
            segment = self._segments.pop(key, None)
        segment = segment or read_segment()
        with self._lock:
            self._segments[key] = segment
            if len(self._segments) > _MAX_CACHED_SEGMENTS:
                self._segments.popitem(last=False)
        return segment


class IndexedStream:
    """The content of a compressed stream, through its seek index. Threads may share it.

    Args:
        read_compressed: Takes an offset and a length in the compressed stream.
        compressed_size: That stream's length in bytes.
        index_path: A file from `export_seek_index`.
        spacing_bytes: As for the decompressor that made that index.
        segment_cache: Holds the decompressed segments.
    """

    def __init__(
        self,
        read_compressed: Callable[[int, int], bytes],
        compressed_size: int,
        index_path: Path,
        spacing_bytes: int,
        segment_cache: SegmentCache,
    ) -> None:
        self._read_compressed = read_compressed
        self._compressed_size = compressed_size
        self._index_path = index_path
        self._spacing_bytes = spacing_bytes
        self._segment_cache = segment_cache
        self._preloaded = _PreloadedRange(read_compressed)
        self._decompressor = self._open_decompressor()
        self._decompressor_lock = threading.Lock()
        self._segment_locks = [threading.Lock() for _ in range(_SEGMENT_LOCK_COUNT)]
        seek_points = np.array(sorted(self._decompressor.block_offsets().items()))
        self._compressed_offsets = seek_points[:, 0] // 8  # They are in bits.
        self._seek_offsets = seek_points[:, 1].copy()
        self._segment_offsets = np.union1d(
            self._seek_offsets, np.arange(0, self._seek_offsets[-1], _MAX_SEGMENT_BYTES)
        )

    def read_range(self, offset: int, length: int) -> bytes:
        """Return `length` bytes from `offset`. Both must be within the decompressed content."""
        first_index, last_index = (
            self._segment_offsets.searchsorted([offset, offset + length - 1], "right") - 1
        ).tolist()
        parts = []
        for index in range(first_index, last_index + 1):
            start, end = self._segment_offsets[index : index + 2].tolist()
            # Threads that need the same segment wait for the first, instead of repeating its read.
            with self._segment_locks[index % _SEGMENT_LOCK_COUNT]:
                segment = self._segment_cache.get_segment(
                    (self._index_path, index), partial(self._read_segment, start, end)
                )
            parts.append(memoryview(segment)[max(offset - start, 0) : offset + length - start])
        return b"".join(parts)

    def _open_decompressor(self) -> Any:
        file = RangeFile(self._preloaded.read_range, self._compressed_size)
        decompressor = open_decompressor(file, self._spacing_bytes)
        with self._index_path.open("rb") as index_file:
            decompressor.import_index(index_file)
        return decompressor

    def _read_segment(self, start: int, end: int) -> bytes:
        # Only decompression takes the lock, so that threads wait for slow storage concurrently.
        index = self._seek_offsets.searchsorted(start, "right")
        compressed_start, compressed_end = self._compressed_offsets[index - 1 : index + 1].tolist()
        length = compressed_end - compressed_start + _READ_MARGIN_BYTES
        compressed_data = self._read_compressed(compressed_start, length)
        with self._decompressor_lock:
            self._preloaded.offset = compressed_start
            self._preloaded.data = compressed_data
            # It is put back only after a successful read, since a failure leaves it unusable.
            decompressor = self._decompressor or self._open_decompressor()
            self._decompressor = None
            decompressor.seek(start)
            segment = decompressor.read(end - start)
            if len(segment) < end - start:
                raise EOFError
            self._decompressor = decompressor
        return segment
