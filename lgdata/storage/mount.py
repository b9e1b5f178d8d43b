"""A read-only directory tree over a location, in which every archive appears unpacked."""

import os
import posixpath
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from itertools import count
from pathlib import Path

import msgspec

from lgdata.errors import FileError
from lgdata.identity import compute_cache_key
from lgdata.storage.archive_names import get_archive_path, is_archive_name
from lgdata.storage.backends import (
    Backend,
    LocalBackend,
    RemoteBackend,
    StorageError,
    is_url,
    redact_url,
)
from lgdata.storage.blobs import Blob, DecompressedBlob, FileBlob, Member
from lgdata.storage.expansion import Listing, expand_archives
from lgdata.storage.index_cache import (
    delete_unused_entries,
    get_cache_directory,
    get_or_create_entry,
)
from lgdata.storage.reader import BlobReader

_SCHEMA = """
CREATE TABLE containers (id INTEGER PRIMARY KEY, blob);
CREATE TABLE directories (path PRIMARY KEY, id, parent_id) WITHOUT ROWID;
CREATE INDEX directories_by_parent ON directories (parent_id);
CREATE TABLE members (
    directory_id, name, container_id, offset, size, encoding, compressed_size, crc32,
    PRIMARY KEY (directory_id, name)
) WITHOUT ROWID;
CREATE TABLE errors (path, cause);
"""
_MAX_CACHED_CONTAINERS = 1024


