"""Our own row format, which `docs/data.md` describes."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reframe_env.datasets import fields
from reframe_env.datasets.evidence import BOX_FIELDS, read_boxes, read_spans
from reframe_env.datasets.questions import AnswerStyle, read_question
from reframe_env.errors import InputError
from reframe_env.media.images import probe_image
from reframe_env.media.videos import index_video
from reframe_env.rules.sample import Sample
from reframe_env.rules.settings import Settings
from reframe_env.rules.view import Source

MARKS = ("options", "video", *BOX_FIELDS, "box_images", "spans_s", "extra_answers")
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".png", ".webp", ".avif", ".tif", ".tiff"),
    *(".bmp", ".mpo", ".ppm", ".jp2", ".heic", ".heif"),
}


def read_row(
    row: Mapping[str, Any],
    default_id: str,
    root: Path,
    settings: Settings,
    style: AnswerStyle | None = None,
) -> Sample:
    """Return a row's sample. `style` is how its file names the right option, if that is known."""
    images = fields.paths(row, "image", root, settings)
    video = fields.paths(row, "video", root, settings)
    if not images and not video:
        images = fields.paths(row, "images", root, settings)
    if images and video:
        raise InputError("it has both image and video. Give exactly one.")
    if not images and not video:
        raise InputError("it has neither image nor video. Give exactly one.")
    question, answers = read_question(row, style)
    row_id = fields.text(row, "id") or fields.text(row, "qid") or default_id
    if video:
        sources = candidate_frames(video, settings)
        evidence = read_spans(row, sources, settings)
        return Sample(row_id, question, answers, sources, "video", evidence)
    if not fields.is_absent(row.get("spans_s")):
        raise InputError("spans_s does not apply to an image. Use boxes_px.")
    sources = tuple(probe_image(path, settings, refuse_pages=True) for path in images)
    return Sample(row_id, question, answers, sources, "image", read_boxes(row, sources, settings))


def candidate_frames(paths: Sequence[Path], settings: Settings) -> tuple[Source, ...]:
    """Return evenly spaced frames of a video file, a folder of frames or a list of frames."""
    if len(paths) == 1 and os.path.isdir(paths[0]):  # noqa: PTH112  Path's own can raise
        paths = _frames_in(paths[0])
    elif len(paths) == 1 and paths[0].suffix.lower() not in IMAGE_SUFFIXES:
        index = index_video(paths[0], settings)
        return tuple(map(index.source, index.spread(settings.video_frames)))
    count = min(len(paths), settings.video_frames)
    places = (round(n * (len(paths) - 1) / max(1, count - 1)) for n in range(count))
    return tuple(probe_image(paths[place], settings) for place in places)


def _frames_in(folder: Path) -> list[Path]:
    """Return a folder's pictures in natural order, in which f2 comes before f10."""
    frames = [path for path in folder.glob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES]
    if not frames:
        raise InputError(
            f"the folder {folder} holds no frames. Put image files in it, named in order."
        )
    return sorted(frames, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.name))
