"""Lesson 3: property-testing a tool.

Models often draw boxes that are too tight, so we write a tool that widens a small box before it is
cropped. It has a planted bug, which our own examples miss. We state a promise about every box, and
Hypothesis finds one that breaks it.
"""

from collections.abc import Callable

import gymnasium as gym
from course import GREEN, GREY, RED, Course, plt
from hypothesis import given, settings

from reframe_env import CropImage, strategies

course = Course(__doc__)
# The rules alone, with no pixels.
env = gym.make("reframe_env:Reframe-v0", data="drawn:image", pictures="views")
Box = tuple[int, int, int, int]
LEAST = 200


def widen(box: Box) -> Box:
    """Grow a box about its centre to at least 200 a side, and slide it back into the image."""
    width = max(box[2] - box[0], LEAST)
    height = max(box[3] - box[1], LEAST)
    left = max(0, (box[0] + box[2] - width) // 2)
    top = max(0, (box[1] + box[3] - height) // 2)
    return left, top, left + width, top + height


def widen_mended(box: Box) -> Box:
    """An image has four edges, and `widen` knows two."""
    left, top, right, bottom = widen(box)
    over_x = max(0, right - 1000)
    over_y = max(0, bottom - 1000)
    return left - over_x, top - over_y, right - over_x, bottom - over_y


# The examples that we thought of all pass.
assert widen((480, 480, 520, 520)) == (400, 400, 600, 600)
assert widen((0, 0, 10, 10)) == (0, 0, 200, 200)
assert widen((600, 600, 1000, 1000)) == (600, 600, 1000, 1000)


def search(tool: Callable[[Box], Box]) -> tuple[list[Box], Box | None]:
    """Return every box that Hypothesis tried, and the simplest that breaks the promise, if any."""
    tried = []

    @settings(max_examples=300, derandomize=True, database=None, deadline=None)
    @given(strategies.boxes(max_side=300))
    def the_crop_runs_and_holds_the_box(box: Box) -> None:
        tried.append(box)
        left, top, right, bottom = wider = tool(box)
        env.reset(options={"index": 0})
        *_, info = env.step(CropImage(target_image=1, bbox_2d=wider))
        assert info["error"] is None
        assert left <= box[0] and top <= box[1] and right >= box[2] and bottom >= box[3]

    try:
        the_crop_runs_and_holds_the_box()
    except AssertionError:
        return tried, tried[-1]  # it shrinks a failure, and ends on the simplest that it reached
    return tried, None


figure, panels = plt.subplots(1, 2, figsize=(10, 5.4))
culprits = {}
for panel, tool in zip(panels, (widen, widen_mended), strict=True):
    tried, culprit = search(tool)
    culprits[tool.__name__] = culprit
    finding = f"{culprit} becomes {tool(culprit)}" if culprit else f"all {len(tried)} boxes pass"
    print(f"{tool.__name__}: {finding}")

    shapes = [
        ((0, 0, 1000, 1000), "black", 1),
        *((box, GREY if culprit else GREEN, 0.4) for box in tried),
    ]
    for (x1, y1, x2, y2), colour, line in shapes + ([(tool(culprit), RED, 2.5)] if culprit else []):
        panel.add_patch(
            plt.Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=colour, linewidth=line)
        )
    if culprit:
        panel.plot(*culprit[:2], "o", color=RED)
    panel.set(
        title=f"{tool.__name__}\n{finding}",
        xlim=(-30, 1030),
        ylim=(1030, -30),
        aspect=1,
        frame_on=False,
    )
figure.supxlabel(
    "Every box that was tried. In red: the simplest failure, and its crop, "
    "one unit past the image's edge."
)
course.save(figure, "03_property_testing.png")
