"""Lesson 2: a scripted policy.

A policy is any object with an `act` method. This one has no model: it finds a tile in a video by
its colour, selects those frames, and reads the stripes. We then ask when looking closer is worth a
call.
"""

import re
from collections.abc import Sequence

import numpy as np
from course import BLUE, GREY, Course, plt
from custom_policy import HUES

from reframe_agents import Context, Reply, evaluate
from reframe_env import Answer, Call, SelectFrames, Settings

course = Course(__doc__)


def find_tile(picture: np.ndarray, colour: str) -> np.ndarray:
    """Return the brightness of the part of a picture that has this colour.

    It is empty if there is none.
    """
    # Which of red, green and blue stand out.
    strong = picture > picture.min(-1, keepdims=True).astype(int) + 40
    inside = (strong == HUES[colour]).all(-1)
    return picture.mean(-1)[inside.mean(1) > 0.3][:, inside.mean(0) > 0.3]


def read_stripes(tile: np.ndarray) -> str:
    """Return an option's letter.

    Stripes are a wave, and so a peak in the spectrum, at right angles to them.
    """
    spectrum = np.abs(np.fft.fft2(tile - tile.mean()))
    row, column = np.unravel_index(spectrum.argmax(), spectrum.shape)
    angle = np.arctan2(np.fft.fftfreq(tile.shape[0])[row], np.fft.fftfreq(tile.shape[1])[column])
    return "BCAD"[round(angle / (np.pi / 4)) % 4]  # vertical, rising, horizontal, falling


class FramePicker:
    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        # A reply is text, as a model's is. The dialect knows how to spell each action.
        return [
            Reply(context.dialect.write(self.decide(context), context.episode))
            for context in contexts
        ]

    def decide(self, context: Context) -> Call | Answer:
        colour = re.findall(r"the (\w+) tile", context.episode.sample.question)[0]
        # The frames, then any close-ups.
        tiles = [find_tile(picture, colour) for picture in context.pictures]
        if context.episode.tools and not context.episode.attempts:
            return SelectFrames(
                [number for number, tile in enumerate(tiles, 1) if tile.size]
            ).as_call()
        return Answer(read_stripes(max(tiles, key=np.size)))


# `tool_gain` plays each question twice: with the tool and without it.
scores = {}
for side_px in (32, 64, 96, 128):
    settings = Settings(frame_tokens=(side_px // 32) ** 2)
    scores[side_px] = found = evaluate(
        FramePicker(), "drawn:video,rows=24", settings=settings, tool_gain=True
    )
    print(
        f"Frames of {side_px} px: {found['accuracy']:.0f}% with the tool, "
        f"{found['direct_accuracy']:.0f}% without"
    )

figure, panel = plt.subplots(figsize=(7, 4.2))
panel.plot(
    list(scores),
    [found["accuracy"] for found in scores.values()],
    "o-",
    color=BLUE,
    label="with select",
)
panel.plot(
    list(scores),
    [found["direct_accuracy"] for found in scores.values()],
    "o--",
    color=GREY,
    label="no tools",
)
panel.set(
    xlabel="side of each frame in the first view, in pixels (the video's is 256)",
    xticks=list(scores),
)
panel.set(
    title="A tool helps only while the first view hides something",
    ylabel="% right, of 24",
    ylim=(0, 105),
)
panel.legend(loc="lower right")
course.save(figure, "02_scripted_policy.png")
