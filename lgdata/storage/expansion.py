"""Replacing each archive in a listing by its members, as if it had been unpacked in place."""

import logging
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from lgdata.identity import compute_cache_key
from lgdata.storage.archive_names import get_archive_path, is_archive_name, parse_archive_name
from lgdata.storage.blobs import ArchiveError, Blob, CorruptDataError, JoinedBlob, Member
from lgdata.storage.index_cache import get_or_create_entry
from lgdata.storage.reader import BlobReader
from lgdata.storage.tar_format import list_tar_members
from lgdata.storage.zip_format import count_zip_volumes, list_zip_members

log = logging.getLogger(__name__)

_MAX_NESTING_DEPTH = 3
# Several archives of one dataset may each hold a copy of these.
_AUXILIARY_NAME = re.compile(r"readme|licen[cs]e|\.", re.IGNORECASE)


@dataclass
class Listing:
    """Files, and by path the cause for each archive that could not be read."""

    members: list[Member] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)


def expand_archives(reader: BlobReader, members: Iterable[Member], depth: int = 0) -> Listing:
    """Return `members` with each archive among them replaced by its files, recursively.

    Archives that would overwrite each other's files are each unpacked into a directory named after
    the archive instead.
    """
    listing = Listing()
    volumes_by_archive = defaultdict(list)
    for member in members:
        if depth < _MAX_NESTING_DEPTH and is_archive_name(member.path.rpartition("/")[2]):
            volumes_by_archive[get_archive_path(member.path)].append(member)
        else:
            listing.members.append(member)
    contents = {}
    for path, volumes in sorted(volumes_by_archive.items()):
        try:
            contents[path] = _load_archive(reader, path, volumes, depth)
        except ArchiveError as error:
            listing.errors[path] = str(error)
    colliding_paths = _find_colliding_archives(contents)
    for path, content in contents.items():
        directory, _, name = path.rpartition("/")
        stem = parse_archive_name(name)["stem"] + "/"
        needs_directory = path in colliding_paths and not all(
            member.path.startswith(stem) for member in content.members
        )
        prefix = posixpath.join(directory, stem if needs_directory else "")
        if prefix:
            content.members = [Member(prefix + m.path, *m[1:]) for m in content.members]
        listing.members += content.members
        listing.errors |= {prefix + inner: cause for inner, cause in content.errors.items()}
    return listing


def _find_colliding_archives(contents: dict[str, Listing]) -> set[str]:
    """Return the paths of the archives in `contents` that hold a file at the same path."""
    colliding_paths: set[str] = set()
    archive_by_file: dict[str, str] = {}
    for archive_path, content in contents.items() if len(contents) > 1 else ():
        directory = posixpath.dirname(archive_path)
        for member in content.members:
            file_path = posixpath.join(directory, member.path)
            first_path = archive_by_file.setdefault(file_path, archive_path)
            if first_path != archive_path and not _AUXILIARY_NAME.match(
                posixpath.basename(file_path)
            ):
                colliding_paths |= {first_path, archive_path}
    return colliding_paths


def _load_archive(reader: BlobReader, path: str, volumes: Sequence[Member], depth: int) -> Listing:
    """Return the files of one archive. Its index is made once, and then read from the cache."""

    def write_index(index_path: Path) -> None:
        if depth == 0:
            log.info("Indexing %s", path)
        try:
            listing = expand_archives(reader, _list_members(reader, path, volumes), depth + 1)
        except CorruptDataError as error:
            raise ArchiveError(error.strerror) from error
        containers: dict[Blob, int] = {}
        rows = [
            (member.path, containers.setdefault(member.container, len(containers)), *member[2:])
            for member in listing.members
        ]
        index_path.write_bytes(msgspec.msgpack.encode((list(containers), rows, listing.errors)))

    cache_key = compute_cache_key(reader.backend.base, sorted(volumes, key=lambda m: m.path))
    index_path = get_or_create_entry(f"{cache_key[:32]}.members", write_index)
    containers, rows, errors = msgspec.msgpack.decode(
        index_path.read_bytes(),
        type=tuple[list[Blob], list[tuple[str, int, int, int, int, int, int]], dict[str, str]],
    )
    return Listing([Member(row[0], containers[row[1]], *row[2:]) for row in rows], errors)


def _list_members(reader: BlobReader, path: str, files: Sequence[Member]) -> Iterable[Member]:
    """List the archive `path`, whose volumes or split parts are `files`."""
    zip_volumes = {}
    split_parts = {}
    for file in files:
        name = parse_archive_name(posixpath.basename(file.path))
        if name["unsupported"]:
            raise ArchiveError("has no random access. Unpack it, or repack it as tar or zip.")
        blob = reader.get_member_blob(file)
        if name["volume"]:
            zip_volumes[int(name["volume"])] = blob
        else:
            split_parts[int(name["part"] or 0)] = blob
    if not split_parts:
        raise ArchiveError("is missing. It is the last volume of a spanned zip.")
    part_numbers = range(min(1, *split_parts), max(split_parts) + 1)
    _check_volumes(part_numbers, split_parts, f"{posixpath.basename(path)}.", digit_count=3)
    last_volume = _join_blobs([split_parts[number] for number in part_numbers])
    if not path.endswith(".zip"):
        return _normalize_paths(list_tar_members(reader, last_volume))
    volume_numbers = range(1, count_zip_volumes(reader.read_blob, last_volume))
    _check_volumes(
        volume_numbers, zip_volumes, posixpath.basename(path).removesuffix("ip"), digit_count=2
    )
    volumes = [*(zip_volumes[number] for number in volume_numbers), last_volume]
    return _normalize_paths(list_zip_members(reader.read_blob, _join_blobs(volumes), volumes))


def _check_volumes(
    numbers: range, volumes: dict[int, Blob], name_prefix: str, digit_count: int
) -> None:
    for number in numbers:
        if number not in volumes:
            name = f"{name_prefix}{number:0{digit_count}d}"
            raise ArchiveError(f"its volume {name} is missing. Download it too.")


def _join_blobs(parts: Sequence[Blob]) -> Blob:
    return parts[0] if len(parts) == 1 else JoinedBlob(tuple(parts), sum(p.size for p in parts))


def _normalize_paths(members: Iterable[Member]) -> Iterable[Member]:
    """Return `members` as tar would extract them: relative, inside, and the last of each path."""
    members_by_path = {}
    for member in members:
        path = posixpath.normpath(member.path).lstrip("/")
        if not path.startswith(("../", "__MACOSX/")):
            member = member if path == member.path else member._replace(path=path)
            members_by_path[member.path] = member
    return members_by_path.values()
