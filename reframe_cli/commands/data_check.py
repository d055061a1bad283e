"""Reading every row of a dataset as a run would, and keeping what went wrong."""

import difflib
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, get_args

from PIL.PngImagePlugin import PngInfo

from reframe_agents.runtime.progress import progress_bar
from reframe_env import (
    EpisodeSpec,
    InputError,
    MediaError,
    Move,
    Sample,
    Settings,
    load_dataset,
)
from reframe_env.datasets import fields
from reframe_env.datasets.files import READ, FileDataset, RowDataset, is_reframe_100k
from reframe_env.datasets.questions import option_columns
from reframe_env.datasets.table_name import split_name
from reframe_env.datasets.text_table import TextTable
from reframe_env.drawing.contact_sheet import CARDS, contact_sheet
from reframe_env.errors import StorageError, error_context
from reframe_env.files.writing import replacing
from reframe_env.media.images import exif_orientation
from reframe_env.media.renderer import PillowRenderer
from reframe_env.rules.episode import begin, step
from reframe_env.rules.gate import canonical_calls
from reframe_env.rules.sample import Applicability
from reframe_env.rules.view import count_tokens
from reframe_env.tools.running import ToolRunner

_MAX_THREADS = 8
_EXAMPLES = 5
_FRAMES_A_STEP = 2  # Qwen3.5 and Qwen3-VL merge a video's candidate frames in pairs
_THIN_BOX = 50  # on the grid of 1000
_LONG_ANSWER_WORDS = 30
_SYNONYMS = dict.fromkeys(("label", "gt", "target", "output"), "answer")
_SHEET_MARK = "Reframe's contact sheet"


@dataclass(slots=True)
class _Finding:
    """What one row showed. It holds no sample, so that a million rows fit in memory."""

    error: InputError | None = None
    id: str = ""
    modality: str = ""
    applicability: str = ""
    has_evidence: bool = False
    can_be_drawn: bool = False
    tokens: dict[str, int] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)


def check_data(
    name: str,
    settings: Settings,
    *,
    media_root: str | None = None,
    limit: int | None = None,
    decode: bool = True,
    sheet: Path | None = None,
) -> dict[str, Any]:
    """Return the report that `docs/data.md` describes, and save its contact sheet."""
    if sheet:
        _check_sheet_name(sheet)
    samples = _open(name, settings, media_root)
    reader = _Reader(samples, settings, decode)
    findings = []
    count = min(len(samples), limit or len(samples))
    threads = min(_MAX_THREADS, os.cpu_count() or 1)  # the decoders release the interpreter's lock
    with ThreadPool(threads) as pool, progress_bar("checking", count) as report:
        for finding in pool.imap(reader.examine, range(count)):
            findings.append(finding)
            report(len(findings), "")

    notices = [*_encoding_notices(samples), *_notices(findings)]
    try:
        sheet = _save_sheet(samples, findings, settings, sheet or _default_sheet(name))
    except OSError as error:  # the rows' report is worth more than the picture
        sheet = None
        notices.append(f"The contact sheet cannot be saved ({error}). Give another --sheet.")
    bad = [(number, finding.error) for number, finding in enumerate(findings, 1) if finding.error]
    return {
        "data": name,
        "passed": not bad,
        "rows": len(samples),
        "checked": count,
        "missing_media": sum(isinstance(error, MediaError) for _, error in bad),
        "bad_rows": [{"row": number, "error": str(error)} for number, error in bad],
        "notices": notices,
        **_summarise([finding for finding in findings if not finding.error]),
        "sheet": sheet and str(sheet),
    }


def _open(name: str, settings: Settings, media_root: str | None) -> Sequence[Sample]:
    if name.startswith("drawn:"):
        return load_dataset(name, settings)
    root = Path(media_root).expanduser() if media_root else None
    samples = FileDataset(Path(name).expanduser(), settings, root, keep_bad_rows=True)
    if not samples:
        raise InputError(f"{name} has no rows. Give at least one question.")
    return samples


