"""Our own row format. Its evidence is tight and in real units, and is expanded here, once."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from reframe_env.datasets import fields
from reframe_env.datasets.values import Cell, is_bracketed, parse_options, split
from reframe_env.errors import InputError
from reframe_env.media.images import probe_image
from reframe_env.media.videos import index_video
from reframe_env.rules.answers import boxed
from reframe_env.rules.options import join_options
from reframe_env.rules.sample import Evidence, Sample, box_evidence, frame_evidence
from reframe_env.rules.settings import Settings
from reframe_env.rules.view import Source

MARKS = ("options", "video", "boxes_px", "box_images", "spans_s", "extra_answers")
IMAGE_SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".png",
    ".webp",
    ".avif",
    ".tif",
    ".tiff",
    ".bmp",
    ".mpo",
    ".ppm",
    ".jp2",
}
IMAGE_SUFFIXES |= {".heic", ".heif"}
_OPTION_COLUMN = re.compile(
    r"(?:(?:option|choice)_?)?([a-z])|(?:option|choice)_?([1-9]|1\d|2[0-6])"
)
_LETTER_ANSWER = re.compile(r"(?:\\boxed\{|\()?([A-Za-z])(?:\}|[.)](?:\s.*)?)?", re.DOTALL)
_STRAIGHT = str.maketrans("‘’“”–—\xa0", "''\"\"-- ")  # noqa: RUF001


def read_row(row: Mapping[str, Any], default_id: str, root: Path, settings: Settings) -> Sample:
    images = fields.paths(row, "image", root, settings)
    video = fields.paths(row, "video", root, settings)
    if not images and not video:
        images = fields.paths(row, "images", root, settings)
    if bool(images) == bool(video):
        raise InputError(
            f"it has {'both image and' if images else 'neither image nor'} video. Give exactly one."
        )
    question, answers = _question_and_answers(row)
    row_id = fields.text(row, "id") or fields.text(row, "qid") or default_id
    misplaced, fitting = ("boxes_px", "spans_s") if video else ("spans_s", "boxes_px")
    if not fields.is_absent(row.get(misplaced)):
        raise InputError(
            f"{misplaced} does not apply to {'a video' if video else 'an image'}. Use {fitting}."
        )
    if video:
        sources = candidate_frames(video, settings)
        return Sample(
            row_id, question, answers, sources, "video", _span_evidence(row, sources, settings)
        )
    sources = tuple(probe_image(path, settings) for path in images)
    return Sample(
        row_id, question, answers, sources, "image", _box_evidence(row, sources, settings)
    )


def candidate_frames(paths: Sequence[Path], settings: Settings) -> tuple[Source, ...]:
    """Return evenly spaced frames of a video file, a folder of frames or a list of frames."""
    if len(paths) == 1 and paths[0].is_dir():
        folder = paths[0]
        frames = (
            path
            for path in folder.iterdir()
            if path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != "."
        )
        paths = sorted(
            frames, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)
        )
        if not paths:
            raise InputError(
                f"the folder {folder} holds no frames. Put image files in it, named in order."
            )
    elif len(paths) == 1 and paths[0].suffix.lower() not in IMAGE_SUFFIXES:
        index = index_video(paths[0], settings)
        return tuple(map(index.source, index.spread(settings.video_frames)))
    count = min(len(paths), settings.video_frames)
    return tuple(
        probe_image(paths[round(n * (len(paths) - 1) / max(1, count - 1))], settings)
        for n in range(count)
    )


def option_columns(row: Mapping[str, Any]) -> list[str]:
    """Return the fields that hold one option each, in order: A, B, C, or option_a, or option_1 and so on.

    Fields with bare letters for names could hold anything, so they are options only if the answer is such a letter.
    """
    names = _in_order(row)
    if not names or len(names[0]) > 1:
        return names
    gold = row.get("answer")
    gold = gold[0] if isinstance(gold, list) and gold else gold
    letter = _LETTER_ANSWER.fullmatch(gold.strip()) if isinstance(gold, str) else None
    return names if letter and letter[1].lower() in names else []


def _in_order(names: Iterable[str]) -> list[str]:
    found = filter(None, map(_OPTION_COLUMN.fullmatch, names))
    places = {ord(name[1]) - ord("a") if name[1] else int(name[2]) - 1: name[0] for name in found}
    count = next(place for place in range(len(places) + 1) if place not in places)
    return [places[place] for place in range(count)] if count > 1 else []


def read_options(row: Mapping[str, Any]) -> list[str]:
    """Return the options to add to the question. Columns that it already spells out add none."""
    given = row.get("options")
    question = fields.text(row, "question")
    names = option_columns(row)
    if isinstance(given, Mapping):
        row = {str(key).lower(): value for key, value in given.items()}
        given = None
        if len(names := _in_order(row)) != len(row):
            raise InputError(
                f"options has the keys {', '.join(row):.60}. Give a list, or the keys A, B, C and so on."
            )
    if isinstance(given, str) and not fields.is_absent(given) and not is_bracketed(given):
        return [fields.as_text(option, "options") for option in parse_options(given)]
    if not fields.is_absent(given):
        return fields.texts(row, "options")
    options = [fields.text(row, name) for name in names]
    while options and not options[-1]:
        options.pop()
    if "" in options:
        raise InputError(
            f"option {ascii_uppercase[options.index('')]} is empty, but a later one is not. Fill it in."
        )
    lettered = zip(ascii_uppercase, options, strict=False)
    is_asked = all(
        re.search(rf"(?i)\b{letter}\W+{re.escape(text)}", question) for letter, text in lettered
    )
    return [] if is_asked else options


def _question_and_answers(row: Mapping[str, Any]) -> tuple[str, tuple[str, ...]]:
    question = fields.text(row, "question")
    gold = row.get("answer")
    extra = row.get("extra_answers")
    if isinstance(gold, str) and re.search(r"[\b\f][a-z]", gold):
        raise InputError(
            f"answer is {gold!r:.60}, since JSON reads \\b and \\f as one character. Double the backslash."
        )
    if isinstance(extra, Cell) and not is_bracketed(extra):
        extra = split(extra)  # not at commas: "Paris, France" is one answer
    options = read_options(row)
    answers = (
        fields.texts(row, "answer") if isinstance(gold, list) else [fields.text(row, "answer")]
    )
    answers = [
        answer
        for answer in answers + fields.texts({"extra_answers": extra}, "extra_answers")
        if answer
    ]
    if not options and fields.items(row, "choices"):
        raise InputError("it has choices, which is not read. Call that field options.")
    if not options:
        return question, fields.as_answers(answers)
    if not 2 <= len(options) <= len(ascii_uppercase):
        raise InputError(
            f'options has {len(options)} item(s). Give 2 to 26, as a list like ["cat", "dog"].'
        )
    if all(
        re.match(rf"\(?{letter}[.):]\s", text)
        for letter, text in zip(ascii_uppercase, options, strict=False)
    ):
        options = [text.split(maxsplit=1)[1] for text in options]  # already lettered
    lettered = dict(zip(ascii_uppercase, options, strict=False))
    return join_options(question, options), tuple(
        boxed(_letter_of(answer, lettered)) for answer in answers
    )


def _letter_of(answer: str, options: Mapping[str, str]) -> str:
    is_boxed = answer.startswith("\\boxed")
    answer = re.sub(r"^\\boxed\{(.*)\}$", r"\1", answer)
    letter = answer.strip("().").upper()
    if is_boxed and letter in options:
        return letter
    by_text = [key for key, text in options.items() if text == answer]
    by_text = by_text or [
        key for key, text in options.items() if answer.casefold() == text.casefold()
    ]
    by_text += [
        key
        for key, text in options.items()
        if answer in (f"{key}. {text}", f"{key}) {text}", f"({key}) {text}")
    ]
    readings = sorted({*by_text, letter} & options.keys())
    readings = readings or [
        key for key, text in options.items() if _folded(answer) == _folded(text)
    ]
    if not readings:
        raise InputError(
            f"answer {answer!r:.60} is not among the options. Give a letter or an option's text."
        )
    if len(readings) > 1:
        raise InputError(
            f"answer {answer!r:.60} could mean {' or '.join(readings)}. Write it like \\boxed{{{readings[0]}}}."
        )
    return readings[0]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(_STRAIGHT).casefold()


def _box_evidence(
    row: Mapping[str, Any], sources: Sequence[Source], settings: Settings
) -> Evidence:
    boxes = fields.number_lists(row, "boxes_px", "[x1, y1, x2, y2]")
    if not boxes:
        return Evidence(tool="crop")
    given = "" if fields.is_absent(row.get("box_images")) else str(row["box_images"])
    numbers = [re.sub(r"\.0+$", "", number) for number in re.findall(r"[^\s,;|'\"\[\]()]+", given)]
    numbers = numbers or ["1"] * len(boxes) * (len(sources) == 1)
    if len(numbers) != len(boxes) or not set(numbers) <= {str(n + 1) for n in range(len(sources))}:
        raise InputError(
            f"box_images must give each of the {len(boxes)} box(es) an image from 1 to {len(sources)}."
        )
    images = list(map(int, numbers))
    for (x1, y1, x2, y2), image in zip(boxes, images, strict=True):
        width, height = sources[image - 1].size
        inside = (
            min(x1, y1) >= -1 and x2 <= width + 1 and y2 <= height + 1
        )  # a pixel's grace for rounding
        if not inside or min(x2 - x1, y2 - y1) < 1:
            raise InputError(
                f"boxes_px holds [{x1:g}, {y1:g}, {x2:g}, {y2:g}], which is under a pixel across or outside the "
                f"{width} x {height} image. Give [x1, y1, x2, y2] in pixels of the upright image."
            )
    return box_evidence(boxes, images, sources, settings)


def _span_evidence(
    row: Mapping[str, Any], sources: Sequence[Source], settings: Settings
) -> Evidence:
    spans = fields.number_lists(row, "spans_s", "[start, end]")
    if not spans:
        return Evidence(tool="select")
    times = {
        number: source.time_s
        for number, source in enumerate(sources, 1)
        if source.time_s is not None
    }
    if not times:
        raise InputError(
            "spans_s needs a video file, since separate frames have no times. Give the file, or no spans."
        )
    frames = []
    for start, end in spans:
        if not 0 <= start <= end or start > times[len(times)] + 1:
            raise InputError(
                f"spans_s holds [{start:g}, {end:g}], which is reversed or outside the video's "
                f"{times[len(times)]:.1f} seconds. Give [start, end] in seconds."
            )
        distances = {number: max(start - time, time - end, 0) for number, time in times.items()}
        within = [number for number, distance in distances.items() if distance < 1e-9]
        frames += within or [min(distances, key=distances.__getitem__)]
    return frame_evidence(frames, len(sources), settings)
