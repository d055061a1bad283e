"""Playing for the page. The page keeps the turns and sends them all each time, so any number of tabs can play."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import BaseModel, Field

from reframe_agents import Policy, Rollouts, Trajectory
from reframe_cli.play.swaps import Swap, swap_pictures
from reframe_env import (
    Answer,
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
from reframe_env.rules.episode import step
from reframe_env.rules.gate import Verdict, review

Text = Annotated[str, Field(max_length=2**20)]


class Setup(BaseModel, frozen=True, extra="forbid"):
    """What the page's switches say.

    Attributes:
        mix: Offer both tools on a video.
        question: Asked of the person's own file, with `answer` as the right one. Rows keep their own.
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
        one = len(self.boxes) == 1
        return (
            CropImage(self.target, self.boxes[0])
            if one
            else CropImage(self.target, bboxes_2d=self.boxes)
        )


class Select(BaseModel, extra="forbid"):
    frames: list[int]

    def action(self) -> Action:
        return SelectFrames(self.frames)


class Final(BaseModel, extra="forbid"):
    answer: Text

    def action(self) -> Action:
        return Answer(self.answer)


class Written(BaseModel, extra="forbid"):
    text: Text

    def action(self) -> Action:
        return self.text


@dataclass(frozen=True)
class Played:
    """A turn: the state `before` it, the move that was `proposed`, the gate's verdict, and the move that was `made`."""

    before: Episode
    proposed: Move
    verdict: Verdict
    made: Move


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
        self._model_busy = threading.Lock()
        self._watched: dict[Setup, Trajectory] = {}

    def play(self, setup: Setup, actions: Iterable[Action]) -> tuple[Episode, list[Played]]:
        episode = Episode(self._spec(setup), self.settings)
        turns = []
        for action in actions:
            proposed = self.dialect.read(action, episode)
            verdict = self._review(setup, episode, proposed)
            made = (
                self.dialect.inject(proposed.text, verdict.replacement).move
                if verdict.replacement
                else proposed
            )
            turns.append(Played(episode, proposed, verdict, made))
            episode = step(episode, made)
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
                    intervene=lambda episode, move: self._review(setup, episode, move).replacement,
                )
                self._watched = {setup: trajectory}
            return self._watched[setup]

    def swap(self, setup: Setup) -> list[Swap]:
        trajectory = self.watch(setup)
        with self._model_busy:
            return swap_pictures(self.rollouts, trajectory, self.seed)

    def _review(self, setup: Setup, episode: Episode, move: Move) -> Verdict:
        return (
            review(episode, move) if setup.gate and self.dialect.repairs else Verdict(armed=False)
        )

    def _spec(self, setup: Setup) -> EpisodeSpec:
        if not 0 <= setup.index < len(self.samples):
            raise InputError(
                f"There is no question {setup.index + 1}. Choose from 1 to {len(self.samples)}."
            )
        sample = self.samples[setup.index]
        if self.own_file:
            answers = tuple(filter(None, [setup.answer.strip()]))
            sample = replace(
                sample, question=setup.question.strip() or sample.question, answers=answers
            )
        return EpisodeSpec(
            sample, "mix" if setup.mix and sample.modality == "video" else None, setup.drop
        )
