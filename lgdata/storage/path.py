"""The `pathlib.Path` that loaders get for a file in an archive or at a URL."""

import errno
import io
import os
import posixpath
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, Self

import msgspec
import xxhash

from lgdata.storage.blobs import Member

if TYPE_CHECKING:
    from lgdata.storage.mount import Mount

_BUFFER_BYTES = 1 << 20


class MountedPath(Path):
    """A read-only path into a `Mount`.

    `open`, `read_bytes`, `read_text`, `stat`, `iterdir`, `glob`, `rglob`, `walk` and the `is_`
    tests work as for a directory. A function that takes a file name, such as the built-in `open`,
    does not: pass it the result of `path.open("rb")`.
    """

    __slots__ = ("mount",)

    def __init__(self, *segments: str | os.PathLike[str], mount: Mount) -> None:
        super().__init__(*segments)
        self.mount = mount

    def with_segments(self, *segments: str | os.PathLike[str]) -> Self:
        return type(self)(*segments, mount=self.mount)

    def __str__(self) -> str:
        text = super().__str__()
        scheme, separator, _ = self.mount.location.partition("://")
        # pathlib collapses the two slashes of a URL.
        is_url = separator and text.startswith(f"{scheme}:")
        return f"{scheme}://{text[len(scheme) + 2 :]}" if is_url else text

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_path, (str(self), self.mount)

    def open(
        self,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> Any:
        if set(mode) - set("rbt"):
            raise self._make_error(errno.EROFS)
        file: Any = self.mount.reader.open_member(self.get_member())
        if buffering and isinstance(file, io.RawIOBase):
            file = io.BufferedReader(file, _BUFFER_BYTES)
        return file if "b" in mode else io.TextIOWrapper(file, encoding, errors, newline)

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        """Return the result of `get_member_status` for a file."""
        try:
            return get_member_status(self.get_member())
        except IsADirectoryError:
            return os.stat_result((stat.S_IFDIR | 0o555, *[0] * 9))

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self.mount.find_member(self._get_relative_path()) is not None

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self.mount.has_directory(self._get_relative_path())

    def is_symlink(self) -> bool:
        return False

    def absolute(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:
        return self.with_segments(posixpath.normpath(self.as_posix()))

    def iterdir(self) -> Iterator[Self]:  # type: ignore[override]
        if not self.is_dir():
            raise self._make_error(errno.ENOTDIR if self.is_file() else errno.ENOENT)
        return self.glob("*")

    def walk(self, *options: Any, **keywords: Any) -> Iterator[tuple[Self, list[str], list[str]]]:
        directory_names, file_names = self.mount.list_directory(self._get_relative_path())
        yield self, directory_names, file_names
        for name in directory_names:
            yield from (self / name).walk()

    def glob(self, pattern: str, *, case_sensitive: bool | None = None) -> Iterator[Self]:  # type: ignore[override]
        segments = PurePath(pattern).parts
        return self._match_segments(segments, pattern.endswith("/"), case_sensitive is False)

    def rglob(self, pattern: str, *, case_sensitive: bool | None = None) -> Iterator[Self]:  # type: ignore[override]
        return self.glob(f"**/{pattern}", case_sensitive=case_sensitive)

    def _match_segments(
        self, segments: tuple[str, ...], directories_only: bool, ignore_case: bool
    ) -> Iterator[Self]:
        if not segments:
            yield self
            return
        segment, *remaining = segments
        if segment == "**":
            for directory, _, _ in self.walk():
                tail = tuple(remaining) or ("*",)
                yield from directory._match_segments(tail, directories_only, ignore_case)
            return
        directory_names, file_names = self.mount.list_directory(self._get_relative_path())
        names = directory_names if remaining or directories_only else directory_names + file_names
        for name in names:
            if fnmatchcase(name, segment) or (
                ignore_case and fnmatchcase(name.lower(), segment.lower())
            ):
                child = self / name
                yield from child._match_segments(tuple(remaining), directories_only, ignore_case)

    def _get_relative_path(self) -> str:
        """Return this path relative to the mount. One outside it matches no entry."""
        path = posixpath.normpath(self.as_posix()) + "/"
        mount_point = self.mount.mount_point
        return path[len(mount_point) : -1] if path.startswith(mount_point) else ".."

    def get_member(self) -> Member:
        """Return the index entry of this file, or raise `OSError`."""
        member = self.mount.find_member(self._get_relative_path())
        if member is None:
            raise self._make_error(errno.EISDIR if self.is_dir() else errno.ENOENT)
        return member

    def _make_error(self, code: int) -> OSError:
        return OSError(code, os.strerror(code), str(self))


def get_member_status(member: Member) -> os.stat_result:
    """Return the size of `member`, and as its timestamps numbers that change with the archive."""
    version = xxhash.xxh32_intdigest(msgspec.msgpack.encode(member.container))
    return os.stat_result(
        (stat.S_IFREG | 0o444, 0, 0, 1, 0, 0, member.size, 0, 0, 0),
        {"st_mtime_ns": version, "st_ctime_ns": member.offset},
    )


def is_in_compressed_archive(path: Path) -> bool:
    """Return True if `path` is in a mount whose neighboring files are decompressed together."""
    return isinstance(path, MountedPath) and path.mount.has_compressed_container()


def mount_root(root: Path | str) -> MountedPath:
    """Return the top directory of the archive, directory of archives, or URL `root`."""
    from lgdata.storage.mount import open_mount  # Plain directories need none of its libraries.

    mount = open_mount(root)
    return MountedPath(mount.location, mount=mount)


def _restore_path(path: str, mount: Mount) -> MountedPath:
    return MountedPath(path, mount=mount)
