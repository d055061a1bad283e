"""Where other layouts keep a row's images or its video."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reframe_env.datasets import fields
from reframe_env.datasets.layouts.columns import structured
from reframe_env.errors import InputError

_NUMBERED = re.compile(r"image_?(\d{1,3})")
_SCALAR = re.compile(r"[-\d.]+|true|false|yes|no", re.IGNORECASE)
_KINDS_OF_COLUMN = {"pictures": ("image", "images", "image_N"), "videos": ("video", "videos")}
_FILE_KEYS = ("bytes", "image", "video", "image_url", "video_url", "url", "path", "base64")
_CLIP_KEYS = ("video_start", "video_end")
_TEXTVQA_FOLDERS = ("train_images", "test_images", "")


def numbered_columns(row: Mapping[str, Any]) -> dict[int, str]:
    """Return MMMU's columns `image_1`, `image_2` and so on by number, if they hold the media."""
    if has_media(row):
        return {}
    found = filter(None, map(_NUMBERED.fullmatch, row))
    return dict(sorted((int(match[1]), match[0]) for match in found))


def refuse_two_places(row: Mapping[str, Any]) -> None:
    """Raise if a row has pictures, or a video, in two kinds of column. One would be lost."""
    filled = {
        "image_N" if _NUMBERED.fullmatch(name) else name: name
        for name in row
        if name.startswith(("image", "video")) and _may_be_media(row[name])
    }
    for media, kinds in _KINDS_OF_COLUMN.items():
        names = [filled[kind] for kind in kinds if kind in filled]
        for name in names[1:]:
            if row[name] not in (row[names[0]], [row[names[0]]]):
                raise InputError(
                    f"it has {media} in both {names[0]} and {name}. Give them all in one, or set "
                    f"one aside: put ,_{name}={name} after the file's name."
                )


def _may_be_media(value: object) -> bool:
    """Return False for an empty cell, and for a user's own count or flag, such as `images: 3`."""
    is_scalar = isinstance(value, int | float | str) and _SCALAR.fullmatch(str(value)) is not None
    return not is_scalar and not fields.is_absent(value)


def has_media(row: Mapping[str, Any]) -> bool:
    return not all(fields.is_absent(row.get(name)) for name in fields.MEDIA)


def implied_media(row: Mapping[str, Any], root: Path) -> dict[str, Any]:
    """Return the `image` or `video` of a row that has none, from `videos` or its set's own way."""
    if not fields.is_absent(row.get("videos")) and fields.is_absent(row.get("video")):
        return {"video": one_video(fields.media_items(structured(row["videos"]), "videos", root))}
    if has_media(row):
        return {}
    if row.get("data_type") in ("image", "video") and "path" in row:  # Video-R1
        return {row["data_type"]: row["path"]}
    if "flickr_original_url" in row and "image_id" in row:  # TextVQA's own JSON
        name = f"{fields.text(row, 'image_id')}.jpg"
        places = [Path(folder, name).as_posix() for folder in _TEXTVQA_FOLDERS]
        found = (place for place in places if fields.exists(root / place))
        return {"image": next(found, places[0])}
    return {}


def listed_files(value: object, name: str, root: Path) -> list[Any]:
    """Return the files of a cell, as `fields.paths` takes them."""
    files = map(as_file, fields.media_items(structured(value), name, root))
    return [file for file in files if file is not None]


def one_video(videos: Sequence[Any]) -> Any:
    if len(videos) > 1:
        raise InputError(
            f"it has {len(videos)} videos, and a question can have one. "
            "If those are its frames, put them in a list of their own."
        )
    return as_file(videos[0]) if videos else None


def fill(slots: Sequence[Any], listed: Sequence[Any], kind: str) -> list[Any]:
    """Return a conversation's files: those in its parts, and those of the row's column."""
    own = [as_file(slot) for slot in slots]
    empty = own.count(None)
    if empty == len(own):
        # In TRL's layout, a part may say which item of the column it is.
        indices: list[Any] = [slot.get("index") for slot in slots if isinstance(slot, Mapping)]
        are_places = indices and all(type(index) is int for index in indices)
        if are_places and set(indices) == set(range(len(listed))):
            return [listed[index] for index in indices]
        return list(listed)
    if not empty and len(listed) in (0, len(own)):  # the column may repeat them
        return own
    if empty != len(listed):
        raise InputError(
            f"its turns leave room for {empty} {kind}(s), but its column has {len(listed)}. "
            "Give them all in one place."
        )
    rest = iter(listed)
    return [next(rest) if file is None else file for file in own]


def as_file(value: Any) -> Any:
    """Return the path, bytes or list of frames within a typed part or one of verl's objects."""
    if isinstance(value, list):
        return [as_file(item) for item in value]
    if isinstance(value, str):
        # Qwen's utilities take a path this way. Any other URL is refused when it is read.
        return re.sub(r"^file://(?=/)", "", value)
    if not isinstance(value, Mapping):
        return value
    if any(value.get(key) for key in _CLIP_KEYS):
        raise InputError(
            "its video has video_start or video_end, but a video is always shown whole. "
            "Cut the clip to a file of its own."
        )
    held = [value[key] for key in _FILE_KEYS if not fields.is_blank(value.get(key))]
    return as_file(held[0]) if held else None
