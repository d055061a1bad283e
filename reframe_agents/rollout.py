"""Playing batches of episodes with a policy, turn by turn."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from reframe_agents.models.segments import num_tokens, visuals_in
from reframe_agents.policy import Context, Policy, chat_of
from reframe_agents.runtime.seeds import derive_seed
from reframe_agents.trajectory import Mark, StopReason, Trajectory, Turn
from reframe_env import (
    ContextTooLongError,
    Episode,
    EpisodeSpec,
    InputError,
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
    """Plays episodes in lockstep, `batch_size` at a time.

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
        played: Counter[str] = Counter()
        seeds = []
        for spec in specs:
            seeds.append(derive_seed(seed, spec.sample.id, played[spec.sample.id]))
            played[spec.sample.id] += 1
        for start in range(0, len(specs), self.batch_size):
            batch = slice(start, start + self.batch_size)
            yield from self._play_batch(specs[batch], seeds[batch], intervene)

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
        replies = self.policy.act(contexts, seeds=seeds) if contexts else []
        if len(replies) != len(contexts) or not all(isinstance(reply, Reply) for reply in replies):
            raise InputError(
                f"{type(self.policy).__name__}.act must return one Reply for each of its contexts."
            )
        return replies

    def _refuse_repairs(self, specs: Sequence[EpisodeSpec], intervene: Intervention) -> None:
        """Let the dialect object before anything is sampled, if a turn would be given a call."""
        for spec in specs:
            episode = begin(spec, self.settings)
            call = intervene(episode, Move("")) if episode.calls_left else None
            if call:
                self.dialect.repair("", call, episode)

    def _play_batch(
        self, specs: Sequence[EpisodeSpec], seeds: Sequence[int], intervene: Intervention | None
    ) -> Iterator[Trajectory]:
        episodes = [begin(spec, self.settings) for spec in specs]
        histories: list[list[Turn]] = [[] for _ in specs]
        reasons: list[StopReason] = ["final_turn"] * len(specs)
        while not all(episode.done for episode in episodes):
            contexts = {
                slot: self._next_context(episode, histories[slot])
                for slot, episode in enumerate(episodes)
                if not episode.done
            }
            asked = [slot for slot, context in contexts.items() if context.max_tokens > 0]
            turn_seeds = [derive_seed(seeds[slot], len(histories[slot])) for slot in asked]
            answers = self.act([contexts[slot] for slot in asked], turn_seeds)
            replies = dict(zip(asked, answers, strict=True))
            for slot, context in contexts.items():
                if slot in replies:
                    reply = replies[slot]
                    played = play_turn(episodes[slot], reply, self.dialect, self.runner, intervene)
                    episodes[slot] = played.after
                    histories[slot].append(self._as_turn(context, reply, played))
                else:
                    episodes[slot] = step(episodes[slot], _OUT_OF_TOKENS)
                    histories[slot].append(Turn(Reply("", "length"), ""))
                final = episodes[slot].final
                if final and final.finish == "length":
                    reasons[slot] = self._limit_hit(context, histories[slot])
        graded = with_grades(episodes, self.grader)
        for episode, turns, reason in zip(graded, histories, reasons, strict=True):
            yield Trajectory(episode, tuple(turns), reward_of(episode, episode.grade), reason)

    def _next_context(self, episode: Episode, turns: Sequence[Turn]) -> Context:
        said = []
        for turn in turns:
            ids = turn.ids if self.chat else None
            server_message = None if turn.injected else turn.reply.server_message
            said.append(Message("assistant", (turn.text,), ids, server_message))
        messages = self.dialect.conversation(episode, said)
        return self.context(episode, messages, spent=_spent(turns), last=not episode.tools)

    def _as_turn(self, context: Context, reply: Reply, played: Played) -> Turn:
        """Return a turn with its tokens, each marked with where it came from."""
        chat = self.chat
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

    def _limit_hit(self, context: Context, turns: Sequence[Turn]) -> StopReason:
        if num_tokens(context.segments) + context.max_tokens >= self.context_limit:
            return "context_limit"
        budget = self.settings.episode_tokens
        return "episode_limit" if budget and _spent(turns) >= budget else "turn_limit"


def _spent(turns: Sequence[Turn]) -> int:
    return sum(len(turn.reply.ids or ()) for turn in turns)
