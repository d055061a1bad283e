"""Playing episodes with a policy. Each advances as soon as its own reply is there."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from reframe_agents.jobs import Job, batched, run_jobs
from reframe_agents.models.segments import num_tokens, visuals_in
from reframe_agents.policy import Context, Policy, Request, chat_of, replies_in_order
from reframe_agents.runtime.seeds import derive_seed
from reframe_agents.trajectory import Mark, StopReason, Trajectory, Turn
from reframe_env import (
    ContextTooLongError,
    Episode,
    EpisodeSpec,
    Message,
    Move,
    Reply,
    Sample,
    Settings,
)
from reframe_env.dialects.messages import join_turns
from reframe_env.dialects.registry import load_dialect
from reframe_env.graders.registry import load_grader, with_grades
from reframe_env.media.renderer import PillowRenderer
from reframe_env.rules.episode import begin, step
from reframe_env.rules.rewards import reward_of
from reframe_env.tools.running import ToolRunner
from reframe_env.turns import Intervention, Played, Runner, play_turn

if TYPE_CHECKING:
    from reframe_agents.models.chat import Chat

_OUT_OF_TOKENS = Move("", finish="length")


class Rollouts:
    """Plays episodes, `batch_size` at a time. The next starts as soon as one has finished.

    Args:
        chat: The tokenizer's side of a model; by default the policy's own `chat`, if it has one.
            With it, turns hold their tokens, and those of a policy that gives only text are
            marked as injected.
    """

    def __init__(
        self,
        policy: Policy,
        settings: Settings,
        *,
        chat: "Chat | None" = None,
        batch_size: int = 64,
    ) -> None:
        self.policy = policy
        self.settings = settings
        self.batch_size = batch_size
        self.chat: Chat | None = chat or chat_of(policy)
        self.context_limit = (
            self.chat.context_limit(settings) if self.chat else settings.context_tokens
        )
        self.dialect = load_dialect(settings)
        self.grader = load_grader(settings)
        self.renderer = PillowRenderer(settings)
        self.runner: Runner = ToolRunner(self.renderer)

    def play(
        self, specs: Sequence[EpisodeSpec], *, seed: int = 0, intervene: Intervention | None = None
    ) -> Iterator[Trajectory]:
        """Yield a trajectory for each spec, in order. `intervene` may replace a turn's call."""
        if intervene and not self.dialect.repairs:
            self._refuse_repairs(specs, intervene)
        jobs = self._jobs(specs, seed, intervene)
        with closing(run_jobs(self.policy, jobs, slots=self.batch_size)) as finished:
            for batch in batched(finished, self.batch_size):
                yield from self.trajectories(batch)

    def start(
        self,
        spec: EpisodeSpec,
        *,
        seed: int = 0,
        repeat: int = 0,
        intervene: Intervention | None = None,
    ) -> "Playing":
        """Begin an episode, the very one that `play` would.

        Args:
            repeat: How many episodes on the same question come before this one.
        """
        return Playing(self, spec, derive_seed(seed, spec.sample.id, repeat), intervene)

    def trajectories(self, finished: Sequence["Playing"]) -> list[Trajectory]:
        """Return the trajectories of finished episodes, from one call of the grader."""
        graded = with_grades([playing.episode for playing in finished], self.grader)
        return [
            playing.trajectory(episode.grade)
            for playing, episode in zip(finished, graded, strict=True)
        ]

    def context(
        self, episode: Episode, messages: tuple[Message, ...], *, spent: int = 0, last: bool = False
    ) -> Context:
        """Return a turn's context, `spent` tokens into the episode. A `last` one allows no call."""
        settings = self.settings
        sample = episode.sample
        answer_start = self.dialect.prompts.get("answer_start", "") if last else ""
        segments = (
            self.chat.encode(messages, self.dialect.tool_schemas(episode), answer_start)
            if self.chat
            else ()
        )
        room = self.context_limit - num_tokens(segments)
        if room < 1 and not episode.attempts:
            costly = (
                "image_tokens" if sample.modality == "image" else "frame_tokens or video_frames"
            )
            fix = f"context_tokens is {self.context_limit}. Raise it, or lower {costly}"
            if self.context_limit < settings.context_tokens:
                fix = f"the model takes {self.context_limit} at most. Lower {costly}"
            raise ContextTooLongError(
                f"Question {sample.id!r} needs {num_tokens(segments) + 1} tokens, "
                f"{num_tokens(visuals_in(segments))} of them for pictures, but {fix}."
            )
        max_tokens = min(room, self.turn_limit(sample))
        if settings.episode_tokens:
            max_tokens = min(max_tokens, settings.episode_tokens - spent)
        dialect = self.dialect
        render = self.renderer.render
        return Context(
            join_turns(messages),
            max_tokens,
            dialect.stop,
            answer_start,
            segments,
            episode,
            render,
            dialect,
        )

    def turn_limit(self, sample: Sample) -> int:
        """Return the most tokens that a turn may take, if the context and the episode have room."""
        if sample.modality == "video" and self.settings.video_turn_tokens:
            return self.settings.video_turn_tokens
        return self.settings.turn_tokens

    def act(self, contexts: Sequence[Context], seeds: Sequence[int]) -> list[Reply]:
        return replies_in_order(self.policy, contexts, seeds)

    def _jobs(
        self, specs: Sequence[EpisodeSpec], seed: int, intervene: Intervention | None
    ) -> Iterator[Job["Playing"]]:
        repeats: Counter[str] = Counter()
        for spec in specs:
            repeat = repeats[spec.sample.id]
            yield self.start(spec, seed=seed, repeat=repeat, intervene=intervene).job()
            repeats[spec.sample.id] += 1

    def _refuse_repairs(self, specs: Sequence[EpisodeSpec], intervene: Intervention) -> None:
        """Let the dialect object before anything is sampled, if a turn would be given a call."""
        for spec in specs:
            episode = begin(spec, self.settings)
            call = intervene(episode, Move("")) if episode.calls_left else None
            if call:
                self.dialect.repair("", call, episode)


