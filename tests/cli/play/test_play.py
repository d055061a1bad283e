"""The playground's command and server, over real HTTP."""

import io
import json
import shutil
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from examples.custom_policy import StripeReader
from reframe_agents import load_policy
from reframe_cli.main import main
from reframe_cli.play.server import MAX_REQUEST_BYTES
from reframe_env import Answer, CropImage, ReframeEnv, SelectFrames
from tests import own_tools
from tests.cli.play.playground import QUARTER, Says, playground, write_rows
from tests.deep import BRIEF, DEEP, VIDEO_TURNS
from tests.helpers import SMALL, crop, noise, select, write_video


def fetch(url, path, body=None, **headers):
    """Return a response's status and content. Headers override the page's; None removes one."""
    address = urlsplit(url)
    headers = {"Origin": f"http://{address.netloc}", "Content-Type": "application/json"} | headers
    connection = HTTPConnection(address.netloc)
    sent = {name: value for name, value in headers.items() if value is not None}
    connection.request(
        "GET" if body is None else "POST",
        address.path + path,
        None if body is None else json.dumps(body),
        sent,
    )
    response = connection.getresponse()
    content = response.read()
    connection.close()
    return response.status, json.loads(content) if "json" in response.getheader(
        "Content-Type"
    ) else content


def api(url, path, body):
    status, content = fetch(url, f"api/{path}", body)
    assert status == 200, content
    return content


def pixels(url, picture):
    return np.asarray(Image.open(io.BytesIO(fetch(url, picture["url"])[1])))


@pytest.fixture(scope="module")
def url():
    with playground("drawn:mix,rows=8") as address:
        yield address


@pytest.fixture
def started(monkeypatch):
    """Runs the command up to the point where it would serve, and returns its game."""

    def start(*words):
        games = []
        monkeypatch.setattr(
            "reframe_cli.play.server.serve", lambda game, listener, secret: games.append(game)
        )
        assert main(["play", *map(str, words), "--port", "0"]) == 0
        return games[0]

    return start


@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize(
    ("index", "turns", "actions"),
    [
        (
            0,
            [
                {"target": 1, "boxes": [[0, 450, 300, 750]]},
                {"target": 2, "boxes": [[0, 0, 99, 99], [5, 5, 500, 500]]},
            ],
            [
                CropImage(1, (0, 450, 300, 750)),
                CropImage(2, bboxes_2d=[(0, 0, 99, 99), (5, 5, 500, 500)]),
            ],
        ),
        (1, [{"frames": [2, 3, 9]}, {"frames": [4]}], [SelectFrames([2, 3, 9]), SelectFrames([4])]),
        (2, [{"text": crop(9, 9, 1, 1)}], [crop(9, 9, 1, 1)]),
    ],
)
def test_the_pixels_and_the_reward_are_the_environments(url, index, turns, actions, drop):
    env = ReframeEnv("drawn:mix,rows=8", settings=QUARTER)
    setup = {"index": index, "drop": drop}
    env.reset(options={"index": index, "drop_original": drop})
    obs = [env.step(action)[0] for action in actions][-1]
    scene = api(url, "play", {"setup": setup, "turns": turns})
    shown = scene["originals"] + [
        picture for turn in scene["turns"] for picture in turn["pictures"]
    ]
    for picture, expected in zip(shown, obs["originals"] + obs["returned"], strict=True):
        assert np.array_equal(pixels(url, picture), expected)
    assert scene["result"] is None  # which holds the answer and the evidence
    ended = api(url, "play", {"setup": setup, "turns": [*turns, {"answer": "C"}]})
    assert ended["result"]["terms"] == env.step(Answer("C"))[-1]["reward"]


def test_the_gate_keeps_replaces_or_adds_a_call(url):
    def first(turn, gate=True):
        return api(url, "play", {"setup": {"gate": gate}, "turns": [turn]})["turns"][0]

    near, far = ({"target": 1, "boxes": [box]} for box in ([0, 450, 300, 750], [900, 0, 1000, 100]))
    assert not first(near)["gate"]["replaced"]
    assert first(near)["call"] == first(near, gate=False)["call"]
    assert first(far)["gate"]["marks"] == [{"root": 1, "box": [900, 0, 1000, 100]}]
    assert (
        first(far)["call"]
        == first({"answer": "A"})["call"]
        == "crop(target_image=1, bbox_2d=[0, 500, 250, 750])"
    )
    assert first({"answer": "A"}, gate=False)["call"] is None


