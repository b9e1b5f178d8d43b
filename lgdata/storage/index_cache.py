"""The on-disk cache of archive indexes. Each entry is written once, and verified when read."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs
import xxhash
from filelock import FileLock

from lgdata.errors import FileError
from lgdata.storage.blobs import CorruptDataError

_CHECKSUM_BLOCK_BYTES = 1 << 20
_MAX_IDLE_DAYS = 30
_SECONDS_PER_DAY = 86_400


def get_cache_directory() -> Path:
    """Return the directory of the indexes, under `$LGDATA_CACHE` or the user's cache directory."""
    base = os.environ.get("LGDATA_CACHE") or platformdirs.user_cache_dir("lgdata")
    return Path(base, "archives").expanduser()


def get_or_create_entry(name: str, write_entry: Callable[[Path], object]) -> Path:
    """Return the path of the cache entry `name`, calling `write_entry` if it is absent or corrupt.

    A process that needs an entry which another is writing waits for it.
    """
    path = get_cache_directory() / name
    if _is_valid(path):
        with suppress(OSError):  # The cache may be read-only.
            os.utime(path)
        return path
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(path.with_name(f"{name}.lock")):
            if not _is_valid(path):
                _create_entry(path, write_entry)
    except CorruptDataError:
        raise
    except OSError as error:
        raise FileError(
            path.parent,
            f"cannot hold an archive's index ({error.strerror}). "
            "Set LGDATA_CACHE to a writable directory.",
        ) from error
    return path


def delete_unused_entries() -> None:
    """Delete the entries that have not been used for `_MAX_IDLE_DAYS`."""
    min_use_time = time.time() - _MAX_IDLE_DAYS * _SECONDS_PER_DAY
    for checksum_path in get_cache_directory().glob("*.xxh3"):
        path = checksum_path.with_suffix("")
        with suppress(OSError):  # Another process may be deleting it too.
            if path.stat().st_mtime < min_use_time:
                path.unlink()
                checksum_path.unlink()
                path.with_name(f"{path.name}.lock").unlink()


def _create_entry(path: Path, write_entry: Callable[[Path], object]) -> None:
    temporary_path = path.with_name(f"{path.name}.partial")
    temporary_path.unlink(missing_ok=True)
    try:
        write_entry(temporary_path)
        _get_checksum_path(path).write_text(_compute_checksum(temporary_path))
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _is_valid(path: Path) -> bool:
    with suppress(OSError):
        return _get_checksum_path(path).read_bytes() == _compute_checksum(path).encode()
    return False


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.xxh3")


def _compute_checksum(path: Path) -> str:
    checksum = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(_CHECKSUM_BLOCK_BYTES):
            checksum.update(block)
    return checksum.hexdigest()
