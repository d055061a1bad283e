"""A request's pictures and videos, as files that last no longer than the request."""

import base64
import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from reframe_agents.agent import sample_about
from reframe_cli.serve.errors import ApiError
from reframe_cli.serve.question import Question
from reframe_env import Sample, Settings
from reframe_env.datasets.own_rows import IMAGE_SUFFIXES
from reframe_env.media.images import image_suffix, is_still
from reframe_env.media.pyav_reader import require_video

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
_FILE_URL = re.compile(r"file://(?:localhost)?(/[^\0]{0,4096})", re.IGNORECASE)
_VIDEO_SUFFIX = ".video"


class Attachments:
    """Writes a request's data URLs to a folder, and links its files there.

    So the readers see only names that the server chose, and a client sees none of the server's.

    Args:
        folder: Empty, and the request's own.
        media_root: The real path of the folder whose files a client may name, if there is one.
    """

    def __init__(self, folder: Path, media_root: Path | None, settings: Settings) -> None:
        self.folder = folder
        self.media_root = media_root
        self.settings = settings
        self.places: dict[str, str] = {}  # for each file's path, its place in the request

    def sample(self, question: Question) -> Sample:
        """Return the question with its media, whose headers are read and checked now."""
        paths = {place: self._attach(url, place) for place, url in question.urls.items()}
        _refuse_company_for_a_video(paths)
        sample = sample_about(list(paths.values()), question.text, self.settings)
        megapixels = sum(source.size[0] * source.size[1] for source in sample.sources) / 1e6
        if sample.modality == "image" and megapixels > self.settings.max_image_megapixels:
            raise ApiError(
                413,
                f"The pictures have {megapixels:.0f} megapixels in all, over the limit of "
                f"{self.settings.max_image_megapixels:g}. Send fewer or smaller ones.",
                param="messages",
                code="request_too_large",
            )
        return sample

    def in_clients_terms(self, message: str) -> str:
        """Return a message with each file's place in the request instead of its path."""
        for path, place in self.places.items():
            message = message.replace(path, place)
        return message

    def _attach(self, url: str, place: str) -> Path:
        stem = self.folder / str(len(self.places) + 1)
        header = _DATA_URL.match(url)
        if header:
            data = _decoded(url[header.end() :], place)
            path = stem.with_suffix(image_suffix(data, place, self.settings) or _VIDEO_SUFFIX)
            path.write_bytes(data)
        else:
            file = self._permitted_file(url, place)
            suffix = file.suffix.lower()
            path = stem.with_suffix(suffix if suffix in IMAGE_SUFFIXES else _VIDEO_SUFFIX)
            path.symlink_to(file)
        self.places[str(path)] = place
        if path.suffix == _VIDEO_SUFFIX and not is_still(path):
            require_video(path)
        return path

    def _permitted_file(self, url: str, place: str) -> Path:
        named = _FILE_URL.fullmatch(url)
        if not named:
            raise ApiError(
                400,
                f"{place} is {url[:60]!r}, and the server opens no URL. Send the file's contents "
                "as a data URL: data:image/png;base64,...",
                param=place,
                code="invalid_url",
            )
        if self.media_root is None:
            raise ApiError(
                403,
                f"{place} names a file, and this server reads none. Send a data URL, or start "
                "the server with --media-root and a key.",
                param=place,
            )
        # Some clients escape the path as a URL's should be, and some send it as it is.
        for spelling in (named[1], unquote(named[1]).replace("\0", "%00")):
            file = Path(os.path.realpath(spelling))
            if file.is_relative_to(self.media_root) and os.path.isfile(file):  # noqa: PTH113
                return file
        # One answer for both, or a client could learn which files exist outside.
        raise ApiError(
            403,
            f"{place} is {url[:200]!r}, which is no file within the server's --media-root. "
            "Check the path, and that no link leads out of that folder.",
            param=place,
        )


def _decoded(text: str, place: str) -> bytes:
    text = "".join(unquote(text).split())
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise ApiError(
            400, f"{place} is not base64. Encode the file's bytes again.", param=place
        ) from None


def _refuse_company_for_a_video(paths: Mapping[str, Path]) -> None:
    for place, path in paths.items():
        if len(paths) > 1 and path.suffix == _VIDEO_SUFFIX and not is_still(path):
            raise ApiError(
                400,
                f"{place} is a video, and the messages hold other media too. "
                "Send one video, or pictures alone.",
                param=place,
            )
