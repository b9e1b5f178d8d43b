"""Reading and writing images. Decoding gives uint8 RGB, oriented as a viewer displays it."""

import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import simplejpeg
from numpy.typing import ArrayLike

from lgdata.errors import CorruptImageError, FileError, LgdataError, MissingImageError
from lgdata.io.exif import (
    DEFAULT_ORIENTATION,
    apply_orientation,
    get_focal_length,
    get_orientation,
    is_transposed,
)
from lgdata.io.files import FileSignature, write_atomically
from lgdata.io.outputs import GENERATOR_TAG
from lgdata.io.random_access import read_bytes_with_signature
from lgdata.storage.backends import StorageError
from lgdata.storage.blobs import CorruptDataError

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_IMAGE_PIXELS = 128_000_000
MAX_IMAGE_BYTES = 1 << 30
TOO_LARGE_MESSAGE = f"larger than the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels"
IMAGE_SUFFIXES = tuple(
    ".jpg .jpeg .jpe .jfif .png .bmp .tif .tiff .webp .ppm .pgm .heic .heif .avif .jp2".split()  # noqa: SIM905
)

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "HEIF", "AVIF", "JPEG2000")
_JPEG_DATA_LOSS_PATTERN = re.compile("premature end|bad Huffman|instead of RST", re.IGNORECASE)
_EXIF_SEARCH_BYTES = 1 << 18
_CORRUPT_MESSAGE = "truncated or corrupt"
_DOWNSCALE_FACTORS = (8, 4, 2)
_MIN_DOWNSCALED_SIZE_PX = 1280  # Of the longer side.
_JPEG_QUALITY = 95


@dataclass(frozen=True)
class DecodedImage:
    """An image or a video frame. A large one is decoded downscaled, which suits most faces.

    Attributes:
        image_rgb: (height, width, 3) uint8, downscaled by `downscale_factor`.
        full_shape: The height and width at full resolution.
        focal_length: In full-resolution pixels, if the file's metadata has it.
        time: Seconds from the start of a video.
        downscale_factor: Full-resolution pixels per pixel of `image_rgb`, along each axis.
        read_full_resolution: Returns the full-resolution array. None if that is `image_rgb`.
    """

    image_rgb: np.ndarray
    full_shape: tuple[int, int]
    focal_length: float | None = None
    time: float | None = None
    downscale_factor: int = 1
    read_full_resolution: Callable[[], np.ndarray] | None = None

    @classmethod
    def from_rgb(cls, image_rgb: np.ndarray, focal_length: float | None = None) -> DecodedImage:
        """Wrap the full-resolution `image_rgb`, downscaling it if it is large."""
        height, width = image_rgb.shape[:2]
        factor = _choose_downscale_factor(height, width)
        if factor == 1:
            return cls(image_rgb, (height, width), focal_length)
        return cls(
            cv2.resize(image_rgb, None, None, 1 / factor, 1 / factor, cv2.INTER_AREA),
            (height, width),
            focal_length,
            downscale_factor=factor,
            read_full_resolution=lambda: image_rgb,
        )

    def load_full_resolution(self) -> DecodedImage:
        """Return this image with a `downscale_factor` of 1."""
        if self.read_full_resolution is None:
            return self
        image_rgb = self.read_full_resolution()
        return replace(self, image_rgb=image_rgb, downscale_factor=1, read_full_resolution=None)

    @property
    def full_resolution_transform(self) -> np.ndarray:
        """The (3, 3) transform from `image_rgb` coordinates to full-resolution coordinates."""
        scale = self.downscale_factor
        offset = (scale - 1) / 2
        return np.array([[scale, 0, offset], [0, scale, offset], [0, 0, 1]])


def read_image(path: Path, *, ignore_exif: bool = False) -> DecodedImage:
    """Decode the file `path`, or raise `MissingImageError` or `CorruptImageError`.

    Set `ignore_exif` for a dataset's crops, whose labels refer to the pixels as stored.
    """
    data, _ = read_image_bytes(path)
    return decode_image(data, path, ignore_exif=ignore_exif)


