"""Reading an image file as a person sees it: upright, on white, in 8-bit RGB."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from reframe_env.rules.errors import MediaError
from reframe_env.rules.settings import Settings
from reframe_env.rules.view import Source

# Pillow's own guard is process-wide and warns from 89 megapixels, below our limit. It stays as a backstop.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, int(Settings().max_image_megapixels * 1e6))

# Not EPS, which Pillow hands to Ghostscript to execute.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "GIF", "BMP", "PPM", "JPEG2000")


def probe_image(path: Path, settings: Settings) -> Source:
    """Return an image's source, from its header alone."""
    with _opened(path) as image:
        width, height = image.size
        if width * height > settings.max_image_megapixels * 1e6:
            raise MediaError(
                f"{path} is {width} x {height} pixels, over the limit of {settings.max_image_megapixels:g} megapixels. "
                "Shrink it or raise max_image_megapixels."
            )
        size = (height, width) if _is_sideways(image) else (width, height)
        return Source("image", str(path), size, modified_ns=path.stat().st_mtime_ns)


def read_image(path: Path) -> Image.Image:
    with _opened(path) as opened:
        opened.load()
        ImageOps.exif_transpose(opened, in_place=True)
        image = opened
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):  # often 12-bit or 0..1 data: use its own range
        values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
        values -= min(0, values.min())
        image = Image.fromarray((values * (255 / (values.max() or 1))).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _is_sideways(image: Image.Image) -> bool:
    if image.format == "TIFF":  # Pillow already reports a TIFF's upright size
        return False
    # PNG's own getexif decodes the whole picture, in case the tags come after it.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):  # we check the size
            image = Image.open(path, formats=_FORMATS)
        with image:
            yield image
    except MediaError:
        raise
    except FileNotFoundError:
        raise MediaError(f"{path} does not exist. Check the path.") from None
    except UnidentifiedImageError:
        raise MediaError(
            f"{path} is not an image that can be read. Save it as JPEG, PNG, WebP, AVIF or TIFF."
        ) from None
    except Image.DecompressionBombError:
        raise MediaError(f"{path} has too many pixels to decode safely. Shrink it.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise MediaError(f"{path} cannot be read ({error}). Replace it with a whole copy.") from None
