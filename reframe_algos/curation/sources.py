"""Where rows come from: all that `load_dataset` reads, and Visual CoT, NExT-GQA and Charades-STA.

Those three are turned into our own rows, so their evidence is checked and expanded by the code that
reads ours.
"""

import json
import os
import random
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from reframe_agents.runtime.seeds import derive_seed
from reframe_env import InputError, Sample, Settings, load_dataset
from reframe_env.datasets import Data, fields, own_rows
from reframe_env.datasets.evidence import BOX_FIELDS
from reframe_env.datasets.files import FileDataset, RowDataset
from reframe_env.datasets.json_table import MAX_WHOLE_FILE_BYTES
from reframe_env.datasets.records import Row, Rows
from reframe_env.datasets.table_name import split_name
from reframe_env.datasets.tables import open_table
from reframe_env.errors import error_context
from reframe_env.files.text import read_text
from reframe_env.media.images import probe_image
from reframe_env.rules.answers import boxed

Fields = Mapping[str, Any]
Converter = Callable[[Fields], dict[str, Any]]

_MAX_ASPECT_CHANGE = 0.02
_CHARADES_QUESTION = "Which of these happens in the video?"
_DISTRACTORS = 3
_DRAWS = 200
_CHARADES_LINE = re.compile(r"^[ \t]*+[\w-]++([ \t]++[\d.]++){2}[ \t]*##", re.MULTILINE)
_FILLER = re.compile(r"a|an|the|person|they|their|is|are|of|to|in|into|on|at|and|some|then|it")


@dataclass(frozen=True)
class DataSource:
    """Rows to curate, and where their relative media paths start if not in the file's folder."""

    data: Data
    media_root: str | os.PathLike[str] | None = None

    @property
    def name(self) -> str:
        if isinstance(self.data, str | os.PathLike):
            return os.fspath(self.data)
        return type(self.data).__name__

    @property
    def file(self) -> Path | None:
        is_file = isinstance(self.data, str | os.PathLike) and not self.name.startswith("drawn:")
        return split_name(Path(self.name).expanduser()).path if is_file else None

    def anchored(self) -> "DataSource":
        """Return the same source for a process that has another working folder."""
        if self.file is None:
            return DataSource(self.data, Path(self.media_root or "").expanduser().absolute())
        root = Path(self.media_root or self.file.parent).expanduser().absolute()
        return DataSource(Path(self.name).expanduser().absolute(), root)

    def open(self, settings: Settings) -> Sequence[Sample]:
        """Return the samples, whose layout is told by the file's first rows."""
        if self.file is None:
            return load_dataset(self.data, settings, media_root=self.media_root)
        path = Path(self.name).expanduser()
        root = Path(self.media_root or self.file.parent).expanduser().absolute()
        name = split_name(path)
        if name.reading.columns:  # the user has said what the layout is
            return _questions(path, settings, root)
        if self.file.suffix.lower() == ".txt":
            lines = _charades_rows(name.path, name.encoding)
            if lines:
                return _Converted(Rows(lines), _Charades(lines), root, settings)
        rows = open_table(path, keep_bad_rows=True)
        if not rows:
            raise InputError(f"{path} has no rows. Give at least one question.")
        names = next(rows.sound(), {}).keys()
        if "bboxs" in names and not names & BOX_FIELDS.keys():
            return _Converted(rows, lambda row: _visual_cot(row, root, settings), root, settings)
        if names >= {"video_id", "a0"}:
            return _Converted(rows, _NextGqa(self.file, root), root, settings)
        return _questions(path, settings, root)


def _questions(path: Path, settings: Settings, root: Path) -> FileDataset:
    samples = FileDataset(path, settings, root, keep_bad_rows=True)
    samples.require_known_layout()
    return samples


class _Converted(RowDataset):
    def __init__(self, rows: Rows, convert: Converter, root: Path, settings: Settings) -> None:
        super().__init__(rows, settings, root)
        self.convert = convert

    def _get(self, index: int) -> Sample:
        place, row = self.rows[index]
        with error_context(place):
            origin = fields.text(row, "dataset") or fields.text(row, "video_id")
            default_id = f"{origin}-{index + 1}" if origin else str(index + 1)
            return own_rows.read_row(self.convert(row), default_id, self.root, self.settings)


def _require(row: Fields, *names: str) -> None:
    for name in names:
        if fields.is_blank(row.get(name)):
            raise InputError(f"{name} is missing. Give it a value.")


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113  Path's own raises for a name that is too long


