"""The training loop. A step is five calls: roll out, grade, make targets, update, log.

It knows no algorithm by name. Every rank of a team runs this same loop, and a single process is a
team of one.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from reframe_agents import Rollouts, Trajectory, Turn
from reframe_agents.engines.engine import ENGINES, Engine, check_engine
from reframe_agents.engines.sampling import Sampling
from reframe_agents.evaluation import require_answer
from reframe_agents.models.model import Model
from reframe_agents.models.segments import num_tokens
from reframe_agents.runtime.progress import progress_bar, stderr
from reframe_agents.runtime.seeds import derive_seed
from reframe_agents.scoring.scorer import Scorer
from reframe_algos.algorithms.base import Target
from reframe_algos.recipes.schema import Evaluation, Recipe
from reframe_algos.runs import checkpoint
from reframe_algos.runs.durable import whole_or_absent
from reframe_algos.runs.folder import RunFolder
from reframe_algos.team import ALONE, Team
from reframe_algos.training import guards
from reframe_algos.training.batches import Batch, Batches
from reframe_algos.training.loading import load_models, start_sampler
from reframe_algos.training.metrics import Metrics, episode_metrics, progress_note, timed
from reframe_algos.training.rows import load_rows
from reframe_algos.training.sharing import Gathered, balance, gather_batch, share_targets
from reframe_algos.training.stopping import Stop
from reframe_algos.training.update import Update, score_turns
from reframe_algos.training.validation import validate
from reframe_env import Episode, EpisodeSpec, Sample
from reframe_env.media.renderer import PillowRenderer


@dataclass(frozen=True)
class Rollout:
    """This rank's trajectories, by their places in the batch."""

    trajectories: dict[int, Trajectory]
    metrics: Metrics


@dataclass(frozen=True)
class Graded:
    """The whole batch with its rewards, and their means. Both are on the leader alone."""

    batch: Gathered
    metrics: Metrics


@dataclass(frozen=True)
class Targets:
    """What a batch teaches: `all` of it on the leader, and this rank's `own` part."""

    all: list[Target]
    own: Update
    metrics: Metrics


