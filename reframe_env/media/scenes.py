"""Drawn scenes: coloured tiles with stripes, most of them too fine to survive shrinking by four.

A scene is a pure function of its name, such as `tiny/image/test-0-17`, so a drawn source needs no
file. Stored trajectories refer to scenes by name: a change to what a name draws needs a new name.
"""

import math
import random
from dataclasses import dataclass, field
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

COLOURS = {
    "red": (200, 55, 55),
    "green": (55, 180, 55),
    "blue": (55, 75, 200),
    "yellow": (200, 195, 55),
    "purple": (190, 55, 200),
    "cyan": (55, 190, 200),
}
# Each wave's x and y.
DIRECTIONS = {"horizontal": (0, 1), "vertical": (1, 0), "rising": (1, 1), "falling": (1, -1)}
SCALES = {"tiny": 1, "full": 8}
_FRAMES = {"tiny": 8, "full": 16}
CANDIDATE_STEP = 6  # a brief scene has one frame a second, and every sixth is a candidate
_TILE_PX = 24
_CELL_PX = 32
_BAR_PX = 4
_FINE_SHARE = 0.6
_FINE_PERIOD_PX = (5.0, 5.5)
_COARSE_PERIOD_PX = (12.0, 16.0)
# A crowded scene's stripes are so fine that only a tight crop resolves them.
_CROWD = 10
_CROWDED_TILE_PX = 20
_CROWDED_PERIOD_PX = (4.3, 4.7)
_BACKGROUND = 110
_AMPLITUDE = 35
_GRAIN = 24
_GRAIN_PX = 512


@dataclass(frozen=True, slots=True)
class Tile:
    """A striped square, and the frames, from 1, in which it appears."""

    colour: str
    direction: str
    box_px: tuple[int, int, int, int]
    frames: range
    period_px: float
    phase: float
    grain_origin: tuple[int, int]

    @property
    def is_fine(self) -> bool:
        """Whether shrinking by four erases its stripes."""
        return self.period_px <= _FINE_PERIOD_PX[1]


@dataclass(frozen=True, slots=True)
class Scene:
    """Four tiles of different colours: side by side in an image, or one after another in a video.

    A crowded image has ten smaller ones, with finer stripes. Only the first is sure to have a
    colour of its own. In a brief video a tile has its stripes only between two candidate frames,
    and the candidate before shows it plain.

    Attributes:
        candidate_step: How many frames lie from one candidate to the next.
    """

    side_px: int
    num_frames: int
    tiles: tuple[Tile, ...]
    candidate_step: int = field(default=1, repr=False)  # it follows from the name's task


