"""Choosing a grader, and that each answer meets it once."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from reframe_agents import OraclePolicy, Rollouts
from reframe_agents.records.replay import replay
from reframe_agents.records.schema import to_record
from reframe_env import (
    Answer,
    CropImage,
    EpisodeSpec,
    InputError,
    ReframeEnv,
    ReframeVectorEnv,
    Settings,
    load_dataset,
)
from reframe_env.graders import registry

MINE = """
calls = []

def by_column(prediction, sample):
    calls.append(prediction)
    return sample.extra["worth"]

def as_number(prediction, sample):
    return float(prediction)

not_a_function = 3
"""


@pytest.fixture
def row(tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.png")
    return {"image": str(tmp_path / "a.png"), "question": "What?", "answer": "3"}


@pytest.fixture
def mine(tmp_path, monkeypatch):
    (tmp_path / "my_graders.py").write_text(MINE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_graders", None)


def grade(row, said, **settings):
    env = ReframeEnv([row], pictures="views", **settings)
    env.reset()
    return env.step(Answer(said))[4]["reward"]["answer"]


@pytest.mark.parametrize(
    ("columns", "grader", "expected"),
    [
        ({}, "auto", 1),
        ({}, "paper", 0),
        ({"qid": "1", "tool_metadata": "{}"}, "auto", 0),
        ({"qid": "1", "tool_metadata": "{}"}, "standard", 1),
        ({"qid": "1", "tool_metadata": "{}", "curation": "{}"}, "auto", 1),
        ({"qid": "1", "is_video": False}, "auto", 1),
    ],
)
def test_auto_keeps_the_papers_rule_for_the_papers_rows_alone(row, columns, grader, expected):
    assert grade(row | columns, "3.0", grader=grader) == expected


def test_auto_keeps_a_benchmarks_own_rule(row):
    sample = replace(load_dataset([row])[0], benchmark_rule=lambda prediction, reply: 0.25)
    assert (grade(sample, "3"), grade(sample, "3", grader="standard")) == (0.25, 1)


@pytest.mark.parametrize(
    ("grader", "gold", "said", "expected"),
    [
        ("numeric", "200", "210", 1),
        ("numeric", "200", "$190.00", 1),
        ("numeric", "200", "210.5", 0),
        ("numeric", "200", "-200", 0),
        ("numeric", "200 kg", "201 g", 0),
        ("numeric", "0", "0.001", 0),
        ("numeric", "2018", "2019", 0),
        ("numeric", "red", "Red.", 1),
        ("anls", "Maple Cafe", r"\text{maple cafe}", 1),
        ("anls", "Maple Cafe", "Maple Cape", 0.9),
        ("anls", "abcd", "abxy", 0),
        ("anls", ["dog", "hound"], "hounds", 5 / 6),
        ("anls", r"\boxed{B}", "(B)", 1),
    ],
)
def test_numeric_and_anls_forgive_what_they_say(row, grader, gold, said, expected):
    assert grade(row | {"answer": gold}, said, grader=grader) == pytest.approx(expected)


def test_a_users_grader_sees_the_other_columns(row, mine):
    assert grade(row | {"worth": 0.6}, "x", grader="my_graders:by_column") == 0.6
    assert grade(row | {"worth": np.True_}, "x", grader="my_graders:by_column") == 1
    first, second = load_dataset([row | {"id": "q", "worth": [n]} for n in (1, 2)])
    assert (first.extra, hash(first)) == ({"worth": [1]}, hash(second))


@pytest.mark.parametrize(
    ("grader", "said", "message"),
    [
        ("standrad", "3", "Did you mean 'standard'"),
        ("my_graders:gone", "3", "cannot be imported"),
        ("my_graders:not_a_function", "3", "not a function"),
        ("my_graders:as_number", "cat", "raised ValueError.* 'cat' to question '1'"),
        ("my_graders:as_number", "3", "returned 3.0 .* from 0 to 1"),
        ("my_graders:as_number", "nan", "returned nan"),
    ],
)
def test_a_bad_grader_is_named(row, mine, grader, said, message):
    with pytest.raises(InputError, match=message):
        grade(row, said, grader=grader)


def test_the_episodes_that_end_in_a_step_are_one_batch(row, monkeypatch):
    sizes = []

    def grader(episodes):
        sizes.append(len(episodes))
        return [0.25, 0.75][: len(episodes)]

    monkeypatch.setitem(registry._FACTORIES, "judge", lambda settings: grader)
    envs = ReframeVectorEnv(3, [row], pictures="views", grader="judge")
    envs.reset(seed=0)
    rewards = envs.step([Answer("a"), CropImage(1, (0, 0, 500, 500)), Answer("b")])[1]
    assert (sizes, rewards.tolist()) == ([2], [0.25, 0, 0.75])


def test_an_answer_is_graded_once_and_replay_reads_that_grade(row, mine, tmp_path):
    settings = Settings(grader="my_graders:by_column")
    [sample] = load_dataset([row | {"worth": 0.6, "blob": b"\xff"}])
    [played] = Rollouts(OraclePolicy(), settings).play([EpisodeSpec(sample)])
    assert (sys.modules.pop("my_graders").calls, played.outcome.right) == (["3"], True)

    path = tmp_path / "played.jsonl"
    record = to_record(played)
    path.write_text(json.dumps(record))

    def replayed(**changes):
        return next(replay(path, changes))["reward"]["answer"]

    assert (replayed(), replayed(grader="standard")) == (0.6, 1)
    record["turns"][0]["text"] = r"\boxed{4}"
    path.write_text(json.dumps(record))
    with pytest.raises(InputError, match="If you trust it"):
        replayed()
    assert "my_graders" not in sys.modules
    assert replayed(grader="my_graders:by_column") == 0.6


def test_a_record_that_names_no_grader_was_graded_by_the_papers_rule(row, tmp_path):
    [played] = Rollouts(OraclePolicy(), Settings()).play([EpisodeSpec(load_dataset([row])[0])])
    record = to_record(played) | {"turns": [{"text": r"\boxed{3.0}"}]}
    path = tmp_path / "played.jsonl"
    path.write_text(f"{json.dumps(record)}\n{json.dumps(record | {'version': 1, 'settings': {}})}")
    assert [line["reward"]["answer"] for line in replay(path, {})] == [1, 0]
