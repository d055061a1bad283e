"""Property tests for a user's tool, in one call. Needs the `strategies` extra."""

import json
from collections import Counter
from typing import Any

from hypothesis import HealthCheck, given, note
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from reframe_env import strategies
from reframe_env.datasets import Data, load_dataset
from reframe_env.dialects.registry import load_dialect
from reframe_env.media.renderer import PillowRenderer
from reframe_env.rules import toolbox
from reframe_env.rules.actions import Move
from reframe_env.rules.attempt import Attempt, Call
from reframe_env.rules.episode import begin, step
from reframe_env.rules.rewards import reward_of
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import Episode, EpisodeSpec
from reframe_env.rules.tools import Tool, known
from reframe_env.tools.function import FAULTS, was_cut
from reframe_env.tools.running import ToolRunner
from reframe_env.turns import play_turn

__all__ = ["assert_tool_works"]

_ATTEMPT = TypeAdapter(Attempt)
_DRAWN = ("drawn:mix,size=tiny,rows=16", "drawn:brief,size=tiny,rows=4")
_ROWS_SEARCHED = 64


def assert_tool_works(
    tool: Tool | str, data: Data | None = None, *, examples: int = 100, **changes: Any
) -> None:
    """Fail a test, with the smallest call that shows it, unless a tool keeps these promises.

    - Bad arguments: no call makes it raise or run out of time. It may refuse.
    - Determinism: the same call gives the same result.
    - Bounds: its output fits the limits, and its canonical call runs and passes the gate.
    - Replay: a result that is stored and read again gives the same episode and reward.

    Args:
        tool: The tool, or its name as in `env.tools`.
        data: The rows to try it on. By default, drawn ones and grey ones of odd sizes.
        examples: How many calls to try. They are the same every time.
        changes: Other settings of the environment.
    """
    [entry] = Settings().replace(tools=[tool]).tools or ()
    settings = Settings().replace(**{"tools": [entry]} | changes)
    trial = _Trial(known(settings)[toolbox.find(entry).name], settings)

    @hypothesis_settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def keeps_its_promises(drawn: st.DataObject) -> None:
        episode = drawn.draw(episodes, label="episode")
        trial.check_canonical(episode)
        calls = strategies.tool_calls(entry, episode) | strategies.bad_calls(entry, episode)
        trial.check(episode, drawn.draw(calls, label="call"))

    episodes = trial.episodes(data)
    keeps_its_promises()
    if not trial.errors[None]:
        raise AssertionError(
            f"No call to {trial.tool.name} succeeded: {dict(trial.errors.most_common(3))}. Give "
            "rows on which it works as `data`, and bounds or a Literal for its arguments."
        )


class _Trial:
    """Checks calls to one tool.

    Attributes:
        errors: How many calls gave each error. Successes are counted under None.
    """

    def __init__(self, tool: Tool, settings: Settings) -> None:
        self.tool = tool
        self.settings = settings
        self.dialect = load_dialect(settings)
        self.runner = ToolRunner(PillowRenderer(settings))
        self.errors: Counter[str | None] = Counter()

    def episodes(self, data: Data | None) -> st.SearchStrategy[Episode]:
        """Return new episodes in which the tool is on offer."""
        found = [
            begin(EpisodeSpec(sample), self.settings)
            for rows in (_DRAWN if data is None else [data])
            for sample in load_dataset(rows, self.settings)[:_ROWS_SEARCHED]
        ]
        offering = [episode for episode in found if self.tool.name in episode.tools]
        if not offering:
            raise AssertionError(f"{self.tool.name} is not offered on any of these rows.")
        # By number, so that a failure's report does not print every row.
        rows = st.integers(0, len(offering) - 1).map(offering.__getitem__)
        if data is not None:
            return rows
        grey = strategies.samples(max_side_px=300).map(
            lambda sample: begin(EpisodeSpec(sample), self.settings)
        )
        return rows | grey.filter(lambda episode: self.tool.name in episode.tools)

    def check(self, episode: Episode, call: Call) -> Attempt:
        after = play_turn(episode, call, self.dialect, self.runner).after
        if after.done:  # the dialect cannot write this call, so a model could not make it
            return Attempt(call, error="unwritable")
        [attempt] = after.attempts
        self.errors[attempt.error] += 1
        note(f"result: {attempt.error or 'ok'} {attempt.reason or attempt.text!r:.200}")
        _require(
            attempt.error not in FAULTS,
            f"Bad arguments: {attempt.reason} Narrow the argument's type, or raise a Refusal.",
        )
        _require(
            attempt == self.runner(episode, attempt.call),
            "Determinism: the same call gave another result. Seed or sort what varies.",
        )
        _require(
            not was_cut(attempt),
            "Bounds: its output was cut. Return less, or raise tool_chars or tool_pictures.",
        )
        views = [picture.view for picture in attempt.pictures]
        shapes = [pixels.shape[1::-1] for pixels in self.runner.renderer.render(views)]
        _require(shapes == [view.size for view in views], "Bounds: a picture has another size.")
        if not attempt.pure:
            stored = json.dumps(_ATTEMPT.dump_python(attempt))
            again = step(
                episode, Move("", call, attempt=_ATTEMPT.validate_python(json.loads(stored)))
            )
            _require(
                json.dumps(_ATTEMPT.dump_python(again.attempts[0])) == stored
                and reward_of(again, 0.0) == reward_of(after, 0.0),
                "Replay: the stored result plays otherwise.",
            )
        return attempt

    def check_canonical(self, episode: Episode) -> None:
        if self.tool.pure or not self.tool.has_evidence(episode):
            return
        for call in self.tool.canonical(episode):
            attempt = self.check(episode, call)
            _require(
                attempt.error is None,
                f"Bounds: the canonical call {dict(call.arguments)} fails. {attempt.reason}",
            )
            keep, overlap = self.tool.review(episode, attempt, call)
            _require(keep, f"Bounds: the canonical call has an overlap of only {overlap}.")


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)
