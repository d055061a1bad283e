"""A folder of images and videos, from which a client that is not trusted picks by name."""

import os
import re
from pathlib import Path

from reframe_env.datasets.own_rows import IMAGE_SUFFIXES, candidate_frames
from reframe_env.errors import InputError
from reframe_env.media.images import is_still, probe_image
from reframe_env.media.pyav_reader import require_video
from reframe_env.rules.sample import Sample
from reframe_env.rules.settings import Settings

_VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".gif"}
_SUFFIXES = IMAGE_SUFFIXES | _VIDEO_SUFFIXES


class MediaFolder:
    """Gives out only media that lie within it once links are followed, and are not hidden."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.root = Path(folder).expanduser().resolve()
        if not self.root.is_dir():
            raise InputError(f"{folder} is not a folder. Give the one that holds the media.")

    def names(self, folder: str) -> list[str]:
        """Return the media in one of its folders, and that folder's folders with a closing /."""
        place = self._within(self.root / folder)
        if place is None or not place.is_dir():
            raise self._absent(folder)
        names = []
        for entry in sorted(place.glob("[!.]*")):
            real = self._within(entry)
            name = entry.relative_to(self.root).as_posix()
            if real and name.isprintable() and (real.is_dir() or _is_media(real)):
                names.append(f"{name}/" if real.is_dir() else name)
        return names

    def find(self, name: str) -> Path:
        if re.match(r"[a-z][a-z0-9+.-]+://|data:", name, re.IGNORECASE):
            raise InputError("URLs are never opened. Give a name from list_media.")
        path = self._within(self.root / name)
        if path is None or not _is_media(path):
            raise self._absent(name)
        return path

    def sample(self, name: str, question: str, settings: Settings) -> Sample:
        path = self.find(name)
        if path.suffix.lower() in IMAGE_SUFFIXES or is_still(path):
            return Sample(name, question, (), (probe_image(path, settings, refuse_pages=True),))
        require_video(path)
        return Sample(name, question, (), candidate_frames([path], settings), "video")

    def without_root(self, message: str) -> str:
        """Return a message that does not say where on the machine the folder is."""
        return message.replace(f"{self.root}{os.sep}", "")

    def _within(self, path: Path) -> Path | None:
        try:
            real = path.resolve(strict=True)
            parts = real.relative_to(self.root).parts
        except (OSError, ValueError, RuntimeError):  # the last is for a loop of links
            return None
        return None if any(part.startswith(".") for part in parts) else real

    def _absent(self, name: str) -> InputError:
        # The same words for a file that lies outside, so that they do not tell whether it exists.
        return InputError(f"The folder has no {name!r:.200}. Give a name from list_media.")


def _is_media(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and path.is_file()
