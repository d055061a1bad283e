"""The size at which the paper's models saw a video's candidate frames."""

import math

from reframe_env.rules.geometry import Size

# The most that a frame's area may exceed its budget by, before it is made smaller.
_SLACK = 1.05
# The first pass has wide limits, in its own blocks of two tokens a side.
_FEWEST_BLOCKS = 4
_MOST_BLOCKS = 16384


def paper_frame_size(size: Size, *, budget: int, unit: int) -> Size:
    """Return the size that qwen-vl-utils 0.0.14 gives a list of frames, with `budget` as its floor.

    It rounds each side to two tokens, and then brings the area to about `budget` tokens of `unit`
    pixels a side. So a small frame is enlarged, and may end up somewhat over the budget.

    >>> paper_frame_size((320, 240), budget=128, unit=32)
    (416, 352)
    """
    block = 2 * unit
    rounded = _rescale(size, block, _FEWEST_BLOCKS * block**2, _MOST_BLOCKS * block**2)
    area = budget * unit**2
    return _rescale(rounded, unit, area, int(area * _SLACK))


def _rescale(size: Size, unit: int, least_area: int, most_area: int) -> Size:
    width, height = size
    columns = max(1, round(width / unit))
    rows = max(1, round(height / unit))
    area = columns * rows * unit**2
    if area > most_area:
        shrink = math.sqrt(width * height / most_area)
        columns = max(1, math.floor(width / shrink / unit))
        rows = max(1, math.floor(height / shrink / unit))
    elif area < least_area:
        grow = math.sqrt(least_area / (width * height))
        columns = math.ceil(width * grow / unit)
        rows = math.ceil(height * grow / unit)
    return columns * unit, rows * unit
