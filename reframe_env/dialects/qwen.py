"""The paper's text format, which is Qwen3.5's, with our own prompts."""

from collections.abc import Sequence
from dataclasses import replace

from reframe_env.dialects import forgiving, pixel_boxes, qwen_calls
from reframe_env.dialects.base import Dialect, Repair, as_reply
from reframe_env.dialects.briefing import read_schema, schema_of, system_parts
from reframe_env.dialects.messages import Clip, CompactToolGuide, Markup, Message, Part
from reframe_env.dialects.results import dropout_notice, result_parts
from reframe_env.dialects.syntax import JSON, XML, CallSyntax
from reframe_env.dialects.wording import load_prompts
from reframe_env.errors import InputError
from reframe_env.rules.actions import Action, Answer, Finish, Move
from reframe_env.rules.answers import BOX_OPENING, boxed, extract_answer, format_faults
from reframe_env.rules.attempt import Call, ToolAction
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import Episode
from reframe_env.rules.tools import Tool, known, offered

_THOUGHT_START = "<think>"
_THOUGHT_END = "</think>"


class QwenDialect(Dialect):
    """Offers any tool by its schema, and reads calls in Qwen3.5's XML.

    Reading and writing need the episode only where boxes are in pixels.

    Attributes:
        variants: The files in `prompts/variants` that change the default wording.
    """

    stop: tuple[str, ...] = (qwen_calls.CLOSE,)
    syntax: CallSyntax = XML
    variants: tuple[str, ...] = ()

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._in_pixels = settings.box_units == "pixels"
        variants = list(self.variants)
        if self._in_pixels:
            variants.append("pixels")
        if settings.tools is not None:
            variants.append("tools")
        self.prompts = load_prompts(settings.prompts, variants=variants)
        self._check_prompts()
        if settings.thinking:
            self.stop = ()  # a call that is only drafted in a thought must not end the turn
        self._tools = known(settings)
        self._schemas = {name: schema_of(tool, self) for name, tool in self._tools.items()}
        self._parameters = {
            name: tool.parameters.get("properties", {}) for name, tool in self._tools.items()
        }
        self._system: dict[tuple[str, tuple[str, ...]], tuple[Part, ...]] = {}

    def read(self, action: Action, episode: Episode | None = None) -> Move:
        """Return any action as the rules take it.

        Text after the first call, or past the size limit, is discarded.
        """
        match action:
            case Move():
                return action
            case ToolAction():
                call = action.as_call()
                # Through text and back, so that it is judged exactly as a model's call is.
                block = self.syntax.write(call)
                return Move(self.write(call, episode), self.syntax.parse(block, self._parameters))
            case Answer():
                return Move(self.write(action))
        reply = as_reply(action, self.settings)
        thought, said = self._split_thought(reply.text, reply.finish)
        span, found = self._find_call(said, reply.finish)
        if span:
            said = said[: span[1]]
        if found and episode and self._in_pixels:
            found = pixel_boxes.from_pixels(found, episode)
        move = Move(thought + said, found, reply.finish)
        if not thought:
            return move
        return replace(move, answer=extract_answer(said), faults=format_faults(said, reply.finish))

    def write(self, action: Call | Answer, episode: Episode | None = None) -> str:
        # The prompt has opened a thought, which a scripted turn leaves empty.
        start = f"\n{_THOUGHT_END}\n\n" if self.settings.thinking else ""
        if isinstance(action, Answer):
            return start + boxed(str(action.text))
        return start + self.syntax.write(self._in_own_units(action, episode))

    def inject(self, text: str, call: Call) -> Repair:
        """Swap a turn's call block for `call`, or append the call if there is no block."""
        thought, said = self._split_thought(text, "stop")
        span, _ = self._find_call(said, "stop")
        kept = said[: span[0]] if span else said.rstrip()
        box = BOX_OPENING.search(kept)
        if box and self.settings.cut_early_answer:
            kept = kept[: box.start()].rstrip()
            span = None
        kept = thought + kept
        separator = "\n" if kept and not span else ""
        if self.settings.thinking and _THOUGHT_END not in kept:
            separator = f"\n{_THOUGHT_END}\n\n"
        return Repair(kept, separator, self.syntax.write(call), call)

    def repair(self, text: str, call: Call, episode: Episode) -> Repair:
        return replace(self.inject(text, self._in_own_units(call, episode)), call=call)

    def tool_schemas(self, episode: Episode) -> tuple[str, ...]:
        return tuple(self._schemas[name] for name in episode.tools)

    def conversation(self, episode: Episode, turns: Sequence[Message]) -> tuple[Message, ...]:
        """Return what the model sees next, given its own `turns` so far.

        Dropped originals leave no trace.
        """
        system = self._system_parts(episode)
        messages = [Message("system", system)] if system else []
        messages.append(Message("user", (*self._originals(episode), episode.sample.question)))
        padding = "\n" if self.settings.padded_results else ""
        for place, turn in enumerate(turns):
            result = (
                Markup(f"<tool_response>{padding}"),
                *result_parts(episode, episode.attempts[place], self),
                Markup(f"{padding}</tool_response>"),
                *dropout_notice(episode, place, self),
            )
            messages += [turn, Message("user", result)]
        return tuple(messages)

    def feedback(self, episode: Episode) -> str:
        """Return the text of the last call's result."""
        if not episode.attempts:
            return ""
        result = result_parts(episode, episode.attempts[-1], self)
        notice = dropout_notice(episode, len(episode.attempts) - 1, self)
        return Message("user", (*result, *notice)).text

    def _system_parts(self, episode: Episode) -> tuple[Part, ...]:
        tools = offered(episode)
        key = (episode.mode, episode.tools)
        if key not in self._system:
            self._system[key] = system_parts(episode.mode, tools, self, self.syntax.guide)
        note = self._video_note(episode, tools)
        return (*self._system[key], "\n" + note) if note else self._system[key]

    def _video_note(self, episode: Episode, tools: Sequence[Tool]) -> str:
        """Return how a video's frames are numbered and timed, if a tool for videos is on offer."""
        sample = episode.sample
        if sample.modality != "video" or all("image" in tool.modalities for tool in tools):
            return ""
        key = "timed_video_note" if self.true_times(episode) else "video_note"
        if sample.benchmark_rule and "benchmark_video_note" in self.prompts:
            key = "benchmark_video_note"
        return self.say(key, count=len(sample.sources))

    def _originals(self, episode: Episode) -> tuple[Part, ...]:
        views = episode.originals
        if episode.sample.modality == "image" or not views:
            return views
        made_up = tuple(place / self.settings.label_fps for place in range(len(views)))
        return (Clip(views, self.true_times(episode) or made_up),)

    def _check_prompts(self) -> None:
        """Refuse a bad schema, and a guide to a layout of calls that this dialect does not read."""
        for key in self.prompts:
            if key.endswith("_schema"):
                read_schema(key.removesuffix("_schema"), self)
        guides = (XML.guide, JSON.guide, CompactToolGuide)
        shown = {guide for guide in guides if guide.mark in self.prompts["tool_guide"]}
        readable = {self.syntax.guide}
        if self.settings.forgiving_calls:
            readable |= {XML.guide, JSON.guide}
        if shown and not shown & readable:
            raise InputError(
                f"{self.settings.prompts}: tool_guide shows calls in a layout that the "
                f"{self.settings.dialect} dialect does not read. Change env.dialect, or set "
                "env.prompts=default."
            )

    def _split_thought(self, text: str, finish: Finish) -> tuple[str, str]:
        """Return a turn's thought, in which neither a call nor an answer counts, and the rest."""
        if not self.settings.thinking:
            return "", text
        thought, end, said = text.partition(_THOUGHT_END)
        if end:
            return thought + end, said
        # With no end it is unfinished, unless a server has taken the thought out of the reply.
        if finish == "length" or text.lstrip().startswith(_THOUGHT_START):
            return text, ""
        return "", text

    def _find_call(self, text: str, finish: Finish) -> tuple[tuple[int, int] | None, Call | None]:
        """Return the span of a turn's first call block, and its call if that can be read."""
        if self.settings.forgiving_calls:
            found = forgiving.find_call(text, finish, self._parameters)
            if found:
                return found
        span = self.syntax.find(text)
        if span is None:
            return None, None
        return span, self.syntax.parse(text[slice(*span)], self._parameters)

    def _in_own_units(self, call: Call, episode: Episode | None) -> Call:
        if episode and self._in_pixels:
            return pixel_boxes.to_pixels(call, episode)
        return call
