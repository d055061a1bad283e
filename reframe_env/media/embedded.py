"""Media that a row holds itself, as files that the readers can open."""

import base64
import hashlib
import io
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from reframe_env.errors import InputError, MediaError
from reframe_env.media import images, pyav_reader
from reframe_env.media.disk import DiskCache
from reframe_env.rules.settings import Settings

MAX_EMBEDDED_BYTES = 2**29
_SPARE_S = 7 * 24 * 3600


def store_embedded(media: bytes | str | Image.Image, settings: Settings) -> Path:
    """Return a file that holds an embedded image or video, to be used like one that the row had named.

    The file is named by its contents, so every process gets the same path and an equal `Source`. It stays until the
    cache is full and it has gone unused for a week; reading the row again then brings it back.

    Args:
        media: A file's bytes, the same as base64 text (bare or in a `data:` URI), or a Pillow image.
    """
    if isinstance(media, Image.Image):
        picture = images.plain_image(media, "the embedded image", settings)
        digest = hashlib.sha256(repr(picture.size).encode() + picture.tobytes()).hexdigest()
        return _stored(f"{digest[:32]}.png", lambda: _as_png(picture), settings)
    if len(media) > MAX_EMBEDDED_BYTES:
        raise MediaError(
            f"the embedded file is over {MAX_EMBEDDED_BYTES >> 20} MB. Save it and give its path."
        )
    data = _from_base64(media) if isinstance(media, str) else bytes(media)
    suffix = images.image_suffix(data, "the embedded image", settings)
    if suffix is None and not pyav_reader.is_video(data):
        raise MediaError(
            f"the embedded file ({len(data)} bytes, starting {data[:12]!r}) is not an image or a video that can be "
            "read. Embed the whole contents of a file, such as a JPEG, a PNG or an MP4."
        )
    return _stored(
        hashlib.sha256(data).hexdigest()[:32] + (suffix or ".video"), lambda: data, settings
    )


def _stored(name: str, contents: Callable[[], bytes], settings: Settings) -> Path:
    cache = DiskCache("embedded", settings, spare_s=_SPARE_S)
    try:
        if cache.find(name) is None:
            data = contents()
            cache.write_chunks(name, len(data), [data])
    except (
        OSError
    ) as error:  # not a MediaError: the row is sound, and must not be skipped as if it were not
        raise InputError(
            f"embedded media cannot be written to {cache.folder} ({error.strerror or error}). "
            "Set cache_dir to a folder that has room and can be written to."
        ) from None
    return cache.folder / name


def _from_base64(text: str) -> bytes:
    text = "".join(text.split())
    if text.startswith("data:"):
        text = text.partition(",")[2]
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise MediaError(
            f"the embedded file {text!r:.40} is not base64. Encode the file's bytes again."
        ) from None


def _as_png(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    # A new image, since saving would carry over a colour profile and the like.
    Image.frombytes("RGB", picture.size, picture.tobytes()).save(file, "PNG", compress_level=1)
    return file.getvalue()
