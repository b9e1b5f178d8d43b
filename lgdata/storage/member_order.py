"""Detecting a compressed tar whose images a build would read in random order.

A build reads each directory's images in about the order of their names. That is cheap if they are
stored in that order, or if the directory fits in a worker's cache of decompressed segments.
"""

from dataclasses import dataclass

_MAX_CACHED_SPAN_BYTES = 128 << 20
_MAX_DESCENT_FRACTION = 0.25  # It is 0 for sorted names, and 0.5 for shuffled ones.
# Only within these are seek points small: about 100 bytes each, against up to 32 KiB.
_COMPRESSED_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")


class ScatteredImagesError(Exception):
    """The images of a directory are out of order, and span more than a worker's cache."""


@dataclass(slots=True)
class _DirectoryOrder:
    first_offset: int
    last_name: str = ""
    image_count: int = 0
    descent_count: int = 0  # Images whose name sorts before that of their predecessor.


class MemberOrderMonitor:
    """Takes the files of an archive in their stored order."""

    def __init__(self) -> None:
        self._orders_by_directory: dict[str, _DirectoryOrder] = {}

    def check_file(self, path: str, offset: int) -> None:
        """Record the file `path`, stored at `offset`, or raise `ScatteredImagesError`."""
        directory, _, name = path.rpartition("/")
        if not name.lower().endswith(_COMPRESSED_IMAGE_SUFFIXES):
            return
        order = self._orders_by_directory.setdefault(directory, _DirectoryOrder(offset))
        order.image_count += 1
        order.descent_count += name < order.last_name
        order.last_name = name
        if (
            offset - order.first_offset > _MAX_CACHED_SPAN_BYTES
            and order.descent_count > _MAX_DESCENT_FRACTION * order.image_count
        ):
            raise ScatteredImagesError
