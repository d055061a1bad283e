"""The paper's text format, which is Qwen3.5's, with our own prompts."""

import json
from collections.abc import Sequence
from typing import Any

from reframe_env.dialects import qwen_calls
from reframe_env.dialects.base import Dialect, Repair, as_reply
from reframe_env.dialects.messages import Clip, Markup, Message, Part, ToolGuide
from reframe_env.dialects.wording import load_prompts
from reframe_env.rules.actions import Action, Answer, CropImage, Move, SelectFrames
from reframe_env.rules.answers import BOX_OPENING, boxed
from reframe_env.rules.attempt import Attempt, Call, Picture
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import TOOLS, Episode


class QwenDialect(Dialect):
    """Its calls are on the rules' own grid, so reading and writing them needs no episode."""

    stop = (qwen_calls.CLOSE,)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.prompts = load_prompts(settings.prompts)
        self.schemas = {
            mode: tuple(json.dumps(self._schema(tool)) for tool in TOOLS[mode]) for mode in TOOLS
        }
        self._system = {mode: self._system_parts(mode) for mode in TOOLS}

    def read(self, action: Action, episode: Episode | None = None) -> Move:
        """Return any action as the rules take it. Text after the first call, or past the size limit, is discarded."""
        match action:
            case Move():
                return action
            case CropImage() | SelectFrames():
                return self.read(qwen_calls.write_block(action.as_call()))
            case Answer():
                return Move(self.write(action))
        reply = as_reply(action, self.settings)
        if block := qwen_calls.find_block(reply.text):
            return Move(
                reply.text[: block[1]],
                qwen_calls.parse_block(reply.text[slice(*block)]),
                reply.finish,
            )
        return Move(reply.text, None, reply.finish)

    def write(self, action: Call | Answer, episode: Episode | None = None) -> str:
        return (
            boxed(str(action.text))
            if isinstance(action, Answer)
            else qwen_calls.write_block(action)
        )

    def inject(self, text: str, call: Call) -> Repair:
        """Swap a turn's call block for `call`, or append the call if there is no block."""
        block = qwen_calls.find_block(text)
        kept = text[: block[0]] if block else text.rstrip()
        if self.settings.cut_early_answer and (box := BOX_OPENING.search(kept)):
            kept = kept[: box.start()].rstrip()
            block = None
        return Repair(kept, "\n" if kept and not block else "", self.write(call), call)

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

    def _system_parts(self, mode: str) -> tuple[Part, ...]:
        settings = self.settings
        tools = TOOLS[mode]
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
        return tuple(filter(None, (guide and ToolGuide(guide + "\n\n"), Markup(instructions))))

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
            return [self.say("error_result", reason=attempt.reason)]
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
