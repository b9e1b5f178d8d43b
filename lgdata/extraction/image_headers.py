"""The size and the checksum of samples' images, for a build that reads no pixel."""

import io
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from lgdata.concurrency.prefetch import prefetch_map
from lgdata.errors import CorruptImageError, MissingImageError
from lgdata.extraction.image_prefetch import (
    ImageReadResult,
    compute_content_checksum,
    read_sample_images,
)
from lgdata.io.exif import get_focal_length, get_orientation, is_transposed
from lgdata.io.images import MAX_IMAGE_PIXELS, DecodedImage, read_image_bytes
from lgdata.source import Loader, Sample

_READER_THREAD_COUNT = 12
_HEADER_FORMATS = ("JPEG", "PNG")


def read_sample_headers(samples: Sequence[Sample], loader: Loader) -> Iterator[ImageReadResult]:
    """Yield what `read_sample_images` does, but with black pixels for a JPEG or PNG file."""
    if not all(sample.picture_file for sample in samples):
        return read_sample_images(samples, loader)  # Their pixels give their checksums.
    return prefetch_map(partial(_read_header, loader), samples, _READER_THREAD_COUNT)


def _read_header(loader: Loader, sample: Sample) -> ImageReadResult:
    from PIL import Image

    assert sample.picture_file
    try:
        content, signature = read_image_bytes(sample.picture_file)
    except (MissingImageError, CorruptImageError) as error:
        return ImageReadResult(error)
    try:
        header = Image.open(io.BytesIO(content), formats=_HEADER_FORMATS)
    except OSError, ValueError, EOFError, Image.DecompressionBombError:
        header = None
    if header is None or header.width * header.height > MAX_IMAGE_PIXELS:
        return next(
            read_sample_images([sample], loader)
        )  # It decodes the image or gives the cause.
    shape = (header.height, header.width)
    focal_length = None
    if not loader.as_stored:
        focal_length = get_focal_length(header)
        if is_transposed(get_orientation(header)):
            shape = (header.width, header.height)
    image = DecodedImage(np.broadcast_to(np.uint8(0), (*shape, 3)), shape, focal_length)
    return ImageReadResult(image, compute_content_checksum(content), signature)
