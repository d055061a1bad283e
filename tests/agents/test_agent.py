import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from reframe_agents import Agent, Reply
from reframe_agents.agent import Look
from reframe_cli.main import main
from reframe_env import InputError
from tests.endpoints import said, serving
from tests.helpers import crop, noise, select, write_video


class Says:
    """Gives the same turns in every episode."""

    def __init__(self, *turns):
        self.turns = turns

    def act(self, contexts, *, seeds):
        return [Reply(self.turns[len(context.episode.attempts)]) for context in contexts]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise("a.png", 800, 400)


@pytest.mark.parametrize(
    "read",
    [
        str,
        Path,
        Image.open,
        lambda name: Path(name).read_bytes(),
        lambda n: np.array(Image.open(n)),
    ],
)
def test_a_crop_of_a_crop_is_given_in_the_files_own_pixels(read):
    turns = crop(500, 0, 1000, 500), crop(0, 500, 500, 1000, target=2), r"So \boxed{9.00}"
    result = Agent(Says(*turns), image_tokens=16).ask(read("a.png"), "Total?")
    assert result.answer == "9.00"
    assert result.looks == [
        Look("crop", (400, 0, 800, 200), 1),
        Look("crop", (400, 100, 600, 200), 1),
    ]
    assert [turn.text for turn in result.trajectory.turns] == list(turns)


def test_a_look_names_its_picture_among_several():
    agent = Agent(Says(crop(0, 0, 500, 500, target=2), "I cannot tell."))
    result = agent.ask(["a.png", Image.new("RGB", (100, 60))], "Same?")
    assert result.looks == [Look("crop", (0, 0, 50, 30), 2)]
    assert (result.answer, result.reply) == ("", "I cannot tell.")


def test_frames_are_given_in_seconds_or_by_name():
    agent = Agent(Says(select(3), r"\boxed{A}"), video_frames=3)
    write_video("a.mp4", 51)
    assert [look.time_s for look in agent.ask("a.mp4", "When?").looks] == [2.0]
    Path("frames").mkdir()
    for number in range(1, 12):
        noise(f"frames/f{number}.png", 32, 32)
    assert [look.frame_file for look in agent.ask("frames", "When?").looks] == ["f11.png"]


def test_a_saved_model_is_loaded_once_with_its_own_settings(monkeypatch):
    folder = Path(__file__).parents[1] / "released/files/base"
    saved = json.loads((folder / "reframe.json").read_text())["env"]
    agent = Agent(folder, turn_tokens=3)
    assert (agent.settings.image_tokens, agent.settings.turn_tokens) == (saved["image_tokens"], 3)
    monkeypatch.setattr("reframe_agents.models.loading.load_model", None)
    first, second = (agent.ask("a.png", "What?").trajectory.turns[0].ids for _ in range(2))
    assert first == second
    assert 1 <= len(first) <= 3


@pytest.mark.parametrize(
    ("media", "question", "message"),
    [
        ("gone.png", "What?", r"gone\.png does not exist"),
        ("a.png", " ", "The question is"),
        ([], "What?", "empty"),
        (np.zeros((8, 8, 3)), "What?", "uint8"),
        ("https://a.example/a.png", "What?", "URLs are never opened"),
    ],
)
def test_bad_input_is_named(media, question, message):
    with pytest.raises(InputError, match=message):
        Agent("random").ask(media, question)


@pytest.mark.parametrize("name", ["image-2.png", "image-11.png", "episode.png", "trajectory.jsonl"])
def test_ask_replaces_no_file_and_says_so_before_it_asks(name, capsys):
    Path(name).write_text("mine")
    with serving() as server:
        assert main(["ask", "--model", server.url, "a.png", "What?", "--out", "."]) == 2
    assert name in capsys.readouterr().err
    assert (Path(name).read_text(), server.requests) == ("mine", [])


def test_ask_gives_the_answer_where_nothing_can_be_saved(capsys):
    Path("runs").touch()
    with serving() as server:
        server.answers = [said(crop(0, 0, 500, 500)), said(r"\boxed{teal}")]
        assert main(["ask", "--model", server.url, "a.png", "What?", "--json"]) == 0
    out, err = capsys.readouterr()
    result = json.loads(out)
    assert (result["answer"], result["pictures"]) == ("teal", [])
    assert result["looks"] == [{"tool": "crop", "box_px": [0, 0, 400, 200], "image": 1}]
    assert "not saved" in err
