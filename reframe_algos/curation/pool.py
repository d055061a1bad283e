"""Step 1: every source's rows in one layout, less the unreadable and the repeated."""

import base64
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np

from reframe_algos.curation.cache import Cache, digest
from reframe_algos.curation.duplicates import CloseLook, Seen
from reframe_algos.curation.layout import Json, to_row
from reframe_algos.curation.questions import gist
from reframe_algos.curation.sources import DataSource
from reframe_env import InputError, Sample, Settings, View
from reframe_env.datasets.files import RowDataset
from reframe_env.errors import StorageError
from reframe_env.files.fingerprint import fingerprint
from reframe_env.media.renderer import PillowRenderer

_THUMBNAIL_PX = 16
_THUMBNAIL_FRAMES = 8
_MAX_ORIGINAL_CHARS = 2**16


class RowReader:
    """Turns a source's rows into entries of the pool. One of these runs in each worker."""

    def __init__(self, sources: Sequence[DataSource], settings: Settings, out: Path) -> None:
        self.sources = sources
        self.settings = settings
        self.out = out
        self.cache = Cache(out / "cache")
        self._opened: dict[int, Sequence[Sample]] = {}

    @cached_property
    def _renderer(self) -> PillowRenderer:
        return PillowRenderer(self.settings.replace(cache_mb=min(64, self.settings.cache_mb)))

    def __call__(self, number: int, start: int, stop: int) -> list[Json]:
        if number not in self._opened:
            self._opened = {number: self.sources[number].open(self.settings)}
        samples = self._opened[number]
        entries = []
        for index in range(start, stop):
            entry: Json = {"source": number, "source_row": index + 1}
            try:
                entry |= self._read(samples[index])
            except StorageError:
                raise
            except InputError as error:
                entry["reason"] = "unreadable"
                entry["detail"] = str(error)
                entry["original"] = _original(samples, index)
            entries.append(entry)
        return entries

    def _read(self, sample: Sample) -> Json:
        _check(sample)
        media = fingerprint(sample.sources)
        thumbnails = self._thumbnails(sample, media)
        row = to_row(sample, self.out, self._renderer)
        for path in row["image"]:
            if path.encode(errors="replace").decode() != path:
                raise InputError(
                    f"The path {path!a} is not UTF-8, so Parquet cannot hold it. Rename it."
                )
        return {
            "row": row,
            "label": sample.evidence.applicability,
            # It seeds the rollouts, so it holds no path and no row number.
            "key": digest(sample.question, thumbnails),
            "gist": fingerprint(gist(sample), sample.modality, len(thumbnails)),
            "thumbnails": thumbnails,
            "media": media,
        }

    def _thumbnails(self, sample: Sample, media: str) -> str:
        sources = sample.sources
        if sample.modality == "video":
            sources = sources[:: math.ceil(len(sources) / _THUMBNAIL_FRAMES)]
        name = fingerprint(media, sample.modality, self.settings.video_reader)
        thumbnails = self.cache.read(name).get("thumbnails")
        if thumbnails is None:
            views = [View(source, (0, 0, *source.size), (_THUMBNAIL_PX,) * 2) for source in sources]
            thumbnails = base64.b64encode(np.stack(self._renderer.render(views)).tobytes()).decode()
            self.cache.add(name, "thumbnails", thumbnails)
        return str(thumbnails)


def without_repeats(
    entries: Iterable[Json], out: Path, settings: Settings, levels: int | None
) -> Iterator[Json]:
    """Yield the entries with ids of their own, and a reason on each that repeats an earlier one."""
    with closing(Seen(levels, CloseLook(out, settings, levels or 0))) as seen:
        for entry in entries:
            if "row" in entry:
                row = entry["row"]
                row["qid"] = seen.unique_id(row["qid"])
                earlier = seen.earlier_copy(
                    row["qid"], entry.pop("gist"), entry.pop("thumbnails"), entry["media"], row
                )
                if earlier:
                    entry["reason"] = "duplicate"
                    entry["detail"] = f"It repeats {earlier!r}."
            yield entry


def _check(sample: Sample) -> None:
    if not sample.answers:
        raise InputError(f"Question {sample.id!r} has no answer. Add one.")
    if not sample.sources:
        raise InputError(f"Question {sample.id!r} has no picture. Add one.")
    evidence = sample.evidence
    count = len(sample.sources)
    for number in (*evidence.frames, *evidence.original_frames, *evidence.box_images):
        if not 1 <= number <= count:
            raise InputError(
                f"Question {sample.id!r} has evidence in picture {number} of {count}. Correct it."
            )


def _original(samples: Sequence[Sample], index: int) -> str | None:
    """Return the fields of a row that made no sample, as text, if it has any."""
    if not isinstance(samples, RowDataset):
        return None
    try:
        return json.dumps(samples.rows[index][1], default=str)[:_MAX_ORIGINAL_CHARS]
    except InputError:
        return None