@lru_cache(maxsize=1024)
def scene(name: str) -> Scene:
    size, kind, _ = name.split("/", 2)
    rng = random.Random(name)
    scale = SCALES[size]
    crowded = kind == "crowded"
    colours = rng.sample(list(COLOURS), len(COLOURS) if crowded else 4)
    if crowded:
        colours += rng.choices(colours[1:], k=_CROWD - len(colours))
    side = _CROWDED_TILE_PX if crowded else _TILE_PX
    fine_period = _CROWDED_PERIOD_PX if crowded else _FINE_PERIOD_PX

    def tile(colour: str, x: int, y: int, frames: range) -> Tile:
        fine = crowded or rng.random() < _FINE_SHARE
        direction = rng.choice(list(DIRECTIONS))
        if fine:
            period_px = rng.uniform(*fine_period)
        else:
            period_px = rng.uniform(*_COARSE_PERIOD_PX) * math.sqrt(scale)
        return Tile(
            colour=colour,
            direction=direction,
            box_px=(x * scale, y * scale, (x + side) * scale, (y + side) * scale),
            frames=frames,
            period_px=period_px,
            phase=rng.uniform(0, math.tau),
            grain_origin=(
                rng.randrange(_GRAIN_PX - side * scale),
                rng.randrange(_GRAIN_PX - side * scale),
            ),
        )

    slack = _CELL_PX - side
    tiles = []
    if kind in ("image", "crowded"):
        for colour, cell in zip(colours, rng.sample(range(16), len(colours)), strict=True):
            x, y = (place * _CELL_PX + rng.randint(0, slack) for place in divmod(cell, 4))
            tiles.append(tile(colour, x, y, range(1, 2)))
        return Scene(4 * _CELL_PX * scale, 1, tuple(tiles))

    if kind == "brief":
        gaps = _FRAMES[size] - 1
        for colour, gap in zip(colours, rng.sample(range(gaps), len(colours)), strict=True):
            candidate = gap * CANDIDATE_STEP + 1
            x = rng.randint(0, slack)
            y = rng.randint(0, slack - _BAR_PX)
            tiles.append(tile(colour, x, y, range(candidate + 1, candidate + CANDIDATE_STEP)))
        return Scene(_CELL_PX * scale, gaps * CANDIDATE_STEP + 1, tuple(tiles), CANDIDATE_STEP)

    events = [(colour, rng.randint(1, 2)) for colour in colours]
    events += [("", 1)] * (_FRAMES[size] - sum(length for _, length in events))
    rng.shuffle(events)
    start = 1
    for colour, length in events:
        if colour:
            x = rng.randint(0, slack)
            y = rng.randint(0, slack - _BAR_PX)
            tiles.append(tile(colour, x, y, range(start, start + length)))
        start += length
    rng.shuffle(tiles)
    return Scene(_CELL_PX * scale, _FRAMES[size], tuple(tiles))


def times_s(name: str) -> list[float]:
    """Return when each of a brief scene's frames appears."""
    return [float(frame) for frame in range(scene(name).num_frames)]


def draw(name: str, frame: int | None) -> Image.Image:
    """Return a scene's picture, or one of its frames, from 0, which has a progress bar."""
    drawn = scene(name)
    pixels = np.full((drawn.side_px, drawn.side_px, 3), _BACKGROUND, np.uint8)
    for tile in drawn.tiles:
        x1, y1, x2, y2 = tile.box_px
        if frame is None or frame + 1 in tile.frames:
            pixels[y1:y2, x1:x2] = _paint(tile)
        elif drawn.candidate_step > 1 and frame + 2 == tile.frames.start:
            pixels[y1:y2, x1:x2] = COLOURS[tile.colour]
    if frame is not None:
        bar = pixels[-drawn.side_px * _BAR_PX // _CELL_PX :]
        bar[:] = 0
        passed = frame // drawn.candidate_step + 1
        candidates = math.ceil(drawn.num_frames / drawn.candidate_step)
        bar[:, : drawn.side_px * passed // candidates] = 255
    return Image.fromarray(pixels)


def _paint(tile: Tile) -> NDArray[np.uint8]:
    side = tile.box_px[2] - tile.box_px[0]
    top, left = tile.grain_origin
    angles = _ramp(tile.direction, side) * (math.tau / tile.period_px) + tile.phase
    brightness = _AMPLITUDE * np.sin(angles) + _grain()[top : top + side, left : left + side]
    pixels = brightness[..., None] + np.array(COLOURS[tile.colour], np.float32)
    return pixels.clip(0, 255).astype(np.uint8)


@cache
def _ramp(direction: str, side: int) -> NDArray[np.float32]:
    along_x, along_y = DIRECTIONS[direction]
    y, x = np.mgrid[:side, :side]
    return (along_x * x + along_y * y).astype(np.float32)


@cache
def _grain() -> NDArray[np.float32]:
    """Noise, or a network would read fine stripes from the faint traces that resizing leaves."""
    rng = np.random.RandomState(0)  # unlike a Generator's, its stream never changes
    return rng.normal(0, _GRAIN, (_GRAIN_PX, _GRAIN_PX)).astype(np.float32)
