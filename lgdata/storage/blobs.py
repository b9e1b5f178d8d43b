"""Serializable descriptions of where bytes are: a file, a range of it, or a compressed stream."""

import errno
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

#: The default distance between the seek points of a compressed stream, in decompressed bytes.
WIDE_SEEK_SPACING_BYTES = 1 << 20


class FileBlob(Struct, frozen=True, tag=True, array_like=True):
    """A local file or a remote object."""

    name: str  # Relative to the backend's base directory.
    size: int
    version: str  # Changes whenever the content does: an ETag, or file timestamps.


class SliceBlob(Struct, frozen=True, tag=True, array_like=True):
    """`size` bytes of `parent`, from `offset`."""

    parent: Blob
    offset: int
    size: int


class JoinedBlob(Struct, frozen=True, tag=True, array_like=True):
    """The volumes of a split archive, concatenated."""

    parts: tuple[Blob, ...]
    size: int


class DecompressedBlob(Struct, frozen=True, tag=True, array_like=True):
    """The content of the gzip, bzip2 or raw deflate stream in `parent`."""

    parent: Blob
    size: int
    seek_spacing_bytes: int = WIDE_SEEK_SPACING_BYTES


Blob = FileBlob | SliceBlob | JoinedBlob | DecompressedBlob


class Encoding(IntEnum):
    """How a member is stored in its container. The zip values are the format's method numbers."""

    RAW = -1
    ZIP_STORED = 0
    ZIP_DEFLATED = 8


class Member(NamedTuple):
    """One file of an archive or a directory."""

    path: str  # Relative, with forward slashes.
    container: Blob
    offset: int  # In `container`: of the data if `encoding` is RAW, else of the zip local header.
    size: int
    encoding: int = Encoding.RAW
    compressed_size: int = 0
    crc32: int = 0


class CorruptDataError(OSError):
    """Data in an archive that fails its checksum, or cannot be decompressed, because of `cause`."""

    def __init__(self, cause: str) -> None:
        super().__init__(errno.EIO, cause)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.strerror,)


class ArchiveError(Exception):
    """An archive that cannot be read. The message is the cause, and the caller adds the path."""
