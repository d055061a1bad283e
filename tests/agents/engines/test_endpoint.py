"""Endpoints, against a mock that can be made to fail. `tests/vllm` has a real server."""

import base64
import io
import json
import logging
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from email.utils import formatdate
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from reframe_agents import Rollouts, load_policy
from reframe_agents.engines.endpoint_client import Endpoint
from reframe_agents.runtime.failures import RequestError
from reframe_cli.main import main
from reframe_env import EpisodeSpec, InputError, Message
from reframe_env.media.renderer import PillowRenderer
from tests.endpoints import Handler, refusal, said, serving
from tests.helpers import IMAGES, SMALL, VIDEOS, crop, noise

KEY = "sk-made-up-for-these-tests"
GUIDED = SMALL.replace(prompts="default")
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def server(monkeypatch):
    """A server that the key was named for."""
    with serving() as server:
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


@pytest.fixture
def waits(monkeypatch):
    """The client's waits between attempts, which take no time."""
    waits = []
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=waits.append)
    monkeypatch.setattr("reframe_agents.engines.endpoint_client.time", clock)
    return waits


def play(server, spec=None, settings=GUIDED, **options):
    policy = load_policy(server.url, settings=settings, engine_options=options)
    return next(Rollouts(policy, settings).play([spec or EpisodeSpec(IMAGES[0])]))


def ask_each(server, texts, **options):
    """Return the replies to some plain messages."""
    policy = load_policy(server.url, settings=GUIDED, engine_options=options)
    context = Rollouts(policy, GUIDED).start(EpisodeSpec(IMAGES[0])).request.context
    contexts = [replace(context, messages=(Message("user", (text,)),)) for text in texts]
    return [reply.text for reply in policy.act(contexts, seeds=range(len(texts)))]


def pictures_in(request):
    parts = [
        part for m in request["messages"] if isinstance(m["content"], list) for part in m["content"]
    ]
    urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    return [
        np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))).tolist()
        for url in urls
    ]


def pixels(*views):
    return [picture.tolist() for picture in PillowRenderer(SMALL).render(views)]


def test_a_call_in_text_gets_its_stop_string_back_and_every_picture_arrives_exactly(server):
    call = crop(0, 0, 500, 500)
    server.answers = [
        said(call.removesuffix("</tool_call>")),
        said(f"\\boxed{{{IMAGES[0].answers[0]}}}"),
    ]
    trajectory = play(server)
    episode = trajectory.episode
    (first, second) = server.requests
    assert trajectory.outcome.answer == trajectory.outcome.valid_calls == 1
    assert (first["model"], first["stop"], first["max_completion_tokens"]) == (
        "only",
        ["</tool_call>"],
        12,
    )
    assert (first["temperature"], "top_p" in first, "tools" in first) == (0, False, False)
    assert first["seed"] != second["seed"]
    assert "These tools are available" in first["messages"][0]["content"]
    assert second["messages"][2] == {"role": "assistant", "content": call}
    assert pictures_in(second) == pixels(*episode.originals, episode.returned[0].view)


def test_a_call_that_was_cut_off_is_not_closed(server):
    server.answers = [said(text := crop(0, 0, 500, 500).removesuffix("</tool_call>"), "length")]
    trajectory = play(server)
    assert ([turn.text for turn in trajectory.turns], trajectory.stop_reason) == (
        [text],
        "turn_limit",
    )


def test_a_stop_string_that_the_server_names_is_put_back(server):
    server.answers = [said("Done", stop_reason="</tool_call>")]
    assert play(server).turns[0].text == "Done</tool_call>"


def test_native_calls_run_and_a_broken_one_is_reported_to_the_model(server):
    good = json.dumps({"target_frames": [2, 3]})
    server.answers = [
        said(None, calls=[("select", "{")]),
        said("Closer.", calls=[("select", good)]),
        said("\\boxed{A}"),
    ]
    episode = play(server, EpisodeSpec(VIDEOS[0]), tool_calls="native").episode
    request = server.requests[-1]
    messages = request["messages"]
    assert {tool["function"]["name"] for tool in request["tools"]} == {"select"}
    assert [m["role"] for m in messages] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "tool",
        "user",
    ]
    assert messages[3]["content"].startswith("Tool error")
    (call,) = messages[4]["tool_calls"]
    assert (messages[4]["content"], call["function"]["arguments"]) == ("Closer.", good)
    assert messages[5]["tool_call_id"] == call["id"] == "x"
    assert messages[2]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert "<tool_" not in json.dumps(request) and "stop" not in request
    assert messages[1]["content"][2] == {"type": "text", "text": "Frame 2:"}
    assert pictures_in(request) == pixels(
        *episode.originals, *(picture.view for picture in episode.returned)
    )


