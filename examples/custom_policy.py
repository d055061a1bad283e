"""A policy with no model: it finds the tile by its colour, crops it, and reads the stripes.

python examples/custom_policy.py
"""

import re
from collections.abc import Sequence

import numpy as np

from reframe_agents import Context, Reply, evaluate

HUES = {
    "red": (1, 0, 0),
    "green": (0, 1, 0),
    "blue": (0, 0, 1),
    "yellow": (1, 1, 0),
    "purple": (1, 0, 1),
    "cyan": (0, 1, 1),
}
STEPS_ALONG_STRIPES = {"A": (0, 4), "B": (4, 0), "C": (-4, 4), "D": (4, 4)}  # down, right
CALL = """<tool_call>
<function=crop>
<parameter=target_image>1</parameter>
<parameter=bbox_2d>{box}</parameter>
</function>
</tool_call>"""


class StripeReader:
    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        return [Reply(self.turn(context)) for context in contexts]

    def turn(self, context: Context) -> str:
        original, *crops = (picture.astype(float) for picture in context.pictures)
        if crops:  # the picture changes least along its stripes
            grey = crops[-1].mean(-1)
            changes = {
                key: np.abs(np.roll(grey, step, (0, 1)) - grey).mean()
                for key, step in STEPS_ALONG_STRIPES.items()
            }
            return f"\\boxed{{{min(changes, key=changes.__getitem__)}}}"
        colour = re.findall(r"the (\w+) tile", context.messages[-1].text)[0]
        strong = original > original.min(-1, keepdims=True) + 40
        rows, columns = np.nonzero((strong == HUES[colour]).all(-1))
        corners = (
            np.array([columns.min(), rows.min(), columns.max(), rows.max()]) * 1000 // len(original)
        )
        return CALL.format(box=corners.tolist())


if __name__ == "__main__":
    print(evaluate(StripeReader(), "drawn:image,rows=20", dependence=True))
