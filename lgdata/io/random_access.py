"""Reads at an offset, which threads may make at once, from a file wherever it is stored."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from lgdata.io.files import FileSignature, check_file_size, get_file_signature
from lgdata.storage.path import MountedPath, get_member_status


@dataclass(frozen=True)
class RandomAccessFile:
    size: int
    signature: FileSignature
    #: Takes an offset and a length, and returns fewer bytes only at the end of the file.
    read_range: Callable[[int, int], bytes]


@contextmanager
def open_random_access(path: Path, is_read_whole: bool = False) -> Iterator[RandomAccessFile]:
    """Open `path`, which may be in an archive or at a URL.

    A zip member is checked against its CRC now or, with `is_read_whole`, by its one read.
    """
    if isinstance(path, MountedPath):
        member = path.get_member()
        if not is_read_whole:
            path.mount.reader.get_member_blob(member)
        signature = get_file_signature(get_member_status(member))
        yield RandomAccessFile(
            member.size, signature, partial(path.mount.reader.read_member, member)
        )
        return
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        read_range = partial(_read_range, file, threading.Lock())
        yield RandomAccessFile(status.st_size, get_file_signature(status), read_range)


def read_bytes_with_signature(path: Path, max_bytes: int) -> tuple[bytes, FileSignature]:
    """Read `path`, up to `max_bytes`, with the fewest system calls for slow file systems."""
    with open_random_access(path, is_read_whole=True) as file:
        check_file_size(path, file.size, max_bytes)  # Before anything is decompressed.
        return file.read_range(0, file.size), file.signature


def _read_range(file: BinaryIO, lock: threading.Lock, offset: int, length: int) -> bytes:
    if hasattr(os, "pread"):
        return os.pread(file.fileno(), length, offset)
    with lock:  # Windows has no pread.
        file.seek(offset)
        return file.read(length)