def test_a_frame_can_be_cropped_only_with_both_tools(url):
    turns = [{"target": 3, "boxes": [[0, 0, 500, 500]]}]
    alone, both = (
        api(url, "play", {"setup": {"index": 1, "mix": mix}, "turns": turns})
        for mix in (False, True)
    )
    assert "not offered" in alone["turns"][0]["error"]
    assert both["turns"][0]["pictures"][0]["root"] == 3


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("", None, {"Host": "elsewhere.example", "Origin": None}),
        ("api/about", None, {"Host": "localhost.example", "Origin": "http://localhost.example"}),
        ("api/about", None, {"Origin": "http://elsewhere.example"}),
        ("api/play", {}, {"Origin": "http://127.0.0.1:1"}),
        ("api/watch", {}, {"Origin": "null"}),
        ("api/swap", {}, {"Origin": None}),
    ],
)
def test_only_its_own_page_is_answered(url, path, body, headers):
    assert fetch(url, path, body)[0] == 200
    assert fetch(url, path, body, **headers)[0] == 403


def test_nothing_is_answered_without_the_secret_in_the_address(url):
    picture = api(url, "play", {})["originals"][0]["url"]
    root, secret, _ = url.rsplit("/", 2)
    for stranger in (f"{root}/", f"{root}/{secret[:-1]}/", f"{root}/{secret}x/", f"{root}/%C3%A9/"):
        for path, body in [("", None), ("api/about", None), ("api/play", {}), (picture, None)]:
            status, content = fetch(stranger, path, body)
            assert status == 403
            assert secret not in str(content)
    with playground("drawn:image") as other:
        assert secret not in other


def test_a_tunnel_may_give_it_another_port(url):
    assert (
        fetch(url, "api/play", {}, Host="localhost:9000", Origin="http://localhost:9000")[0] == 200
    )


def test_no_other_file_is_served(tmp_path):
    noise(tmp_path / "other.png", 8, 8)
    with playground(write_rows(tmp_path, question="?")) as url:
        assert fetch(url, api(url, "play", {})["originals"][0]["url"])[0] == 200
        names = [
            "other.png",
            "a.png",
            "rows.jsonl",
            str(tmp_path / "other.png"),
            "../server.py",
            "..%2Fserver.py",
        ]
        for path in [*names, *(f"pictures/{name}" for name in names), "docs", "openapi.json"]:
            assert fetch(url, path)[0] == 404, path


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"setup": {"index": 8}}, "Choose from 1 to 8"),
        ({"setup": {"image": "a.png"}}, "setup.image"),
        ({"turns": [{"answer": "A"}, {"answer": "B"}]}, "has ended"),
        ({"turns": [{"frames": "all"}]}, "turns.0"),
    ],
)
def test_a_bad_request_gets_a_message(url, body, said):
    status, content = fetch(url, "api/play", body)
    assert status == 400
    assert said in content["error"]


def test_a_request_past_the_limit_is_not_read(url):
    assert fetch(url, "api/play", {}, **{"Content-Length": str(MAX_REQUEST_BYTES + 1)})[0] == 413


def test_a_swap_changes_the_pixels_and_the_answer_of_a_policy_that_looks():
    with playground("drawn:image", StripeReader()) as url:
        returned = api(url, "watch", {})[-1]["turns"][0]["pictures"][0]
        real, random, grey = swaps = api(url, "swap", {})
        assert [swap["pictures"][0]["size"] for swap in swaps] == [returned["size"]] * 3
        assert real["pictures"][0]["url"] == returned["url"] != random["pictures"][0]["url"]
        assert (pixels(url, grey["pictures"][0]) == 128).all()
        assert (real["right"], grey["right"]) == (True, False)


@pytest.mark.parametrize(
    ("index", "calls", "count"),
    [
        (0, [crop(0, 0, 300, 300), crop(0, 0, 500, 500, target=2)], 2),
        (1, [select(2, 3, 4, 5), select(3)], 5),
        (0, [], 1),  # the study's call is made for it
    ],
)
@pytest.mark.parametrize("drop", [False, True])
def test_a_swap_changes_every_returned_picture_and_nothing_else(index, calls, count, drop):
    with playground("drawn:mix", policy := Says(*calls, "\\boxed{A}")) as url:
        swaps = api(url, "swap", {"index": index, "drop": drop})
    assert [len(swap["pictures"]) for swap in swaps] == [count] * 3
    real, *others = [
        [view for message in seen.messages for view in message.views] for seen in policy.seen[-3:]
    ]
    for views in others:
        assert views[:-count] == real[:-count]
        assert all(
            a != b and a.size == b.size for a, b in zip(views[-count:], real[-count:], strict=True)
        )
    assert len({tuple(message.text for message in seen.messages) for seen in policy.seen[-3:]}) == 1
    if calls:
        assert policy.seen[-3].messages == policy.seen[-4].messages  # those of its own last turn


