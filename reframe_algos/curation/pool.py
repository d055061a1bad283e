"""Step 1: every source's rows in one layout, less those that cannot be read and those that came before."""

import base64
import json
import sqlite3
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from reframe_algos.curation.cache import Cache, digest
from reframe_algos.curation.layout import Json, to_row
from reframe_algos.curation.questions import gist
from reframe_algos.curation.sources import DataSource
from reframe_env import InputError, Sample, Settings, View
from reframe_env.media.renderer import PillowRenderer

_THUMBNAIL_PX = 16
_THUMBNAIL_FRAMES = 8
_PARTS = 4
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
            except InputError as error:
                entry |= {
                    "reason": "unreadable",
                    "detail": str(error),
                    "original": _original(samples, index),
                }
            entries.append(entry)
        return entries

    def _read(self, sample: Sample) -> Json:
        if not sample.answers or not sample.sources:
            raise InputError(
                f"Question {sample.id!r} has no {'picture' if sample.answers else 'answer'}. Add one."
            )
        evidence = sample.evidence
        count = len(sample.sources)
        if outside := {*evidence.frames, *evidence.original_frames, *evidence.box_images} - {
            *range(1, count + 1)
        }:
            raise InputError(
                f"Question {sample.id!r} has evidence in picture {min(outside)} of {count}. Correct it."
            )
        thumbnails = self._thumbnails(sample)
        row = to_row(sample, self.out, self._renderer)
        if path := next(
            (path for path in row["image"] if path.encode(errors="replace").decode() != path), None
        ):
            raise InputError(
                f"The path {path!a} is not UTF-8, so Parquet cannot hold it. Rename it."
            )
        return {
            "row": row,
            "label": evidence.applicability,
            "key": digest(
                sample.question, thumbnails
            ),  # it seeds the rollouts, so it holds no path and no row number
            "gist": digest(gist(sample), sample.modality, len(thumbnails)),
            "thumbnails": thumbnails,
        }

    def _thumbnails(self, sample: Sample) -> str:
        sources = sample.sources
        if sample.modality == "video":
            sources = sources[:: -(-len(sources) // _THUMBNAIL_FRAMES)]
        name = digest(sources, self.settings.video_reader)
        if (known := self.cache.read(name).get("thumbnails")) is None:
            views = [View(source, (0, 0, *source.size), (_THUMBNAIL_PX,) * 2) for source in sources]
            known = base64.b64encode(np.stack(self._renderer.render(views)).tobytes()).decode()
            self.cache.add(name, "thumbnails", known)
        return known


def _original(samples: Sequence[Sample], index: int) -> str | None:
    """Return the fields of a row that made no sample, as text, if it got as far as having any."""
    try:
        return json.dumps(samples.rows[index][1], default=str)[:_MAX_ORIGINAL_CHARS]  # type: ignore[attr-defined]
    except (InputError, AttributeError):
        return None


class Seen:
    """The rows so far, in a temporary database on disk, so that memory does not grow with the pool."""

    def __init__(self, levels: int | None) -> None:
        self.levels = levels
        self.database = sqlite3.connect("")
        self.database.executescript(
            "CREATE TABLE ids (id TEXT PRIMARY KEY, uses INTEGER);"
            "CREATE TABLE rows (gist TEXT, a REAL, b REAL, c REAL, d REAL, id TEXT, pixels BLOB);"
            "CREATE INDEX near ON rows (gist, a, b, c, d);"
        )

    def unique_id(self, wanted: str) -> str:
        """Return `wanted`, or if it is taken, `wanted~2` and so on."""
        count = (
            "INSERT INTO ids VALUES (?, 1) ON CONFLICT DO UPDATE SET uses = uses + 1 RETURNING uses"
        )
        [(uses,)] = self.database.execute(count, [wanted])
        return wanted if uses == 1 else self.unique_id(f"{wanted}~{uses}")

    def earlier_copy(self, row_id: str, gist: str, thumbnails: str) -> str | None:
        """Return the id of a row with this gist whose thumbnails are everywhere within `levels`, or add this one."""
        if self.levels is None:
            return None
        pixels = np.frombuffer(base64.b64decode(thumbnails), np.uint8)
        means = (
            pixels.reshape(_PARTS, -1).mean(1).tolist()
        )  # as close as the pixels are, and these can be indexed
        bounds = [mean + sign * (self.levels + 1e-6) for mean in means for sign in (-1, 1)]
        near = " AND ".join(f"{part} BETWEEN ? AND ?" for part in "abcd")
        found = self.database.execute(
            f"SELECT id, pixels FROM rows WHERE gist = ? AND {near}", [gist, *bounds]
        )
        for other_id, other in found:
            if (
                np.abs(pixels.astype(np.int16) - np.frombuffer(other, np.uint8)).max()
                <= self.levels
            ):
                return other_id
        self.database.execute(
            "INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?)",
            [gist, *means, row_id, pixels.tobytes()],
        )
        return None

    def close(self) -> None:
        self.database.close()
