"""Pixel-Reasoner and DeepEyes, which call one zoom tool in JSON."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from reframe_env.dialects.base import UNREADABLE
from reframe_env.dialects.qwen_calls import MAX_BRACKETS
from reframe_env.dialects.rivals.regions import Region, cut
from reframe_env.dialects.rivals.rival import Fields, Rival
from reframe_env.rules.answers import BOX_OPENING
from reframe_env.rules.attempt import Attempt, Picture, Refusal
from reframe_env.rules.geometry import GRID, enclose
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import Episode

_MAX_CHARS = 16384
_MAX_COORDINATE = 1e9


class PixelReasoner(Rival):
    """Pixel Reasoner's dialect. Boxes are padded fractions of an input or of an earlier crop."""

    name = "pixel-reasoner"
    tool = "crop_image_normalized"
    tags = ("tool_call",)
    stop = ("</tool_call>",)
    marker = BOX_OPENING
    padding = 0.1
    min_side_px = 28

    def run(self, tag: str, body: str, episode: Episode) -> Attempt:
        arguments = _read_arguments(body, self.tool, ("bbox_2d", "target_image"), self.settings)
        targets = self.inputs(episode)
        for picture in episode.returned:
            x1, y1, x2, y2 = picture.view.pixel_box
            targets.append(Region(picture.root, picture.view.pixel_box, (x2 - x1, y2 - y1)))
        target = _choose(targets, arguments.get("target_image"), "target_image")
        box = _read_box(arguments)
        sides = target.size * 2
        # As in the agent's own tool, a single 1.0 makes all four pixels.
        if all(value < 1 for value in box):
            box = [value * side for value, side in zip(box, sides, strict=True)]
        outwards = zip(box, sides, (-1, -1, 1, 1), strict=True)
        region = target.crop(
            [round(value + sign * self.padding * side) for value, side, sign in outwards]
        )
        if min(region.size) <= self.min_side_px:
            raise Refusal(
                "too_small",
                f"Both sides of a crop must be over {self.min_side_px} pixels. Ask for more.",
            )
        return cut(episode, [region])

    def spell(self, pictures: Sequence[Picture], episode: Episode) -> str:
        box = [
            min(0.999, round(value / GRID, 3))
            for value in enclose(picture.root_box for picture in pictures)
        ]
        return _write_call(self.tool, {"bbox_2d": box, "target_image": pictures[0].root})


class DeepEyes(Rival):
    """DeepEyes' dialect. Boxes are pixels of an input as it was shown."""

    name = "deepeyes"
    tool = "image_zoom_in_tool"
    tags = ("tool_call",)
    stop = ("</tool_call>",)
    sees_resized = True

    def run(self, tag: str, body: str, episode: Episode) -> Attempt:
        inputs = self.inputs(episode)
        known = ("bbox_2d", "label", "image_index") if len(inputs) > 1 else ("bbox_2d", "label")
        arguments = _read_arguments(body, self.tool, known, self.settings)
        target = _choose(inputs, arguments.get("image_index", 1), "image_index")
        return cut(episode, [target.crop(_read_box(arguments))])

    def spell(self, pictures: Sequence[Picture], episode: Episode) -> str:
        inputs = self.inputs(episode)
        root = pictures[0].root
        box = inputs[root - 1].locate(enclose(picture.view.pixel_box for picture in pictures))
        arguments: dict[str, Any] = {"bbox_2d": box}
        if len(inputs) > 1:
            arguments["image_index"] = root
        return _write_call(self.tool, arguments)

    def fields(self, episode: Episode) -> Fields:
        return {"index_schema": self.say("index_schema") if len(episode.sample.sources) > 1 else ""}


def _read_json(body: str, *, ignore_rest: bool) -> Any:
    """Return the JSON in a call's body, or None if there is none."""
    if len(body) > _MAX_CHARS or body.count("[") + body.count("{") > MAX_BRACKETS:
        return None
    try:
        if ignore_rest:
            return json.JSONDecoder().raw_decode(body.lstrip())[0]
        return json.loads(body)
    except ValueError:
        return None


def _read_arguments(
    body: str, tool: str, known: Sequence[str], settings: Settings
) -> Mapping[str, Any]:
    # DeepEyes can garble the closing tag, and then repeats the call until it gets one right.
    call = _read_json(body, ignore_rest=settings.lenient_rivals)
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        raise Refusal(
            UNREADABLE,
            'The call cannot be read. Write one JSON object with "name" and "arguments".',
        )
    if call["name"] != tool:
        raise Refusal("unknown_tool", f"There is no tool called {call['name'][:60]!r}. Use {tool}.")
    arguments = call.get("arguments")
    if not isinstance(arguments, dict) or not set(arguments) <= set(known):
        raise Refusal(
            "bad_arguments",
            f"Give the arguments as an object, with no keys but {', '.join(known)}.",
        )
    return arguments


def _read_box(arguments: Mapping[str, Any]) -> list[float]:
    box = arguments.get("bbox_2d")
    if (
        isinstance(box, list)
        and len(box) == 4
        and all(type(v) in (int, float) and abs(v) < _MAX_COORDINATE for v in box)
    ):
        return box
    raise Refusal("bad_boxes", "Give bbox_2d as four numbers: [x1, y1, x2, y2].")


def _choose(regions: Sequence[Region], number: object, key: str) -> Region:
    if type(number) is not int or not 1 <= number <= len(regions):
        raise Refusal(
            "bad_target",
            f"There is no such image. Give {key} as an integer from 1 to {len(regions)}.",
        )
    return regions[number - 1]


def _write_call(tool: str, arguments: Mapping[str, Any]) -> str:
    return f"<tool_call>\n{json.dumps({'name': tool, 'arguments': arguments})}\n</tool_call>"
