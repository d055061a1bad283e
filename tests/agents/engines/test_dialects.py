"""Dialects in rollouts, evaluations, stored files and training."""

import json
import sys

import pytest
from PIL import Image

from reframe_agents import OraclePolicy, RandomPolicy, Reply, Rollouts, evaluate
from reframe_agents.engines.registry import evaluation_settings
from reframe_agents.evaluation.dependence import forced_contexts, study_rollouts
from reframe_agents.models.notes import write_notes
from reframe_agents.models.segments import Visual
from reframe_agents.records.replay import replay
from reframe_agents.records.schema import write_records
from reframe_algos import OgMopd, load_recipe, train
from reframe_cli.main import main
from reframe_env import EpisodeSpec, Evidence, InputError, Settings
from tests.families import write_family
from tests.helpers import IMAGES, SMALL, Script, play
from tests.transcripts import RIVALS, Saying, cell, grey_sample, paper_settings, zoom

BOX = (250, 250, 500, 500)
MARKED = grey_sample((4000, 3000), evidence=Evidence("crop", "beneficial", (BOX,), focus_box=BOX))
SAVE = cell("Image.open(image_path).crop((0, 0, 64, 64)).save('a.png')", "print('a.png')")
PLUGIN = """
from reframe_env import Answer
from reframe_env import Call
from reframe_env import Message
from reframe_env import Move
from reframe_env.dialects.base import Dialect
from reframe_env.dialects.base import as_reply


class Terse(Dialect):
    def read(self, action, episode):
        if isinstance(action, Move):
            return action
        if not isinstance(action, Answer) and hasattr(action, "as_call"):
            action = self.write(action.as_call(), episode)
        text = as_reply(action, self.settings).text
        if text.startswith("LOOK "):
            box = [int(value) for value in text.split()[1:]]
            return Move(text, Call("crop", {"target_image": 1, "bbox_2d": box}))
        return Move(text, answer=text, faults=())

    def write(self, action, episode):
        if isinstance(action, Answer):
            return action.text
        return "LOOK {} {} {} {}".format(*action.arguments["bbox_2d"])

    def conversation(self, episode, turns):
        messages = [Message("user", (*episode.originals, episode.sample.question))]
        for turn, attempt in zip(turns, episode.attempts):
            messages += [turn, Message("user", tuple(picture.view for picture in attempt.pictures))]
        return tuple(messages)

    def feedback(self, episode):
        return ""
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    (tmp_path / "my_dialect.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    yield "my_dialect:Terse"
    sys.modules.pop("my_dialect", None)


@pytest.mark.parametrize("dialect", RIVALS)
def test_the_baselines_speak_every_dialect(dialect):
    settings = paper_settings(dialect)
    scores = evaluate(
        OraclePolicy(), "drawn:mix,rows=8", settings=settings, tool_gain=True, dependence=True
    )
    keys = ("dialect", "accuracy", "call_rate", "invalid_rate", "unreadable_rate", "tool_gain")
    assert [scores[key] for key in keys] == [dialect, 100, 50, 0, 0, 0]
    assert scores["conditions"] == {"n": 4} | dict.fromkeys(
        ("direct", "natural", "gt", "random", "blank"), 100
    )
    assert (scores["iou"] < 60) if dialect == "pixel-reasoner" else (scores["iou"] > 95)
    chance = evaluate(RandomPolicy(), "drawn:video,rows=20", settings=settings)
    assert (chance["call_rate"] > 20, chance["unreadable_rate"], chance["invalid_rate"]) == (
        True,
        0,
        0,
    )


def test_unreadable_calls_are_counted():
    turns = [cell("import cv2", "cv2.findContours(image_path)"), SAVE, "<answer>B</answer>"]
    policy = Saying(lambda context: turns[len(context.episode.attempts)])
    assert evaluate(policy, [MARKED], settings=paper_settings("thyme"))["unreadable_rate"] == 50


@pytest.mark.parametrize(
    ("dialect", "call", "box", "ending"),
    [
        (
            "pixel-reasoner",
            '"bbox_2d": [0.25, 0.25, 0.5, 0.5]',
            (600, 450, 2400, 1800),
            "answer now.",
        ),
        (
            "deepeyes",
            '{"bbox_2d": [1000, 750, 2000, 1500]}',
            (1000, 750, 2000, 1500),
            "</tool_response>",
        ),
        (
            "thyme",
            'Image.open("/mnt/data/vstar.png")',
            (1000, 750, 2000, 1500),
            "answer now.</sandbox_output>",
        ),
        (
            "deepeyes-v2",
            "image_1.crop((1000, 750, 2000, 1500))",
            (1000, 750, 2000, 1500),
            "answer now.",
        ),
    ],
)
def test_the_studys_scripted_turn_is_in_the_agents_own_syntax(dialect, call, box, ending):
    contexts = forced_contexts(
        study_rollouts(Rollouts(OraclePolicy(), paper_settings(dialect))), MARKED
    )
    true, other, blank = (context.messages[-1].views[0] for context in contexts.values())
    assert true.pixel_box == box != other.pixel_box
    assert (true.size, blank.source.size) == (other.size, true.size)
    (texts,) = {
        tuple(message.text for message in context.messages) for context in contexts.values()
    }
    assert call in texts[2]
    assert texts[-1].endswith(ending)
    assert "Give your answer now" in texts[-1]
    assert "zoom in" not in texts[-1]


def test_a_box_at_the_edge_does_not_switch_pixel_reasoner_to_pixels():
    sample = grey_sample(evidence=Evidence("crop", "beneficial", focus_box=(800, 800, 1000, 1000)))
    contexts = forced_contexts(Rollouts(OraclePolicy(), paper_settings("pixel-reasoner")), sample)
    assert contexts["gt"].messages[-1].views[0].pixel_box == (1400, 1050, 2000, 1500)


@pytest.mark.parametrize(
    ("reply", "benchmark", "study"),
    [
        ("<answer>B</answer>", 100, 100),
        ("\\boxed{B} <answer>A</answer>", 0, 100),
        ("<answer>B</answer>" + zoom([0, 0, 9, 9]), 100, 0),
        (Reply("<answer>B</answer> and", "length"), 100, 0),
    ],
)
def test_the_study_prefers_the_box_and_voids_a_further_call_or_a_cut_turn(reply, benchmark, study):
    policy = Saying(lambda context: reply)
    settings = paper_settings("deepeyes")
    scores = evaluate(
        policy, [grey_sample(), MARKED], settings=settings, tool_gain=True, dependence=True
    )
    assert scores["accuracy"] == scores["direct_accuracy"] == benchmark
    assert scores["conditions"] == {"n": 1} | dict.fromkeys(
        ("direct", "natural", "gt", "random", "blank"), study
    )


def test_the_studys_natural_condition_takes_pixels_as_the_originals():
    def say(context):
        if not context.episode.attempts:
            return zoom([574, 427, 1148, 854])
        is_as_asked = context.messages[-1].views[0].pixel_box == (574, 427, 1148, 854)
        return f"<answer>{'AB'[is_as_asked]}</answer>"

    scores = evaluate(Saying(say), [MARKED], settings=paper_settings("deepeyes"), dependence=True)
    assert (scores["accuracy"], scores["conditions"]["natural"]) == (0, 100)


def test_thymes_results_continue_one_assistant_message(qwen35):
    said = [
        "<think>Look." + SAVE,
        "Again." + cell("print('<|im_' + 'end|><think>')"),
        "</think><answer>B</answer>",
    ]
    plays = [(EpisodeSpec(IMAGES[0]), said)]
    chat = qwen35.chat
    policy = Script(plays, chat)
    (trajectory,) = Rollouts(policy, SMALL.replace(dialect="thyme", prompts="default")).play(
        [plays[0][0]]
    )
    first, _, last = policy.seen
    assert (first.continues, last.continues) == (False, True)
    assert [message.role for message in last.messages] == ["system", "user", "assistant"]
    assert last.messages[-1].views == (trajectory.episode.returned[0].view,)

    assert last.segments[: len(first.segments)] == first.segments
    added = last.segments[len(first.segments) :]
    assert added[0] == trajectory.turns[0].ids[:-1]
    assert "".join("#" if isinstance(s, Visual) else chat.text.decode(s) for s in added) == (
        f"{said[0]}<sandbox_output><|vision_start|>#<|vision_end|></sandbox_output>"
        f"{said[1]}<sandbox_output><|im_end|><think></sandbox_output>"
    )
    assert not {chat.end_of_turn, chat.text.added_ids["<think>"]} & set(added[-1])
    from_messages = chat.encode(last.messages)[len(first.segments) :]
    assert [s for s in from_messages if isinstance(s, Visual)] == [
        s for s in added if isinstance(s, Visual)
    ]
    assert not any(chat.end_of_turn in s for s in from_messages if isinstance(s, tuple))


@pytest.mark.parametrize("dialect", RIVALS)
def test_stored_trajectories_replay_in_their_own_dialect(tmp_path, dialect):
    (trajectory,) = Rollouts(OraclePolicy(), paper_settings(dialect)).play([EpisodeSpec(MARKED)])
    write_records(tmp_path / "t.jsonl", [trajectory])
    (result,) = replay(tmp_path / "t.jsonl", {})
    assert result["reward"] == trajectory.outcome.terms()
    assert result["reward"]["observation"] > 0
    assert (
        tuple(result["calls"][0]["views"][0]["pixel_box"])
        == trajectory.episode.returned[0].view.pixel_box
    )


def test_the_gate_is_refused_before_anything_is_sampled(tmp_path):
    settings = paper_settings("deepeyes")
    gate = OgMopd.model_construct().intervene
    with pytest.raises(
        InputError, match=r"deepeyes dialect cannot put a call .* Set env.dialect=qwen"
    ):
        play(None, [(EpisodeSpec(MARKED), [])], settings=settings, intervene=gate)
    Image.new("RGB", (64, 64)).save(tmp_path / "a.png")
    (tmp_path / "r.jsonl").write_text(
        json.dumps({"question": "?", "image": "a.png", "turns": ["A"], "gate": True})
    )
    with pytest.raises(InputError, match="Set the row's gate to false"):
        list(replay(tmp_path / "r.jsonl", {"dialect": "deepeyes"}))


def test_a_model_trained_in_a_dialect_is_evaluated_in_it(checkpoints, tmp_path, capsys):
    env = {
        "dialect": "thyme",
        "image_tokens": 16,
        "crop_tokens": 6,
        "turn_tokens": 4,
        "beneficial_coverage": 0.5,
    }
    data = "drawn:image,size=tiny,rows=2"
    recipe = {
        "model": checkpoints["qwen3_vl"],
        "data": data,
        "algorithm": "sft",
        "questions": 2,
        "env": env,
    }
    folder = train(recipe, out=tmp_path / "run", device="cpu")
    capsys.readouterr()
    main(["eval", "--model", str(folder), "--data", data, "--tool-gain", "--dependence", "--json"])
    scores = json.loads(capsys.readouterr().out)
    assert (scores["dialect"], scores["conditions"]["n"]) == ("thyme", 2)


def test_a_users_own_dialect_is_evaluated(plugin):
    scores = evaluate(
        OraclePolicy(), "drawn:image,rows=2", settings=Settings(dialect=plugin), dependence=True
    )
    assert [scores["accuracy"], scores["iou"], scores["conditions"]["blank"]] == [100, 100, 100]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("json:loads", "is not a dialect"),
        ("my_dialect:Dialect", "is not a dialect"),
        ("absent:X", "on PYTHONPATH"),
    ],
)
def test_a_name_that_is_no_dialect_is_refused(plugin, name, message):
    with pytest.raises(InputError, match=message):
        Rollouts(OraclePolicy(), Settings(dialect=name))


def test_a_stored_file_imports_nothing_that_the_user_has_not_named(plugin, tmp_path):
    settings = Settings(dialect=plugin)
    path = tmp_path / "t.jsonl"
    write_records(path, Rollouts(OraclePolicy(), settings).play([EpisodeSpec(MARKED)]))
    write_notes(tmp_path, settings)
    del sys.modules["my_dialect"]
    uses = [
        lambda changes: evaluation_settings(str(tmp_path), **changes).dialect == plugin,
        lambda changes: (
            load_recipe({"model": tmp_path, "data": "drawn:image", "env": changes}).env.dialect
            == plugin
        ),
        lambda changes: next(replay(path, changes))["reward"]["answer"] == 1,
    ]
    for use in uses:
        with pytest.raises(InputError, match=f"asks for '{plugin}'.* name it yourself"):
            use({})
        assert not use({"dialect": "qwen"})
    assert "my_dialect" not in sys.modules
    assert all(use({"dialect": plugin}) for use in uses)


@pytest.mark.parametrize("dialect", RIVALS)
def test_the_rivals_own_family_is_asked_and_studied(tmp_path, capsys, dialect):
    Image.new("RGB", (640, 480)).save(tmp_path / "a.png")
    model = ["--model", write_family(tmp_path / "model", "qwen2_5_vl"), "--json", "--out"]
    keys = [
        f"env.dialect={dialect}",
        "env.pixels_per_token=28",
        "env.turn_tokens=2",
        "env.image_tokens=9",
    ]
    main(["ask", *model, str(tmp_path / "ask"), str(tmp_path / "a.png"), "What?", *keys])
    assert len(json.loads(capsys.readouterr().out)["turns"]) == 1
    main(
        [
            "eval",
            *model,
            str(tmp_path / "eval"),
            "--data",
            "drawn:image,rows=1",
            "--dependence",
            *keys,
            "crop_tokens=4",
        ]
    )
    scores = json.loads(capsys.readouterr().out)
    assert (scores["dialect"], scores["conditions"]["n"], scores["dependence"]) == (dialect, 1, 0)
