"""The training loop. A step is five calls: roll out, grade, make targets, update, log.

It knows no algorithm by name. Every rank of a team runs this same loop, and a single process is a
team of one.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from reframe_agents import Rollouts, Turn
from reframe_agents.engines.engine import Engine, check_engine
from reframe_agents.engines.sampling import Sampling
from reframe_agents.models.model import Model
from reframe_agents.runtime.progress import progress_bar
from reframe_agents.scoring.scorer import Scorer
from reframe_algos.algorithms.base import Target
from reframe_algos.recipes.schema import Evaluation, Recipe
from reframe_algos.runs import checkpoint
from reframe_algos.runs.folder import RunFolder
from reframe_algos.team import ALONE, Team
from reframe_algos.training import guards, released
from reframe_algos.training.average import MovingAverage
from reframe_algos.training.batches import Batch, Batches
from reframe_algos.training.loading import load_models, start_sampler
from reframe_algos.training.metrics import Metrics, episode_metrics, timed
from reframe_algos.training.overlap import Overlap, remembering
from reframe_algos.training.player import Assignment, OwnTrajectories, Player, seed_globals
from reframe_algos.training.recorder import Recorder, State
from reframe_algos.training.resample import Graded, refill
from reframe_algos.training.resuming import find_start
from reframe_algos.training.rows import load_rows
from reframe_algos.training.sharing import gather_batch, share_targets
from reframe_algos.training.stopping import Stop, Stopped
from reframe_algos.training.teachers import TeacherModels
from reframe_algos.training.update import Update, score_turns
from reframe_algos.training.validation import validate


@dataclass(frozen=True)
class Rollout:
    """This rank's trajectories. They are `stale` if the weights have taken a step since."""

    assignment: Assignment
    trajectories: OwnTrajectories
    metrics: Metrics
    stale: bool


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
        self.team = team
        check_engine(recipe.engine, recipe.sampling, recipe.engine_options)

        rows, self.scored_rows = team.together(lambda: load_rows(recipe))
        self.algorithm = recipe.algorithm.for_rows(rows.samples, recipe.env)
        self.steps = recipe.steps_for(rows.count)
        folder = RunFolder(recipe)
        self.inputs = team.lead(lambda: folder.check_inputs(rows.samples, rows.groups))
        start = team.lead(lambda: find_start(folder, rows.count))
        scored_turns = team.lead(lambda: released.check_rows(folder, rows))
        self.progress = start.progress
        self.recorder = Recorder(folder, team, self.done, self.scored_rows)
        self._stop: Stop = lambda: False
        self._weights_are_whole = True

        self.model, self.frozen = load_models(recipe, start.weights, team)
        self.engine = start_sampler(recipe, self.model, team)
        self.player = Player(recipe, self.model, self.engine, team)
        self.rollouts = self.player.rollouts
        part = (team.rank, team.size)
        self.batches = Batches(rows, recipe.questions, recipe.seed, self.player.prepare, part)
        tree = recipe.prefix_tree and self.model.adapter.fast
        scorer = Scorer(recipe.sampling.temperature, tree, recipe.activation_checkpointing)
        self.scorer = team.layout.scorer(scorer)
        self.weights = list(self.model.trained_parameters().values())
        self.optimizer = recipe.optimizer.build(self.weights)
        self.overlap = Overlap(self.player)
        if start.checkpoint:
            checkpoint.restore_optimizer(start.checkpoint, self.model, self.optimizer)
            self.overlap.replies = checkpoint.read_replies(start.checkpoint)
        rate = self.algorithm.moving_average
        average = None if rate is None else MovingAverage(self.weights, self.optimizer, rate)
        self.teachers = TeacherModels(self.model, self.frozen, average)
        released.check_models(folder, scored_turns, self.rollouts, self.score)

    @property
    def done(self) -> int:
        """The number of optimiser steps taken."""
        return self.progress.step

    @property
    def is_over(self) -> bool:
        return self.done >= self.steps or self.progress.is_out_of(self.recipe.patience)

    @property
    def state(self) -> State:
        """All that a checkpoint holds."""
        return State(self.progress, self.model, self.optimizer, self.overlap.replies)

    def run(self, stop: Stop = lambda: False) -> None:
        """Train to the end and save the model. An error or a `stop` saves a checkpoint instead."""
        self._stop = stop
        with self.recorder.open(self.done, self.inputs):
            try:
                with closing(self.overlap):
                    self._train()
            except Stopped:
                self.recorder.save_stopped(self.state)
            except Exception:
                if self._weights_are_whole:  # which a failed optimiser step leaves half changed
                    self.recorder.save_after_error(self.state)
                raise
            else:
                self.recorder.save_finished(self.state)

    def _train(self) -> None:
        if self.is_over:
            return
        reuse = self.algorithm.updates_per_batch
        numbers = range(self.done // reuse, math.ceil(self.steps / reuse))
        name = self.recorder.folder.path.name
        bar = progress_bar(name, self.steps, self.done, quiet=not self.team.leads)
        with closing(self.batches.stream(numbers)) as batches, bar as show:
            if self.done == 0 and self.scored_rows and self.scored_rows.held_out:
                self.log(self.evaluate())
            for number in numbers:
                before = self.progress.model_copy()
                try:
                    self._train_on_batch(number, number == numbers[-1], batches, show)
                except Exception:
                    if self.done == before.step:  # the batch will come again, and count then
                        self.progress = before
                    raise
                if self.is_over:
                    return
                # Between batches, since a batch's later updates need its first log-probabilities.
                if before.step // self.recipe.save_every < self.done // self.recipe.save_every:
                    self.recorder.save(self.state)

    def _train_on_batch(
        self, number: int, is_last: bool, batches: Iterator[Batch], show: Callable[[int, str], None]
    ) -> None:
        metrics: Metrics = {}

        def next_batch() -> Batch:
            with timed(metrics, "data"):
                batch = self.team.together(lambda: next(batches))
                self.recorder.note_rows(batch)
            return batch

        rollout = self.roll_out(None if self.overlap.ready else next_batch())
        graded = self.grade(rollout)
        if self.algorithm.extra_rounds:
            graded = refill(graded, self.algorithm, self.team, partial(self._draw_more, number))
        if self.recipe.overlap and not is_last:
            assignment = self.player.assign(next_batch(), self.done + 1, self.steps)
            self.overlap.start(assignment, self.done, self._stop)
        targets = self.make_targets(graded)
        metrics |= graded.metrics | targets.metrics
        store = partial(
            self.recorder.store_batch, self.done + 1, graded.batch, targets.all, self.model.chat
        )
        is_stored = number % self.recipe.trajectories_every == 0 or is_last
        if is_stored:
            store()

        while self.done < (number + 1) * self.algorithm.updates_per_batch and not self.is_over:
            metrics |= self.update(targets)
            try:
                if self._is_time_to_evaluate():
                    metrics |= self.evaluate()
            finally:  # the step is taken, and will be saved even if that failed
                note = self.log(metrics)
            show(self.done, note)
            metrics = {}
        if self.is_over and not is_stored:  # it has stopped early, so this batch is its last
            store()

    def roll_out(self, batch: Batch | None, draw: int = 0) -> Rollout:
        """Play this rank's share of a batch, or with None take the one that was played ahead.

        Args:
            draw: From 1, for questions that refill a batch.
        """
        team = self.team
        if any(team.all_gather(self._stop())):
            raise Stopped
        stale = draw == 0 and any(team.all_gather(bool(self.overlap.replies)))
        if batch is None:
            assert self.overlap.ready
            assignment, played, metrics = self.overlap.ready
            self._count_rows(assignment)
        else:
            assignment = self.player.assign(batch, self.done, self.steps, draw)
            self._count_rows(assignment)
            policy = self.rollouts.policy
            if stale:  # the checkpoint holds its replies
                policy = remembering(policy, self.overlap.replies)
            metrics = {}
            with timed(metrics, "rollout"), self.player.playing(self.done, self.recipe.sampling):
                ended = team.together(lambda: self.player.play(assignment, policy, self._stop))
            played = self.player.unless_stopped(ended)
        if stale:  # so that it does not matter what has drawn from them since it was assigned
            seed_globals(assignment.seed)
        engine = self.recipe.engine
        team.together(lambda: guards.require_fresh(played.values(), self.done, engine, stale=stale))
        metrics = metrics | {"skipped_rows": len(assignment.skipped)}
        return Rollout(assignment, played, metrics, stale)

    def grade(self, rollout: Rollout) -> Graded:
        """Bring the batch's rewards together. Each answer was graded once, as its episode ended."""
        batch = gather_batch(self.team, rollout.trajectories)
        metrics = rollout.metrics
        if not self.algorithm.demonstrator:  # whose rewards say nothing about the model
            rewarded = self.team.together(lambda: self.algorithm.rewarded(batch.trajectories))
            batch = replace(batch, trajectories=rewarded)
            metrics = metrics | episode_metrics(rewarded) | self.algorithm.measure(rewarded)
        return Graded(batch, dict(rollout.assignment.rows), metrics, rollout.stale)

    def make_targets(self, graded: Graded) -> Targets:
        """Let the algorithm say what to learn from the batch, and share that between the ranks."""
        metrics: Metrics = {}
        with timed(metrics, "targets"):
            everything, own = share_targets(
                self.team, self.algorithm, graded.batch, self.score, self.rollouts
            )
            update = Update(
                own.targets,
                self.scorer,
                self.recipe.micro_batch_tokens,
                self.team,
                own.questions,
                stale=graded.stale,
                teachers=self.teachers,
            )
        return Targets(everything, update, metrics)

    def update(self, targets: Targets) -> Metrics:
        """Take one optimiser step, or pass it over if its loss or gradient is not finite."""
        settings = self.recipe.optimizer
        metrics = {"lr": settings.lr_at(self.done, self.steps, self.progress.optimizer_since)}
        with timed(metrics, "update"):
            metrics |= targets.own.backward(self.model, self.algorithm)
            norm = torch.nn.utils.clip_grad_norm_(self.weights, settings.max_grad_norm)
            metrics["grad_norm"] = self.team.layout.to_float(norm)
            metrics |= self.overlap.wait()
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
        metrics["seconds/update"] -= metrics.get("seconds/wait", 0)
        self.progress.step += 1
        self.overlap.advance()
        return metrics

    def log(self, metrics: Mapping[str, float]) -> str:
        """Record a step's metrics, and return the latest figures as a note for the progress bar."""
        return self.recorder.log(self.state, metrics)

    def evaluate(self) -> Metrics:
        """Score the model's own greedy play."""
        assert self.scored_rows
        metrics: Metrics = {}
        with timed(metrics, "eval"), self.player.playing(self.done, Sampling(temperature=0)):
            rollouts = Rollouts(self.engine, self.recipe.env, batch_size=self.recipe.rollout_batch)
            found = validate(rollouts, self.scored_rows, self.team, self.player.prepare)
        if self.algorithm.demonstrator:  # these are then the only episodes that the model plays
            folder = self.recorder.folder
            self.team.lead(lambda: folder.log_trajectories(self.done, found.trajectories))
        return metrics | found.metrics

    def score(self, name: str, turns: Sequence[Turn]) -> list[Tensor]:
        """Return each turn's log-probabilities under a frozen model, or the moving average."""
        with self.teachers.use(name) as model:
            return score_turns(self.scorer, model, turns, self.recipe.micro_batch_tokens)

    def close(self) -> None:
        self.engine.close()

    def _draw_more(self, number: int, draw: int, count: int, taken: Collection[int]) -> Graded:
        batch = self.team.together(lambda: self.batches.load_more(number, draw, count, taken))
        self.recorder.note_rows(batch)
        return self.grade(self.roll_out(batch, draw))

    def _count_rows(self, assignment: Assignment) -> None:
        usable = len(assignment.rows)
        skipped = assignment.skipped
        max_share = self.recipe.max_skipped_share
        guards.check_skipped_rows(self.progress, usable, skipped, max_share, say=self.team.leads)
        self.progress.rows_seen += usable + len(skipped)
        self.progress.rows_skipped += len(skipped)

    def _is_time_to_evaluate(self) -> bool:
        every = (self.recipe.eval or Evaluation()).every
        is_due = self.done % every == 0 or self.done == self.steps
        return is_due and self.scored_rows is not None