def _visual_cot(row: Fields, root: Path, settings: Settings) -> dict[str, Any]:
    """Convert a row of Visual CoT, whose boxes are in pixels of a `width` x `height` image."""
    _require(row, "question", "image", "width", "height")
    # TextCaps' images are kept with TextVQA's.
    dataset = fields.text(row, "dataset").replace("textcap", "textvqa")
    folders = root / "cot" / dataset, root / dataset, root
    places = [
        path for folder in folders for path in fields.paths(row, "image", folder, settings)
    ] or [root]
    image = next((place for place in places if _is_file(place)), places[-1])
    width, height = probe_image(image, settings).size
    stated = f"{fields.text(row, 'width')} x {fields.text(row, 'height')}"
    try:
        scale = width / float(row["width"]), height / float(row["height"])
    except (ValueError, TypeError, ArithmeticError):
        raise InputError(
            f"width and height are {stated:.60}. Give the image's size in pixels."
        ) from None
    if not abs(scale[0] - scale[1]) <= _MAX_ASPECT_CHANGE * scale[0]:
        raise InputError(
            f"its boxes are for a {stated} image, but {image} is {width} x {height}. "
            "Use the original."
        )
    boxes = fields.number_lists(row, "bboxs", "[x1, y1, x2, y2]")
    boxes_px = [
        [value * factor for value, factor in zip(box, scale * 2, strict=True)] for box in boxes
    ]
    return {
        "question": row["question"],
        "answer": row.get("answer"),
        "extra_answers": row.get("possible_answers"),
        "image": [str(image)],
        "boxes_px": boxes_px,
    }


class _NextGqa:
    """The questions are in a table. Spans and videos' subfolders are in JSON files beside it."""

    def __init__(self, path: Path, root: Path) -> None:
        span_files = sorted(path.parent.glob("gsub_*.json"))
        folders = path.with_name("map_vid_vidorID.json")
        if not span_files:
            raise InputError(
                f"{path} is in NExT-GQA's layout, but has no spans. "
                "Put its gsub_*.json in that folder."
            )
        self.videos = {
            video: notes for file in span_files for video, notes in _read_object(file).items()
        }
        self.folders = _read_object(folders) if folders.is_file() else {}
        self.root = root

    def __call__(self, row: Fields) -> dict[str, Any]:
        _require(row, "video_id", "question", "answer", "qid")
        video, qid, answer = (fields.text(row, name) for name in ("video_id", "qid", "answer"))
        cells = (fields.text(row, f"a{number}") for number in range(len(ascii_uppercase)))
        options = [text for text in cells if text]
        # NExT-GQA gives the answer's text, and NExT-QA its number.
        numbered = {str(place): place for place in range(len(options))}
        place = options.index(answer) if answer in options else numbered.get(answer)
        try:
            located = self.videos.get(video, {}).get("location", {})
            spans = fields.number_lists({"location": located.get(qid)}, "location", "[start, end]")
        except AttributeError:
            raise InputError(
                f'the spans of {video} are malformed. Write {{"location": {{QID: SPANS}}}}.'
            ) from None
        nested = f"{self.folders.get(video, video)}.mp4"
        return {
            "id": f"{video}-{qid}",
            "question": row["question"],
            "options": options,
            "answer": answer if place is None else boxed(ascii_uppercase[place]),
            "video": nested if _is_file(self.root / nested) else f"{video}.mp4",
            # A few start just below zero.
            "spans_s": [[max(0.0, start), end] for start, end in spans],
        }


def _read_object(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_WHOLE_FILE_BYTES)
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{path} is not a JSON object. Download it again.") from None


def _charades_rows(path: Path, encoding: str | None) -> Sequence[Row]:
    """Return the lines `VIDEO START END##SENTENCE`, or none if the file is some other text."""
    text = read_text(path, MAX_WHOLE_FILE_BYTES, encoding)
    if not _CHARADES_LINE.search(text):
        return []
    rows = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        head, _, sentence = line.partition("##")
        if line.strip():
            row = {
                "video_id": next(iter(head.split()), ""),
                "span": head.split()[1:],
                "sentence": sentence.strip(),
            }
            rows.append((f"{path}, line {number}", row))
    return rows


class _Charades:
    """Offers each sentence among others that share no word with any about its video."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.sentences = [row["sentence"] for _, row in rows if row["sentence"]]
        self.words: dict[str, set[str]] = defaultdict(set)
        for _, row in rows:
            self.words[row["video_id"]] |= _stems(row["sentence"])

    def __call__(self, row: Fields) -> dict[str, Any]:
        video = row["video_id"]
        sentence = row["sentence"]
        try:
            start, end = map(float, row["span"] if sentence else ())
        except ValueError:
            raise InputError(
                "it is malformed. Write it like AB1CD 2.5 6.9##a person opens a door."
            ) from None
        rng = random.Random(derive_seed(video, sentence))
        options = [sentence]
        used = set(self.words[video])
        for other in rng.sample(self.sentences, min(_DRAWS, len(self.sentences))):
            if len(options) <= _DISTRACTORS and other not in options and not _stems(other) & used:
                options.append(other)
                # Or the right option would stand out, as the one that is like no other.
                used |= _stems(other)
        if len(options) <= _DISTRACTORS:
            raise InputError(
                f"it needs {_DISTRACTORS} unrelated sentences as wrong options. "
                "Give more videos' lines."
            )
        rng.shuffle(options)
        answer = boxed(ascii_uppercase[options.index(sentence)])
        question = {"question": _CHARADES_QUESTION, "options": options, "answer": answer}
        return question | {"video": f"{video}.mp4", "spans_s": [[start, end]]}


def _stems(sentence: str) -> set[str]:
    """Three letters tie "puts" to "putting", and a false tie only passes over a distractor."""
    return {
        word[:3] for word in re.findall(r"\w+", sentence.casefold()) if not _FILLER.fullmatch(word)
    }
