"""The training loop: play episodes, make targets, take steps. It knows no algorithm by name.

Every rank of a team runs this same loop, and a single process is a team of one.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from reframe_agents import Rollouts, Trajectory, Turn
from reframe_agents.engines.engine import Engine, check_engine
from reframe_agents.engines.sampling import Sampling
from reframe_agents.evaluation.predictions import Asker, require_answer
from reframe_agents.evaluation.scores import ask_rows, scores_of
from reframe_agents.models.model import Model
from reframe_agents.models.segments import num_tokens
from reframe_agents.runtime.progress import progress_bar, stderr
from reframe_agents.runtime.seeds import derive_seed
from reframe_agents.scoring.scorer import Scorer
from reframe_algos.recipes.schema import Recipe
from reframe_algos.runs import checkpoint
from reframe_algos.runs.durable import whole_or_absent
from reframe_algos.runs.folder import RunFolder
from reframe_algos.team import ALONE, Team
from reframe_algos.training import guards
from reframe_algos.training.batches import Batch, Batches
from reframe_algos.training.loading import load_models, start_sampler
from reframe_algos.training.metrics import episode_metrics, timed
from reframe_algos.training.sharing import Lesson, balance, make_lesson
from reframe_algos.training.stopping import Stop
from reframe_algos.training.update import Update, score_turns
from reframe_env import Episode, EpisodeSpec, InputError, Sample, load_dataset
from reframe_env.media.renderer import PillowRenderer

_SHOWN = {"reward/total": "reward", "reward/answer": "right", "call_rate": "calls"}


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
        samples, self.held_out = team.together(self._load_data)
        self.batches = Batches(
            samples, recipe.questions, recipe.seed, self._prepare, (team.rank, team.size)
        )
        self.steps = recipe.steps_for(len(samples))
        found = team.lead(lambda: checkpoint.newest_whole(self.folder.checkpoints))
        resume, self.progress = found or (None, checkpoint.Progress(step=0))
        if resume and team.leads:
            guards.announce_resume(resume, self.progress, len(samples))
        self.progress.rows = len(samples)
        self._saved = self.done

        self.model, self.frozen = load_models(recipe, resume, team)
        self.engine = start_sampler(recipe, self.model, team)
        player = self.algorithm.demonstrator or self.engine
        self.rollouts = Rollouts(
            player, recipe.env, chat=self.model.chat, batch_size=recipe.rollout_batch
        )
        if isinstance(renderer := self.model.vision.renderer, PillowRenderer):
            self.rollouts.renderer = (
                renderer  # so that vLLM is given the pictures that were decoded ahead
            )
        tree = recipe.prefix_tree and self.model.adapter.fast
        self.scorer = team.layout.scorer(
            Scorer(recipe.sampling.temperature, tree, recipe.activation_checkpointing)
        )
        self.weights = list(self.model.trained_parameters().values())
        self.optimizer = recipe.optimizer.build(self.weights)
        if resume:
            checkpoint.restore_optimizer(resume, self.model, self.optimizer)

    @property
    def done(self) -> int:
        return self.progress.step

    def run(self, stop: Stop = lambda: False) -> None:
        """Train to the end and save the model, or save a checkpoint once any rank is asked to `stop`."""
        recipe = self.recipe
        team = self.team
        folder = self.folder
        reuse = self.algorithm.updates_per_batch
        numbers = range(self.done // reuse, math.ceil(self.steps / reuse))
        team.lead(lambda: folder.start(self.done))
        bar = progress_bar(folder.path.name, self.steps, self.done, quiet=not team.leads)
        with closing(self.batches.stream(numbers)) as batches, bar as report:
            if self.held_out and not self.done:
                self._log(self.evaluate())
            for number in numbers:
                metrics: dict[str, float] = {}
                before = self.done
                with timed(metrics, "data"):
                    batch = next(batches)
                try:
                    collected = self.collect(batch, metrics, stop)
                except InputError:  # the weights are as the last step left them
                    if team.all_arrive():
                        self.save()
                    raise
                if not collected:
                    self._save_and_say()
                    return
                lesson, update = collected
                if number % recipe.trajectories_every == 0 or number == numbers[-1]:
                    self._log_trajectories(lesson)
                note = "  ".join(
                    f"{label} {metrics[key]:.2f}" for key, label in _SHOWN.items() if key in metrics
                )
                for _ in range(min(reuse, self.steps - before)):
                    metrics |= self.step(update)
                    if recipe.eval and (
                        self.done % recipe.eval.every == 0 or self.done == self.steps
                    ):
                        metrics |= self.evaluate()
                    self._log(metrics)
                    report(self.done, f"{note}  loss {metrics['loss']:.3g}")
                    metrics = {}
                # Only between batches: a batch's later updates need the log-probabilities from its first.
                if (
                    before // recipe.save_every < self.done // recipe.save_every
                    and self.done < self.steps
                ):
                    self.save()
        team.lead(folder.flush)
        with whole_or_absent(folder.model, team) as scratch:
            checkpoint.save_model(scratch, self.model, team)

    def collect(
        self, batch: Batch, metrics: dict[str, float], stop: Stop = lambda: False
    ) -> tuple[Lesson, Update] | None:
        """Play a batch and work out what to learn from it, adding what is measured to `metrics`.

        Returns None if asked to `stop`, with nothing changed, so that the batch can be played again.
        """
        team = self.team
        parts = self.team.gather(batch)
        if any(team.gather(stop())):
            return None
        seed = derive_seed(self.recipe.seed, "episodes", self.done)
        _seed_globals(seed)
        samples = [sample for part in parts for sample in part.samples]
        skipped = [reason for part in parts for reason in part.skipped]
        guards.check_skipped_rows(
            self.progress, len(samples), skipped, self.recipe.max_skipped_share, say=team.leads
        )
        with timed(metrics, "rollout"), self._playing(self.recipe.sampling):
            played = team.together(lambda: self._play(samples, self._ranks(parts), seed, stop))
        if any(team.gather(stop())):
            return None
        with timed(metrics, "targets"):
            lesson = make_lesson(team, self.algorithm, played, self.score)
            questions = [question for question, _ in lesson.own]
            targets = [target for _, target in lesson.own]
            update = Update(targets, self.scorer, self.recipe.micro_batch_tokens, team, questions)
        self.progress.rows_seen += len(samples) + len(skipped)
        self.progress.rows_skipped += len(skipped)
        metrics |= episode_metrics(lesson.trajectories) | {"skipped_rows": len(skipped)}
        return lesson, update

    def step(self, update: Update) -> dict[str, float]:
        """Take one optimiser step, or pass it over if its loss or gradient is not finite."""
        metrics = {"lr": self.recipe.optimizer.lr_at(self.done, self.steps)}
        with timed(metrics, "update"):
            metrics |= update.backward(self.model, self.algorithm)
            norm = torch.nn.utils.clip_grad_norm_(self.weights, self.recipe.optimizer.max_grad_norm)
            metrics["grad_norm"] = self.team.layout.number(norm)
            if math.isfinite(metrics["grad_norm"] + metrics["loss"]):
                for group in self.optimizer.param_groups:
                    group["lr"] = metrics["lr"]
                self.optimizer.step()
                self.progress.bad_steps = 0
            else:
                self.progress.bad_steps += 1
                guards.check_bad_step(
                    self.progress, self.steps, update.suspects(), say=self.team.leads
                )
                metrics["skipped_step"] = 1
            self.optimizer.zero_grad()
        self.progress.step += 1
        return metrics

    def evaluate(self) -> dict[str, float]:
        recipe = self.recipe
        team = self.team
        metrics: dict[str, float] = {}
        with timed(metrics, "eval"), self._playing(Sampling(temperature=0)):
            asker = Asker(Rollouts(self.engine, recipe.env, batch_size=recipe.rollout_batch))
            own = range(len(self.held_out))[: recipe.eval.limit if recipe.eval else None][
                team.rank :: team.size
            ]
            parts = team.gather(team.together(lambda: ask_rows(asker, self.held_out, own)))
            scores = scores_of([row for part in parts for row in part], recipe.env)
        return metrics | {
            f"eval/{key}": value for key, value in scores.items() if isinstance(value, float)
        }

    def score(self, name: str, turns: Sequence[Turn]) -> list[Tensor]:
        return score_turns(self.scorer, self.frozen[name], turns, self.recipe.micro_batch_tokens)

    def save(self) -> None:
        """Write a checkpoint, unless no step has been taken since the last one."""
        if self._saved == self.done:
            return
        self.team.lead(self.folder.flush)
        checkpoint.save_checkpoint(
            self.folder.checkpoints,
            self.progress,
            self.model,
            self.optimizer,
            self.recipe.keep_checkpoints,
            self.team,
        )
        self._saved = self.done

    def close(self) -> None:
        self.engine.close()

    def _save_and_say(self) -> None:
        self.save()
        if self.team.leads:
            stderr.print(
                f"Stopped after step {self.done} of {self.steps}. The same command goes on from there."
            )

    def _log(self, metrics: Mapping[str, float]) -> None:
        self.team.lead(lambda: self.folder.log(self.done, metrics))

    def _log_trajectories(self, lesson: Lesson) -> None:
        step = self.done + 1
        chat = self.model.chat
        self.team.lead(
            lambda: self.folder.log_trajectories(step, lesson.trajectories, lesson.targets, chat)
        )

    def _load_data(self) -> tuple[Sequence[Sample], Sequence[Sample]]:
        recipe = self.recipe
        samples = load_dataset(recipe.data, recipe.env, media_root=recipe.media_root)
        return samples, load_dataset(
            recipe.eval.data, recipe.env, media_root=recipe.media_root
        ) if recipe.eval else ()

    def _prepare(self, sample: Sample) -> int:
        """Check that a question fits and decode its pictures, so that a bad file is never blamed on the model."""
        require_answer(sample)
        episode = Episode(EpisodeSpec(sample, self.algorithm.mode), self.recipe.env)
        context = self.rollouts.context(episode, self.rollouts.dialect.conversation(episode, ()))
        self.model.vision.renderer.render(episode.originals)
        return num_tokens(context.segments)

    def _ranks(self, parts: Sequence[Batch]) -> dict[str, int]:
        tokens: Counter[str] = Counter()
        for part in parts:
            for sample, count in zip(part.samples, part.tokens, strict=True):
                tokens[sample.id] += count
        loaded_by = {sample.id: rank for rank, part in enumerate(parts) for sample in part.samples}
        return balance(tokens, loaded_by, self.team.size)

    def _play(
        self, samples: Sequence[Sample], ranks: Mapping[str, int], seed: int, stop: Stop
    ) -> dict[int, Trajectory]:
        """Return this rank's trajectories, by their places in the batch."""
        specs = self.algorithm.episodes(
            samples, progress=self.done / self.steps, rng=random.Random(seed)
        )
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
            if self.recipe.engine != "transformers":  # it has copied the weights
                whole.close()
            yield


def _seed_globals(seed: int) -> None:
    """Nothing of ours draws from these, but a user's algorithm or reward may, and must resume exactly too."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
