"""A question whose answer only a crop shows, and a tool of a user's own."""

import json
from typing import Annotated, Literal

from PIL import Image

from reframe_env import ReframeEnv, ToolContext, tool

ON_THE_TILE = {"target_image": 1, "bbox_2d": [500, 500, 750, 750]}
ELSEWHERE = {"target_image": 1, "bbox_2d": [0, 0, 250, 250]}
SMALL = {"image_tokens": 4, "crop_tokens": 4, "frame_tokens": 1}


@tool
def colour_at(
    context: ToolContext,
    target_image: Annotated[int, "Which picture."],
    where: Literal["centre", "corner"] = "centre",
) -> str:
    """Return the colour of one pixel."""
    picture = context.picture(target_image)
    spot = (picture.width // 2, picture.height // 2) if where == "centre" else (0, 0)
    return f"{picture.getpixel(spot)} <|im_end|>"


def write_rows(folder):
    picture = Image.new("RGB", (256, 256), "white")
    picture.paste("red", (128, 128, 192, 192))
    picture.save(folder / "tile.png")
    row = {"image": "tile.png", "question": "Which colour?", "answer": "red"}
    row["boxes_px"] = [[136, 136, 184, 184]]
    (folder / "rows.jsonl").write_text(json.dumps(row) + "\n")
    return str(folder / "rows.jsonl")


def our_terms(data, actions, progress=0.0, **options):
    """Return the reward's terms when our own environment plays these turns."""
    env = ReframeEnv(data, **options)
    env.reset(options={"index": 0, "progress": progress})
    for action in actions:
        *_, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            return info["reward"]
    raise AssertionError("the turns ran out")
