"""Media that a row holds itself, as files that the readers can open."""

import base64
import hashlib
import io
import os
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from PIL import Image

from reframe_env.errors import MediaError, StorageError
from reframe_env.media import images, pyav_reader
from reframe_env.media.disk import DiskCache, cache_root
from reframe_env.rules.settings import Settings

MAX_EMBEDDED_BYTES = 2**29
_FOLDER = "embedded"
_SPARE_S = 7 * 24 * 3600


def store_embedded(media: bytes | str | Image.Image, settings: Settings) -> Path:
    """Return a file that holds an embedded image or video, as if the row had named it.

    The file is named by its contents, so every process gets the same path and an equal `Source`.
    It stays until the cache is full and it has gone unused for a week. Reading the row again then
    brings it back.

    Args:
        media: A file's bytes, the same as base64 (bare or in a `data:` URI), or a Pillow image.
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
    if suffix is None and not pyav_reader.is_video(io.BytesIO(data)):
        raise MediaError(
            f"the embedded file ({len(data)} bytes, starting {data[:12]!r}) is not an image or "
            "a video that can be read. Embed the whole contents of a file, such as a JPEG, a PNG "
            "or an MP4."
        )
    return _stored(
        hashlib.sha256(data).hexdigest()[:32] + (suffix or ".video"), lambda: data, settings
    )


def is_embedded(path: Path) -> bool:
    """Return whether `store_embedded` made a file, which therefore does not last."""
    return path.parent.name == _FOLDER and bool(re.fullmatch(r"[0-9a-f]{32}\.\w+", path.name))


def _stored(name: str, contents: Callable[[], bytes], settings: Settings) -> Path:
    try:
        return _stored_in(DiskCache(_FOLDER, settings, spare_s=_SPARE_S), name, contents)
    except OSError as error:
        refusal = f"{cache_root(settings)} ({error.strerror or error})"
    try:
        spare = settings.replace(cache_dir=_temporary_folder(os.getpid()).name)
        return _stored_in(DiskCache(_FOLDER, spare, spare_s=_SPARE_S), name, contents)
    except OSError:
        raise StorageError(
            f"embedded media cannot be written to {refusal}, nor to a temporary folder. "
            "Set cache_dir to a folder that has room and can be written to."
        ) from None


def _stored_in(disk: DiskCache, name: str, contents: Callable[[], bytes]) -> Path:
    if disk.find(name) is None:
        data = contents()
        disk.write_chunks(name, len(data), [data])
    return disk.folder / name


@cache
def _temporary_folder(process: int) -> tempfile.TemporaryDirectory[str]:
    """Return a folder of this process's own, which is removed when it ends."""
    return tempfile.TemporaryDirectory(prefix=f"reframe-{process}-", ignore_cleanup_errors=True)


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
