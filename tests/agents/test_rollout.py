import json
from dataclasses import replace

import pytest

from reframe_agents import Mark, Reply, Rollouts
from reframe_agents.models.segments import num_tokens, visuals_in
from reframe_agents.records.replay import replay
from reframe_agents.records.schema import to_record, write_records
from reframe_env import ContextTooLongError, EpisodeSpec, InputError, load_dataset
from reframe_env.rules.gate import review
from tests.helpers import IMAGES, SMALL, VIDEOS, crop, play, select


def gate(episode, move):
    return review(episode, move).replacement


def ids_of(context):
    return [token for segment in context if isinstance(segment, tuple) for token in segment]


def test_a_repair_keeps_the_ids_that_were_sampled(qwen35):
    chat = qwen35.chat
    text = "answer é\n" + crop(0, 0, 1, 1)
    letters = tuple(token for letter in text for token in chat.text.spell(letter))
    assert len(chat.encode_reply("answer")) < len("answer")
    (trajectory,) = play(
        qwen35, [(EpisodeSpec(IMAGES[0]), [Reply(text, ids=letters), "\\boxed{A}"])], intervene=gate
    )
    first, second = trajectory.turns
    canonical = crop(*IMAGES[0].evidence.boxes[0])
    assert first.ids == letters[:10] + chat.encode_reply(canonical)
    assert first.marks == (Mark.SAMPLED,) * 10 + (Mark.INJECTED,) * (len(first.ids) - 10)
    assert (first.reply.text, first.text) == (text, "answer é\n" + canonical)
    assert second.context[: len(first.context) + 1] == (*first.context, first.ids)


@pytest.mark.parametrize("cut", [False, True])
def test_a_call_after_an_early_answer_is_joined_by_glue_and_loses_the_end_marker(qwen35, cut):
    plays = [(EpisodeSpec(IMAGES[0]), ["It is so. \\boxed{A}  ", "\\boxed{A}"])]
    turn = play(qwen35, plays, settings=SMALL.replace(cut_early_answer=cut), intervene=gate)[
        0
    ].turns[0]
    spelled = {
        mark: qwen35.chat.text.decode(
            i for i, m in zip(turn.ids, turn.marks, strict=True) if m == mark
        )
        for mark in Mark
    }
    assert spelled[Mark.SAMPLED] == ("It is so." if cut else "It is so. \\boxed{A}")
    assert (spelled[Mark.GLUE], spelled[Mark.INJECTED]) == (
        "\n",
        crop(*IMAGES[0].evidence.boxes[0]),
    )


def test_a_token_that_straddles_the_cut_is_not_trained_as_sampled(qwen35):
    ids = qwen35.chat.encode_reply("answer answer")
    assert qwen35.chat.longest_prefix(ids, "answer ans") == (ids[:-1], " ans")
    assert qwen35.chat.longest_prefix(qwen35.chat.encode_reply("a你"), "ab")[1] == "b"


@pytest.mark.parametrize(
    ("sample", "call"),
    [(IMAGES[0], crop(0, 0, 500, 500)), (VIDEOS[0], select(1, 2))],
    ids=["image", "video"],
)
def test_each_turn_keeps_its_own_context_through_reasoning_and_dropout(qwen35, sample, call):
    said = ["<think>first</think>" + crop(0, 0, 0, 0), "<think>second</think>" + call, "\\boxed{A}"]
    (trajectory,) = play(qwen35, [(EpisodeSpec(sample, "mix", drop_original=True), said)])
    first, second, third = trajectory.turns
    assert visuals_in(first.context) == visuals_in(second.context) != []
    assert [visual.views for visual in visuals_in(third.context)] == [
        (p.view,) for p in trajectory.episode.returned
    ]
    text = qwen35.chat.text.decode(ids_of(third.context))
    assert f"<|im_start|>user\n{sample.question}<|im_end|>" in text
    assert said[0] + "<|im_end|>" in text and said[1] + "<|im_end|>" in text
    assert text.count("is gone.") == 1
    assert "</tool_response>\nThe " in text
    assert "seconds>" not in text


def test_a_question_fits_whole_or_is_refused_with_its_sizes(qwen35):
    settings = SMALL.replace(image_tokens=256)
    plays = [(EpisodeSpec(load_dataset("drawn:image")[0]), ["\\boxed{A}"])]
    needed = num_tokens(play(qwen35, plays, settings=settings)[0].turns[0].context) + 1
    for limit in range(200, needed + 20):
        if limit < needed:
            with pytest.raises(
                ContextTooLongError,
                match=f"train-0-0' needs {needed} tokens, 256 .* context_tokens is {limit}",
            ):
                play(qwen35, plays, settings=settings.replace(context_tokens=limit))
        else:
            (trajectory,) = play(qwen35, plays, settings=settings.replace(context_tokens=limit))
            assert num_tokens(visuals_in(trajectory.turns[0].context)) == 256


