"""Random access to blobs and members, and the verification of zip members."""

import io
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO

from imagecodecs import DeflateError, deflate_crc32, deflate_decode

from lgdata.identity import compute_cache_key
from lgdata.storage.backends import Backend, StorageError
from lgdata.storage.blobs import (
    Blob,
    CorruptDataError,
    DecompressedBlob,
    Encoding,
    FileBlob,
    JoinedBlob,
    Member,
    SliceBlob,
)
from lgdata.storage.compressed_stream import (
    DECOMPRESSOR_VERSION,
    IndexedStream,
    RangeFile,
    SegmentCache,
    export_seek_index,
    open_decompressor,
)
from lgdata.storage.index_cache import get_or_create_entry
from lgdata.storage.zip_format import get_local_header_size

_MAX_OPEN_STREAMS = 8
_MAX_CACHED_MEMBER_BLOBS = 256
_MAX_IN_MEMORY_BYTES = 64 << 20  # A larger zip member is verified once, and then read by range.
_TYPICAL_LOCAL_HEADER_BYTES = 512
_CRC_MISMATCH = "corrupt in its archive (its size or CRC-32 differs)"


class BlobReader:
    """Reads the blobs of one `backend`. Threads may share it.

    Corrupt data raises `CorruptDataError`, and data that could not be read `StorageError`.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._storage_error: StorageError | None = None
        self._segment_cache = SegmentCache()
        self._open_lock = threading.RLock()
        self._get_stream = lru_cache(_MAX_OPEN_STREAMS)(self._open_stream)
        self._get_zip_member_blob = lru_cache(_MAX_CACHED_MEMBER_BLOBS)(self._verify_zip_member)

    def read_blob(self, blob: Blob, offset: int, length: int) -> bytes:
        """Return `length` bytes of `blob` from `offset`, or fewer at its end."""
        length = min(length, blob.size - offset)
        if length <= 0:
            return b""
        match blob:
            case FileBlob():
                try:
                    return self.backend.read_range(blob, offset, length)
                except StorageError as error:
                    self._storage_error = error
                    raise
            case SliceBlob():
                return self.read_blob(blob.parent, blob.offset + offset, length)
            case JoinedBlob():
                return self._read_joined(blob, offset, length)
            case DecompressedBlob():
                return self._read_decompressed(blob, offset, length)

    def open_blob(self, blob: Blob) -> BinaryIO:
        """Open `blob` with the read-ahead that suits a sequential scan."""
        file = RangeFile(partial(self.read_blob, blob), blob.size)
        return io.BufferedReader(file, self.backend.read_ahead_bytes)

    def read_member(self, member: Member, offset: int, length: int) -> bytes:
        """Return `length` bytes of `member` from `offset`, or fewer at its end."""
        if not offset and length >= member.size and _is_small_zip_member(member):
            return self._read_zip_member(member)
        return self.read_blob(self.get_member_blob(member), offset, length)

    def open_member(self, member: Member) -> io.RawIOBase | io.BytesIO:
        """Open `member` without buffering."""
        if _is_small_zip_member(member):
            return io.BytesIO(self._read_zip_member(member))
        return RangeFile(partial(self.read_member, member), member.size)

    def get_member_blob(self, member: Member) -> Blob:
        """Return the blob that holds the content of `member`."""
        if member.encoding == Encoding.RAW:
            return SliceBlob(member.container, member.offset, member.size)
        return self._get_zip_member_blob(member)

    @contextmanager
    def translate_decompressor_errors(self) -> Iterator[None]:
        """Raise `CorruptDataError` for corrupt data, and `StorageError` if it could not be read.

        rapidgzip replaces an exception of the file that it reads by one of its own.
        """
        earlier_error = self._storage_error
        try:
            yield
        except (RuntimeError, ValueError, EOFError) as error:
            if self._storage_error and self._storage_error is not earlier_error:
                raise self._storage_error from None
            raise CorruptDataError("is truncated or corrupt. Download it again.") from error

    def store_seek_index(self, blob: DecompressedBlob, decompressor: Any = None) -> Path:
        """Return the path of the seek index of `blob`.

        If it is not cached, it is exported from `decompressor`, by default a new one.
        """

        def write_index(index_path: Path) -> None:
            with closing(decompressor or self._open_decompressor(blob)) as stream:
                export_seek_index(stream, index_path)

        cache_key = compute_cache_key(self.backend.base, blob, DECOMPRESSOR_VERSION)
        return get_or_create_entry(f"{cache_key[:32]}.seek", write_index)

    def _open_decompressor(self, blob: DecompressedBlob) -> Any:
        return open_decompressor(self.open_blob(blob.parent), blob.seek_spacing_bytes)

    def _read_zip_member(self, member: Member) -> bytes:
        # One request gets both the header and the data, unless the header is unusually long.
        length = _TYPICAL_LOCAL_HEADER_BYTES + member.compressed_size
        record = self.read_blob(member.container, member.offset, length)
        header_size = get_local_header_size(record)
        if header_size > _TYPICAL_LOCAL_HEADER_BYTES:
            record = self.read_blob(member.container, member.offset, header_size + length)
        data = record[header_size : header_size + member.compressed_size]
        if member.encoding == Encoding.ZIP_DEFLATED:
            try:  # libdeflate is faster than zlib. It stops at the declared size.
                data = bytes(deflate_decode(data, raw=True, out=member.size + 1))
            except DeflateError:
                data = b""
        if len(data) != member.size or deflate_crc32(data) != member.crc32:
            raise CorruptDataError(_CRC_MISMATCH)
        return data

    def _verify_zip_member(self, member: Member) -> Blob:
        """Return the blob of `member`, whose CRC-32 is computed once and then cached on disk."""
        header = self.read_blob(member.container, member.offset, _TYPICAL_LOCAL_HEADER_BYTES)
        data_offset = member.offset + get_local_header_size(header)
        blob: Blob = SliceBlob(member.container, data_offset, member.compressed_size)
        if member.encoding == Encoding.ZIP_DEFLATED:
            blob = DecompressedBlob(blob, member.size)
        cache_key = compute_cache_key(self.backend.base, blob)
        crc_path = get_or_create_entry(
            f"{cache_key[:32]}.crc32", lambda path: path.write_text(self._compute_crc32(blob))
        )
        if crc_path.read_text() != f"{member.size} {member.crc32}":
            raise CorruptDataError(_CRC_MISMATCH)
        return blob

    def _compute_crc32(self, blob: Blob) -> str:
        """Return the actual size and CRC-32 of `blob`. The same pass makes any seek index."""
        size = 0
        crc32 = 0
        with (
            self.translate_decompressor_errors(),
            closing(
                self._open_decompressor(blob)
                if isinstance(blob, DecompressedBlob)
                else self.open_blob(blob)
            ) as stream,
        ):
            while size <= blob.size and (data := stream.read(self.backend.read_ahead_bytes)):
                size += len(data)
                crc32 = deflate_crc32(data, crc32)
            if isinstance(blob, DecompressedBlob) and size == blob.size:
                self.store_seek_index(blob, stream)
        return f"{size} {crc32}"

    def _read_joined(self, blob: JoinedBlob, offset: int, length: int) -> bytes:
        data = b""
        for part in blob.parts:
            data += self.read_blob(part, offset, length - len(data))
            offset = max(offset - part.size, 0)
        return data

    def _read_decompressed(self, blob: DecompressedBlob, offset: int, length: int) -> bytes:
        with self.translate_decompressor_errors():
            with self._open_lock:
                stream = self._get_stream(blob)
            return stream.read_range(offset, length)

    def _open_stream(self, blob: DecompressedBlob) -> IndexedStream:
        return IndexedStream(
            partial(self.read_blob, blob.parent),
            blob.parent.size,
            self.store_seek_index(blob),
            blob.seek_spacing_bytes,
            self._segment_cache,
        )


def _is_small_zip_member(member: Member) -> bool:
    return member.encoding != Encoding.RAW and member.size <= _MAX_IN_MEMORY_BYTES
