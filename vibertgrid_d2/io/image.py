"""Decoding of image files and arrays into page rasters."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from vibertgrid_d2.utils import limits
from vibertgrid_d2.utils.errors import InputError, prefix_errors

_SUPPORTED_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF", "BMP", "GIF")
_TIFF_SUBFILE_TYPE_TAG = 254
_TIFF_THUMBNAIL_FLAG = 1
_TIFF_UNSIGNED_SAMPLE_FORMAT = (1,)
_TIFF_WHITE_IS_ZERO = 0
# Pillow's keys for the pixel density: in dots per inch, and without a unit in TIFF, PNG and JPEG files.
_DENSITY_KEYS = ("dpi", "resolution", "aspect", "jfif_density")
_MAX_SAMPLE_MAGNITUDE = 1e30  # beyond it, a float sample is a marker for missing data, like NaN
_MIN_DPI = 10  # Pillow reports 1 for a TIFF file without a resolution
_TRANSPOSED_EXIF_ORIENTATIONS = (5, 6, 7, 8)  # these swap width and height
# By channel count: the indices that convert OpenCV's grayscale, BGR or BGRA to RGB or RGBA.
_RGB_CHANNEL_INDICES = {1: [0, 0, 0], 3: [2, 1, 0], 4: [2, 1, 0, 3]}
_JPEG_START_OF_SCAN = b"\xff\xda"
_JPEG_END_OF_IMAGE = b"\xff\xd9"
_JPEG_MARKER_PATTERN = re.compile(rb"\xff[^\x00\xd0-\xd7]")  # not a stuffed byte or a restart marker

pi_heif.register_heif_opener()


class Raster:
    """The pixels and resolution of one page."""

    def __init__(self, image: np.ndarray, dpi: float | None = None, pixels_per_point: float | None = None) -> None:
        """Wrap a decoded page.

        Args:
            image: [H, W, 3] uint8 RGB pixels.
            dpi: The horizontal resolution, if the file specifies one.
            pixels_per_point: The rendering scale of a PDF page; None for an image.
        """
        self._image = image
        self.size = (image.shape[1], image.shape[0])
        self.dpi = dpi
        self.pixels_per_point = pixels_per_point
        self.exif_orientation = 1  # of the file; `image` and `size` already have it applied
        self.pixel_aspect_ratio = 1.0  # width / height of one pixel of `image`, according to the file

    @cached_property
    def image(self) -> np.ndarray:
        """[H, W, 3] uint8 RGB pixels at full resolution."""
        return self.load_scaled(1)

    def load_scaled(self, scale: float) -> np.ndarray:
        """Return the whole page as [h, w, 3] uint8 RGB pixels, downscaled if that makes decoding faster.

        Args:
            scale: The minimum size of the result, as a fraction of `size`. With 0, the file is only checked for
                decoding errors, and the pixel values are unspecified.
        """
        return self._image


class _JpegRaster(Raster):
    """A JPEG that is decoded lazily, because decoding at 1/2, 1/4 or 1/8 scale is much faster."""

    def __init__(self, source: Path | bytes, image_file: Image.Image) -> None:
        super().__init__(np.empty((0, 0, 3), np.uint8))
        self._source = source
        is_transposed = _get_exif_orientation(image_file) in _TRANSPOSED_EXIF_ORIENTATIONS
        self.size = image_file.size[::-1] if is_transposed else image_file.size

    def load_scaled(self, scale: float) -> np.ndarray:
        with _open_image(self._source if scale > 0 else _remove_last_scan_data(self._source)) as image_file:
            min_size = (max(math.ceil(image_file.width * scale), 1), max(math.ceil(image_file.height * scale), 1))
            image_file.draft(None if scale > 0 else "L", min_size)
            ImageOps.exif_transpose(image_file, in_place=True)
            return _to_rgb(image_file)


def _remove_last_scan_data(source: Path | bytes) -> bytes:
    """Return a JPEG file that raises the same decoding errors as `source`, but decodes several times as fast.

    libjpeg accepts any entropy-coded data, even none. It fails only on a marker segment or on the end of the file.
    """
    with prefix_errors("the file cannot be opened"):
        content = source if isinstance(source, bytes) else source.read_bytes()
    header_start = content.rfind(_JPEG_START_OF_SCAN) + len(_JPEG_START_OF_SCAN)
    data_start = header_start + int.from_bytes(content[header_start : header_start + 2])
    next_marker = _JPEG_MARKER_PATTERN.search(content, data_start)
    if next_marker is None or next_marker[0] != _JPEG_END_OF_IMAGE:
        return content
    return content[:data_start] + content[next_marker.start() :]


def read_images(source: Path | bytes) -> Iterator[Raster]:
    """Yield the pages of an image file, with their EXIF orientation applied.

    Args:
        source: The path or content of a JPEG, PNG, WebP, TIFF, HEIC, AVIF, BMP or GIF file.

    Raises:
        InputError: The file is corrupt, has an unsupported format, or exceeds a size limit.
    """
    with _open_image(source) as image_file:
        # In other formats, additional frames are previews or animation.
        frame_count = getattr(image_file, "n_frames", 1) if image_file.format == "TIFF" else 1
        limits.check_limit(frame_count, limits.PAGES_PER_DOCUMENT, "pages")
        for frame_index in range(frame_count):
            if frame_index > 0:  # a HEIC file opens at its primary image, which may not be frame 0
                image_file.seek(frame_index)
                if _is_thumbnail(image_file):
                    continue
            limits.check_limit(image_file.width * image_file.height, limits.PIXELS_PER_PAGE, "pixels on a page")
            yield _read_frame(source, image_file)


def from_opencv(image: np.ndarray) -> Raster:
    """Convert an array in the format of `cv2.imread` to a raster.

    Args:
        image: uint8 or uint16 pixels: [H, W] or [H, W, 1] grayscale, [H, W, 3] BGR, or [H, W, 4] BGRA.

    Raises:
        InputError: `image` has another type, shape or dtype, or exceeds the pixel limit.
    """
    if not isinstance(image, np.ndarray) or image.size == 0:  # `cv2.imread` returns None for an invalid path
        description = getattr(image, "shape", type(image).__name__)
        raise InputError(f"image must be a non-empty array, got {description}")
    if image.ndim == 2:
        image = image[..., None]
    channel_indices = _RGB_CHANNEL_INDICES.get(image.shape[2]) if image.ndim == 3 else None
    if channel_indices is None or image.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f"image must be a uint8 or uint16 array in grayscale, BGR or BGRA, "
            f"got dtype {image.dtype} and shape {image.shape}"
        )
    limits.check_limit(image.shape[0] * image.shape[1], limits.PIXELS_PER_PAGE, "pixels on a page")
    if image.dtype == np.uint16:
        image = _scale_to_8_bits(image)
    return Raster(_to_rgb(Image.fromarray(image[..., channel_indices])))


@contextmanager
def _open_image(source: Path | bytes) -> Iterator[Image.Image]:
    """Open an image, and convert Pillow's errors to `InputError`, including those raised during decoding."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # PIXELS_PER_PAGE applies instead
            image_file = Image.open(file, formats=_SUPPORTED_FORMATS)
        with image_file:
            yield image_file
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"the image exceeds the limit of {limits.PIXELS_PER_PAGE:,} pixels on a page") from error
    except UnidentifiedImageError as error:
        raise InputError("the file is not a readable PDF, JPEG, PNG, WebP, TIFF, HEIC, AVIF, BMP or GIF") from error
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, RuntimeError) as error:  # decoders raise all these
        raise InputError(f"the image is corrupt: {error}") from error