def read_image_bytes(path: Path) -> tuple[bytes, FileSignature]:
    """Read the file `path`, or raise `MissingImageError` or `CorruptImageError`."""
    try:
        return read_bytes_with_signature(path, MAX_IMAGE_BYTES)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise MissingImageError(path, "no such file") from error
    except (PermissionError, IsADirectoryError, CorruptDataError) as error:
        # Any other `OSError`, such as a disk's failure, says nothing about the image.
        raise CorruptImageError(path, error.strerror) from error
    except StorageError:
        raise
    except FileError as error:
        raise CorruptImageError(path, error.cause) from error


def decode_image(data: bytes, path: Path, *, ignore_exif: bool = False) -> DecodedImage:
    """Decode `data`, the content of the file `path`, as `read_image` does."""
    try:
        return _decode_jpeg(data, path, ignore_exif)
    except (ValueError, LookupError) as error:
        # Pillow accepts the harmless irregularities of webcam JPEGs, but it would also fill
        # missing data with gray.
        if _JPEG_DATA_LOSS_PATTERN.search(str(error)):
            raise CorruptImageError(path, _CORRUPT_MESSAGE) from error
    image = _open_with_pillow(data, path)
    try:
        return _convert_pillow_image(image, ignore_exif)
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise CorruptImageError(path, _CORRUPT_MESSAGE) from error


def to_decoded_image(image: ArrayLike | Image | DecodedImage, bgr: bool = False) -> DecodedImage:
    """Convert `image`: a Pillow image, or a grayscale, RGB or RGBA array of uint8 or uint16.

    Set `bgr` if the array has OpenCV's channel order.
    """
    if isinstance(image, DecodedImage):
        return image
    if hasattr(image, "getexif"):
        return _convert_pillow_image(image, ignore_exif=False)  # type: ignore[arg-type]
    array = np.asarray(image)
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
    if array.dtype not in (np.uint8, np.uint16) or not has_image_shape or not array.size:
        raise LgdataError(
            "Expected a Pillow image, or a grayscale, RGB or RGBA array of uint8 or uint16, "
            f"not {array.dtype} {array.shape}."
        )
    return DecodedImage.from_rgb(_convert_to_rgb(array, bgr))


def _choose_downscale_factor(height: int, width: int) -> int:
    for factor in _DOWNSCALE_FACTORS:
        if max(height, width) >= factor * _MIN_DOWNSCALED_SIZE_PX and min(height, width) >= factor:
            return factor
    return 1


def _decode_jpeg(data: bytes, path: Path, ignore_exif: bool) -> DecodedImage:
    """Decode `data` with libjpeg-turbo. Raise `ValueError` unless it is a regular JPEG."""
    height, width, color_space, _ = simplejpeg.decode_jpeg_header(data)
    if height * width > MAX_IMAGE_PIXELS:
        raise CorruptImageError(path, TOO_LARGE_MESSAGE)
    if color_space in ("CMYK", "YCCK"):
        raise ValueError(color_space)
    has_exif = not ignore_exif and b"Exif\0" in data[:_EXIF_SEARCH_BYTES]
    header = _open_with_pillow(data, path) if has_exif else None
    orientation = get_orientation(header) if header else DEFAULT_ORIENTATION

    def decode_downscaled(factor: int) -> np.ndarray:
        image_rgb = simplejpeg.decode_jpeg(
            data, "RGB", min_height=math.ceil(height / factor), min_width=math.ceil(width / factor)
        )
        return apply_orientation(image_rgb, orientation)

    downscale_factor = _choose_downscale_factor(height, width)
    return DecodedImage(
        focal_length=get_focal_length(header) if header else None,
        image_rgb=decode_downscaled(downscale_factor),
        full_shape=(width, height) if is_transposed(orientation) else (height, width),
        downscale_factor=downscale_factor,
        read_full_resolution=partial(decode_downscaled, 1) if downscale_factor > 1 else None,
    )


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def _open_with_pillow(data: bytes, path: Path) -> Image:
    """Parse the header of `data`. Pillow decodes the pixels on first access."""
    from PIL import Image

    _register_heif()
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise CorruptImageError(path, TOO_LARGE_MESSAGE) from error
    except (OSError, ValueError, EOFError) as error:
        raise CorruptImageError(path, "not an image" if data else "empty") from error
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise CorruptImageError(path, TOO_LARGE_MESSAGE)
    return image


