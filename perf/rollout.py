"""Episodes that advance on their own, against turns in lockstep as the first release played them.

The work is 8 questions with 8 rollouts each, in 16 slots. An episode has 1 to 4 turns, each as
likely, and every turn but its last crops. Replies' lengths are log-normal, with a median of 40
tokens and a longest of 600. Every contender samples the same number of tokens in each turn.
"""

import math
import random
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import NormalDist, mean, median
from typing import Any
from unittest.mock import patch

import harness
from lockstep import ReleasedDecoding, ReleasedPolicy
from workload import quarter_crop, write_model, write_rows

from reframe_agents import Context, Reply, Rollouts, TransformersPolicy
from reframe_agents.engines import scheduler
from reframe_agents.engines.decoding import Decoding
from reframe_agents.models.loading import load_model
from reframe_agents.models.model import Model
from reframe_agents.models.segments import num_tokens
from reframe_agents.models.vision import Vision
from reframe_agents.policy import Policy, Request, as_completed
from reframe_env import Episode, EpisodeSpec, Message, Settings, load_dataset

GROUP = 8
TURNS = (1, 2, 3, 4)


def draw_lengths(episodes: int, typical: int, longest: int, seed: int) -> list[list[int]]:
    """Return each episode's replies' lengths.

    They are the law's evenly spaced quantiles, shuffled, so every seed has the same work.
    """
    rng = random.Random(seed)
    turns = [TURNS[episode % len(TURNS)] for episode in range(episodes)]
    rng.shuffle(turns)
    count = sum(turns)
    scores = [NormalDist().inv_cdf((place + 0.5) / count) for place in range(count)]
    sigma = math.log(longest / typical) / scores[-1]
    lengths = [max(1, round(typical * math.exp(sigma * score))) for score in scores]
    rng.shuffle(lengths)
    return [[lengths.pop() for _ in range(own)] for own in turns]


class Scripted(Rollouts):
    """Has a random model sample replies of given lengths, and reads each as a crop or an answer.

    Attributes:
        started: How many episodes have begun.
        waiting: The requests that the engine has not yet taken.
    """

    def __init__(self, engine: Policy, model: Model, lengths: dict[int, list[int]], slots: int):
        super().__init__(self, model.settings, chat=model.chat, batch_size=slots)
        self.engine = engine
        self.lengths = lengths  # by the id of an episode's spec
        self.started = 0
        self.waiting: deque[Request] = deque()

    def context(self, episode: Episode, messages: tuple[Message, ...], **options: Any) -> Context:
        turn = len(episode.attempts)
        self.started += turn == 0
        context = super().context(episode, messages, **options)
        return replace(context, max_tokens=self.lengths[id(episode.spec)][turn], stop=())

    def as_completed(
        self, waiting: deque[Request], *, slots: int
    ) -> Iterator[tuple[Request, Reply]]:
        self.waiting = waiting
        for request, reply in as_completed(self.engine, waiting, slots=slots):
            episode = request.context.episode
            lengths = self.lengths[id(episode.spec)]
            turn = len(episode.attempts)
            crop = quarter_crop(random.Random(f"{lengths} {turn}"))
            text = "\\boxed{A}" if turn == len(lengths) - 1 else crop
            yield request, replace(reply, text=text, finish="stop")


