"""Samples, scripted policies and comparisons that many tests use."""

import av
import numpy as np
import pytest
import torch
from PIL import Image

from reframe_agents import Reply, Rollouts
from reframe_env import CropImage, Episode, EpisodeSpec, SelectFrames, Settings, load_dataset
from reframe_env.dialects.qwen_calls import write_block
from reframe_env.rules.gate import canonical_calls

SMALL = Settings(
    image_tokens=16,
    frame_tokens=4,
    crop_tokens=6,
    selected_frame_tokens=4,
    turn_tokens=12,
    prompts="short",
    beneficial_coverage=0.5,
)
IMAGES = load_dataset("drawn:image,size=tiny", SMALL)
VIDEOS = load_dataset("drawn:video,size=tiny", SMALL)

needs_onednn = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"),
    reason="oneDNN is used only on x86 CPUs",
)


def crop(*box, target=1):
    return write_block(CropImage(target, box).as_call())


def select(*frames):
    return write_block(SelectFrames(frames).as_call())


def canonical(sample):
    return canonical_calls(Episode(EpisodeSpec(sample), SMALL))


def noise(path, width, height, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path)
    return pixels


class Script:
    """Gives each spec's episode its own turns. With a chat, they come as if sampled."""

    def __init__(self, plays, chat=None):
        self.turns = {id(spec): turns for spec, turns in plays}
        self.chat = chat
        self.seen = []

    def act(self, contexts, *, seeds):
        self.seen += contexts
        return [
            self.reply(self.turns[id(c.episode.spec)][len(c.episode.attempts)]) for c in contexts
        ]

    def reply(self, turn):
        if isinstance(turn, Reply) or self.chat is None:
            return turn if isinstance(turn, Reply) else Reply(turn)
        ending = () if turn.endswith("</tool_call>") else (self.chat.end_of_turn,)
        return Reply(turn, ids=self.chat.encode_reply(turn) + ending)


def play(model, plays, *, settings=None, intervene=None):
    """Return the trajectories of (spec, turns) pairs, as tokens of `model` if there is one."""
    policy = Script(plays, model and model.chat)
    rollouts = Rollouts(policy, settings or (model.settings if model else SMALL))
    return list(rollouts.play([spec for spec, _ in plays], intervene=intervene))


def turns_of(trajectories):
    return [turn for trajectory in trajectories for turn in trajectory.turns]


def take_gradient(model):
    weights = model.trained_parameters().values()
    gradient = torch.cat(
        [(torch.zeros_like(w) if w.grad is None else w.grad).flatten() for w in weights]
    )
    model.network.zero_grad()
    return gradient


def relative_error(found, expected):
    assert expected.norm() > 0
    return ((found - expected).norm() / expected.norm()).item()


def write_video(path, count):
    """Write a clip at 25 frames a second, with B-frames. Each shows its number as a bar code."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", rate=25, width=64, height=32, options={"g": "12", "bf": "2"}
        )
        for number in range(count):
            bars = np.repeat([255 * (number >> bit & 1) for bit in range(8)], 8).astype(np.uint8)
            frame = av.VideoFrame.from_ndarray(
                np.tile(bars[None, :, None], (32, 1, 3)), format="rgb24"
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def frame_number(picture):
    row = np.asarray(picture)[8, :, 0]
    return sum(int(row[(2 * bit + 1) * len(row) // 16] > 127) << bit for bit in range(8))
