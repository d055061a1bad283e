"""What the rivals share: one tagged action a turn, how an answer is read, and their messages."""

import copy
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from string import Template
from typing import Self

from reframe_env.dialects.base import Dialect, as_reply
from reframe_env.dialects.messages import Markup, Message, Part
from reframe_env.dialects.rivals.regions import Region
from reframe_env.dialects.wording import SHIPPED, load_prompts
from reframe_env.errors import InputError
from reframe_env.rules.actions import Action, Answer, Move, Reply
from reframe_env.rules.answers import BOX_OPENING, boxed, extract_answer
from reframe_env.rules.attempt import Attempt, Call, Picture, Refusal, ToolAction
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import Episode
from reframe_env.rules.tools import preview

ANSWER_OPENING = re.compile("<answer>")
# Markdown's bold, around all of an answer or its opening label.
_BOLD = re.compile(r"\A\*\*([^*]+)\*\*")
Fields = Mapping[str, str | Sequence[Part]]


class Rival(Dialect):
    """An agent that the paper compares itself with.

    Attributes:
        name: The prompt file's.
        tags: The elements that hold an action.
        marker: What begins an answer. If it comes before the action, the turn is the last.
        result_role: Whose message a result is. The assistant's continues its unfinished one.
        sees_resized: Whether coordinates are pixels of the picture as shown, not of the original.
        in_study: Whether the dependence study's rules apply.
    """

    name: str
    tags: tuple[str, ...]
    marker = ANSWER_OPENING
    result_role = "user"
    sees_resized = False
    in_study = False
    selects = False
    rival = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.tools is not None:
            raise InputError(
                f"The {settings.dialect} dialect has its agent's own tools. Leave env.tools out, "
                "or set env.dialect to qwen or hermes."
            )
        defaults = SHIPPED / "rivals" / f"{self.name}.yaml"
        self.prompts = load_prompts(settings.prompts, defaults)
        for key, text in load_prompts("default", defaults).items():
            needed = {"pictures", "question"}.intersection(Template(text).get_identifiers())
            lost = needed.difference(Template(self.prompts[key]).get_identifiers())
            if lost:
                raise InputError(
                    f"{settings.prompts}: {key} lacks ${min(lost)}, "
                    "so the model would not see it. Add it."
                )

    @abstractmethod
    def run(self, tag: str, body: str, episode: Episode) -> Attempt:
        """Return what the action within an element gives, or raise a `Refusal`."""

    @abstractmethod
    def spell(self, pictures: Sequence[Picture], episode: Episode) -> str:
        """Return the element that asks for these crops, which are all of one input."""

    def fields(self, episode: Episode) -> Fields:
        """Return any further fields of the system and the user message."""
        return {}

    def read(self, action: Action, episode: Episode) -> Move:
        """Return any action as the rules take it. Text after a turn's first action is discarded."""
        if isinstance(action, Move):
            return action
        if isinstance(action, Answer):
            return Move(self.write(action, episode), answer=str(action.text).strip(), faults=())
        if isinstance(action, ToolAction):
            call = action.as_call()
            text = self.write(call, episode)
            if text:
                return self.read(text, episode)
            return Move("", call, attempt=_by_our_rules(episode, call))
        reply = as_reply(action, self.settings)
        block = self._first_action(reply.text)
        if block is None or self.marker.search(reply.text, 0, block[1]):
            return self._as_final(reply)
        tag, start, end = block
        move = self._as_final(Reply(reply.text[: end + len(f"</{tag}>")], reply.finish))
        if not episode.calls_left:
            return replace(move, call=Call(tag, {}))
        try:
            attempt = self.run(tag, reply.text[start:end], episode)
        except Refusal as refusal:
            attempt = Attempt(Call(tag, {}), error=refusal.code, reason=refusal.reason)
        return replace(move, call=attempt.call, attempt=attempt)

    def write(self, action: Call | Answer, episode: Episode) -> str:
        if isinstance(action, Answer):
            if self.marker is ANSWER_OPENING:
                return f"<answer>{action.text}</answer>"
            return boxed(str(action.text))
        pictures = _by_our_rules(episode, action).pictures
        return self.say("call_start") + self.spell(pictures, episode) if pictures else ""

    def conversation(self, episode: Episode, turns: Sequence[Message]) -> tuple[Message, ...]:
        prefix = "" if episode.tools else "direct_"
        fields = {"max_calls": str(self.settings.max_calls), **self.fields(episode)}
        fields |= {"pictures": self._originals(episode), "question": (episode.sample.question,)}
        system = self.fill(f"{prefix}system", fields)
        messages = [Message("system", system)] if system else []
        messages.append(Message("user", self.fill(f"{prefix}user", fields)))
        for place, turn in enumerate(turns):
            messages += [turn, self._result(episode, place)]
        return tuple(messages)

    def feedback(self, episode: Episode) -> str:
        return self._result(episode, len(episode.attempts) - 1).text if episode.attempts else ""

    def for_study(self) -> Self:
        """Return a copy that counts in the original's pixels, as the paper's study has it."""
        dialect = copy.copy(self)
        dialect.in_study = True
        dialect.sees_resized = False
        return dialect

    def last_chance(self, episode: Episode, turn: Message) -> tuple[Message, ...]:
        return (*self.conversation(episode, ()), turn, self._result(episode, 0, "last_result"))

    def split_logged(self, text: str) -> list[str]:
        """Return a logged last message, less any call that comes before its answer.

        A harness that does not stop at a call may log both. The model never saw that call's
        result, and the agents' own harnesses take the answer.
        """
        action = self._first_action(text)
        if action is None or self.marker.search(text, 0, action[1]):
            return [text]
        answer = self.marker.search(text, action[2])
        return [text[answer.start() :] if answer else text]

    def inputs(self, episode: Episode) -> list[Region]:
        """Return the images, or the video's frames, in the pixels that the agent counts in."""
        return [
            Region(root, view.pixel_box, view.size if self.sees_resized else view.source.size)
            for root, view in enumerate(Episode(episode.spec, episode.settings).originals, 1)
        ]

    def fill(self, key: str, fields: Fields) -> tuple[Part, ...]:
        """Return an entry as parts.

        Its wording and any `str` field are markup; other fields' parts stay as given.
        """
        template = self.prompts[key]
        position = 0
        parts: list[Part] = []
        wording = ""
        for found in Template.pattern.finditer(template):
            value = fields.get(found["named"] or found["braced"], "$")
            wording = wording + template[position : found.start()]
            position = found.end()
            if isinstance(value, str):
                wording += value
            else:
                parts += [Markup(wording), *value]
                wording = ""
        return tuple(part for part in (*parts, Markup(wording + template[position:])) if part)

    def _as_final(self, reply: Reply) -> Move:
        """Return a reply as the last turn, with its answer and its faults.

        An answer element wins over a box. The study prefers the box, and takes no answer from a
        turn that calls or is cut off.
        """
        text = reply.text
        cut_off = reply.finish == "length"
        calls = any(f"<{tag}>" in text for tag in self.tags)
        _, opened, rest = text.rpartition("<answer>")
        element = rest.partition("</answer>")[0].strip() if opened else ""
        box = extract_answer(text) if BOX_OPENING.search(text) else ""
        answer = extract_answer(element) or element or box
        if self.settings.lenient_rivals:
            answer = _BOLD.sub(r"\1", answer).strip()
        if self.in_study:
            answer = "" if calls or cut_off else box or answer
        faults = {
            "unexecuted_tool_call": calls,
            "no_answer": not (element or box),
            "length": cut_off,
        }
        found = tuple(name for name in faults if faults[name])
        return Move(text, finish=reply.finish, answer=answer, faults=found)

    def _first_action(self, text: str) -> tuple[str, int, int] | None:
        """Return the tag of the closed element that opens first, and the span of what it holds."""
        blocks = []
        for tag in self.tags:
            start = text.find(f"<{tag}>")
            end = text.find(f"</{tag}>", start)
            if start >= 0 and end >= 0:
                blocks.append((tag, start + len(f"<{tag}>"), end))
        return min(blocks, key=lambda block: block[1], default=None)

    def _originals(self, episode: Episode) -> list[Part]:
        views = episode.originals
        if episode.sample.modality == "image" or not views:
            return list(views)
        parts: list[Part] = [self.say("video_start", count=len(views))]
        times_s = self.true_times(episode)
        for place, view in enumerate(views):
            if place % 2 == 0:  # one label for each pair of frames, at its middle
                time_s = (place + 0.5) / self.settings.label_fps
                if times_s:
                    time_s = fmean(times_s[place : place + 2])
                parts.append(self.say("time_label", seconds=f"{time_s:.1f}"))
            parts.append(view)
        return parts

    def _result(self, episode: Episode, place: int, key: str = "result") -> Message:
        attempt = episode.attempts[place]
        views = [picture.view for picture in attempt.pictures]
        boxes = [view.pixel_box for view in views]
        drops = place == episode.dropped_at
        pictures: list[Part] = [*views, self.say("dropped") if drops else ""]
        fields: Fields = {
            "pictures": pictures,
            "size": ", ".join(f"{x2 - x1}x{y2 - y1}" for x1, y1, x2, y2 in boxes),
            "output": (attempt.output,),
            "reason": (attempt.reason,),
        }
        if attempt.error:
            key = "error_result"
        elif not views:
            key = "text_result"
        parts = self.fill(key, fields)
        if self.result_role == "assistant" and len(parts) < 2:
            parts = (*parts, "")  # an assistant's lone text would pass for the model's own words
        return Message(self.result_role, parts)


def _by_our_rules(episode: Episode, call: Call) -> Attempt:
    """Return what a call on our own grid gives where crop is the one tool."""
    return preview(replace(episode, spec=replace(episode.spec, mode="image")), call)
