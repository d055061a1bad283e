"""Many clients at once: batching, limits, leaving, failures, and what is left afterwards."""

import tempfile
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest

from reframe_agents import load_policy
from reframe_cli.serve import exchange
from tests.cli.serve.servers import (
    SETTINGS,
    Echo,
    Held,
    body,
    command,
    embedded,
    image_bytes,
    picture,
    served,
    until,
)
from tests.helpers import write_video
from tests.perf_scripts import run


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as executor:
        yield executor


@pytest.fixture
def uploads(tmp_path, monkeypatch):
    """The folder in which the server keeps its temporary files."""
    folder = tmp_path / "uploads"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_clients_at_once_get_the_replies_that_they_get_alone(checkpoints, pool):
    with served(load_policy(checkpoints["qwen3_5"], settings=SETTINGS, device="cpu")) as server:

        def reply(seed):
            completion = server.ask(f"Why {seed}?", picture(seed, (100 + 30 * seed, 100)))
            return completion.choices[0].message.reasoning_content

        alone = list(map(reply, range(8)))
        assert list(pool.map(reply, range(8))) == alone
    assert len(set(alone)) == 8


def test_requests_share_a_batch_which_others_join_and_leave(pool):
    policy = Held()
    with served(policy) as server:
        slow = [pool.submit(server.answer, f"wait {n}") for n in range(5)]
        until(lambda: len(policy.running) == 5)
        assert server.answer("quick") == "quick"
        assert not any(future.done() for future in slow)
        policy.go.set()
        assert [future.result() for future in slow] == [f"wait {n}" for n in range(5)]


def test_a_request_past_the_queue_gets_a_429_at_once(pool):
    policy = Held()
    with served(policy, slots=2, queue=1) as server:
        admitted = [pool.submit(server.answer, "wait") for _ in range(3)]
        server.wait_for(running=2, waiting=1)
        for size in ((200, 100), (1200, 1200)):  # the second is refused while it is being sent
            with pytest.raises(openai.RateLimitError, match="--queue") as caught:
                server.ask("quick", picture(size=size))
            assert caught.value.response.headers["retry-after"] == "1"
        policy.go.set()
        assert [future.result() for future in admitted] == ["wait"] * 3
        assert server.answer("quick") == "quick"


def test_a_request_past_a_size_gets_a_413():
    with served(Echo(), SETTINGS.replace(max_image_megapixels=0.05), max_request_mb=1) as server:
        for parts, words in [
            (["A?", embedded(bytes(8 * 2**20))], "1 MB"),
            (["A?" * 2**17], "characters"),
            (["A?", *[picture(size=(4, 4))] * 257], "257 pictures"),
            (["A?", *[picture()] * 3], "megapixels in all"),
        ]:
            with pytest.raises(openai.APIStatusError, match=words) as caught:
                server.ask(*parts)
            assert (caught.value.status_code, caught.value.code) == (413, "request_too_large")
        assert server.send(None, {"Content-Length": 2**40})[0] == 413  # with none of it sent
        assert server.send(iter([bytes(2**19)] * 3))[0] == 413  # in chunks, of no stated length
        assert server.answer("A?") == "A?"


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_slot_or_its_place_in_the_queue(stream, uploads, caplog):
    policy = Held()
    with served(policy, slots=1, queue=2) as server:
        running, waiting, sending = (server.connect() for _ in range(3))
        request = ("POST", "/v1/chat/completions", body(picture(), "wait", stream=stream, n=2))
        running.request(*request)
        until(lambda: policy.running)
        waiting.request(*request)
        sending.request(*request, {"Content-Length": 2**20})
        server.wait_for(running=1, waiting=2)
        waiting.close()
        sending.close()
        server.wait_for(running=1)
        running.close()
        server.wait_for(running=0)
        assert server.answer("quick") == "quick"
        assert (policy.running, list(uploads.iterdir())) == ([], [])
    assert not caplog.records