class _Reader:
    """Reads a row, decodes its media and makes the calls that fetch its evidence."""

    def __init__(self, samples: Sequence[Sample], settings: Settings, decode: bool) -> None:
        self.samples = samples
        self.settings = settings
        self.renderer = PillowRenderer(settings.replace(cache_mb=0)) if decode else None
        self.runner = ToolRunner(self.renderer or PillowRenderer(settings))
        self.decoded: set[int] = set()  # hashes of media that several rows may share

    def examine(self, index: int) -> _Finding:
        finding = _Finding()
        place = f"row {index + 1}"
        row: dict[str, Any] = {}
        try:
            if isinstance(self.samples, RowDataset):
                place, row = self.samples.rows[index]
            sample = self.samples[index]
            with error_context(place):
                finding.notices += _unread_fields(row)
                finding.notices += _sample_notices(sample, row)
                self._play(sample, finding)
        except StorageError:
            raise
        except InputError as error:
            # Without its traceback, which holds the row's pictures.
            finding.error = type(error)(str(error))
        return finding

    def _play(self, sample: Sample, finding: _Finding) -> None:
        settings = self.settings
        evidence = sample.evidence
        is_image = sample.modality == "image"
        episode = begin(EpisodeSpec(sample, "mix"), settings)
        costs = [count_tokens(view, settings) for view in episode.originals]
        prompt = sum(costs) if is_image else costs[0] * math.ceil(len(costs) / _FRAMES_A_STEP)
        is_new = sample.sources[0].kind != "drawn" and hash(sample.sources) not in self.decoded
        if self.renderer and is_new:
            self.renderer.render(episode.originals)
            self.decoded.add(hash(sample.sources))
        if prompt >= settings.context_tokens:
            costly = "image_tokens" if is_image else "frame_tokens or video_frames"
            raise InputError(
                f"its pictures need {prompt} tokens, but context_tokens is "
                f"{settings.context_tokens}. Raise it, or lower {costly}."
            )
        places = evidence.box_images if is_image else (*evidence.frames, *evidence.original_frames)
        finding.can_be_drawn = all(1 <= place <= len(sample.sources) for place in places)
        if not finding.can_be_drawn:
            finding.notices.append(
                "The evidence is on an image or a frame that the row does not have."
            )
        for call in canonical_calls(episode)[: settings.max_calls]:
            episode = step(episode, Move("", call, attempt=self.runner(episode, call)))
        finding.notices += [
            f"The call that fetches the evidence fails. {attempt.reason}"
            for attempt in episode.attempts
            if attempt.error
        ]
        finding.tokens["originals"] = prompt
        if episode.returned:
            views = (picture.view for picture in episode.returned)
            finding.tokens["evidence"] = sum(count_tokens(view, settings) for view in views)
        finding.id = sample.id
        finding.modality = sample.modality
        finding.applicability = evidence.applicability
        finding.has_evidence = bool(evidence.boxes or evidence.frames)


def _unread_fields(row: dict[str, Any]) -> Iterator[str]:
    """Other fields are welcome. Note one that looks like a slip for a field that the row lacks."""
    unread = row.keys() - READ - set(option_columns(row))
    for name in sorted(unread):
        nearest = _nearest_field(name)
        if nearest and fields.is_absent(row.get(nearest)) and not fields.is_absent(row[name]):
            yield f"The field {name!r} is not read. Did you mean {nearest!r}?"


@lru_cache(maxsize=1024)
def _nearest_field(name: str) -> str | None:
    return _SYNONYMS.get(name) or next(iter(difflib.get_close_matches(name, READ, 1, 0.7)), None)


def _sample_notices(sample: Sample, row: dict[str, Any]) -> Iterator[str]:
    evidence = sample.evidence
    if not sample.answers:
        yield "There is no answer. That suits `reframe predict`, but not training or scoring."
    elif min(len(answer.split()) for answer in sample.answers) > _LONG_ANSWER_WORDS:
        yield "The answer is a long text, which no reply will match. Set env.grader=judge."
    is_listed = isinstance(row.get("answer"), list) or row.get("extra_answers")
    if not fields.is_absent(row.get("answers")) and not is_listed:
        yield (
            "The field 'answers' is not read, since there is an 'answer'. To accept them too, "
            "put ,extra_answers=answers after the file's name."
        )
    if row.get("system") and str(row["system"]) not in sample.question:
        yield (
            "What a system turn says of manner, format and tools gives way to our own prompt. "
            "To keep all of it, put ,instructions=keep after the file's name."
        )
    sides = [min(x2 - x1, y2 - y1) for x1, y1, x2, y2 in evidence.boxes]
    is_ours = not is_reframe_100k(row)
    if row and is_ours and min(sides, default=_THIN_BOX) < _THIN_BOX:
        yield (
            f"A box is under {_THIN_BOX} thousandths of its picture across, which is hard to "
            "learn to hit. Set a least size, such as env.min_box=[200,100]."
        )
    if evidence.spans_s and not evidence.frames:
        yield (
            "No candidate frame shows the span, so it counts as no evidence. "
            "Add zoom to env.tools, or raise env.video_frames."
        )
    if sides and not is_ours and "curation" not in row:
        images = (Path(source.location) for source in sample.sources if source.kind == "image")
        if any(exif_orientation(path) != 1 for path in images):
            yield "An image has an EXIF orientation, so its boxes are turned with it."


