"""Atomic writes, checksums, directory listings and typed JSON."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from lgdata.errors import FileError

TEMPORARY_PREFIX = ".partial-"
OUTPUT_RECORD_SUFFIX = ".lgdata"

#: For the real path of each protected output, the function with which `write_atomically` commits a
#: temporary file to that path. `lgdata.io.outputs` registers them.
commit_hooks: dict[Path, Callable[[Path], None]] = {}

#: A file's size, mtime and ctime. If they are unchanged, so is its content.
FileSignature = tuple[int, int, int]


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{TEMPORARY_PREFIX}{uuid.uuid4().hex}{path.suffix}")
    try:
        with annotate_write_errors(path):
            yield temporary_path
            fsync_file(temporary_path)
        with suppress(FileNotFoundError):  # A private file keeps its permissions.
            shutil.copymode(path, temporary_path)
        commit_file = commit_hooks.get(Path(os.path.realpath(path))) if commit_hooks else None
        if commit_file:
            commit_file(temporary_path)
        else:
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def annotate_write_errors(path: Path) -> Iterator[None]:
    """Attribute to `path` any `OSError` that names a temporary file or, as ENOSPC does, none."""
    try:
        yield
    except OSError as error:
        if error.errno and TEMPORARY_PREFIX in str(error.filename or TEMPORARY_PREFIX):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise


def fsync_file(path: Path) -> None:
    """Flush `path` to disk, so that a power failure cannot keep its rename and lose its content."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def get_file_signature(status: os.stat_result) -> FileSignature:
    # Unlike mtime, ctime cannot be copied from another file.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def check_file_size(path: Path, size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        raise FileError(path, f"larger than the limit of {max_bytes >> 20:,} MiB")


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 of `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_json_digest(value: object) -> str:
    """Return the SHA-256 of `value` as JSON with sorted keys. Dataclasses are supported."""
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()


def to_json(value: object) -> str:
    """Serialize `value` as indented JSON, with null for NaN."""
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()


def read_utf8(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileError(path, "is not UTF-8 text. Save it as UTF-8.") from error


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8 with no newline translation."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, to_json(value) + "\n")


class _VersionedRecord(msgspec.Struct):
    format_version: int


def read_json[T](path: Path, record_type: type[T], format_version: int) -> T:
    """Read `path` as a `record_type`, rejecting a version later than `format_version`."""
    try:
        data = path.read_bytes()
        stored_version = msgspec.json.decode(data, type=_VersionedRecord).format_version
        if stored_version > format_version:
            raise FileError(
                path, f"format version {stored_version} is from a later release; upgrade lgdata"
            )
        return msgspec.json.decode(data, type=record_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise FileError(path, f"corrupt, or not written by lgdata ({error})") from error


def check_relative_paths(record_path: Path, names: Iterable[str]) -> None:
    """Raise `FileError` if one of `names` escapes the directory of the untrusted `record_path`."""
    for name in names:
        if name.startswith("/") or ".." in name or "\\" in name or ":" in name:
            raise FileError(record_path, f"lists {name!r}, which is outside its directory")


def is_ignored_file(path: Path) -> bool:
    """Return True if `path` is OS metadata, a temporary file or an output's record."""
    name = path.name
    if name.startswith(".") and name.endswith(OUTPUT_RECORD_SUFFIX):
        return True
    return name in (".DS_Store", "Thumbs.db") or name.startswith(("._", TEMPORARY_PREFIX))


def list_files(directory: Path) -> list[str]:
    """Return the sorted relative paths of the files under `directory`, which need not exist.

    Paths that match `is_ignored_file` are omitted.
    """
    return sorted(
        path.relative_to(directory).as_posix()
        for path in directory.rglob("*")
        if not path.is_dir() and not is_ignored_file(path)
    )
