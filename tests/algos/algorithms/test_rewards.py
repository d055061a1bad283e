from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from reframe_algos import GdGrpo
from reframe_algos.algorithms.rewards import checked_reward
from reframe_env import EpisodeSpec, Evidence, InputError
from tests.helpers import IMAGES, crop, play

TRAJECTORY = SimpleNamespace(episode=SimpleNamespace(sample=SimpleNamespace(id="row")))
ONES = [True, 1, Fraction(1), Decimal(1), np.True_, np.float32(1), np.ones(1), torch.tensor(True)]


@pytest.mark.parametrize("one", [*ONES, torch.ones(1, requires_grad=True)], ids=repr)
def test_a_reward_may_be_any_librarys_number(one):
    reward = checked_reward(lambda _: one, TRAJECTORY)
    assert (reward, type(reward)) == (1, float)


@pytest.mark.parametrize("bad", [None, "1", [1], np.ones(2), torch.tensor(torch.inf)], ids=repr)
def test_anything_else_is_refused_with_its_row(bad):
    with pytest.raises(InputError, match=r"reward on 'row' is .*Return a finite number"):
        checked_reward(lambda _: bad, TRAJECTORY)


def test_fines_can_be_kept_to_the_rows_that_have_evidence():
    turns = [crop(9, 9, 1, 1), IMAGES[0].answers[0]]
    samples = [IMAGES[0], replace(IMAGES[0], id="bare", evidence=Evidence())]
    played = play(None, [(EpisodeSpec(sample), turns) for sample in samples])
    for algorithm, rewards in [(GdGrpo(), [-0.4] * 2), (GdGrpo(fine_unannotated=False), [-0.4, 1])]:
        assert [one.reward for one in algorithm.rewarded(played)] == pytest.approx(rewards)
