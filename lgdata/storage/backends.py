"""Listing files and reading byte ranges, on the local file system or at a URL."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote, urlsplit

from lgdata.errors import FileError, LgdataError, require_extra
from lgdata.storage.blobs import FileBlob
from lgdata.storage.remote.client import FILE_CHANGED, RemoteClient, RequestError, RetryableError

URL_SCHEMES = ("s3", "gs", "hf", "http", "https")
_WEB_SCHEMES = ("http", "https")
_RETRY_DELAYS_SECONDS = (0, 0.2, 1, 3, 8)
_MAX_RETRY_DELAY_SECONDS = 310  # The Hub's rate limit window is five minutes.
_LISTING_THREAD_COUNT = 16
_LOCAL_BUFFER_BYTES = 512
_MAX_LISTING_DEPTH = 16
# What follows `://`, up to the path, if any user information in it is percent-encoded.
_AUTHORITY_PATTERN = re.compile(
    r"(?:[^/?#]*@)?(?:[^/?#@:\[\]]+|\[[\da-fA-F:]+\])(?::\d+)?(?![^/?#])"
)


class StorageError(FileError):
    """A file that could not be read this time. It says nothing about the file's content."""


class Backend(Protocol):
    """A base directory. Names are relative to it, with forward slashes."""

    base: str  # For messages and cache keys, so it holds no credential.
    read_ahead_bytes: int  # For a sequential scan.

    def find_file(self, name: str) -> FileBlob | None:
        """Return the file `name`, or None if there is none."""

    def list_files(self, name: str) -> list[FileBlob]:
        """Return every file under the directory `name`, recursively."""

    def read_range(self, file: FileBlob, offset: int, length: int) -> bytes:
        """Return exactly `length` bytes of `file` from `offset`. Threads may call this at once."""


def is_url(location: object) -> bool:
    return isinstance(location, str) and location.lower().startswith(
        tuple(f"{scheme}://" for scheme in URL_SCHEMES)
    )


def redact_url(url: str) -> str:
    """Return `url` without the parts that can hold a credential: user information and query.

    Raises:
        LgdataError: Its host cannot be told from its password. The message omits `url`.
    """
    scheme, _, remainder = url.partition("://")
    if not _AUTHORITY_PATTERN.match(remainder):
        raise LgdataError(
            f"The {scheme}:// URL has no valid host. In a password, percent-encode each of / ? #."
        )
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class LocalBackend:
    read_ahead_bytes = 1 << 20

    def __init__(self, directory: Path) -> None:
        self.base = directory.as_posix().rstrip("/")

    def find_file(self, name: str) -> FileBlob | None:
        path = Path(f"{self.base}/{name}")
        return self._describe_file(name, path.stat()) if path.is_file() else None

    def list_files(self, name: str) -> list[FileBlob]:
        return list(self._walk_directory(name, ancestors=frozenset()))

    def read_range(self, file: FileBlob, offset: int, length: int) -> bytes:
        path = f"{self.base}/{file.name}"
        try:
            # The default buffer would read 128 KiB for each small member.
            with open(path, "rb", buffering=_LOCAL_BUFFER_BYTES) as stream:  # noqa: PTH123
                if self._describe_file(file.name, os.fstat(stream.fileno())) != file:
                    raise StorageError(path, FILE_CHANGED)
                stream.seek(offset)
                return stream.read(length)
        except OSError as error:
            raise StorageError(path, error.strerror) from error

    def _walk_directory(self, name: str, ancestors: frozenset[Path]) -> Iterator[FileBlob]:
        directory = Path(f"{self.base}/{name}").resolve()
        if directory in ancestors:  # A cycle of symbolic links.
            return
        for entry in list(os.scandir(directory)):
            entry_name = f"{name}/{entry.name}"
            if entry.is_file():
                yield self._describe_file(entry_name, entry.stat())
            elif entry.is_dir() and os.access(entry, os.R_OK | os.X_OK):
                yield from self._walk_directory(entry_name, ancestors | {directory})

    @staticmethod
    def _describe_file(name: str, status: os.stat_result) -> FileBlob:
        return FileBlob(name, status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}")


