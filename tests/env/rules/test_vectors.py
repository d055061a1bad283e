import json
from pathlib import Path

import pytest

from reframe_env import Call, Episode, EpisodeSpec, Move, Reply, Sample, Settings, Source
from reframe_env.datasets.reframe_100k import read_answers, read_evidence
from reframe_env.dialects.qwen import QwenDialect
from reframe_env.graders.paper import grade, matches
from reframe_env.rules import gate
from reframe_env.rules.answers import extract_answer, format_faults
from reframe_env.rules.episode import step
from reframe_env.rules.rewards import prediction_of, reward_of
from reframe_env.rules.view import count_tokens
from reframe_env.tools.select import tokens_used

DIALECT = QwenDialect(Settings())


def cases(name):
    lines = (
        (Path(__file__).parents[2] / "vectors" / f"{name}.jsonl")
        .read_text(encoding="utf-8")
        .splitlines()
    )
    rows = [json.loads(line) for line in lines]
    return pytest.mark.parametrize(
        ("case", "expected"),
        [pytest.param(row, row.get("recommended", row["expected"]), id=row["id"]) for row in rows],
    )


def begin(case):
    media = case["media"]
    settings = Settings(min_tokens=case.get("min_tokens", 3))
    sizes = media.get("images") or [media["frame_size"]] * media["frames"]
    sample = Sample(
        case["id"],
        case.get("question", ""),
        read_answers(case),
        tuple(Source("grey", "", tuple(size)) for size in sizes),
        "image" if "images" in media else "video",
        read_evidence(case.get("tool_metadata", {"tool_applicable": True}), settings),
    )
    return Episode(
        EpisodeSpec(
            sample, case.get("mode", "mix"), case.get("drop", False), case.get("progress", 0)
        ),
        settings,
    )


def spelled(call):
    """As JSON, in which 1 and 1.0 differ."""
    return json.dumps(
        [call.name, call.arguments]
        if isinstance(call, Call)
        else call and [call["name"], call["arguments"]]
    )


@cases("tools")
def test_tools(case, expected):
    episode = begin(case)
    for call, want in zip(case["calls"], expected, strict=True):
        episode = step(episode, Move("", Call(**call)))
        attempt = episode.attempts[-1]
        assert attempt.error == want["error"]
        assert (tokens_used(episode), episode.dropped) == (
            want["select_tokens_used"],
            want["dropped"],
        )
        for picture, image in zip(attempt.pictures, want["images"], strict=True):
            assert (picture.id, picture.root, list(picture.view.size)) == (
                image["id"],
                image["root"],
                image["size"],
            )
            assert count_tokens(picture.view, episode.settings) == image["tokens"]
            if call["name"] == "crop":
                assert list(picture.view.pixel_box) == image["pixel_box"]
                assert list(picture.root_box) == pytest.approx(image["mapped_box"], abs=1e-9)


@cases("rewards")
def test_rewards(case, expected):
    episode = begin(case)
    turns = iter(case["turns"])
    while not episode.done:
        episode = step(episode, DIALECT.read(Reply(**next(turns))))
    outcome = reward_of(episode, grade(prediction_of(episode), episode.sample))
    assert (len(episode.attempts) + 1, episode.dropped) == (
        expected["turns_used"],
        expected["dropped"],
    )
    assert [(spelled(a.call), a.error) for a in episode.attempts] == [
        (spelled(a), a["error"]) for a in expected["attempts"]
    ]
    assert set(outcome.faults) == set(expected["final_invalid_reasons"])
    assert outcome.terms() == pytest.approx(
        {name: expected[name] for name in outcome.terms()}, abs=1e-9
    )


@cases("answers")
def test_answers(case, expected):
    prediction = extract_answer(case["completion"])
    assert prediction == expected["extracted"]
    assert (
        any(matches(prediction, gold, case["question"]) for gold in read_answers(case))
        == expected["match"]
    )
    assert set(format_faults(case["completion"], case["finish"])) == set(
        expected["invalid_reasons"]
    )


@cases("gate")
def test_gate(case, expected):
    episode = begin(case)
    for turn, want in zip(case["turns"], expected, strict=False):
        move = DIALECT.read(Reply(turn["text"], turn["finish"]))
        span = None
        assert spelled(move.call) == spelled(turn["proposed"])
        verdict = gate.review(episode, move)
        if verdict.replacement:
            repair = DIALECT.inject(move.text, verdict.replacement)
            move = repair.move
            span = [len(repair.kept + repair.separator), len(repair.move.text)]
        episode = step(episode, move)
        decision = (
            "final"
            if episode.done
            else "replace"
            if span
            else "keep"
            if verdict.armed
            else "ungated"
        )
        assert (decision, move.text, span) == (
            want["decision"],
            want["text"],
            want["injected_span"],
        )
        assert verdict.iou == pytest.approx(want["iou"], abs=1e-9)
        assert gate.routes(episode)[-1] == want["teacher"]
        ran = None if episode.done else episode.attempts[-1]
        assert (spelled(ran and ran.call), ran and ran.error) == (
            spelled(want["executed"]),
            want["error"],
        )
    assert len(gate.routes(episode)) == len(expected)
