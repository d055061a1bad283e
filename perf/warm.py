"""A model that crops once and then answers."""

import random
from pathlib import Path

import torch
from workload import quarter_crop, write_model, write_rows

from reframe_agents import Reply, Turn
from reframe_agents.models.loading import load_model
from reframe_agents.runtime.progress import progress_bar
from reframe_agents.scoring.scorer import Scorer
from reframe_algos.recipes.optimizer import Optimizer
from reframe_env import Episode, EpisodeSpec, Message, Settings, load_dataset
from reframe_env.dialects.qwen import QwenDialect
from reframe_env.rules.episode import step

STEPS = 100
_FULL_SIZE_STEPS = 20


def write_warm_model(folder: Path, scratch: Path, shape: str, side: int, device: str) -> None:
    """Teach the format on small pictures, which is quick, then briefly at the full size."""
    model = load_model(
        write_model(scratch / "random", shape), Settings(), device=device, train=True
    )
    dialect = QwenDialect(model.settings)
    chat = model.chat
    rng = random.Random(0)
    small, full = (load_dataset(write_rows(scratch, 5, (size, size))) for size in (64, side))
    schedule = Optimizer(lr=2e-3, weight_decay=0)
    optimizer = schedule.build(model.trained_parameters().values())

    def lesson(episode: Episode, messages: tuple[Message, ...], text: str) -> Turn:
        context = chat.encode(messages, dialect.tool_schemas(episode))
        return Turn(
            Reply(text), text, context=context, ids=(*chat.encode_reply(text), chat.end_of_turn)
        )

    with progress_bar("warming up", STEPS) as report:
        for done in range(STEPS):
            episode = Episode(
                EpisodeSpec(rng.choice(small if done < STEPS - _FULL_SIZE_STEPS else full)),
                model.settings,
            )
            calls = [quarter_crop(rng) for _ in range(4)]
            turns = [lesson(episode, dialect.conversation(episode, ()), call) for call in calls]
            cropped = dialect.conversation(
                step(episode, dialect.read(calls[0])), [Message("assistant", (calls[0],))]
            )
            turns += [lesson(episode, cropped, f"\\boxed{{{answer}}}") for answer in "AB"]
            loss = -Scorer()(model, turns).mean()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.trained_parameters().values(), 1)
            for group in optimizer.param_groups:
                group["lr"] = schedule.lr_at(done, STEPS)
            optimizer.step()
            optimizer.zero_grad()
            report(done + 1, f"loss {loss.item():.3f}")
    model.save(folder)