class RemoteBackend:
    """Everything on the host or in the bucket of `url`.

    Library errors can quote a signed URL, so neither their text nor their traceback is passed on.
    """

    read_ahead_bytes = 8 << 20

    def __init__(self, url: str) -> None:
        location = urlsplit(redact_url(url))
        self.base = f"{location.scheme}://{location.netloc}"
        path = location.path.strip("/")
        self.root_name = unquote(path) if location.scheme in _WEB_SCHEMES else path
        self._url = url
        self._client: RemoteClient | None = None
        self._client_lock = threading.Lock()

    def find_file(self, name: str) -> FileBlob | None:
        # A signature covers one URL, so its server refuses the names of further volumes.
        may_be_refused = name != self.root_name and bool(urlsplit(self._url).query)
        return self._call(name, lambda client: client.describe_file(name), may_be_refused)

    def list_files(self, name: str) -> list[FileBlob]:
        files = []
        entries = self._examine_entry(f"{name}/")
        with ThreadPoolExecutor(_LISTING_THREAD_COUNT) as executor:
            while entries:
                files += [entry for entry in entries if isinstance(entry, FileBlob)]
                names = [entry for entry in entries if isinstance(entry, str)]
                listings = executor.map(self._examine_entry, names)
                entries = [entry for listing in listings for entry in listing]
        return files

    def read_range(self, file: FileBlob, offset: int, length: int) -> bytes:
        def fetch_range(client: RemoteClient) -> bytes:
            data = client.read_range(file, offset, length)
            if len(data) != length:
                raise ConnectionError
            return data

        data = self._call(file.name, fetch_range) if length else b""
        if data is None:
            cause = "was deleted or replaced while it was being read. Run again."
            raise StorageError(f"{self.base}/{file.name}", cause)
        return data

    def _examine_entry(self, name: str) -> list[FileBlob | str]:
        """Return the entries of the directory `name`, which ends with a slash, or else the file."""
        if name.count("/") > self.root_name.count("/") + _MAX_LISTING_DEPTH:
            raise StorageError(
                f"{self.base}/{name}", "its index pages link to each other endlessly"
            )
        if name.endswith("/"):
            return self._call(name, lambda client: client.list_directory(name[:-1])) or []
        file = self._call(name, lambda client: client.describe_file(name))
        return [file or f"{name}/"]  # Some servers link to a directory without its slash.

    def _call[T](
        self, name: str, request: Callable[[RemoteClient], T], may_be_refused: bool = False
    ) -> T | None:
        """Return the result of `request` for the file `name`, with retries.

        None means that the file does not exist or, if `may_be_refused`, that access was refused.
        """
        for delay_seconds in (*_RETRY_DELAYS_SECONDS, None):
            requested_delay_seconds = 0.0
            try:
                return request(self._get_client())
            except FileNotFoundError:
                return None
            except PermissionError:
                if may_be_refused:
                    return None
                cause = f"access was refused. {self._get_client().login_hint}"
                break
            except (RequestError, LgdataError) as error:
                cause = str(error)
                break
            except RetryableError as error:
                cause = f"cannot be read ({error}). Run again to resume."
                requested_delay_seconds = min(error.delay_seconds, _MAX_RETRY_DELAY_SECONDS)
            except Exception as error:  # Each client library has exception classes of its own.
                cause = f"cannot be read ({type(error).__name__}). Run again to resume."
            if delay_seconds is not None:
                time.sleep(max(delay_seconds, requested_delay_seconds))
        raise StorageError(f"{self.base}/{name}", cause)

    def _get_client(self) -> RemoteClient:
        with self._client_lock:
            self._client = self._client or _open_client(self._url)
            return self._client


def _open_client(url: str) -> RemoteClient:
    """Return the client for the scheme of `url`. Only that client's libraries are imported."""
    parts = urlsplit(url)
    if parts.scheme in _WEB_SCHEMES:
        from lgdata.storage.remote.web import WebClient

        return WebClient(parts)
    if "@" in parts.netloc or parts.query:
        raise RequestError("takes its credentials from the environment, and none in the URL")
    if parts.scheme == "hf":
        from lgdata.storage.remote.hub import HubClient

        return HubClient(parts)
    if parts.scheme == "gs":
        require_extra("gs", "gcsfs")
        from lgdata.storage.remote.gcs import GcsClient

        return GcsClient(parts.netloc)
    require_extra("s3", "s3fs")
    from lgdata.storage.remote.s3 import S3Client

    return S3Client(parts.netloc)