class Playing:
    """An episode under way.

    Attributes:
        request: The turn that it waits for, or None once it is over.
    """

    def __init__(
        self, rollouts: Rollouts, spec: EpisodeSpec, seed: int, intervene: Intervention | None
    ) -> None:
        self.rollouts = rollouts
        self.episode = begin(spec, rollouts.settings)
        self.turns: list[Turn] = []
        self.request: Request | None = None
        self._seed = seed
        self._intervene = intervene
        self._stop_reason: StopReason = "final_turn"
        self._ask()

    def advance(self, reply: Reply) -> None:
        """Play the reply to `request`, and make the next request."""
        assert self.request
        context = self.request.context
        rollouts = self.rollouts
        played = play_turn(self.episode, reply, rollouts.dialect, rollouts.runner, self._intervene)
        self._take(context, self._as_turn(context, reply, played), played.after)

    def job(self) -> Job["Playing"]:
        """Play to the end."""
        while self.request:
            reply = yield self.request
            self.advance(reply)
        return self

    def trajectory(self, grade: float = 0.0) -> Trajectory:
        """Return the finished episode. `Rollouts.trajectories` finds its grade."""
        episode = replace(self.episode, grade=grade)
        return Trajectory(episode, tuple(self.turns), reward_of(episode, grade), self._stop_reason)

    def _ask(self) -> None:
        context = self._next_context()
        if context.max_tokens > 0:
            self.request = Request(context, derive_seed(self._seed, len(self.turns)), self.request)
        else:
            self._take(context, Turn(Reply("", "length"), ""), step(self.episode, _OUT_OF_TOKENS))

    def _take(self, context: Context, turn: Turn, after: Episode) -> None:
        self.turns.append(turn)
        self.episode = after
        if not after.done:
            self._ask()
            return
        self.request = None
        if after.final and after.final.finish == "length":
            self._stop_reason = self._limit_hit(context)

    def _next_context(self) -> Context:
        rollouts = self.rollouts
        episode = self.episode
        said = []
        for turn in self.turns:
            ids = turn.ids if rollouts.chat else None
            server_message = None if turn.injected else turn.reply.server_message
            said.append(Message("assistant", (turn.text,), ids, server_message))
        messages = rollouts.dialect.conversation(episode, said)
        return rollouts.context(episode, messages, spent=self._spent(), last=not episode.tools)

    def _as_turn(self, context: Context, reply: Reply, played: Played) -> Turn:
        """Return a turn with its tokens, each marked with where it came from."""
        chat = self.rollouts.chat
        move = played.move
        repair = played.repair
        call = repair.call if repair else None
        if chat is None:
            return Turn(reply, move.text, call)

        runs: dict[Mark, tuple[int, ...]]
        if reply.ids is None:
            ending = () if move.call or move.finish == "length" else (chat.end_of_turn,)
            runs = {
                Mark.INJECTED: chat.encode_reply(move.text.removeprefix(context.answer_start))
                + ending
            }
        elif repair is None:
            runs = {Mark.SAMPLED: tuple(reply.ids)}
        else:
            kept_ids, rest = chat.longest_prefix(reply.ids, repair.kept)
            glue = chat.encode_reply(rest + repair.separator)
            injected = chat.encode_reply(repair.injected)
            runs = {Mark.SAMPLED: kept_ids, Mark.GLUE: glue, Mark.INJECTED: injected}
        ids = tuple(token for run in runs.values() for token in run)
        marks = tuple(mark for mark, run in runs.items() for _ in run)
        pieces = tuple(chat.text.decode([token]) for token in ids) if reply.ids is None else ()
        return Turn(reply, move.text, call, context.segments, ids, marks, pieces)

    def _limit_hit(self, context: Context) -> StopReason:
        if num_tokens(context.segments) + context.max_tokens >= self.rollouts.context_limit:
            return "context_limit"
        budget = self.rollouts.settings.episode_tokens
        return "episode_limit" if budget and self._spent() >= budget else "turn_limit"

    def _spent(self) -> int:
        return sum(len(turn.reply.ids or ()) for turn in self.turns)
