import shutil
from dataclasses import replace

import pytest
from PIL import Image

from reframe_agents import Reply, Rollouts
from reframe_agents.jobs import each_result
from reframe_agents.replies import CachedPolicy, reply_key
from reframe_env import Episode, EpisodeSpec, InputError, load_dataset
from tests.helpers import IMAGES, SMALL


class Echo:
    """Says each seed. It fails on the seed 3, and on a batch of over two."""

    def __init__(self):
        self.answered = []

    def act(self, contexts, *, seeds):
        if 3 in seeds or len(seeds) > 2:
            raise MemoryError
        self.answered += seeds
        return [Reply(str(seed)) for seed in seeds]


class BySeed(dict):
    def get(self, context, seed):
        return super().get(seed)

    def put(self, context, seed, result):
        if isinstance(result, Reply):
            self[seed] = result


def context_of(sample):
    rollouts = Rollouts(Echo(), SMALL)
    episode = Episode(EpisodeSpec(sample), SMALL)
    return rollouts.context(episode, rollouts.dialect.conversation(episode, []))


def test_a_batch_that_fails_is_halved_down_to_the_context_at_fault():
    results = dict(each_result(Echo(), [context_of(IMAGES[0])] * 7, range(7)))
    assert isinstance(results.pop(3), MemoryError)
    assert results == {n: Reply(str(n)) for n in (0, 1, 2, 4, 5, 6)}


def test_a_policy_that_gives_too_few_replies_is_named():
    policy = Echo()
    policy.act = lambda contexts, seeds: []
    with pytest.raises(InputError, match=r"Echo\.act must return one Reply"):
        list(each_result(policy, [context_of(IMAGES[0])], [0]))


def test_a_failure_costs_no_other_reply_and_none_is_asked_twice():
    policy = Echo()
    cached = CachedPolicy(policy, BySeed())
    contexts = [context_of(IMAGES[0])] * 4
    assert isinstance(dict(each_result(cached, contexts, [3, 4, 5, 6]))[0], MemoryError)
    replies = cached.act(contexts, seeds=[6, 7, 5, 4])
    assert [reply.text for reply in replies] == list("6754")
    assert policy.answered == [4, 5, 6, 7]


def test_a_key_follows_the_pixels_the_words_and_the_seed_but_not_the_place(tmp_path):
    Image.new("RGB", (64, 64), "red").save(tmp_path / "red.png")
    Image.new("RGB", (64, 64), "blue").save(tmp_path / "blue.png")
    shutil.copy(tmp_path / "red.png", tmp_path / "copy.png")
    rows = [{"question": "?", "image": f"{name}.png"} for name in ("red", "copy", "blue")]
    red, copy, blue = load_dataset(rows, media_root=tmp_path)
    key = reply_key(context_of(red), 0)
    assert key == reply_key(context_of(copy), 0)
    assert key != reply_key(context_of(blue), 0)
    assert key != reply_key(context_of(red), 1)
    assert key != reply_key(context_of(replace(red, question="!")), 0)
