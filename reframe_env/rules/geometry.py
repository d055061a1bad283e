"""Boxes on the 0..1000 grid, and the sizes that pictures are shown at.

Every `round` here is Python's, half to even, and the order of float operations decides ties.
Keep both.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

GRID = 1000
WHOLE = (0.0, 0.0, 1000.0, 1000.0)
_MAX_INPUT_ASPECT = 200  # Qwen's processors refuse anything thinner
_MAX_SEARCHED_ASPECT = 150

Box = tuple[int, int, int, int]
FloatBox = tuple[float, float, float, float]
Size = tuple[int, int]


def area(box: Sequence[float]) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def box_iou(a: Sequence[float], b: Sequence[float]) -> float:
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / (area(a) + area(b) - shared) if shared else 0.0


def frame_iou(a: Collection[int], b: Collection[int]) -> float:
    return len(set(a) & set(b)) / len({*a, *b}) if a else 0.0


def as_box(value: object) -> Box | None:
    """Return `value` as a grid box if it is four whole numbers in order and in range."""
    if not isinstance(value, list | tuple) or len(value) != 4:
        return None
    if not all(
        isinstance(v, int | float) and type(v) is not bool and 0 <= v <= GRID and v == int(v)
        for v in value
    ):
        return None
    x1, y1, x2, y2 = map(int, value)
    return (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None


def nest(box: Box, parent: FloatBox) -> FloatBox:
    """Map a box on a picture's own grid to that of its root, where the picture covers `parent`."""
    left, top, right, bottom = parent
    x1, x2 = (left + x / GRID * (right - left) for x in box[::2])
    y1, y2 = (top + y / GRID * (bottom - top) for y in box[1::2])
    return x1, y1, x2, y2


def unturn(box: Box, degrees: int) -> Box:
    """Map a box on a picture that was turned clockwise to the grid of the upright picture."""
    x1, y1, x2, y2 = box
    for _ in range(degrees // 90):
        x1, y1, x2, y2 = y1, GRID - x2, y2, GRID - x1
    return x1, y1, x2, y2


def to_pixels(box: Sequence[float], size: Size) -> Box:
    """Return a grid box in pixels, right and bottom exclusive."""
    x1, y1, x2, y2 = (round(v / GRID * side) for v, side in zip(box, size * 2, strict=True))
    return x1, y1, x2, y2


def to_grid(box_px: Sequence[float], size: Size) -> Box:
    """Return a pixel box on the grid. A side that collapses is widened to one unit."""
    x1, y1, x2, y2 = (
        min(GRID, max(0, round(v / side * GRID))) for v, side in zip(box_px, size * 2, strict=True)
    )
    x1 = min(x1, GRID - 1)
    y1 = min(y1, GRID - 1)
    return x1, y1, max(x2, x1 + 1), max(y2, y1 + 1)


def enclose(boxes: Iterable[Sequence[float]]) -> FloatBox:
    x1, y1, x2, y2 = zip(*boxes, strict=True)
    return min(x1), min(y1), max(x2), max(y2)


def expand_box(box_px: Sequence[float], size: Size, factor: float) -> FloatBox:
    """Scale a box about its centre and clip it to the image, without shifting it."""
    x1, y1, x2, y2 = box_px
    x = (x1 + x2) / 2
    y = (y1 + y2) / 2
    half_width = (x2 - x1) * factor / 2
    half_height = (y2 - y1) * factor / 2
    return (
        max(0, x - half_width),
        max(0, y - half_height),
        min(size[0], x + half_width),
        min(size[1], y + half_height),
    )


def expand_frames(frames: Iterable[int], count: int, margin: int) -> tuple[int, ...]:
    """Add `margin` frames at each end of every run, within 1..count."""
    expanded: set[int] = set()
    for frame in frames:
        expanded.update(range(max(1, frame - margin), min(count, frame + margin) + 1))
    return tuple(sorted(expanded))


@lru_cache(maxsize=4096)
def fit(width: int, height: int, *, budget: int, floor: int, unit: int) -> Size:
    """Return the size at which a picture costs `floor` to `budget` tokens of `unit` pixels a side.

    >>> fit(4000, 3000, budget=3920, floor=3, unit=32)
    (2304, 1728)
    """
    floor = min(floor, budget)
    rows = max(1, round(height / unit))
    columns = max(1, round(width / unit))
    if rows * columns > budget:
        scale = math.sqrt(height * width / (unit * unit * budget))
        rows = math.floor(height / scale / unit)
        columns = math.floor(width / scale / unit)
    elif rows * columns < floor:
        scale = math.sqrt(unit * unit * floor / (height * width))
        rows = math.ceil(height * scale / unit)
        columns = math.ceil(width * scale / unit)
    if not floor <= rows * columns <= budget or _aspect(width, height) > _MAX_INPUT_ASPECT:
        rows, columns = _nearest_grid(width, height, budget, floor)
    return columns * unit, rows * unit


def _aspect(width: int, height: int) -> float:
    return max(width, height) / min(width, height)


def _nearest_grid(width: int, height: int, budget: int, floor: int) -> tuple[int, int]:
    grids = [
        (rows, max(1, min(budget // rows, round(rows * width / height))))
        for rows in range(1, budget + 1)
    ]
    usable = [
        grid
        for grid in grids
        if grid[0] * grid[1] >= floor and _aspect(*grid) < _MAX_SEARCHED_ASPECT
    ]
    return min(
        usable or [(1, min(budget, _MAX_SEARCHED_ASPECT - 1))],
        key=lambda grid: (abs(math.log(grid[1] / grid[0] * height / width)), -grid[0] * grid[1]),
    )
