"""PPO learns where to crop and what it shows, with a few thousand weights and no language model.

pip install ".[rllib]" && python examples/rllib_ppo.py
"""

import argparse
import json
import sys
import time

import numpy as np
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core import Columns
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn

from reframe_agents import ray_session
from reframe_env.wrappers import make_fixed_shape, register_with_rllib

# One token is 32 pixels a side, so the 128-pixel scene is shown shrunk by four, which erases most
# stripes.
TASK = {
    "data": "drawn:image,size=tiny",
    "image_tokens": 1,
    "crop_tokens": 1,
    "max_calls": 1,
    "cache_mb": 16,
}
GRID = 4
LETTERS = 4
WIDTH = 32
BATCH = 1024


class Looker(TorchRLModule, ValueFunctionAPI):
    """Scores each cell by its colour and the question, and each letter by the crop's texture."""

    def setup(self):
        self.question = nn.Linear(self.observation_space["question"].shape[0], WIDTH)
        self.cell = nn.Sequential(nn.Linear(3, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
        self.filters = nn.Conv2d(1, WIDTH // 2, 5, stride=3, bias=False)
        self.letters = nn.Sequential(nn.LayerNorm(WIDTH // 2), nn.Linear(WIDTH // 2, LETTERS))
        self.value = nn.Sequential(nn.Linear(WIDTH // 2 + 1, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))

    def texture(self, seen):
        grey = seen["returned"].float().mean(-1)[:, None, 6:-6, 6:-6] / 32
        # Blind to brightness.
        kernels = self.filters.weight - self.filters.weight.mean((2, 3), keepdim=True)
        return nn.functional.conv2d(grey, kernels, stride=self.filters.stride).abs().mean((2, 3))

    def _forward(self, batch, **_):
        seen = batch[Columns.OBS]
        scene = seen["originals"][:, 0].float().permute(0, 3, 1, 2)
        cells = nn.functional.adaptive_avg_pool2d(scene, GRID).flatten(2).transpose(1, 2) / 32 - 3.5
        crops = (self.cell(cells) * self.question(seen["question"])[:, None]).sum(-1)
        texture = self.texture(seen)
        logits = torch.cat([self.letters(texture), crops], dim=1)
        return {
            Columns.ACTION_DIST_INPUTS: logits - 1e9 * (1 - seen["action_mask"]),
            Columns.EMBEDDINGS: texture,
        }

    def compute_values(self, batch, embeddings=None):
        seen = batch[Columns.OBS]
        texture = self.texture(seen) if embeddings is None else embeddings
        return self.value(torch.cat([texture.detach(), seen["calls_left"]], dim=1))[:, 0]


def score(act, episodes):
    """Play held-out scenes.

    A crop is on target if it holds the centre of the tile that was asked about.
    """
    env = make_fixed_shape(TASK | {"data": TASK["data"] + ",split=test"})
    rows = []
    for index in range(episodes):
        seen, _ = env.reset(options={"index": index})
        done = False
        while not done:
            seen, reward, done, _, info = env.step(act(seen))
        episode = env.unwrapped.episode
        x, y = np.reshape(episode.sample.evidence.original_boxes[0], (2, 2)).mean(0)
        on_target = any(
            x1 < x < x2 and y1 < y < y2
            for x1, y1, x2, y2 in (crop.box for crop in episode.returned)
        )
        terms = info["reward"]
        iou = terms["observation"] / episode.settings.observation_weight
        rows.append((reward, terms["answer"], bool(episode.returned), on_target, iou))
    scores = dict(
        zip(("reward", "accuracy", "call_rate", "on_target", "iou"), np.mean(rows, 0), strict=True)
    )
    return {name: round(float(value), 3) for name, value in scores.items()}


def train(iterations, seed):
    config = (
        PPOConfig()
        .environment(register_with_rllib(), env_config=TASK)
        # Not batch_mode="complete_episodes": with a seed, that plays the same 32 scenes for ever.
        .env_runners(num_env_runners=0, num_envs_per_env_runner=32)
        .rl_module(rl_module_spec=RLModuleSpec(Looker))
        .training(train_batch_size_per_learner=BATCH, minibatch_size=256, num_epochs=4, gamma=1.0)
        .training(lr=[[0, 8e-3], [iterations * BATCH, 1e-4]])  # decays, so that the aim settles
        .training(entropy_coeff=0.02, use_kl_loss=False, grad_clip=1.0)
        .debugging(seed=seed)
    )
    with ray_session():
        ppo = config.build_algo()
        for _ in range(iterations):
            played = ppo.train()["env_runners"]
            steps = played["num_env_steps_sampled_lifetime"]
            reward = played["episode_return_mean"]
            print(f"{steps:6.0f} steps: reward {reward:.2f}", file=sys.stderr)
        network = ppo.get_module()
        ppo.stop()
    return network


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=12, help="of 1,024 steps each")
    parser.add_argument("--episodes", type=int, default=500, help="held-out scenes to score on")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(argv)
    network = train(arguments.iterations, arguments.seed)
    rng = np.random.default_rng(arguments.seed)

    def ppo(seen):
        batch = {Columns.OBS: {name: torch.from_numpy(array)[None] for name, array in seen.items()}}
        return int(network.forward_inference(batch)[Columns.ACTION_DIST_INPUTS].argmax())

    def random(seen):
        return rng.choice(np.flatnonzero(seen["action_mask"]))

    def ppo_with_random_aim(seen):
        action = ppo(seen)
        return action if action < LETTERS else LETTERS + rng.integers(GRID**2)

    scores = {
        act.__name__: score(act, arguments.episodes) for act in (random, ppo_with_random_aim, ppo)
    }
    return scores | {"cpu_s": round(time.process_time())}


if __name__ == "__main__":
    print(json.dumps(main(), indent=2))