class Mount:
    """The files at one location, from an SQLite index that processes share. Thread-safe.

    Attributes:
        location: The path or URL, without credentials.
        mount_point: The prefix of every normalized path in the mount.
        index_name: The index's file name in the cache directory.
    """

    def __init__(self, location: str, index_name: str) -> None:
        self.location = location
        self.mount_point = posixpath.normpath(location) + "/"
        self.index_name = index_name
        url = os.environ.get(_get_url_variable(location), location)
        self.reader = BlobReader(_open_backend(url)[0])
        uri = (get_cache_directory() / index_name).absolute().as_uri()
        self._database = sqlite3.connect(f"{uri}?immutable=1", uri=True, check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database_lock = threading.Lock()
        self._get_container = lru_cache(_MAX_CACHED_CONTAINERS)(self._load_container)

    def __reduce__(self) -> tuple[object, ...]:
        return _reopen_mount, (self.location, self.index_name)

    def find_member(self, path: str) -> Member | None:
        """Return the file at the relative `path`, or None."""
        directory, _, name = path.rpartition("/")
        rows = self._query(
            "SELECT container_id, offset, size, encoding, compressed_size, crc32 FROM members "
            "WHERE directory_id = (SELECT id FROM directories WHERE path = ?) AND name = ?",
            directory,
            name,
        )
        return Member(path, self._get_container(rows[0][0]), *rows[0][1:]) if rows else None

    def has_directory(self, path: str) -> bool:
        return bool(self._query("SELECT 1 FROM directories WHERE path = ?", path))

    def has_compressed_container(self) -> bool:
        """Return True if any file is in a compressed stream, such as a tar.gz."""
        tag = DecompressedBlob.__name__.encode()  # msgspec stores it with each such blob.
        return bool(self._query("SELECT 1 FROM containers WHERE instr(blob, ?) LIMIT 1", tag))

    def list_directory(self, path: str) -> tuple[list[str], list[str]]:
        """Return the names of the subdirectories and of the files in the directory `path`."""
        directory_id = "(SELECT id FROM directories WHERE path = ?)"
        paths = self._query(f"SELECT path FROM directories WHERE parent_id = {directory_id}", path)
        names = self._query(f"SELECT name FROM members WHERE directory_id = {directory_id}", path)
        return [posixpath.basename(row[0]) for row in paths], [row[0] for row in names]

    def list_errors(self) -> list[FileError]:
        """Return an error for each archive that could not be read, and so is absent."""
        rows = self._query("SELECT path, cause FROM errors")
        return [FileError(f"{self.location}/{path}", cause) for path, cause in rows]

    def _load_container(self, container_id: int) -> Blob:
        rows = self._query("SELECT blob FROM containers WHERE id = ?", container_id)
        return msgspec.msgpack.decode(rows[0][0], type=Blob)

    def _query(self, statement: str, *parameters: object) -> list[tuple]:
        with self._database_lock:
            return self._database.execute(statement, parameters).fetchall()


def open_mount(root: Path | str) -> Mount:
    """List the archive, directory or URL `root`, indexing the archives that are new."""
    if is_url(root):
        location = redact_url(str(root)).rstrip("/")
        # Workers and Slurm jobs inherit the credentials, which so stay out of every pickle.
        os.environ[_get_url_variable(location)] = str(root)
        backend, name = _open_backend(str(root))
    else:
        location = Path(root).expanduser().resolve().as_posix()
        backend, name = _open_backend(location)
    files, is_directory = _list_root(backend, name)
    if not files:
        raise FileError(location, "does not exist, or holds no files")
    prefix = name if is_directory else posixpath.dirname(name)

    def write_index(index_path: Path) -> None:
        members = (
            Member(file.name.removeprefix(prefix).lstrip("/"), file, 0, file.size) for file in files
        )
        listing = expand_archives(BlobReader(backend), members)
        if listing.errors and not listing.members:
            path, cause = next(iter(listing.errors.items()))
            raise FileError(posixpath.join(backend.base, prefix, path), cause)
        _write_database(index_path, listing)

    index_name = f"{compute_cache_key(location, msgspec.msgpack.encode(files))[:32]}.sqlite"
    get_or_create_entry(index_name, write_index)
    delete_unused_entries()
    return Mount(location, index_name)


@lru_cache(maxsize=1)
def _reopen_mount(location: str, index_name: str) -> Mount:
    """Open a mount in a worker, which indexes again only if it does not share the cache."""
    if (get_cache_directory() / index_name).exists():
        return Mount(location, index_name)
    mount = open_mount(os.environ.get(_get_url_variable(location), location))
    if mount.index_name != index_name:
        raise StorageError(location, "changed while it was being read. Run again.")
    return mount


def _get_url_variable(location: str) -> str:
    return f"LGDATA_URL_{compute_cache_key(location)[:16]}"


def _open_backend(location: str) -> tuple[Backend, str]:
    """Return the backend of `location`, and its name in that backend."""
    if is_url(location):
        backend = RemoteBackend(location)
        return backend, backend.root_name
    return LocalBackend(Path(location).parent), Path(location).name


def _list_root(backend: Backend, name: str) -> tuple[list[FileBlob], bool]:
    """Return the files of the directory `name` or the volumes of the archive, and which it is."""
    file = backend.find_file(name) if name else None
    if file is None:
        return sorted(backend.list_files(name), key=lambda file: file.name), True
    if not is_archive_name(posixpath.basename(name)):
        raise FileError(f"{backend.base}/{name}", "is neither a directory nor a tar or zip archive")
    volumes = {file, *_find_volumes(backend, get_archive_path(name), name)}
    return sorted(volumes, key=lambda file: file.name), False


def _find_volumes(backend: Backend, archive_name: str, given_name: str) -> Iterator[FileBlob]:
    """Yield the other volumes by name, since a web server need not list its directories."""
    last_suffix = given_name.rpartition(".")[2]
    if last_suffix.isdigit():
        names = (f"{archive_name}.{number:0{len(last_suffix)}d}" for number in count())
    elif archive_name.endswith(".zip"):
        yield from filter(None, [backend.find_file(archive_name)])
        names = (f"{archive_name.removesuffix('ip')}{number:02d}" for number in count())
    else:
        return
    for number, name in enumerate(names):
        file = backend.find_file(name)
        if file:
            yield file
        elif number:  # Numbering starts at 0 or 1.
            return


def _write_database(index_path: Path, listing: Listing) -> None:
    directory_ids = {"": 0}
    container_ids: dict[Blob, int] = {}

    def register_directory(path: str) -> int:
        if path not in directory_ids:
            register_directory(posixpath.dirname(path))
            directory_ids[path] = len(directory_ids)
        return directory_ids[path]

    def make_row(member: Member) -> tuple[object, ...]:
        directory, _, name = member.path.rpartition("/")
        container_id = container_ids.setdefault(member.container, len(container_ids))
        return register_directory(directory), name, container_id, *member[2:]

    with closing(sqlite3.connect(index_path)) as database, database:
        database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {_SCHEMA}")
        # Loose files come first in a listing, so they win over an archive's copy.
        rows = map(make_row, sorted(listing.members, key=lambda member: member.path))
        database.executemany("INSERT OR IGNORE INTO members VALUES (?,?,?,?,?,?,?,?)", rows)
        database.executemany(
            "INSERT INTO directories VALUES (?,?,?)",
            (
                (path, directory_id, directory_ids[posixpath.dirname(path)] if path else None)
                for path, directory_id in directory_ids.items()
            ),
        )
        database.executemany(
            "INSERT INTO containers VALUES (?,?)",
            ((index, msgspec.msgpack.encode(blob)) for blob, index in container_ids.items()),
        )
        database.executemany("INSERT INTO errors VALUES (?,?)", listing.errors.items())