def test_a_crop_that_overflows_the_context_truncates_and_is_not_trained_on(qwen35):
    settings = SMALL.replace(crop_tokens=64)
    plays = [(EpisodeSpec(load_dataset("drawn:image")[0]), [crop(0, 0, 250, 250), "\\boxed{A}"])]
    first = play(qwen35, plays, settings=settings)[0].turns[0]
    limit = num_tokens(first.context) + len(first.ids) + 50
    (trajectory,) = play(qwen35, plays, settings=settings.replace(context_tokens=limit))
    assert (trajectory.stop_reason, trajectory.outcome.answer) == ("context_limit", 0)
    assert [(turn.context, turn.ids) for turn in trajectory.turns] == [
        (first.context, first.ids),
        ((), ()),
    ]


def test_limits_on_a_turn_and_on_an_episode(qwen35):
    class Spy:
        chat = qwen35.chat

        def __init__(self):
            self.limits = []

        def act(self, contexts, *, seeds):
            self.limits.append(contexts[0].max_tokens)
            return [
                Reply(
                    select(1),
                    "length" if contexts[0].episode.attempts else "stop",
                    (5,) * self.limits[-1],
                )
            ]

    settings = SMALL.replace(turn_tokens=5, video_turn_tokens=20, episode_tokens=30)
    spy = Spy()
    (trajectory,) = Rollouts(spy, settings).play([EpisodeSpec(VIDEOS[0])])
    assert (spy.limits, trajectory.stop_reason) == ([20, 10], "episode_limit")


def test_an_episode_that_ends_early_gets_no_further_turn():
    call = crop(0, 0, 500, 500)
    short, long = play(
        None,
        [(EpisodeSpec(IMAGES[0]), ["\\boxed{A}"]), (EpisodeSpec(IMAGES[1]), [call, call, call])],
    )
    assert (len(short.turns), len(long.turns), short.episode.returned) == (1, 3, ())


def test_a_policy_without_a_tokenizer_sees_messages_and_pictures():
    class Looker:
        def act(self, contexts, *, seeds):
            return [
                Reply(
                    crop(0, 0, 500, 250)
                    if len(c.pictures) == 1
                    else f"\\boxed{{{c.pictures[1].shape}}}"
                )
                for c in contexts
            ]

    (trajectory,) = Rollouts(Looker(), SMALL).play([EpisodeSpec(IMAGES[0])])
    assert trajectory.outcome.prediction == "(64, 96, 3)"


def test_a_policy_that_miscounts_its_replies_is_told_so():
    class Mute:
        def act(self, contexts, *, seeds):
            return []

    with pytest.raises(InputError, match=r"Mute\.act must return one Reply for each"):
        list(Rollouts(Mute(), SMALL).play([EpisodeSpec(IMAGES[0])]))


def test_stored_trajectories_are_small_and_replay_exactly(qwen35, tmp_path):
    plays = [
        (
            EpisodeSpec(IMAGES[0], "mix", progress=0.3),
            ["<tool_call>\n<function=crop> unclosed", "\\boxed{A}"],
        ),
        (
            EpisodeSpec(VIDEOS[0], drop_original=True),
            [select(*VIDEOS[0].evidence.frames), select(0), "\\boxed{B}"],
        ),
    ]
    trajectories = play(qwen35, plays, intervene=gate)
    write_records(path := tmp_path / "t.jsonl", trajectories)
    replayed = list(replay(path, {}))
    assert path.stat().st_size < 6000
    assert [row["reward"] for row in replayed] == [
        trajectory.outcome.terms() for trajectory in trajectories
    ]
    assert [[(c["repaired"], c["error"]) for c in row["calls"]] for row in replayed] == [
        [(True, None)],
        [(False, None), (False, "frames_range")],
    ]
    assert replayed[0]["calls"][0]["views"][0]["size"] == list(
        trajectories[0].episode.returned[0].view.size
    )

    path.write_text(json.dumps(to_record(replace(trajectories[0])) | {"version": 99}))
    with pytest.raises(InputError, match="line 1: it has format version 99"):
        list(replay(path, {}))
