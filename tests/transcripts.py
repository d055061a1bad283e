"""Scripted turns in the rival agents' own syntax, and an environment to play them in."""

import json

from reframe_env import ReframeEnv, Reply, Sample, Settings, Source

RIVALS = ("pixel-reasoner", "deepeyes", "thyme", "deepeyes-v2")


def paper_settings(dialect, **changes):
    return Settings.for_evaluation(dialect=dialect, pixels_per_token=28, **changes)


def grey_sample(size=(2000, 1500), *, count=1, modality="image", **fields):
    sources = tuple(Source("grey", str(number), size) for number in range(count))
    return Sample(
        "q", "Which one?\nA. red\nB. yellow", ("\\boxed{B}",), sources, modality, **fields
    )


def start(dialect, sample=None, *, options=None, **changes):
    env = ReframeEnv(
        [sample or grey_sample()], settings=paper_settings(dialect, **changes), pictures="views"
    )
    env.reset(options=options)
    return env


def attempt_of(env, *turns):
    for turn in turns:
        env.step(turn)
    return env.episode.attempts[-1]


def boxes_of(attempt):
    assert attempt.error is None, attempt.reason
    return [picture.view.pixel_box for picture in attempt.pictures]


def tool_call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def normalized(box, target=1):
    return tool_call("crop_image_normalized", bbox_2d=box, target_image=target)


def zoom(box, **arguments):
    return tool_call("image_zoom_in_tool", bbox_2d=box, **arguments)


def cell(*lines):
    return "\n".join(["<code>", "```python", *lines, "```", "</code>"])


class Saying:
    """Replies with what a function makes of each context."""

    def __init__(self, say):
        self.say = say

    def act(self, contexts, *, seeds):
        return [
            said if isinstance(said := self.say(context), Reply) else Reply(said)
            for context in contexts
        ]
