"""The directory of a zip archive, as PKWARE's APPNOTE.TXT defines it.

`zipfile` refuses a zip64 archive that spans several volumes, and needs about 500 bytes of memory
for each member in every process that reads one.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from lgdata.storage.blobs import ArchiveError, Blob, CorruptDataError, Encoding, Member

type ReadBlob = Callable[[Blob, int, int], bytes]

_END_SIGNATURE = b"PK\x05\x06"
_END_RECORD = struct.Struct("<4xHH2xHLL2x")
_ZIP64_END_SIGNATURE = b"PK\x06\x06"
_ZIP64_END_RECORD = struct.Struct("<16xLL8xQQQ")
_ZIP64_LOCATOR_SIGNATURE = b"PK\x06\x07"
_ZIP64_LOCATOR = struct.Struct("<4xLQL")
_ENTRY_SIGNATURE = b"PK\x01\x02"
_ENTRY_RECORD = struct.Struct("<4s4xHH4xLLLHHHH6xL")
_LOCAL_SIGNATURE = b"PK\x03\x04"
_LOCAL_RECORD = struct.Struct("<26xHH")
_MAX_COMMENT_BYTES = 0xFFFF
_MAX_DIRECTORY_BYTES = 8 << 30
_ZIP64_EXTRA_ID = 1
_ENCRYPTED_FLAG = 1
_UNSET_32 = 0xFFFFFFFF
_UNSET_16 = 0xFFFF


class _EndRecord(NamedTuple):
    last_volume_index: int
    directory_volume_index: int
    entry_count: int
    directory_size: int
    directory_offset: int


def count_zip_volumes(read_blob: ReadBlob, last_volume: Blob) -> int:
    """Return the number of volumes of the archive whose .zip file is `last_volume`."""
    end_record, locator = _read_end_record(read_blob, last_volume)
    return max(locator[2], 1) if locator else end_record.last_volume_index + 1


def list_zip_members(
    read_blob: ReadBlob, archive: Blob, volumes: Sequence[Blob]
) -> Iterator[Member]:
    """Yield the files of `archive`, which is the concatenation of its `volumes`."""
    volume_offsets = list(accumulate((volume.size for volume in volumes), initial=0))
    try:
        end_record, locator = _read_end_record(read_blob, volumes[-1])
        if locator:
            offset = volume_offsets[locator[0]] + locator[1]
            record = read_blob(archive, offset, _ZIP64_END_RECORD.size)
            if not record.startswith(_ZIP64_END_SIGNATURE):
                raise ValueError
            end_record = _EndRecord(*_ZIP64_END_RECORD.unpack(record))
        offset = volume_offsets[end_record.directory_volume_index] + end_record.directory_offset
        directory = read_blob(archive, offset, min(end_record.directory_size, _MAX_DIRECTORY_BYTES))
        yield from _parse_directory(directory, archive, volume_offsets)
    except (struct.error, IndexError, ValueError) as error:
        raise ArchiveError("its zip directory is corrupt. Download it again.") from error


def get_local_header_size(data: bytes) -> int:
    """Return the size of the local header at the start of `data`, after which the content is."""
    if not data.startswith(_LOCAL_SIGNATURE) or len(data) < _LOCAL_RECORD.size:
        raise CorruptDataError("corrupt in its archive (it has no zip header)")
    return _LOCAL_RECORD.size + sum(_LOCAL_RECORD.unpack_from(data))


def _read_end_record(
    read_blob: ReadBlob, last_volume: Blob
) -> tuple[_EndRecord, tuple[int, int, int] | None]:
    """Return the end record, and the zip64 locator's volume index, offset and volume count."""
    tail_size = _ZIP64_LOCATOR.size + _END_RECORD.size + _MAX_COMMENT_BYTES
    tail = read_blob(last_volume, max(last_volume.size - tail_size, 0), tail_size)
    offset = tail.rfind(_END_SIGNATURE)
    if offset < 0 or offset + _END_RECORD.size > len(tail):
        raise ArchiveError("is truncated, or is not a zip archive. Download it again.")
    locator = tail[max(offset - _ZIP64_LOCATOR.size, 0) : offset]
    has_locator = locator.startswith(_ZIP64_LOCATOR_SIGNATURE)
    end_record = _EndRecord(*_END_RECORD.unpack_from(tail, offset))
    return end_record, _ZIP64_LOCATOR.unpack(locator) if has_locator else None


def _parse_directory(
    directory: bytes, archive: Blob, volume_offsets: Sequence[int]
) -> Iterator[Member]:
    position = 0
    while position < len(directory):
        fields = _ENTRY_RECORD.unpack_from(directory, position)
        signature, flags, method, crc32, compressed_size, size = fields[:6]
        name_size, extra_size, comment_size, volume_index, offset = fields[6:]
        if signature != _ENTRY_SIGNATURE:
            raise ValueError
        name_offset = position + _ENTRY_RECORD.size
        extra_offset = name_offset + name_size
        position = extra_offset + extra_size + comment_size
        name = _decode_name(directory[name_offset:extra_offset]).replace("\\", "/")
        if name.endswith("/"):
            continue
        if flags & _ENCRYPTED_FLAG:
            raise ArchiveError("is encrypted. Decrypt or unpack it with its password.")
        if method not in (Encoding.ZIP_STORED, Encoding.ZIP_DEFLATED):
            raise ArchiveError(f"uses zip method {method}, and lgdata reads 0 and 8. Unpack it.")
        if _UNSET_32 in (size, compressed_size, offset) or volume_index == _UNSET_16:
            size, compressed_size, offset, volume_index = _apply_zip64_extra(
                directory[extra_offset : extra_offset + extra_size],
                [size, compressed_size, offset, volume_index],
            )
        offset += volume_offsets[volume_index]
        if offset + compressed_size > archive.size:
            raise ValueError
        yield Member(name, archive, offset, size, method, compressed_size, crc32)


def _decode_name(name: bytes) -> str:
    """Decode `name`. The format's default is code page 437, but macOS writes unflagged UTF-8."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("cp437")


def _apply_zip64_extra(extra: bytes, values: list[int]) -> list[int]:
    """Replace the unset `values` (size, compressed size, offset, volume) by those in `extra`."""
    position = 0
    while struct.unpack_from("<H", extra, position)[0] != _ZIP64_EXTRA_ID:
        position += 4 + struct.unpack_from("<H", extra, position + 2)[0]
    position += 4
    layouts = [(_UNSET_32, "<Q")] * 3 + [(_UNSET_16, "<L")]
    for index, (unset_value, layout) in enumerate(layouts):
        if values[index] == unset_value:
            values[index] = struct.unpack_from(layout, extra, position)[0]
            position += struct.calcsize(layout)
    return values
