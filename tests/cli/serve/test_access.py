"""Who may ask, what the server will open, and how the command starts and stops."""

import json
import os
import select
import signal
import socket
import subprocess
from urllib.parse import urlsplit

import openai
import pytest

from reframe_cli.main import main
from reframe_cli.serve import KEY_VARIABLE, listening
from tests.cli.serve.servers import Echo, body, command, embedded, image_bytes, linked, served
from tests.helpers import write_video

KEY = "correct-horse"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A folder of media that may be read, beside one whose name starts the same."""
    root = tmp_path_factory.mktemp("files").resolve()
    for name in ("media", "media-private"):
        (root / name).mkdir()
        (root / name / "a b.png").write_bytes(image_bytes())
        write_video(root / name / "clip.ts", 16)
    media = root / "media"
    (media / "100%20.png").write_bytes(image_bytes())
    (media / "inner.png").symlink_to(media / "a b.png")
    (media / "outer.png").symlink_to(root / "media-private" / "a b.png")
    (media / "door").symlink_to(root / "media-private")
    (media / "loop").symlink_to(media / "loop")
    os.mkfifo(media / "pipe")
    return media, root / "media-private"


@pytest.fixture(scope="module")
def reader(folders):
    with served(Echo(), key=KEY, media_root=folders[0]) as server:
        yield server


@pytest.fixture
def no_socket(monkeypatch):
    """Make the command fail where it would listen, and say where that is."""

    def refuse(host, port):
        raise OSError(0, f"would listen on {host}")

    monkeypatch.setattr(listening, "listen", refuse)
    monkeypatch.delenv(KEY_VARIABLE, raising=False)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "would listen on 127.0.0.1"),
        (["--host", "localhost"], "would listen on 127.0.0.1"),
        (["--host", "::1"], "would listen on ::1"),
        (["--host", "0.0.0.0"], "needs a key"),
        (["--host", "::"], "needs a key"),
        (["--host", "192.0.2.1"], "needs a key"),
        (["--host", ""], "Give an IP address"),
        (["--host", "0.0.0.0", "--api-key", " "], "--api-key is empty"),
        (["--host", "0.0.0.0", "--api-key", KEY], "would listen on 0.0.0.0"),
        (["--media-root", "."], "needs a key"),
        (["--media-root", "no-such-folder", "--api-key", KEY], "is not a folder"),
        (["--temperature", "nan"], "Give 0 or more"),
    ],
)
def test_leaving_loopback_or_reading_files_needs_a_key(no_socket, capsys, words, said):
    assert main(["serve", "--model", "random", *words]) == 2
    assert said in capsys.readouterr().err


def test_the_key_may_be_in_a_variable(no_socket, monkeypatch, capsys):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    main(["serve", "--model", "random", "--host", "0.0.0.0"])
    assert "would listen on 0.0.0.0" in capsys.readouterr().err


def test_a_port_in_use_is_refused_before_a_model_loads(reader, capsys):
    assert main(["serve", "--model", "random", "--port", str(urlsplit(reader.url).port)]) == 2
    assert "Give another --port" in capsys.readouterr().err


def test_with_a_key_every_route_needs_it(reader):
    stranger = reader.client.with_options(api_key=KEY[:-1])
    with pytest.raises(openai.AuthenticationError) as caught:
        stranger.models.list()
    assert caught.value.code == "invalid_api_key"
    for headers in ({}, {"Authorization": KEY}, {"Authorization": "Bearer é"}):
        assert reader.send(body(), headers)[0] == 401
        assert reader.send(None, headers, "GET", "/health")[0] == 401
    assert reader.send(body(), {"Authorization": f"bearer {KEY}", "Host": "proxy.test"})[0] == 200


def test_without_a_key_no_web_page_is_answered():
    with served(Echo()) as server:
        for headers in (
            {"Origin": "https://page.test", "Content-Type": "text/plain"},
            {"Origin": "null"},
            {"Host": "page.test:8421"},
            {"Host": "127.0.0.1.page.test"},
            {"Host": "localhost.page.test"},
        ):
            assert server.send(body(), headers)[0] == 403
            assert server.send(None, headers, "GET", "/v1/models")[0] == 403
        assert server.send(body(), {"Host": "localhost:9000"})[0] == 200


def test_no_url_is_opened(reader):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        url = f"http://127.0.0.1:{ours.getsockname()[1]}/clip.ts"
        for kind in ("image_url", "video_url"):
            with pytest.raises(openai.BadRequestError, match="opens no URL"):
                reader.ask("A?", linked(url, kind))
        with pytest.raises(openai.BadRequestError, match="not an image or a video"):
            reader.ask("A?", embedded(playlist(url), "video_url"))
        assert not select.select([ours], [], [], 0)[0]


def test_without_a_folder_no_file_is_read(folders):
    with served(Echo(), key=KEY) as server:
        with pytest.raises(openai.PermissionDeniedError, match="--media-root"):
            server.ask("A?", linked((folders[0] / "a b.png").as_uri()))
        with pytest.raises(openai.BadRequestError):
            server.ask("A?", linked(str(folders[0] / "a b.png")))


@pytest.mark.parametrize(
    "name", ["a b.png", "a%20b.png", "100%20.png", "inner.png", "clip.ts", "../media/clip.ts"]
)
def test_a_file_in_the_folder_is_read_and_left_there(reader, folders, name):
    before = sorted(folders[0].iterdir())
    assert reader.ask("A?", linked(f"file://{folders[0]}/{name}")).choices[0].message.looks
    assert sorted(folders[0].iterdir()) == before


@pytest.mark.parametrize(
    "name",
    [
        "../media-private/a b.png",
        "%2e%2e/media-private/a b.png",
        "..\\media-private\\a b.png",
        "../media-private/absent.png",
        "outer.png",
        "door/clip.ts",
        "door",
        "loop",
        "pipe",
        "",
        "a%00.png",
        "x" * 300,
    ],
    ids=lambda name: name[:30],
)
def test_nothing_else_is_read_and_all_refusals_are_alike(reader, folders, name):
    with pytest.raises(openai.PermissionDeniedError, match="no file within"):
        reader.ask("A?", linked(f"file://{folders[0]}/{name}"))


def playlist(entry):
    return f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:0.64,\n{entry}\n#EXT-X-ENDLIST\n".encode()


def test_a_playlist_leads_to_no_other_file(reader, folders):
    media, private = folders
    lists = {
        "list.m3u8": playlist(private / "clip.ts"),
        "list.ffconcat": b"ffconcat version 1.0\nfile door/clip.ts\n",
    }
    for name, data in lists.items():
        (media / name).write_bytes(data)
        for part in (linked((media / name).as_uri(), "video_url"), embedded(data, "video_url")):
            with pytest.raises(openai.BadRequestError, match="not an image or a video"):
                reader.ask("A?", part)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_serves_and_then_stops_cleanly(tmp_path, folders, stop):
    words = ["--model", "random", "--media-root", folders[0], "env.video_frames=4"]
    environment = os.environ | {"TMPDIR": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    with command(*words, key=KEY, env=environment, stderr=subprocess.PIPE) as server:
        assert server.url.startswith("http://127.0.0.1:") and server.url.endswith("/v1")
        video = linked((folders[0] / "clip.ts").as_uri(), "video_url")
        assert server.answer("Which?\nA. one\nB. two", video) in ("A", "B")
        unfinished = server.connect()
        headers = {"Authorization": f"Bearer {KEY}", "Content-Length": 100}
        unfinished.request("POST", "/v1/chat/completions", "{", headers)
        server.wait_for(running=0, waiting=1)
        server.process.send_signal(stop)
        response = unfinished.getresponse()
        assert (response.status, json.load(response)["error"]["type"]) == (503, "server_error")
        assert server.process.communicate(timeout=60) == ("", "reframe: stopped.\n")
        assert server.process.returncode == 130
    assert not list(tmp_path.iterdir())
