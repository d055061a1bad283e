"""The paper's text format, which is Qwen3.5's, with our own prompts."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from reframe_env.dialects import forgiving, pixel_boxes, qwen_calls
from reframe_env.dialects.base import Dialect, Repair, as_reply
from reframe_env.dialects.messages import Clip, Markup, Message, Part
from reframe_env.dialects.syntax import JSON, XML, CallSyntax
from reframe_env.dialects.wording import load_prompts
from reframe_env.errors import InputError
from reframe_env.rules.actions import Action, Answer, Finish, Move
from reframe_env.rules.answers import BOX_OPENING, boxed, extract_answer, format_faults
from reframe_env.rules.attempt import Attempt, Call, Picture, ToolAction
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import Episode
from reframe_env.rules.toolbox import PRESETS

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
        variants = (*self.variants, "pixels") if self._in_pixels else self.variants
        self.prompts = load_prompts(settings.prompts, variants=variants)
        self._check_guide()
        if settings.thinking:
            self.stop = ()  # a call that is only drafted in a thought must not end the turn
        self.schemas = {
            mode: tuple(json.dumps(self._schema(tool)) for tool in PRESETS[mode])
            for mode in PRESETS
        }
        self._parameters = {
            function["name"]: function["parameters"].get("properties", {})
            for schemas in self.schemas.values()
            for function in (json.loads(schema)["function"] for schema in schemas)
        }
        self._system = {mode: self._system_parts(mode) for mode in PRESETS}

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

    def conversation(self, episode: Episode, turns: Sequence[Message]) -> tuple[Message, ...]:
        """Return what the model sees next, given its own `turns` so far. Dropped originals leave no trace."""
        sample = episode.sample
        system = self._system[episode.mode]
        originals: tuple[Part, ...] = episode.originals
        if sample.modality == "video":
            count = len(sample.sources)
            times_s = self.true_times(episode)
            key = "timed_video_note" if times_s else "video_note"
            if "select" in episode.tools and (note := self.say(key, count=count)):
                system = (*system, "\n" + note)
            if frames := episode.originals:
                originals = (
                    Clip(
                        frames,
                        times_s or tuple(place / self.settings.label_fps for place in range(count)),
                    ),
                )
        messages = [Message("system", system)] if system else []
        messages.append(Message("user", (*originals, sample.question)))
        for place, turn in enumerate(turns):
            report = (Markup("<tool_response>"), *self._report(episode, episode.attempts[place]))
            messages += [
                turn,
                Message(
                    "user", (*report, Markup("</tool_response>"), *self._notice(episode, place))
                ),
            ]
        return tuple(messages)

    def feedback(self, episode: Episode) -> str:
        """Return the text of the last call's result."""
        if not episode.attempts:
            return ""
        parts = (
            *self._report(episode, episode.attempts[-1]),
            *self._notice(episode, len(episode.attempts) - 1),
        )
        return Message("user", parts).text

    def _check_guide(self) -> None:
        """Refuse prompts that teach a layout of calls which this dialect would not read."""
        guide = self.prompts["tool_guide"]
        shown = [syntax for syntax in (XML, JSON) if syntax.guide.mark in guide]
        if shown and self.syntax not in shown and not self.settings.forgiving_calls:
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

    def _reason(self, attempt: Attempt) -> str:
        """Return why a call failed, in the prompt file's words if it has any for this error."""
        key = f"{attempt.error}_error"
        if key not in self.prompts:
            return attempt.reason
        return self.say(key, reason=attempt.reason, max_boxes=self.settings.max_boxes)

    def _system_parts(self, mode: str) -> tuple[Part, ...]:
        settings = self.settings
        tools = PRESETS[mode]
        fields = {
            "max_calls": settings.max_calls,
            "max_boxes": settings.max_boxes,
            "max_area": f"{settings.max_crop_area:.0%}",
            "max_share": f"{settings.max_select_share:.0%}",
        }
        keys = [
            "task" if tools else "direct_task",
            *(f"{tool}_rules" for tool in tools),
            "answer_format",
        ]
        instructions = "\n".join(filter(None, (self.say(key, **fields).strip() for key in keys)))
        guide = self.say("tool_guide", schemas="\n".join(self.schemas[mode])) if tools else ""
        return tuple(
            filter(None, (guide and self.syntax.guide(guide + "\n\n"), Markup(instructions)))
        )

    def _schema(self, tool: str) -> dict[str, Any]:
        integers = {"type": "array", "items": {"type": "integer"}}
        properties: dict[str, Any] = {
            "target_frames": integers | {"description": self.say("select_frames")}
        }
        if tool == "crop":
            properties = {
                "target_image": {"type": "integer", "description": self.say("crop_target")},
                "bbox_2d": integers | {"description": self.say("crop_box")},
                "bboxes_2d": {
                    "type": "array",
                    "items": integers,
                    "description": self.say("crop_boxes"),
                },
            }
        parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
        function = {"name": tool, "description": self.say(f"{tool}_tool"), "parameters": parameters}
        return {"type": "function", "function": function}

    def _report(self, episode: Episode, attempt: Attempt) -> list[Part]:
        pictures = attempt.pictures
        if attempt.error:
            return [self.say("error_result", reason=self._reason(attempt))]
        parts: list[Part]
        if attempt.call.name == "select":
            frames = [picture.root for picture in pictures]
            count = len(episode.sample.sources)
            line = self.say(
                "select_result",
                frames=frames,
                count=count,
                first_id=pictures[0].id,
                last_id=pictures[-1].id,
            )
            parts = [line]
            times_s = self.true_times(episode)
            for picture in pictures:
                label = (
                    self.say("frame_time", seconds=f"{times_s[picture.root - 1]:.1f}")
                    if times_s
                    else ""
                )
                parts += [label, picture.view]
        else:
            parts = [self.say("frame_crop_note")] if episode.sample.modality == "video" else []
            for picture in pictures:
                line = self._crop_line(episode, attempt.call.arguments["target_image"], picture)
                parts += ["\n" + line if line and any(parts) else line, picture.view]
        return [part for part in parts if part]

    def _crop_line(self, episode: Episode, target: int, picture: Picture) -> str:
        key = "crop_result" if target == picture.root else "nested_crop_result"
        x1, y1, x2, y2 = picture.view.pixel_box
        return self.say(
            "frame_crop_result" if episode.sample.modality == "video" else key,
            id=picture.id,
            target=target,
            box=list(picture.box or ()),
            size=f"{x2 - x1}x{y2 - y1}",
            root=picture.root,
            root_box=f"[{', '.join(f'{value:.12g}' for value in picture.root_box)}]",
            root_size="{}x{}".format(*picture.view.source.size),
        )

    def _notice(self, episode: Episode, place: int) -> tuple[str, ...]:
        """Return the dropout notice, if the attempt at `place` is the one that removed the originals."""
        if not episode.dropped or place != next(
            n for n, attempt in enumerate(episode.attempts) if attempt.pictures
        ):
            return ()
        notice = self.say(
            "video_dropped" if episode.sample.modality == "video" else "images_dropped"
        )
        return ("\n" + notice,) if notice else ()