def test_with_no_call_and_no_evidence_there_is_nothing_to_swap(tmp_path):
    with playground(write_rows(tmp_path, question="?")) as url:
        assert "nothing to swap" in fetch(url, "api/swap", {})[1]["error"]


def test_a_real_model_is_watched_behind_the_gate(checkpoints):
    policy = load_policy(str(checkpoints["qwen3_vl"]), settings=SMALL, device="cpu")
    with playground("drawn:image,size=tiny", policy, SMALL) as url:
        scene = api(url, "watch", {"gate": True})[-1]
        assert scene["result"]["terms"]["total"] < 0  # its weights are random
        assert [swap["condition"] for swap in api(url, "swap", {"gate": True})] == [
            "gt",
            "random",
            "blank",
        ]


def test_a_rival_dialect_crops_frames_and_has_no_gate():
    with playground("drawn:mix", settings=QUARTER.replace(dialect="deepeyes")) as url:
        assert api(url, "play", {"setup": {"index": 1}})["tools"] == ["crop"]
        scene = api(
            url,
            "play",
            {"setup": {"gate": True}, "turns": [{"target": 1, "boxes": [[500, 0, 900, 400]]}]},
        )
        assert not scene["can_gate"]
        (picture,) = scene["turns"][0]["pictures"]
        assert picture["box"] == pytest.approx(
            [500, 0, 900, 400], abs=1000 / 256
        )  # it writes whole pixels as shown
        assert len({swap["pictures"][0]["url"] for swap in api(url, "swap", {})}) == 3


def test_the_command_serves_on_loopback_until_it_is_stopped():
    command = [sys.executable, "-m", "reframe_cli", "play", "--port", "0", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[3]
    ) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert urlsplit(url).hostname == "127.0.0.1"
            assert api(url, "play", {})["originals"][0]["size"] == [256, 256]
        finally:
            process.terminate()


def test_the_command_takes_drawn_tasks_rows_or_a_file(started, tmp_path):
    rows = write_rows(tmp_path, question="Mine?")
    write_video(tmp_path / "clip.mp4", 10)
    assert started("drawn:video,rows=3").samples[2].modality == "video"
    assert (
        started(rows).samples[0].question == started("--data", rows).samples[0].question == "Mine?"
    )
    assert started(f"{rows},encoding=cp1251").samples[0].question == "Mine?"
    assert started(shutil.copy(rows, tmp_path / "rows.ndjson")).samples[0].question == "Mine?"
    assert started(rows).settings.image_tokens == 5120
    assert started(tmp_path / "a.png").own_file
    assert len(started(tmp_path / "clip.mp4", "env.video_frames=4").samples[0].sources) == 4
    (tmp_path / "elsewhere").mkdir()
    assert (
        started(rows.rename(tmp_path / "elsewhere" / rows.name), "--media-root", tmp_path)
        .samples[0]
        .id
    )
    game = started("env.max_calls=3", "env.image_tokens=16", "--model", "random", "--seed", 5)
    assert (game.settings.max_calls, game.settings.image_tokens, game.model, game.seed) == (
        3,
        16,
        "random",
        5,
    )
    assert [started(*words).samples[0].id[:4] for words in ([], ["env.pixels_per_token=8"])] == [
        "full",
        "tiny",
    ]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["absent.jpg"], "absent.jpg"),
        (["a.png", "--data", "drawn:image"], "Give one of them"),
        (["a.png", "What is it?"], "on the page"),
        (["a.png", "--media-root", "pics"], "--media-root is for rows"),
        (["drawn:sound"], "sound"),
        (["--port", "70000"], "65535"),
    ],
)
def test_a_mistake_in_the_command_gets_a_message(words, said, capsys):
    assert main(["play", *words]) == 2
    assert said in capsys.readouterr().err


def test_a_port_in_use_gets_a_message(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["play", "--port", str(taken.getsockname()[1])]) == 2
    assert "another --port" in capsys.readouterr().err


def test_a_missing_library_names_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert main(["play"]) == 2
    assert 'pip install ".[play]"' in capsys.readouterr().err


def test_any_tool_can_be_played_and_runs_once_however_often_the_turns_are_sent():
    own_tools.RUNS.clear()
    with playground([BRIEF], Says(*VIDEO_TURNS), DEEP) as url:
        *_, scene = api(url, "watch", {})
        zoomed, inverted = (scene["turns"][place]["pictures"][0] for place in (1, 15))
        assert zoomed["time"] == 1
        assert pixels(url, inverted).shape[1::-1] == tuple(inverted["size"])
        assert len(api(url, "swap", {})) == 3
    assert own_tools.RUNS == ["invert"]