def test_a_real_models_turn_is_given_up_when_its_client_leaves(checkpoints):
    endless = SETTINGS.replace(turn_tokens=10**6, context_tokens=10**6)
    policy = load_policy(checkpoints["qwen3_5"], settings=endless, device="cpu")
    policy.chat.stop_ids = frozenset()
    with served(policy, endless, slots=1) as server:
        with pytest.raises(openai.APITimeoutError):
            server.ask(timeout=0.3)
        server.wait_for(running=0)
    # Leaving `served` has waited for the policy to be idle.


def test_a_body_that_stops_coming_loses_its_place(monkeypatch):
    monkeypatch.setattr(exchange, "BODY_PAUSE_S", 0.05)
    with served(Echo()) as server:
        assert server.send("{", {"Content-Length": 100})[0] == 408
        server.wait_for(running=0)


def test_a_stream_is_kept_alive_through_a_long_turn(monkeypatch):
    monkeypatch.setattr(exchange, "KEEP_ALIVE_S", 0.01)
    policy = Held()
    with served(policy) as server:
        connection = server.connect()
        connection.request("POST", "/v1/chat/completions", body(picture(), "wait", stream=True))
        response = connection.getresponse()
        until(lambda: response.readline() == b": working\n")
        policy.go.set()
        assert response.read().endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize("error", [RuntimeError("out of memory"), KeyError("out of memory")])
def test_a_request_that_breaks_the_engine_fails_alone(pool, error, caplog):
    class Fragile(Held):
        def reply(self, context):
            if context.episode.sample.question == "break":
                raise error
            return super().reply(context)

    policy = Fragile()
    with served(policy) as server:
        neighbours = [pool.submit(server.answer, f"wait {n}") for n in range(4)]
        until(lambda: len(policy.running) == 4)
        original = policy.reply

        def release_after(context):
            policy.go.set()
            return original(context)

        policy.reply = release_after
        with pytest.raises(openai.InternalServerError, match="out of memory"):
            server.ask("break")
        assert [future.result() for future in neighbours] == [f"wait {n}" for n in range(4)]
        with pytest.raises(openai.APIError, match="out of memory"):
            list(server.ask("break", stream=True))
        assert server.answer("quick") == "quick"
    assert caplog.text.count("out of memory") == 2


def test_nothing_of_a_request_is_kept(checkpoints, tmp_path, uploads):
    write_video(tmp_path / "clip.mp4", 16)
    parts = [picture(), embedded((tmp_path / "clip.mp4").read_bytes(), "video_url")]
    settings = SETTINGS.replace(cache_dir=tmp_path / "cache")
    model = load_policy(checkpoints["qwen3_5"], settings=settings, device="cpu")
    for policy in (model, Echo()):
        with served(policy, settings) as server:
            for part in parts:
                server.ask("A?", part)
            with pytest.raises(openai.BadRequestError):
                server.ask("A?", picture(), embedded(image_bytes()[:9000]))
            server.wait_for(running=0)
            renderers = [server.service._rollouts.renderer, model.model.vision.renderer]
            caches = [cache for one in renderers for cache in (one.views, one.sources)]
            assert [cache.used_bytes for cache in (*caches, model.model.vision.cache)] == [0] * 5
            assert not server.service.scheduler._jobs
    assert not list(uploads.iterdir())
    assert not (tmp_path / "cache").exists()


@pytest.mark.slow
def test_the_commands_memory_does_not_grow_with_requests():
    photo = body(embedded(image_bytes(size=(2000, 1500), kind="JPEG")), "A?")
    rubbish = body(embedded(bytes(20 * 2**20)), "A?")
    words = ["--model", "random", "env.image_tokens=16"]
    with command(*words) as server, ThreadPoolExecutor(4) as pool:
        process = psutil.Process(server.process.pid)
        server.ask()
        before = process.memory_info().rss
        for _ in range(5):
            assert {status for status, _ in pool.map(server.send, [photo] * 8)} == {200}
            assert [server.send(rubbish)[0] for _ in range(2)] == [400, 400]
        # The photographs' pixels come to 460 MB, and the refused bodies to 270.
        assert process.memory_info().rss - before < 150 * 2**20


@pytest.mark.slow
def test_the_benchmark_runs_and_finds_the_same_answers():
    assert run("serve")["same_answers"]
