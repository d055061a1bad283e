"""An episode for a program that has its own loop, and takes tools as schemas and functions."""

import base64
import io
import json
from collections.abc import Iterable, Mapping
from typing import Any

from PIL import Image

from reframe_env.dialects import pixel_boxes
from reframe_env.dialects.briefing import break_tags, schema_of
from reframe_env.dialects.messages import Clip, Markup, Part, ToolGuide
from reframe_env.dialects.results import result_parts
from reframe_env.errors import InputError
from reframe_env.rules.actions import Finish, Move
from reframe_env.rules.attempt import Call
from reframe_env.rules.episode import begin, step
from reframe_env.rules.sample import Sample
from reframe_env.rules.state import EpisodeSpec
from reframe_env.rules.tools import Tool, known, offered
from reframe_env.task import Task

Content = list[str | Image.Image]

_NO_CALLS_LEFT = "No calls are left."
_UNRUN_CALL = "<tool_call>"  # what the rules fine in a last turn


def make_task(data: Any, options: Mapping[str, Any]) -> Task:
    """Return the task of `gym.make`'s options, unless they ask for what another loop cannot do."""
    task = Task(data, **options)
    if task.drop_probability:
        raise InputError(
            "drop_probability needs a loop that can take a picture out of a conversation. "
            "Leave it out here, or train with `reframe train`."
        )
    if task.dialect.syntax is None or task.dialect.rival:
        raise InputError(
            f"The {task.settings.dialect} dialect has tools of its own, and here the model's chat "
            "template lays out the calls. Leave dialect out."
        )
    return task


def function_schema(tool: Tool, task: Task) -> dict[str, Any]:
    """Return a tool's `name`, `description` and `parameters`, as our own prompt gives them."""
    return dict(json.loads(schema_of(tool, task.dialect))["function"])


def as_base64(picture: Image.Image, kind: str, **options: Any) -> str:
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return base64.b64encode(file.getvalue()).decode()


class Session:
    """One episode, played a call at a time. The caller keeps the conversation."""

    def __init__(self, task: Task, sample: Sample) -> None:
        self.task = task
        self.episode = begin(EpisodeSpec(sample, task.mode).for_own_modality(), task.settings)
        self._opening = task.dialect.conversation(self.episode, ())

    def schemas(self) -> list[dict[str, Any]]:
        return [function_schema(tool, self.task) for tool in offered(self.episode)]

    def instructions(self) -> str:
        """Return the system message, without the guide to calls, which is the caller's to write."""
        parts = [part for message in self._opening[:-1] for part in message.parts]
        texts = [part for part in parts if isinstance(part, str)]
        return "".join(text for text in texts if not isinstance(text, ToolGuide))

    def question(self) -> Content:
        """Return the pictures and the question. A video is its candidate frames, numbered."""
        return self._content(self._opening[-1].parts)

    def call(self, name: str, arguments: Mapping[str, Any]) -> Content:
        """Run a call. A bad one gives its error as text, and one too many ends the episode."""
        if not self.episode.calls_left:
            self.finish("", calls=True)
        if self.episode.done:
            return [_NO_CALLS_LEFT]
        call = self._read(name, arguments)
        attempt = self.task.runner(self.episode, call)
        self.episode = step(self.episode, Move("", call, attempt=attempt))
        return self._content(result_parts(self.episode, attempt, self.task.dialect))

    def finish(self, text: str, finish: Finish = "stop", *, calls: bool = False) -> None:
        """End the episode with its last turn, which `calls` a tool that will not run, or not."""
        if not self.episode.done:
            self.episode = step(self.episode, last_move(text, finish, calls=calls))

    def _read(self, name: str, arguments: Mapping[str, Any]) -> Call:
        tool = known(self.task.settings).get(name)
        if tool and tool.wording:  # under a strict schema, a model gives null for what it omits
            arguments = {key: value for key, value in arguments.items() if value is not None}
        call = Call(name, arguments).as_call()
        if self.task.settings.box_units == "pixels":
            return pixel_boxes.from_pixels(call, self.episode)
        return call

    def _content(self, parts: Iterable[Part]) -> Content:
        flat: list[Any] = []
        for part in parts:
            flat += self._frames(part) if isinstance(part, Clip) else [part]
        views = [part for part in flat if not isinstance(part, str)]
        pixels = iter(self.task.runner.renderer.render(views))
        content: Content = []
        for part in flat:
            if not isinstance(part, str):
                content.append(Image.fromarray(next(pixels)))
            elif part:
                # The caller's tokenizer would make control tokens of a question's or a tool's tags.
                content.append(str(part) if isinstance(part, Markup) else break_tags(part))
        return content

    def _frames(self, clip: Clip) -> list[Part]:
        times_s = self.task.dialect.true_times(self.episode)
        parts: list[Part] = []
        for number, frame in enumerate(clip.frames, 1):
            when = f", at {times_s[number - 1]:.1f} seconds" if times_s else ""
            parts += [f"Frame {number}{when}:", frame]
        return parts


def last_move(text: str, finish: Finish = "stop", *, calls: bool = False) -> Move:
    return Move(text + _UNRUN_CALL if calls else text, finish=finish)