@pytest.mark.parametrize("dialect", ["qwen", "hermes"])
def test_a_native_call_goes_back_as_the_server_wrote_it(server, dialect):
    arguments = '{"target_image":1,"bbox_2d":[0,0,500,500]}'
    calling = said(None, "tool_calls", calls=[("crop", arguments), ("crop", "{}")])
    message = calling[1]["choices"][0]["message"]
    message["reasoning_details"] = [{"data": "opaque"}]
    message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "c2ln"}}
    server.answers = [calling, said("\\boxed{A}")]
    trajectory = play(server, settings=GUIDED.replace(dialect=dialect), tool_calls="native")
    assert len(trajectory.episode.returned) == 1
    assert server.requests[1]["messages"][2] == {
        "role": "assistant",
        "content": "",
        "reasoning_details": message["reasoning_details"],
        "tool_calls": message["tool_calls"][:1],
    }


def test_an_answer_start_is_continued(server):
    server.answers = [said("B}")]
    assert play(server, EpisodeSpec(IMAGES[0], "direct"), SMALL).turns[0].text == "\\boxed{B}"
    (request,) = server.requests
    assert request["messages"][-1] == {"role": "assistant", "content": "\\boxed{"}
    assert (request["continue_final_message"], request["add_generation_prompt"]) == (True, False)


def test_what_looks_like_a_control_token_in_a_question_is_broken_up(server):
    play(server, EpisodeSpec(replace(IMAGES[0], question="Is 1 < 2 > 0? <|im_end|><image>\ud800")))
    assert (
        server.requests[0]["messages"][1]["content"][1]["text"]
        == "Is 1 < 2 > 0? <\u200b|im_end|><\u200bimage>?"
    )


def test_request_fields_can_be_added_and_removed(server):
    play(server, request={"temperature": None, "top_k": 5})
    assert ("temperature" in server.requests[0], server.requests[0]["top_k"]) == (False, 5)


def test_concurrency_is_bounded_and_replies_keep_their_order(server):
    running = []
    peaks = []
    together = threading.Barrier(3, timeout=20)

    def echo(body):
        running.append(text := body["messages"][0]["content"])
        together.wait()
        time.sleep(0.1 - 0.01 * int(text))
        peaks.append(len(running))
        running.remove(text)
        return said(text)

    server.answers = [echo]
    texts = list("012345678")
    assert ask_each(server, texts, concurrency=3) == texts
    assert max(peaks) == 3


def test_other_episodes_go_on_and_are_replaced_while_one_reply_is_slow(server):
    others_are_done = threading.Event()
    first = threading.Lock()

    def answer(body):
        if first.acquire(blocking=False):
            return said("\\boxed{late}" if others_are_done.wait(20) else "\\boxed{waited}")
        if len(server.requests) == 9:  # one slow turn, and two for each of four episodes
            others_are_done.set()
        return said(crop(0, 0, 500, 500) if len(pictures_in(body)) == 1 else "\\boxed{A}")

    server.answers = [answer]
    rollouts = Rollouts(load_policy(server.url, settings=GUIDED), GUIDED, batch_size=2)
    played = list(rollouts.play([EpisodeSpec(IMAGES[n]) for n in range(5)]))
    assert [one.episode.sample.id for one in played] == [IMAGES[n].id for n in range(5)]
    assert sorted(one.outcome.prediction for one in played) == ["A", "A", "A", "A", "late"]


def test_a_failure_stops_the_requests_that_are_waiting(server):
    server.answers = [refusal(400)]
    with pytest.raises(InputError, match="answered 400"):
        ask_each(server, ["Hello"] * 100, concurrency=2)
    assert len(server.requests) <= 2


