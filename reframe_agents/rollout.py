"""Playing batches of episodes with a policy, turn by turn."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from gymnasium.vector import AutoresetMode

from reframe_agents.models.segments import num_tokens, visuals_in
from reframe_agents.policy import Context, Policy
from reframe_agents.runtime.seeds import derive_seed
from reframe_agents.trajectory import Mark, StopReason, Trajectory, Turn
from reframe_env import (
    Call,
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
from reframe_env.graders.registry import load_grader
from reframe_env.media.renderer import PillowRenderer
from reframe_env.rules.rewards import reward_of
from reframe_env.vector import ReframeVectorEnv

if TYPE_CHECKING:
    from reframe_agents.models.chat import Chat

Intervention = Callable[[Episode, Move], Call | None]
_OUT_OF_TOKENS = Move("", finish="length")


class Rollouts:
    """Plays episodes in a vector environment, `batch_size` at a time.

    Args:
        chat: The tokenizer's side of a model; by default the policy's own `chat`, if it has one. With it, turns hold
            their tokens, and those of a policy that gives only text are marked as injected.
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
        self.chat: Chat | None = chat or getattr(policy, "chat", None)
        self.dialect = load_dialect(settings)
        self.grader = load_grader(settings)
        self.renderer = PillowRenderer(settings)
        self._envs: dict[int, ReframeVectorEnv] = {}

    def play(
        self, specs: Sequence[EpisodeSpec], *, seed: int = 0, intervene: Intervention | None = None
    ) -> Iterator[Trajectory]:
        """Yield a trajectory for each spec, in order. `intervene` may give a call to run in place of a turn's own."""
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
        """Return a turn's context, `spent` tokens into the episode. In a `last` turn no call can run."""
        settings = self.settings
        sample = episode.sample
        answer_start = self.dialect.prompts.get("answer_start", "") if last else ""
        segments = (
            self.chat.encode(messages, self.dialect.schemas[episode.mode], answer_start)
            if self.chat
            else ()
        )
        room = settings.context_tokens - num_tokens(segments)
        if room < 1 and not episode.attempts:
            raise ContextTooLongError(
                f"Question {sample.id!r} needs {num_tokens(segments) + 1} tokens, {num_tokens(visuals_in(segments))} "
                f"of them for pictures, but context_tokens is {settings.context_tokens}. Raise it, or lower "
                f"{'image_tokens' if sample.modality == 'image' else 'frame_tokens or video_frames'}."
            )
        limit = self.turn_limit(sample)
        max_tokens = min(
            room, limit, settings.episode_tokens - spent if settings.episode_tokens else limit
        )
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
        """Return the most tokens that a turn may take, before the context's and the episode's limits."""
        return (
            sample.modality == "video" and self.settings.video_turn_tokens
        ) or self.settings.turn_tokens

    def act(self, contexts: Sequence[Context], seeds: Sequence[int]) -> list[Reply]:
        replies = self.policy.act(contexts, seeds=seeds) if contexts else []
        if len(replies) != len(contexts) or not all(isinstance(reply, Reply) for reply in replies):
            raise InputError(
                f"{type(self.policy).__name__}.act must return one Reply for each of its contexts."
            )
        return replies

    def _refuse_repairs(self, specs: Sequence[EpisodeSpec], intervene: Intervention) -> None:
        """Let the dialect object now, before anything is sampled, if a turn without a call would be given one."""
        for spec in specs:
            if (episode := Episode(spec, self.settings)).calls_left and (
                call := intervene(episode, Move(""))
            ):
                self.dialect.inject("", call)

    def _play_batch(
        self, specs: Sequence[EpisodeSpec], seeds: Sequence[int], intervene: Intervention | None
    ) -> Iterator[Trajectory]:
        env = self._env(len(specs))
        env.reset(options={"episodes": specs})
        histories: list[list[Turn]] = [[] for _ in specs]
        reasons: list[StopReason] = ["final_turn"] * len(specs)
        while contexts := {
            slot: self._next_context(episode, histories[slot])
            for slot, episode in enumerate(env.episodes)
            if not episode.done
        }:
            asked = [slot for slot, context in contexts.items() if context.max_tokens > 0]
            turn_seeds = [derive_seed(seeds[slot], len(histories[slot])) for slot in asked]
            replies = dict(
                zip(asked, self.act([contexts[slot] for slot in asked], turn_seeds), strict=True)
            )
            moves: list[Move | None] = [None] * len(specs)
            for slot, context in contexts.items():
                move = _OUT_OF_TOKENS
                turn = Turn(Reply("", "length"), "")
                if slot in replies:
                    move, turn = self._take_turn(context, replies[slot], intervene)
                moves[slot] = move
                histories[slot].append(turn)
                reasons[slot] = (
                    self._limit_hit(context, histories[slot])
                    if move.finish == "length"
                    else "final_turn"
                )
            env.step(moves)
        for episode, turns, reason in zip(env.episodes, histories, reasons, strict=True):
            yield Trajectory(episode, tuple(turns), reward_of(episode, episode.grade), reason)

    def _env(self, size: int) -> ReframeVectorEnv:
        if size not in self._envs:
            self._envs[size] = ReframeVectorEnv(
                size,
                settings=self.settings,
                pictures="views",
                autoreset_mode=AutoresetMode.DISABLED,
            )
        return self._envs[size]

    def _next_context(self, episode: Episode, turns: Sequence[Turn]) -> Context:
        said = [
            Message("assistant", (turn.text,), turn.ids if self.chat else None) for turn in turns
        ]
        messages = self.dialect.conversation(episode, said)
        return self.context(episode, messages, spent=_spent(turns), last=not episode.tools)

    def _take_turn(
        self, context: Context, reply: Reply, intervene: Intervention | None
    ) -> tuple[Move, Turn]:
        move = self.dialect.read(reply, context.episode)
        chat = self.chat
        call = (
            intervene(context.episode, move) if intervene and context.episode.calls_left else None
        )
        repair = self.dialect.inject(move.text, call) if call else None
        move = repair.move if repair else move
        if chat is None:
            return move, Turn(reply, move.text, call)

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
        return move, Turn(reply, move.text, call, context.segments, ids, marks, pieces)

    def _limit_hit(self, context: Context, turns: Sequence[Turn]) -> StopReason:
        if num_tokens(context.segments) + context.max_tokens >= self.settings.context_tokens:
            return "context_limit"
        budget = self.settings.episode_tokens
        return "episode_limit" if budget and _spent(turns) >= budget else "turn_limit"


def _spent(turns: Sequence[Turn]) -> int:
    return sum(len(turn.reply.ids or ()) for turn in turns)