def _convert_pillow_image(image: Image, ignore_exif: bool) -> DecodedImage:
    if image.mode in ("RGB", "RGBA") and ";16" in str(getattr(image, "tile", "")):
        # Pillow keeps only the high byte of 16-bit color, which is almost 0 for a 10-bit camera.
        file = image.fp  # type: ignore[attr-defined]
        file.seek(0)
        flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
        image_bgr = cv2.imdecode(np.frombuffer(file.read(), np.uint8), flags)
        if image_bgr is None:
            raise OSError(_CORRUPT_MESSAGE)
        return DecodedImage.from_rgb(_convert_to_rgb(image_bgr, bgr=True), get_focal_length(image))
    is_deep_grayscale = image.mode[0] in "IF"  # More than 8 bits.
    color_mode = "RGBA" if image.has_transparency_data else "RGB"
    mode = image.mode if is_deep_grayscale else color_mode
    array = np.asarray(image if mode == image.mode else image.convert(mode))
    image_rgb = _convert_to_rgb(array, bgr=False)
    if ignore_exif:
        return DecodedImage.from_rgb(image_rgb)
    oriented_rgb = apply_orientation(image_rgb, get_orientation(image))
    return DecodedImage.from_rgb(oriented_rgb, get_focal_length(image))


def _convert_to_rgb(array: np.ndarray, bgr: bool) -> np.ndarray:
    """Convert `array`, of 1 to 4 channels and any bit depth, to uint8 RGB over white."""
    array = np.atleast_3d(array)
    channel_count = array.shape[2]
    color = array[..., :3] if channel_count >= 3 else array[..., :1]
    if color.dtype != np.uint8:
        color = _scale_to_uint8(color)
    if channel_count in (2, 4):
        alpha = array[..., -1:]
        opaque_alpha = np.iinfo(alpha.dtype).max
        if alpha.min() < opaque_alpha:
            color = (255 - (255 - color) * (alpha / np.float32(opaque_alpha))).astype(np.uint8)
    if color.shape[2] == 1:
        return cv2.cvtColor(np.ascontiguousarray(color), cv2.COLOR_GRAY2RGB)
    return cv2.cvtColor(color, cv2.COLOR_BGR2RGB) if bgr else np.ascontiguousarray(color)


def _scale_to_uint8(array: np.ndarray) -> np.ndarray:
    """Scale `array` by the bit depth that it uses: a 10-bit camera fills only the low bits."""
    max_value = float(np.nanmax(array))
    white_level = 1 if max_value <= 1 else 2 ** max(math.ceil(math.log2(max_value + 1)), 8) - 1
    return np.nan_to_num(array * np.float32(255 / white_level) + 0.5).clip(0, 255).astype(np.uint8)


def write_image(path: Path, image_rgb: np.ndarray) -> None:
    """Save `image_rgb` with `GENERATOR_TAG`, as PNG or JPEG according to the suffix of `path`."""
    from PIL import Image, PngImagePlugin

    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Software", GENERATOR_TAG)
    with write_atomically(path) as temporary_path:
        Image.fromarray(image_rgb).save(
            temporary_path, quality=_JPEG_QUALITY, comment=GENERATOR_TAG, pnginfo=png_info
        )


def equalize_histogram(image_rgb: np.ndarray) -> np.ndarray:
    """Equalize the histogram of the Y channel of `image_rgb`, in OpenCV's YUV color space."""
    image_yuv = cv2.cvtColor(image_rgb, cv2.COLOR_RGB2YUV)
    cv2.insertChannel(cv2.equalizeHist(cv2.extractChannel(image_yuv, 0)), image_yuv, 0)
    return cv2.cvtColor(image_yuv, cv2.COLOR_YUV2RGB)