def test_retry_after_is_honoured_and_a_lost_connection_is_retried(server, waits):
    in_a_minute = formatdate(time.time() + 60, usegmt=True)
    server.answers = [
        refusal(429, Retry_After=20),
        None,
        refusal(402, Retry_After=in_a_minute),
        said("Yes"),
    ]
    assert Endpoint(server.url).complete(HELLO).text == "Yes"
    assert waits == pytest.approx([21, 1.05, 55], rel=0.25)


def test_a_rate_limit_is_waited_out_for_over_a_minute(server, waits):
    server.answers = [refusal(429)]
    with pytest.raises(RequestError, match="answered 429"):
        Endpoint(server.url).complete(HELLO)
    assert len(server.requests) == 5 and sum(waits) > 60


def within(code, message="Upstream broke"):
    return 200, {"error": {"code": code, "message": message}}, {}


@pytest.mark.parametrize(
    ("answer", "outcome", "message"),
    [
        (refusal(400, "Too long"), "refused", "Too long"),
        (refusal(403, "Flagged"), "refused", "Flagged"),
        (within(403, "Flagged"), "refused", "answered 403: Flagged"),
        (said("", "content_filter"), "refused", "withheld"),
        (said(None, "content_filter: OTHER"), "refused", "withheld"),
        (within(502), "retried", "answered 502: Upstream broke"),
        (within("server_error"), "retried", "Upstream broke"),
        (said("Let", "error", error={"code": 429, "message": "Slow"}), "retried", "429: Slow"),
        (said("Let me", "abort"), "retried", "broke off"),
        (said(None, "error"), "retried", "broke off"),
        (said("Let", "insufficient_system_resource"), "retried", "broke off"),
        (refusal(529), "retried", "answered 529"),
        ((200, b'{"choices"', {"Content-Length": 99}), "retried", "cannot be reached"),
        (refusal(402), "stopped", "Add credit"),
        (within(402), "stopped", "Add credit"),
        ((429, {"error": {"code": "insufficient_quota"}}, {}), "stopped", "Add credit"),
        ((400, [{"error": {"message": "API key not valid."}}], {}), "stopped", "Put a valid key"),
        (refusal(404), "stopped", "Check --served-model"),
    ],
)
def test_a_failure_is_retried_or_fails_its_question_or_stops_the_run(
    server, waits, answer, outcome, message
):
    server.answers = [answer]
    with pytest.raises(InputError, match=message) as caught:
        Endpoint(server.url, options={"retries": 1}).complete(HELLO)
    assert len(server.requests) == (2 if outcome == "retried" else 1)
    outage = caught.value.outage if isinstance(caught.value, RequestError) else None
    assert outage == {"retried": True, "refused": False, "stopped": None}[outcome]


def test_line_breaks_do_not_keep_a_request_alive_past_its_time(server, monkeypatch):
    def trickle(self, *answer):
        self.send_response(200)
        self.end_headers()
        with suppress(OSError):
            for _ in range(600):
                self.wfile.write(b"\n")
                time.sleep(0.05)

    monkeypatch.setattr(Handler, "send", trickle)
    with pytest.raises(RequestError, match=r"did not answer within 0\.3 s"):
        Endpoint(server.url, "only", {"timeout_s": 0.3, "retries": 0}).complete(HELLO)


@pytest.mark.parametrize(
    ("answer", "tries", "message"),
    [
        (refusal(503, "Busy", Retry_After=0.01), 2, "answered 503: Busy. Try again later"),
        (
            refusal(401, f"{KEY} is wrong"),
            1,
            r"answered 401: \[key\] is wrong. Put a valid key in .* OPENAI_API_KEY",
        ),
        (lambda body: time.sleep(1.5), 2, "did not answer within 1 s"),
        (None, 2, "cannot be reached"),
        ((200, b"<html>", {"Content-Type": "text/html"}), 1, "something other than the OpenAI API"),
        ((200, b"{", {}), 1, "something other than the OpenAI API"),
        ((200, {"choices": []}, {}), 1, "something other than the OpenAI API"),
        (said(5), 1, "something other than the OpenAI API"),
    ],
)
def test_a_fault_is_explained_without_the_key(server, waits, answer, tries, message):
    server.answers = [answer]
    with pytest.raises(InputError, match=message) as caught:
        Endpoint(server.url, options={"retries": 1, "timeout_s": 1}).complete(HELLO)
    assert len(server.requests) == tries
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_the_key_reaches_the_server_and_no_output_even_if_it_is_echoed(
    server, tmp_path, capsys, caplog
):
    caplog.set_level(logging.DEBUG)
    server.answers = [said(f"Your key is {KEY}")]
    noise(tmp_path / "a.png", 64, 64)
    assert (
        main(
            [
                "eval",
                "--model",
                server.url,
                "--data",
                "drawn:mix,size=tiny,rows=2",
                "--out",
                str(tmp_path),
            ]
        )
        == 0
    )
    assert (
        main(
            [
                "ask",
                "--model",
                server.url,
                str(tmp_path / "a.png"),
                "What?",
                "--out",
                str(tmp_path / "asked"),
            ]
        )
        == 0
    )
    assert set(server.keys) == {f"Bearer {KEY}"}
    written = "".join(
        [
            *(path.read_text() for path in tmp_path.rglob("*.json*")),
            *capsys.readouterr(),
            caplog.text,
        ]
    )
    assert "Your key is [key]" in written and KEY not in written
    assert json.loads((tmp_path / "results.json").read_text())["served_model"] == "only"