class Contender:
    """Plays the episodes, and counts its decoding steps.

    Args:
        engine: "released", or "today".
        lockstep: Whether a batch's turn waits for the last reply of the turn before.
    """

    def __init__(self, model: Model, engine: str, *, lockstep: bool, slots: int) -> None:
        self.model = model
        self.engine = engine
        self.lockstep = lockstep
        self.slots = slots
        self.facts: dict[str, float] = {}

    def play(self, specs: Sequence[EpisodeSpec], lengths: list[list[int]]) -> None:
        model = self.model
        is_released = self.engine == "released"
        engine = ReleasedPolicy(model) if is_released else TransformersPolicy(model)
        by_spec = dict(zip(map(id, specs), lengths, strict=True))
        rollouts = Scripted(engine, model, by_spec, self.slots)
        decoding = ReleasedDecoding if is_released else Decoding
        advance = decoding.advance
        steps = []

        def counted(own: Any, *arguments: Any) -> Any:
            rows = len(own.positions if is_released else own.prefixes)
            steps.append((rows, bool(rollouts.waiting) or rollouts.started < len(specs)))
            return advance(own, *arguments)

        batch = self.slots if self.lockstep else len(specs)
        trajectories = []
        with ExitStack() as stack:
            stack.enter_context(patch.object(decoding, "advance", counted))
            if self.lockstep:
                stack.enter_context(patch.object(scheduler, "ADMISSION_STEPS", math.inf))
            for start in range(0, len(specs), batch):
                trajectories += rollouts.play(specs[start : start + batch])

        played = [[len(turn.ids) for turn in trajectory.turns] for trajectory in trajectories]
        assert played == lengths, "a contender did other work than it was given"
        busy = [rows for rows, is_work_waiting in steps if is_work_waiting]
        self.facts = {
            "occupancy": mean(busy) / self.slots,
            "steps": len(steps),
            "prompt": num_tokens(trajectories[0].turns[0].context),
        }


def main() -> None:
    parser = harness.parser(__doc__, repeats=2)
    parser.add_argument(
        "--shape", default="8M", choices=["toy", "8M", "45M", "9B"], help="the model's size (8M)"
    )
    parser.add_argument(
        "--side", type=int, default=512, help="a picture's side; a crop's is half (512 pixels)"
    )
    arguments = harness.start(parser)
    if arguments.quick:
        shape, side, episodes, slots, typical, longest = "toy", 64, 8, 4, 8, 60
    else:
        shape, side, episodes, slots = arguments.shape, arguments.side, 64, 16
        typical, longest = 40, 600
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_model(Path(scratch, "model"), shape, arguments.device)
        model = load_model(folder, Settings(max_calls=max(TURNS) - 1), device=arguments.device)
        model.chat.stop_ids = frozenset()  # so that a reply ends only at its given length
        samples = load_dataset(write_rows(Path(scratch), episodes // GROUP, (side, side)))
        specs = [EpisodeSpec(sample) for sample in samples for _ in range(GROUP)]
        contenders = {
            "ours": Contender(model, "today", lockstep=False, slots=slots),
            "lockstep": Contender(model, "released", lockstep=True, slots=slots),
            "ours_in_lockstep": Contender(model, "today", lockstep=True, slots=slots),
        }
        facts: dict[str, list[dict[str, float]]] = {name: [] for name in contenders}

        def play(name: str, number: int) -> None:
            # Every contender encodes its own pictures, whichever came before it.
            contender = contenders[name]
            contender.model = replace(model, vision=Vision(model.adapter, model.vision.renderer))
            if number == 0:  # a short round is enough to warm up
                contender.play(specs, draw_lengths(episodes, 2, 4, number))
            else:
                contender.play(specs, draw_lengths(episodes, typical, longest, number))
                facts[name].append(contender.facts)

        seconds = harness.interleave(
            {name: partial(play, name) for name in contenders}, arguments.repeats
        )

    def typically(key: str) -> dict[str, float]:
        return {name: median(found[key] for found in rounds) for name, rounds in facts.items()}

    lengths = [length for own in draw_lengths(episodes, typical, longest, 1) for length in own]
    results = {
        "speedup": seconds["lockstep"] / seconds["ours"],
        "occupancy": typically("occupancy")["ours"],
        "speedup_of_schedule_alone": seconds["ours_in_lockstep"] / seconds["ours"],
        "lockstep_occupancy": typically("occupancy")["lockstep"],
        "seconds": seconds,
        "steps": typically("steps"),
        "replies": {"count": len(lengths), "median": median(lengths), "longest": max(lengths)},
        "tokens": {"prompt": typically("prompt")["ours"], "sampled": sum(lengths)},
        "parameters": model.network.num_parameters(),
    }
    harness.report(arguments, results)


if __name__ == "__main__":
    main()
