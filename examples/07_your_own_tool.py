"""Lesson 7: a tool of your own.

We write a tool that finds a tile by its colour, test its properties, and teach the tiny model to
call it. No file of the packages changes.
"""

from typing import Annotated, Literal

import numpy as np
from course import BLUE, GREY, Course, plt
from PIL import Image, ImageColor

from reframe_agents import evaluate, load_policy
from reframe_algos import train
from reframe_env import Refusal, Sample, ToolContext, tool
from reframe_env.testing import assert_tool_works

course = Course(__doc__)

# ---- The tool ----
Colour = Literal["red", "green", "blue", "yellow", "purple", "cyan"]


def asked_for(sample: Sample) -> dict[str, str] | None:
    """The canonical call: the colour that the question names."""
    _, found, rest = sample.question.partition(" run on the ")
    return {"colour": rest.split()[0]} if found else None


def is_asked_for(sample: Sample, arguments: dict[str, str]) -> float:
    return float(arguments == asked_for(sample))


@tool(modalities=["image"], overlap=is_asked_for, canonical=asked_for)
def find(context: ToolContext, colour: Annotated[Colour, "The tile's colour."]) -> Image.Image:
    """Return a close-up of the tile that has a colour."""
    picture = context.picture(1)
    pixels = np.asarray(picture, float)
    # Stripes and grain change only the brightness, so compare which channels stand out.
    lit = pixels - pixels.min(-1, keepdims=True) > 60
    rows, columns = np.nonzero((lit == np.array(ImageColor.getrgb(colour), bool)).all(-1))
    if not len(rows):
        raise Refusal("no_tile", f"There is no {colour} tile.")
    return picture.crop((columns.min(), rows.min(), columns.max() + 1, rows.max() + 1))


# ---- Its test: determinism, bounds, bad arguments and replay ----
assert_tool_works(find)

# ---- Training. In a recipe or on the command line, its name would be module:find. ----
HELD_OUT = "drawn:image,size=tiny,split=test,rows=100"
STEPS = 120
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
    scores[name] = evaluate(load_policy(model, device="cpu", **ENV), HELD_OUT)
    print(f"{name}: {scores[name]['accuracy']:.0f}% right, {scores[name]['call_rate']:.0f}% call")

figure, panels = plt.subplots(1, 2, figsize=(7, 3.2), sharey=True)
for panel, key in zip(panels, ("call_rate", "accuracy"), strict=True):
    panel.bar_label(panel.bar(list(scores), [s[key] for s in scores.values()], color=[GREY, BLUE]))
    panel.set(title=key.replace("_", " "), ylim=(0, 110))
panels[0].set_ylabel("percent of 100 held-out questions")
course.save(figure, "07_your_own_tool.png")
