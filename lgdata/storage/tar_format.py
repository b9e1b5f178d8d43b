"""Listing the members of a tar archive, plain or compressed, in one pass."""

import io
import posixpath
import re
import struct
import tarfile
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import BinaryIO

from lgdata.concurrency.cpus import get_cpu_count
from lgdata.concurrency.progress import create_progress_bar
from lgdata.storage.blobs import (
    WIDE_SEEK_SPACING_BYTES,
    ArchiveError,
    Blob,
    DecompressedBlob,
    Member,
)
from lgdata.storage.compressed_stream import open_decompressor
from lgdata.storage.member_order import MemberOrderMonitor, ScatteredImagesError
from lgdata.storage.reader import BlobReader

_GZIP_MAGIC = b"\x1f\x8b"
_BZIP2_MAGIC = b"BZh"
# A header's name, size, checksum, type, and the first byte of its name prefix.
_HEADER_FIELDS = struct.Struct("100s24x12s12x8sc188xB")
_BLANK_CHECKSUM_SUM = 8 * ord(" ")  # The checksum counts its own field as spaces.
_OCTAL_NUMBER = re.compile(rb"[0-7]+")
_MAX_LINK_DEPTH = 8
# Indexing takes three times as long as with the wide spacing, and a random read an eighth.
_NARROW_SEEK_SPACING_BYTES = 64 << 10
_PROGRESS_DELAY_SECONDS = 2
_TRUNCATED = "is truncated or corrupt. Download it again."


def list_tar_members(reader: BlobReader, archive: Blob) -> list[Member]:
    """Return the files of `archive`. Its content, not its name, tells whether it is compressed."""
    magic = reader.read_blob(archive, 0, len(_BZIP2_MAGIC))
    try:
        if magic.startswith(_GZIP_MAGIC):
            with suppress(ScatteredImagesError):
                monitor = MemberOrderMonitor()
                return _list_compressed_members(reader, archive, WIDE_SEEK_SPACING_BYTES, monitor)
            return _list_compressed_members(reader, archive, _NARROW_SEEK_SPACING_BYTES)
        if magic.startswith(_BZIP2_MAGIC):  # Its seek points are its blocks, at any spacing.
            return _list_compressed_members(reader, archive, WIDE_SEEK_SPACING_BYTES)
        entries = _scan_entries(reader.open_blob(archive))
        return [Member(path, archive, offset, size) for path, offset, size in entries]
    except tarfile.TarError as error:
        raise ArchiveError(_TRUNCATED) from error


def _list_compressed_members(
    reader: BlobReader, archive: Blob, spacing_bytes: int, monitor: MemberOrderMonitor | None = None
) -> list[Member]:
    """Return the files of `archive`, and store a seek point about every `spacing_bytes`."""
    # Further threads must search for the start of each segment, which a short one does not repay.
    thread_count = get_cpu_count() if spacing_bytes == WIDE_SEEK_SPACING_BYTES else 1
    file = reader.open_blob(archive)
    with (
        reader.translate_decompressor_errors(),
        closing(open_decompressor(file, spacing_bytes, thread_count)) as stream,
    ):
        entries = _scan_entries(stream, monitor)
        container = DecompressedBlob(archive, stream.seek(0, io.SEEK_END), spacing_bytes)
        reader.store_seek_index(container, stream)
    return [Member(path, container, offset, size) for path, offset, size in entries]


def _scan_entries(
    stream: BinaryIO, monitor: MemberOrderMonitor | None = None
) -> Iterator[tuple[str, int, int]]:
    """Return the path, data offset and size of each file. A link gets those of its target."""
    ranges: dict[str, tuple[int, int]] = {}
    link_targets = {}

    def add_file(path: str, data_offset: int, size: int) -> None:
        ranges[path] = data_offset, size
        if monitor:
            monitor.check_file(path, data_offset)

    with (
        tarfile.TarFile(fileobj=stream, stream=True, errors="backslashreplace") as tar,
        create_progress_bar(
            "indexing", None, "files", delay=_PROGRESS_DELAY_SECONDS
        ) as progress_bar,
    ):
        for entry in iter(tar.next, None):
            progress_bar.update()
            path = posixpath.normpath(entry.name)
            if entry.issparse():
                raise ArchiveError(f"holds the sparse file {path}. Unpack it.")
            if entry.isfile():
                add_file(path, entry.offset_data, entry.size)
            elif entry.islnk() or entry.issym():
                directory = posixpath.dirname(path) if entry.issym() else ""
                link_targets[path] = posixpath.normpath(posixpath.join(directory, entry.linkname))
            while plain_file := _parse_plain_header(stream, tar.offset):
                progress_bar.update()
                path, size = plain_file
                data_offset = tar.offset + tarfile.BLOCKSIZE
                add_file(path, data_offset, size)
                tar.offset = data_offset + size + -size % tarfile.BLOCKSIZE
        # tarfile takes a missing or corrupt header for the end, which must be a block of zeros.
        stream.seek(tar.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ArchiveError(_TRUNCATED)
    for path, target in link_targets.items():
        for _ in range(_MAX_LINK_DEPTH):
            target = link_targets.get(target, target)
        if target in ranges:
            ranges[path] = ranges[target]
    return ((path, *ranges[path]) for path in ranges)


def _parse_plain_header(stream: BinaryIO, offset: int) -> tuple[str, int] | None:
    """Return the path and size in the header at `offset`, if it is that of a short-named file.

    tarfile converts all 14 fields of a header, which takes 40 s for a million members. It is left
    with every other header, and with corrupt ones.
    """
    stream.seek(offset)
    header = stream.read(tarfile.BLOCKSIZE)
    if len(header) < tarfile.BLOCKSIZE:
        return None
    name, size_field, checksum_field, entry_type, has_prefix = _HEADER_FIELDS.unpack_from(header)
    size_digits = size_field.rstrip(b" \0")
    checksum = sum(header) - sum(checksum_field) + _BLANK_CHECKSUM_SUM
    is_valid = checksum_field.startswith(b"%06o" % checksum) and _OCTAL_NUMBER.fullmatch(
        size_digits
    )
    if entry_type != tarfile.REGTYPE or has_prefix or not is_valid:
        return None
    path = name.partition(b"\0")[0].decode(errors="backslashreplace")
    return posixpath.normpath(path), int(size_digits, 8)
