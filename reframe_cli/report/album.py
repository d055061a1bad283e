"""A report's pictures: each view once, at the size that the model was given while there is room."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from reframe_agents.records.schema import Record, media_fingerprint
from reframe_agents.runtime.progress import progress_bar
from reframe_cli.report.moved import find_file, has_other_time
from reframe_env import InputError, Settings, Source, View
from reframe_env.files.privacy import without_home
from reframe_env.media.renderer import PillowRenderer

ENTRY_BYTES = 60  # what the page spends on a picture beside its pixels
_LOSSLESS_PX = 96 * 96  # where every pixel can be seen
_PREVIEW_SIDE_PX = 384
_WEBP_SIDE_PX = 16_383
_PREVIEWS_SHARE = 0.6  # of the room, so that some is always left for pictures at full size
_VIEWS_AT_A_TIME = 64
_MAX_PROBLEM_CHARS = 400

File = tuple[str, str]  # a location, and the reader that opens it


@dataclass(slots=True)
class _Picture:
    """A view, and its pixels as data addresses once they are drawn.

    Attributes:
        urgent: Whether it belongs to a wrong answer, and so is among the first to get room.
        full: At the view's own size, if the preview is smaller than that.
    """

    view: View
    file: File
    urgent: bool
    preview: str | None = None
    is_reduced: bool = False
    full: str | None = None


class Album:
    """Numbers pictures at once, and draws them together later, so that a file is decoded once.

    Attributes:
        missing: Why each file that could not be drawn could not.
    """

    def __init__(self, media_root: Path | None = None) -> None:
        self.missing: dict[File, str] = {}
        self._media_root = media_root
        self._pictures: list[_Picture] = []
        self._numbers: dict[tuple[View, str], int] = {}
        self._locations: dict[tuple[str, Path], str] = {}
        self._expected: dict[Source, tuple[list[Source], str]] = {}
        self._changed: dict[Source, bool] = {}
        self._renderers: dict[str, PillowRenderer] = {}

    def __len__(self) -> int:
        return len(self._pictures)

    def add(self, view: View, settings: Settings, run_folder: Path, *, urgent: bool) -> int:
        """Return a view's number.

        The readers number a video's frames differently, so the run's own is used. Its other
        settings are not.
        """
        reader = settings.video_reader if view.source.kind == "video" else "pyav"
        view = replace(view, source=self._locate(view.source, run_folder))
        number = self._numbers.setdefault((view, reader), len(self._pictures))
        if number == len(self._pictures):
            self._pictures.append(_Picture(view, (view.source.location, reader), urgent))
        self._pictures[number].urgent |= urgent
        return number

    def expect(self, record: Record, run_folder: Path) -> None:
        """Note the fingerprint that a question's media had.

        A copied file has another time, and only its content can show that it is the same.
        """
        located = [self._locate(source, run_folder) for source in record.sample.sources]
        for source in located:
            self._expected[_whole_file(source)] = (located, record.media)

    def forget(self, count: int) -> None:
        """Keep only the first `count` pictures."""
        del self._pictures[count:]
        while len(self._numbers) > count:
            self._numbers.popitem()

    def draw(self, room: int, max_decoded_px: int) -> dict[str, Any]:
        """Return the pictures in about `room` bytes, and why any files are missing.

        Each gets a small preview first. What room is left then brings them to their full size.
        """
        room -= self._draw_all(room, max_decoded_px)
        for picture in sorted(self._pictures, key=lambda picture: not picture.urgent):
            growth = len(picture.full or "") - len(picture.preview or "")
            if picture.full and growth <= room:
                room -= growth
            else:
                picture.full = None
        problems = {file: number for number, file in enumerate(self.missing)}
        pictures = [_describe(picture, problems) for picture in self._pictures]
        for shown, picture in zip(pictures, self._pictures, strict=True):
            if picture.preview and self._has_changed(_whole_file(picture.view.source)):
                shown["changed"] = True
        return {"pictures": pictures, "problems": list(self.missing.values())}

    def _has_changed(self, file: Source) -> bool:
        if file not in self._changed:
            self._changed[file] = has_other_time(file) and not self._is_as_expected(file)
        return self._changed[file]

    def _is_as_expected(self, file: Source) -> bool:
        sources, expected = self._expected.get(file, ([], ""))
        return bool(expected) and media_fingerprint(sources) == expected

    def _locate(self, source: Source, run_folder: Path) -> Source:
        key = (source.location, run_folder)
        if key not in self._locations:
            self._locations[key] = find_file(source, run_folder, self._media_root)
        return replace(source, location=self._locations[key])

    def _draw_all(self, room: int, max_decoded_px: int) -> int:
        """Draw until a limit is reached, and return the bytes of the previews and the problems."""
        spent = 0
        full_bytes = 0
        decoded_px = 0
        decoded: set[Source] = set()
        done = 0
        with progress_bar("report", len(self._pictures)) as report:
            for batch in self._batches():
                if decoded_px > max_decoded_px or spent > _PREVIEWS_SHARE * room:
                    break
                done += len(batch)
                report(done, "pictures")
                file = batch[0].file
                images = self._render(batch)
                if not images:
                    spent += 2 * len(self.missing[file])  # JSON may spell a letter in six bytes
                    continue
                fresh = {picture.view.source for picture in batch} - decoded
                decoded |= fresh
                decoded_px += sum(source.size[0] * source.size[1] for source in fresh)
                for picture, image in zip(batch, images, strict=True):
                    picture.is_reduced = max(image.size) > _PREVIEW_SIDE_PX
                    preview = _data_url(_reduced(image))
                    if spent + len(preview) > room:
                        return spent
                    picture.preview = preview
                    spent += len(preview)
                    can_grow = picture.is_reduced and max(image.size) <= _WEBP_SIDE_PX
                    if can_grow and full_bytes < room:
                        picture.full = _data_url(image)
                        full_bytes += len(picture.full)
        return spent

    def _batches(self) -> Iterator[list[_Picture]]:
        """Yield a few pictures of one file at a time, the files of wrong answers first."""
        by_file = defaultdict(list)
        for picture in sorted(self._pictures, key=lambda picture: not picture.urgent):
            by_file[picture.file].append(picture)
        for pictures in by_file.values():
            for start in range(0, len(pictures), _VIEWS_AT_A_TIME):
                yield pictures[start : start + _VIEWS_AT_A_TIME]

    def _render(self, batch: list[_Picture]) -> list[Image.Image]:
        """Return the pictures of one file, or else note why it is missing."""
        file = batch[0].file
        location, reader = file
        if reader not in self._renderers:
            settings = Settings().replace(cache_mb=256, disk_cache_mb=0, video_reader=reader)
            self._renderers[reader] = PillowRenderer(settings)
        try:
            drawn = self._renderers[reader].render([picture.view for picture in batch])
        except (InputError, OSError) as error:
            problem = str(error)
        except (LookupError, ValueError):
            problem = f"{location!r:.200} cannot be drawn by this Reframe."
        else:
            return [Image.fromarray(pixels) for pixels in drawn]
        self.missing[file] = without_home(problem)[:_MAX_PROBLEM_CHARS]
        return []


def _describe(picture: _Picture, problems: dict[File, int]) -> dict[str, Any]:
    """One with neither `src` nor `problem` was left out for want of room."""
    shown: dict[str, Any] = {"size": picture.view.size}
    if picture.preview is None:
        if picture.file in problems:
            shown["problem"] = problems[picture.file]
        return shown
    shown["src"] = picture.full or picture.preview
    if picture.is_reduced and not picture.full:
        shown["reduced"] = True
    return shown


def _whole_file(source: Source) -> Source:
    return replace(source, frame=None, time_s=None)


def _reduced(image: Image.Image) -> Image.Image:
    preview = image.copy()
    preview.thumbnail((_PREVIEW_SIDE_PX, _PREVIEW_SIDE_PX))
    return preview


def _data_url(image: Image.Image) -> str:
    saved = io.BytesIO()
    if image.width * image.height <= _LOSSLESS_PX:
        kind = "png"
        image.save(saved, kind)
    else:
        kind = "webp"  # a scanned page takes about half of what it does as a JPEG
        image.save(saved, kind, quality=75, method=2)
    return f"data:image/{kind};base64,{base64.b64encode(saved.getvalue()).decode()}"
