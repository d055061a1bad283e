"""Reading every row of a dataset as a run would, and keeping what went wrong."""

import difflib
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, get_args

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
from reframe_env.datasets import fields, own_rows, reframe_100k
from reframe_env.datasets.files import FileDataset, RowDataset
from reframe_env.datasets.questions import option_columns
from reframe_env.datasets.tables import split_encoding
from reframe_env.drawing.contact_sheet import CARDS, contact_sheet
from reframe_env.errors import error_context
from reframe_env.media.renderer import PillowRenderer
from reframe_env.rules.episode import begin, step
from reframe_env.rules.gate import canonical_calls
from reframe_env.rules.sample import Applicability
from reframe_env.rules.view import count_tokens
from reframe_env.tools.running import ToolRunner

_MAX_THREADS = 8
_EXAMPLES = 5
_FRAMES_A_STEP = 2  # Qwen3.5 and Qwen3-VL merge a video's candidate frames in pairs
_READ = {"id", "qid", "question", "answer", "image", "images", *own_rows.MARKS, *reframe_100k.MARKS}
_SYNONYMS = {
    "bbox": "boxes_px",
    "bboxes": "boxes_px",
    "box": "boxes_px",
    "span": "spans_s",
    "label": "answer",
}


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
    if sheet and sheet.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--sheet is {sheet}. Give a name that ends in .png or .jpg.")
    samples = _open(name, settings, media_root)
    reader = _Reader(samples, settings, decode)
    findings = []
    count = min(len(samples), limit or len(samples))
    threads = min(_MAX_THREADS, os.cpu_count() or 1)  # the decoders release the interpreter's lock
    with ThreadPool(threads) as pool, progress_bar("checking", count) as report:
        for finding in pool.imap(reader.examine, range(count)):
            findings.append(finding)
            report(len(findings), "")

    notices = []
    try:
        sheet = _save_sheet(samples, findings, settings, sheet or _default_sheet(name))
    except OSError as error:  # the rows' report is worth more than the picture
        sheet = None
        notices = [f"The contact sheet cannot be saved ({error}). Give another --sheet."]
    bad = [(number, finding.error) for number, finding in enumerate(findings, 1) if finding.error]
    return {
        "data": name,
        "passed": not bad,
        "rows": len(samples),
        "checked": count,
        "missing_media": sum(isinstance(error, MediaError) for _, error in bad),
        "bad_rows": [{"row": number, "error": str(error)} for number, error in bad],
        "notices": [*_notices(findings), *notices],
        **_summarise([finding for finding in findings if not finding.error]),
        "sheet": sheet and str(sheet),
    }


def _open(name: str, settings: Settings, media_root: str | None) -> Sequence[Sample]:
    if name.startswith("drawn:"):
        return load_dataset(name, settings)
    root = Path(media_root).expanduser() if media_root else None
    if not (samples := FileDataset(Path(name).expanduser(), settings, root, keep_bad_rows=True)):
        raise InputError(f"{name} has no rows. Give at least one question.")
    return samples


