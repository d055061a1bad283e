"""Finding a row that came before, at a cost that does not grow with the pool.

Thumbnails name a few candidates. Two invoices of one layout have the same thumbnail, so a candidate
is then compared at a size at which print can be told apart.
"""

import base64
import json
import sqlite3
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from reframe_algos.curation.layout import Json, from_row
from reframe_env import MediaError, Settings, Source, View
from reframe_env.media.renderer import PillowRenderer

_NEIGHBOURS = 16  # on each side, by mean brightness
_CLOSE_LOOKS = 3
_DETAIL_PX = 1024
# Saving a picture again moves a pixel at half size by up to this many times what it moves one of
# a thumbnail. A changed digit moves it by far more.
_DETAIL_FACTOR = 8


class Seen:
    """The rows so far, in a temporary database on disk, so that memory does not grow with them.

    Args:
        levels: How far, of 255, two thumbnails may differ at any pixel. None finds no duplicate.
        look_alike: Confirms that two rows with such thumbnails have the same pictures.
    """

    def __init__(
        self, levels: int | None, look_alike: Callable[[Json, Json], bool] | None = None
    ) -> None:
        self.levels = levels
        self.look_alike = look_alike
        self.database = sqlite3.connect("")
        self.database.executescript(
            "CREATE TABLE ids (id TEXT PRIMARY KEY, uses INTEGER);"
            "CREATE TABLE rows (gist TEXT, mean REAL, media TEXT, id TEXT, pixels BLOB, row TEXT);"
            "CREATE INDEX near ON rows (gist, mean);"
            "CREATE INDEX same ON rows (gist, media);"
        )

    def unique_id(self, wanted: str) -> str:
        """Return `wanted`, or if it is taken, `wanted~2` and so on."""
        count = (
            "INSERT INTO ids VALUES (?, 1) ON CONFLICT DO UPDATE SET uses = uses + 1 RETURNING uses"
        )
        [(uses,)] = self.database.execute(count, [wanted])
        return wanted if uses == 1 else self.unique_id(f"{wanted}~{uses}")

    def earlier_copy(
        self,
        row_id: str,
        gist: str,
        thumbnails: str,
        media: str | None = None,
        row: Json | None = None,
    ) -> str | None:
        """Return the id of an earlier row with this gist and these pictures, or add this row.

        Args:
            media: The fingerprint of its files, by which an exact copy is always found.
        """
        if self.levels is None:
            return None
        exact = "SELECT id FROM rows WHERE gist = ? AND media = ?"
        for (other_id,) in self.database.execute(exact, [gist, media]):
            return str(other_id)
        pixels = np.frombuffer(base64.b64decode(thumbnails), np.uint8)
        for other_id, other in self._nearest(gist, pixels, self.levels):
            if self.look_alike is None or self.look_alike(row or {}, json.loads(other)):
                return other_id
        values = [gist, float(pixels.mean()), media, row_id, pixels.tobytes(), json.dumps(row)]
        self.database.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?)", values)
        return None

    def close(self) -> None:
        self.database.close()

    def _nearest(self, gist: str, pixels: np.ndarray, levels: int) -> list[tuple[str, str]]:
        """Return the ids and rows of the few nearest thumbnails that are within `levels`."""
        found: list[tuple[str, str, bytes]] = []
        for side in (">= ? ORDER BY mean", "< ? ORDER BY mean DESC"):
            query = f"SELECT id, row, pixels FROM rows WHERE gist = ? AND mean {side} LIMIT ?"
            found += self.database.execute(query, [gist, float(pixels.mean()), _NEIGHBOURS])
        if not found:
            return []
        others = np.frombuffer(b"".join(other for _, _, other in found), np.uint8)
        gaps = np.abs(others.reshape(len(found), -1) - pixels.astype(np.int16))
        close = [place for place in np.argsort(gaps.sum(1)) if gaps[place].max() <= levels]
        return [found[place][:2] for place in close[:_CLOSE_LOOKS]]


class CloseLook:
    """Tells whether two rows of the pool show the same, but for their files' encoding and size."""

    def __init__(self, out: Path, settings: Settings, levels: int) -> None:
        self.out = out
        self.settings = settings
        self.max_gap = _DETAIL_FACTOR * levels
        self.renderer = PillowRenderer(settings.replace(cache_mb=min(256, settings.cache_mb)))

    def __call__(self, a: Json, b: Json) -> bool:
        try:
            ours = from_row(a, self.out, self.settings).sources
            theirs = from_row(b, self.out, self.settings).sources
            return len(ours) == len(theirs) and all(map(self._are_alike, ours, theirs))
        except MediaError:  # the audit reports it, as its own row's fault
            return False

    def _are_alike(self, a: Source, b: Source) -> bool:
        width, height = min(a.size, b.size)
        scale = min(0.5, _DETAIL_PX / max(width, height))
        size = max(1, round(width * scale)), max(1, round(height * scale))
        pictures = self.renderer.render([View(each, (0, 0, *each.size), size) for each in (a, b)])
        # Brightness alone, since JPEG and video keep colour at half the resolution.
        first, second = (np.asarray(Image.fromarray(p).convert("L"), np.int16) for p in pictures)
        return bool(np.abs(first - second).max() <= self.max_gap)
