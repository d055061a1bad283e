"""Windows: boxes of a least size, with their edges on a coarse grid, that hold thin evidence.

A line of text makes a poor target. Its top and bottom begin with the same digits, so a small model
learns to copy one to the other, and writes boxes of no height.
"""

import math
from itertools import product

from reframe_env.rules.geometry import GRID, Box, Size


def windows(box: Box, least: Size, step: int) -> list[Box]:
    """Return every smallest window that holds `box`, in reading order.

    >>> windows((100, 420, 300, 440), least=(1000, 200), step=100)
    [(0, 300, 1000, 500), (0, 400, 1000, 600)]
    """
    columns = _spans(box[0], box[2], least[0], step)
    rows = _spans(box[1], box[3], least[1], step)
    return [(x1, y1, x2, y2) for (y1, y2), (x1, x2) in product(rows, columns)]


def central_window(box: Box, least: Size, step: int) -> Box:
    """Return the smallest window that holds `box` nearest to its centre."""
    x1, x2 = _central_span(box[0], box[2], least[0], step)
    y1, y2 = _central_span(box[1], box[3], least[1], step)
    return x1, y1, x2, y2


def _central_span(low: int, high: int, least: int, step: int) -> tuple[int, int]:
    return min(_spans(low, high, least, step), key=lambda span: abs(sum(span) - low - high))


def _spans(low: int, high: int, least: int, step: int) -> list[tuple[int, int]]:
    low = math.floor(low / step) * step
    high = math.ceil(high / step) * step
    length = max(high - low, math.ceil(least / step) * step)
    starts = range(max(0, high - length), min(low, GRID - length) + 1, step)
    return [(start, start + length) for start in starts]
