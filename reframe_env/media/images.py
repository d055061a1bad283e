"""Reading an image file as a person sees it: upright, on white, in 8-bit RGB."""

import base64
import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from reframe_env.errors import MediaError
from reframe_env.media.notices import warn_once
from reframe_env.plugins import how_to_install
from reframe_env.rules.settings import Settings
from reframe_env.rules.view import Source

# Pillow's own guard is process-wide and warns from 89 megapixels, which is below our limit.
# It stays as a backstop.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, int(Settings().max_image_megapixels * 1e6))

# Not EPS, which Pillow hands to Ghostscript to execute.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "GIF", "BMP", "PPM", "JPEG2000")
_SUFFIXES = {"JPEG": ".jpg", "JPEG2000": ".jp2", "HEIF": ".heic"}
_PREVIEW_OR_MASK = 0b101  # in a TIFF page's NewSubfileType
_MAX_EXIF_BYTES = 2**20
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")


def probe_image(path: Path, settings: Settings, *, refuse_pages: bool = False) -> Source:
    """Return an image's source, from its header alone.

    Args:
        refuse_pages: Raise for a document of several pages, of which only the first would show.
    """
    with _explained(path):
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise MediaError(f"{path} is not a file. Check the path.")
    with _explained(path), path.open("rb") as file, _open(file, path) as image:
        _check_size(image, path, settings)
        has_frames = _has_frames(image)
        size = image.size[::-1] if _orientation(image, file) in (5, 6, 7, 8) else image.size
        if refuse_pages and _has_pages(image):
            raise MediaError(f"{path} has several pages. Save each as an image, and list them.")
        if has_frames:
            warn_once(f"{path} has several frames or pages, and only the first is used.")
        return Source("image", str(path), size, modified_ns=path.stat().st_mtime_ns)


def exif_orientation(path: Path) -> int:
    """Return the EXIF orientation that Pillow leaves to its caller to apply. 1 means none."""
    with _explained(path), path.open("rb") as file, _open(file, path) as image:
        return _orientation(image, file)


def is_still(path: Path) -> bool:
    """Return whether a file's contents are one picture, whatever its suffix."""
    if not path.is_file():
        return False
    with _explained(path), path.open("rb") as file:
        try:
            return not _has_frames(_open(file, path))
        except UnidentifiedImageError:
            return False


def read_image(path: Path) -> Image.Image:
    with _explained(path), path.open("rb") as file, _open(file, path) as image:
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return _in_rgb(image)


def plain_image(image: Image.Image, name: str, settings: Settings) -> Image.Image:
    """Return a caller's image as `read_image` would return its file, and leave theirs as it is."""
    with _explained(name):
        _check_size(image, name, settings)
        return _in_rgb(ImageOps.exif_transpose(image))


def inline_source(image: Image.Image, max_px: int) -> Source:
    """Return a source that holds its own pixels, shrunk to `max_px` if there are more."""
    scale = math.sqrt(max_px / (image.width * image.height))
    if scale < 1:
        size = (max(1, int(image.width * scale)), max(1, int(image.height * scale)))
        image = image.resize(size, Image.Resampling.LANCZOS)
    file = io.BytesIO()
    # Through an array, which leaves the image's metadata behind: equal pixels are one source.
    Image.fromarray(np.asarray(image)).save(file, "PNG", compress_level=1)
    return Source("inline", base64.b64encode(file.getvalue()).decode(), image.size)


def read_inline(source: Source, settings: Settings) -> Image.Image:
    name = "A tool's stored picture"
    with _explained(name):
        image = Image.open(io.BytesIO(base64.b64decode(source.location)), formats=["PNG"])
        _check_size(image, name, settings)
        return image.convert("RGB")


def image_suffix(data: bytes, name: str, settings: Settings) -> str | None:
    """Return the suffix that suits a file's contents, or None if it is not an image."""
    with _explained(name):
        try:
            image = _open(io.BytesIO(data), name)
        except UnidentifiedImageError:
            return None
        _check_size(image, name, settings)
        return _SUFFIXES.get(str(image.format), f".{image.format}".lower())


def _check_size(image: Image.Image, name: Path | str, settings: Settings) -> None:
    if image.width * image.height > settings.max_image_megapixels * 1e6:
        raise MediaError(
            f"{name} is {image.width} x {image.height} pixels, over the limit of "
            f"{settings.max_image_megapixels:g} megapixels. "
            "Shrink it or raise max_image_megapixels."
        )


def _has_frames(image: Image.Image) -> bool:
    # An MPO is one photograph, with extras.
    return image.format != "MPO" and getattr(image, "is_animated", False)


def _has_pages(image: Image.Image) -> bool:
    """Return whether a TIFF's second picture is a page, and no preview or mask of the first."""
    if not isinstance(image, TiffImageFile) or not image.is_animated:
        return False
    image.seek(1)
    return not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK


def _in_rgb(image: Image.Image) -> Image.Image:
    # These often hold 12-bit data, or values from 0 to 1, so they are scaled by their own range.
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
        values -= min(0, values.min())
        image = Image.fromarray((values * (255 / (values.max() or 1))).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _orientation(image: Image.Image, file: IO[bytes]) -> int:
    if image.format == "TIFF":  # Pillow turns a TIFF by itself, and reports its upright size
        return 1
    exif = _png_exif(file) if image.format == "PNG" else None
    if exif:
        image.info["exif"] = exif
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _png_exif(file: IO[bytes]) -> bytes | None:
    """Return the tags even if they follow the pixels, which PNG's own getexif would decode."""
    file.seek(8)
    while True:
        head = file.read(8)
        kind = head[4:]
        if len(head) < 8 or not kind.isalpha() or kind == b"IEND":
            return None
        length = int.from_bytes(head[:4])
        if kind == b"eXIf":
            return file.read(min(length, _MAX_EXIF_BYTES))
        file.seek(length + 4, io.SEEK_CUR)


def _open(file: IO[bytes], name: Path | str) -> Image.Image:
    formats: tuple[str, ...] = _FORMATS
    start = file.read(32)
    if start[4:8] == b"ftyp" and any(start[at : at + 4] in _HEIC_BRANDS for at in range(8, 32, 4)):
        try:
            import pillow_heif
        except ImportError:
            raise MediaError(
                f"{name} is a HEIC image. {how_to_install('heic')}, or save it as JPEG."
            ) from None
        pillow_heif.register_heif_opener()
        formats = ("HEIF",)
    # We check the size ourselves.
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(file, formats=formats)


@contextmanager
def _explained(name: Path | str) -> Iterator[None]:
    try:
        yield
    except MediaError:
        raise
    except FileNotFoundError:
        raise MediaError(f"{name} does not exist. Check the path.") from None
    except UnidentifiedImageError:
        raise MediaError(
            f"{name} is not an image that can be read. Save it as JPEG, PNG, WebP, AVIF or TIFF."
        ) from None
    except Image.DecompressionBombError:
        raise MediaError(f"{name} has too many pixels to decode safely. Shrink it.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise MediaError(
            f"{name} cannot be read ({error}). Replace it with a whole copy."
        ) from None