class _Reader:
    def __init__(self, samples: Sequence[Sample], settings: Settings, decode: bool) -> None:
        self.samples = samples
        self.settings = settings
        self.renderer = PillowRenderer(settings.replace(cache_mb=0)) if decode else None
        self.runner = ToolRunner(self.renderer or PillowRenderer(settings))
        self.decoded: set[int] = set()  # hashes of media that several rows may share

    def examine(self, index: int) -> _Finding:
        finding = _Finding()
        place = f"row {index + 1}"
        try:
            if isinstance(self.samples, RowDataset):
                place, row = self.samples.rows[index]
                finding.notices += self._unread_fields(row)
            sample = self.samples[index]
            with error_context(place):
                self._play(sample, finding)
        except InputError as error:
            finding.error = type(error)(
                str(error)
            )  # without its traceback, which holds the row's pictures
        return finding

    def _unread_fields(self, row: dict[str, Any]) -> Iterator[str]:
        """Other fields are welcome. One that looks like a slip for a field that the row lacks is worth a word."""
        unread = row.keys() - _READ - set(option_columns(row))
        if (
            unread >= {"a", "b"}
            and fields.is_absent(row.get("options"))
            and not fields.is_absent(row["b"])
        ):
            yield "The fields A and B are not read, as the answer is no letter. Did you mean option_a and so on?"
        for name in sorted(unread):
            nearest = _SYNONYMS.get(name) or next(
                iter(difflib.get_close_matches(name, _READ, 1, 0.7)), None
            )
            if nearest and fields.is_absent(row.get(nearest)) and not fields.is_absent(row[name]):
                yield f"The field {name!r} is not read. Did you mean {nearest!r}?"

    def _play(self, sample: Sample, finding: _Finding) -> None:
        settings = self.settings
        evidence = sample.evidence
        episode = begin(EpisodeSpec(sample, "mix"), settings)
        costs = [count_tokens(view, settings) for view in episode.originals]
        prompt = (
            sum(costs)
            if sample.modality == "image"
            else costs[0] * math.ceil(len(costs) / _FRAMES_A_STEP)
        )
        if (
            self.renderer
            and sample.sources[0].kind != "drawn"
            and hash(sample.sources) not in self.decoded
        ):
            self.renderer.render(episode.originals)
            self.decoded.add(hash(sample.sources))
        if not sample.answers:
            raise InputError("answer is missing. Training and scoring need one.")
        if prompt >= settings.context_tokens:
            raise InputError(
                f"its pictures need {prompt} tokens, but context_tokens is {settings.context_tokens}. Raise it, or "
                f"lower {'image_tokens' if sample.modality == 'image' else 'frame_tokens or video_frames'}."
            )
        frames = (*evidence.frames, *evidence.original_frames)
        places = evidence.box_images if sample.modality == "image" else frames
        finding.can_be_drawn = all(1 <= place <= len(sample.sources) for place in places)
        if not finding.can_be_drawn:
            finding.notices.append(
                "The evidence is on an image or a frame that the row does not have."
            )
        for call in canonical_calls(episode)[: settings.max_calls]:
            episode = step(episode, Move("", call, attempt=self.runner(episode, call)))
        finding.notices += [
            f"The call that fetches the evidence fails. {a.reason}"
            for a in episode.attempts
            if a.error
        ]
        finding.tokens["originals"] = prompt
        if episode.returned:
            finding.tokens["evidence"] = sum(
                count_tokens(picture.view, settings) for picture in episode.returned
            )
        finding.id = sample.id
        finding.modality = sample.modality
        finding.applicability = evidence.applicability
        finding.has_evidence = bool(evidence.boxes or evidence.frames)


def _notices(findings: Sequence[_Finding]) -> Iterator[str]:
    """Yield each notice once, with the first few rows that it is about."""
    rows: dict[str, list[int]] = defaultdict(list)
    ids = Counter(finding.id for finding in findings)
    for number, finding in enumerate(findings, 1):
        shared = ["An id is used more than once, so results cannot be told apart by it."]
        for notice in dict.fromkeys(
            finding.notices + shared * bool(finding.id and ids[finding.id] > 1)
        ):
            rows[notice].append(number)
    for notice, numbers in rows.items():
        more = f" and {len(numbers) - _EXAMPLES} more" if len(numbers) > _EXAMPLES else ""
        yield f"Row{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_EXAMPLES]))}{more}: {notice}"


def _summarise(sound: Sequence[_Finding]) -> dict[str, Any]:
    def by_label(findings: Sequence[_Finding]) -> dict[str, int]:
        counts = Counter(finding.applicability for finding in findings)
        return {label: counts[label] for label in get_args(Applicability) if counts[label]}

    def costs(findings: Sequence[_Finding]) -> Iterator[tuple[str, dict[str, float]]]:
        for part in ("originals", "evidence"):
            if tokens := [finding.tokens[part] for finding in findings if part in finding.tokens]:
                yield (
                    part,
                    {"mean": sum(tokens) / len(tokens), "max": max(tokens), "total": sum(tokens)},
                )

    groups = {
        name: group
        for name in ("image", "video")
        if (group := [f for f in sound if f.modality == name])
    }
    return {
        "modalities": {name: len(group) for name, group in groups.items()},
        "applicability": by_label(sound),
        "counts": {name: by_label(group) for name, group in groups.items()},
        "visual_tokens": {name: dict(costs(group)) for name, group in groups.items()},
    }


def _default_sheet(name: str) -> Path:
    stem = (
        re.sub(r"\W+", "-", name)
        if name.startswith("drawn:")
        else split_encoding(Path(name))[0].stem
    )
    return Path("runs", "check", f"{stem}.png")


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
    page.save(path)
    return path