def _encoding_notices(samples: Sequence[Sample]) -> Iterator[str]:
    """Name a code page that was found and not given. From a few words, it can be the wrong one."""
    if isinstance(samples, FileDataset) and not samples.encoding:
        table = samples.rows.records
        if isinstance(table, TextTable) and not table.encoding.startswith(("ascii", "utf")):
            yield (
                f"The file is read as {table.encoding}. If its text looks wrong on the sheet, "
                f"name its encoding, like {samples.path.name},encoding=cp1250"
            )


def _notices(findings: Sequence[_Finding]) -> Iterator[str]:
    """Yield each notice once, with the first few rows that it is about."""
    rows: dict[str, list[int]] = defaultdict(list)
    ids = Counter(finding.id for finding in findings)
    for number, finding in enumerate(findings, 1):
        for notice in dict.fromkeys(finding.notices):
            rows[notice].append(number)
        if finding.id and ids[finding.id] > 1:
            rows["An id is used more than once, so results cannot be told apart."].append(number)
    for notice, numbers in rows.items():
        listed = ", ".join(map(str, numbers[:_EXAMPLES]))
        if len(numbers) > _EXAMPLES:
            listed += f" and {len(numbers) - _EXAMPLES} more"
        yield f"{'Rows' if len(numbers) > 1 else 'Row'} {listed}: {notice}"


def _summarise(sound: Sequence[_Finding]) -> dict[str, Any]:
    def by_label(findings: Sequence[_Finding]) -> dict[str, int]:
        counts = Counter(finding.applicability for finding in findings)
        return {label: counts[label] for label in get_args(Applicability) if counts[label]}

    def costs(findings: Sequence[_Finding]) -> Iterator[tuple[str, dict[str, float]]]:
        for part in ("originals", "evidence"):
            tokens = [finding.tokens[part] for finding in findings if part in finding.tokens]
            if tokens:
                total = sum(tokens)
                yield part, {"mean": total / len(tokens), "max": max(tokens), "total": total}

    groups: dict[str, list[_Finding]] = defaultdict(list)
    for finding in sorted(sound, key=lambda finding: finding.modality):
        groups[finding.modality].append(finding)
    return {
        "modalities": {name: len(group) for name, group in groups.items()},
        "applicability": by_label(sound),
        "counts": {name: by_label(group) for name, group in groups.items()},
        "visual_tokens": {name: dict(costs(group)) for name, group in groups.items()},
    }


def _default_sheet(name: str) -> Path:
    is_drawn = name.startswith("drawn:")
    stem = re.sub(r"\W+", "-", name) if is_drawn else split_name(Path(name)).path.stem
    return Path("runs", "check", f"{stem}.png")


def _check_sheet_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--sheet is {path}. Give a name that ends in .png or .jpg.")
    if not path.is_file():
        return
    with path.open("rb") as file:
        if _SHEET_MARK.encode() not in file.read(2**10):
            raise InputError(f"{path} exists, and is no contact sheet. Give another --sheet.")


def _save_sheet(
    samples: Sequence[Sample], findings: Sequence[_Finding], settings: Settings, path: Path
) -> Path | None:
    """Draw sound rows from all over the data: those with evidence, if there are any."""
    sound = [index for index, finding in enumerate(findings) if finding.can_be_drawn]
    chosen = [index for index in sound if findings[index].has_evidence] or sound
    if not chosen:
        return None
    count = min(CARDS, len(chosen))
    chosen = [chosen[place * (len(chosen) - 1) // max(1, count - 1)] for place in range(count)]
    page, errors = contact_sheet({index + 1: samples[index] for index in chosen}, settings)
    for number, error in errors.items():  # met only now, if nothing was decoded before
        findings[number - 1].error = MediaError(f"row {number}: {error}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        if path.suffix.lower() == ".png":
            notes = PngInfo()
            notes.add_text("Comment", _SHEET_MARK)
            page.save(scratch, "PNG", pnginfo=notes)
        else:
            page.save(scratch, "JPEG", comment=_SHEET_MARK)
    return path
