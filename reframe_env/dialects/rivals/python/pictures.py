"""What Pillow, OpenCV and NumPy do to a picture's geometry.

Changes of colour and sharpness leave it as it is.
"""

from dataclasses import replace
from typing import Any

from reframe_env.dialects.rivals.python.values import Image, Symbol, unreadable

_MAX_SIDE_PX = 2**20
_WHOLE = slice(None)


def as_image(value: Any) -> Image:
    if not isinstance(value, Image):
        raise unreadable("Something other than one of the images is used as a picture")
    return value


def measure(image: Image, name: str) -> Any:
    width, height = image.region.size
    shape = (height, width) if image.grey else (height, width, 3)
    facts: dict[str, Any]
    if image.is_array:
        facts = {
            "shape": shape,
            "ndim": len(shape),
            "size": width * height * (1 if image.grey else 3),
        }
    else:
        facts = {
            "size": (width, height),
            "width": width,
            "height": height,
            "mode": "L" if image.grey else "RGB",
        }
    if name not in facts:
        kind = "an array" if image.is_array else "an image"
        raise unreadable(f"The attribute {name:.60} of {kind} is not known")
    return facts[name]


def crop(image: Image, box: Any) -> Image:
    return replace(image, region=image.region.crop([round(value) for value in box]))


def sliced(image: Image, index: Any) -> Image:
    """Return an array's slice. Rows come first, and a negative end counts from the edge."""
    if not image.is_array:
        raise unreadable("Only an array can be sliced")
    given = index if isinstance(index, tuple) else (index,)
    rows, columns, channels, *rest = (*given, _WHOLE, _WHOLE)
    if rows is ... and isinstance(columns, slice):
        channels = columns
        rows = columns = _WHOLE
    if not isinstance(rows, slice) or not isinstance(columns, slice):
        raise unreadable("The values of pixels cannot be used")
    if channels not in (_WHOLE, ..., slice(None, None, -1), slice(None, 3)) or len(rest) > 2:
        raise unreadable("The values of pixels cannot be used")
    x1, x2, across = columns.indices(image.region.size[0])
    y1, y2, down = rows.indices(image.region.size[1])
    if across != 1 or down != 1:
        raise unreadable("A slice with a step is not supported")
    return crop(image, (x1, y1, x2, y2))


def resize(image: Image, size: Any, resample: Any = None) -> Image:
    width, height = size
    if not all(type(side) is int and 1 <= side <= _MAX_SIDE_PX for side in size):
        raise unreadable(f"A size must be two whole numbers from 1 to {_MAX_SIDE_PX}")
    return replace(image, region=replace(image.region, size=(width, height)))


def cv2_resize(
    src: Any, dsize: Any = None, *, fx: float = 0, fy: float = 0, interpolation: Any = None
) -> Image:
    width, height = as_image(src).region.size
    scaled = dsize is None or tuple(dsize) == (0, 0)
    return resize(src, (round(width * float(fx)), round(height * float(fy))) if scaled else dsize)


def convert(image: Any, mode: Any) -> Image:
    return replace(as_image(image), grey=means_grey(mode))


def means_grey(mode: Any) -> bool:
    """Return whether a Pillow mode or an OpenCV flag gives one channel."""
    if isinstance(mode, Symbol):
        return mode.name.endswith(("2GRAY", "GRAYSCALE"))
    return mode in ("L", "1", 0)


def retouch(image: Any, /, *args: Any, **options: Any) -> Image:
    return as_image(image)
