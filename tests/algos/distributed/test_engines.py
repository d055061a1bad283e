"""A real engine in a Ray actor, against the same engine in this process."""

from collections import deque
from contextlib import closing
from dataclasses import replace

import pytest
import torch

from reframe_agents import Rollouts
from reframe_agents.engines.sampling import Sampling
from reframe_agents.engines.transformers_engine import TransformersPolicy
from reframe_agents.policy import Request
from reframe_algos.recipes.schema import Recipe
from reframe_algos.team import ALONE
from reframe_algos.training.loading import load_models
from reframe_env import Episode, EpisodeSpec
from tests.agents.engines.forced_calls import call_twice, specs
from tests.agents.models.saved import disturb
from tests.helpers import IMAGES, SMALL, turns_of

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("ray")]


@pytest.fixture(scope="module")
def remote(ray, checkpoints, tmp_path_factory):
    from reframe_algos.distributed.engines import RemoteEngines

    recipe = Recipe(
        model=str(checkpoints["qwen3_vl"]),
        data="drawn:mix,size=tiny,rows=4",
        out=tmp_path_factory.mktemp("run"),
        env=SMALL,
        device="cpu",
        lora={"rank": 2},
        rollout_batch=2,
    )
    model, _ = load_models(recipe, None, ALONE)
    recipe = recipe.model_copy(update={"engine_workers": 1})
    with closing(RemoteEngines(recipe, model, ALONE)) as engines:
        yield engines


def play(engine, version):
    with engine.playing(version, Sampling()):
        rollouts = Rollouts(engine, SMALL, batch_size=4)
        return turns_of(rollouts.play(specs()[::3], intervene=call_twice))


def request(engine, max_tokens):
    rollouts = Rollouts(engine, SMALL)
    episode = Episode(EpisodeSpec(IMAGES[0]), SMALL)
    context = rollouts.context(episode, rollouts.dialect.conversation(episode, ()))
    return Request(replace(context, max_tokens=max_tokens), seed=0)


def test_each_version_plays_as_the_trainers_own_model_does(remote):
    seen = []
    for version in (0, 1):
        disturb(remote.model.network)
        found = play(remote, version)
        expected = play(TransformersPolicy(remote.model), version)
        assert [turn.ids for turn in found] == [turn.ids for turn in expected]
        assert {turn.reply.weights_version for turn in found} == {version}
        seen.append([turn.ids for turn in found])
    assert seen[0] != seen[1]


def test_a_short_reply_overtakes_a_long_one_and_a_cancelled_one_gives_nothing(remote):
    with remote.playing(2, Sampling(temperature=0)):  # greedily, this model never ends a reply
        long, cancelled, short, late = (request(remote, size) for size in (60, 200, 1, 1))
        waiting = deque([cancelled, short, long])
        order = []
        for finished, reply in remote.as_completed(waiting, slots=2):
            order.append((finished, len(reply.ids)))
            if finished is short:
                cancelled.cancelled = True
                waiting.append(late)
    assert order == [(short, 1), (late, 1), (long, 60)]


def test_weights_of_any_type_cross_the_store_with_no_copy_on_arrival(ray, monkeypatch):
    from reframe_algos.distributed import transfer

    monkeypatch.setattr(transfer, "BUCKET_BYTES", 2**20)
    weights = {
        "half": torch.randn(1024, 513).bfloat16(),
        "turned": torch.randn(600, 500).T,
        "scalar": torch.tensor(0.1),
        "trained": torch.nn.Parameter(torch.randn(3)),
    }
    buckets = [ray.put(bucket) for bucket in transfer.pack(weights.items())]
    assert len(buckets) == 3
    first, second = (dict(transfer.unpack(map(ray.get, buckets))) for _ in range(2))
    torch.testing.assert_close(first, weights, atol=0, rtol=0)
    assert first["half"].data_ptr() == second["half"].data_ptr()