def _is_thumbnail(tiff_file: Image.Image) -> bool:
    return bool(tiff_file.getexif().get(_TIFF_SUBFILE_TYPE_TAG, 0) & _TIFF_THUMBNAIL_FLAG)


def _read_frame(source: Path | bytes, image_file: Image.Image) -> Raster:
    """Convert the current frame of `image_file`, with its orientation and resolution."""
    exif_orientation = _get_exif_orientation(image_file)  # decoding a TIFF frame deletes the tag
    if image_file.format in ("JPEG", "MPO"):
        raster: Raster = _JpegRaster(source, image_file)
    elif image_file.mode.startswith(("I", "F")):
        raster = Raster(_to_rgb(_decode_high_bit_depth(image_file)))
    else:
        raster = Raster(_to_rgb(ImageOps.exif_transpose(image_file)))
    raster.exif_orientation = exif_orientation

    density_key = next((key for key in _DENSITY_KEYS if key in image_file.info), None)
    if density_key is None:
        return raster
    x_density, y_density = map(float, image_file.info[density_key])
    if exif_orientation in _TRANSPOSED_EXIF_ORIENTATIONS:
        x_density, y_density = y_density, x_density
    if density_key == "dpi" and _MIN_DPI <= x_density < math.inf:
        raster.dpi = x_density
    if 0 < x_density < math.inf and 0 < y_density < math.inf:
        raster.pixel_aspect_ratio = y_density / x_density
    return raster


def _get_exif_orientation(image_file: Image.Image) -> int:
    # The HEIC decoder rotates the pixels itself, and moves the tag's value to `original_orientation`.
    orientation = image_file.info.get("original_orientation") or image_file.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _decode_high_bit_depth(image_file: Image.Image) -> Image.Image:
    """Convert 16-bit or 32-bit grayscale to 8 bits. Pillow's `convert` would saturate it."""
    tiff_tags = getattr(image_file, "tag_v2", {})
    samples = np.asarray(ImageOps.exif_transpose(image_file))
    sample_format = tiff_tags.get(ExifTags.Base.SampleFormat, _TIFF_UNSIGNED_SAMPLE_FORMAT)
    if samples.dtype == np.int32 and sample_format == _TIFF_UNSIGNED_SAMPLE_FORMAT:
        samples = samples.view(np.uint32)  # Pillow has no unsigned 32-bit mode
    gray = _scale_to_8_bits(samples)
    is_inverted = tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO
    return Image.fromarray(255 - gray if is_inverted else gray)


def _scale_to_8_bits(samples: np.ndarray) -> np.ndarray:
    """Convert samples of any range to uint8. Missing samples become white.

    The sample type does not determine the range: 32-bit files hold values up to 1, 255, 4,095, 65,535 and more. White
    is therefore the smallest power of two that covers the samples.
    """
    levels = samples.astype(np.float32)
    is_valid = np.abs(levels) < _MAX_SAMPLE_MAGNITUDE
    levels -= levels.min(initial=0, where=is_valid)
    max_level = float(levels.max(initial=0, where=is_valid))
    levels[~is_valid] = 0
    if max_level > 0:
        np.ldexp(levels, 8 - math.ceil(math.log2(max_level)), out=levels)
    levels[~is_valid] = 255
    return levels.clip(0, 255, out=levels).astype(np.uint8)


def _to_rgb(image: Image.Image) -> np.ndarray:
    """Return [H, W, 3] uint8 RGB pixels, with transparency composited over white."""
    if image.has_transparency_data:
        image = image.convert("RGBA")  # rebinding frees each intermediate image, of up to 600 MB
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image)
