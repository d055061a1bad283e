"""Comparing the prefix tree's scores and gradients with those of the plain scorer."""

import torch

from reframe_agents.scoring.scorer import Scorer
from tests.helpers import relative_error, take_gradient

PLAIN = Scorer(tree=False)
TREE = Scorer()


def scores_and_gradient(score, model, turns):
    logprobs = score(model, turns)
    (logprobs @ torch.randn(len(logprobs), generator=torch.Generator().manual_seed(0))).backward()
    return logprobs.detach(), take_gradient(model)


def assert_tree_is_plain(model, turns, tree=TREE):
    expected = scores_and_gradient(PLAIN, model, turns)
    found = scores_and_gradient(tree, model, turns)
    assert (found[0] - expected[0]).abs().max() < 1e-4
    assert relative_error(found[1], expected[1]) < 1e-4
