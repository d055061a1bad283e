"""Playing with the real vLLM, and measuring it against the plain scorer."""

from contextlib import closing, contextmanager
from itertools import count

import torch

from reframe_agents import Mark, Rollouts
from reframe_agents.engines.sampling import Sampling
from reframe_agents.engines.vllm import VllmPolicy
from reframe_agents.models.loading import load_model
from reframe_agents.scoring.scorer import Scorer
from reframe_env import Episode, EpisodeSpec
from tests.agents.engines.forced_calls import call_twice, specs
from tests.helpers import IMAGES, SMALL, turns_of
from tests.vllm.tiny import OPTIONS

# The prefix cache holds whole blocks only, which a short prompt does not fill.
LONG = SMALL.replace(prompts="default")
VERSIONS = count(1)


@contextmanager
def started(folder, sampling=None, **keys):
    model = load_model(folder, SMALL, device="cpu", train=True, **keys)
    with closing(VllmPolicy(model, sampling or Sampling(), OPTIONS, train=True)) as policy:
        yield policy


def sample(policy, sampling=None, *, settings=SMALL, batch_size=64, seed=0, sync=False):
    version = next(VERSIONS) if sync else int(policy.llm.llm_engine.get_weight_version())
    with policy.playing(version, sampling or Sampling()):
        played = Rollouts(policy, settings, batch_size=batch_size).play(
            specs(), seed=seed, intervene=call_twice
        )
        turns = turns_of(played)
    assert {turn.reply.weights_version for turn in turns} == {version}
    return turns


@torch.no_grad()
def gaps(model, turns, temperature=1.0):
    found = []
    for turn in turns:
        sampled = turn.marks.count(Mark.SAMPLED)
        scored = Scorer(temperature, tree=False)(model, [turn])[:sampled]
        found += (scored - torch.tensor(turn.reply.logprobs[:sampled])).abs().tolist()
    assert len(found) > 100
    print(f"gap: largest {max(found):.2g}, mean {sum(found) / len(found):.2g}")
    return torch.tensor(found)


@torch.no_grad()
def disturb(weights, scale):
    generator = torch.Generator().manual_seed(next(VERSIONS))
    for weight in weights:
        weight.add_(scale * torch.randn(weight.shape, generator=generator))


def first_context(policy, sample=IMAGES[0], settings=SMALL, **keys):
    rollouts = Rollouts(policy, settings)
    episode = Episode(EpisodeSpec(sample), settings)
    return rollouts.context(episode, rollouts.dialect.conversation(episode, ()), **keys)


def record_outputs(policy, monkeypatch):
    """Return a list that gathers what vLLM says of each request that it finishes."""
    outputs = []
    step = policy.llm.llm_engine.step

    def recorded_step():
        found = step()
        outputs.extend(found)
        return found

    monkeypatch.setattr(policy.llm.llm_engine, "step", recorded_step)
    return outputs
