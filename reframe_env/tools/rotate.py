"""`rotate`: a picture turned by right angles. It has no overlap."""

import random

from reframe_env.rules.attempt import Call, Picture, Refusal, ToolAction
from reframe_env.rules.geometry import GRID
from reframe_env.rules.state import Episode
from reframe_env.rules.tools import Arguments, Tool
from reframe_env.tools.targets import find_target, targets

_DEGREES = (90, 180, 270)


class Rotate(Tool):
    name = "rotate"
    description = "Return an image turned clockwise."
    parameters = {  # noqa: RUF012
        "type": "object",
        "properties": {
            "target_image": {"type": "integer", "description": "The number of the image to turn."},
            "degrees": {"type": "integer", "enum": list(_DEGREES)},
        },
        "required": ["target_image", "degrees"],
    }
    pure = True

    def check(self, episode: Episode, arguments: Arguments) -> tuple[Picture, ...]:
        target = find_target(episode, arguments.get("target_image"))
        degrees = arguments.get("degrees")
        if degrees not in _DEGREES:
            raise Refusal("bad_degrees", "Give degrees as 90, 180 or 270. The turn is clockwise.")
        view = target.view.turned(int(degrees))
        return (Picture(episode.next_id, view, target.root, target.root_box, (0, 0, GRID, GRID)),)

    def example(self, rng: random.Random, episode: Episode | None = None) -> ToolAction:
        arguments = {"target_image": rng.choice(targets(episode)), "degrees": rng.choice(_DEGREES)}
        return Call(self.name, arguments)