class Trainer:
    """A recipe's models and optimiser, as of the newest checkpoint in its folder."""

    def __init__(
        self,
        recipe: Recipe,
        team: Team = ALONE,
        start_sampler: Callable[[Recipe, Model, Team], Engine] = start_sampler,
    ) -> None:
        self.recipe = recipe
        self.algorithm = recipe.algorithm
        self.team = team
        self.folder = RunFolder(recipe)
        check_engine(recipe.engine, recipe.sampling, recipe.engine_options)

        rows, self.scored_rows = team.together(lambda: load_rows(recipe))
        part = (team.rank, team.size)
        self.batches = Batches(rows, recipe.questions, recipe.seed, self._prepare, part)
        self.steps = recipe.steps_for(rows.count)
        self.inputs = team.lead(lambda: self.folder.check_inputs(rows.samples, rows.groups))
        found = team.lead(lambda: checkpoint.newest_whole(self.folder.checkpoints))
        resume, self.progress = found or (None, checkpoint.Progress(step=0))
        if resume:
            guards.require_same_count(resume, self.progress, rows.count)
            self._say(f"Resuming from {resume}.")
        self.progress.rows = rows.count
        self._saved = self.done
        self._weights_are_whole = True
        self._latest: Metrics = {}

        self.model, self.frozen = load_models(recipe, resume, team)
        self.engine = start_sampler(recipe, self.model, team)
        player = self.algorithm.demonstrator or self.engine
        self.rollouts = Rollouts(
            player, recipe.env, chat=self.model.chat, batch_size=recipe.rollout_batch
        )
        renderer = self.model.vision.renderer
        if isinstance(renderer, PillowRenderer):
            # So that vLLM is given the pictures that were decoded ahead.
            self.rollouts.renderer = renderer
        tree = recipe.prefix_tree and self.model.adapter.fast
        scorer = Scorer(recipe.sampling.temperature, tree, recipe.activation_checkpointing)
        self.scorer = team.layout.scorer(scorer)
        self.weights = list(self.model.trained_parameters().values())
        self.optimizer = recipe.optimizer.build(self.weights)
        if resume:
            checkpoint.restore_optimizer(resume, self.model, self.optimizer)

    @property
    def done(self) -> int:
        """The number of optimiser steps taken."""
        return self.progress.step

    def run(self, stop: Stop = lambda: False) -> None:
        """Train to the end and save the model. An error or a `stop` saves a checkpoint instead."""
        self.team.lead(lambda: self.folder.start(self.done, self.inputs))
        try:
            if self.done < self.steps:
                self._train(stop)
            if self.done >= self.steps:
                self._save_model()
                return
        except Exception:
            self._save_after_error()
            raise
        self.save()
        self._say(
            f"Stopped after step {self.done} of {self.steps}. The same command goes on from there."
        )

    def _train(self, stop: Stop) -> None:
        recipe = self.recipe
        reuse = self.algorithm.updates_per_batch
        numbers = range(self.done // reuse, math.ceil(self.steps / reuse))
        bar = progress_bar(self.folder.path.name, self.steps, self.done, quiet=not self.team.leads)
        with closing(self.batches.stream(numbers)) as batches, bar as show:
            if self.done == 0 and self.scored_rows and self.scored_rows.held_out:
                self.log(self.evaluate())
            for number in numbers:
                first_step = self.done
                metrics: Metrics = {}
                with timed(metrics, "data"):
                    batch = self.team.together(lambda: next(batches))
                    self._note_rows(batch)

                rollout = self.roll_out(batch, stop)
                if rollout is None:
                    return
                graded = self.grade(rollout)
                targets = self.make_targets(graded)
                metrics |= rollout.metrics | graded.metrics | targets.metrics
                if number % recipe.trajectories_every == 0 or number == numbers[-1]:
                    self._store_batch(graded, targets)
                while self.done < min((number + 1) * reuse, self.steps):
                    metrics |= self.update(targets)
                    try:
                        if self._is_time_to_evaluate():
                            metrics |= self.evaluate()
                    finally:  # the step is taken, and will be saved even if that failed
                        note = self.log(metrics)
                    show(self.done, note)
                    metrics = {}

                # Between batches, since a batch's later updates need its first log-probabilities.
                is_due = first_step // recipe.save_every < self.done // recipe.save_every
                if is_due and self.done < self.steps:
                    self.save()

    def roll_out(self, batch: Batch, stop: Stop = lambda: False) -> Rollout | None:
        """Play this rank's share of a batch. If asked to `stop`, change nothing and return None."""
        team = self.team
        parts = team.all_gather(batch)
        if any(team.all_gather(stop())):
            return None
        samples = [sample for part in parts for sample in part.samples]
        skipped = [reason for part in parts for reason in part.skipped]
        guards.check_skipped_rows(
            self.progress, len(samples), skipped, self.recipe.max_skipped_share, say=team.leads
        )

        seed = derive_seed(self.recipe.seed, "episodes", self.done)
        _seed_globals(seed)
        metrics: Metrics = {"skipped_rows": len(skipped)}
        with timed(metrics, "rollout"), self._playing(self.recipe.sampling):
            played = team.together(lambda: self._play(samples, self._ranks(parts), seed, stop))
        if any(team.all_gather(stop())):
            return None
        self.progress.rows_seen += len(samples) + len(skipped)
        self.progress.rows_skipped += len(skipped)
        return Rollout(played, metrics)

    def grade(self, rollout: Rollout) -> Graded:
        """Bring the batch's rewards together. Each answer was graded once, as its episode ended."""
        batch = gather_batch(self.team, rollout.trajectories)
        if self.algorithm.demonstrator:  # whose rewards say nothing about the model
            return Graded(batch, {})
        rewarded = self.team.together(lambda: self.algorithm.rewarded(batch.trajectories))
        metrics = episode_metrics(rewarded) | self.algorithm.measure(rewarded)
        return Graded(replace(batch, trajectories=rewarded), metrics)

    def make_targets(self, graded: Graded) -> Targets:
        """Let the algorithm say what to learn from the batch, and share that between the ranks."""
        metrics: Metrics = {}
        with timed(metrics, "targets"):
            everything, own = share_targets(self.team, self.algorithm, graded.batch, self.score)
            update = Update(
                own.targets, self.scorer, self.recipe.micro_batch_tokens, self.team, own.questions
            )
        return Targets(everything, update, metrics)

    def update(self, targets: Targets) -> Metrics:
        """Take one optimiser step, or pass it over if its loss or gradient is not finite."""
        settings = self.recipe.optimizer
        metrics = {"lr": settings.lr_at(self.done, self.steps)}
        with timed(metrics, "update"):
            metrics |= targets.own.backward(self.model, self.algorithm)
            norm = torch.nn.utils.clip_grad_norm_(self.weights, settings.max_grad_norm)
            metrics["grad_norm"] = self.team.layout.to_float(norm)
            if math.isfinite(metrics["grad_norm"] + metrics["loss"]):
                for group in self.optimizer.param_groups:
                    group["lr"] = metrics["lr"]
                self._weights_are_whole = False
                self.optimizer.step()
                self._weights_are_whole = True
                self.progress.bad_steps = 0
            else:
                self.progress.bad_steps += 1
                suspects = targets.own.suspects()
                guards.check_bad_step(self.progress, self.steps, suspects, say=self.team.leads)
                metrics["skipped_step"] = 1
            self.optimizer.zero_grad()
        self.progress.step += 1
        return metrics

    def log(self, metrics: Mapping[str, float]) -> str:
        """Record a step's metrics, and return the latest figures as a note for the progress bar."""
        self.team.lead(lambda: self.folder.log(self.done, metrics))
        self._latest |= metrics
        return progress_note(self._latest)

    def evaluate(self) -> Metrics:
        """Score the model's own greedy play."""
        assert self.scored_rows
        metrics: Metrics = {}
        with timed(metrics, "eval"), self._playing(Sampling(temperature=0)):
            rollouts = Rollouts(self.engine, self.recipe.env, batch_size=self.recipe.rollout_batch)
            found = validate(rollouts, self.scored_rows, self.team, self._prepare)
        if self.algorithm.demonstrator:  # these are then the only episodes that the model plays
            self.team.lead(lambda: self.folder.log_trajectories(self.done, found.trajectories))
        return metrics | found.metrics

    def score(self, name: str, turns: Sequence[Turn]) -> list[Tensor]:
        """Return a frozen model's log-probabilities for each turn."""
        return score_turns(self.scorer, self.frozen[name], turns, self.recipe.micro_batch_tokens)

    def save(self) -> None:
        """Write a checkpoint, unless no step has been taken since the last one."""
        if self._saved == self.done:
            return
        self._saved = self.done  # first, so that a save that fails is not tried again
        self.team.lead(self.folder.flush)
        checkpoint.save_checkpoint(
            self.folder.checkpoints,
            self.progress,
            self.model,
            self.optimizer,
            self.recipe.keep_checkpoints,
            self.team,
        )

    def close(self) -> None:
        self.engine.close()

    def _save_model(self) -> None:
        self.team.lead(self.folder.flush)
        with whole_or_absent(self.folder.model, self.team) as scratch:
            checkpoint.save_model(scratch, self.model, self.team)

    def _save_after_error(self) -> None:
        """Keep the steps taken so far. The error that ended the run stays the one to be raised."""
        # Saving needs every rank, and weights that no failed optimiser step has left half changed.
        if self._saved == self.done or not self._weights_are_whole or not self.team.all_arrive():
            return
        try:
            self.save()
        except Exception as error:
            self._say(f"Step {self.done} could not be saved: {error}")
        else:
            self._say(f"Step {self.done} is saved. The same command goes on from there.")

    def _say(self, text: str) -> None:
        if self.team.leads:
            stderr.print(text)

    def _is_time_to_evaluate(self) -> bool:
        every = (self.recipe.eval or Evaluation()).every
        is_due = self.done % every == 0 or self.done == self.steps
        return is_due and self.scored_rows is not None

    def _note_rows(self, batch: Batch) -> None:
        parts = self.team.gather((batch.fingerprints, len(batch.skipped)))
        rows = {index: row for fingerprints, _ in parts for index, row in fingerprints.items()}
        skipped = sum(count for _, count in parts)
        self.team.lead(lambda: self.folder.inputs.note_batch(rows, skipped))

    def _store_batch(self, graded: Graded, targets: Targets) -> None:
        def store() -> None:
            trajectories = graded.batch.trajectories
            self.folder.log_batch(self.done + 1, trajectories, targets.all, self.model.chat)

        self.team.lead(store)

    def _prepare(self, sample: Sample) -> int:
        """Check that a question fits, decode its pictures, and return its tokens.

        Done ahead of the rollouts, so that a bad file is never blamed on the model.
        """
        require_answer(sample)
        episode = Episode(EpisodeSpec(sample, self.algorithm.mode), self.recipe.env)
        context = self.rollouts.context(episode, self.rollouts.dialect.conversation(episode, ()))
        self.model.vision.renderer.render(episode.originals)
        return num_tokens(context.segments)

    def _ranks(self, parts: Sequence[Batch]) -> dict[str, int]:
        """Return the rank that is to play each question."""
        tokens: Counter[str] = Counter()
        loaded_by = {}
        for rank, part in enumerate(parts):
            for sample, count in zip(part.samples, part.tokens, strict=True):
                tokens[sample.id] += count
                loaded_by[sample.id] = rank
        return balance(tokens, loaded_by, self.team.size)

    def _play(
        self, samples: Sequence[Sample], ranks: Mapping[str, int], seed: int, stop: Stop
    ) -> dict[int, Trajectory]:
        """Return this rank's trajectories, by their places in the batch."""
        # Every rank draws the whole batch's episodes, so they do not depend on the team's size.
        progress = self.done / self.steps
        specs = self.algorithm.episodes(samples, progress=progress, rng=random.Random(seed))
        if self.recipe.version > 1:
            # Or a video could only be cropped, and would be fined for it.
            specs = [spec.for_own_modality() for spec in specs]
        own = {
            place: spec
            for place, spec in enumerate(specs)
            if ranks.get(spec.sample.id, 0) == self.team.rank
        }
        trajectories = self.rollouts.play(
            list(own.values()), seed=seed, intervene=self.algorithm.intervene
        )
        played = dict(zip(own, takewhile(lambda _: not stop(), trajectories), strict=False))
        guards.require_fresh(played.values(), self.done, self.recipe.engine)
        return played

    @contextmanager
    def _playing(self, sampling: Sampling) -> Iterator[None]:
        with ExitStack() as whole, ExitStack() as playing:
            whole.enter_context(self.team.layout.whole(self.model))
            playing.enter_context(self.engine.playing(self.done, sampling))
            if ENGINES[self.recipe.engine].copies_weights:
                whole.close()
            yield


def _seed_globals(seed: int) -> None:
    """Seed the global generators, so that a user's algorithm or reward resumes exactly too."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
