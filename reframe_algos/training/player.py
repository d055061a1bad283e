"""Playing a batch: which episodes, on which rank, and with which weights."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass

import numpy as np
import torch

from reframe_agents import Policy, Rollouts, Trajectory
from reframe_agents.engines.engine import ENGINES, Engine
from reframe_agents.engines.sampling import Sampling
from reframe_agents.evaluation import require_answer
from reframe_agents.models.model import Model
from reframe_agents.models.segments import num_tokens
from reframe_agents.runtime.seeds import derive_seed
from reframe_algos.recipes.schema import Recipe
from reframe_algos.team import Team
from reframe_algos.training.batches import Batch
from reframe_algos.training.sharing import balance
from reframe_algos.training.stopping import Stop, Stoppable, Stopped
from reframe_env import Episode, EpisodeSpec, Sample
from reframe_env.media.renderer import PillowRenderer

OwnTrajectories = dict[int, Trajectory]
"""One rank's trajectories, by their places in the batch."""


@dataclass(frozen=True)
class Assignment:
    """The episodes that this rank is to play, and the rows of the whole batch.

    Attributes:
        specs: By their places in the batch.
        rows: The id and the index of each usable question.
        skipped: Why each other row cannot be used.
    """

    specs: dict[int, EpisodeSpec]
    seed: int
    rows: list[tuple[str, int]]
    skipped: list[str]


class Player:
    """A rank's engine, and the episodes that it plays."""

    def __init__(self, recipe: Recipe, model: Model, engine: Engine, team: Team) -> None:
        self.recipe = recipe
        self.model = model
        self.engine = engine
        self.team = team
        policy = recipe.algorithm.demonstrator or engine
        self.rollouts = Rollouts(
            policy, recipe.env, chat=model.chat, batch_size=recipe.rollout_batch
        )
        renderer = model.vision.renderer
        if isinstance(renderer, PillowRenderer):
            # So that vLLM is given the pictures that were decoded ahead.
            self.rollouts.renderer = renderer

    def prepare(self, sample: Sample) -> int:
        """Check that a question fits, decode its pictures, and return its tokens.

        Done ahead of the rollouts, so that a bad file is never blamed on the model.
        """
        if self.recipe.algorithm.needs_answers:
            require_answer(sample)
        episode = Episode(EpisodeSpec(sample, self.recipe.algorithm.mode), self.recipe.env)
        context = self.rollouts.context(episode, self.rollouts.dialect.conversation(episode, ()))
        self.model.vision.renderer.render(episode.originals)
        return num_tokens(context.segments)

    def assign(self, batch: Batch, step: int, steps: int, draw: int = 0) -> Assignment:
        """Share out the episodes of the batch that follows `step`, or of a `draw` to refill it."""
        parts = self.team.all_gather(batch)
        samples = [sample for part in parts for sample in part.samples]
        indices = [index for part in parts for index in part.indices]
        seed = derive_seed(self.recipe.seed, "episodes", step)
        if draw:
            seed = derive_seed(seed, draw)
        seed_globals(seed)

        # Every rank draws the whole batch's episodes, so they do not depend on the team's size.
        specs = self.team.together(
            lambda: self.recipe.algorithm.episodes(
                samples, progress=step / steps, rng=random.Random(seed)
            )
        )
        if self.recipe.version > 1:
            # Or a video could only be cropped, and would be fined for it.
            specs = [spec.for_own_modality() for spec in specs]
        ranks = self._ranks(parts)
        own = {
            place: spec
            for place, spec in enumerate(specs)
            if ranks.get(spec.sample.id, 0) == self.team.rank
        }
        rows = [(sample.id, index) for sample, index in zip(samples, indices, strict=True)]
        return Assignment(own, seed, rows, [reason for part in parts for reason in part.skipped])

    @contextmanager
    def playing(self, version: int, sampling: Sampling) -> Iterator[None]:
        """Have the engine play with the model's weights as they are now."""
        with ExitStack() as whole, ExitStack() as playing:
            whole.enter_context(self.team.layout.whole(self.model))
            playing.enter_context(self.engine.playing(version, sampling))
            if self.recipe.engine_workers or ENGINES[self.recipe.engine].copies_weights:
                whole.close()
            yield

    def play(self, assignment: Assignment, policy: Policy, stop: Stop) -> OwnTrajectories | None:
        """Play this rank's episodes, or return None if asked to stop. No other rank takes part."""
        rollouts = copy(self.rollouts)
        rollouts.policy = Stoppable(policy, stop)
        specs = assignment.specs
        trajectories = rollouts.play(
            list(specs.values()), seed=assignment.seed, intervene=self.recipe.algorithm.intervene
        )
        try:
            return dict(zip(specs, trajectories, strict=True))
        except Stopped:
            return None

    def unless_stopped(self, played: OwnTrajectories | None) -> OwnTrajectories:
        """Return what `play` did, or raise `Stopped` on every rank if any has stopped."""
        has_stopped = self.team.all_gather(played is None)
        if played is None or any(has_stopped):
            raise Stopped
        return played

    def _ranks(self, parts: Sequence[Batch]) -> dict[str, int]:
        """Return the rank that is to play each question."""
        tokens: Counter[str] = Counter()
        loaded_by = {}
        for rank, part in enumerate(parts):
            for sample, count in zip(part.samples, part.tokens, strict=True):
                tokens[sample.id] += count
                loaded_by[sample.id] = rank
        return balance(tokens, loaded_by, self.team.size)


def seed_globals(seed: int) -> None:
    """Seed the global generators, so that a user's algorithm or reward resumes exactly too."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