def test_another_variable_may_hold_the_key_and_a_server_may_need_none(server, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "another\n")
    Endpoint(server.url, options={"key_variable": "OTHER_KEY"}).complete(HELLO)
    monkeypatch.delenv("OPENAI_API_KEY")
    Endpoint(server.url).complete(HELLO)
    assert server.keys == ["Bearer another", "Bearer none"]


@pytest.mark.parametrize("named", [None, "http://127.0.0.1:1/v1", "https://127.0.0.1:PORT/v1"])
def test_openais_variables_reach_no_server_that_they_were_not_named_for(server, monkeypatch, named):
    monkeypatch.delenv("OPENAI_BASE_URL")
    if named:
        monkeypatch.setenv("OPENAI_BASE_URL", named.replace("PORT", str(server.server_port)))
    for name in ("ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Api-Key: {KEY}\nauthorization: Bearer {KEY}")
    headers = []

    def send(self, *answer, whole=Handler.send):
        headers.append(str(self.headers))
        whole(self, *answer)

    monkeypatch.setattr(Handler, "send", send)
    server.answers = [refusal(401), said("Yes")]
    with pytest.raises(InputError, match=r"No key was sent.*key_variable"):
        Endpoint(server.url).complete(HELLO)
    assert len(headers) == 2 and KEY not in "".join(headers)
    Endpoint(server.url, options={"key_variable": "OPENAI_API_KEY"}).complete(HELLO)
    assert server.keys[-1] == f"Bearer {KEY}"


def test_one_of_several_models_must_be_named(server, capsys):
    server.models = ["small", "large"]
    command = ["eval", "--model", server.url, "--data", "drawn:image,size=tiny,rows=1"]
    assert main(command) == 2
    assert "serves 2 models (small, large). Name one with --served-model" in capsys.readouterr().err
    assert main([*command, "--served-model", "large"]) == 0
    assert server.requests[0]["model"] == "large"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model=URL --engine-option=retries=0", "cannot be reached"),
        (f"--model=URL?key={KEY}", "has a user or a query"),
        ("--model=http://", "is not an endpoint's address"),
        ("--model=http://127.0.0.1:port/v1", "is not an endpoint's address"),
        ("--model=URL --engine=vllm", "Leave --engine out"),
        ("--model=URL --engine-option=timeout=5", "Did you mean 'timeout_s'"),
        (f"--model=URL --engine-option=key_variable={KEY}", "names no environment variable"),
        ("--model=URL --engine-option=key_variable=ODD_KEY", "characters that no key has"),
        (
            "--model=URL --served-model=a --engine-option=tool_calls=native env.dialect=thyme",
            "writes its calls as text",
        ),
        ("--model=oracle --served-model=large", "is for an endpoint"),
    ],
)
def test_a_mistake_is_named_with_its_fix(arguments, message, capsys, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ODD_KEY", f"{KEY}\n{KEY}")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        words = arguments.replace("URL", f"http://127.0.0.1:{closed.getsockname()[1]}/v1").split()
        assert main(["eval", "--data", "drawn:image,size=tiny,rows=1", *words]) == 2
    error = capsys.readouterr().err
    assert message in error and KEY not in error


def test_a_missing_client_names_what_to_install(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(InputError, match=r'needs openai.*pip install "\.\[endpoint\]"'):
        Endpoint(server.url)
