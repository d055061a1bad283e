"""Playing for the page. It sends all its turns each time, so any number of tabs can play."""

import json
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated

from cachetools import LRUCache
from pydantic import BaseModel, Field, JsonValue

from reframe_agents import Policy, Rollouts, Trajectory
from reframe_cli.play.swaps import Swap, swap_pictures
from reframe_env import (
    Answer,
    Call,
    CropImage,
    Episode,
    EpisodeSpec,
    InputError,
    Move,
    Sample,
    SelectFrames,
    Settings,
)
from reframe_env.graders.registry import with_grades
from reframe_env.rules.actions import Action
from reframe_env.rules.attempt import Attempt
from reframe_env.rules.episode import begin
from reframe_env.rules.gate import Verdict, review
from reframe_env.turns import Played, play_turn

Text = Annotated[str, Field(max_length=2**20)]
Reviewed = tuple[Played, Verdict]
_KEPT_RESULTS = 256


class Setup(BaseModel, frozen=True, extra="forbid"):
    """What the page's switches say.

    Attributes:
        mix: Offer both tools on a video.
        question: Asked of the person's own file, with `answer` as the right one.
    """

    index: int = 0
    drop: bool = False
    gate: bool = False
    mix: bool = False
    question: Text = ""
    answer: Text = ""


class Crop(BaseModel, extra="forbid"):
    target: int
    boxes: list[list[int]]

    def action(self) -> Action:
        if len(self.boxes) == 1:
            return CropImage(self.target, self.boxes[0])
        return CropImage(self.target, bboxes_2d=self.boxes)


class Select(BaseModel, extra="forbid"):
    frames: list[int]

    def action(self) -> Action:
        return SelectFrames(self.frames)


class Called(BaseModel, extra="forbid"):
    name: Text
    arguments: dict[str, JsonValue]

    def action(self) -> Action:
        return Call(self.name, self.arguments)


class Final(BaseModel, extra="forbid"):
    answer: Text

    def action(self) -> Action:
        return Answer(self.answer)


class Written(BaseModel, extra="forbid"):
    text: Text

    def action(self) -> Action:
        return self.text


class Game:
    """Questions, and the model that can be watched on them."""

    def __init__(
        self,
        samples: Sequence[Sample],
        settings: Settings,
        policy: Policy,
        *,
        model: str,
        seed: int,
        own_file: bool,
    ) -> None:
        self.samples = samples
        self.settings = settings
        self.model = model
        self.seed = seed
        self.own_file = own_file
        self.rollouts = Rollouts(policy, settings)
        self.dialect = self.rollouts.dialect
        self._run_tool = self.rollouts.runner
        self.rollouts.runner = self._run_once
        self._results: LRUCache[tuple[Episode, str], Attempt] = LRUCache(_KEPT_RESULTS)
        self._tool_busy = threading.Lock()
        self._model_busy = threading.Lock()
        self._watched: dict[Setup, Trajectory] = {}

    def play(self, setup: Setup, actions: Iterable[Action]) -> tuple[Episode, list[Reviewed]]:
        episode = begin(self._spec(setup), self.settings)
        intervene = partial(self._replacement, setup)
        turns = []
        for action in actions:
            played = play_turn(episode, action, self.dialect, self._run_once, intervene)
            turns.append((played, self._review(setup, episode, played.proposed)))
            episode = played.after
        if episode.done:
            [episode] = with_grades([episode], self.rollouts.grader)
        return episode, turns

    def watch(self, setup: Setup) -> Trajectory:
        """Return the model's episode. The last one is kept, for its swaps."""
        with self._model_busy:
            if setup not in self._watched:
                (trajectory,) = self.rollouts.play(
                    [self._spec(setup)],
                    seed=self.seed,
                    intervene=partial(self._replacement, setup),
                )
                self._watched = {setup: trajectory}
            return self._watched[setup]

    def swap(self, setup: Setup) -> list[Swap]:
        trajectory = self.watch(setup)
        with self._model_busy:
            return swap_pictures(self.rollouts, trajectory, self.seed)

    def _review(self, setup: Setup, episode: Episode, move: Move) -> Verdict:
        if setup.gate and self.dialect.repairs:
            return review(episode, move)
        return Verdict(armed=False)

    def _replacement(self, setup: Setup, episode: Episode, move: Move) -> Call | None:
        return self._review(setup, episode, move).replacement

    def _run_once(self, episode: Episode, call: Call) -> Attempt:
        """Every request plays the earlier turns again, and must not run their tools again."""
        key = episode, json.dumps([call.name, call.arguments])
        with self._tool_busy:
            if key not in self._results:
                self._results[key] = self._run_tool(episode, call)
            return self._results[key]

    def _spec(self, setup: Setup) -> EpisodeSpec:
        if not 0 <= setup.index < len(self.samples):
            raise InputError(
                f"There is no question {setup.index + 1}. Choose from 1 to {len(self.samples)}."
            )
        sample = self.samples[setup.index]
        if self.own_file:
            question = setup.question.strip() or sample.question
            answer = setup.answer.strip()
            sample = replace(sample, question=question, answers=(answer,) if answer else ())
        is_mixed = setup.mix and sample.modality == "video"
        return EpisodeSpec(sample, "mix" if is_mixed else None, setup.drop)
