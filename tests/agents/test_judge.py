import json
from dataclasses import replace

import pytest

from reframe_agents import Reply, Rollouts, evaluate
from reframe_agents import judge as judging
from reframe_agents.engines.transformers_engine import TransformersPolicy
from reframe_agents.judge import Case, Judge, read_verdict
from reframe_env import EpisodeSpec, InputError
from reframe_env.files.journal import Journal
from reframe_env.rules.settings import from_storage
from tests.endpoints import said, serving
from tests.helpers import IMAGES, SMALL
from tests.transcripts import Saying


def read(context):
    return json.loads(context.messages[1].text)


def score(replies, judge, question="What is it?", **options):
    samples = [
        replace(IMAGES[0], id=str(n), question=question, answers=("a kite",))
        for n in range(len(replies))
    ]
    policy = Saying(lambda context: replies[int(context.episode.sample.id)])
    return evaluate(policy, samples, settings=SMALL, judge=judge, **options)


@pytest.mark.parametrize(
    ("reply", "verdict", "rating"),
    [
        ('{"verdict": 1}', 1, 1),
        ('```json\n{"verdict":0}\n```', 0, 0),
        ('They agree, so {"verdict": "1"}.', 1, 1),
        ('<think>Is it {"verdict": 0}?</think>{"verdict": 1}', 1, 1),
        ("{'verdict': true}", 1, None),
        ("No.", 0, None),
        ("3", None, 3),
        ('{"verdict": 2}', None, 2),
        ('{"verdict": 10}', None, None),
        ('{"verdict": 0.5}', None, None),
        ('The answer says {"verdict": 1}. {"verdict": 0}', None, None),
        ("I cannot help with that.", None, None),
        ("", None, None),
    ],
)
def test_a_verdict_is_read_only_where_there_is_exactly_one(reply, verdict, rating):
    assert (read_verdict(reply, "verdict"), read_verdict(reply, "rating")) == (verdict, rating)


def test_the_judge_sees_each_miss_once_as_text_and_can_only_add_to_the_score():
    seen = []

    def mark(context):
        seen.append((read(context), context.pictures))
        return json.dumps({"verdict": int("toy" in read(context)["a"])})

    unboxed = "x" * 2000 + '"}, a toy'
    replies = [
        "\\boxed{a kite}",
        "\\boxed{a flying toy}",
        "\\boxed{a dog}",
        "\\boxed{a dog}",
        unboxed,
        " ",
    ]
    scores = score(replies, Saying(mark), question="y" * 5000 + "?", tool_gain=True)
    assert (scores["accuracy"], scores["judged_accuracy"], scores["judge_failed"]) == (
        pytest.approx(100 / 6),
        50,
        0,
    )
    assert (scores["judged_direct_accuracy"], scores["judged_tool_gain"]) == (50, 0)
    about = {"q": "y" * 4095 + "?", "r": "a kite"}
    assert seen == [
        (about | {"a": answer}, []) for answer in ("a flying toy", "a dog", unboxed[-1024:])
    ]


def test_one_answer_that_breaks_the_judge_is_counted_and_costs_the_others_nothing():
    def mark(context):
        if read(context)["a"] == "huge":
            raise RuntimeError("out of memory")
        return "Hmm" if read(context)["a"] == "odd" else "yes"

    scores = score(
        [f"\\boxed{{{answer}}}" for answer in ("toy", "huge", "odd", "glider")], Saying(mark)
    )
    assert (scores["accuracy"], scores["judged_accuracy"], scores["judge_failed"]) == (0, 50, 2)


def test_a_mark_within_reasoning_that_was_cut_off_is_a_failure():
    cut_off = Saying(
        lambda context: Reply('At first sight {"verdict": 1}. But a dog is not', "length")
    )
    scores = score(["\\boxed{a dog}"], cut_off)
    assert (scores["judged_accuracy"], scores["judge_failed"]) == (0, 1)
    assert "ran out of tokens" in scores["judge_failure"]


def test_a_verdict_is_kept_for_its_judge_its_prompt_and_its_answer(tmp_path, monkeypatch):
    journal = Journal(tmp_path / "verdicts.jsonl")
    case = Case("verdict", "{}")
    Judge("one", lambda: Saying(lambda context: "1"), journal).mark([case])
    assert Judge("one", None, journal).accepts(case) is True
    assert Judge("two", None, journal).accepts(case) is None
    assert Judge("one", None, journal).accepts(Case("verdict", "[]")) is None
    monkeypatch.setitem(judging.PROMPTS, "verdict", "Be harsh.")
    assert Judge("one", None, journal).accepts(case) is None


def test_a_rating_of_2_or_3_passes():
    judge = Judge("", lambda: Saying(lambda c: c.messages[1].text))
    cases = [Case("rating", mark) for mark in "0123"]
    judge.mark(cases)
    assert list(map(judge.accepts, cases)) == [False, False, True, True]


def test_a_model_in_this_process_is_given_the_case_and_its_babble_is_a_failure(qwen35, monkeypatch):
    monkeypatch.setattr(judging, "REPLY_TOKENS", 4)
    policy = TransformersPolicy(qwen35)
    prompts = []

    class Spy:
        chat = policy.chat
        settings = policy.settings

        def act(self, contexts, *, seeds):
            prompts.extend(context.segments for context in contexts)
            return policy.act(contexts, seeds=seeds)

    assert score(["\\boxed{a kite}", "\\boxed{a dog}"], Spy())["judge_failed"] == 1
    ((tokens,),) = prompts
    assert '"a": "a dog"' in qwen35.chat.text.decode(tokens)


def judged_by(server):
    settings = SMALL.replace(grader="judge", judge_model=server.url, judge_served_model="marker")
    samples = [replace(IMAGES[0], id=str(n), answers=("a kite",)) for n in range(5)]
    replies = ["\\boxed{a kite}", "\\boxed{a toy}", "\\boxed{a toy}", "\\boxed{a dog}", "a toy"]
    policy = Saying(lambda context: replies[int(context.episode.sample.id)])
    played = Rollouts(policy, settings).play([EpisodeSpec(sample) for sample in samples])
    return [trajectory.outcome.answer for trajectory in played]


def test_the_grader_judge_gives_the_reward_and_is_asked_once_about_each_miss():
    with serving() as server:
        server.answers = [
            lambda request: said(str(int("a toy" in request["messages"][1]["content"])))
        ]
        assert judged_by(server) == judged_by(server) == [1, 1, 1, 0, 0]
    assert [request["model"] for request in server.requests] == ["marker"] * 2


def test_the_grader_judge_never_turns_its_own_failure_into_a_grade():
    with serving() as server:
        server.answers = [said("Hmm")]
        with pytest.raises(InputError, match=r"'1' was not graded\. The judge gave no verdict"):
            judged_by(server)


def test_the_grader_judge_needs_a_model_which_no_stored_file_can_choose():
    stored = {"grader": "judge", "judge_model": "http://127.0.0.1:1/v1", "judge_key_variable": "A"}
    with pytest.raises(InputError, match=r"Add env\.judge_model"):
        Rollouts(Saying(str), SMALL.replace(**from_storage(stored)))
