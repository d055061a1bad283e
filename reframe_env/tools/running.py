"""Carrying out a call. This is the only place where a tool's `run` is called."""

from dataclasses import replace

from reframe_env.media.renderer import PillowRenderer
from reframe_env.rules.attempt import Attempt, Call, Refusal
from reframe_env.rules.state import Episode
from reframe_env.rules.tools import known, preview


class ToolRunner:
    """Runs calls. A tool that needs pixels reads them through `renderer`."""

    def __init__(self, renderer: PillowRenderer) -> None:
        self.renderer = renderer
        known(renderer.settings)  # a tool that cannot be imported is refused before any episode

    def __call__(self, episode: Episode, call: Call) -> Attempt:
        attempt = preview(episode, call)
        if attempt.pure or attempt.error:
            return attempt
        tool = known(episode.settings)[call.name]
        try:
            result = tool.run(episode, call.arguments, self.renderer.render)
        except Refusal as refusal:
            return replace(attempt, error=refusal.code, reason=refusal.reason, overlap=None)
        return replace(attempt, pictures=result.pictures, output=result.text)
