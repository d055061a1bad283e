"""Lesson 7: a tool of your own.

We write a tool that finds a tile by its colour, test its properties, and teach the tiny model to
call it. Its canonical call is what the warm-up demonstrates, and its overlap is what a reward pays
for. No file of the packages changes.
"""

import re
from typing import Annotated

import numpy as np
from course import BLUE, GREY, Course, plt
from PIL import Image, ImageColor

from reframe_agents import evaluate, load_policy
from reframe_algos import train
from reframe_algos.demo import SETTINGS
from reframe_env import Refusal, Sample, ToolContext, tool
from reframe_env.testing import assert_tool_works

course = Course(__doc__)

# ---- The tool ----


def canonical(sample: Sample) -> dict[str, int]:
    return {"target_image": 1}


def overlap(sample: Sample, arguments: dict[str, int]) -> float:
    return float(arguments == canonical(sample))


@tool(modalities=["image"], overlap=overlap, canonical=canonical)
def find(context: ToolContext, target_image: Annotated[int, "Where to search."]) -> Image.Image:
    """Return a close-up of the tile whose colour the question names."""
    colour = re.search(r"(\w+) tile", context.sample.question)[1]
    picture = context.picture(target_image)
    pixels = np.asarray(picture, float)
    # Stripes and grain change only the brightness, so compare which channels stand out.
    lit = pixels - pixels.min(-1, keepdims=True) > 60
    rows, columns = np.nonzero((lit == np.array(ImageColor.getrgb(colour), bool)).all(-1))
    if not len(rows):
        raise Refusal("no_tile", f"There is no {colour} tile.")
    return picture.crop((columns.min(), rows.min(), columns.max() + 1, rows.max() + 1))


# ---- Its test: determinism, bounds, bad arguments and replay ----
assert_tool_works(find, "drawn:image,size=tiny,rows=20", examples=50)

# ---- Training. In a recipe or on the command line, its name would be module:find. ----
HELD_OUT = "drawn:image,size=tiny,split=test,rows=100"
STEPS = 80
# The tiny model has no token for this call, and spells it letter by letter.
ENV = {"tools": [find], "prompts": "tiny", "turn_tokens": 100, "max_calls": 1}
base = course.base()
taught = train(
    {
        "model": base,
        "data": "drawn:image,size=tiny",
        "algorithm": {"name": "sft"},
        "env": ENV,
        "steps": STEPS,
        "questions": 8,
        "optimizer": {"lr": 5e-3, "schedule": "cosine"},
    },
    out=course.out / "07_taught",
    device="cpu",
)

scores = {}
for name, model in {"base": base, "taught": str(taught)}.items():
    policy = load_policy(model, settings=SETTINGS.replace(**ENV), device="cpu")
    scores[name] = evaluate(policy, HELD_OUT)
    print(f"{name}: {scores[name]['accuracy']:.0f}% right, {scores[name]['call_rate']:.0f}% call")

figure, panels = plt.subplots(1, 2, figsize=(7, 3.2), sharey=True)
for panel, key in zip(panels, ("call_rate", "accuracy"), strict=True):
    panel.bar_label(panel.bar(list(scores), [s[key] for s in scores.values()], color=[GREY, BLUE]))
    panel.set(title=key.replace("_", " "), ylim=(0, 110))
panels[0].set_ylabel("percent of 100 held-out questions")
course.save(figure, "07_your_own_tool.png")
