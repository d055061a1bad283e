"""Refilling a batch whose questions teach nothing."""

import json

import pytest

from reframe_algos import Grpo, train
from tests.algos.small_runs import metrics_of, same_weights, steady, unfinish

asked = []


def even_rows(trajectory):
    """Only the rollouts of a row with an even number differ in their rewards."""
    name = trajectory.episode.sample.id
    asked.append(name)
    return sum(trajectory.turns[0].reply.logprobs) if int(name[-1]) % 2 == 0 else 0.0


def constant(_trajectory):
    return 1.0


@pytest.fixture
def recipe(recipe):
    recipe["env"]["turn_tokens"] = 2
    data = "drawn:image,size=tiny,rows=10"
    return recipe | {"data": data, "questions": 3, "trajectories_every": 1, "save_every": 1}


def grpo(reward, rounds):
    return Grpo(rollouts=2, reward=f"{__name__}:{reward}", kl_weight=0, resample=rounds)


def batches(model):
    """Return the question of each episode that was trained on, batch by batch."""
    paths = sorted(model.parent.glob("trajectories/*"))
    return [[json.loads(line)["id"] for line in path.read_text().splitlines()] for path in paths]


def test_silent_questions_are_replaced_and_the_run_resumes_exactly(recipe, tmp_path):
    recipe |= {"steps": 3, "algorithm": grpo("even_rows", 8)}
    plain = train(recipe, algorithm=grpo("even_rows", 0), out=tmp_path / "plain")
    asked.clear()
    model = train(recipe)
    log = metrics_of(model)

    assert len(asked) == 2 * sum(row["resample/questions"] for row in log)  # each reward once
    assert sum(row["resample/rounds"] for row in log) > 0
    for refilled, first in zip(batches(model), batches(plain), strict=True):
        assert (len(refilled), len(set(refilled))) == (6, 3)
        assert all(int(name[-1]) % 2 == 0 for name in refilled)
        assert {name for name in first if int(name[-1]) % 2 == 0} <= set(refilled)
    assert [row["silent_rate"] for row in log] == [row["silent_rate"] for row in metrics_of(plain)]

    unbroken = unfinish(model, tmp_path / "unbroken")
    assert same_weights(train(recipe), unbroken)
    assert steady(metrics_of(model)) == steady(log)


def test_where_nothing_teaches_the_rounds_end_and_the_first_questions_stay(recipe):
    model = train(recipe, steps=1, algorithm=grpo("constant", 2))
    (row,) = metrics_of(model)
    assert [row[f"resample/{key}"] for key in ("rounds", "questions", "unfilled")] == [2, 9, 3]
    assert [len(batch) for batch in batches(model)] == [6]
